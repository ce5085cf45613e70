"""Reading columns from one file or from a stack of them, whatever the format."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from regressa.data.files.file import File, option
from regressa.data.files.names import FileNames, respellings
from regressa.data.files.paths import check_unchanged, file_paths, format_of, stamps_of
from regressa.data.spill import load_limit
from regressa.errors import DataError, RegressaError, listing, suggestion

if TYPE_CHECKING:
    from regressa.data.files.conventions import Conventions
    from regressa.data.runs import Columns, Shelf


class FileTable(Protocol):
    """One file whose head has been read."""

    path: Path
    names: Sequence[str | None]
    """A name for each position; None where the column is left out."""
    has_text: bool
    """Whether any cell may be text, such as the label of a row of totals."""

    @property
    def conventions(self) -> Conventions: ...

    def read(self, kinds: Mapping[int, str | None], shelf: Shelf) -> Columns:
        """The columns at these positions, each as its kind, or as its cells suggest where that is None."""


def column_names(file: File) -> FileNames:
    """The names of the columns, each once, from the head of the first file."""
    return FileNames(_distinct_names(_open(file_paths(file)[0], file)))


def shelve_columns(file: File, names: Iterable[str], kinds: Mapping[str, str], shelf: Shelf) -> Columns:
    """The named columns of every file that `file` stands for, on a shelf. `kinds` gives a kind to any of them.

    A kind is one of a column's, "labels" for a factor's cells, or "verbatim" for cells as they are written.
    """
    from regressa.data.files.stacking import mixed_labels, stack

    wanted = {name: kinds.get(name) for name in names}
    stamps = stamps_of(file)
    try:
        tables = [_open(path, file) for path in stamps]
        for table in tables:
            _respell(table, wanted if table is tables[0] else _distinct_names(tables[0]))
        _check_same_columns(tables)
        parts = {table.path: _read(table, wanted, shelf) for table in tables}
        if mixed := dict.fromkeys(mixed_labels(parts, wanted), "text"):
            for table in tables:
                parts[table.path].by_name.update(_read(table, mixed, shelf).by_name)
    except DataError:
        check_unchanged(stamps)  # which is then the likelier cause
        raise
    check_unchanged(stamps)
    columns = stack(parts, wanted)
    if not columns.rows:
        raise DataError(f"'{file.path}' has a header but no rows of data.")
    return columns


def shelve_whole(file: File, shelf: Shelf, *, typed: bool) -> Columns:
    """Every column, to be carried to an output: as it is written, or with numbers as numbers. Codes like 007 stay."""
    first = _open(file_paths(file)[0], file)
    names = _distinct_names(first)
    # Beside the output's decimal points, a 1.234 that meant a thousand would be read back as a fraction.
    typed = typed or first.conventions.point_is_decimal is False
    columns = shelve_columns(file, names, dict.fromkeys(names, "verbatim"), shelf)
    texts = [column for column in columns.by_name.values() if typed and str(column.dtype) == "String"]
    if plain := [column.name for column in texts if not column.any(lambda run: run.str.contains(r"^\s*[+0][0-9]"))]:
        with suppress(DataError):  # two columns share a name, and text loses nothing
            columns.by_name.update(shelve_columns(file, plain, dict.fromkeys(plain, "labels"), shelf).by_name)
    return columns


def _open(path: Path, file: File) -> FileTable:
    with _refusing(path):
        if path.stat().st_size == 0:
            raise DataError(f"'{path}' is empty.")
        match format_of(path):
            case "parquet":
                from regressa.data.files.parquet import ParquetTable

                return ParquetTable(path, file)
            case "workbook":
                from regressa.data.files.workbook import SheetTable

                return SheetTable(path, file)
            case "text":
                from regressa.data.files.delimited import DelimitedTable

                return DelimitedTable(path, file)


def _read(table: FileTable, wanted: Mapping[str, str | None], shelf: Shelf) -> Columns:
    from regressa.data.files.totals import check_no_totals

    places: dict[str | None, list[int]] = {}
    for position, name in enumerate(table.names):
        places.setdefault(name, []).append(position)
    for name, kind in wanted.items():
        if name not in places:
            hint = suggestion(name, _distinct_names(table), "columns")
            raise DataError(f"'{table.path}' has no column '{name}'. {hint}")
        if len(places[name]) > 1 and kind != "verbatim":
            where = listing(position + 1 for position in places[name])
            raise DataError(f"'{table.path}' has more than one column named '{name}' (columns {where}). Rename them.")
    with _refusing(table.path):
        columns = table.read({places[name][0]: kind for name, kind in wanted.items()}, shelf)
        everything = {positions[0]: "verbatim" for name, positions in places.items() if name or 0 in positions}
        if table.has_text:
            check_no_totals(columns, lambda: _last_row(table, everything), table.path)
    return columns


def _last_row(table: FileTable, kinds: Mapping[int, str]) -> list[object]:
    from regressa.data.runs import Shelf

    with Shelf(f"'{table.path}'", load_limit()) as shelf:
        return [column[-1] for column in table.read(kinds, shelf).by_name.values()]


def _distinct_names(table: FileTable) -> list[str]:
    return [name for name in dict.fromkeys(table.names) if name is not None]


def _respell(table: FileTable, expected: Iterable[str]) -> None:
    meant = respellings(_distinct_names(table), expected)
    table.names = [name and meant.get(name, name) for name in table.names]


def _check_same_columns(tables: Sequence[FileTable]) -> None:
    first = _distinct_names(tables[0])
    for table in tables[1:]:
        names = _distinct_names(table)
        faults = [
            f"{verb} {listing(repr(name) for name in sorted(odd))}"
            for verb, odd in (("lacks", set(first) - set(names)), ("adds", set(names) - set(first)))
            if odd
        ]
        if faults:
            raise DataError(
                f"'{table.path}' cannot be stacked on '{tables[0].path}': it {' and '.join(faults)}. "
                "Files that are read together need the same columns."
            )


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    """Turn whatever a decoder, a decompressor or a parser raises into a refusal that names the file."""
    try:
        yield
    except (RegressaError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except UnicodeError as error:
        encoding = getattr(error, "encoding", "decodable")
        raise DataError(
            f"'{path}' is not {encoding.upper()} text. If it is a text file, give its encoding: Excel on Windows "
            f"saves CSV in {option('encoding', 'cp1252')} and Unicode text in {option('encoding', 'utf-16')}."
        ) from error
    except BaseException as error:  # A panic in Rust code does not derive from Exception.
        if isinstance(error, OSError) and error.strerror:
            raise DataError(f"Cannot read '{path}': {error.strerror}.") from error
        detail = str(error).partition("\n")[0].rstrip(".")
        raise DataError(f"Cannot read '{path}': it is damaged, or is not what its ending says ({detail}).") from error
