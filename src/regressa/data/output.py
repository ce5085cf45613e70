"""Result tables, in the library that the user's data came in."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from regressa.data.files import File, shelve_whole
from regressa.data.forked import outside_fork
from regressa.data.frames import is_a, is_scalar
from regressa.data.source import Source
from regressa.data.streams import Stream
from regressa.data.subsets import Subset
from regressa.errors import DataError

Frame: TypeAlias = Any  # a pandas frame if pandas went in, otherwise a Polars frame


def frame(columns: Mapping[str, Any], *, pandas: bool, index: Any = None) -> Frame:
    if pandas:
        with suppress(ImportError):  # a saved model may be loaded where pandas is not installed
            import pandas as pd

            return pd.DataFrame(dict(columns), index=index, copy=False)
    import polars as pl

    return pl.DataFrame([pl.Series(name, values) for name, values in columns.items()])


def extended(source: Source, columns: Mapping[str, Any]) -> Frame:
    """All of the source's columns, and new ones. A new name that is taken gets a suffix."""
    taken = source.names()
    added = dict(zip(unique_names([*taken, *columns])[len(taken) :], columns.values(), strict=True))
    if source.pandas:
        return source.data.assign(**added)
    import polars as pl

    whole = polars_frame(source, len(next(iter(columns.values()))))
    return pl.DataFrame([*whole.get_columns(), *(pl.Series(name, values) for name, values in added.items())])


def polars_frame(source: Source, rows: int) -> Frame:
    """All of the source's columns, in memory."""
    import polars as pl

    data = source.data
    if isinstance(data, File):
        return outside_fork(_whole_file, data)
    if isinstance(data, pl.LazyFrame):
        return source.collect()
    if isinstance(data, Stream):
        return pl.concat(map(pl.DataFrame, data.chunks()))
    if isinstance(data, Subset):
        return polars_frame(data.pool.source, data.pool.rows)[data.rows]
    if isinstance(data, pl.DataFrame):
        return data
    names = source.names()
    if source.pandas:  # a named index often identifies the rows
        index = {
            str(name): data.index.get_level_values(name) for name in data.index.names if name not in (None, *names)
        }
        names = [*index, *names]
        values: Any = [*(each.to_series() for each in index.values()), *(series for _, series in data.items())]
    else:
        values = data.values() if isinstance(data, Mapping) else data.columns
    return pl.DataFrame([_series(*each, rows) for each in zip(unique_names(names), values, strict=True)])


def unique_names(names: list[str]) -> list[str]:
    """The names, with .1, .2 and so on after any that came before."""
    used, seen, result = set(names), set(), []
    for name in names:
        chosen, suffix = name, 0
        while chosen in seen or (suffix and chosen in used):
            suffix += 1
            chosen = f"{name}.{suffix}"
        seen.add(chosen)
        result.append(chosen)
    return result


def _whole_file(file: File) -> Frame:
    from regressa.data.runs import Shelf

    return shelve_whole(file, Shelf(), typed=True).frame()


def _series(name: str, values: Any, rows: int) -> Any:
    import polars as pl

    if is_scalar(values):
        values = [values.item() if isinstance(values, np.ndarray | np.generic) else values] * rows
    if len(values) != rows:
        raise DataError(f"Column '{name}' has {len(values):,} values, but the others have {rows:,}. Leave it out.")
    if isinstance(values, np.ndarray):
        values = values.reshape(rows) if values.size == rows else values
        values = values.tolist() if values.dtype == object or type(values) is not np.ndarray else values
    if isinstance(values, list | tuple) and any(isinstance(cell, str) for cell in values):
        values = [None if isinstance(cell, float) and cell != cell else cell for cell in values]
    try:
        return pl.Series(name, values, strict=False).alias(name)
    except Exception:  # whatever Polars has no type for is carried along as it is
        return pl.Series(
            name, values.to_pylist() if is_a(values, "pyarrow", "ChunkedArray", "Array") else list(values), pl.Object
        )
