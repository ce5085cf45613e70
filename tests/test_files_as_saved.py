"""Files as people save them give the clean file's result, and outputs harm nothing."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import random
import zipfile
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter

import regressa as rg
from regressa.cli import main
from regressa.data.files import csv_text, write_chunks

NAMES = ["price", "area", "city", "sold", "garden"]
EFFECTS = {"Oslo": 0, "São Paulo": 250.25, "Zürich": -100.5}
FORMULA = "price ~ area + city + sold + garden"


def _row(k):
    area, city, days, garden = 900 + k * k * 37 % 2000, [*EFFECTS][k % 3], k**3 * 11 % 300, k % 4 == 1
    price = 1000 + 1.5 * area + EFFECTS[city] + 2 * days + 40 * garden
    return [price, area, city, date(2024, 1, 13) + timedelta(days), garden]


ROWS = [_row(k) for k in range(14)]
PRICES, SLOPES = [row[0] for row in ROWS], [1.5, 250.25, -100.5, 2, 40]
CLEAN = pl.DataFrame(ROWS, NAMES, orient="row")
TEXT = CLEAN.write_csv().encode()


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def fit():
    return rg.lm(FORMULA, CLEAN)


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


PACKERS = {
    "": bytes,
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zip": lambda text: zipped({"d/": "", "d/a.csv": text, "__MACOSX/d/._a.csv": "\0", "README.txt": "Hello"}),
}


def workbook(path, sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return path


def messy(seed):
    """The table with many habits at once."""
    pick = random.Random(seed).choice
    separator, pad = pick(",;\t|"), pick(["", " "])
    group, mark = pick([("", "."), (",", "."), ("", ","), (".", ","), ("\u00a0", ","), ("'", ".")])
    day = pick(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y"])
    marks, truth = str.maketrans({",": group, ".": mark}), pick([str, str.upper, str.lower])
    rows = [
        [f"{price:,.2f}".translate(marks), f"{area:,}".translate(marks), city + pad, f"{sold:{day}}", truth(str(has))]
        for price, area, city, sold, has in ROWS
    ]
    rows[5:5] = pick([[], [[]], [[""] * 5]])
    title = pick([[], [["Sales, 2024"], []], [["Sales", "", "", "", ""]], [["Exported", "2024-12-01"], [""] * 5]])
    rows = [*title, [pad + name + pad for name in NAMES], *rows, *pick([[], [[], []], [[""] * 5] * 2])]
    if seed % 6 == 5:
        return workbook("messy.xlsx", {"Notes": [["Prices in francs"]], "Sales": rows})
    text, ending = io.StringIO(), [*PACKERS][seed % 6]
    quoting, end = pick([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]), pick(["\n", "\r\n", "\r"])
    csv.writer(text, delimiter=separator, lineterminator=end, quoting=quoting).writerows(rows)
    Path("messy.csv" + ending).write_bytes(PACKERS[ending](text.getvalue().encode(pick(["utf-8", "utf-8-sig"]))))
    return "messy.csv" + ending


@pytest.mark.parametrize("seed", range(30))
def test_habits_in_combination(fit, seed):
    path = messy(seed)
    own = rg.lm(FORMULA, path)
    assert np.asarray(own.coef)[1:] == pytest.approx(SLOPES)
    assert own.predict(CLEAN) == pytest.approx(PRICES)
    assert fit.predict(path) == pytest.approx(PRICES)
    fit.predict_to(path, "out.csv")
    assert fit.predict("out.csv") == pytest.approx(PRICES)


def test_every_command_reads_them(capsys):
    def run(*words):
        assert main(words) == 0
        return capsys.readouterr().out

    run("fit", messy(3), FORMULA, "--save", "a.model")
    assert pl.read_csv(run("predict", "a.model", messy(4)).encode())["estimate"].to_list() == pytest.approx(PRICES)
    assert json.loads(run("score", "a.model", messy(5), "--json"))["rmse"] < 1e-6
    CLEAN.write_csv("clean.csv")
    assert run("compare", messy(2), "price ~ area", "price ~ sold") == run(
        "compare", "clean.csv", "price ~ area", "price ~ sold"
    )


@pytest.mark.parametrize("ending", [".bz2", ".xz", ".zip"])
def test_packed_files_stream_and_show_damage(fit, ending):
    Path("a.csv" + ending).write_bytes(content := PACKERS[ending](TEXT + TEXT.partition(b"\n")[2] * 200))
    with rg.options(memory=2**20):
        assert fit.predict(".") == pytest.approx(PRICES * 201)
    Path("a.csv" + ending).write_bytes(content[:-30])
    with pytest.raises(rg.DataError, match="damaged"):
        fit.predict("a.csv" + ending)


def test_an_archive_must_hold_one_table(fit):
    Path("two.zip").write_bytes(zipped({"a.csv": TEXT, "b.csv": TEXT}))
    with pytest.raises(rg.DataError, match=r"a\.csv, b\.csv.*Unpack"):
        fit.predict("two.zip")


def test_a_folder_counts_no_row_twice(fit):
    Path("a.csv").write_bytes(TEXT)
    Path("backup.zip").write_bytes(zipped({"a.csv": TEXT}))
    assert fit.predict(".") == pytest.approx(PRICES)
    Path("a.csv.gz").write_bytes(gzip.compress(TEXT))
    with pytest.raises(rg.DataError, match="count twice"):
        fit.predict(".")


def test_stacked_headers_may_differ_in_case():
    CLEAN[:7].write_csv("a.csv")
    CLEAN[7:].rename(str.upper).write_csv("b.csv")
    assert np.asarray(rg.lm(FORMULA, "*.csv").coef)[1:] == pytest.approx(SLOPES)


def test_only_sheets_of_notes_are_passed_over(fit):
    notes = [["Column", "Meaning"], ["price", "in francs"], ["Exported", "2024-12-01"]]
    assert fit.predict(workbook("a.xlsx", {"Notes": notes, "Sales": [NAMES, *ROWS]})) == pytest.approx(PRICES)
    for rows in (ROWS[:3], ROWS[:1], []):
        with pytest.raises(rg.DataError, match=r'several sheets.*sheet="Sales"'):
            fit.predict(workbook("b.xlsx", {"Late": [NAMES, *rows], "Sales": [NAMES, *ROWS]}))


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet"])
def test_serial_dates_need_the_option(fit, name):
    serials = [(row[3] - date(1899, 12, 30)).days for row in ROWS]
    write_chunks([CLEAN.with_columns(sold=pl.Series(serials))], name)
    with pytest.raises(rg.DataError, match=r"'45304' in row 1.*--date-format excel"):
        fit.predict(name)
    assert fit.predict(rg.File(name, date_format="excel")) == pytest.approx(PRICES)


def test_serial_times_among_written_ones():
    hours = rg.lm("y ~ at", {"y": [0, 1, 2], "at": [datetime(2024, 1, 31, hour) for hour in range(3)]})
    Path("a.csv").write_text("id;at\n1;45322,41666667\n2;31.01.2024 03:00\n3;\n4;45323\n")
    found = hours.predict(rg.File("a.csv", date_format="excel"))
    assert found == pytest.approx([10, 3, np.nan, 24], nan_ok=True)


@pytest.mark.parametrize(
    ("learnt", "cells", "expected"),
    [
        ([0, 1], ["5,-", "1.200,\u2013 €", "6,50", "7-"], [5, 1200, 6.5, -7]),
        ([0, 1], ["CHF 5.--", "6.50"], [5, 6.5]),
        ([0, 1], ["\u200e5", "\ufeff6", "7 \u200b"], [5, 6, 7]),
        ([0, 1], ["TRUE", "false"], [1, 0]),
        ([False, True], ["1", "0", "true"], [1, 0, 1]),
        (["a", "b"], ["b\u200b", "a"], [1, 0]),
        ([date(2024, 1, 1), date(2024, 1, 2)], ["20240105", "2024年1月6日", "2024년 1월 7일"], [4, 5, 6]),
    ],
)
def test_cells_for_a_model(learnt, cells, expected):
    model = rg.lm("y ~ x", {"y": [0, 1] * 2, "x": learnt * 2})
    Path("a.csv").write_text("id;x\n" + "".join(f"a;{cell}\n" for cell in cells), encoding="utf-8")
    assert model.predict("a.csv") == pytest.approx(expected, abs=1e-6)


def test_totals_without_a_label():
    Path("a.csv").write_text("g,y,x\na,1,1\nb,2,2\nc,4,3\n,7,6\n")
    with pytest.raises(rg.DataError, match=r"Row 4.*no label"):
        rg.lm("y ~ x", "a.csv")
    Path("a.csv").write_text("g,y,x\na,1,1\nb,2,2\nc,4,3\nd,7,6\n")
    assert rg.lm("y ~ x", "a.csv").nobs == 4


def test_dressed_numbers_are_no_formulas():
    cells = ["-1 234,5", "-$5.00", "-3,50 €", "-1+1", "-$A$1", "+1 2 x"]
    written = [row[0] for row in csv.reader(io.StringIO(csv_text(pl.DataFrame({"@x": cells}))))]
    assert written == ["'@x", *cells[:3], *("'" + cell for cell in cells[3:])]


@pytest.mark.parametrize("target", ["d/a.csv", "d/../d/a.csv", "soft.csv", "hard.csv", "e/a.csv"])
@pytest.mark.parametrize("data", ["d/*.csv", "d", "soft.csv"])
def test_no_spelling_of_a_path_overwrites_the_data(fit, data, target):
    Path("d").mkdir()
    Path("d/a.csv").write_bytes(TEXT)
    os.symlink("d/a.csv", "soft.csv")
    os.link("d/a.csv", "hard.csv")
    os.symlink("d", "e")
    own = rg.lm(FORMULA, data)
    for write in (own.save, own.report, lambda path: own.predict_to(CLEAN, path), lambda p: fit.predict_to(data, p)):
        with pytest.raises(rg.OutputError, match="another file"):
            write(target)
    with pytest.raises(rg.OutputError, match="another file"):
        fit.report(target, data=data)
    assert Path(target).read_bytes() == TEXT


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.xlsx"])
def test_an_interrupted_output_leaves_the_old_file(name):
    def chunks():
        yield from [CLEAN] * 3
        raise KeyboardInterrupt

    Path(name).write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_chunks(chunks(), name)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {name: "old"}


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.xlsx"])
def test_a_full_disk_leaves_the_old_file(name, count):
    resource = pytest.importorskip("resource")
    frame = pl.DataFrame({"x": np.random.default_rng(0).random(2000)})
    Path(name).write_text("old")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, usual[1]))
    try:
        with pytest.raises(rg.OutputError, match="too large"):
            write_chunks([frame] * count, name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {name: "old"}
