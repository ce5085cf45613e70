"""A fit refers to its data, and notices when that has changed."""

import gc
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import regressa as rg


def columns():
    random = np.random.default_rng(1)
    return {"y": random.normal(size=30), "x": random.normal(size=30), "g": list("abc") * 10}


def settled(fit):
    return str(fit), fit.vcov().tolist(), fit.predict(columns()).tolist()


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (dict, lambda data: data["x"].__setitem__(3, 9.0)),
        (dict, lambda data: data["g"].__setitem__(3, "b")),
        (dict, lambda data: data["g"].append("a")),
        (dict, dict.clear),
        (pd.DataFrame, lambda data: data.loc.__setitem__((3, "y"), np.nan)),
        (pd.DataFrame, lambda data: data.__setitem__("x", data["x"].to_numpy()[::-1])),
        (pd.DataFrame, lambda data: data.loc.__setitem__(30, [1.0, 2.0, "a"])),
        (pd.DataFrame, lambda data: setattr(data, "columns", ["x", "y", "g"])),
        (pd.DataFrame, lambda data: data.__setitem__("x", "text")),
        (pl.DataFrame, lambda data: data.__setitem__((3, "x"), 9.0)),
        (pl.DataFrame, lambda data: data.drop_in_place("g")),
    ],
)
def test_a_change_is_noticed(make, change):
    data = make(columns())
    fit = rg.lm("y ~ scale(x) + g", data)
    before, fitted = settled(fit), fit.predict()
    change(data)
    assert settled(fit) == before
    for member in (fit.predict, fit.residuals, fit.augment, fit.score):
        with pytest.raises(rg.DataError, match="changed"):
            member()
    assert_array_equal(fit.residuals(data=columns()), columns()["y"] - fitted)


@pytest.mark.parametrize("option", ["weights", "freq_weights", "offset"])
def test_a_changed_array_is_noticed(option):
    values = np.arange(1.0, 31)
    fit = rg.lm("y ~ x", columns(), **{option: values})
    values[0] = 5
    with pytest.raises(rg.DataError, match=option):
        fit.score()


def test_other_columns_may_change_and_the_name_may_go():
    data = pd.DataFrame(columns())
    fit = rg.lm("y ~ x", data)
    fitted = fit.predict()
    data.insert(0, "new", 1)
    del data["g"], data
    gc.collect()
    assert list(fit.augment().columns) == ["new", "y", "x", "fitted", "residual"]
    assert_array_equal(fit.predict(), fitted)


def test_a_file_is_found_again_until_it_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame(columns()).write_csv("data.csv")
    fit = rg.lm("y ~ x + g", "data.csv")
    before = settled(fit)
    monkeypatch.chdir(tmp_path.parent)
    assert_array_equal(pickle.loads(pickle.dumps(fit)).predict(), fit.predict(columns()))
    pl.DataFrame(columns()).reverse().write_csv(tmp_path / "data.csv")
    with pytest.raises(rg.DataError, match="changed"):
        fit.predict()
    (tmp_path / "data.csv").unlink()
    with pytest.raises(rg.DataError, match="gone"):
        fit.predict()
    assert settled(fit) == before


def test_a_fit_to_a_stream_asks_for_the_rows():
    fit = rg.lm("y ~ x", pa.table(columns()).to_reader())
    with pytest.raises(rg.DataError, match="data="):
        fit.residuals()
    assert_array_equal(fit.residuals(data=columns()), rg.lm("y ~ x", columns()).residuals())


def test_array_weights_follow_a_copy_of_the_training_rows():
    data = {"x": np.arange(8.0), "y": np.array([1, 3, 2, 5, 4, 8, 6, 9.0])}
    fit = rg.lm("y ~ x", data, weights=np.arange(1, 9))
    assert fit.score({name: values.copy() for name, values in data.items()}) == fit.score()
    assert fit.score(data | {"y": data["y"] + 1e-9})["mse"] == pytest.approx(np.mean(fit.residuals("response") ** 2))
