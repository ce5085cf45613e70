"""The ordinary way to a GLM's optimum: rank, start, and Newton's method."""

from copy import copy
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.errors import ConvergenceError, DataError
from regressa.families.links import Power
from regressa.linalg.gram import Inverse
from regressa.solvers.absorbing import Absorber
from regressa.solvers.aliasing import Rank, clearly_full, find_rank
from regressa.solvers.likelihood import Likelihood
from regressa.solvers.newton import Point, Solution, Space, newton
from regressa.solvers.start import (
    Outline,
    first_guess,
    opening,
    outline,
    pooled,
    safe_start,
    space_for,
    start_at_data,
    warm_start,
)


class Problem(NamedTuple):
    """A likelihood, with what is known before the search."""

    likelihood: Likelihood
    whole: Outline
    rank: Rank
    space: Space
    guess: Floats
    inverse: Inverse | None


def set_up(likelihood: Likelihood, columns: Integers) -> Problem:
    """For a model of those columns; the others' coefficients are zero."""
    tiles, whole = likelihood.tiles, outline(likelihood)
    if not (0 < whole.variance < np.inf and whole.spread < np.inf and 0 < abs(whole.slope) < np.inf):
        raise DataError("The response's values are too large or too small to compute with. Change its units.")
    intercept = tiles.design.recipe.intercept and len(columns) > 0 and columns[0] == 0
    sample = None if likelihood.linear else tiles.sample()
    rank, sampled = None, None
    if sample and not tiles.design.layout.hidden:  # columns that are independent in a sample are so in all the rows
        opened = opening(likelihood, sample, whole, intercept)
        rank, sampled = clearly_full(sample, opened.gram, opened.weight, columns), opened.weight
    if rank is None:
        known = likelihood.opened
        likelihood.opened = opened = known if known and intercept else opening(likelihood, tiles, whole, intercept)
        if not np.isfinite(opened.gram.diagonal()).all():
            raise DataError("The predictors or weights span too many magnitudes to compute with. Check for outliers.")
        rank = find_rank(tiles, opened.gram, opened.weight, columns)
        if isinstance(absorber := opened.gram.absorber, Absorber):
            likelihood.delicate = absorber.delicate
    space = space_for(likelihood, whole, rank)
    guess, inverse = first_guess(likelihood, whole, rank, opened, intercept), None
    if sample and (share := (sampled or sample.sum(lambda tile: tile.weight)) / whole.weight) > 0:
        guess, inverse = warm_start(likelihood.family, likelihood.link, sample, guess, whole, space, share)
        if whole.spread > 0:
            rows = sample.table.rows / opened.weight * opened.gram.diagonal()
            guess = pooled(guess, tiles.design.layout, rows * whole.slope**2 / whole.spread)
    return Problem(likelihood, whole, rank, space, guess, inverse)


def rank_of_all(likelihood: Likelihood, columns: Integers) -> Rank:
    opened = opening(likelihood, likelihood.tiles, outline(likelihood), True)
    return find_rank(likelihood.tiles, opened.gram, opened.weight, columns)


def may_have_minima(likelihood: Likelihood) -> bool:
    """Several minima matter on small data, and wherever a link has a pole inside the domain."""
    return not likelihood.convex and (_has_pole(likelihood) or likelihood.tiles.dense)


def _has_pole(likelihood: Likelihood) -> bool:
    return type(likelihood.link) is Power and likelihood.bounds == (-np.inf, np.inf)


def search(problem: Problem, start: Floats | None, *, patient: bool) -> Solution:
    """Where the deviance may have several minima, the best from three kinds of start."""
    found, likelihood = _from_sums(problem) or _descend(problem, start, patient), problem.likelihood
    if not may_have_minima(likelihood) or (start is not None and found.inverse):
        return found
    level = copy(likelihood)
    if _has_pole(likelihood):
        level.bounds = (0.0, np.inf) if problem.whole.eta > 0 else (-np.inf, 0.0)
    for objective, other in (
        (level, safe_start(level, problem.whole, problem.space)),
        (likelihood, start_at_data(problem.likelihood, problem.whole, problem.space)),
    ):
        if other is None:
            continue
        rival = newton(objective, other, problem.space, patient=patient or not likelihood.has_limit)
        margin = 1e-9 if found.inverse else -1e-9  # a search that has fallen below the rival is on a better way
        if rival.inverse and not found.point.deviance <= rival.point.deviance * (1 + margin):
            found = rival
    return found


def _from_sums(problem: Problem) -> Solution | None:
    """Large least squares needs no second pass, unless cancellation would cost the sums more than five digits."""
    likelihood, rank, opened = problem.likelihood, problem.rank, problem.likelihood.opened
    if not (type(likelihood) is Likelihood and likelihood.linear and problem.space.costly and opened):
        return None
    if opened.gram.absorber or (opened.base and rank.columns[:1].tolist() != [0]):
        return None
    coefficients = rank.inverse.solve(opened.right)
    deviance = opened.squares - float(coefficients.dot(opened.right))
    if not rank.condition * opened.squares < 1e5 * deviance:
        return None
    coefficients[:1] += opened.base
    return Solution(
        coefficients, Point(deviance, 0 * coefficients, opened.gram, deviance), rank.inverse, 0 * coefficients, 1
    )


def _descend(problem: Problem, start: Floats | None, patient: bool) -> Solution:
    """From a given start if that leads to an optimum, else from our guess, else from a point that is safe."""
    likelihood, _, rank, space, guess, inverse = problem
    if start is not None and (found := newton(likelihood, within_rank(rank, start), space, patient=patient)).inverse:
        return found
    found = newton(likelihood, guess, space, guess=inverse, patient=patient)
    if found.inverse or (found.iterations and not patient):
        return found
    return newton(likelihood, valid_start(problem), space, patient=patient)


def within_rank(rank: Rank, start: Floats) -> Floats:
    """Coefficients with the same fitted values, and zero where a column is aliased."""
    allowed = np.zeros(len(start))
    allowed[rank.columns] = (start - start[rank.dropped] @ rank.null)[rank.columns]
    return allowed


def valid_start(problem: Problem) -> Floats:
    likelihood = problem.likelihood
    if (safe := safe_start(likelihood, problem.whole, problem.space)) is None:
        raise ConvergenceError(
            f"No coefficients give every row a valid mean for the {likelihood.family.name} family with the "
            f"{likelihood.link.name} link. Add an intercept, check the offset, or use another link."
        )
    return safe
