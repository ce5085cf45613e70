"""Maximum likelihood for a GLM, wherever the optimum lies: inside the domain, on its edge, or at infinity."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers, Mask
from regressa.design.tiles import Tile
from regressa.errors import ConvergenceError, listing
from regressa.linalg.gram import Inverse
from regressa.solvers.aliasing import Rank, no_rank
from regressa.solvers.boundary import barrier_for, is_near_edge, solve_on_edge
from regressa.solvers.likelihood import InterceptOnly, Likelihood
from regressa.solvers.newton import Point, Solution, newton
from regressa.solvers.search import Problem, search, set_up
from regressa.solvers.separation import Attempt, Cells, Limit, find_limit
from regressa.solvers.start import level_start, outline, space_for


@dataclass(frozen=True, eq=False)
class Estimates:
    """In the design's working coordinates. With a limit, `working` and `inverse` are those of its finite part."""

    working: Floats
    inverse: Inverse  # of the information, at dispersion one
    estimated: Mask  # false where aliased
    probes: Floats  # see Rank
    condition: float
    limit: Limit | None = None
    edge_rows: int = 0


class Optimum(NamedTuple):
    """`problem` is that of the rows whose fitted values stay finite, if there are any."""

    estimates: Estimates
    deviance: float
    pearson: float
    iterations: int
    problem: Problem | None


def estimates_from(rank: Rank, found: Solution, limit: Limit | None = None, edge_rows: int = 0) -> Estimates:
    assert found.inverse is not None
    estimated = np.zeros(len(found.coefficients), bool)
    estimated[rank.columns] = True
    return Estimates(found.coefficients, found.inverse, estimated, rank.probes, rank.condition, limit, edge_rows)


def maximise(likelihood: Likelihood, columns: Integers | None = None, start: Floats | None = None) -> Optimum:
    """Over the given columns, or all."""
    design = likelihood.tiles.design
    problem: Problem | None = set_up(likelihood, np.arange(design.size) if columns is None else columns)
    assert problem is not None
    rank, limit, edge_rows, beyond = problem.rank, None, 0, 0.0
    found = search(problem, start, patient=False)
    iterations = found.iterations
    if found.inverse is None and likelihood.has_limit:
        # Rows that press on an edge would keep the search for a limit from converging, so a barrier holds them off.
        rows = _Rows(barrier_for(problem) if likelihood.has_edge else likelihood, rank.columns)
        failed = rows.attempt(problem.guess, False) if likelihood.has_edge else Attempt(rank, found)
        if failed.solution.inverse is None and (separated := find_limit(rows, failed, design.to_natural)):
            limit, cells, start = separated
            beyond = likelihood.tiles.where(lambda tile: cells(tile)[0]).sum(likelihood.deviance_at_ends)
            problem, (_, found) = _Rows(likelihood, rank.columns).without(cells).solve(start, False)
    if problem and likelihood.has_edge and (found.inverse is None or is_near_edge(problem, found.coefficients)):
        found, edge_rows = solve_on_edge(problem) or (found._replace(inverse=None), 0)
    if problem and found.inverse is None:
        found = search(problem, found.coefficients, patient=True)
        if found.inverse is None or is_near_edge(problem, found.coefficients):
            raise not_converged(design.layout.names, found.step)
    iterations += found.iterations * (found.iterations != iterations)
    estimates = estimates_from(rank, found, limit, edge_rows)
    return Optimum(
        estimates, max(found.point.deviance, 0.0) + beyond, found.point.pearson + beyond, iterations, problem
    )


def resume(near: Optimum, likelihood: Likelihood, columns: Integers, start: Floats) -> Optimum:
    """As `maximise`, but skipping the set-up where a nearby problem's optimum was an ordinary one."""
    known, problem = near.estimates, near.problem
    if problem and not (known.limit or known.edge_rows) and known.estimated[columns].all():
        problem = problem._replace(likelihood=likelihood, space=replace(problem.space, columns=columns))
        found = newton(likelihood, start, problem.space, patient=False)
        if found.inverse and not is_near_edge(problem, found.coefficients):
            estimates = estimates_from(problem.rank._replace(columns=columns), found)
            return Optimum(estimates, max(found.point.deviance, 0.0), found.point.pearson, found.iterations, problem)
    return maximise(likelihood, columns, start)


