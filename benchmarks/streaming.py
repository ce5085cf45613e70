"""A Poisson fit streamed from Parquet files: its peak memory, and its time beside a loaded fit's. Linux only."""

import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import regressa as rg
from benchmarks import timing
from benchmarks.memory import status

ROWS, COLUMNS = 25_000_000, 20
PEAK_TARGET = 1e9  # bytes
TIME_TARGET = 3.0

_ROWS_IN_A_FILE = 1_000_000
_LOADED_FILES = 25
_BYTES_IN_A_ROW = 2 * 8 * (COLUMNS + 1)  # in the files, and again in the spill
_TRUTH = np.linspace(-0.1, 0.1, COLUMNS)


class Result(NamedTuple):
    rows: int
    peak: int
    seconds: float
    loaded_seconds: float  # scaled to the same number of rows
    wrong: bool


def has_room(rows: int) -> bool:
    return shutil.disk_usage(tempfile.gettempdir()).free > 1.1 * rows * _BYTES_IN_A_ROW


def run(rows: int) -> Result:
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        _write(Path(folder), rows)
        os.sync()  # or the files would still be going to disk during the timing
        loaded_rows, loaded_seconds, expected = pool.submit(_loaded, Path(folder)).result()
        peak, seconds, coef, se = pool.submit(_streamed, Path(folder)).result()
    right = np.array_equal(coef, expected) if loaded_rows == rows else (abs(coef[1:] - _TRUTH) < 5 * se[1:]).all()
    return Result(rows, peak, seconds, loaded_seconds * rows / loaded_rows, not right)


def _write(folder: Path, rows: int) -> None:
    for index, start in enumerate(range(0, rows, _ROWS_IN_A_FILE)):
        random = np.random.default_rng(index)
        x = random.standard_normal((COLUMNS, min(_ROWS_IN_A_FILE, rows - start)))
        columns = {f"x{place}": values for place, values in enumerate(x)} | {"y": random.poisson(np.exp(_TRUTH @ x))}
        pl.DataFrame(columns).write_parquet(folder / f"{index:05}.parquet")


def _fit(data: object) -> rg.GlmFit:
    return rg.glm("y ~ .", data, family="poisson")


def _best(data: object) -> tuple[float, rg.GlmFit]:
    return min((timing.once(lambda: _fit(data)) for _ in range(3)), key=lambda run: run[0])


def _loaded(folder: Path) -> tuple[int, float, np.ndarray]:
    frame = pl.read_parquet(sorted(folder.iterdir())[:_LOADED_FILES])
    seconds, fit = _best(frame)
    return frame.height, seconds, np.asarray(fit.coef)


def _streamed(folder: Path) -> tuple[int, float, np.ndarray, np.ndarray]:
    seconds, fit = _best(folder)
    return status("VmHWM"), seconds, np.asarray(fit.coef), np.asarray(fit.se)
