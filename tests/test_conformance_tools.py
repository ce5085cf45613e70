"""Every model works with validation, explanation and the command line."""

import io
import json
from inspect import signature

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from plain_cases import ROWS, cases, table, usual

import regressa as rg
from regressa.cli import main
from regressa.cli.flags import flag, options_of
from regressa.models.catalogue import MODELS


@cases(lambda case: not case.response)
def test_validation_refuses_a_model_without_a_response(case):
    for tool in (rg.cross_validate, rg.holdout, rg.compare):
        with pytest.raises(rg.OptionError, match="score"):
            tool(case.model, case.formula, table())


@cases(lambda case: case.response)
def test_validation_comparison_and_search_agree(case):
    data = table()
    found = rg.cross_validate(case.model, case.formula, data, folds=2)
    assert len(found.predictions) == ROWS
    assert np.isfinite(list(found.scores.values())).all()
    compared = rg.compare({"own": case.model}, case.formula, data, folds=2)
    assert compared.results["own"].scores == pytest.approx(found.scores)
    assert rg.holdout(case.model, case.formula, data).scores.keys() == found.scores.keys()
    formula = case.formula + " + I(z^{power})" * ("power" in case.grid)
    search = rg.grid_search(case.model, formula, data, case.grid, folds=2)
    assert len(search.table) == len(*case.grid.values())


@cases(lambda case: case.response)
def test_importance_and_partial_dependence(case):
    fit, data = usual(case.name), table()
    importance = rg.permutation_importance(fit, repeats=1).table
    assert {"x", "g"} <= set(importance[:, 0])
    dependence = rg.partial_dependence(fit, "x", values=[0.3]).table
    assert_allclose(dependence["estimate"], fit.predict(data.with_columns(x=0.3)).mean(axis=0), rtol=1e-6)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table().write_csv("rows.csv")

    def run(*words):
        try:
            status = main(words)
        except SystemExit as stop:
            status = stop.code
        out, error = capsys.readouterr()
        assert status == 0, error
        return out

    return run


@cases()
def test_the_command_line_gives_the_librarys_results(case, run):
    fit, own = usual(case.name), case.flags
    shown = json.loads(run("fit", "rows.csv", case.formula, "--model", case.name, *own, "--json", "--save", "model"))
    assert shown["statistics"].keys() == set(fit.glance().columns)
    assert len(shown["coefficients"]) == (len(fit.tidy()) if hasattr(fit, "tidy") else 0)
    predicted = pl.read_csv(io.StringIO(run("predict", "model", "rows.csv"))).select(pl.col("^estimate.*$"))
    assert_allclose(predicted.to_numpy().squeeze(), fit.predict(table()), rtol=1e-9)
    assert json.loads(run("score", "model", "rows.csv", "--json")) == pytest.approx(fit.score(table()))
    if case.response:
        compared = run("compare", "rows.csv", case.formula, "--models", case.name, *own, "--folds=3", "--json")
        assert len(json.loads(compared)["models"]) == 1


@cases()
def test_every_option_has_a_flag(case, run):
    for command, function in (("fit", MODELS[case.name]), ("predict", usual(case.name).predict)):
        words = run(command, "--help").replace(",", " ").split()
        assert {flag(name) for name in options_of(function)} <= set(words)
        assert len(options_of(function)) == len(signature(function).parameters) - 1 - (command == "fit")
