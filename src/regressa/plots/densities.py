"""Pictures of a fit without a response: each column's density over its rows, and that of each pair."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations, islice

import numpy as np
from matplotlib.axes import Axes

from regressa.arrays import Floats
from regressa.column import SECONDS_PER_DAY
from regressa.errors import OptionError, listing, suggestion
from regressa.models.distribution import DistributionFit, values_of, weighted
from regressa.plots.canvas import BLUE, GREY, Panel, Scale, dress
from regressa.plots.kinds import Kind, Kinds, Request
from regressa.plots.outcomes import sampled

_MOST_COLUMNS, _MOST_PAIRS, _MOST_DOTS, _MOST_STEPS = 12, 6, 1500, 1000
_CURVE, _SURFACE = 1000, 120
_SHARES = (0.99, 0.95, 0.8, 0.5, 0.25)


def distribution_kinds(fit: DistributionFit) -> Kinds:
    alone = len(fit.columns) == 1
    return {
        "diagnostics": Kind(lambda asked: curve_panels(fit, asked) + _surfaces(fit, asked)),
        "density": Kind(partial(curve_panels, fit), "Density", takes_term=True),
        "joint": "It needs two columns." if alone else Kind(partial(_surfaces, fit), "Density", takes_term=True),
    }


def _place(fit: DistributionFit, name: str) -> int:
    if name not in fit.columns:
        raise OptionError(f"The density has no column '{name}'. {suggestion(name, fit.columns, 'columns')}")
    return fit.columns.index(name)


def curve_panels(
    fit: DistributionFit, asked: Request, under: Callable[[Axes, int, Floats], None] | None = None
) -> list[Panel]:
    """`under` draws more beneath a curve, given its column and the places along it."""
    places = range(len(fit.columns))[:_MOST_COLUMNS] if asked.term is None else [_place(fit, asked.term)]
    (rows, weights), panels = sampled_rows(asked), []
    for place in places:
        edges, name = _axis(fit, place, rows[place], _CURVE), fit.columns[place]
        heights = np.exp(fit._marginal([place])((edges[1:, None] + edges[:-1, None]) / 2))
        bars = None
        if fit._steps(place) is None:
            count = int(np.clip(2.5 * len(weights) ** 0.4, 10, 100))
            totals, ends = np.histogram(rows[place], count, (edges[0], edges[-1]), weights=weights)
            bars = totals / weights.sum() / np.diff(ends), ends
        beyond = np.average((rows[place] < edges[0]) | (rows[place] > edges[-1]), weights=weights)
        note = ("Histogram" if bars is None else "Estimate, over a histogram of the rows") + (
            f"; {beyond:.1%} lie beyond" * bool(beyond >= 5e-4)
        )
        draw = partial(_draw_curve, scale=axis_scale(fit, name), edges=edges, heights=heights, bars=bars, note=note)
        if under:
            draw = partial(_draw_both, draw, under, place, edges)
        panels.append(Panel(draw, f"The estimated density of {name}."))
    return panels


def chosen_pairs(fit: DistributionFit, asked: Request) -> Sequence[tuple[int, int]]:
    names = fit.columns
    pairs: Sequence[tuple[int, int]] = list(islice(combinations(range(len(names)), 2), _MOST_PAIRS))
    if asked.term is not None:
        halves = [(asked.term[:k].strip(), asked.term[k + 1 :].strip()) for k, c in enumerate(asked.term) if c in "+:"]
        pairs = [(names.index(a), names.index(b)) for a, b in halves if a in names and b in names and a != b][:1]
        if not pairs:
            raise OptionError(f"The term of a joint plot is two of {listing(names)}, joined by +; not {asked.term!r}.")
    return pairs


def sampled_rows(asked: Request) -> tuple[Floats, Floats]:
    return sampled(weighted(asked.tiles), lambda tile: list(values_of(tile).T))


def _surfaces(fit: DistributionFit, asked: Request) -> list[Panel]:
    names, pairs, panels = fit.columns, chosen_pairs(fit, asked), []
    rows = sampled_rows(asked)[0] if pairs else np.empty((0, 0))
    for pair in pairs:
        edges = [_axis(fit, place, rows[place], _SURFACE) for place in pair]
        middles = np.meshgrid(*((own[1:] + own[:-1]) / 2 for own in edges))
        heights = np.exp(fit._marginal(pair)(np.column_stack([own.ravel() for own in middles])))
        dots = rows[list(pair), :: rows.shape[1] // _MOST_DOTS + 1] if fit._steps(pair[0]) is None else None
        scales = [axis_scale(fit, names[place]) for place in pair]
        draw = partial(_draw_surface, scales=scales, edges=edges, heights=heights.reshape(middles[0].shape), dots=dots)
        panels.append(Panel(draw, f"The estimated joint density of {names[pair[0]]} and {names[pair[1]]}."))
    return panels


def _axis(fit: DistributionFit, place: int, values: Floats, count: int) -> Floats:
    """The edges of the pieces to draw. Far tails are left out, or the rest would be a spike."""
    least, lower, upper, most = np.quantile(values, [0, 0.05, 0.95, 1])
    reach = 1.5 * (upper - lower) or np.inf
    low, high = max(least, lower - reach), min(most, upper + reach)
    if (steps := fit._steps(place)) is not None:
        first = min(max(int(np.searchsorted(steps, low, "right")) - 1, 0), len(steps) - 2)
        steps = steps[first : max(int(np.searchsorted(steps, high)), first + 1) + 1]
        if len(steps) <= _MOST_STEPS:
            return steps
    margin = 0.15 * (high - low) or 1.0
    return np.linspace(low - margin, high + margin, count + 1)


def axis_scale(fit: DistributionFit, name: str) -> tuple[Scale, float]:
    """With the data's units in one of the axis."""
    kind = fit._design.kinds.get(name)
    return Scale(name, dated=kind in ("date", "timestamp")), SECONDS_PER_DAY if kind == "timestamp" else 1.0


