"""The threads and memory that a fit may use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from numbers import Integral
from pathlib import Path

from regressa.errors import DataError, OptionError

_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}


@dataclass(frozen=True)
class Resources:
    threads: int
    memory: int
    progress: bool | None = None
    scheduler: str | None = None


_chosen: ContextVar[Resources | None] = ContextVar("regressa_resources", default=None)


def current() -> Resources:
    return _chosen.get() or _available()


@contextmanager
def options(
    *,
    threads: int | None = None,
    memory: int | str | None = None,
    progress: bool | None = None,
    scheduler: str | None = None,
) -> Iterator[None]:
    """Set the resources for the work inside a `with` block, in this thread.

    Args:
        threads: Threads to use; by default the cores that the process may use. It never changes a result.
        memory: Memory to plan for, in bytes or as text like 4GB; by default what the process may use.
        progress: Whether long work shows a progress bar; by default it does in a terminal or notebook.
        scheduler: The address of a Dask scheduler, whose workers then read the files, one each, and do the work.
    """
    if threads is not None and (not isinstance(threads, Integral) or threads < 1):
        raise OptionError(f"threads must be a whole number of at least 1, not {threads!r}.")
    if progress not in (None, True, False):
        raise OptionError(f"progress must be True or False, not {progress!r}.")
    outer = current()
    token = _chosen.set(
        Resources(
            int(threads or outer.threads),
            outer.memory if memory is None else _bytes(memory),
            outer.progress if progress is None else progress,
            scheduler or outer.scheduler,
        )
    )
    try:
        yield
    finally:
        _chosen.reset(token)


def require_memory_for(subject: str, needed: float, remedy: str) -> None:
    if needed > (allowed := current().memory):
        raise DataError(
            f"{subject} needs about {needed / 2**30:,.2f} GB, and {allowed / 2**30:,.2f} GB is allowed. {remedy}, or "
            "raise options(memory=)."
        )


def _bytes(memory: int | str) -> int:
    text = str(memory).strip().lower().removesuffix("b").removesuffix("i")
    unit = text[-1:] if text[-1:] in _UNITS else ""
    with suppress(ValueError, OverflowError):
        if (count := int(float(text.removesuffix(unit)) * _UNITS[unit])) > 0:
            return count
    raise OptionError(f"memory must be a positive number of bytes, or text like '4GB', not {memory!r}.")


@cache
def _available() -> Resources:
    threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 8 * 2**30
    # A container's limits are in its control group, where "max" stands for no limit.
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        threads = min(threads, -(-quota // period))
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            memory = min(memory, int(Path("/sys/fs/cgroup", name).read_text()))
    with suppress(ImportError):  # Windows has no such limits
        from resource import RLIM_INFINITY, RLIMIT_AS, RLIMIT_DATA, getrlimit

        caps = (getrlimit(kind)[0] for kind in (RLIMIT_AS, RLIMIT_DATA))
        memory = min([memory, *(cap for cap in caps if cap != RLIM_INFINITY)])
    return Resources(threads, memory)
