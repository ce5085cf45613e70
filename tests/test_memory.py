"""A large fit never builds its model matrix, nor copies its columns."""

import tracemalloc

import numpy as np
import polars as pl
import pytest

import regressa as rg


@pytest.fixture(scope="module")
def frame():
    random, rows = np.random.default_rng(0), 1_000_000
    columns = {f"x{j}": random.random(rows) for j in range(8)}
    columns["g"] = pl.Series(random.integers(0, 100, rows)).cast(str).cast(pl.Enum(map(str, range(100))))
    return pl.DataFrame(columns | {"y": 1.0 * (random.random(rows) < columns["x0"])})


@pytest.mark.parametrize(
    ("formula", "family"),
    [("y ~ . - g", "gaussian"), ("y ~ . - g", "binomial"), ("y ~ . + log(x1) + x2:g + offset(x3)", "poisson")],
)
def test_extra_memory_is_under_half_the_columns(frame, formula, family):
    with rg.options(threads=2):
        rg.glm(formula, frame.head(300_000), family=family)  # loading the kernels is not the fit's memory
        tracemalloc.start()
        try:
            rg.glm(formula, frame, family=family)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < frame.drop("g").estimated_size() / 2
