"""Putting each group's predictions back in the order of the rows."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from regressa.arrays import Array, Integers
from regressa.data.output import frame
from regressa.errors import OptionError


class Piece(NamedTuple):
    rows: Integers
    values: Any  # what the group's own `predict` gave
    levels: Sequence[Any]


def all_levels(each: Iterable[Sequence[Any]]) -> tuple[Any, ...]:
    """In the order of the group that has most of them."""
    return tuple(dict.fromkeys(level for levels in sorted(each, key=len, reverse=True) for level in levels))


def joined(pieces: list[Piece], count: int, levels: Sequence[Any], scale: str, pandas: bool, index: Any) -> Any:
    """An array or a table, as the pieces are, with missing values in the rows that none has."""
    first = pieces[0].values
    if not isinstance(first, np.ndarray):
        columns = {
            name: _scattered([(rows, table[name].to_numpy()) for rows, table, _ in pieces], count)
            for name in first.columns
        }
        return frame(columns, pandas=pandas, index=index)
    if first.ndim == 1:
        return _scattered([(rows, values) for rows, values, _ in pieces], count)
    result = np.full((count, len(levels)), np.nan)
    for rows, values, own in pieces:
        if scale == "link" and tuple(own) != levels:
            raise OptionError("The groups have different classes, so their log odds differ. Use fits[group].predict.")
        result[rows] = np.where(np.isnan(values[:, :1]), np.nan, 0.0)  # a class that the group never had
        result[rows[:, None], [levels.index(level) for level in own]] = values
    return result


def _scattered(pieces: list[tuple[Integers, Array]], count: int) -> Array:
    numbers = all(values.dtype.kind == "f" for _, values in pieces)
    result = np.full(count, np.nan if numbers else None)
    for rows, values in pieces:
        result[rows] = values
    return result
