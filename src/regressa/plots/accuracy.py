"""Gathering the plots that set predictions beside responses: row by row, in groups, and as a ROC curve."""

from functools import partial
from typing import Any

import numpy as np

from regressa.arrays import Floats
from regressa.data.table import Batch
from regressa.design.tiles import Tile, Tiles
from regressa.errors import OptionError
from regressa.formula.expressions import Expression
from regressa.metrics.ranking import roc
from regressa.models.fit import Fit
from regressa.plots.canvas import Panel, Scale
from regressa.plots.cells import Cells, Extremes, cloud, copies, gather, row_numbers, strips
from regressa.plots.curves import draw_actual_expected, draw_calibration, draw_roc
from regressa.plots.outcomes import (
    Means,
    along,
    cuts,
    group_means,
    outcomes,
    predicts_chances,
    response_label,
    sampled,
    scale_of,
    series_of,
)
from regressa.plots.scatter import Scatter, draw_trended


def calibration_panel(fit: Fit, tiles: Tiles) -> Panel:
    draw = partial(draw_calibration, series=_by_tenths(fit, tiles), names=series_of(fit), label=response_label(fit))
    return Panel(draw, "Calibration. Where predictions can be taken at face value, the points lie on the diagonal.")


def actual_predicted_panel(fit: Fit, tiles: Tiles) -> Panel:
    def work(tile: Tile) -> list[Any]:
        x, y, count = fit._mean(tile), tile.y, copies(tile)
        return [cloud(x, y, count), strips(x, y, count), Extremes.of(abs(y - x), row_numbers(tile), x, y)]

    scatter, title = Scatter(*gather(tiles, work)), "Actual against predicted"
    draw = partial(draw_trended, scatter=scatter, title=title, x="Predicted", y=response_label(fit), level=None)
    return Panel(draw, f"{title}. The closer the rows lie to the diagonal, the better the fit.")


def actual_expected_panel(fit: Fit, tiles: Tiles, by: Expression | None = None) -> Panel:
    if by is None:
        series = [means._replace(x=np.arange(len(means.x), dtype=float)) for means in _by_tenths(fit, tiles)]
        count = max(len(means.x) for means in series)
        label = f"{'Tenth' if count == 10 else 'Group'} of the prediction, lowest first"
        scale = Scale(label, [str(place + 1) for place in range(count)])
    else:
        series, scale = _by_column(fit, tiles, by)
    draw = partial(draw_actual_expected, series=series, names=series_of(fit), x=scale, y=response_label(fit))
    return Panel(draw, "Actual and expected means in groups of rows. They should agree within the intervals.")


def roc_panel(fit: Fit, tiles: Tiles) -> Panel:
    chances = predicts_chances(fit)

    def spread(p: Floats) -> Floats:
        """Any rising function of the chance gives the same curve; this one parts rare and near-certain ones."""
        return np.arcsinh(np.log(p / (1 - p)).clip(-800, 40)) if chances else p

    def work(tile: Tile) -> list[Cells]:
        if not chances and ((tile.y != 0) & (tile.y != 1)).any():
            raise OptionError("A ROC curve needs a response of 0 and 1. Try plot('calibration').")
        pairs = zip(*outcomes(fit, tile), strict=True)
        return [Cells.of((spread(p),), (tile.weigh(y), tile.weigh(1 - y)), 2**14) for y, p in pairs]

    curves = [roc(score, *sums) for score, sums in map(Cells.ordered, gather(tiles, work))]
    areas = ", ".join(f"{curve.area:.3f}" for curve in curves[:10])
    draw = partial(draw_roc, curves=curves, names=series_of(fit))
    return Panel(draw, f"ROC curve, with an area of {areas}. An area of 0.5 is chance, and 1 is a perfect ranking.")


def _by_tenths(fit: Fit, tiles: Tiles) -> list[Means]:
    sample, weights = sampled(tiles, lambda tile: list(np.atleast_2d(fit._mean(tile))))
    return group_means(fit, tiles, [cuts(each, weights, 10) for each in sample], None)


def _by_column(fit: Fit, tiles: Tiles, by: Expression) -> tuple[list[Means], Scale]:
    first = by.evaluate(Batch(tiles.table, 0, 0), tiles.design.learnt)
    if first.constant or first.kind == "matrix":
        raise OptionError(f"{by.label} must be one column, with a value for each row, to group by.")
    scale, count = scale_of(by.label, first), len(series_of(fit))

    def x(tile: Tile) -> Floats:
        values = tile.of_kept(along(by.evaluate(tile.batch, tiles.design.learnt)))
        if scale.levels:
            return np.where(np.isnan(values), len(scale.levels), values)
        return np.where(np.isfinite(values), values, np.nan)

    if not scale.levels:
        (sample,), weights = sampled(tiles, lambda tile: [x(tile)])
        ends = cuts(sample, weights, 20 if len(np.unique(sample)) <= 20 else 10)
        return group_means(fit, tiles, [ends] * count, x), scale
    series = group_means(fit, tiles, [np.arange(len(scale.levels), dtype=float)] * count, x)
    names = [*scale.levels, "(missing)"]
    used = [names[group] for group in series[0].group]
    return [means._replace(x=np.arange(len(used), dtype=float)) for means in series], Scale(by.label, used)
