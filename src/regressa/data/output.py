"""Result tables, in the library that the user's data came in."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from regressa.data.files import File, column_names, read_columns
from regressa.data.forked import outside_fork
from regressa.data.source import Source

Frame: TypeAlias = Any  # a pandas frame if pandas went in, otherwise a Polars frame


def frame(columns: Mapping[str, Any], *, pandas: bool, index: Any = None) -> Frame:
    if pandas:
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

    data = source.data
    if isinstance(data, File):
        whole = outside_fork(_whole_file, data)
    elif isinstance(data, pl.LazyFrame):
        whole = outside_fork(pl.LazyFrame.collect, data)
    elif isinstance(data, Mapping):
        rows = len(next(iter(columns.values())))
        whole = pl.DataFrame([_series(str(name), values, rows) for name, values in data.items()])
    else:
        whole = pl.DataFrame(data)
    return whole.hstack([pl.Series(name, values) for name, values in added.items()])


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
    names = column_names(file)
    return read_columns(file, names, dict.fromkeys(names, "labels"))


def _series(name: str, values: Any, rows: int) -> Any:
    import polars as pl

    if isinstance(values, str) or not hasattr(values, "__len__"):
        values = [values] * rows
    if isinstance(values, np.ndarray):
        values = values.ravel().tolist() if values.dtype == object else values.ravel()
    return pl.Series(name, values, strict=False)
