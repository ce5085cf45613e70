"""An input on its way to an output: its columns as they came, and as a model reads them, a window at a time."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import polars as pl

from regressa.data.files import File, shelve_whole
from regressa.data.output import polars_frame
from regressa.data.runs import Columns, Runs, Shelf
from regressa.data.source import Source
from regressa.data.spill import chunk_bytes, each_chunk
from regressa.data.streams import Stream, lazy_chunks
from regressa.data.table import Table, Window
from regressa.data.wanted import Wanted, shelved_table


class Passage:
    def __init__(self, source: Source, shelf: Shelf, *, typed: bool) -> None:
        self._source, self._shelf = source, shelf
        self._tables: dict[Any, Table] = {}
        data = source.data
        # A second run of a query may give other rows, and a stream has no second run.
        self._once = isinstance(data, pl.LazyFrame | Stream)
        if isinstance(data, File):
            self._columns = shelve_whole(data, shelf, typed=typed)
        elif self._once:
            chunks = map(pl.DataFrame, data.chunks()) if isinstance(data, Stream) else lazy_chunks(data)
            self._columns = _shelved(chunks, shelf)
        else:
            self._columns = _shelved([polars_frame(source, source.read({}).rows)], Shelf())
        self.rows = self._columns.rows

    def read(self, wanted: Wanted) -> Table:
        """Columns of all the rows, since the rules that give them a kind hold over them all."""
        if (key := tuple(wanted.items())) not in self._tables:
            table = (
                shelved_table(self._columns, wanted, self._shelf)
                if self._once
                else self._source.read(wanted, local=True)
            )
            self._tables[key] = table
        return self._tables[key]

    def windows(self) -> Iterator[tuple[Window, pl.DataFrame]]:
        """At least one, each with its rows as they came."""
        length = max(chunk_bytes() // (8 * len(self._columns.by_name) + 32), 1)
        for start in range(0, max(self.rows, 1), length):
            stop = min(start + length, self.rows)
            yield Window(self._source.names, self.read, start, stop), self._columns.frame(start, stop)


def _shelved(chunks: Iterable[pl.DataFrame], shelf: Shelf) -> Columns:
    def put_away(chunk: pl.DataFrame) -> tuple[dict[str, Any], int]:
        return {column.name: shelf.keep(column) for column in chunk}, chunk.height

    kept = each_chunk(partial(put_away, chunk) for chunk in chunks)
    columns = {name: Runs(name, [runs[name] for runs, _ in kept], shelf) for name in kept[0][0]}
    return Columns(columns, sum(rows for _, rows in kept))
