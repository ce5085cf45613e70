"""Conjugate gradients for several right sides at once, preconditioned by the diagonal."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats

_FLAT = 1e-10  # curvature below this, beside the diagonal's, is that of a null direction


class Solved(NamedTuple):
    solution: Floats
    residual: Floats
    steps: list[tuple[float, float]]  # the first right side's step lengths and residual ratios

    def least_eigenvalue(self) -> float:
        """Of the preconditioned matrix, as far as the iteration has seen it (Lanczos)."""
        if not self.steps:
            return 1.0
        lengths, ratios = np.array(self.steps[:1000]).T
        beside = np.sqrt(ratios[:-1]) / lengths[:-1]
        diagonal = 1 / lengths + np.append(0, ratios[:-1] / lengths[:-1])
        return float(np.linalg.eigvalsh(np.diag(diagonal) + np.diag(beside, -1))[0])


def conjugate_gradients(
    multiply: Callable[[Floats], Floats],
    diagonal: Floats,
    right: Floats,
    allowed: Callable[[Floats, Floats], Floats],
    start: Floats | None = None,
) -> Solved:
    """Solve for each column of `right`. The matrix may be singular if the system has a solution.

    `allowed(first, gained)` gives the squared error at which to stop, from the first squared residual and from
    right . solution. Both errors are in the matrix's own norm.
    """
    inverse = reciprocals(diagonal)[:, None]
    solution = np.zeros(right.shape) if start is None else start.copy()
    residual = right.copy() if start is None else right - multiply(start)
    gained = np.zeros(right.shape[1]) if start is None else dots(solution, right + residual)
    direction = inverse * residual
    first = size = dots(residual, direction)
    active, steps = np.ones(len(size), bool), []
    for count in range(20 * len(diagonal) + 100):
        # The residual understates the error by up to the condition number, which grows as the count's square.
        error, limit = size * max(count / 8, 1) ** 2, allowed(first, gained)
        if not (active & (error > limit)).any():
            break
        active &= error > 1e-6 * limit  # a right side that is done goes on for free, until rounding would mislead it
        image = multiply(direction)
        curvature = dots(direction, image)
        active &= curvature > _FLAT * size
        length = np.where(active, size / curvature, 0.0)
        solution += length * direction
        image *= length
        residual -= image
        gained += length * size
        np.multiply(inverse, residual, out=image)
        before, size = size, dots(residual, image)
        ratio = np.where(active, size / before, 0.0)
        direction *= ratio
        direction += image
        if active[0]:
            steps.append((float(length[0]), float(ratio[0])))
    return Solved(solution, residual, steps)


def reciprocals(diagonal: Floats) -> Floats:
    """Zero for an empty cell."""
    return np.divide(1, diagonal, out=np.zeros(len(diagonal)), where=diagonal > 0)


def dots(a: Floats, b: Floats) -> Floats:
    return np.einsum("ij,ij->j", a, b)
