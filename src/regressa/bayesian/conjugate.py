"""The linear model with a normal-inverse-gamma prior, whose posterior is of the same form."""

import math
from dataclasses import replace

import numpy as np

from regressa.arrays import Floats
from regressa.bayesian.posterior import GlmPosterior
from regressa.bayesian.priors import Prior, SpreadPrior
from regressa.bayesian.squares import Squares
from regressa.design.design import Design
from regressa.errors import DataError
from regressa.linalg.gram import invert_triangle, triangle_of

_SHAPE = 1.0
_WIDE = 100  # columns, from which the time of an SVD matters


def conjugate_prior(prior: Prior, design: Design, sums: Squares) -> Prior:
    """The conjugate prior that stands in for independent ones.

    A conjugate prior's scales are multiples of sigma. Were they set at the response's deviation, a close fit would
    shrink too much and inflate sigma. So they are set at the sigma that the independent priors lead to, which is one
    integral, and sigma's prior is scaled to give that same posterior mean of its square.
    """
    assert prior.spread
    if prior.spread.power == -2:
        return replace(prior, reference=prior.reference or math.sqrt(prior.spread.rate / prior.spread.shape))
    standard = prior.standard(design)
    matrix, target = sums.about(standard.origin[:-1], standard.basis[:-1, :-1])
    values, along, rest = _principal(matrix, target)

    def misfit(variance: Floats) -> Floats:
        return rest / variance + (along**2 / (variance[:, None] + values**2)).sum(axis=1)

    low, high = np.array([-34.0, 12.0]) + math.log(max(1 / prior.spread.rate, math.sqrt(rest / sums.rows)))
    for _ in range(3):  # each grid covers what the last found to matter
        logs = np.linspace(low, high, 200)
        variance = np.exp(2 * logs)
        density = prior.spread.log_density(logs)[0] - sums.rows * logs - misfit(variance) / 2
        density -= np.log1p(values**2 / variance[:, None]).sum(axis=1) / 2
        inside = np.flatnonzero(density > density.max() - 25)
        low, high = logs[max(inside[0] - 1, 0)], logs[min(inside[-1] + 1, len(logs) - 1)]
    mean = float(np.average(variance, weights=np.exp(density - density.max())))
    scale = mean * max(_SHAPE - 1 + (sums.rows - float(misfit(np.array([mean]))[0])) / 2, _SHAPE)
    return replace(prior, spread=SpreadPrior(_SHAPE, scale, -2.0), reference=math.sqrt(mean))


def _principal(matrix: Floats, target: Floats) -> tuple[Floats, Floats, float]:
    """The singular values, the target's part along each, and its squares beyond them."""
    if len(matrix) > matrix.shape[1] >= _WIDE:
        squares, right = np.linalg.eigh(matrix.T @ matrix)
        if squares[0] > 1e-7 * squares[-1]:
            along = target @ matrix @ right / (values := np.sqrt(squares))
            return values, along, float(np.square(target - matrix @ (right @ (along / values))).sum())
    left, values, _ = np.linalg.svd(matrix, full_matrices=False)
    along = target @ left
    return values, along, float(np.square(target - left @ along).sum())


def exact(prior: Prior, design: Design, sums: Squares) -> GlmPosterior:
    assert prior.spread
    assert prior.reference
    standard = prior.standard(design)
    return updated(standard.origin[:-1], standard.basis[:-1, :-1] / prior.reference, prior.spread[:2], sums)


def updated(origin: Floats, basis: Floats, variance: tuple[float, float], sums: Squares) -> GlmPosterior:
    """From coefficients of origin + sigma basis u, with u standard normal, and an inverse gamma sigma^2."""
    size = basis.shape[1]
    upper = triangle_of(np.vstack([np.column_stack(sums.about(origin, basis)), np.eye(size, size + 1)]))
    root = basis @ invert_triangle(upper[:size, :size])
    mean = origin + root @ upper[:size, size]
    shape, scale = variance[0] + sums.rows / 2, variance[1] + float(upper[size, size]) ** 2 / 2
    if shape <= 1:
        raise DataError(
            "With so few rows, this prior of sigma leaves the posterior no finite variance. Add rows, or give the "
            "inverse_gamma a shape of 1 or more."
        )
    evidence = sums.from_weights - sums.rows * math.log(2 * math.pi) / 2 - np.log(abs(upper.diagonal()[:size])).sum()
    evidence += variance[0] * math.log(variance[1]) - shape * math.log(scale)
    evidence += math.lgamma(shape) - math.lgamma(variance[0])
    root *= math.sqrt(scale / (shape - 1))
    return GlmPosterior("exact", mean, root, mean, float(evidence), {}, variance=(shape, scale))
