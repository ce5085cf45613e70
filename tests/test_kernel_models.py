"""What the kernel and local models have in common: copied rows, far points, damaged files, and large inputs."""

from dataclasses import replace
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import regressa as rg
from regressa.data import on_disk

TUNED = {"rbf": rg.rbf, "gp": rg.gp, "kernel": rg.kernel, "loess": partial(rg.loess, span="cv")}


def rows(count, seed=0):
    random = np.random.default_rng(seed)
    x, z = random.uniform(0, 6, count), random.normal(size=count)
    truth = np.sin(x) + z / 2
    return pd.DataFrame({"x": x, "z": z, "truth": truth, "y": truth + random.normal(0, 0.3, count)})


def error(fit):
    new = rows(500, 1).query("abs(z) < 1.5")
    return rg.metrics.rmse(new["truth"], fit.predict(new))


@pytest.mark.parametrize("name", TUNED)
def test_copied_rows_do_not_fool_the_tuning(name):
    data, model = rows(120), partial(TUNED[name], "y ~ x + z")
    plain = error(model(data))
    assert error(model(pd.concat([data] * 3))) < 1.1 * plain
    assert error(model(data, freq_weights=np.full(120, 4))) < 1.1 * plain
    assert error(model(pd.concat([data, data[:60]]))) < 1.3 * plain


def test_copied_rows_do_not_widen_a_prediction_interval():
    once, often = (rg.gp("y ~ x + z", rows(120), freq_weights=np.full(120, count)) for count in (1, 20))
    assert often.noise == pytest.approx(once.noise, rel=0.01)
    assert_allclose(*(fit.predict(rows(9, 1), interval="prediction") for fit in (often, once)), atol=0.01)


@pytest.mark.parametrize("name", ["rbf", "gp", "kernel"])
def test_a_few_points_without_noise_are_followed(name):
    data = {"x": np.repeat([1.0, 2, 3, 4], 20), "y": np.repeat([5.0, 1, 7, 2], 20)}
    assert_allclose(TUNED[name]("y ~ x", data).predict(), data["y"], atol=1e-3)


def test_a_table_of_counts_gets_the_bandwidth_of_its_rows():
    random = np.random.default_rng(0)
    x = random.integers(0, 15, 900)
    data = pd.DataFrame({"x": x, "y": 1.0 * (random.random(900) < 0.5 + 0.4 * np.sin(x))})
    counted = rg.kernel("y ~ x", data.value_counts().reset_index(), freq_weights="count")
    assert counted.bandwidth["x"] == pytest.approx(rg.kernel("y ~ x", data).bandwidth["x"])


@pytest.mark.parametrize("outlier", [9999, 1e9])
def test_an_outlying_predictor_does_not_spoil_the_bandwidths(outlier):
    data = rows(200)
    plain = error(rg.kernel("y ~ x + z", data))
    data.loc[0, "x"] = outlier
    assert error(rg.kernel("y ~ x + z", data)) < 1.1 * plain


@pytest.mark.parametrize("model", [rg.svr, rg.rbf, rg.gp])
def test_a_far_point_gets_the_constant_and_spoils_no_other(model):
    fit, new = model("y ~ x + z", rows(60)), pd.DataFrame({"x": [3, 1e9, 1e160, -1e308], "z": 0})
    found = fit.predict(new)
    assert_allclose(found[2:], found[1])
    if model is rg.gp:
        assert_allclose(fit.predict(new, interval="confidence")[:1], fit.predict(new[:1], interval="confidence"))


@pytest.mark.parametrize(
    ("model", "formula", "damage"),
    [
        (rg.density, "~ x + z", {"_widths": np.ones(1)}),
        (rg.density, "~ x", {"_centre": np.ones(3)}),
        (rg.kernel, "y ~ x + z", {"_widths": np.zeros(2)}),
        (rg.loess, "y ~ x + z", {"degree": 500}),
        (rg.loess, "y ~ x", {"span": 1e-9}),
    ],
)
def test_a_damaged_model_is_refused(model, formula, damage, tmp_path):
    replace(model(formula, rows(60)), **damage).save(tmp_path / "model")
    with pytest.raises(rg.ModelFileError):
        rg.load(tmp_path / "model")


LARGE = {
    "svr": (partial(rg.svr, "y ~ x + z + g", epsilon=1, tolerance=1e-8), 3000),
    "linear svr": (partial(rg.svr, "y ~ x + z + g", kernel="linear"), 40_000),
    "rbf": (partial(rg.rbf, "y ~ x + z + g", centres=30), 40_000),
    "gp": (partial(rg.gp, "y ~ x + z + g"), 300),
    "sparse gp": (
        partial(rg.gp, "y ~ x + z + g", kernel="rbf(variance = 1, length = 3)", noise=0.3, inducing=60),
        40_000,
    ),
    "loess": (partial(rg.loess, "y ~ x"), 40_000),
    "kernel": (partial(rg.kernel, "y ~ x + z", bandwidth=0.3), 40_000),
    "density": (partial(rg.density, "~ x + z", bandwidth="scott"), 40_000),
}


@pytest.mark.parametrize("name", LARGE)
def test_dask_and_a_streamed_file_give_the_loaded_answer(name, tmp_path, monkeypatch):
    model, count = LARGE[name]
    data = rows(count).assign(g=np.where(np.arange(count) < count - 30, "b", "a"), w=np.arange(count) % 3)
    data.loc[::97, "x"] = np.nan
    data.to_csv(path := tmp_path / "rows.csv", index=False)
    expected = model(data, weights="w").predict(data)
    spread = dd.from_pandas(data, npartitions=3)
    assert_allclose(model(spread, weights="w").predict(spread), expected, atol=1e-5)
    monkeypatch.setattr(on_disk, "load_limit", lambda: 1000)
    fit = model(path, weights="w")
    assert fit._training(None).tiles.table.spilled
    assert_allclose(fit.predict(), expected, atol=1e-5)
