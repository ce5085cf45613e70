"""Broken lines against lm, nls, brute force and simulation."""

from functools import partial
from itertools import combinations

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import regressa as rg


def bent(x, places=(3, 7), changes=(-2, 1.5)):
    return 1 + x + np.maximum(x[:, None] - np.array(places), 0) @ np.array(changes)


def rows(count=150, seed=0, noise=0.5, **shape):
    random = np.random.default_rng(seed)
    x, z, g = random.uniform(0, 10, count), random.normal(size=count), random.choice(["p", "q", "r"], count)
    y = random.normal(bent(x, **shape) + z + (g == "q"), noise)
    return {"x": x, "z": z, "g": g, "w": random.integers(1, 4, count), "y": y}


def test_given_breaks_are_a_linear_model():
    data, options = rows(), {"weights": "w", "offset": "z / 2"}
    fit = rg.piecewise("y ~ x + z + I(2 * z) + g", data, along="x", breaks=[7, 3], **options)
    line = rg.lm("y ~ x + z + I(2 * z) + g + pmax(x - 3, 0) + pmax(x - 7, 0)", data, **options)
    assert fit.breaks == (3, 7)
    for kind in (None, "HC3"):
        assert_allclose(fit.tidy(vcov=kind)[:, 1:], line.tidy(vcov=kind)[:, 1:], rtol=1e-8)
    assert_allclose(fit.predict(data, interval="prediction"), line.predict(data, interval="prediction"))
    assert_allclose([fit.aic, fit.adj_r_squared], [line.aic, line.adj_r_squared])
    assert "U2.x" in rg.table(fit, line).text()
    summed = line.hypothesis("x + pmax(x - 3, 0) = 0")
    assert_allclose(fit.slopes()[1, ["estimate", "std_error"]], summed[["estimate", "std_error"]])


def test_estimated_breaks_have_the_errors_of_the_nonlinear_model():
    data = rows(noise=0.1)
    fit = rg.piecewise("y ~ x + z + g", data, along="x", n_breaks=2, weights="w")
    assert not np.isin(fit.breaks, data["x"]).any()  # there the derivatives would be one-sided
    start = dict(zip("abcdeuvpq", fit.coef.values(), strict=True))
    curve = rg.nls(
        "y ~ a + b * x + c * z + d * (g == 'q') + e * (g == 'r') + u * pmax(x - p, 0) + v * pmax(x - q, 0)",
        data,
        start=start,
        weights="w",
    )
    assert list(fit.coef)[5:] == ["U1.x", "U2.x", "psi1.x", "psi2.x"]
    assert_allclose(fit.coef, curve.coef, rtol=1e-8)
    assert_allclose(fit.vcov(), curve.vcov(), rtol=1e-6)
    assert_allclose(fit.predict(interval="confidence"), curve.predict(interval="confidence"), rtol=1e-6)


def least_on_a_grid(x, y, count, shares, intercept):
    values = np.unique(x)
    gaps = np.arange(1, len(values) - 2).repeat(shares)
    places = values[gaps] + np.resize(np.linspace(0, 1, shares), len(gaps)) * (values[gaps + 1] - values[gaps])
    columns, linear = np.c_[np.maximum(x[:, None] - places, 0), y], np.c_[np.ones(len(x)), x][:, 1 - intercept :]
    columns -= linear @ np.linalg.lstsq(linear, columns)[0]
    gram, sets = columns.T @ columns, np.array(list(combinations(range(len(gaps)), count)))
    sets = sets[(np.diff(gaps[sets]) >= 2).all(axis=1)]
    effects = gram[sets, -1][..., None]
    return gram[-1, -1] - (np.linalg.solve(gram[sets[..., None], sets[:, None]], effects) * effects).sum(axis=1).max()


@pytest.mark.parametrize(("count", "size", "shares"), [(1, 50, 20), (2, 50, 4), (2, 180, 2), (3, 28, 2)])
def test_no_places_on_a_fine_grid_do_better(count, size, shares):
    random = np.random.default_rng(count)
    for case in range(12):
        x = random.uniform(0, 10, size).round(1 if case % 4 == 0 else 9)
        y, intercept = random.normal(np.sin(x * random.uniform(0, 2)) * (case % 3)), int(case != 5)
        fit = rg.piecewise(f"y ~ {intercept} + x", {"x": x, "y": y}, n_breaks=count)
        assert fit.deviance <= least_on_a_grid(x, y, count, shares, intercept) * (1 + 1e-9)


@pytest.mark.parametrize("size", [60, 20_000])
@pytest.mark.parametrize("places", [(), (4,), (3, 7), (1.5, 3.5, 5, 7, 8.5)])
def test_bic_finds_the_breaks_of_exact_data(places, size):
    x = np.linspace(0, 10, size)
    fit = rg.piecewise("y ~ x", {"x": x, "y": bent(x, places, [-2, 2, -3, 3, -2][: len(places)])})
    assert_allclose(fit.breaks, places, rtol=1e-6)
    assert "Slope 1: 1 " in str(fit)


@pytest.mark.parametrize("places", [(), (4,), (3, 7)])
def test_bic_finds_the_number_in_noise(places):
    fit = rg.piecewise("y ~ x + z + g", rows(400, places=places, changes=(-2, 1.5)[: len(places)]), along="x")
    assert_allclose(fit.breaks, places, atol=0.3)


