"""A progress bar on standard error, for work that lasts. It shows in a terminal or a notebook, and nowhere else."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TypeVar

from regressa import resources

Item = TypeVar("Item")

_QUIET_SECONDS = 1.5
_REDRAW_SECONDS = 0.1
_WIDTH = 24


class _Job(threading.local):
    """One public call. Its loops share a clock, so that many quick passes show as one long job does."""

    depth = 0  # of public calls
    looping = False
    began = 0.0
    due = 0.0
    rounds = 0
    drawn = 0  # the characters on the line


job = _Job()
compiling = threading.Event()


def track(items: Iterable[Item], total: int | None, label: str) -> Iterator[Item]:
    """The items, counted against `total` if that is known. Of nested loops, the outermost shows."""
    if job.looping or not job.depth or not _wanted():
        yield from items
        return
    if not job.began:
        job.began = time.monotonic()
        job.due = job.began + _QUIET_SECONDS
    job.looping, job.rounds = True, job.rounds + (label == "pass")
    try:
        for done, item in enumerate(items, start=1):
            if (now := time.monotonic()) >= job.due:
                job.due = now + _REDRAW_SECONDS
                filled = min(_WIDTH * done // total, _WIDTH) if total else 0
                bar = f"[{'#' * filled}{'.' * (_WIDTH - filled)}] {min(done / total, 1):4.0%}" if total else f"{done:,}"
                _draw(f"regressa: {label}{f' {job.rounds}' * (label == 'pass')} {bar} {now - job.began:.0f} s")
            yield item
    finally:
        job.looping = False


@cache
def announce(message: str) -> None:
    """Once for the process, and also when piped: it explains a pause that no bar can."""
    if sys.stderr is not None:
        print(f"regressa: {message}", file=sys.stderr, flush=True)


def finish() -> None:
    if job.drawn:
        _draw("")
    job.began, job.rounds, job.looping = 0.0, 0, False


def _wanted() -> bool:
    if (chosen := resources.current().progress) is not None:
        return chosen and sys.stderr is not None
    return sys.stderr is not None and (sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel"))


def _draw(line: str) -> None:
    sys.stderr.write(f"\r{line:{job.drawn}}" + ("" if line else "\r"))
    sys.stderr.flush()
    job.drawn = len(line)
