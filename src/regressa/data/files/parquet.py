"""Reading Parquet, whose columns keep their own types unless another kind is asked for."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import polars as pl

from regressa.data.files.cells import kind_of, typed, without_missing
from regressa.data.files.conventions import Conventions
from regressa.data.files.file import File
from regressa.data.runs import Columns, Run, Runs, Shelf
from regressa.data.spill import chunk_bytes, each_chunk
from regressa.errors import DataError


class ParquetTable:
    """A Parquet file."""

    def __init__(self, path: Path, file: File) -> None:
        self.path = path
        self._file = file
        self.conventions = Conventions.of(path, file, head=[])
        self._scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        schema = self._scan.collect_schema()
        self.has_text = any(kind_of(dtype) == "text" for dtype in schema.values())
        # pandas stores an unnamed index, its row names, as __index_level_0__.
        self.names: Sequence[str | None] = [
            None if name.startswith("__index_level_") else name.strip() or None for name in schema
        ]

    def read(self, kinds: Mapping[int, str | None], shelf: Shelf) -> Columns:
        """The columns at these positions, each as its kind."""
        rows, places, cells = self._scan.select(pl.len()).collect().item(), list(kinds), chunk_bytes() // 8
        # Chunks are long and narrow, because a row group that two of them share is decoded for each.
        length = max(min(rows, cells), 1)
        width = cells // length

        def decode(group: list[int], start: int) -> dict[int, Run]:
            frame = self._scan.select(pl.nth(place) for place in group).slice(start, length).collect()
            named = {place: column.alias(str(self.names[place])) for place, column in zip(group, frame, strict=True)}
            return {
                place: shelf.keep(self._cleaned(column, kinds[place]), final=kinds[place] != "verbatim")
                for place, column in named.items()
            }

        columns = {place: Runs(str(self.names[place]), [], shelf) for place in places}
        groups = [places[first : first + width] for first in range(0, len(places), width)]
        jobs = [partial(decode, group, start) for start in range(0, max(rows, 1), length) for group in groups]
        for chunk in each_chunk(jobs):
            for place, run in chunk.items():
                columns[place].parts.append(run)
        return Columns({column.name: self._as(column, kinds[place]) for place, column in columns.items()}, rows)

    def _cleaned(self, column: pl.Series, kind: str | None) -> pl.Series:
        if kind == "verbatim":
            return column
        if column.dtype.base_type().__name__ == "Extension":
            raise DataError(f"Column '{column.name}' of '{self.path}' has a type of another library. Save it as text.")
        if column.dtype.is_decimal() and kind in (None, "number"):
            column = column.cast(pl.Float64)
        if column.dtype.is_numeric():
            column = without_missing(column, self._file)
        elif self._file.missing and kind_of(column.dtype) == "text":
            column = column.set(column.cast(pl.String).is_in(list(self._file.missing)).fill_null(False), None)
        return column

    def _as(self, column: Runs, kind: str | None) -> Runs:
        if kind in (None, "labels", "verbatim", kind_of(column.dtype)):
            return column
        if column.dtype in (pl.Duration, pl.Time) and kind == "number":
            return column  # these count seconds
        if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):
            raise DataError(f"Column '{column.name}' of '{self.path}' holds {column.dtype} values, not {kind} values.")
        return typed(column.cast(pl.String), kind, self.conventions)
