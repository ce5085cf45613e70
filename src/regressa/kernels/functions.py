"""The plain kernel functions. Each gives a row for each row of `a`, and a column for each of `b`."""

import numpy as np

from regressa.arrays import Floats
from regressa.kernels.distances import squared_distances

_FARTHEST = -700.0  # beyond it the exponential is subnormal, and many times slower


def gaussian(a: Floats, b: Floats, gamma: float = 0.5) -> Floats:
    """exp(-gamma |a - b|^2), and never below 1e-304. By default the bell has a standard deviation of one."""
    result = squared_distances(a, b)
    return bell(result, gamma, result)


def bell(squares: Floats, gamma: float, out: Floats | None = None) -> Floats:
    """The Gaussian kernel of squared distances."""
    result = np.multiply(squares, -gamma, out=out)
    if result.min(initial=0.0) < _FARTHEST:
        np.maximum(result, _FARTHEST, out=result)
    return np.exp(result, out=result)


def linear(a: Floats, b: Floats) -> Floats:
    return a @ b.T


def polynomial(a: Floats, b: Floats, gamma: float = 1.0, coef0: float = 0.0, degree: int = 3) -> Floats:
    """(gamma a.b + coef0)^degree."""
    base = linear(gamma * a, b)
    base += coef0
    result = base.copy()
    for _ in range(degree - 1):  # many times quicker than the general power
        result *= base
    return result
