"""A broken line with its breaks."""

from functools import partial

from matplotlib.axes import Axes

from regressa.arrays import Floats
from regressa.column import SECONDS_PER_DAY
from regressa.models.piecewise_fit import PiecewiseFit
from regressa.plots.canvas import GREY, Panel
from regressa.plots.effects import effect_panels
from regressa.plots.kinds import Kind, Kinds, Request


def break_kinds(fit: PiecewiseFit) -> Kinds:
    recipe = fit._design.recipe
    (place,) = recipe.terms[fit._design.layout.term_of[fit._line.column]]
    if (name := recipe.variables[place].column) is None:
        return {"breaks": f"It needs a plain column to draw along, and {fit.along} is computed. Use 'effect'."}

    def panels(asked: Request) -> list[Panel]:
        (line,), columns = effect_panels(fit, asked.tiles, [name]), fit._columns(0.95, None, None)
        unit, first = SECONDS_PER_DAY if fit._kind == "timestamp" else 1.0, len(fit._working)
        low, high = (columns[key][first:] / unit for key in ("conf_low", "conf_high"))
        draw = partial(_draw_breaks, line=line, places=fit._line.places / unit, low=low, high=high)
        return [Panel(draw, "The broken line and the data. Grey bands are the breaks' 95% intervals.")]

    return {"breaks": Kind(panels, "Breaks")}


def _draw_breaks(ax: Axes, line: Panel, places: Floats, low: Floats, high: Floats) -> None:
    line.draw(ax)
    for place in places:
        ax.axvline(place, color=GREY, linewidth=1, linestyle="--", zorder=1, gid="break")
    for start, stop in zip(low, high, strict=True):
        ax.axvspan(start, stop, color=GREY, alpha=0.15, linewidth=0, zorder=0, gid="break interval")
