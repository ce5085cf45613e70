"""Rating tables agree with the coefficients and with the predictions."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import regressa as rg

POLICIES = rg.examples.claims(5000)
FORMULA = "claims ~ ns(age, df = 3) + cut(car_age, c(-1, 2, 10, Inf)) + relevel(region, 'town') + offset(log(exposure))"
FIT = rg.glm(FORMULA, POLICIES, family="poisson")


@pytest.mark.parametrize("errors", [{}, {"vcov": "HC1", "level": 0.9}, {"cluster": "age"}])
def test_levels_and_bands_are_the_exponentiated_coefficients(errors):
    table = rg.relativities(FIT, ["car_age", "region"], **errors).table
    assert table["value"].to_list() == ["(-1,2]", "(2,10]", "(10,Inf]", "town", "city", "coast", "rural"]
    tidy = FIT.tidy(exponentiate=True, **errors)[4:].select("estimate", "conf_low", "conf_high")
    assert_allclose(table.filter(is_base=False).select("relativity", "conf_low", "conf_high"), tidy)


def test_the_base_times_the_factors_is_the_prediction():
    base = {"age": 40, "car_age": 5, "region": "rural"}
    found = rg.relativities(FIT, values={"age": [20, 70]}, base=base)
    factor = {(name, value): size for name, value, size, *_ in found.table.rows()}
    assert_allclose(found.base, FIT.predict(base | {"exposure": [1]}))
    product = found.base * factor["age", "20"] * factor["car_age", "(10,Inf]"] * factor["region", "city"]
    assert_allclose(product, FIT.predict({"age": 20, "car_age": 12, "region": "city", "exposure": [1]}))


def test_odds_ratios_and_interactions():
    fit = rg.glm("I(claims > 0) ~ age * fuel", POLICIES.to_pandas(), family="binomial")
    found = rg.relativities(fit, "fuel", base={"age": 30})
    assert_allclose(np.log(found.table["relativity"].iloc[1]), fit.coef["fuelpetrol"] + 30 * fit.coef["age:fuelpetrol"])
    assert "Odds ratios" in repr(found)
    assert "These interact" in repr(found)


def test_a_level_without_claims_has_a_factor_of_zero():
    none = POLICIES.with_columns(claims=pl.col("claims") * (pl.col("region") != "rural"))
    fit = rg.glm("claims ~ region", none, family="poisson", offset=np.log(none["exposure"].to_numpy()))
    table = rg.relativities(fit).table
    assert table.filter(value="rural")["relativity"][0] == 0
    assert np.isfinite(table.filter(value="town")["conf_low"][0])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"predictors": "fuel"}, "no predictor 'fuel'"),
        ({"base": {"region": "moon"}}, "no level"),
        ({"base": {"car_age": -5}}, "no level"),
        ({"values": {"car_age": [-5]}}, "other values="),
        ({"values": [1, 2]}, "by predictor"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(rg.RegressaError, match=words):
        rg.relativities(FIT, **options)


def test_an_additive_model_has_none():
    with pytest.raises(rg.RegressaError, match="log or logit"):
        rg.relativities(rg.lm("claims ~ age", POLICIES))
