"""The paths of drifting coefficients, and the particles that found them."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from regressa.arrays import Floats
from regressa.column import Column
from regressa.errors import OptionError, suggestion
from regressa.inference.distributions import cutoff
from regressa.models.dynamic_fit import DynamicFit
from regressa.plots.canvas import BLUE, GREY, Panel, Scale, dress
from regressa.plots.coefficients import columns_of
from regressa.plots.kinds import Kind, Kinds
from regressa.plots.outcomes import along, scale_of

_DRAWN = 2000  # steps
_MOST_PANELS = 24


def drift_kinds(fit: DynamicFit) -> Kinds:
    paths = Kind(lambda asked: _paths(fit, "smoothed", asked.term), "Paths", takes_term=True)
    no_particles = "The Kalman filter is exact, and has no particles."
    return {
        "diagnostics": paths._replace(section=""),
        "paths": paths,
        "filtered": Kind(lambda asked: _paths(fit, "filtered", asked.term), takes_term=True),
        "particles": Kind(lambda _: [_particles(fit)], "Particles") if fit.particles else no_particles,
    }


def _axis(fit: DynamicFit) -> tuple[Floats, Scale]:
    line = fit._timeline
    column = Column(line.kind, line.times)
    return along(column), scale_of(
        "Step" if not line.time else "Time" if line.time.is_array else line.time.text, column
    )


def _paths(fit: DynamicFit, kind: str, term: str | None) -> list[Panel]:
    layout, drift = fit._design.layout, np.asarray(fit.drift)
    chosen = [j for j in columns_of(fit._design, term) if drift[j] >= 0]
    if not chosen:
        raise OptionError(f"The fit has no path for {term!r}. {suggestion(str(term), layout.names, 'terms')}")
    (times, scale), steps = _axis(fit), np.linspace(0, fit.steps - 1, min(fit.steps, _DRAWN)).round().astype(np.intp)
    estimate, error = fit._path(kind, steps)
    note = f"{kind.capitalize()}, with a 95% band"
    note += f"; the first {_MOST_PANELS} of {len(chosen)} paths" * (len(chosen) > _MOST_PANELS)
    y, reach = "Coefficient" + f" ({fit.link.name} scale)" * (fit.link.name != "identity"), cutoff(0.95, fit._df)
    return [
        Panel(
            partial(_draw, layout.names[j], times[steps], estimate[:, j], reach * error[:, j], scale, y, note),
            f"The coefficient of {layout.names[j]} over time, with its 95% band.",
        )
        for j in chosen[:_MOST_PANELS]
    ]


def _draw(name: str, x: Floats, estimate: Floats, reach: Floats, scale: Scale, y: str, note: str, ax: Axes) -> None:
    ax.fill_between(x, estimate - reach, estimate + reach, color=BLUE, alpha=0.2, linewidth=0, gid="band")
    ax.plot(x, estimate, color=BLUE, linewidth=1.2, marker="o" * (len(x) == 1), gid="path")
    # The first filtered bands are so wide that they would flatten the rest.
    usual = reach <= 3 * np.median(reach[np.isfinite(reach)])
    low, high = (estimate - reach)[usual].min(), (estimate + reach)[usual].max()
    if high > low:
        ax.set_ylim(low - 0.08 * (high - low), high + 0.08 * (high - low))
    if low < 0 < high:
        ax.axhline(0, color=GREY, linewidth=0.8, linestyle=":")
    dress(ax, name, scale, y, note)


def _particles(fit: DynamicFit) -> Panel:
    def draw(ax: Axes) -> None:
        (times, scale), starts = _axis(fit), np.arange(0, fit.steps, -(-fit.steps // _DRAWN))
        ax.plot(
            times[starts], np.minimum.reduceat(np.asarray(fit.effective_particles), starts), color=BLUE, linewidth=0.7
        )
        ax.axhline(fit.particles / 2, color=GREY, linewidth=0.8, linestyle=":")
        ax.set_ylim(0, 1.05 * fit.particles)
        dress(ax, "Effective particles", scale, "Particles", "Below the dotted line they are resampled")

    return Panel(draw, "The effective number of particles at each step.")
