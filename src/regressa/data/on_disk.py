"""A table from files: loaded if it is small, else spilled, and then watched for changes and parsed only once."""

from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from regressa.arrays import Array
from regressa.data.files import File, shelve_columns
from regressa.data.files.paths import Stamps, check_unchanged, format_of, stamps_of
from regressa.data.forked import outside_fork
from regressa.data.spill import load_limit
from regressa.data.stored import Piece, Stored
from regressa.data.table import Table
from regressa.data.wanted import Wanted, shelved_table


class Parsed:
    """The spilled columns of large text files, by name and kind. They hold for as long as the stamps do."""

    def __init__(self, stamps: Stamps, rows: int) -> None:
        self.stamps, self.rows = stamps, rows
        self.columns: dict[tuple[str, str | None], Stored] = {}


_parsed: WeakValueDictionary[File, Parsed] = WeakValueDictionary()


def read_file(file: File, wanted: Wanted) -> tuple[Table, Parsed | None]:
    """The table, and what spares later reads of the same files the parsing, while the caller holds it."""
    stamps, parsed = stamps_of(file), _parsed.get(file)
    if parsed is None or parsed.stamps != stamps:
        table = outside_fork(_read, file, wanted, load_limit())
        # Parquet decodes about as fast as a spill is written, so keeping its copy would not be worth the disk.
        if not table.spilled or all(format_of(path) == "parquet" for path in stamps):
            return _watched(table, stamps), None
        _parsed[file] = parsed = Parsed(stamps, table.rows)
        fresh = table.columns
    else:
        lacking = {name: kind for name, kind in wanted.items() if (name, kind) not in parsed.columns}
        fresh = outside_fork(_read, file, lacking, 0).columns if lacking else {}
    check_unchanged(stamps)
    for name, column in fresh.items():
        parsed.columns[name, wanted[name]] = column
        if wanted[name] is None:  # later reads ask for the kind that this one found
            parsed.columns[name, column.kind] = column
        elif wanted[name] == "labels":
            parsed.columns.setdefault((name, column.kind), column)
    columns = {name: parsed.columns[name, kind] for name, kind in wanted.items()}
    return _watched(Table(columns, parsed.rows, from_file=True), stamps), parsed


def _read(file: File, wanted: Wanted, limit: int) -> Table:
    from regressa.data.runs import Shelf

    kinds: dict[str, Any] = {name: "labels" if kind == "respelt" else kind for name, kind in wanted.items() if kind}
    with Shelf(f"'{file.path}'", limit) as shelf:
        return replace(shelved_table(shelve_columns(file, wanted, kinds, shelf), wanted, shelf), from_file=True)


class _Watched:
    """The first piece of a table, where every sweep begins."""

    def __init__(self, piece: Piece, stamps: Stamps) -> None:
        self.piece, self.stamps = piece, stamps

    def __len__(self) -> int:
        return len(self.piece)

    def __getitem__(self, rows: slice) -> Array:
        if not rows.start:
            check_unchanged(self.stamps)
        return self.piece[rows]


def _watched(table: Table, stamps: Stamps) -> Table:
    for name, column in table.columns.items():
        if column.spilled:
            table.columns[name] = replace(column, pieces=[_Watched(column.pieces[0], stamps), *column.pieces[1:]])
            break
    return table
