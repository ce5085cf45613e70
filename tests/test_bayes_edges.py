"""Bayesian regression with few rows, many columns, odd units and far predictions."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from test_bayes import rows

import regressa as rg
from regressa.bayesian import mcmc
from regressa.bayesian.importance import laplace
from regressa.cli import main


@pytest.mark.parametrize("seed", range(3))
def test_ard_with_more_columns_than_rows(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(80, 30))
    data = {f"x{j}": each for j, each in enumerate(x)} | {"y": 3 * x[0] - 2 * x[1] + 0.3 * random.normal(size=30)}
    fit = rg.bayes("y ~ .", data, prior="ard")
    assert [name for name, value in fit.coef.items() if value] == ["(Intercept)", "x0", "x1"]


@pytest.mark.parametrize("options", [{}, {"prior": "evidence"}, {"family": "gamma", "link": "log"}])
def test_the_units_of_precision_weights_change_nothing(options):
    data = rows(20)
    plain, *others = (
        rg.bayes("amount ~ x", data, weights=data["w"].to_numpy() * unit, **options) for unit in (1, 1e-8, 1e8)
    )
    for other in others:
        assert_allclose(other.tidy().drop("term"), plain.tidy().drop("term"), 1e-4)
        assert other.log_evidence == pytest.approx(plain.log_evidence, abs=1e-4)


def test_a_far_prediction_integrates_the_posterior():
    fit, z = rg.bayes("won ~ x", rows(40), family="binomial", method="variational"), np.linspace(-8, 8, 100_001)
    for x in (1, 8, 30, 300):
        eta = np.asarray(fit.coef) @ [1, x] + z * np.sqrt([1, x] @ fit.vcov() @ [1, x])
        mean = np.average(special.expit(eta), weights=stats.norm.pdf(z))
        assert fit.predict({"x": [x]})[0] == pytest.approx(mean, abs=1e-4)


def test_the_conjugate_sigma_is_exact():
    y = np.array([1.0, -2.0, 4.0])
    fit = rg.bayes("y ~ 1", {"y": y}, prior="(Intercept) = normal(0, 1), sigma = inverse_gamma(2, 2)")
    law = stats.invgamma(3.5, scale=2 + (y @ y - y.sum() ** 2 / 4) / 2)
    assert fit.sigma == pytest.approx(law.expect(np.sqrt))


@pytest.mark.parametrize(("formula", "family"), [("won ~ x", "binomial"), ("amount ~ x", "gamma")])
def test_leave_one_out_of_many_rows_is_refitting(formula, family):
    data, options = rows(6000), {"family": family, "link": "log" if family == "gamma" else None, "offset": "z / 50"}
    fit = rg.bayes(formula, data, **options)
    found = fit.loo()
    assert found.parameters == pytest.approx(2 + (family == "gamma"), abs=0.2)
    for row in (0, int(found.pointwise.argsort()[5])):
        refit = rg.bayes(formula, data.filter(pl.int_range(6000) != row), prior=fit.prior, **options)
        assert found.pointwise[row] == pytest.approx(fit.log_evidence - refit.log_evidence, abs=0.003)


def test_a_removed_column_stays_at_zero_beside_a_new_level():
    fit = rg.bayes("y ~ x + z + g", rows(), prior="ard")
    later = fit.add_rows(rows(50, 2).with_columns(g=pl.Series(["a", "b"] * 25)))
    assert (later.coef["z"], later.se["z"]) == (0, 0)


def test_what_cannot_be_computed_is_refused():
    for shape in (0.01, 0.5):
        with pytest.raises(rg.DataError, match="no finite variance"):
            rg.bayes("y ~ 1", {"y": [2.0]}, prior={"sigma": rg.InverseGamma(shape, 1)})
    with pytest.raises(rg.DataError, match="Change its units"):
        rg.bayes("I(amount * 1e100) ~ x", rows(), family="gamma")


def test_credible_intervals_from_the_command_line(tmp_path, capsys):
    data, model = str(tmp_path / "rows.csv"), str(tmp_path / "model")
    rows().write_csv(data)
    main(
        ["fit", data, "won ~ x", "--model", "bayes", "--family", "binomial", "--method", "variational", "--save", model]
    )
    capsys.readouterr()
    main(["predict", model, data, "--interval", "credible"])
    wanted = rg.load(model).predict(data, interval="credible")["upper"]
    assert_allclose(pl.read_csv(capsys.readouterr().out.encode())["upper"], wanted)


@pytest.mark.parametrize(("scale", "slope"), [(0.001, 2), (0.01, 0.4)])
def test_a_narrow_cauchy_prior_has_two_modes(scale, slope):
    x = rows()["x"].to_numpy()
    y = rows()["y"].to_numpy() + (slope - 2) * x
    fit = rg.bayes("y ~ x", {"x": x, "y": y}, prior=rg.StudentT(1, 0, scale), method="laplace")
    u, sigma = np.linspace(-10, 10, 2001)[:, None], np.geomspace(0.4, 4, 100)
    slopes = scale * np.sinh(u)
    logs = -58 * np.log(sigma) - 30 * (y - slopes * x).var(axis=1)[:, None] / sigma**2 - fit.prior.spread.rate * sigma
    weights = (np.exp(logs) / np.cosh(u)).sum(axis=1)
    assert fit.coef["x"] == pytest.approx(np.average(slopes[:, 0], weights=weights), abs=0.01)


@pytest.mark.parametrize("columns", [40, 100])
def test_the_mode_with_more_columns_than_rows(columns):
    random = np.random.default_rng(0)
    x = random.normal(size=(columns, 20))
    y = x[0] + random.normal(size=20)
    data = {f"x{j}": each for j, each in enumerate(x)} | {"y": y}
    fit = rg.bayes("y ~ 0 + .", data, prior="normal(0, 0.5), sigma = exponential(1)", method="laplace")
    squares, vectors = np.linalg.eigh(x.T @ x / 4)
    sigma = np.geomspace(0.05, 5, 5000)
    logs = stats.norm.logpdf(y @ vectors, scale=np.sqrt(squares + sigma[:, None] ** 2)).sum(axis=1)
    best = sigma[(logs - sigma + np.log(sigma)).argmax()]
    assert_allclose(np.asarray(fit.mode), x @ np.linalg.solve(x.T @ x + 4 * best**2 * np.eye(20), y), atol=1e-3)


def test_rows_are_added_to_a_model_of_a_factor():
    data = rows(200).with_columns(won=pl.col("y") > pl.col("y").median())
    data = data.with_columns(label=pl.when("won").then(pl.lit("yes")).otherwise(pl.lit("no")))
    fits = [rg.bayes(f"{y} ~ x + g", data[:150], family="binomial").add_rows(data[150:]) for y in ("label", "won")]
    assert_allclose(*(np.asarray(fit.coef) for fit in fits))


@pytest.mark.parametrize("prior", ["cauchy(0, 0.3)", "x = normal(1, 2), sigma = inverse_gamma(2, 3)"])
def test_the_compiled_linear_gradient_is_the_general_one(prior, monkeypatch):
    def compared(density, peak, *_):
        held = mcmc._gathered(density)
        for z in np.random.default_rng(0).normal(size=(3, len(peak.centre))):
            value, slope = mcmc._whitened(density, held, peak)(z)
            expected, pull = density(peak.at(z[None]), True)
            assert_allclose([value, *slope], [*expected, *pull[0] @ peak.root], rtol=1e-7)
        return laplace(density, peak, 0)

    monkeypatch.setattr("regressa.bayesian.methods.mcmc", compared)
    options = {"prior": prior, "method": "mcmc", "weights": "1 + x^2", "freq_weights": "1 + (x > 0)", "offset": "x^2"}
    rg.bayes("y ~ x", rows(), **options).add_rows(rows())
