"""The order of rows in time: the training rows' steps, and where any other rows lie among them or beyond."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh32_intdigest

from regressa.arrays import Array, Floats, Integers
from regressa.column import Column, Kind, spell, translation
from regressa.data.kinds import has_huge_integers
from regressa.data.source import Source
from regressa.data.table import Batch, Table
from regressa.data.wanted import Wanted
from regressa.design.learning import learn_more
from regressa.design.recipe import PerRow, Recipe, array_name, extra_expression, recipe_for, split_extras
from regressa.errors import DataError, FormulaError, OptionError, suggestion
from regressa.formula.arguments import State
from regressa.models.storage import saveable

TIME, SEQUENCE = "time", "sequence"
_FARTHEST = 2.0**52
_RUN = 2**16


class Places(NamedTuple):
    """Each row lies `ahead` steps after `step`; before it, if that is negative, which happens only at a first step.

    A row of an unknown sequence has step -1, and lies `ahead` steps after that sequence's fresh start.
    """

    step: Integers
    ahead: Integers


@saveable
@dataclass(frozen=True, eq=False)
class Marker:
    """The option time or sequence: its text, its columns' kinds, and what its expression learnt."""

    option: str
    text: str
    kinds: Wanted
    learnt: Mapping[str, State]

    @staticmethod
    def of(option: str, value: PerRow, names: list[str]) -> "Marker":
        text = split_extras({option: value})[0][0][1]
        expression = extra_expression(text, [*names, array_name(option)])
        labels = option == SEQUENCE and expression.column is not None
        return Marker(option, text, dict.fromkeys(expression.columns(), "labels" if labels else None), {})

    @property
    def is_array(self) -> bool:
        return self.text == array_name(self.option)

    def trained(self, table: Table) -> "Marker":
        kinds = {name: kind or table.columns[name].kind for name, kind in self.kinds.items()}
        expression = extra_expression(self.text, list(kinds))
        return replace(self, kinds=kinds, learnt=learn_more({}, table, {self.option: expression}))

    def read(self, source: Source, joining: Floats | None = None) -> Column | None:
        """Its values in other rows, which may be `joining` some steps. None if it was an array, and they have none."""
        names = source.names(self.kinds)
        for name in self.kinds.keys() - {*names, *source.arrays}:
            if self.is_array:
                return None
            raise DataError(
                f"The data has no column '{name}', which the model needs as its {self.option}. "
                + suggestion(name, names, "columns")
            )
        column = self.values(table := source.read(self.kinds, local=True))
        if joining is not None:
            self.require_distinct(table, column.values, joining)
        return column

    def require_distinct(self, table: Table, times: Floats, earlier: Floats) -> None:
        """Refuses times that rounding has made one, or may have made one with an `earlier` step, in rising order."""
        for name in self.kinds:
            column = table.columns[name]
            if column.exact is None or not (column.kind == "timestamp" or has_huge_integers(column)):
                continue
            distinct, rounded = len(np.unique(times)), len(np.unique(column.values(0, table.rows)))
            tied = (
                earlier[np.searchsorted(earlier[:-1], times)] == times if len(earlier) else np.zeros(table.rows, bool)
            )
            if distinct != rounded or (distinct == table.rows and not tied.any()):  # an expression may round on purpose
                continue
            exact = np.array(column.exact())
            if len(np.unique(exact)) > distinct or (exact[tied] % 1000 if column.kind == "timestamp" else tied).any():
                raise DataError(
                    "time has more digits than double precision holds, so different times could count as one step. "
                    "Subtract the first time from the column beforehand, or round it."
                )

    def values(self, table: Table) -> Column:
        batch = Batch(table, 0, table.rows)
        column = extra_expression(self.text, list(self.kinds)).evaluate(batch, dict(self.learnt))
        if column.constant or column.kind == "matrix":
            raise OptionError(f"{self.option} must have one value for each row. Name a column.")
        timed = self.option == TIME
        if timed and column.kind == "text":
            raise DataError("time must hold numbers, dates or timestamps, since text has no order in time. Convert it.")
        if (wrong := ~np.isfinite(column.values) if timed else column.missing()).any():
            row = int(wrong.argmax())
            fault = "missing" if column.missing()[row] else "infinite"
            raise DataError(f"{self.option} is {fault} in row {batch.row_number(row):,}. Fill or remove that row.")
        return column


