"""A header in another letter case gives the clean file's result."""

from functools import partial

import numpy as np
import polars as pl
import pytest

import regressa as rg

_random = np.random.default_rng(0)
_x = _random.random(60)
CLEAN = pl.DataFrame(
    {"y": 2 * _x + _random.random(60), "x": _x, "g": [*"abc"] * 20, "w": 1 + _random.random(60), "day": range(60)}
)


@pytest.fixture
def files(tmp_path):
    CLEAN.write_csv(tmp_path / "clean.csv")
    CLEAN.rename(str.upper).write_csv(tmp_path / "upper.csv")
    return tmp_path / "clean.csv", tmp_path / "upper.csv"


@pytest.mark.parametrize(
    "model",
    [
        partial(rg.lm, "y ~ log(x) + g", weights="1 / w", offset="day"),
        partial(rg.lm, "y ~ . - day"),
        partial(rg.lm, "y ~ x", by="g"),
        partial(rg.mixed, "y ~ x + (1 | g)"),
        partial(rg.nls, "y ~ a + w * x", start={"a": 1, "w": 1}),
        partial(rg.dynamic, "y ~ x", time="day"),
    ],
)
def test_fitting_and_predicting(files, tmp_path, model):
    clean, upper = files
    expected = (fit := model(clean)).predict(clean)
    assert fit.predict(upper) == pytest.approx(expected)
    assert model(upper).predict(clean) == pytest.approx(expected)
    fit.predict_to(upper, tmp_path / "out.csv")
    assert pl.read_csv(tmp_path / "out.csv")["estimate"].to_numpy() == pytest.approx(expected)


def test_scoring_and_selecting(files):
    clean, upper = files
    fit = rg.lm("y ~ x + g", clean, weights="w")
    assert fit.score(upper) == fit.score(clean)
    assert fit.augment(upper)["residual"].equals(fit.augment(clean)["residual"])
    assert rg.lm("y ~ x + g", upper, weights="w").tidy(cluster="g").equals(fit.tidy(cluster="g"))
    one, other = (rg.cross_validate(rg.lm, "y ~ x", path, weights="w", groups="g", folds=3).scores for path in files)
    assert one == other
    one, other = (dict(rg.stepwise(rg.lm, "y ~ x + g + w", path, keep="w").fit.coef) for path in files)
    assert one == other


def test_only_one_column_may_be_meant(tmp_path):
    path = tmp_path / "a.csv"
    CLEAN.rename({"x": "Ab", "w": "AB", "day": "t", "g": "Ne\u0301t\nsales"}).write_csv(path)
    for formula in ("y ~ ab", "y ~ Y"):
        with pytest.raises(rg.DataError, match="no column"):
            rg.lm(formula, path)
    expected = np.asarray(rg.lm("y ~ w + g + poly(x, 2, raw = T)", CLEAN).coef)
    assert np.asarray(rg.lm("y ~ AB + `nét sales` + poly(Ab, 2, raw = T)", path).coef) == pytest.approx(expected)
    with pytest.raises(rg.DataError, match="no column"):
        rg.lm("Y ~ x", CLEAN)


def test_a_title_over_one_column_names_the_option(tmp_path):
    (tmp_path / "a.csv").write_text("New rows\nx\n1\n2\n")
    with pytest.raises(rg.DataError, match="--skip"):
        rg.lm("y ~ x", CLEAN).predict(tmp_path / "a.csv")
