"""Names, coefficients and predictions against R's, which answers/formulas.R makes."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import regressa as rg

ANSWERS = json.loads((Path(__file__).parent / "answers" / "formulas.json").read_text())
TRAIN, NEW = (
    pl.DataFrame(ANSWERS[part], strict=False).with_columns(pl.col("d").str.to_date()) for part in ("train", "new")
)
each_case = pytest.mark.parametrize("case", ANSWERS["cases"], ids=lambda case: case["formula"])


def assert_close(actual, expected):
    np.testing.assert_allclose(np.asarray(actual, float), np.asarray(expected, float), rtol=1e-6, atol=1e-8)


@each_case
def test_agrees_with_r(case):
    fit = rg.lm(case["formula"], TRAIN)
    assert list(fit.coef) == case["names"]
    assert fit.nobs == case["rows"]
    assert_close(fit.coef, case["coef"])
    if case["predicted"] and None not in case["coef"] and "#" not in case["formula"]:
        assert_close(fit.predict(NEW), case["predicted"])


@each_case
def test_a_loaded_fit_predicts_a_few_rows_from_what_it_learnt_on_all(case, tmp_path):
    fit = rg.lm(case["formula"], TRAIN)
    fit.save(tmp_path / "model")
    assert_close(rg.load(tmp_path / "model").predict(TRAIN[5:8]), fit.predict()[5:8])


@each_case
def test_frequencies_are_repeated_rows(case):
    counts = np.random.default_rng(0).integers(0, 5, len(TRAIN))
    weighted = rg.lm(case["formula"], TRAIN, freq_weights=counts)
    repeated = rg.lm(case["formula"], TRAIN[np.repeat(np.arange(len(TRAIN)), counts)])
    assert list(weighted.coef) == list(repeated.coef)
    assert_close(weighted.coef, repeated.coef)
