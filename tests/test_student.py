"""Student-t regression against a general optimiser, least squares and simulation."""

import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import regressa as rg
from regressa.design import tiles
from regressa.solvers.student import log_constant


def sample(rows, seed=0, df=3):
    random = np.random.default_rng(seed)
    x, z, w = random.normal(size=rows), random.normal(size=rows), random.integers(1, 4, rows)
    return {"x": x, "z": z, "w": w, "g": np.arange(rows) % 70, "y": 1 + 2 * x + 0.5 * random.standard_t(df, rows)}


@pytest.mark.parametrize("df", [0.2, 1, 7.5, 59, 200])
def test_the_constant_and_its_derivatives(df):
    below, above = (log_constant(df * np.exp(step)) for step in (-1e-5, 1e-5))
    assert_allclose(log_constant(df)[0], stats.t.logpdf(0, df), rtol=1e-12)
    assert_allclose(log_constant(df)[1:], (above - below)[:2] / 2e-5, rtol=1e-6)


@pytest.mark.parametrize("df", [None, 1, 4])
def test_the_maximum_is_a_general_optimisers(df):
    data = sample(150)
    fit = rg.student("y ~ x", data, df=df, weights="w", offset="z / 4")

    def minus_loglik(at):
        mean, scale = at[0] + at[1] * data["x"] + data["z"] / 4, np.exp(at[2]) / np.sqrt(data["w"])
        return -stats.t.logpdf(data["y"], df or np.exp(at[3]), mean, scale).sum()

    best = optimize.minimize(minus_loglik, [1, 2, 0, 1], method="BFGS", jac="3-point", options={"gtol": 1e-7})
    assert_allclose([*fit.coef.values(), np.log(fit.scale)], best.x[:3], atol=1e-6)
    assert_allclose([fit.loglik, fit.df], [-best.fun, df or np.exp(best.x[3])], rtol=1e-6)
    assert_allclose(fit.aic, 2 * best.fun + 2 * (3 + (df is None)))
    again = rg.lm("y ~ x", data, weights=fit.row_weights() * data["w"], offset="z / 4")
    assert_allclose(again.coef, fit.coef, rtol=1e-9)
    assert_array_equal(fit.augment()["row_weight"], fit.row_weights())
    if df is None:
        held = [rg.student("y ~ x", data, df=fit.df + d, weights="w", offset="z / 4").loglik for d in (-0.01, 0.01)]
        assert_allclose(fit.glance()["df_std_error"][0], 0.01 / np.sqrt(2 * fit.loglik - sum(held)), rtol=1e-3)


@pytest.mark.parametrize("df", [None, np.inf])
def test_light_tails_give_least_squares(df):
    data = sample(80)
    data["y"] = data["x"] + np.random.default_rng(1).uniform(size=80) / np.sqrt(data["w"])
    fit, plain = rg.student("y ~ x + z", data, df=df, weights="w"), rg.lm("y ~ x + z", data, weights="w")
    assert fit.df == np.inf
    for name in ("coef", "se", "loglik", "deviance", "null_deviance"):
        assert_allclose(getattr(fit, name), getattr(plain, name), rtol=1e-10)
    assert_allclose(fit.predict(data, interval="prediction"), plain.predict(data, interval="prediction"))
    assert_allclose(fit.vcov("HC1"), plain.vcov("HC1"))


def test_outliers_of_any_size_and_leverage_lose_their_weight():
    data = sample(60, df=30)
    data["y"][0], data["x"][1:5], data["y"][1:5] = 1e12, 30, -40
    fit = rg.student("y ~ x", data, df=2)
    assert abs(fit.coef["x"] - 2) < 0.2
    assert fit.row_weights()[:5].max() < 1e-3
    assert abs(rg.student("y ~ x", data).coef["x"] - 2) < 0.3


