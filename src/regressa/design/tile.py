"""One run of rows as a model sees it: responses, weights, offset and model matrix."""

from copy import copy
from functools import reduce
from operator import add, mul
from typing import TYPE_CHECKING, Any

import numpy as np

from regressa.arrays import Array, Floats, Mask
from regressa.data.table import Batch
from regressa.design.matrix import BlockMatrix, DenseMatrix
from regressa.design.screening import screen
from regressa.formula.expressions import Expression

if TYPE_CHECKING:
    from regressa.design.tiles import Tiles


class Tile:
    """The rows of one run that are kept. Each weight is None where it would be all ones."""

    def __init__(self, tiles: "Tiles", batch: Batch, kept: Mask | None = None) -> None:
        self.tiles, self.batch = tiles, batch
        self._values: dict[str, Array] = {}
        self._matrix: BlockMatrix | DenseMatrix | None = None
        recipe = tiles.design.recipe
        self.kept = tiles.recall(batch.start, "", lambda: screen(self, tiles)) if kept is None else kept
        self.count = len(batch) if self.kept is None else int(np.count_nonzero(self.kept))
        offsets = [self._numbers(offset) for offset in recipe.offsets]
        self.offset: Floats | None = reduce(add, offsets) if offsets else None
        self._y: Floats | None = None
        self.trials: Floats | None = None
        self.prior: Floats | None = None
        self.frequency: Floats | None = None
        self.weights: Floats | None = None
        if tiles.rows == "complete predictors" or recipe.response is None:
            return
        if tiles.design.response and not tiles.design.response.factor and tiles.design.response.levels:
            successes, failures = self._numbers(recipe.response)
            self.trials = successes + failures
            self._y = np.divide(successes, self.trials, out=np.zeros(self.count), where=self.trials > 0)
        self.prior = self._numbers(recipe.weights) if recipe.weights else None
        self.frequency = self._numbers(recipe.frequencies) if recipe.frequencies else None
        weights = [each for each in (self.trials, self.prior, self.frequency) if each is not None]
        self.weights = reduce(mul, weights) if weights else None

    @property
    def y(self) -> Floats:
        if self._y is None:
            self._y = self._numbers(self.tiles.design.recipe.response)  # type: ignore[arg-type]
        return self._y

    def value(self, expression: Expression) -> Array:
        """Over all the run's rows. A factor comes as codes into the design's levels."""
        label, batch = expression.label, self.batch
        if (values := self._values.get(label)) is None:
            if expression.column is not None and label not in self.tiles.factors:
                values = batch.table.columns[expression.column].values(batch.start, batch.stop)
            else:
                values = self.tiles.recall(batch.start, label, lambda: self.tiles.evaluate(expression, batch))
            self._values[label] = values
        return values

    def _numbers(self, expression: Expression) -> Floats:
        return self.of_kept(self.value(expression)).astype(float, copy=False)  # a boolean may have come as codes

    def variable(self, place: int) -> Array:
        expression = self.tiles.design.recipe.variables[place]
        return self.value(expression) if (known := self._values.get(expression.label)) is None else known

    def of_kept(self, values: Array) -> Array:
        return values if self.kept is None else values.compress(self.kept, axis=-1)

    def for_all_rows(self, values: Any, count: int) -> Floats:
        """`count` arrays over the kept rows, as one over all the run's rows with NaN for the others."""
        if self.kept is None:
            return np.reshape(values, (count, self.count))
        result = np.full((count, len(self.batch)), np.nan)
        for out, each in zip(result, np.reshape(values, (count, self.count)), strict=True):
            out[self.kept] = each
        return result

    def only(self, chosen: Mask) -> "Tile":
        """The tile of some of the kept rows."""
        kept = np.ones(len(self.batch), bool) if self.kept is None else self.kept.copy()
        kept[kept] = chosen
        tile = copy(self)
        tile.kept, tile.count, tile._matrix = kept, int(np.count_nonzero(chosen)), None
        for name in ("_y", "trials", "prior", "frequency", "weights", "offset"):
            if (values := getattr(self, name)) is not None:
                setattr(tile, name, values[chosen])
        return tile

    def repeated(self, counts: Floats) -> "Tile":
        """With these frequencies in place of its own."""
        tile = self.only(counts > 0)
        tile.frequency = counts[counts > 0]
        tile.weights = tile.frequency * tile.precision
        return tile

    def assigned(self, codes: dict[str, Array]) -> "Tile":
        """With these levels of some factors, by label, in place of the run's own."""
        tile = copy(self)
        tile._values, tile._matrix = self._values | codes, None
        return tile

    def unweighted(self) -> "Tile":
        """With only its frequencies for weights."""
        tile = copy(self)
        tile.weights = self.frequency
        return tile

    def shifted(self, offset: Floats) -> "Tile":
        tile = copy(self)
        tile.offset = offset if self.offset is None else self.offset + offset
        return tile

    @property
    def precision(self) -> Floats:
        """The weight of a row, or of each copy of it, apart from its frequency."""
        weights = [each for each in (self.trials, self.prior) if each is not None]
        return reduce(mul, weights) if weights else np.ones(self.count)

    def count_up(self, values: Floats) -> Any:
        """The sum over observations: by frequency, without the other weights."""
        return values.sum(axis=-1) if self.frequency is None else values.dot(self.frequency)

    @property
    def places(self) -> Array:
        """Of the kept rows in the table, from 0."""
        return self.of_kept(np.arange(self.batch.start, self.batch.stop))

    def row_number(self, among_kept: int) -> int:
        """As a user counts rows: from 1, with those left out."""
        return self.batch.row_number(int(among_kept if self.kept is None else np.flatnonzero(self.kept)[among_kept]))

    @property
    def x(self) -> BlockMatrix | DenseMatrix:
        if self._matrix is None:
            blocks = BlockMatrix(self.tiles.design, self.variable, len(self.batch), self.kept)
            self._matrix = DenseMatrix(blocks) if self.tiles.dense else blocks
        return self._matrix

    def eta(self, coefficients: Floats) -> Floats:
        eta = self.x.times(coefficients)
        if self.offset is not None:
            eta += self.offset
        return eta

    @property
    def weight(self) -> float:
        return self.count if self.weights is None else float(self.weights.sum())

    def weigh(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights

    def total(self, values: Floats) -> float:
        return float(values.sum() if self.weights is None else values.dot(self.weights))
