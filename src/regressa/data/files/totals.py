"""Refusing a last row of totals, which would enter a fit as one enormous observation."""

import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import polars as pl

from regressa.errors import DataError

_LABEL = r"(?i)(grand )?(totals?|totale|totaal|sum|summe|somme|gesamt|all)\b.{0,20}"
_ROUNDING = 1e-3


def check_no_totals(frame: pl.DataFrame, last_row: Callable[[], Iterable[object]], path: Path) -> None:
    """Raise if the last row both sums a column and is labelled so. `last_row` is costly, and gives all its cells."""
    summed = next((column.name for column in frame if _ends_in_its_sum(column)), None)
    if summed is None:
        return
    for cell in last_row():
        if isinstance(cell, str) and re.fullmatch(_LABEL, cell.strip()):
            raise DataError(
                f"Row {frame.height:,} of '{path}' is labelled {cell.strip()!r} and holds the sum of column "
                f"'{summed}', so it is not an observation. Remove the row."
            )


def _ends_in_its_sum(column: pl.Series) -> bool:
    if not column.dtype.is_numeric() or len(column) < 3 or not column[-1]:
        return False
    above = column.head(-1).cast(pl.Float64)
    return math.isclose(above.sum(), column[-1], rel_tol=_ROUNDING) and (above != 0).sum() > 1
