"""Gaussian mixtures against scikit-learn: from equal starts, and choosing the number of components."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import polars as pl

import regressa as rg
from benchmarks import timing
from benchmarks.adapters import OURS
from benchmarks.learners import timed
from benchmarks.race import Entry, Race

COLUMNS, COMPONENTS = 10, 8


def clusters(rows: int) -> np.ndarray:
    """Of unequal shares and shapes, and overlapping."""
    random = np.random.default_rng(0)
    means = random.normal(0, 1.5, (COMPONENTS, COLUMNS))
    roots = np.eye(COLUMNS) + random.normal(0, 0.2, (COMPONENTS, COLUMNS, COLUMNS))
    owner = random.choice(COMPONENTS, rows, p=random.dirichlet(np.full(COMPONENTS, 8)))
    x = random.normal(size=(rows, COLUMNS))
    for k in range(COMPONENTS):
        x[owner == k] = means[k] + x[owner == k] @ roots[k]
    return x


def run(tools: list[str]) -> list[Race]:
    return [_from_equal_starts(tools), *(_by_bic(rows, tools) for rows in (1000, 100_000, 1_000_000))]


def _from_equal_starts(tools: list[str]) -> Race:
    from sklearn.cluster import kmeans_plusplus
    from sklearn.mixture import GaussianMixture

    x, results = clusters(500_000), {}
    means = kmeans_plusplus(x[:10_000], COMPONENTS, random_state=0)[0]
    shares, spreads = np.full(COMPONENTS, 1 / COMPONENTS), np.tile(np.eye(COLUMNS), (COMPONENTS, 1, 1))
    if OURS in tools:
        times, fit = _ours(x, partial(rg.gmm, "~ .", start={"means": means, "shares": shares, "covariances": spreads}))
        results[OURS] = times, -fit.loglik, f"log-likelihood {fit.loglik:.1f}"
    if "scikit-learn" in tools:
        start = {"means_init": means, "weights_init": shares, "precisions_init": spreads}
        seconds, model = timed(partial(GaussianMixture(COMPONENTS, init_params="random_from_data", **start).fit, x))
        loglik = model.score(x) * len(x)
        results["scikit-learn"] = (seconds,), -loglik, f"log-likelihood {loglik:.1f}"
    return _race(f"equal starts, 500,000 x {COLUMNS}, {COMPONENTS} components", 2, results)


def _by_bic(rows: int, tools: list[str]) -> Race:
    from sklearn.mixture import GaussianMixture

    x, results = clusters(rows), {}
    if OURS in tools:
        times, fit = _ours(x, partial(rg.gmm, "~ ."))
        results[OURS] = times, fit.bic, f"{fit.components} components, BIC {fit.bic:.0f}"
    if "scikit-learn" in tools and rows <= 100_000:
        starts = 10 if rows <= 1000 else 1

        def search() -> tuple[float, int]:
            models = (GaussianMixture(k, n_init=starts, random_state=0).fit(x) for k in range(1, COMPONENTS + 4))
            return min((model.bic(x), model.n_components) for model in models)

        seconds, (bic, count) = timing.once(search)
        results["scikit-learn"] = (seconds,), bic, f"{count} components, BIC {bic:.0f}"
    return _race(f"the default call, {rows:,} x {COLUMNS}", 1, results)


def _ours(x: np.ndarray, call: Callable[[Any], rg.GmmFit]) -> tuple[tuple[float, ...], rg.GmmFit]:
    frame = pl.DataFrame(x, orient="row")
    rg.gmm("~ .", frame.head(1000), components=1)
    measure = timed if len(x) < 1_000_000 else timing.once
    times, fits = zip(*(measure(partial(call, each)) for each in (frame.to_pandas(), frame)), strict=True)
    return times, fits[0]


def _race(title: str, target: float, results: dict[str, tuple[tuple[float, ...], float, str]]) -> Race:
    """From each tool's times, its cost and a remark. A peer may stop short, and regressa may not."""
    race, least = Race(title, target), min((cost for _, cost, _ in results.values()), default=0.0)
    for tool, (times, cost, remark) in results.items():
        fault = "its fit is worse than a peer's" if tool == OURS and cost > least + 0.01 else None
        race.entries[tool] = Entry(tuple(times), True, fault, remark)
        print(f"{title}: {tool} {max(times):.3g} s, {remark}", file=sys.stderr)
    return race
