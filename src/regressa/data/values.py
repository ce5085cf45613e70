"""Making a stored column from NumPy arrays, Python objects or categories."""

from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from regressa.arrays import Array, Integers
from regressa.column import Kind, code_type, parse
from regressa.data.kinds import as_kind
from regressa.data.stored import Converted, Stored, from_labels
from regressa.errors import DataError

ENCODED_AT_ONCE = 2**16
TICKS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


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
