"""From a mixed model's columns to its estimates, by way of coordinates in which no unit or origin matters."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from regressa.arrays import Array, Floats, Integers
from regressa.errors import DataError
from regressa.families.base import Family
from regressa.families.links import Link
from regressa.multilevel.criteria import Criterion, Linear, Sample
from regressa.multilevel.effects import Effects, Grouping, Pairs
from regressa.multilevel.laplace import Laplace
from regressa.multilevel.search import Optimum, Search, Term
from regressa.multilevel.structure import Structure, sandwiched
from regressa.threads import ordered_map


class Factor(NamedTuple):
    codes: Integers
    levels: int  # some may have no rows
    z: Floats  # a row for each column
    terms: Sequence[tuple[str, slice]]  # their labels and columns


class Observed(NamedTuple):
    x: Floats  # a row for each column, of full rank
    y: Floats
    weights: Floats
    counts: Floats  # the frequencies
    offset: Floats  # with a first fit of the fixed effects
    factors: Sequence[Factor]


class Found(NamedTuple):
    change: Floats  # to the first fit
    errors: Floats  # a root of the fixed effects' covariance
    wobble: Floats  # that covariance's changes for independent standard errors of the variances, between those roots
    effects: Effects
    family: Family
    dispersion: float
    criterion: float  # minus twice the log-likelihood, without the terms that no parameter changes
    evaluations: int
    identified: bool  # false if some change of the variances leaves the likelihood as it is


def estimate(observed: Observed, family: Family, link: Link, reml: bool) -> Found:
    x, y, weights, counts, offset, factors = observed
    ranked = sorted(range(len(factors)), key=lambda k: -factors[k].levels * len(factors[k].z))
    present = [np.bincount(factors[k].codes, minlength=factors[k].levels) > 0 for k in ranked]
    codes = [(np.cumsum(own) - 1)[factors[k].codes] for k, own in zip(ranked, present, strict=True)]
    s = Structure(codes, [len(factors[k].z) for k in ranked])
    bases = [_basis(factors[k], counts) for k in ranked]
    z = np.vstack([basis.T @ factors[k].z.take(s.order, axis=1) for k, basis in zip(ranked, bases, strict=True)])
    terms = [
        Term(place, slice(span.start + own.start, span.start + own.stop))
        for place, (k, span) in enumerate(zip(ranked, s.spans, strict=True))
        for _, own in factors[k].terms
    ]
    whitening = np.linalg.inv(_triangle(x, weights))
    sample = Sample(_whitened(x, whitening, s.order), z, y[s.order], weights[s.order], offset[s.order])
    criterion: Criterion
    unit, constant, rows = 1.0, 0.0, float(counts.sum())
    if family.name == "gaussian":
        unit, typical = float(abs(y - offset).max()), float(weights.sum() / rows)
        if not unit > 1e-14 * abs(y).max() or rows <= len(x):
            raise DataError("The fixed effects fit the response exactly, so no variance is left for groups. Use lm.")
        scaled = sample._replace(y=sample.y - sample.offset, weights=sample.weights / typical, offset=np.zeros(1))
        criterion = Linear(s, scaled._replace(y=scaled.y / unit), rows, reml)
        constant = 2 * criterion.df * np.log(unit) - counts @ np.log(weights / counts / typical)
        constant -= reml * 2 * np.linalg.slogdet(whitening)[1]
    else:
        criterion, typical = Laplace(s, sample, family, link), 1.0
    optimum = Search(criterion, terms).run()
    point, fixed = optimum.point, optimum.point.fixed()
    if isinstance(criterion, Laplace):
        family = criterion.family(point.others)
        errors, wobble = _laplace_errors(optimum, fixed.information), np.empty((0, len(x), len(x)))
    else:
        errors, wobble = _linear_errors(optimum, fixed.information, criterion.df)
    root = point.root * np.sqrt(point.dispersion) * unit
    spreads = sandwiched(root, point.elimination.inverse)
    modes, shifts = s.mapped(point.root * unit, point.effects), s.mapped(point.root * unit, errors.T @ fixed.absorbed)
    groupings, originals = {}, [np.flatnonzero(own) for own in present]
    for place, (k, span, at) in enumerate(zip(ranked, s.spans, originals, strict=True)):
        own, shape = root[span, span].copy(), (factors[k].levels + 1, s.widths[place])
        prior = np.tile(own @ own.T, (shape[0], 1, 1))
        groupings[k] = found = Grouping(bases[place], own, np.zeros(shape), prior, np.zeros((*shape, len(x))))
        found.modes[at], found.spreads[at] = s.by_level(modes, place), s.blocks(spreads, place)
        found.shifts[at] = s.by_level(shifts, place).transpose(1, 2, 0)
    pairs = []
    for a, b in combinations(range(len(factors)), 2):
        keys = originals[a][s.cells[a]] * (factors[ranked[b]].levels + 1) + originals[b][s.cells[b]]
        keys, cells = np.unique(keys, return_index=True)
        pairs.append(Pairs(ranked[a], ranked[b], keys, spreads[cells, s.spans[a], s.spans[b]]))
    return Found(
        whitening @ fixed.coefficients * unit,
        whitening @ errors * unit,
        wobble,
        Effects(tuple(groupings[k] for k in range(len(factors))), tuple(pairs)),
        family,
        float(point.dispersion * unit**2 * typical),
        float(point.value + constant),
        optimum.evaluations,
        _uncertainty(optimum.hessian[: optimum.variances, : optimum.variances]).shape[1] == optimum.variances,
    )


def satterthwaite(wobble: Floats, combinations: Floats) -> Floats:
    """The degrees of freedom of some combinations of the standardised errors, a row each."""
    relative = [np.vecdot(combinations @ each, combinations) / np.vecdot(combinations, combinations) for each in wobble]
    return 2 / sum((each**2 for each in relative), np.zeros(len(combinations)))


def _pieces(rows: int) -> list[slice]:
    """Small enough that temporary arrays stay in the cache."""
    return [slice(start, start + 2**13) for start in range(0, rows, 2**13)]


def _whitened(x: Floats, whitening: Array, order: Integers) -> Floats:
    """With the rows in this order. A row is moved whole, since each column's gather would miss the cache anew."""
    by_row, result = np.empty(x.shape[::-1]), np.empty(x.shape)
    list(ordered_map(lambda rows: np.matmul(x[:, rows].T, whitening, out=by_row[rows]), _pieces(len(order))))
    list(ordered_map(lambda rows: np.copyto(result[:, rows], by_row.take(order[rows], axis=0).T), _pieces(len(order))))
    return result


