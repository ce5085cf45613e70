"""Deciding what a column of text cells holds, and converting it."""

import math
import re

import polars as pl

from regressa.data.files.conventions import Conventions
from regressa.data.files.dates import Calendar, may_be_dates, numbers_as_dates
from regressa.data.files.file import File, option
from regressa.data.files.names import INVISIBLE
from regressa.data.files.numbers import Numerals, comma_decimals, common_unit, may_be_numbers
from regressa.data.kinds import EXACT_INTEGERS
from regressa.data.runs import Runs
from regressa.errors import DataError

# Stand-ins for a missing value, or for one beyond a limit (<0.5), are no evidence that a column is text.
_STAND_IN = "^(?:(?i-u:n[/.]?a[.]?|null|missing)|[-\u2013\u2014.?*]+|#[A-Z/0]+[!?]?|[<>]=? ?[0-9.,]+)$"


def kind_of(dtype: pl.DataType) -> str:
    """The kind of value that a type holds; the type's own name if it is none of the kinds."""
    if dtype.is_numeric():
        return "number"
    kinds = {pl.Boolean: "boolean", pl.Date: "date", pl.Datetime: "timestamp"}
    return "text" if dtype in (pl.String, pl.Categorical, pl.Enum) else kinds.get(dtype.base_type(), str(dtype))


def typed(cells: Runs, kind: str | None, conventions: Conventions) -> Runs:
    """A column of text as its kind, or as most of its cells suggest if that is None."""
    if kind == "verbatim":
        return cells
    if conventions.comma_is_decimal and kind in (None, "number") and (values := comma_decimals(cells)) is not None:
        return _blanked(values, conventions)
    if kind in (None, "labels", "text") and _is_plain_text(cells, conventions.file):
        return cells
    cells = cells.map(lambda run: without_missing(_tidied(run), conventions.file))
    match kind:
        case None:
            return _inferred(cells, conventions)
        case "labels":
            return _labels(cells, conventions)
        case "number" if _is_boolean(cells):
            return _booleans(cells, conventions).cast(pl.Int64)
        case "number":
            return _numbers(cells, Numerals(cells, conventions), conventions)
        case "boolean":
            return _booleans(cells, conventions)
        case "date" | "timestamp":
            values = _dates(cells, Calendar(numbers_as_dates(cells, conventions), conventions), conventions)
            return _whole_days(cells, values, conventions) if kind == "date" else values.cast(pl.Datetime("us"))
    return cells


def without_missing(column: pl.Series, file: File) -> pl.Series:
    """The column with null for the cells that mean missing. Among numbers, that is NaN too, and -999.0 for -999."""
    if column.dtype == pl.String:
        return _nulled(column, column.is_in(file.missing_cells))
    if column.dtype.is_float() and math.isnan(column.sum()):  # a sum costs far less to set up than a mask
        column = _nulled(column, column.is_nan())
    if file.missing and column.dtype.is_numeric():
        codes = pl.Series(list(file.missing)).cast(pl.Float64, strict=False).drop_nulls().to_list()
        column = _nulled(column, column.cast(pl.Float64).is_in(codes))
    return column


def _tidied(cells: pl.Series) -> pl.Series:
    """The cells without the differences that nobody can see: padding, and how an accent is encoded."""
    if cells.str.ends_with("\0").any():
        cells = cells.str.strip_chars_end("\0")
    cells = cells.str.strip_chars()
    if not (cells.str.len_bytes() != cells.str.len_chars()).any():
        return cells
    return cells.str.strip_chars(INVISIBLE).str.strip_chars().str.normalize("NFC")


def _nulled(column: pl.Series, mask: pl.Series) -> pl.Series:
    return column.set(mask.fill_null(False), None) if mask.any() else column


def _blanked(values: Runs, conventions: Conventions) -> Runs:
    return values.map(lambda run: without_missing(run, conventions.file))


def _is_plain_text(cells: Runs, file: File) -> bool:
    """Whether no rule could change a cell. A factor's few levels show this much faster than its many rows."""
    if file.date_pattern or not any(cell[:1].isalpha() for cell in cells.slice(0, 20).to_list() if cell):
        return False
    levels = cells.map(lambda run: run.unique().drop_nulls())
    if not all(run.equals(without_missing(_tidied(run), file)) for run in levels) or _is_boolean(levels):
        return False
    return not (_has_digits(levels) and any(may_be_numbers(run) or may_be_dates(run) for run in levels))


