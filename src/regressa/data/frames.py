"""One reader for each kind of frame. Numbers are read in place; text is turned into small codes."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from regressa.arrays import Array
from regressa.column import Kind, code_type, sort_levels
from regressa.data import forked
from regressa.data.arrow import from_arrow
from regressa.data.stored import Converted, Piece, Stored, from_labels
from regressa.data.values import ENCODED_AT_ONCE, TICKS, encoded, from_array, from_categories, from_objects
from regressa.errors import DataError, RegressaError


def is_a(value: object, module: str, *names: str) -> bool:
    """isinstance, without importing a library that the user has not."""
    if (library := sys.modules.get(module)) is not None:
        for name in names:
            if isinstance(value, getattr(library, name, ())):
                return True
    return False


def is_scalar(value: Any) -> bool:
    return isinstance(value, str | bytes) or not hasattr(value, "__len__") or getattr(value, "shape", None) == ()


def pandas_labels(frame: Any) -> list[Any]:
    labels = frame.columns
    if getattr(labels.dtype, "storage", None) == "pyarrow":  # its own tolist goes by way of NumPy, several times slower
        return labels.array.__arrow_array__().to_pylist()
    return labels.tolist()


def pandas_column(frame: Any, place: int) -> Any:
    # The public way builds a Series, which for six columns costs a fifth of a small fit.
    return frame._get_column_array(place) if hasattr(frame, "_get_column_array") else frame.iloc[:, place]


def polars_column(frame: Any, name: str) -> Any:
    """Plain floats come stored at once, since a frame may have many thousands of such columns."""
    series = frame.get_column(name)
    if type(series.dtype) is sys.modules["polars"].Float64 and series.n_chunks() == 1 and not series.null_count():
        return Stored("number", (series.to_numpy(),))
    return series


def from_values(name: str, values: Any) -> Stored:
    """A column from a series of any library, an array or a list."""
    try:
        return _from_any(name, values)
    except RegressaError:
        raise
    except (TypeError, ValueError, ArithmeticError, NotImplementedError) as error:
        raise DataError(
            f"Column '{name}' cannot be read ({error}). Make it numbers, text, booleans or dates."
        ) from error


def _from_any(name: str, values: Any) -> Stored:
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype != object:
        return from_array(name, values)
    if is_a(values, "polars", "Series"):
        return _from_polars(name, values)
    if sys.modules.get("pandas"):
        pandas = import_module("pandas")  # which waits, if another thread is still importing it
        own = isinstance(values, (pandas.api.extensions.ExtensionArray, pandas.Series, pandas.Index))
        if own or (type(values) is np.ndarray and values.ndim == 1):
            return _from_pandas(name, values)
    if is_a(values, "pyarrow", "ChunkedArray", "Array"):
        return from_arrow(name, values)
    if isinstance(values, Mapping | set):
        raise DataError(f"Column '{name}' is a {type(values).__name__}. Give a list or an array.")
    if isinstance(values, list | tuple | range):
        types = set(map(type, values))
        if types in ({float}, {int}, {int, float}, {np.float64}):
            array = np.array(values)
            if int not in types or array.dtype.kind == "i" or not (abs(array) >= 2**53).any():
                return from_array(name, array)
        return from_objects(name, values)
    array = np.atleast_1d(np.asarray(values) if isinstance(values, np.matrix) else values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise DataError(f"Column '{name}' has the shape {array.shape}. A column must have one dimension.")
    return from_array(name, array)


def _from_pandas(name: str, series: Any) -> Stored:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        return from_array(name, np.asarray(series))
    pandas = sys.modules["pandas"]
    array = getattr(series, "array", series)
    if isinstance(dtype, pandas.CategoricalDtype):
        categories = dtype.categories
        if isinstance(categories, pandas.IntervalIndex) or categories.inferred_type.startswith("mixed"):
            return from_labels(array.codes, [str(category) for category in categories], declared=True)
        return from_categories(name, array.codes, _from_pandas(name, categories), declared=True)
    if isinstance(dtype, pandas.ArrowDtype):
        return from_arrow(name, array.__arrow_array__())
    if isinstance(dtype, pandas.SparseDtype):
        return _from_any(name, np.asarray(array))
    if dtype.kind in "fiub":
        if not array.isna().any():
            return from_array(name, array.to_numpy(getattr(dtype, "numpy_dtype", float)))
        piece = Converted(array, lambda run: run.to_numpy(float, na_value=np.nan))
        kind: Kind = "boolean" if dtype.kind == "b" else "number"
        return Stored(kind, [piece], exact=array.tolist if dtype.kind in "iu" else None)
    if dtype.kind in "Mm":
        # A zone changes only how a moment is shown.
        return from_array(name, array.asi8.view(f"M8[{dtype.unit}]") if hasattr(dtype, "tz") else np.asarray(array))
    if isinstance(dtype, pandas.PeriodDtype | pandas.IntervalDtype):
        codes, distinct = pandas.factorize(array, sort=True)
        return from_labels(codes.astype(code_type(len(distinct))), list(map(str, distinct)), declared=True)

    def factorize(run: Any) -> tuple[Array, list[Any]]:
        codes, distinct = pandas.factorize(np.asarray(run) if type(run) is pandas.arrays.NumpyExtensionArray else run)
        return codes, distinct.tolist()

    try:
        return encoded(name, array, factorize)
    except TypeError:
        return from_objects(name, array.tolist())


def _from_polars(name: str, series: Any) -> Stored:
    polars = sys.modules["polars"]
    dtype = series.dtype
    if dtype == polars.Float64 or dtype == polars.Float32:
        return Stored("number", _polars_pieces(series))
    if dtype.is_integer() and not str(dtype).endswith("128"):
        return Stored("number", _polars_pieces(series), exact=series.to_list)
    if dtype == polars.Enum:
        levels = tuple(dtype.categories.to_list())
        return Stored("text", _polars_codes(series, dtype), levels)
    if dtype == polars.Boolean:
        return Stored("boolean", [Converted(series, _polars_floats)])
    if dtype.is_temporal():
        kind: Kind = "date" if dtype == polars.Date else "timestamp" if dtype == polars.Datetime else "number"
        ticks = 1.0 if kind == "date" else TICKS[getattr(dtype, "time_unit", "ns")]
        counts = series.to_physical()
        exact = counts.to_numpy if kind == "timestamp" and ticks == TICKS["ns"] else None
        return Stored(
            kind, [Converted(piece, lambda run: run / ticks) for piece in _polars_pieces(counts)], exact=exact
        )
    if dtype.is_numeric() or dtype == polars.Null:
        return Stored(
            "number", [Converted(series, _polars_floats)], exact=series.to_list if dtype.is_integer() else None
        )
    if (dtype == polars.String or dtype == polars.Categorical) and not forked.pool_is_lost:
        runs = (series.slice(start, ENCODED_AT_ONCE) for start in range(0, len(series), ENCODED_AT_ONCE))
        levels = sort_levels(level for run in runs for level in run.unique().to_list() if level is not None)
        return Stored("text", _polars_codes(series, polars.Enum(levels)), levels)
    return from_objects(name, series.to_list())


def _polars_pieces(series: Any) -> list[Piece]:
    chunks = (series.get_chunks() or [series]) if series.n_chunks() > 1 else [series]
    return [Converted(chunk, _polars_floats) if chunk.null_count() else chunk.to_numpy() for chunk in chunks]


def _polars_floats(run: Any) -> Array:
    return run.cast(sys.modules["polars"].Float64).to_numpy()


def _polars_codes(series: Any, enum: Any) -> list[Piece]:
    codes = np.empty(len(series), code_type(len(enum.categories)))
    for start in range(0, len(series), ENCODED_AT_ONCE):
        run = series.slice(start, ENCODED_AT_ONCE).cast(enum).to_physical().to_numpy()
        codes[start : start + len(run)] = np.nan_to_num(run, nan=-1) if run.dtype.kind == "f" else run
    return [codes]


def same_length(columns: dict[str, Stored], scalars: Sequence[str], usual: int) -> int:
    """The rows of a mapping's columns. A single value, as in {"x": [1, 2], "g": "a"}, is repeated in place."""
    lengths = {name: len(column) for name, column in columns.items() if name not in scalars}
    rows = next(iter(lengths.values()), usual)
    for name, length in lengths.items():
        if length != rows:
            raise DataError(
                f"Column '{name}' has {length:,} values, but '{next(iter(lengths))}' has {rows:,}. "
                "All columns must have the same length."
            )
    for name in scalars:
        columns[name] = replace(columns[name], pieces=[np.repeat(columns[name].raw(0, 1), rows)], exact=None)
    return rows
