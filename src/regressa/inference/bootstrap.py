"""The bootstrap over rows or clusters. A resample is a set of frequency weights, so no row is copied."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from regressa import progress
from regressa.arrays import Array, Floats, Mask
from regressa.design.tiles import Tile, Tiles
from regressa.inference.groups import Groups
from regressa.solvers.aliasing import find_rank


def resamples(tiles: Tiles, draws: int, seed: int, groups: Groups | None) -> Iterator[Tiles]:
    sizes = dict(tiles.each(lambda tile: (tile.batch.start, float(tile.count_up(np.ones(tile.count))))))
    chances = np.array(list(sizes.values())) / sum(sizes.values())
    for draw in progress.track(range(draws), draws, "resamples"):
        random = np.random.default_rng([seed, draw])
        if groups:
            picks = np.bincount(random.integers(groups.total, size=groups.total), minlength=groups.total)
            yield tiles.changed(partial(_of_groups, groups, picks))
        else:
            totals = random.multinomial(round(sum(sizes.values())), chances)
            yield tiles.changed(partial(_of_rows, dict(zip(sizes, totals.tolist(), strict=True)), (seed, draw)))


def _of_groups(groups: Groups, picks: Array, tile: Tile) -> Tile:
    return tile.repeated(picks.take(groups.codes(tile)) * (1.0 if tile.frequency is None else tile.frequency))


def _of_rows(totals: dict[int, int], seed: tuple[int, int], tile: Tile) -> Tile:
    """Each tile has its own stream of random numbers, so that every sweep meets the same resample."""
    random, total = np.random.default_rng([*seed, tile.batch.start + 1]), totals[tile.batch.start]
    if tile.frequency is not None and tile.count:
        counts = random.multinomial(total, tile.frequency / tile.frequency.sum())
    else:
        counts = np.bincount(random.integers(max(tile.count, 1), size=total), minlength=tile.count)
    return tile.repeated(counts.astype(float))


def confounded(resample: Tiles, estimated: Mask) -> Mask:
    """Which of a fit's coefficients a resample cannot determine. Without the reference level, no level's can be."""
    design = resample.design
    weight, gram = resample.sum(lambda tile: (tile.weight, tile.x.products(np.zeros(tile.count), tile.weights)[1]))
    probes = find_rank(resample, gram, weight, np.flatnonzero(estimated[: design.size])).probes
    lost = abs(design.to_natural(probes.T)).max(axis=1, initial=0) > design.column_scale
    return np.tile(lost, len(estimated) // design.size)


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
