"""A whole column, read a run at a time from wherever its values lie."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from itertools import accumulate
from numbers import Real
from typing import Any, Protocol

import numpy as np

from regressa.arrays import Array, Floats, Integers
from regressa.column import SECONDS_PER_DAY, Column, Kind, parse, sort_levels, spell, translation
from regressa.errors import DataError

_DESCRIPTIONS = {"number": "numbers", "boolean": "true/false values", "date": "dates", "timestamp": "timestamps"}


class Piece(Protocol):
    """A part of a column that gives an array for any run of its rows."""

    def __len__(self) -> int: ...
    def __getitem__(self, rows: slice, /) -> Array: ...


@dataclass(slots=True)
class Stored:
    """The pieces are the user's own buffers wherever those can be read in place."""

    kind: Kind
    pieces: Sequence[Piece]
    levels: tuple[str, ...] = ()
    finite: bool = False  # known to hold no missing or infinite value
    starts: list[int] = field(init=False)

    def __post_init__(self) -> None:
        self.starts = list(accumulate(map(len, self.pieces), initial=0))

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
        return np.ascontiguousarray(self.raw(start, stop), None if self.kind == "text" else float)

    def read(self, start: int, stop: int) -> Column:
        return Column(self.kind, self.values(start, stop), self.levels)


def from_labels(codes: Integers, labels: Sequence[str], *, declared: bool = False) -> Stored:
    """A text column from codes into `labels`, whose order stands only if it was declared."""
    levels = tuple(dict.fromkeys(labels)) if declared else sort_levels(labels)
    if declared and len(levels) == len(labels):
        return Stored("text", [codes], levels)
    return Stored("text", [translation(labels, levels)[codes]], levels)


def from_array(name: str, values: Array) -> Stored:
    letter = values.dtype.kind
    if isinstance(values, np.ma.MaskedArray):
        return from_objects(name, values.tolist())
    if letter in "fiub":
        return Stored("boolean" if letter == "b" else "number", [values])
    if letter == "M":
        daily = np.datetime_data(values.dtype)[0] in ("Y", "M", "W", "D")
        since = (values.astype("datetime64[D]") if daily else values) - np.datetime64(0, "D")
        return Stored("date" if daily else "timestamp", [since / np.timedelta64(1, "D" if daily else "s")])
    if letter == "m":
        return Stored("number", [values / np.timedelta64(1, "s")])
    return from_objects(name, (values.astype(str) if letter == "S" else values).tolist())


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
    return Stored(kind, [np.array([*table, np.nan])[codes]])


def _kind_of(item: Any) -> str | None:
    if isinstance(item, str):
        return "text"
    if item is None or type(item).__name__ == "NAType" or item != item:
        return None
    if isinstance(item, bool | np.bool_):
        return "boolean"
    if isinstance(item, Real | Decimal):
        return "number"
    if isinstance(item, np.datetime64):
        return "date" if type(item.item()) is date else "timestamp"
    return "timestamp" if isinstance(item, datetime) else "date" if isinstance(item, date) else "other"


def _number_of(kind: Kind, item: Any) -> float:
    return parse(kind, str(item)) if kind in ("date", "timestamp") else float(item)


def as_kind(name: str, column: Stored, kind: Kind) -> Stored:
    """The column as the kind that a fit learnt it as, where its values mean the same."""
    if column.kind == kind:
        return column
    raw = column.raw(0, len(column))
    if kind == "text":
        distinct, codes = np.unique(raw, return_inverse=True)
        distinct = distinct[distinct == distinct]
        labels = list(map(str, distinct)) if raw.dtype.kind in "iu" else spell(column.kind, distinct.astype(float))
        return from_labels(np.where(codes < len(distinct), codes, -1), labels, declared=True)
    values: Floats = raw.astype(float)
    if column.kind == "text":
        values = np.array([*(_parsed(kind, level) for level in column.levels), np.nan])[raw]
        wrong = np.isnan(values) & (raw >= 0)
    elif {column.kind, kind} == {"date", "timestamp"}:
        return Stored(kind, [values / SECONDS_PER_DAY if kind == "date" else values * SECONDS_PER_DAY])
    elif {column.kind, kind} == {"number", "boolean"}:
        wrong = (values != 0) & (values != 1) & ~np.isnan(values)
    else:
        wrong = ~np.isnan(values)
    if wrong.any():
        row = int(wrong.argmax())
        shown = column.levels[raw[row]] if column.kind == "text" else spell(column.kind, values[row : row + 1])[0]
        raise DataError(
            f"Column '{name}' held {_DESCRIPTIONS[kind]} when the model was fitted, but row {row + 1:,} has "
            f"'{shown}'. Give it the same kind of values."
        )
    return Stored(kind, [values])


def _parsed(kind: Kind, text: str) -> float:
    try:
        return parse(kind, text)
    except ValueError:
        return np.nan
