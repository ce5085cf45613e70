"""Running work on several threads with results in a fixed order, while BLAS is held to one."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from regressa import resources

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")
Result = TypeVar("Result")


def ordered_map(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`work` of each item, in order. Only a few results wait at a time.

    The threads live for one call, so there is no pool for a fork to break. The caller's thread works too, because
    waking it for each result costs as much as a small tile does; Ctrl-C reaches it between two array operations.
    """
    allowed = resources.current()
    count = min(allowed.threads, len(items))
    if count <= 1:
        yield from map(work, items)
        return
    _keep_heap()
    changed = threading.Condition()
    done: dict[int, tuple[Any, BaseException | None]] = {}
    taken = given = 0

    def work_on_next(wait_for: int | None) -> bool:
        """False once there is no more to do, or the awaited result is there."""
        nonlocal taken
        with changed:
            while wait_for not in done and not taken < min(given + 2 * count, len(items)):
                if wait_for is None and taken >= len(items):
                    return False
                changed.wait()
            if wait_for in done:
                return False
            index, taken = taken, taken + 1
        try:
            with np.errstate(all="ignore"), resources.options(threads=1, memory=allowed.memory, progress=False):
                outcome: tuple[Any, BaseException | None] = work(items[index]), None
        except BaseException as error:
            if wait_for is not None and not isinstance(error, Exception):
                raise
            outcome = None, error  # raised in its turn, so that the first faulty row is the one named
        with changed:
            done[index] = outcome
            changed.notify_all()
        return True

    def assist() -> None:
        while work_on_next(None):
            pass

    assistants = [threading.Thread(target=assist, name="regressa", daemon=True) for _ in range(count - 1)]
    try:
        for assistant in assistants:
            assistant.start()
        for index in range(len(items)):
            while work_on_next(index):
                pass
            with changed:
                result, error = done.pop(index)
                given += 1
                changed.notify_all()
            if error:
                raise error
            yield result
    finally:
        with changed:
            taken = len(items)
            changed.notify_all()
        for assistant in filter(threading.Thread.is_alive, assistants):
            assistant.join()


@cache
def _keep_heap() -> None:
    # glibc hands freed memory back to the system unless it has seen a larger block freed (M_MMAP_THRESHOLD in
    # mallopt(3)). Without this untouched block, each tile's temporary arrays would fault their pages in anew.
    np.empty(2**24, np.uint8)


def computing(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run a public function with one BLAS thread and without floating-point warnings.

    One BLAS thread makes sums the same on any number of cores, and leaves the cores to our own threads. Results are
    checked for finiteness where it matters.
    """

    @wraps(function)
    def guarded(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with _one_thread, np.errstate(all="ignore"):
            return function(*arguments, **options)

    return guarded


class _OneThread:
    """BLAS's limit is process-wide, so concurrent fits share one count."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.limits: list[int] = []

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.limits = [library.get_num_threads() for library in _blas()]
                for library in _blas():
                    library.set_num_threads(1)
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users = max(self.users - 1, 0)
            if not self.users:
                for library, limit in zip(_blas(), self.limits, strict=False):
                    library.set_num_threads(limit)


_one_thread = _OneThread()


@cache
def _blas() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _OneThread.__init__(_one_thread))  # its users stay in the parent
