"""Inputs that are too large to load give the same results, and leave nothing behind."""

import errno
import gc
import gzip
import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile
import tracemalloc
from contextlib import suppress
from datetime import date
from io import FileIO
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import regressa as rg
from regressa.data.files.delimited import DelimitedTable
from regressa.data.source import Source
from regressa.data.spill import Spill, narrowed

ROWS = 3000
FORMULA = "y ~ poly(x, 2) + ns(w, df = 3) + g + factor(k) + flag + day"
linux = pytest.mark.skipif(sys.platform != "linux", reason="looks into /proc, or forks")


def small():
    return rg.options(memory="256KB")


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    x = random.normal(size=ROWS)
    return pl.DataFrame(
        {
            "y": random.poisson(np.exp(0.3 * x)),
            "x": x,
            "w": pl.Series(random.integers(0, 1000, ROWS)).scatter([7, 2900], None),
            "g": [*random.choice(["b", "C", "d,\ne"], ROWS - 20).tolist(), *["a"] * 20],
            "k": np.arange(ROWS)[::-1] // 1000,
            "flag": random.random(ROWS) < 0.5,
            "day": pl.Series(random.integers(19_000, 19_100, ROWS)).cast(pl.Date),
            "firm": random.integers(0, 40, ROWS),
        }
    )


@pytest.fixture(autouse=True)
def spills(tmp_path, monkeypatch):
    """Counts the spills that are open."""
    folder = tmp_path / "spills"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.chdir(tmp_path)

    def count():
        found = 0
        for link in Path("/proc/self/fd").iterdir():
            with suppress(OSError):
                found += os.readlink(link).startswith(str(folder))
        return found

    yield count
    assert not list(folder.iterdir())


class Foreign:
    def __init__(self, frame):
        self._reader = frame.to_arrow().to_reader(170)

    def __arrow_c_stream__(self, requested_schema=None):
        return self._reader.__arrow_c_stream__(requested_schema)


def given(frame, form):
    if form in ("lazy", "stream", "foreign"):
        return {"lazy": frame.lazy(), "stream": frame.to_arrow().to_reader(170), "foreign": Foreign(frame)}[form]
    if form == "folder":
        os.makedirs("parts", exist_ok=True)
        frame[:1000].write_parquet("parts/1.parquet", row_group_size=300)
        frame[1000:1001].write_csv("parts/2.csv")
        frame[1001:].select(reversed(frame.columns)).write_csv("parts/3.tsv", separator="\t")
        return "parts"
    path = Path(f"data.{form}")
    if form == "parquet":
        frame.write_parquet(path, row_group_size=700)
        return path
    text = frame.write_csv().encode()
    squeeze = {"csv.gz": gzip.compress, "csv.zst": lambda text: pa.compress(text, "zstd", asbytes=True)}
    path.write_bytes(squeeze.get(form, bytes)(text))
    return path


FORMS = ["csv", "csv.gz", "csv.zst", "parquet", "folder", "lazy", "stream", "foreign"]


@pytest.mark.parametrize("form", FORMS)
def test_a_streamed_fit_has_every_bit_of_a_loaded_one(frame, form):
    loaded = rg.glm(FORMULA, frame, family="poisson")
    for memory in ("128KB", "1MB"):
        with rg.options(memory=memory):
            assert Source(given(frame, form)).read(dict.fromkeys(frame.columns)).spilled
            fit = rg.glm(FORMULA, given(frame, form), family="poisson")
        assert str(fit) == str(loaded)
        assert fit.tidy().equals(loaded.tidy())
        assert_array_equal(fit.residuals(data=frame), loaded.residuals())  # which compares the checksums


@pytest.mark.parametrize("form", ["csv", "parquet", "lazy"])
def test_members_stream_too(frame, form):
    def members(fit):
        tables = fit.tidy(vcov="HC3"), fit.tidy(cluster="firm"), fit.anova(), fit.check(), fit.marginal_effects()
        return [table.write_csv() for table in tables], fit.score()

    expected = members(rg.lm("y ~ x + g + w", frame))
    with small():
        assert members(rg.lm("y ~ x + g + w", given(frame, form))) == expected


