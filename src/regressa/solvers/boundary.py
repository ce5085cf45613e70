"""Optima at which some means lie on the edge of their range: log-binomial, identity or square-root Poisson.

A log barrier, which here is just a response moved slightly inwards, shows which rows end on the edge. Holding those
there leaves an ordinary smooth problem in fewer coefficients, which Newton's method solves in full.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Mask
from regressa.design.tiles import Tile
from regressa.families.base import Curvature, Terms
from regressa.linalg.gram import Gram, Inverse
from regressa.solvers.aliasing import find_rank
from regressa.solvers.likelihood import Likelihood
from regressa.solvers.newton import Point, Solution, newton
from regressa.solvers.search import Problem
from regressa.solvers.start import safe_start


class Barrier(Likelihood):
    mean = 0.0
    strength = 1e-2

    def terms(self, tile: Tile, eta: Floats, curvature: Curvature) -> Terms:
        inward = np.where(np.isfinite(self.ends(tile)), tile.y + self.strength * (self.mean - tile.y), tile.y)
        return self.family.terms(self.link, inward, eta, curvature)


def barrier_for(problem: Problem) -> Barrier:
    likelihood = problem.likelihood
    barrier = Barrier(likelihood.tiles, likelihood.family, likelihood.link)
    barrier.mean = problem.whole.mean
    return barrier


def slack(likelihood: Likelihood, tile: Tile, coefficients: Floats) -> Floats:
    """How far each row is from an edge that it may reach; inf where it has none."""
    return np.nan_to_num(abs(tile.eta(coefficients) - likelihood.ends(tile)), nan=np.inf, posinf=np.inf)


def is_near_edge(problem: Problem, coefficients: Floats) -> bool:
    likelihood = problem.likelihood
    if not likelihood.has_edge:
        return False
    least = min(likelihood.tiles.each(lambda tile: slack(likelihood, tile, coefficients).min(initial=np.inf)))
    return least < 1e-6 * problem.space.resolution


class _Subspace:
    """An objective of `origin + coordinates @ basis`."""

    ridge: Floats | None = None

    def __init__(self, inner: Likelihood, origin: Floats, basis: Floats) -> None:
        self.inner, self.origin, self.basis, self.canonical = inner, origin, basis, inner.canonical

    def evaluate(self, coefficients: Floats, curvature: Curvature) -> Point:
        point = self.inner.evaluate(self.origin + coefficients @ self.basis, curvature)
        information = point.information and Gram(self.basis @ point.information.dense() @ self.basis.T, np.empty(0))
        return point._replace(score=self.basis @ point.score, information=information)

    def factor(self, coefficients: Floats) -> Floats:
        return self.inner.factor(self.origin + coefficients @ self.basis) @ self.basis.T


class OnEdge(NamedTuple):
    solution: Solution
    rows: int


def solve_on_edge(problem: Problem) -> OnEdge | None:
    """The covariance is that of the estimates given that those rows stay on the edge."""
    likelihood, space, barrier = problem.likelihood, problem.space, barrier_for(problem)
    if (start := safe_start(barrier, problem.whole, space)) is None:
        return None
    path, iterations = [start], 0
    for barrier.strength in 10.0 ** -np.arange(1, 11):
        found = newton(barrier, path[-1], space, tolerance=max(barrier.strength * 1e-3, 1e-11), polish=False)
        path.append(found.coefficients)
        iterations += found.iterations
        if barrier.strength < 1e-6 and (edge := _hold(problem, path[-3], path[-1])):
            ceiling = likelihood.evaluate(path[-1], None).deviance
            if edge.solution.point.deviance <= ceiling + 1e-10 * (ceiling + space.weight):
                return OnEdge(edge.solution._replace(iterations=iterations + edge.solution.iterations), edge.rows)
    return None


def _hold(problem: Problem, earlier: Floats, later: Floats) -> OnEdge | None:
    """Solve with the rows held whose slack shrinks with the barrier, which is a hundred times weaker `later`."""
    likelihood, space = problem.likelihood, problem.space

    def held(tile: Tile) -> Mask:
        return slack(likelihood, tile, later) < 0.3 * slack(likelihood, tile, earlier)

    def work(tile: Tile) -> tuple[Floats, Gram, float, int]:
        gap = tile.weigh(likelihood.ends(tile) - tile.eta(later))
        ones = np.ones(tile.count)
        return *tile.x.products(gap, tile.weights), tile.total(ones), int(tile.count_up(ones))

    on_edge = likelihood.tiles.where(held)
    right, gram, weight, rows = on_edge.sum(work)
    if not rows:
        found = newton(likelihood, later, space)
        return OnEdge(found, 0) if found.inverse else None
    rank = find_rank(on_edge, gram, weight, space.columns)
    origin = later + rank.inverse.solve(right)
    if max(on_edge.each(lambda tile: slack(likelihood, tile, origin).max(initial=0))) > 1e-11 * space.resolution:
        return None
    basis = np.linalg.qr(rank.null.T)[0].T
    others = _Subspace(likelihood.on(likelihood.tiles.where(lambda tile: ~held(tile))), origin, basis)
    inner = replace(space, columns=np.arange(len(basis)), resolution=space.resolution + abs(origin).sum())
    found = newton(others, np.zeros(len(basis)), inner)
    if found.inverse is None:
        return None
    inverse = Inverse(np.zeros(len(origin)), basis.T @ found.inverse.root)
    return OnEdge(
        Solution(origin + found.coefficients @ basis, found.point, inverse, later * 0, found.iterations), rows
    )
