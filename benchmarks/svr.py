"""Time support vector regression against scikit-learn and its Intel extension."""

import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
import polars as pl

import regressa as rg
from benchmarks.adapters import OURS
from benchmarks.learners import MARGIN, arrays, friedman, judged, rmse, timed
from benchmarks.race import Race


def run(tools: list[str]) -> list[Race]:
    from sklearn.svm import SVR, LinearSVR

    kernel = {"gamma": 0.1, "epsilon": 0.1, "cache_size": 2000}
    curved = {"scikit-learn": [partial(SVR, **kernel)]}
    if find_spec("sklearnex"):
        from sklearnex.svm import SVR as Intel

        curved["scikit-learn-intelex"] = [partial(Intel, **kernel)]
    same = partial(LinearSVR, epsilon=0.1, random_state=0)
    straight = [partial(same, tol=0.1, max_iter=20), partial(same, loss="squared_epsilon_insensitive", dual=False)]
    return [
        _race("RBF SVR, 20,000 x 10, fit and predict", "rbf", (20_000, 10), curved, tools),
        _race("linear SVR, 1,000,000 x 20", "linear", (1_000_000, 20), {"scikit-learn": straight}, tools),
    ]


def _race(title: str, kernel: str, shape: tuple[int, int], peers: dict, tools: list[str]) -> Race:
    train, test, results = friedman(*shape, 0), friedman(20_000, shape[1], 1), {}
    if OURS in tools:
        pairs = (train.to_pandas(), test.to_pandas()), (train, test)
        times, (predicted, _) = zip(*(timed(partial(_ours, kernel, *pair)) for pair in pairs), strict=True)
        results[OURS] = times, rmse(test["y"], predicted)
    for tool, makers in peers.items():
        if tool in tools:
            runs = [_peer(make, train, test) for make in makers]
            seconds, error = min(run for run in runs if run[1] <= (1 + MARGIN) * min(error for _, error in runs))
            results[tool] = [seconds], error
    return judged(title, 2, results)


def _ours(kernel: str, train: object, test: object) -> np.ndarray:
    return rg.svr("y ~ .", train, kernel=kernel).predict(test)


def _peer(make: Callable, train: pl.DataFrame, test: pl.DataFrame) -> tuple[float, float]:
    """It is timed from arrays that are already standardised."""
    (x, y), (new, actual) = arrays(train), arrays(test)
    centre, spread, level, unit = x.mean(axis=0), x.std(axis=0, ddof=1), y.mean(), y.std(ddof=1)
    x, new, y = (x - centre) / spread, (new - centre) / spread, (y - level) / unit
    with warnings.catch_warnings(action="ignore"):  # that it was stopped early
        seconds, predicted = timed(lambda: make().fit(x, y).predict(new))
    return seconds, rmse(actual, level + unit * predicted)
