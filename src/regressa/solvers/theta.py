"""The negative binomial's theta by maximum likelihood, in turn with the coefficients.

The two are nearly orthogonal, so a few rounds suffice.
"""

from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.design.tiles import Tile, Tiles
from regressa.errors import ConvergenceError
from regressa.families.discrete import Poisson
from regressa.families.links import Link
from regressa.families.overdispersed import NegativeBinomial
from regressa.families.special import digamma_gap, is_whole
from regressa.solvers.glm import Optimum, maximise, resume
from regressa.solvers.likelihood import Likelihood

_LARGEST = 1e10  # times the mean: beyond it, the variance is Poisson's to ten digits


class Theta(NamedTuple):
    estimate: float
    std_error: float


def maximise_with_theta(tiles: Tiles, link: Link, start: Floats | None) -> tuple[Optimum, Theta]:
    """Where the counts vary no more than Poisson's, the likelihood is highest in the limit, and theta is infinite."""
    poisson = optimum = maximise(Likelihood(tiles, Poisson(), link), None, start)
    if optimum.problem is None:
        return optimum, Theta(np.inf, np.nan)
    rest, mean = optimum.problem.likelihood.tiles, optimum.problem.whole.mean

    def moments(tile: Tile) -> Floats:
        mu = link.inverse(tile.eta(poisson.estimates.working))
        excess, damping = (tile.y - mu) ** 2 - tile.y, (1 + mu / (1 + mean)) ** -2
        return np.array([tile.total(each) for each in (excess, excess * damping, mu * mu * damping)])

    slope_at_poisson, excess, square = rest.sum(moments)
    if max(slope_at_poisson, excess) <= 0:
        return optimum, Theta(np.inf, np.nan)
    theta, columns = square / max(excess, 1e-3 * square), np.flatnonzero(optimum.estimates.estimated)
    theta, iterations = theta_at(rest, link, optimum.estimates.working, theta, mean, 1e-2).estimate, optimum.iterations
    for _ in range(200):
        if theta == np.inf:
            return poisson, Theta(np.inf, np.nan)
        optimum = resume(optimum, Likelihood(tiles, NegativeBinomial(theta), link), columns, optimum.estimates.working)
        found = theta_at(rest, link, optimum.estimates.working, theta, mean, 1e-5)
        iterations += optimum.iterations
        # What matters is the change in the variance, which is slight where theta is large.
        if abs(found.estimate / theta - 1) < 1e-8 * (1 + theta / mean):
            return optimum._replace(iterations=iterations), Theta(theta, found.std_error)
        theta = found.estimate
    raise ConvergenceError('The negative binomial\'s theta did not converge. Try family="quasipoisson".')


def theta_at(tiles: Tiles, link: Link, coefficients: Floats, theta: float, mean: float, tolerance: float) -> Theta:
    """At fixed means: Newton's method on log theta, kept inside a bracket."""

    def work(tile: Tile) -> Floats:
        y, mu = tile.y, link.inverse(tile.eta(coefficients))
        change = (y - mu) / (mu + theta)
        log_change = np.where(change > -0.5, np.log1p(change), np.log((y + theta) / (mu + theta)))
        counts, weights = y, np.ones(tile.count) if tile.weights is None else tile.weights
        if y.max(initial=0) < tile.count and is_whole(y):  # the special functions once for each count
            weights = np.bincount(np.rint(y).astype(np.intp), weights).astype(float)
            counts = np.arange(len(weights), dtype=float)
        (gaps, slopes), (gap, slope) = digamma_gap(counts + theta), digamma_gap(np.array([theta]))
        first = weights.dot(gap - gaps) + tile.total(log_change - change)
        return np.array([first, weights.dot(slopes - slope) + tile.total(change * change / (y + theta))])

    low, high = -np.inf, np.inf
    for _ in range(200):
        first, second = tiles.sum(work)
        here, bend = np.log(theta), first + theta * second
        low, high = (here, high) if first > 0 else (low, here)
        step = np.clip(-first / bend, -2, 2) if bend < 0 else np.copysign(2, first)
        if not low <= here + step <= high:
            step = (low + high) / 2 - here
        theta = float(np.exp(here + step))
        if theta > _LARGEST * mean:
            return Theta(np.inf, np.nan)
        if abs(step) < tolerance:
            break
    return Theta(theta, float((-second) ** -0.5))
