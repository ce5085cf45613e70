"""Checking that every row of a text file has the header's cells.

Polars pads a short row with nulls, and overlooks a long one unless it reads every column. Either would shift
values into the wrong column in silence. So a file is first counted over as bytes, which is cheap. One that is not
plainly regular goes through the csv module, which either tidies it or names the row at fault.
"""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from regressa.arrays import Mask
from regressa.data.files.content import is_plain, open_content
from regressa.data.files.file import option
from regressa.data.files.layout import Layout, split_rows
from regressa.data.spill import chunk_bytes
from regressa.errors import DataError

_BLOCK_BYTES = 1 << 19
_LINES_IN_A_CELL = 1000
_QUOTE, _NEWLINE, _RETURN, _SPACE = b'"\n\r '


@dataclass(frozen=True)
class RegularRows:
    """A chunk of rows of `width` cells each, which Polars can read as they are."""

    content: Path | bytes
    skip_lines: int
    width: int
    filled: Mask
    """For each row, whether it holds data."""
    leading: int = 0
    """The rows before those, which are not the file's."""


class IrregularError(Exception):
    """The rows cannot be read in place, and must be tidied."""


def rows_in_place(path: Path, encoding: str | None, layout: Layout) -> Iterator[RegularRows]:
    """The rows below the header, a chunk at a time. Raises `IrregularError` as soon as they prove not to be regular."""
    width = len(layout.head[0]) if layout.head else 0
    if layout.separator == " " or not layout.preamble[-1].endswith("\n") or width < layout.width:
        raise IrregularError
    if any(layout.head[0][len(layout.names) :]):
        raise IrregularError
    skip_lines, size = sum(line.endswith("\n") for line in layout.preamble), chunk_bytes()
    with open_content(path, encoding) as stream:
        for _ in range(skip_lines):
            stream.readline()
        checked = (_checked(block, layout, width) for block in _blocks(stream, min(size, _BLOCK_BYTES)))
        if is_plain(path, encoding) and path.stat().st_size <= size:
            yield RegularRows(path, skip_lines, width, np.concatenate([filled for _, filled in checked]))
            return
        # Polars gives a meaning to how its input begins: with a blank line, a byte-order mark, or zlib's x^.
        lead = layout.separator.join("0" * width).encode() + b"\n"
        while chunk := list(islice(checked, max(size // _BLOCK_BYTES, 1))):
            content, filled = b"".join([lead, *(block for block, _ in chunk)]), np.concatenate([m for _, m in chunk])
            del chunk
            yield RegularRows(content, 0, width, filled, leading=1)


def _checked(block: bytes, layout: Layout, width: int) -> tuple[bytes, Mask]:
    filled = _filled_rows(block, ord(layout.separator), width)
    if filled is None or (len(layout.names) == 1 and not filled.all()):
        raise IrregularError
    return block, filled


def _blocks(stream: BinaryIO, size: int) -> Iterator[bytes]:
    """Runs of whole rows, each small enough to stay in the cache and ending in a newline."""
    while block := stream.read(size) + stream.readline():
        if b'"' in block and np.count_nonzero(np.frombuffer(block, np.uint8) == _QUOTE) % 2:
            for line in islice(stream, _LINES_IN_A_CELL):
                block += line
                if line.count(b'"') % 2:
                    break
        if not block.isascii():
            block.decode()  # Raises for bad bytes, which Polars notices only in some columns.
        yield block if block.endswith(b"\n") else block + b"\n"


def _filled_rows(block: bytes, separator: int, width: int) -> Mask | None:
    """Which rows hold data; None if one of those has other than `width` cells, or a quote is out of place."""
    codes = np.frombuffer(block, np.uint8)
    separators, newlines = codes == separator, codes == _NEWLINE
    if b'"' in block:
        unquoted = _outside_quotes(codes, separator)
        if unquoted is None:
            return None
        separators &= unquoted
        newlines &= unquoted
    ends = np.flatnonzero(newlines)
    initials = codes[np.concatenate(([0], ends[:-1] + 1))]
    filled = (initials > _QUOTE) & (initials != separator)
    if not filled.all():
        filled = _count_by_row((codes > _SPACE) & (codes != _QUOTE) & ~separators, ends) > 0
    return filled if np.all(_count_by_row(separators, ends)[filled] == width - 1) else None


def _outside_quotes(codes: NDArray[np.uint8], separator: int) -> Mask | None:
    """Which bytes lie outside quotes; None unless every pair of quotes encloses a whole cell."""
    quotes = np.flatnonzero(codes == _QUOTE)
    borders = np.zeros(256, np.bool_)
    borders[[separator, _QUOTE, _NEWLINE, _RETURN]] = True
    # Before the block's first byte, index -1 finds its closing newline.
    if len(quotes) % 2 or not (borders[codes[quotes[::2] - 1]].all() and borders[codes[quotes[1::2] + 1]].all()):
        return None
    outside = np.ones(len(quotes) + 1, np.bool_)
    outside[1::2] = False
    return np.repeat(outside, np.diff(quotes, prepend=0, append=len(codes)))


def _count_by_row(marked: Mask, ends: NDArray[np.intp]) -> NDArray[np.int64]:
    """The number of marked bytes in each row, counted 64 bytes at a time."""
    bits = np.packbits(marked, bitorder="little")
    words = np.concatenate((bits, np.zeros(-len(bits) % 8, np.uint8))).view("<u8")
    through_word = np.cumsum(np.bitwise_count(words), dtype=np.int64)
    beyond_end = np.bitwise_count(words[ends >> 6] >> (ends & 63).astype(np.uint64))
    return np.diff(through_word[ends >> 6] - beyond_end, prepend=0)


def tidied_rows(path: Path, encoding: str | None, layout: Layout) -> Iterator[RegularRows]:
    """The rows below the header, written out again a chunk at a time."""
    rows, width, size = _checked_rows(path, encoding, layout), layout.width, chunk_bytes() // 4
    while True:
        tidy, count, length = io.StringIO(), 0, 0
        # Quoting every cell keeps the missing value of a lone column from being a blank line.
        writer = csv.writer(tidy, delimiter=layout.separator, lineterminator="\n", quoting=csv.QUOTE_ALL)
        for row in rows:
            count, length = count + 1, length + writer.writerow(row[:width])
            if length >= size:
                break
        if not count:
            return
        yield RegularRows(tidy.getvalue().encode(), 0, width, np.ones(count, np.bool_))


def _checked_rows(path: Path, encoding: str | None, layout: Layout) -> Iterator[list[str]]:
    """The rows of data. With one column, a blank line above the last row is a missing value."""
    least, most = layout.width, len(layout.names)
    count = blanks = 0
    with io.TextIOWrapper(open_content(path, encoding), encoding="utf-8", newline="") as stream:
        try:
            for row in split_rows(islice(stream, len(layout.preamble), None), layout.separator, strict=True):
                if not "".join(row).strip() and not (row == [""] and most == 1):
                    blanks += most == 1
                    continue
                yield from [[""]] * blanks
                count, blanks = count + blanks + 1, 0
                if len(row) < least or "".join(row[most:]).strip():
                    raise _ragged(row, count, layout, path)
                yield row
        except csv.Error as error:
            raise DataError(
                f"Row {count + blanks + 1:,} of '{path}' has a quote that does not close at the end of its cell. "
                'Close it, and write a quote inside a quoted cell twice ("").'
            ) from error


def _ragged(row: list[str], number: int, layout: Layout, path: Path) -> DataError:
    text = layout.separator.join(row)
    remedy = "Complete or remove the row." if len(row) < layout.width else "Quote any cell that holds the separator."
    if number == 1:
        remedy += (
            f" If the header was misjudged, give options such as {option('separator', ';')} or {option('skip', 2)}."
        )
    return DataError(
        f"Row {number:,} of '{path}' has {len(row)} cell{'s' * (len(row) != 1)} where the header has "
        f"{layout.width}: {text[:80] + '...' * (len(text) > 80)!r}. {remedy}"
    )
