"""Comparisons, grid searches, learning curves, and their plots."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import regressa as rg

POISSON = partial(rg.glm, family="poisson")


@pytest.fixture
def data():
    random = np.random.default_rng(1)
    x, z = random.uniform(-2, 2, (2, 100))
    return pd.DataFrame({"x": x, "z": z, "y": x**3 - 2 * x + random.normal(size=100), "n": random.poisson(np.exp(x))})


def test_compare_uses_the_same_rows_and_tests_the_differences(data):
    data.loc[:9, "z"] = np.nan
    formulas = {
        "line": "y ~ x",
        "cubic": "y ~ poly(x, 3)",
        "same": "y ~ x + I(x^2) + I(x^3)",
        "more": "y ~ poly(x, 3) + z",
    }
    result = rg.compare(rg.lm, formulas, data, folds=10)
    table = result.table.set_index("model")
    assert list(table.test) == sorted(table.test)
    assert table.verdict["line"] == "worse"
    assert sorted(table.verdict.drop("line")) == ["best", "within noise", "within noise"]
    for label, formula in formulas.items():
        alone = rg.cross_validate(rg.lm, formula, data[10:], folds=10)
        assert_allclose(result.results[label].predictions[10:], alone.predictions)
    gaps = result.results["line"].folds.test - result.results[result.best].folds.test
    error = np.sqrt(gaps.var() * (1 / 10 + 1 / 9))
    expected = [gaps.mean(), error, 2 * stats.t.sf(gaps.mean() / error, 9)]
    assert_allclose(table.loc["line", ["difference", "difference_error", "p_value"]].astype(float), expected)


def test_families_are_compared_by_a_metric_that_they_share(data):
    result = rg.compare([rg.lm, POISSON], "n ~ x", data)
    assert (result.metric, result.best) == ("mse", "glm(family=poisson)")
    assert_allclose(result.results[result.best].error, rg.cross_validate(POISSON, "n ~ x", data, metric="mse").error)
    assert rg.compare({"a": POISSON, "b": (POISSON, "n ~ z")}, "n ~ x", data).metric == "mean_deviance"
    classes = rg.compare([partial(rg.glm, family="binomial"), rg.multinomial], "factor(y > 0) ~ x", data)
    assert classes.metric == "log_loss"
    assert_allclose(*classes.table.test)
    with pytest.raises(rg.OptionError, match="does not suit all"):
        rg.compare([rg.lm, POISSON], "n ~ x", data, metric="mean_deviance")


def test_compare_refuses_what_is_not_comparable(data):
    with pytest.raises(rg.OptionError, match=r"n and log\(n \+ 1\) are on different scales"):
        rg.compare(rg.lm, ["n ~ x", "log(n + 1) ~ x"], data)
    with pytest.raises(rg.OptionError, match="weigh the rows differently"):
        rg.compare([rg.lm, partial(rg.lm, weights="n + 1")], "y ~ x", data)
    with pytest.raises(rg.OptionError, match="at least one"):
        rg.compare([], "y ~ x", data)


def test_the_search_finds_the_degree(data):
    search = rg.grid_search(rg.lm, "y ~ poly(x, {degree})", data, {"degree": range(1, 13)}, rule="1se")
    assert search.best == {"degree": 3}
    assert_allclose(search.fit.coef, rg.lm("y ~ poly(x, 3)", data).coef)
    table = search.table
    assert (np.diff(table.train) < 0).all()
    assert table.test[0] > table.test[2] < table.test[11]
    assert_allclose(table.test[4], rg.cross_validate(rg.lm, "y ~ poly(x, 5)", data).scores["mse"])


def test_a_grid_crosses_options_with_formulas(data):
    grid = {"link": ["sqrt", "log"], "term": ["z", "x"]}
    search = rg.grid_search(POISSON, "n ~ {term}", data, grid, metric="r2")
    assert search.best == {"link": "log", "term": "x"}
    assert list(search.table.best) == list(search.table.test == search.table.test.max())
    for grid, cause in (({"degre": [1]}, "in braces"), ({"link": "log"}, "must be a list"), ({}, "must map")):
        with pytest.raises(rg.OptionError, match=cause):
            rg.grid_search(POISSON, "n ~ x", data, grid)


def test_a_search_can_itself_be_validated(data):
    def tuned(_, rows):
        return rg.grid_search(rg.lm, "y ~ poly(x, {degree})", rows, {"degree": [1, 3, 5]}, folds=3).fit

    result = rg.cross_validate(tuned, "y ~ x", data, folds=2)
    test = result.assignments == 1
    assert_allclose(result.predictions[test], tuned(None, data[~test]).predict(data[test]))


def test_a_learning_curve_grows_within_each_training_fold(data):
    seen = []

    def model(formula, rows):
        fit = rg.lm(formula, rows)
        seen.append(set(fit.augment()["x"]))
        return fit

    curve = rg.learning_curve(model, "y ~ poly(x, 3)", data, sizes=[10, 0.5, 1.0])
    assert_array_equal(curve.table.train_rows, [10, 40, 80])
    assert seen[10] < seen[5] < seen[0] == set(data.x[curve.results[0].assignments != 1])
    assert_allclose(curve.results[-1].error, rg.cross_validate(rg.lm, "y ~ poly(x, 3)", data).error)
    assert curve.table.train[0] < curve.table.train[2] < curve.table.test[2] < curve.table.test[0]
    assert rg.learning_curve(rg.lm, "y ~ poly(x, 10)", data).sizes == (16, 28, 40, 60, 80)
    with pytest.raises(rg.OptionError, match="up to 80"):
        rg.learning_curve(rg.lm, "y ~ x", data, sizes=[81])


def test_each_result_prints_and_plots(data):
    pyplot.switch_backend("agg")
    results = [
        rg.holdout(rg.lm, "y ~ x", data),
        rg.cross_validate(rg.lm, "y ~ x", data),
        rg.learning_curve(rg.lm, "y ~ x", data, sizes=[20, 40]),
        rg.grid_search(rg.lm, "y ~ {term}", data, {"term": ["x", "z"]}),
        rg.compare(rg.lm, {r"$\bad{$ <b>": "y ~ x", "other": "y ~ z"}, data),
    ]
    for result in results:
        assert "train" in repr(result) == repr(pickle.loads(pickle.dumps(result)))
        assert "<b>" not in result._repr_html_()
        result.plot().canvas.draw()
    assert_allclose(results[1].plot().axes[0].lines[2].get_ydata(), results[1].folds.test)
    pyplot.close("all")


def test_auc_ranks_within_each_fold():
    random = np.random.default_rng(0)
    x, w = random.normal(size=300).round(1), random.integers(1, 4, 300)
    data = {"x": x, "w": w, "b": random.logistic(size=300) < x, "n": random.poisson(np.exp(x))}
    for model, name, metric in ((partial(rg.glm, family="binomial"), "b", "auc"), (rg.lm, "n", "gini")):
        found, score = (
            rg.cross_validate(model, f"{name} ~ x", data, metric=metric, weights="w"),
            getattr(rg.metrics, metric),
        )
        for fold, train, test in found.folds.select("fold", "train", "test").rows():
            at = found.assignments == fold
            assert test == pytest.approx(score(data[name][at], found.predictions[at], weights=w[at]))
            assert train == pytest.approx(score(data[name][~at], x[~at], weights=w[~at]))
        assert found.scores[metric] == pytest.approx(score(data[name], found.predictions, weights=w))
    assert rg.compare(rg.lm, ["b ~ w", "b ~ x"], data, metric="auc").best == "b ~ x"
    with pytest.raises(rg.RegressaError, match="nothing to rank"):
        rg.cross_validate(rg.lm, "b ~ x", data, metric="auc", folds="loo")


def test_a_holdouts_auc_has_delongs_error():
    random = np.random.default_rng(0)
    x = random.normal(size=2000)
    b = random.logistic(size=2000) < x - 1
    found = rg.holdout(rg.lm, "b ~ x", {"x": x, "b": b}, metric="auc")
    x, b = x[found.test_rows], b[found.test_rows]
    wins = x[b][:, None] > x[~b]
    variance = wins.mean(axis=1).var() / b.sum() + wins.mean(axis=0).var() / (~b).sum()
    assert found.error.test == pytest.approx(wins.mean())
    assert found.error.std_error == pytest.approx((variance * len(x) / (len(x) - 1)) ** 0.5)


def test_a_holdout_has_the_same_scores_of_its_training_rows():
    random = np.random.default_rng(0)
    x, w = random.normal(size=200), random.integers(0, 3, 200)
    b = random.logistic(size=200) < x
    found = rg.holdout(partial(rg.glm, family="binomial"), "b ~ x", {"x": x, "b": b}, weights=w)
    at = found.train_rows
    assert list(found.train_scores) == list(found.scores)
    assert found.train_scores["auc"] == pytest.approx(rg.metrics.auc(b[at], x[at], weights=w[at]))


def test_a_search_is_drawn_along_the_name_that_varies():
    data = {"x": np.arange(30.0), "y": np.sin(np.arange(30))}
    search = rg.grid_search(rg.glm, "y ~ poly(x, {k})", data, {"family": ["gaussian"], "k": [1, 2]})
    assert search.plot(ax=Figure().add_subplot()).axes[0].get_xlabel() == "k"


@pytest.mark.parametrize("tool", [rg.holdout, partial(rg.cross_validate, repeats=1)], ids=["refitted", "shortcut"])
def test_rate_gini_ranks_the_risks_by_exposure(tool):
    policies = rg.examples.claims(3000)
    found = tool(partial(rg.glm, family="poisson"), "claims ~ bonus + offset(log(exposure))", policies)
    test = found.assignments > 0
    claims, years = (policies[name].to_numpy()[test] for name in ("claims", "exposure"))
    expected = rg.metrics.gini(claims / years, (found.predictions[test] / years).round(11), weights=years)
    assert found.scores["rate_gini"] == pytest.approx(expected)
    assert found.scores["gini"] == pytest.approx(rg.metrics.gini(claims, found.predictions[test]))
    assert "rate_gini" not in tool(rg.lm, "claims ~ bonus + offset(exposure)", policies).scores


def test_a_holdout_explains_its_training_deviance():
    plots = rg.examples.germination(200)
    found = rg.holdout(partial(rg.glm, family="poisson"), "sprouts ~ water", plots, metric="deviance_explained")
    assert found.train_scores["deviance_explained"] == pytest.approx(1 - found.fit.deviance / found.fit.null_deviance)
