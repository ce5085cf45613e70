"""Softmax regression against nnet's answers, and against logistic regression."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from test_inference import ANSWERS, DATA, matrix  # noqa: F401

import regressa as rg

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("matrix")]


def test_matches_r():
    fit, answers = rg.multinomial("class ~ x + g", DATA, weights="w"), ANSWERS["multinomial"]
    assert_allclose(fit.coef, answers["coef"], atol=1e-5)
    assert_allclose(fit.se, answers["se"], rtol=1e-5)
    assert list(fit.predict(scale="class")) == answers["class"]


@pytest.mark.parametrize("options", [{"vcov": "HC1"}, {"cluster": "firm"}, {"cluster": ["firm", "year"]}])
def test_two_levels_are_logistic(options):
    weights = {"weights": "w0", "freq_weights": "trials"}
    logistic = rg.glm("yes ~ x + g", DATA, family="binomial", **weights)
    assert_allclose(rg.multinomial("yes ~ x + g", DATA, **weights).vcov(**options), logistic.vcov(**options), rtol=1e-5)


def test_sandwich_by_brute_force():
    fit = rg.multinomial("class ~ x", DATA)
    residuals = (DATA["class"].to_numpy()[:, None] == np.array(fit.levels)) - fit.predict()
    scores = (residuals[:, 1:, None] * np.c_[np.ones(36), DATA["x"]][:, None]).reshape(36, 4) @ fit.vcov()
    assert_allclose(fit.vcov("HC0"), scores.T @ scores)
    sums = scores.reshape(9, 4, 4).sum(axis=1)
    assert_allclose(fit.vcov(cluster="firm"), sums.T @ sums * 9 / 8)


@pytest.mark.parametrize("right", ["1", "x + twice", "x + own"])
def test_hard_fits_answer_every_member(right):
    fit = rg.multinomial(f"class ~ {right}", DATA.with_columns(own=pl.col("class") == "p"))
    assert_allclose(fit.predict().sum(axis=1), 1)
    fit.tidy(vcov="HC0"), fit.tidy(cluster="firm"), fit.check(), fit.bootstrap(3).tidy(), str(fit)


def test_refuses_an_empty_model():
    with pytest.raises(rg.FormulaError, match="intercept"):
        rg.multinomial("class ~ 0", DATA)


def test_classes_that_are_numbers_are_predicted_as_numbers():
    x = np.linspace(0, 1, 60)
    y = 10 * np.clip(np.round(2 * x + np.sin(50 * x)), 0, 2)
    fit = rg.multinomial("y ~ x", {"x": x, "y": y})
    assert (fit.predict(scale="class") == y).mean() == pytest.approx(fit.score()["accuracy"])
