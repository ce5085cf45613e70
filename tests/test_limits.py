"""Fits with no finite optimum, or with one on the boundary, against linear programmes and optimality conditions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog, lsq_linear, minimize
from scipy.special import expit

import regressa as rg


def by_linear_programmes(cells, fixed):
    """Which cells some direction rules out, and each coefficient's end: ±inf, NaN, or 0 if it stays finite."""
    count, size = cells.shape
    equal = {"A_eq": fixed, "b_eq": np.zeros(len(fixed))} if len(fixed) else {}

    def largest(objective):
        return -linprog(-objective, -cells, np.zeros(count), bounds=(-1, 1), **equal).fun > 1e-7

    up, down = (np.array([largest(sign * unit) for unit in np.eye(size)]) for sign in (1, -1))
    out = np.array([largest(cell) for cell in cells]) if (up | down).any() else np.zeros(count, bool)
    return out, np.select([up & down, up, down], [np.nan, np.inf, -np.inf], 0.0)


def small_table(seed, rows):
    random = np.random.default_rng(seed)
    x, z = random.integers(-3, 4, (2, rows)).astype(float)
    g = random.permutation(np.arange(rows) % 3)
    matrix = np.column_stack([np.ones(rows), x, z, g == 1, g == 2])
    return random, {"x": x, "z": z, "g": np.array(list("abc"))[g]}, matrix


def ends_of(fit):
    coef = np.asarray(fit.coef)
    return np.where(np.isfinite(coef), 0.0, coef)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_binary_separation_agrees_with_linear_programmes(link):
    kinds = set()
    for seed in range(25):
        random, data, matrix = small_table(seed, 16)
        y = random.binomial(1, expit(matrix @ random.normal(0, [1, 1, 0.5, 2, 2])))
        out, ends = by_linear_programmes(matrix * (2 * y - 1)[:, None], [])
        fit = rg.glm("y ~ x + z + g", data | {"y": y}, family="binomial", link=link)
        assert_array_equal(ends_of(fit), ends)
        assert fit.separated == out.any()
        assert_array_equal(np.isinf(fit.predict(scale="link")), out)
        assert_array_equal(fit.predict()[out], y[out])
        kinds.add("complete" if out.all() else "quasi" if out.any() else "none")
    assert kinds == {"complete", "quasi", "none"}


def test_poisson_limits_agree_with_linear_programmes():
    separated = 0
    for seed in range(40):
        random, data, matrix = small_table(seed, 12)
        y = random.poisson(0.4, 12)
        out, ends = by_linear_programmes(-matrix[y == 0], matrix[y > 0])
        fit = rg.glm("y ~ x + z + g", data | {"y": y}, family="poisson")
        assert_array_equal(ends_of(fit), ends)
        assert_array_equal(fit.predict()[y == 0] == 0, out)
        assert_allclose(matrix.T @ (y - fit.predict()), 0, atol=1e-8)
        separated += out.any()
    assert 10 < separated < 35


def test_multinomial_limits_agree_with_linear_programmes():
    separated = 0
    for seed in range(15):
        random, data, matrix = small_table(seed, 21)
        y = (
            random.permutation(np.arange(21) % 3)
            if seed % 2
            else np.argsort(np.argsort(data["x"] + random.normal(size=21))) // 7
        )
        units = np.eye(3)[:, 1:]
        cells = np.array(
            [
                np.kron(units[k] - units[other], row)
                for row, k in zip(matrix, y, strict=True)
                for other in range(3)
                if other != k
            ]
        )
        out, ends = by_linear_programmes(cells, [])
        fit = rg.multinomial("factor(y) ~ x + z + g", data | {"y": y})
        assert_array_equal(ends_of(fit), ends)
        chances = fit.predict()
        assert_array_equal(chances[np.arange(3) != y[:, None]] == 0, out)
        assert_allclose(matrix.T @ (np.eye(3)[y] - chances), 0, atol=1e-7)
        separated += out.any()
    assert 3 < separated < 15


