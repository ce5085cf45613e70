"""Mixtures of regressions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import regressa as rg
from regressa.cli import main

ANSWERS = json.loads((Path(__file__).parent / "answers" / "regimes.json").read_text())
ROWS = pd.DataFrame(ANSWERS["rows"])


def two_lines(rows=400, seed=0, sigmas=(0.5, 1.0)):
    random = np.random.default_rng(seed)
    x, second = random.normal(size=rows), random.random(rows) < 0.4
    y = np.where(second, 2 - x, x) + random.normal(size=rows) * np.where(second, sigmas[1], sigmas[0])
    return pd.DataFrame({"x": x, "y": y, "second": second, "g": random.choice(list("abcde"), rows)})


def test_bic_finds_planted_lines():
    fit = rg.mixture("y ~ x", two_lines(1000))
    assert fit.components == 2
    assert fit.converged
    assert (np.diff(fit.history) >= 0).all()
    assert (abs(np.asarray(fit.coef) - [0, 1, 2, -1]) < 3 * np.asarray(fit.se)).all()
    assert_allclose([*fit.sigmas, *fit.shares], [0.5, 1, 0.6, 0.4], atol=0.06)  # three standard errors
    assert fit.bics["bic"].min() == pytest.approx(fit.bic)
    assert list(fit.tidy()["component"]) == [1, 1, 2, 2]


@pytest.mark.parametrize(("family", "formula"), [("poisson", "count ~ x"), ("binomial", "cbind(won, 12 - won) ~ x")])
def test_flexmix_agrees(family, formula):
    fit, answer = rg.mixture(formula, ROWS, components=2, family=family), ANSWERS[f"flexmix {family}"]
    assert fit.loglik == pytest.approx(answer["loglik"], abs=1e-6)
    assert_allclose(fit.coef, answer["coef"], atol=1e-5)
    assert_allclose(fit.se, answer["errors"], rtol=1e-3)
    assert (np.diff(fit.history) >= 0).all()


@pytest.mark.parametrize("variance", ["separate", "shared"])
def test_the_likelihood_memberships_and_errors_are_those_of_the_density(variance):
    data = two_lines().assign(w=np.arange(400) % 3 + 1.0, o=np.arange(400) / 400)
    fit = rg.mixture("y ~ x", data, components=2, weights="w", offset="o", variance=variance)
    x, y, w, o = (data[name].to_numpy() for name in "xywo")

    def joint(p):
        sigmas = np.resize(p[5:], 2)[:, None] / np.sqrt(w)
        return [[p[4]], [1 - p[4]]] * stats.norm.pdf(y, p[:4].reshape(2, 2) @ [x**0, x] + o, sigmas)

    def loglik(p):
        return np.log(joint(p).sum(axis=0)).sum()

    best = np.r_[np.asarray(fit.coef), fit.shares[0], fit.sigmas[: 1 + (variance == "separate")]]
    assert fit.loglik == pytest.approx(loglik(best), abs=1e-8)
    assert_allclose(fit.memberships()["probability_1"], joint(best)[0] / joint(best).sum(axis=0), atol=1e-10)
    steps, f = 1e-4 * np.eye(len(best)), lambda move: loglik(best + move)
    hessian = np.array([[f(a + b) - f(a - b) - f(b - a) + f(-a - b) for a in steps] for b in steps]) / 4e-8
    assert_allclose(fit.vcov(), np.linalg.inv(-hessian)[:4, :4], rtol=1e-3, atol=1e-7)


def test_intervals_cover():
    truth, start = np.array([0, 1, 2, -1]), {"coef": [[0, 1], [2, -1]]}
    fits = [rg.mixture("y ~ x", two_lines(seed=seed, sigmas=(1, 1.2)), start=start) for seed in range(150)]
    covered = np.mean([abs(np.asarray(fit.coef) - truth) < 1.96 * np.asarray(fit.se) for fit in fits])
    assert 0.92 < covered < 0.975
    new = two_lines(5000, 999, (1, 1.2))
    bands = fits[0].predict(new, interval="prediction", level=0.9)
    assert new["y"].between(bands["lower"], bands["upper"]).mean() == pytest.approx(0.9, abs=0.03)


def test_count_intervals_are_the_quantiles():
    fit = rg.mixture("count ~ x", ROWS, components=2, family="poisson")
    means = np.array([fit.predict(ROWS, component=k) for k in (1, 2)])
    below = np.tensordot(stats.poisson.cdf(np.arange(80)[:, None, None], means), fit.shares, (1, 0))
    bands = fit.predict(ROWS, interval="prediction")
    assert_allclose(bands["estimate"], fit.shares @ means)
    assert_array_equal(bands[["lower", "upper"]].T, [(below < share).sum(axis=0) for share in (0.025, 0.975)])


@pytest.mark.parametrize(("family", "y"), [("gaussian", "y"), ("poisson", "count"), ("binomial", "I(won > 5)")])
def test_one_component_is_a_glm(family, y):
    formula = f"{y} ~ x + factor(state) + I(2 * x) + offset(x^2 / 9)"
    fit, plain = rg.mixture(formula, ROWS, components=1, family=family), rg.glm(formula, ROWS, family=family)
    assert_allclose(fit.coef, plain.coef, rtol=1e-6)
    assert fit.aic == pytest.approx(plain.aic)


def test_frequencies_are_repeated_rows():
    data = two_lines(200).assign(n=np.arange(200) % 3)
    counted = rg.mixture("y ~ x", data, components=2, freq_weights="n")
    repeated = rg.mixture("y ~ x", data.loc[data.index.repeat(data["n"])], components=2)
    assert_allclose([counted.bic, *counted.se.values()], [repeated.bic, *repeated.se.values()], rtol=1e-5)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-12, 0), (1e9, 1e15)])
def test_a_tight_component_is_found_in_any_units(scale, shift):
    data = two_lines(sigmas=(1, 1e-3))
    fit = rg.mixture("y ~ x", data.assign(y=data["y"] * scale + shift), components=2)
    assert_allclose(fit.sigmas / scale, [1, 1e-3], rtol=0.15)


@pytest.mark.parametrize("scale", [1, 1e-9])
def test_repeated_values_and_few_rows_collapse_nothing(scale):
    random = np.random.default_rng(1)
    tied = np.r_[np.full(60, 0.3), random.normal(size=140)]
    for y in (tied, random.normal(size=25), np.r_[random.normal(size=99), 1e4]):
        for components in (2, None):
            fit = rg.mixture(
                "y ~ x", {"y": y * scale, "x": random.normal(size=len(y))}, components=components, starts=4
            )
            assert fit.sigmas.min() > 0.02 * scale
    with pytest.raises(rg.RegressaError, match="collapses"):
        rg.mixture("y ~ 1", {"y": tied * scale}, start={"coef": [0, 0.3 * scale], "sigmas": [scale, scale / 9]})


def test_a_level_that_one_component_lacks_and_many_rows():
    data = two_lines(40_000).assign(y=lambda d: d["y"] + 30 * d["second"])
    data = data[~(data["second"] & (data["g"] == "e"))]
    with rg.options(threads=1):
        alone = rg.mixture("y ~ x * g", data, components=2, starts=3)
    fit = rg.mixture("y ~ x * g", data, components=2, starts=3)
    assert_array_equal(fit.coef, alone.coef)
    assert_allclose([fit.coef[name] for name in ("1:x", "2:x", "2:(Intercept)")], [1, -1, 32], atol=0.06)
    assert np.isfinite(fit.predict()).all()


def test_counts_that_are_always_zero_have_an_infinite_coefficient():
    data = ROWS.assign(g=np.where(ROWS.index % 8, "a", "b"), count=ROWS["count"] * (ROWS.index % 8 > 0))
    fit = rg.mixture("count ~ x + g", data, components=2, family="poisson")
    assert fit.coef["1:gb"] == fit.coef["2:gb"] == -np.inf
    assert np.isfinite([fit.se["1:x"], fit.se["2:(Intercept)"]]).all()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("I(won > 5) ~ factor(state)", {"family": "binomial", "components": 2}, "one trial"),
        ("y ~ x", {"family": "gamma"}, "family must be"),
        ("y ~ x", {"family": "poisson"}, "zero or more"),
        ("y ~ x", {"components": 0}, "components must be"),
        ("y ~ x", {"components": True}, "components must be"),
        ("y ~ x", {"start": {"slope": 1}}, "start must be"),
        ("y ~ x", {"start": {"coef": [1, 2]}}, "shape"),
        ("y ~ x | state", {}, "absorbs no"),
        ("I(2 * x) ~ x", {}, "exactly"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(rg.RegressaError, match=message):
        rg.mixture(formula, ROWS, **options)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ 1"])
def test_rows_keep_their_places_and_plots_draw(formula):
    pyplot.switch_backend("agg")
    data = two_lines().set_axis(range(900, 500, -1))
    data.loc[898, "y"] = np.nan
    fit = rg.mixture(formula, data, components=2)
    assert fit.memberships()["component"].isna().equals(data["y"].isna())
    assert_allclose(fit.memberships(data[5:9]), fit.memberships()[5:9])
    assert fit.plot().axes[0].get_title("left") == "Components"
    pyplot.close("all")


def test_single_trials_never_give_a_separated_component():
    rows = {"x": ROWS["x"], "y": ROWS["won"] > 5}
    assert rg.mixture("y ~ x", rows, family="binomial", starts=3).components == 1
    with pytest.raises(rg.RegressaError, match="collapses"):
        rg.mixture("y ~ x", rows, family="binomial", start={"coef": [[-30, 20], [1.7, -0.7]]})


@pytest.mark.parametrize("model", [rg.mixture, rg.hmm])
@pytest.mark.parametrize(("sigma", "unit"), [(0.5, 1), (0.5, 1e-9), (0.02, 1e9)])
def test_a_point_mass_is_one_component(model, sigma, unit):
    random = np.random.default_rng(0)
    x, zero = random.uniform(0, 4, 600), random.random(600) < 0.3
    fit = model("y ~ x", {"x": x, "y": unit * np.where(zero, 0, 3 + x + random.normal(0, sigma, 600))})
    assert_allclose(fit.shares, [zero.mean(), 1 - zero.mean()], atol=0.002)
    assert fit.sigmas[1] / unit == pytest.approx(sigma, rel=0.1)
    assert fit.sigmas[0] / unit > sigma / 10
    assert np.isfinite(fit.se).all()
    assert (np.diff(fit.history) >= 0).all()
    assert "held above zero" in repr(fit.summary())


def test_few_rows_get_enough_starts():
    rows = two_lines(50)
    thorough = rg.mixture("y ~ x", rows, components=3, starts=200, seed=1)
    assert rg.mixture("y ~ x", rows, components=3).loglik >= thorough.loglik - 1e-6


def test_a_handful_of_rows_is_one_population():
    for seed in range(20):
        x, y = np.random.default_rng(seed).normal(size=(2, 12))
        assert rg.mixture("y ~ x", {"x": x, "y": y}).components == 1


def test_components_that_always_separate_are_fitted():
    x = np.arange(40.0)
    fit = rg.mixture("y ~ x", {"x": x, "y": 1.0 * (x > 20)}, components=2, family="binomial", starts=2)
    assert_allclose(fit.predict(), x > 20, atol=1e-6)


def test_a_long_crawl_among_equal_fits_ends():
    x, y = np.random.default_rng(0).normal(size=(2, 100_000))
    fit = rg.mixture("y ~ x", {"x": x, "y": y}, components=3)
    assert fit.converged
    assert len(fit.history) < 1000
    assert fit.loglik > rg.lm("y ~ x", {"x": x, "y": y}).loglik


@pytest.mark.parametrize(("model", "noun"), [("mixture", "component"), ("hmm", "state")])
def test_the_command_line_starts_and_predicts_by_component(model, noun, tmp_path):
    data, saved, output = (str(tmp_path / name) for name in ("data.csv", "fit.model", "out.csv"))
    (rows := two_lines()[["x", "y"]]).to_csv(data, index=False)
    assert (
        main(["fit", data, "y ~ x", "--model", model, f"--{noun}s", "2", "--start", "0,1,2,-1", "--save", saved]) == 0
    )
    assert main(["predict", saved, data, f"--{noun}", "2", "--output", output]) == 0
    intercept, slope = np.asarray(rg.load(saved).coef)[2:]
    assert_allclose(pd.read_csv(output).iloc[:, -1], intercept + slope * rows["x"])


def test_frequencies_give_the_search_of_repeated_rows():
    data = two_lines(60).assign(n=1 + np.arange(60) % 4)
    counted = rg.mixture("y ~ x + g", data, freq_weights="n", starts=4)
    repeated = rg.mixture("y ~ x + g", data.loc[data.index.repeat(data["n"])], starts=4)
    assert_allclose(counted.bics["bic"], repeated.bics["bic"], rtol=1e-5)


@pytest.mark.parametrize(("model", "options"), [(rg.mixture, {"freq_weights": "n"}), (rg.hmm, {})])
def test_the_compiled_steps_agree_with_numpys(model, options, monkeypatch):
    data = two_lines(333).assign(n=1 + np.arange(333) % 3)
    data.loc[[5, 200], "y"] = np.nan
    options = options | {"weights": "1 + x^2", "offset": "x^2 / 9", "start": [[0, 1], [2, -1]]}
    plain = model("y ~ x", data, **options)
    monkeypatch.setattr("regressa.latent.regressions._COMPILED_FROM", 0)
    fit = model("y ~ x", data, **options)
    assert_allclose(fit.history[:3], plain.history[:3], rtol=1e-12)
    assert_allclose([*fit.coef.values(), *fit.se.values()], [*plain.coef.values(), *plain.se.values()], atol=1e-5)


def test_a_negative_weight_has_no_prediction_interval():
    fit = rg.mixture("y ~ x", two_lines(), components=2, starts=2)
    with pytest.raises(rg.DataError, match="weights must be zero or more"):
        fit.predict({"x": [1.0]}, interval="prediction", weights=[-1.0])
