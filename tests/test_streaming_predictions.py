"""Predicting to a file, a chunk at a time."""

import io
import os
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import regressa as rg
from regressa.cli import main
from regressa.models.predicting import predict_to

ROWS = 900
READERS = {"csv": pl.read_csv, "tsv": lambda path: pl.read_csv(path, separator="\t"), "parquet": pl.read_parquet}


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    data = pl.DataFrame(
        {"y": random.poisson(3, ROWS), "x": random.random(ROWS), "g": random.choice(list("abc"), ROWS).tolist()}
    )
    data.write_csv("data.csv")
    data.write_parquet("data.parquet")
    with rg.options(memory="128KB"):
        yield data


@pytest.mark.parametrize("ending", READERS)
@pytest.mark.parametrize("form", ["csv", "parquet", "lazy", "stream", "pandas", "dict"])
def test_any_input_to_any_output(frame, form, ending):
    fit = rg.lm("y ~ scale(x) + g", frame)
    forms = {
        "lazy": frame.lazy(),
        "stream": frame.to_arrow().to_reader(70),
        "pandas": frame.to_pandas(),
        "dict": frame.to_dict(as_series=False),
    }
    predict_to(fit, forms.get(form, f"data.{form}"), f"out.{ending}", {"interval": "prediction"})
    written, expected = READERS[ending](f"out.{ending}"), fit.predict(frame, interval="prediction")
    assert written.select(frame.columns).cast(frame.schema).equals(frame)
    assert_allclose(written.drop(frame.columns), expected, rtol=1e-13)


@pytest.mark.parametrize("offset", ["x - mean(x)", np.linspace(0, 1, ROWS), 0.5])
def test_an_offset_is_that_of_all_rows(frame, offset):
    fit = rg.glm("y ~ g", frame, family="poisson", offset="x")
    predict_to(fit, "data.csv", "out.parquet", {"offset": offset})
    assert_allclose(pl.read_parquet("out.parquet")["estimate"], fit.predict(frame, offset=offset), rtol=1e-13)


def test_classes_after_chunks_that_have_none(frame):
    fit = rg.multinomial("g ~ x", frame)
    new = frame.with_columns(pl.when(pl.int_range(ROWS) > 500).then("x"))
    predict_to(fit, new, "out.parquet", {"scale": "class"})
    assert pl.read_parquet("out.parquet")["estimate"].to_list() == fit.predict(new, scale="class").tolist()


def test_the_command_line_prints_one_table(frame, capsys):
    fit = rg.lm("y ~ x + g", frame)
    fit.save("model")
    assert main(["predict", "model", "data.csv", "--memory", "64KB"]) == 0
    printed = pl.read_csv(io.StringIO(capsys.readouterr().out))
    assert printed.drop("estimate").equals(frame)
    assert_allclose(printed["estimate"], fit.predict(), rtol=1e-13)


@pytest.mark.parametrize("ending", ["csv", "parquet", "xlsx"])
@pytest.mark.parametrize(("line", "message"), [("1,0.5,new", "level 'new' in row 901"), ("1,?,a", "in row 901")])
def test_a_late_fault_is_named_and_nothing_is_written(frame, ending, line, message):
    fit = rg.lm("y ~ x + g", frame)
    Path("data.csv").write_text(frame.write_csv() + line)
    Path(f"out.{ending}").write_text("before")
    with pytest.raises(rg.DataError, match=message):
        predict_to(fit, "data.csv", f"out.{ending}", {})
    assert Path(f"out.{ending}").read_text() == "before"
    assert len(os.listdir()) == 3


def test_an_input_is_not_overwritten(frame):
    fit = rg.lm("y ~ x", "data.csv")
    for path in ("data.csv", "data.parquet"):
        with pytest.raises(rg.RegressaError, match="another file"):
            predict_to(fit, "data.parquet", path, {})


def test_a_named_index_is_written(tmp_path):
    import pandas as pd

    data = pd.DataFrame({"id": list("abcd"), "x": [0, 1, 2, 3], "y": [1, 3, 5, 8]}).set_index("id")
    rg.lm("y ~ x", data).predict_to(data, tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["id"].tolist() == list("abcd")
