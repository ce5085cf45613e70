"""Gathering effect plots: the prediction along one predictor, with the others at typical values."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from regressa.arrays import Array, Floats, Mask
from regressa.column import Column, labels_of
from regressa.design.tiles import Tile, Tiles
from regressa.errors import OptionError
from regressa.inference import changes
from regressa.models.fit import Fit
from regressa.models.time_fit import TimeFit
from regressa.models.typical import tile_along, typical_value
from regressa.plots import outcomes
from regressa.plots.canvas import Panel, Scale
from regressa.plots.cells import FEW, Cells, cloud, copies, gather
from regressa.plots.curves import Effect, draw_effect

_GRID = 120
_GROUPS = 20
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly, which jitters rows without random numbers


def effect_panels(fit: Fit, tiles: Tiles, names: Sequence[str]) -> list[Panel]:
    sample, weights, (uncertain,) = sampled_predictors(tiles, lambda tile: [_uncertain(fit, tile)])
    say = weights * uncertain if uncertain.any() else weights  # at a level that separates, every curve is flat
    typical = _typical(tiles, sample, say)
    curves, scales, axes = [], [], []
    for name in names:
        stored, levelled = tiles.table.columns[name], changes.has_levels(tiles, name)
        grid, scale, steps = _steps_along(tiles, name, sample[name])
        axis = _Axis(name, grid if levelled else None)
        scales.append(scale)
        found, seen = _predictions(fit, tiles, typical, name, grid), np.isin(grid, sample[name])
        # A term such as factor(pmin(x, 9)) has values only where the data do, and a line cannot show lone points.
        known = ~np.isnan(found[0, 0])
        drawn = known if not levelled and known[seen].all() and _uses_factor(tiles, name) else np.ones(len(grid), bool)
        curves.append(Effect(steps[drawn], *found[..., drawn]))
        places = axis.places(Column(stored.kind, sample[name]))
        axis.ends = (
            curves[-1].x[:-1] if levelled else outcomes.cuts(places, weights, min(_GROUPS, len(places) // 8 + 1))
        )
        axes.append(axis)
    timed = isinstance(fit, TimeFit)  # its curve is of one step, and each row was fitted at its own
    panels, alone = [], len(sample) == 1 and not timed
    for effect, scale in zip(_with_data(fit, tiles, axes, curves, alone), scales, strict=True):
        data = "group means" if effect.rows is None else "data" if not effect.means else "data and group means"
        banded = bool(np.isfinite(effect.lower).any())
        note = "next step; " * timed + "others typical; " * (len(sample) > 1) + "95% interval; " * banded
        note += data + " adjusted" * (not alone)
        y = outcomes.response_label(fit)
        draw = partial(draw_effect, effect=effect, names=outcomes.series_of(fit), x=scale, y=y, note=note.capitalize())
        panels.append(
            Panel(draw, f"The prediction along {scale.label}, with {'its interval and ' * banded}the {data}.")
        )
    return panels


def sampled_predictors(
    tiles: Tiles, more: Callable[[Tile], Sequence[Array]]
) -> tuple[dict[str, Floats], Floats, Floats]:
    """For a sample of the rows: the columns that a prediction needs, the weights, and `more`."""
    names = list(dict.fromkeys(name for each in tiles.design.recipe.for_prediction for name in each.columns()))
    rows, weights = outcomes.sampled(
        tiles, lambda tile: [*(tile.of_kept(tile.batch[name].values) for name in names), *more(tile)]
    )
    return dict(zip(names, rows, strict=False)), weights, rows[len(names) :]


def rows_along(
    tiles: Tiles, sample: Mapping[str, Floats], weights: Floats, name: str
) -> tuple[Tile, Floats, Scale, Floats]:
    """Rows in which one predictor varies and the others are typical; then its values, its axis, and their places."""
    grid, scale, places = _steps_along(tiles, name, sample[name])
    if (tile := tile_along(tiles, _typical(tiles, sample, weights), name, grid)) is None:
        raise OptionError(f"The formula has no value along {name} with the other predictors at typical values.")
    return tile, grid, scale, places


def _typical(tiles: Tiles, sample: Mapping[str, Floats], weights: Floats) -> dict[str, float]:
    return {name: typical_value(values, weights, changes.has_levels(tiles, name)) for name, values in sample.items()}


def _steps_along(tiles: Tiles, name: str, sample: Floats) -> tuple[Floats, Scale, Floats]:
    """Values of a predictor to draw at, its axis, and their places on that."""
    stored, levelled = tiles.table.columns[name], changes.has_levels(tiles, name)
    grid = _levels(tiles, name) if levelled else _grid(tiles, name, sample)
    column = Column(stored.kind, grid, stored.levels)
    scale = Scale(name, labels_of(column)) if levelled else outcomes.scale_of(name, column)
    return grid, scale, _Axis(name, grid if levelled else None).places(column)


class _Axis:
    """Where a predictor's values are drawn, and the ends of its groups."""

    def __init__(self, name: str, levels: Floats | None) -> None:
        self.name, self.levels, self.ends = name, levels, np.empty(0)

    def places(self, column: Column) -> Floats:
        if self.levels is None:
            return outcomes.along(column)
        return np.where(np.isnan(outcomes.along(column)), np.nan, np.searchsorted(self.levels, column.values))


