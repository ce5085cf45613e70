"""Writing a table as CSV, TSV, Parquet or xlsx."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Iterable, Iterator
from contextvars import copy_context
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from regressa.data.atomic import replacing
from regressa.errors import OutputError

if TYPE_CHECKING:
    import polars as pl

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA = r"^[-=+@\t\r]"
_SIGNED_NUMBER = r"^[-+](?:[$€£]?[0-9., \u00a0\u202f]*[0-9][.,]?(?:[eE][-+]?[0-9]+)?\s?[%$€£]?|(?i:inf|infinity))\s*$"
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_575, 16_384, 32_767
_SHEET_INTEGERS = 10**15


def write_table(frame: pl.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write `frame` in the format that the ending of `path` names. The file appears whole or not at all."""
    write_chunks([frame], path)


def write_chunks(chunks: Iterable[pl.DataFrame], path: str | os.PathLike[str]) -> None:
    """As `write_table`, for a table that comes as one or more runs of rows."""
    import polars as pl

    ending = Path(path).suffix.lower()
    if ending not in (*_SEPARATORS, ".parquet", ".xlsx"):
        raise OutputError(f"Cannot tell the format of '{path}'. End its name in .csv, .tsv, .parquet or .xlsx.")
    try:
        with replacing(path) as stream:
            if ending == ".parquet":
                _write_parquet(iter(chunks), stream)
            elif ending == ".xlsx":
                _write_sheet(iter(chunks), stream, path)
            else:
                for index, chunk in enumerate(chunks):
                    _write_text(chunk, stream, _SEPARATORS[ending], header=not index)
    except pl.exceptions.PolarsError as error:
        raise OutputError(f"Cannot write '{path}': {str(error).splitlines()[0]}.") from error


def csv_text(frame: pl.DataFrame, *, header: bool = True) -> str:
    """`frame` as the text of a CSV file."""
    stream = io.BytesIO()
    _write_text(frame, stream, ",", header=header)
    return stream.getvalue().decode()


def _write_parquet(chunks: Iterator[pl.DataFrame], stream: BinaryIO) -> None:
    from polars.io.plugins import register_io_source

    first, second = next(chunks), next(chunks, None)
    if second is None:
        first.write_parquet(stream)
        return
    context, failures = copy_context(), []

    def source(*_: object) -> Iterator[pl.DataFrame]:
        # Polars runs this on a thread of its own, which lacks the caller's options, and would rewrap an error.
        yield from (first, second)
        try:
            while (chunk := context.run(next, chunks, None)) is not None:
                yield chunk
        except Exception as error:
            failures.append(error)

    register_io_source(source, schema=first.schema).sink_parquet(stream)
    if failures:
        raise failures[0]


def _flattened(frame: pl.DataFrame) -> pl.DataFrame:
    """The frame with null for NaN, and with text for the types that a cell cannot hold."""
    import polars as pl

    def flat(column: pl.Series) -> pl.Series:
        dtype = column.dtype
        if dtype.is_float():
            return column.fill_nan(None)
        if dtype.is_nested() or dtype in (pl.Binary, pl.Duration, pl.Object):
            return pl.Series(column.name, [None if cell is None else str(cell) for cell in column.to_list()], pl.String)
        return column.cast(pl.String) if dtype in (pl.Categorical, pl.Enum, pl.Null) else column

    return pl.DataFrame([flat(column) for column in frame])


def _write_text(frame: pl.DataFrame, stream: BinaryIO, separator: str, *, header: bool) -> None:
    import polars as pl

    # The names go out as a row of their own, since two of them may be the same once they are guarded.
    names = pl.DataFrame([frame.columns], orient="row")
    for part in [names] * header + [_flattened(frame)] if frame.width else ():
        guarded = part.with_columns(_guarded(pl.col(pl.String)))
        guarded.write_csv(stream, include_header=False, separator=separator, null_value="NA")


def _guarded(text: pl.Expr) -> pl.Expr:
    """The text with an apostrophe before whatever a spreadsheet would run as a formula."""
    import polars as pl

    runs = text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED_NUMBER)
    return pl.when(runs).then(text.str.replace("^", "'")).otherwise(text)


def _write_sheet(chunks: Iterator[pl.DataFrame], stream: BinaryIO, path: str | os.PathLike[str]) -> None:
    import polars as pl
    import xlsxwriter

    frame = next(chunks)
    rows = frame.height
    for chunk in chunks:
        rows += chunk.height
        frame = frame.vstack(chunk) if rows <= _SHEET_ROWS else frame
    frame = _flattened(frame)
    longest = max((len(cell or "") for column in frame if column.dtype == pl.String for cell in column), default=0)
    for count, limit, noun in (
        (rows, _SHEET_ROWS, "rows"),
        (frame.width, _SHEET_COLUMNS, "columns"),
        (longest, _CELL_CHARACTERS, "characters in a cell"),
    ):
        if count > limit:
            raise OutputError(
                f"Cannot write '{path}': a sheet holds at most {limit:,} {noun}, and the table has {count:,}. "
                "Write a .csv or .parquet file."
            )
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        patterns = {pl.Date: "yyyy-mm-dd", pl.Datetime: "yyyy-mm-dd hh:mm:ss", pl.Time: "hh:mm:ss"}
        for place, column in enumerate(frame):
            pattern = next((pattern for dtype, pattern in patterns.items() if column.dtype == dtype), "General")
            style = book.add_format({"num_format": pattern})
            sheet.set_column(place, place, max(len(pattern), min(len(column.name), 40), 10) + 2)
            sheet.write_string(0, place, column.name)
            for row, cell in enumerate(column.to_list(), 1):
                if (text := _as_sheet_text(cell)) is not None:
                    sheet.write_string(row, place, text)  # Unlike `write`, this never makes a formula or a link.
                elif cell is not None:
                    sheet.write(row, place, cell, style)
    stream.write(content.getbuffer())


def _as_sheet_text(cell: object) -> str | None:
    """The text of a cell that is text, or that a sheet could not hold exactly as a number or a date."""
    if isinstance(cell, float):
        return {math.inf: "Inf", -math.inf: "-Inf"}.get(cell)
    if isinstance(cell, date) and (cell.year < 1900 or getattr(cell, "tzinfo", None)):
        return cell.isoformat()
    return str(cell) if isinstance(cell, str) or (isinstance(cell, int) and abs(cell) >= _SHEET_INTEGERS) else None
