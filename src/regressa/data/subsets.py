"""Choices of an input's rows, to be given as data. The input is read once for all of them."""

from dataclasses import replace
from typing import Any

from regressa.arrays import Array
from regressa.data.source import Data, Source
from regressa.data.stored import Stored
from regressa.data.table import Table, Window
from regressa.data.wanted import Wanted, table_of


class Pool:
    """An input, and those of its columns that have been read."""

    def __init__(self, data: Data) -> None:
        self.source = Source(data)
        self._table = Table({}, 0)

    @property
    def rows(self) -> int:
        return self._table.rows

    def read(self, wanted: Wanted) -> Table:
        if fresh := {name: kind for name, kind in wanted.items() if name not in self._table.columns}:
            table = self.source.read(fresh, local=True)
            table.inspect()
            self._table = replace(
                table, columns=self._table.columns | table.columns, missing=self._table.missing | table.missing
            )
        whole = self._table
        missing = {name: count for name, count in whole.missing.items() if name in wanted}
        return Table({name: whole.columns[name] for name in wanted}, whole.rows, None, whole.from_file, missing=missing)

    def beside(self, name: str, values: Any) -> Stored:
        """An array with a value for each row, checked against the rows that have been read."""
        return Source(self.source.data, {name: values}).beside(name, self._table)


class Whole(Window):
    """All the rows, with no copy."""

    def __init__(self, pool: Pool) -> None:
        super().__init__(pool.source.names, pool.read, 0, 0)

    def read(self, wanted: Wanted) -> Table:
        return self.whole(wanted)


class Subset(Window):
    """`rows` are places in the pool, in rising order."""

    def __init__(self, pool: Pool, rows: Array) -> None:
        super().__init__(pool.source.names, pool.read, 0, len(rows))
        self.pool, self.rows = pool, rows
        self._taken: dict[str, Stored] = {}

    def read(self, wanted: Wanted) -> Table:
        fresh = self.pool.read({name: kind for name, kind in wanted.items() if name not in self._taken}).take(self.rows)
        self._taken |= fresh.columns
        return replace(fresh, columns=table_of({name: self._taken[name] for name in wanted}, wanted, 0).columns)
