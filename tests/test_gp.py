"""Gaussian processes against their closed form, differences, and functions that are known."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import regressa as rg
from regressa.cli import main
from regressa.kernels.covariances import Covariance
from regressa.kernels.evidence import Evidence, Observed
from regressa.kernels.hyperparameters import Search
from regressa.kernels.notation import Inputs, Notation
from regressa.linalg.triangular import invert_root, lower_times
from regressa.models import gp_fit


def rows(count, seed=0):
    random = np.random.default_rng(seed)
    x, z, w = random.uniform(0, 10, count), random.normal(50, 20, count), random.uniform(0.5, 4, count)
    g = random.choice(["a", "b", "c"], count)
    f = np.sin(x) + z / 40 + (g == "b")
    y = f + 0.3 * random.normal(size=count) / np.sqrt(w)
    return pl.DataFrame({"x": x, "z": z, "g": g, "w": w, "f": f, "y": y})


def gaps(a, b, name):
    return a[name].to_numpy()[:, None] - b[name].to_numpy()


def matern(order, r):
    """By Bessel's function, which the library does not use."""
    s = np.maximum(np.sqrt(2 * order) * r, 1e-20)
    return 2 ** (1 - order) / special.gamma(order) * s**order * special.kv(order, s)


def distance(a, b):
    unlike = a["g"].to_numpy()[:, None] != b["g"].to_numpy()
    return np.sqrt((gaps(a, b, "x") / 2) ** 2 + (gaps(a, b, "z") / 30) ** 2 + 2 * unlike / 3**2)


def seasonal(a, b):
    cycle = np.exp(-2 * np.sin(np.pi * gaps(a, b, "x") / 6) ** 2 / 0.8**2)
    p, q = (((each["z"] - TRAIN["z"].mean()) / TRAIN["z"].std()).to_numpy() for each in (a, b))
    return 0.5 * (1 + np.outer(p, q)) + 2 * cycle * (
        matern(1.5, abs(gaps(a, b, "z")) / 40) + 0.3 * np.exp(-(distance(a, b) ** 2) / 2)
    )


TRAIN, NEW = rows(60), rows(15, 1)
FORMULA, VALUES = "y ~ x + z + g", "(variance = 1.5, length = c(2, 30, 3))"
KERNELS = {
    "rbf" + VALUES: lambda a, b: 1.5 * np.exp(-(distance(a, b) ** 2) / 2),
    "matern12" + VALUES: lambda a, b: 1.5 * matern(0.5, distance(a, b)),
    "matern32" + VALUES: lambda a, b: 1.5 * matern(1.5, distance(a, b)),
    "matern52" + VALUES: lambda a, b: 1.5 * matern(2.5, distance(a, b)),
    "linear(z, variance = 0.5) + (matern32(z, length = 40) + rbf(g, x, z, variance = 0.3, length = c(3, 2, 30)))"
    " * periodic(x, variance = 2, length = 0.8, period = 6)": seasonal,
}
FIXED = {"kernel": "matern52" + VALUES, "noise": 0.3, "weights": "w"}


def closed_form(kernel, data, new, centre=None):
    y, w = data["y"].to_numpy(), data["w"].to_numpy()
    centre = np.average(y, weights=w) if centre is None else centre
    matrix, cross = kernel(data, data) + np.diag(0.3**2 / w), kernel(new, data)
    mean = centre + cross @ np.linalg.solve(matrix, y - centre)
    covariance = kernel(new, new) - cross @ np.linalg.solve(matrix, cross.T)
    return mean, covariance, stats.multivariate_normal(cov=matrix).logpdf(y - centre)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("method", [{}, {"inducing": 60}])
def test_the_posterior_and_likelihood_are_the_closed_form(kernel, method):
    fit = rg.gp(FORMULA, TRAIN, kernel=kernel, noise=0.3, weights="w", **method)
    mean, covariance, loglik = closed_form(KERNELS[kernel], TRAIN, NEW)
    assert_allclose(fit.predict(NEW), mean, atol=1e-7)
    assert_allclose(fit.loglik, loglik, atol=1e-6)
    for interval, noise in ("confidence", 0), ("prediction", 0.3**2 / NEW["w"].to_numpy()):
        found = fit.predict(NEW, interval=interval, level=0.9)
        assert_allclose(found["std_error"], np.sqrt(covariance.diagonal()), atol=1e-7)
        ends = stats.norm.interval(0.9, mean, np.sqrt(covariance.diagonal() + noise))
        assert_allclose([found["lower"], found["upper"]], ends, atol=1e-7)


