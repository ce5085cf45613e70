"""Dates and timestamps as people and spreadsheets spell them. A time with a zone becomes UTC."""

import re
from datetime import date, timedelta
from functools import partial
from operator import ne

import polars as pl

from regressa.column import SECONDS_PER_DAY
from regressa.data.files.conventions import Conventions
from regressa.data.files.file import SERIAL_DATES, option
from regressa.data.runs import Runs

_MONTHS = ("january", "february", "march", "april", "may", "june", "july", "august", "september", "october",
           "november", "december")  # fmt: skip
_YEAR = "(?P<year>[0-9]{4}|[0-9]{2})"
_DAY = "(?P<day>[0-9]{1,2})(?:st|nd|rd|th)?"
_WEEKDAY = "(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_SPELLINGS = (
    "(?P<year>[0-9]{4})[-/.](?P<month>[0-9]{1,2}|[a-z]{3})[-/.](?P<day>[0-9]{1,2})",
    "(?P<year>[0-9]{4})[年년] ?(?P<month>[0-9]{1,2})[月월] ?(?P<day>[0-9]{1,2})[日일]",
    f"{_WEEKDAY}{_DAY}[-/. ]*(?P<month>[a-z]{{3,9}})[-/., ]*{_YEAR}",
    f"{_WEEKDAY}(?P<month>[a-z]{{3,9}})[-/. ]+{_DAY}[-/, ]+{_YEAR}",
)
# 1.2.10 is likelier a version than a date, so a short year needs slashes or two digits throughout.
_UNORDERED = r"(?=.*/|.*[0-9]{4}$|.{8}$)([0-9]{1,2})([-/.]) ?([0-9]{1,2})\2 ?([0-9]{4}|[0-9]{2})"
_CLOCK = (
    r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}(?:[.,][0-9]+)?))? ?([ap]m)? ?(?:z|utc|gmt)?(?:([-+][0-9]{2}):?([0-9]{2})?)?"
)
_SHAPE = (
    "^(?:[0-9]{1,4}[-/.年년] ?[0-9]{1,2}[-/.月월] ?[0-9]|.{0,16}(?i-u:"
    + "|".join(name[:3] for name in _MONTHS)
    + ").*[0-9]{2})"
)
_PARTS = "^(?P<day>.*?)(?:(?:t|,? +)(?P<clock>[0-9]{1,2}:[0-9]{2}.*))?$"
_ISO = {10: "%Y-%m-%d", 19: "%Y-%m-%d %H:%M:%S"}
_COMPACT = "^([12][0-9]{3})(0[1-9]|1[0-2])([0-9]{2})$"
_SERIAL = "^[1-9][0-9]{4}(?:[.,][0-9]+)?$"  # 1927 to 2173, clear of years and of the false leap day of 1900
_SERIAL_OF_1970 = 25569
_TIMESTAMP = pl.Datetime("us")


class Calendar:
    """The cells of a column, each tried as a date with the day first and with the month first."""

    def __init__(self, cells: Runs, conventions: Conventions) -> None:
        self._cells = cells
        self._conventions = conventions
        pattern = conventions.file.date_pattern
        usual = pattern or _iso_pattern(cells.first_filled() or "")
        stated = cells.map(lambda run: _formatted(run, usual) if usual else _no_dates(run))
        self._day_first = self._month_first = self.found = stated
        """`found` is null where a cell is a date by no reading."""
        rest = cells.map(lambda run, values: run.set(values.is_not_null(), None), stated)
        if rest.count() and any(map(may_be_dates, rest)):
            both = rest.map(_both_readings)
            orders = ["day", "month"]
            if pattern and "%d" in pattern and "%m" in pattern:
                orders = ["day" if pattern.index("%d") < pattern.index("%m") else "month"] * 2
            self._day_first, self._month_first = (stated.map(partial(_merged, each), both).unified() for each in orders)
            self.found = self._day_first.map(pl.Series.fill_null, self._month_first)

    def values(self) -> Runs:
        """The dates by the only reading that fits them all."""
        day_first, month_first = self._day_first, self._month_first
        if day_first is month_first:
            return day_first
        shows_day = day_first.first(lambda own, other: own.is_not_null() & other.is_null(), month_first)
        shows_month = month_first.first(lambda own, other: own.is_not_null() & other.is_null(), day_first)
        if shows_day is not None and shows_month is not None:
            fault = (
                f"with the month first, but {self._cells[shows_day]!r} in row {shows_day + 1:,}, with the day "
                "first. Write all its dates in one order."
            )
            raise self._conventions.refusal(self._cells, shows_month, fault)
        if shows_day is None and shows_month is None and (row := day_first.first(ne, month_first)) is not None:
            raise self._conventions.refusal(self._cells, row, _either_order(self._cells[row]))
        return day_first if shows_month is None else month_first


def may_be_dates(cells: pl.Series) -> bool:
    """Whether any cell has roughly the shape of a date."""
    return bool(cells.str.contains(_SHAPE).any())


