"""Splitting a table's rows by the values of some columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime
from functools import cached_property
from typing import Any

import numpy as np

from regressa.arrays import Array, Integers
from regressa.column import Kind
from regressa.data.files.names import FileNames, respellings
from regressa.data.output import Frame, polars_frame
from regressa.data.source import Data, Source
from regressa.data.table import Batch, Table, Window
from regressa.design.absorbed import absorbed_factor
from regressa.errors import DataError, listing
from regressa.formula.arguments import State
from regressa.formula.expressions import learn
from regressa.formula.syntax import name_node
from regressa.sweep import each_run

Labels = tuple[str, ...]

_RUN = 2**16


class Grouping:
    """`codes` has each row's group, -1 where a value is missing; `labels` spells each group's values, in order."""

    def __init__(self, table: Table, by: Sequence[str]) -> None:
        columns = [_levels(table, name) for name in by]
        self.codes, levels = columns[0][0].astype(np.int32), [(level,) for level in columns[0][1]]
        for codes, more in columns[1:]:
            keys = np.where((self.codes < 0) | (codes < 0), -1, self.codes * np.int64(len(more)) + codes)
            found, places = np.unique(keys, return_inverse=True)
            levels = [(*levels[key // len(more)], more[key % len(more)]) for key in found.tolist() if key >= 0]
            self.codes = (places - (len(found) - len(levels))).astype(np.int32)
        self.rows = np.bincount(self.codes + 1, minlength=len(levels) + 1)[1:]
        if not self.rows.all():
            self.codes = np.append(np.cumsum(self.rows > 0) - 1, -1).astype(np.int32).take(self.codes)
            levels, self.rows = [levels[place] for place in np.flatnonzero(self.rows)], self.rows[self.rows > 0]
        self.labels: tuple[Labels, ...] = tuple(levels)

    @cached_property
    def _order(self) -> tuple[Integers, Integers]:
        return np.argsort(self.codes, kind="stable"), np.cumsum([len(self.codes) - self.rows.sum(), *self.rows])

    def members(self, group: int) -> Integers:
        order, ends = self._order
        return order[ends[group] : ends[group + 1]]


def _levels(table: Table, name: str) -> tuple[Array, Labels]:
    factor, no_rows = absorbed_factor(name_node(name), [name]), Batch(table, 0, 0)
    learnt: dict[str, State] = {}
    learn(factor, learnt, no_rows, lambda work: list(each_run(table, work, _RUN)), None)
    codes = np.concatenate(list(each_run(table, lambda batch: factor.evaluate(batch, learnt).values, _RUN)))
    return codes, factor.evaluate(no_rows, learnt).levels


def value_of(kind: Kind, label: str) -> Any:
    """A group's value as Python has it."""
    if kind == "number":
        return int(label) if label.lstrip("-").isdecimal() else float(label)
    if kind in ("date", "timestamp"):
        return (date if kind == "date" else datetime).fromisoformat(label)
    return label == "TRUE" if kind == "boolean" else label


def in_memory(table: Table) -> Table:
    """With each column as one array, to take rows from."""
    columns = {
        name: replace(each, pieces=[each.raw(0, len(each))], exact=None, spilled=False)
        for name, each in table.columns.items()
    }
    return replace(table, columns=columns)


def rows_of(table: Table, rows: Integers) -> Table:
    whole: dict[str, Any] = {name: column.pieces[0] for name, column in table.columns.items()}
    return Table(
        {name: replace(column, pieces=[whole[name][rows]]) for name, column in table.columns.items()}, len(rows)
    )


class Parts:
    """The groups of some data, each as a frame of its own. With `checksums`, the data must still have them."""

    def __init__(self, source: Source, kinds: Mapping[str, Any], by: Labels, checksums: Mapping[str, int]) -> None:
        self.source, self.kinds, self.by, self.checksums = source, kinds, by, checksums
        self._tables: dict[Any, Table] = {}

    @cached_property
    def _read(self) -> tuple[Source, Grouping]:
        source = Source(self.source.data, self.source.arrays)
        wanted = {name: self.kinds[name] for name in (*self.by, *self.checksums)}
        if absent := wanted.keys() - source.arrays.keys() - set(source.names(wanted)):
            raise DataError(f"The data has no column {listing(map(repr, absent))}, which the fits need.")
        table = source.read(wanted, local=True)
        table.survey()
        if changed := [name for name, checksum in self.checksums.items() if table.checksums[name] != checksum]:
            raise DataError(f"The data has changed since the fit: it differs in {listing(changed)}. Pass it as data=.")
        return source, Grouping(table, self.by)

    @property
    def grouping(self) -> Grouping:
        return self._read[1]

    @cached_property
    def _whole(self) -> Frame:
        """A frame of its own, so that no later change to the user's reaches it."""
        source = self._read[0]
        if source.pandas:
            return source.data.copy()
        whole = polars_frame(source, len(self.grouping.codes))
        return whole.rename(respellings(whole.columns, self.kinds)) if isinstance(source.names(), FileNames) else whole

    @cached_property
    def _places(self) -> dict[Labels, int]:
        return {labels: place for place, labels in enumerate(self.grouping.labels)}

    def rows(self, labels: Labels) -> Integers:
        return self.grouping.members(self._places[labels])

    def data(self, labels: Labels, without: Labels = ()) -> Data:
        """Unlike a frame, it needs only the columns that are asked for."""
        return self.window(self.rows(labels), without)

    def spelling(self, name: str) -> str:
        """What a group's frame calls a column, since only a file's are found in any letter case."""
        names = self.source.names(self.kinds)
        return next(iter(respellings(names, [name])), name) if isinstance(names, FileNames) else name

    def window(self, rows: Integers, without: Labels = ()) -> Data:
        def names() -> list[str]:
            every = self.source.names(without)
            return type(every)(name for name in every if name not in without)  # a file's stay FileNames

        return Window(names, lambda wanted: rows_of(self._table(tuple(wanted.items())), rows), 0, len(rows))

    def _table(self, wanted: tuple[tuple[str, Any], ...]) -> Table:
        if wanted not in self._tables:
            self._tables[wanted] = in_memory(self._read[0].read(dict(wanted), local=True))
        return self._tables[wanted]

    def frame(self, labels: Labels) -> Frame:
        return self._whole.iloc[self.rows(labels)] if self.source.pandas else self._whole[self.rows(labels)]


class PartSource(Source):
    """One group's rows, which are not picked out until a member of its fit needs them."""

    def __init__(self, parts: Parts, labels: Labels) -> None:
        self._parts, self._labels, self.pandas = parts, labels, parts.source.pandas

    @cached_property
    def data(self) -> Frame:
        return self._parts.frame(self._labels)

    @cached_property
    def arrays(self) -> dict[str, Any]:  # type: ignore[override]
        given = self._parts.source.arrays.items()
        return {
            name: each if np.ndim(each) == 0 else np.asarray(each)[self._parts.rows(self._labels)]
            for name, each in given
        }

    def includes(self, path: Any) -> bool:
        return self._parts.source.includes(path)
