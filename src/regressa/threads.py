"""Running work on several threads with results in a fixed order, while BLAS is held to one."""

import os
import threading
from collections import deque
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

    The threads live for one call, so there is no pool for a fork to break, and the caller's thread only waits, so
    Ctrl-C reaches it at once.
    """
    count = min(resources.current().threads, len(items))
    if count <= 1:
        yield from map(work, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    def alone(item: Item) -> Result:
        with np.errstate(all="ignore"), resources.options(threads=1, memory=memory, progress=False):
            return work(item)

    memory = resources.current().memory
    _keep_heap()
    pool = ThreadPoolExecutor(count, "regressa")
    waiting: deque[Future[Result]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(alone, item))
            if len(waiting) > count + 1:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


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
