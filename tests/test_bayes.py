"""Bayesian regression, against closed forms, numerical integration, refitting and calibration."""

import json
import sys

import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import regressa as rg
from regressa.bayesian import mcmc
from regressa.bayesian.importance import smoothed
from regressa.cli import main


def rows(count=60, seed=0):
    random = np.random.default_rng(seed)
    x, z = random.normal(size=(2, count))
    mu = np.exp(1 + 0.4 * x)
    return pl.DataFrame(
        {
            "x": x,
            "z": 5 + 3 * z,
            "g": np.resize(["b", "c", "d"], count),
            "w": random.integers(1, 4, count),
            "y": 1 + 2 * x + random.normal(size=count),
            "won": 1.0 * (random.random(count) < special.expit(x)),
            "count": random.poisson(mu * random.gamma(2, 0.5, count)),
            "amount": mu * random.gamma(20, 1 / 20, count),
            "claim": random.gamma(random.poisson(mu / 2), 1.0),
        }
    )


def matrix(data):
    return np.column_stack([np.ones(len(data)), data["x"], data["z"]])


@pytest.mark.parametrize(("method", "tolerance"), [(None, 0.005), ("variational", 0.01), ("mcmc", 0.015)])
def test_three_heads_match_numerical_integration(method, tolerance):
    grid = np.linspace(-20, 20, 4001)
    density = stats.norm.pdf(grid, 0, 2.5) * special.expit(grid) ** 3
    fit = rg.bayes("y ~ 1", {"y": [1, 1, 1]}, family="binomial", method=method)
    assert 0.7 < fit.predict()[0] < 0.9
    assert fit.predict()[0] == pytest.approx(np.average(special.expit(grid), weights=density), abs=tolerance)
    assert fit.log_evidence == pytest.approx(np.log(density.sum() * 0.01), abs=0.03)


def tweedie(y, mu, variance):
    counts = np.arange(1, 120)[:, None, None]
    rate, scale = 2 * np.sqrt(mu) / variance, variance * np.sqrt(mu) / 2
    if not y:
        return -rate
    return special.logsumexp(stats.poisson.logpmf(counts, rate) + stats.gamma.logpdf(y, counts, scale=scale), axis=0)


@pytest.mark.parametrize(
    ("family", "y", "log_density"),
    [
        ("gaussian", "amount", lambda y, mu, v: stats.norm.logpdf(y, mu, np.sqrt(v))),
        ("gamma", "amount", lambda y, mu, v: stats.gamma.logpdf(y, 1 / v, scale=mu * v)),
        ("inverse_gaussian", "amount", lambda y, mu, v: stats.invgauss.logpdf(y, mu * v, scale=1 / v)),
        ("negative_binomial", "count", lambda y, mu, v: stats.nbinom.logpmf(y, 1 / v, 1 / (1 + v * mu))),
        ("tweedie(1.5)", "claim", tweedie),
    ],
)
def test_a_dispersion_matches_numerical_integration(family, y, log_density):
    data = rows(15)
    fit = rg.bayes(f"{y} ~ 1", data, family=family, link="log", prior="(Intercept) = normal(1, 0.5)")
    eta, logs = np.meshgrid(np.linspace(-1.5, 3, 70), np.linspace(-7, 2, 110))
    total = sum(log_density(each, np.exp(eta), np.exp(2 * logs)) for each in data[y])
    total += stats.norm.logpdf(eta, 1, 0.5) + stats.expon.logpdf(np.exp(logs), scale=1 / fit.prior.spread.rate) + logs
    weights = np.exp(total)
    assert fit.log_evidence == pytest.approx(np.log(weights.sum() * 4.5 / 69 * 9 / 109), abs=0.03)
    mean = np.average(eta, weights=weights)
    assert fit.coef["(Intercept)"] == pytest.approx(mean, abs=0.01)
    assert fit.se["(Intercept)"] == pytest.approx(np.sqrt(np.average((eta - mean) ** 2, weights=weights)), rel=0.04)
    band = fit.predict(rows(400, 1), interval="prediction", level=0.8)
    assert (band["lower"] < band["estimate"]).all()
    assert (band["estimate"] < band["upper"]).all()


