"""Every kind of data gives the same numbers, and what cannot be used is refused by name."""

import datetime as dt
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regressa as rg

ROWS = 24
Y = np.random.default_rng(0).normal(size=ROWS)
WHOLE = [(7 * row) % 11 for row in range(ROWS)]
HOLED = [None, *WHOLE[1:]]
WORDS = [None, *(["b", "A", "c"] * 8)[1:]]
FLAGS = [None if value is None else value > 4 for value in HOLED]


def each(function, values=HOLED):
    return [None if value is None else function(value) for value in values]


DAYS = each(lambda value: dt.date(1970, 1, 1) + dt.timedelta(value))
MOMENTS = each(lambda value: dt.datetime(1970, 1, 1, 0, 0, value))
SPANS = each(lambda value: dt.timedelta(seconds=value))
CLOCKS = each(lambda value: dt.time(0, 0, value))


def framed(x):
    """The column in a frame of its own library."""
    if isinstance(x, pd.Series):
        return pd.DataFrame({"y": Y, "x": x})
    if isinstance(x, pl.Series):
        return pl.DataFrame({"y": Y}).with_columns(x=x)
    return pa.table({"y": Y, "x": x}) if isinstance(x, pa.Array | pa.ChunkedArray) else {"y": Y, "x": x}


def named(column):
    return f"{type(column).__module__.split('.')[0]}-{getattr(column, 'dtype', getattr(column, 'type', ''))}"


def chunked(series):
    return pl.concat([series[:0], *(series[row : row + 5] for row in range(0, ROWS, 5))], rechunk=False)


def line(x):
    x = np.array(x, float)
    kept = ~np.isnan(x)
    slope, intercept = np.polyfit(x[kept], Y[kept], 1)
    return [intercept, slope], intercept + slope * x


def means(labels):
    return [np.nan if label is None else Y[[other == label for other in labels]].mean() for label in labels]


def check(x, fitted):
    fit = rg.lm("y ~ x", framed(x))
    for result in (fit.predict(), fit.predict(framed(x)), fit.augment()["fitted"], fit.augment(framed(x))["fitted"]):
        assert_allclose(np.asarray(result), fitted, atol=1e-10)
    assert fit.score(framed(x))["mse"] == pytest.approx(np.nanmean((Y - fitted) ** 2))
    return fit


NUMBERS = [
    HOLED,
    tuple(each(Decimal)),
    SPANS,
    CLOCKS,
    DAYS,
    MOMENTS,
    each(np.datetime64, DAYS),
    each(lambda value: np.timedelta64(1000 * value, "ms")),
    [pd.NA, *WHOLE[1:]],
    [pd.NaT, *each(pd.Timestamp, MOMENTS)[1:]],
    *(np.array(HOLED, kind) for kind in (object, "f2", "f4", ">f8", np.longdouble)),
    np.repeat(np.array(HOLED, float), 3)[::3],
    np.array(HOLED, float)[:, None],
    np.ma.masked_array(WHOLE, np.arange(ROWS) == 0),
    np.array(DAYS, "M8[D]"),
    np.array(MOMENTS, "M8[ns]"),
    np.array(SPANS, "m8[ms]"),
    *(pd.Series(HOLED, dtype=kind) for kind in ("f8", "f4", "Int8", "UInt64", "Float32", "int64[pyarrow]", object)),
    pd.Series(HOLED, dtype="Sparse[float]"),
    *map(pd.Series, (each(Decimal), DAYS, MOMENTS, SPANS, CLOCKS)),
    pd.Series(MOMENTS).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    pd.Series(MOMENTS, dtype="timestamp[us][pyarrow]"),
    *(pl.Series(HOLED).cast(kind) for kind in (pl.Int8, pl.UInt64, pl.Int128, pl.UInt128, pl.Float16, pl.Float32)),
    pl.Series(HOLED).cast(pl.Decimal(10, 2)),
    pl.Series(np.array(HOLED, float)),
    chunked(pl.Series(HOLED)),
    *map(pl.Series, (DAYS, MOMENTS, SPANS, CLOCKS)),
    pl.Series(MOMENTS).dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo"),
    *map(pa.array, (HOLED, each(Decimal), DAYS, MOMENTS, SPANS, CLOCKS)),
    pa.array(HOLED, "float32").cast("float16"),
    pa.array(DAYS, pa.date64()),
    pa.array(MOMENTS, pa.timestamp("s", "Asia/Tokyo")),
    pa.chunked_array([[], HOLED[:5], HOLED[5:]], pa.uint16()),
    pa.array([dt.date(2000, 1, 1), *DAYS])[1:],
]


@pytest.mark.parametrize("x", NUMBERS, ids=named)
def test_numbers_days_and_seconds(x):
    coefficients, fitted = line(HOLED)
    fit = check(x, fitted)
    assert_allclose(np.asarray(fit.coef), coefficients)
    assert fit.nobs == ROWS - 1


