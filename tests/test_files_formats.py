"""Paths, options, stacks of files, Parquet, workbooks and writing."""

import subprocess
import sys
from datetime import date, datetime

import polars as pl
import pytest
import xlsxwriter

from regressa.data.files import File, column_names, csv_text, file_paths, shelve_columns, write_table
from regressa.data.runs import Shelf
from regressa.errors import DataError, OptionError, OutputError


def columns_of(file, names, kinds=None):
    return shelve_columns(file, names, kinds or {}, Shelf()).frame()


def read(path, kinds=None, **options):
    file = File(path, **options)
    return columns_of(file, column_names(file), kinds).to_dict(as_series=False)


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return path


def test_importing_does_not_import_polars():
    code = "import sys, regressa.data.files; sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    "options",
    [
        {"separator": ";;"},
        {"decimal": ";"},
        {"date_format": "dd/mm/yyyy"},
        {"encoding": "base64"},
        {"sheet": 0},
        {"skip": -1},
        {"missing": [1]},
    ],
)
def test_bad_options(options):
    with pytest.raises(OptionError, match=f"{next(iter(options))}="):
        File("a.csv", **options)


def test_a_url_is_refused():
    with pytest.raises(OptionError, match="only local files"):
        File("https://example.invalid/a.csv")


def test_paths(tmp_path, monkeypatch):
    for name in ("b.csv", "a1.csv", "a[1].csv", ".hidden.csv", "notes.md"):
        (tmp_path / name).write_text(f"x,name\n1,{name}\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert [path.name for path in file_paths(File("~"))] == ["a1.csv", "a[1].csv", "b.csv"]
    assert read("~/a[1].csv")["name"] == ["a[1].csv"]
    assert read("~/a*.csv")["name"] == ["a1.csv", "a[1].csv"]
    for absent in ("~/c.csv", "~/*.tsv"):
        with pytest.raises(DataError, match=absent[-4:]):
            file_paths(File(absent))


def test_stacking(tmp_path):
    (tmp_path / "1.csv").write_text("x,g,d\n1,,2024-01-31\n")
    (tmp_path / "2.csv").write_text("g;x;d\nu;2,5;2024-01-31 10:00\n")
    (tmp_path / "3.csv").write_text("x,g,d\n")
    assert read(tmp_path) == {"x": [1, 2.5], "g": [None, "u"], "d": [datetime(2024, 1, 31), datetime(2024, 1, 31, 10)]}
    assert columns_of(File(tmp_path), []).height == 2
    (tmp_path / "3.csv").write_text("x,g,d\n1,07,\n")
    assert read(tmp_path, {"g": "labels"})["g"] == [None, "u", "07"]
    with pytest.raises(DataError, match=r"'g' holds text values in .*2\.csv' but number values in .*3\.csv"):
        read(tmp_path)
    (tmp_path / "3.csv").write_text("x,h,d\n1,u,\n")
    with pytest.raises(DataError, match=r"3\.csv.* lacks 'g' and adds 'h'"):
        read(tmp_path)


def test_parquet_keeps_its_types(tmp_path):
    path = tmp_path / "a.PARQUET"
    frame = pl.DataFrame({"g": pl.Series(["b", "a"], dtype=pl.Enum(["b", "a"])), "s": ["01", "NA"], "n": [1, -9]})
    write_table(frame, path)
    assert columns_of(File(path), frame.columns).schema == frame.schema
    assert read(path) == frame.to_dict(as_series=False)
    assert read(path, {"s": "number", "n": "text"}) == {"g": ["b", "a"], "s": [1, None], "n": ["1", "-9"]}
    assert read(path, missing=["-9", "a"]) == {"g": ["b", None], "s": ["01", "NA"], "n": [1, None]}
    assert columns_of(File(path), []).height == 2


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx", "a.csv.zst"])
def test_damaged_files(tmp_path, name):
    (tmp_path / name).write_bytes(b"\x28\xb5\x2f\xfd" + bytes(range(200)))
    with pytest.raises(DataError, match=name):
        read(tmp_path / name)


def test_sheet_cells(tmp_path):
    rows = [
        [],
        ["Title"],
        [" x ", "mixed", "day", "flag", "code"],
        [1.234567890123e-12, 1.234, date(2024, 2, 1), True, "01"],
        [],
        ["NA", "2,5", "31/01/2024", False, "x"],
        [3, " 7 ", None, None, "y"],
    ]
    path = workbook(tmp_path / "a.xlsx", data=rows, empty=[])
    expected = {
        "x": [1.234567890123e-12, None, 3],
        "mixed": [1.234, 2.5, 7],
        "day": [date(2024, 2, 1), date(2024, 1, 31), None],
        "flag": [True, False, None],
        "code": ["01", "x", "y"],
    }
    assert read(path) == read(path, skip=2) == read(path, decimal=",") == expected
    assert columns_of(File(path), []).height == 3


def test_a_word_among_a_sheets_numbers(tmp_path):
    with pytest.raises(DataError, match="'None' in row 3"):
        read(workbook(tmp_path / "a.xlsx", data=[["x"], [1], [2], ["None"]]))


def test_verbatim_sheet_keeps_native_types(tmp_path):
    rows = [["n", "d", "code", "mixed"], [1.234, date(2024, 2, 1), "01", 1.234], [2, None, "02", "x"]]
    assert read(workbook(tmp_path / "a.xlsx", data=rows), dict.fromkeys(rows[0], "verbatim")) == {
        "n": [1.234, 2],
        "d": [date(2024, 2, 1), None],
        "code": ["01", "02"],
        "mixed": ["1.234", "x"],
    }


def test_choosing_a_sheet(tmp_path):
    path = workbook(tmp_path / "a.xlsx", one=[["x"], [1]], two=[["x"], [2]])
    assert read(path, sheet="two") == read(path, sheet=2) == read(path, sheet="2") == {"x": [2]}
    with pytest.raises(DataError, match=r"one, two.*--sheet one"):
        read(path)
    with pytest.raises(DataError, match=r"no sheet 'three'.*one, two"):
        read(path, sheet="three")


@pytest.mark.parametrize("ending", ["csv", "TSV", "parquet", "xlsx"])
def test_round_trip(tmp_path, ending):
    table = {
        "x": [0.123456789012345, None, float("inf")],
        "id": [2**60 + 1, 2, 3],
        "g": ["a,b", 'c "d"', None],
        "flag": [True, None, False],
        "day": [date(2024, 1, 31), None, date(1850, 1, 1)],
        "time": [datetime(2024, 1, 31, 10, 30), None, datetime(2024, 1, 1)],
    }
    write_table(pl.DataFrame(table), tmp_path / f"a.{ending}")
    assert read(tmp_path / f"a.{ending}") == table


def test_formulas_stay_text(tmp_path):
    frame = pl.DataFrame({"=h": ["=1+1", "-3.5", "@a", "-1+2", "{=1}"], "v": [-1.0, float("nan"), None, 2.0, 3.0]})
    assert csv_text(frame) == "'=h,v\n'=1+1,-1.0\n-3.5,NA\n'@a,NA\n'-1+2,2.0\n{=1},3.0\n"
    write_table(frame, tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx")["=h"] == frame["=h"].to_list()


def test_refused_outputs_leave_nothing(tmp_path):
    with pytest.raises(OutputError, match="1,048,575 rows"):
        write_table(pl.DataFrame({"x": pl.zeros(1_048_576, eager=True)}), tmp_path / "a.xlsx")
    with pytest.raises(OutputError, match=r"\.parquet"):
        write_table(pl.DataFrame({"x": [1]}), tmp_path / "a.json")
    assert not list(tmp_path.iterdir())


def test_a_stored_number_among_labels_keeps_its_spelling(tmp_path):
    assert read(workbook(tmp_path / "a.xlsx", data=[["g"], [2.125], ["x"], ["y"]])) == {"g": ["2.125", "x", "y"]}