@saveable
@dataclass(frozen=True, eq=False)
class Timeline:
    """Steps are numbered one sequence after another, each in order of time."""

    time: Marker | None
    sequence: Marker | None
    steps: Integers  # of each training row, in the input's order
    times: Floats  # of each step; without time=, its place in its sequence, from 1
    kind: Kind  # of the times
    labels: tuple[str, ...]  # of the sequences; one empty label without sequence=
    starts: Integers  # each sequence's first step, and then the number of steps
    gap: float  # the typical time from a step to the next
    checksum: int  # by which the training rows are known

    @staticmethod
    def of(time: Marker | None, sequence: Marker | None, table: Table, known_by: list[str], ties: bool) -> "Timeline":
        time, sequence = (each and each.trained(table) for each in (time, sequence))
        labels, codes = _labelled(sequence.values(table)) if sequence else (("",), np.zeros(table.rows, np.int8))
        column = time.values(table) if time else Column("number", ranks(codes) + 1.0)
        values, order = column.values, np.arange(table.rows)
        if len(labels) > 1 or (values[1:] < values[:-1]).any():
            order = np.lexsort((values, codes)) if len(labels) > 1 else np.argsort(values, kind="stable")
            values, codes = values[order], codes[order]
        fresh = np.r_[True, (values[1:] != values[:-1]) | (codes[1:] != codes[:-1])]
        if time and not fresh.all():
            time.require_distinct(table, column.values, np.empty(0))
        if not (ties or fresh.all()):
            at, batch = int(fresh.argmin()), Batch(table, 0, 0)
            first, second = (batch.row_number(row) for row in order[at - 1 : at + 1])
            raise DataError(
                f"Rows {first:,} and {second:,} have the same time, {spell(column.kind, values[at : at + 1])[0]}, but "
                "this model takes one row for each step. If they belong to different series, name those with sequence=."
            )
        steps = np.empty(table.rows, np.int64)
        steps[order] = np.cumsum(fresh) - 1
        times, starts = values[fresh], np.searchsorted(codes[fresh], np.arange(len(labels) + 1))
        gap = _typical(np.delete(np.diff(times), starts[1:-1] - 1))
        return Timeline(time, sequence, steps, times, column.kind, labels, starts, gap, checksum(table, known_by))

    def __len__(self) -> int:
        return len(self.times)

    @property
    def markers(self) -> list[Marker]:
        return [each for each in (self.time, self.sequence) if each]

    @property
    def own(self) -> Places:
        return Places(self.steps, np.zeros(len(self.steps), np.int64))

    def places(self, rows: int, time: Column | None, sequence: Column | None) -> Places:
        """For rows that are not known as the training rows. Without times they continue their sequences, in order."""
        own = known = np.full(rows, 0 if len(self.labels) == 1 else -1)
        if sequence is not None:
            labels, own = _labelled(sequence)
            known = translation(labels, self.labels).take(own).astype(np.int64)
        first, last = self.starts[known], self.starts[known + 1] - 1  # -1 is the last step of an unknown sequence
        if time is None:
            return Places(last, ranks(own) + (known >= 0))
        if len(self.labels) == 1:
            step = np.searchsorted(self.times, time.values, "right") - 1
        else:  # complex numbers sort by their real parts first
            keys = np.repeat(np.arange(len(self.labels)), np.diff(self.starts)) + 1j * self.times
            step = np.searchsorted(keys, known + 1j * time.values, "right") - 1
        step = np.where(known < 0, -1, np.maximum(step, first))
        distance = time.values - self.times[step]
        beyond = (known >= 0) & ((distance < 0) | (step == last))
        ahead = np.sign(distance) * np.clip(np.floor(abs(distance) / self.gap + 0.5), 1, _FARTHEST)
        return Places(step, np.where(beyond, ahead, 0).astype(np.int64))

    def extended(self, rows: int, time: Column | None, checksum: int) -> "Timeline":
        """A single sequence with further rows, and their part of the checksum."""
        more = self.times[-1] + np.arange(1, rows + 1) if time is None else time.values
        # Rows that only follow the last step leave the earlier ones as they are numbered.
        kept = len(self) - 1 if (more >= self.times[-1]).all() else 0
        times, steps = np.unique(np.r_[self.times[kept:], more], return_inverse=True)
        steps = np.r_[self.steps if kept else steps[self.steps], steps[len(self) - kept :] + kept]
        times, total = np.r_[self.times[:kept], times], (self.checksum + checksum) % 2**53
        gap, starts = _typical(np.diff(times)) if self.time else 1.0, np.array([0, len(times)])
        return replace(self, steps=steps, times=times, starts=starts, gap=gap, checksum=total)

    def columns(self, steps: Integers | slice = slice(None)) -> dict[str, Any]:
        """`time`, and `sequence` if there is one, for a table with a row for each of some steps."""
        times: Array = self.times[steps]
        if self.kind == "timestamp":
            times = np.round(times * 1e6).astype("datetime64[us]")
        elif self.kind == "date" or not self.time:
            times = times.astype("datetime64[D]" if self.time else "int64")
        if not self.sequence:
            return {TIME: times}
        codes = np.repeat(np.arange(len(self.labels)), np.diff(self.starts))[steps]
        return {SEQUENCE: np.array(self.labels, object)[codes].tolist(), TIME: times}

    def verify(self) -> None:
        """Compiled loops trust these bounds."""
        steps, starts = self.steps, self.starts
        whole = steps.dtype == starts.dtype == np.int64 and steps.ndim == self.times.ndim == 1 and self.gap > 0
        whole = whole and starts.shape == (len(self.labels) + 1,) and starts[0] == 0 and starts[-1] == len(self)
        if not (whole and (np.diff(starts) > 0).all() and 0 <= steps.min() <= steps.max() < len(self)):
            raise ValueError("the steps do not fit the times")


