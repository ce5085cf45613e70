"""How well predictions put rows in order."""

from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.errors import DataError
from regressa.metrics.inputs import Levels, Rows, Values, numbers, rows_of
from regressa.threads import computing


class Roc(NamedTuple):
    false: Floats
    true: Floats
    area: float


def roc(scores: Floats, successes: Floats, failures: Floats) -> Roc:
    """From each row's weight of either outcome. Tied scores make one sloping step, so that a tie counts as half."""
    places = np.unique(scores, return_inverse=True)[1]
    steps = np.array([np.bincount(places, each)[::-1] for each in (successes, failures)])
    true, false = np.pad(np.cumsum(steps, axis=1) / steps.sum(axis=1, keepdims=True), ((0, 0), (1, 0)))
    return Roc(false, true, float(np.trapezoid(true, false)))


@computing
def auc(actual: Values, predicted: Values, *, weights: Values = None, levels: Levels = None) -> float:
    """The chance that a success is ranked above a failure. Of several classes, the mean of each against the rest."""
    return _area(rows_of(actual, predicted, weights), levels)


@computing
def gini(actual: Values, predicted: Values, *, weights: Values = None, levels: Levels = None) -> float:
    """2 AUC - 1 for classes. For amounts, the Gini index of the predictions' order over that of the best order."""
    rows = rows_of(actual, predicted, weights)
    if levels is not None or rows.actual.kind != "number" or rows.predicted.kind == "matrix":
        return 2 * _area(rows, levels) - 1
    y, scores = rows.numbers()
    amounts = rows.weights * (y - y[rows.weights > 0].min())  # the ratio is the same for any origin
    if not amounts.any():
        raise DataError("actual is the same in every row, so there is no order to find. Score more rows.")
    own, best = (roc(order, amounts, rows.weights).area - 0.5 for order in (scores, y))
    return own / best


def gini_by_row(y: Floats, scores: Floats, weights: Floats) -> Floats:
    """Values whose weighted mean is `gini`, and whose spread gives its standard error: Gini plus each row's influence.

    Gini is the covariance of y with the scores' ranks, over that with its own. For two classes the error is DeLong's.
    """
    shares = weights / weights.sum()
    gaps = y - shares @ y

    def covariances(order: Floats) -> Floats:
        two = ((order == 0) | (order == 1)).all()
        places = order.astype(np.intp) if two else np.unique(order, return_inverse=True)[1]
        rank, lower = (np.cumsum(tied) - tied / 2 for tied in (np.bincount(places, w) for w in (shares, shares * gaps)))
        return gaps * (rank[places] - 0.5) - lower[places]

    own, best = covariances(scores), covariances(y)
    ratio = (shares @ own) / (shares @ best)
    return ratio + (own - ratio * best) * (2 / (shares @ best))


def _area(rows: Rows, levels: Levels) -> float:
    scores = rows.predicted.values if rows.predicted.kind == "matrix" else numbers("predicted", rows.predicted)[None]
    areas = []
    for y, score in zip(np.atleast_2d(rows.outcomes(levels)), scores, strict=True):
        successes, failures = rows.weights * y, rows.weights * (1 - y)
        if not (successes.any() and failures.any()):
            raise DataError("Some class has no rows in actual, so it cannot be ranked. Score rows of every class.")
        areas.append(roc(score, successes, failures).area)
    return float(np.mean(areas))
