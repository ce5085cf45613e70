"""The one operation on data: map a function over runs of rows, and take the results in a fixed order.

Threads run it over a table in memory or in a spill, and a cluster's workers over their partitions.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, TypeVar, cast

import numpy as np

from regressa import progress
from regressa.data.table import Batch, Table
from regressa.threads import ordered_map

Result = TypeVar("Result")
Total = TypeVar("Total")


def each_run(table: Table, work: Callable[[Batch], Result], size: int) -> Iterator[Result]:
    """The bounds of the runs depend on the data alone, so the results do not depend on the threads."""
    if is_spread(table):
        return chain.from_iterable(_on_cluster(table, work, size, list))
    return _runs(table, range(table.rows), work, size)


def sum_runs(
    table: Table, work: Callable[[Batch], Result], size: int, total: Callable[[Iterator[Result]], Total]
) -> Total:
    """`total` adds up the runs' results where the rows lie, so that only sums travel."""
    if is_spread(table):
        return add_up(_on_cluster(table, work, size, total))
    return total(_runs(table, range(table.rows), work, size))


def in_turn(
    table: Table, work: Callable[[Total, Batch], Total], size: int, state: Total, random: np.random.Generator
) -> Total:
    """Carry a state through the runs, one at a time and in random order. On a cluster it goes from worker to worker."""

    def through(state: Total, order: np.random.Generator, part: Table, rows: range) -> Total:
        for start in order.permutation(rows[::size]).tolist():
            state = work(state, Batch(part, start, min(start + size, rows.stop)))
        return state

    if not is_spread(table):
        return through(state, random, table, range(table.rows))
    parts = cast(Any, table).parts()
    order = np.random.default_rng(random.integers(2**63))
    for index in order.permutation(len(parts)):
        (state,) = parts[index].each_partition(partial(through, state, order.spawn(1)[0]))
    return state


def pool_runs(
    table: Table,
    work: Callable[[Batch], Result],
    size: int,
    join: Callable[[list[Result]], Total],
    tasks: Sequence[Callable[[Total], Any]],
) -> Iterator[Any]:
    """For methods that need all their rows in one place. On a cluster that is each worker, and never the client."""
    if is_spread(table):
        return table.pooled(lambda partition, rows: list(_runs(partition, rows, work, size)), join, tasks)  # type: ignore[attr-defined]
    whole = join(list(each_run(table, work, size)))
    return ordered_map(lambda task: task(whole), tasks)


def is_spread(table: Table) -> bool:
    return hasattr(table, "each_partition")


def _on_cluster(
    table: Any, work: Callable[[Batch], Result], size: int, total: Callable[[Iterator[Result]], Total]
) -> Iterator[Total]:
    return table.each_partition(lambda partition, rows: total(_runs(partition, rows, work, size)))


def _runs(table: Table, rows: range, work: Callable[[Batch], Result], size: int) -> Iterator[Result]:
    if len(rows) <= size:
        return iter([work(Batch(table, rows.start, rows.stop))])
    starts = rows[::size]
    results = ordered_map(lambda start: work(Batch(table, start, min(start + size, rows.stop))), starts)
    return progress.track(results, len(starts), "pass")


def add_up(results: Iterable[Result]) -> Result:
    """The sum, into the first result. Tuples add entry by entry, and None is zero."""
    total: Any = None
    for result in results:
        total = _add(total, result)
    return total


def _add(total: Any, more: Any) -> Any:
    if total is None or more is None:
        return more if total is None else total
    if isinstance(total, tuple):
        entries = map(_add, total, more)
        return type(total)(*entries) if hasattr(total, "_fields") else tuple(entries)
    total += more
    return total
