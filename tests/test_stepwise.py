"""Stepwise selection takes the path that R's step does."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import regressa as rg
from regressa.data.on_disk import read_file

ANSWERS = json.loads((Path(__file__).parent / "answers" / "stepwise.json").read_text())
DATA = pl.DataFrame(ANSWERS["data"], strict=False)


@pytest.mark.parametrize("case", ANSWERS["cases"], ids=lambda case: case["formula"])
def test_the_path_is_rs(case):
    family = {"family": case["family"], "link": "log" if case["family"] == "gamma" else None}
    model = rg.lm if case["family"] == "lm" else partial(rg.glm, **family)
    found = rg.stepwise(partial(model, weights=case["weights"]), case["formula"], DATA, **case["options"])
    steps, criterion = found.steps, case["options"]["criterion"]
    moves = [({"add": "+", "drop": "-"}[action], set(term.split(":"))) for action, term in steps[1:, 1:3].rows()]
    assert moves == [(move[0], set(move[2:].split(":"))) for move in case["moves"]]
    np.testing.assert_allclose(steps["deviance"], case["deviances"], 1e-8)
    assert steps[criterion][-1] == pytest.approx(case["value"], 1e-8)
    assert getattr(found.fit, criterion) == pytest.approx(case["value"], 1e-8)
    assert found.fit.nobs == case["nobs"]
    assert np.nansum(found.fit.predict() ** 2) == pytest.approx(case["fitted"], 1e-7)


def test_rows_stay_out_after_their_term_is_dropped(tmp_path):
    DATA.write_csv(tmp_path / "rows.csv")
    found = rg.stepwise(partial(rg.lm, freq_weights="w"), "y ~ a + b + gap", tmp_path / "rows.csv", criterion="bic")
    expected = rg.lm("y ~ a + b", DATA.drop_nulls(), freq_weights="w")
    assert (found.formula, found.fit.nobs) == ("y ~ a + b", expected.nobs)
    np.testing.assert_allclose(found.fit.se, expected.se, 1e-10)
    assert np.isnan(found.fit.residuals()).tolist() == DATA["gap"].is_null().to_list()
    found.fit.save(tmp_path / "chosen.model")
    np.testing.assert_allclose(rg.load(tmp_path / "chosen.model").predict(DATA["a", "b"]), expected.predict(DATA))


def test_scores_from_the_largest_linear_fit_equal_refitting():
    model, calls = partial(rg.lm, weights="t", freq_weights="w", offset="c"), []

    def counting(formula, data):
        calls.append(formula)
        return model(formula, data)

    steps = rg.stepwise(counting, "y ~ (ns(a, 2) + b + g + h)^2", DATA, criterion="bic", start="h").steps
    assert len(calls) == 2 < len(steps)
    refits = [model(formula, DATA) for formula in steps["formula"]]
    np.testing.assert_allclose(steps["bic", "df_residual"], [(fit.bic, fit.df_residual) for fit in refits], 1e-11)


def test_a_kept_term_with_gaps_gives_the_plain_fit():
    found = rg.stepwise(rg.lm, "y ~ a + b + gap + h", DATA, keep=["gap"])
    assert repr(found.fit) == repr(rg.lm(found.formula, DATA))


def test_odd_names_dots_offsets_and_absorbed_factors_survive():
    frame = pd.DataFrame({"the y": DATA["y"], "a-1": DATA["a"], "b": DATA["b"], "the e": DATA["e"], "g": DATA["g"]})
    model = partial(rg.lm, offset="0.1 * b")
    found = rg.stepwise(model, "`the y` ~ . + offset(b) | g", frame, keep=["the e"], criterion="bic")
    assert found.formula == "`the y` ~ `a-1` + `the e` + offset(b) | g"
    assert found.fit.bic == pytest.approx(model(found.formula, frame).bic)
    assert isinstance(found.steps, pd.DataFrame)
    assert "Chosen: `the y`" in repr(found)


def test_a_kept_interaction_brings_its_margins():
    found = rg.stepwise(rg.lm, "y ~ e * h + a", DATA, direction="forward", keep="h:e")
    assert found.steps["formula"][0] == "y ~ e + h + e:h"


def test_no_single_move_improves_a_multinomial_fit():
    terms = {"a", "b", "y"}
    found = rg.stepwise(rg.multinomial, "g ~ a + b + y", DATA)
    chosen = set(found.formula[4:].split(" + ")) - {"1"}
    for term in terms:
        assert rg.multinomial("g ~ " + " + ".join(["1", *chosen ^ {term}]), DATA).aic > found.fit.aic


@pytest.mark.parametrize(
    ("model", "formula", "options", "message"),
    [
        (rg.lm, "y ~ a", {"criterion": "cp"}, "criterion must be"),
        (rg.lm, "y ~ a", {"direction": "up"}, "direction must be"),
        (rg.lm, "y ~ a", {"keep": "b"}, "not a term of the formula"),
        (rg.lm, "y ~ a", {"start": 3}, "start must be terms"),
        ("lm", "y ~ a", {}, "model comes first"),
        (partial(rg.lm, by="g"), "y ~ a", {}, "without by"),
        (partial(rg.glm, family="quasipoisson"), "count ~ a", {}, "no AIC"),
        (partial(rg.glm, family="binomial", firth=True), "yes ~ a", {}, "Firth"),
        (rg.lm, "twice ~ a + b", {}, "exactly"),
    ],
)
def test_refusals(model, formula, options, message):
    with pytest.raises(rg.RegressaError, match=message):
        rg.stepwise(model, formula, DATA, **options)


def test_a_stream_is_refused_unread():
    stream = DATA.to_arrow().to_reader()
    with pytest.raises(rg.DataError, match="many times"):
        rg.stepwise(rg.lm, "y ~ a", stream)
    assert stream.read_all().num_rows == len(DATA)


def test_weights_and_offsets_are_options_and_a_file_is_parsed_only_twice(tmp_path, monkeypatch):
    random, reads = np.random.default_rng(0), []
    data = pl.DataFrame({name: random.uniform(1, 2, 200) for name in "abcwt"})
    data = data.with_columns(y=random.poisson(data["t"] * np.exp(data["a"])))
    data.write_csv(tmp_path / "rows.csv")
    monkeypatch.setattr("regressa.data.source.read_file", lambda *given: reads.append(1) or read_file(*given))
    model, options = partial(rg.glm, family="poisson"), {"weights": "w", "offset": np.log(data["t"].to_numpy())}
    found = rg.stepwise(model, "y ~ a + b + c", tmp_path / "rows.csv", criterion="bic", **options)
    assert len(reads) == 2
    assert found.formula == "y ~ a"
    np.testing.assert_allclose(found.fit.predict(), model("y ~ a", data, **options).predict())
