"""From a path, a glob or a folder to the files that it stands for, and their formats."""

import glob
import os
from pathlib import Path
from typing import Literal

from regressa.data.files.file import File
from regressa.errors import DataError

Format = Literal["text", "parquet", "workbook"]
Stamps = dict[Path, tuple[int, ...]]

TEXT = (".csv", ".tsv", ".tab", ".txt")
PACKED = (".gz", ".zst", ".bz2", ".xz", ".zip")
_FORMATS: dict[str, Format] = {
    **dict.fromkeys((*TEXT, ".gz", ".zst"), "text"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "workbook"),
}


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
    _refuse_packed_copies(found)
    return sorted(found)


def is_bystander(path: str | Path) -> bool:
    """Hidden files, Spark's markers and Excel's lock files lie beside tables without being tables."""
    return Path(path).name.startswith((".", "_", "~$"))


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
    known = path.suffix.lower() in _FORMATS or _unpacked(path).suffix.lower() in TEXT
    return known and not is_bystander(path) and path.is_file()


def _unpacked(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in PACKED else path


def _refuse_packed_copies(paths: list[Path]) -> None:
    first: dict[Path, Path] = {}
    for path in sorted(paths):
        if (other := first.setdefault(_unpacked(path), path)) != path:
            raise DataError(
                f"'{path}' seems to be a packed copy of '{other}', so their rows would count twice. "
                f"Move one away, or give a glob such as '*{other.suffix}'."
            )
