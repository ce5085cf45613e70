"""Races between tools whose answers differ, and are equal in accuracy if their test errors are."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from benchmarks import timing
from benchmarks.adapters import OURS
from benchmarks.race import Entry, Race

T = TypeVar("T")
MARGIN = 0.01


def friedman(rows: int, columns: int, seed: int) -> pl.DataFrame:
    """Friedman's first function of the first five of some uniform columns, with standard normal noise."""
    random = np.random.default_rng(seed)
    x = random.random((columns, rows))
    y = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4] + random.normal(size=rows)
    return pl.DataFrame({f"x{j + 1}": each for j, each in enumerate(x)} | {"y": y})


def arrays(frame: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    return np.ascontiguousarray(frame.drop("y").to_numpy(), float), frame["y"].to_numpy()


def rmse(actual: np.ndarray, predicted: np.ndarray) -> float:
    return float(np.sqrt(np.mean((np.asarray(actual) - predicted) ** 2)))


def timed(call: Callable[[], T]) -> tuple[float, T]:
    """As timing.measure, but a call of over three seconds is its own warm-up and runs once."""
    seconds, result = timing.once(call)
    return (seconds, result) if seconds > timing.BUDGET else timing.measure(call)


def judged(
    title: str, target: float, results: Mapping[str, tuple[Sequence[float], float]], measure: str = "RMSE"
) -> Race:
    """From each tool's times and test error. A tool counts if its error is within 1% of the best peer's."""
    best = min((error for tool, (_, error) in results.items() if tool != OURS), default=np.inf)
    race = Race(title, target)
    for tool, (times, error) in results.items():
        fault = (
            None if error <= best + MARGIN * abs(best) else f"its {measure} is {error / best - 1:.1%} above the best"
        )
        race.entries[tool] = Entry(tuple(times), True, fault, f"{measure} {error:.5g}")
        print(f"{title}: {tool} {max(times):.3g} s, {measure} {error:.5g}", file=sys.stderr)
    return race


def in_r(package: str, code: str, frames: Mapping[str, pl.DataFrame]) -> list[float] | None:
    """The numbers that R code prints, given frames by name; None without R or the package."""
    check = ["Rscript", "-e", f"library({package})"]
    if not shutil.which("Rscript") or subprocess.run(check, capture_output=True).returncode:
        return None
    with tempfile.TemporaryDirectory() as folder:
        for name, frame in frames.items():
            frame.write_csv(Path(folder, f"{name}.csv"), null_value="NA")
        reading = "".join(f'{name} <- read.csv("{name}.csv", stringsAsFactors = TRUE)\n' for name in frames)
        Path(folder, "job.R").write_text(
            f"suppressMessages(library({package}))\noptions(digits = 15)\n{reading}{code}\n"
        )
        done = subprocess.run(["Rscript", "job.R"], cwd=folder, capture_output=True, text=True, check=True)
    return [float(word) for word in done.stdout.split()]