def outcome(path, kind):
    try:
        table = Source(path).read({"v": kind})
    except rg.DataError as error:
        return str(error)
    table.survey()
    column = table.columns["v"]
    last = column.values(table.rows - 1, table.rows)[0]
    return column.kind, column.levels[last] if column.levels else last, column.levels, table.checksums, table.missing


@pytest.mark.parametrize(
    ("usual", "last", "kind", "expected"),
    [
        ("7", "2.5", None, 2.5),
        ("7", "70000", None, 70000),
        ("7", "oops", None, "'oops' in row 301, which is not a number"),
        ("007", "x", "labels", "x"),
        ("7", "9007199254740993", "labels", "9007199254740993"),
        ("NA", "b", None, "b"),
        ("b", "7", None, "7"),
        ("b", " b ", None, "b"),
        ("?", "7", None, "'?' in row 1,"),
        ("true", "maybe", None, "maybe"),
        ("true", "FALSE", None, 0),
        ("1,5", "2", None, 2),
        ("1.234", "1,5", None, 1.5),
        ("1,234", "1.5", None, 1.5),
        ("7%", "57%", None, 0.57),
        ("$7", "€7", None, "'€7' in row 301, where other cells are in $"),
        ("7 kg", "7.5 kg", None, "a number with a unit"),
        ("01/02/2024", "31/01/2024", None, (date(2024, 1, 31) - date(1970, 1, 1)).days),
        ("31/01/2024", "01/31/2024", None, "in row 301, with the month first"),
        ("1970-01-02", "1970-01-02 00:01", None, 86460),
        ("1970-01-02", "1970-01-02 00:01", "date", "in row 301, which has a time of day"),
        ("7", '7";"8', None, "Row 301 of"),
    ],
)
@pytest.mark.parametrize("padding", ["", " "])
def test_the_last_cell_counts_as_in_a_loaded_file(usual, last, kind, expected, padding):
    Path("data.csv").write_text("id;v\n" + f'x^;"{usual}"\n' * 300 + f'x^;"{last}"{padding}\n', encoding="utf-8")
    with rg.options(memory="32KB"):
        streamed = outcome("data.csv", kind)
    assert streamed == outcome("data.csv", kind)
    assert expected in streamed if isinstance(streamed, str) else streamed[1] == expected


def test_a_row_of_totals_is_refused():
    Path("data.csv").write_text("id,v\n" + "a,2\n\n" * 900 + "Total,1800\n")
    with rg.options(memory="32KB"):
        assert "Row 901 " in outcome("data.csv", None)


def test_a_stream_keeps_declared_levels_and_huge_integers():
    batches = [
        pa.record_batch(
            {
                "g": pa.DictionaryArray.from_arrays([0, 1, None] * 50, levels, ordered=True),
                "id": [first, None, first + 1] * 50,
            }
        )
        for levels, first in ((["low", "mid"], 1), (["mid", "high"], 2**60))
    ]
    with rg.options(memory="8KB"):
        table = Source(pa.RecordBatchReader.from_batches(batches[0].schema, batches)).read({"g": None, "id": "labels"})
    assert table.spilled
    assert table.columns["g"].levels == ("low", "mid", "high")
    assert table.columns["g"].raw(147, 153).tolist() == [0, 1, -1, 1, 2, -1]
    assert table.columns["id"].levels == ("1", "2", str(2**60), str(2**60 + 1))
    assert table.columns["id"].raw(147, 153).tolist() == [0, -1, 1, 2, -1, 3]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [([1, -128], "i1"), ([1] * 99 + [128], "i2"), ([1.0, 2.0], "i1"), ([-0.0], "f4"), ([np.nan, 0.5], "f4"),
     ([0.1], "f8"), ([2**40], "i8"), ([2**64 - 1], "u8")],
)  # fmt: skip
def test_values_are_spilled_narrow_and_whole(values, dtype):
    piece = Spill("").write(*narrowed([np.array(values)]))
    assert piece.dtype == dtype
    assert piece[:].astype(float).tobytes() == np.array(values, float).tobytes()


def test_no_column_is_held_whole():
    pl.DataFrame({"k": np.arange(4_000_000) % 3 + 0.1}).write_parquet("data.parquet")
    with rg.options(memory="64MB"):
        tracemalloc.start()
        table = Source("data.parquet").read({"k": "text"})
        table.survey()
        sample = table.runs(range(0, 4_000_000, 100_000), 2)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 12e6  # the column has 32e6
    assert sample.columns["k"].raw(0, 4).tolist() == [0, 1, 1, 2]