def test_a_jump_and_a_break_among_the_least_of_skewed_values_are_found():
    random = np.random.default_rng(0)
    x = random.uniform(0, 10, 20_000)
    fit = rg.piecewise("y ~ x", {"x": x, "y": random.normal(x > 6.283, 0.1)}, n_breaks=2)
    assert_allclose(fit.breaks, 6.283, atol=0.01)
    x = np.exp(random.normal(0, 3, 20_000))
    fit = rg.piecewise(
        "y ~ x", {"x": x, "y": random.normal(bent(x, (0.01, 50), (-100, 99.5)) + 99 * x, 0.1)}, n_breaks=2
    )
    assert_allclose(fit.breaks, (0.01, 50), rtol=0.05)


def test_a_sharp_bends_interval_ends_where_refitting_says():
    data = rows(places=(4,), changes=(-4,))
    model = partial(rg.piecewise, "y ~ x + z + g", data, along="x")
    fit = model(n_breaks=1)
    for end in fit.break_intervals(level=0.9)["conf_low", "conf_high"].row(0):
        rise = (model(breaks=end).deviance - fit.deviance) / fit.dispersion
        assert rise == pytest.approx(stats.f.ppf(0.9, 1, fit.df_residual), rel=2e-3)


@pytest.mark.parametrize(("places", "changes", "draws"), [((4,), (-0.3,), 400), ((3, 7), (-2, 1.5), 150)])
def test_the_breaks_intervals_cover(places, changes, draws):
    hits = []
    for seed in range(draws):
        data = rows(80, seed, places=places, changes=changes)
        table = rg.piecewise("y ~ x + z + g", data, along="x", n_breaks=len(places)).break_intervals()
        hits.append((table["conf_low"].to_numpy() <= places) & (places <= table["conf_high"].to_numpy()))
    assert abs(np.mean(hits, axis=0) - 0.95).max() < 3 * (0.95 * 0.05 / draws) ** 0.5


def test_frequencies_units_and_threads_change_nothing():
    data, model = rows(), partial(rg.piecewise, "y ~ x + z + g", along="x", n_breaks=2)
    fit, repeated = model(data, freq_weights="w"), model({name: each.repeat(data["w"]) for name, each in data.items()})
    assert_allclose(fit.tidy()[:, 1:], repeated.tidy()[:, 1:], rtol=1e-6)
    moved = model(data | {"x": 1.7e9 + 86400 * data["x"], "y": 1e-3 + 1e-8 * data["y"]}, freq_weights="w")
    assert_allclose((np.array(moved.breaks) - 1.7e9) / 86400, fit.breaks, rtol=1e-6)
    found = model(large := rows(40_000))
    with rg.options(threads=1):
        assert_array_equal(model(large).coef, found.coef)


def test_breaks_along_dates_are_given_and_shown_as_dates():
    days = np.arange(100.0)
    data = {"day": np.datetime64("2024-01-01") + np.arange(100), "y": bent(days, (31,), (-2,))}
    found = rg.piecewise("y ~ day", data)
    assert "Break 1: 2024-02-01" in str(found)
    assert_allclose(rg.piecewise("y ~ day", data, breaks="2024-02-01").breaks, found.breaks)


def test_it_bends_along_a_computed_term_and_draws_its_breaks():
    data = rows()
    fit = rg.piecewise("y ~ x + z + g", data, along="x", n_breaks=2)
    logged = rg.piecewise("y ~ log(u) + z + g", data | {"u": np.exp(data["x"])}, along="log( u )", n_breaks=2)
    assert_allclose(logged.breaks, fit.breaks)
    fit.plot("breaks", ax=(ax := Figure().add_subplot()))
    assert tuple(line.get_xdata()[0] for line in ax.lines if line.get_gid() == "break") == fit.breaks


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + z", {}, "one of x, z"),
        ("y ~ x + g", {"along": "g"}, "'g' is not"),
        ("y ~ g", {}, "needs a numeric term"),
        ("y ~ x | g", {}, r"takes no \|"),
        ("g ~ x", {}, "predicts one number"),
        ("y ~ x", {"breaks": [3], "n_breaks": 1}, "not both"),
        ("y ~ x", {"breaks": [3, 3]}, "different numbers"),
        ("y ~ x", {"breaks": 12}, "inside the range of x"),
        ("y ~ x", {"n_breaks": 21}, "at most 20"),
        ("y ~ w", {"n_breaks": 1}, "4 distinct values of w"),
        ("y ~ w", {"breaks": [1.2, 1.7]}, "change of slope in w at 1.7"),
        ("y ~ I(2 * x) + x", {"along": "x"}, "has no slope"),
    ],
)
def test_refusals_name_the_cause(formula, options, message):
    with pytest.raises(rg.RegressaError, match=message):
        rg.piecewise(formula, rows(), **options)


def test_a_search_beyond_memory_is_refused():
    with rg.options(memory="8MB"), pytest.raises(rg.DataError, match="give their places"):
        rg.piecewise("y ~ x", rows(60_000), n_breaks=1)


@pytest.mark.parametrize("row", [0, 25, 70, 99])
def test_bic_spends_no_break_on_an_outlier(row):
    random, x = np.random.default_rng(0), np.linspace(0, 10, 100)
    w = np.where(np.arange(100) == row, 1, random.integers(1, 3, 100))
    y = random.normal(abs(x - 4), 0.3 / w**0.5) + 5 * (np.arange(100) == row)
    fit = rg.piecewise("y ~ x", {"x": x, "y": y}, weights=w)
    assert_allclose(fit.breaks, [4], atol=0.4)
    assert "outliers" in str(fit)
