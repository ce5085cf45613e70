"""polars-ols, which fits least squares only."""

import numpy as np
import polars as pl
from polars_ols import OLSKwargs, compute_least_squares

from benchmarks.answers import Answer
from benchmarks.works import Work

FRAMES = ("polars",)
SETTINGS = {"ols": {"solve_method": "chol"}}


def fit(work: Work, frame, **options) -> Answer:
    expression = compute_least_squares(
        pl.col(work.response), *work.columns, add_intercept=True, mode="statistics", ols_kwargs=OLSKwargs(**options)
    )
    result = frame.select(expression).item()
    return Answer(np.roll(result["coefficients"], 1), np.roll(result["standard_errors"], 1))  # the intercept is last