def _uses_factor(tiles: Tiles, name: str) -> bool:
    return any(name in each.columns() and each.label in tiles.factors for each in tiles.design.recipe.regressors)


def _uncertain(fit: Fit, tile: Tile) -> Mask:
    if not getattr(fit, "separated", False):
        return np.ones(tile.count, bool)
    most = np.atleast_2d(fit._mean(tile)).max(axis=0)
    return (most > 0) & (most < (1 if outcomes.predicts_chances(fit) else np.inf))


def _levels(tiles: Tiles, name: str) -> Floats:
    return np.concatenate([each.raw(0, 1) for each in changes.values_of(tiles, name)[1]])


def _grid(tiles: Tiles, name: str, sample: Floats) -> Floats:
    """Even steps, and more where the rows are, since a curve in log(x) bends there."""
    known = sample[np.isfinite(sample)]
    low, high = changes.extent_of(tiles, name)
    if not np.isfinite(high - low):
        low, high = known.min(initial=0), known.max(initial=0)
    dense = np.quantile(known, np.linspace(0, 1, _GRID // 2), method="lower") if len(known) else known
    return np.unique(np.r_[np.linspace(low, high, _GRID), dense])


def _predictions(fit: Fit, tiles: Tiles, typical: Mapping[str, float], name: str, grid: Floats) -> Floats:
    """Estimates, lower ends and upper ends; NaN where a term has no value, or a level that the fit does not know."""
    result = np.full((3, len(outcomes.series_of(fit)), len(grid)), np.nan)
    if (tile := tile_along(tiles, typical, name, grid)) is not None:
        usable = tile.kept
        result[0][:, usable] = fit._mean(tile)
        if (band := fit._band(tile)) is not None:
            result[1:, :, usable] = band.reshape(2, -1, tile.count)
    return np.where(np.isfinite(result), result, np.nan)


def _adjusted(fit: Fit, curve: Floats, actual: Floats, expected: Floats) -> Floats:
    """Responses moved to the typical values: as far from the curve, in odds, ratio or difference, as from their fit."""
    if outcomes.predicts_chances(fit):
        won, lost = curve * actual / expected, (1 - curve) * (1 - actual) / (1 - expected)
        return np.where((actual == 0) | (actual == 1), actual, won / (won + lost))
    if fit._family.mean_range[0] == 0:
        return np.where(actual == 0, 0.0, curve * actual / expected)
    return curve + actual - expected


def _with_data(fit: Fit, tiles: Tiles, axes: Sequence[_Axis], curves: Sequence[Effect], alone: bool) -> list[Effect]:
    """Single rows of a discrete response say little and flatten the curve, so beyond a few only groups are drawn."""
    grouped = outcomes.is_discrete(fit)
    each_row = not grouped or (tiles.table.rows <= FEW and len(outcomes.series_of(fit)) == 1)

    def located(tile: Tile, axis: _Axis, curve: Effect) -> tuple[Floats, Floats]:
        x = tile.of_kept(axis.places(tile.batch[axis.name]))
        return x, np.array([np.interp(x, curve.x, each) for each in curve.estimate])

    def clouds(tile: Tile) -> list[Cells]:
        (actual,), (expected,) = outcomes.outcomes(fit, tile)
        jitter, found = (np.arange(tile.count) * _GOLDEN % 1 - 0.5) * 0.56, []
        for axis, curve in zip(axes, curves, strict=True):
            x, (height,) = located(tile, axis, curve)
            y = actual if alone else _adjusted(fit, height, actual, expected)
            found.append(cloud(x if axis.levels is None else x + jitter, y, copies(tile)))
        return found

    def sums(tile: Tile) -> tuple[Any, ...]:
        (actual, expected), found = outcomes.outcomes(fit, tile), []
        for axis, curve in zip(axes, curves, strict=True):
            x, heights = located(tile, axis, curve)
            found.append(outcomes.group_sums(tile, x, axis.ends, (*heights, *actual, *expected)))
        return tuple(found)

    if each_row:
        curves = [curve._replace(rows=rows) for curve, rows in zip(curves, gather(tiles, clouds), strict=True)]
    if not grouped:
        return list(curves)
    effects = []
    for curve, totals in zip(curves, tiles.sum(sums), strict=True):
        means = (totals[1:] / totals[0])[:, totals[0] > 0]
        height, actual, expected = np.split(means[1:], 3)
        ys = actual if alone else _adjusted(fit, height, actual, expected)
        effects.append(curve._replace(means=[(means[0], y) for y in ys]))
    return effects
