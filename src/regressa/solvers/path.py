"""The elastic net along falling penalties, by proximal Newton steps that each start where the last ended."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.errors import ConvergenceError, DataError
from regressa.solvers.likelihood import Likelihood
from regressa.solvers.losses import Spot, loss_of
from regressa.solvers.quadratic import Penalty

_BARRED = 1e200  # a penalty that keeps a column out
# A step this small a share of the objective is the last, and is taken unchecked: it leaves far less.
_ALONG, _FINAL = 2e-5, 1e-17
_INNER = 2e-8  # the share that ends a step's coordinate descent
_STEPS = 200


class Solution(NamedTuple):
    working: Floats
    deviance: float


class Net:
    """Minimises deviance / (2 total weight) + penalty (l1_ratio |b| + (1 - l1_ratio) b² / 2), b being standardised."""

    def __init__(self, likelihood: Likelihood, l1_ratio: float) -> None:
        self.loss, self.l1_ratio = loss_of(likelihood), l1_ratio
        self._spot = self._start(likelihood)
        self._guess, self._reached = self._spot.at, np.inf
        self._barred = np.where(self.loss.spread > 0, 0.0, _BARRED)
        self._barred[: self.loss.first] = 0
        nothing = np.full(len(self._guess), _BARRED)
        nothing[: self.loss.first] = 0
        self.null = self._minimise(Penalty(nothing, np.zeros(len(nothing))), exactly=True)
        if likelihood.tiles.design.recipe.offsets:
            self._spot = self.loss.evaluate(self.null.working)
        # glmnet standardises a Gaussian response too, which divides the ridge part by its standard deviation.
        self._unit = (np.sqrt(2 * self._spot.value) or 1.0) if likelihood.linear else 1.0
        slopes = np.divide(abs(self._spot.score), self.loss.spread, where=self.loss.spread > 0, out=0 * nothing)
        self.largest = float(slopes.max()) / max(l1_ratio, 1e-3) or 1.0

    def penalties(self, count: int, wide: bool) -> Floats:
        """From the least that keeps every column out, evenly on a log scale."""
        # glmnet's range would leave a ridge on many rows far too strong, so a tall path ends where the lasso's does.
        return self.largest * np.geomspace(1, 1e-2 if wide else 1e-4 * max(self.l1_ratio, 1e-3), count)

    def penalty(self, size: float) -> Penalty:
        spread = self.loss.spread
        l1, l2 = size * self.l1_ratio * spread, size * (1 - self.l1_ratio) / self._unit * spread**2
        return Penalty(l1 + self._barred, l2)

    def solve(self, size: float, *, exactly: bool = False) -> Solution:
        if size == np.inf or size * self.l1_ratio >= self.largest * max(self.l1_ratio, 1e-3) * (1 - 1e-12):
            return self.null
        return self._minimise(self.penalty(size), exactly)

    def follow(self, penalties: Floats, chosen: float | None = None) -> Iterator[Solution]:
        """The path ends early where it cannot be followed, unless the chosen penalty is yet to come."""
        for place, size in enumerate(penalties.tolist()):
            try:
                yield self.solve(size, exactly=size == chosen)
            except ConvergenceError:
                if not place or (chosen is not None and size >= chosen):
                    raise
                return

    def _start(self, likelihood: Likelihood) -> Spot:
        loss, design = self.loss, likelihood.tiles.design
        at, level = np.zeros(design.size), likelihood.link.link(np.array([loss.mean]))[0]
        if not np.isfinite(level):
            raise DataError(
                f"The response's mean is {loss.mean:g}, which the {likelihood.link.name} link cannot reach. "
                "Check that the response varies, or use another link."
            )
        at[: loss.first] = level - loss.mean_offset
        if (spot := loss.evaluate(at)).value == np.inf:
            raise DataError(
                f"With every coefficient at zero, the {likelihood.link.name} link gives means that the "
                f'{likelihood.family.name} family cannot have. Keep the intercept, or use link="log".'
            )
        return spot

    def _minimise(self, penalty: Penalty, exactly: bool) -> Solution:
        loss, spot, before, struggling = self.loss, self._spot, np.inf, False
        for _ in range(_STEPS):
            cost = spot.value + penalty.at(spot.at)
            scale = min(cost, self._reached) + 1e-300
            inner = 0.0 if exactly else _INNER * scale
            target, length = loss.step(spot, penalty, self._guess, inner, struggling)
            move, self._guess = target - spot.at, target
            size = length + float((penalty.l2 * move).dot(move))
            stalled = before <= size < 1e-12 * scale  # rounding, in an ill-conditioned model
            if loss.exact or stalled or size <= (_FINAL if exactly else _ALONG) * scale:
                value = max(spot.value - float(spot.score.dot(move)) + length / 2, 0.0)
                self._reached = max(value + penalty.at(target), 1e-6 * cost)
                return Solution(target, 2 * loss.weight * value)
            share = 1.0
            while not (trial := loss.evaluate(target)).value + penalty.at(target) <= cost + 1e-11 * scale:
                share /= 2
                target = spot.at + share * move
                if share < 1e-9:
                    self._spot = loss.evaluate(spot.at)
                    raise self._failure()
            struggling, before = share < 1 or size > 0.1 * before, size
            spot = self._spot = trial
        raise self._failure()

    def _failure(self) -> ConvergenceError:
        likelihood = self.loss.likelihood
        return ConvergenceError(
            f"The penalised {likelihood.family.name} fit with the {likelihood.link.name} link did not converge; its "
            "optimum may lie at the edge of the means that are possible. Use a larger penalty, or another link."
        )
