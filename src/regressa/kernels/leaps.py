"""Two ways to the optimum of support vector regression with a kernel, whose time hardly grows with the cost.

A kernel matrix of low rank makes the problem a linear one. Otherwise Newton's method solves it with the loss's kinks
rounded over a band, which then narrows. A step factorises the matrix of only the rows in the band.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from regressa.arrays import Array, Floats, Integers
from regressa.kernels.linear_support import solve_linear
from regressa.kernels.support import Problem
from regressa.linalg.triangular import invert_root, pivots

_NARROWING, _ASTRAY = 0.4, 0.05
_FIRST, _FINE = 0.01, 1e-3  # no first band is narrower than the one; below the other, each is solved exactly
_FIRST_ROWS = 1500
_MOST_BANDS, _MOST_STEPS, _MOST_UNSETTLED = 40, 100, 2
_LEAST_RIDGE = 1e-13  # of the diagonal, or rounding would leave the matrix without a factor


class Matrix(NamedTuple):
    """A kernel matrix, which is never whole."""

    diagonal: Floats
    block: Callable[[Integers], Floats]  # a new array
    column: Callable[[int], Floats]
    times: Callable[[Floats], Floats]


def low_rank(matrix: Matrix, cost: Floats, most: int) -> Floats | None:
    """Rows whose inner products are the matrix, closely enough for these costs, if `most` columns suffice."""
    factor, left = np.empty((most, len(cost))), matrix.diagonal.copy()
    small = min(1e-6 / cost.max(), 1e-9) + 1e-14 * left
    rank = len(list(pivots(matrix.column, left, small, factor)))
    return np.ascontiguousarray(factor[:rank].T) if rank and not (left > small).any() else None


def through_factor(matrix: Matrix, x: Floats, start: Problem, dual: Floats) -> Floats:
    """Better coefficients with the same total. The problem's responses are the residuals of `dual`."""
    cost, total = start.cost, dual.sum()
    found = solve_linear(start._replace(x=x, y=start.y + matrix.times(dual), total=total)).dual.clip(-cost, cost)
    room = np.minimum(abs(found), cost - abs(found))
    if abs(excess := found.sum() - total) <= room.sum():
        return found - excess * room / (room.sum() or 1)
    return found if abs(excess) <= 1e-14 * abs(found).sum() else dual


class _Loss(NamedTuple):
    """The rounded loss, by the dual coefficient that each residual calls for."""

    last: Floats
    ridge: Floats
    cost: Floats
    epsilon: float

    def dual(self, residual: Floats) -> Floats:
        moved = residual + self.ridge * self.last
        return np.copysign(np.clip((abs(moved) - self.epsilon) / self.ridge, 0, self.cost), moved)

    def pieces(self, residual: Floats) -> Array:
        """Zero within the tube, one in the band and two beyond it; negative below."""
        dual = self.dual(residual)
        return np.sign(dual) * (1 + (abs(dual) >= self.cost))


def newton_steps(matrix: Matrix, start: Problem, dual: Floats, gap: float, most: int) -> Iterator[Floats | None]:
    """Ever better coefficients with the same total, and None for each step between them.

    The problem's responses are the residuals of `dual`. It ends if over `most` rows would have to be factorised, or
    if rounding keeps it from settling.
    """
    _, residual, cost, epsilon, _ = start
    total, least, band = dual.sum(), _LEAST_RIDGE * matrix.diagonal, max(gap, _FIRST)
    loss = _Loss(dual, np.maximum(band / cost, least), cost, epsilon)
    while np.count_nonzero(abs(pieces := loss.pieces(residual)) == 1) > _FIRST_ROWS and band > _FIRST:
        loss = loss._replace(ridge=np.maximum((band := band * _NARROWING) / cost, least))
    unsettled, settled = 0, False
    for _ in range(_MOST_BANDS):
        for step in range(_MOST_STEPS):  # the first keeps the last band's pieces, which are the better guess
            if (free := np.count_nonzero(abs(pieces) == 1)) > most:
                return
            try:
                target, shift = _target(matrix, loss, pieces, dual, residual, total)
            except np.linalg.LinAlgError:
                least = 10 * least
                break
            moved = matrix.times(change := target - dual)
            astray = np.count_nonzero(loss.pieces(residual - moved - shift) != pieces)
            settled = bool(free and not astray)
            length = 1.0 if settled else _length(loss, dual, residual, change, moved, shift, total)
            dual, residual = target if settled else dual + length * change, residual - length * (moved + shift)
            pieces = loss.pieces(residual)
            yield dual.clip(-cost, cost) if settled else None
            if settled or (step and length < 1e-11) or (band > _FINE and length > 0.5 and astray < _ASTRAY * free):
                break
        band *= _NARROWING if step else _NARROWING**3
        unsettled += step == _MOST_STEPS - 1 or (not settled and band < _FINE / 10)
        if unsettled > _MOST_UNSETTLED:
            return
        loss = _Loss(loss.dual(residual), np.maximum(band / cost, least), cost, epsilon)


def _target(
    matrix: Matrix, loss: _Loss, pieces: Array, dual: Floats, residual: Floats, total: float
) -> tuple[Floats, float]:
    """The optimum if every row stayed on its piece of the loss, and the intercept's change."""
    free = np.flatnonzero(abs(pieces) == 1)
    target = pieces / 2 * loss.cost
    target[free] = dual[free]
    excess = target.sum() - total
    if not len(free):
        return target, float(np.sign(excess))
    block = matrix.block(free)
    np.fill_diagonal(block, block.diagonal() + loss.ridge[free])
    pull = residual - pieces * loss.epsilon + loss.ridge * (loss.last - dual) - matrix.times(target - dual)
    root = invert_root(block)
    white, ones = root @ pull[free], root.sum(axis=1)
    shift = (ones @ white + excess) / (ones @ ones)
    target[free] += (white - shift * ones) @ root
    return target, shift


def _length(
    loss: _Loss, dual: Floats, residual: Floats, change: Floats, moved: Floats, shift: float, total: float
) -> float:
    """Of the step, to where the objective stops falling."""

    def falling(length: float) -> bool:
        wanted = loss.dual(residual - length * (moved + shift))
        return bool(moved @ (dual + length * change - wanted) + shift * (total - wanted.sum()) <= 0)

    if falling(1.0):
        return 1.0
    low, high = 0.0, 1.0
    while high - low > 0.01 * high and high > 1e-12:
        low, high = (middle, high) if falling(middle := (low + high) / 2) else (low, middle)
    return high
