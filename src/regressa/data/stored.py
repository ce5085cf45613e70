"""A whole column, read a run at a time from wherever its values lie."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Protocol

import numpy as np

from regressa.arrays import Array, Integers
from regressa.column import Column, Kind, sort_levels, translation

_CONVERTED_AT_ONCE = 2**18


class Piece(Protocol):
    """A part of a column that gives an array for any run of its rows."""

    def __len__(self) -> int: ...
    def __getitem__(self, rows: slice, /) -> Array: ...


@dataclass(slots=True)
class Converted:
    """A piece that is turned into an array a run at a time, because a whole copy would double the memory."""

    values: Any
    convert: Callable[[Any], Array]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> Array:
        return self.convert(self.values[rows])


@dataclass(slots=True)
class Stored:
    """The pieces are the user's own buffers wherever those can be read in place."""

    kind: Kind
    pieces: Sequence[Piece]
    levels: tuple[str, ...] = ()
    finite: bool = False  # known to hold no missing or infinite value
    exact: Callable[[], Iterable[Any]] | None = None  # integers or timestamps' nanoseconds, which floats may round
    spilled: bool = False  # too large to hold, so whatever is derived from it is computed as it is read
    starts: tuple[int, ...] = field(init=False)

    def __post_init__(self) -> None:
        # Tuples, which the garbage collector soon stops visiting: a wide table would set off its full collections.
        pieces = self.pieces = tuple(self.pieces)
        self.starts = (0, len(pieces[0])) if len(pieces) == 1 else tuple(accumulate(map(len, pieces), initial=0))

    def __len__(self) -> int:
        return self.starts[-1]

    def raw(self, start: int, stop: int) -> Array:
        """Rows in their own type."""
        if len(self.pieces) == 1:
            return self.pieces[0][start:stop]
        index = min(bisect_right(self.starts, start), len(self.pieces)) - 1
        parts = [self.pieces[index][start - self.starts[index] : stop - self.starts[index]]]
        while self.starts[index + 1] < stop:
            index += 1
            parts.append(self.pieces[index][: stop - self.starts[index]])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def values(self, start: int, stop: int) -> Array:
        if (start, stop) != self.starts or type(run := self.pieces[0]) is not np.ndarray:
            run = self.raw(start, stop)
        return np.ascontiguousarray(run, None if self.kind == "text" else float)

    def read(self, start: int, stop: int) -> Column:
        return Column(self.kind, self.values(start, stop), self.levels)

    def __getitem__(self, rows: slice) -> Array:
        """This makes a column a piece of another."""
        return self.raw(*rows.indices(len(self))[:2])

    def each_run(self) -> Iterator[tuple[int, Array]]:
        """All rows in their own type, a run at a time, each with its start."""
        for start in range(0, max(len(self), 1), _CONVERTED_AT_ONCE):
            yield start, self[start : start + _CONVERTED_AT_ONCE]

    def take(self, rows: Array) -> "Stored":
        """Some rows, given in rising order. They are copied, unless the column is too large to hold."""

        def gather(some: Array) -> Array:
            if len(self.pieces) == 1 and isinstance(whole := self.pieces[0], np.ndarray):
                return whole.take(some) if whole.flags.c_contiguous else whole[some]
            runs = np.split(some, np.flatnonzero(np.diff(some // _CONVERTED_AT_ONCE)) + 1) if len(some) else []
            return np.concatenate([self.raw(0, 0), *(self.raw(run[0], run[-1] + 1)[run - run[0]] for run in runs)])

        piece = Converted(rows, gather) if self.spilled else gather(rows)
        return Stored(self.kind, [piece], self.levels, self.finite, spilled=self.spilled)

    def derived(self, kind: Kind, convert: Callable[[Array], Array], levels: tuple[str, ...] = ()) -> "Stored":
        if self.spilled:
            return Stored(kind, [Converted(self, convert)], levels, spilled=True)
        return Stored(kind, [convert(self[:])], levels)


def from_labels(codes: Integers, labels: Sequence[str], *, declared: bool = False) -> Stored:
    """A text column from codes into `labels`, whose order stands only if it was declared."""
    levels = tuple(dict.fromkeys(labels)) if declared else sort_levels(labels)
    if declared and len(levels) == len(labels):
        return Stored("text", [codes], levels)
    return Stored("text", [translation(labels, levels)[codes]], levels)