def test_a_normal_priors_mode_is_ridge_regression():
    data, penalty = rows(), np.array([1e-4, 25, 25])
    x, prior = matrix(data), {"(Intercept)": rg.Normal(0, 100), ".": rg.Normal(0, 0.2)}
    fit = rg.bayes("y ~ x + z", data, prior=prior | {"sigma": rg.InverseGamma(2, 2)})
    assert_allclose(np.asarray(fit.mode), np.linalg.solve(x.T @ x + np.diag(penalty), x.T @ data["y"].to_numpy()))
    scale = np.eye(60) + x / penalty @ x.T
    assert fit.log_evidence == pytest.approx(stats.multivariate_t(np.zeros(60), scale, df=4).logpdf(data["y"]))
    won = data["won"].to_numpy()
    ridge = optimize.fsolve(lambda b: (won - special.expit(x @ b)) @ x - penalty * b, np.zeros(3))
    assert_allclose(np.asarray(rg.bayes("won ~ x + z", data, family="binomial", prior=prior).mode), ridge, 1e-6)


def test_the_default_prior_is_rstanarms_and_is_printed():
    data = rows()
    fit = rg.bayes("won ~ x + z", data, family="binomial")
    assert_allclose(fit.prior.scale, [2.5, 2.5 / data["x"].std(), 2.5 / data["z"].std()])
    assert "normal(0, 2.5)" in str(fit)
    linear = rg.bayes("y ~ z", data)
    assert_allclose(linear.prior.scale, 2.5 * data["y"].std() / np.array([1, data["z"].std()]))
    moved = rg.bayes("I(1000 * y + 7) ~ I(z / 50 + 1e4)", data)
    assert_allclose(moved.predict(), 1000 * linear.predict() + 7, 1e-7)


def test_a_close_fit_keeps_its_small_errors():
    data = rows().with_columns(y=1e3 * pl.col("x") + 1e-4 * pl.col("y"))
    assert_allclose(np.asarray(rg.bayes("y ~ x + z", data).se), np.asarray(rg.lm("y ~ x + z", data).se), 0.05)


def test_exact_updating_in_pieces_is_one_fit(tmp_path):
    data = rows()
    first = rg.bayes("y ~ x + z + g", data[:12], weights="w")
    first.save(tmp_path / "model")
    pieces = rg.load(tmp_path / "model").add_rows(data[12:13]).add_rows(data[13:])
    whole = rg.bayes("y ~ x + z + g", data, weights="w", prior=first.prior)
    assert_allclose(pieces.tidy().drop("term"), whole.tidy().drop("term"), 1e-9)
    assert (pieces.log_evidence, pieces.nobs) == (pytest.approx(whole.log_evidence), 60)


def test_updating_takes_new_levels_and_other_families():
    data = rows(900).with_columns(g=pl.Series(["b", "c"] * 225 + ["a", "b", "c"] * 150))
    for formula, family in ("y ~ x + g", "gaussian"), ("count ~ x + g", "negative_binomial"):
        pieces = rg.bayes(formula, data[:450], family=family).add_rows(data[450:])
        whole = rg.bayes(formula, data, family=family)
        assert (abs(np.asarray(pieces.coef) - np.asarray(whole.coef)) < 0.15 * np.asarray(whole.se)).all()
        assert_allclose(np.asarray(pieces.se), np.asarray(whole.se), 0.04)


