"""Models of rows in time are validated by forecasting, as plain refitting would."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_timeline import Placing

import regressa as rg
from regressa.models.time_fit import prepare_series


@pytest.fixture
def data():
    random = np.random.default_rng(0)
    x, level = random.normal(size=120), np.cumsum(random.normal(size=120))
    rows = pd.DataFrame({"t": pd.date_range("2021-01-01", periods=120), "x": x, "w": 1 + np.arange(120) % 3})
    rows["y"] = level + x + random.normal(size=120)
    rows.loc[[0, 15, 16, 60, 88, 89, 100], "y"] = np.nan
    return rows


def placing(formula, data, *, time=None, sequence=None):
    training, line = prepare_series("placing", formula, data, time=time, sequence=sequence, ties=False)
    return Placing(training.tiles.design, training.origin, line, _source=training.source)


@pytest.mark.parametrize("how", ["order", "own", "beside", "array"])
def test_folds_are_forecasts_from_all_earlier_steps(data, how):
    given = data if how == "order" else data.sample(frac=1, random_state=0)
    model = partial(rg.dynamic, time={"own": "t", "array": given.t}.get(how))
    found = rg.cross_validate(model, "y ~ x", given, folds=3, time="t" if how == "beside" else None, weights="w")
    folds, predictions = (pd.Series(each, given.index).sort_index() for each in (found.assignments, found.predictions))
    for fold in 1, 2, 3:
        test = data[folds == fold]
        expected = rg.dynamic("y ~ x", data[: test.index[0]], weights="w").predict(test)
        assert_allclose(predictions[test.index], expected)


def test_test_responses_do_not_leak(data):
    first = rg.holdout(rg.dynamic, "y ~ x", data, test_size=20, weights="w")
    changed = data.assign(y=data.y + 100 * (data.index >= first.test_rows[0]))
    assert_array_equal(
        rg.holdout(rg.dynamic, "y ~ x", changed, test_size=20, weights="w").predictions, first.predictions
    )
    assert first.fit.steps == first.test_rows[0]
    assert first.train_scores["rmse"] == pytest.approx(first.fit.score()["rmse"])


def test_test_rows_like_the_training_rows_are_still_forecast():
    data = {"y": [1.0, 2, 4, 3] * 2, "x": [0.0, 1] * 4}
    assert_allclose(rg.holdout(placing, "y ~ x", data, test_size=4).predictions[4:], [3.01, 3.02, 3.03, 3.04])


@pytest.mark.parametrize("array", [False, True])
def test_sequences_follow_their_rows_and_gaps_count_as_steps(array):
    data = pd.DataFrame({"y": np.arange(12.0), "x": np.arange(12.0) % 5, "s": list("a" * 6 + "b" * 6)})
    data.loc[[1, 4], "y"] = np.nan
    found = rg.holdout(partial(placing, sequence=data.s if array else "s"), "y ~ x", data, test_size=3)
    assert_allclose(found.predictions[[5, 10, 11]], [3.02, 7.01, 7.02])


def test_searches_comparisons_and_curves_are_in_time(data):
    shuffled, model = data.drop(columns="w").sample(frac=1, random_state=0), partial(rg.dynamic, time="t")
    search = rg.grid_search(rg.dynamic, "y ~ .", shuffled, {"drift": [0, 0.5]}, time="t")
    assert list(search.fit.coef) == ["(Intercept)", "x"]
    assert_allclose(search.fit.predict(), model("y ~ x", shuffled, drift=search.fit.drift["x"]).predict())
    table = rg.compare({"lm": rg.lm, "fixed": partial(model, drift=0)}, "y ~ x", shuffled).table
    assert_allclose(table["test"], rg.cross_validate(rg.lm, "y ~ x", shuffled, time="t").error.test)
    assert "in time" in str(rg.learning_curve(model, "y ~ x", shuffled, sizes=[0.5, 1.0]).results[0])


def test_conflicts_are_refused(data):
    with pytest.raises(rg.RegressaError, match="share one time"):
        rg.cross_validate(partial(rg.dynamic, time="t"), "y ~ 1", data, time="x")
    with pytest.raises(rg.RegressaError, match="folds in time"):
        rg.cross_validate(rg.dynamic, "y ~ 1", data, folds="loo")


@pytest.mark.parametrize("tool", ["search", "compare"])
def test_searches_and_comparisons_see_no_later_response(data, tool):
    def predictions(rows):
        if tool == "search":
            return [each.predictions for each in rg.grid_search(rg.dynamic, "y ~ x", rows, grid, **options).results]
        results = rg.compare(models, "y ~ x", rows, **options).results
        return [results[name].predictions for name in models]

    shuffled, options, grid = data.sample(frac=1, random_state=0), {"time": "t", "folds": 2}, {"drift": [None, 0.5]}
    models = {"lm": rg.lm, "dynamic": rg.dynamic, "hmm": partial(rg.hmm, states=2, starts=2)}
    folds, before = rg.cross_validate(rg.lm, "y ~ x", shuffled, **options).assignments, predictions(shuffled)
    after = predictions(shuffled.assign(y=shuffled.y + 5 * (folds > 0) * shuffled.x))
    for one, other in zip(before, after, strict=True):
        assert_array_equal(one[folds == 1], other[folds == 1])
        assert not np.allclose(one[folds == 2], other[folds == 2])  # the first fold trains the second
