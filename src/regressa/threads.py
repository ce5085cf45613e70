"""Running work on several threads with results in a fixed order, while BLAS is held to one."""

import atexit
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, wraps
from importlib import import_module
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from regressa import assistants, progress, resources
from regressa.progress import job

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")
Result = TypeVar("Result")

_IDLE_SECONDS = 10.0
_PARTING_SECONDS = 0.5
_SYMBOLS = [("MKL_Get_Max_Threads", "MKL_Set_Num_Threads")] + [
    (f"{prefix}openblas_get_num_threads{suffix}", f"{prefix}openblas_set_num_threads{suffix}")
    for prefix in ("", "scipy_")
    for suffix in ("", "64_", "_64")
]


def ordered_map(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`work` of each item, in order. Only a few results wait at a time.

    The threads live for one public call, so there is no pool for a fork to break. The caller's thread works too,
    since waking it for each result costs as much as a small tile does; Ctrl-C reaches it between two array operations.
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
    suspended = False

    def work_on_next(wait_for: int | None) -> bool:
        """False once there is no more to do, or the awaited result is there."""
        nonlocal taken
        with changed:
            while wait_for not in done and not taken < min(given + 2 * count, len(items)):
                if wait_for is None and taken >= len(items):
                    return False
                # A consumer that failed may never resume or close this generator, while a traceback keeps it alive.
                if not changed.wait(_IDLE_SECONDS) and suspended:
                    return False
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

    def assist() -> bool:
        _lower(_blas()[1])
        while work_on_next(None):
            pass
        return taken >= len(items)  # or else the map was abandoned

    engaged: list[assistants.Assistant] = []
    patience = None
    try:
        with suppress(RuntimeError):  # the system allows no more threads, so the others do the work
            for _ in range(count - 1):
                (assistant := assistants.engage()).give(assist)
                engaged.append(assistant)
        for index in range(len(items)):
            while work_on_next(index):
                pass
            with changed:
                result, error = done.pop(index)
                given += 1
                changed.notify_all()
            if error is not None:
                raise error
            suspended = True
            yield result
            suspended = False
    except (KeyboardInterrupt, GeneratorExit):
        patience = time.monotonic() + _PARTING_SECONDS  # an assistant still at work ends by itself after its item
        raise
    finally:
        if not sys.is_finalizing():
            with changed:
                taken = len(items)
                changed.notify_all()
            for assistant in engaged:
                if assistant.wait(patience and max(patience - time.monotonic(), 0)):
                    assistants.keep(assistant)
                else:
                    assistant.dismiss()
            if not job.depth:
                assistants.dismiss_idle()


_importers: dict[str, threading.Event] = {}


def import_aside(module: str, subject: str = "") -> None:
    """Import a module that compiles code, on another thread, so that Ctrl-C can end the wait.

    LLVM does not return to the interpreter for seconds at a time, and its callbacks swallow KeyboardInterrupt. With a
    `subject`, it says so if it has to compile.
    """
    if (known := _importers.get(module)) and known.is_set():
        return
    fresh = threading.Event()
    finished = _importers.setdefault(module, fresh)

    def run() -> None:
        try:
            import_module(module)
        finally:
            finished.set()

    if finished is fresh:
        try:
            threading.Thread(target=run, name="regressa import", daemon=True).start()
        except RuntimeError:
            finished.set()
    while not finished.wait(0.05):
        if subject and progress.compiling.is_set() and resources.current().progress is not False:
            progress.announce(f"compiling {subject}. This takes a few seconds, and later runs use the cache.")


def importing() -> bool:
    return not all(finished.is_set() for finished in list(_importers.values()))


def _finish_imports() -> None:
    """A forked child would inherit a locked module, and an exit would unload LLVM under a running thread."""
    for finished in list(_importers.values()):
        finished.wait(120)


@atexit.register
def _before_exit() -> None:
    if not isinstance(
        getattr(sys, "last_value", None), KeyboardInterrupt
    ):  # that exit is by signal, and unloads nothing
        _finish_imports()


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
        before = _lower(_blas()[1])
        job.depth += 1
        try:
            with _one_thread, np.errstate(all="ignore"):
                return function(*arguments, **options)
        finally:
            job.depth -= 1
            if job.began and not job.depth:
                progress.finish()
            if not job.depth:
                assistants.dismiss_idle()
            _restore(before)

    return guarded


class _Limit(NamedTuple):
    get: Callable[[], int]
    set: Callable[[int], Any]


class _OneThread:
    """BLAS's limit is mostly process-wide, so concurrent fits share one count."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.before: list[tuple[_Limit, int]] = []

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.before = _lower(_blas()[0])
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users = max(self.users - 1, 0)
            if not self.users:
                _restore(self.before)

    def after_fork(self) -> None:
        """The users stay in the parent."""
        if self.users:
            _restore(self.before)
        self.lock, self.users = threading.Lock(), 0


_one_thread = _OneThread()


def _lower(limits: list[_Limit]) -> list[tuple[_Limit, int]]:
    before = [(limit, limit.get()) for limit in limits]
    for limit in limits:
        limit.set(1)
    return before


def _restore(before: list[tuple[_Limit, int]]) -> None:
    for limit, count in before:
        limit.set(count)


@cache
def _blas() -> tuple[list[_Limit], list[_Limit]]:
    """The limits that hold for the whole process, and those that each thread has for itself."""
    from threadpoolctl import ThreadpoolController

    shared, own = [], []
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        limit = _Limit(library.get_num_threads, library.set_num_threads)
        if library.internal_api == "openblas" and library.threading_layer == "openmp":
            own.append(limit)
            continue
        # From 3.8, threadpoolctl silently ignores all but the first thread that sets a limit, so call the library.
        for get, put in _SYMBOLS:
            if hasattr(library.dynlib, put):
                limit = _Limit(getattr(library.dynlib, get), getattr(library.dynlib, put))
        shared.append(limit)
    return shared, own


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_finish_imports, after_in_child=_one_thread.after_fork)
