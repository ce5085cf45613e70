"""A metric's arguments, checked and lined up row by row."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from regressa.arrays import Array, Floats, Mask
from regressa.column import BOOLEAN_LEVELS, Column, relevel, spell
from regressa.data.frames import from_values, is_a, is_scalar
from regressa.data.source import _require_aligned
from regressa.errors import DataError, OptionError, listing

Values: TypeAlias = Any  # a list, an array, or a pandas, Polars or Arrow series
Levels: TypeAlias = Sequence[Any] | None


class Rows(NamedTuple):
    """`predicted` is a matrix if it has a probability for each class. Rows of weight zero are still here."""

    actual: Column
    predicted: Column
    weights: Floats

    def total(self, values: Floats) -> float:
        """A row of weight zero adds nothing, even if its value is infinite."""
        return float(np.where(self.weights > 0, values, 0.0) @ self.weights)

    def mean(self, values: Floats) -> float:
        return self.total(values) / float(self.weights.sum())

    def numbers(self) -> tuple[Floats, Floats]:
        return numbers("actual", self.actual), numbers("predicted", self.predicted)

    def outcomes(self, levels: Levels) -> Floats:
        """In the shape of the predictions: each row's share of successes, or an indicator for each class."""
        actual, several = self.actual, self.predicted.kind == "matrix"
        count = len(self.predicted.values) if several else 2
        if not several and levels is None and actual.kind != "text" and _are_shares(actual.values):
            return actual.values
        codes = self.classes(levels).values
        return (codes == np.arange(count)[:, None] if several else codes).astype(float)

    def classes(self, levels: Levels) -> Column:
        """The actual classes, in the order that the predicted probabilities speak of them."""
        actual, several = self.actual, self.predicted.kind == "matrix"
        count = len(self.predicted.values) if several else 2
        if levels is None and count == 2 and actual.kind == "number" and np.isin(actual.values, (0, 1)).all():
            levels = (0, 1)
        found = labelled("actual", actual, levels)
        if levels is None and len(found.levels) != count:  # a fit drops a categorical's unused levels
            found = relevel(found, tuple(found.levels[code] for code in np.unique(found.values)))
        if len(found.levels) != count:
            given = f"has {count:,} columns" if several else "is one value a row, which suits two classes"
            raise DataError(
                f"The classes are {listing(found.levels)} ({len(found.levels):,} in all), but predicted {given}. "
                "Give a column for each class, and name all the classes in order as levels=, such as fit.levels."
            )
        return found

    def chances(self) -> Floats:
        several = self.predicted.kind == "matrix"
        values = self.predicted.values if several else numbers("predicted", self.predicted)
        refuse("predicted", (values < 0) | (values > 1), "is not between 0 and 1", "Give probabilities.")
        if several:
            refuse("predicted", abs(values.sum(axis=0) - 1) > 1e-4, "does not add up to 1", "Give probabilities.")
        return values


def rows_of(actual: Values, predicted: Values, weights: Values) -> Rows:
    columns = {"actual": _column("actual", actual), "predicted": _predictions(predicted)}
    if weights is not None:
        columns["weights"] = _column("weights", weights)
    count = len(columns["actual"].values)
    for name, column in columns.items():
        if (length := column.values.shape[-1]) != count:
            raise DataError(f"{name} has {length:,} values, but actual has {count:,}. Give one for each row.")
    if not count:
        raise DataError("actual has no values, so there is nothing to score.")
    _require_aligned({"actual": actual, "predicted": predicted, "weights": weights})
    for name, column in columns.items():
        refuse(name, column.missing(), "is missing", "Leave such rows out of every argument.")
        refuse(name, np.isinf(column.values), "is infinite", "Leave such rows out of every argument.")
    sizes = np.ones(count) if weights is None else numbers("weights", columns["weights"])
    refuse("weights", sizes < 0, "is negative", "Weights must be zero or more.")
    if not sizes.any():
        raise DataError("Every row has a weight of zero, so there is nothing to score.")
    return Rows(columns["actual"], columns["predicted"], sizes)


def refuse(name: str, wrong: Mask, fault: str, remedy: str) -> None:
    """The rows run along the last axis."""
    if wrong.any():
        row = int(np.atleast_2d(wrong).any(axis=0).argmax())
        raise DataError(f"{name} {fault} in row {row + 1:,}. {remedy}")


def numbers(name: str, column: Column) -> Floats:
    if column.kind in ("text", "matrix"):
        held = f"classes ({listing(column.levels)})" if column.kind == "text" else "several columns"
        raise DataError(f"{name} holds {held}, but this metric needs one number for each row.")
    return column.values


def labelled(name: str, column: Column, levels: Levels = None) -> Column:
    """As text: with the given levels, or else with its own in their usual order."""
    if column.kind == "boolean":
        column = Column("text", column.values.astype(np.intp), BOOLEAN_LEVELS)
    elif column.kind != "text":
        distinct, codes = np.unique(column.values, return_inverse=True)
        column = Column("text", codes, tuple(spell(column.kind, distinct)))
    if levels is None:
        return column
    given = None if is_scalar(levels) else _column("levels", levels)
    if given is None or given.missing().any() or len(np.unique(given.values)) < len(given.values):
        raise OptionError(f"levels must list each class once, not {levels!r}.")
    given = labelled("levels", given)
    found = relevel(column, tuple(given.levels[code] for code in given.values))
    refuse(name, found.missing(), f"is none of {listing(found.levels)}", "Name every class in levels=.")
    return found


def _are_shares(values: Array) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1)


def _column(name: str, values: Values) -> Column:
    if is_scalar(values):
        raise DataError(f"{name} must be a list, an array or a series with a value for each row, not {values!r}.")
    stored = from_values(name, np.asarray(values) if _is_frame(values) else values)
    return stored.read(0, len(stored))


def _is_frame(values: Values) -> bool:
    return is_a(values, "pandas", "DataFrame") or is_a(values, "polars", "DataFrame")


def _predictions(values: Values) -> Column:
    nested = isinstance(values, list | tuple) and len(values) > 0 and not is_scalar(values[0])
    if not nested and len(getattr(values, "shape", ())) != 2:
        return _column("predicted", values)
    try:
        table = np.asarray(values, float)
        _, width = table.shape
    except (TypeError, ValueError):
        raise DataError("A table of predictions must hold numbers alone, with a column for each class.") from None
    return Column("number", table[:, 0]) if width == 1 else Column("matrix", table.T)