def test_an_unbounded_likelihood_gives_its_limit():
    data = sample(50)
    line = 1 + 2 * data["x"]
    for df in (None, 2):
        fit = rg.student("y ~ x", data | {"y": np.where(np.arange(50) < 45, line, data["y"])}, df=df)
        assert_allclose(fit.coef, [1, 2], rtol=1e-12)
        assert (fit.scale, fit.loglik) == (0, np.inf)
        assert_array_equal(fit.row_weights() > 0, np.arange(50) < 45)
        assert "no bound" in str(fit)
    assert rg.student("y ~ x", data | {"y": line}).scale == rg.student("I(0 * y) ~ x", data).scale == 0
    with pytest.raises(rg.OptionError, match="df must be over"):
        rg.student("y ~ x", data, df=0.03)


def test_a_minority_of_ties_does_not_take_over_an_estimated_fit():
    data = sample(200)
    fit = rg.student("y ~ z", data | {"y": np.where(np.arange(200) < 90, 0, data["y"] ** 3)})
    assert fit.scale > 0.01
    assert "no maximum" in str(fit)


def test_frequencies_units_and_aliases():
    data = sample(70)
    fit = rg.student("y ~ x + I(2 * x)", data, freq_weights="w")
    plain = rg.student("I(y * 1e-8) ~ x", {name: values.repeat(data["w"]) for name, values in data.items()})
    assert_allclose(np.asarray(fit.coef) * 1e-8, [*plain.coef.values(), np.nan], rtol=1e-8)
    assert_allclose(np.asarray(fit.se) * 1e-8, [*plain.se.values(), np.nan], rtol=1e-8)
    assert_allclose([fit.df, fit.null_deviance * 1e-16], [plain.df, plain.null_deviance], rtol=1e-7)


def test_codes_and_streams_give_the_same_fit(monkeypatch, tmp_path):
    data = sample(2000)
    dense = rg.student("y ~ x + factor(g)", data)
    monkeypatch.setattr(tiles, "_SMALL_CELLS", 0)
    assert_allclose(rg.student("y ~ x + factor(g)", data).coef, dense.coef, atol=1e-8)
    (frame := pl.DataFrame(sample(200_000))).write_parquet(tmp_path / "rows.parquet")
    with rg.options(memory="4MB", threads=1):
        streamed = rg.student("y ~ x + z", tmp_path / "rows.parquet")
    assert_allclose(streamed.coef, rg.student("y ~ x + z", frame).coef, atol=1e-9)
    assert abs(streamed.df - 3) < 0.1


def test_intervals_cover():
    covered, inside, new = [], [], sample(300, 999)
    for seed in range(100):
        fit = rg.student("y ~ x + z", sample(60, seed))
        table, band = fit.confint(), fit.predict(new, interval="prediction")
        covered.append((table["conf_low"].to_numpy() < [1, 2, 0]) & (table["conf_high"].to_numpy() > [1, 2, 0]))
        inside.append((band["lower"].to_numpy() < new["y"]) & (new["y"] < band["upper"].to_numpy()))
    assert 0.91 < np.mean(covered) < 0.98
    assert 0.92 < np.mean(inside) < 0.98


def test_nested_fits_are_tested_by_their_likelihoods():
    data = sample(100)
    small, large = rg.student("y ~ x", data), rg.student("y ~ x + z", data)
    assert_allclose(rg.anova(small, large)["p_value"][1], stats.chi2.sf(2 * (large.loglik - small.loglik), 1))
    for other in (rg.student("y ~ x + z", data, df=4), rg.lm("y ~ x + z", data), rg.quantile("y ~ x + z", data)):
        with pytest.raises(rg.OptionError):
            rg.anova(small, other)


@pytest.mark.parametrize("df", [0, -1, np.nan, "4", True])
def test_bad_degrees_of_freedom_are_refused(df):
    with pytest.raises(rg.OptionError, match="df must"):
        rg.student("y ~ x", sample(20), df=df)


def test_the_qq_plot_is_by_the_fitted_law():
    fit = rg.student("y ~ x", data := sample(200, df=1.5), weights="w")
    figure = fit.plot("qq")
    pyplot.close(figure)
    expected = stats.norm.ppf(stats.t.cdf(fit.residuals() * data["w"] ** 0.5 / fit.scale, fit.df))
    assert_allclose(figure.axes[0].collections[0].get_offsets()[:, 1], np.sort(expected), atol=1e-8)
