"""The model matrix as standardised numbers, for models that measure distances between rows or feed a network."""

from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.data.source import Data
from regressa.design.recipe import PerRow
from regressa.design.rows import Rows
from regressa.design.tiles import Tile, Tiles
from regressa.errors import DataError, FormulaError
from regressa.models.storage import saveable
from regressa.models.training import Training, trained, understand
from regressa.resources import require_memory_for


@saveable
class Features(NamedTuple):
    """Numeric columns have mean zero and standard deviation one, as in R's scale. Indicators stay zero or one.

    The intercept and other constant columns are left out. A factor's reference level gets its own indicator, so that
    all its levels are equally far apart.
    """

    names: tuple[str, ...]
    columns: Integers  # of the model matrix
    centre: Floats  # of those, in the design's working units
    scale: Floats
    references: Integers  # for each further indicator, the range of the model's columns that it completes

    @staticmethod
    def of(tiles: Tiles, references: slice = slice(None)) -> "Features":
        """`references` chooses among the factors. Frequencies count, and prior weights do not."""
        design, layout = tiles.design, tiles.design.layout

        def sums(tile: Tile, centre: Floats | float, power: int) -> Floats:
            counts = np.ones(tile.count) if tile.frequency is None else tile.frequency
            parts = ((x - centre) ** power @ counts[rows] for rows, x in tile.x.expanded())
            return sum(parts, np.zeros(design.size))

        rows = tiles.sum(lambda tile: tile.count_up(np.ones(tile.count)))
        centre = tiles.sum(lambda tile: sums(tile, 0.0, 1)) / rows
        spread = np.sqrt(tiles.sum(lambda tile: sums(tile, centre[:, None], 2)) / max(rows - 1, 1))
        columns = np.flatnonzero(spread > 1e-13 * abs(centre))
        if not len(columns):
            raise DataError("No predictor varies over the rows that are used, so there is nothing to fit.")
        numeric, names, ranges = layout.number_of[columns] >= 0, [layout.names[j] for j in columns], []
        for term, places in enumerate(design.recipe.terms):
            variable, own = design.variables[places[0]], np.flatnonzero(layout.term_of == term)
            if len(places) == 1 and len(own) == len(variable.levels) - 1 and (layout.number_of[own] < 0).all():
                ranges.append((own[0], own[-1] + 1, variable.label + (variable.base or variable.levels[0])))
        return Features(
            (*names, *(name for *_, name in ranges[references])),
            columns,
            np.where(numeric, centre[columns], 0.0),
            np.where(numeric, spread[columns], 1.0),
            np.array([each[:2] for each in ranges[references]], np.int64).reshape(-1, 2),
        )

    def matrix(self, tile: Tile) -> Floats:
        result, count = np.empty((tile.count, len(self.names))), len(self.columns)
        for rows, x in tile.x.expanded():
            result[rows, :count] = ((x[self.columns] - self.centre[:, None]) / self.scale[:, None]).T
            for place, (start, stop) in enumerate(self.references.tolist(), count):
                result[rows, place] = 1 - x[start:stop].sum(axis=0)
        return result

    def gathered(self, tiles: Tiles, rows: int, remedy: str) -> Rows:
        """All the `rows` that count, unless they would not fit in memory."""
        require_memory_for(
            f"A fit to {rows:,} rows of {len(self.names):,} columns", 16 * rows * (len(self.names) + 4), remedy
        )
        return Rows.joined(list(tiles.each(lambda tile: Rows.of(tile, self.matrix(tile)))))


def prepare_features(
    formula: str, data: Data, weights: PerRow, freq_weights: PerRow, offset: PerRow = None
) -> Training:
    """Unlike a linear model's, these may have more columns than rows."""
    recipe, source = understand(formula, data, weights, freq_weights, offset)
    if recipe.absorbed or not recipe.terms:
        raise FormulaError("This model needs a predictor after the ~, and takes no |. Write factors as predictors.")
    return trained(
        recipe, source.read(recipe.wanted), source if source.repeatable else None, source.pandas, penalised=True
    )
