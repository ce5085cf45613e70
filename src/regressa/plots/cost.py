"""A solver's objective at each of its steps."""

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from regressa.arrays import Floats
from regressa.plots.canvas import BLUE, GREY, Panel, Scale, dress
from regressa.solvers.gradient import History

_MOST_MARKED = 60


def cost_panel(history: History) -> Panel:
    costs = history.costs

    def draw(ax: Axes) -> None:
        title, note = f"Cost by {history.unit}, down to {costs[-1]:.6g}", history.description.capitalize()
        draw_history(ax, costs, title, history.unit.capitalize(), "Half the mean deviance", note)

    return Panel(draw, f"The cost at each {history.unit}.")


def draw_history(ax: Axes, values: Floats, title: str, x: str, y: str, note: str) -> None:
    ax.plot(values, color=BLUE, marker="o" if len(values) <= _MOST_MARKED else "", markersize=3.5, gid="cost")
    ax.axhline(values[-1], color=GREY, linewidth=0.8, linestyle="--", zorder=1)
    dress(ax, title, Scale(x), y, note)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
