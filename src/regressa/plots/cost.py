"""The fall of a gradient solver's cost."""

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from regressa.plots.canvas import BLUE, GREY, Panel, Scale, dress
from regressa.solvers.gradient import History

_MOST_MARKED = 60


def cost_panel(history: History) -> Panel:
    costs = history.costs

    def draw(ax: Axes) -> None:
        ax.plot(costs, color=BLUE, marker="o" if len(costs) <= _MOST_MARKED else "", markersize=3.5)
        ax.axhline(costs[-1], color=GREY, linewidth=0.8, linestyle="--", zorder=1)
        title, note = f"Cost by {history.unit}, down to {costs[-1]:.6g}", history.description.capitalize()
        dress(ax, title, Scale(history.unit.capitalize()), "Half the mean deviance", note)
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))

    return Panel(draw, f"The cost at each {history.unit}.")
