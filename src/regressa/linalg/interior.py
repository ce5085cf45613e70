"""Mehrotra's interior-point method for sums of hinge losses, which support vectors and quantiles both minimise."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from regressa import progress
from regressa.arrays import Floats

_MOST_STEPS = 1000


class Matrix(Protocol):
    def times(self, coefficients: Floats) -> Floats: ...

    def transposed_times(self, vector: Floats) -> Floats: ...

    def solver(self, weights: Floats) -> Callable[[Floats], Floats]:
        """For X'WX plus the penalty's curvature. It, or what it returns, may raise LinAlgError."""


class Hinges(NamedTuple):
    """The sum of cost * max(side * (y - X theta) - epsilon, 0) over rows and sides, plus a smooth part."""

    x: Matrix
    y: Floats
    cost: Floats
    sides: Floats  # a column of 1 and perhaps -1
    epsilon: float
    linear: Floats
    penalty: Floats  # the smooth part is linear @ theta + penalty @ theta**2 / 2


class Iterate(NamedTuple):
    theta: Floats
    dual: Floats
    outside: Floats  # each hinge's argument
    spread: float  # the gap between the primal and the dual objective, once the dual constraints are met
    unmet: float  # the share of their first violation that is left


def central_path(hinges: Hinges, borne: float = 0.5) -> Iterator[Iterate]:
    """From zero towards the optimum, until the caller has had enough or rounding ends it.

    For each row and side, `held` is the share of its cost that it bears, at first `borne`, and the share that is left.
    `slack` is its distance inside that edge and beyond it. At the optimum each product of the two is zero.
    """
    x, y, cost, sides, epsilon, linear, penalty = hinges
    theta, outside, unmet = np.zeros(len(linear)), sides * y - epsilon, 1.0
    slack = np.maximum([-outside, outside], 0) + 0.5
    held = np.empty_like(slack)
    held[0], held[1] = borne, 1 - borne

    def net(values: Floats) -> Floats:
        return values[0] if len(sides) == 1 else values[0] - values[1]

    def total(values: Floats) -> float:
        return float((values.reshape(-1, len(y)) @ cost).sum())

    for _ in progress.track(range(_MOST_STEPS), None, "interior-point step"):
        outside, dual = sides * (y - x.times(theta)) - epsilon, cost * net(held[0])
        yield Iterate(theta, dual, outside, spread := total(held * slack), unmet)
        ratio = slack / held
        give = 1 / (ratio[0] + ratio[1])
        aim: Floats | float = 0.0
        try:
            solve = x.solver(cost * give.sum(axis=0))
            for correcting in (False, True):
                push = outside + aim[0] - aim[1] if isinstance(aim, np.ndarray) else outside
                change = solve(x.transposed_times(dual + cost * net(give * push)) - linear - penalty * theta)
                borne_more = give * (push - sides * x.times(change))
                by_held = np.array([borne_more, -borne_more])
                by_slack = aim - slack - ratio * by_held
                lengths = 1 / np.maximum([-(by_held / held).min(), -(by_slack / slack).min()], 0.99)
                if penalty.any():  # it ties the primal step to the dual one
                    lengths[:] = lengths.min()
                if not correcting:
                    reached = total((held + lengths[0] * by_held) * (slack + lengths[1] * by_slack))
                    centre = max(reached / spread, 1e-2) ** 3 * spread / (2 * len(sides) * cost.sum())
                    aim = (centre - min(2 * lengths.min(), 1) * by_held * by_slack) / held
        except np.linalg.LinAlgError:
            return
        lengths = np.minimum(0.995 * lengths, 1)
        theta, unmet = theta + lengths[1] * change, unmet * (1 - lengths[0])
        held += lengths[0] * by_held
        slack += lengths[1] * by_slack
