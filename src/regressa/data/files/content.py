"""The content of a text file: decompressed and decoded."""

import io
from collections.abc import Generator
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import IO, Any, BinaryIO, TextIO

import polars as pl

from regressa.data.files.paths import PACKED, TEXT, is_bystander
from regressa.errors import DataError, listing

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
_DECODED_AT_ONCE = 2**18
_LINES_AT_ONCE = 2**13


def is_plain(path: Path, encoding: str | None) -> bool:
    """Whether the file itself is UTF-8 text, which Polars can map."""
    return encoding is None and path.suffix.lower() not in PACKED


def open_content(path: Path, encoding: str | None) -> BinaryIO:
    """A stream of the file's text as UTF-8."""
    return path.open("rb") if is_plain(path, encoding) else io.BufferedReader(_Joined(_recoded(path, encoding)))


def first_lines(path: Path, encoding: str | None, count: int) -> list[str]:
    """The first `count` lines, with their endings."""
    with _open_text(path, encoding, count) as stream:
        lines = list(islice(stream, count))
    if lines and "\0" in lines[0]:  # UTF-16 without a byte-order mark is valid UTF-8, but is not text.
        raise UnicodeDecodeError(encoding or "utf-8", b"\0", 0, 1, "null character")
    return [lines[0].removeprefix("\ufeff"), *lines[1:]] if lines else []


class _Joined(io.RawIOBase):
    """Blocks of bytes as one stream."""

    def __init__(self, blocks: Generator[bytes, None, None]) -> None:
        self._blocks, self._rest = blocks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(filter(None, self._blocks), b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count

    def close(self) -> None:
        self._blocks.close()
        super().close()


def _recoded(path: Path, encoding: str | None) -> Generator[bytes, None, None]:
    with _open_text(path, encoding) as stream:
        while text := stream.read(_DECODED_AT_ONCE):
            yield text.encode()


def _open_text(path: Path, encoding: str | None, lines: int | None = None) -> TextIO:
    encoding = encoding or "utf-8"
    match path.suffix.lower():
        case ending if ending in _CODECS:
            return import_module(_CODECS[ending]).open(path, "rt", encoding=encoding, newline="")
        case ".zip":
            return io.TextIOWrapper(_only_table(path), encoding=encoding, newline="")
        case ".zst":
            return io.TextIOWrapper(io.BufferedReader(_Joined(_unzstd(path, lines))), encoding="utf-8", newline="")
    return path.open(encoding=encoding, newline="")


def _only_table(path: Path) -> IO[bytes]:
    from zipfile import ZipFile

    with ZipFile(path) as archive:  # an open member outlives this
        names = [each.filename for each in archive.infolist() if not (each.is_dir() or is_bystander(each.filename))]
        texts = [name for name in names if Path(name).suffix.lower() in (*TEXT, ".dat", ".data", "")]
        tables = [name for name in texts if not Path(name).name.lower().startswith(("readme", "licen"))]
        if len(tables) != 1:
            raise DataError(
                f"'{path}' holds {listing(names) or 'nothing'}, not one CSV or TSV file. Unpack it, and give the "
                "file or the folder that is meant."
            )
        return archive.open(tables[0])


def _unzstd(path: Path, lines: int | None) -> Generator[bytes, None, None]:
    # Python has no Zstandard before 3.14, but Polars has, and yields whole lines if nothing splits them.
    scan = pl.scan_csv(
        path, has_header=False, separator="\0", quote_char=None, infer_schema=False, n_rows=lines, glob=False
    )
    for frame in [scan.collect()] if lines else scan.collect_batches(chunk_size=_LINES_AT_ONCE):
        if frame.height:
            yield frame.to_series().fill_null("").str.join("\n").item().encode() + b"\n"