@pytest.mark.parametrize("rows", [600, 300_000])
@pytest.mark.parametrize("family", ["poisson", "binomial", "quasipoisson", "negative_binomial", "tweedie(1.5)"])
def test_the_other_coefficients_are_those_without_the_level(rows, family):
    random = np.random.default_rng(1)
    x, g = random.normal(size=rows), random.integers(0, 8, rows)
    g[:3] = 8
    y = random.binomial(1, expit(x)) if family == "binomial" else random.poisson(random.gamma(2, np.exp(x / 3)))
    data = {"x": x, "g": g, "y": np.where(np.isin(g, [3, 8]), 0, y)}
    fit = rg.glm("y ~ x + factor(g)", data, family=family)
    rest = rg.glm("y ~ x + factor(g)", {name: v[~np.isin(g, [3, 8])] for name, v in data.items()}, family=family)
    assert fit.coef["factor(g)3"] == fit.coef["factor(g)8"] == -np.inf
    assert fit.se["factor(g)3"] == np.inf
    assert_allclose([fit.coef[name] for name in rest.coef], rest.coef, rtol=1e-7, atol=1e-9)
    errors = np.array([fit.se[name] for name in rest.coef]) / fit.dispersion**0.5
    assert_allclose(errors, np.asarray(rest.se) / rest.dispersion**0.5, rtol=1e-6)
    assert_allclose(fit.deviance, rest.deviance, rtol=1e-7)
    assert_allclose(fit.tidy(vcov="HC0")["std_error"][1], rest.tidy(vcov="HC0")["std_error"][1], rtol=1e-6)
    assert fit.df_residual == rows - 10
    assert "factor(g)3" in str(fit).split("The data separate")[1]


def test_a_reference_level_without_events_moves_every_level():
    fit = rg.glm("y ~ g", {"g": list("aabbcc"), "y": [0, 0, 1, 3, 2, 4]}, family="poisson")
    assert list(fit.coef.values()) == [-np.inf, np.inf, np.inf]
    assert_allclose(fit.predict({"g": list("abc")}), [0, 2, 3])
    band = fit.predict({"g": ["b"]}, interval="confidence")
    assert_allclose(band["std_error"], 1.0)  # of a mean of two Poisson counts of mean two


def test_complete_separation_leaves_the_gap_open():
    fit = rg.glm("y ~ x", {"x": [1, 2, 3, 5, 6, 7], "y": [0, 0, 0, 1, 1, 1]}, family="binomial")
    assert list(fit.coef.values()) == [-np.inf, np.inf]
    assert_array_equal(fit.predict({"x": [-50, 3, 3.01, 4.99, 5, 50]}), [0, 0, np.nan, np.nan, 1, 1])
    assert fit.deviance == 0
    assert "firth=True" in str(fit)


def test_complete_separation_of_many_rows():
    random = np.random.default_rng(2)
    x = random.normal(size=(8, 250_000))
    y = x[0] - 2 * x[1] > 0.5
    fit = rg.glm("y ~ .", {"y": y} | {f"x{j}": each for j, each in enumerate(x)}, family="binomial")
    assert list(fit.coef.values())[:3] == [-np.inf, np.inf, -np.inf]
    assert np.isnan(np.asarray(fit.coef)[3:]).all()
    assert_array_equal(fit.predict(), y)


@pytest.mark.parametrize("overlap", [1e-2, 1e-5, 1e-8])
def test_a_steep_fit_is_finite(overlap):
    x = np.append(np.linspace(-1, 1, 40), [-overlap, overlap])
    y = np.append(x[:40] > 0, [1, 0])
    fit = rg.glm("y ~ x", {"x": x, "y": y}, family="binomial")
    assert not fit.separated
    assert abs(x @ (y - fit.predict())) < 1e-6 * overlap


def test_a_saturated_fit_and_a_far_outlier_are_finite():
    fit = rg.glm("cbind(s, f) ~ g", {"g": list("abc"), "s": [1, 5, 999_999], "f": [9, 5, 1]}, family="binomial")
    assert not fit.separated
    assert_allclose(fit.predict(), [0.1, 0.5, 0.999999])
    near = {"x": [0, 1, 2, 3, 4, 5], "y": [0, 1, 0, 1, 0, 1]}
    far = rg.glm("y ~ x", {"x": [*near["x"], 1e5], "y": [*near["y"], 1]}, family="binomial")
    assert not far.separated
    assert_allclose(far.coef, rg.glm("y ~ x", near, family="binomial").coef, rtol=1e-7)


