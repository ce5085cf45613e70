"""Maximum likelihood for a GLM: rank, start, Newton's method, and the statistics of the fit."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Mask
from regressa.design.tiles import Tile
from regressa.errors import ConvergenceError, DataError
from regressa.linalg.gram import Inverse
from regressa.solvers.aliasing import Rank, clearly_full, find_rank
from regressa.solvers.likelihood import InterceptOnly, Likelihood
from regressa.solvers.newton import Solution, Space, newton
from regressa.solvers.start import (
    Outline,
    first_guess,
    level_start,
    opening,
    outline,
    safe_start,
    space_for,
    warm_start,
)

ITERATIONS = 100


@dataclass(frozen=True, eq=False)
class Estimates:
    """In the design's working coordinates. A column that is not estimated has coefficient zero."""

    working: Floats
    inverse: Inverse
    estimated: Mask
    probes: Floats


class Problem(NamedTuple):
    """A likelihood, with what is known before the search."""

    likelihood: Likelihood
    whole: Outline
    rank: Rank
    space: Space
    guess: Floats
    inverse: Inverse | None


def set_up(likelihood: Likelihood) -> Problem:
    tiles, whole = likelihood.tiles, outline(likelihood)
    if not (0 < whole.variance < np.inf and whole.spread < np.inf and 0 < abs(whole.slope) < np.inf):
        raise DataError("The response's values are too large or too small to compute with. Change its units.")
    sample = None if likelihood.linear else tiles.sample()
    rank = None
    if sample:  # columns that are independent in a sample are so in all the rows
        opened = opening(likelihood, sample, whole)
        rank, share = clearly_full(sample, opened.gram, opened.weight), opened.weight / whole.weight
    if rank is None:
        opened = opening(likelihood, tiles, whole)
        if not np.isfinite(opened.gram.diagonal()).all():
            raise DataError("The predictors or weights span too many magnitudes to compute with. Check for outliers.")
        rank, likelihood.plain = find_rank(tiles, opened.gram, opened.weight), opened.gram
    space, guess, inverse = space_for(likelihood, whole, rank), first_guess(likelihood, whole, rank, opened), None
    if sample and share > 0:
        guess, inverse = warm_start(likelihood.family, likelihood.link, sample, guess, whole, space, share)
    return Problem(likelihood, whole, rank, space, guess, inverse)


def search(problem: Problem, start: Floats | None = None, limit: int = ITERATIONS) -> Solution:
    """From the user's start if that leads to an optimum, else from our guess, else from a point that is safe."""
    likelihood, whole, rank, space, guess, inverse = problem
    if start is not None:
        dropped = np.delete(np.arange(len(start)), rank.columns)
        start = start - np.linalg.solve(rank.null[:, dropped].T, start[dropped]) @ rank.null
        if (found := newton(likelihood, start, space, limit=limit)).inverse:
            return found
    found = newton(likelihood, guess, space, limit=limit, guess=inverse)
    if found.inverse or found.iterations == limit:
        return found
    if (safe := safe_start(likelihood, whole, space)) is None:
        raise ConvergenceError(
            f"No coefficients give every row a valid mean for the {likelihood.family.name} family with the "
            f"{likelihood.link.name} link. Add an intercept, check the offset, or use another link."
        )
    return newton(likelihood, safe, space, limit=limit)


def estimates_of(problem: Problem, found: Solution) -> Estimates:
    assert found.inverse is not None
    estimated = np.zeros(len(found.coefficients), bool)
    estimated[problem.rank.columns] = True
    return Estimates(found.coefficients, found.inverse, estimated, problem.rank.probes)


def null_deviance(likelihood: Likelihood, whole: Outline, space: Space) -> float:
    """Of the intercept and the offset alone; NaN where those give no valid mean."""
    family, recipe = likelihood.family, likelihood.tiles.design.recipe
    if recipe.intercept and not (recipe.offsets or whole.moved):
        mean = np.array([whole.mean])
        return max(likelihood.tiles.sum(lambda tile: tile.total(family.deviance(tile.y, mean))), 0.0)
    null = InterceptOnly(likelihood.tiles, family, likelihood.link)
    if recipe.intercept:
        start, line = np.array([level_start(null, whole)]), replace(space, columns=np.arange(1), condition=1.0)
        deviance = newton(null, start, line, limit=ITERATIONS, tolerance=1e-7, polish=False).point.deviance
    else:
        deviance = null.evaluate(np.zeros(1), None).deviance
    return max(deviance, 0.0) if deviance < np.inf else np.nan


def log_likelihood(likelihood: Likelihood, coefficients: Floats, deviance: float, rows: float, weight: float) -> float:
    family = likelihood.family
    dispersion = family.loglik_dispersion(deviance, rows, weight)
    if dispersion == 0:
        return np.inf

    def work(tile: Tile) -> float:
        return family.loglik_excess(tile, dispersion, likelihood.link, lambda: likelihood.eta(tile, coefficients))

    return float(likelihood.tiles.sum(work) - deviance / (2 * dispersion))
