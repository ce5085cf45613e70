"""What a file's options and its first rows say about the spelling of its cells."""

import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Self

from regressa.data.files.file import File
from regressa.data.files.header import Rows
from regressa.data.runs import Runs
from regressa.errors import DataError


def number_pattern(decimal: str) -> str:
    """A regular expression, for Python and Polars alike, of a number with this decimal mark, grouped or not."""
    group = "[ '’" + ("," if decimal == "." else ".") + "]"  # noqa: RUF001
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+|[1-9][0-9]?(?:,[0-9]{{2}})+,[0-9]{{3}})"
    return f"[-+]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


@dataclass(frozen=True)
class Conventions:
    """The context in which one file's cells are read."""

    path: Path
    file: File
    point_is_decimal: bool | None = True
    """Whether 1.234 is a fraction, in a column that does not show it; None if there is no telling."""
    comma_is_decimal: bool | None = None
    """The same for 1,234."""

    @classmethod
    def of(cls, path: Path, file: File, head: Rows, separator: str | None = None) -> Self:
        """The conventions that the options state, or else that the numbers in the first rows show."""
        if file.decimal:
            return cls(path, file, file.decimal == ".", file.decimal == ",")
        points, commas = _shows(head, ".", ","), _shows(head, ",", ".")
        if points and not commas:
            return cls(path, file, True, False)
        if commas and not points:
            grouped = _shows([[cell for cell in row if "." in cell] for row in head], ",", ".")
            return cls(path, file, False if grouped or separator == ";" else None, True)
        # Semicolons are the separator of the countries that write a decimal comma.
        return cls(path, file, True if points or separator != ";" else None, None)

    def is_formatted_date(self, cell: str) -> bool:
        """Whether `date_format` is given and fits the cell, which may otherwise pass for a number (20240131)."""
        if (pattern := self.file.date_pattern) is None:
            return False
        try:
            return datetime.strptime(cell, pattern).strftime(pattern) == cell
        except ValueError:
            return False

    def refusal(self, cells: Runs, row: int, fault: str) -> DataError:
        """An error about the cell at index `row`. `fault` continues the sentence."""
        cell = cells[row]
        shown = cell if len(cell) <= 60 else cell[:60] + "..."
        return DataError(f"Column '{cells.name}' of '{self.path}' has {shown!r} in row {row + 1:,}, {fault}")


def _shows(head: Rows, decimal: str, other: str) -> bool:
    """Whether some cell is a number only if `decimal` is the decimal mark."""
    return any(
        re.fullmatch(number_pattern(decimal), cell) and not re.fullmatch(number_pattern(other), cell)
        for row in head
        for cell in row
        if decimal in cell
    )
