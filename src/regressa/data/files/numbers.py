"""Numbers as people and spreadsheets spell them."""

import polars as pl

from regressa.data.files.conventions import Conventions, first_row, number_pattern
from regressa.data.files.file import option

_CURRENCY = "(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF)"
_SYMBOL = f"{_CURRENCY}|%"
_NUMERAL = "[.,]?[0-9][0-9.,'\u2019 \u00a0\u202f\u2009]*(?:[eE][-+]?[0-9]+)?"
_SIGN = "[-+\u2212\u2013]"
_SPACES = "[ \u00a0\u202f\u2009]"
_DRESSED = f"^(?:{_CURRENCY}|{_SIGN}|[(]|{_SPACES})*{_NUMERAL}(?:{_SYMBOL}|[-)]|{_SPACES})*$"
_POINTED, _COMMAED = (f"^{number_pattern(mark)}$" for mark in ".,")
_FEWEST_MEASUREMENTS = 10


class Numerals:
    """The cells of a column, each tried as a number."""

    def __init__(self, cells: pl.Series, conventions: Conventions) -> None:
        self._cells = cells
        self._conventions = conventions
        self._bare = cells
        self._plain = cells.cast(pl.Float64, strict=False)
        self._with_point = self._plain
        self._with_comma: pl.Series | None = None
        others = cells.filter(self._plain.is_null())
        self._dressed = others.count() > 0 and bool(others.str.contains(_DRESSED).any())
        if self._dressed:
            self._bare = _undressed(cells)
            self._with_point = _parsed(self._bare, _POINTED, ".").fill_null(self._plain)
        if self._dressed or (not conventions.point_is_decimal and self._plain.count()):
            self._with_comma = _parsed(self._bare, _COMMAED, ",")

    @property
    def found(self) -> pl.Series:
        """Which cells are numbers by some reading."""
        found = self._with_point.is_not_null()
        return found if self._with_comma is None else found | self._with_comma.is_not_null()

    @property
    def has_symbols(self) -> bool:
        """Whether any cell carries a currency or a percent sign."""
        return self._dressed and bool(self._cells.str.contains(_SYMBOL).any())

    def values(self) -> pl.Series:
        """The numbers, as integers if all are written so. An ambiguous one is refused."""
        integers = self._cells.cast(pl.Int64, strict=False)
        if integers.count() == self._cells.count() > 0:
            return integers
        values = self._with_point if self._with_comma is None else self._settled(self._with_comma)
        return self._scaled(values) if self.has_symbols else values

    def _settled(self, with_comma: pl.Series) -> pl.Series:
        """Each number by its only reading, or by the decimal mark that the option, the column or the file shows."""
        with_point, conventions = self._with_point, self._conventions
        values = with_point.fill_null(with_comma)
        twofold = (with_point != with_comma).fill_null(False)
        shows_point = (with_point.is_finite() & with_comma.is_null()).any()
        shows_comma = (with_comma.is_not_null() & with_point.is_null()).any()
        for mark, is_decimal in ((".", conventions.point_is_decimal), (",", conventions.comma_is_decimal)):
            open_cells = twofold & self._bare.str.contains(mark, literal=True)
            if (row := first_row(open_cells)) is None:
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
                values = with_comma.zip_with(open_cells, values)
        return values

    def _scaled(self, values: pl.Series) -> pl.Series:
        """Percentages as fractions, as a spreadsheet stores them, provided that the column has one unit."""
        symbols = self._cells.str.extract(f"({_SYMBOL})")
        symbol = symbols.drop_nulls()[0]
        odd = symbols.ne_missing(symbol) & (values.is_finite() & (values != 0)) if symbol == "%" else symbols != symbol
        if (row := first_row(odd)) is not None:
            raise self._conventions.refusal(
                self._cells, row, f"where other cells are in {symbol}. Write the whole column in one unit."
            )
        return values / 100 if symbol == "%" else values


def comma_decimals(cells: pl.Series) -> pl.Series | None:
    """The numbers, if every cell is plainly one with a decimal comma. This is many times faster than `Numerals`."""
    if cells.str.contains(".", literal=True).any() or not cells.str.contains(",", literal=True).any():
        return None
    values = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return values if values.count() == cells.count() else None


def may_be_numbers(cells: pl.Series) -> bool:
    """Whether any cell begins as a number could."""
    return bool(cells.str.contains(f"^(?:[^A-Za-z]|{_CURRENCY})").any())


def common_unit(cells: pl.Series) -> str | None:
    """The unit that most cells write after a measurement (72.5 kg). A few whole values (36 months) are labels."""
    filled = cells.drop_nulls()
    measured = filled.filter(filled.str.contains(f"^{_SIGN}?{_NUMERAL}[^-+0-9.,][^0-9]{{0,8}}[23]?$"))
    if 2 * len(measured) <= len(filled):
        return None
    units = measured.str.replace(f"^{_SIGN}?{_NUMERAL}", "")
    varied = measured.n_unique() >= _FEWEST_MEASUREMENTS or measured.str.contains("[0-9][.,][0-9]").any()
    alike = units.n_unique() == 1 or units.is_in(["k", "K", "m", "M", "bn"]).all()
    return units[0] if varied and alike else None


def _undressed(cells: pl.Series) -> pl.Series:
    """The cells without symbols, with ASCII signs and spaces, and with an accountant's (12) or 12- as -12."""
    bare = cells.str.replace_many(["\u2212", "\u2013", "\u00a0", "\u202f", "\u2009"], ["-", "-", " ", " ", " "])
    if not bare.str.contains("[^-+0-9.,eE]|-$").any():
        return bare
    bare = bare.str.replace(f" *(?:{_SYMBOL}) *", "")
    return bare.str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")


def _parsed(bare: pl.Series, pattern: str, decimal: str) -> pl.Series:
    """The cells that match `pattern` as numbers; null elsewhere."""
    grouping = ["." if decimal == "," else ",", " ", "'", "\u2019"]
    digits = bare.str.replace_many([decimal, *grouping], [".", "", "", "", ""])
    return digits.cast(pl.Float64, strict=False).set(~bare.str.contains(pattern).fill_null(False), None)