def test_text_is_parsed_once_until_it_changes(frame, monkeypatch):
    parsed, read = [], DelimitedTable.read
    monkeypatch.setattr(DelimitedTable, "read", lambda *given: parsed.append(list(given[1])) or read(*given))
    with small():
        fit = rg.lm("y ~ x + g + factor(k)", given(frame, "csv"))
        fit.anova(), fit.score(), fit.tidy(cluster="firm"), fit.summary(cluster="firm", checks=True)
        assert parsed[1:] == [[frame.columns.index("firm")]]
        assert pickle.loads(pickle.dumps(fit)).score() == fit.score()
        given(frame.reverse(), "csv")
        with pytest.raises(rg.DataError, match="changed"):
            fit.score()


@pytest.mark.parametrize("memory", ["256KB", "1GB"])
@pytest.mark.parametrize("form", ["stream", "foreign"])
def test_a_spent_stream_is_an_error(frame, form, memory):
    with rg.options(memory=memory):
        fit = rg.lm("y ~ x", stream := given(frame, form))
        with pytest.raises(rg.DataError, match="data="):
            fit.score()
        with pytest.raises(rg.DataError, match="only once"):
            fit.predict(stream)
        assert fit.score(given(frame, form)) == fit.score(frame)


@pytest.mark.parametrize(
    ("odd", "message"),
    [(pl.col("x").alias("z"), r"2\.parquet.* adds 'z'"), (pl.col("x") > 0, r"boolean values in .*2\.parquet")],
)
def test_files_that_disagree_are_named(frame, odd, message):
    frame.write_parquet("1.parquet")
    frame.with_columns(odd).write_parquet("2.parquet")
    with small(), pytest.raises(rg.DataError, match=message):
        rg.lm("y ~ x", "*.parquet")


@pytest.mark.parametrize("moment", ["write", "read_into"])
@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_file_that_changes_is_named(frame, form, moment, monkeypatch):
    path, usual = given(frame, form), getattr(Spill, moment)
    monkeypatch.setattr(Spill, moment, lambda *arguments: os.utime(path, (1, 1)) or usual(*arguments))
    with small(), pytest.raises(rg.DataError, match=f"data.{form}' changed while"):
        rg.lm("y ~ x", path)


@linux
@pytest.mark.parametrize("form", ["csv", "parquet", "lazy"])
@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_full_disk_or_an_interrupt_closes_the_spill(frame, form, failure, spills, monkeypatch):
    class Full(FileIO):
        def write(self, content):
            if self.tell() > 5000:
                raise failure
            return super().write(content[:1000])

    def make(dir, **_):
        return Full(os.open(dir, os.O_TMPFILE | os.O_RDWR), "r+")

    monkeypatch.setattr(tempfile, "TemporaryFile", make)
    with small(), pytest.raises((rg.RegressaError, KeyboardInterrupt)) as caught:
        rg.lm("y ~ x + g", given(frame, form))
    assert spills() == 0
    if isinstance(failure, OSError):
        caught.match(r"(data\.\w+'|LazyFrame) in .*spills': No space left.*TMPDIR")


@linux
@pytest.mark.parametrize("form", ["csv", "parquet", "lazy", "stream"])
def test_the_spill_goes_with_the_fit_at_the_latest(frame, form, spills):
    with small():
        fit = rg.lm("y ~ x + g", given(frame, form))
    gc.collect()
    assert spills() == (form == "csv")
    del fit
    assert spills() == 0


@linux
def test_a_killed_process_leaves_nothing(frame):
    code = (
        "import os, regressa as rg\n"
        "with rg.options(memory='256KB'): fit = rg.lm('y ~ x', 'data.csv')\n"
        "os.kill(os.getpid(), 9)"
    )
    given(frame, "csv")
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9


def in_child(path):
    with small():
        return Source(path).read({"x": None}).spilled, dict(rg.lm("y ~ x + g", path).coef)


@linux
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_streams(frame):
    path = given(frame, "parquet")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(in_child, [path]).get(60) == (True, dict(rg.lm("y ~ x + g", frame).coef))
