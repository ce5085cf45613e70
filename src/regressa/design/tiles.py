"""A table seen through a design, and the sweeps over its tiles."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np

from regressa.arrays import Array, Floats, Mask
from regressa.column import translation
from regressa.data.spill import load_limit
from regressa.data.table import Batch, Table
from regressa.design.design import Design
from regressa.design.layout import Variable
from regressa.design.screening import UNSEEN
from regressa.design.tile import Tile as Tile
from regressa.formula.expressions import Expression
from regressa.formula.factors import as_text
from regressa.sweep import add_up, each_run, pool_runs, sum_runs

Result = TypeVar("Result")
Kept: TypeAlias = Literal["counted", "complete", "complete predictors"]

_SMALL_CELLS = 2**21  # up to here a dense matrix costs less than loading the compiled kernels
_SMALL_WORK = 2**28
_SAMPLED_RUN = 256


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
        self.screened = True  # if not, every row is kept, and the caller deals with unseen levels
        # Threads wait on each other for the interpreter at every array operation, so tiles are as long as memory
        # allows: a tile's temporary arrays stay a small share of the columns' own size.
        self.size = _even(table.rows, min(max(table.rows * table.row_bytes // 1024, 2**14), 2**16))
        self._translations: dict[str, tuple[tuple[str, ...], Array]] = {}
        self._memory: dict[tuple[int, str], Any] = {}
        self._remembered: set[str] = set()
        self._small: dict[int, Tile] = {}
        self._make: Callable[[Batch], Tile] | None = None

    def plan(self) -> "Tiles":
        """Choose the kind of matrix and the rows in a tile, from the data's shape alone."""
        layout, rows = self.design.layout, self.table.rows
        columns = self.design.size + 1
        self.dense = rows * columns <= _SMALL_CELLS and rows * columns**2 <= _SMALL_WORK and not layout.iterative
        # Long enough that adding up the tiles' cross-products costs less than making them.
        size = max(self.size, min(layout.working_size * max(layout.core_size, 24) // 4, 2**18))
        size = _even(rows, size)
        if size != self.size:
            self._memory = self._recut(size)
            self.size = size
            self._small.clear()
        return self

    def _recut(self, size: int) -> dict[tuple[int, str], Any]:
        """The factors' codes that are held, for tiles of another size."""
        rows = range(self.table.rows)
        memory: dict[tuple[int, str], Any] = {}
        for label in self.factors:
            if all((start, label) in self._memory for start in rows[:: self.size]):
                codes = np.concatenate([self._memory.pop((start, label)) for start in rows[:: self.size]])
                memory |= {(start, label): codes[start : start + size] for start in rows[::size]}
        return memory

    def remember(self) -> "Tiles":
        """Keep computed variables between sweeps, factors first, within a share of the columns' own size."""
        recipe, rows = self.design.recipe, max(self.table.rows, 1)
        widths = {variable.label: max(len(variable.levels), 1) for variable in self.design.variables}
        room = min(max(self.table.row_bytes / 6, 2**22 / rows), load_limit() / 2 / rows)
        self._remembered = {""} if room >= 1 else set()  # which rows are kept
        computed = [expression for expression in recipe.for_fitting if expression.column is None]
        for expression in sorted(computed, key=lambda each: each.label not in self.factors):
            cost = 1 if expression.label in self.factors else 8 * widths.get(expression.label, 1)
            if cost <= room:
                self._remembered.add(expression.label)
                room -= cost
        return self

    def changed(self, change: Callable[[Tile], Tile]) -> "Tiles":
        """The same rows, with each tile changed."""
        derived = copy(self)
        derived._small, derived._make = {}, lambda batch: change(self.tile(batch))
        return derived

    def where(self, rule: Callable[[Tile], Mask]) -> "Tiles":
        """The rows that a rule chooses. It is applied once, and its choice is kept at a bit a row."""
        choices: dict[int, Array] = {}

        def change(tile: Tile) -> Tile:
            if tile.batch.start not in choices:
                choices[tile.batch.start] = np.packbits(rule(tile))
            chosen = np.unpackbits(choices[tile.batch.start], count=tile.count).view(bool)
            return tile if chosen.all() else tile.only(chosen)

        return self.changed(change)

    def sample(self) -> "Tiles | None":
        """Short runs from all over a large table, to fit first for a start. None where that would not pay."""
        wanted = max(self.table.rows // 16, 2**14, 50 * self.design.size)
        if self.dense or self._make or self.design.layout.iterative or 6 * wanted > self.table.rows:
            return None
        wanted = min(wanted, 2**18)
        length = max(_SAMPLED_RUN, wanted // _SAMPLED_RUN)
        starts = range(0, self.table.rows - length, self.table.rows // (wanted // length))
        sample = Tiles(self.design, self.table.runs(starts, length)).plan().remember()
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
        tile = self._make(batch) if self._make else Tile(self, batch)
        if self._remembered and (self.dense or self.table.rows <= self.size):
            self._small[batch.start] = tile
        return tile

    def each(self, work: Callable[[Tile], Result]) -> Iterator[Result]:
        return each_run(self.table, lambda batch: work(self.tile(batch)), self.size)

    def sum(self, work: Callable[[Tile], Result]) -> Result:
        if self.table.rows <= self.size and self._small:
            return work(self._small[0])
        return sum_runs(self.table, lambda batch: work(self.tile(batch)), self.size, add_up)

    def fold(self, empty: Callable[[], Result], work: Callable[[Tile], Callable[[Result], None]]) -> Result:
        """For a sum too large to make for each tile: `work` gives what adds a tile's share to it, in turn."""

        def total(adders: Iterator[Callable[[Result], None]]) -> Result:
            result = empty()
            for add_to in adders:
                add_to(result)
            return result

        return sum_runs(self.table, lambda batch: work(self.tile(batch)), self.size, total)

    def pooled(
        self, work: Callable[[Tile], Any], join: Callable[[list[Any]], Any], tasks: Sequence[Callable[[Any], Any]]
    ) -> Iterator[Any]:
        """Each task's result, in order, on the one thing that `join` makes of all the tiles' results."""
        return pool_runs(self.table, lambda batch: work(self.tile(batch)), self.size, join, tasks)

    def thinned(self, work: Callable[[Tile], Any], most: int) -> Floats:
        """Some arrays' entries for evenly spaced observations, at most about `most`, each as often as it counts."""
        rows = self.sum(lambda tile: tile.count if tile.frequency is None else tile.frequency.sum())
        stride = max(rows / most, 1.0)

        def choose(tile: Tile) -> Floats:
            if tile.frequency is not None:
                ends = np.cumsum(tile.frequency)
                chosen = np.searchsorted(ends, np.arange(0, ends[-1] if tile.count else 0, stride), side="right")
            else:
                chosen = np.arange(0, tile.count, stride).astype(np.intp)
            few = np.zeros(tile.count, bool)
            few[chosen] = True
            return np.atleast_2d(work(tile if few.all() else tile.only(few)))[:, np.cumsum(few)[chosen] - 1]

        return np.concatenate(list(self.each(choose)), axis=1)

    def per_row(self, work: Callable[[Tile], Any], count: int = 1) -> Floats:
        """`count` arrays with an entry for every row of the table, NaN where the row is left out."""
        result = np.empty((count, self.table.rows))
        found = self.each(lambda tile: (tile.batch.start, tile.batch.stop, tile.for_all_rows(work(tile), count)))
        for start, stop, values in found:  # not the batch itself, which would bring its partition from a worker
            result[:, start:stop] = values
        return result


class Memo:
    """A function of a tile whose arrays are kept for later sweeps, if one for every row fits in memory."""

    def __init__(self, tiles: Tiles, work: Callable[[Tile], Floats | None]) -> None:
        self.work, self.fits = work, 8 * tiles.table.rows <= load_limit() / 2
        self._kept: dict[int, Floats | None] = {}

    def keep(self, tile: Tile, values: Floats | None) -> Floats | None:
        if self.fits:
            self._kept[tile.batch.start] = values
        return values

    def __call__(self, tile: Tile) -> Floats | None:
        return self._kept[tile.batch.start] if tile.batch.start in self._kept else self.keep(tile, self.work(tile))


def _even(rows: int, size: int) -> int:
    """About `size`, such that the tiles are equal and come in pairs."""
    return size if rows <= size else -(-rows // (2 * round(rows / size / 2 + 0.01)))
