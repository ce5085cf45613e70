"""Reading a delimited text file a chunk at a time, with plain numbers parsed by Polars as it reads."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

import polars as pl

from regressa.data.files.cells import typed, without_missing
from regressa.data.files.conventions import Conventions
from regressa.data.files.file import File
from regressa.data.files.layout import detect_layout
from regressa.data.files.rows import IrregularError, RegularRows, rows_in_place, tidied_rows
from regressa.data.runs import Columns, Run, Runs, Shelf
from regressa.data.spill import each_chunk

_INTEGERS = re.compile(r"(?:[-+]?[0-9]+\n)+")
_DECIMALS = re.compile(r"(?:(?:[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|NaN|nan)\n)+")

Types = Mapping[int, type[pl.DataType]]


class DelimitedTable:
    """A CSV, TSV or other delimited text file."""

    has_text = True

    def __init__(self, path: Path, file: File) -> None:
        self.path = path
        self._file = file
        self._layout = detect_layout(path, file)
        self.names: Sequence[str | None] = self._layout.names

    @cached_property
    def conventions(self) -> Conventions:
        return Conventions.of(self.path, self._file, self._layout.head, self._layout.separator)

    def read(self, kinds: Mapping[int, str | None], shelf: Shelf) -> Columns:
        """The columns at these positions, each as its kind."""
        conventions = self.conventions
        guesses = {place: self._guess(place, kind, conventions) for place, kind in kinds.items() if kind != "verbatim"}
        verbatim = [place for place in kinds if place not in guesses]
        where, chunks = (self.path, self._file.encoding, self._layout), rows_in_place
        try:
            runs, rows = self._parse(chunks(*where), guesses, verbatim, shelf)
        except IrregularError:
            chunks = tidied_rows
            runs, rows = self._parse(chunks(*where), guesses, verbatim, shelf)
        # The rules need the text of every cell, and the chunks that bore out the guess have kept only numbers.
        if belied := [place for place in guesses if len({run.dtype for run in runs[place]}) > 1]:
            runs |= self._parse(chunks(*where), dict.fromkeys(belied, pl.String), [], shelf)[0]
        columns = {}
        for place, kind in kinds.items():
            name = str(self.names[place])
            column = Runs(name, runs[place] or [shelf.keep(pl.Series(dtype=pl.Null))], shelf)
            columns[name] = typed(column, kind, conventions) if column.dtype == pl.String else column
        return Columns(columns, rows)

    def _parse(
        self, chunks: Iterable[RegularRows], guesses: Types, verbatim: list[int], shelf: Shelf
    ) -> tuple[dict[int, list[Run]], int]:
        def parse(rows: RegularRows) -> tuple[dict[int, Run], int]:
            columns = self._read_guessed(rows, guesses)
            columns |= self._collect(rows, dict.fromkeys(verbatim, pl.String), missing=[""])
            return {place: put_away(column) for place, column in columns.items()}, int(rows.filled.sum())

        def put_away(column: pl.Series) -> Run:
            return shelf.keep(column if column.dtype == pl.String else without_missing(column, self._file), final=True)

        parsed = each_chunk(partial(parse, rows) for rows in chunks if rows.filled.any())
        runs = {place: [chunk[place] for chunk, _ in parsed] for place in (*guesses, *verbatim)}
        return runs, sum(count for _, count in parsed)

    def _guess(self, place: int, kind: str | None, conventions: Conventions) -> type[pl.DataType]:
        """The type to read a column as: a number where the head holds nothing else, and no rule could overturn it."""
        cells = [row[place] for row in self._layout.head if place < len(row)]
        if not (missing := set(self._file.missing_cells)).isdisjoint(cells):
            cells = [cell for cell in cells if cell not in missing]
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
        frame = scan.select(map(str, types)).collect().slice(rows.leading)
        if not rows.filled.all():
            frame = frame.filter(rows.filled[: frame.height])
        return dict(zip(types, frame.get_columns(), strict=True))
