"""Delimited text files: layouts, the types of cells, and refusals."""

import csv
import gzip
import io
import random
from datetime import date, datetime

import polars as pl
import pytest

from regressa.data.files import File, column_names, shelve_columns
from regressa.data.runs import Shelf
from regressa.errors import DataError

CLEAN = {"y": [1.5, 2.25, None], "n": [1, 2, 3], "g": ["a", "b c", "a"]}
TEXT = "y,n,g\n1.5,1,a\n2.25,2,b c\nNA,3,a\n"


@pytest.fixture
def read(tmp_path):
    def read(content, names=None, kinds=None, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        file = File(path, **options)
        return shelve_columns(file, column_names(file) if names is None else names, kinds or {}, Shelf()).frame()

    return read


@pytest.fixture
def column(read):
    def column(cells, kind=None, separator=",", **options):
        text = "".join(f'{row}{separator}"{cell}"\n' for row, cell in enumerate(cells))
        return read(f"id{separator}x\n{text}", ["x"], {"x": kind} if kind else {}, **options)["x"].to_list()

    return column


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT.rstrip(),
        "\ufeff" + TEXT,
        *(TEXT.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n", "\n\n", ",\n", ",,\n", "\n,,\n", "\n  \n")),
        *(TEXT.replace(",", mark) for mark in (";", "\t", "|", " , ", ",\u00a0")),
        TEXT.replace(",", ";").replace(".", ","),
        "sep=;\n" + TEXT.replace(",", ";"),
        *(
            title + TEXT
            for title in ("Sales\n", "Sales,,\n,,\n", "Sales, May\n\n", "# a, b, c\n", "\n\n", '5" pipes\n')
        ),
        "Sales,,\nExported:,today,\n" + TEXT,
        "y,n,g\n1.5,1,a,\n2.25,2,b c,\n,3,a,\n",
        "y,n,g,\n1.5,1,a\n2.25,2,b c,,\n#N/A,3,a\n",
        '"","y","n","g"\n"1",1.5,1,"a"\n"2",2.25,2,"b c"\n"3",NA,3,"a"\n',
        ",y,n,g\n0,1.5,1,a\n1,2.25,2,b c\n2,,3,a\n",
        '"y" , "n" , "g"\n"1.5" , "1" , "a"\n"2.25" , "2" , "b c"\n"" , "3" , "a"\n',
    ],
)
def test_layouts_give_the_clean_result(read, text):
    assert read(text).to_dict(as_series=False) == CLEAN
    assert read(text, []).shape == (3, 0)


def test_write_table_of_r(read):
    text = '"y" "n" "g"\n"1" 1.5 1 "a"\n"2" 2.25 2 "b c"\n"3" NA 3 "a"\n'
    assert read(text, name="data.txt").to_dict(as_series=False) == CLEAN


def test_compressed(read):
    zstd = io.BytesIO()
    pl.DataFrame(CLEAN).write_csv(zstd, compression="zstd")
    assert read(zstd.getvalue(), name="a.csv.zst").to_dict(as_series=False) == CLEAN
    assert read(gzip.compress(TEXT.encode()), name="A.CSV.GZ").to_dict(as_series=False) == CLEAN
    with pytest.raises(DataError, match=r"cut\.csv\.gz.*damaged"):
        read(gzip.compress(TEXT.encode())[:-12], name="cut.csv.gz")


def test_options_override_detection(read):
    assert read("p,q,r\n" + TEXT, skip=1).to_dict(as_series=False) == CLEAN
    assert read(TEXT.replace(",", ":"), separator=":").to_dict(as_series=False) == CLEAN


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("x\n1\n\n3\n\n\n", [1, None, 3]),
        ("x\n\n2\n", [None, 2]),
        ('x\n1\n""\n', [1, None]),
        ("x\n1,5\n2,5\n3\n", [1.5, 2.5, 3]),
        ("x\nLee\nSmith, Jo\nKim\nWu\n", ["Lee", "Smith, Jo", "Kim", "Wu"]),
    ],
)
def test_one_column(read, text, values):
    assert read(text).to_dict(as_series=False) == {"x": values}


def test_names(read):
    assert read("a,,c\n1,2,3\n4,5,6\n").columns == ["a", "column_2", "c"]
    assert read("Title\nname,2020,2021\nu,1,2\nv,3,4\n").columns == ["name", "2020", "2021"]
    assert read("a,a,b\n1,2,3\n", ["b"]).item() == 3
    with pytest.raises(DataError, match=r"more than one column named 'a' \(columns 1, 2\)"):
        read("a,a,b\n1,2,3\n")
    with pytest.raises(DataError, match="Did you mean 'price'"):
        read("price,b\n1,2\n", ["prise"])