def _triangle(columns: Floats, weights: Floats) -> Floats:
    """The root of the columns' mean products."""
    size = np.maximum(columns.max(axis=1, initial=1e-300), -columns.min(axis=1, initial=0))
    roots = np.sqrt(weights / weights.sum())

    def weighted(rows: slice) -> Floats:
        return columns[:, rows] * roots[rows] / size[:, None]

    squares = sum(
        ordered_map(lambda rows: (own := weighted(rows)) @ own.T, _pieces(len(weights))), np.zeros((len(size),) * 2)
    )
    if not len(squares) or (values := np.linalg.eigvalsh(squares))[0] > 1e-6 * values[-1]:
        return np.linalg.cholesky(squares).T * size
    return np.linalg.qr(weighted(slice(None)).T, mode="r") * size


def _basis(factor: Factor, counts: Floats) -> Floats:
    basis = np.zeros((len(factor.z),) * 2)
    for label, own in factor.terms:
        upper = _triangle(factor.z[own], counts)
        if len(upper) < upper.shape[1] or (abs(upper.diagonal()) <= 1e-12 * abs(upper).max(axis=0)).any():
            raise DataError(
                f"In {label}, a column is constant or follows from the others, so its variance cannot be told from "
                "theirs. Leave it out. Rows of weight zero, and rows that the fixed effects separate, do not count."
            )
        basis[own, own] = np.linalg.inv(upper)
    return basis


def _uncertainty(hessian: Floats) -> Floats:
    """A root of the covariance, apart from directions that change nothing."""
    values, vectors = np.linalg.eigh(hessian / 2)
    return vectors[:, values > 1e-3] / np.sqrt(values[values > 1e-3])


def _linear_errors(optimum: Optimum, information: Floats, df: float) -> tuple[Floats, Floats]:
    lower = np.linalg.cholesky(information / optimum.point.dispersion)
    changes = np.tensordot(_uncertainty(optimum.hessian).T, lower.T @ np.array(optimum.changes) @ lower, 1)
    return np.linalg.inv(lower).T, np.concatenate([changes, np.sqrt(2 / df) * np.eye(len(lower))[None]])


def _laplace_errors(optimum: Optimum, information: Floats) -> Floats:
    """As in lme4: from the Hessian in the fixed effects and the variances together, with any theta held."""
    first, half = optimum.variances, optimum.hessian / 2
    own = slice(first, first + len(information))
    shared = half[own, :first] @ _uncertainty(optimum.hessian[:first, :first])
    if np.linalg.eigvalsh(whole := half[own, own] - shared @ shared.T).min(initial=1) > 0:
        information = whole
    return np.linalg.inv(np.linalg.cholesky(information)).T
