"""Dates and timestamps as people and spreadsheets spell them. A time with a zone becomes UTC."""

import re
from datetime import date, timedelta

import polars as pl

from regressa.data.files.conventions import Conventions, first_row
from regressa.data.files.file import option

_MONTHS = ("january", "february", "march", "april", "may", "june", "july", "august", "september", "october",
           "november", "december")  # fmt: skip
_YEAR = "(?P<year>[0-9]{4}|[0-9]{2})"
_DAY = "(?P<day>[0-9]{1,2})(?:st|nd|rd|th)?"
_WEEKDAY = "(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_SPELLINGS = (
    "(?P<year>[0-9]{4})[-/.](?P<month>[0-9]{1,2}|[a-z]{3})[-/.](?P<day>[0-9]{1,2})",
    f"{_WEEKDAY}{_DAY}[-/. ]*(?P<month>[a-z]{{3,9}})[-/., ]*{_YEAR}",
    f"{_WEEKDAY}(?P<month>[a-z]{{3,9}})[-/. ]+{_DAY}[-/, ]+{_YEAR}",
)
# 1.2.10 is likelier a version than a date, so a short year needs slashes or two digits throughout.
_UNORDERED = r"(?=.*/|.*[0-9]{4}$|.{8}$)([0-9]{1,2})([-/.]) ?([0-9]{1,2})\2 ?([0-9]{4}|[0-9]{2})"
_CLOCK = (
    r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}(?:[.,][0-9]+)?))? ?([ap]m)? ?(?:z|utc|gmt)?(?:([-+][0-9]{2}):?([0-9]{2})?)?"
)
_SHAPE = (
    "^(?:[0-9]{1,4}[-/.] ?[0-9]{1,2}[-/.] ?[0-9]|.{0,16}(?i-u:"
    + "|".join(name[:3] for name in _MONTHS)
    + ").*[0-9]{2})"
)
_PARTS = "^(?P<day>.*?)(?:(?:t|,? +)(?P<clock>[0-9]{1,2}:[0-9]{2}.*))?$"
_ISO = {10: "%Y-%m-%d", 19: "%Y-%m-%d %H:%M:%S"}
_TIMESTAMP = pl.Datetime("us")


class Calendar:
    """The cells of a column, each tried as a date with the day first and with the month first."""

    def __init__(self, cells: pl.Series, conventions: Conventions) -> None:
        self._cells = cells
        self._conventions = conventions
        pattern = conventions.file.date_format
        stated = _formatted(cells, pattern) if pattern else _iso(cells)
        self._day_first = self._month_first = stated
        rest = cells.set(stated.is_not_null(), None)
        if rest.count() and may_be_dates(rest):
            day_first, month_first = _both_readings(rest)
            if pattern and "%d" in pattern and "%m" in pattern:
                day_first = month_first = day_first if pattern.index("%d") < pattern.index("%m") else month_first
            self._day_first, self._month_first = _merged(stated, day_first), _merged(stated, month_first)

    @property
    def found(self) -> pl.Series:
        """Which cells are dates by some reading."""
        return self._day_first.is_not_null() | self._month_first.is_not_null()

    def values(self) -> pl.Series:
        """The dates by the only reading that fits them all."""
        day_first, month_first = self._day_first, self._month_first
        shows_day = first_row(day_first.is_not_null() & month_first.is_null())
        shows_month = first_row(month_first.is_not_null() & day_first.is_null())
        if shows_day is not None and shows_month is not None:
            fault = (
                f"with the month first, but {self._cells[shows_day]!r} in row {shows_day + 1:,}, with the day "
                "first. Write all its dates in one order."
            )
            raise self._conventions.refusal(self._cells, shows_month, fault)
        if shows_day is None and shows_month is None and (row := first_row(day_first != month_first)) is not None:
            raise self._conventions.refusal(self._cells, row, _either_order(self._cells[row]))
        return (day_first if shows_month is None else month_first).alias(self._cells.name)


def may_be_dates(cells: pl.Series) -> bool:
    """Whether any cell has roughly the shape of a date."""
    return bool(cells.str.contains(_SHAPE).any())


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


def _iso(cells: pl.Series) -> pl.Series:
    """The cells in the commonest spellings, which Polars parses much faster than the general rules do."""
    first = next(iter(cells.drop_nulls().head(1)), "")
    if len(first) in _ISO and first[4] == "-":
        return _formatted(cells, _ISO[len(first)].replace(" ", "T" if "T" in first else " "))
    return pl.Series(cells.name, dtype=pl.Date).clear(len(cells))


def _merged(stated: pl.Series, other: pl.Series) -> pl.Series:
    if stated.dtype != other.dtype:
        stated, other = stated.cast(_TIMESTAMP), other.cast(_TIMESTAMP)
    return stated.fill_null(other)


def _both_readings(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Day first and month first. Days and times of day are parsed apart, as each has few distinct values."""
    days, clocks = cells.str.to_lowercase().str.extract_groups(_PARTS).struct.unnest()
    spelled = days.drop_nulls().unique().to_list()
    day_first, month_first = (
        days.replace_strict(spelled, pl.Series(dates, dtype=pl.Date), default=None)
        for dates in zip(*map(_dates, spelled), strict=True)
    )
    if not clocks.count():
        return day_first, month_first
    clocks = clocks.fill_null("0:00")
    spelled = clocks.unique().to_list()
    times = clocks.replace_strict(spelled, pl.Series(map(_time, spelled), dtype=pl.Duration("us")))
    return day_first.cast(_TIMESTAMP) + times, month_first.cast(_TIMESTAMP) + times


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
