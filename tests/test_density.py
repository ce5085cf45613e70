"""Densities against their definitions, and what every fit without a response does."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

import regressa as rg
from regressa.cli import main

R = json.loads((Path(__file__).parent / "answers" / "loess.json").read_text())
both = pytest.mark.parametrize("method", ["parzen", "histogram"])


def named(x):
    return dict(zip("abcd", x.T, strict=False))


@both
@pytest.mark.parametrize(("count", "width"), [(80, 1), (80, 2), (40, 3), (6000, 1), (6000, 2)])
def test_it_integrates_to_one(method, count, width):
    random = np.random.default_rng(width)
    x = random.normal(size=(count, width)) * [1, 100, 0.01][:width]
    fit = rg.density("~ .", named(x), method=method, weights=random.uniform(0.1, 2, count))
    if method == "histogram":
        edges = [np.r_[own[0] - 1, own, own[-1] + 1] for own in fit.edges.values()]
    else:
        ends = zip(x.T, fit.bandwidth.values(), strict=True)
        edges = [np.arange(own.min() - 6 * h, own.max() + 7 * h, 0.9 * h) for own, h in ends]
    middles = np.meshgrid(*((own[1:] + own[:-1]) / 2 for own in edges))
    volumes = np.prod(np.meshgrid(*map(np.diff, edges)), axis=0).ravel()
    assert fit.predict(named(np.column_stack([own.ravel() for own in middles]))) @ volumes == pytest.approx(1, 1e-7)


@pytest.mark.parametrize("tails", ["normal", "standard_cauchy"])
@pytest.mark.parametrize(
    ("count", "width", "allowed"), [(2000, 2, 1e-8), (6000, 1, 1e-6), (6000, 2, 1e-4), (6000, 3, 3e-3), (6000, 4, 1e-8)]
)
def test_it_is_the_mean_of_bells_near_and_far(tails, count, width, allowed):
    x = getattr(np.random.default_rng(width), tails)(size=(count, width))
    fit, points = rg.density("~ .", named(x), bandwidth=0.3), np.r_[x[:220], 50 * x[:10], x[:30] + 0.5]
    logs = logsumexp(-0.5 * np.square((points[:, None] - x) / 0.3).sum(axis=2), axis=1)
    logs -= np.log(count * (0.3 * np.sqrt(2 * np.pi)) ** width)
    assert_allclose(fit.predict(named(points), scale="log"), logs, 1e-9, allowed)
    with rg.options(threads=1):
        alone = rg.density("~ .", named(x), bandwidth=0.3).predict(named(points))
    assert_array_equal(alone, fit.predict(named(points)))


def test_the_tail_of_a_heavy_clump_keeps_its_digits():
    random = np.random.default_rng(0)
    x, points = np.r_[random.normal(0, 0.1, (6000, 3)), [[-9] * 3, [9] * 3]], random.uniform(-5, 5, (200, 3))
    logs = logsumexp(-0.5 * np.square(points[:, None] - x).sum(axis=2), axis=1) - np.log(6002 * (2 * np.pi) ** 1.5)
    assert_allclose(rg.density("~ .", named(x), bandwidth=1).predict(named(points), scale="log"), logs, 0, 0.02)


def test_histograms_are_those_of_numpy():
    x = np.random.default_rng(0).gamma(3, size=(500, 2))
    heights, edges = np.histogramdd(x, (4, 7), density=True)
    middles = np.meshgrid(*((own[1:] + own[:-1]) / 2 for own in edges), indexing="ij")
    fit = rg.density("~ a + b", named(x), bins=[4, 7])
    assert_allclose(fit.predict({"a": middles[0].ravel(), "b": middles[1].ravel()}), heights.ravel())
    assert_allclose(rg.density("~ a", named(x), method="histogram").edges["a"], np.histogram_bin_edges(x[:, 0], "auto"))
    assert_allclose(rg.density("~ a", {"a": [0, 1, 1, 4]}, bins=[0, 1, 4]).predict({"a": [0, 4, 5]}), [0.25, 0.25, 0])


@pytest.mark.parametrize("name", R["nrd0"])
def test_silvermans_rule_is_that_of_r(name):
    assert rg.density(f"~ {name}", R["data"], bandwidth="silverman").bandwidth[name] == pytest.approx(R["nrd0"][name])


def test_the_default_resolves_modes_but_not_ties():
    random = np.random.default_rng(1)
    x = random.normal(size=2000)

    def ratio(values, rule="auto"):
        fits = (rg.density("~ x", {"x": values}, bandwidth=each) for each in (rule, "silverman"))
        return np.divide(*(fit.bandwidth["x"] for fit in fits))

    assert ratio(x) == ratio(np.round(x, 1)) == ratio(random.poisson(3, 2000)) == 1
    assert ratio(x + 100 * (np.arange(2000) % 2)) < 0.05
    assert 0.4 < ratio(x * (np.arange(2000) % 3 > 0), "cv") < 4


@both
def test_scores_samples_and_frequencies(method):
    data, counts = {name: np.array(R["data"][name]) for name in ("a", "c")}, np.arange(90) % 4
    options = {"method": method} | ({"bandwidth": "silverman"} if method == "parzen" else {})
    fit = rg.density("~ a + c", data, freq_weights=counts, **options)
    repeated = {name: np.repeat(values, counts) for name, values in data.items()}
    assert fit.nobs == counts.sum()
    assert_allclose(fit.predict(data), rg.density("~ a + c", repeated, **options).predict(data))
    assert_allclose([fit.score()["loglik"], fit.loglik], np.log(fit.predict(repeated)).sum())
    drawn = fit.sample(40_000)
    assert drawn.equals(fit.sample(40_000))
    assert not drawn.equals(fit.sample(40_000, seed=1))
    a, c = np.meshgrid(np.linspace(-8, 18, 400), np.linspace(-6, 6, 200))
    heights = fit.predict({"a": a.ravel(), "c": c.ravel()})
    inside = heights[((a < 4) & (c > 0)).ravel()].sum() / heights.sum()
    assert ((drawn["a"] < 4) & (drawn["c"] > 0)).mean() == pytest.approx(inside, abs=0.012)


@both
def test_plots_report_and_command_line(method, tmp_path, capsys):
    pyplot.switch_backend("agg")
    data, model = str(tmp_path / "rows.csv"), str(tmp_path / "model")
    pl.DataFrame({"a": [None, *R["data"]["a"][1:]], "$b_$": R["data"]["b"]}, strict=False).write_csv(data)
    assert main(["fit", data, "~ .", "--method", method, "--save", model, "--report", str(tmp_path / "page.html")]) == 0
    assert "1 of 90 rows left out" in capsys.readouterr().out
    assert (tmp_path / "page.html").read_text().count("<img") == 3
    assert main(["score", model, data, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["loglik"] == pytest.approx(rg.load(model).loglik)
    assert main(["predict", model, data, "--scale", "log"]) == main(["sample", model, "5"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 91 + 6
    assert rg.load(model).plot("joint", "$b_$ + a", data=data).axes[0].get_ylabel() == "a"
    pyplot.close("all")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("a ~ b", {}, "no response"),
        ("~ a * b", {}, "joined by"),
        ("~ factor(tied)", {}, "is a factor"),
        ("~ I(0 * a)", {}, "every row"),
        ("~ a", {"weights": "0 * a"}, "weight of zero"),
        ("~ a", {"bins": 3, "bandwidth": 1}, "options of one"),
        ("~ a", {"bins": [2, 3]}, "must cover"),
        ("~ a", {"bins": 10**9}, "whole number"),
        ("~ a + b", {"bins": [1, 2, 3]}, "each of a, b"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(rg.RegressaError, match=message):
        rg.density(formula, R["data"], **options)


def test_tools_that_need_a_response_say_so():
    with pytest.raises(rg.OptionError, match=r"fit\.score"):
        rg.cross_validate(rg.density, "~ a", R["data"])
    for explain in (rg.permutation_importance, lambda fit: rg.partial_dependence(fit, "a")):
        with pytest.raises(rg.OptionError, match="density has none"):
            explain(rg.density("~ a", R["data"]))
