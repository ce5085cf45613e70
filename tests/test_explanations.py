"""Permutation importance and partial dependence against predictions for altered copies of the data."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import regressa as rg

random = np.random.default_rng(2)
DATA = pd.DataFrame({"x": random.uniform(1, 3, 600), "z": random.normal(size=600), "n": random.integers(1, 4, 600)})
DATA["g"], DATA["class"] = random.choice(["a", "$b$", "c"], (2, 600))
DATA["y"] = 2 * DATA["x"] + (DATA["g"] == "a") + random.normal(size=600)
DATA["count"] = random.poisson(DATA["x"])


def test_importance_is_twice_the_variance_that_a_term_explains():
    fit = rg.lm("y ~ z + x + g", DATA.assign(x=DATA["x"].where(DATA.index > 4)), weights="1 + 0 * x")
    found = rg.permutation_importance(fit, metric="mse", repeats=60)
    assert list(found.table["predictor"]) == ["x", "g", "z"]
    assert found.table["importance"][0] == pytest.approx(2 * fit.coef["x"] ** 2 * DATA["x"][5:].var(), rel=0.03)
    assert found.baseline == fit.score()["mse"]
    assert found.table.equals(rg.permutation_importance(fit, metric="mse", repeats=60).table)
    assert rg.permutation_importance(fit, DATA, metric="r2").table["importance"][0] > 0.5
    assert len(found.plot(ax=Figure().add_subplot()).axes[0].patches) == 3


def test_frequencies_weigh_the_values_that_are_handed_out():
    data = DATA.assign(n=np.where(DATA["x"] > 2.5, 20, 1))
    fit = rg.lm("y ~ x", data, freq_weights="n")
    found = rg.permutation_importance(fit, metric="mse", repeats=100).table["importance"][0]
    assert found == pytest.approx(2 * fit.coef["x"] ** 2 * np.cov(data["x"], fweights=data["n"]), rel=0.05)


def test_rows_that_lose_their_prediction_are_counted_and_groups_move_together():
    fit = rg.lm("y ~ log(top - x)", DATA.assign(top=DATA["x"] + DATA["n"] / 4))
    table = rg.permutation_importance(fit, predictors=["x", ["x", "top"]]).table.set_index("predictor")
    assert table["left_out"]["x"] > 50
    assert table["left_out"]["x, top"] == 0
    assert np.isfinite(table["importance"]).all()


@pytest.mark.parametrize("metric", ["auc", "log_loss", "brier", "accuracy"])
def test_importance_by_a_metric_of_classes(metric):
    data, shuffler = DATA.assign(b=DATA["y"] > 4.3), np.random.default_rng(0)
    fit = rg.glm("b ~ x + g", data, family="binomial", weights="n")

    def score(rows):
        return getattr(rg.metrics, metric)(data["b"], fit.predict(rows), weights=data["n"])

    found = rg.permutation_importance(fit, predictors="x", metric=metric, repeats=40)
    changes = [abs(score(data.assign(x=shuffler.permutation(data["x"]))) - score(data)) for _ in range(40)]
    assert found.baseline == pytest.approx(score(data))
    assert found.table["importance"][0] == pytest.approx(np.mean(changes), abs=np.std(changes))


def test_a_sample_of_sorted_and_alternating_rows_gives_the_values(monkeypatch):
    monkeypatch.setattr("regressa.selection.importance._MOST_DONORS", 10_000)
    x, z = np.linspace(0, 1, 40_000), np.arange(40_000) % 2
    fit = rg.lm("y ~ x + z", {"x": x, "z": z, "y": 2 * x + z + np.sin(np.arange(40_000)) / 10})
    found = rg.permutation_importance(fit, metric="mse").table["importance"]
    assert list(found) == pytest.approx([8 * x.var(), 2 * z.var()], rel=0.02)


@pytest.mark.parametrize("names", [["x"], ["g"], ["x", "g"]])
def test_dependence_is_the_mean_prediction(names):
    fit = rg.glm("count ~ ns(x, df = 2) * g + z + offset(log(x))", DATA, family="poisson", freq_weights="n")
    found = rg.partial_dependence(fit, names, points=4)
    for row in found.table.to_dict("records"):
        predicted = fit.predict(DATA.assign(**{name: row[name] for name in names}))
        assert row["estimate"] == pytest.approx(np.average(predicted, weights=DATA["n"]))
    figure = found.plot(ax=Figure().add_subplot())
    assert len(figure.axes[0].lines) == (3 if len(names) == 2 else 1)


def test_classes_and_new_rows():
    fit, new = rg.multinomial("class ~ x + g", DATA), DATA[["x", "g"]][:50]
    table = rg.partial_dependence(fit, "g", new, values=["c", "a"]).table
    assert list(table[table["g"] == "a"]["level"]) == list(fit.levels)
    assert list(table[table["g"] == "a"]["estimate"]) == pytest.approx(fit.predict(new.assign(g="a")).mean(axis=0))
    assert rg.permutation_importance(fit).metric == "brier"


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda fit: rg.partial_dependence(fit, "xx"), "no predictor"),
        (lambda fit: rg.partial_dependence(fit, "g", values=["new"]), "Where g is new"),
        (lambda fit: rg.partial_dependence(fit, "x", values=[-1]), "no value"),
        (lambda fit: rg.partial_dependence(rg.lm, "x"), "one fit"),
        (lambda fit: rg.permutation_importance(fit, metric="best"), "metric must be"),
        (lambda fit: rg.permutation_importance(fit, repeats=0), "repeats"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(rg.RegressaError, match=words):
        call(rg.lm("y ~ log(x) + g", DATA))
