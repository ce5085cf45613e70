"""Drawing curves and means with their intervals. Arrays in, axes out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from regressa.arrays import Floats
from regressa.metrics.ranking import Roc
from regressa.plots.canvas import BLUE, GREY, RED, Scale, colour, dress, legend, say
from regressa.plots.cells import Cells
from regressa.plots.outcomes import Means
from regressa.plots.scatter import draw_cloud


class Effect(NamedTuple):
    """Predictions along `x`, with a row for each series, and the data as rows or as each series' group means."""

    x: Floats
    estimate: Floats
    lower: Floats
    upper: Floats
    rows: Cells | None = None
    means: Sequence[tuple[Floats, Floats]] = ()


def draw_calibration(ax: Axes, series: Sequence[Means], names: Sequence[str], label: str) -> None:
    lines = []
    for place, means in enumerate(series):
        ax.vlines(means.expected, means.lower, means.upper, colour(place), linewidth=1)
        lines += ax.plot(
            means.expected, means.actual, "o-", color=colour(place), markersize=4, linewidth=1, gid="actual"
        )
    ends = [min(ax.get_xlim()[0], ax.get_ylim()[0]), max(ax.get_xlim()[1], ax.get_ylim()[1])]
    ax.plot(ends, ends, ":", color=GREY, linewidth=1, zorder=1)
    ax.set(xlim=ends, ylim=ends)
    if len(series) > 1:
        legend(ax, lines, names, "upper left")
    dress(ax, "Calibration", Scale("Predicted"), label, "Actual means by tenths of the prediction, with 95% intervals")


def draw_actual_expected(ax: Axes, series: Sequence[Means], names: Sequence[str], x: Scale, y: str) -> None:
    several, marks = len(series) > 1, []
    joined = not x.levels or x.levels[0] == "1"
    for place, means in enumerate(series):
        own, other = (colour(place),) * 2 if several else (BLUE, RED)
        style: dict[str, Any] = {"marker": "_", "markersize": 12, "markeredgewidth": 2, "linestyle": ""}
        style = {} if joined and len(means.x) > 1 else style
        (expected,) = ax.plot(means.x, means.expected, color=other, gid="expected", **style)
        ax.vlines(means.x, means.lower, means.upper, own, linewidth=1)
        marks += ax.plot(means.x, means.actual, "o", color=own, markersize=4, gid="actual")
    legend(ax, marks if several else [marks[0], expected], names if several else ["Actual", "Expected"])
    note = "Actual means (points) with 95% intervals; expected (lines)"
    dress(ax, "Actual against expected", x, y, note)


def draw_roc(ax: Axes, curves: Sequence[Roc], names: Sequence[str]) -> None:
    lines = [ax.plot(each.false, each.true, color=colour(place), gid="roc")[0] for place, each in enumerate(curves)]
    ax.plot([0, 1], [0, 1], ":", color=GREY, linewidth=1)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    labels = [f"{name}: " * bool(name) + f"AUC {curve.area:.3f}" for name, curve in zip(names, curves, strict=True)]
    legend(ax, lines, labels, "lower right")
    note = "Each level against the rest" * (len(curves) > 1)
    dress(ax, "ROC curve", Scale("False positive rate"), "True positive rate", note)


def draw_effect(ax: Axes, effect: Effect, names: Sequence[str], x: Scale, y: str, note: str) -> None:
    if np.count_nonzero(np.isfinite(effect.estimate[0])) < min(2, len(effect.x)):
        say(ax, "The fit determines no prediction\nat the others' typical values.")
        dress(ax, f"Effect of {x.label}", x, y)
        return
    if effect.rows is not None:
        draw_cloud(ax, effect.rows)
    several, lines = len(names) > 1, []
    for place, (estimate, lower, upper) in enumerate(zip(effect.estimate, effect.lower, effect.upper, strict=True)):
        own = colour(place) if several else RED
        shift = ((place + 0.5) / len(names) - 0.5) * 0.6 if x.levels else 0.0
        if x.levels:
            ax.vlines(effect.x + shift, lower, upper, own, linewidth=2, zorder=3, gid="band")
            size = 6 if len(x.levels) <= 30 else 2
            lines += ax.plot(effect.x + shift, estimate, "o", color=own, markersize=size, zorder=3, gid="effect")
        else:
            ax.fill_between(effect.x, lower, upper, color=own, alpha=0.22, linewidth=0, zorder=2, gid="band")
            lines += ax.plot(effect.x, estimate, color=own, linewidth=1.8, zorder=3, gid="effect")
        if effect.means:
            at, means = effect.means[place]
            edge = own if several else "#222222"
            ax.plot(at + shift, means, "D", markersize=3.2, color=edge, markerfacecolor="white", zorder=4, gid="means")
    if several:
        legend(ax, lines, names)
    dress(ax, f"Effect of {x.label}", x, y, note)
