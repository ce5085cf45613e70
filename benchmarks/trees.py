"""Time trees and forests against scikit-learn, its Intel extension, ranger and XGBoost's forest."""

import os
import pickle
import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import polars as pl

import regressa as rg
from benchmarks import timing, works
from benchmarks.adapters import OURS
from benchmarks.learners import arrays, friedman, in_r, judged, rmse, timed
from benchmarks.race import Entry, Race

TREES, LEAF, ROWS = 100, 5, 100_000
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def run(tools: list[str]) -> list[Race]:
    races = _forests("Friedman, 100,000 x 20", friedman(ROWS, 20, 0), friedman(ROWS, 20, 1), tools)
    if works.HOUSING.exists():
        houses = pl.read_csv(works.HOUSING).rename({"median_house_value": "y"}).drop_nulls()
        houses = houses.with_columns(pl.col("ocean_proximity").rank("dense")).sample(fraction=1, shuffle=True, seed=0)
        train, test = houses[:16_000], houses[16_000:]
        races += _forests("California, 16,000 x 9", train, test, tools)
    else:
        print("California is skipped: give its CSV file with --housing.", file=sys.stderr)
    return [*races, _tree(tools)]


def _peers(tries: int, columns: int) -> dict:
    from sklearn.ensemble import RandomForestRegressor

    settings = {"n_estimators": TREES, "min_samples_leaf": LEAF, "max_features": tries, "n_jobs": CORES}
    peers = {"scikit-learn": [partial(RandomForestRegressor, **settings)]}
    if find_spec("sklearnex"):
        from sklearnex.ensemble import RandomForestRegressor as Intel

        peers["scikit-learn-intelex"] = [partial(Intel, **settings, max_bins=bins) for bins in (256, 64)]
    if find_spec("xgboost"):
        from xgboost import XGBRFRegressor

        own = {
            "max_depth": 0,
            "min_child_weight": LEAF,
            "subsample": 0.632,
            "colsample_bynode": (tries + 0.01) / columns,
        }
        peers["xgboost"] = [partial(XGBRFRegressor, n_estimators=TREES, n_jobs=CORES, **own)]
    return peers


def _forests(title: str, train: pl.DataFrame, test: pl.DataFrame, tools: list[str]) -> list[Race]:
    many = test[np.arange(ROWS) % test.height]
    (x, y), (new, actual), tries = arrays(train), arrays(many), (train.width - 1) // 3
    fits, predictions, singles = {}, {}, {}
    sizes = Race(f"the saved forest, {title}", 2, unit="MB")
    if OURS in tools:
        call = partial(rg.forest, "y ~ .", trees=TREES, min_leaf=LEAF, max_features=tries)
        times, (fit, _) = zip(
            *(timing.measure(partial(call, each)) for each in (train.to_pandas(), train)), strict=True
        )
        error, frames = fit.score(many)["rmse"], (many.to_pandas(), many)
        fits[OURS] = times, error
        predictions[OURS] = [timing.measure(partial(fit.predict, each))[0] for each in frames], error
        singles[OURS] = [timing.measure(partial(fit.predict, each[:1]), large=False)[0] for each in frames], error
        with tempfile.TemporaryDirectory() as folder:
            fit.save(path := Path(folder, "forest.model"))
            sizes.entries[OURS] = Entry((path.stat().st_size / 1e6,))
    for tool, makers in _peers(tries, x.shape[1]).items():
        if tool not in tools:
            continue
        runs = [timed(partial(make(random_state=0).fit, x, y)) for make in makers]
        errors = [rmse(actual, model.predict(new)) for _, model in runs]
        good = [(*run, error) for run, error in zip(runs, errors, strict=True) if error <= 1.01 * min(errors)]
        seconds, model, error = min(good, key=lambda each: each[0])
        fits[tool], predictions[tool] = ([seconds], error), ([timed(partial(model.predict, new))[0]], error)
        if tool == "scikit-learn":
            sizes.entries[tool] = Entry((len(pickle.dumps(model)) / 1e6,))
            model.n_jobs = 1  # its threads only slow a single row
        singles[tool] = [timing.measure(partial(model.predict, new[:1]), large=False)[0]], error
    return [
        judged(f"{TREES} trees, {title}", 2, fits),
        judged(f"predicting {ROWS:,} rows, {title}", 2, predictions),
        judged(f"predicting one row, {title}", 2, singles),
        sizes,
        *_against_ranger(title, train, many, tries, tools),
    ]


def _against_ranger(title: str, train: pl.DataFrame, test: pl.DataFrame, tries: int, tools: list[str]) -> list[Race]:
    """It has no least leaf, but a size up to which nodes stay whole, so regressa takes that rule for this race."""
    code = f"""t <- system.time(f <- ranger(y ~ ., train, num.trees = {TREES}, mtry = {tries},
        min.node.size = {2 * LEAF}, num.threads = {CORES}, oob.error = FALSE, verbose = FALSE))
        cat(t[["elapsed"]], sqrt(mean((predict(f, test)$predictions - test$y)^2)))"""
    if not ("ranger" in tools and OURS in tools and (found := in_r("ranger", code, {"train": train, "test": test}))):
        return []
    call = partial(rg.forest, "y ~ .", trees=TREES, min_split=2 * LEAF + 1, max_features=tries)
    times, (fit, _) = zip(*(timing.measure(partial(call, each)) for each in (train.to_pandas(), train)), strict=True)
    results = {OURS: (times, fit.score(test)["rmse"]), "ranger": ([found[0]], found[1])}
    return [judged(f"{TREES} trees by ranger's rule, {title}", 2, results)]


def _tree(tools: list[str]) -> Race:
    from sklearn.tree import DecisionTreeRegressor

    train, test, results = friedman(1_000_000, 20, 2), friedman(ROWS, 20, 1), {}
    if OURS in tools:
        call = partial(rg.tree, "y ~ .", min_leaf=1, prune=False)
        call(test)
        times, (fit, _) = zip(*(timed(partial(call, each)) for each in (train.to_pandas(), train)), strict=True)
        results[OURS] = times, fit.score(test)["rmse"]
    if "scikit-learn" in tools:
        seconds, model = timed(partial(DecisionTreeRegressor().fit, *arrays(train)))
        results["scikit-learn"] = [seconds], rmse(test["y"], model.predict(arrays(test)[0]))
    return judged("one full tree, Friedman, 1,000,000 x 20", 2, results)
