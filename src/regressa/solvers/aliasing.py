"""Which columns a fit can estimate, and which new rows it can then predict."""

from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.design.tiles import Tiles
from regressa.linalg.gram import Gram, Inverse, condition, invert, invert_factor
from regressa.linalg.rank import Dependence, dependence, suspected_dependence
from regressa.solvers.likelihood import triangle

# A column is dependent if what the earlier ones leave of it is this small beside its spread, or beside the rounding
# of the uncentred values that make it up.
_BESIDE_SPREAD = 1e-10
_BESIDE_VALUES = 1e-13
_CLEARLY_FULL = 1e9


class Rank(NamedTuple):
    columns: Integers
    dropped: Integers
    inverse: Inverse  # of X'WX over those columns
    condition: float
    null: Floats  # a row for each column that is dropped
    probes: Floats  # a row x is beyond the fit's reach if |x . probe| > 1 for either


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
    uncentred = conditioning + weight * np.square(tiles.design.column_shift).dot(inverse.diagonal())
    if not uncentred * (len(allowed) * _BESIDE_VALUES) ** 2 < 1:
        return None
    nothing = np.empty((0, tiles.design.size))
    return Rank(allowed, allowed[:0], inverse, conditioning, nothing, nothing)


def find_rank(tiles: Tiles, gram: Gram, weight: float, allowed: Integers) -> Rank:
    """Of the allowed columns, from X'WX at the prior weights, whose sum is `weight`.

    Of dependent columns the later is dropped, as in R.
    """
    if rank := clearly_full(tiles, gram, weight, allowed):
        return rank
    norms, raw = np.sqrt(gram.diagonal()), _raw_norms(tiles, gram, weight)

    def tolerance(column: int, combination: Floats) -> float:
        return max(_BESIDE_SPREAD * norms[column], _BESIDE_VALUES * float(abs(combination) @ raw), 1e-300)

    def keeping(found: Dependence) -> tuple[Dependence, Integers, Floats]:
        found = Dependence(*(each[usable[found.dropped]] for each in found))
        limits = np.array([tolerance(column, null) for column, null in zip(*found, strict=True)])
        return found, np.setdiff1d(allowed, found.dropped), limits

    # Cross-products only raise a suspicion. One cheap sweep confirms it, which spares the QR decomposition in the
    # usual cases: empty cells, nested factors and copied columns.
    usable = np.isin(np.arange(len(norms)), allowed)
    found, columns, limits = keeping(suspected_dependence(gram, np.where(usable, _BESIDE_VALUES * raw, np.inf)))
    inverse = invert(gram, columns)
    filled = norms[found.dropped] > 0
    probe = _mixtures(np.count_nonzero(filled))[0] @ (found.null[filled] / limits[filled, None])
    confirmed = condition(gram, inverse) < 1e11 and (raw * raw * _variances(inverse)).max() * _BESIDE_VALUES**2 < 1
    if not (confirmed and tiles.sum(lambda tile: tile.total(tile.x.times(probe) ** 2)) <= 4 * filled.sum()):
        upper = triangle(tiles, lambda tile: tile.weights)
        found, columns, limits = keeping(dependence(upper * usable, tolerance))
        inverse = invert_factor(upper, columns)
    assert inverse is not None
    noise = 1e-7 * abs(found.null).max(axis=1, initial=0) + 100 * limits / np.sqrt(weight)
    probes = _mixtures(len(noise)) @ (found.null / noise[:, None]) / np.sqrt(max(len(noise), 1))
    return Rank(columns, found.dropped, inverse, condition(gram, inverse), found.null, probes[: 2 * bool(len(noise))])


def _variances(inverse: Inverse | None) -> Floats:
    return np.array([np.inf]) if inverse is None else inverse.diagonal()


def _raw_norms(tiles: Tiles, gram: Gram, weight: float) -> Floats:
    """Within a factor of two or so, the columns' norms before centring."""
    return np.sqrt(gram.diagonal() + weight * tiles.design.column_shift**2)


def _mixtures(count: int) -> Floats:
    """Two sets of multipliers in general position, so that no real row's departures cancel in both."""
    return np.random.default_rng(0).uniform(1, 2, (2, count))
