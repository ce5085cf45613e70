"""One rule for timing any call."""

import gc
import statistics
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PAUSE = 0.3  # seconds; BLAS and OpenMP threads spin for a while after their last job, and would slow the next tool
REPEATS = 5
BUDGET = 3.0  # seconds of repeats, after which no other is started
MANY = 300


def once(call: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def measure(call: Callable[[], T], *, large: bool = True) -> tuple[float, T]:
    """Seconds per call after a warm-up, and the call's result: the best of a few if large, else the median of many."""
    result = call()
    gc.collect()
    time.sleep(PAUSE)
    times = []
    while len(times) < (REPEATS if large else MANY) and sum(times) < BUDGET:
        times.append(once(call)[0])
    return (min if large else statistics.median)(times), result
