"""Linear support vector regression by Mehrotra's interior-point method, whose steps hardly grow with the cost."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.kernels.distances import spans
from regressa.kernels.support import Problem
from regressa.linalg.interior import Hinges, central_path
from regressa.threads import ordered_map

EDGE = 1e-6  # a row this near the tube's edge is on it
_SIDES = np.array([[1.0], [-1.0]])  # above the tube, and below it


class Line(NamedTuple):
    slopes: Floats
    intercept: float
    dual: Floats
    gap: float  # between the primal and the dual objective, as a share of the first
    residual: Floats


def gram(x: Floats, weights: Floats | None = None) -> Floats:
    def work(rows: slice) -> Floats:
        part = x[rows] if weights is None else x[rows] * np.sqrt(weights[rows, None])
        return part.T @ part

    if x.size * x.shape[1] < 2**24:
        return work(slice(None))
    blocks = spans(len(x), max(2**18 // x.shape[1], 1024))
    return sum(ordered_map(work, blocks), np.zeros((x.shape[1],) * 2))


def interior_point(problem: Problem, tolerance: float = 1e-13) -> Line:
    """On the principal axes, since large weights would otherwise swamp the penalty that settles collinear columns."""
    middle = problem.x.mean(axis=0)
    centred = problem.x - middle
    axes = np.linalg.qr(centred.T)[0] if len(centred) < len(middle) else np.linalg.eigh(gram(centred))[1]
    turned = np.ones((axes.shape[1] + 1, len(centred))).T
    np.matmul(centred, axes, out=turned[:, 1:])
    # Centring moves the slopes' penalty off zero if the dual coefficients have a total.
    origin = problem.total * middle
    theta, dual, gap = _follow_path(problem._replace(x=turned, y=problem.y - centred @ origin), tolerance)
    slopes = axes @ theta[1:] + origin
    return Line(slopes, theta[0] - middle @ slopes, dual, gap, problem.y - centred @ slopes - theta[0])


class _Penalised(NamedTuple):
    """The first column is the intercept's, which has no penalty."""

    x: Floats

    def times(self, coefficients: Floats) -> Floats:
        return self.x @ coefficients

    def transposed_times(self, vector: Floats) -> Floats:
        return vector @ self.x

    def solver(self, weights: Floats) -> Callable[[Floats], Floats]:
        curvature = gram(self.x, weights)
        np.fill_diagonal(curvature, curvature.diagonal() * (1 + 1e-15) + (np.arange(len(curvature)) > 0))
        scale = curvature.diagonal() ** -0.5
        curvature *= np.outer(scale, scale)
        return lambda pull: scale * np.linalg.solve(curvature, scale * pull)


def _follow_path(problem: Problem, tolerance: float) -> tuple[Floats, Floats, float]:
    x, y, cost, epsilon, total = problem
    penalty = np.minimum(np.arange(x.shape[1]), 1.0)
    hinges = Hinges(_Penalised(x), y, cost, _SIDES, epsilon, total * (1 - penalty), penalty)
    best = np.zeros(x.shape[1]), np.zeros(len(y)), np.inf
    for theta, dual, outside, spread, unmet in central_path(hinges):
        objective = theta[1:] @ theta[1:] / 2 + np.maximum(outside, 0).sum(axis=0) @ cost
        gap = max(spread / (objective + 1e-9 * min(cost.sum(), 1)), unmet)
        if gap < best[2]:
            best = theta, dual, gap
        if not gap > tolerance or spread < 1e-24 * cost.sum():
            break
    return best


def snapped(dual: Floats, residual: Floats, cost: Floats, epsilon: float) -> Floats:
    """An interior point never reaches a bound, so rows off the tube's edge are put at theirs."""
    beyond = abs(residual) - epsilon
    return np.where(beyond > EDGE, np.copysign(cost, residual), np.where(beyond < -EDGE, 0.0, dual))
