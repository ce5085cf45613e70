"""A whole column, read a run at a time from wherever its values lie."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import accumulate
from numbers import Integral, Real
from typing import Any, Protocol

import numpy as np

from regressa.arrays import Array, Floats, Integers
from regressa.column import SECONDS_PER_DAY, Column, Kind, code_type, parse, sort_levels, spell, translation
from regressa.errors import DataError

_DESCRIPTIONS = {"number": "numbers", "boolean": "true/false values", "date": "dates", "timestamp": "timestamps"}
_CONVERTED_AT_ONCE = 2**18
EXACT_INTEGERS = 2**53
ENCODED_AT_ONCE = 2**16
TICKS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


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


def from_categories(name: str, codes: Integers, categories: Stored, *, declared: bool) -> Stored:
    """A text column from codes into a column of any kind."""
    text = as_kind(name, categories, "text")
    own = text.raw(0, len(text))
    if (own < 0).any():
        codes = np.append(np.where(own < 0, -1, np.cumsum(own >= 0) - 1), -1)[codes]
    return from_labels(codes, [text.levels[code] for code in own if code >= 0], declared=declared)


def from_array(name: str, values: Array) -> Stored:
    letter = values.dtype.kind
    if type(values) is not np.ndarray and isinstance(values, np.ma.MaskedArray):
        if letter not in "fiub":
            return from_objects(name, values.tolist())
        piece = Converted(values, lambda run: run.astype(float).filled(np.nan))
        return Stored(
            "boolean" if letter == "b" else "number", [piece], exact=values.tolist if letter in "iu" else None
        )
    if letter in "fb":
        return Stored("boolean" if letter == "b" else "number", [values])
    if letter in "iu":
        return Stored("number", [values], exact=values.tolist if values.itemsize == 8 else None)
    if letter == "M":
        if np.datetime_data(values.dtype)[0] in ("Y", "M", "W", "D"):
            return Stored(
                "date", [Converted(values, lambda run: (run - np.datetime64(0, "D")) / np.timedelta64(1, "D"))]
            )
        exact = (lambda: values.astype(np.int64)) if np.datetime_data(values.dtype)[0] == "ns" else None
        return Stored("timestamp", [Converted(values, lambda run: _seconds(run - np.datetime64(0, "s")))], exact=exact)
    if letter == "m":
        _seconds(values[:0])  # months and years have no length in seconds, which must show now
        return Stored("number", [Converted(values, _seconds)])
    if letter in "SU":
        return encoded(name, values, _factorize_text)
    return from_objects(name, values.tolist())


def _seconds(durations: Any) -> Any:
    return durations / np.timedelta64(1, "s")


def _factorize_text(run: Array) -> tuple[Array, list[Any]]:
    distinct, codes = np.unique(run, return_inverse=True)
    return codes, [item.decode() if isinstance(item, bytes) else item for item in distinct.tolist()]


def encoded(name: str, values: Any, factorize: Callable[[Any], tuple[Array, list[Any]]]) -> Stored:
    """Codes for a column, a run at a time, so that the libraries' wide codes never exist for all rows."""
    place: dict[Any, int] = {}
    runs = [np.empty(0, np.int8)]
    for start in range(0, len(values), ENCODED_AT_ONCE):
        codes, distinct = factorize(values[start : start + ENCODED_AT_ONCE])
        table = [place.setdefault(item, len(place)) for item in distinct]
        runs.append(np.array([*table, -1], code_type(len(place))).take(codes))
    return from_distinct(name, np.concatenate(runs), list(place))


def from_objects(name: str, items: Sequence[Any]) -> Stored:
    place: dict[Any, int] = {}
    try:
        codes = np.fromiter((place.setdefault(item, len(place)) for item in items), np.int32, len(items))
    except TypeError:
        raise DataError(f"Column '{name}' holds lists or other containers. Each cell must be one value.") from None
    return from_distinct(name, codes, list(place))


