"""Making a table of the columns that a job wants, each as the kind that it wants."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from regressa.column import Kind
from regressa.data.frames import from_values, polars_column
from regressa.data.gathering import Gathered
from regressa.data.kinds import as_kind, exact_labels
from regressa.data.stored import Stored
from regressa.data.table import Table
from regressa.threads import ordered_map

if TYPE_CHECKING:
    from regressa.data.runs import Columns, Shelf

Wanted: TypeAlias = Mapping[str, Kind | Literal["labels", "respelt"] | None]

_WORTH_THREADS = 50_000


def table_of(series: Mapping[str, Any], wanted: Wanted, rows: int, index: Any = None) -> Table:
    """From columns of any library, or ones that are stored already."""

    def convert(name: str) -> Stored:
        values, kind = series[name], wanted[name]
        column = values if type(values) is Stored else from_values(name, values)
        if kind == "labels":
            return exact_labels(column) or column
        return as_kind(name, column, "text" if kind == "respelt" else kind) if kind else column

    run = ordered_map if rows >= _WORTH_THREADS else map
    return Table(dict(zip(series, run(convert, list(series)), strict=True)), rows, index)


def polars_table(frame: Any, wanted: Wanted) -> Table:
    return table_of({name: polars_column(frame, name) for name in wanted}, wanted, len(frame))


def shelved_table(columns: Columns, wanted: Wanted, shelf: Shelf) -> Table:
    def gather(name: str) -> Stored:
        gathered = Gathered(name, shelf.numbers)
        for run in columns.by_name[name].parts:
            if run.piece is None:
                gathered.add(run.load())
            else:
                gathered.add_numbers(run.piece)
        return gathered.stored()

    series = {name: gather(name) if shelf.on_disk else columns.by_name[name].whole() for name in wanted}
    return table_of(series, wanted, columns.rows)
