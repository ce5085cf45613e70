"""BFGS within bounds. Its curvature carries over from a search on few rows to one on many, to save steps."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from regressa.arrays import Floats

Objective: TypeAlias = Callable[[Floats], tuple[float, Callable[[], Floats]]]  # the gradient is made only if wanted

_MOST_STEPS = 300
_LONGEST = 1.5


class Summit(NamedTuple):
    point: Floats
    curvature: Floats
    value: float = -np.inf
    converged: bool = False


def climb(objective: Objective, start: Summit, bounds: tuple[Floats, Floats], tolerance: float) -> Summit:
    """Stops when two steps in turn gain, and promise, less than `tolerance`. Equal bounds fix a coordinate."""
    (low, high), point, curvature = bounds, np.clip(start.point, *bounds), start.curvature.copy()
    value, derive = objective(point)
    if not np.isfinite(value):
        return Summit(point, curvature)
    slope, gain = np.where(low < high, derive(), 0.0), float(np.inf)
    for _ in range(_MOST_STEPS):
        free = np.flatnonzero(np.where(slope > 0, point < high, point > low) & (low < high))
        step = np.zeros(len(point))
        step[free] = np.linalg.solve(curvature[np.ix_(free, free)], slope[free])
        promise = step @ slope
        if max(gain, float(promise)) < tolerance or not promise > 1e-3 * tolerance:
            return Summit(point, curvature, value, True)
        step *= min(1.0, _LONGEST / abs(step).max())
        for _ in range(8):
            del derive  # it holds a matrix of all the rows
            trial = np.clip(point + step, low, high)
            reached, derive = objective(trial)
            if reached > value:
                break
            rise = step @ slope
            step *= np.clip(rise / (2 * (rise + value - reached)), 0.1, 0.5)
        else:  # rounding hides whatever is left to gain
            return Summit(trial if reached > value else point, curvature, value, True)
        moved, new = trial - point, np.where(low < high, derive(), 0.0)
        _update(curvature, moved, slope - new)
        point, value, slope, gain = trial, reached, new, reached - value
    return Summit(point, curvature, value)


def _update(curvature: Floats, moved: Floats, change: Floats) -> None:
    """With Powell's damping, which keeps the matrix positive definite where the objective is not concave."""
    expected = curvature @ moved
    before, now = moved @ expected, moved @ change
    if now < 0.2 * before:
        share = 0.8 * before / (before - now)
        change, now = share * change + (1 - share) * expected, 0.2 * before
    curvature += np.outer(change, change / now) - np.outer(expected, expected / before)
    curvature[np.diag_indices(len(moved))] *= 1 + 1e-12
