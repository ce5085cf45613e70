"""The output layer of a radial basis function network: a ridge regression on Gaussian bells, and its tuning.

The penalty is on the size of the fitted function, w'Kw with K the bells at the centres. It and
the width maximise the marginal likelihood. Leaving one out would now and then choose huge weights that cancel within
the data, and predict wildly just beyond it.
"""

from typing import NamedTuple

import numpy as np

from regressa import progress
from regressa.arrays import Floats
from regressa.design.rows import Rows
from regressa.kernels.distances import spans, squared_distances
from regressa.kernels.functions import gaussian
from regressa.threads import ordered_map

_JITTER = 1e-6  # on the diagonal of K, which is nearly singular for wide bells
_MOST_WIDTHS = 12
_FARTHEST = 100.0  # standard deviations; no bell need reach an outlier


class Layer(NamedTuple):
    width: float
    penalty: float
    intercept: float
    weights: Floats
    df: float
    squares: float  # of the residuals
    criterion: float  # minus twice the log of the marginal likelihood, up to a constant


def bells(x: Floats, centres: Floats, width: float) -> Floats:
    """Their tails are cut off where products of them would be subnormal, and many times slower."""
    values = gaussian(x, centres, 0.5 / width**2)
    return np.maximum(values, 1e-100, out=values)


def moments(rows: Rows, centres: Floats, width: float) -> Floats:
    """The weighted cross-products of one, the bells and the response.

    Wide bells hardly vary, so that their raw products would cancel. Each is taken less its mean over the centres.
    """
    result, shift = np.zeros((len(centres) + 2,) * 2), bells(centres, centres, width).mean(axis=0)
    for some in spans(len(rows.y), 2048):
        columns = np.empty((some.stop - some.start, len(centres) + 2))
        np.subtract(bells(rows.x[some], centres, width), shift, out=columns[:, 1:-1])
        columns[:, 0], columns[:, -1] = 1, rows.y[some]
        columns *= np.sqrt(rows.weights[some, None])
        result += columns.T @ columns
    return result


def from_moments(sums: Floats, count: float, centres: Floats, width: float, penalty: float | None) -> Layer:
    """`count` is the observations. One eigendecomposition gives the solutions for all penalties."""
    means, near = sums[0, 1:] / sums[0, 0], bells(centres, centres, width)
    centred = sums[1:, 1:] - np.outer(means, sums[0, 1:])
    whiten = np.linalg.inv(np.linalg.cholesky(near + _JITTER * np.eye(len(near))))
    values, axes = np.linalg.eigh(whiten @ centred[:-1, :-1] @ whiten.T)
    noise = 1e-16 * (sums.diagonal()[1:-1].sum() + 1e-9 * count) * np.square(whiten).sum(axis=1).max()
    values, axes = values[values > noise], axes[:, values > noise]
    right, whole = whiten @ centred[-1, :-1] @ axes, max(centred[-1, -1], 1e-200)
    penalties = np.geomspace(1e4 * count, 30 * noise, 200) if penalty is None else np.array([penalty])
    inverse = 1 / (values[:, None] + penalties)
    left = np.maximum(whole - right**2 @ inverse, 1e-14 * whole)
    criteria = (count - 1) * np.log(left) + np.log1p(values[:, None] / np.maximum(penalties, noise)).sum(axis=0)
    place = int(criteria.argmin())
    chosen, solution = float(penalties[place]), right * inverse[:, place]
    weights = axes @ solution @ whiten
    level = means[-1] - (means[:-1] + near.mean(axis=0)) @ weights
    df, squares = 1 + values @ inverse[:, place], max(left[place] - chosen * solution @ solution, 0)
    return Layer(width, chosen, float(level), weights, float(df), float(squares), float(criteria[place]))


def best_width(rows: Rows, centres: Floats, width: float | None, penalty: float | None) -> tuple[float, float]:
    """Its criterion, and the width: from bells that barely meet their neighbours to ones nearly flat over the data."""

    def judge(width: float) -> tuple[float, float]:
        return from_moments(moments(rows, centres, width), rows.counts.sum(), centres, width, penalty).criterion, width

    def judged(widths: list[float]) -> list[tuple[float, float]]:
        return list(progress.track(ordered_map(judge, widths), len(widths), "widths"))

    if width:
        return judge(width)
    apart = squared_distances(centres, centres)
    np.fill_diagonal(apart, np.inf)
    x = np.clip(rows.x, -_FARTHEST, _FARTHEST)
    widest = 6 * np.sqrt(np.average(np.square(x - np.average(x, 0, rows.weights)).sum(axis=1), 0, rows.weights)) or 1.0
    narrowest = min(np.sqrt(np.median(apart.min(axis=1))) / 2, widest / 16)
    count = min(round(np.log2(widest / narrowest)) + 1, _MOST_WIDTHS)
    best = min(judged(np.geomspace(widest, narrowest, count).tolist()))
    ratio = float(widest / narrowest) ** (1 / 3 / (count - 1))
    return min(best, *judged([best[1] * ratio, best[1] / ratio]))
