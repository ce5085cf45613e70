"""A fit's predictions for rows that it may not have seen, whose levels it may not know."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regressa.arrays import Array, Floats, Mask
from regressa.data.source import Data
from regressa.data.table import Batch
from regressa.design.recipe import FREQUENCIES, OFFSET, PerRow
from regressa.design.tiles import Tile, Tiles
from regressa.families.links import Identity, Log
from regressa.models.fit import Fit
from regressa.models.glm_core import GlmCore
from regressa.models.training import read_new, ready
from regressa.models.tree_core import TreeCore

_AT_ONCE = 2**16
_LEVELS_FOR_TREES = 32  # at even quantiles of their mean responses, since each costs a descent of every tree


class Predicted(NamedTuple):
    y: Floats
    mean: Floats  # with a row for each level, if the fit predicts several; NaN where it cannot tell
    deviance: Floats  # at weight one
    unseen: Mask


def tiles_for(fit: Fit, data: Data, per_row: dict[str, PerRow]) -> Tiles:
    """The rows are known to be complete, so they are all kept."""
    arrays = {key: value for key, value in per_row.items() if key in (OFFSET, FREQUENCIES) and np.ndim(value)}
    tiles = read_new(fit._design, data, "complete", "nan", arrays).tiles
    tiles.screened = False
    return tiles


def predicted(fit: Fit, tiles: Tiles, training: Tiles) -> Predicted:
    """A row with a level that training lacked gets the average over the known levels, by their frequencies."""
    factors = [place for place, variable in enumerate(fit._design.variables) if variable.factor]
    factors = factors[: len(factors) - len(fit._design.recipe.groupings)]  # a new group has the population's mean
    least = -fit._design.recipe.keeps_missing  # of the codes that the fit knows

    def work(tile: Tile) -> tuple[Array, ...]:
        unknown = np.array([tile.of_kept(tile.variable(place)) < least for place in factors], bool)
        unknown = unknown.reshape(len(factors), tile.count)
        known = ~np.asarray(unknown.any(axis=0))
        part = tile if known.all() else tile.only(known)
        own = fit._mean(part)
        mean, deviance = np.full((*own.shape[:-1], tile.count), np.nan), np.full(tile.count, np.nan)
        mean[..., known] = own
        deviance[known] = fit._tile_loss(part, own)
        return tile.y, mean, deviance, unknown

    y, mean, deviance, unknown = (np.concatenate(parts, axis=-1) for parts in zip(*tiles.each(work), strict=True))
    unseen = np.asarray(unknown.any(axis=0))
    for pattern in np.unique(unknown[:, unseen], axis=1).T if unseen.any() else ():
        rows = np.flatnonzero((unknown == pattern[:, None]).all(axis=0))
        mean[..., rows] = _averaged(fit, tiles, rows, np.compress(pattern, factors).tolist(), training)
    if (rest := np.isnan(deviance)).any():
        deviance[rest] = fit._loss(y[rest], mean[..., rest])
    return Predicted(y, mean, deviance, unseen)


def _averaged(fit: Fit, tiles: Tiles, rows: Array, places: Sequence[int], training: Tiles) -> Floats:
    """Over the training rows' combinations of some factors' levels, apart from any that the fit cannot determine."""

    def observed(tile: Tile) -> list[Array]:
        return [*map(tile.variable, places), tile.y, np.ones(tile.count) if tile.frequency is None else tile.frequency]

    found = training.per_row(observed, len(places) + 2)
    found = found[:, (found[:-2] >= -fit._design.recipe.keeps_missing).all(axis=0)]
    known, which = np.unique(found[:-2].astype(np.int32), axis=1, return_inverse=True)
    counts: Array = np.bincount(which.ravel(), found[-1])
    if isinstance(fit, TreeCore) and len(counts) > _LEVELS_FOR_TREES:
        order = np.argsort(np.bincount(which.ravel(), found[-2] * found[-1]) / counts, kind="stable")
        middles = (np.arange(_LEVELS_FOR_TREES) + 0.5) * (counts.sum() / _LEVELS_FOR_TREES)
        known, counts = known[:, order[np.cumsum(counts[order]).searchsorted(middles)]], np.ones(_LEVELS_FOR_TREES)
    labels = [fit._design.variables[place].label for place in places]

    def at(some: Array, levels: Array) -> Floats:
        crossed = ready(Tiles(tiles.design, tiles.table.take(some.repeat(levels.shape[1])), tiles.rows).plan())
        crossed.screened = False
        tile = Tile(crossed, Batch(crossed.table, 0, crossed.table.rows))
        mean = fit._mean(tile.assigned(dict(zip(labels, np.tile(levels, len(some)), strict=True))))
        return mean.reshape(*mean.shape[:-1], len(some), -1)

    def average(some: Array) -> Floats:
        means = at(some, known)
        return np.where(np.isnan(means), 0, means) @ counts / (~np.isnan(means) @ counts)

    if isinstance(fit, GlmCore) and _moves_all_rows_alike(fit, places):
        largest = at(rows[:1], known)[0].argmax()  # since a group with no events has a mean of zero
        base, first = at(rows, known[:, [largest]])[:, 0], average(rows[:1])
        if np.isfinite(result := base * (first / base[0]) if type(fit.link) is Log else base + (first - base[0])).all():
            return result
    step = max(_AT_ONCE // len(counts), 1)
    return np.concatenate([average(rows[start : start + step]) for start in range(0, len(rows), step)], axis=-1)


def _moves_all_rows_alike(fit: GlmCore, places: Sequence[int]) -> bool:
    """Then one row's average gives all, which matters where the levels are many."""
    estimates = fit._model.estimates
    alone = all(len(term) == 1 or not set(term) & set(places) for term in fit._design.recipe.terms)
    only_groups = estimates.limit is None or (len(fit._design.recipe.absorbed) == 1 and not estimates.limit.ends.any())
    return alone and only_groups and type(fit.link) in (Identity, Log) and not len(estimates.probes)
