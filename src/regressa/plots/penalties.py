"""A penalised fit's path, cross-validation curve, coefficients and cost."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from regressa.models.elastic_net_fit import ElasticNetFit
from regressa.plots.canvas import BLUE, GREY, RED, Panel, Scale, colour, dress, legend, shown
from regressa.plots.coefficients import draw_coefficients
from regressa.plots.cost import draw_history
from regressa.plots.kinds import Kind, Kinds

_NAMED = 8
_MOST = 40


def penalty_kinds(fit: ElasticNetFit) -> Kinds:
    path = Panel(partial(_draw_path, fit), "Each standardised coefficient against the penalty.")
    curve = Panel(partial(_draw_curve, fit), "The held-out deviance against the penalty, with its standard error.")
    cost = Panel(partial(_draw_cost, fit), "The objective after each pass over the rows.")
    return {
        "diagnostics": Kind(lambda _: [path, curve] if fit._curve else [path]),
        "path": Kind(lambda _: [path], "Penalty"),
        "cv": Kind(lambda _: [curve], "Penalty") if fit._curve else "It needs a fit without penalty=.",
        "coefficients": Kind(lambda _: [_coefficient_panel(fit)], "Penalty"),
        "cost": Kind(lambda _: [cost], "Solver") if len(fit.costs) else 'It needs a fit with solver="sdca".',
    }


def _draw_path(fit: ElasticNetFit, ax: Axes) -> None:
    path, first = fit._path, int(fit._design.recipe.intercept)
    values, names = (path.working * path.spread).T[first:], list(fit.coef)[first:]
    order = np.lexsort((-abs(values).max(axis=1), -abs(values[:, path.chosen])))
    order = order[values[order].any(axis=1)]
    ax.set_xscale("log")
    rest = [np.column_stack([path.penalties, values[place]]) for place in order[_NAMED:]]
    ax.add_collection(LineCollection(rest, colors="#bbbbbb", linewidths=0.6))
    marker = "o" if len(path.penalties) < 10 else ""
    lines = [
        ax.plot(path.penalties, values[place], color=colour(rank), marker=marker, linewidth=1.4, gid="path")[0]
        for rank, place in enumerate(order[:_NAMED])
    ]
    ax.plot(path.penalties, 0 * path.penalties, color=GREY, linewidth=0.6)
    ax.axvline(fit.penalty, color=GREY, linewidth=1, linestyle="--")
    note = f"Dashed: the fit's penalty, {fit.penalty:.3g}, with {fit._nonzero[path.chosen]:,} nonzero"
    dress(ax, "Coefficient path", Scale("Penalty"), "Coefficient per standard deviation", note)
    if lines:
        low, high = ax.get_xlim()
        ax.set_xlim(low, high * (high / low) ** 0.25)  # room for the legend
        legend(ax, lines, [shown(names[place], 20) for place in order[:_NAMED]], "center right")


def _draw_curve(fit: ElasticNetFit, ax: Axes) -> None:
    assert fit._curve
    curve, penalties = fit._curve, fit._path.penalties
    mean, error = curve.mean[: len(penalties)], curve.std_error[: len(penalties)]
    ax.set_xscale("log")
    ax.fill_between(penalties, mean - error, mean + error, color=BLUE, alpha=0.2, linewidth=0)
    lines = ax.plot(penalties, mean, color=BLUE, marker=".", markersize=3, gid="held out")
    lines += ax.plot(penalties, fit._path.deviances / fit._origin.census.response[0], color=GREY, gid="training")
    for rule, style in (("min", "--"), ("1se", ":")):
        lines.append(ax.axvline(penalties[min(curve.choice(rule), len(mean) - 1)], color=RED, linestyle=style))
    note = f"{curve.folds} folds; the band is one standard error"
    dress(ax, "Cross-validation", Scale("Penalty"), "Mean deviance", note)
    legend(ax, lines, ["Held out", "Training", "Minimum", "One standard error"])


def _draw_cost(fit: ElasticNetFit, ax: Axes) -> None:
    note = f"Dual coordinate ascent; final cost {fit.costs[-1]:.6g}"
    draw_history(ax, fit.costs, "Cost by pass", "Pass", "Half the mean deviance, plus penalty", note)


def _coefficient_panel(fit: ElasticNetFit) -> Panel:
    values, names = fit._working * fit._path.spread, list(fit.coef)
    used = np.flatnonzero(values)
    note = "Those that are not zero" if len(used) <= _MOST else f"The largest {_MOST} of {len(used):,}"
    used = used[np.argsort(-abs(values[used]), kind="stable")[:_MOST]]
    estimate, x = values[used], "Coefficient per standard deviation"
    labels = [names[place] for place in used]
    draw = partial(
        draw_coefficients, names=labels, estimate=estimate, lower=0 * estimate, upper=estimate, x=x, note=note
    )
    return Panel(draw, "The standardised coefficients that are not zero.", (5.6, 2.0 + 0.17 * len(used)))
