"""A Polars column as runs of rows, which lie in memory while an input is small and in a spill once it is not.

The rules for reading files are written on these, so they hold over a whole column wherever it lies.
"""

import io
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Self
from weakref import WeakSet

import numpy as np
import polars as pl

from regressa.data.kinds import EXACT_INTEGERS
from regressa.data.spill import Spill, Spilled, narrowed

_PACKED_ROWS = 2**16

Rule = Callable[..., pl.Series]
"""A function of one run of each of some columns."""


class Shelf:
    """Where the runs of one input lie: in memory up to `limit` bytes, and all on disk from then on."""

    def __init__(self, subject: str = "the data", limit: float = np.inf) -> None:
        self.numbers = Spill(subject)  # in the form that sweeps read
        self.scratch = Spill(subject)  # anything else, which a fit needs only until it is converted
        self.on_disk = False
        self._room = limit
        self._held: WeakSet[Run] = WeakSet()
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.scratch.close()
        if failure:  # its traceback would keep the file open
            self.numbers.close()

    def keep(self, series: pl.Series, *, final: bool = False, derived: bool = False) -> "Run":
        """`final` says that no rule will tell NaN from null in it. A `derived` run takes the room of another."""
        run = Run(series, final)
        with self._lock:
            self._held.add(run)
            self._room -= 0 if derived else series.estimated_size() + 16 * len(series) * (run.dtype == pl.String)
            self.on_disk = self._room < 0
            leaving = list(self._held) if self.on_disk else []
            self._held.difference_update(leaving)
        for each in leaving:
            each.move_to(self)
        return run


class Run:
    def __init__(self, series: pl.Series, final: bool) -> None:
        self.dtype, self.length, self.count = series.dtype, len(series), series.count()
        self.piece: Spilled | None = None
        self._held: pl.Series | None = series
        self._final = final
        self._packed: list[Spilled] = []

    def load(self, start: int = 0, stop: int | None = None) -> pl.Series:
        stop = self.length if stop is None else min(stop, self.length)
        if (held := self._held) is not None:
            return held if stop - start == self.length else held.slice(start, stop - start)
        if self.piece is not None:
            return pl.Series(self.piece[start:stop], nan_to_null=True).cast(self.dtype)
        blocks = self._packed[start // _PACKED_ROWS : -(-stop // _PACKED_ROWS)]
        parts = [pl.read_ipc_stream(block[:].tobytes()).to_series() for block in blocks]
        return pl.concat(parts).slice(start % _PACKED_ROWS, stop - start) if parts else pl.Series(dtype=self.dtype)

    def move_to(self, shelf: Shelf) -> None:
        series = self.load()
        if self._final and self.length and _fits_floats(series):
            plain = series.cast(pl.Float64) if self.count < self.length else series
            self.piece = shelf.numbers.write(*narrowed([chunk.to_numpy() for chunk in plain.get_chunks()]))
        else:
            for start in range(0, self.length, _PACKED_ROWS):
                block = io.BytesIO()
                series.slice(start, _PACKED_ROWS).to_frame("").write_ipc_stream(block, compression="lz4")
                self._packed.append(shelf.scratch.write(np.frombuffer(block.getbuffer(), np.uint8)))
        self._held = None


def _fits_floats(series: pl.Series) -> bool:
    if not series.dtype.is_integer() or str(series.dtype).endswith("128"):
        return series.dtype in (pl.Float64, pl.Float32)
    ends: Any = series.min() or 0, series.max() or 0
    return max(map(abs, ends)) < EXACT_INTEGERS


class Runs:
    """A column of at least one run. The `others` of a method are columns that are cut at the same rows."""

    def __init__(self, name: str, parts: list[Run], shelf: Shelf) -> None:
        self.name, self.parts, self.shelf = name, parts, shelf

    @classmethod
    def of(cls, series: pl.Series, shelf: Shelf | None = None) -> Self:
        shelf = shelf or Shelf()
        return cls(series.name, [shelf.keep(series)], shelf)

    @property
    def dtype(self) -> pl.DataType:
        return self.parts[0].dtype

    def __len__(self) -> int:
        return sum(run.length for run in self.parts)

    def count(self) -> int:
        """The cells that are not null."""
        return sum(run.count for run in self.parts)

    def __iter__(self) -> Iterator[pl.Series]:
        return (run.load() for run in self.parts)

    def __getitem__(self, row: int) -> Any:
        return self.slice(row % len(self), row % len(self) + 1)[0]

    def slice(self, start: int, stop: int) -> pl.Series:
        found = []
        for run in self.parts:
            if start < run.length and stop > 0:
                found.append(run.load(max(start, 0), stop))
            start, stop = start - run.length, stop - run.length
        joined = pl.concat(found) if len(found) > 1 else found[0] if found else self.parts[0].load(0, 0)
        return joined.alias(self.name)

    def whole(self) -> pl.Series:
        return self.slice(0, len(self))

    def map(self, rule: Rule, *others: "Runs") -> "Runs":
        parts = []
        for run, together in zip(self.parts, zip(self, *others, strict=True), strict=True):
            result = rule(*together)
            parts.append(run if result is together[0] else self.shelf.keep(result, derived=True))
        return Runs(self.name, parts, self.shelf)

    def attempt(self, rule: Callable[[pl.Series], pl.Series | None]) -> "Runs | None":
        """As `map`, but None as soon as the rule gives that."""
        parts = []
        for series in self:
            if (result := rule(series)) is None:
                return None
            parts.append(self.shelf.keep(result, derived=True))
        return Runs(self.name, parts, self.shelf)

    def cast(self, dtype: pl.DataType | type[pl.DataType]) -> "Runs":
        def converted(run: Run) -> Run:
            series = run.load().cast(dtype) if run.count else pl.Series(dtype=dtype).clear(run.length)
            return self.shelf.keep(series, final=run.piece is not None, derived=True)

        return Runs(self.name, [run if run.dtype == dtype else converted(run) for run in self.parts], self.shelf)

    def unified(self, types: Iterable[pl.DataType] = ()) -> "Runs":
        """With one type for all runs, which holds `types`, or else those of the runs."""
        distinct = list(dict.fromkeys(types or (run.dtype for run in self.parts)))
        if len(distinct) == 1:
            return self.cast(distinct[0])
        empty = [pl.DataFrame(schema={"": dtype}) for dtype in distinct]
        return self.cast(pl.concat(empty, how="vertical_relaxed").dtypes[0])

    def any(self, rule: Rule, *others: "Runs") -> bool:
        return any(rule(*together).any() for together in zip(self, *others, strict=True))

    def sum(self, rule: Rule, *others: "Runs") -> int:
        return sum(int(rule(*together).sum()) for together in zip(self, *others, strict=True))

    def first(self, rule: Rule, *others: "Runs") -> int | None:
        """The index of the first row for which the rule is true."""
        above = 0
        for together in zip(self, *others, strict=True):
            if (mask := rule(*together)).any():
                return above + mask.arg_true()[0]
            above += len(mask)
        return None

    def first_filled(self) -> Any:
        return next((run.load().drop_nulls()[0] for run in self.parts if run.count), None)


class Columns(NamedTuple):
    by_name: dict[str, Runs]
    rows: int

    def frame(self, start: int = 0, stop: int | None = None) -> pl.DataFrame:
        stop = self.rows if stop is None else min(stop, self.rows)
        return pl.DataFrame(
            [column.slice(start, stop) for column in self.by_name.values()] or None, height=stop - start
        )
