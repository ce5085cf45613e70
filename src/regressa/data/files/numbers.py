"""Numbers as people and spreadsheets spell them."""

from functools import partial

import polars as pl

from regressa.data.files.conventions import Conventions, number_pattern
from regressa.data.files.file import option
from regressa.data.runs import Runs

_CURRENCY = "(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF)"
_SYMBOL = f"{_CURRENCY}|%"
_NUMERAL = "[.,]?[0-9][0-9.,'\u2019 \u00a0\u202f\u2009]*(?:[eE][-+]?[0-9]+)?"
_SIGN = "[-+\u2212\u2013]"
_SPACES = "[ \u00a0\u202f\u2009]"
_DRESSED = f"^(?:{_CURRENCY}|{_SIGN}|[(]|{_SPACES})*{_NUMERAL}(?:{_SYMBOL}|[-)\u2013]|{_SPACES})*$"
_POINTED, _COMMAED = (f"^{number_pattern(mark)}$" for mark in ".,")
_FEWEST_MEASUREMENTS = 10


class Numerals:
    """The cells of a column, each tried as a number."""

    def __init__(self, cells: Runs, conventions: Conventions) -> None:
        self._cells = cells
        self._conventions = conventions
        self._bare = cells
        self._with_point = plain = cells.map(lambda run: run.cast(pl.Float64, strict=False))
        self._with_comma: Runs | None = None
        self._dressed = plain.count() < cells.count() and cells.any(
            lambda run, values: run.filter(values.is_null()).str.contains(_DRESSED), plain
        )
        if self._dressed:
            self._bare = cells.map(_undressed)
            self._with_point = self._bare.map(lambda run, values: _parsed(run, _POINTED, ".").fill_null(values), plain)
        if self._dressed or (not conventions.point_is_decimal and plain.count()):
            self._with_comma = self._bare.map(lambda run: _parsed(run, _COMMAED, ","))
        self.found = self._with_point
        """Null where a cell is a number by no reading."""
        if self._with_comma is not None:
            self.found = self._with_point.map(pl.Series.fill_null, self._with_comma)

    @property
    def has_symbols(self) -> bool:
        """Whether any cell carries a currency or a percent sign."""
        return self._dressed and self._cells.any(lambda run: run.str.contains(_SYMBOL))

    def values(self) -> Runs:
        """The numbers, as integers if all are written so. An ambiguous one is refused."""
        if self._cells.count() and (integers := self._cells.attempt(lambda run: _all_as(run, pl.Int64))) is not None:
            return integers
        values = self.found if self._with_comma is None else self._settled(self._with_comma)
        return self._scaled(values) if self.has_symbols else values

    def _settled(self, with_comma: Runs) -> Runs:
        """Each number by its only reading, or by the decimal mark that the option, the column or the file shows."""
        with_point, conventions, values = self._with_point, self._conventions, self.found
        shows_point = with_point.any(lambda point, comma: point.is_finite() & comma.is_null(), with_comma)
        shows_comma = with_point.any(lambda point, comma: comma.is_not_null() & point.is_null(), with_comma)
        for mark, is_decimal in ((".", conventions.point_is_decimal), (",", conventions.comma_is_decimal)):
            open_cells = self._bare.map(partial(_twofold, mark), with_point, with_comma)
            if (row := open_cells.first(lambda mask: mask)) is None:
                continue
            if conventions.file.decimal is None and (shows_point or shows_comma):
                is_decimal = None if shows_point and shows_comma else shows_point == (mark == ".")
            if is_decimal is None:
                raise conventions.refusal(
                    self._cells,
                    row,
                    f"which is {with_point[row]:g} with {option('decimal', '.')} and {with_comma[row]:g} with "
                    f"{option('decimal', ',')}. Give the one that is meant.",
                )
            if is_decimal == (mark == ","):
                values = with_comma.map(pl.Series.zip_with, open_cells, values)
        return values

    def _scaled(self, values: Runs) -> Runs:
        """Percentages as fractions, as a spreadsheet stores them, provided that the column has one unit."""
        symbols = self._cells.map(lambda run: run.str.extract(f"({_SYMBOL})"))
        symbol = symbols.first_filled()

        def odd(own: pl.Series, numbers: pl.Series) -> pl.Series:
            return own.ne_missing(symbol) & (numbers.is_finite() & (numbers != 0)) if symbol == "%" else own != symbol

        if (row := symbols.first(odd, values)) is not None:
            raise self._conventions.refusal(
                self._cells, row, f"where other cells are in {symbol}. Write the whole column in one unit."
            )
        return values.map(_hundredths) if symbol == "%" else values


