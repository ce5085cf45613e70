"""Time a lasso path of 100 penalties, linear and logistic, on tall and on wide data.

We start from a frame, pandas and Polars. Each work is reported twice: with the peers handed standardised arrays in the
order that suits them, and with the time added that it takes to make those from a frame. Each peer runs at the loosest
of its tolerances that gives an equal objective at every penalty.
"""

import sys
import warnings
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context

import numpy as np
import pandas as pd
import polars as pl

import regressa as rg
from benchmarks import timing
from benchmarks.adapters import MODULES, OURS
from benchmarks.race import Entry, Race

TARGET = 2
SHAPES = ((200_000, 200), (500, 5_000))
EQUAL = 1e-5  # the share by which an objective may exceed ours
PATIENCE = 2.5  # a peer is stopped at this many times our time, and at no less than this many seconds


def run(tools: list[str]) -> list[Race]:
    return [race for shape in SHAPES for logistic in (False, True) for race in _races(shape, logistic, tools)]


def _problem(shape: tuple[int, int], logistic: bool):
    """Columns correlated by 0.2, of which 20 matter."""
    (rows, columns), random = shape, np.random.default_rng(0)
    x = (random.normal(size=(columns, rows)) + 0.5 * random.normal(size=rows)).T
    x -= x.mean(axis=0)
    x /= x.std(axis=0)
    eta = x[:, :20] @ (np.resize([1, -1], 20) * np.linspace(0.8, 0.1, 20))
    y = 1.0 * (random.logistic(size=rows) < eta) if logistic else eta + random.normal(size=rows)
    largest = abs((y - y.mean()) @ x).max() / rows
    return x, y, largest * np.geomspace(1, 1e-2 if columns > rows else 1e-4, 100)


def _objective(x, y, penalties, logistic: bool, path):
    eta = path[:, 1:] @ x.T + path[:, :1]
    loss = np.logaddexp(0, eta) - y * eta if logistic else (y - eta) ** 2 / 2
    return loss.mean(axis=1) + penalties * abs(path[:, 1:]).sum(axis=1)


def _races(shape: tuple[int, int], logistic: bool, tools: list[str]) -> tuple[Race, Race]:
    x, y, penalties = _problem(shape, logistic)
    columns = {f"x{j}": column.copy() for j, column in enumerate(x.T)} | {"y": y}
    frames = pd.DataFrame(columns), pl.DataFrame(columns)
    options = {"family": "binomial" if logistic else "gaussian", "penalties": penalties, "penalty": penalties[-1]}

    def fit(frame):
        return rg.elastic_net("y ~ .", frame, **options).coef_path()

    times, (_, path) = zip(*(timing.measure(partial(fit, frame)) for frame in frames), strict=True)
    seconds, preparing = max(times), min(timing.measure(partial(_standardised, frame))[0] for frame in frames)
    ours = _objective(x, y, penalties, logistic, path)
    race = Race(f"Lasso path, {'logistic' if logistic else 'linear'}, {shape[0]:,} x {shape[1]:,}", TARGET)
    lowest = ours
    for tool in (tool for tool in PEERS if tool in tools or tool not in MODULES):
        if not find_spec(MODULES.get(tool, tool)):
            print(f"{tool} is not installed, so it is left out.", file=sys.stderr)
            continue
        race.entries[tool], theirs = _apart(tool, shape, logistic, ours, PATIENCE * max(seconds, 1))
        lowest = np.minimum(lowest, theirs)
        print(f"{race.title}: {tool} {race.entries[tool]}", file=sys.stderr)
    whole = Race(f"{race.title}, all from a frame", TARGET)
    for tool, entry in race.entries.items():
        whole.entries[tool] = replace(entry, times=(entry.seconds + preparing,))
    if OURS in tools:
        race.entries[OURS] = whole.entries[OURS] = Entry(times, False, _fault(ours, lowest))
    return race, whole


def _standardised(frame):
    """What a peer's user must do first, with one copy and no temporary array."""
    if isinstance(frame, pl.DataFrame):
        x = frame.drop("y").to_numpy(writable=True)
    else:
        x = frame.iloc[:, :-1].to_numpy(copy=True)
    x -= x.mean(axis=0)
    x /= np.sqrt(np.einsum("ij,ij->j", x, x) / len(x))
    return x


def _fault(objective, best) -> str | None:
    excess = (objective / best - 1).max()
    return None if excess <= EQUAL else f"objective higher by {excess:.1e}"


