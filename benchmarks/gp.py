"""Time Gaussian processes against scikit-learn's, and measure a large fit's memory and error."""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np

import regressa as rg
from benchmarks import memory, timing
from benchmarks.adapters import OURS
from benchmarks.learners import arrays, friedman, judged, rmse, timed
from benchmarks.race import Entry, Race

ROWS, MANY, COLUMNS = 3000, 200_000, 5
MOST_BYTES = 2e9


def run(tools: list[str]) -> list[Race]:
    train, test, results = friedman(MANY, COLUMNS, 0)[:ROWS], friedman(20_000, COLUMNS, 1), {}
    races = []
    if OURS in tools:
        if memory.PEAK_RESET.exists():  # memory is measured on Linux only
            races = [_large(rg.gp("y ~ .", train).score(test)["rmse"])]
        call = partial(rg.gp, "y ~ .", kernel="rbf")
        times, (fit, _) = zip(*(timed(partial(call, each)) for each in (train.to_pandas(), train)), strict=True)
        results[OURS] = times, fit.score(test)["rmse"]
    if "scikit-learn" in tools:
        from sklearn.gaussian_process import GaussianProcessRegressor, kernels

        kernel = kernels.ConstantKernel() * kernels.RBF(np.ones(COLUMNS)) + kernels.WhiteKernel(0.1)
        with warnings.catch_warnings(action="ignore"):
            seconds, model = timed(partial(GaussianProcessRegressor(kernel, normalize_y=True).fit, *arrays(train)))
        results["scikit-learn"] = [seconds], rmse(test["y"], model.predict(arrays(test)[0]))
    return [judged(f"exact, with fitted hyperparameters, {ROWS:,} x {COLUMNS}", 3, results), *races]


def _large(exact_error: float) -> Race:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        seconds, peak, error, points = pool.submit(_in_own_process).result()
    remark = f"{points:,} points, peak {peak / 1e9:.2f} GB, RMSE {error:.5g} against {exact_error:.5g}"
    print(f"{MANY:,} rows: {seconds:.3g} s, {remark}", file=sys.stderr)
    fault = "it needs over 2 GB" if peak > MOST_BYTES else "it is no more accurate" if error >= exact_error else None
    entries = {OURS: Entry((seconds,), True, fault, remark)}
    return Race(f"inducing points, {MANY:,} x {COLUMNS}", "under 2 GB, a lower RMSE", entries)


def _in_own_process() -> tuple[float, float, float, int]:
    seconds, fit = timing.once(partial(rg.gp, "y ~ .", friedman(MANY, COLUMNS, 0)))
    error = fit.score(friedman(20_000, COLUMNS, 1))["rmse"]
    peak = memory.status("VmHWM")  # getrusage would give the parent's peak, which a new process inherits
    return seconds, peak, error, fit.n_inducing
