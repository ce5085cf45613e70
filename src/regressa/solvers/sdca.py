"""Stochastic dual coordinate ascent for penalised linear and logistic fits (Shalev-Shwartz and Zhang, 2016).

The method needs a ridge on every coefficient, which a lasso and an intercept lack. So each pass has a ridge about an
anchor that follows the solution, with momentum. At the optimum that ridge pulls no more.
"""

import numpy as np

from regressa.arrays import Floats
from regressa.errors import ConvergenceError
from regressa.solvers.path import Net, Solution
from regressa.solvers.wide import in_memory

_PASSES = 20_000
_TOLERANCE = 1e-9  # of the slopes, as a share of a typical residual


def ascend_dual(net: Net, size: float, seed: int) -> tuple[Solution, Floats]:
    """The solution, and the objective at the start and after each pass."""
    from regressa.design.kernels.penalised import ascend

    loss, likelihood, first = net.loss, net.loss.likelihood, net.loss.first
    columns, y, offset, weights = in_memory(likelihood.tiles)
    spread, centre = np.where(loss.spread > 0, loss.spread, 1.0), loss.centre * first
    centre[:first] = 0
    x = np.subtract(columns.T, centre, order="C")
    x /= spread
    shares, penalty = weights / loss.weight, net.penalty(size)
    penalty = penalty._replace(l1=penalty.l1 / spread, l2=penalty.l2 / spread**2)
    lengths = np.einsum("ij,ij->i", x, x)
    # The least ridge with which one pass makes headway: a typical row's step then moves its own fit by about half.
    stiffness = float((shares * shares).dot(lengths)) * (1.0 if likelihood.linear else loss.mean * (1 - loss.mean))
    extra = np.maximum(stiffness - penalty.l2, 0.0)
    give = 1 / (penalty.l2 + extra)
    known = np.array([y, offset, shares, np.einsum("ij,ij,j->i", x, x, give)])

    def examine(at: Floats) -> tuple[float, Floats, float]:
        terms = likelihood.family.terms(likelihood.link, y, x.dot(at) + offset, None)
        slope = (shares * terms.score).dot(x) - penalty.l2 * at
        unmet = np.where(at == 0, abs(slope) - penalty.l1, abs(slope - penalty.l1 * np.sign(at)))
        return float(shares.dot(terms.deviance)) / 2, terms.score, float(unmet.max())

    at = net.null.working.copy()
    value, residuals, unmet = examine(at)
    limit = _TOLERANCE * np.sqrt(shares.dot(residuals**2))
    costs, anchor, run, random = [value], at, 0, np.random.default_rng(seed)
    duals, pull = np.zeros(len(y)), extra * at
    while not unmet <= limit:
        if len(costs) > _PASSES:
            raise ConvergenceError(
                f"Dual coordinate ascent did not converge in {_PASSES:,} passes, as columns are nearly dependent. "
                'Use solver="cd", or a larger penalty.'
            )
        before, at = at, np.empty(len(at))
        ascend(x, known, not likelihood.linear, random.permutation(len(y)), penalty.l1, give, duals, pull, at)
        value, _, unmet = examine(at)
        costs.append(value + penalty.at(at))
        run = run + 1 if costs[-1] < costs[-2] else 0
        moved = at + max(run - 1, 0) / (run + 8) * (at - before)
        pull += extra * (moved - anchor)
        anchor = moved
    working = at / spread
    working[:first] -= centre.dot(working)
    return Solution(working, 2 * loss.weight * value), np.array(costs)
