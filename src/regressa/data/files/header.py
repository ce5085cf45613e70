"""Finding the header among the first rows of a text file or a sheet, and naming the columns."""

import re
from collections.abc import Sequence

Rows = Sequence[Sequence[str]]
"""Rows of cells, stripped of padding."""

HEAD_ROWS = 100

_VALUE = re.compile(r"[-+\u2212$€£(]*[.,]?[0-9][-+0-9.,:/eETZ%)$€£'\u2019\s]*")
_SAMPLE_ROWS = 10


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number or a date, rather than a name."""
    return _VALUE.fullmatch(cell) is not None


def find_header(rows: Rows) -> int:
    """The index of the row of names, below any titles and notes. Some row must be filled.

    A title leaves most of the table's columns empty. Among the rows that do not, down to the first that leaves
    none empty, the header is the one with the most words standing over columns of values.
    """
    filled = [index for index, row in enumerate(rows) if any(row)]
    body = [rows[index] for index in filled[len(filled) // 2 :][-_SAMPLE_ROWS:]]
    used = {place for row in body for place, cell in enumerate(row) if cell}
    valued = {place for row in body for place, cell in enumerate(row) if is_value(cell)}
    named = used - {min(used)} or used  # The first column may be row names.

    scores: dict[int, int] = {}
    for index in filled:
        row = rows[index]
        places = {place for place, cell in enumerate(row) if cell}
        complete = named <= places
        if complete or 2 * len(places & used) > len(used):
            scores[index] = sum(not is_value(row[place]) and row[place] != "NA" for place in places & valued)
        set_apart = row[0].startswith("#") or (index + 1 < len(rows) and not any(rows[index + 1]))
        if complete and not (set_apart and scores[index] and _heads_again(rows[index + 1 :], valued)):
            break
    if not scores:
        return filled[0]
    if most := max(scores.values()):
        return max(index for index, score in scores.items() if score == most)
    first = min(scores)
    if first > filled[0] and all(is_value(cell) for cell in rows[first] if cell):
        return filled[filled.index(first) - 1]
    return first


def _heads_again(rows: Rows, valued: set[int]) -> bool:
    """Whether the next filled row has a word directly over every column of values, or is a comment."""
    index = next((index for index, row in enumerate(rows) if any(row)), None)
    if index is None:
        return False
    row, double_spaced = rows[index], not any(map(any, rows[index + 1 : index + 2]))
    words = {place for place, cell in enumerate(row) if cell not in ("", "NA") and not is_value(cell)}
    return (valued <= words and not double_spaced) or row[0].startswith("#")


def holds_values(rows: Rows) -> bool:
    """Whether most cells of some column are numbers or dates, as in a table and unlike in notes."""
    columns = ([cell for cell in column if cell] for column in zip(*rows, strict=True))
    return any(2 * sum(map(is_value, cells)) > len(cells) > 1 for cells in columns)


def name_columns(header: Sequence[str], body: Rows) -> list[str | None]:
    """A name for each cell of the header: None for row names and for unnamed columns that are empty in `body`."""
    names: list[str | None] = []
    first = True
    for place, cell in enumerate(header):
        used = bool(cell) or any(place < len(row) and row[place] for row in body)
        names.append(cell or (f"column_{place + 1}" if used and not first else None))
        first = first and not used
    return names
