"""The command line."""

import io
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import regressa as rg
from regressa.cli import main
from regressa.cli.flags import flag, in_flags, options_of
from regressa.cli.results import TABLES
from regressa.examples import EXAMPLES
from regressa.models.catalogue import MODELS

# y = 0.8 + 2.3 x, with residuals 0.2, -0.1, -0.4 and 0.3
DATA = "y,x,g,note\n1,0,a,=1+1\n3,1,b,@home\n5,2,a,007\n8,3,b,-5\n9,NA,a,\n"
FITTED = [0.8, 3.1, 5.4, 7.7, np.nan]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("data.csv").write_text(DATA)
    rg.lm("y ~ x", pd.read_csv("data.csv")).save("line.model")

    def run(*words, code=0):
        try:
            status = main(words)
        except SystemExit as stop:
            status = stop.code
        out, error = capsys.readouterr()
        assert status == code, error
        assert not (out if code else error)
        return error if code else out

    return run


def test_fit_prints_the_summary_and_saves(run):
    assert run("fit", "data.csv", "y ~ x", "--save", "new.model") == f"{rg.lm('y ~ x', 'data.csv')}\n"
    assert_allclose(rg.load("new.model").predict("data.csv"), FITTED)


def test_json_has_null_and_infinity(run):
    result = json.loads(run("fit", "data.csv", "y ~ x + I(2 * x)", "--json"))
    assert [row["estimate"] for row in result["coefficients"]] == [pytest.approx(0.8), pytest.approx(2.3), None]
    assert result["statistics"]["nobs"] == 4
    rates = json.loads(run("fit", "data.csv", "I(y / 2) ~ x", "--family", "poisson", "--json"))
    assert rates["statistics"]["aic"] == "Infinity"


def test_flags_reach_the_model_and_the_reader(run):
    Path("odd.txt").write_text("y;x\n1,5;0\n3;1\n?;2\n8;3\n9;5\n")
    flags = "--family gamma --link log --weights x+1 --offset x/9 --start 0,0.1 --missing ? --threads 1 --json"
    result = json.loads(run("fit", "odd.txt", "y ~ x", *flags.split()))
    data = {"y": [1.5, 3, 8, 9], "x": [0, 1, 3, 5]}
    fit = rg.glm("y ~ x", data, family="gamma", link="log", weights="x + 1", offset="x / 9")
    assert_allclose([row["estimate"] for row in result["coefficients"]], np.asarray(fit.coef), rtol=1e-7)


def test_predict_keeps_every_row_and_makes_no_formulas(run):
    table = pl.read_csv(io.StringIO(run("predict", "line.model", "data.csv")), null_values="NA")
    assert table.columns == ["y", "x", "g", "note", "estimate"]
    assert table["note"].to_list()[:4] == ["'=1+1", "'@home", "007", "-5"]
    assert_allclose(table["estimate"], FITTED)


@pytest.mark.parametrize("ending", ["csv", "tsv", "parquet", "xlsx"])
def test_predictions_can_be_read_back(run, ending):
    assert not run("predict", "line.model", "data.csv", "--output", f"out.{ending}")
    assert_allclose(rg.lm("estimate ~ x", f"out.{ending}").predict(), FITTED)


def test_score(run):
    assert json.loads(run("score", "line.model", "data.csv", "--json"))["mse"] == pytest.approx(0.075)
    assert "0.075" in run("score", "line.model", "data.csv")


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples(run, name):
    assert "(Intercept)" in run("example", name, "--output", "example.csv")
    assert pl.read_csv("example.csv", null_values="NA").equals(EXAMPLES[name].simulate())


