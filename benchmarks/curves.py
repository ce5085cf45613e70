"""Time nonlinear least squares against R and SciPy, and broken lines against pwlf and R's segmented."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec

import numpy as np
import polars as pl

import regressa as rg
from benchmarks import timing
from benchmarks.adapters import OURS
from benchmarks.learners import in_r, timed
from benchmarks.race import Entry, Race

FORMULA, START = "y ~ a * exp(-b * x) + c", {"a": 1.0, "b": 1.0, "c": 0.0}
SAME = 1e-6  # the share by which a sum of squares may exceed the best peer's

R_NLS = """
model <- deriv(~ a * exp(-b * x) + c, c("a", "b", "c"), function(a, b, c, x) NULL)
calls <- list(
  function() nls(y ~ a * exp(-b * x) + c, d, c(a = 1, b = 1, c = 0)),
  function() nls(y ~ model(a, b, c, x), d, c(a = 1, b = 1, c = 0)),
  function() nls(y ~ cbind(exp(-b * x), 1), d, c(b = 1), algorithm = "plinear"))
once <- function(call) { start <- Sys.time(); call(); as.numeric(Sys.time() - start, units = "secs") }
for (call in calls) try(cat(median(replicate(300, once(call))), deviance(call()), ""), silent = TRUE)
"""
R_SEGMENTED = """
set.seed(1)
seconds <- system.time(fit <- segmented(lm(y ~ x, d), ~x, npsi = 2, control = seg.control(n.boot = 0)))[[3]]
cat(seconds, deviance(fit))
"""


def run(tools: list[str]) -> list[Race]:
    return [_small(tools), _large(tools), _broken(tools)]


def _rows(count: int, mean: Callable[[np.ndarray], np.ndarray], noise: float) -> pl.DataFrame:
    random = np.random.default_rng(0)
    x = random.uniform(0, 10, count)
    return pl.DataFrame({"x": x, "y": mean(x) + random.normal(0, noise, count)})


def _decay(x: np.ndarray, a: float = 5, b: float = 0.5, c: float = 1) -> np.ndarray:
    return a * np.exp(-b * x) + c


def _slopes(x: np.ndarray, a: float, b: float, _: float) -> np.ndarray:
    fall = np.exp(-b * x)
    return np.array([fall, -a * x * fall, np.ones(len(x))])


def _ours(fit: Callable, data: pl.DataFrame, tools: list[str], large: bool = True) -> dict:
    if OURS not in tools:
        return {}
    runs = [timing.measure(partial(fit, frame), large=large) for frame in (data.to_pandas(), data)]
    return {OURS: ([seconds for seconds, _ in runs], runs[0][1].deviance)}


def _small(tools: list[str]) -> Race:
    data = _rows(100, _decay, 0.2)
    results = _ours(partial(rg.nls, FORMULA, start=START), data, tools, large=False)
    if "R" in tools and (found := in_r("stats", R_NLS, {"d": data})):
        results["R"] = _quickest(list(zip(found[::2], found[1::2], strict=True)))
    return _judged("nls, 100 rows", 1, results)


def _large(tools: list[str]) -> Race:
    from scipy.optimize import curve_fit

    data = _rows(1_000_000, _decay, 0.2)
    results, (x, y) = _ours(partial(rg.nls, FORMULA, start=START), data, tools), data.to_numpy().T.copy()
    if "SciPy" in tools:
        fit = partial(curve_fit, _decay, x, y, list(START.values()), check_finite=False)
        runs = [timed(partial(fit, **options)) for options in ({}, {"jac": _slopes, "col_deriv": True})]
        results["SciPy"] = _quickest([(seconds, np.square(y - _decay(x, *best)).sum()) for seconds, (best, _) in runs])
    return _judged("nls, 1,000,000 rows", 2, results)


def _broken(tools: list[str]) -> Race:
    data = _rows(100_000, lambda x: x - 2 * np.maximum(x - 2, 0) + 1.5 * np.maximum(x - 7.5, 0), 1)
    results, (x, y) = _ours(partial(rg.piecewise, "y ~ x", n_breaks=2), data, tools), data.to_numpy().T.copy()
    if "pwlf" in tools and find_spec("pwlf"):
        from pwlf import PiecewiseLinFit

        def fit(method: str, **options: object) -> float:
            model = PiecewiseLinFit(x, y, seed=0)
            getattr(model, method)(3, **options)
            return model.ssr

        results["pwlf"] = _quickest([timed(partial(fit, "fitfast", pop=2)), timed(partial(fit, "fit"))])
    race = _judged("piecewise, two breaks, 100,000 rows", 5, results)
    if "R" in tools and (found := in_r("segmented", R_SEGMENTED, {"d": data})):
        print(f"R's segmented, from one start: {found[0]:.3g} s, squares {found[1]:.10g}", file=sys.stderr)
    return race


def _quickest(runs: Sequence[tuple[float, float]]) -> tuple[list[float], float]:
    """Of a tool's settings that reach its least sum of squares."""
    seconds, squares = min(run for run in runs if run[1] <= (1 + SAME) * min(each for _, each in runs))
    return [seconds], squares


def _judged(title: str, target: float, results: Mapping[str, tuple[Sequence[float], float]]) -> Race:
    best, race = min((squares for _, squares in results.values()), default=np.inf), Race(title, target)
    for tool, (times, squares) in results.items():
        fault = "its sum of squares is not the least" if tool == OURS and squares > best * (1 + 1e-12) else None
        race.entries[tool] = Entry(tuple(times), True, fault, f"squares {squares:.10g}")
    return race
