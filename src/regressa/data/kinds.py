"""A stored column as another kind: the one that a fit learnt, or the labels of a factor."""

from numbers import Real
from typing import Any

import numpy as np

from regressa.arrays import Array, Floats
from regressa.column import SECONDS_PER_DAY, Kind, code_type, parse, spell, translation
from regressa.data.stored import Stored, from_labels
from regressa.errors import DataError

_DESCRIPTIONS = {"number": "numbers", "boolean": "true/false values", "date": "dates", "timestamp": "timestamps"}
EXACT_INTEGERS = 2**53


def has_huge_integers(column: Stored) -> bool:
    if column.exact is None or not len(column):
        return False
    ends = (max(float(np.fmax.reduce(run)), -float(np.fmin.reduce(run))) for _, run in column.each_run())
    return any(end >= EXACT_INTEGERS for end in ends)


def exact_labels(column: Stored) -> Stored | None:
    """The labels of integers so large that floats would merge some, such as identifiers. Otherwise None."""
    if column.exact is None or not has_huge_integers(column):
        return None
    distinct = sorted({int(cell) for cell in column.exact() if _is_present(cell)})
    place = {cell: code for code, cell in enumerate(distinct)}
    cells = (place[int(cell)] if _is_present(cell) else -1 for cell in column.exact())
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


def _is_present(cell: Any) -> bool:
    return isinstance(cell, Real) and cell == cell
