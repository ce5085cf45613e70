"""Refusing a last row of totals, which would enter a fit as one enormous observation."""

import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import polars as pl

from regressa.data.files.header import is_value
from regressa.data.runs import Columns, Runs
from regressa.errors import DataError

_LABEL = r"(?i)(grand )?(totals?|totale|totaal|sum|summe|somme|gesamt|all)\b.{0,20}"
_ROUNDING = 1e-3


def check_no_totals(columns: Columns, last_row: Callable[[], Iterable[object]], path: Path) -> None:
    """Raise if the last row sums a column and is labelled so, or sums two and has no label at all.

    `last_row` is costly, and gives all its cells.
    """
    summed = [name for name, column in columns.by_name.items() if _ends_in_its_sum(column)]
    if not summed:
        return
    cells = ["" if cell is None else str(cell).strip() for cell in last_row()]
    label = next((cell for cell in cells if re.fullmatch(_LABEL, cell)), None)
    if label or (len(summed) > 1 and "" in cells and all(map(is_value, filter(None, cells)))):
        raise DataError(
            f"Row {columns.rows:,} of '{path}' {f'is labelled {label!r}' if label else 'has no label'} and holds the "
            f"sum of column '{summed[0]}', so it is not an observation. Remove the row."
        )


def _ends_in_its_sum(column: Runs) -> bool:
    if not column.dtype.is_numeric() or len(column) < 3 or not (last := column[-1]):
        return False
    above = sum(float(run.cast(pl.Float64).sum()) for run in column) - float(last)
    return math.isclose(above, last, rel_tol=_ROUNDING) and column.sum(lambda run: run != 0) > 2
