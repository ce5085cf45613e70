"""The solver needs no help: units, starts, outliers and degenerate data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import regressa as rg
from regressa.design import tiles

MODELS = [
    *(("gaussian", link) for link in ("identity", "log", "inverse")),
    *(("binomial", link) for link in ("logit", "probit", "cloglog", "cauchit", "log", "identity")),
    *(("poisson", link) for link in ("log", "identity", "sqrt")),
    *(("gamma", link) for link in ("inverse", "log", "identity")),
    *(("inverse_gaussian", link) for link in ("inverse_squared", "log")),
    ("negative_binomial", "log"),
    ("tweedie(1.5)", "log"),
]
every_model = pytest.mark.parametrize(("family", "link"), MODELS)


@pytest.fixture(autouse=True, params=["dense", "kernels"])
def _matrix(request, monkeypatch):
    if request.param == "kernels":
        monkeypatch.setattr(tiles, "_SMALL_CELLS", 0)


def response(random, family, signal):
    """For a signal between 0 and 1, means that every link reaches with room to spare."""
    if family == "binomial":
        return random.binomial(1, 0.3 + 0.3 * signal) * 1.0
    amount = random.gamma(5, (4 + 3 * signal) / 5)
    return random.poisson(amount) * 1.0 if family in ("poisson", "negative_binomial") else amount


def simulate(family, rows=200, seed=0):
    random = np.random.default_rng(seed)
    x, z = random.integers(0, 1024, (2, rows)) / 1024
    return {"x": x, "z": z, "g": random.choice(list("abc"), rows), "y": response(random, family, x)}


def assert_stationary(fit, y, columns):
    """The score is zero, in units of the sum of its parts' sizes."""
    assert not fit.separated
    score = fit.family.terms(fit.link, y, fit.predict(scale="link"), None).score
    for column in columns:
        assert abs(score @ column) <= 1e-4 * (abs(score) + 1e-3 * abs(score).mean()) @ abs(column)


@every_model
def test_a_columns_units_do_not_matter(family, link):
    data = simulate(family)
    plain = rg.glm("y ~ x * g + z", data, family=family, link=link)
    for unit in (1e-150, 1e150):
        fit = rg.glm("y ~ x * g + z", data | {"x": data["x"] * unit, "z": data["z"] / unit}, family=family, link=link)
        back = np.array([1, unit, 1, 1, 1 / unit, unit, unit])
        assert_allclose(back * fit.coef, plain.coef, rtol=1e-6)
        assert_allclose(back * fit.se, plain.se, rtol=1e-5)


@every_model
@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x * g", "y ~ 0 + g + x"])
def test_a_timestamps_origin_does_not_matter(family, link, formula):
    data = simulate(family)
    fits = [rg.glm(formula, data | {"x": data["x"] * 1024 + origin}, family=family, link=link) for origin in (0, 1.7e9)]
    assert_allclose(fits[1].predict(), fits[0].predict(), rtol=1e-6)
    assert_allclose(fits[1].se["x"], fits[0].se["x"], rtol=1e-5)


@pytest.mark.parametrize(("family", "link"), [each for each in MODELS if "binomial" not in each[0]])
def test_the_responses_units_do_not_matter(family, link):
    data = simulate(family)
    plain = rg.glm("y ~ x + g", data, family=family, link=link)
    for unit in (1e-30, 1e9, 1e30):
        fit = rg.glm("y ~ x + g", data | {"y": data["y"] * unit}, family=family, link=link)
        assert_allclose(fit.predict() / unit, plain.predict(), rtol=1e-6)


@every_model
def test_the_weights_units_do_not_matter(family, link):
    data = simulate(family)
    plain = rg.glm("y ~ x + g", data, family=family, link=link, weights=data["z"])
    for unit in (1e-100, 1e-12, 1e12, 1e100):
        fit = rg.glm("y ~ x + g", data, family=family, link=link, weights=data["z"] * unit)
        assert_allclose(fit.coef, plain.coef, rtol=1e-6)
        assert_allclose(fit.deviance / unit, plain.deviance, rtol=1e-7)


@every_model
def test_a_wild_start_reaches_the_same_optimum(family, link):
    data = simulate(family)
    plain = rg.glm("y ~ x + z", data, family=family, link=link)
    for start in ([0, 0, 0], [30, -50, 10], [-700, 0, 0], [1e8, 1e8, -1e8], [1e300, -1e300, 1], [1e-300, 0, 0]):
        fit = rg.glm("y ~ x + z", data, family=family, link=link, start=start)
        assert_allclose(fit.coef, plain.coef, rtol=1e-6, err_msg=str(start))


@every_model
def test_the_intercept_absorbs_a_large_offset(family, link):
    data = simulate(family)
    plain = rg.glm("y ~ x + z", data, family=family, link=link)
    for level, slope in ((800, 0), (-800, 0), (1e5, 0), (0, 60), (0, -2000)):
        fit = rg.glm("y ~ x + z", data, family=family, link=link, offset=level + slope * data["x"])
        assert_allclose(fit.predict(), plain.predict(), rtol=1e-6, err_msg=f"{level} + {slope} x")


