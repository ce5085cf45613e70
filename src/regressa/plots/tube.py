"""The tube of a support vector regression, with the rows that hold it in place."""

from functools import partial
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes

from regressa.arrays import Floats
from regressa.design.tiles import Tile, Tiles
from regressa.display.summary import figure
from regressa.models.svr_fit import SvrFit
from regressa.plots.canvas import RED, Panel, Scale, dress, legend
from regressa.plots.cells import Cells, cloud, copies, gather
from regressa.plots.kinds import Kind, Kinds
from regressa.plots.outcomes import response_label
from regressa.plots.scatter import draw_cloud

_MOST_RINGS = 600


def tube_kinds(fit: SvrFit) -> Kinds:
    return {"tube": Kind(lambda asked: [_panel(cast(SvrFit, asked.predicting), asked.tiles)], "Tube")}


def _sole_predictor(fit: SvrFit) -> str | None:
    design = fit._design
    names = {name for variable in design.recipe.variables for name in variable.columns()}
    smooth = len(names) == 1 and not any(variable.factor for variable in design.variables)
    return name if smooth and design.kinds[name := min(names)] == "number" else None


def _panel(fit: SvrFit, tiles: Tiles) -> Panel:
    """Along the predictor if there is only one, and otherwise along the prediction."""
    name, known = _sole_predictor(fit), fit._support.places[fit._support.dual != 0]

    def work(tile: Tile) -> list[Any]:
        mean, batch, count = fit._mean(tile), tile.batch, copies(tile)
        x = tile.of_kept(batch.table.columns[name].values(batch.start, batch.stop)) if name else mean
        held = np.isin(tile.places, known)
        if fit.kernel == "linear":
            held |= (abs(tile.y - mean) > fit.tube) & ~np.isin(tile.places, fit._support.places)
        return [cloud(x, tile.y, count), cloud(x[held], tile.y[held], count[held])]

    rows, vectors = gather(tiles, work)
    x = np.linspace(rows.places[0].min(), rows.places[0].max(), 300)
    curve = x, fit.predict({name: x}) if name else x
    draw = partial(_draw, fit=fit, rows=rows, vectors=vectors, curve=curve, label=name or "Predicted")
    return Panel(draw, "The tube. Errors within it cost nothing; the rows on or beyond its edges are support vectors.")


def _draw(ax: Axes, fit: SvrFit, rows: Cells, vectors: Cells, curve: tuple[Floats, Floats], label: str) -> None:
    note, (x, mean) = draw_cloud(ax, rows), curve
    band = ax.fill_between(x, mean - fit.tube, mean + fit.tube, color=RED, alpha=0.25, linewidth=0, gid="tube")
    ax.plot(x, mean, color=RED, linewidth=1.2, gid="fit")
    keys: dict[str, Any] = {f"Within {figure(fit.tube, 3)}": band}
    if 0 < fit.n_support <= _MOST_RINGS and not rows.gridded:
        rings = ax.scatter(
            vectors.places[0], vectors.places[1], 34, "none", edgecolors="#222222", linewidths=0.6, gid="support"
        )
        keys["Support vector"] = rings
    legend(ax, list(keys.values()), list(keys))
    note = "; ".join(filter(None, (f"{fit.n_support:,} support vectors", note)))
    dress(ax, "The tube", Scale(label), response_label(fit), note)
