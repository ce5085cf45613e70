"""Every model treats its rows alike, wherever they come from."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plain_cases import PLAIN, ROWS, cases, table, usual

import regressa as rg
from regressa.data.files import write_table
from regressa.models.catalogue import MODELS

ROW = pl.int_range(pl.len())
FRAMES = {
    "pandas": lambda data: data.to_pandas(),
    "pandas-nullable": lambda data: data.to_pandas().convert_dtypes(),
    "pandas-categorical": lambda data: data.to_pandas().astype(dict.fromkeys(["g", "kind"], "category")),
    "pandas-arrow": lambda data: data.to_pandas(use_pyarrow_extension_array=True),
    "lazy": lambda data: data.lazy(),
    "arrow": lambda data: data.to_arrow(),
    "stream": lambda data: data.to_arrow().to_reader(max_chunksize=50),
    "lists": lambda data: data.to_dict(as_series=False),
    "dask": lambda data: dd.from_pandas(data.to_pandas(), npartitions=2),
}
FILES = ("rows.csv", "rows.tsv", "rows.parquet", "rows.xlsx", "part-*.csv")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    for name in FILES[:-1]:
        write_table(table(), folder / name)
    for part, rows in enumerate(table().iter_slices(70)):
        rows.write_csv(folder / f"part-{part}.csv")
    return folder


def assert_close(actual, expected, case):
    assert_allclose(actual, expected, rtol=0, atol=case.precision * np.nanmax(abs(expected)))


def blank(data, column, *rows):
    return data.with_columns(pl.when(~ROW.is_in(rows)).then(column))


def test_every_model_has_a_plain_case():
    assert PLAIN.keys() == MODELS.keys()


@cases()
@pytest.mark.parametrize("kind", [*FRAMES, *FILES])
def test_each_kind_of_input_gives_the_same_fit_and_its_own_kind_of_table(case, kind, folder):
    def data():
        return FRAMES[kind](table()) if kind in FRAMES else str(folder / kind)

    fit, expected = case.fit(data()), usual(case.name)
    assert fit.nobs == ROWS
    assert_allclose(fit.predict(data()), expected.predict(table()), rtol=1e-9)
    tables = [fit.glance(), fit.augment(data()), *([fit.tidy()] if hasattr(fit, "tidy") else [])]
    assert {type(each) for each in tables} == {pd.DataFrame if kind.startswith("pandas") else pl.DataFrame}


@cases()
def test_rows_with_missing_values_are_left_out_and_counted(case):
    response = case.response or "y"
    data, lost = blank(table(), response, 0, 1), [0, 1]
    if not case.keeps_missing:
        data, lost = blank(blank(data, "x", 2, 3), "g" if case.has_levels else "x", 4), [0, 1, 2, 3, 4]
    fit, without = case.fit(data), case.fit(table()[len(lost) :])
    assert fit.nobs == without.nobs == ROWS - len(lost)
    bridged = 2 * case.takes("time")  # a step without a response still has a prediction
    assert np.isnan(fit.predict()[lost[bridged:]]).all()
    assert_close(fit.predict()[len(lost) :], without.predict(), case)
    assert len(fit.augment()) == ROWS
    assert re.search(f"{len(lost)} of {ROWS} rows [a-z ,]*missing values", " ".join(str(fit).split()))


@cases()
def test_a_missing_predictor_gives_nan_unless_the_model_keeps_such_rows(case):
    fit = usual(case.name)
    predicted = fit.predict(blank(table(), "x", 5))
    assert np.isnan(predicted[5]).all() != case.keeps_missing
    assert_allclose(np.delete(predicted, 5, 0), np.delete(fit.predict(table()), 5, 0), rtol=1e-9)


@cases(lambda case: "+ g" in case.formula)
def test_an_unseen_level_is_named_or_gives_nan(case):
    fit, data = usual(case.name), table().with_columns(g=pl.when(ROW == 5).then(pl.lit("novel")).otherwise("g"))
    for member in (fit.predict, fit.augment, fit.score):
        with pytest.raises(rg.RegressaError, match="novel"):
            member(data)
        member(data, unseen="nan")
    predicted = fit.predict(data, unseen="nan")
    assert np.isnan(predicted[5]).all()
    assert_allclose(np.delete(predicted, 5, 0), np.delete(fit.predict(table()), 5, 0), rtol=1e-9)


@cases()
def test_prediction_finds_columns_by_name(case):
    fit, data = usual(case.name), table()
    shuffled = data.select(pl.lit("text").alias("extra"), *reversed(data.columns)).drop(case.response or "z")
    assert_array_equal(fit.predict(shuffled), fit.predict(data))
    with pytest.raises(rg.RegressaError, match=r"\bx\b"):
        fit.predict(data.drop("x"))


@cases()
def test_one_row_and_none(case):
    fit, data = usual(case.name), table()
    expected = fit.predict(data)
    for count in (0, 1):
        assert_allclose(fit.predict(data[7 : 7 + count]), expected[7 : 7 + count], rtol=1e-9)
        assert len(fit.augment(data[7 : 7 + count])) == count
    for nothing in (data[:0], blank(data, case.response or "x", *range(ROWS))):
        with pytest.raises(rg.RegressaError):
            case.fit(nothing)
        with pytest.raises(rg.RegressaError):
            fit.score(nothing)
    for formula in (case.formula, case.formula.replace(" + g", "")):
        try:
            single = case.model(formula, data[:1])
        except rg.RegressaError:
            continue
        assert single.nobs == 1
        assert np.isfinite(single.predict()).all()
        assert str(single)
        assert len(single.glance()) == 1


@cases()
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e4, 1e-3), (1e-4, 1e3)])
def test_units_and_origins_change_nothing(case, x_unit, y_unit):
    fit = case.fit(table().with_columns(x=x_unit * (pl.col("x") + 100), y=y_unit * (pl.col("y") - 50)))
    back = {"y": fit.predict() / y_unit + 50, "kind": fit.predict(), "": fit.predict() * x_unit * y_unit}
    assert_close(back[case.response], usual(case.name).predict(), case)


@cases()
def test_the_same_seed_gives_the_same_bits_on_any_threads_and_leaves_the_frame_alone(case):
    data = table().to_pandas()
    for threads in (1, 2):
        with rg.options(threads=threads):
            fit = case.fit(data)
            assert_array_equal(fit.predict(), usual(case.name).predict())
            assert str(fit) == str(usual(case.name))
            fit.augment(data), fit.score(data)
    pd.testing.assert_frame_equal(data, table().to_pandas())


@cases()
def test_an_option_that_a_model_lacks_is_not_swallowed(case):
    for option in ("weight", "weights", "freq_weights", "offset", "by"):
        if not case.takes(option):
            with pytest.raises(TypeError, match=option):
                case.fit(table(), **{option: "w"})
    with pytest.raises(TypeError, match="unsen"):
        usual(case.name).predict(unsen="nan")
    with pytest.raises(rg.RegressaError, match="unseen"):
        usual(case.name).predict(table(), unseen="skip")


@cases()
@pytest.mark.parametrize("option", ["weights", "freq_weights"])
def test_weights_are_honoured(case, option):
    if not case.takes(option):
        assert case.takes("time"), "only a step in time cannot be repeated"
        return
    data = table().with_columns(kept=(ROW >= 9).cast(int))
    fit = case.fit(data, **{option: "kept"})
    assert fit.nobs == ROWS - 9
    if case.counts_weightless and option == "weights":
        other = case.fit(data.with_columns(y=pl.col("y") * pl.col("kept")), weights="kept")
    else:
        other = case.fit(data[9:])
    assert_close(fit.predict(data[9:]), other.predict(data[9:]), case)
    weighted = case.fit(data, **{option: "w"}).predict()
    assert abs(weighted - usual(case.name).predict()).max() > 1e-3
    assert_array_equal(case.fit(data, **{option: data["w"].to_numpy()}).predict(), weighted)
    with pytest.raises(rg.RegressaError, match=option):
        case.fit(data, **{option: "w - 2"})


@cases(lambda case: case.takes("freq_weights") and not case.draws_rows)
def test_a_frequency_stands_for_repeated_rows(case):
    data = table()
    fit, repeated = case.fit(data, freq_weights="w"), case.fit(data[np.repeat(np.arange(ROWS), data["w"])])
    assert fit.nobs == repeated.nobs
    assert_close(fit.predict(data), repeated.predict(data), case)
    if hasattr(fit, "se"):
        assert_close(np.asarray(fit.se), np.asarray(repeated.se), case)


@cases()
def test_an_offset_is_honoured_or_refused(case):
    data, formula = table().with_columns(y=pl.col("y") + pl.col("z")), f"{case.formula} + offset(z)"
    expected = usual(case.name).predict(table()).T + data["z"].to_numpy()
    if case.takes("offset") or case.takes("lower"):  # in a curve, offset(z) is plain arithmetic
        assert_close(case.model(formula, data).predict(data), expected, case)
    else:
        with pytest.raises(rg.FormulaError, match="offset" if case.response else "columns"):
            case.model(formula, data)
    if not case.takes("offset"):
        with pytest.raises((TypeError, rg.RegressaError), match="offset"):
            usual(case.name).predict(data, offset="z")
        return
    fit = case.fit(data, offset=data["z"].to_numpy())
    assert_close(fit.predict(data, offset="z"), expected, case)
    with pytest.raises(rg.RegressaError, match="offset"):
        fit.predict(data[:5])