SORTED = [
    WORDS,
    [np.nan, *WORDS[1:]],
    np.array(WORDS, object),
    np.array(WORDS, np.dtypes.StringDType(na_object=None)),
    *(pd.Series(WORDS, dtype=kind) for kind in (object, "str", "string[python]", pd.ArrowDtype(pa.string()))),
    pl.Series(WORDS),
    chunked(pl.Series(WORDS)),
    pl.Series(WORDS, dtype=pl.Categorical),
    *(pa.array(WORDS, kind) for kind in (pa.string(), pa.large_string(), pa.string_view())),
    pa.chunked_array([pa.array(WORDS[:2]).dictionary_encode(), pa.array(WORDS[2:]).dictionary_encode()]),
    pa.array(WORDS).dictionary_encode(null_encoding="encode"),
]
ORDERED = pd.Categorical(WORDS, ["unused", "c", "A", "b"], ordered=True)
DECLARED = [ORDERED, pd.Series(ORDERED), pa.array(ORDERED), pl.Series(WORDS, dtype=pl.Enum(ORDERED.categories))]


@pytest.mark.parametrize("x", SORTED, ids=named)
def test_text_sorts_ignoring_case(x):
    assert list(check(x, means(WORDS)).coef) == ["(Intercept)", "xb", "xc"]


@pytest.mark.parametrize("x", DECLARED, ids=named)
def test_a_declared_order_stands(x):
    assert list(check(x, means(WORDS)).coef) == ["(Intercept)", "xA", "xb"]


@pytest.mark.parametrize(
    "x",
    [FLAGS, pl.Series(FLAGS), pa.array(FLAGS), *(pd.Series(FLAGS, dtype=k) for k in ("boolean", "category", object))],
    ids=named,
)
def test_booleans(x):
    fit = check(x, means(FLAGS))
    assert list(fit.coef) == ["(Intercept)", "xTRUE"]
    assert_allclose(fit.predict({"x": FLAGS}), means(FLAGS))


@pytest.mark.parametrize(
    ("x", "term"),
    [
        (pd.Series(each(lambda flag: 10 if flag else 9, FLAGS), dtype="category"), "x10"),
        (pa.array(each(lambda flag: 10 if flag else 9, FLAGS)).dictionary_encode(), None),
        (pd.cut(pd.Series(HOLED), [-1, 4, 10]), "x(4, 10]"),
        (pd.cut(pd.Series(HOLED), [-1.0, 4.0, 10.0]).astype("interval"), "x(4.0, 10.0]"),
        (pd.Series(each(lambda flag: f"2020-0{1 + flag}", FLAGS), dtype="period[M]"), "x2020-02"),
    ],
)
def test_other_factors(x, term):
    fit = check(x, means(FLAGS))
    assert term is None or list(fit.coef)[1] == term


@pytest.mark.parametrize("kind", ["U", "S"])
def test_fixed_width_text(kind):
    check(np.array(["b", *WORDS[1:]], kind), means(["b", *WORDS[1:]]))


IDS = each(lambda value: 2**60 + value % 3)


@pytest.mark.parametrize(
    "x",
    [IDS, pd.Series(IDS, dtype="Int64"), pl.Series(IDS), pl.Series(IDS, dtype=pl.Int128), pa.array(IDS)],
    ids=named,
)
def test_identifiers_too_large_for_floats_stay_apart(x):
    fit = rg.lm("y ~ factor(x)", framed(x))
    assert list(fit.coef)[1:] == [f"factor(x){2**60 + 1}", f"factor(x){2**60 + 2}"]
    assert_allclose(fit.predict(pl.LazyFrame({"x": IDS})), means(IDS))


def test_integers_do_not_overflow():
    fit = rg.lm("y ~ I(x * x)", framed(np.array(WHOLE) * 10**17))
    assert_allclose(fit.predict(), line(np.square(WHOLE))[1])