def test_few_inducing_points_give_fitc():
    fit, kernel = rg.gp(FORMULA, TRAIN, inducing=20, **FIXED), KERNELS[FIXED["kernel"]]
    places = abs(fit._state.points[:, :1] - ((TRAIN["x"] - TRAIN["x"].mean()) / TRAIN["x"].std()).to_numpy())
    points = TRAIN[places.argmin(axis=1)]

    def approximate(a, b):
        low = kernel(a, points) @ np.linalg.solve(kernel(points, points), kernel(points, b))
        return low + np.diag(1.5 - low.diagonal()) if a is b else low

    mean, covariance, loglik = closed_form(approximate, TRAIN, NEW)
    found = fit.predict(NEW, interval="confidence")
    assert_allclose([found["estimate"], found["std_error"] ** 2], [mean, covariance.diagonal()], atol=1e-7)
    assert_allclose(fit.loglik, loglik)
    assert "with 20 inducing points" in str(fit)
    assert "larger inducing=" in str(fit)


@pytest.mark.parametrize(
    "kernel",
    [
        "rbf",
        "matern12",
        "matern32",
        "matern52",
        "periodic",
        "linear",
        "(rbf(a) + linear) * periodic(b) * matern32 + rbf(g)",
    ],
)
@pytest.mark.parametrize("count", [30, 150])
def test_the_gradient_is_that_of_differences(kernel, count):
    random = np.random.default_rng(count)
    inputs = Inputs(("a", "b", "g"), ("a", "b", "g"), np.ones(3), np.array([True, True, False]), np.array([0, 1, 2, 2]))
    notation, x = Notation(kernel, inputs, 1.0), random.normal(size=(count, 4))
    x[1] = x[0]
    data = Observed(x, random.normal(size=count), random.uniform(0.5, 2, count), random.integers(1, 4, count) * 1.0)
    logs = random.normal(0, 0.4, len(notation.parameters) + 1)

    def at(point):
        return Evidence(Covariance(notation.node, point), data)

    differences = [(at(logs + step).loglik - at(logs - step).loglik) / 2e-6 for step in 1e-6 * np.eye(len(logs))]
    assert_allclose(at(logs).gradient(), differences, rtol=1e-6, atol=1e-6)


def test_the_gradient_of_the_priors():
    inputs = Inputs(tuple("abc"), tuple("abc"), np.ones(3), np.ones(3, bool), np.arange(3))
    prior, logs = Search(Notation("rbf", inputs, 1.0), None, True)._prior, np.array([0.3, -2, 1, 4, -1])
    differences = [(prior(logs + step)[0] - prior(logs - step)[0]) / 2e-6 for step in 1e-6 * np.eye(5)]
    assert_allclose(prior(logs)[1], differences, atol=1e-8)


@pytest.mark.parametrize("size", [1, 33, 300, 801])
def test_the_blocked_inverse_root(size):
    random = np.random.default_rng(size)
    matrix = np.cov(random.normal(size=(size, size + 5))) + np.eye(size)
    root, columns = invert_root(matrix.copy()), random.normal(size=(size, 3))
    assert_allclose(root, np.linalg.inv(np.linalg.cholesky(matrix)), atol=1e-12)
    assert_allclose(lower_times(root, columns.copy()), root @ columns, atol=1e-12)


def test_the_search_reaches_the_optimum_of_another_optimiser():
    y = (TRAIN["y"] - TRAIN["y"].mean()).to_numpy()

    def loss(logs):
        variance, a, b, noise = np.exp(logs)
        matrix = variance * np.exp(-((gaps(TRAIN, TRAIN, "x") / a) ** 2 + (gaps(TRAIN, TRAIN, "z") / b) ** 2) / 2)
        return -stats.multivariate_normal(cov=matrix + noise**2 * np.eye(60)).logpdf(y)

    best, fit = (
        optimize.minimize(loss, np.log([1, 2, 50, 0.4])),
        rg.gp("y ~ x + z", TRAIN, kernel="rbf", penalised=False),
    )
    assert_allclose(fit.loglik, -best.fun, atol=1e-5)
    assert_allclose(fit.tidy()["estimate"], np.exp(best.x), rtol=2e-3)


