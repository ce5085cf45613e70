"""Stacking the tables of several files, whose types were settled one file at a time."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from regressa.data.files.cells import kind_of
from regressa.data.runs import Columns, Runs
from regressa.errors import DataError


def stack(parts: Mapping[Path, Columns], kinds: Mapping[str, str | None]) -> Columns:
    """The parts one below another."""
    if len(parts) == 1:
        return next(iter(parts.values()))
    rows = sum(part.rows for part in parts.values())
    return Columns({name: _stack_column(parts, name, kind) for name, kind in kinds.items()}, rows)


def mixed_labels(parts: Mapping[Path, Columns], kinds: Mapping[str, str | None]) -> list[str]:
    """The columns of labels that are numbers in some files only, and so must be read as text from all."""
    return [name for name, kind in kinds.items() if kind == "labels" and len(_contents(parts, name)) > 1]


def _contents(parts: Mapping[Path, Columns], name: str) -> dict[str, Path]:
    """Each kind of value that a column holds, with the first file that holds it."""
    found: dict[str, Path] = {}
    for path, part in parts.items():
        if part.by_name[name].count():
            kind = kind_of(part.by_name[name].dtype)
            found.setdefault("date" if kind == "timestamp" else kind, path)
    return found


def _stack_column(parts: Mapping[Path, Columns], name: str, kind: str | None) -> Runs:
    contents = _contents(parts, name)
    if len(contents) > 1 and kind != "verbatim":
        (one, first), (other, second), *_ = contents.items()
        raise DataError(
            f"Column '{name}' holds {one} values in '{first}' but {other} values in '{second}'. "
            f"Make the files agree, or write factor({name}) if its values are labels."
        )
    pieces = [part.by_name[name] for part in parts.values()]
    types = [piece.dtype for piece in pieces if piece.count()] or [pieces[0].dtype]
    stacked = Runs(name, [run for piece in pieces for run in piece.parts], pieces[0].shelf)
    as_text = len(contents) > 1 or ("text" in contents and len(set(types)) > 1)
    return stacked.cast(pl.String) if as_text else stacked.unified(types)
