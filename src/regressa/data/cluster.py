"""A table whose partitions lie on a Dask cluster's workers. Work goes to them, and only results come back."""

import atexit
import ctypes
import os
import pickle
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import numpy as np
from xxhash import xxh3_64_intdigest

from regressa import progress, resources
from regressa.column import Kind, sort_levels, translation
from regressa.data.stored import Stored, as_kind
from regressa.data.table import Table
from regressa.errors import DataError, OptionError, RegressaError
from regressa.threads import computing

Result = TypeVar("Result")

_TRIM, _MMAP = -1, -3  # the thresholds of mallopt(3)
_GATHERED = 16  # results to a round trip, which takes longer than a small partition's work


def current_client() -> Any:
    """That of options(scheduler=), else the one that the user has started, else None."""
    address = resources.current().scheduler
    try:
        import distributed
    except ImportError:
        if address is None:
            return None
        raise OptionError("A cluster needs Dask. Install it with: pip install 'regressa[dask]'") from None
    if address is not None:
        if _connect(address).status != "running":
            _connect.cache_clear()
        return _connect(address)
    try:
        return distributed.default_client()
    except ValueError:
        return None


@cache
def _connect(address: str) -> Any:
    from distributed import Client

    try:
        client = Client(address, set_as_default=False, timeout=10)
    except (OSError, ValueError) as error:
        raise OptionError(f"Cannot reach a Dask scheduler at '{address}': {error}") from None
    atexit.register(client.close)
    return client


@dataclass(slots=True)
class ClusterTable(Table):
    """Its own columns have the kinds and levels, and no rows. A partition numbers its rows as the whole table does."""

    client: Any = None
    partitions: Sequence[tuple[Any, range]] = field(default_factory=list)

    def each_partition(self, work: Callable[[Table, range], Result]) -> Iterator[Result]:
        """In order. Dask makes a lost partition again from its source, so a worker's death changes nothing."""
        import cloudpickle

        parts, rows = [part for part, _ in self.partitions], [rows for _, rows in self.partitions]
        # Not as a keyword of map, which files a large one under its bare name, where another sweep's may still lie.
        futures = self.client.map(partial(_run, cloudpickle.dumps(work)), parts, rows, pure=False)
        return progress.track(_results(self.client, futures), len(futures), "pass")

    def survey(self) -> None:
        """That was done as the partitions were read."""

    def runs(self, starts: range, length: int) -> "ClusterTable":
        partitions, first = [], 0
        for part, rows in self.partitions:
            spans = [(max(start, rows.start), min(start + length, rows.stop)) for start in starts]
            if spans := [(start, stop) for start, stop in spans if start < stop]:
                count = sum(stop - start for start, stop in spans)
                partitions.append((self.client.submit(_thin, part, spans, first), range(first, first + count)))
                first += count
        return ClusterTable(self.columns, first, client=self.client, partitions=partitions)

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.columns, self.rows)  # work refers to its table, whose partitions must not travel with it


def _results(client: Any, futures: list[Any]) -> Iterator[Any]:
    from distributed import KilledWorker

    try:
        while futures:
            results, futures[:_GATHERED] = client.gather(futures[:_GATHERED]), []
            for result in results:
                if isinstance(result, RegressaError):
                    raise result
                yield result
    except KilledWorker as error:
        raise DataError(f"A partition killed every worker that tried it; use smaller partitions. ({error})") from None


def _refusals_returned(work: Callable[..., Result], *arguments: Any) -> Result | RegressaError:
    """A refusal is an answer, not a failure for the worker to log. Dask's own threads use the cores."""
    try:
        with resources.options(threads=1, progress=False):
            return computing(work)(*arguments)
    except RegressaError as error:
        return error


def _run(packed: bytes, partition: Table, rows: range) -> Any:
    with _heap_kept():
        return _refusals_returned(pickle.loads(packed), partition, rows)


@contextmanager
def _heap_kept() -> Iterator[None]:
    """Dask tells glibc to hand freed memory back at once, so each tile would fault its pages in anew: 2.5x the time."""
    own = {
        _TRIM: os.environ.get("MALLOC_TRIM_THRESHOLD_", ""),
        _MMAP: os.environ.get("MALLOC_MMAP_THRESHOLD_", "131072"),
    }
    if not all(value.isdecimal() for value in own.values()) or platform.libc_ver()[0] != "glibc":
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    try:
        for parameter in own:
            mallopt(parameter, 2**25)
        yield
    finally:
        for parameter, value in own.items():
            mallopt(parameter, int(value))


