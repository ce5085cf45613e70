"""What every model does. A new model joins by a case in saved/cases.py."""

import inspect
import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved.cases import CASES, FOLDER, rows

import regressa as rg
from regressa.models.catalogue import MODELS
from regressa.models.time_fit import TimeFit

every_case = pytest.mark.parametrize("name", CASES)


@pytest.mark.parametrize("model", MODELS)
def test_a_model_has_a_case_and_the_common_signature(model):
    assert model in {case.model for case in CASES.values()}, "add a case to tests/saved/cases.py, and run that file"
    assert getattr(rg, model) is MODELS[model]
    formula, data, *options = inspect.signature(MODELS[model]).parameters.values()
    assert (formula.name, data.name) == ("formula", "data")
    assert all(option.kind is option.KEYWORD_ONLY for option in options)


@pytest.mark.parametrize("name", sorted({*CASES, *(path.stem for path in FOLDER.glob("*.model"))}))
def test_a_committed_model_predicts_as_when_it_was_saved(name):
    expected = np.array(json.loads((FOLDER / f"{name}.json").read_text()), float)
    assert_allclose(rg.load(FOLDER / f"{name}.model").predict(rows(20)), expected, rtol=1e-12, atol=1e-12)


@every_case
def test_saving_and_pickling_change_nothing(name, tmp_path):
    fit = CASES[name].fit(rows())
    fit.save(tmp_path / "model")
    for copy in (rg.load(tmp_path / "model"), pickle.loads(pickle.dumps(fit))):
        assert type(copy) is type(fit)
        assert str(copy) == str(fit)
        assert copy.glance().equals(fit.glance())
        assert copy.score(rows()) == fit.score()
        assert_array_equal(copy.predict(rows()), fit.predict(rows()))
        copy.save(tmp_path / "again")
        assert (tmp_path / "again").read_bytes() == (tmp_path / "model").read_bytes()


@every_case
def test_results_have_a_row_for_each_row(name):
    data = pd.DataFrame(rows(), index=range(500, 380, -1))
    fit = CASES[name].fit(data)
    fitted = fit.predict()
    assert len(fitted) == 120
    assert np.isfinite(fitted).sum() >= 119
    if isinstance(fit, TimeFit) and not fit._timeline.time:  # any other rows would continue the series
        assert_allclose(fit.predict(data), fitted, rtol=1e-12)
    else:
        assert_allclose(fit.predict(data.iloc[40:41]), fitted[40:41], rtol=1e-12)
    assert fit.predict(data.iloc[:0]).shape == (0, *fitted.shape[1:])
    assert fit.augment().index.equals(data.index)
    own = {"loglik", "mean_loglik"} if CASES[name].model in ("mlp", "mdn") else set()
    if fitted.ndim == 1:
        assert_array_equal(fit.augment()["fitted"], fitted)
        of_response = {"mse", "rmse", "mae", "r2", "deviance"} | own
        assert fit.score().keys() - {"pinball"} == (
            {"loglik", "mean_loglik"} if isinstance(fit, rg.DistributionFit) else of_response
        )
    else:
        assert_array_equal(fit.augment().filter(like="probability_"), fitted)
        assert {"accuracy", "log_loss", "brier", "deviance"} | own == fit.score().keys()
    assert len(fit.glance()) == 1
    assert "<table" in fit._repr_html_()


@every_case
def test_a_frame_and_its_file_give_the_same_fit(name, tmp_path):
    pl.DataFrame(rows()).write_csv(tmp_path / "rows.csv")
    assert_array_equal(CASES[name].fit(tmp_path / "rows.csv").predict(), CASES[name].fit(rows()).predict())


@every_case
def test_a_fit_is_immutable(name):
    fit = CASES[name].fit(rows())
    with pytest.raises(AttributeError):
        fit.nobs = 1
    fit.predict()[:] = 0
    assert fit.predict().any()
