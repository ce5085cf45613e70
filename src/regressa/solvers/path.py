"""The elastic net along falling penalties, by proximal Newton steps that each start where the last ended."""

from collections.abc import Iterator
from math import log
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.errors import ConvergenceError, DataError
from regressa.solvers.likelihood import Likelihood
from regressa.solvers.losses import Loss, Spot, Squares, Tall
from regressa.solvers.quadratic import FEW_COLUMNS, Penalty
from regressa.solvers.wide import Wide

_BARRED = 1e200  # a penalty that keeps a column out
# A step this small a share of the objective is the last, and is taken unchecked: it leaves far less.
_ALONG, _LOPSIDED, _FINAL = 2e-5, 1e-9, 1e-17
_INNER, _INNERMOST = 2e-8, 1e-9  # the share that ends a step's coordinate descent, and before an exact solve
_STEPS = 200
_STRIDE, _LEAST = 0.6, 1e-12  # a wide path falls by no more than this ratio, down to this share of its first penalty


class Solution(NamedTuple):
    working: Floats
    deviance: float


def loss_of(likelihood: Likelihood) -> Loss:
    tiles = likelihood.tiles
    wide = tiles.design.size > max(tiles.table.rows, FEW_COLUMNS)
    return (Wide if wide else Squares if likelihood.linear else Tall)(likelihood)


class Net:
    """Minimises deviance / (2 total weight) + penalty (l1_ratio |b| + (1 - l1_ratio) b² / 2), b being standardised."""

    def __init__(self, loss: Loss, l1_ratio: float) -> None:
        self.loss, self.l1_ratio, likelihood = loss, l1_ratio, loss.likelihood
        self._spot = self._start()
        self._trail: list[tuple[float, Floats]] = []  # the last two penalties, with their solutions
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
        self._shape = Penalty(l1_ratio * self.loss.spread, (1 - l1_ratio) / self._unit * self.loss.spread**2)
        self.largest = float(slopes.max()) / max(l1_ratio, 1e-3) or 1.0

    def penalties(self, count: int, wide: bool) -> Floats:
        """From the least that keeps every column out, evenly on a log scale."""
        # glmnet's range would leave a ridge on many rows far too strong, so a tall path ends where the lasso's does.
        return self.largest * np.geomspace(1, 1e-2 if wide else 1e-4 * max(self.l1_ratio, 1e-3), count)

    def penalty(self, size: float) -> Penalty:
        return Penalty(size * self._shape.l1 + self._barred, size * self._shape.l2)

    def solve(self, size: float, *, exactly: bool = False) -> Solution:
        if size == np.inf or size * self.l1_ratio >= self.largest * max(self.l1_ratio, 1e-3) * (1 - 1e-12):
            return self.null
        # Too long a stride lets in far more columns than there are rows, and those leave one at a time.
        while (
            self.loss.leaps
            and self.l1_ratio
            and size < (stop := _STRIDE * self._latest)
            and stop > _LEAST * self.largest
        ):
            self._advance(stop, False)
        return self._advance(size, exactly)

    @property
    def _latest(self) -> float:
        return self._trail[-1][0] if self._trail else self.largest

    def _advance(self, size: float, exactly: bool) -> Solution:
        penalty = self.penalty(size)
        self._leap(size, penalty, None if exactly else penalty)
        solution = self._minimise(penalty, exactly)
        self._trail = [*self._trail[-1:], (size, solution.working)]
        return solution

    def _leap(self, size: float, penalty: Penalty, rough: Penalty | None) -> None:
        """Guess by carrying on in a straight line, which for a linear lasso is right until its columns change."""
        last = self._guess
        if len(self._trail) == 2 and self._trail[0][0] > self._trail[1][0] > size:
            (far, before), (near, _) = self._trail
            linear = self.loss.likelihood.linear
            reach = (near - size) / (far - near) if linear else log(near / size) / log(far / near)
            guess = last + min(reach, 1.5) * (last - before)
            guess[(np.sign(guess) != np.sign(last)) & (penalty.l1 > 0)] = 0
            self._guess = guess
        if not self.loss.leaps:
            return
        spot = self.loss.evaluate(self._guess, rough)
        # The last penalty was larger, so a guess that cannot match its objective is a poor one.
        if self._guess is not last and not spot.value + penalty.at(spot.at) <= self._reached:
            spot, self._guess = self.loss.evaluate(last, rough), last
        # The last step was taken unchecked, and may have left the possible means.
        self._spot = spot if spot.value < np.inf else self.loss.evaluate(self._spot.at, rough)

    def follow(self, penalties: Floats, chosen: float | None = None) -> Iterator[Solution]:
        """The path ends early where it cannot be followed, unless the chosen penalty is yet to come."""
        for place, size in enumerate(penalties.tolist()):
            try:
                yield self.solve(size, exactly=size == chosen)
            except ConvergenceError:
                if not place or (chosen is not None and size >= chosen):
                    raise
                return

    def _start(self) -> Spot:
        loss, likelihood = self.loss, self.loss.likelihood
        at, level = np.zeros(likelihood.tiles.design.size), likelihood.link.link(np.array([loss.mean]))[0]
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
        rough, enough = (None, _FINAL) if exactly else (penalty, _LOPSIDED if loss.lopsided else _ALONG)
        for _ in range(_STEPS):
            cost = spot.value + penalty.at(spot.at)
            scale = min(cost, self._reached) + 1e-300
            inner = (_INNERMOST if exactly or loss.lopsided else _INNER) * scale
            target, length = loss.step(spot, penalty, self._guess, inner, exactly, struggling)
            move, self._guess = target - spot.at, target
            size = length + float((penalty.l2 * move).dot(move))
            stalled = before <= size < 1e-12 * scale  # rounding, in an ill-conditioned model
            if loss.exact or stalled or size <= enough * scale:
                value = max(spot.value - float(spot.score.dot(move)) + length / 2, 0.0)
                self._reached = max(value + penalty.at(target), 1e-6 * cost)
                return Solution(target, 2 * loss.weight * value)
            share = 1.0
            while not (trial := loss.evaluate(target, rough)).value + penalty.at(target) <= cost + 1e-11 * scale:
                share /= 2
                target = self._guess = spot.at + share * move
                # Where a column's rows are all nearly certain, it has next to no curvature, and its step is vast.
                if share * np.clip(np.nan_to_num(abs(move).max()), 1, 1e20) < 1e-9:
                    self._spot, self._guess = loss.evaluate(spot.at), spot.at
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