def recipe_beside(formula: str, names: list[str], extras: tuple[tuple[str, str], ...], markers: list[Marker]) -> Recipe:
    """The dot stands for none of the markers' columns, unless the call mentions them otherwise."""
    marked = sorted({name for marker in markers for name in marker.kinds} & set(names))
    for count in range(len(marked), 0, -1):
        for hidden in combinations(marked, count):
            try:
                return recipe_for(formula, tuple(name for name in names if name not in hidden), extras)
            except (DataError, FormulaError):
                continue
    return recipe_for(formula, tuple(names), extras)


def checksum(table: Table, names: list[str], above: int = 0) -> int:
    """Of some columns' values and places. It is a sum over the rows, so that further rows can be added to it."""
    total = 0
    for name in names:
        column, salt = table.columns[name], _digest(name)
        digests = np.array([*map(_digest, column.levels), 0], np.uint64)
        for start in range(0, table.rows, _RUN):
            values = column.values(start, stop := min(start + _RUN, table.rows))
            if column.kind == "text":
                bits = digests.take(values)
            else:  # NaN has many bit patterns
                bits = np.where(values == values, values, np.nan).view(np.uint64)
            bits ^= bits >> np.uint64(32)
            bits += np.arange(salt + above + start, salt + above + stop, dtype=np.uint64) * np.uint64(
                0x9E3779B97F4A7C15
            )
            bits ^= bits >> np.uint64(29)
            total += int(bits.dot(bits | np.uint64(1)))
    return total % 2**53


def _digest(text: str) -> int:
    return xxh32_intdigest(text.encode(errors="replace"))


def _labelled(column: Column) -> tuple[tuple[str, ...], Array]:
    used, codes = np.unique(column.values, return_inverse=True)
    return tuple([column.levels[code] for code in used] if column.kind == "text" else spell(column.kind, used)), codes


def ranks(codes: Array) -> Integers:
    """How many earlier rows have each row's code."""
    ranks = np.arange(len(codes))
    if len(codes) and codes.min() < codes.max():
        counts = np.bincount(codes)
        ranks[np.argsort(codes, kind="stable")] = ranks - np.repeat(np.cumsum(counts) - counts, counts)
    return ranks


def _typical(gaps: Floats) -> float:
    """The mean of the gaps near the median, which makes a month 30.4 days."""
    if not len(gaps):
        return 1.0
    middle = np.partition(gaps, (len(gaps) - 1) // 2)[(len(gaps) - 1) // 2]
    return float(gaps[abs(gaps - middle) < middle / 2].mean())
