"""The content of a text file: decompressed and decoded."""

import io
from itertools import islice
from pathlib import Path
from typing import BinaryIO, TextIO

import polars as pl

Content = Path | bytes
"""UTF-8 text: the file itself where it is that already, so that Polars can map it."""


def content_of(path: Path, encoding: str | None) -> Content:
    """The whole file as UTF-8."""
    if encoding is None and path.suffix.lower() not in (".gz", ".zst"):
        return path
    with _open_text(path, encoding) as stream:
        return stream.read().encode()


def first_lines(path: Path, encoding: str | None, count: int) -> list[str]:
    """The first `count` lines, with their endings."""
    with _open_text(path, encoding, count) as stream:
        lines = list(islice(stream, count))
    if lines and "\0" in lines[0]:  # UTF-16 without a byte-order mark is valid UTF-8, but is not text.
        raise UnicodeDecodeError(encoding or "utf-8", b"\0", 0, 1, "null character")
    return [lines[0].removeprefix("\ufeff"), *lines[1:]] if lines else []


def open_content(content: Content) -> BinaryIO:
    """A stream of the content's bytes."""
    return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)


def _open_text(path: Path, encoding: str | None, lines: int | None = None) -> TextIO:
    encoding = encoding or "utf-8"
    match path.suffix.lower():
        case ".gz":
            import gzip

            return gzip.open(path, "rt", encoding=encoding, newline="")
        case ".zst":
            return io.StringIO(_unzstd(path, lines), newline="")
    return path.open(encoding=encoding, newline="")


def _unzstd(path: Path, lines: int | None) -> str:
    # Python has no Zstandard before 3.14, but Polars has, and yields whole lines if nothing splits them.
    scan = pl.scan_csv(
        path, has_header=False, separator="\0", quote_char=None, infer_schema=False, n_rows=lines, glob=False
    )
    return scan.collect().to_series().fill_null("").str.join("\n").item()
