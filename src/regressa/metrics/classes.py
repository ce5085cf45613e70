"""Scores of predicted classes and their probabilities."""

from numbers import Real

import numpy as np

from regressa.arrays import Floats
from regressa.column import Column, relevel, sort_levels
from regressa.data.frames import is_a
from regressa.data.output import Frame, frame, unique_names
from regressa.errors import DataError, OptionError, listing
from regressa.metrics.inputs import Levels, Rows, Values, labelled, rows_of
from regressa.threads import computing

_MOST_CLASSES = 2000


def surprises(shares: Floats, chances: Floats) -> Floats:
    """The cross-entropy of each row, with the classes along the first axis."""
    return np.where(shares > 0, -shares * np.log(chances), 0.0).sum(axis=0)


@computing
def log_loss(actual: Values, predicted: Values, *, weights: Values = None, levels: Levels = None) -> float:
    """The mean cross-entropy, in nats. Nothing is clipped: an outcome that had no chance makes it infinite."""
    rows = rows_of(actual, predicted, weights)
    y, p = rows.outcomes(levels), rows.chances()
    return rows.mean(surprises(y, p) if p.ndim == 2 else surprises(np.array([1 - y, y]), np.array([1 - p, p])))


@computing
def brier(actual: Values, predicted: Values, *, weights: Values = None, levels: Levels = None) -> float:
    """The mean squared error of the probabilities, summed over their columns if there is one for each class."""
    rows = rows_of(actual, predicted, weights)
    return rows.mean(np.square(np.atleast_2d(rows.outcomes(levels) - rows.chances())).sum(axis=0))


@computing
def accuracy(
    actual: Values, predicted: Values, *, weights: Values = None, levels: Levels = None, threshold: float = 0.5
) -> float:
    """The share of rows whose class is predicted. `predicted` holds classes or probabilities."""
    rows = rows_of(actual, predicted, weights)
    true, called = _classes(rows, levels, threshold)
    return rows.mean(true.values == called.values)


@computing
def confusion_matrix(
    actual: Values, predicted: Values, *, weights: Values = None, levels: Levels = None, threshold: float = 0.5
) -> Frame:
    """A table with a row for each class, named in `actual`, and a column of counts for each predicted class."""
    rows = rows_of(actual, predicted, weights)
    true, called = _classes(rows, levels, threshold)
    if (count := len(true.levels)) > _MOST_CLASSES:
        raise DataError(f"There are {count:,} classes, and a confusion matrix takes {_MOST_CLASSES:,}. Merge some.")
    cells = called.values.astype(np.intp) * count + true.values
    counts = np.bincount(cells, None if weights is None else rows.weights, count**2).reshape(count, count)
    columns = zip(unique_names(["actual", *true.levels]), [list(true.levels), *counts], strict=True)
    return frame(dict(columns), pandas=any(is_a(each, "pandas", "Series", "DataFrame") for each in (actual, predicted)))


def _classes(rows: Rows, levels: Levels, threshold: float) -> tuple[Column, Column]:
    """The actual and the predicted classes, with the same levels."""
    if not (isinstance(threshold, Real) and 0 <= threshold <= 1):
        raise OptionError(f"threshold must be a probability, not {threshold!r}.")
    actual, predicted = rows.actual, rows.predicted
    if actual.kind == "number" and levels is None and len(np.unique(actual.values[actual.values % 1 != 0])) > 1:
        raise DataError("actual holds measurements or shares, not classes. If they are classes, name them in levels=.")
    if predicted.kind == "matrix" or _are_chances(rows, levels):
        true, p = rows.classes(levels), rows.chances()
        if len(true.levels) > 2 and threshold != 0.5:
            raise OptionError("threshold suits two classes. Of more, the likeliest is the one predicted.")
        codes = p.argmax(axis=0) if len(true.levels) > 2 else (np.atleast_2d(p)[-1] > threshold).astype(np.intp)
        return true, Column("text", codes, true.levels)
    if {actual.kind, predicted.kind} == {"number", "boolean"}:
        actual, predicted = (Column("number", each.values) for each in (actual, predicted))
    true, called = labelled("actual", actual, levels), labelled("predicted", predicted, levels)
    if actual.kind != predicted.kind and not set(true.levels) & set(called.levels):
        raise DataError(
            f"actual has the classes {listing(true.levels)}, but predicted has {listing(called.levels)}. "
            "Spell them alike, or give probabilities."
        )
    every = true.levels + sort_levels(set(called.levels) - set(true.levels))
    if levels is None and actual.kind == predicted.kind == "number":
        every = tuple(sorted(every, key=float))
    return relevel(true, every), relevel(called, every)


def _are_chances(rows: Rows, levels: Levels) -> bool:
    """Numbers are classes if they are whole, unless they are zeros and ones beside classes that are words."""
    if rows.predicted.kind != "number":
        return False
    values = np.unique(rows.predicted.values)
    if (values % 1 == 0).all() and (rows.actual.kind != "text" or values[0] < 0 or values[-1] > 1):
        return False
    known = labelled("actual", rows.actual, levels).levels
    return not set(labelled("predicted", Column("number", values[: len(known) + 1])).levels) <= set(known)
