"""Reading a whole delimited text file, with plain numbers parsed by Polars as it reads."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from regressa.data.files.cells import typed, without_missing
from regressa.data.files.content import content_of
from regressa.data.files.conventions import Conventions
from regressa.data.files.file import File
from regressa.data.files.layout import detect_layout
from regressa.data.files.rows import RegularRows, regular_rows

_INTEGERS = re.compile(r"(?:[-+]?[0-9]+\n)+")
_DECIMALS = re.compile(r"(?:(?:[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|NaN|nan)\n)+")

Types = Mapping[int, type[pl.DataType]]


class DelimitedTable:
    """A CSV, TSV or other delimited text file."""

    def __init__(self, path: Path, file: File) -> None:
        self.path = path
        self._file = file
        self._layout = detect_layout(path, file)
        self.names: Sequence[str | None] = self._layout.names

    def read(self, kinds: Mapping[int, str | None]) -> pl.DataFrame:
        """The columns at these positions, each as its kind."""
        rows = regular_rows(content_of(self.path, self._file.encoding), self._layout, self.path)
        if not kinds or not rows.filled.any():
            return pl.DataFrame(schema=[str(self.names[place]) for place in kinds], height=int(rows.filled.sum()))
        conventions = Conventions.of(self.path, self._file, self._layout.head, self._layout.separator)
        guesses = {place: self._guess(place, kind, conventions) for place, kind in kinds.items() if kind != "verbatim"}
        columns = self._read_guessed(rows, guesses)
        columns |= self._collect(rows, {place: pl.String for place in kinds if place not in guesses}, missing=[""])
        for place, kind in kinds.items():
            column = columns[place].alias(str(self.names[place]))
            is_text = column.dtype == pl.String
            columns[place] = typed(column, kind, conventions) if is_text else without_missing(column, self._file)
        return pl.DataFrame([columns[place] for place in kinds])

    def _guess(self, place: int, kind: str | None, conventions: Conventions) -> type[pl.DataType]:
        """The type to read a column as: a number where the head holds nothing else, and no rule could overturn it."""
        missing = self._file.missing_cells
        cells = [row[place] for row in self._layout.head if place < len(row) and row[place] not in missing]
        if kind not in (None, "number", "labels") or not cells or conventions.is_formatted_date(cells[0]):
            return pl.String
        text = "\n".join(cells) + "\n"
        if _INTEGERS.fullmatch(text):
            return pl.Int64
        if conventions.point_is_decimal and kind != "labels" and _DECIMALS.fullmatch(text):
            return pl.Float64
        return pl.String

    def _read_guessed(self, rows: RegularRows, guesses: Types) -> dict[int, pl.Series]:
        """The columns as guessed, or as text where a later cell belies the guess."""
        missing = self._file.missing_cells
        try:
            return self._collect(rows, guesses, missing)
        except pl.exceptions.ComputeError:
            columns = self._collect(rows, guesses, missing, lenient=True)
        doubtful = [place for place, column in columns.items() if column.dtype != pl.String and column.has_nulls()]
        return columns | self._collect(rows, dict.fromkeys(doubtful, pl.String), missing)

    def _collect(
        self, rows: RegularRows, types: Types, missing: list[str], *, lenient: bool = False
    ) -> dict[int, pl.Series]:
        """Some columns by position. If `lenient`, a cell that is not of its column's type is null."""
        if not types:
            return {}
        scan = pl.scan_csv(
            rows.content,
            has_header=False,
            separator=self._layout.separator,
            skip_lines=rows.skip_lines,
            schema={str(place): types.get(place, pl.String) for place in range(rows.width)},
            null_values=missing,
            ignore_errors=lenient,
            truncate_ragged_lines=True,
            glob=False,
        )
        frame = scan.select(map(str, types)).collect()
        if not rows.filled.all():
            frame = frame.filter(rows.filled[: frame.height])
        return dict(zip(types, frame.get_columns(), strict=True))
