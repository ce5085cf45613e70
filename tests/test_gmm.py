"""Gaussian mixtures, against scikit-learn, closed forms and planted clusters."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import multigammaln
from scipy.stats import multivariate_normal
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture

import regressa as rg
from regressa.cli import main
from regressa.latent.cloud import Cloud

KINDS = {"full": "full", "diagonal": "diag", "tied": "tied"}
MEANS = np.array([[-3.0, 0], [0, 4], [3, -1]])
ROOTS = np.array([[[1, 0], [0.6, 0.8]], [[0.7, 0], [0, 1.2]], [[1, 0], [-0.5, 0.5]]])
every_kind = pytest.mark.parametrize("covariance", KINDS)
every_method = pytest.mark.parametrize("method", ["em", "variational"])


def planted(rows, seed=0):
    random = np.random.default_rng(seed)
    owner = random.choice(3, rows, p=[0.5, 0.3, 0.2])
    return MEANS[owner] + (ROOTS[owner] @ random.normal(size=(rows, 2, 1)))[:, :, 0]


def table(x):
    return dict(zip("abcdefgh", np.reshape(x, (len(x), -1)).T, strict=False))


def gmm(x, **options):
    return rg.gmm("~ .", table(x), **options)


def matrices(model):
    own = model.covariances_
    return own[:, None] * np.eye(2) if model.covariance_type == "diag" else np.broadcast_to(own, (3, 2, 2))


@every_kind
@pytest.mark.parametrize("rows", [400, 5003])
def test_it_agrees_with_scikit_learn(covariance, rows):
    x = planted(rows)
    fit = gmm(x, components=3, covariance=covariance)
    peer = GaussianMixture(3, covariance_type=KINDS[covariance], means_init=MEANS, tol=1e-14, reg_covar=0, max_iter=999)
    peer.set_params(random_state=0).fit(x)
    assert fit.converged
    assert_allclose([fit.loglik, fit.aic, fit.bic], [rows * peer.score(x), peer.aic(x), peer.bic(x)], rtol=1e-10)
    assert_allclose(fit.shares, peer.weights_, atol=1e-5)
    assert_allclose(fit.means, peer.means_, atol=1e-5)
    assert_allclose(fit.covariances, matrices(peer), atol=2e-5)
    assert_allclose(fit.predict(scale="log"), peer.score_samples(x), atol=2e-4)
    assert_allclose(fit.memberships().drop("component"), peer.predict_proba(x), atol=1e-4)
    assert_array_equal(fit.memberships()["component"], peer.predict(x) + 1)


def test_variational_bayes_agrees_with_scikit_learn_under_the_same_prior():
    x = planted(300)
    low, centre, high = np.sort(x, axis=0)[[30, 150, 269]]
    peer = BayesianGaussianMixture(
        n_components=3,
        weight_concentration_prior_type="dirichlet_distribution",
        weight_concentration_prior=1e-3,
        mean_prior=centre,
        mean_precision_prior=0.03,
        covariance_prior=0.03 * np.diag(((high - low) / 2.56) ** 2),
        reg_covar=0,
        tol=1e-11,
        random_state=0,
    ).fit(x)
    fit, order = gmm(x, method="variational"), np.argsort(peer.means_[:, 0])
    assert_allclose(fit.means, peer.means_[order], atol=1e-5)
    assert_allclose(fit.covariances, peer.covariances_[order], atol=1e-5)


@every_kind
def test_the_bound_of_one_component_is_the_evidence(covariance):
    x = planted(101)
    low, centre, high = np.sort(x, axis=0)[[10, 50, 90]]
    units, n, prior = (high - low) / 2.56, len(x), 0.03

    def evidence(z):
        d, mean = z.shape[1], z.mean(axis=0)
        scatter = prior * np.eye(d) + (z - mean).T @ (z - mean) + prior * n / (prior + n) * np.outer(mean, mean)
        gammas = multigammaln((d + n) / 2, d) - multigammaln(d / 2, d) - n * d / 2 * np.log(np.pi)
        return gammas + (d * d * np.log(prior) - (d + n) * np.linalg.slogdet(scatter)[1] - d * np.log1p(n / prior)) / 2

    z = (x - centre) / units
    expected = evidence(z[:, :1]) + evidence(z[:, 1:]) if covariance == "diagonal" else evidence(z)
    fit = gmm(x, components=1, method="variational", covariance=covariance)
    assert_allclose(fit.history[-1], expected - n * np.log(units).sum(), rtol=1e-10)


@every_kind
@every_method
@pytest.mark.parametrize("discrete", [False, True])
def test_no_plain_step_lowers_the_objective(covariance, method, discrete, monkeypatch):
    """The driver would hide a fall, so the steps are taken without it."""
    from regressa.latent import em

    solve, logliks = em.solve, []

    def stepping(problem, components, **options):
        parameters = options["start"]
        for _ in range(60):
            loglik, parameters = problem.step(parameters)
            logliks.append(loglik)
        return solve(problem, components, **options)

    monkeypatch.setattr(em, "solve", stepping)
    x = np.round(planted(400) / 3) * 3 if discrete else planted(400)
    fit = gmm(x, start=[[-3, 1], [-2, -1], [1, 2], [2, 0]], covariance=covariance, method=method)
    assert np.diff(logliks).min() > -1e-9
    assert logliks[-1] > logliks[0] + 1
    assert np.diff(fit.history).min() >= 0


@every_method
def test_planted_clusters_and_their_number_are_recovered(method):
    fit = gmm(planted(20_000), method=method)
    assert_allclose(fit.shares, [0.5, 0.3, 0.2], atol=0.015)
    assert_allclose(fit.means, MEANS, atol=0.05)
    assert_allclose(fit.covariances, ROOTS @ ROOTS.mT, atol=0.08)
    assert_allclose(fit.bics["bic"].min(), fit.bic)
    assert gmm(np.random.default_rng(1).normal(size=(300, 2)), method=method).components == 1


def test_the_optimum_is_reached_where_em_crawls():
    from scipy.optimize import minimize
    from scipy.stats import norm

    random = np.random.default_rng(2)
    x = np.r_[random.normal(size=1500), random.normal(1.2, 1, 1000)]
    fit = gmm(x, components=2)
    found = [fit.shares[0], *fit.means.ravel(), *np.sqrt(fit.covariances.ravel())]

    def cost(p):
        return -np.log(p[0] * norm.pdf(x, p[1], p[3]) + (1 - p[0]) * norm.pdf(x, p[2], p[4])).sum()

    assert fit.converged
    assert -minimize(cost, found, method="Nelder-Mead", options={"fatol": 1e-9}).fun < fit.loglik + 1e-6


def awkward(name):
    random, x = np.random.default_rng(3), planted(240)
    return {
        "ties": np.r_[x, np.ones((60, 2))],
        "zeros": np.c_[x[:, 0], np.maximum(x[:, 1], 0)],
        "rounded": np.round(x),
        "binary": np.c_[x[:, 0], x[:, 1] > 2],
        "outlier": np.r_[x, [[1e7, -1e7]]],
        "line": np.r_[x, np.outer(random.normal(size=60), [1, 2])],
    }[name]


@every_method
@pytest.mark.parametrize("name", ["ties", "zeros", "rounded", "binary", "outlier", "line"])
def test_nothing_collapses_in_any_units(name, method):
    x, units = awkward(name), np.array([2.0**-40, 2.0**30])
    fit, other = (gmm(each, components=4, method=method, starts=4) for each in (x, (x + 4096) * units))
    assert np.linalg.svd(fit._factors)[1].min() > 0.03
    assert_allclose(other.loglik + len(x) * np.log(units).sum(), fit.loglik, rtol=1e-6)


def test_an_outlier_does_not_hide_the_clusters():
    fit = gmm(awkward("outlier"), starts=4)
    assert_allclose(fit.means[:3], MEANS, atol=0.4)
    assert_array_equal(fit.held, [False, False, False, True])
    assert "Held at a least width" in str(fit)


@every_method
def test_a_tight_cluster_is_no_collapse(method):
    random = np.random.default_rng(4)
    tight = random.normal(0.5, 1e-3, (40, 2))
    fit = gmm(np.r_[random.normal(size=(500, 2)), tight], method=method)
    assert fit.components == 2
    assert_allclose(fit.covariances[1], np.cov(tight.T, ddof=0), atol=1e-7)
    assert not fit.held.any()


@every_method
def test_weights_count_as_repeated_rows(method):
    x, w = planted(300), np.arange(300) % 4
    options = {"method": method, "start": MEANS}
    expected, counted = gmm(x.repeat(w, axis=0), **options), gmm(x[w > 0], freq_weights=w[w > 0], **options)
    assert_allclose([counted.nobs, counted.bic], [expected.nobs, expected.bic])
    assert_allclose(counted.means, expected.means, atol=1e-5)
    assert_allclose(gmm(x, weights=1e6 * w, **options).means, expected.means, atol=1e-5 if method == "em" else 0.01)
    weighted = gmm(x, weights=1e6 * w, method=method)
    assert weighted.components == 3
    assert_allclose([weighted.loglik, weighted.bic], [weighted.score()["loglik"], weighted.bics["bic"].min()])
    uneven = np.exp(1.5 * np.random.default_rng(0).normal(size=2000))
    assert gmm(planted(2000), weights=uneven, method=method).components == 3


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("rows", [1, 64, 333])
def test_the_compiled_sums_are_numpys(diagonal, rows):
    random = np.random.default_rng(5)
    part, inverses = (random.normal(size=(5, rows)), random.random(rows)), np.tril(random.normal(size=(3, 5, 5)))
    given = random.normal(size=3), random.normal(size=(3, 5)), inverses, diagonal
    plain, quick = (Cloud.held([part], compiled).sums(*given) for compiled in (False, True))
    for a, b in zip(plain._replace(seconds=plain.seconds * (np.eye(5) if diagonal else 1)), quick, strict=True):
        assert_allclose(a, b, rtol=1e-11, atol=1e-13)


def test_threads_and_streaming_change_nothing(tmp_path):
    frame = pl.DataFrame(table(planted(100_000)))
    frame.write_parquet(tmp_path / "rows.parquet")
    fit = rg.gmm("~ a + b", frame, components=3, starts=2)
    with rg.options(threads=1):
        assert_array_equal(rg.gmm("~ a + b", frame, components=3, starts=2).means, fit.means)
    with rg.options(memory="8MB"):
        assert_allclose(rg.gmm("~ a + b", tmp_path / "rows.parquet", components=3).means, fit.means, atol=1e-5)


def test_density_samples_and_missing_rows():
    data = pd.DataFrame(table(x := planted(300)), index=range(300, 0, -1))
    data.iloc[5, 0] = x[5, 0] = np.nan
    fit = rg.gmm("~ a + b", data, components=3)
    parts = zip(fit.shares, fit.means, fit.covariances, strict=True)
    assert_allclose(fit.predict(), sum(share * multivariate_normal(*rest).pdf(x) for share, *rest in parts))
    assert fit.nobs == 299
    assert fit.memberships().index.equals(data.index)
    assert fit.memberships().iloc[5].isna().all()
    assert_allclose(fit.tidy()["std_dev"], np.sqrt(fit.covariances.diagonal(0, 1, 2)).ravel())
    assert_allclose(np.cov(fit.sample(100_000).T), data.dropna().cov(ddof=0), atol=0.1)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("~ a + b + I(a - 2 * b)", {}, r"I\(a - 2 \* b\) is constant or a linear"),
        ("~ a + I(0 * b)", {}, "in every row"),
        ("a ~ b", {}, "no response"),
        ("~ a", {"components": 0}, "components must be"),
        ("~ a", {"components": 51}, "50 distinct rows"),
        ("~ a", {"covariance": "diag"}, "covariance must be"),
        ("~ a + b", {"start": [1, 2, 3]}, "a row of 2"),
        ("~ a", {"start": {"means": [0, 1], "covariances": [1, -1]}}, "positive definite"),
        ("~ a", {"start": [0, 1e6]}, "another start"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(rg.RegressaError, match=message):
        rg.gmm(formula, table(planted(50)), **options)


def test_plots_report_and_command_line(tmp_path, capsys):
    pl.DataFrame(table(planted(200))).write_csv(path := tmp_path / "rows.csv")
    main(["fit", str(path), "~ a + b", "--model", "gmm", "--starts", "2", "--save", str(tmp_path / "model")])
    assert "3, by BIC" in capsys.readouterr().out
    main(["sample", str(tmp_path / "model"), "7"])
    assert len(capsys.readouterr().out.splitlines()) == 8
    fit = rg.load(tmp_path / "model")
    figure = fit.plot("components", data=path)
    for line, mean, covariance in zip(figure.axes[0].lines[1::3], fit.means, fit.covariances, strict=True):
        gaps = line.get_xydata() - mean
        assert_allclose((gaps @ np.linalg.inv(covariance) * gaps).sum(axis=1), -2 * np.log(0.05))
    pyplot.close(figure)
    fit.report(tmp_path / "report.html", data=path)
    assert "BIC by the number of components" in (tmp_path / "report.html").read_text()


def test_a_rare_tight_cluster_is_found_among_many_rows():
    random = np.random.default_rng(6)
    fit = gmm(np.r_[random.normal(size=(100_000, 2)), random.normal(0.5, 1e-3, (150, 2))], starts=2)
    assert_allclose(fit.shares * fit.nobs, [100_000, 150], atol=3)


def test_many_clusters_each_get_a_component():
    random = np.random.default_rng(7)
    means = np.array([(a, b) for a in range(4) for b in range(4)]) * 10.0
    sizes, widths = random.integers(25, 500, 16), random.uniform(0.3, 2, 16)
    x = means.repeat(sizes, axis=0) + widths.repeat(sizes)[:, None] * random.normal(size=(sizes.sum(), 2))
    truth = {"means": means, "covariances": widths[:, None, None] ** 2 * np.eye(2)}
    assert_allclose(gmm(x, components=16, starts=1).loglik, gmm(x, start=truth).loglik)


@every_method
def test_rounding_adds_no_components(method):
    random = np.random.default_rng(8)
    x = np.round(random.normal(size=3000))
    assert gmm(x, method=method, starts=4).components == 1
    fit = gmm(np.r_[x, np.round(random.normal(6, 0.8, 2000))], method=method, starts=4)
    assert_allclose(fit.means.ravel(), [0, 6], atol=0.06)
    assert_allclose(fit.bics["bic"].min(), fit.bic)


@pytest.mark.parametrize("components", [2, None])
def test_a_discrete_column_is_not_held_where_nothing_collapses(components):
    narrow = np.repeat([-1.0, 0, 1], [12, 176, 12])
    x = np.r_[narrow, np.round(np.random.default_rng(9).normal(10, 1, 200))]
    fit = gmm(x, components=components)
    assert_allclose(fit.covariances.ravel(), [narrow.var(), x[200:].var()], rtol=1e-6)
    assert not fit.held.any()


def test_two_rows_are_one_normal():
    fit = gmm([1.0, 2.0])
    assert_allclose([*fit.means.ravel(), *fit.covariances.ravel()], [1.5, 0.25])


@pytest.mark.parametrize("seed", range(3))
def test_variational_bayes_counts_clusters_of_few_rows_in_many_columns(seed):
    x = np.random.default_rng(seed).normal(size=(120, 10))
    for rows, shares in (x[:60], [1]), (x + 4 * (np.arange(120) % 2)[:, None], [0.5, 0.5]):
        assert_allclose(rg.gmm("~ .", pl.DataFrame(rows, orient="row"), method="variational").shares, shares)


def test_variational_bayes_keeps_the_widths_of_distant_clusters():
    x = np.random.default_rng(10).normal(size=(2, 200)) + np.array([[0], [1e6]])
    fit = gmm(x.ravel(), method="variational")
    assert_allclose(fit.means.ravel(), x.mean(axis=1), rtol=0, atol=1e-3)
    assert_allclose(fit.covariances.ravel(), x.var(axis=1), rtol=0.01)


def test_variational_bayes_may_be_offered_more_components_than_distinct_rows():
    assert "of 3 offered" in str(gmm(np.tile([1.0, 2, 7], 30), method="variational", components=10))


def test_a_start_on_the_command_line(tmp_path, capsys):
    pl.DataFrame(table(x := planted(200))).write_csv(path := tmp_path / "rows.csv")
    main(["fit", str(path), "~ a + b", "--model", "gmm", "--start", "0,4,-3,0,3,-1", "--json"])
    assert_allclose(json.loads(capsys.readouterr().out)["statistics"]["loglik"], gmm(x, start=MEANS).loglik)


@every_method
@pytest.mark.parametrize("gap", [(1e8, 0), (1e10, 0), (1e9, 1e9)])
def test_clusters_very_far_apart_keep_their_widths(gap, method):
    x = np.random.default_rng(0).normal(size=(2, 200, 2))
    fit = gmm(np.r_[x[0], x[1] + gap], method=method)
    assert_allclose(fit.tidy()["std_dev"], x.std(axis=1).ravel(), rtol=0.02)
