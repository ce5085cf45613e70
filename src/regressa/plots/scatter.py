"""Drawing clouds of rows, and the four residual plots. Summaries in, axes out: nothing here knows a model."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.ticker import NullFormatter

from regressa.arrays import Floats
from regressa.plots.canvas import BLUE, GREY, RED, Scale, dress, say
from regressa.plots.cells import Cells, Extremes, trend

_SHADES = LinearSegmentedColormap.from_list("rows", ["#b5d0e6", "#5b9bc9", "#1a5c96", "#08264a"])
_SPARSE = 2  # the most rows in a cell that is drawn as a point
_NOTHING = "No residuals to show:\nthe model fits every row exactly."


class Scatter(NamedTuple):
    points: Cells
    strips: Cells
    extremes: Extremes


def draw_cloud(ax: Axes, cloud: Cells, *, log_x: bool = False) -> str:
    """Every row, or shading with the outlying rows. With `log_x` the places are logarithms. Gives a note on it."""
    (x, y), (count,) = cloud.places, cloud.sums
    alone = count <= _SPARSE if cloud.gridded else np.ones(len(x), bool)
    if not alone.all():
        cell = np.floor(cloud.places / cloud.steps[:, None])
        first = cell.min(axis=1)
        column, row = (cell - first[:, None]).astype(np.intp)
        grid = np.full((row.max() + 1, column.max() + 1), np.nan)
        grid[row[~alone], column[~alone]] = count[~alone]
        across, up = ((first[k] + np.arange(grid.shape[1 - k] + 1)) * cloud.steps[k] for k in (0, 1))
        norm = LogNorm(_SPARSE, count.max())
        mesh = ax.pcolormesh(10**across if log_x else across, up, grid, cmap=_SHADES, norm=norm, rasterized=True)
        mesh.sticky_edges.x.clear()
        mesh.sticky_edges.y.clear()
    size, alpha = (4.0, 0.6) if cloud.gridded else (np.clip(250 / max(len(x), 1) ** 0.5, 5, 22), 0.65 - len(x) / 14000)
    varied = not cloud.gridded and len(x) > 0 and np.ptp(count) > 0
    sizes = size * np.sqrt(count / count.mean()).clip(0.4, 4) if varied else size
    ax.scatter(10 ** x[alone] if log_x else x[alone], y[alone], sizes, BLUE, alpha=alpha, linewidths=0)
    if log_x:
        ax.set_xscale("log")
        ax.xaxis.set_minor_formatter(NullFormatter())
    ax.autoscale_view()
    return "" if alone.all() else f"{count.sum():,.0f} rows; darker is denser"


def draw_trended(ax: Axes, scatter: Scatter, title: str, x: str, y: str, level: float | None) -> None:
    """Rows with their trend, beside the level that it should keep, or without one the diagonal."""
    note = ""
    if scatter.points.places.size:
        note = draw_cloud(ax, scatter.points)
        if level is None:
            ends = [scatter.points.places[0].min(), scatter.points.places[0].max()]
            ax.plot(ends, ends, ":", color="#222222", linewidth=1, zorder=3)
        else:
            ax.axhline(level, color=GREY, linewidth=0.8, linestyle=":")
        ax.plot(*trend(scatter.strips), color=RED, linewidth=1.6, gid="trend")
        _label(ax, scatter.extremes)
    else:
        say(ax, _NOTHING)
    dress(ax, title, Scale(x), y, note)


def draw_qq(ax: Axes, residuals: Cells, extremes: Extremes, y: str) -> None:
    """Against the line of equality, as the residuals are already standardized."""
    from scipy.special import ndtri

    values, (count,) = residuals.ordered()
    if len(values):
        last = np.cumsum(count)
        shift = 3 / 8 if last[-1] <= 10 else 1 / 2  # as R's ppoints

        def normal(rank: Floats) -> Floats:
            return ndtri((rank - shift) / (last[-1] + 1 - 2 * shift))

        ax.scatter(normal(last - (count - 1) / 2), values, 20 if len(values) < 200 else 8, BLUE, linewidths=0)
        if (tied := count > 1.5).any():
            ax.hlines(values[tied], normal((last - count + 1)[tied]), normal(last[tied]), BLUE, linewidth=2.5)
        ends = normal(np.array([1, last[-1]]))
        ax.plot(ends, ends, color=RED, linewidth=1)
        upper = extremes.y > 0
        ranks = np.where(upper, last[-1] + 1 - np.cumsum(upper), np.cumsum(~upper))
        _label(ax, extremes._replace(x=normal(ranks)))
    else:
        say(ax, _NOTHING)
    dress(ax, "Normal Q-Q", Scale("Normal quantile"), y)


def draw_leverage(ax: Axes, cloud: Cells, extremes: Extremes, rank: int, y: str, log_x: bool, note: str) -> None:
    """The extremes' scores are Cook's distances. If none is near 0.5, a contour is added among them."""
    if cloud.places.size:
        note = "; ".join(filter(None, (draw_cloud(ax, cloud, log_x=log_x), note)))
        ax.axhline(0, color=GREY, linewidth=0.8, linestyle=":")
        ax.margins(y=0.14)
        left, right = ax.get_xlim()
        ax.set(xlim=(left if log_x else 0, right), ylim=ax.get_ylim())
        leverage = np.geomspace(left if log_x else right / 1000, min(right, 0.9999), 200)
        largest = extremes.score.max(initial=0)
        levels = [float(f"{largest / 2:.0e}")] if 0 < largest < 0.3 else [0.5, 1.0]
        for level, style in zip(levels, ("--", "-"), strict=False):
            reach = np.sqrt(level * rank * (1 - leverage) / leverage)
            both = np.r_[leverage, np.nan, leverage], np.r_[reach, np.nan, -reach]
            ax.plot(*both, style, color=RED, linewidth=0.9, gid=f"cook {level:g}")
        note = "; ".join(filter(None, (f"Cook's distance {' and '.join(f'{c:g}' for c in levels)}", note)))
        _label(ax, extremes._replace(x=10**extremes.x) if log_x else extremes)
    else:
        say(ax, _NOTHING)
    dress(ax, "Residuals against leverage", Scale("Leverage"), y, note)


def _label(ax: Axes, extremes: Extremes) -> None:
    """Row numbers, each on the first side of its point where it covers no other label or labelled point."""
    ax.autoscale_view()
    size = np.array(ax.bbox.size) * 72 / ax.figure.dpi
    spots = (ax.transScale + ax.transLimits).transform(np.column_stack((extremes.x, extremes.y))) * size
    taken = [(spot, np.array([4.0, 4.0])) for spot in spots]
    ax.scatter(extremes.x, extremes.y, 26, "none", edgecolors="#222222", linewidths=0.7)
    for row, x, y, spot in zip(extremes.row, extremes.x, extremes.y, spots, strict=True):
        text = f"{row:,.0f}"
        box = np.array([5.2 * len(text) + 2, 10])
        shifts = [np.array([side * (box[0] / 2 + 4), rise]) for rise in (0, -10, 10, -20, 20) for side in (1, -1)]
        free = (
            shift
            for shift in shifts
            if (abs(spot + shift - size / 2) <= (size - box) / 2 + 2).all()
            and not any((abs(spot + shift - centre) < (box + other) / 2).all() for centre, other in taken)
        )
        shift = next(free, shifts[0])
        taken.append((spot + shift, box))
        label = ax.annotate(text, (x, y), tuple(shift), textcoords="offset points", ha="center", va="center", size=8)
        label.set(in_layout=False, gid="row", bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5})
