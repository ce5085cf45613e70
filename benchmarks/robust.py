"""Time median regression against statsmodels, scikit-learn and R's quantreg."""

import sys
import warnings
from functools import partial

import numpy as np
import polars as pl

import regressa as rg
from benchmarks import timing
from benchmarks.adapters import OURS
from benchmarks.learners import arrays, in_r, timed
from benchmarks.race import Entry, Race

ROWS, COLUMNS = 500_000, 10
_FEWER = 10_000  # rows for scikit-learn, whose time grows faster than they do


def run(tools: list[str]) -> list[Race]:
    random = np.random.default_rng(0)
    columns = random.normal(size=(COLUMNS, ROWS))
    noise = (1 + abs(columns[0]) / 2) * random.standard_t(3, ROWS)
    frame = pl.DataFrame({f"x{j + 1}": each for j, each in enumerate(columns)} | {"y": 1 + columns.sum(axis=0) + noise})
    x, y = arrays(frame)
    x = np.column_stack([np.ones(ROWS), x])
    fits = {}
    if OURS in tools:
        times, found = zip(*(timed(partial(rg.quantile, "y ~ .", d)) for d in (frame.to_pandas(), frame)), strict=True)
        fits[OURS] = times, np.asarray(found[0].coef)
    if "statsmodels" in tools:
        from statsmodels.regression.quantile_regression import QuantReg

        with warnings.catch_warnings(action="ignore"):
            seconds, peer = timed(lambda: QuantReg(y, x).fit(0.5, p_tol=1e-4))
        fits["statsmodels"] = (seconds,), peer.params
    race, with_r = Race("median regression, 500,000 x 10", 5), Race("the same, against R", 1)
    code = "x <- cbind(1, as.matrix(d[-ncol(d)])); t <- system.time(f <- rq.fit.pfn(x, d$y)); cat(t[3], f$coef)"
    if "quantreg" in tools and (printed := in_r("quantreg", f"set.seed(1); {code}", {"d": frame})):
        fits["quantreg"] = (printed[0],), np.array(printed[1:])
    losses = {tool: float(abs(y - x @ coefficients).sum() / 2) for tool, (_, coefficients) in fits.items()}
    for tool, (times, _) in fits.items():
        fault = (
            "its loss is not the least" if tool == OURS and losses[tool] > min(losses.values()) * (1 + 1e-13) else None
        )
        entry = Entry(tuple(times), tool != "quantreg", fault, f"loss {losses[tool]:.6f}")
        for each in {OURS: (race, with_r), "quantreg": (with_r,)}.get(tool, (race,)):
            each.entries[tool] = entry
        print(f"{race.title}: {tool} {max(times):.3g} s", file=sys.stderr)
    if "scikit-learn" in tools:
        from sklearn.linear_model import QuantileRegressor

        seconds = timing.once(lambda: QuantileRegressor(alpha=0, solver="highs-ipm").fit(x[:_FEWER, 1:], y[:_FEWER]))[0]
        race.entries["scikit-learn"] = Entry((seconds * ROWS / _FEWER,), False, None, f"scaled from {_FEWER:,} rows")
    return [race, with_r] if "quantreg" in fits else [race]
