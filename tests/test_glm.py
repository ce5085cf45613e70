"""Fits against R's stored answers and closed forms, and other ways of writing the same model."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import regressa as rg

STORED = json.loads((Path(__file__).parent / "answers" / "glm.json").read_text())
DATA = {name: np.array(values) for name, values in STORED["data"].items()}
RESPONSES = {
    "gaussian": "amount",
    "binomial": "cbind(s, trials - s)",
    "poisson": "count",
    "gamma": "amount",
    "inverse_gaussian": "amount",
    "quasibinomial": "share",
    "quasipoisson": "count",
    "negative_binomial": "count",
    "tweedie(1.5)": "claim",
}


def fitted(formula, data=DATA, *, family, **options):
    if family == "multinomial":
        return rg.multinomial(formula, data, **options)
    return rg.glm(formula, data, family=family, **options)


def assert_same(fit, other, names=("coef", "se", "deviance", "null_deviance", "df_residual", "aic")):
    for name in names:
        assert_allclose(getattr(fit, name), getattr(other, name), rtol=1e-6, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("case", STORED["cases"], ids=lambda case: " ".join(map(str, case["call"].values())))
def test_the_answers_are_those_of_r(case):
    fit = fitted(**case["call"])
    for name, expected in case["answer"].items():
        found = tuple(fit.gamma_shape()) if name == "shape" else getattr(fit, name)
        assert_allclose(found, np.array(expected, float), rtol=2e-6, atol=2e-7, err_msg=name)


@pytest.mark.parametrize(
    ("family", "response", "options"),
    [
        *((family, response, {}) for family, response in RESPONSES.items()),
        ("binomial", "split", {"firth": True}),
        ("multinomial", "kind", {}),
    ],
)
@pytest.mark.parametrize("weights", [None, "w"])
def test_a_frequency_weight_repeats_its_row(family, response, options, weights):
    copies = np.arange(len(DATA["x"])) % 4
    options = options | {"family": family, "weights": weights}
    fit = fitted(f"{response} ~ x + g", freq_weights=copies, **options)
    repeated = fitted(f"{response} ~ x + g", {name: v.repeat(copies) for name, v in DATA.items()}, **options)
    assert_same(fit, repeated)
    assert_same(fit, repeated, ("nobs", "bic"))
    if family == "gamma":
        assert_allclose(fit.gamma_shape(), repeated.gamma_shape())


@pytest.mark.parametrize("family", RESPONSES)
def test_a_row_of_weight_zero_is_left_out(family):
    formula, kept = f"{RESPONSES[family]} ~ x + g", DATA["z"] < 0.5
    fit = fitted(formula, family=family, weights=kept * 1.0)
    assert_same(fit, fitted(formula, {name: v[kept] for name, v in DATA.items()}, family=family))


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma", "inverse_gaussian", "tweedie(1.5)"])
@pytest.mark.parametrize("link", ["identity", "log", "inverse", "inverse_squared", "sqrt"])
def test_one_factor_fits_the_weighted_means(family, link):
    means = [np.average(DATA["amount"], weights=DATA["w"] * (DATA["g"] == level)) for level in "abc"]
    fit = fitted("amount ~ g", family=family, link=link, weights="w")
    assert_allclose(fit.predict({"g": list("abc")}), means, rtol=1e-9)


def test_a_two_by_two_table_gives_the_odds_ratio_and_woolfs_error():
    fit = rg.glm("cbind(s, f) ~ g", {"g": ["a", "b"], "s": [3, 11], "f": [7, 5]}, family="binomial")
    assert_allclose(fit.coef["gb"], np.log(11 * 7 / (5 * 3)))
    assert_allclose(fit.se["gb"], np.sqrt(1 / 3 + 1 / 11 + 1 / 7 + 1 / 5))


def test_two_levels_of_a_multinomial_are_a_logistic_fit():
    assert_same(
        rg.multinomial("event ~ x + g", DATA), fitted("event ~ x + g", family="binomial"), ("coef", "se", "aic")
    )


def test_counts_that_are_not_overdispersed_get_the_poisson_fit():
    fit = fitted("trials ~ x", family="negative_binomial")
    assert fit.theta == np.inf
    assert_same(fit, fitted("trials ~ x", family="poisson"), ("coef", "se", "deviance", "loglik"))


@pytest.mark.parametrize(("mean", "theta"), [(0.1, 0.5), (50, 0.005), (1e9, 0.02), (1e9, 3), (1e6, 1e5), (200, 500)])
def test_theta_maximises_the_likelihood(mean, theta):
    random = np.random.default_rng(1)
    x = random.normal(size=2000)
    y = random.poisson(random.gamma(theta, mean * np.exp(x / 3) / theta))
    fit = rg.glm("y ~ x", {"x": x, "y": y}, family="negative_binomial")
    thetas = fit.theta * np.array([[0.99], [1], [1.01]])
    below, at, above = stats.nbinom.logpmf(y, thetas, thetas / (thetas + fit.predict())).sum(axis=1)
    assert below < at > above
    assert_allclose(fit.loglik, at, rtol=1e-7)


class OwnPoisson(rg.Family):
    name = "own"

    def variance(self, mu):
        return mu

    def deviance(self, y, mu):
        return 2 * (y * np.log(np.where(y > 0, y / mu, 1)) - y + mu)


class OwnLog(rg.Link):
    name = "own log"

    def link(self, mu):
        return np.log(mu)

    def inverse(self, eta):
        return np.exp(eta)

    def slope(self, eta, mu):
        return mu


class OwnLogit(rg.Link):
    name = "own logit"

    def link(self, mu):
        return np.log(mu / (1 - mu))

    def inverse(self, eta):
        return 1 / (1 + np.exp(-eta))

    def slope(self, eta, mu):
        return mu * (1 - mu)


@pytest.mark.parametrize(
    ("own", "link"), [("log", "log"), ("identity",) * 2, ("sqrt",) * 2, (OwnLog(), "log")], ids=str
)
def test_a_family_needs_only_its_variance_and_deviance(own, link):
    fit = fitted("count ~ x + g + offset(o)", family=OwnPoisson(), link=own)
    assert_same(fit, fitted("count ~ x + g + offset(o)", family="quasipoisson", link=link))


@pytest.mark.parametrize(
    ("formula", "family", "own", "link", "firth"),
    [
        *(
            (f"{response} ~ x + g + offset(o)", family, OwnLog(), "log", False)
            for family, response in RESPONSES.items()
        ),
        ("rare ~ x + g", "poisson", OwnLog(), "log", False),
        ("rare ~ x + g", "poisson", OwnLog(), "log", True),
        ("event ~ x + g", "binomial", OwnLogit(), "logit", False),
        ("split ~ x + z", "binomial", OwnLogit(), "logit", False),
        ("split ~ x + z", "binomial", OwnLogit(), "logit", True),
    ],
    ids=str,
)
def test_a_link_needs_only_its_function_inverse_and_slope(formula, family, own, link, firth):
    assert_same(*(fitted(formula, family=family, link=each, firth=firth) for each in (own, link)))


@pytest.mark.parametrize("noise", [1.0, 1e-3, 1e-9])
@pytest.mark.parametrize("intercept", [0, 1])
def test_large_least_squares_keeps_its_digits_however_well_it_fits(noise, intercept):
    random, rows = np.random.default_rng(0), 400_000
    x, w, offset = random.normal(3, 1, (6, rows)), random.uniform(1, 2, rows), random.normal(5, 1, rows)
    y = x.sum(axis=0) + offset + noise * random.normal(size=rows)
    data = {f"x{j}": column for j, column in enumerate(x)} | {"y": y}
    fit = rg.lm(f"y ~ {intercept} + .", data, weights=w, offset=offset)
    design = np.vstack([np.ones((intercept, rows)), x]).T
    coef, (squares,), *_ = np.linalg.lstsq(design * np.sqrt(w)[:, None], (y - offset) * np.sqrt(w))
    assert_allclose(fit.coef, coef, atol=1e-11)
    assert fit.deviance == pytest.approx(squares, rel=1e-10 + 1e-15 / noise)


@pytest.mark.parametrize("shape", [5.0, 0.05])
def test_a_large_gamma_fit_solves_its_equations_whether_or_not_scoring_is_quick(shape):
    random, rows = np.random.default_rng(0), 400_000
    x = np.vstack([np.ones(rows), random.standard_t(4, (6, rows))])
    y = random.gamma(shape, np.exp(np.sin(x[1]) + 0.1 * x[2])) + 1e-30
    fit = rg.glm("y ~ .", {f"x{j}": x[j] for j in range(1, 7)} | {"y": y}, family="gamma", link="log")
    ratios = y / fit.predict()
    assert (abs(np.linalg.solve(x * ratios @ x.T, x @ (ratios - 1))) < 1e-5 * np.asarray(fit.se)).all()
    assert_allclose(fit.se, np.sqrt(fit.dispersion * np.linalg.inv(x @ x.T).diagonal()), rtol=1e-9)
