"""Deciding what a column of text cells holds, and converting it."""

import re

import polars as pl

from regressa.data.files.conventions import Conventions, first_row
from regressa.data.files.dates import Calendar, may_be_dates
from regressa.data.files.file import File, option
from regressa.data.files.numbers import Numerals, comma_decimals, common_unit, may_be_numbers
from regressa.errors import DataError

# Stand-ins for a missing value, or for one beyond a limit (<0.5), are no evidence that a column is text.
_STAND_IN = "^(?:(?i-u:n[/.]?a[.]?|null|missing)|[-\u2013\u2014.?*]+|#[A-Z/0]+[!?]?|[<>]=? ?[0-9.,]+)$"
_EXACT_INTEGERS = 2.0**53


def kind_of(dtype: pl.DataType) -> str:
    """The kind of value that a type holds; the type's own name if it is none of the kinds."""
    if dtype.is_numeric():
        return "number"
    kinds = {pl.Boolean: "boolean", pl.Date: "date", pl.Datetime: "timestamp"}
    return "text" if dtype in (pl.String, pl.Categorical, pl.Enum) else kinds.get(dtype.base_type(), str(dtype))


def typed(cells: pl.Series, kind: str | None, conventions: Conventions) -> pl.Series:
    """A column of text as its kind, or as most of its cells suggest if that is None."""
    if kind == "verbatim":
        return cells
    if conventions.comma_is_decimal and kind in (None, "number") and (values := comma_decimals(cells)) is not None:
        return without_missing(values, conventions.file)
    if kind in (None, "labels", "text") and _is_plain_text(cells, conventions.file):
        return cells
    cells = without_missing(_tidied(cells), conventions.file)
    match kind:
        case None:
            return _inferred(cells, conventions)
        case "labels":
            return _labels(cells, conventions)
        case "number":
            return _numbers(cells, Numerals(cells, conventions), conventions)
        case "boolean":
            return _booleans(cells, conventions)
        case "date":
            return _whole_days(cells, _dates(cells, Calendar(cells, conventions), conventions), conventions)
        case "timestamp":
            return _dates(cells, Calendar(cells, conventions), conventions).cast(pl.Datetime("us"))
    return cells


def without_missing(column: pl.Series, file: File) -> pl.Series:
    """The column with null for the cells that mean missing. Among numbers, that is NaN too, and -999.0 for -999."""
    if column.dtype == pl.String:
        return _nulled(column, column.is_in(file.missing_cells))
    if column.dtype.is_float():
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
    return cells.str.normalize("NFC") if (cells.str.len_bytes() != cells.str.len_chars()).any() else cells


def _nulled(column: pl.Series, mask: pl.Series) -> pl.Series:
    return column.set(mask.fill_null(False), None) if mask.any() else column


def _is_plain_text(cells: pl.Series, file: File) -> bool:
    """Whether no rule could change a cell. A factor's few levels show this much faster than its many rows."""
    if file.date_format or not any(cell[:1].isalpha() for cell in cells.head(20).to_list() if cell):
        return False
    levels = cells.unique().drop_nulls()
    if not levels.equals(without_missing(_tidied(levels), file)) or _is_boolean(levels):
        return False
    return not (levels.str.contains("[0-9]").any() and (may_be_numbers(levels) or may_be_dates(levels)))


def _inferred(cells: pl.Series, conventions: Conventions) -> pl.Series:
    if not cells.count():
        return cells.cast(pl.Float64)
    if _is_boolean(cells):
        return _booleans(cells, conventions)
    if not cells.str.contains("[0-9]").any():
        return cells
    if conventions.is_formatted_date(cells.drop_nulls()[0]) and _are_most(
        (calendar := Calendar(cells, conventions)).found, cells
    ):
        return _dates(cells, calendar, conventions, inferred=True)
    if _are_most((numerals := Numerals(cells, conventions)).found, cells):
        return _numbers(cells, numerals, conventions, inferred=True)
    if _are_most((calendar := Calendar(cells, conventions)).found, cells):
        return _dates(cells, calendar, conventions, inferred=True)
    if unit := common_unit(cells):
        fault = f"a number with a unit. Write plain numbers, without '{unit}'{_or_factor(cells)}."
        raise conventions.refusal(cells, first_row(cells.str.ends_with(unit)) or 0, fault)
    return cells


def _are_most(found: pl.Series, cells: pl.Series) -> bool:
    count = int(found.sum())
    return 2 * count > cells.count() or (count > 0 and 2 * count > (~cells.str.contains(_STAND_IN)).sum())


def _labels(cells: pl.Series, conventions: Conventions) -> pl.Series:
    if _is_boolean(cells):
        return _booleans(cells, conventions)
    numerals = Numerals(cells, conventions)
    if numerals.found.sum() < cells.count() or numerals.has_symbols:
        return cells
    try:
        values = without_missing(numerals.values(), conventions.file)
    except DataError:  # Labels need only be told apart, which their text does.
        return cells
    rounded = values.dtype.is_float() and (values.abs() >= _EXACT_INTEGERS).any()
    return cells if rounded else values


def _is_boolean(cells: pl.Series) -> bool:
    filled = cells.drop_nulls()
    words = ["true", "false"]
    return len(filled) > 0 and filled[0].lower() in words and filled.str.to_lowercase().is_in(words).all()


def _booleans(cells: pl.Series, conventions: Conventions) -> pl.Series:
    lower = cells.str.to_lowercase()
    _check_all(cells, lower.is_in(["true", "false"]), "true or false", conventions, inferred=False)
    return lower == "true"


def _numbers(cells: pl.Series, numerals: Numerals, conventions: Conventions, *, inferred: bool = False) -> pl.Series:
    _check_all(cells, numerals.found, "a number", conventions, inferred=inferred)
    return without_missing(numerals.values(), conventions.file)


def _dates(cells: pl.Series, calendar: Calendar, conventions: Conventions, *, inferred: bool = False) -> pl.Series:
    _check_all(cells, calendar.found, "a date", conventions, inferred=inferred)
    return calendar.values()


def _whole_days(cells: pl.Series, values: pl.Series, conventions: Conventions) -> pl.Series:
    days = values.cast(pl.Date)
    if (row := first_row(days.cast(values.dtype) != values)) is not None:
        raise conventions.refusal(cells, row, "which has a time of day where a date is expected. Remove the time.")
    return days


def _check_all(cells: pl.Series, found: pl.Series, noun: str, conventions: Conventions, *, inferred: bool) -> None:
    row = first_row(cells.is_not_null() & ~found)
    if row is None:
        return
    remedy = f"Correct it, or give {option('missing', cells[row][:60])} if it means a missing value"
    fault = f"which is not {noun}, unlike most of its cells. {remedy}{_or_factor(cells)}."
    raise conventions.refusal(cells, row, fault if inferred else f"which is not {noun}. {remedy}.")


def _or_factor(cells: pl.Series) -> str:
    name = cells.name if re.fullmatch(r"[^\W\d][\w.]*", cells.name) else f"`{cells.name}`"
    return f", or write factor({name}) if the column holds labels"
