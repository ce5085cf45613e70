"""Which columns a fit can estimate, and which new rows it can then predict."""

from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.design.tiles import Tiles
from regressa.linalg.gram import Gram, Inverse, condition, invert, invert_factor
from regressa.linalg.rank import Dependence, dependence, suspected_dependence
from regressa.solvers.absorbing import EXACT, Absorber
from regressa.solvers.connections import redundancy
from regressa.solvers.likelihood import triangle

# A column is dependent if what the earlier ones leave of it is this small beside its spread, or beside the rounding
# of the uncentred values that make it up.
_BESIDE_SPREAD = 1e-10
_BESIDE_VALUES = 1e-13
_BESIDE_ABSORBED = 1e-6  # cross-products alone decide there
_CLEARLY_FULL = 1e9


class Rank(NamedTuple):
    columns: Integers
    dropped: Integers
    inverse: Inverse  # of X'WX over those columns
    condition: float
    null: Floats  # a row for each column that is dropped
    probes: Floats  # a row x is beyond the fit's reach if |x . probe| > 1 for any
    redundant: int = 0  # absorbed effects among `columns` that the others determine


def no_rank(size: int, allowed: Integers) -> Rank:
    """That of no rows at all."""
    return Rank(
        allowed[:0],
        allowed,
        Inverse(np.zeros(size), np.zeros((size, 0))),
        1.0,
        np.eye(size)[allowed],
        np.zeros((0, size)),
    )


def clearly_full(tiles: Tiles, gram: Gram, weight: float, allowed: Integers) -> Rank | None:
    inverse = invert(gram, allowed)
    if inverse is None or (conditioning := condition(gram, inverse)) > _CLEARLY_FULL:
        return None
    uncentred = conditioning + weight * np.square(tiles.design.column_shift).dot(inverse.telling_diagonal())
    if not uncentred * (len(allowed) * _BESIDE_VALUES) ** 2 < 1:
        return None
    nothing = np.empty((0, tiles.design.size))
    return Rank(allowed, allowed[:0], inverse, conditioning, nothing, nothing)


def find_rank(tiles: Tiles, gram: Gram, weight: float, allowed: Integers) -> Rank:
    """Of the allowed columns, from X'WX at the prior weights, whose sum is `weight`.

    Of dependent columns the later is dropped, as in R.
    """
    if isinstance(gram.absorber, Absorber):
        return _beside_absorbed(gram, gram.absorber, _raw_norms(tiles, gram, weight), allowed)
    if rank := clearly_full(tiles, gram, weight, allowed):
        return rank
    # Cross-products only raise a suspicion. One cheap sweep confirms it, which spares the QR decomposition in the
    # usual cases: empty cells, nested factors and copied columns.
    judge = _Judge(tiles, gram, weight, allowed)
    found, columns, limits = judge.keeping(
        suspected_dependence(gram, np.where(judge.usable, _BESIDE_VALUES * judge.raw, np.inf))
    )
    inverse, filled = invert(gram, columns), judge.norms[found.dropped] > 0
    probe = _mixtures(int(filled.sum()))[0] @ (found.null[filled] / limits[filled, None])
    if (
        inverse
        and condition(gram, inverse) < 1e11
        and (judge.raw**2 * inverse.telling_diagonal()).max() * _BESIDE_VALUES**2 < 1
        and tiles.sum(lambda tile: tile.total(tile.x.times(probe) ** 2)) <= 4 * filled.sum()
    ):
        return judge.rank(found, columns, limits, inverse)
    return rank_of_triangle(tiles, gram, weight, allowed, triangle(tiles, lambda tile: tile.weights))


def rank_of_triangle(tiles: Tiles, gram: Gram, weight: float, allowed: Integers, upper: Floats) -> Rank:
    """From the R of a QR decomposition, which resolves what cross-products cannot."""
    judge = _Judge(tiles, gram, weight, allowed)
    found, columns, limits = judge.keeping(dependence(upper * judge.usable, judge.tolerance))
    inverse = invert_factor(upper, columns)
    assert inverse is not None
    return judge.rank(found, columns, limits, inverse)


