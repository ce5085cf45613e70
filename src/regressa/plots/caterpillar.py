"""The groups' effects in order, with their intervals."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from regressa.arrays import Floats
from regressa.models.mixed_fit import MixedFit
from regressa.models.variance_components import group_effects
from regressa.plots.canvas import BLUE, GREY, LITERAL, PANEL_SIZE, Panel, Scale, dress, shown
from regressa.plots.kinds import Kind, Kinds

_NAMED = 40
_DRAWN = 300


def group_kinds(fit: MixedFit) -> Kinds:
    return {"caterpillar": Kind(lambda asked: _panels(fit, asked.term), "Groups", takes_term=True)}


def _panels(fit: MixedFit, group: str | None) -> list[Panel]:
    """One for each random effect of a grouping factor, or of all."""
    panels, x = [], "Effect" if fit.link.name == "identity" else f"Effect ({fit.link.name} scale)"
    for grouped, grouping in fit._chosen(group):
        table, count = group_effects([(grouped, grouping)], 0.95), len(grouped.levels)
        values = np.array([table[key].reshape(-1, count) for key in ("estimate", "conf_low", "conf_high")])
        size = (PANEL_SIZE[0], max(PANEL_SIZE[1], 1.2 + 0.13 * count * (count <= _NAMED)))
        for place, name in enumerate(grouped.names):
            draw = partial(_draw, grouped.name, name, grouped.levels, values[:, place], x)
            panels.append(Panel(draw, f"How {name} differs by {grouped.name}, with 95% intervals.", size))
    return panels


def _draw(group: str, name: str, levels: Sequence[str], values: Floats, x: str, ax: Axes) -> None:
    count, few = len(levels), len(levels) <= _NAMED
    ranks = np.linspace(0, count - 1, min(count, _DRAWN)).round().astype(np.intp)
    chosen = np.argsort(values[0], kind="stable")[ranks]
    estimate, lower, upper = values[:, chosen]
    ax.axvline(0, color=GREY, linewidth=0.8, linestyle=":")
    ax.hlines(ranks + 1, lower, upper, BLUE, linewidth=1.2 if few else 0.6, alpha=1 if few else 0.4, gid="intervals")
    ax.plot(estimate, ranks + 1, "o", color=BLUE, markersize=4 if few else 1.5, gid="estimates")
    note = "With 95% intervals" if values.any() else "The variance is zero"
    note += f"; {_DRAWN} of {count:,} levels, evenly spaced in rank" * (count > _DRAWN)
    dress(ax, f"{name} by {group}", Scale(x), group if few else f"Rank of {group}", note)
    if few:
        ax.set_yticks(ranks + 1, [shown(levels[place], 24) for place in chosen.tolist()], fontsize=8, **LITERAL)