def _draw_both(
    draw: Callable[[Axes], None], under: Callable[[Axes, int, Floats], None], place: int, edges: Floats, ax: Axes
) -> None:
    under(ax, place, edges)
    draw(ax)


def _draw_curve(
    ax: Axes, scale: tuple[Scale, float], edges: Floats, heights: Floats, bars: tuple[Floats, Floats] | None, note: str
) -> None:
    edges = edges / scale[1]
    if bars is None:
        ax.stairs(heights, edges, fill=True, color=BLUE, alpha=0.3)
        ax.stairs(heights, edges, color=BLUE)
    else:
        ax.stairs(bars[0], bars[1] / scale[1], fill=True, color=GREY, alpha=0.22)
        ax.plot((edges[1:] + edges[:-1]) / 2, heights, color=BLUE)
    dress(ax, f"Density of {scale[0].label}", scale[0], "Density", note)


def _draw_surface(
    ax: Axes, scales: Sequence[tuple[Scale, float]], edges: Sequence[Floats], heights: Floats, dots: Floats | None
) -> None:
    (across, x_unit), (up, y_unit) = scales
    x, y, note = edges[0] / x_unit, edges[1] / y_unit, "Darker is denser"
    ax.pcolormesh(x, y, heights, cmap="Blues", vmin=0, vmax=1.25 * heights.max() or 1, rasterized=True)
    if dots is not None and heights.any():
        ordered = np.sort(heights, axis=None)
        levels = np.unique(ordered[np.searchsorted(np.cumsum(ordered) / ordered.sum(), 1 - np.array(_SHARES))])
        ax.contour((x[1:] + x[:-1]) / 2, (y[1:] + y[:-1]) / 2, heights, levels, colors=BLUE, linewidths=0.7)
        ax.plot(dots[0] / x_unit, dots[1] / y_unit, ".", color="black", markersize=2, alpha=0.35)
        note = "Contours hold 25, 50, 80, 95 and 99% of what is shown"
    ax.set(xlim=(x[0], x[-1]), ylim=(y[0], y[-1]))
    dress(ax, f"Density of {across.label} and {up.label}", across, up.label, note)
    if up.dated:
        ax.yaxis_date()