def _placed(columns: dict[str, Stored], first: int, rows: int) -> Table:
    """With an empty stretch before the rows, so that they keep their numbers."""
    gap: Any = range(first)
    return Table(
        {name: replace(each, pieces=[gap, *each.pieces] if first else each.pieces) for name, each in columns.items()},
        first + rows,
    )


def _thin(partition: Table, spans: list[tuple[int, int]], first: int) -> Table:
    columns = {
        name: replace(column, pieces=[np.concatenate([column.raw(start, stop) for start, stop in spans])])
        for name, column in partition.columns.items()
    }
    return _placed(columns, first, sum(stop - start for start, stop in spans))


class _Outline(NamedTuple):
    rows: int
    columns: dict[str, Stored]  # without their rows
    missing: dict[str, int]
    checksums: dict[str, int]


def _load(read: Callable[[Any], Table], piece: Any) -> Table:
    table = read(piece)
    table.survey()
    # Plain arrays, which Dask can move between workers or spill.
    columns = {
        name: replace(each, pieces=[each.raw(0, len(each))], exact=None, spilled=False)
        for name, each in table.columns.items()
    }
    return replace(table, columns=columns, index=None)


def _outline(table: Table | RegressaError) -> _Outline | RegressaError:
    if isinstance(table, RegressaError):
        return table
    empty = {name: replace(column, pieces=[column.raw(0, 0).copy()]) for name, column in table.columns.items()}
    return _Outline(table.rows, empty, table.missing, table.checksums)


def _conform(table: Table, shared: dict[str, Stored], first: int) -> Table:
    """With the kinds and the levels of the whole table."""
    columns = {}
    for name, model in shared.items():
        column = as_kind(name, table.columns[name], model.kind)
        if column.levels != model.levels:
            codes = translation(column.levels, model.levels).take(column.raw(0, len(column)))
            column = Stored("text", [codes], model.levels)
        columns[name] = replace(column, finite=model.finite)
    return _placed(columns, first, table.rows)


def distribute(client: Any, pieces: Sequence[Any], titles: Sequence[str], read: Callable[[Any], Table]) -> ClusterTable:
    """`read` turns each piece, or its future, into a table on a worker. `titles` name the pieces in messages."""
    loaded = [client.submit(partial(_refusals_returned, _load, read), piece, key=None, pure=False) for piece in pieces]
    outlines: list[_Outline] = []
    try:
        outlines.extend(progress.track(_results(client, client.map(_outline, loaded)), len(loaded), "reading"))
    except RegressaError as error:
        raise DataError(f"In {titles[len(outlines)]}: {error}") from None
    except Exception as error:  # a frame's graph runs the user's own code, which can fail in any way
        failed = next((title for title, each in zip(titles, loaded, strict=True) if each.status == "error"), "the data")
        raise DataError(f"Cannot read {failed}: {error}") from error
    shared = {name: _shared_column(name, outlines, titles) for name in outlines[0].columns}
    starts = list(accumulate((outline.rows for outline in outlines), initial=0))
    partitions = [
        (client.submit(_conform, table, shared, start, pure=False), range(start, start + outline.rows))
        for table, outline, start in zip(loaded, outlines, starts, strict=False)
        if outline.rows or not starts[-1]
    ]
    # These depend on the partitions, so their sign marks them as comparable only with others from a cluster.
    digests = {name: repr([each.checksums[name] for each in outlines]).encode() for name in shared}
    checksums = {name: -1 - xxh3_64_intdigest(digest) for name, digest in digests.items()}
    missing = {name: count for name in shared if (count := sum(each.missing.get(name, 0) for each in outlines))}
    return ClusterTable(shared, starts[-1], checksums=checksums, missing=missing, client=client, partitions=partitions)


def _shared_column(name: str, outlines: list[_Outline], titles: Sequence[str]) -> Stored:
    """A partition in which the column is wholly missing has no say in its kind."""
    filled = {
        title: each.columns[name]
        for title, each in zip(titles, outlines, strict=True)
        if each.missing.get(name, 0) < each.rows
    }
    kinds: dict[Kind, str] = {column.kind: title for title, column in reversed(filled.items())}
    if len(kinds) > 1:
        (one, here), (other, there) = list(kinds.items())[:2]
        raise DataError(f"Column '{name}' is of kind {one} in {here}, but {other} in {there}. Give it one type.")
    columns = list(filled.values()) or [outlines[0].columns[name]]
    levels = columns[0].levels
    if any(column.levels != levels for column in columns):
        levels = sort_levels(level for column in columns for level in column.levels)
    return replace(columns[0], levels=levels, finite=all(each.columns[name].finite for each in outlines))
