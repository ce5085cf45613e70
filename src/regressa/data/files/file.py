"""A file's path together with the options that settle how it is read."""

import os
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NoReturn

from regressa.errors import OptionError

SERIAL_DATES = "excel"

_ALWAYS_MISSING = ("", "NA", "#N/A")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class File:
    """A table on disk, with the options that settle what its content leaves ambiguous.

    Args:
        path: A CSV, TSV, Parquet or xlsx file, or a glob or folder of them, stacked in order of name.
        separator: The character between cells, or "tab" or "space". Detected if left out.
        decimal: The decimal mark, "." or ",". It settles numbers such as 1,234.
        date_format: How dates are written, such as "%d/%m/%Y". It settles dates such as 01/02/2024.
            "excel" reads serial numbers such as 45322 in the columns that a model learnt as dates.
        encoding: The encoding of a text file, such as "cp1252" or "utf-16". UTF-8 if left out.
        sheet: The name of a workbook's sheet, or its position counted from 1.
        skip: The number of lines above the header. Detected if left out.
        missing: Cells that mean a missing value, besides NA, #N/A and empty cells.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    separator: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    skip: int | None = None
    missing: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        self._check_path()
        self._settle_separator()
        self._settle_missing()
        if self.decimal not in (None, ".", ","):
            self._refuse("decimal", '"." or ","')
        if self.date_format not in (None, SERIAL_DATES) and not _is_date_format(self.date_format):
            self._refuse("date_format", 'a strptime pattern such as "%d/%m/%Y" or "%d.%m.%Y %H:%M", or "excel"')
        if self.encoding is not None and not _is_encoding(self.encoding):
            self._refuse("encoding", 'the name of a text encoding, such as "cp1252" or "utf-16"')
        if not (self.sheet is None or isinstance(self.sheet, str) or _is_count(self.sheet, least=1)):
            self._refuse("sheet", "a sheet's name, or its position counted from 1")
        if not (self.skip is None or _is_count(self.skip, least=0)):
            self._refuse("skip", "a whole number of lines, 0 or more")

    @property
    def missing_cells(self) -> list[str]:
        """Every cell that means a missing value."""
        return [*_ALWAYS_MISSING, *(self.missing or ())]

    @property
    def date_pattern(self) -> str | None:
        return None if self.date_format == SERIAL_DATES else self.date_format

    def _check_path(self) -> None:
        text = os.fspath(self.path) if isinstance(self.path, str | os.PathLike) else None
        if not isinstance(text, str) or not text or "\0" in text:
            raise OptionError(f"The path must name a file, a glob or a folder, not {self.path!r}.")
        if re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", text):
            raise OptionError(f"'{text}' is a URL, and only local files are read. Download it and give its path.")

    def _settle_separator(self) -> None:
        if self.separator is None:
            return
        mark = _SEPARATOR_NAMES.get(self.separator, self.separator) if isinstance(self.separator, str) else ""
        if len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"\r\n\0':
            self._refuse("separator", 'one punctuation character such as ";", or "tab" or "space"')
        object.__setattr__(self, "separator", mark)

    def _settle_missing(self) -> None:
        if self.missing is None:
            return
        cells = [self.missing] if isinstance(self.missing, str) else self.missing
        if not isinstance(cells, Sequence | set | frozenset) or not all(isinstance(cell, str) for cell in cells):
            self._refuse("missing", 'a string or a list of strings, such as ["-999", "n/a"]')
        object.__setattr__(self, "missing", tuple(cell.strip() for cell in cells))

    def _refuse(self, name: str, allowed: str) -> NoReturn:
        raise OptionError(f"{name}= ({_flag(name)}) must be {allowed}, not {getattr(self, name)!r}.")


def option(name: str, value: str | int) -> str:
    """An option of `File` as a message shows it: in Python's spelling and the command line's."""
    if isinstance(value, int):
        return f"{name}={value} ({_flag(name)} {value})"
    word = value if re.fullmatch(r"[\w.,/%:-]+", value) else f'"{value}"'
    return f'{name}="{value}" ({_flag(name)}{"=" if value.startswith("-") else " "}{word})'


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _is_count(value: object, least: int) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= least


def _is_date_format(pattern: object) -> bool:
    if not isinstance(pattern, str):
        return False
    directives = set(re.findall(r"%(.?)", pattern))
    whole_clock = bool(directives & set("HI")) == ("M" in directives) and ("I" in directives) == ("p" in directives)
    return directives <= set("YymbBdjaAHIMSfpz%") and bool(directives & set("Yy")) and whole_clock


def _is_encoding(name: str) -> bool:
    try:
        "a".encode(name)
    except (LookupError, TypeError, ValueError):
        return False
    return True