def _apart(tool: str, shape: tuple[int, int], logistic: bool, ours, limit: float):
    """In a process of its own, since some peers take minutes and cannot be interrupted."""
    context = get_context("spawn")
    inbox, outbox = context.Pipe(False)
    process = context.Process(target=_attempts, args=(tool, shape, logistic, ours, outbox))
    process.start()
    outbox.close()
    found = None
    try:
        while True:
            inbox.recv()
            if not inbox.poll(limit):
                return Entry((limit,), False, stopped=True), ours
            seconds, objective = inbox.recv()
            found = Entry((seconds,), False, _fault(objective, ours)), objective
    except EOFError:
        return found or (Entry((limit,), False, "failed"), ours)
    finally:
        process.kill()
        process.join()


def _attempts(tool: str, shape: tuple[int, int], logistic: bool, ours, outbox) -> None:
    warnings.simplefilter("ignore")
    x, y, penalties = _problem(shape, logistic)
    solve, tolerances = PEERS[tool]
    solve(np.asfortranarray(x[:300, :30]), y[:300], penalties[:3], logistic, tolerances[0])  # imports and compiles
    for tolerance in tolerances:
        outbox.send("starting")
        call = partial(solve, x, y, penalties, logistic, tolerance)
        seconds, path = timing.once(call)
        objective = _objective(x, y, penalties, logistic, path)
        if not _fault(objective, ours) and seconds < 0.8:
            seconds = min(seconds, *(timing.once(call)[0] for _ in range(int(min(timing.REPEATS, 1.6 / seconds)))))
        outbox.send((seconds, objective))
        if not _fault(objective, ours):
            return


def _sklearn(x, y, penalties, logistic, tolerance):
    from sklearn.linear_model import LogisticRegression, lasso_path

    if not logistic:
        centred = y - y.mean()
        gram = {"precompute": x.T @ x, "Xy": centred @ x} if len(y) > x.shape[1] else {"precompute": False}
        options = {"tol": tolerance, "max_iter": 100_000, "copy_X": False, "check_input": False}
        path = lasso_path(x, centred, alphas=penalties, **gram, **options)[1].T
        return np.column_stack([np.full(len(path), y.mean()), path])
    model = LogisticRegression(l1_ratio=1, solver="saga", warm_start=True, tol=tolerance, max_iter=10_000)
    x = np.ascontiguousarray(x)
    fits = (model.set_params(C=1 / (penalty * len(y))).fit(x, y) for penalty in penalties)
    return np.array([np.append(fit.intercept_, fit.coef_) for fit in fits])


def _glum(x, y, penalties, logistic, tolerance):
    from glum import GeneralizedLinearRegressor

    family = "binomial" if logistic else "normal"
    options = {"alpha": list(penalties), "alpha_search": True, "l1_ratio": 1, "gradient_tol": tolerance}
    fit = GeneralizedLinearRegressor(family=family, **options).fit(x, y)
    return np.column_stack([fit.intercept_path_, fit.coef_path_])


def _skglm(x, y, penalties, logistic, tolerance):
    from skglm import Lasso, SparseLogisticRegression

    model = (SparseLogisticRegression if logistic else Lasso)(tol=tolerance, warm_start=True)
    fits = (model.set_params(alpha=penalty).fit(x, y) for penalty in penalties)
    return np.array([np.append(fit.intercept_, fit.coef_) for fit in fits])


def _adelie(x, y, penalties, logistic, tolerance):
    import adelie

    glm = (adelie.glm.binomial if logistic else adelie.glm.gaussian)(y)
    threads = 2 if len(y) > x.shape[1] else 1
    options = {"lmda_path": penalties, "tol": tolerance, "early_exit": False, "progress_bar": False}
    state = adelie.grpnet(adelie.matrix.dense(x, n_threads=threads), glm, n_threads=threads, **options)
    return np.column_stack([state.intercepts, state.betas.toarray()])


PEERS = {
    "scikit-learn": (_sklearn, (1e-3, 1e-4, 1e-5, 1e-6)),
    "glum": (_glum, (1e-3, 1e-4, 1e-5, 1e-6)),
    "skglm": (_skglm, (1e-4, 1e-5, 1e-6)),
    "adelie": (_adelie, (1e-7, 1e-8, 1e-9, 1e-10, 1e-11, 1e-12)),
}
