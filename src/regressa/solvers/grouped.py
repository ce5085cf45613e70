"""Newton's method for thousands of small GLMs at once, where the interpreter's cost for each would dwarf the sums.

It settles only groups that converge in the plain way. The others are left to the general solver.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from regressa.arrays import Array, Floats, Mask, aligned_zeros
from regressa.design.tiles import Tile
from regressa.families.base import Curvature, mean_range
from regressa.solvers.likelihood import Likelihood, squared_pearson
from regressa.solvers.start import has_units

MAX_COLUMNS = 30
_ITERATIONS = 20
_TOLERANCE = 1e-9
_CONDITION = 1e6

Codes = Callable[[Tile], Array]


class Batched(NamedTuple):
    """A row for each group."""

    settled: Mask
    working: Floats
    roots: Floats
    conditions: Floats
    sums: Floats  # deviance, null deviance, Pearson's statistic, log-likelihood, iterations


def eta_by_group(tile: Tile, groups: Array, coefficients: Floats) -> tuple[Floats, Floats]:
    """The model matrix's first columns, as many as there are coefficients, and the linear predictor."""
    from regressa.design.kernels import grouped

    pieces = [x[: coefficients.shape[1]] for _, x in tile.x.expanded()]
    x = (
        np.ascontiguousarray(pieces[0])
        if len(pieces) == 1
        else np.hstack([np.empty((coefficients.shape[1], 0)), *pieces])
    )
    eta = np.empty(tile.count)
    grouped.times(x, groups, np.array(coefficients), eta)
    return x, eta if tile.offset is None else eta + tile.offset


def solve_groups(
    likelihood: Likelihood, codes: Codes, observations: Floats, weights: Floats, totals: Floats
) -> Batched:
    """`weights` and `totals` are each group's sums of the weights and of the weighted responses."""
    family, link, design = likelihood.family, likelihood.link, likelihood.tiles.design
    means, (low, high) = totals / weights, mean_range(family, link)
    start = np.zeros((len(weights), design.size))
    usable = (means > low) & (means < high) & (observations > design.size)
    if design.recipe.intercept:
        start[usable, 0] = link.link(means[usable])
        if design.recipe.offsets:
            null = _newton(likelihood, codes, start[:, :1].copy(), usable)
            start[:, :1], usable = null.working, null.settled
    found = _newton(likelihood, codes, start, usable)
    deviance = found.sums[:, 0]
    dispersions = np.broadcast_to(family.loglik_dispersion(deviance, observations, weights), len(weights))
    dispersions = np.where(found.settled, dispersions, 1.0)

    def work(tile: Tile) -> Array:
        own = codes(tile)
        excess = family.loglik_excess(
            tile, dispersions.take(own), link, lambda: eta_by_group(tile, own, found.working)[1]
        )
        return np.bincount(own, np.broadcast_to(excess, tile.count), len(weights))

    found.sums[:, 3] = likelihood.tiles.sum(work) - deviance / (2 * dispersions)
    return found


def _newton(likelihood: Likelihood, codes: Codes, working: Floats, usable: Mask) -> Batched:
    from regressa.design.kernels import grouped

    count, size = working.shape
    roots, steps, conditions = np.zeros((count, size, size)), np.zeros((count, size)), np.zeros(count)
    statistics, taken = np.full((count, 5), np.inf), np.zeros((count, size))
    moving, settled = usable.copy(), np.zeros(count, bool)
    for iteration in range(1, _ITERATIONS):
        sums = _sweep(likelihood, codes, working, "observed")
        grouped.solve(sums, roots, steps, conditions)
        deviance = sums[:, size, size]
        if iteration == 1:
            statistics[:, 1] = deviance
            moving &= deviance < np.inf
        risen = moving & ~(deviance <= statistics[:, 0] * (1 + 1e-12))
        taken[risen] /= 2
        working[risen] -= taken[risen]
        moving &= risen | ((conditions < _CONDITION) & (deviance > 0))
        going, longest = moving & ~risen, abs(steps).max(axis=1)
        statistics[going, 0], statistics[going, 4] = deviance[going], iteration
        if not has_units(likelihood.link):
            steps *= np.minimum(10 / longest, 1)[:, None]
        small = abs(np.vecdot(steps, sums[:, size, :size])) <= _TOLERANCE**2 * deviance
        done = going & small & (longest**2 * sums[:, 0, 0] <= (100 * _TOLERANCE) ** 2 * conditions * deviance)
        taken[going] = steps[going]
        working[going] += steps[going]
        settled |= done
        moving &= ~done
        if np.count_nonzero(moving) * 200_000 <= likelihood.tiles.table.rows * (iteration > 4):
            break  # the general solver takes the last few sooner than another sweep would
    if not likelihood.canonical:
        sums = _sweep(likelihood, codes, working, "expected")
        grouped.solve(sums, roots, steps, conditions)
    statistics[:, 0], statistics[:, 2] = sums[:, size, size], sums[:, size, size + 1]
    return Batched(settled & (conditions < _CONDITION), working, roots, conditions, statistics)


def _sweep(likelihood: Likelihood, codes: Codes, working: Floats, curvature: Curvature) -> Floats:
    from regressa.design.kernels import grouped

    (count, size), (low, high) = working.shape, likelihood.bounds

    def work(tile: Tile) -> Callable[[Floats], None]:
        own = codes(tile)
        x, eta = eta_by_group(tile, own, working)
        terms = likelihood.terms(tile, eta, curvature)
        deviance = (
            terms.deviance
            if (low, high) == (-np.inf, np.inf)
            else np.where((eta > low) & (eta < high), terms.deviance, np.inf)
        )
        pearson = deviance if likelihood.family.fixed_dispersion or likelihood.linear else squared_pearson(terms)
        v, w, first, second = (
            tile.weigh(np.asarray(each)) for each in (terms.score, terms.curvature, deviance, pearson)
        )
        return lambda sums: grouped.products(x, own, v, w, first, second, sums)

    return likelihood.tiles.fold(lambda: aligned_zeros((count, size + 1, (size + 9) // 8 * 8)), work)