@pytest.mark.parametrize(("count", "cycles"), [(150, 15), (900, 130)])
def test_a_quick_wave_on_a_trend_is_not_taken_for_noise(count, cycles):
    random = np.random.default_rng(0)
    x = random.random(count)
    y = 5 * x + np.sin(2 * np.pi * cycles * x) + 0.1 * random.normal(size=count)
    assert 0.08 < rg.gp("y ~ x", {"x": x, "y": y}).noise < 0.12


@pytest.mark.parametrize(
    ("columns", "function", "kernel"),
    [
        (25, lambda x: np.sin(25 * x[7]), "matern52"),
        (10, lambda x: np.sin(10 * x[2]) * np.cos(10 * x[5]), "matern52"),
        (1, lambda x: 10 * np.sin(4 * x[0]) + 0.5 * np.sin(100 * x[0]), "rbf + rbf"),
        (5, lambda x: 0 * x[0], "matern52"),
    ],
)
def test_the_search_passes_bad_optima(columns, function, kernel):
    random = np.random.default_rng(0)
    x = random.random((columns, 600))
    data = pl.DataFrame({f"x{j}": each for j, each in enumerate(x)} | {"y": function(x) + random.normal(0, 0.1, 600)})
    fit = rg.gp("y ~ .", data[:250], kernel=kernel)
    assert rg.metrics.rmse(function(x)[250:], fit.predict(data[250:])) < 0.12
    assert 0.07 < fit.noise < 0.13


@pytest.mark.parametrize("seed", range(3))
def test_a_period_is_found_and_carried_forward(seed):
    month = np.arange(168.0)
    f = 0.05 * month + np.sin(2 * np.pi * month / 12) + 0.9 * np.cos(4 * np.pi * month / 12)
    data = pl.DataFrame({"month": month, "y": f + np.random.default_rng(seed).normal(0, 0.2, 168)})
    fit = rg.gp("y ~ month", data[:144], kernel="rbf + periodic(month) * matern52")
    assert_allclose(fit.tidy().filter(parameter="period")["estimate"], 12, rtol=0.01)
    assert rg.metrics.rmse(f[144:], fit.predict(data[144:])) < 0.3


def test_the_written_kernel_fixes_the_same_fit():
    data = TRAIN.rename({"z": "my z"})
    fit = rg.gp(
        "y ~ log(x) + `my z` + g", data, kernel="rbf(log(x), g) * (matern32 + linear(`my z`)) + periodic(log(x))"
    )
    again = rg.gp(fit.formula, data, kernel=fit.kernel, noise=fit.noise)
    assert again.tidy()["fixed"].all()
    assert_allclose(again.predict(), fit.predict(), atol=1e-8)
    partly = rg.gp(FORMULA, TRAIN, kernel="rbf(length = c(NA, 25, NA))").tidy()
    assert partly.filter("fixed").select("column", "estimate").rows() == [("z", 25.0)]


def test_units_weights_and_offsets():
    fit = rg.gp(FORMULA, TRAIN, weights="w")
    changed = TRAIN.with_columns(x=pl.col("x") * 1e-9, z=pl.col("z") + 1e6, y=pl.col("y") * 1e8, w=pl.col("w") * 1e-5)
    assert_allclose(rg.gp(FORMULA, changed, weights="w").predict() / 1e8, fit.predict(), atol=1e-5)
    shifted = rg.gp("I(y + f) ~ x + z + g", TRAIN, weights="w", offset="f")
    assert_allclose(shifted.predict(NEW), fit.predict(NEW) + NEW["f"].to_numpy(), atol=1e-5)
    counts = np.arange(60) % 3
    counted, repeated = (
        rg.gp(FORMULA, TRAIN, freq_weights=counts),
        rg.gp(FORMULA, TRAIN[np.repeat(np.arange(60), counts)], noise=None),
    )
    assert_allclose(counted.predict(NEW), repeated.predict(NEW), atol=1e-3)
    options = {"kernel": FIXED["kernel"], "noise": 0.3}
    counted, repeated = (
        rg.gp(FORMULA, TRAIN, freq_weights=counts, **options),
        rg.gp(FORMULA, TRAIN[np.repeat(np.arange(60), counts)], **options),
    )
    assert_allclose(counted.loglik, repeated.loglik)


