"""Inputs that come as a series of chunks: LazyFrames and Arrow streams."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

from regressa.data.frames import is_a
from regressa.data.gathering import Gathered
from regressa.data.spill import Spill, chunk_bytes, each_chunk, load_limit
from regressa.data.table import Table
from regressa.data.wanted import Wanted, polars_table, table_of
from regressa.errors import DataError

_READ_ONCE = "A stream can be read only once, so pass a new one, or a table of its rows."


class Stream:
    """Anything with Arrow's stream interface. One without a length is taken to be readable only once."""

    def __init__(self, data: Any) -> None:
        self.repeatable = hasattr(data, "__len__")
        self.whole: Any = None  # all its rows, once they have proved few enough
        self._data = data
        self._native = is_a(data, "pyarrow", "RecordBatchReader")  # Polars would forget a dictionary's order
        self._scan: Any = None
        self._names: list[str] | None = None
        self._spent = False

    def names(self) -> list[str]:
        if self._names is None:
            self._names = _reading(lambda: self._data.schema.names) if self._native else lazy_names(self._scanned())
        return self._names

    def chunks(self) -> Iterator[Any]:
        """Arrow tables or Polars frames, with all the columns."""
        if self.whole is not None:
            yield self.whole
            return
        if self._spent:
            raise DataError(f"This needs the rows of a stream that was too large to keep. {_READ_ONCE}")
        self.names()
        self._spent, rows = not self.repeatable, 0
        if self._native:
            chunks = _joined(sys.modules["pyarrow"].Table.from_batches([batch]) for batch in _guarded(self._data))
        else:
            chunks, self._scan = lazy_chunks(self._scanned()), None
        for chunk in chunks:
            rows += len(chunk)
            yield chunk
        if not rows and not self.repeatable:
            raise DataError(f"The stream has no rows, perhaps because they have been read already. {_READ_ONCE}")

    def read(self, wanted: Wanted) -> Table | None:
        """The spilled columns; None if the rows are few, and now in `whole`."""
        found = _load_or_spill(self.chunks(), wanted, "the stream")
        if isinstance(found, Table):
            return found
        self.whole = found
        return None

    def _scanned(self) -> Any:
        import polars

        if self._scan is None:
            self._scan = _reading(lambda: polars.scan_arrow_c_stream(self._data))
        return self._scan


class DaskFrame(Stream):
    """Where there is no cluster, its partitions are a stream that can be read again."""

    def __init__(self, data: Any) -> None:
        self.repeatable, self.whole, self.frame = True, None, data

    def names(self) -> list[str]:
        return list(map(str, self.frame.columns))

    def partitions(self, wanted: Iterable[str]) -> list[Any]:
        """Delayed pandas frames with those columns, or with one to count the rows by."""
        names = set(wanted) or set(self.names()[:1])
        return self.frame[[label for label in self.frame.columns if str(label) in names]].to_delayed()

    def chunks(self, wanted: Iterable[str] | None = None) -> Iterator[Any]:
        import pyarrow

        # Arrow keeps a declared order of levels only for a dictionary that is called ordered.
        categorical = [label for label, dtype in self.frame.dtypes.items() if dtype == "category"]
        declared = {label for label in categorical if self.frame[label].cat.known}
        schema = None
        for partition in self.partitions(self.names() if wanted is None else wanted):
            rows = _reading(partition.compute).copy(deep=False)
            for label in declared.intersection(rows.columns):
                rows[label] = rows[label].cat.as_ordered()
            chunk = _reading(partial(pyarrow.Table.from_pandas, rows.rename(columns=str), preserve_index=False))
            schema = schema or chunk.schema
            yield chunk if chunk.schema == schema else _reading(partial(chunk.cast, schema))

    def read(self, wanted: Wanted) -> Table:
        found = _load_or_spill(self.chunks(wanted), wanted, "the Dask frame")
        return (
            found if isinstance(found, Table) else table_of({name: found[name] for name in wanted}, wanted, len(found))
        )


def lazy_names(lazy: Any) -> list[str]:
    return _reading(lazy.collect_schema).names()


def lazy_chunks(lazy: Any) -> Iterator[Any]:
    """At least one frame."""
    import polars

    schema = _reading(lazy.collect_schema)
    rows = max(chunk_bytes() // (16 * len(schema) or 1), 1)
    chunks = _guarded(_reading(lambda: lazy.collect_batches(chunk_size=rows)))
    first = next(chunks, None)
    return chain([polars.DataFrame(schema=schema) if first is None else first], chunks)


def read_lazy(lazy: Any, wanted: Wanted) -> Table:
    chunks = lazy_chunks(lazy.select(_exactly(list(wanted) or lazy_names(lazy)[:1])))
    found = _load_or_spill(chunks, wanted, "the LazyFrame")
    table = found if isinstance(found, Table) else polars_table(found, wanted)
    table.survey()
    return table


def collect_again(lazy: Any, wanted: Wanted, checksums: dict[str, int]) -> Any:
    whole = _reading(lazy.collect)
    table = polars_table(whole, wanted)
    table.survey()
    if table.checksums != checksums:
        raise DataError("The LazyFrame gives other rows, or another order, each time it runs. Pass its .collect().")
    return whole


def _load_or_spill(chunks: Iterator[Any], wanted: Wanted, subject: str) -> Any:
    """All the chunks as one if they are small enough, and otherwise a `Table` of their wanted columns."""
    held: deque[Any] = deque()
    room = load_limit()
    for chunk in chunks:
        held.append(chunk)
        if (room := room - _size(chunk)) < 0:
            break
    else:
        return _concatenated(list(held))
    spill = Spill(subject)
    columns = {name: Gathered(name, spill) for name in wanted}
    rows = 0
    try:
        for chunk in chain((held.popleft() for _ in range(len(held))), chunks):
            take = chunk.column if is_a(chunk, "pyarrow", "Table") else chunk.get_column
            each_chunk([partial(column.add, take(name)) for name, column in columns.items()])
            rows += len(chunk)
        return table_of({name: column.stored() for name, column in columns.items()}, wanted, rows)
    except BaseException:
        spill.close()  # the traceback would keep it open
        raise


def _joined(chunks: Iterable[Any]) -> Iterator[Any]:
    """Short chunks put together, as each costs a piece of every column."""
    held, size, enough = [], 0, chunk_bytes()
    for chunk in chunks:
        held.append(chunk)
        if (size := size + _size(chunk)) >= enough:
            yield _concatenated(held)
            held, size = [], 0
    if held:
        yield _concatenated(held)


def _size(chunk: Any) -> int:
    return chunk.nbytes if is_a(chunk, "pyarrow", "Table") else chunk.estimated_size()


def _concatenated(chunks: list[Any]) -> Any:
    if is_a(chunks[0], "pyarrow", "Table"):
        return sys.modules["pyarrow"].concat_tables(chunks)
    return sys.modules["polars"].concat(chunks)


def _exactly(names: list[str]) -> list[Any]:
    """Polars would read a name like ^a.*$ or * as a pattern."""
    import polars

    return [polars.col(f"^{polars.escape_regex(name)}$") for name in names]


def _guarded(chunks: Iterable[Any]) -> Iterator[Any]:
    waiting = _reading(lambda: iter(chunks))
    while (chunk := _reading(lambda: next(waiting, None))) is not None:
        yield chunk


def _reading(read: Callable[[], Any]) -> Any:
    try:
        return read()
    except MemoryError:
        raise
    except Exception as error:  # a query or a stream runs the user's own code, which can fail in any way
        detail = str(error).partition("\n")[0] or type(error).__name__
        raise DataError(f"The data cannot be read: {detail}") from error