def numbers_as_dates(cells: Runs, conventions: Conventions) -> Runs:
    """The cells of a column that is known to hold dates, with 20240131 and a spreadsheet's 45322 spelt out."""
    if conventions.file.date_pattern or not cells.any(lambda run: run.str.contains("^[0-9]{5}")):
        return cells
    cells = cells.map(lambda run: run.str.replace(_COMPACT, "${1}-${2}-${3}"))
    if (row := cells.first(lambda run: run.str.contains(_SERIAL))) is None:
        return cells
    if conventions.file.date_format != SERIAL_DATES:  # R, SAS and older Macs count from other days
        fault = (
            "a number where the model learnt a date. Write it as a date, or give "
            f"{option('date_format', SERIAL_DATES)} if it counts days from 1900 as a spreadsheet does."
        )
        raise conventions.refusal(cells, row, fault)

    def spelt(run: pl.Series) -> pl.Series:
        days = run.str.extract(_SERIAL, 0).str.replace(",", ".", literal=True).cast(pl.Float64) - _SERIAL_OF_1970
        moments = ((days * SECONDS_PER_DAY).round().cast(pl.Int64) * 10**6).cast(_TIMESTAMP)
        return moments.dt.to_string(_ISO[19]).fill_null(run)

    return cells.map(spelt)


def _either_order(cell: str) -> str:
    mark, year = re.findall(r"([-/.]) ?([0-9]+)", cell)[1]
    day, month = (mark.join((*order, "%Y" if len(year) == 4 else "%y")) for order in (("%d", "%m"), ("%m", "%d")))
    return (
        "and no date in it shows whether the day or the month comes first. "
        f"Give {option('date_format', day)} or {option('date_format', month)}."
    )


def _formatted(cells: pl.Series, pattern: str) -> pl.Series:
    pattern = pattern.replace(".%f", "%.f")  # Polars' %f counts nanoseconds.
    if re.search("%[HI]", pattern):
        values = cells.str.to_datetime(pattern, time_unit="us", strict=False).dt.replace_time_zone(None)
    else:
        values = cells.str.to_date(pattern, strict=False)
    # Polars lets %Y take the 24 of 01/02/24, as the year 24.
    return values.set((values.dt.year() < 100).fill_null(False), None)


def _iso_pattern(cell: str) -> str | None:
    """The pattern of a cell in one of the commonest spellings, which Polars parses much faster than the rules do."""
    if len(cell) in _ISO and cell[4] == "-":
        return _ISO[len(cell)].replace(" ", "T" if "T" in cell else " ")
    return None


def _no_dates(cells: pl.Series) -> pl.Series:
    return pl.Series(dtype=pl.Date).clear(len(cells))


def _merged(order: str, stated: pl.Series, both: pl.Series) -> pl.Series:
    other = both.struct.field(order)
    if stated.dtype != other.dtype:
        stated, other = stated.cast(_TIMESTAMP), other.cast(_TIMESTAMP)
    return stated.fill_null(other)


def _both_readings(cells: pl.Series) -> pl.Series:
    """Day first and month first. Days and times of day are parsed apart, as each has few distinct values."""
    if not cells.count():
        return pl.DataFrame({"day": _no_dates(cells), "month": _no_dates(cells)}).to_struct()
    days, clocks = cells.str.to_lowercase().str.extract_groups(_PARTS).struct.unnest()
    spelled = days.drop_nulls().unique().to_list()
    day_first, month_first = (
        days.replace_strict(spelled, pl.Series(dates, dtype=pl.Date), default=None)
        for dates in zip(*map(_dates, spelled), strict=True)
    )
    if clocks.count():
        clocks = clocks.fill_null("0:00")
        spelled = clocks.unique().to_list()
        times = clocks.replace_strict(spelled, pl.Series(map(_time, spelled), dtype=pl.Duration("us")))
        day_first, month_first = day_first.cast(_TIMESTAMP) + times, month_first.cast(_TIMESTAMP) + times
    return pl.DataFrame({"day": day_first, "month": month_first}).to_struct()


def _dates(text: str) -> tuple[date | None, date | None]:
    if match := re.fullmatch(_UNORDERED, text):
        first, _, second, year = match.groups()
        return _date(year, second, first), _date(year, first, second)
    for spelling in _SPELLINGS:
        if match := re.fullmatch(spelling, text):
            only = _date(match["year"], match["month"], match["day"])
            return only, only
    return None, None


def _date(year: str, month: str, day: str) -> date | None:
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000  # POSIX's rule, and R's.
    named = (number for number, name in enumerate(_MONTHS, 1) if name.startswith(month))
    try:
        return date(century + int(year), int(month) if month.isdigit() else next(named, 0), int(day))
    except ValueError:
        return None


def _time(text: str) -> timedelta | None:
    """The time since midnight in UTC."""
    match = re.fullmatch(_CLOCK, text)
    if not match:
        return None
    hour, minute, second, half, zone_hours, zone_minutes = match.groups("0")
    hours, seconds = int(hour), float(second.replace(",", "."))
    if hours > (23 if half == "0" else 12) or int(minute) > 59 or seconds >= 61:
        return None
    if half != "0":
        hours = hours % 12 + 12 * (half == "pm")
    zone = timedelta(hours=abs(int(zone_hours)), minutes=int(zone_minutes))
    return timedelta(hours=hours, minutes=int(minute), seconds=seconds) + (zone if zone_hours[0] == "-" else -zone)
