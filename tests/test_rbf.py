"""Radial basis function networks, against a plain ridge regression on their bells."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regressa as rg


def wave(rows, seed=0):
    random = np.random.default_rng(seed)
    x, z = random.uniform(-3, 3, (2, rows))
    truth = np.sin(2 * x) + z**2 / 4
    data = {"x": x, "z": 100 * z, "w": random.integers(1, 4, rows), "y": truth + 0.2 * random.normal(size=rows)}
    return pd.DataFrame(data), truth


def bells(fit, data, at=None):
    scale = data[["x", "z"]].std().to_numpy()
    x, centres = (each[["x", "z"]].to_numpy() / scale for each in (data if at is None else at, fit.centres))
    return np.exp(-((x[:, None] - centres) ** 2).sum(axis=2) / 2 / fit.width**2)


def roughness(fit, data):
    return bells(fit, data, fit.centres) + 1e-6 * np.eye(len(fit.centres))


@pytest.mark.parametrize("rows", [80, 40_000])
@pytest.mark.parametrize("options", [{"width": 0.7, "penalty": 0.5}, {"width": 0.5}, {"penalty": 2}])
def test_the_output_layer_is_a_ridge_regression_on_all_rows(rows, options):
    data = wave(rows)[0]
    fit = rg.rbf("y ~ x + z", data, centres=15, weights="w", **options)
    x, weights = np.c_[np.ones(rows), bells(fit, data)], (data["w"] / data["w"].mean()).to_numpy()
    products = x.T * weights @ x + fit.penalty * np.pad(roughness(fit, data), (1, 0))
    expected = np.linalg.solve(products, x.T * weights @ data["y"])
    squares = weights @ (data["y"] - x @ expected) ** 2
    df = np.trace(np.linalg.solve(products, x.T * weights @ x))
    assert fit.glance()["sigma"][0] == pytest.approx(np.sqrt(squares / (rows - df)))
    assert_allclose([fit.intercept, *fit.centres["weight"]], expected, rtol=1e-6)
    assert_allclose(fit.predict(), x @ expected, atol=1e-7)
    assert {name: getattr(fit, name) for name in options} == pytest.approx(options)


def test_the_penalty_maximises_the_marginal_likelihood():
    data = wave(60)[0]
    fit = rg.rbf("y ~ x + z", data, centres=25, width=0.6)
    contrasts = np.linalg.qr(np.ones((60, 1)), "complete")[0][:, 1:]
    x, y = contrasts.T @ bells(fit, data), contrasts.T @ data["y"]

    def criterion(penalty):
        covariance = np.eye(59) + x @ np.linalg.solve(penalty * roughness(fit, data), x.T)
        return 59 * np.log(y @ np.linalg.solve(covariance, y)) + np.linalg.slogdet(covariance)[1]

    assert criterion(fit.penalty) < min(criterion(fit.penalty * 1.4), criterion(fit.penalty / 1.4))


def test_small_skewed_samples_predict_tamely_beyond_their_rows():
    for seed in range(20):
        random = np.random.default_rng(seed)
        x = random.lognormal(size=40)
        fit = rg.rbf("y ~ x", {"x": x, "y": x * (1 + 0.3 * random.normal(size=40))})
        assert abs(fit.predict({"x": x.max() * np.linspace(0, 2, 50)})).max() < 5 * x.max()


def test_the_defaults_recover_a_surface():
    new, truth = wave(1000, 1)
    assert rg.metrics.rmse(truth, rg.rbf("y ~ x + z", wave(600)[0]).predict(new)) < 0.08


def test_units_order_and_repeats_change_nothing():
    data = wave(200)[0]
    expected = rg.rbf("y ~ x + z", data, freq_weights="w").predict(data)
    other = data.assign(x=1e6 * data["x"] + 1e7, y=1e-50 * data["y"])
    fit = rg.rbf("y ~ x + z", other.loc[other.index.repeat(other["w"])][::-1])
    assert_allclose(1e50 * fit.predict(other), expected, atol=1e-5)


def test_the_seed_changes_the_fit_and_threads_do_not():
    data, found = wave(20_000)[0], []
    for threads, seed in (1, 0), (3, 0), (3, 1):
        with rg.options(threads=threads):
            found.append(rg.rbf("y ~ x + z", data, centres=20, seed=seed).predict())
    assert_array_equal(found[0], found[1])
    assert (found[0] != found[2]).any()


def test_few_distinct_rows_and_a_constant_response():
    data = pd.DataFrame({"g": list("abc") * 30, "y": np.tile([1.0, 5.0, 2.0], 30)})
    fit = rg.rbf("y ~ g", data)
    assert len(fit.centres) == 3
    assert_allclose(fit.predict(), data["y"], atol=1e-6)
    assert_allclose(rg.rbf("y ~ g", data.assign(y=2.5)).predict(), 2.5)


@pytest.mark.parametrize("options", [{"centres": 0}, {"centres": 10**6}, {"width": 0}, {"penalty": -1}, {"seed": -1}])
def test_refusals(options):
    with pytest.raises(rg.OptionError, match=next(iter(options))):
        rg.rbf("y ~ x", wave(20)[0], **options)


def test_too_many_centres_for_the_memory_are_refused():
    with rg.options(memory="50MB"), pytest.raises(rg.DataError, match="fewer centres"):
        rg.rbf("y ~ x", wave(5000)[0], centres=3000)