def test_help_and_version(run):
    assert run("--version") == f"regressa {rg.__version__}\n"
    assert all(
        command in run("--help") and run(command, "--help")
        for command in ("fit", "predict", "score", "holdout", "example")
    )
    text = run("fit", "--help")
    assert all(flag(name) in text for model in MODELS.values() for name in options_of(model))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("fit data.csv", "FORMULA"),
        ("fit y~x data.csv", "data comes first"),
        ("fit absent.csv y~x", "does not exist"),
        ("fit ~nobody-at-all/a.csv y~x", "does not exist"),
        ("fit line.model y~x", "line.model"),
        ("fit data.csv y~xx", "Did you mean 'x'"),
        ("fit data.csv y~x --famly poisson", "--famly"),
        ("fit data.csv y~x --family poison", "poisson"),
        ("fit data.csv y~x --model lm --link log", "--link"),
        ("fit data.csv y~x --start 1,a", "--start"),
        ("fit data.csv y~x --threads 0", "--threads must"),
        ("fit data.csv y~x --model student --table drop1", "no --table drop1"),
        ("fit data.csv y~x --table anova --vcov HC1", "classical"),
        ("holdout data.csv y~x --test-size 9", "--test-size must"),
        ("fit data.csv y~x --memory lots", "memory"),
        ("fit data.csv y~x --save=", "Cannot write"),
        ("fit data.csv y~x --save absent/model", "does not exist"),
        ("fit data.csv y~x --save ./data.csv", "an input"),
        ("fit *.csv y~x --save data.csv", "an input"),
        ("predict data.csv line.model", "not a regressa model"),
        ("predict line.model data.csv --output data.csv", "an input"),
        ("predict line.model data.csv --output line.model", "an input"),
        ("predict line.model data.csv --output linked.csv", "an input"),
        ("predict line.model data.csv --output out.doc", "format"),
        ("score absent.model data.csv", "absent.model"),
        ("example nothing", "nothing"),
    ],
)
def test_bad_input_gets_one_message(run, words, cause):
    os.link("line.model", "linked.csv")
    error = run(*words.split(), code=2)
    assert cause in error
    assert error.count("\n") == 1
    assert Path("data.csv").read_text() == DATA


def test_a_reader_that_leaves_early_is_no_error(run):
    Path("long.csv").write_text("x\n" + "1\n" * 100_000)
    command = [sys.executable, "-m", "regressa", "predict", "line.model", "long.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"x,estimate\n"
        process.stdout.close()
        assert process.stderr.read() == b""


def test_labels_that_look_the_same_are_one_level(run):
    Path("towns.csv").write_text("y,g\n1,Bern\n3,Bern\0\n5,Z\u00fcrich\n7,Zu\u0308rich \n", encoding="utf-8")
    rows = json.loads(run("fit", "towns.csv", "y ~ g", "--json"))["coefficients"]
    assert {row["term"]: row["estimate"] for row in rows} == pytest.approx({"(Intercept)": 2, "gZ\u00fcrich": 4})


def test_typed_outputs_keep_numbers_as_numbers_and_codes_as_text(run):
    assert main(["fit", "data.csv", "y ~ x", "--save", "line.model"]) == 0
    assert main(["predict", "line.model", "data.csv", "--output", "out.parquet"]) == 0
    written = pl.read_parquet("out.parquet")
    assert written["x"].to_list() == [0, 1, 2, 3, None]
    assert written["note"][2] == "007"
    assert_allclose(np.asarray(rg.lm("y ~ x", "out.parquet").coef), [0.8, 2.3])
    Path("codes.csv").write_text("y,x,zip\n1,0,00501\n3,1,10001\n5,2,10002\n")
    assert rg.lm("y ~ x", "codes.csv").augment()["zip"][0] == "00501"


def test_the_report_has_the_errors_that_were_asked_for(run):
    assert main(["fit", "data.csv", "y ~ x", "--vcov", "HC0", "--report", "page.html"]) == 0
    page = Path("page.html").read_text()
    assert "robust, HC0" in page
    assert f"{rg.lm('y ~ x', 'data.csv').tidy(vcov='HC0')['std_error'][1]:.4f}" in page


def test_a_refused_command_writes_nothing_and_names_flags(run, capsys):
    assert main(["fit", "data.csv", "y ~ x", "--cluster", "nope", "--save", "new.model"]) == 2
    assert not Path("new.model").exists()
    assert main(["fit", "data.csv", "g ~ x"]) == 2
    assert "--family binomial" in capsys.readouterr().err


def test_compare_ranks_as_the_library_does(run):
    assert run("example", "germination", "--output", "plots.csv")
    formulas = ["sprouts ~ 1", "sprouts ~ water + offset(log(area))"]
    words = ["compare", "plots.csv", *formulas, "--models", "lm,glm", "--family", "poisson", "--folds", "4"]
    printed = json.loads(run(*words, "--seed", "3", "--json", "--plot", "ranks.png"))
    models = {"lm": rg.lm, "glm": partial(rg.glm, family="poisson")}
    expected = rg.compare(models, formulas, "plots.csv", folds=4, seed=3).table
    assert printed["metric"] == "mse"
    assert [(row["model"], row["test"]) for row in printed["models"]] == expected["model", "test"].rows()
    assert Path("ranks.png").read_bytes().startswith(b"\x89PNG")
    assert "leave-one-out" in run("compare", "data.csv", "y ~ x", "--folds", "loo")


def test_compare_gives_each_formula_its_usual_model(run):
    rg.examples.sleep().write_csv("sleep.csv")
    plain, random = "reaction ~ day", "reaction ~ day + (1 | subject)"
    printed = json.loads(run("compare", "sleep.csv", plain, random, "--folds", "3", "--json"))
    expected = rg.compare({plain: (rg.lm, plain), random: (rg.mixed, random)}, data="sleep.csv", folds=3).table
    assert [(row["model"], row["test"]) for row in printed["models"]] == expected["model", "test"].rows()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("y~x data.csv", "data comes first"),
        ("data.csv y~x --models lm,gml", "Did you mean 'glm'"),
        ("data.csv y~x --models lm --family poisson", "takes --family"),
        ("data.csv y~x --folds 1", "at least 2"),
        ("data.csv y~x --plot out.doc", ".png"),
        ("data.csv y~x log(y)~x", "different scales"),
    ],
)
def test_compare_refuses(run, words, cause):
    assert cause in run("compare", *words.split(), code=2)


