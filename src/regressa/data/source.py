"""Whatever the user gave as data, behind one way of reading columns."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from regressa import resources
from regressa.data.atomic import same_file
from regressa.data.files import File, column_names, file_paths
from regressa.data.files.names import FileNames, respellings
from regressa.data.forked import outside_fork
from regressa.data.frames import from_values, is_a, is_scalar, pandas_column, pandas_labels, same_length
from regressa.data.on_disk import Parsed, read_file
from regressa.data.stored import Stored
from regressa.data.streams import DaskFrame, Stream, collect_again, lazy_names, read_lazy
from regressa.data.table import Table, Window
from regressa.data.wanted import Wanted, polars_table, table_of
from regressa.errors import DataError

Data: TypeAlias = Any  # a frame, a mapping of columns, a path or a File: see docs/data.md


class Source:
    """A reference to the user's data, never a copy, and to any arrays given beside it as weights or an offset."""

    def __init__(self, data: Data, arrays: Mapping[str, Any] | None = None) -> None:
        self.pandas = is_a(data, "pandas", "DataFrame")
        self.data = data if self.pandas else _recognise(data)
        self.arrays = dict(arrays or {})
        self.repeatable = not isinstance(self.data, Stream) or self.data.repeatable
        self._parsed: Parsed | None = None  # lives for as long as some source holds it
        self._keys: Sequence[Any] | None = None
        self._names: list[str] = []
        self._collected: tuple[Wanted, dict[str, int]] = {}, {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_parsed": None}

    def names(self, expected: Iterable[str] = ()) -> list[str]:
        """The columns' names. A file's take the letter case of the `expected` ones, under which they can be read."""
        if self._keys is None:
            self._keys = self._list_keys()
            self._names = list(map(str, self._keys))
        if not isinstance(self._keys, FileNames):
            return self._names
        meant = respellings(self._names, expected)
        return FileNames(meant.get(name, name) for name in self._names)

    def includes(self, path: str | os.PathLike[str]) -> bool:
        """Whether writing to a path would overwrite the data."""
        try:
            paths = file_paths(self.data) if isinstance(self.data, File) else []
        except DataError:  # the data is no longer there
            return False
        return any(same_file(path, each) for each in paths)

    def read(self, wanted: Wanted, *, local: bool = False) -> Table:
        """The wanted columns: each as the given kind, as a factor's labels, or as whatever it holds.

        "respelt" is text in which a file's numbers, booleans and dates are spelt as a frame's are: 1.0 as 1. Unless
        `local`, the columns stay on a cluster if the data is meant for one.
        """
        own = {name: kind for name, kind in wanted.items() if name not in self.arrays} if self.arrays else wanted
        if not (self.pandas or local) and (spread := self._on_cluster(own)):
            if arrays := self.arrays.keys() & wanted.keys():
                raise DataError(
                    f"On a cluster, {arrays.pop().strip('()')} must be a column or an expression, not an array."
                )
            return spread
        if isinstance(self.data, File):
            table, self._parsed = read_file(self.data, own)
        else:
            table = self._read_frame(own)
        for name in self.arrays:
            if name in wanted:
                table.columns[name] = self.beside(name, table)
        return table

    def collect(self) -> Any:
        """All of a LazyFrame, whose rows must be those that were read before."""
        return outside_fork(collect_again, self.data, *self._collected)

    def _on_cluster(self, wanted: Wanted) -> Table | None:
        data = self.data
        if not (isinstance(data, DaskFrame) or (isinstance(data, File) and resources.current().scheduler)):
            return None
        from regressa.data.cluster import current_client, distribute

        if (client := current_client()) is None:
            return None
        if isinstance(data, File):
            paths = file_paths(data)
            pieces, titles = [replace(data, path=path) for path in paths], [f"'{path}'" for path in paths]
        else:
            pieces = data.partitions(wanted)
            titles = [f"partition {number}" for number in range(len(pieces))]
        return distribute(client, pieces, titles, partial(_read_piece, dict(wanted)))

    def _list_keys(self) -> Sequence[Any]:
        data = self.data
        if self.pandas:
            return pandas_labels(data)
        if is_a(data, "polars", "DataFrame"):
            return data.columns
        if isinstance(data, Mapping):
            return list(data)
        if isinstance(data, File):
            return outside_fork(column_names, data)
        if isinstance(data, Stream | Window):
            return data.names()
        return data.column_names if is_a(data, "pyarrow", "Table", "RecordBatch") else outside_fork(lazy_names, data)

    def _read_frame(self, wanted: Wanted) -> Table:
        names, frame = self.names(), self.data
        place = dict(zip(names, range(len(names)), strict=True))
        if len(place) < len(names):
            for name in wanted:
                if names.count(name) > 1:
                    raise DataError(f"The data has more than one column named '{name}'. Rename all but one.")
        if self.pandas:
            index = frame.index
            return table_of({name: pandas_column(frame, place[name]) for name in wanted}, wanted, len(index), index)
        if isinstance(frame, Window):
            return frame.read(wanted)
        if isinstance(frame, Stream):
            if (spilled := frame.read(wanted)) is not None:
                return spilled
            self.data = frame = frame.whole
        if is_a(frame, "polars", "LazyFrame"):
            table = outside_fork(read_lazy, frame, wanted)
            self._collected = wanted, dict(table.checksums)
            return table
        if is_a(frame, "polars", "DataFrame"):
            return polars_table(frame, wanted)
        if not isinstance(frame, Mapping):
            return table_of({name: frame[name] for name in wanted}, wanted, len(frame))
        keys = list(frame)
        # Single values stand for as many rows as the other columns have, even those that are not wanted.
        chosen = {name: frame[keys[place[name]]] for name in wanted}
        _require_aligned(chosen)
        columns = table_of(chosen, wanted, 0).columns
        scalars = [name for name, values in chosen.items() if is_scalar(values)]
        usual = next((len(values) for values in frame.values() if not is_scalar(values)), int(bool(frame)))
        return Table(columns, same_length(columns, scalars, usual))

    def beside(self, name: str, table: Table) -> Stored:
        values, option = self.arrays[name], name.strip("()")
        if self.pandas and not is_scalar(values) and len(values) == table.rows:
            _require_aligned({"data": self.data, option: values})
        column = from_values(option, np.broadcast_to(values, table.rows) if np.isscalar(values) else values)
        if len(column) != table.rows:
            raise DataError(f"{option} has {len(column):,} values, but the data has {table.rows:,} rows.")
        return column


def _read_piece(wanted: Wanted, piece: Any) -> Table:
    source = Source(piece)
    if absent := wanted.keys() - set(source.names(wanted)):
        raise DataError(f"There is no column '{absent.pop()}', which the other parts have.")
    return source.read(wanted, local=True)


def _recognise(data: Data) -> Any:
    if is_a(data, "polars", "DataFrame", "LazyFrame") or isinstance(data, Mapping | Stream | Window):
        return data
    if is_a(data, "dask.dataframe", "DataFrame"):
        return DaskFrame(data)
    if isinstance(data, str | os.PathLike):
        data = File(data)
    if isinstance(data, File):
        file_paths(data)
        return replace(data, path=Path(os.path.expanduser(data.path)).absolute())  # the working folder may change
    if isinstance(data, np.ndarray) and data.dtype.names:
        return {name: data[name] for name in data.dtype.names}
    single = is_a(data, "pandas", "Series") or is_a(data, "polars", "Series") or is_a(data, "pyarrow", "ChunkedArray")
    if hasattr(data, "__arrow_c_stream__") and not single:
        return data if is_a(data, "pyarrow", "Table", "RecordBatch") else Stream(data)
    raise DataError(
        f"Cannot use a {type(data).__name__} as data. Give a pandas, Polars or Dask frame, an Arrow table, "
        "a dict of columns, or the path of a CSV, TSV, Parquet or xlsx file."
    )


def _require_aligned(values: Mapping[str, Any]) -> None:
    """Rows are matched by position, so pandas objects whose labels say otherwise are refused."""
    labelled = [(name, item.index) for name, item in values.items() if is_a(item, "pandas", "Series", "DataFrame")]
    for name, index in labelled[1:]:
        if not index.equals(labelled[0][1]):
            raise DataError(
                f"The index of '{name}' differs from that of '{labelled[0][0]}', so their rows may not correspond. "
                "Reindex it, or give its .to_numpy() to match rows by position."
            )
