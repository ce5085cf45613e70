"""The one operation on data: map a function over runs of rows, and take the results in a fixed order."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from regressa.data.table import Batch, Table
from regressa.threads import ordered_map

Result = TypeVar("Result")


def each_run(table: Table, work: Callable[[Batch], Result], size: int) -> Iterator[Result]:
    """The bounds of the runs depend on the data alone, so the results do not depend on the threads."""
    if table.rows <= size:
        return iter([work(Batch(table, 0, table.rows))])
    return ordered_map(
        lambda start: work(Batch(table, start, min(start + size, table.rows))), range(0, table.rows, size)
    )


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
