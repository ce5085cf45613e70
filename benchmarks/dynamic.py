"""Time the Kalman filter and smoother against statsmodels', and whole fits with their drift estimated."""

from functools import partial

import numpy as np
import polars as pl

import regressa as rg
from benchmarks.adapters import OURS
from benchmarks.learners import judged, rmse, timed
from benchmarks.race import Entry, Race

STEPS, SIZE, DRIFT = 200_000, 5, 0.01


def series(steps: int, family: str = "gaussian", drift: float = DRIFT) -> tuple[pl.DataFrame, np.ndarray, np.ndarray]:
    """The frame, its model matrix and the true coefficients."""
    random = np.random.default_rng(0)
    x = np.column_stack([np.ones(steps), random.normal(size=(steps, SIZE - 1))])
    truth = np.cumsum(random.normal(0, drift, (steps, SIZE)), axis=0)
    truth += np.eye(SIZE)[0] - truth.mean(axis=0)
    eta = (x * truth).sum(axis=1)
    y = random.poisson(np.exp(eta)) if family == "poisson" else eta + random.normal(size=steps)
    return pl.DataFrame({f"x{j}": x[:, j] for j in range(1, SIZE)} | {"y": y}), x, truth


def run(tools: list[str]) -> list[Race]:
    (frame, x, truth), results = series(STEPS), {}
    if OURS in tools:
        call = partial(rg.dynamic, "y ~ .", drift=DRIFT, sigma=1.0)
        times, (fit, _) = zip(*(timed(partial(call, each)) for each in (frame.to_pandas(), frame)), strict=True)
        results[OURS] = times, rmse(truth.T.ravel(), fit.paths()["estimate"].to_numpy())
    if "statsmodels" in tools:
        y = frame["y"].to_numpy()
        seconds, states = min((timed(partial(_smoothed, x, y, each)) for each in (False, True)), key=lambda run: run[0])
        results["statsmodels"] = [seconds], rmse(truth.T, states)
    races = [judged(f"Kalman filter and smoother, {STEPS:,} x {SIZE}", 2, results)]
    sizes = (1000, 100_000, 1_000_000) if OURS in tools else ()
    return races + [_whole(family, steps) for family in ("gaussian", "poisson") for steps in sizes]


def _smoothed(x: np.ndarray, y: np.ndarray, univariate: bool) -> np.ndarray:
    from statsmodels.tsa.statespace import kalman_smoother as kalman

    model = kalman.KalmanSmoother(1, SIZE, SIZE, filter_univariate=univariate)
    model.bind(y[:, None].copy())
    model["design"], model["obs_cov"] = np.asfortranarray(x.T[None]), np.eye(1)
    model["transition"], model["selection"], model["state_cov"] = np.eye(SIZE), np.eye(SIZE), DRIFT**2 * np.eye(SIZE)
    model.initialize_approximate_diffuse()
    wanted = kalman.SMOOTHER_STATE | kalman.SMOOTHER_STATE_COV
    return model.smooth(wanted, update_representation=False, update_filter=False).smoothed_state


def _whole(family: str, steps: int) -> Race:
    drift = 1 / steps**0.5
    seconds, fit = timed(partial(rg.dynamic, "y ~ .", series(steps, family, drift)[0], family=family))
    remark = f"drift {np.mean(np.asarray(fit.drift)):.3g} for {drift:.3g}"
    entry = Entry((seconds,), True, None if fit.converged else "it did not converge", remark)
    return Race(f"{family} with the drift estimated, {steps:,} x {SIZE}", 1, {OURS: entry})
