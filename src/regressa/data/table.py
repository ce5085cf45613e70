"""The columns that a job uses, and runs of their rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest, xxh32_intdigest

from regressa.arrays import Array
from regressa.column import Column
from regressa.data.stored import Stored
from regressa.threads import ordered_map

_SURVEYED_AT_ONCE = 2**16
_WORTH_THREADS = 2**17


@dataclass(slots=True)
class Table:
    columns: dict[str, Stored]
    rows: int
    index: Any = None  # a pandas frame's index, for per-row results
    from_file: bool = False
    checksums: dict[str, int] = field(default_factory=dict)
    missing: dict[str, int] = field(default_factory=dict)
    above: int = 0  # the rows of the input before these, which messages count too
    places: Array | None = None  # where the rows lie in the input, if they are a choice of its rows

    @property
    def spilled(self) -> bool:
        return any(column.spilled for column in self.columns.values())

    @property
    def row_bytes(self) -> int:
        return sum([1 if column.kind in ("text", "boolean") else 8 for column in self.columns.values()])

    def survey(self) -> None:
        """Take each column's checksum and count its missing values, in one read."""
        names = [name for name in self.columns if name not in self.checksums]
        for name, (checksum, missing) in self._surveyed(names, summed=True):
            self.checksums[name] = checksum
            if missing:
                self.missing[name] = missing

    def inspect(self) -> None:
        """As `survey`, without the checksums."""
        found = self._surveyed(list(self.columns), summed=False)
        self.missing = {name: missing for name, (_, missing) in found if missing}

    def _surveyed(self, names: list[str], *, summed: bool) -> Iterator[tuple[str, tuple[int, int]]]:
        run = ordered_map if self.rows >= _WORTH_THREADS else map
        return zip(names, run(lambda name: _survey(self.columns[name], summed), names), strict=True)

    def part(self, start: int, stop: int) -> "Table":
        """The rows from `start` up to `stop`, in memory."""
        columns = {name: Stored(each.kind, [each.raw(start, stop)], each.levels) for name, each in self.columns.items()}
        return Table(columns, stop - start, from_file=self.from_file, above=self.above + start)

    def take(self, rows: Array) -> "Table":
        """Some rows, given in rising order."""
        run = ordered_map if len(rows) * len(self.columns) >= _WORTH_THREADS else map
        columns = run(lambda column: column.take(rows), list(self.columns.values()))
        places = rows + self.above if self.places is None else self.places[rows]
        return Table(dict(zip(self.columns, columns, strict=True)), len(rows), from_file=self.from_file, places=places)

    def runs(self, starts: range, length: int) -> "Table":
        """A copy of `length` rows from each of the starts."""
        rows = (np.array(starts)[:, None] + np.arange(length)).ravel()

        def thin(column: Stored) -> Stored:
            whole = column.pieces[0]
            if len(column.pieces) == 1 and isinstance(whole, np.ndarray):
                return replace(column, pieces=[whole[rows]])
            joined = np.concatenate([column.raw(start, start + length) for start in starts])
            return replace(column, pieces=[joined], spilled=False)

        return Table(dict(zip(self.columns, ordered_map(thin, list(self.columns.values())), strict=True)), len(rows))


@dataclass(slots=True)
class Batch:
    """The rows of a table from `start` up to `stop`."""

    table: Table
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def row_number(self, row: int) -> int:
        """What a message calls one of these rows."""
        if self.table.places is not None:
            return int(self.table.places[self.start + row]) + 1
        return self.table.above + self.start + row + 1

    def __getitem__(self, name: str) -> Column:
        return self.table.columns[name].read(self.start, self.stop)


class Window:
    """Some rows of a larger input, to be given as data. `whole` reads the wanted columns of all its rows."""

    def __init__(self, names: Callable[[], list[str]], whole: Callable[[Any], Table], start: int, stop: int) -> None:
        self.names, self.whole, self.start, self.stop = names, whole, start, stop

    def read(self, wanted: Any) -> Table:
        return self.whole(wanted).part(self.start, self.stop)


def _survey(column: Stored, summed: bool) -> tuple[int, int]:
    # The checksum is of the values as the formula sees them, so a frame and its file have the same one.
    text = column.kind == "text"
    if not text and (rows := column.starts[-1]) <= _SURVEYED_AT_ONCE:  # wide data has thousands of these
        values = column.values(0, rows)
        if values.dot(values) < np.inf:
            column.finite = True
            return xxh3_64_intdigest(values.data), 0
    checksum = xxh3_64()
    if text:
        digests = np.array(
            [*(xxh32_intdigest(level.encode(errors="replace")) for level in column.levels), 0], np.uint32
        )
    missing, finite = 0, True
    for start in range(0, rows := len(column), _SURVEYED_AT_ONCE):
        values = column.values(start, min(start + _SURVEYED_AT_ONCE, rows))
        if text:
            missing += int(np.count_nonzero(values < 0))
            values = digests.take(values)
        elif not values.dot(values) < np.inf:
            absent = np.isnan(values)
            values = np.where(absent, np.nan, values)  # NaN has many bit patterns
            missing += int(np.count_nonzero(absent))
            finite = False
        if summed:
            checksum.update(values.data)
    column.finite = finite and not missing
    return checksum.intdigest(), missing
