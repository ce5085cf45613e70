"""From a path, a glob or a folder to the files that it stands for, and their formats."""

import glob
import os
from pathlib import Path
from typing import Literal

from regressa.data.files.file import File
from regressa.errors import DataError

Format = Literal["text", "parquet", "workbook"]
Stamps = dict[Path, tuple[int, ...]]

_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".gz", ".zst"), "text"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "workbook"),
}
# Hidden files, Spark's markers and Excel's lock files lie beside tables without being tables.
_BYSTANDERS = (".", "_", "~$")


def format_of(path: Path) -> Format:
    """The format that a file's ending declares; text if it declares none."""
    return _FORMATS.get(path.suffix.lower(), "text")


def file_paths(file: File) -> list[Path]:
    """The absolute paths of the files that `file` stands for, in order of name."""
    given = os.path.expanduser(file.path)
    path = Path(given).absolute()
    try:
        if path.is_file():
            return [path]
        if path.is_dir():
            found = [entry for entry in path.iterdir() if _is_table(entry)]
            fault = f"The folder '{given}' holds no CSV, TSV, Parquet or xlsx file."
        elif path.exists():
            found, fault = [], f"'{given}' is not a regular file. Save its content to a file first."
        elif any(mark in given for mark in "*?["):
            matches = (Path(match).absolute() for match in glob.glob(given, recursive=True))
            found = [match for match in matches if match.is_file() and not match.name.startswith("~$")]
            fault = f"No file matches '{given}'."
        else:
            found, fault = [], f"The file '{given}' does not exist."
    except OSError as error:
        raise DataError(f"Cannot read '{given}': {error.strerror}.") from error
    if not found:
        raise DataError(fault)
    return sorted(found)


def stamps_of(file: File) -> Stamps:
    """The paths that `file` stands for, each with what any change to its content would alter."""
    return {path: _stamp(path) for path in file_paths(file)}


def check_unchanged(stamps: Stamps) -> None:
    for path, stamp in stamps.items():
        if _stamp(path) != stamp:
            raise DataError(f"'{path}' changed while it was in use. Run this again once nothing is writing to it.")


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in _FORMATS and not path.name.startswith(_BYSTANDERS) and path.is_file()
