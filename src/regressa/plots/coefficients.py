"""Coefficients with their intervals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from regressa.arrays import Floats, Integers
from regressa.data.output import Frame
from regressa.design.design import Design
from regressa.design.layout import INTERCEPT
from regressa.errors import OptionError, suggestion
from regressa.models.class_fit import ClassFit
from regressa.models.coefficient_fit import CoefficientFit
from regressa.plots.canvas import BLUE, GREY, LITERAL, RED, Panel, Scale, dress, say, shown

_MOST = 60


def coefficient_panel(fit: CoefficientFit, term: str | None = None, errors: Mapping[str, Any] = {}) -> Panel:
    wanted = np.isin(np.arange(fit._design.size), shown_columns(fit._design, term))
    chosen = np.flatnonzero(np.tile(wanted[fit._hidden :], fit._equations))
    link = fit.link.name if hasattr(fit, "link") else "logit" if isinstance(fit, ClassFit) else "identity"
    return estimates_panel(fit._names, fit.tidy(**errors), chosen, link)


def columns_of(design: Design, term: str | None) -> list[int]:
    """The places of a term's columns, or of the column with that name; by default of all."""
    names, labels = design.layout.names, [*design.recipe.term_labels, INTERCEPT]
    chosen = [k for k, of in enumerate(design.layout.term_of) if term in (None, names[k], labels[of])]
    if term is not None and not chosen:
        known = [INTERCEPT] * design.recipe.intercept + labels[:-1]
        raise OptionError(f"The model has no term '{term}'. {suggestion(term, known, 'terms')}")
    return chosen


def shown_columns(design: Design, term: str | None) -> Integers:
    """The intercept is left out unless it is asked for or alone, since its size would hide the rest."""
    chosen = np.array(columns_of(design, term), np.intp)
    return chosen[design.layout.term_of[chosen] >= 0] if term is None and design.recipe.term_labels else chosen


def estimates_panel(names: Sequence[str], tidy: Frame, chosen: Integers, link: str, credible: bool = False) -> Panel:
    """Of some rows of `tidy`, or of too many those furthest from zero."""
    estimate, error, lower, upper = (
        tidy[name].to_numpy() for name in ("estimate", "std_error", "conf_low", "conf_high")
    )
    note = "Posterior means, with 95% credible intervals" if credible else "With 95% intervals"
    if len(chosen) > _MOST:
        unit = "deviations" if credible else "errors"
        note = f"The {_MOST} of {len(chosen):,} furthest from zero, in standard {unit}"
        evidence = np.where(np.isinf(estimate), np.inf, abs(estimate / error))[chosen]
        chosen = np.sort(chosen[np.argsort(-evidence, kind="stable")[:_MOST]])
    names, x = [names[k] for k in chosen.tolist()], "Estimate" if link == "identity" else f"Estimate ({link} scale)"

    def draw(ax: Axes) -> None:
        draw_coefficients(ax, names, estimate[chosen], lower[chosen], upper[chosen], x, note)

    width = 4.4 + 0.07 * max((len(shown(name)) for name in names), default=0)
    size = (width, 1.4 + max(0.17 * len(names), min(0.3 * len(names), 3), 0.6))
    return Panel(draw, f"The coefficients, with their 95% {'credible' if credible else 'confidence'} intervals.", size)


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
