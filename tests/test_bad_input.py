"""Formulas and model files that are wrong, or too large: a quick refusal or a result, and nothing else."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fuzz import formulas, model_files
from fuzz.model_files import forge, members_of, places
from fuzz.trials import fault_of
from numpy.testing import assert_array_equal
from saved.cases import CASES, FOLDER, rows

import regressa as rg


def faults(trials):
    return [(description, fault) for description, work in trials if (fault := fault_of(work, 60))]


def test_fuzzed_formulas(tmp_path):
    assert faults(formulas.trial(seed, tmp_path) for seed in range(300)) == []


def test_forged_model_files(tmp_path):
    assert faults(model_files.trial(seed, tmp_path) for seed in range(4 * len(CASES))) == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_each_limit_refuses_under_a_cap_on_memory_and_time():
    paths = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    threads = dict.fromkeys(("OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1")  # each thread's buffers count
    command, environment = [sys.executable, "-m", "fuzz.excess"], os.environ | threads | {"PYTHONPATH": paths}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")


def test_no_code_in_a_formula_is_run(tmp_path):
    mark = tmp_path / "mark"
    for code in (f"open('{mark}', 'w')", f'eval(\'open("{mark}", "w")\')', f"system('touch {mark}')", "x.__class__"):
        with pytest.raises(rg.RegressaError):
            rg.lm(f"y ~ I({code})", rows())
    assert not mark.exists()


def edited(name, trail, change, path):
    members = members_of(FOLDER / f"{name}.model")
    document = json.loads(members["model.json"])
    node, key = next((node, key) for node, key, own in places(document) if own == f".fit{trail}" and key != "fields")
    node[key] = change(node[key])
    forge(path, members, document)
    return path


@pytest.mark.parametrize(
    ("name", "trail", "change", "cause"),
    [
        ("lm", "", lambda fit: fit["fields"]["_origin"], "holds no fit"),
        ("lm", "._origin.rows", lambda _: "120", "rows of Origin has the wrong type"),
        ("lm", "._origin.rows", lambda _: 0.5, "rows of Origin has the wrong type"),
        ("lm", "._origin.missing", lambda _: [["g"]], "missing of Origin has the wrong type"),
        ("lm", "._model", lambda _: None, "model of LmFit has the wrong type"),
        ("lm", "._design.response", lambda _: None, "not those of the formula"),
        ("lm", "._design.response.levels", lambda _: ["a"], "does not fit its columns"),
        ("lm", "._design.kinds", lambda _: {"type": "mapping", "items": {}}, "has no kind"),
        ("gmm", ".covariance", lambda _: "round", "covariance of GmmFit has the wrong type"),
        ("multinomial", "._design.learnt.cut(y, 3).labels", lambda labels: labels[:1], "damaged"),
        ("mixed", "._design.learnt.the groups of w.found", lambda found: found[:1], "levels do not match"),
        ("nls", "._design.learnt.mean(x).value.shape", lambda _: [1, 1], "wrong shape"),
    ],
)
def test_an_edit_with_a_new_checksum_is_refused_at_load(name, trail, change, cause, tmp_path):
    with pytest.raises(rg.ModelFileError, match=cause):
        rg.load(edited(name, trail, change, tmp_path / "model"))


def test_a_number_of_another_type_loads_if_nothing_is_lost(tmp_path):
    fit = rg.load(edited("lm", "._origin.rows", float, tmp_path / "model"))
    assert str(fit) == str(rg.load(FOLDER / "lm.model"))


def test_brackets_and_quotes_in_levels_are_not_nesting(tmp_path):
    data = {"y": np.arange(9.0) ** 2, "g": ["[" * 99 + "\\", '"' + "{" * 99, '\\"' + "[" * 99] * 3}
    rg.lm("y ~ g", data).save(tmp_path / "model")
    assert_array_equal(rg.load(tmp_path / "model").predict(data), rg.lm("y ~ g", data).predict())


@pytest.mark.parametrize("term", ["as.numeric(digits)", "as.Date(when)", "year(when)", "I(day > when)"])
def test_a_model_that_reads_text_as_numbers_or_dates_loads(term, tmp_path):
    fit = rg.lm(f"y ~ {term}", formulas.ROWS)
    fit.save(tmp_path / "model")
    assert_array_equal(rg.load(tmp_path / "model").predict(formulas.ROWS), fit.predict())


def test_constants_are_not_combined_after_a_bar():
    with pytest.raises(rg.FormulaError, match="not constants"):
        rg.lm("y ~ x | g:c(1, 2)", rows())


def test_a_hypothesis_with_a_very_long_number():
    with pytest.raises(rg.OptionError, match="not a coefficient"):
        rg.lm("y ~ x", rows()).hypothesis(f"`#{'9' * 5000}`")


def test_a_model_loads_whatever_the_domain_of_its_terms(tmp_path):
    fit = rg.loess("y ~ x + qlogis(z) + log(0.9999 - u)", rows())
    fit.save(tmp_path / "model")
    assert_array_equal(rg.load(tmp_path / "model").predict(rows()), fit.predict())


def test_no_output_replaces_a_saved_model(tmp_path):
    rg.lm("y ~ x", rows()).save(path := tmp_path / "model.csv")
    fit = rg.load(path)
    for write in (lambda: fit.predict_to(rows(), path), lambda: fit.report(path, data=rows())):
        with pytest.raises(rg.OutputError, match="saved model"):
            write()
    fit.save(path)


@pytest.mark.parametrize("text", ["q" * 9000, "x = = " + "1" * 9000, "x * x + " + "0" * 9000])
def test_a_long_hypothesis_is_not_echoed(text):
    with pytest.raises(rg.OptionError) as refusal:
        rg.lm("y ~ x", rows()).hypothesis(text)
    assert len(str(refusal.value)) < 600
