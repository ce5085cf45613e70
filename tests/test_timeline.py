"""Steps in time, through a model that predicts each row's place."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
import pytest

import regressa as rg
from regressa.display.summary import Summary
from regressa.models.storage import saveable
from regressa.models.time_fit import Series, TimeFit, prepare_series


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class Placing(TimeFit):
    def summary(self):
        return Summary("Places", self._call(), [], [], self._row_notes())

    def _mean(self, tile):
        step, ahead = self._places(tile)
        return step + ahead / 100

    def _statistics(self):
        return {}


def placing(formula, data, time=None, sequence=None, ties=True):
    training, line = prepare_series("placing", formula, data, time=time, sequence=sequence, ties=ties)
    return Placing(training.tiles.design, training.origin, line, _source=training.source)


ROWS = {"y": [1.0, None, 3, 4, 2], "x": [1.0, 2, None, 5, 3], "t": [30, 10, 20, 40, 30], "s": list("babab")}


def test_times_order_the_rows_and_gaps_keep_their_steps():
    fit = placing("y ~ . - s", pd.DataFrame(ROWS), time="t")
    assert fit._design.layout.names == ("(Intercept)", "x")
    np.testing.assert_array_equal(fit.predict(), [2, 0, np.nan, 3, 2])
    np.testing.assert_array_equal(fit.augment()["residual"], [-1, np.nan, np.nan, 1, 0])
    assert Series.of(fit._training(None).tiles, fit._timeline.steps).places.tolist() == [0, 4, 3]


def test_other_rows_are_placed_by_their_own_times():
    fit = placing("y ~ x", ROWS, time="t")
    np.testing.assert_allclose(fit.predict({"x": 1, "t": [25, 41, 70, -10, 40]}), [1, 3.01, 3.03, -0.02, 3])
    with pytest.raises(rg.RegressaError, match="time is missing in row 2"):
        fit.predict({"x": 1, "t": [1, None]})


def test_months_count_as_equal_steps():
    months = np.arange("2000-01", "2010-01", dtype="datetime64[M]").astype("datetime64[D]")
    fit = placing("y ~ 1", {"y": np.arange(48.0), "t": months[:48]}, time="t")
    np.testing.assert_allclose(fit.predict({"t": months[48:]}), 47 + np.arange(1, 73) / 100)


def test_without_times_other_rows_continue_their_sequences(tmp_path):
    placing("y ~ x", ROWS, sequence="s").save(tmp_path / "m")
    fit = rg.load(tmp_path / "m")
    np.testing.assert_array_equal(fit.predict(ROWS), [2, 0, np.nan, 1, 4])
    np.testing.assert_allclose(fit.predict({"x": 1, "s": list("acbac")}), [1.01, -1, 4.01, 1.02, -0.99])


def test_ties_are_refused_only_within_a_sequence():
    with pytest.raises(rg.RegressaError, match="Rows 1 and 5 have the same time, 30"):
        placing("y ~ x", ROWS, time="t", sequence="s", ties=False)
    fit = placing("y ~ x", ROWS | {"s": list("babaa")}, time="t", sequence="s", ties=False)
    np.testing.assert_allclose(fit.predict({"x": 1, "s": list("abc"), "t": 40}), [2, 4.01, -1])


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 1"])
def test_chunks_count_on(tmp_path, formula):
    rows = pl.DataFrame({"x": np.arange(300_000.0), "y": np.arange(300_000.0) % 7})
    fit = placing(formula, rows)
    for data, expected in (rows, np.arange(300_000)), (rows[1:], 299_999 + np.arange(1, 300_000) / 100):
        data.write_parquet(tmp_path / "in.parquet")
        with rg.options(memory="64MB"):
            fit.predict_to(tmp_path / "in.parquet", tmp_path / "out.parquet")
        np.testing.assert_allclose(pl.read_parquet(tmp_path / "out.parquet")["estimate"], expected)
