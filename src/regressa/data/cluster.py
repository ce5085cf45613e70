"""A table whose partitions lie on a Dask cluster's workers. Work goes to them, and only results come back."""

import atexit
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import accumulate, compress, cycle, pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
from xxhash import xxh3_64_intdigest

from regressa import progress, resources
from regressa.arrays import Integers
from regressa.column import Kind, sort_levels, translation
from regressa.data.dispatch import apply_to_each, gathered, refusals_returned
from regressa.data.kinds import as_kind
from regressa.data.stored import Stored
from regressa.data.table import Table
from regressa.errors import DataError, OptionError, RegressaError

Result = TypeVar("Result")

_FEW_ROWS = 2**10  # a sample up to this comes to the client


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
        results = apply_to_each(self.client, partial(_in_place, work, self.columns), self.partitions)
        return progress.track(results, len(self.partitions), "pass")

    def pooled(
        self, work: Callable[[Table, range], list[Any]], join: Callable[[list[Any]], Any], tasks: Sequence[Any]
    ) -> Iterator[Any]:
        """Each task's result on what `join` makes of the partitions' results. The workers take the tasks in turn."""
        client, workers = self.client, list(self.client.nthreads()) or [None]
        own = partial(refusals_returned, _in_place, work, self.columns)
        whole = client.submit(
            _joined, join, client.map(own, *zip(*self.partitions, strict=True), pure=False), pure=False
        )
        futures = [
            client.submit(_on_whole, task, whole, workers=worker, allow_other_workers=bool(worker), pure=False)
            for task, worker in zip(tasks, cycle(workers))
        ]
        return gathered(client, futures)

    @property
    def room(self) -> float:
        """The least memory that any worker may use."""
        limits = self.client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit, on_error="ignore")
        return min(filter(None, limits.values()), default=np.inf)

    def parts(self) -> list["ClusterTable"]:
        """For each partition, the table whose sweeps reach that one alone."""
        return [replace(self, partitions=[partition]) for partition in self.partitions]

    def survey(self) -> None:
        """That was done as the partitions were read."""

    def runs(self, starts: range, length: int) -> Table:
        def within(rows: range) -> Integers:
            near = np.array(starts[bisect_right(starts, rows.start - length) : bisect_left(starts, rows.stop)], np.intp)
            chosen = (near[:, None] + np.arange(length)).ravel() - rows.start
            return chosen[(chosen >= 0) & (chosen < len(rows))]

        def thin(table: Table, rows: range) -> Table:
            return table.take(within(rows))

        counts = [len(within(rows)) for _, rows in self.partitions]
        sampled = list(compress(self.partitions, counts))
        if sum(counts) <= _FEW_ROWS:
            found = list(apply_to_each(self.client, thin, sampled))
            columns = {
                name: replace(column, pieces=[np.concatenate([each.columns[name][:] for each in found])])
                for name, column in self.columns.items()
            }
            return Table(columns, sum(counts))
        futures = self.client.map(thin, *zip(*sampled, strict=True), pure=False)
        partitions = list(zip(futures, _ranges(filter(None, counts)), strict=True))
        return ClusterTable(self.columns, sum(counts), client=self.client, partitions=partitions)

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.columns, self.rows)  # work refers to its table, whose partitions must not travel with it


def _ranges(counts: Iterable[int]) -> list[range]:
    return [range(start, stop) for start, stop in pairwise(accumulate(counts, initial=0))]


def _in_place(work: Callable[[Table, range], Result], shared: dict[str, Stored], table: Table, rows: range) -> Result:
    """With an empty stretch before the partition's rows, so that they keep their numbers."""
    gap: list[Any] = [range(rows.start)] if rows.start else []
    columns = {name: replace(column, pieces=[*gap, *table.columns[name].pieces]) for name, column in shared.items()}
    return work(Table(columns, rows.stop), rows)


def _joined(join: Callable[[list[Any]], Any], parts: list[Any]) -> Any:
    refusals = [part for part in parts if isinstance(part, RegressaError)]
    return refusals[0] if refusals else refusals_returned(join, [each for part in parts for each in part])


def _on_whole(task: Callable[[Any], Any], whole: Any) -> Any:
    return whole if isinstance(whole, RegressaError) else refusals_returned(task, whole)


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


def _conform(table: Table, shared: dict[str, Stored]) -> Table:
    """With the kinds and the levels of the whole table."""
    columns = {}
    for name, model in shared.items():
        column = as_kind(name, table.columns[name], model.kind)
        if column.levels != model.levels:
            codes = translation(column.levels, model.levels).take(column.raw(0, len(column)))
            column = Stored("text", [codes], model.levels)
        columns[name] = column
    return Table(columns, table.rows)


def _agrees(outline: _Outline, shared: dict[str, Stored]) -> bool:
    return all(
        (own.kind, own.levels) == (shared[name].kind, shared[name].levels) for name, own in outline.columns.items()
    )


def distribute(client: Any, pieces: Sequence[Any], titles: Sequence[str], read: Callable[[Any], Table]) -> ClusterTable:
    """`read` turns each piece, which may be delayed, into a table on a worker. `titles` name the pieces in messages."""
    from dask.delayed import Delayed, delayed

    # One graph, since Dask holds back a second message for longer than a small partition takes to read.
    load, outline = delayed(partial(refusals_returned, _load, read)), delayed(_outline)
    tables = [load(piece if isinstance(piece, Delayed) else delayed(piece, traverse=False)) for piece in pieces]
    futures = client.compute([*tables, *map(outline, tables)], optimize_graph=False)
    loaded = futures[: len(tables)]
    outlines: list[_Outline] = []
    try:
        outlines.extend(progress.track(gathered(client, futures[len(tables) :]), len(loaded), "reading"))
    except RegressaError as error:
        raise DataError(f"In {titles[len(outlines)]}: {error}") from None
    except Exception as error:  # a frame's graph runs the user's own code, which can fail in any way
        failed = next((title for title, each in zip(titles, loaded, strict=True) if each.status == "error"), "the data")
        raise DataError(f"Cannot read {failed}: {error}") from error
    shared = {name: _shared_column(name, outlines, titles) for name in outlines[0].columns}
    total = sum(each.rows for each in outlines)
    partitions = [
        (table if _agrees(each, shared) else client.submit(_conform, table, shared, pure=False), rows)
        for table, each, rows in zip(loaded, outlines, _ranges(each.rows for each in outlines), strict=True)
        if rows or not total
    ]
    # These depend on the partitions, so their sign marks them as comparable only with others from a cluster.
    digests = {name: repr([each.checksums[name] for each in outlines]).encode() for name in shared}
    checksums = {name: -1 - xxh3_64_intdigest(digest) for name, digest in digests.items()}
    missing = {name: count for name in shared if (count := sum(each.missing.get(name, 0) for each in outlines))}
    return ClusterTable(shared, total, checksums=checksums, missing=missing, client=client, partitions=partitions)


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
