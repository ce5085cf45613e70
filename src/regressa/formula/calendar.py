"""Dates and their parts. Timestamps are read in UTC, and names are English whatever the locale."""

from collections.abc import Callable
from functools import partial

import numpy as np

from regressa.arrays import Array
from regressa.column import SECONDS_PER_DAY, Column, sort_levels, translation
from regressa.formula.arguments import Function, Misuse, vector
from regressa.formula.operators import TIMES, read_as, result

_MONTHS = "January February March April May June July August September October November December"
_WEEKDAYS = "Thursday Friday Saturday Sunday Monday Tuesday Wednesday"  # day 0 was a Thursday


def _as_date(x: Column) -> Column:
    x = read_as("date", x) if x.kind == "text" else x
    return result(np.floor(vector(x) / (SECONDS_PER_DAY if x.kind == "timestamp" else 1)), x, kind="date")


def _part(of_days: Callable[[Array], Array], x: Column) -> Column:
    if x.kind not in (*TIMES, "text"):
        raise Misuse("it needs dates")
    days = _as_date(x).values
    known = abs(days) < 1e15
    return result(np.where(known, of_days(np.where(known, days, 0).astype(np.int64)), np.nan), x)


def _since_1970(unit: str, days: Array) -> Array:
    return days.view("datetime64[D]").astype(f"datetime64[{unit}]").view(np.int64)


def _cycle(names: str, unit: str) -> Function:
    cycle = names.split()
    levels = sort_levels(cycle)

    def apply(x: Column) -> Column:
        places = _part(lambda days: _since_1970(unit, days) % len(cycle), x).values
        codes = translation(cycle, levels).take(np.nan_to_num(places, nan=-1).astype(np.intp))
        return Column("text", codes, levels, x.constant)

    return Function(apply)


FUNCTIONS = {
    "as.Date": Function(_as_date),
    "year": Function(partial(_part, lambda days: _since_1970("Y", days) + 1970)),
    "month": Function(partial(_part, lambda days: _since_1970("M", days) % 12 + 1)),
    "months": _cycle(_MONTHS, "M"),
    "weekdays": _cycle(_WEEKDAYS, "D"),
}