def test_quotes(read):
    assert read('a,b\n1,"x, ""y""\nz"\n2,w\n')["b"].to_list() == ['x, "y"\nz', "w"]
    assert read('a,b\n1,5" pipe\n2,hose 6"\n3,w\n')["b"].to_list() == ['5" pipe', 'hose 6"', "w"]


def test_quoted_cells_across_blocks(read):
    generator = random.Random(1)
    cells = ["".join(generator.choices(["a", ",", "\n", '"', "bcdefg" * 5], k=20)).join("xx") for _ in range(9000)]
    text = io.StringIO()
    csv.writer(text).writerows([("n", "note"), *enumerate(cells)])
    assert read(text.getvalue()).to_dict(as_series=False) == {"n": list(range(9000)), "note": cells}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n , \n", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b,c\n1,2,3\n\n4,5\n", "Row 2 .* 2 cells where the header has 3"),
        ("a,b\n" + "1,2\n" * 500 + "1,2,3\n1\n", "Row 501 .* 3 cells"),
        ("a,b\n1,2,5\n3,4,5\n", "Row 1 .* 3 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n', "Row 2 .* quote"),
        ("a,b\né,1\n".encode("cp1252"), "encoding="),
        (("a,b\n" + "x,1\n" * 9000 + "é,1\n").encode("cp1252"), "encoding="),
        ("a,b\n1,2\n".encode("utf-16"), "--encoding utf-16"),
        ("a,b\n1,2\n".encode("utf-16-le"), "--encoding utf-16"),
    ],
    ids=range(11),
)
def test_faulty_files(read, content, message):
    with pytest.raises(DataError, match=message) as refusal:
        read(content, ["a"])
    assert "data.csv" in str(refusal.value)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding(read, encoding):
    assert read("é,b\nü,1\n".encode(encoding), encoding=encoding).row(0, named=True) == {"é": "ü", "b": 1}


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1"] * 300 + ["2.5", "1e+05"], [1] * 300 + [2.5, 1e5]),
        ([""] * 300 + ["2.5"], [None] * 300 + [2.5]),
        (["a"] * 200 + ["1"] * 100, ["a"] * 200 + ["1"] * 100),
        (["1"] * 200 + ["a"] * 300, ["1"] * 200 + ["a"] * 300),
        ([" 1.5 ", "\u00a02\u00a0", "\u22123", " NA "], [1.5, 2, -3, None]),
        (["1,234.5", "1,234", "12"], [1234.5, 1234, 12]),
        (["1.234,5", "1.234", "0,5"], [1234.5, 1234, 0.5]),
        (["1 234,5", "1\u202f000", "1'000"], [1234.5, 1000, 1000]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["$1,200.50", "-$3", "($4.00)", "5"], [1200.5, -3, -4, 5]),
        (["12%", "50.0 %", "0"], [0.12, 0.5, 0]),
        (["1.5", "NaN", "-Inf"], [1.5, None, float("-inf")]),
        (["TRUE", "false", ""], [True, False, None]),
        (["T", "F"], ["T", "F"]),
        (["yes", " no "], ["yes", "no"]),
        (["None", "N/A", "null"], ["None", "N/A", "null"]),
        (["36 months", "60 months"], ["36 months", "60 months"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["18-25", "26-35", "65+"], ["18-25", "26-35", "65+"]),
        (["2024-01-31", ""], [date(2024, 1, 31), None]),
        (["31/01/2024", "1/2/2024"], [date(2024, 1, 31), date(2024, 2, 1)]),
        (["01/31/24", "01/02/24"], [date(2024, 1, 31), date(2024, 1, 2)]),
        (["31.01.2024", "1 Feb 2024", "March 3, 2024"], [date(2024, 1, 31), date(2024, 2, 1), date(2024, 3, 3)]),
        (["2024-01-31 10:30:00", "2024-02-01"], [datetime(2024, 1, 31, 10, 30), datetime(2024, 2, 1)]),
        (["2024-01-31T10:30:00.5+01:00"], [datetime(2024, 1, 31, 9, 30, 0, 500_000)]),
        (["1/31/2024 12:05 AM", "1/2/2024 1:05 PM"], [datetime(2024, 1, 31, 0, 5), datetime(2024, 1, 2, 13, 5)]),
    ],
)
def test_inferred_values(column, cells, values):
    assert column(cells) == values


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1"] * 300 + ["oops"], r"'x' .* 'oops' in row 301, .*missing=\"oops\".*factor\(x\)"),
        (["1.5", "n/a", "n/a", "n/a"], "'n/a' in row 2"),
        (["1,234", "2,345"], r"'1,234' in row 1, which is 1234 .* 1.234 with decimal=\",\" \(--decimal ,\)"),
        (["12%", "0.5"], "'0.5' in row 2"),
        (["$1", "€2"], "one unit"),
        (["72.5 kg", "80 kg"], "without 'kg'"),
        (["01/02/2024", "03/04/2024"], "'01/02/2024' .* date_format=\"%d/%m/%Y\""),
        (["31/01/2024", "01/31/2024"], "one order"),
        (["2024-01-31", "2024-02-01", "2024-02-30"], "'2024-02-30' in row 3, which is not a date"),
    ],
)
def test_refused_cells(column, cells, message):
    with pytest.raises(DataError, match=message):
        column(cells)


