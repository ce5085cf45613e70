"""rustystats, through its public dictionary interface."""

import numpy as np
import polars as pl
import rustystats as rs

from benchmarks.answers import Answer
from benchmarks.works import Work

FRAMES = ("polars",)
SETTINGS = {
    "logistic": {"tol": 1e-6},
    "gamma": {"tol": 1e-1},
    "factors": {"tol": 1e-4},
    "motor": {"tol": 1e-5},
    "ols": {"tol": 1e-1},
    "small": {"tol": 1e-6},
    "negbin": {"tol": 1e-1},
    "multinomial": {"tol": 1e-1},
}
FAMILIES = {
    "gamma": {"family": "gamma", "link": "log"},
    "negative_binomial": {"family": "negbinomial", "theta": "estimate"},
}


def fit(work: Work, frame, **options) -> Answer:
    if work.logged:
        frame = frame.with_columns(pl.col(*work.logged).log())
    if work.coded:  # levels are sorted as text, and with equally many digits that is their numeric order
        frame = frame.with_columns(pl.col(*work.coded) + 100)
    terms = {column: {"type": "categorical" if column in work.factors else "linear"} for column in work.columns}
    if work.family == "multinomial":
        result = rs.multinomial_dict(work.response, frame, terms=terms).fit(**options).coef_table()
        return Answer(result["estimate"].to_numpy(), result["std_error"].to_numpy())
    family = FAMILIES.get(work.family, {"family": work.family})
    result = rs.glm_dict(work.response, terms, frame, exposure=work.exposure, **family).fit(**options)
    se = result.bse()
    if work.family == "negative_binomial":  # it scales these errors by an estimated dispersion, which R holds at 1
        se = se / np.sqrt(result.scale())
    return Answer(result.params, se)
