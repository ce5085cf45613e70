"""Whatever the user gave as data, behind one way of reading columns."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from regressa.column import Kind
from regressa.data.files import File, column_names, file_paths, read_columns
from regressa.data.forked import outside_fork
from regressa.data.frames import from_values, is_a, pandas_column, same_length
from regressa.data.stored import Stored, as_kind
from regressa.data.table import Table
from regressa.errors import DataError
from regressa.threads import ordered_map

Data: TypeAlias = Any  # a frame, a mapping of columns, a path or a File: see docs/data.md
Wanted: TypeAlias = Mapping[str, Kind | Literal["labels"] | None]

_WORTH_THREADS = 50_000
_EXACT_INTEGERS = 2**53


class Source:
    """A reference to the user's data, never a copy, and to any arrays given beside it as weights or an offset."""

    def __init__(self, data: Data, arrays: Mapping[str, Any] | None = None) -> None:
        self.data = _recognise(data)
        self.arrays = dict(arrays or {})
        self.pandas = is_a(data, "pandas", "DataFrame")
        self.repeatable = hasattr(self.data, "__len__") or not _is_stream(self.data)

    def names(self) -> list[str]:
        return list(map(str, self._keys))

    def includes(self, path: str | os.PathLike[str]) -> bool:
        """Whether writing to a path would overwrite the data."""
        target = Path(path).expanduser()
        try:
            return isinstance(self.data, File) and any(target.samefile(each) for each in file_paths(self.data))
        except (OSError, DataError):  # one of the two is not there
            return False

    def read(self, wanted: Wanted) -> Table:
        """The wanted columns: each as the given kind, as a factor's labels, or as whatever it holds."""
        own = {name: kind for name, kind in wanted.items() if name not in self.arrays}
        if isinstance(self.data, File):
            table = outside_fork(_read_file, self.data, own)
        else:
            table = self._read_frame(own)
        for name, kind in own.items():
            column = table.columns[name]
            if kind == "labels":
                kind = "text" if _too_large_for_floats(column) else None
            if kind:
                table.columns[name] = as_kind(name, column, kind)
        for name in wanted.keys() - own.keys():
            table.columns[name] = self._beside(name, table)
        return table

    @cached_property
    def _keys(self) -> Sequence[Any]:
        data = self.data
        if self.pandas:
            return data.columns.tolist()
        if isinstance(data, Mapping):
            return list(data)
        if isinstance(data, File):
            return outside_fork(column_names, data)
        if is_a(data, "polars", "DataFrame"):
            return data.columns
        if is_a(data, "pyarrow", "Table", "RecordBatch"):
            return data.column_names
        import polars

        if isinstance(data, polars.LazyFrame):
            return _lazily(data.collect_schema).names()
        self.data = _lazily(lambda: polars.DataFrame(data))
        return self.data.columns

    def _read_frame(self, wanted: Wanted) -> Table:
        keys = self._keys
        names = list(map(str, keys))
        place = {name: index for index, name in enumerate(names)}
        if len(place) < len(names):
            for name in wanted:
                if names.count(name) > 1:
                    raise DataError(f"The data has more than one column named '{name}'. Rename all but one.")
        frame = self.data
        if is_a(frame, "polars", "LazyFrame"):
            return outside_fork(_collect, frame, list(wanted))
        if self.pandas:
            arrays = {name: pandas_column(frame, place[name]) for name in wanted}
            return Table(_convert(arrays, len(frame)), len(frame), frame.index)
        if not isinstance(frame, Mapping):
            return Table(_convert({name: frame[name] for name in wanted}, len(frame)), len(frame))
        chosen = {name: frame[keys[place[name]]] for name in wanted or names[:1]}
        _require_aligned(chosen)
        columns = _convert(chosen, 0)
        scalars = [name for name, values in chosen.items() if isinstance(values, str) or not hasattr(values, "__len__")]
        rows = same_length(columns, scalars) if columns else 0
        return Table({name: columns[name] for name in wanted}, rows)

    def _beside(self, name: str, table: Table) -> Stored:
        values, option = self.arrays[name], name.strip("()")
        if self.pandas and hasattr(values, "__len__") and len(values) == table.rows:
            _require_aligned({"data": self.data, option: values})
        column = from_values(option, np.broadcast_to(values, table.rows) if np.isscalar(values) else values)
        if len(column) != table.rows:
            raise DataError(f"{option} has {len(column):,} values, but the data has {table.rows:,} rows.")
        return column


def _recognise(data: Data) -> Any:
    if is_a(data, "pandas", "DataFrame") or is_a(data, "polars", "DataFrame", "LazyFrame") or isinstance(data, Mapping):
        return data
    if isinstance(data, str | os.PathLike):
        data = File(data)
    if isinstance(data, File):
        file_paths(data)
        return replace(data, path=Path(data.path).expanduser().absolute())  # the working folder may change
    if isinstance(data, np.ndarray) and data.dtype.names:
        return {name: data[name] for name in data.dtype.names}
    if hasattr(data, "__arrow_c_stream__") and not (is_a(data, "pandas", "Series") or is_a(data, "polars", "Series")):
        return data
    raise DataError(
        f"Cannot use a {type(data).__name__} as data. Give a pandas or Polars frame, an Arrow table, "
        "a dict of columns, or the path of a CSV, TSV, Parquet or xlsx file."
    )


def _is_stream(data: Any) -> bool:
    return hasattr(data, "__arrow_c_stream__") and not is_a(data, "polars", "LazyFrame")


def _convert(series: Mapping[str, Any], rows: int) -> dict[str, Stored]:
    run = ordered_map if rows >= _WORTH_THREADS else map
    return dict(zip(series, run(lambda name: from_values(name, series[name]), list(series)), strict=True))


def _read_file(file: File, wanted: Wanted) -> Table:
    kinds: dict[str, Any] = {name: kind for name, kind in wanted.items() if kind}
    frame = read_columns(file, list(wanted), kinds)
    return Table(_convert({name: frame[name] for name in wanted}, len(frame)), len(frame), from_file=True)


def _collect(lazy: Any, names: list[str]) -> Table:
    frame = _lazily(lazy.select(_exactly(names or lazy.collect_schema().names()[:1])).collect)
    return Table(_convert({name: frame[name] for name in names}, len(frame)), len(frame))


def _exactly(names: list[str]) -> list[Any]:
    """Polars would read a name like ^a.*$ or * as a pattern."""
    import polars

    return [polars.col(f"^{polars.escape_regex(name)}$") for name in names]


def _lazily(read: Callable[[], Any]) -> Any:
    import polars

    try:
        return read()
    except (polars.exceptions.PolarsError, OSError) as error:
        raise DataError(f"The data cannot be read: {str(error).splitlines()[0]}") from error


def _too_large_for_floats(column: Stored) -> bool:
    whole = [piece for piece in column.pieces if isinstance(piece, np.ndarray) and piece.dtype.str[1:] in ("i8", "u8")]
    return any(len(piece) and max(int(piece.max()), -int(piece.min())) > _EXACT_INTEGERS for piece in whole)


def _require_aligned(values: Mapping[str, Any]) -> None:
    """Rows are matched by position, so pandas objects whose labels say otherwise are refused."""
    labelled = [(name, item.index) for name, item in values.items() if is_a(item, "pandas", "Series", "DataFrame")]
    for name, index in labelled[1:]:
        if not index.equals(labelled[0][1]):
            raise DataError(
                f"The index of '{name}' differs from that of '{labelled[0][0]}', so their rows may not correspond. "
                "Reindex it, or give its .to_numpy() to match rows by position."
            )
