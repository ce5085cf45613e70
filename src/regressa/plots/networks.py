"""A network's loss curves, and the conditional density of a mixture density network."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm

from regressa.column import Column
from regressa.design.tiles import Tiles
from regressa.models.mdn_fit import MdnFit
from regressa.models.network import NetworkFit
from regressa.plots import outcomes
from regressa.plots.canvas import BLUE, GREY, RED, Panel, Scale, dress, legend
from regressa.plots.effects import rows_along, sampled_predictors
from regressa.plots.kinds import Kind, Kinds, Request

_HEIGHTS = 240
_MOST_DOTS = 1500
_MOST_PANELS = 6


def network_kinds(fit: NetworkFit) -> Kinds:
    return {"loss": Kind(lambda _: [Panel(partial(_draw_losses, fit=fit), "The loss during training.")], "Training")}


def mdn_kinds(fit: MdnFit) -> Kinds:
    def densities(asked: Request) -> list[Panel]:
        return [_density_panel(fit, asked.tiles, name) for name in asked.predictors(_MOST_PANELS)]

    losses = network_kinds(fit)["loss"]
    assert isinstance(losses, Kind)
    return {
        "diagnostics": Kind(lambda asked: densities(asked)[:3] + losses.panels(asked)),
        "density": Kind(densities, "Conditional density", takes_term=True),
    }


def _draw_losses(ax: Axes, fit: NetworkFit) -> None:
    epochs, training, validation, best, _ = fit._network.curves
    keys = {"Training": ax.plot(epochs, training, color=BLUE, gid="training")[0]}
    if np.isfinite(validation).any():
        keys["Validation"] = ax.plot(epochs, validation, color=RED, gid="validation")[0]
    keys["Kept"] = ax.axvline(epochs[best], color=GREY, linewidth=0.8, linestyle="--", zorder=1)
    later, note = np.r_[training[1:], validation[1:]], ""
    if len(later := later[np.isfinite(later)]) > 4 and training[0] - later.min() > 3 * np.ptp(later) > 0:
        ax.set_ylim(later.min() - 0.1 * np.ptp(later), later.max() + 0.5 * np.ptp(later))
        note = f"It starts above the plot, at {training[0]:.4g}"
    legend(ax, list(keys.values()), list(keys))
    dress(ax, "Loss curves", Scale("Epoch"), fit._loss_label, note)


def _density_panel(fit: MdnFit, tiles: Tiles, name: str) -> Panel:
    sample, weights, (y,) = sampled_predictors(tiles, lambda tile: [tile.y])
    (tile, _, scale, places), alone = rows_along(tiles, sample, weights, name), len(sample) == 1
    mixture = fit._mixture(tile)
    low, high = (fit._in_units(tile, mixture.quantile(share)) for share in (0.005, 0.995))
    ends = np.r_[low, high, y if alone else []]
    heights = np.linspace(ends.min(), ends.max(), _HEIGHTS)
    density = tile.for_all_rows([np.exp(fit._log_at(mixture, tile, each)) for each in heights], _HEIGHTS)
    at, modes, *_ = fit._peaks(tile)
    mean, some = tile.for_all_rows(fit._mean(tile), 1)[0], slice(None, None, len(y) // _MOST_DOTS + 1)

    def draw(ax: Axes) -> None:
        ax.pcolormesh(places, heights, density, cmap="Blues", norm=PowerNorm(0.6, 0), rasterized=True, gid="density")
        keys = {}
        if alone and not scale.levels:
            x = outcomes.along(Column(tiles.table.columns[name].kind, sample[name]))
            keys["Data"] = ax.scatter(x[some], y[some], 3, "#222222", alpha=0.35, linewidths=0)
        keys["Modes"] = ax.scatter(places[at], modes, 30 if scale.levels else 7, RED, linewidths=0, gid="modes")
        (line,) = ax.plot(places, mean, "x" if scale.levels else "--", color="black", linewidth=1)
        legend(ax, [*keys.values(), line], [*keys, "Mean"])
        note = "Darker is denser" + "; others typical" * (not alone)
        dress(ax, "Conditional density", scale, outcomes.response_label(fit), note)

    return Panel(draw, f"The density of the response along {scale.label}, with its modes and its mean.")