def test_exact_leave_one_out_is_refitting():
    data = rows(12)
    fit = rg.bayes("y ~ x", data, weights="w")
    others = [data.filter(pl.int_range(12) != row) for row in range(12)]
    refits = [rg.bayes("y ~ x", each, weights="w", prior=fit.prior).log_evidence for each in others]
    assert_allclose(fit.loo().pointwise, fit.log_evidence - np.array(refits))
    counts = rg.bayes("count ~ 1", data, family="poisson")
    refit = rg.bayes("count ~ 1", others[0], family="poisson", prior=counts.prior)
    assert counts.loo().pointwise[0] == pytest.approx(counts.log_evidence - refit.log_evidence, abs=0.05)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_ard_removes_planted_noise(family):
    random = np.random.default_rng(3)
    x = random.normal(size=(15, 500))
    y = x[0] - x[1] + 0.8 * x[2] + random.logistic(size=500)
    data = {f"x{j}": each * 10.0 ** (j % 4) for j, each in enumerate(x)} | {"y": y if family == "gaussian" else y > 0}
    fit = rg.bayes("y ~ .", data, family=family, prior="ard")
    assert [name for name, value in fit.coef.items() if value] == ["(Intercept)", "x0", "x1", "x2"]


def test_the_evidence_prior_is_scikit_learns():
    from sklearn.linear_model import BayesianRidge

    x = stats.zscore(np.random.default_rng(0).normal(size=(200, 30)))
    y = x @ np.linspace(-0.2, 0.2, 30) + np.random.default_rng(1).normal(size=200)
    fit = rg.bayes("y ~ .", {f"x{j}": each for j, each in enumerate(x.T)} | {"y": y}, prior="evidence")
    assert_allclose(np.asarray(fit.coef)[1:], BayesianRidge(tol=1e-9).fit(x, y).coef_, atol=2e-3)


@pytest.mark.parametrize(("method", "runs"), [("exact", 300), ("mcmc", 24)])
def test_simulation_based_calibration(method, runs):
    random, ranks = np.random.default_rng(5), []
    for seed in range(runs):
        x, sigma = random.normal(size=8), np.sqrt(3 / random.gamma(3))
        truth = random.normal(size=2) * (sigma if method == "exact" else 1)
        prior = "(Intercept) = normal(0, 1), x = normal(0, 1)"
        if method == "exact":
            data = {"x": x, "y": truth[0] + truth[1] * x + sigma * random.normal(size=8)}
            fit, truth = rg.bayes("y ~ x", data, prior=f"{prior}, sigma = inverse_gamma(3, 3)"), [*truth, sigma]
        else:
            data = {"x": x, "y": random.random(8) < special.expit(truth[0] + truth[1] * x)}
            fit = rg.bayes("y ~ x", data, family="binomial", prior=prior, method=method, chains=2, draws=400, seed=seed)
        ranks.append((fit.draws(500, seed=seed).to_numpy() < truth).mean(axis=0))
    assert all(stats.kstest(each, "uniform").pvalue > 0.01 for each in np.transpose(ranks))


def test_compiled_sampling_agrees_and_ignores_the_threads():
    data = rows(2100).with_columns(w=pl.Series([1] * 2000 + [3] * 100))
    options = {"family": "binomial", "weights": "w", "offset": "z / 9", "prior": "student_t(3, 0, 0.1)"}
    fit, other = (rg.bayes("won ~ x + g", data, method=method, **options) for method in ("mcmc", "laplace"))
    assert_allclose(np.asarray(fit.coef), np.asarray(other.coef), atol=0.006)
    assert_allclose(np.asarray(fit.se), np.asarray(other.se), 0.06)
    assert fit.log_evidence == pytest.approx(other.log_evidence, abs=0.05)
    with rg.options(threads=1):
        assert_array_equal(rg.bayes("won ~ x + g", data, method="mcmc", **options).draws(), fit.draws())
    assert fit.to_arviz().posterior["x"].shape == (4, 1000)
    assert len(fit.plot("trace").axes) == 4
    pyplot.close("all")


def test_failed_chains_are_no_result(monkeypatch):
    def stuck(_, __, size, settings, random, ___):
        z = random.normal(size=(2, settings["draws"], size)) + np.arange(2)[:, None, None]
        return z, z[..., 0], *np.zeros((2, *z.shape[:2]), bool)

    monkeypatch.setattr(mcmc, "_run", stuck)
    with pytest.raises(rg.ConvergenceError, match="even with 400 draws each: R-hat"):
        rg.bayes("y ~ x", rows(), method="mcmc", draws=100, chains=2)


