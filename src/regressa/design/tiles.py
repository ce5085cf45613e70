"""A table seen through a design: tiles of responses, weights and model matrix, and sweeps over them."""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import add, mul
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np

from regressa import resources
from regressa.arrays import Array, Floats, Mask
from regressa.column import translation
from regressa.data.table import Batch, Table
from regressa.design.design import Design
from regressa.design.layout import Variable
from regressa.design.matrix import BlockMatrix, DenseMatrix
from regressa.design.screening import UNSEEN, screen
from regressa.formula.expressions import Expression
from regressa.formula.factors import as_text
from regressa.sweep import add_up, each_run

Result = TypeVar("Result")
Kept: TypeAlias = Literal["counted", "complete", "complete predictors"]

_SMALL_CELLS = 2**21  # up to here a dense matrix costs less than loading the compiled kernels
_SMALL_WORK = 2**28
_SAMPLED_RUN = 256


class Tile:
    """The rows of one run that are kept. Each weight is None where it would be all ones."""

    def __init__(self, tiles: "Tiles", batch: Batch, kept: Mask | None = None) -> None:
        self.tiles, self.batch = tiles, batch
        self._values: dict[str, Array] = {}
        self._matrix: BlockMatrix | DenseMatrix | None = None
        recipe = tiles.design.recipe
        self.kept = tiles.recall(batch.start, "", lambda: screen(self, tiles)) if kept is None else kept
        self.count = len(batch) if self.kept is None else int(np.count_nonzero(self.kept))
        offsets = [self.of_kept(self.value(offset)) for offset in recipe.offsets]
        self.offset: Floats | None = reduce(add, offsets) if offsets else None
        self.trials: Floats | None = None
        if tiles.rows == "complete predictors" or recipe.response is None:
            return
        self.y: Floats = self.of_kept(self.value(recipe.response)).astype(float, copy=False)
        if self.y.ndim == 2:
            self.trials = self.y[0] + self.y[1]
            self.y = np.divide(self.y[0], self.trials, out=np.zeros(self.count), where=self.trials > 0)
        self.prior: Floats | None = recipe.weights and self.of_kept(self.value(recipe.weights))
        self.frequency: Floats | None = recipe.frequencies and self.of_kept(self.value(recipe.frequencies))
        weights = [each for each in (self.trials, self.prior, self.frequency) if each is not None]
        self.weights: Floats | None = reduce(mul, weights) if weights else None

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

    def variable(self, place: int) -> Array:
        return self.value(self.tiles.design.recipe.variables[place])

    def of_kept(self, values: Array) -> Array:
        return values if self.kept is None else values.compress(self.kept, axis=-1)

    def only(self, chosen: Mask) -> "Tile":
        """The tile of some of the kept rows."""
        kept = np.ones(len(self.batch), bool) if self.kept is None else self.kept.copy()
        kept[kept] = chosen
        return Tile(self.tiles, self.batch, kept)

    def row_number(self, among_kept: int) -> int:
        """As a user counts rows: from 1, with those left out."""
        return self.batch.start + 1 + int(among_kept if self.kept is None else np.flatnonzero(self.kept)[among_kept])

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

    def weigh(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights

    def total(self, values: Floats) -> float:
        return float(values.sum() if self.weights is None else values.dot(self.weights))


class Tiles:
    """`rows` says which are kept: those that count in a fit, all with nothing missing, or all that can be predicted."""

    def __init__(
        self,
        design: Design,
        table: Table,
        rows: Kept = "counted",
        *,
        unseen: Literal["error", "nan"] = "error",
    ) -> None:
        self.design, self.table, self.rows, self.unseen = design, table, rows, unseen
        self.factors: dict[str, Variable] = {
            each.label: each for each in (design.response, *design.variables) if each and each.factor
        }
        self.dense = False
        # Threads wait on each other for the interpreter at every array operation, so tiles are as long as memory
        # allows: a tile's temporary arrays stay a small share of the columns' own size.
        self.size = _even(table.rows, min(max(table.rows * table.row_bytes // 1024, 2**14), 2**16))
        self._translations: dict[str, tuple[tuple[str, ...], Array]] = {}
        self._memory: dict[tuple[int, str], Any] = {}
        self._remembered: set[str] = set()
        self._small: dict[int, Tile] = {}

    def plan(self) -> "Tiles":
        """Choose the kind of matrix and the rows in a tile, from the data's shape alone."""
        layout, rows = self.design.layout, self.table.rows
        columns = self.design.size + 1
        self.dense = rows * columns <= _SMALL_CELLS and rows * columns**2 <= _SMALL_WORK
        # Long enough that adding up the tiles' cross-products costs less than making them.
        size = max(self.size, min(layout.working_size * layout.core_size // 4, 2**18))
        size = _even(rows, size)
        if size != self.size:
            self.size = size
            self._memory.clear()
            self._small.clear()
        return self

    def remember(self) -> "Tiles":
        """Keep computed variables between sweeps, factors first, within a share of the columns' own size."""
        recipe, rows = self.design.recipe, max(self.table.rows, 1)
        widths = {variable.label: max(len(variable.levels), 1) for variable in self.design.variables}
        room = min(max(self.table.row_bytes / 6, 2**22 / rows), resources.current().memory / 16 / rows)  # bytes a row
        self._remembered = {""}
        computed = [expression for expression in recipe.for_fitting if expression.column is None]
        for expression in sorted(computed, key=lambda each: each.label not in self.factors):
            cost = 1 if expression.label in self.factors else 8 * widths.get(expression.label, 1)
            if cost <= room:
                self._remembered.add(expression.label)
                room -= cost
        return self

    def sample(self) -> "Tiles | None":
        """Short runs from all over a large table, to fit first for a start. None where that would not pay."""
        wanted = max(self.table.rows // 16, 2**14, 50 * self.design.size)
        if self.dense or 6 * wanted > self.table.rows:
            return None
        wanted = min(wanted, 2**18)
        starts = range(0, self.table.rows - _SAMPLED_RUN, self.table.rows // (wanted // _SAMPLED_RUN))
        sample = Tiles(self.design, self.table.runs(starts, _SAMPLED_RUN)).plan().remember()
        sample.dense, sample.size = False, _even(sample.table.rows, min(self.size, sample.table.rows - 1))
        return sample

    def recall(self, start: int, label: str, compute: Callable[[], Result]) -> Result:
        if label not in self._remembered:
            return compute()
        if (start, label) not in self._memory:
            self._memory[start, label] = compute()
        return self._memory[start, label]

    def evaluate(self, expression: Expression, batch: Batch) -> Array:
        column = expression.evaluate(batch, self.design.learnt)
        if column.constant:
            return np.broadcast_to(column.values, len(batch))
        if (variable := self.factors.get(expression.label)) is None:
            return column.values
        column = as_text(column)
        if column.levels == variable.levels:
            return column.values
        levels, table = self._translations.get(variable.label, (None, column.values))
        if levels != column.levels:
            table = translation(column.levels, variable.levels, UNSEEN)
            self._translations[variable.label] = column.levels, table
        return table.take(column.values)

    def tile(self, batch: Batch) -> Tile:
        if batch.start in self._small:
            return self._small[batch.start]
        tile = Tile(self, batch)
        if self._remembered and (self.dense or self.table.rows <= self.size):
            self._small[batch.start] = tile
        return tile

    def first(self) -> Tile:
        """The first tile that keeps any rows."""
        starts = range(0, self.table.rows, self.size)
        tiles = (self.tile(Batch(self.table, start, min(start + self.size, self.table.rows))) for start in starts)
        return next(tile for tile in tiles if tile.count)

    def each(self, work: Callable[[Tile], Result]) -> Iterator[Result]:
        return each_run(self.table, lambda batch: work(self.tile(batch)), self.size)

    def sum(self, work: Callable[[Tile], Result]) -> Result:
        if self.table.rows <= self.size and self._small:
            return work(self._small[0])
        return add_up(self.each(work))

    def per_row(self, work: Callable[[Tile], Any], count: int = 1) -> Floats:
        """`count` arrays with an entry for every row of the table, NaN where the row is left out."""
        result = np.full((count, self.table.rows), np.nan)
        for batch, kept, values in self.each(lambda tile: (tile.batch, tile.kept, work(tile))):
            for out, each in zip(result, [values] if count == 1 else values, strict=True):
                out[batch.start : batch.stop][slice(None) if kept is None else kept] = each
        return result


def _even(rows: int, size: int) -> int:
    """About `size`, such that the tiles are equal and come in pairs."""
    return size if rows <= size else -(-rows // (2 * round(rows / size / 2 + 0.01)))
