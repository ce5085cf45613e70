"""The minimum of a convex quadratic plus an elastic net penalty."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.errors import ConvergenceError

FEW_COLUMNS = 64  # up to here exact solves cost less than loading a compiled kernel
_CYCLES = 6
_ROUNDS = 150
_JITTER = 1e-11  # lets dependent columns be solved for; it damps a step, and does not move the optimum


class Penalty(NamedTuple):
    """The sum of l1 |b| + l2 b² / 2."""

    l1: Floats
    l2: Floats

    def at(self, x: Floats) -> float:
        return float(self.l1.dot(abs(x)) + 0.5 * (self.l2 * x).dot(x))

    def of(self, columns: Integers | slice) -> "Penalty":
        return Penalty(self.l1[columns], self.l2[columns])


class Quadratic:
    """About `origin`: a Gram matrix with the slopes as its state, or else a row for each column, with residuals."""

    def __init__(self, rows: Floats, state: Floats, origin: Floats, *, gram: bool) -> None:
        self.rows, self.state, self.origin, self.gram = rows, state, origin, gram

    @cached_property
    def bend(self) -> Floats:
        return self.rows.diagonal().clip(0) if self.gram else np.einsum("ij,ij->i", self.rows, self.rows)

    def state_at(self, x: Floats) -> Floats:
        return self.state - (x - self.origin).dot(self.rows)

    def minimum(self, penalty: Penalty, start: Floats, tolerance: float) -> Floats:
        """Until a cycle over the coefficients gains less than the tolerance. With none, the minimum is exact."""
        if len(start) > FEW_COLUMNS:
            start, settled = self._descend(penalty, start, tolerance)
            if settled and tolerance:
                return start
        return self._pivot(penalty, start)

    def _descend(self, penalty: Penalty, start: Floats, tolerance: float) -> tuple[Floats, bool]:
        """Coordinate descent with Anderson's extrapolation (Bertrand and Massias, 2021)."""
        from regressa.design.kernels.penalised import descend

        def cost(x: Floats, state: Floats) -> float:
            fit = (self.origin - x).dot(self.state + state) if self.gram else state.dot(state)
            return 0.5 * fit + penalty.at(x)

        trail, states = np.empty((_CYCLES + 1, len(start))), np.empty((_CYCLES + 1, len(self.state)))
        trail[0], states[0] = start, self.state_at(start)
        floor = 1e-14 * penalty.at(start)
        for _ in range(_ROUNDS if tolerance else _ROUNDS // 5):
            if descend(self.rows, self.gram, self.bend, *penalty, trail, states) <= max(tolerance, floor):
                return trail[-1], True
            steps = trail[1:] - trail[:-1]
            products = steps.dot(steps.T)
            products.flat[:: _CYCLES + 1] += 1e-12 * products.trace()
            shares = np.linalg.solve(products, np.ones(_CYCLES))
            shares /= shares.sum()
            leap = shares.dot(trail[1:]), shares.dot(states[1:])
            trail[0], states[0] = leap if cost(*leap) < cost(trail[-1], states[-1]) else (trail[-1], states[-1])
        return trail[-1], False

    def _pivot(self, penalty: Penalty, start: Floats) -> Floats:
        """An active set method: solve with the signs held, and stop where the first coefficient reaches zero."""
        x, settled, kinked = start.copy(), False, penalty.l1 > 0
        for _ in range(100 + 20 * len(x)):
            state = self.state_at(x)
            slope = (state if self.gram else self.rows.dot(state)) - penalty.l2 * x
            entering = (x == 0) & (abs(slope) > penalty.l1 * (1 + 1e-9))
            while True:
                if settled and not entering.any():
                    return x
                active = (entering | (x != 0)).nonzero()[0]
                signs = np.sign(np.where(entering, slope, x)[active])
                step = self._solve(active, penalty.l2[active], slope[active] - penalty.l1[active] * signs)
                back = (step * signs < 0) & kinked[active]
                if not (wrong := back & entering[active]).any():
                    break
                entering[active[wrong]] = False
            room = np.where(back, -x[active] / step, np.inf)
            length = room.min(initial=1.0)
            x[active] = np.where(room <= length, 0.0, x[active] + length * step)
            settled = length == 1
        raise ConvergenceError("The penalised fit did not settle on its columns. Try a larger penalty or l1_ratio=0.9.")

    def _solve(self, active: Integers, l2: Floats, right: Floats) -> Floats:
        rows, ridge = self.rows[active], l2 + _JITTER * self.bend[active] + 1e-300
        if not self.gram and len(rows) > rows.shape[1] and l2.all():  # Woodbury's identity, for the smaller system
            scaled = rows / ridge[:, None]
            inner = rows.T.dot(scaled) + np.eye(rows.shape[1])
            return right / ridge - scaled.dot(np.linalg.solve(inner, right.dot(scaled)))
        square = rows[:, active] if self.gram else rows.dot(rows.T)
        return np.linalg.solve(square + np.diag(ridge), right)
