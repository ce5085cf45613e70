"""Running a function on what a Dask cluster's workers hold: by one message to each worker, or else as tasks.

A task costs the scheduler over a millisecond, and Dask holds its messages back to send them in batches, so a light
sweep would spend most of its time waiting. The message is only a short cut: whatever it leaves undone, because a
partition is not ready, a worker died, or the work is long or its results large, is done by tasks.
"""

import asyncio
import ctypes
import os
import pickle
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar
from uuid import uuid4

from regressa import resources
from regressa.errors import DataError, RegressaError
from regressa.threads import computing

Result = TypeVar("Result")

_TRIM, _MMAP = -1, -3  # the thresholds of mallopt(3)
_GATHERED = 16  # results to a round trip, which takes longer than a small partition's work
_SECONDS = 1.0  # of the short cut, which shows no progress and which Ctrl-C does not cancel
_ROOM = 2**27  # bytes for its results, which all come back at once

# On a worker: results that proved too large for the message, until their tasks fetch them or another sweep begins.
_spare: dict[tuple[str, int], bytes] = {}


def apply_to_each(client: Any, work: Callable[..., Result], pairs: Sequence[tuple[Any, Any]]) -> Iterator[Result]:
    """`work(future's value, argument)` for each pair of a future and an argument, in order."""
    import cloudpickle

    packed, sweep, done = cloudpickle.dumps(work), uuid4().hex, {}
    if ready := [(k, each.key, argument) for k, (each, argument) in enumerate(pairs) if each.status == "finished"]:
        with suppress(OSError, ValueError):  # a cluster may be set up to block such messages
            for answers in client.run(_on_held, packed, sweep, ready, _ROOM // len(ready), on_error="ignore").values():
                done.update(answers)
    left = [(k, *pair) for k, pair in enumerate(pairs) if k not in done]
    # Not as a keyword of map, which files a large one under its bare name, where another sweep's may still lie.
    futures = client.map(partial(_run, packed, sweep), *zip(*left, strict=True), pure=False) if left else []
    tasks = gathered(client, futures)
    return (_accepted(pickle.loads(done.pop(k))) if k in done else next(tasks) for k in range(len(pairs)))


def gathered(client: Any, futures: list[Any]) -> Iterator[Any]:
    """Their results in order. The list is emptied on the way, so that the workers can forget them."""
    from distributed import KilledWorker

    try:
        while futures:
            results, futures[:_GATHERED] = client.gather(futures[:_GATHERED]), []
            yield from map(_accepted, results)
    except KilledWorker as error:
        raise DataError(f"A partition killed every worker that tried it; use smaller partitions. ({error})") from None


def _accepted(result: Any) -> Any:
    if isinstance(result, RegressaError):
        raise result
    return result


def refusals_returned(work: Callable[..., Result], *arguments: Any) -> Result | RegressaError:
    """A refusal is an answer, not a failure for the worker to log. Dask's own threads use the cores."""
    try:
        with resources.options(threads=1, progress=False):
            return computing(work)(*arguments)
    except RegressaError as error:
        return error


def _run(packed: bytes, sweep: str, index: int, value: Any, argument: Any) -> Any:
    if found := _spare.pop((sweep, index), None):
        return pickle.loads(found)
    with _heap_kept():
        return refusals_returned(pickle.loads(packed), value, argument)


async def _on_held(packed: bytes, sweep: str, ready: list[Any], room: int, dask_worker: Any) -> dict[int, bytes]:
    """Pickled results for the keys that this worker holds. They are made on its own threads, as a task's are."""
    import cloudpickle

    waiting = [(index, key, argument) for index, key, argument in reversed(ready) if key in dask_worker.data]
    answers, deadline = {}, time.monotonic() + _SECONDS
    _spare.clear()

    def answer(value: Any, argument: Any) -> bytes:
        return cloudpickle.dumps(refusals_returned(pickle.loads(packed), value, argument))

    async def serve() -> None:
        loop = asyncio.get_running_loop()
        with suppress(Exception):  # the task meets the same fault, and Dask reports it
            while waiting and time.monotonic() < deadline:
                index, key, argument = waiting.pop()
                found = await loop.run_in_executor(dask_worker.executor, answer, dask_worker.data[key], argument)
                if len(found) <= room:
                    answers[index] = found
                else:
                    _spare[sweep, index] = found
                    waiting.clear()

    with _heap_kept():
        await asyncio.gather(*(serve() for _ in range(dask_worker.state.nthreads)))
    return answers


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
