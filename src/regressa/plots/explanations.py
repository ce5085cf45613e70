"""Permutation importance and partial dependence."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from regressa.arrays import Floats
from regressa.column import Column, labels_of, r_number
from regressa.models.fit import Fit
from regressa.plots.canvas import BLUE, COLOURS, GREY, LITERAL, RED, Panel, Scale, colour, dress, legend, say, shown
from regressa.plots.outcomes import along, response_label, scale_of, series_of

_MOST_BARS = 40
_MOST_PANELS = 12


def importance_panel(names: Sequence[str], means: Floats, spreads: Floats, x: str, over: str) -> Panel:
    """The predictors come in order of importance."""
    note = f"Mean over the {over}, ± one standard deviation"
    if len(names) > _MOST_BARS:
        note = f"The first {_MOST_BARS} of {len(names):,}; ± one standard deviation"
    labels, means, spreads = [shown(name) for name in names[:_MOST_BARS]], means[:_MOST_BARS], spreads[:_MOST_BARS]

    def draw(ax: Axes) -> None:
        places, finite, edge = np.arange(len(labels)), np.isfinite(means), ax.get_yaxis_transform()
        ax.barh(places[finite], means[finite], 0.6, color=BLUE, gid="importance")
        ax.hlines(places[finite], (means - spreads)[finite], (means + spreads)[finite], "#222222", linewidth=1.2)
        ax.axvline(0, color=GREY, linewidth=0.8)
        for place, value in zip(places[~finite], means[~finite], strict=True):
            text = "+∞ →" if value > 0 else "no estimate"
            ax.text(0.99, place, text, transform=edge, ha="right", va="center", size=8, color=RED)
        ax.set_ylim(len(labels) - 0.4, -0.6)
        dress(ax, "Permutation importance", Scale(x), "", note)
        ax.set_yticks(places, labels, **LITERAL)

    size = (4.4 + 0.07 * max(map(len, labels)), 1.6 + 0.24 * len(labels))
    return Panel(draw, "How much worse the model scores when each predictor is shuffled.", size)


def dependence_panels(fit: Fit, grids: Mapping[str, Column], levelled: bool, estimates: Floats) -> list[Panel]:
    """Lines are classes, or the values of a second predictor; with both, each class has a panel."""
    (name, grid), *second = grids.items()
    x = np.arange(len(grid.values), dtype=float) if levelled else along(grid)
    scale, y = Scale(name, _spelt(grid)) if levelled else scale_of(name, grid), response_label(fit)
    draw = partial(_draw_dependence, x=x, scale=scale)
    description = f"The mean prediction as {' and '.join(grids)} are set to each value."
    if not second:
        return [Panel(partial(draw, curves=estimates, names=series_of(fit), y=y), description)]
    names = [f"{second[0][0]} = {value}" for value in _spelt(second[0][1])]
    return [
        Panel(partial(draw, curves=curves.T, names=names, y=f"{y} = {level}" if level else y), description)
        for level, curves in zip(series_of(fit)[:_MOST_PANELS], estimates, strict=False)
    ]


def _spelt(column: Column) -> list[str]:
    if column.kind == "number" and (column.values % 1).any():
        return [r_number(value, 5) for value in column.values]
    return labels_of(column)


def _draw_dependence(ax: Axes, x: Floats, scale: Scale, curves: Floats, names: Sequence[str], y: str) -> None:
    order, lines, count = np.argsort(x), [], min(len(curves), len(COLOURS))
    for place, curve in enumerate(curves[:count]):
        shift = ((place + 0.5) / count - 0.5) * 0.5 if scale.levels else 0.0
        style, size = ("o", 6 if len(x) <= 30 else 2) if scale.levels else ("o-", 2.5)
        lines += ax.plot(x[order] + shift, curve[order], style, color=colour(place), markersize=size, gid="dependence")
    if not np.isfinite(curves).any():
        say(ax, "At each value, some row has no prediction.")
    elif names[0]:
        legend(ax, lines, names)
    note = "Mean prediction over the rows" + f"; the first {count} lines of {len(curves):,}" * (count < len(curves))
    dress(ax, f"Partial dependence on {scale.label}", scale, y, note)