def test_the_profile_interval_of_an_infinite_coefficient_has_one_finite_end():
    data = {"g": list("aaaabbbb"), "y": [1, 3, 2, 2, 0, 0, 0, 0]}
    table = rg.glm("y ~ g", data, family="poisson").confint("gb", method="profile")
    # Given their total, the eight events fall in a with chance 1 / (1 + exp(b)).
    assert table["conf_low"][0] == -np.inf
    assert_allclose(table["conf_high"][0], np.log(np.expm1(3.841458820694124 / 16)), rtol=1e-5)


@pytest.mark.parametrize(
    ("family", "link"), [("binomial", "log"), ("binomial", "identity"), ("poisson", "identity"), ("poisson", "sqrt")]
)
def test_boundary_optima_meet_the_conditions_of_optimality(family, link):
    inverse = {"log": np.exp, "identity": lambda eta: eta, "sqrt": np.square}[link]
    on_edge = 0
    for seed in range(10):
        random, data, matrix = small_table(seed, 40)
        y = random.binomial(1, expit(data["x"] * 1.5)) if family == "binomial" else random.poisson(np.exp(data["x"]))
        fit = rg.glm("y ~ x + z + g", data | {"y": y}, family=family, link=link)
        eta, mu = matrix @ np.asarray(fit.coef), fit.predict()
        assert_allclose(mu, inverse(eta), atol=1e-10)
        assert mu.min() >= 0
        assert family == "poisson" or mu.max() <= 1
        # The problem is convex, so it is solved if rows on the edge balance the gradient (Karush, Kuhn, Tucker).
        failures = (1 - y) / np.maximum(1 - mu, 1e-300) if family == "binomial" else 1
        slope = {"log": mu, "identity": 1, "sqrt": 2 * eta}[link]
        gradient = matrix.T @ (slope * (y / np.maximum(mu, 1e-300) - failures))
        outward = np.vstack([-matrix[mu == 0], matrix[mu == 1], np.zeros(5)])
        assert abs(lsq_linear(outward.T, gradient, (0, np.inf), method="bvls").fun).max() < 1e-5
        assert fit.on_boundary == np.isin(fit.predict(), [0, 1]).any() == ("boundary" in str(fit))
        on_edge += fit.on_boundary
    assert on_edge >= 3


def test_firth_adds_a_half_to_each_cell_of_a_saturated_table():
    data = {"g": ["a", "b"], "s": [0, 7], "f": [5, 3]}
    fit = rg.glm("cbind(s, f) ~ g", data, family="binomial", firth=True)
    assert_allclose(fit.predict(), [0.5 / 6, 7.5 / 11], rtol=1e-8)
    counts = rg.glm("y ~ g", {"g": list("aabb"), "y": [0, 0, 2, 3]}, family="poisson", firth=True)
    assert_allclose(counts.predict(), np.array([0.5, 0.5, 5.5, 5.5]) / 2, rtol=1e-8)


def test_firth_maximises_the_penalised_likelihood_and_profiles_it():
    x = np.arange(10.0)
    matrix, y = np.column_stack([np.ones(10), x]), 1.0 * (x > 4)

    def criterion(beta):
        mu = expit(matrix @ beta)
        return -2 * np.log(np.where(y, mu, 1 - mu)).sum() - np.linalg.slogdet(matrix.T * (mu * (1 - mu)) @ matrix)[1]

    fit = rg.glm("y ~ x", {"x": x, "y": y}, family="binomial", firth=True)
    best = minimize(criterion, [0, 0], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-13})
    assert_allclose(fit.coef, best.x, rtol=1e-5)
    for slope in fit.confint("x", method="profile").select("conf_low", "conf_high").row(0):
        held = minimize(
            lambda a, slope=slope: criterion([a[0], slope]), [-4.4 * slope], method="Nelder-Mead", tol=1e-10
        )
        assert_allclose(held.fun - best.fun, 3.841458820694124, rtol=1e-4)
