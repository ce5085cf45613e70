"""Made-up rows that differ in one predictor, with the others at typical values."""

from collections.abc import Mapping

import numpy as np

from regressa.arrays import Floats
from regressa.data.stored import Stored
from regressa.data.table import Batch, Table
from regressa.design.screening import UNSEEN, usable_values
from regressa.design.tiles import Tile, Tiles


def typical_value(values: Floats, weights: Floats, levelled: bool) -> float:
    """The commonest level, or the median: always a value that the data have."""
    distinct, places = np.unique(values, return_inverse=True)
    totals = np.bincount(places, weights)
    if not levelled and not np.isnan(distinct[0]):
        totals = np.cumsum(totals[~np.isnan(distinct)])
        return distinct[np.searchsorted(totals, totals[-1] / 2)]
    return distinct[totals.argmax()]


def tile_along(tiles: Tiles, typical: Mapping[str, float], name: str, grid: Floats) -> Tile | None:
    """Rows that differ in one predictor, if the formula has a value for any of them."""
    columns = {}
    for each, value in typical.items():
        stored = tiles.table.columns[each]
        values = grid if each == name else np.full(len(grid), value)
        columns[each] = Stored(
            stored.kind, [values.astype(np.int32 if stored.kind == "text" else float)], stored.levels
        )
    table = Table(columns, len(grid))
    made, batch = Tiles(tiles.design, table, "complete predictors", unseen="nan").plan(), Batch(table, 0, len(grid))
    usable = np.ones(len(grid), bool)
    for expression in tiles.design.recipe.for_prediction:
        values = made.evaluate(expression, batch)
        usable &= usable_values(values, expression.label in made.factors, tiles.design.recipe.keeps_missing)
    # The typical group of a mixed model is one without effects.
    new = {tiles.design.variables[at].label: np.full(len(grid), UNSEEN) for at, _ in tiles.design.recipe.groupings}
    return Tile(made, batch, usable).assigned(new) if usable.any() else None