def test_options_settle_cells(column):
    assert column(["1,234"], decimal=",") == [1.234]
    assert column(["1,234"], decimal=".") == [1234]
    assert column(["1.234"], decimal=",") == [1234]
    assert column(["01/02/2024"], date_format="%m/%d/%Y") == [date(2024, 1, 2)]
    assert column(["01/02/2024 10:00"], date_format="%d/%m/%Y") == [datetime(2024, 2, 1, 10)]
    assert column(["20240131"], date_format="%Y%m%d") == [date(2024, 1, 31)]
    assert column(["1", "-999.0", "?"], missing=["-999", "?"]) == [1, None, None]


def test_other_columns_show_the_decimal_mark(read):
    assert read("a;b;c\n1.234;0,5;1,234\n").row(0) == (1234, 0.5, 1.234)
    assert read("a;b;c\n1.234;0.5;1,234\n").row(0) == (1.234, 0.5, 1234)
    with pytest.raises(DataError, match="decimal="):
        read("a;b\n1.234;5\n")


def test_a_fault_in_another_column_does_not_matter(read):
    assert read("a,b\n1,1\n2,2\n3,oops\n", ["a"])["a"].to_list() == [1, 2, 3]


@pytest.mark.parametrize(
    ("kind", "cells", "values"),
    [
        ("text", ["01", " 2", "NA"], ["01", "2", None]),
        ("labels", ["1", "2.5"], [1, 2.5]),
        ("labels", ["01", "2", "x"], ["01", "2", "x"]),
        ("labels", ["9007199254740993", "9007199254740992"], [9007199254740993, 9007199254740992]),
        ("labels", ["9" * 25, "9" * 24 + "8"], ["9" * 25, "9" * 24 + "8"]),
        ("labels", ["1,234", "01/02/2024"], ["1,234", "01/02/2024"]),
        ("verbatim", [" 01", "NA", "1,5", ""], [" 01", "NA", "1,5", None]),
        ("timestamp", ["2024-01-31"], [datetime(2024, 1, 31)]),
        ("date", ["2024-01-31 00:00:00"], [date(2024, 1, 31)]),
    ],
)
def test_kinds(column, kind, cells, values):
    assert column(cells, kind) == values


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("number", pl.Float64), ("boolean", pl.Boolean), ("date", pl.Date), ("timestamp", pl.Datetime)],
)
def test_a_kind_is_not_inferred(read, kind, dtype):
    assert read("a,x\n1,\n2,NA\n", kinds={"x": kind})["x"].dtype == dtype
    with pytest.raises(DataError, match="'yes' in row 2"):
        read("a,x\n1,\n2,yes\n", kinds={"x": kind})


def test_a_row_of_totals_is_refused(read):
    with pytest.raises(DataError, match=r"Row 3 .* 'Total' and holds the sum of column 'x'"):
        read("g,x\na,1.5\nb,2\nTotal,3.5\n", ["x"])
    assert read("g,x\na,1\nb,2\nc,3\n").height == read("g,x\na,1\nb,2\nTotal,7\n").height == 3


def test_a_double_spaced_file_keeps_its_header(read):
    assert read("g,x\n\nu,n/a\n\nv,1\n\nw,2\n", ["g"])["g"].to_list() == ["u", "v", "w"]


def test_a_file_that_is_rewritten_or_read_with_other_options_is_laid_out_afresh(read):
    assert read("a,b\n1,2\n3,4\n").columns == ["a", "b"]
    assert read("c;d\n1;2\n3;4\n").columns == ["c", "d"]
    assert read("c;d\n1;2\n3;4\n", skip=1).columns == ["1", "2"]
    assert read("c;d\n1;2\n3;4\n", separator=",").columns == ["c;d"]
