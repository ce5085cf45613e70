"""Linear support vector regression on any number of rows, to the exact optimum.

The loss is linear in the rows above the tube, within it and below it. So each of the three groups can be replaced by
its mean, and only rows near an edge need stand alone (Portnoy and Koenker, 1997). The answer is optimal if every row
is then found in its own group. Newton's method on a smoothed loss first finds the edges closely.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from regressa import progress
from regressa.arrays import Array, Floats, Mask
from regressa.kernels.distances import spans
from regressa.kernels.interior import Line, gram, interior_point, snapped
from regressa.kernels.support import Problem
from regressa.sweep import add_up
from regressa.threads import ordered_map

_MOST_PASSES = 12
_ASTRAY = 1e-9


def solve_linear(problem: Problem) -> Line:
    rows, width = problem.x.shape
    few = max(2000, 40 * width)
    line = interior_point(problem) if rows <= 4 * few else _by_groups(problem, few)
    cost, epsilon = problem.cost, problem.epsilon
    return line._replace(dual=_each(problem, lambda at: snapped(line.dual[at], line.residual[at], cost[at], epsilon)))


def _joined(line: Line) -> Floats:
    return np.append(line.slopes, line.intercept)


def _blocks(problem: Problem, work: Callable[[slice], Any]) -> Any:
    return ordered_map(work, spans(len(problem.y), max(2**20 // (problem.x.shape[1] + 4), 1024)))


def _each(problem: Problem, work: Callable[[slice], Array], kind: type = float) -> Array:
    """A value for each row, by blocks, so that the temporary arrays stay in the cache."""
    result: Array = np.empty(len(problem.y), kind)
    list(_blocks(problem, lambda rows: np.copyto(result[rows], work(rows))))
    return result


def _residuals(problem: Problem, theta: Floats, rows: slice | Array) -> Floats:
    return problem.y[rows] - theta[-1] - problem.x[rows] @ theta[:-1]


def _by_groups(problem: Problem, few: int) -> Line:
    x, y, cost, epsilon, _ = problem
    random = np.random.default_rng(0)  # it changes the route, and not the optimum
    chosen = np.sort(random.choice(len(y), min(8 * few, len(y)), replace=False))
    reach = _reach(problem, x[chosen])
    # Rows that weigh much, or are the few that a column has, are the likelier to be drawn.
    running = np.cumsum(cost * reach)
    drawn, times = np.unique(np.searchsorted(running, running[-1] * random.random(few)), return_counts=True)
    sample = problem._replace(x=x[drawn], y=y[drawn], cost=times * running[-1] / few / reach[drawn])
    theta = _smoothed(problem, _joined(interior_point(sample, 1e-4)), reach, chosen, few)
    group, distance = np.empty(len(y), np.int8), running

    def sort(rows: slice) -> None:
        residual = _residuals(problem, theta, rows)
        group[rows] = (residual > epsilon).view(np.int8) - (residual < -epsilon).view(np.int8)
        distance[rows] = abs(abs(residual) - epsilon) / reach[rows]

    def astray(rows: slice | Array) -> Floats:
        residual = line.residual[rows]
        return np.where(group[rows] == 0, abs(residual) - epsilon, epsilon - group[rows] * residual)

    list(_blocks(problem, sort))
    alone = distance <= np.quantile(distance[chosen], share := max(few / len(y), 0.004))
    while True:
        line, count = _grouped(problem, group, alone), np.count_nonzero(alone)
        wrong = np.flatnonzero(_each(problem, lambda rows: astray(rows) > _ASTRAY, bool) & ~alone)
        if not len(wrong):
            return line
        if len(wrong) > count // 4:
            alone |= distance <= np.quantile(distance[chosen], share := min(2 * share, 1))
        alone[wrong if len(wrong) <= count else wrong[np.argpartition(-astray(wrong), count)[:count]]] = True


def _reach(problem: Problem, sample: Floats) -> Floats:
    """In proportion to the standard error of each row's fitted value: the root of its leverage."""
    middle = sample.mean(axis=0)
    spread, axes = np.linalg.eigh(gram(sample - middle))
    axes = axes / np.sqrt(np.maximum(spread, 0) + 1)

    def work(rows: slice) -> Floats:
        white = axes.T @ problem.x[rows].T
        white -= (middle @ axes)[:, None]
        return np.sqrt(np.einsum("ij,ij->j", white, white) + 1 / len(sample))

    return _each(problem, work)


def _smoothed(problem: Problem, theta: Floats, reach: Floats, chosen: Array, few: int) -> Floats:
    """Newton's steps, with the loss's kinks rounded over the few rows nearest to them."""
    x, y, cost, epsilon, total = problem
    penalised, share = np.arange(len(theta)) < len(theta) - 1, min(max(2 * few / len(y), 0.03), 0.3)
    some, best, least, step = x[chosen], theta, np.inf, np.zeros(len(theta))

    def work(rows: slice) -> tuple[float, Floats, Floats]:
        residual, half = _residuals(problem, theta, rows), band * reach[rows]
        beyond = abs(residual) - epsilon
        ramps = np.clip(beyond / half, -1, 1) - np.clip((-2 * epsilon - beyond) / half, -1, 1)
        dual = np.copysign(ramps * cost[rows] / 2, residual)
        near = np.flatnonzero(abs(beyond) < half)
        edges = 1 + (beyond[near] + 2 * epsilon < half[near])
        curvature = gram(
            np.column_stack([x[rows][near], np.ones(len(near))]), edges * cost[rows][near] / half[near] / 2
        )
        return float(np.maximum(beyond, 0) @ cost[rows]), np.append(dual @ x[rows], dual.sum()), curvature

    for _ in progress.track(range(_MOST_PASSES), None, "smoothed step"):
        distance = abs(abs(y[chosen] - theta[-1] - some @ theta[:-1]) - epsilon) / reach[chosen]
        band = max(float(np.quantile(distance, share)), _ASTRAY)
        loss, pull, curvature = add_up(_blocks(problem, work))
        if (objective := loss + theta[:-1] @ theta[:-1] / 2 + total * theta[-1]) < least:
            best, least = theta, objective
            step = np.linalg.lstsq(curvature + np.diag(penalised), pull - np.where(penalised, theta, total))[0]
        else:
            step = step / 3
        theta = best + step
        if np.quantile(abs(some @ step[:-1] + step[-1]) / reach[chosen], 0.9) < band / 2:
            return theta
    return best


def _grouped(problem: Problem, group: Array, alone: Mask) -> Line:
    x, y, cost = problem[:3]

    def work(rows: slice) -> tuple[Floats, Floats, Floats]:
        members = ((group[rows] == np.array([[-1], [0], [1]], np.int8)) & ~alone[rows]) * cost[rows]
        return members @ x[rows], members @ y[rows], members.sum(axis=1)

    sum_x, sum_y, mass = add_up(_blocks(problem, work))
    used, own = mass > 0, np.flatnonzero(alone)
    line = interior_point(
        problem._replace(
            x=np.vstack([x[own], sum_x[used] / mass[used, None]]),
            y=np.append(y[own], sum_y[used] / mass[used]),
            cost=np.append(cost[own], mass[used]),
        )
    )
    shares = np.zeros(3)
    shares[used] = line.dual[len(own) :] / mass[used]
    dual = _each(problem, lambda rows: shares.take(group[rows] + 1) * cost[rows])
    dual[own] = line.dual[: len(own)]
    return line._replace(dual=dual, residual=_each(problem, partial(_residuals, problem, _joined(line))))
