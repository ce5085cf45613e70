"""The layout of a delimited text file, from its first lines: separator, header, and where the data begin."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from regressa.data.files.content import first_lines
from regressa.data.files.file import File, option
from regressa.data.files.header import HEAD_ROWS, Rows, find_header, is_value, name_columns
from regressa.errors import DataError

if TYPE_CHECKING:
    from _csv import Reader

NO_SEPARATOR = "\x1f"
"""Stands for the separator of a file with one column, whose cells may hold commas."""

# The comma is last because it is the likeliest to appear inside cells, and ties go to the first.
_SEPARATORS = "\t;|,"


@dataclass(frozen=True)
class Layout:
    """How a text file is laid out."""

    separator: str
    names: list[str | None]
    """A name for each position of the header; None where the column is left out."""
    preamble: list[str]
    """The lines above the first row of data."""
    head: Rows
    """The first filled rows of data."""

    @property
    def width(self) -> int:
        """The number of cells that a row needs, in order to reach the last named column."""
        return max((place + 1 for place, name in enumerate(self.names) if name is not None), default=1)


def detect_layout(path: Path, file: File) -> Layout:
    """The layout of one file, by `file`'s options where it gives them."""
    lines = first_lines(path, file.encoding, (file.skip or 0) + HEAD_ROWS)
    return _layout_of(tuple(lines), path, file.skip, file.separator)


@lru_cache(maxsize=1)  # a file is opened for its names, and then again for its columns
def _layout_of(lines: tuple[str, ...], path: Path, skip: int | None, separator: str | None) -> Layout:
    start = skip or 0
    declared = re.match(r'"?sep=(.)"?[,;\s]*$', lines[0], re.IGNORECASE) if lines else None
    start = max(start, 1) if declared else start
    separator = separator or (declared[1] if declared else _detect_separator(lines[start:], path))

    reader = split_rows(lines[start:], separator)
    rows, ends = [], []
    for row in reader:
        rows.append(list(map(str.strip, row)))
        ends.append(start + reader.line_num)
    filled = [index for index, row in enumerate(rows) if any(row)]
    if not filled:
        raise DataError(f"'{path}' is empty" + (f" after {option('skip', skip)}." if skip else "."))

    top = find_header(rows) if skip is None else filled[0]
    below = [index for index in filled if index > top]
    head = [rows[index] for index in below]
    header = ["", *rows[top]] if _has_row_names(rows[top], head, separator) else rows[top]
    last_above = below[0] - 1 if below and len(header) > 1 else top
    return Layout(separator, name_columns(header, head), list(lines[: ends[last_above]]), head)


def split_rows(lines: Iterable[str], separator: str, *, strict: bool = False) -> "Reader":
    """The cells of each row. With `strict`, a quote that is not properly closed raises `csv.Error`."""
    return csv.reader(_trimmed(lines, separator), delimiter=separator, skipinitialspace=True, strict=strict)


def _trimmed(lines: Iterable[str], separator: str) -> Iterable[str]:
    """The lines without the padding that the csv module takes for a cell, or for text after a closing quote."""
    if separator == " ":
        return (line.strip() + "\n" for line in lines)
    padding = re.compile(f'" +(?=[{re.escape(separator)}\r\n]|$)')
    return (padding.sub('"', line) if '" ' in line else line for line in lines)


def _detect_separator(lines: Sequence[str], path: Path) -> str:
    """The separator that splits the most rows into the same number of cells."""
    text = "".join(lines)
    agreeing = {mark: _agreeing_rows(lines, mark) for mark in _SEPARATORS if mark in text}
    if any(agreeing.values()):
        return max(agreeing, key=agreeing.__getitem__)
    # Spaces are too common inside cells to be taken for separators where the ending promises another.
    if not {".csv", ".tsv"} & {ending.lower() for ending in path.suffixes} and _agreeing_rows(lines, " "):
        return " "
    return NO_SEPARATOR


def _agreeing_rows(lines: Sequence[str], separator: str) -> int:
    try:
        rows = list(filter(None, split_rows(lines, separator)))
    except csv.Error:
        return 0
    rows = [row for row in rows if "".join(row).strip()] or rows
    split = [row for row in rows if len(row) > 1]
    if not split:
        return 0
    if len(rows[0]) == 1:  # Either a title, or the header of the only column.
        late = rows[len(rows) // 2 :]
        if 2 * sum(len(row) > 1 for row in late) <= len(late):
            return 0
        if separator in ", " and all(is_value(separator.join(row).strip()) for row in split):
            return 0
    if separator == " " and not any(is_value(cell) for row in split for cell in row):
        return 0
    return max(Counter(map(len, split)).values())


def _has_row_names(header: Sequence[str], head: Rows, separator: str) -> bool:
    """Whether each row starts with a name that has no cell in the header, as R's write.table writes."""
    if not head or any(len(row) != len(header) + 1 for row in head) or not any(row[-1] for row in head):
        return False
    labels = [row[0] for row in head]
    # Between commas, the extra cell is more often half of a number with a decimal comma.
    return separator != "," and len(set(labels)) == len(labels)
