"""Time cross-validation against scikit-learn's fastest ways, and leave-one-out against two fits."""

from collections.abc import Callable
from functools import partial

import numpy as np

import regressa as rg
from benchmarks import timing
from benchmarks.adapters import OURS
from benchmarks.race import Entry, Race

ROWS, COLUMNS, FOLDS = 400_000, 30, 10
PEER = "scikit-learn"
TOLERANCE = 1e-4  # of any out-of-fold prediction


def run(tools: list[str]) -> list[Race]:
    import pandas as pd
    import polars as pl

    random = np.random.default_rng(0)
    x = random.normal(size=(ROWS, COLUMNS)) + 0.5 * random.normal(size=(ROWS, 1))
    eta = x @ random.normal(scale=COLUMNS**-0.5, size=COLUMNS)
    responses = {"lm": eta + random.normal(size=ROWS), "logistic": 1.0 * (random.logistic(size=ROWS) < eta)}
    races = []
    for name, model, target in (("lm", rg.lm, 10), ("logistic", partial(rg.glm, family="binomial"), 5)):
        columns = {f"x{j}": x[:, j].copy() for j in range(COLUMNS)} | {"y": responses[name]}
        frames = pd.DataFrame(columns), pl.DataFrame(columns)
        race = Race(f"{FOLDS}-fold {name}, {ROWS:,} x {COLUMNS}", target)
        ours = rg.cross_validate(model, "y ~ .", frames[0], folds=FOLDS)
        folds = ours.assignments - 1
        exact = np.empty(ROWS)
        for fold in range(FOLDS):
            exact[folds == fold] = model("y ~ .", frames[0][folds != fold]).predict(frames[0][folds == fold])
        if OURS in tools:
            times = tuple(timing.measure(partial(_validate, model, frame, FOLDS))[0] for frame in frames)
            race.entries[OURS] = Entry(times, True, _disagreement(ours.predictions, exact))
        if PEER in tools:
            race.entries[PEER] = _fastest(name == "lm", x, responses[name], folds, exact)
        races.append(race)
        if name == "lm" and OURS in tools:
            races.append(_leave_one_out(frames))
    return races


def _validate(model: Callable, frame, folds: int | str) -> tuple:
    result = rg.cross_validate(model, "y ~ .", frame, folds=folds)
    return result.scores["mse"], result.error


def _disagreement(predictions: np.ndarray, exact: np.ndarray) -> str | None:
    gap = abs(predictions - exact).max()
    return None if gap <= TOLERANCE else f"predictions differ by {gap:.1g}"


def _fastest(linear: bool, x: np.ndarray, y: np.ndarray, folds: np.ndarray, exact: np.ndarray) -> Entry:
    """Of its estimators in turn and on threads, given a ready matrix, and computing no training error."""
    from joblib import parallel_config
    from sklearn import config_context
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.model_selection import PredefinedSplit, cross_val_predict
    from threadpoolctl import threadpool_limits

    if linear:  # several times faster than LinearRegression
        estimators = [Ridge(alpha=0, solver="cholesky", copy_X=False)]
    else:
        estimators = [LogisticRegression(C=np.inf, tol=1e-6), LogisticRegression(C=np.inf, solver="newton-cholesky")]

    def predict(estimator, jobs: int) -> np.ndarray:
        method, blas = "predict" if linear else "predict_proba", None if jobs == 1 else 1
        with config_context(assume_finite=True), parallel_config("threading"), threadpool_limits(blas):
            found = cross_val_predict(estimator, x, y, cv=PredefinedSplit(folds), method=method, n_jobs=jobs)
        return found if linear else found[:, 1]

    ways = [partial(predict, estimator, jobs) for estimator in estimators for jobs in (1, -1)]
    tried = [(*timing.once(way), way) for way in ways]
    first, answer, way = min(tried, key=lambda each: (_disagreement(each[1], exact) is not None, each[0]))
    return Entry((min(first, timing.measure(way)[0]),), False, _disagreement(answer, exact))


def _leave_one_out(frames: tuple) -> Race:
    race, frame = Race(f"leave-one-out lm, {ROWS:,} x {COLUMNS}", 1), frames[0]
    times = tuple(timing.measure(partial(_validate, rg.lm, each, "loo"))[0] for each in frames)
    rows = [0, ROWS // 2, ROWS - 1]
    exact = np.concatenate([rg.lm("y ~ .", frame.drop(index=row)).predict(frame.loc[[row]]) for row in rows])
    found = rg.cross_validate(rg.lm, "y ~ .", frame, folds="loo").predictions[rows]
    race.entries[OURS] = Entry(times, True, _disagreement(found, exact))
    race.entries["two fits"] = Entry(tuple(2 * timing.measure(partial(rg.lm, "y ~ .", each))[0] for each in frames))
    return race