def test_copies_do_not_drive_the_noise_to_zero():
    data, new = rows(200), rows(500, 1)
    plain = rg.metrics.rmse(new["f"], rg.gp(FORMULA, data).predict(new))
    for fit in rg.gp(FORMULA, pl.concat([data, data[:150]])), rg.gp(FORMULA, data, freq_weights=np.full(200, 1000)):
        assert rg.metrics.rmse(new["f"], fit.predict(new)) < 1.1 * plain


def test_true_repeats_tell_of_the_noise():
    data = rows(120).with_columns(pl.col("x").round())
    fit = rg.gp("y ~ x", data, kernel="rbf", weights="w", penalised=False)
    for change in 0.99, 1.01:
        assert rg.gp("y ~ x", data, kernel=fit.kernel, noise=fit.noise * change, weights="w").loglik < fit.loglik


def test_leaving_one_out_is_refitting():
    centre, kernel = np.average(TRAIN["y"], weights=TRAIN["w"]), KERNELS[FIXED["kernel"]]
    held = [closed_form(kernel, TRAIN[np.delete(np.arange(60), i)], TRAIN[i], centre)[0][0] for i in range(60)]
    expected = np.sqrt(np.average((TRAIN["y"] - np.array(held)) ** 2, weights=TRAIN["w"]))
    assert_allclose(rg.gp(FORMULA, TRAIN, **FIXED).glance()["loo_rmse"], expected)


@pytest.mark.parametrize("method", [{}, {"inducing": 60}])
def test_draws_have_the_posterior_mean_and_covariance(method):
    fit = rg.gp(FORMULA, TRAIN, **FIXED, **method)
    mean, covariance, _ = closed_form(KERNELS[FIXED["kernel"]], TRAIN, NEW)
    draws = fit.sample(NEW, draws=40_000)
    assert_allclose(draws.mean(axis=1), mean, atol=0.015)
    assert_allclose(np.cov(draws), covariance, atol=0.015)
    noisy = fit.sample(NEW, draws=40_000, noise=True) - draws
    assert_allclose(noisy.std(axis=1), 0.3 / NEW["w"].sqrt(), rtol=0.02)
    some = fit.sample({"x": [1.0, None, 1.0], "z": [5] * 3, "g": ["a"] * 3}, draws=2)
    assert np.isnan(some[1]).all()
    assert_array_equal(some[0], some[2])


@pytest.mark.parametrize("limit", [5000, 50])
def test_added_rows_give_the_posterior_of_all(limit, monkeypatch):
    monkeypatch.setattr(gp_fit, "EXACT_ROWS", limit)
    first = rg.gp(FORMULA, TRAIN[:40], **FIXED)
    fit = pickle.loads(pickle.dumps(first)).add_rows(TRAIN[40:]).add_rows(TRAIN[:0])
    centre = np.average(TRAIN["y"][:40], weights=TRAIN["w"][:40])
    mean, covariance, loglik = closed_form(KERNELS[FIXED["kernel"]], TRAIN, NEW, centre)
    found = fit.predict(NEW, interval="confidence")
    assert_allclose([found["estimate"], found["std_error"] ** 2], [mean, covariance.diagonal()], atol=1e-7)
    assert_allclose(fit.loglik, loglik)
    assert (first.nobs, fit.nobs, fit.n_inducing) == (40, 60, 60 * (limit < 60))
    assert fit.score(TRAIN)["r2"] > 0.9


def test_added_rows_bring_inducing_points_to_new_ground():
    x = np.linspace(0, 40, 2000)
    data = pl.DataFrame({"x": x, "y": np.sin(x) + np.random.default_rng(0).normal(0, 0.1, 2000)})
    fit = rg.gp("y ~ x", data[:1000], kernel="rbf(variance = 1, length = 2)", noise=0.1, exact=False)
    assert rg.metrics.rmse(np.sin(x), fit.add_rows(data[1000:]).predict(data)) < 0.02


