"""Models of rows in time on trial: the time that orders their folds, and the steps that have no observation."""

from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from typing import Any, NamedTuple

import numpy as np

from regressa.arrays import Array, Floats
from regressa.data.kinds import exact_labels
from regressa.data.subsets import Pool
from regressa.design.recipe import PerRow, array_name
from regressa.errors import OptionError
from regressa.formula.mentions import mentioned
from regressa.models.timeline import SEQUENCE, TIME, Marker, ranks


def takes_time(model: Callable[..., Any]) -> bool:
    return TIME in signature(model).parameters


def common_time(times: Sequence[PerRow]) -> PerRow:
    """The one time that the validation and the models name, if any does."""
    given = [each for each in times if each is not None]
    if not all(each is given[0] or np.array_equal(each, given[0]) for each in given):
        raise OptionError("The models and their folds must share one time. Give time once, beside the models.")
    return given[0] if given else None


def markers(ordering: Mapping[str, PerRow], names: list[str]) -> list[Marker]:
    return [Marker.of(option, value, names) for option, value in ordering.items()]


def row_order(pool: Pool, sequence: PerRow) -> Array:
    """Each row's place in its sequence, so that every sequence is forecast."""
    if sequence is None:
        return np.arange(pool.rows)
    marker = Marker.of(SEQUENCE, sequence, pool.source.names(mentioned(None, sequence)))
    table = pool.read({} if marker.is_array else marker.kinds)
    if marker.is_array:
        table.columns[marker.text] = pool.beside(marker.text, sequence)
    return ranks(np.unique(marker.trained(table).values(table).values, return_inverse=True)[1])


def as_array(pool: Pool, option: str, value: PerRow) -> PerRow:
    """An option's values in a form that rows can be chosen from."""
    if isinstance(value, str):
        return value
    stored = pool.beside(array_name(option), value)
    column = ((option == SEQUENCE and exact_labels(stored)) or stored).read(0, pool.rows)
    if column.kind == "text":
        return np.array([*column.levels, None], object)[column.values]
    if column.kind == "timestamp":
        return np.round(column.values * 1e6).astype("datetime64[us]")
    return column.values.astype("datetime64[D]") if column.kind == "date" else column.values


class Gaps(NamedTuple):
    """The rows that are no observations. They stay in a series as steps."""

    rows: Array
    marks: Floats  # every input row's time, or its group
    in_time: bool

    def series(self, train: Array, test: Array, earliest: float) -> tuple[Array, Array]:
        """The training and the test rows, each with the gaps among them. `earliest` is the time of any usable row."""
        own, trained, tested = self.marks[self.rows], self.marks[train], self.marks[test]
        if self.in_time:
            before = (own < tested.min()) & ((own >= trained.min()) | (trained.min() == earliest))
            among = (own >= tested.min()) & (own <= tested.max())
        else:
            before, among = np.isin(own, trained), np.isin(own, tested)
        return np.sort(np.r_[train, self.rows[before]]), np.sort(np.r_[test, self.rows[among]])