COLUMNS = {"y": Y, "x": HOLED, "g": WORDS[::-1], "w": np.arange(1.0, ROWS + 1)}
LIBRARIES = {
    "dict": dict,
    "series": lambda columns: {name: pd.Series(values) for name, values in columns.items()},
    "pandas": pd.DataFrame,
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "arrow": pa.table,
    "batch": pa.record_batch,
    "stream": lambda columns: pa.table(columns).to_reader(5),
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_any_library_fits_and_predicts_for_any_other(library):
    make, formula = LIBRARIES[library], "y ~ poly(w, 2) + x * g"
    plain, fit = rg.lm(formula, COLUMNS), rg.lm(formula, make(COLUMNS))
    fitted = plain.predict()
    assert dict(fit.coef) == dict(plain.coef)
    assert isinstance(fit.tidy(), pd.DataFrame if library in ("pandas", "nullable") else pl.DataFrame)
    shuffled = {"extra": list(range(ROWS)), **dict(reversed(COLUMNS.items()))}
    assert_array_equal(plain.predict(make(shuffled)), fitted)
    assert plain.score(make(shuffled)) == plain.score()
    table = plain.augment(make(shuffled))
    assert list(table.columns) == [*shuffled, "fitted", "residual"]
    assert_array_equal(np.asarray(table["residual"]), Y - fitted)
    for rows in [slice(3, 4)] + [slice(0, 0)] * (library != "stream"):  # an empty stream may be a spent one
        part = {name: values[rows] for name, values in COLUMNS.items()}
        assert_allclose(plain.predict(make(part)), fitted[rows])
        assert len(plain.augment(make(part))) == len(fitted[rows])
    for name in "xgw":
        assert np.isnan(plain.predict(make(COLUMNS | {name: [None] * ROWS}))).all()
    novel = COLUMNS | {"g": ["b", "new"] * 12}
    with pytest.raises(rg.DataError, match="new"):
        plain.predict(make(novel))
    assert np.isnan(plain.predict(make(novel), unseen="nan")).sum() == 13
    with pytest.raises(rg.DataError, match="no rows"):
        rg.lm(formula, make({name: values[:0] for name, values in COLUMNS.items()}))


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("levels", [[1.0, 2.5], [True, False], ["01", "1"], pd.to_datetime(["2020-01", "2020-02"])])
def test_a_fit_to_a_categorical_predicts_for_its_file(levels, ending, tmp_path):
    data, path = framed(pd.Series(list(levels) * 12, dtype="category")), tmp_path / f"data.{ending}"
    getattr(data, f"to_{ending}")(path)
    assert_allclose(rg.lm("y ~ x", data).predict(path), means([0, 1] * 12))


@pytest.mark.parametrize("x", [SPANS, CLOCKS])
def test_seconds_in_a_parquet_file(x, tmp_path):
    framed(pl.Series(x)).write_parquet(tmp_path / "data.parquet")
    assert_allclose(rg.lm("y ~ x", tmp_path / "data.parquet").predict(), line(HOLED)[1])


def test_a_stream_keeps_a_declared_order():
    assert list(rg.lm("y ~ x", framed(pa.array(ORDERED)).to_reader(5)).coef)[1:] == ["xA", "xb"]


@pytest.mark.parametrize("library", ["dict", "pandas", "polars", "lazy", "arrow", "stream"])
@pytest.mark.parametrize("option", ["weights", "freq_weights", "offset"])
def test_per_row_options_as_names_expressions_and_arrays(library, option):
    w, x = COLUMNS["w"], np.array(WHOLE)
    expected = np.polyfit(x, Y - w, 1) if option == "offset" else np.polyfit(x, Y, 1, w=np.sqrt(w))
    for value in ("w", "2 * w / 2", w, w.tolist(), w.astype("i1"), pd.Series(w), pl.Series(w), pa.array(w)):
        fit = rg.lm("y ~ x", LIBRARIES[library](COLUMNS | {"x": WHOLE}), **{option: value})
        assert_allclose(np.asarray(fit.coef), expected[::-1])


@pytest.mark.parametrize("library", ["dict", "pandas", "polars", "lazy", "arrow"])
@pytest.mark.parametrize("name", ["net income", "^a.*$", "*", "größe", "fitted", "self"])
def test_odd_names(library, name):
    table = rg.lm(f"y ~ `{name}`", LIBRARIES[library]({"y": Y, name: WHOLE, "a": Y})).augment()
    assert_allclose(np.asarray(table["fitted.1" if name == "fitted" else "fitted"]), line(WHOLE)[1])


@pytest.mark.parametrize("name", [0, 1.5, ("a", "b"), None, dt.date(2020, 1, 1)])
@pytest.mark.parametrize("make", [dict, pd.DataFrame])
def test_names_that_are_not_text(make, name):
    assert_allclose(np.asarray(rg.lm("y ~ .", make({"y": Y, name: WHOLE})).augment()["fitted"]), line(WHOLE)[1])


@pytest.mark.parametrize(
    "index",
    [[5] * ROWS, pd.date_range("2020", periods=ROWS)[::-1], pd.MultiIndex.from_product([range(12), ["a", "b"]])],
)
def test_tables_keep_a_pandas_index(index):
    data = pd.DataFrame({"y": Y, "x": HOLED}, index=index)
    table = rg.lm("y ~ x", data).augment()
    assert table.index.equals(data.index)
    assert_allclose(table["fitted"], line(HOLED)[1])
    assert list(data.columns) == ["y", "x"]


def test_a_single_value_stands_for_every_row():
    fit = rg.lm("y ~ x", COLUMNS)
    assert_allclose(fit.predict({"x": np.array(7.0)}), line(HOLED)[1][1:2])
    assert_allclose(fit.augment({"x": 7, "note": ["a", np.nan]})["fitted"], line(HOLED)[1][[1, 1]])
    assert fit.augment({"x": 7, "note": ["a", np.nan]})["note"].to_list() == ["a", None]


def test_augment_carries_unused_columns_of_any_kind():
    odd = {"lists": [[1], ["a", None]], "objects": [object(), object()], "wide": np.eye(2), "complex": np.ones(2) * 1j}
    assert rg.lm("y ~ x", COLUMNS).augment({"x": [1, 2], **odd}).shape == (2, 6)
    twice = pa.table([[1, 2], [3, 4], [5, 6]], names=["x", "a", "a"])
    assert rg.lm("y ~ x", COLUMNS).augment(twice).columns == ["x", "a", "a.1", "fitted"]
    with pytest.raises(rg.DataError, match="'short' has 1 values"):
        rg.lm("y ~ x", COLUMNS).augment({"x": [1, 2], "short": [1]})


def test_augment_refuses_a_query_whose_order_varies():
    random = np.random.default_rng(0)
    lazy = pl.LazyFrame(COLUMNS).map_batches(lambda frame: frame[random.permutation(ROWS)])
    with pytest.raises(rg.DataError, match="another order"):
        rg.lm("y ~ x", COLUMNS).augment(lazy)


@pytest.mark.parametrize(
    "x",
    [
        ["a", *WHOLE[1:]],
        pd.Series(["a", *WHOLE[1:]]),
        [[1]] * ROWS,
        [10**400] * ROWS,
        WHOLE[1:],
        set(WHOLE),
        iter(WHOLE),
        np.ones((ROWS, 2)),
        np.ones(ROWS) * 1j,
        np.ones(ROWS, "m8[M]"),
        np.array([b"\xff"] * ROWS),
        pd.Series(np.ones(ROWS) * 1j),
        pd.Series([{}] * ROWS),
        pl.Series([[1]] * ROWS),
        pl.Series([{"a": 1}] * ROWS),
        pl.Series([b"a"] * ROWS),
        pl.Series([object()] * ROWS, dtype=pl.Object),
        pa.array([[1]] * ROWS),
    ],
    ids=named,
)
def test_a_column_that_cannot_be_used_is_named(x):
    with pytest.raises(rg.DataError, match="'x'"):
        rg.lm("y ~ x", framed(x))


def broken_stream():
    yield pa.record_batch(COLUMNS)
    raise RuntimeError("the source failed")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "NoneType"),
        (np.eye(2), "ndarray"),
        (pd.Series(Y), "Series"),
        (pa.chunked_array([Y]), "ChunkedArray"),
        ("~nobody-at-all/data.csv", "does not exist"),
        ({}, "no column"),
        (pl.DataFrame(), "no column"),
        (pd.DataFrame(np.eye(3), columns=["y", "x", "x"]), "more than one column named 'x'"),
        ({"y": pd.Series(Y), "x": pd.Series(Y)[::-1]}, "index"),
        (pl.LazyFrame(COLUMNS).with_columns(x=pl.col("g").cast(pl.Int8)), "cannot be read"),
        (pa.RecordBatchReader.from_batches(pa.table(COLUMNS).schema, broken_stream()), "the source failed"),
    ],
)
def test_data_that_cannot_be_used(data, cause):
    with pytest.raises(rg.DataError, match=cause):
        rg.lm("y ~ x", data)


