"""Time MCMC against Bambi, and evidence and ARD against scikit-learn.

Bambi needs an older Numba than regressa does, so it runs in a process of its own. BAMBI_PATH may name a folder that it
was installed into with pip's --target.
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import regressa as rg
from benchmarks.adapters import OURS
from benchmarks.learners import arrays, judged, rmse, timed
from benchmarks.race import Entry, Race

_PER = 1000  # effective draws
_BAMBI = """
import contextlib, json, sys, time
with contextlib.suppress(ImportError):
    import matplotlib.style.core  # arviz_plots uses it without importing it
import arviz, bambi, pandas
data = pandas.read_parquet(sys.argv[1])
formula, runs = "y ~ " + " + ".join(data.columns[:-1]), []
for sampler in ("nutpie", "nutpie", "pymc"):
    start = time.perf_counter()
    model = bambi.Model(formula, data, family="bernoulli")
    found = model.fit(tune=400, chains=4, cores=2, inference_method=sampler, random_seed=1, progressbar=False)
    seconds = time.perf_counter() - start
    runs.append((sampler, seconds, min(float(each) for each in arviz.ess(found).values())))
print(json.dumps(runs))
"""


def run(tools: list[str]) -> list[Race]:
    return [_sampling(tools), *_relevance(tools)]


def _frame(rows: int, slopes: np.ndarray, seed: int, binary: bool) -> pl.DataFrame:
    random = np.random.default_rng(seed)
    x = random.normal(size=(len(slopes), rows)) + 0.5 * random.normal(size=rows)
    y = slopes @ x + (random.logistic(size=rows) if binary else random.normal(size=rows))
    return pl.DataFrame({f"x{j + 1}": each for j, each in enumerate(x)} | {"y": (y > 0).astype(int) if binary else y})


def _entry(runs: list[tuple[str, float, float]]) -> Entry:
    remark = "; ".join(f"{name}{effective:,.0f} in {seconds:.3g} s" for name, seconds, effective in runs)
    print(f"MCMC: {remark}", file=sys.stderr)
    return Entry(tuple(_PER * seconds / effective for _, seconds, effective in runs), remark=remark)


def _sampling(tools: list[str]) -> Race:
    frame = _frame(10_000, np.linspace(-0.5, 0.5, 20), 0, True)
    race = Race(f"MCMC, logistic, 10,000 x 20, per {_PER:,} effective draws", 3)
    if OURS in tools:
        call = partial(rg.bayes, "y ~ .", frame.to_pandas(), family="binomial", method="mcmc")
        call()
        seconds, fit = timed(call)
        race.entries[OURS] = _entry([("", seconds, fit.diagnostics["ess"])])
    environment = os.environ | {"PYTHONPATH": os.environ.get("BAMBI_PATH", "")}
    check = [sys.executable, "-c", "import importlib.util, sys; sys.exit(not importlib.util.find_spec('bambi'))"]
    if "bambi" in tools and not subprocess.run(check, env=environment).returncode:
        with tempfile.TemporaryDirectory() as folder:
            frame.write_parquet(path := Path(folder, "rows.parquet"))
            command = [sys.executable, "-c", _BAMBI, path]
            printed = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
        runs = json.loads(printed.splitlines()[-1])
        print(f"MCMC: bambi {runs}", file=sys.stderr)
        sampler, seconds, effective = min(runs, key=lambda run: run[1] / run[2])
        race.entries["bambi"] = _entry([(f"{sampler}, ", seconds, effective)])
    return race


def _relevance(tools: list[str]) -> list[Race]:
    slopes = np.append(np.linspace(0.1, 1, 10), np.zeros(40))
    frame, test = _frame(200_000, slopes, 1, False), _frame(20_000, slopes, 2, False)
    (x, y), (new, actual), races = arrays(frame), arrays(test), []
    for prior, peer in ("evidence", "BayesianRidge"), ("ard", "ARDRegression"):
        results = {}
        if OURS in tools:
            calls = (partial(rg.bayes, "y ~ .", each, prior=prior) for each in (frame.to_pandas(), frame))
            times, fits = zip(*map(timed, calls), strict=True)
            results[OURS] = times, rmse(actual, fits[0].predict(test))
        if "scikit-learn" in tools:
            from sklearn import linear_model

            seconds, fit = timed(partial(getattr(linear_model, peer)().fit, x, y))
            results["scikit-learn"] = (seconds,), rmse(actual, fit.predict(new))
        races.append(judged(f"{prior}, 200,000 x 50, against {peer}", 3, results))
    return races
