"""The peak resident memory that a large fit adds beyond one p x p matrix, as a share of its columns. Linux only."""

import ctypes
import gc
import os
import re
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

import pyarrow as pa

from benchmarks import adapters
from benchmarks.works import Work

TARGET = 0.5
LIBRARIES = ("pandas", "polars")
PEAK_RESET = Path("/proc/self/clear_refs")

# Polars' allocator keeps freed pages for a while, and a fit that reused the warm-up's pages would seem to need none.
RETURN_FREED_PAGES = {"_RJEM_MALLOC_CONF": "dirty_decay_ms:0,muzzy_decay_ms:0"}


def run(work: Work) -> list[float]:
    """One share for each of `LIBRARIES`, each from a process of its own."""
    with (
        mock.patch.dict(os.environ, RETURN_FREED_PAGES),
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        return [pool.submit(_share, work, library).result() for library in LIBRARIES]


def _share(work: Work, library: str) -> float:
    model = adapters.load(adapters.OURS).model
    frame = work.frames()[library][work.used]
    size = frame.estimated_size() if library == "polars" else frame.memory_usage(index=False, deep=True).sum()
    matrix = 8 * len(model(work, frame).coef) ** 2  # this first fit loads the compiled kernels
    _release_free_memory()
    PEAK_RESET.write_text("5")
    before = status("VmRSS")
    model(work, frame)
    return (status("VmHWM") - before - matrix) / size


def _release_free_memory() -> None:
    gc.collect()
    pa.default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)


def status(field: str) -> int:
    """In bytes."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])