def not_converged(names: tuple[str, ...], step: Floats) -> ConvergenceError:
    moving = [names[column] for column in np.flatnonzero(abs(step) >= abs(step).max(initial=0) / 10)]
    return ConvergenceError(
        f"The fit did not converge: {listing(moving)} kept moving. The likely cause is a link that cannot reach the "
        "means of some rows, such as a log link where responses are negative, or an extreme outlier. Try the family's "
        "usual link, or fewer terms."
    )


class _Rows:
    """A GLM as a separable problem: a row at an end of the response's range is its own one cell."""

    def __init__(self, likelihood: Likelihood, columns: Integers) -> None:
        self.likelihood, self.tiles, self.columns = likelihood, likelihood.tiles, columns

    def _sides(self, tile: Tile) -> Floats:
        ends = self.likelihood.ends(tile)
        return np.where(np.isinf(ends), np.sign(ends), 0.0)

    def margins(self, tile: Tile, direction: Floats) -> Floats:
        return (self._sides(tile) * tile.x.times(direction))[None]

    def vectors(self, tile: Tile, cells: Mask) -> Iterator[Floats]:
        chosen = tile.only(cells[0])
        sides = self._sides(chosen)
        return ((piece * sides[rows]).T for rows, piece in chosen.x.expanded())

    def without(self, cells: Cells) -> "_Rows":
        return _Rows(self.likelihood.on(self.tiles.where(lambda tile: ~cells(tile)[0])), self.columns)

    def solve(self, start: Floats, patient: bool) -> tuple[Problem | None, Attempt]:
        if self.tiles.sum(lambda tile: tile.count):
            problem = set_up(self.likelihood, self.columns)
            return problem, Attempt(problem.rank, search(problem, start, patient=patient))
        rank, zeros = no_rank(len(start), self.columns), np.zeros(len(start))
        return None, Attempt(rank, Solution(zeros, Point(0.0, zeros, None, 0.0), rank.inverse, zeros, 0))

    def attempt(self, start: Floats, patient: bool) -> Attempt:
        return self.solve(start, patient)[1]


def null_deviance(likelihood: Likelihood, optimum: Optimum) -> float:
    """Of the intercept and the offset alone; NaN where those give no valid mean."""
    family, recipe, problem = likelihood.family, likelihood.tiles.design.recipe, optimum.problem
    whole = problem.whole if problem and not optimum.estimates.limit else outline(likelihood)
    if recipe.intercept and not (recipe.offsets or whole.moved):
        mean = np.array([whole.mean])
        return max(likelihood.tiles.sum(lambda tile: tile.total(family.deviance(tile.y, mean))), 0.0)
    null = InterceptOnly(likelihood.tiles, family, likelihood.link)
    if not recipe.intercept:
        deviance = null.evaluate(np.zeros(1), None).deviance
        return deviance if deviance < np.inf else np.nan
    line = space_for(likelihood, whole, no_rank(1, np.arange(1))._replace(columns=np.arange(1)))
    found = newton(null, np.array([level_start(null, whole)]), line, tolerance=1e-7, patient=False, polish=False)
    if found.inverse:
        return max(found.point.deviance, 0.0)
    try:
        return maximise(likelihood, np.arange(1)).deviance
    except ConvergenceError:
        return np.nan


def log_likelihood(likelihood: Likelihood, optimum: Optimum, rows: float) -> float:
    family, estimates, problem = likelihood.family, optimum.estimates, optimum.problem
    whole = problem.whole if problem and not estimates.limit else outline(likelihood)
    dispersion = family.loglik_dispersion(optimum.deviance, rows, whole.weight)
    if dispersion == 0:
        return np.inf

    def eta(tile: Tile) -> Floats:
        coefficients = estimates.working + (1e3 * estimates.limit.direction if estimates.limit else 0)
        return np.clip(tile.eta(coefficients), likelihood.bounds[0] + 1e-300, likelihood.bounds[1] - 1e-300)

    excess = likelihood.tiles.sum(
        lambda tile: family.loglik_excess(tile, dispersion, likelihood.link, lambda: eta(tile))
    )
    return float(excess - optimum.deviance / (2 * dispersion))
