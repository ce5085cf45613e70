"""Reading a sheet of a workbook. Its cells become text without loss, and follow the rules of text files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import fastexcel
import polars as pl

from regressa.data.files.cells import typed
from regressa.data.files.conventions import Conventions
from regressa.data.files.file import File, option
from regressa.data.files.header import HEAD_ROWS, Rows, find_header, holds_values, name_columns
from regressa.data.runs import Columns, Runs, Shelf
from regressa.errors import DataError, listing

_STORED_TIME = r"^[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?$"


class SheetTable:
    """One sheet of an Excel or OpenDocument workbook."""

    has_text = True

    def __init__(self, path: Path, file: File) -> None:
        self.path = path
        self._file = file
        self._book = fastexcel.read_excel(path.read_bytes())
        self._sheet, self._text = self._choose_sheet()
        start = file.skip or 0
        rows = _head(self._text, start)
        if not any(map(any, rows)):
            raise DataError(f"Sheet '{self._sheet}' of '{path}' is empty{' below the skipped rows' * bool(start)}.")
        top = find_header(rows) if file.skip is None else next(index for index, row in enumerate(rows) if any(row))
        self._start = start + top + 1
        self.names: Sequence[str | None] = name_columns(rows[top], rows[top + 1 :])
        # A stored number always has a point, so it says nothing about the decimal mark of numbers typed as text.
        self.conventions = Conventions.of(path, file, [[cell for cell in row if "," in cell] for row in rows])

    def read(self, kinds: Mapping[int, str | None], shelf: Shelf) -> Columns:
        """The columns at these positions, each as its kind."""
        kept = self._data_rows()
        if not kinds:
            return Columns({}, len(kept))
        numbers = self._load(self._sheet, "float")[kept]
        # Read as a boolean, a stored number has a value and text has none, even text that looks like a number.
        stored = self._load(self._sheet, "boolean")[kept]
        text = self._text[kept]
        columns = []
        for place, kind in kinds.items():
            cells = text.to_series(place).alias(str(self.names[place]))
            is_number = stored.to_series(place).is_not_null() & cells.cast(pl.Float64, strict=False).is_not_null()
            columns.append(self._as(cells, numbers.to_series(place).set(~is_number, None), kind))
        return Columns({column.name: Runs.of(column, shelf) for column in columns}, len(kept))

    def _as(self, cells: pl.Series, numbers: pl.Series, kind: str | None) -> pl.Series:
        """A column from the text of its cells and the values of those that are stored as numbers."""
        # fastexcel rounds a number when it writes it as text.
        digits = numbers.cast(pl.String).str.strip_suffix(".0")
        cells = digits.fill_null(cells).alias(cells.name)
        times = cells.filter(cells.str.contains(_STORED_TIME))
        if len(times) and times.str.ends_with(" 00:00:00").all():
            cells = cells.str.strip_suffix(" 00:00:00")
        if kind == "verbatim":
            native = cells.count() in (numbers.count(), len(times)) or cells.is_in(["true", "false"]).all()
            return typed(Runs.of(cells), None, Conventions(self.path, File(self.path))).whole() if native else cells
        # A stored 1.234 is not ambiguous, and a fourth decimal says so.
        plain = digits.str.replace(r"(\.[0-9]{3})$", "${1}0").fill_null(cells).alias(cells.name)
        column = typed(Runs.of(plain), kind, self.conventions)
        return (typed(Runs.of(cells), "text", self.conventions) if column.dtype == pl.String else column).whole()

    def _data_rows(self) -> pl.Series:
        """The indices of the rows of data. With one column, a blank row above the last is a missing value."""
        filled = self._text.select(pl.any_horizontal(pl.all().str.strip_chars() != "")).to_series().arg_true()
        filled = filled.filter(filled >= self._start)
        if len(filled) and sum(name is not None for name in self.names) == 1:
            return pl.int_range(self._start, filled[-1] + 1, eager=True)
        return filled

    def _choose_sheet(self) -> tuple[str, pl.DataFrame]:
        names, wanted = self._book.sheet_names, self._file.sheet
        if wanted is not None:
            by_position = {str(position): name for position, name in enumerate(names, 1)}
            by_name = {name.strip().casefold(): name for name in names} if isinstance(wanted, str) else {}
            name = (by_position | by_name).get(str(wanted).strip().casefold())
            if name is None:
                raise DataError(f"'{self.path}' has no sheet {wanted!r}. Its sheets are: {listing(names, 20)}.")
            return name, self._load(name, "string")
        visible = [name for name in names if len(names) == 1 or self._is_visible(name)]
        filled = {name: text for name in visible if (text := self._load(name, "string")).width}
        if not filled:
            raise DataError(f"'{self.path}' is empty.")
        largest = max(filled, key=lambda name: filled[name].height * filled[name].width)
        if len(filled) > 1 and not _stands_out(largest, {name: _head(text) for name, text in filled.items()}):
            raise DataError(
                f"'{self.path}' has several sheets: {listing(filled, 20)}. "
                f"Choose one, as in {option('sheet', largest)}."
            )
        return largest, filled[largest]

    def _is_visible(self, sheet: str) -> bool:
        return self._book.load_sheet(sheet, n_rows=0).visible == "visible"

    def _load(self, sheet: str, dtype: Literal["string", "float", "boolean"]) -> pl.DataFrame:
        """Every cell as one type, with the sheet's first row at index 0; null where a cell has no such value."""
        return self._book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype).to_polars()


def _head(text: pl.DataFrame, start: int = 0) -> Rows:
    return [[(cell or "").strip() for cell in row] for row in text.slice(start, HEAD_ROWS).rows()]


def _stands_out(sheet: str, heads: Mapping[str, Rows]) -> bool:
    """Whether a sheet holds values, and the others only notes, under none of its names."""

    def names(rows: Rows) -> set[str]:
        return {cell.casefold() for cell in rows[find_header(rows)] if cell} if any(map(any, rows)) else set()

    others = [rows for name, rows in heads.items() if name != sheet]
    own = names(heads[sheet])
    return holds_values(heads[sheet]) and not any(holds_values(rows) or own & names(rows) for rows in others)
