"""Linear support vector regression by Mehrotra's interior-point method, whose steps hardly grow with the cost."""

from typing import NamedTuple

import numpy as np

from regressa import progress
from regressa.arrays import Floats
from regressa.kernels.distances import spans
from regressa.kernels.support import Problem
from regressa.threads import ordered_map

EDGE = 1e-6  # a row this near the tube's edge is on it
_MOST_STEPS = 300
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


def _follow_path(problem: Problem, tolerance: float) -> tuple[Floats, Floats, float]:
    """The first column is the intercept's.

    For each row and side of the tube, `held` is the share of its cost that it bears and the share that is left, and
    `slack` is its distance inside that edge and beyond it. At the optimum each product of the two is zero.
    """
    x, y, cost, epsilon, total = problem
    theta, penalised = np.zeros(x.shape[1]), np.arange(x.shape[1]) > 0
    outside = _SIDES * y - epsilon
    held, slack = np.full((2, 2, len(y)), 0.5), np.maximum([-outside, outside], 0) + 0.5
    unmet, best = 1.0, (theta, np.zeros(len(y)), np.inf)
    for _ in progress.track(range(_MOST_STEPS), None, "interior-point step"):
        outside, dual = _SIDES * (y - x @ theta) - epsilon, cost * (held[0, 0] - held[0, 1])
        spread = (held * slack).sum(axis=(0, 1)) @ cost
        objective = theta[1:] @ theta[1:] / 2 + np.maximum(outside, 0).sum(axis=0) @ cost
        gap = max(spread / (objective + 1e-9 * min(cost.sum(), 1)), unmet)
        if gap < best[2]:
            best = theta, dual, gap
        if not gap > tolerance or spread < 1e-24 * cost.sum():
            break
        ratio = slack / held
        give = 1 / (ratio[0] + ratio[1])
        curvature = gram(x, cost * (give[0] + give[1]))
        np.fill_diagonal(curvature, curvature.diagonal() * (1 + 1e-15) + penalised)
        scale = curvature.diagonal() ** -0.5
        curvature *= np.outer(scale, scale)

        aim: Floats | float = 0.0
        for correcting in (False, True):
            push = outside + aim[0] - aim[1] if isinstance(aim, np.ndarray) else outside
            pull = (dual + cost * (give[0] * push[0] - give[1] * push[1])) @ x - np.where(penalised, theta, total)
            try:
                change = scale * np.linalg.solve(curvature, scale * pull)
            except np.linalg.LinAlgError:
                return best
            by_held = _SIDES[:, None] * (give * (push - _SIDES * (x @ change)))
            by_slack = aim - slack - ratio * by_held
            length = 1 / max(-(by_held / held).min(), -(by_slack / slack).min(), 0.99)
            if not correcting:
                reached = ((held + length * by_held) * (slack + length * by_slack)).sum(axis=(0, 1)) @ cost
                centre = max(reached / spread, 1e-2) ** 3 * spread / (4 * cost.sum())
                aim = (centre - min(2 * length, 1) * by_held * by_slack) / held
        length = min(0.995 * length, 1)
        theta, unmet = theta + length * change, unmet * (1 - length)
        held += length * by_held
        slack += length * by_slack
    return best


def snapped(dual: Floats, residual: Floats, cost: Floats, epsilon: float) -> Floats:
    """An interior point never reaches a bound, so rows off the tube's edge are put at theirs."""
    beyond = abs(residual) - epsilon
    return np.where(beyond > EDGE, np.copysign(cost, residual), np.where(beyond < -EDGE, 0.0, dual))