def test_a_large_fit_is_the_same_from_a_file_and_from_dask(tmp_path):
    import dask.dataframe as dd

    data, new = rows(30_000), rows(2000, 1)
    data.write_parquet(tmp_path / "rows.parquet")
    options = {"kernel": "rbf(variance = 3, length = c(2.5, 150, 4))", "noise": 0.3, "weights": "w"}
    fit = rg.gp(FORMULA, data, **options)
    assert "inducing points" in str(fit)
    found = fit.predict(new, interval="prediction")
    assert rg.metrics.rmse(new["f"], found["estimate"]) < 0.02
    assert 0.935 < new["y"].is_between(found["lower"], found["upper"]).mean() < 0.965
    with rg.options(threads=1):
        assert_array_equal(rg.gp(FORMULA, tmp_path / "rows.parquet", **options).predict(new), found["estimate"])
    spread = dd.from_pandas(data.to_pandas(), npartitions=3)
    assert_allclose(rg.gp(FORMULA, spread, **options).predict(new), found["estimate"], atol=2e-3)


def test_threads_do_not_change_the_search():
    data = rows(850)
    with rg.options(threads=1):
        alone = rg.gp("y ~ x + z", data)
    with rg.options(threads=3):
        assert_array_equal(rg.gp("y ~ x + z", data).predict(NEW), alone.predict(NEW))


def test_degenerate_data():
    x = np.linspace(0, 1, 40)
    for noise in None, 0:
        fit = rg.gp("y ~ x", {"x": x, "y": np.sin(5 * x)}, kernel="rbf", noise=noise)
        assert_allclose(fit.predict({"x": x[1:] - 0.01}), np.sin(5 * (x[1:] - 0.01)), atol=1e-4)
    assert_array_equal(rg.gp("y ~ x", {"x": x, "y": 0 * x + 0.1}).predict(), 0.1)
    assert np.isfinite(rg.gp("y ~ x", {"x": [0, 1], "y": [1, 2]}, kernel="periodic + rbf").predict()).all()
    gappy = pd.DataFrame({"x": np.where(x == 0, np.nan, x), "y": x}, index=range(100, 140))
    table = rg.gp("y ~ x", gappy).predict(interval="prediction")
    assert table.index.equals(gappy.index)
    assert table["upper"].isna().sum() == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"kernel": "rfb"}, "rbf"),
        ({"kernel": "rbf - linear"}, "joined by"),
        ({"kernel": "2 * rbf"}, "variance = 2"),
        ({"kernel": "rbf +"}, "cannot be read"),
        ({"kernel": "print('a')"}, "no kernel 'print'"),
        ({"kernel": None}, "must be text"),
        ({"kernel": "rbf(q)"}, "names q"),
        ({"kernel": "periodic(g)"}, "factor g"),
        ({"kernel": "rbf(period = 2)"}, "not period"),
        ({"kernel": "rbf(length = -1)"}, "positive"),
        ({"kernel": "rbf(length = 1e-300)"}, "too far"),
        ({"kernel": "rbf(length = c(1, 2))"}, "2 values of length for 3"),
        ({"noise": -1}, "noise"),
        ({"inducing": 0}, "inducing"),
        ({"inducing": 5, "exact": True}, "no inducing points"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(rg.OptionError, match=cause):
        rg.gp(FORMULA, TRAIN, **options)


def test_work_beyond_memory_is_refused():
    with rg.options(memory="100MB"):
        with pytest.raises(rg.DataError, match="inducing="):
            rg.gp(FORMULA, rows(4500))
        with pytest.raises(rg.DataError, match="fewer"):
            rg.gp(FORMULA, TRAIN, **FIXED).sample(rows(4500))
    with pytest.raises(rg.DataError, match="factor"):
        rg.gp("g ~ x", TRAIN)


def test_the_command_line_and_the_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TRAIN.write_csv("rows.csv")
    options = ["--model", "gp", "--kernel", "linear + periodic(x)", "--save", "m", "--report", "m.html"]
    assert main(["fit", "rows.csv", "y ~ x + g", *options]) == 0
    assert main(["predict", "m", "rows.csv", "--interval", "prediction", "--output", "out.csv"]) == 0
    expected = rg.gp("y ~ x + g", TRAIN, kernel="linear + periodic(x)").predict(interval="prediction")
    assert_allclose(pl.read_csv("out.csv")["upper"], expected["upper"])
