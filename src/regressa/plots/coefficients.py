"""Coefficients with their intervals."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from regressa.arrays import Floats
from regressa.design.layout import INTERCEPT
from regressa.errors import OptionError, suggestion
from regressa.models.class_fit import ClassFit
from regressa.models.coefficient_fit import CoefficientFit
from regressa.plots.canvas import BLUE, GREY, LITERAL, RED, Panel, Scale, dress, say, shown

_MOST = 60


def coefficient_panel(fit: CoefficientFit, term: str | None = None, errors: Mapping[str, Any] = {}) -> Panel:
    """The intercept is left out unless it is asked for or alone, since its size would hide the rest."""
    labels, layout = fit._design.recipe.term_labels, fit._design.layout
    if term is None:
        wanted = layout.term_of >= 0 if labels else np.ones(len(layout.names), bool)
    elif term in labels:
        wanted = layout.term_of == labels.index(term)
    elif not (wanted := np.array([name == term for name in layout.names], bool)).any():
        known = [INTERCEPT] * fit._design.recipe.intercept + list(labels)
        raise OptionError(f"The model has no term '{term}'. {suggestion(term, known, 'terms')}")
    chosen = np.flatnonzero(np.tile(wanted[fit._hidden :], fit._equations))
    table, note = fit.tidy(**errors), "With 95% intervals"
    table = {name: table[name].to_numpy() for name in ("estimate", "statistic", "conf_low", "conf_high")}
    if len(chosen) > _MOST:
        note = f"The {_MOST} of {len(chosen):,} furthest from zero, in standard errors"
        evidence = np.where(np.isinf(table["estimate"]), np.inf, abs(table["statistic"]))[chosen]
        chosen = np.sort(chosen[np.argsort(-evidence, kind="stable")[:_MOST]])
    names = [fit._names[place] for place in chosen.tolist()]
    estimate, lower, upper = (table[column][chosen] for column in ("estimate", "conf_low", "conf_high"))
    link = fit.link.name if hasattr(fit, "link") else "logit" if isinstance(fit, ClassFit) else "identity"
    x = "Estimate" if link == "identity" else f"Estimate ({link} scale)"
    draw = partial(draw_coefficients, names=names, estimate=estimate, lower=lower, upper=upper, x=x, note=note)
    width = 4.4 + 0.07 * max((len(shown(name)) for name in names), default=0)
    size = (width, 1.4 + max(0.17 * len(names), min(0.3 * len(names), 3), 0.6))
    return Panel(draw, "The coefficients, with their 95% confidence intervals.", size)


def draw_coefficients(
    ax: Axes, names: Sequence[str], estimate: Floats, lower: Floats, upper: Floats, x: str, note: str
) -> None:
    """An infinite estimate is an arrow at the edge, and a missing one says so."""
    places, finite, edge = np.arange(len(names)), np.isfinite(estimate), ax.get_yaxis_transform()
    ax.axvline(0, color=GREY, linewidth=0.8, linestyle=":")
    ax.update_datalim([(0, 0)])
    ax.hlines(places[finite], lower[finite], upper[finite], BLUE, linewidth=1.4, gid="intervals")
    ax.plot(estimate[finite], places[finite], "o", color=BLUE, markersize=4, gid="estimates")
    for place, value in zip(places[~finite], estimate[~finite], strict=True):
        at, side, text = (
            (0.99, "right", "+∞ →") if value > 0 else (0.01, "left", "← -∞" if value < 0 else "no estimate")
        )
        ax.text(at, place, text, transform=edge, ha=side, va="center", size=8, color=RED if np.isinf(value) else GREY)
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    ax.grid(axis="y", color="#eeeeee")
    ax.set_axisbelow(True)
    if not len(names):
        say(ax, "The model has no coefficients.")
    dress(ax, "Coefficients", Scale(x), "", note)
    ax.set_yticks(places, [shown(name) for name in names], **LITERAL)
