"""The examples recover the coefficients that they were simulated from."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import regressa as rg
from regressa.examples import EXAMPLES

TRUTHS = {"fish": [-15, 4, 2], "germination": [0.2, 0.5, 0.4], "salt": [44, 0.14], "failures": [0.5, 0.02, 0.01]}


def fit_of(name, **size):
    simulate, formula, family = EXAMPLES[name]
    return rg.glm(formula, simulate(**size), family=family)


def errors_from_truth(fit, name):
    return abs(np.asarray(fit.coef) - TRUTHS[name]) / np.asarray(fit.se)


@pytest.mark.parametrize("rows", [1000, 30_000])
@pytest.mark.parametrize("name", TRUTHS)
def test_the_truth_is_within_sampling_error(name, rows):
    assert errors_from_truth(fit_of(name, rows=rows), name).max() < 3


def test_counts_and_single_fish_give_the_same_coefficients():
    tanks = rg.examples.fish()
    fish = {name: tanks[name].to_numpy().repeat(50) for name in ("food", "oxygen")}
    fish["lived"] = (np.arange(50) < tanks["alive"].to_numpy()[:, None]).ravel()
    counts, singles = fit_of("fish"), rg.glm("lived ~ food + oxygen", fish, family="binomial")
    assert_allclose([singles.coef, singles.se], [counts.coef, counts.se], rtol=1e-7)


def test_the_offset_makes_the_counts_a_rate():
    plots, fit = rg.examples.germination(), fit_of("germination")
    rate = rg.glm("I(sprouts / area) ~ water + fertiliser", plots, family="poisson", weights="area")
    assert_allclose([rate.coef, rate.se], [fit.coef, fit.se], rtol=1e-7)
    small, large = fit.predict({"water": 2, "fertiliser": 1, "area": [1, 10]})
    assert_allclose(large, 10 * small)
    assert errors_from_truth(rg.glm("sprouts ~ water + fertiliser", plots, family="poisson"), "germination")[0] > 10


def test_least_squares_is_gaussian_maximum_likelihood():
    people = rg.examples.salt()
    fit, likeliest = rg.lm("salt ~ weight", people), fit_of("salt")
    assert_allclose(fit.coef, np.polyfit(people["weight"], people["salt"], 1)[::-1])
    assert_allclose([fit.coef, fit.se], [likeliest.coef, likeliest.se])
    assert_allclose(likeliest.loglik, stats.norm.logpdf(fit.residuals(), scale=fit.residuals().std()).sum())
    assert abs(fit.sigma - 1.57) < 3 * 1.57 / np.sqrt(2 * fit.df_residual)


def test_the_gamma_shape_and_the_identity_link():
    programs, fit = rg.examples.failures(), fit_of("failures")
    shape = fit.gamma_shape()
    assert abs(shape.estimate - 10) < 3 * shape.std_error
    straight = rg.glm("time ~ bugs + claims", programs, family="gamma", link="identity")
    assert straight.coef["bugs"] < 0 < fit.coef["bugs"]
    assert_allclose(straight.predict(), fit.predict(), rtol=0.2)


def test_the_claims_follow_their_stated_rates():
    formula = (
        "claims ~ log(1 + 1.5 * exp((18 - age) / 6)) + log(pmin(bonus, 150) / 50) + I(car_age < 2) + I(car_age >= 10)"
        " + relevel(region, 'town') + fuel + offset(log(exposure))"
    )
    fit = rg.glm(formula, rg.examples.claims(200_000), family="negative_binomial")
    truth = [np.log(0.12), 1, 1.2, *np.log([1.3, 0.8, 1.5, 0.9, 0.7]), 0]
    assert (abs(np.asarray(fit.coef) - truth) < 3 * np.asarray(fit.se)).all()
    assert abs(fit.theta - 1) < 3 * fit.glance()["theta_std_error"][0]


def test_the_houses_follow_their_stated_prices():
    formula = (
        "log(price) ~ log(area / 100) + log(1 + 0.25 * (age / 60 - 1)^2) + relevel(kind, 'terraced') + rooms"
        " + log(1 + exp(-(east^2 + north^2) / 18) + 0.6 * exp(-((east - 6)^2 + (north + 6)^2) / 10))"
    )
    fit = rg.lm(formula, rg.examples.houses())
    truth = [np.log(250), 0.8, 1, np.log(1.2), np.log(0.85), 0, 1]
    assert (abs(np.asarray(fit.coef) - truth) < 3 * np.asarray(fit.se)).all()
    assert 1940 < fit.nobs < 1980


def test_the_sleep_study_follows_its_stated_model():
    fit = rg.mixed(EXAMPLES["sleep"].formula, rg.examples.sleep(8003))
    assert (abs(np.asarray(fit.coef) - [250, 10, -15]) < 3 * np.asarray(fit.se)).all()
    assert_allclose(fit.variance_components()["std_dev"], [25, 5, 20], rtol=0.1)
