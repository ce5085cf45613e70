"""A Gaussian mixture's components over its rows, its BICs, and the rise of its likelihood."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from regressa.arrays import Floats
from regressa.models.gmm_fit import GmmFit
from regressa.plots.canvas import BLUE, RED, Panel, Scale, colour, dress, legend
from regressa.plots.cost import draw_history
from regressa.plots.densities import axis_scale, chosen_pairs, curve_panels, sampled_rows
from regressa.plots.kinds import Kind, Kinds, Request

_MOST_DOTS = 3000
_RADIUS = np.sqrt(-2 * np.log(0.05))  # of the circle that holds 95% of a standard normal pair


def gmm_kinds(fit: GmmFit) -> Kinds:
    def curves(asked: Request) -> list[Panel]:
        return curve_panels(fit, asked, partial(_draw_bells, fit))

    components = curves if len(fit.columns) == 1 else partial(_ellipses, fit)
    choice = Kind(lambda _: [Panel(partial(_draw_bics, fit), "BIC by the number of components.")], "Components")
    return {
        "diagnostics": Kind(lambda asked: components(asked) + (choice.panels(asked) if len(fit._bics) else [])),
        "components": Kind(components, "Components" * (len(fit.columns) > 1), takes_term=True),
        "density": Kind(curves, "Density", takes_term=True),
        "bic": choice if len(fit._bics) else "BIC did not choose the number of components.",
        "history": Kind(lambda _: [Panel(partial(_draw_history, fit), "The objective at each step.")], "Solver"),
    }


def _labels(fit: GmmFit) -> list[str]:
    return [f"{k + 1}: {share:.1%}" for k, share in enumerate(fit._shares)]


def _draw_bells(fit: GmmFit, ax: Axes, place: int, x: Floats) -> None:
    unit, lines = axis_scale(fit, fit.columns[place])[1], []
    for k, (mean, sd) in enumerate(zip(fit._means[:, place], fit._deviations[:, place], strict=True)):
        at = np.union1d(x, np.clip(mean + sd * np.linspace(-4, 4, 81), x[0], x[-1]))  # so that a narrow one shows
        heights = fit._shares[k] * np.exp(-np.square((at - mean) / sd) / 2) / (sd * np.sqrt(2 * np.pi))
        lines.append(ax.fill_between(at / unit, heights, color=colour(k), alpha=0.3, linewidth=0.8))
    legend(ax, lines, _labels(fit), "upper right")


def _ellipses(fit: GmmFit, asked: Request) -> list[Panel]:
    pairs, rows = chosen_pairs(fit, asked), sampled_rows(asked)[0]
    rows = rows[:, np.random.default_rng(0).permutation(rows.shape[1])[:_MOST_DOTS]]
    owner = fit._posterior(rows.T, fit._means, fit._inverses)[1].argmax(axis=0)
    angles = np.linspace(0, 2 * np.pi, 121)
    circle = _RADIUS * np.array([np.cos(angles), np.sin(angles)])

    def draw(pair: list[int], ax: Axes) -> None:
        (across, x_unit), (up, y_unit) = (axis_scale(fit, fit.columns[place]) for place in pair)
        units, lines = np.array([[x_unit], [y_unit]]), []
        for k, (mean, factor) in enumerate(zip(fit._means[:, pair, None], fit._marginal_factors(pair), strict=True)):
            ax.plot(*(rows[pair][:, owner == k] / units), ".", color=colour(k), markersize=3, alpha=0.45)
            lines += ax.plot(*((mean + factor @ circle) / units), color=colour(k), linewidth=1.4)
            ax.plot(*(mean / units), "+", color="black", markersize=7)
        note = "Ellipses hold 95%; a row has its likeliest component's colour"
        dress(ax, f"Components in {across.label} and {up.label}", across, up.label, note)
        legend(ax, lines, _labels(fit))
        if up.dated:
            ax.yaxis_date()

    names = fit.columns
    return [Panel(partial(draw, [a, b]), f"The components in {names[a]} and {names[b]}.") for a, b in pairs]


def _draw_bics(fit: GmmFit, ax: Axes) -> None:
    ax.plot(np.arange(1, len(fit._bics) + 1), fit._bics, "o-", color=BLUE, markersize=4)
    ax.plot(fit.components, fit.bic, "o", color=RED)
    dress(ax, f"BIC is least at {fit.components}", Scale("Components"), "BIC", "Lower is better")
    ax.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))


def _draw_history(fit: GmmFit, ax: Axes) -> None:
    name = "Variational bound" if fit.method == "variational" else "Log-likelihood"
    draw_history(ax, fit._history, f"{name} by step", "Step", name, "The last run, from the best start")