@pytest.mark.parametrize(
    "weights", [[1, 2], ["a"] * ROWS, "g", "nothing", np.ones((ROWS, 2)), {"a": 1}, len, -1, pd.Series(Y**2)[::-1]]
)
def test_weights_that_cannot_be_used(weights):
    with pytest.raises(rg.RegressaError, match=r"weights|nothing"):
        rg.lm("y ~ x", pd.DataFrame(COLUMNS), weights=weights)


@pytest.mark.parametrize("library", ["dict", "pandas", "nullable", "polars", "arrow"])
def test_a_large_fit_copies_no_column(library):
    rows, random = 1_000_000, np.random.default_rng(0)
    columns = {f"x{k}": random.normal(size=rows) for k in range(6)}
    columns |= {f"t{k}": random.integers(0, 10**9, rows).astype("M8[ms]") for k in range(4)}
    columns |= {f"i{k}": random.integers(0, 9, rows) for k in range(4)}
    size = sum(values.nbytes for values in columns.values())
    data = LIBRARIES[library](columns)
    rg.lm("x0 ~ .", {name: values[:200_000] for name, values in columns.items()})  # loads the kernels
    tracemalloc.start()
    try:
        with rg.options(threads=2):
            rg.lm("x0 ~ .", data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < size / 2
