"""Weighted least squares on monomials, for many neighbourhoods at once."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple, TypeAlias

import numpy as np

from regressa.arrays import Floats, Mask

Monomial: TypeAlias = tuple[int, ...]  # the columns that are multiplied, in order

_ALIASED = 1e-22  # of a term's sum of squares, the share left by the earlier terms
_CANCELLED = 1e-9


def monomials(width: int, degree: int) -> list[Monomial]:
    return [each for order in range(degree + 1) for each in combinations_with_replacement(range(width), order)]


def products(columns: Floats, terms: Sequence[Monomial]) -> Floats:
    """A row for each term, from one for each column."""
    result, known = np.empty((len(terms), *columns.shape[1:])), {term: place for place, term in enumerate(terms)}
    for place, term in enumerate(terms):
        if term and known.get(term[:-1], place) < place:
            np.multiply(result[known[term[:-1]]], columns[term[-1]], out=result[place])
        else:
            result[place] = columns[list(term)].prod(axis=0)
    return result


class Influence(NamedTuple):
    """The fit at the origin of each neighbourhood is the sum of `shape` times the weights and the responses."""

    shape: Floats
    own: Floats  # the shape at the origin
    weakest: Floats  # the least sum of squares that a term adds to the earlier ones
    cancelled: Mask  # negative weights have cost too many digits


def influence(gaps: Floats, weights: Floats, terms: Sequence[Monomial]) -> Influence:
    """By orthogonal polynomials, which keep their digits in clumps. A term that earlier ones explain is dropped.

    `gaps` has for each column and neighbourhood the points' places, from the origin.
    """
    total, signed = weights.sum(axis=1), weights.min(initial=0) < 0
    centre = np.vecdot(gaps, weights) / np.where(total > 0, total, 1)
    basis, at = products(gaps - centre[..., None], terms).transpose(1, 0, 2), products(-centre, terms).T
    inverses, cancelled = np.zeros(at.shape), np.zeros(len(at), bool)
    for place in range(len(terms)):
        column, earlier = basis[:, place], basis[:, :place]
        weighted = column * weights
        before = left = np.vecdot(weighted, column)
        for _ in range(2 * bool(place)):  # the second round removes the first one's rounding
            shares = np.vecdot(earlier, weighted[:, None]) * inverses[:, :place]
            column -= (shares[:, None] @ earlier)[:, 0]
            at[:, place] -= np.vecdot(shares, at[:, :place])
            np.multiply(column, weights, out=weighted)
            if ((left := np.vecdot(weighted, column)) > 1e-3 * before).all():
                break
        if signed:
            cancelled |= left < _CANCELLED * np.vecdot(abs(weighted), abs(column))
        inverses[:, place] = np.where((left > _ALIASED * before) & (left > 0), 1 / left, 0)
    shape = ((at * inverses)[:, None] @ basis)[:, 0]
    return Influence(shape, np.vecdot(at * at, inverses), 1 / inverses.max(axis=1), cancelled)
