"""Coefficients across quantiles."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from regressa.arrays import Floats
from regressa.errors import OptionError
from regressa.models.quantile_fit import QuantileFit
from regressa.plots.canvas import BLUE, GREY, Panel, Scale, arrange, dress
from regressa.plots.coefficients import columns_of

_MOST = 12


def process_plot(fits: Sequence[QuantileFit], term: str | None, ax: Any) -> Figure:
    if not (panels := process_panels(fits, term)):
        raise OptionError("The model has no coefficients to plot.")
    return arrange(panels, ax)


def process_panels(fits: Sequence[QuantileFit], term: str | None = None, errors: Mapping[str, Any] = {}) -> list[Panel]:
    """Of the first few coefficients that are asked for and estimated."""
    fits, design = sorted(fits, key=lambda fit: fit.q), fits[0]._design
    names, chosen = design.layout.names, columns_of(design, term)
    tables, q = [fit.tidy(**errors) for fit in fits], [fit.q for fit in fits]
    values = np.array([[each[name].to_numpy() for each in tables] for name in ("estimate", "conf_low", "conf_high")])
    chosen = [k for k in chosen if np.isfinite(values[0, 0, k])]
    note = "With 95% intervals" + f"; {_MOST} of {len(chosen):,} coefficients" * (len(chosen) > _MOST)
    return [
        Panel(partial(_draw_process, q, values[..., k], names[k], note), f"{names[k]} at each quantile.")
        for k in chosen[:_MOST]
    ]


def _draw_process(q: list[float], values: Floats, name: str, note: str, ax: Axes) -> None:
    ax.fill_between(q, values[1], values[2], color=BLUE, alpha=0.18, linewidth=0, gid="intervals")
    ax.plot(q, values[0], "o-", color=BLUE, markersize=4, gid="estimates")
    if ax.get_ylim()[0] < 0 < ax.get_ylim()[1]:
        ax.axhline(0, color=GREY, linewidth=0.8, linestyle=":")
    dress(ax, name, Scale("Quantile"), "Estimate", note)
