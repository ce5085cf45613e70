"""One reader for each kind of frame. Numbers are read in place; text is turned into small codes."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regressa.arrays import Array
from regressa.column import Kind, code_type, sort_levels
from regressa.data.stored import Piece, Stored, as_kind, from_array, from_distinct, from_labels, from_objects
from regressa.errors import DataError

_TICKS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_ENCODED_AT_ONCE = 2**17


@dataclass(slots=True)
class Converted:
    """A piece that is turned into an array a run at a time, because a whole copy would double the memory."""

    values: Any
    convert: Callable[[Any], Array]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> Array:
        return self.convert(self.values[rows])


def is_a(value: object, module: str, *names: str) -> bool:
    """isinstance, without importing a library that the user has not."""
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple([getattr(library, name, ()) for name in names]))


def pandas_column(frame: Any, place: int) -> Any:
    # The public way builds a Series, which for six columns costs a fifth of a small fit.
    return frame._get_column_array(place) if hasattr(frame, "_get_column_array") else frame.iloc[:, place]


def from_values(name: str, values: Any) -> Stored:
    """A column from a series of any library, an array or a list."""
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype != object:
        return from_array(name, values)
    if is_a(values, "polars", "Series"):
        return _from_polars(name, values)
    if (pandas := sys.modules.get("pandas")) and hasattr(values, "dtype") and np.ndim(values) == 1:
        if (
            isinstance(values, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray)
            or values.dtype == object
        ):
            return _from_pandas(name, values)
    if is_a(values, "pyarrow", "ChunkedArray", "Array"):
        return _from_arrow(name, values)
    if isinstance(values, Mapping | set):
        raise DataError(f"Column '{name}' is a {type(values).__name__}. Give a list or an array.")
    if isinstance(values, list | tuple | range):
        if set(map(type, values)) in ({float}, {int}, {int, float}, {np.float64}):
            return from_array(name, np.array(values))
        return from_objects(name, values)
    array = np.atleast_1d(values)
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
        text = as_kind(name, _from_pandas(name, categories), "text")
        return from_labels(array.codes, [text.levels[code] for code in text.raw(0, len(text))], declared=True)
    if isinstance(dtype, pandas.ArrowDtype):
        return _from_arrow(name, array.__arrow_array__())
    if dtype.kind in "fiub":
        if not array.isna().any():
            return from_array(name, array.to_numpy(dtype.numpy_dtype if hasattr(dtype, "numpy_dtype") else float))
        piece = Converted(array, lambda run: run.to_numpy(float, na_value=np.nan))
        return Stored("boolean" if dtype.kind == "b" else "number", [piece])
    if dtype.kind in "Mm":
        return from_array(name, np.asarray(array.tz_convert(None) if getattr(dtype, "tz", None) else array))
    if isinstance(dtype, pandas.PeriodDtype):
        array = array.astype(str)
    try:
        return _encode(name, array, lambda run: pandas.factorize(run))
    except TypeError:
        return from_objects(name, array.tolist())


def _encode(name: str, values: Any, factorize: Callable[[Any], tuple[Array, Any]]) -> Stored:
    """Codes for a column, a run at a time, so that the libraries' wide codes never exist for all rows."""
    place: dict[Any, int] = {}
    runs = [np.empty(0, np.int8)]
    for start in range(0, len(values), _ENCODED_AT_ONCE):
        codes, distinct = factorize(values[start : start + _ENCODED_AT_ONCE])
        table = [place.setdefault(item, len(place)) for item in distinct.tolist()]
        runs.append(np.array([*table, -1], code_type(len(place))).take(codes))
    return from_distinct(name, np.concatenate(runs), list(place))


def _from_polars(name: str, series: Any) -> Stored:
    polars = sys.modules["polars"]
    dtype = series.dtype
    if dtype.is_float() or (dtype.is_integer() and dtype != polars.Int128):
        return Stored("number", _polars_pieces(series))
    if dtype == polars.String or dtype == polars.Categorical:
        levels = sort_levels(series.unique().drop_nulls().to_list())
        return Stored("text", _polars_codes(series, polars.Enum(levels)), levels)
    if dtype == polars.Enum:
        return Stored("text", _polars_codes(series, dtype), tuple(dtype.categories.to_list()))
    if dtype == polars.Boolean:
        return Stored("boolean", _polars_pieces(series.cast(polars.Int8)))
    if dtype.is_temporal():
        kind: Kind = "date" if dtype == polars.Date else "timestamp" if dtype == polars.Datetime else "number"
        ticks = 1.0 if kind == "date" else _TICKS[getattr(dtype, "time_unit", "ns")]
        return Stored(
            kind, [Converted(piece, lambda run: run / ticks) for piece in _polars_pieces(series.to_physical())]
        )
    if dtype.is_numeric() or dtype == polars.Null:
        return Stored("number", _polars_pieces(series.cast(polars.Float64)))
    return from_objects(name, series.to_list())


def _polars_pieces(series: Any) -> list[Piece]:
    chunks = series.get_chunks() if series.n_chunks() > 1 else [series]
    return [Converted(chunk, _polars_floats) if chunk.null_count() else chunk.to_numpy() for chunk in chunks]


def _polars_floats(run: Any) -> Array:
    return run.to_numpy().astype(float, copy=False)


def _polars_codes(series: Any, enum: Any) -> list[Piece]:
    codes = np.empty(len(series), code_type(len(enum.categories)))
    for start in range(0, len(series), _ENCODED_AT_ONCE):
        run = series.slice(start, _ENCODED_AT_ONCE).cast(enum).to_physical().to_numpy()
        codes[start : start + len(run)] = np.nan_to_num(run, nan=-1) if run.dtype.kind == "f" else run
    return [codes]


def _from_arrow(name: str, array: Any) -> Stored:
    import polars

    if not getattr(array.type, "ordered", False):
        column = _from_polars(name, polars.Series(array))
        return as_kind(name, column, "text") if hasattr(array.type, "index_type") else column
    # Polars would forget the declared order of a dictionary.
    whole = array.unify_dictionaries().combine_chunks() if hasattr(array, "chunks") else array
    text = as_kind(name, _from_arrow(name, whole.dictionary), "text")
    labels = [text.levels[code] for code in text.raw(0, len(text))]
    codes = np.nan_to_num(whole.indices.to_numpy(zero_copy_only=False), nan=-1).astype(code_type(len(labels)))
    return from_labels(codes, labels, declared=True)


def same_length(columns: dict[str, Stored], scalars: Sequence[str]) -> int:
    """The rows of a mapping's columns. A single value, as in {"x": [1, 2], "g": "a"}, is repeated in place."""
    lengths = {name: len(column) for name, column in columns.items() if name not in scalars}
    rows = next(iter(lengths.values()), 1)
    for name, length in lengths.items():
        if length != rows:
            raise DataError(
                f"Column '{name}' has {length:,} values, but '{next(iter(lengths))}' has {rows:,}. "
                "All columns must have the same length."
            )
    for name in scalars:
        columns[name] = replace(columns[name], pieces=[np.repeat(columns[name].raw(0, 1), rows)])
    return rows