def from_distinct(name: str, codes: Integers, distinct: Sequence[Any]) -> Stored:
    """A column of Python objects, given as codes into its distinct values. Their types say what kind it is."""
    kinds = [_kind_of(item) for item in distinct]
    found = [kind for kind in dict.fromkeys(kinds) if kind]
    if found == ["text"]:
        present = np.array([*(kind is not None for kind in kinds), False])
        renumber = np.where(present, np.cumsum(present) - 1, -1).astype(codes.dtype)
        labels = [str(item) for item, kind in zip(distinct, kinds, strict=True) if kind]
        return from_labels(codes if len(labels) == len(distinct) else renumber[codes], labels)
    if set(found) == {"number", "boolean"} or not found:
        found = ["number"]
    if len(found) > 1 or found == ["other"]:
        odd = kinds.index("other" if "other" in found else "text" if "text" in found else found[1])
        raise DataError(
            f"Column '{name}' does not hold one kind of value: row {np.argmax(codes == odd) + 1:,} has "
            f"{str(distinct[odd])[:40]!r} ({type(distinct[odd]).__name__}). "
            "Make it all numbers, all text, all booleans or all dates."
        )
    kind: Any = found[0]
    table = [_number_of(kind, item) if present else np.nan for item, present in zip(distinct, kinds, strict=True)]
    column = Stored(kind, [Converted(codes, np.array([*table, np.nan]).take)])
    if kind == "number" and all(isinstance(item, Integral) for item, has in zip(distinct, kinds, strict=True) if has):
        column.exact = lambda: [distinct[code] if code >= 0 and kinds[code] else None for code in codes]
    return column


def _kind_of(item: Any) -> str | None:
    if isinstance(item, str) or type(item).__name__ in ("Period", "Interval"):
        return "text"
    if item is None or type(item).__name__ == "NAType" or item != item:
        return None
    if isinstance(item, bool | np.bool_):
        return "boolean"
    if isinstance(item, Real | Decimal | timedelta | time):
        return "number"
    if isinstance(item, np.datetime64):
        return "date" if type(item.item()) is date else "timestamp"
    return "timestamp" if isinstance(item, datetime) else "date" if isinstance(item, date) else "other"


def _number_of(kind: Kind, item: Any) -> float:
    if isinstance(item, time):
        return item.hour * 3600 + item.minute * 60 + item.second + item.microsecond / 1e6
    if isinstance(item, timedelta | np.timedelta64):
        return float(_seconds(np.timedelta64(item)))
    return parse(kind, str(item)) if kind in ("date", "timestamp") else float(item)


def has_huge_integers(column: Stored) -> bool:
    if column.exact is None or not len(column):
        return False
    ends = (max(float(np.fmax.reduce(run)), -float(np.fmin.reduce(run))) for _, run in column.each_run())
    return any(end >= EXACT_INTEGERS for end in ends)


def exact_labels(column: Stored) -> Stored | None:
    """The labels of integers so large that floats would merge some, such as identifiers. Otherwise None."""
    if column.exact is None or not has_huge_integers(column):
        return None
    distinct = sorted({int(cell) for cell in column.exact() if _kind_of(cell)})
    place = {cell: code for code, cell in enumerate(distinct)}
    cells = (place[int(cell)] if _kind_of(cell) else -1 for cell in column.exact())
    return from_labels(np.fromiter(cells, code_type(len(place)), len(column)), list(map(str, place)), declared=True)


def as_kind(name: str, column: Stored, kind: Kind) -> Stored:
    """The column as the kind that a fit learnt it as, where its values mean the same."""
    if column.kind == kind:
        return column
    if kind == "text":
        return exact_labels(column) or _as_text(column)
    if {column.kind, kind} == {"date", "timestamp"}:
        scale = np.divide if kind == "date" else np.multiply
        return column.derived(kind, lambda raw: scale(raw.astype(float), SECONDS_PER_DAY))
    table = np.array([*(_parsed(kind, level) for level in column.levels), np.nan])

    def convert(raw: Array) -> Floats:
        return table[raw] if column.kind == "text" else raw.astype(float)

    for start, raw in column.each_run():
        values = convert(raw)
        if column.kind == "text":
            wrong = np.isnan(values) & (raw >= 0)
        elif {column.kind, kind} == {"number", "boolean"}:
            wrong = (values != 0) & (values != 1) & ~np.isnan(values)
        else:
            wrong = ~np.isnan(values)
        if wrong.any():
            row = int(wrong.argmax())
            shown = column.levels[raw[row]] if column.kind == "text" else spell(column.kind, values[row : row + 1])[0]
            raise DataError(
                f"Column '{name}' held {_DESCRIPTIONS[kind]} when the model was fitted, but row {start + row + 1:,} "
                f"has '{shown}'. Give it the same kind of values."
            )
    return column.derived(kind, convert)


def _as_text(column: Stored) -> Stored:
    distinct = np.empty(0)
    for _, raw in column.each_run():
        distinct = np.union1d(distinct, raw[raw == raw])
    spelt = spell(column.kind, distinct)
    levels = tuple(dict.fromkeys(spelt))
    table = translation(spelt, levels)  # NaN sorts last, and so finds the entry for a missing value
    return column.derived("text", lambda raw: table[np.searchsorted(distinct, raw)], levels)


def _parsed(kind: Kind, text: str) -> float:
    try:
        return parse(kind, text)
    except ValueError:
        return np.nan
