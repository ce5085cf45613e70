"""Training and test errors side by side: by fold, along a setting, and by model."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from regressa.arrays import Floats
from regressa.plots.canvas import BLUE, GREY, LITERAL, PANEL_SIZE, RED, Panel, Scale, arrange, dress, legend, shown

Spread: TypeAlias = Sequence[float]  # the training error and its deviation, the test's and its, and a standard error

_SIDES = ("training", "test")
_MOST_FOLDS = 2000


def fold_plot(train: Floats, test: Floats, error: Spread, metric: str, description: str, ax: Any) -> Figure:
    def one_split(ax: Axes) -> None:
        ax.bar([0, 1], _finite([error[0], error[2]]), 0.6, color=[BLUE, RED])
        ax.errorbar(1, _finite(error[2]), _finite(error[4]), color="black", capsize=4)
        dress(ax, description.capitalize(), Scale("", _SIDES), metric, "The bar is one standard error to each side.")

    def several(ax: Axes) -> None:
        some = np.arange(0, len(test), -(-len(test) // _MOST_FOLDS))
        size, handles = 6 if len(some) <= 60 else 2, []
        for values, level, colour in ((train, error[0], BLUE), (test, error[2], RED)):
            handles += ax.plot(some + 1, _finite(values[some]), "o", color=colour, markersize=size)
            if np.isfinite(level):
                ax.axhline(level, color=colour, linewidth=1, linestyle="--")
        note = f"{description.capitalize()}. The lines are over all folds.{_unshown(test)}"
        dress(ax, "Error by fold", Scale("Fold"), metric, note)
        ax.xaxis.set_major_locator(MaxNLocator(10, integer=True))
        legend(ax, handles, _SIDES)

    return arrange([Panel(one_split if len(test) == 1 else several, "Training and test error")], ax)


def curve_plot(
    title: str, name: str, values: Any, errors: Sequence[Spread], metric: str, note: str, best: int | None, ax: Any
) -> Figure:
    """`values` are an array of numbers, or a list of labels."""
    numeric, table = isinstance(values, np.ndarray), _finite(errors)
    x: Any = values if numeric else np.arange(len(values))
    order = np.argsort(x)

    def draw(ax: Axes) -> None:
        handles: list[Any] = []
        # One overfitted setting would otherwise flatten the part of the curve that matters.
        logged = _spans_magnitudes(table[:, [0, 2]], 30)
        for column, colour in ((0, BLUE), (2, RED)):
            middle, sd = table[order, column], table[order, column + 1]
            handles += ax.plot(x[order], middle, "o-" if numeric else "o", color=colour, markersize=4)
            low = np.maximum(middle - sd, middle / 3) if logged else middle - sd
            if numeric:
                ax.fill_between(x[order], low, middle + sd, color=colour, alpha=0.15, linewidth=0)
            else:
                ax.vlines(x[order], low, middle + sd, color=colour, alpha=0.5)
        if best is not None:
            ax.axvline(x[best], color=GREY, linewidth=1, linestyle="--")
        if numeric and _spans_magnitudes(x, 99):
            ax.set_xscale("log")
        text = f"{note} Spread: one standard deviation over the folds.{_unshown(table[:, 2])}".strip()
        dress(ax, title, Scale(name, () if numeric else values), metric, shown(text, 110))
        if logged:
            ax.set_yscale("log")
            ax.yaxis.set_major_formatter(lambda value, _: f"{value:g}")
        if numeric and x.dtype.kind == "i" and ax.get_xscale() == "linear":
            ax.xaxis.set_major_locator(MaxNLocator(10, integer=True))
        legend(ax, handles, _SIDES)

    return arrange([Panel(draw, title)], ax)


def ranking_plot(
    labels: Sequence[str], errors: Sequence[Spread], verdicts: Sequence[str], metric: str, ax: Any
) -> Figure:
    table, places = _finite(errors), np.arange(len(labels))

    def draw(ax: Axes) -> None:
        handles = [
            ax.errorbar(table[:, column], places + shift, xerr=table[:, column + 1], fmt="o", color=colour)
            for column, shift, colour in ((0, -0.12, BLUE), (2, 0.12, RED))
        ]
        dress(ax, "Comparison", Scale(metric), "", "Spread: one standard deviation over the folds.")
        names = [f"{shown(label, 36)}\n({verdict})" for label, verdict in zip(labels, verdicts, strict=True)]
        ax.set_yticks(places, names, **LITERAL)
        ax.set_ylim(len(labels) - 0.5, -0.5)
        legend(ax, handles, _SIDES)

    return arrange([Panel(draw, "Comparison", (7.0, max(PANEL_SIZE[1], min(1.2 + 0.45 * len(labels), 40))))], ax)


def _finite(values: Any) -> Floats:
    return np.where(np.isfinite(values), values, np.nan)


def _unshown(values: Floats) -> str:
    count = np.count_nonzero(~np.isfinite(values))
    return f" Not finite: {count:,}." if count else ""


def _spans_magnitudes(values: Floats, ratio: float) -> bool:
    values = values[np.isfinite(values)]
    return bool(len(values) and 0 < ratio * values.min() < values.max())