def _has_digits(cells: Runs) -> bool:
    return cells.any(lambda run: run.str.contains("[0-9]"))


def _inferred(cells: Runs, conventions: Conventions) -> Runs:
    if not cells.count():
        return cells.cast(pl.Float64)
    if _is_boolean(cells):
        return _booleans(cells, conventions)
    if not _has_digits(cells):
        return cells
    if conventions.is_formatted_date(cells.first_filled()) and _are_most(
        (calendar := Calendar(cells, conventions)).found, cells
    ):
        return _dates(cells, calendar, conventions, inferred=True)
    if _are_most((numerals := Numerals(cells, conventions)).found, cells):
        return _numbers(cells, numerals, conventions, inferred=True)
    if _are_most((calendar := Calendar(cells, conventions)).found, cells):
        return _dates(cells, calendar, conventions, inferred=True)
    if unit := common_unit(cells):
        fault = f"a number with a unit. Write plain numbers, without '{unit}'{_or_factor(cells)}."
        raise conventions.refusal(cells, cells.first(lambda run: run.str.ends_with(unit)) or 0, fault)
    return cells


def _are_most(found: Runs, cells: Runs) -> bool:
    count = found.count()
    return 2 * count > cells.count() or (count > 0 and 2 * count > cells.sum(lambda run: ~run.str.contains(_STAND_IN)))


def _labels(cells: Runs, conventions: Conventions) -> Runs:
    if _is_boolean(cells):
        return _booleans(cells, conventions)
    numerals = Numerals(cells, conventions)
    if numerals.found.count() < cells.count() or numerals.has_symbols:
        return cells
    try:
        values = _blanked(numerals.values(), conventions)
    except DataError:  # Labels need only be told apart, which their text does.
        return cells
    rounded = values.dtype.is_float() and values.any(lambda run: run.abs() >= EXACT_INTEGERS)
    return cells if rounded else values


def _is_boolean(cells: Runs) -> bool:
    words = ["true", "false"]
    return (cells.first_filled() or "").lower() in words and not cells.any(
        lambda run: ~run.str.to_lowercase().is_in(words)
    )


def _booleans(cells: Runs, conventions: Conventions) -> Runs:
    def truth(run: pl.Series) -> pl.Series:
        lower = run.str.to_lowercase()
        yes = lower.is_in(["true", "1", "1.0"])
        return _nulled(yes, ~(yes | lower.is_in(["false", "0", "0.0"])))

    values = cells.map(truth)
    _check_all(cells, values, "true or false", conventions, inferred=False)
    return values


def _numbers(cells: Runs, numerals: Numerals, conventions: Conventions, *, inferred: bool = False) -> Runs:
    _check_all(cells, numerals.found, "a number", conventions, inferred=inferred)
    return _blanked(numerals.values(), conventions)


def _dates(cells: Runs, calendar: Calendar, conventions: Conventions, *, inferred: bool = False) -> Runs:
    _check_all(cells, calendar.found, "a date", conventions, inferred=inferred)
    return calendar.values()


def _whole_days(cells: Runs, values: Runs, conventions: Conventions) -> Runs:
    if (row := values.first(lambda run: run.cast(pl.Date).cast(run.dtype) != run)) is not None:
        raise conventions.refusal(cells, row, "which has a time of day where a date is expected. Remove the time.")
    return values.cast(pl.Date)


def _check_all(cells: Runs, found: Runs, noun: str, conventions: Conventions, *, inferred: bool) -> None:
    if found.count() == cells.count():
        return
    row = cells.first(lambda run, values: run.is_not_null() & values.is_null(), found) or 0
    remedy = f"Correct it, or give {option('missing', cells[row][:60])} if it means a missing value"
    fault = f"which is not {noun}, unlike most of its cells. {remedy}{_or_factor(cells)}."
    raise conventions.refusal(cells, row, fault if inferred else f"which is not {noun}. {remedy}.")


def _or_factor(cells: Runs) -> str:
    name = cells.name if re.fullmatch(r"[^\W\d][\w.]*", cells.name) else f"`{cells.name}`"
    return f", or write factor({name}) if the column holds labels"
