"""The output layer of a radial basis function network: a ridge regression on Gaussian bells, and its tuning."""

from typing import NamedTuple

import numpy as np

from regressa import progress
from regressa.arrays import Floats
from regressa.design.rows import Rows
from regressa.kernels.distances import spans, squared_distances
from regressa.kernels.functions import bell, gaussian
from regressa.threads import ordered_map

_PENALTIES = 10.0 ** np.arange(3, -13.1, -0.25)  # times the largest eigenvalue, of which rounding leaves 1e-16
_MOST_WIDTHS = 12


class Layer(NamedTuple):
    width: float
    penalty: float
    intercept: float
    weights: Floats
    df: float
    error: float  # the cross-validated mean squared error


def _gamma(width: float) -> float:
    return 0.5 / width**2


def bells(x: Floats, centres: Floats, width: float) -> Floats:
    return gaussian(x, centres, _gamma(width))


def moments(rows: Rows, centres: Floats, width: float) -> Floats:
    """The weighted cross-products of one, the bells and the response."""
    result, shift = np.zeros((len(centres) + 2,) * 2), _shift(centres, width)
    for some in spans(len(rows.y), 2048):
        columns = np.ones((some.stop - some.start, len(centres) + 2))
        np.subtract(_flushed(bells(rows.x[some], centres, width)), shift, out=columns[:, 1:-1])
        columns[:, -1] = rows.y[some]
        columns *= np.sqrt(rows.weights[some, None])
        result += columns.T @ columns
    return result


def _shift(centres: Floats, width: float) -> Floats:
    """Near the bells' means. Wide bells hardly vary, so their raw cross-products would cancel."""
    return _flushed(bells(centres, centres, width)).mean(axis=0)


def _flushed(values: Floats) -> Floats:
    """Products of the far tails would be subnormal, and many times slower."""
    return np.maximum(values, 1e-100, out=values)


class _Ridge:
    """The solutions for all penalties at once, from centred cross-products."""

    def __init__(self, products: Floats, right: Floats, penalty: float | None) -> None:
        values, self.axes = np.linalg.eigh(products)
        self.values, top = np.maximum(values, 0), max(values[-1], 1e-12)
        self.penalties = top * _PENALTIES if penalty is None else np.array([penalty])
        self.inverse = (values > 1e-15 * top)[:, None] / (self.values[:, None] + self.penalties + 1e-300)
        self.right = right @ self.axes
        self.solutions = self.right[:, None] * self.inverse
        self.df = 1 + self.values @ self.inverse

    def best(self, errors: Floats, width: float, means: Floats, level: float) -> Layer:
        errors = np.nan_to_num(errors, nan=np.inf, posinf=np.inf)
        weights = self.axes @ self.solutions[:, place := int(errors.argmin())]
        penalty, df, error = (float(each[place]) for each in (self.penalties, self.df, errors))
        return Layer(width, penalty, float(level - means @ weights), weights, df, error)


def from_moments(sums: Floats, count: float, centres: Floats, width: float, penalty: float | None) -> Layer:
    """With the penalty of least generalized cross-validation error, which needs no further look at the rows."""
    means = sums[0, 1:] / sums[0, 0]
    centred = sums[1:, 1:] - np.outer(means, sums[0, 1:])
    ridge = _Ridge(centred[:-1, :-1], centred[-1, :-1], penalty)
    squares = centred[-1, -1] - 2 * ridge.right @ ridge.solutions + ridge.values @ ridge.solutions**2
    errors = np.maximum(squares, 0) / sums[0, 0] / np.maximum(1 - ridge.df / count, 0) ** 2
    return ridge.best(errors, width, means[:-1] + _shift(centres, width), means[-1])


def tuned(rows: Rows, centres: Floats, width: float | None, penalty: float | None) -> Layer:
    """Whichever of the width and the penalty is not given has the least leave-one-out error, given the centres."""
    squares, mass = squared_distances(rows.x, centres), rows.weights.sum()
    root, level = np.sqrt(rows.weights), rows.weights @ rows.y / mass
    y = root * (rows.y - level)

    def layer(width: float) -> Layer:
        columns = _flushed(bell(squares, _gamma(width)))
        columns -= (means := rows.weights @ columns / mass)
        columns *= root[:, None]
        ridge = _Ridge(columns.T @ columns, y @ columns, penalty)
        errors = np.zeros(len(ridge.penalties))
        for some in spans(len(y), 1024):
            turned = columns[some] @ ridge.axes
            residuals = y[some, None] - turned @ ridge.solutions
            leverage = np.square(turned, out=turned) @ ridge.inverse + rows.weights[some, None] / mass
            errors += np.square(residuals / np.maximum(1 - leverage / rows.counts[some, None], 1e-9)).sum(axis=0)
        return ridge.best(errors / mass, width, means, level)

    def least(widths: list[float], *known: Layer) -> Layer:
        found = progress.track(ordered_map(layer, widths), len(widths), "widths")
        return min([*known, *found], key=lambda each: each.error)

    if width is not None:
        return layer(width)
    # From bells that barely meet their neighbours to bells that are nearly flat over all the data.
    apart = squared_distances(centres, centres)
    np.fill_diagonal(apart, np.inf)
    widest = 4 * np.sqrt(rows.weights @ squares.mean(axis=1) / mass) or 1.0
    narrowest = min(np.sqrt(np.median(apart.min(axis=1))) / 2, widest / 16)
    count = min(round(np.log2(widest / narrowest)) + 1, _MOST_WIDTHS)
    best, ratio = least(np.geomspace(widest, narrowest, count).tolist()), (widest / narrowest) ** (0.4 / (count - 1))
    return least([float(best.width * ratio), float(best.width / ratio)], best)
