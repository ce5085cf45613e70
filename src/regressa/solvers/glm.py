"""Maximum likelihood for a GLM, wherever the optimum lies: inside the domain, on its edge, or at infinity."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers, Mask
from regressa.design.absorbed import AbsorbingLayout
from regressa.design.tiles import Tile
from regressa.errors import ConvergenceError, DataError, listing
from regressa.linalg.gram import Gram, Inverse
from regressa.solvers.aliasing import Rank, no_rank
from regressa.solvers.boundary import barrier_for, is_near_edge, solve_on_edge
from regressa.solvers.connections import (
    Absorption,
    certain_groups,
    connectivity,
    emptied_columns,
    empty_levels,
    uncertain,
)
from regressa.solvers.likelihood import InterceptOnly, Likelihood
from regressa.solvers.newton import Point, Solution, newton
from regressa.solvers.search import Problem, rank_of_all, search, set_up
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
    absorption: Absorption | None = None
    null: Floats | None = None  # see Rank; a linear model keeps it, to take in more rows


class Optimum(NamedTuple):
    """`problem` is that of the rows whose fitted values stay finite, if there are any."""

    estimates: Estimates
    deviance: float
    pearson: float
    iterations: int
    problem: Problem | None
    information: Gram | None = None


def estimates_from(rank: Rank, found: Solution, limit: Limit | None = None, edge_rows: int = 0) -> Estimates:
    assert found.inverse is not None
    estimated = np.zeros(len(found.coefficients), bool)
    estimated[rank.columns] = True
    inverse = Inverse(found.inverse.extra, found.inverse.root)
    return Estimates(found.coefficients, inverse, estimated, rank.probes, rank.condition, limit, edge_rows)


def maximise(likelihood: Likelihood, columns: Integers | None = None, start: Floats | None = None) -> Optimum:
    """Over the given columns, or all."""
    layout = likelihood.tiles.design.layout
    columns = np.arange(len(layout.names)) if columns is None else columns
    if isinstance(layout, AbsorbingLayout) and np.count_nonzero(columns < layout.hidden) > 1 - (layout.hidden == 1):
        return _maximise_absorbing(likelihood, layout, columns, start)
    return _maximise(set_up(likelihood, columns), start)


def _maximise_absorbing(
    likelihood: Likelihood, layout: AbsorbingLayout, columns: Integers, start: Floats | None
) -> Optimum:
    """Groups whose responses are all at one end are set aside first, since there may be thousands."""
    certain = np.zeros(layout.working_size - layout.first_cell)
    if likelihood.has_limit:
        certain = certain_groups(likelihood.tiles, likelihood.ends)
    rest, emptied = likelihood, np.empty(0, np.intp)
    if certain.any():
        rest = likelihood.on(likelihood.tiles.where(lambda tile: uncertain(tile, layout, certain)))
        if (gone := empty_levels(rest.tiles, layout)).all():
            raise DataError("Every absorbed group's responses are all the same, so nothing is left to estimate from.")
        emptied = emptied_columns(layout, gone)
    problem = set_up(rest, np.setdiff1d(columns, emptied) if len(emptied) else columns)
    optimum = _maximise(problem, start)
    estimates, limit, beyond = optimum.estimates, optimum.estimates.limit, 0.0
    if certain.any():
        aside = likelihood.tiles.where(lambda tile: ~uncertain(tile, layout, certain))
        beyond, rows = aside.sum(lambda tile: (likelihood.deviance_at_ends(tile), tile.count_up(np.ones(tile.count))))
        # The groups' own directions outweigh any other; two of them differ where a new row's groups pull both ways.
        first, rays = (limit.direction, limit.rays) if limit else (0 * estimates.working, 0 * estimates.working[None])
        pulls = [layout.from_cells(certain * np.where(certain > 0, tilt, 1.0)) for tilt in (1.1, 0.9)]
        limit = Limit(
            first + (2 + len(layout.names) ** 0.5 * np.linalg.norm(first)) * pulls[0],
            np.vstack([rays + 1e3 * pull for pull in pulls]),
            limit.ends if limit else 0 * first,
            int(rows) + (limit.rows if limit else 0),
        )
    estimated = estimates.estimated.copy()
    estimated[emptied] = True
    assert rest.opened is not None
    gram = optimum.information if layout.iterative and optimum.information else rest.opened.gram
    exact = not layout.iterative or len(layout.spans) == 1
    linked = connectivity(layout, gram)
    # Degrees of freedom are those of all the rows: setting groups aside may disconnect the others.
    whole = rank_of_all(likelihood, columns) if certain.any() else problem.rank
    design = likelihood.tiles.design
    weighted = design.recipe.weights or (design.response and design.response.levels)  # so that a row may not count
    empty = empty_levels(likelihood.tiles, layout) if weighted else np.zeros(len(certain), bool)
    rank = len(whole.columns) - whole.redundant - layout.iterative * np.count_nonzero(empty)
    absorption = Absorption(int(estimated.sum() - rank), exact, linked, np.where(empty, np.nan, certain))
    probes = (
        np.vstack([estimates.probes, 1e6 * layout.from_cells(empty.astype(float))]) if empty.any() else estimates.probes
    )
    estimates = replace(estimates, estimated=estimated, probes=probes, limit=limit, absorption=absorption)
    return optimum._replace(estimates=estimates, deviance=optimum.deviance + beyond, pearson=optimum.pearson + beyond)


def _maximise(first: Problem, start: Floats | None) -> Optimum:
    likelihood, design = first.likelihood, first.likelihood.tiles.design
    problem: Problem | None = first
    assert problem is not None
    rank, limit, edge_rows, beyond = problem.rank, None, 0, 0.0
    found = search(problem, start, patient=False)
    iterations = found.iterations
    if found.inverse is None and design.layout.iterative and not likelihood.canonical:
        # Such a link is slow to settle, and a needless search for a limit among so many effects is slower still.
        found = patient if (patient := search(problem, found.coefficients, patient=True)).inverse else found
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
    deviance, pearson = max(found.point.deviance, 0.0) + beyond, found.point.pearson + beyond
    return Optimum(estimates, deviance, pearson, iterations, problem, found.point.information)


def resume(near: Optimum, likelihood: Likelihood, columns: Integers, start: Floats) -> Optimum:
    """As `maximise`, but skipping the set-up where a nearby problem's optimum was an ordinary one."""
    known, problem = near.estimates, near.problem
    if problem and not (known.limit or known.edge_rows) and known.estimated[columns].all():
        problem = problem._replace(likelihood=likelihood, space=replace(problem.space, columns=columns))
        found = newton(likelihood, start, problem.space, patient=False)
        if found.inverse and not is_near_edge(problem, found.coefficients):
            estimates = estimates_from(problem.rank._replace(columns=columns), found)
            estimates = replace(estimates, absorption=known.absorption)
            return Optimum(estimates, max(found.point.deviance, 0.0), found.point.pearson, found.iterations, problem)
    return maximise(likelihood, columns, start)


def not_converged(names: tuple[str, ...], step: Floats) -> ConvergenceError:
    moving = dict.fromkeys(names[j] for j in np.flatnonzero(abs(step) >= abs(step).max(initial=0) / 10))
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

    def work(tile: Tile) -> float:
        excess = family.loglik_excess(tile, dispersion, likelihood.link, lambda: eta(tile))
        return float(excess.sum()) if isinstance(excess, np.ndarray) else excess * tile.count

    return float(likelihood.tiles.sum(work) - optimum.deviance / (2 * dispersion))