@every_model
def test_a_rare_dummy_may_be_huge(family, link):
    data = simulate(family, 1000)
    dummy = np.isin(np.arange(1000), np.arange(1, 49, 4))
    plain, huge = (rg.glm("y ~ x + d", data | {"d": dummy * unit}, family=family, link=link) for unit in (1.0, 1e120))
    assert_allclose(huge.predict(), plain.predict(), rtol=1e-6)


@every_model
@pytest.mark.parametrize("outlier", [1e4, -1e4, 1e9, -1e9])
def test_a_gross_outlier_in_a_predictor(family, link, outlier):
    data = simulate(family, 600)
    for row in (0, 1):  # only the first is among those that set the column's scale
        x = np.where(np.arange(600) == row, outlier, data["x"])
        fit = rg.glm("y ~ x + z", data | {"x": x}, family=family, link=link)
        assert fit.rank == 3
        assert fit.deviance <= rg.glm("y ~ z", data, family=fit.family, link=link).deviance * (1 + 1e-9)


@pytest.mark.parametrize(
    "family", ["gaussian", "poisson", "gamma", "inverse_gaussian", "tweedie(1.5)", "negative_binomial"]
)
def test_a_heavy_tailed_response(family):
    for seed in range(5):
        random = np.random.default_rng(seed)
        x = random.normal(size=300)
        y = np.exp(x + 4 * random.normal(size=300))
        y = np.ceil(y) if family == "negative_binomial" else y
        link = "identity" if family == "gaussian" else "log"
        assert_stationary(rg.glm("y ~ x", {"x": x, "y": y}, family=family, link=link), y, [x, np.ones(300)])


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "log"])
def test_rare_events(link):
    x = np.linspace(0, 1, 50)
    data = {"x": x, "s": np.isin(np.arange(50), [20, 41]) * 1, "n": np.full(50, 1e9)}
    assert_stationary(rg.glm("cbind(s, n - s) ~ x", data, family="binomial", link=link), data["s"] / 1e9, [x, x**0])


@every_model
def test_a_perfect_fit(family, link):
    data = simulate(family, 30)
    for mean in (np.full(30, 0.25), rg.glm("y ~ x", simulate(family), family=family, link=link).predict(data)):
        fit = rg.glm("y ~ x + z", data | {"y": mean}, family=family, link=link)
        assert_allclose(fit.predict(), mean, rtol=1e-9)
        assert 0 <= fit.deviance < 1e-12
        assert str(fit)


@every_model
def test_one_row_and_no_columns(family, link):
    one = rg.glm("y ~ 1", {"y": [0.5]}, family=family, link=link)
    assert_allclose(one.predict(), 0.5)
    data = simulate(family)
    plain = rg.glm("y ~ x", data, family=family, link=link)
    empty = rg.glm("y ~ 0", data, family=family, link=link, offset=plain.predict(scale="link"))
    assert_allclose(empty.deviance, plain.deviance, rtol=1e-6)
    assert "saturated" in str(one)
    assert str(empty)


@pytest.mark.parametrize(
    ("family", "link"), [each for each in MODELS if each[0] != "gamma" and "inverse" not in each[0] + each[1]]
)
def test_a_response_of_zeros(family, link):
    fit = rg.glm("y ~ x", {"x": [1, 2, 3, 4], "y": [0] * 4}, family=family, link=link)
    assert_allclose(fit.predict(), 0, atol=1e-12)
    assert_allclose(fit.deviance, 0, atol=1e-12)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_firth_solves_its_equations_on_separated_data_with_many_terms(link):
    random = np.random.default_rng(3)
    x = np.vstack([np.ones(60), random.normal(size=(15, 60))])
    y = random.binomial(1, expit(4 * x[1] - 3 * x[2]))
    data = {"y": y} | {f"x{j}": x[j] for j in range(1, 16)}
    assert rg.glm("y ~ .", data, family="binomial").separated
    fit = rg.glm("y ~ .", data, family="binomial", link=link, firth=True)
    eta = fit.predict(scale="link")
    _, score, weight = fit.family.terms(fit.link, y * 1.0, eta, "expected")
    leverage = np.square(np.linalg.qr((x * np.sqrt(weight)).T)[0]).sum(axis=1)
    assert_allclose(x @ (score + leverage * fit.link.bend(eta, fit.predict()) / 2), 0, atol=1e-5)


def test_firth_reaches_a_distant_root():
    x = np.linspace(-1, 1, 20_000)
    fit = rg.glm("y ~ x", {"x": x, "y": x > 0}, family="binomial", firth=True)
    assert fit.coef["x"] > 5000
    assert fit.iterations < 200


def test_no_valid_mean_is_an_error():
    with pytest.raises(rg.ConvergenceError, match="Add an intercept"):
        rg.glm("y ~ 0 + x", {"x": [-1, 1, 2], "y": [1, 2, 3]}, family="gamma", link="identity")
