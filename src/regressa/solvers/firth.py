"""Firth's (1993) bias reduction: the root of the score plus half of each row's leverage times the link's bend.

With the leverages held, that is the gradient of a likelihood with pseudo-observations, so Newton's method takes it
safely; the leverages are then renewed. With a canonical link the root maximises the likelihood times Jeffreys' prior.
"""

from dataclasses import replace

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.design.matrix import Form
from regressa.design.tiles import Tile
from regressa.families.base import Curvature, Terms
from regressa.families.links import derivative
from regressa.linalg.gram import Inverse
from regressa.solvers.glm import Optimum, estimates_from, not_converged
from regressa.solvers.likelihood import Likelihood
from regressa.solvers.newton import Solution, examine, newton
from regressa.solvers.search import Problem

_ROUNDS = 2000


class _Adjusted(Likelihood):
    def __init__(self, plain: Likelihood, at: Floats, form: Form) -> None:
        super().__init__(plain.tiles, plain.family, plain.link)
        self.at, self.form = at, form

    def terms(self, tile: Tile, eta: Floats, curvature: Curvature) -> Terms:
        link = self.link
        held = super().terms(tile, tile.eta(self.at), "expected").curvature
        assert held is not None
        leverage = tile.x.quadratic(self.form) * held  # for each unit of weight
        deviance, score, weight = super().terms(tile, eta, curvature)
        mu = link.inverse(eta)
        if weight is not None:
            turn = derivative(lambda at: link.bend(at, link.inverse(at)) + 0 * at, eta, np.array(1e-4))
            weight = weight + np.maximum(-turn, 0) * leverage / 2
        penalty = -np.log(np.maximum(abs(link.slope(eta, mu)), 1e-300))
        return Terms(deviance + leverage * penalty, score + leverage * link.bend(eta, mu) / 2, weight)


def reduce_bias(problem: Problem, moving: Integers | None = None, start: Floats | None = None) -> Optimum:
    """Only the `moving` columns are estimated, but the leverages are always those of the whole model."""
    likelihood, space, design = problem.likelihood, problem.space, problem.likelihood.tiles.design
    inner = space if moving is None else replace(space, columns=moving)
    coefficients, step = problem.guess if start is None else start, np.zeros(design.size)
    for rounds in range(1, _ROUNDS):
        point, inverse = examine(likelihood, coefficients, space)
        if inverse is None:
            break
        adjusted = _Adjusted(likelihood, coefficients, Form(design.layout, inverse, space.condition > 1e8))
        found = newton(adjusted, coefficients, inner, limit=1, polish=False)
        if found.inverse:
            estimates = estimates_from(problem.rank, Solution(found.coefficients, point, inverse, step, rounds))
            deviance = likelihood.evaluate(found.coefficients, None).deviance
            return Optimum(estimates, deviance, point.pearson, rounds, problem)
        earlier, step = step, found.coefficients - coefficients
        if abs(step).max() > 0.99 * inner.reach:  # on separated data the root is further out the more rows there are
            inner = replace(inner, reach=2 * inner.reach)
        coefficients = coefficients + (_with_remainder(step, earlier) if rounds % 4 == 0 else step)
    raise not_converged(design.layout.names, step)


def _with_remainder(step: Floats, earlier: Floats) -> Floats:
    """Near the root the steps shrink by a steady ratio, so their remaining sum can be taken at once (Aitken)."""
    ratio = step.dot(earlier) / earlier.dot(earlier)
    steady = np.linalg.norm(step - ratio * earlier) < 0.05 * (1 - ratio) * np.linalg.norm(step)
    return step / (1 - ratio) if steady and abs(ratio) < 0.99 else step


def log_determinant(inverse: Inverse) -> float:
    """Of the information, over the columns that are estimated."""
    lead = inverse.extra > 0
    corner = inverse.root[~lead & inverse.root.any(axis=1)]
    return -float(np.log(inverse.extra[lead]).sum() + 2 * np.linalg.slogdet(corner)[1])
