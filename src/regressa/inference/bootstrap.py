"""The bootstrap over rows or clusters. A resample is a set of frequency weights, so no row is copied."""

from collections.abc import Callable

import numpy as np

from regressa.arrays import Floats
from regressa.design.tiles import Tile, Tiles
from regressa.errors import ConvergenceError
from regressa.inference.groups import Groups


def bootstrap(
    tiles: Tiles, refit: Callable[[Tiles], Floats], draws: int, seed: int, groups: Groups | None
) -> list[Floats]:
    """`refit` of each resample that has a fit."""
    sizes = dict(tiles.each(lambda tile: (tile.batch.start, tile.count_up(np.ones(tile.count)))))
    observations, results = sum(sizes.values()), []
    for draw in range(draws):
        random = np.random.default_rng([seed, draw])
        if groups:
            picks = np.bincount(random.integers(len(groups.rows), size=len(groups.rows)), minlength=len(groups.rows))
        else:
            totals = random.multinomial(int(observations), np.array(list(sizes.values())) / observations)
            picks = np.array(totals)
        shares = dict(zip(sizes, picks, strict=False))

        def counts(tile: Tile, draw: int = draw, picks: Floats = picks, shares: dict[int, int] = shares) -> Floats:
            if groups:
                return picks.take(groups.codes(tile)) * (1.0 if tile.frequency is None else tile.frequency)
            own, total = np.random.default_rng([seed, draw, tile.batch.start + 1]), shares[tile.batch.start]
            if tile.frequency is not None and tile.count:
                return own.multinomial(total, tile.frequency / tile.frequency.sum()).astype(float)
            return np.bincount(own.integers(max(tile.count, 1), size=total), minlength=tile.count).astype(float)

        try:
            results.append(refit(tiles.changed(lambda tile, counts=counts: tile.repeated(counts(tile)))))  # type: ignore[misc]
        except ConvergenceError:
            continue
    return results


def percentiles(draws: Floats, tail: float) -> tuple[Floats, Floats]:
    """Order statistics, which stay right where some draws are infinite. NaN draws are passed over."""
    ordered, counts = np.sort(draws, axis=0), np.count_nonzero(~np.isnan(draws), axis=0)
    rank = np.maximum(np.floor((counts + 1) * tail + 1e-9).astype(int), 1)
    columns = np.arange(draws.shape[1])
    return ordered[rank - 1, columns], ordered[np.maximum(counts - rank, 0), columns]


def covariance(draws: Floats) -> Floats:
    """Over the draws that have both coefficients."""
    present = ~np.isnan(draws)
    finite = np.where(np.isfinite(draws), draws, 0.0)
    centred = (finite - finite.sum(axis=0) / present.sum(axis=0)) * present
    result = centred.T @ centred / (present.T @ (present * 1.0) - 1)
    diverging = np.isinf(draws).any(axis=0)
    result[diverging] = result[:, diverging] = np.nan
    result[diverging, diverging] = np.inf
    return np.where(np.outer(present.sum(axis=0) > 1, present.sum(axis=0) > 1), result, np.nan)