class _Judge:
    def __init__(self, tiles: Tiles, gram: Gram, weight: float, allowed: Integers) -> None:
        self.gram, self.weight, self.allowed = gram, weight, allowed
        self.norms, self.raw = np.sqrt(gram.diagonal()), _raw_norms(tiles, gram, weight)
        self.usable = np.isin(np.arange(len(self.norms)), allowed)

    def tolerance(self, column: int, combination: Floats) -> float:
        return max(_BESIDE_SPREAD * self.norms[column], _BESIDE_VALUES * float(abs(combination) @ self.raw), 1e-300)

    def keeping(self, found: Dependence) -> tuple[Dependence, Integers, Floats]:
        """The dependence among the allowed columns in their order, the columns that stay, and each tolerance."""
        order = np.argsort(found.dropped)
        found = found.only(order[self.usable[found.dropped[order]]])
        limits = np.array([self.tolerance(column, null) for column, null in zip(*found, strict=True)])
        return found, np.setdiff1d(self.allowed, found.dropped), limits

    def rank(self, found: Dependence, columns: Integers, limits: Floats, inverse: Inverse) -> Rank:
        conditioning = condition(self.gram, inverse)
        error = min(max(2e-14 * conditioning, 1e-7), 1e-4)  # of a null vector, which may come from cross-products
        noise = error * abs(found.null).max(axis=1, initial=0) + 100 * limits / np.sqrt(self.weight)
        probes = _mixtures(len(noise)) @ (found.null / noise[:, None]) / np.sqrt(max(len(noise), 1))
        return Rank(columns, found.dropped, inverse, conditioning, found.null, probes[: 2 * bool(len(noise))])


def _beside_absorbed(gram: Gram, absorber: Absorber, raw: Floats, allowed: Integers) -> Rank:
    """Of the regressors, by what the factors leave of them. Redundant effects stay, at their least squares."""
    hidden, norms = absorber.layout.hidden, np.sqrt(gram.diagonal())
    usable = np.isin(np.arange(hidden, len(norms)), allowed[allowed >= hidden])
    scale = np.where(usable & (norms > _BESIDE_VALUES * raw)[hidden:], 1 / norms[hidden:], 0.0)
    # A rough projection is enough to show that no regressor is anywhere near dependent.
    chosen, dropped, null = np.flatnonzero(usable), allowed[:0], np.empty((0, len(norms)))
    left = absorber.project(1e-4 if absorber.wanted is None else EXACT)[1] * np.outer(scale, scale)
    least = np.linalg.eigvalsh(left[np.ix_(chosen, chosen)]).min(initial=1.0)
    if least < 0.03:
        values, vectors = np.linalg.eigh(absorber.project()[1] * np.outer(scale, scale))
        found = dependence(np.sqrt(np.maximum(values, 0))[:, None] * vectors.T, lambda *_: _BESIDE_ABSORBED)
        dropped, recipes = found.only(usable[found.dropped])
        units, least = np.where(scale > 0, scale, 1.0), values[values > _BESIDE_ABSORBED**2].min(initial=1.0)
        null = absorber.combinations((recipes * units / units[dropped, None]).T).T
    absorber.delicate = bool(least < 1e-3)
    columns = np.append(np.arange(hidden), hidden + np.setdiff1d(chosen, dropped))
    inverse, free = absorber.invert(columns), redundancy(absorber)
    assert inverse is not None
    probes = _mixtures(len(null)) @ (null / (1e-4 * abs(null).max(axis=1, keepdims=True)))
    return Rank(
        columns,
        np.append(hidden + dropped, np.zeros(len(free.basis), np.intp)),
        inverse,
        1e3 / least,
        np.vstack([null, free.basis]),
        np.vstack([probes[: 2 * bool(len(null))], free.probes]),
        free.size,
    )


def _raw_norms(tiles: Tiles, gram: Gram, weight: float) -> Floats:
    """Within a factor of two or so, the columns' norms before centring."""
    return np.sqrt(gram.diagonal() + weight * tiles.design.column_shift**2)


def _mixtures(count: int) -> Floats:
    """Two sets of multipliers in general position, so that no real row's departures cancel in both."""
    return np.random.default_rng(0).uniform(1, 2, (2, count))