def test_the_options_choose_the_model_and_each_model_brings_its_solvers(run, capsys):
    capsys.readouterr()
    assert main(["fit", "data.csv", "y ~ x", "--penalty", "0.1", "--l1-ratio", "0", "--solver", "sdca", "--json"]) == 0
    slope = json.loads(capsys.readouterr().out)["coefficients"][1]["estimate"]
    assert slope == pytest.approx(rg.elastic_net("y ~ x", "data.csv", penalty=0.1, l1_ratio=0).coef["x"], rel=1e-4)


@pytest.fixture
def plots(run):
    rg.examples.germination(120).write_csv("plots.csv")
    return "plots.csv", "sprouts ~ water + fertiliser + offset(log(area))"


def test_intervals_and_further_tables_print_as_text_and_json(run, plots):
    fit, words = rg.glm(plots[1], plots[0], family="poisson"), ["fit", *plots, "--family", "poisson", "--level", "0.9"]
    text = run(*words, "--exponentiate", "--table", "drop1", "--table", "relativities")
    assert text.startswith(str(fit.summary(level=0.9, exponentiate=True)))
    header, _, row = map(str.split, text.split("\n\n")[1].splitlines()[:3])
    assert header[:5] == ["exp(Estimate)", "5", "%", "95", "%"]
    expected = fit.tidy(level=0.9, exponentiate=True).select("estimate", "conf_low", "conf_high").row(1)
    assert [float(row[k]) for k in (1, 2, 3)] == pytest.approx(expected, abs=0.006)
    assert text.endswith(f"{rg.relativities(fit, level=0.9)}\n")
    found = json.loads(run(*words, "--json", *(word for name in TABLES for word in ("--table", name))))
    assert found["drop1"] == fit.drop1().to_dicts()
    assert found["marginal_effects"] == fit.marginal_effects(level=0.9).to_dicts()
    assert found["relativities"]["base"] == rg.relativities(fit).base


def test_holdout(run, plots):
    expected = rg.holdout(partial(rg.glm, family="poisson"), plots[1], plots[0], test_size=30, seed=2)
    words = ["holdout", *plots, "--family", "poisson", "--test-size", "30", "--seed", "2"]
    assert run(*words) == f"{expected}\n"
    found = json.loads(run(*words, "--json"))
    assert (found["train"], found["test"]) == (dict(expected.train_scores), dict(expected.scores))


@pytest.mark.parametrize(
    ("formula", "flags", "model", "options"),
    [
        ("~water", "--method em --components 1", rg.gmm, {"components": 1}),
        ("~water", "--method histogram", rg.density, {"method": "histogram"}),
        ("sprouts~water", "--method exact", rg.bayes, {"method": "exact"}),
        ("sprouts~water", "--solver cd --penalty 1", rg.elastic_net, {"penalty": 1.0}),
    ],
)
def test_a_choice_picks_the_model_that_has_it(run, plots, formula, flags, model, options):
    assert run("fit", plots[0], formula, *flags.split()) == f"{model(formula, plots[0], **options)}\n"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ('Use solver="cd", or l1_ratio=0.9 or firth=True.', "Use --solver cd, or --l1-ratio 0.9 or --firth."),
        ('Give one: family="negative_binomial(2)".', "Give one: --family 'negative_binomial(2)'."),
        ("Give penalty=, or raise options(memory=).", "Give --penalty, or raise --memory."),
        ("Use rg.multinomial (--model multinomial), or rg.forest.", "Use --model multinomial, or --model forest."),
        (
            "time must be a number. The time of ns(x, df=3) is not.",
            "--time must be a number. The time of ns(x, df=3) is not.",
        ),
    ],
)
def test_messages_name_flags(message, expected):
    assert in_flags(message, [*MODELS.values(), rg.options], ["time"]) == expected


def test_a_small_fit_imports_nothing_heavy(run):
    script = "import sys; from regressa.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "fit", "data.csv", "y ~ x", "--family", "poisson"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not {"numba", "scipy", "matplotlib"} & set(loaded)
