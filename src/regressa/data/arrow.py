"""Reading an Arrow array in place."""

import sys
from typing import Any

import numpy as np

from regressa.arrays import Array
from regressa.column import Kind, code_type
from regressa.data.stored import Converted, Stored
from regressa.data.values import TICKS, encoded, from_categories, from_objects

_FLOATS = {"halffloat": "f2", "float": "f4", "double": "f8"}


def from_arrow(name: str, array: Any) -> Stored:
    arrow = sys.modules["pyarrow"]
    types, dtype = arrow.types, array.type
    chunks = getattr(array, "chunks", [array]) or [arrow.nulls(0, dtype)]
    if types.is_dictionary(dtype):
        chunks = arrow.chunked_array(chunks).unify_dictionaries().chunks
        width = code_type(len(chunks[0].dictionary))
        codes = np.concatenate([_filled(chunk.indices, width, -1) for chunk in chunks])
        return from_categories(name, codes, from_arrow(name, chunks[0].dictionary), declared=has_declared_order(dtype))
    if _is_text(dtype):

        def factorize(run: Any) -> tuple[Array, list[Any]]:
            coded = run.dictionary_encode()
            coded = coded.combine_chunks() if hasattr(coded, "chunks") else coded
            return _filled(coded.indices, np.int32, -1), coded.dictionary.to_pylist()

        return encoded(name, array, factorize)
    if types.is_integer(dtype) or types.is_floating(dtype):
        pieces = [Converted(chunk, _floats) if chunk.null_count else chunk.to_numpy() for chunk in chunks]
        return Stored("number", pieces, exact=array.to_pylist if types.is_integer(dtype) else None)
    if types.is_boolean(dtype) or types.is_decimal(dtype) or types.is_null(dtype):
        pieces = [Converted(chunk, _floats) for chunk in chunks]
        return Stored("boolean" if types.is_boolean(dtype) else "number", pieces)
    if types.is_temporal(dtype) and not types.is_interval(dtype):
        kind: Kind = "date" if types.is_date(dtype) else "timestamp" if types.is_timestamp(dtype) else "number"
        ticks = TICKS[dtype.unit] if kind != "date" else 1.0 if dtype.bit_width == 32 else 86_400_000.0
        counts = [chunk.view(f"int{dtype.bit_width}") for chunk in chunks]
        exact = (lambda: np.concatenate(counts)) if kind == "timestamp" and ticks == TICKS["ns"] else None
        return Stored(kind, [Converted(chunk, lambda run: _floats(run) / ticks) for chunk in counts], exact=exact)
    return from_objects(name, array.to_pylist())


def has_declared_order(dtype: Any) -> bool:
    return sys.modules["pyarrow"].types.is_dictionary(dtype) and (dtype.ordered or not _is_text(dtype.value_type))


def _is_text(dtype: Any) -> bool:
    return str(dtype) in ("string", "large_string", "string_view")


# These read the buffers with NumPy. Arrow's own casts would leave an arena of its allocator behind in every thread.
def _floats(run: Any) -> Array:
    types = sys.modules["pyarrow"].types
    if run.null_count == len(run):
        return np.full(len(run), np.nan)
    if types.is_decimal(run.type):  # a direct cast is not correctly rounded
        return run.cast("string").cast("float64").to_numpy(zero_copy_only=False)
    return _filled(run, float, np.nan)


def _filled(run: Any, dtype: Any, absent: float) -> Array:
    if not len(run):
        return np.empty(0, dtype)
    present, content = run.buffers()
    first, last = run.offset, run.offset + len(run)

    def bits(buffer: Any) -> Array:
        packed = np.frombuffer(buffer, np.uint8)[first // 8 : -(-last // 8)]
        return np.unpackbits(packed, bitorder="little")[first % 8 : first % 8 + len(run)]

    if (name := str(run.type)) == "bool":
        values = bits(content).astype(dtype)
    else:
        values = np.frombuffer(content, _FLOATS.get(name, name), last)[first:].astype(dtype)
    if run.null_count:
        values[bits(present) == 0] = absent
    return values