def comma_decimals(cells: Runs) -> Runs | None:
    """The numbers, if every cell is plainly one with a decimal comma. This is many times faster than `Numerals`."""

    def plainly(run: pl.Series) -> pl.Series | None:
        pointed = run.str.contains(".", literal=True).any()
        return None if pointed else _all_as(run.str.replace(",", ".", literal=True), pl.Float64)

    return cells.attempt(plainly) if cells.any(lambda run: run.str.contains(",", literal=True)) else None


def may_be_numbers(cells: pl.Series) -> bool:
    """Whether any cell begins as a number could."""
    return bool(cells.str.contains(f"^(?:[^A-Za-z]|{_CURRENCY})").any())


def common_unit(cells: Runs) -> str | None:
    """The unit that most cells write after a measurement (72.5 kg). A few whole values (36 months) are labels."""
    measured = cells.map(lambda run: run.filter(run.str.contains(f"^{_SIGN}?{_NUMERAL}[^-+0-9.,][^0-9]{{0,8}}[23]?$")))
    if 2 * len(measured) <= cells.count():
        return None
    units = measured.map(lambda run: run.str.replace(f"^{_SIGN}?{_NUMERAL}", ""))
    unit, some = units[0], {cell for run in measured for cell in run.unique().head(_FEWEST_MEASUREMENTS)}
    varied = len(some) >= _FEWEST_MEASUREMENTS or measured.any(lambda run: run.str.contains("[0-9][.,][0-9]"))
    unlike = units.any(lambda run: run != unit) and units.any(lambda run: ~run.is_in(["k", "K", "m", "M", "bn"]))
    return unit if varied and not unlike else None


def _all_as(cells: pl.Series, dtype: type[pl.DataType]) -> pl.Series | None:
    values = cells.cast(dtype, strict=False)
    return values if values.count() == cells.count() else None


def _twofold(mark: str, bare: pl.Series, with_point: pl.Series, with_comma: pl.Series) -> pl.Series:
    """Which cells have this mark, and two readings."""
    return (with_point != with_comma).fill_null(False) & bare.str.contains(mark, literal=True)


def _hundredths(values: pl.Series) -> pl.Series:
    # Polars multiplies a long column by 0.01 but divides a single value, which may differ in the last bit.
    return pl.Series(values.to_numpy() / 100, nan_to_null=True)


def _undressed(cells: pl.Series) -> pl.Series:
    """The cells without symbols, with ASCII signs and spaces, and with an accountant's (12) or 12- as -12."""
    bare = cells.str.replace_many(["\u2212", "\u2013", "\u00a0", "\u202f", "\u2009"], ["-", "-", " ", " ", " "])
    if not bare.str.contains("[^-+0-9.,eE]|-$").any():
        return bare
    bare = bare.str.replace(f" *(?:{_SYMBOL}) *", "")
    bare = bare.str.replace("([0-9][.,])--?$", "${1}00")  # a price of 5,- has no cents, and is not negative
    return bare.str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")


def _parsed(bare: pl.Series, pattern: str, decimal: str) -> pl.Series:
    """The cells that match `pattern` as numbers; null elsewhere."""
    grouping = ["." if decimal == "," else ",", " ", "'", "\u2019"]
    digits = bare.str.replace_many([decimal, *grouping], [".", "", "", "", ""])
    return digits.cast(pl.Float64, strict=False).set(~bare.str.contains(pattern).fill_null(False), None)