def test_the_default_turns_to_mcmc_or_names_the_extra(monkeypatch):
    x = np.random.default_rng(0).normal(size=(40, 30))
    data = {f"x{j}": each for j, each in enumerate(x)} | {"y": x[0] > 0}
    monkeypatch.setitem(sys.modules, "nutpie", None)
    with pytest.raises(rg.OptionError, match=r"too far from this posterior.*regressa\[mcmc\]"):
        rg.bayes("y ~ .", data, family="binomial")
    assert "far from the posterior" in str(rg.bayes("y ~ .", data, family="binomial", method="laplace"))


def test_pareto_k_finds_a_known_tail():
    logs = -np.log(np.random.default_rng(0).random((2, 40_000))) * [[0.3], [0.9]]
    assert_allclose(smoothed(logs)[1], [0.3, 0.9], atol=0.12)


def test_frequencies_stand_for_rows():
    data = rows()
    repeated = data[np.repeat(np.arange(60), data["w"])]
    one, other = rg.bayes("y ~ x + g", data, freq_weights="w"), rg.bayes("y ~ x + g", repeated)
    assert_allclose(one.tidy().drop("term"), other.tidy().drop("term"), 1e-7)
    assert one.loo().elpd == pytest.approx(other.loo().elpd)


def test_comparison_plots_and_report(tmp_path):
    data = rows(100)
    fits = [rg.bayes(formula, data, family="negative_binomial") for formula in ("count ~ z", "count ~ x")]
    for by in ("loo", "evidence"):
        assert rg.compare_bayes(fits, by=by)["model"].to_list() == ["count ~ x", "count ~ z"]
    with pytest.raises(rg.DataError, match="other responses"):
        rg.compare_bayes([fits[0], rg.bayes("y ~ x", data)])
    assert fits[1].simulate(draws=7).shape == (7, 100)
    assert fits[1].to_arviz(log_likelihood=True).log_likelihood["y"].shape == (1, 4000, 100)
    fits[1].report(tmp_path / "page.html")
    assert "Predictive checks" in (tmp_path / "page.html").read_text()


def test_priors_from_the_command_line(tmp_path, capsys):
    rows().write_csv(tmp_path / "rows.csv")
    prior = "poly(x, 2, raw = TRUE) = normal(3, 1e-6); g = student_t(3, 0, 2)"
    main(["fit", str(tmp_path / "rows.csv"), "y ~ poly(x, 2, raw = TRUE) + g", "--prior", prior, "--json"])
    assert json.loads(capsys.readouterr().out)["coefficients"][2]["estimate"] == pytest.approx(3, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"prior": "print(1)"}, "no prior 'print'"),
        ({"prior": "normal(0, 1 + 1)"}, "plain numbers"),
        ({"prior": "normal(0, -1)"}, "positive"),
        ({"prior": "wide"}, "Cannot read"),
        ({"prior": {"xx": "normal(0, 1)"}}, "'xx'"),
        ({"prior": "x = exponential(1)"}, "normal or student_t"),
        ({"family": "quasipoisson"}, "needs a likelihood"),
        ({"family": "poisson", "method": "exact"}, "gaussian"),
        ({"draws": 3}, "draws"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(rg.OptionError, match=words):
        rg.bayes("count ~ x", rows(), **options)


def test_a_mode_on_the_edge_is_sampled():
    fit = rg.bayes("y ~ 1", {"y": [1] * 5}, family="binomial", link="log", chains=2)
    grid = np.linspace(-5, 0, 5001)
    mean = np.average(grid, weights=stats.norm.pdf(grid, 0, 2.5) * np.exp(5 * grid))
    assert (fit.method, fit.coef["(Intercept)"]) == ("mcmc", pytest.approx(mean, abs=0.04))


def test_a_perfect_fit_is_exact_or_refused():
    assert rg.bayes("I(2 * x) ~ x", rows()).coef["x"] == pytest.approx(2)
    with pytest.raises(rg.ConvergenceError, match="fits every row exactly"):
        rg.bayes("I(2 * x) ~ x", rows(), prior="cauchy(0, 1)")
