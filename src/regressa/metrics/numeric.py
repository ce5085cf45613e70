"""Errors of predicted numbers, and deviances."""

from numbers import Integral, Real

import numpy as np

from regressa.errors import DataError, OptionError
from regressa.families.base import Family
from regressa.families.catalogue import family_of
from regressa.metrics.classes import surprises
from regressa.metrics.inputs import Levels, Rows, Values, refuse, rows_of
from regressa.metrics.sums import Errors
from regressa.threads import computing


def _scores(rows: Rows) -> dict[str, float]:
    actual, predicted = rows.numbers()
    errors = Errors.of(actual, predicted, rows.weights)
    # Rounding in the mean leaves equal values a trace of variation.
    return (errors if _varies(rows) else errors._replace(variation=0.0)).scores()


def _varies(rows: Rows) -> bool:
    return bool(np.ptp(rows.actual.values[rows.weights > 0]))


@computing
def mse(actual: Values, predicted: Values, *, weights: Values = None) -> float:
    """The mean squared error."""
    return _scores(rows_of(actual, predicted, weights))["mse"]


@computing
def rmse(actual: Values, predicted: Values, *, weights: Values = None) -> float:
    """The root of the mean squared error."""
    return _scores(rows_of(actual, predicted, weights))["rmse"]


@computing
def mae(actual: Values, predicted: Values, *, weights: Values = None) -> float:
    """The mean absolute error."""
    return _scores(rows_of(actual, predicted, weights))["mae"]


@computing
def r2(actual: Values, predicted: Values, *, weights: Values = None) -> float:
    """One less the squared error over that of the actual values' mean. NaN if they are all equal."""
    return _scores(rows_of(actual, predicted, weights))["r2"]


@computing
def adj_r2(actual: Values, predicted: Values, *, predictors: int, weights: Values = None) -> float:
    """R² adjusted for `predictors` coefficients beside the intercept. Rows of weight zero do not count."""
    if not isinstance(predictors, Integral) or predictors < 0:
        raise OptionError(f"predictors is the number of coefficients beside the intercept, not {predictors!r}.")
    rows = rows_of(actual, predicted, weights)
    count = int(np.count_nonzero(rows.weights))
    if count <= predictors + 1:
        raise DataError(f"Adjusting for {predictors:,} predictors takes {predictors + 2:,} rows; there are {count:,}.")
    return 1 - (1 - _scores(rows)["r2"]) * (count - 1) / (count - predictors - 1)


@computing
def pinball(actual: Values, predicted: Values, *, q: float = 0.5, weights: Values = None) -> float:
    """The mean loss that the quantile `q` minimises. At 0.5 it is half the mean absolute error."""
    if not (isinstance(q, Real) and 0 <= q <= 1):
        raise OptionError(f"q must be a number from 0 to 1, not {q!r}.")
    rows = rows_of(actual, predicted, weights)
    error = np.subtract(*rows.numbers())
    return rows.mean(error * (q - (error < 0)))


@computing
def deviance(
    actual: Values,
    predicted: Values,
    *,
    family: str | Family | None = None,
    weights: Values = None,
    levels: Levels = None,
) -> float:
    """The sum of the rows' deviances. By default Gaussian for numbers, and binomial or multinomial for classes."""
    return _deviances(rows_of(actual, predicted, weights), family, levels)[0]


@computing
def deviance_explained(
    actual: Values,
    predicted: Values,
    *,
    family: str | Family | None = None,
    weights: Values = None,
    levels: Levels = None,
) -> float:
    """One less the deviance over that of the actual values' mean. NaN if they are all equal."""
    rows = rows_of(actual, predicted, weights)
    own, null = _deviances(rows, family, levels)
    return 1 - own / null if _varies(rows) and null > 0 else np.nan


def _deviances(rows: Rows, given: str | Family | None, levels: Levels) -> tuple[float, float]:
    """Of the predictions, and of the mean."""
    if rows.predicted.kind == "matrix":
        if given not in (None, "multinomial"):
            raise OptionError("With a column of predictions for each class the deviance is multinomial. Omit family.")
        y = rows.outcomes(levels)
        shares = (y @ rows.weights / rows.weights.sum())[:, None]
        return 2 * rows.total(surprises(y, rows.chances())), 2 * rows.total(surprises(y, shares))
    classes = levels is not None or rows.actual.kind in ("text", "boolean")
    family = family_of(given if given is not None else "binomial" if classes else "gaussian")
    if getattr(family, "theta", 1.0) is None:
        raise OptionError('This deviance needs theta. Give family=fit.family, or "negative_binomial(2.5)".')
    y, mu = (rows.outcomes(levels), rows.chances()) if family.mean_range == (0, 1) else rows.numbers()
    refuse("actual", ~family.allows(y), f"is not {family.support}", f"The {family.name} family needs that.")
    refuse("predicted", ~family.allows(mu), f"is no mean of the {family.name} family", "Predict on the response scale.")
    own, null = (rows.total(family.deviance(y, each)) for each in (mu, np.full(len(y), rows.mean(y))))
    return own, null
