"""Marginal effects and contrasts against predictions on changed data, differentiated numerically."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import regressa as rg

pytestmark = pytest.mark.filterwarnings("error")

random, N = np.random.default_rng(0), 900
DATA = pl.DataFrame(
    {
        "x": random.normal(size=N),
        "z": random.uniform(1, 4, N),
        "g": random.choice(list("abc"), N),
        "k": random.integers(1, 4, N),
        "on": random.random(N) < 0.4,
        "many": [f"m{code:02}" for code in random.integers(24, size=N)],
        "y": random.binomial(1, 0.35, N),
        "w": random.uniform(0.5, 2, N),
    }
)


@pytest.fixture(params=["dense", "compiled"], autouse=True)
def matrix(request, monkeypatch):
    if request.param == "compiled":
        monkeypatch.setattr("regressa.design.tiles._SMALL_CELLS", 0)


def by_differences(fit, low, high, gap=1.0):
    """The mean change in the predictions between two tables, and its error by the delta method."""
    estimates = fit._model.estimates

    def effect(shift):
        moved = replace(
            fit, _model=replace(fit._model, estimates=replace(estimates, working=estimates.working + shift))
        )
        return np.mean(moved.predict(high) - moved.predict(low)) / gap

    # Along the covariance's own axes, the variance is the sum of the squared derivatives.
    axes = estimates.inverse.whole_root().T * fit.dispersion**0.5
    return effect(0), np.linalg.norm([(effect(axis / 1e3) - effect(-axis / 1e3)) * 500 for axis in axes])


def slope(fit, name):
    return by_differences(fit, *(DATA.with_columns(pl.col(name) + step) for step in (-1e-4, 1e-4)), 2e-4)


def change(fit, name, *values):
    return by_differences(fit, *(DATA.with_columns(pl.lit(value).alias(name)) for value in values))


def last(table):
    return table["estimate"][-1], table["std_error"][-1]


@pytest.mark.parametrize(
    ("formula", "family", "link"),
    [
        ("y ~ x + z + g", "binomial", "logit"),
        ("y ~ x * g + log(z) * x", "binomial", "probit"),
        ("y ~ ns(x, df = 3) + poly(z, 2):g", "binomial", "cloglog"),
        ("y ~ x + I(x^2) + z + g + offset(log(z))", "poisson", "log"),
        ("y ~ 0 + g + x:z", "quasipoisson", "sqrt"),
        ('y ~ scale(x) + z + C(g, "sum")', "gaussian", "identity"),
        ('y ~ x + z + g + I(x * (g == "c"))', "binomial", "cauchit"),
        ("I(y + w) ~ x + I(x / z) + g", "gamma", "inverse"),
    ],
)
def test_effects(formula, family, link):
    fit = rg.glm(formula, DATA, family=family, link=link)
    for name in ("x", "z"):
        assert_allclose(last(fit.marginal_effects(name)), slope(fit, name), rtol=1e-4)
    assert_allclose(last(fit.marginal_effects("g")), change(fit, "g", "a", "c"), rtol=1e-5)
    assert_allclose(last(fit.contrast("z", 1.5, 3)), change(fit, "z", 1.5, 3.0), rtol=1e-5)
    assert_allclose(last(fit.contrast("g", "c", "b")), change(fit, "g", "c", "b"), rtol=1e-5)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit", "log", "identity"])
def test_many_levels(link):
    fit = rg.glm("y ~ x + many", DATA, family="binomial", link=link)
    assert_allclose(last(fit.marginal_effects("many")), change(fit, "many", "m00", "m23"), rtol=1e-5)


@pytest.mark.parametrize(
    ("right", "name", "values"),
    [
        ("x * factor(k)", "k", (1, 3)),
        ("x + factor(k) + offset(log(k))", "k", (1, 3)),
        ("on * x", "on", (False, True)),
        ("x + cut(z, c(0, 2, 3, 5))", "z", (1.0, 4.0)),
        ("x * I(z > 2)", "z", (1.0, 4.0)),
        ('x + relevel(factor(g), "b")', "g", ("b", "c")),
    ],
)
def test_factors_made_in_the_formula(right, name, values):
    fit = rg.glm(f"y ~ {right}", DATA, family="poisson")
    assert_allclose(last(fit.marginal_effects(name)), change(fit, name, *values), rtol=1e-5)


def test_linear_effects_are_the_coefficients():
    fit = rg.lm("y ~ x + I(2 * x) + z + g", DATA, weights="w")
    effects, table = fit.marginal_effects(["z", "g"], cluster="many"), fit.tidy(cluster="many")[3:]
    for name in ("estimate", "std_error", "p_value"):
        assert_allclose(effects[name], table[name])


def test_effect_of_an_aliased_predictor_is_unknown():
    fit = rg.lm("y ~ x + twice + z", DATA.with_columns(twice=2 * pl.col("x")))
    assert fit.marginal_effects()["estimate"].is_nan().to_list() == [True, True, False]


def test_effect_through_an_empty_cell_is_unknown():
    fit = rg.lm("y ~ g * on + x", DATA.filter((pl.col("g") != "c") | ~pl.col("on")))
    assert fit.marginal_effects()["estimate"].is_nan().to_list() == [False, True, True, False]


@pytest.mark.parametrize("level", ["a", "c"])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_effects_in_a_limit(level, family):
    fit = rg.glm("none ~ x + g", DATA.with_columns(none=pl.col("y") * (pl.col("g") != level)), family=family)
    assert fit.marginal_effects("g")["estimate"][-1] == pytest.approx(change(fit, "g", "a", "c")[0])
    assert_allclose(last(fit.marginal_effects("x")), slope(fit, "x"), rtol=1e-4)


def test_refusals():
    fit = rg.glm("y ~ log(z) + g", DATA, family="binomial")
    for arguments in (
        ("z", 1),
        ("z", 1, -1),
        ("g", "a", "new"),
        ("w", 1, 2),
        ("z", "a", "b"),
        ("z", 1, None),
        ("z", [1], [2]),
    ):
        with pytest.raises(rg.RegressaError):
            fit.contrast(*arguments)
    for call in (fit.marginal_effects, fit.confint):
        for wrong in (3, [["z"]], "nothing"):
            with pytest.raises(rg.OptionError):
                call(wrong)


def test_slope_at_the_end_of_a_domain():
    assert np.isnan(rg.lm("w ~ sqrt(y)", DATA).marginal_effects()["estimate"][0])
    fit = rg.lm("w ~ I(y^1.5)", DATA)
    expected = 1.5 * DATA["y"].mean() * list(fit.coef.values())[1]
    assert fit.marginal_effects()["estimate"][0] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("step", ["ifelse(x > 0, 1, 0)", "as.numeric(x > 0)", "I((x > 0) * 1)"])
def test_an_indicator_written_as_a_number_has_the_effect_of_a_boolean(step):
    found, expected = (rg.glm(f"y ~ {term} * z", DATA, family="binomial") for term in (step, "I(x > 0)"))
    columns = ["estimate", "std_error"]
    assert_allclose(found.marginal_effects()[columns], expected.marginal_effects()[columns], rtol=1e-7)


def test_a_staircase_has_the_effect_of_its_own_column():
    found = rg.glm("y ~ floor(z) * x", DATA, family="binomial").marginal_effects()
    expected = rg.glm("y ~ z * x", DATA.with_columns(pl.col("z").floor()), family="binomial").marginal_effects()
    assert found["term"].to_list() == ["floor(z)", "x"]
    assert_allclose(found["estimate", "std_error"], expected["estimate", "std_error"], rtol=1e-6)
