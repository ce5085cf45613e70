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


def test_residuals():
    fit = rg.multinomial("class ~ x", DATA, weights="w")
    chances, weights = fit.predict(), DATA["w"].to_numpy()[:, None]
    gaps = (DATA["class"].to_numpy()[:, None] == np.array(fit.levels)) - chances
    assert_allclose(fit.residuals(), gaps)
    assert_allclose(fit.residuals("pearson"), gaps * np.sqrt(weights / chances))
    assert_allclose(np.square(fit.residuals("deviance")).sum(), fit.deviance)


def test_marginal_effects_by_brute_force():
    fit = rg.multinomial("class ~ x + I(x^2) + g + year", DATA, freq_weights="w")
    x, g, year, counts = (DATA[name].to_numpy() for name in ("x", "g", "year", "w"))
    groups, beta = np.unique(g), np.asarray(fit.coef)

    def mean(beta, x=x, g=g, year=year):
        columns = np.broadcast_arrays(1.0, x, x * x, *(g == each for each in groups[1:]), year)
        odds = np.exp(np.vstack([np.zeros(36), beta.reshape(2, -1) @ np.array(columns)]))
        return np.average(odds / odds.sum(axis=0), axis=1, weights=counts)

    def effects(beta):
        levels = [mean(beta, g=each) - mean(beta, g=groups[0]) for each in groups[1:]]
        slopes = [mean(beta, x=x + 1e-20j).imag * 1e20, mean(beta, year=year + 1e-20j).imag * 1e20]
        return np.array([slopes[0], *levels, slopes[1]]).T.ravel()

    gradients = np.array([effects(beta + step) - effects(beta - step) for step in 1e-8 * np.eye(len(beta))]) / 2e-8
    table = fit.marginal_effects()
    assert table["level"].unique(maintain_order=True).to_list() == list(fit.levels)
    assert_allclose(table["estimate"], effects(beta), rtol=1e-7)
    assert_allclose(table["std_error"], np.sqrt((gradients.T @ fit.vcov() @ gradients).diagonal()), rtol=1e-4)
    assert_allclose(fit.contrast("x", 0, 1)["estimate"], mean(beta, x=1.0) - mean(beta, x=0.0))


@pytest.mark.parametrize("terms", ["x * g", "x + I(2 * x)", "w + I(first & x > median(x))", "1"])
def test_effects_of_two_levels_are_logistic(terms):
    data = DATA.with_columns(odd=pl.col("class") == DATA["class"][0], first=pl.col("class") == DATA["class"][0])
    formula = f"odd ~ {terms}"
    ours, theirs = rg.multinomial(formula, data), rg.glm(formula, data, family="binomial")
    table, expected = ours.marginal_effects(vcov="HC0"), theirs.marginal_effects(vcov="HC0")
    for name in ("estimate", "std_error"):
        assert_allclose(table[name][len(expected) :], expected[name], rtol=1e-6, atol=1e-12)


def test_a_measurement_is_refused():
    row = np.arange(120)
    data = {"x": np.sin(row), "id": [f"row {each}" for each in row], "half": row % 20 / 2, "age": row % 40}
    for response, cause in [("id", "have one row"), ("x", "have one row"), ("half", "factor"), ("age", "factor")]:
        with pytest.raises(rg.DataError, match=cause):
            rg.multinomial(f"{response} ~ age", data)
    assert len(rg.multinomial("factor(half) ~ x", data).levels) == 20
