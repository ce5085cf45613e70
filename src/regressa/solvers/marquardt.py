"""Levenberg and Marquardt's method with a trust region (Moré 1978), within bounds."""

from collections.abc import Callable
from math import inf, sqrt
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Mask

_ROUNDING = 16 * float(np.finfo(float).eps)
_SINGULAR = 1e-13
_REMEMBERED = 1e6  # how far a column's earlier norm may exceed its present one, and still restrain the steps


class Local(NamedTuple):
    """Near `theta`, a step d changes the sum of squares by |root d - target|² - |target|²."""

    theta: Floats
    squares: float
    root: Floats
    target: Floats
    norms: Floats  # of the Jacobian's columns
    regular: bool  # whether `root` is known to be well-conditioned


class Bounds(NamedTuple):
    lower: Floats
    upper: Floats

    def clip(self, theta: Floats) -> Floats:
        return np.minimum(np.maximum(theta, self.lower), self.upper)

    def holding(self, place: int, value: float) -> "Bounds":
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[place] = upper[place] = value
        return Bounds(lower, upper)


class Size(NamedTuple):
    rows: float
    response: float  # its weighted sum of squares

    def rounding(self, squares: float) -> float:
        """The change in a sum of squares that the rounding of the fitted values can make."""
        return _ROUNDING * (sqrt(squares) * sqrt(self.response) + squares + _ROUNDING * self.response)


class Descent(NamedTuple):
    end: Local
    converged: bool
    stalled: bool  # no step helps, though the derivatives promise that one should
    iterations: int


def descend(
    linearise: Callable[[Floats], Local | None], here: Local, bounds: Bounds, size: Size, limit: int
) -> Descent:
    """It stops once a step is under 1e-8 of a standard error, or on large data 1e-5, and takes that step too."""
    bounded = bool(bounds.lower.max() > -inf or bounds.upper.min() < inf)
    tolerance = min(max(1e-11 * size.rows, 1e-8), 1e-5) ** 2 / size.rows
    scale, before = here.norms, inf
    radius = 10 * max(_length(scale * here.theta), sqrt(here.squares))
    for iteration in range(1, limit + 1):
        scale = np.minimum(np.maximum(scale, here.norms), _REMEMBERED * here.norms)
        step, promise = _bounded_step(here, scale, radius, bounds) if bounded else _step(here, scale, radius)
        length, rounding = _length(scale * step), size.rounding(here.squares)
        theta = _within(here.theta, step, bounds) if bounded else here.theta + step
        if promise <= tolerance * here.squares:
            return Descent(here._replace(theta=theta) if here.regular else here, True, False, iteration)
        there = linearise(theta)
        fall = here.squares - there.squares if there else -inf
        if promise <= rounding:  # the sum of squares can no longer judge a step, but the promise can
            if there is None or fall < -100 * rounding or promise >= 0.98 * before:
                return Descent(here, True, False, iteration)
            here, before = there, promise
            continue
        moved = here.root.dot(theta - here.theta)
        expected = float(moved.dot(2 * here.target - moved))
        if expected <= rounding / 16 and length >= radius / 2 and fall <= 0:
            settled = promise <= 1e-6 * here.squares / size.rows or here.squares <= 1e-22 * size.response
            return Descent(here, settled, not settled, iteration)
        ratio = fall / expected if expected > rounding / 16 else float(fall >= -rounding)
        if ratio < 0.25:
            radius = min(radius, length) * (0.5 if ratio > 0 else 0.25)
        elif ratio > 0.75:
            radius = max(radius, 2 * length)
        if there and ratio > 1e-4:
            here = there
    return Descent(here, False, False, limit)


def _length(vector: Floats) -> float:
    return sqrt(vector.dot(vector))


def _step(here: Local, scale: Floats, radius: float, free: Mask | None = None) -> tuple[Floats, float]:
    """The best step within the radius, and the fall that Gauss and Newton's whole step promises."""
    if here.regular and (free is None or free.all()):
        step = np.linalg.solve(here.root, here.target).astype(float, copy=False)
        if _length(scale * step) <= radius:
            return step, float(here.target.dot(here.target))
    step, free = np.zeros(len(scale)), scale > 0 if free is None else free & (scale > 0)
    if not free.any():
        return step, 0.0
    left, values, right = np.linalg.svd(here.root[:, free] / scale[free], full_matrices=False)
    kept = values > _SINGULAR * values[0]
    values, along, damping = values[kept], here.target.dot(left)[kept], 0.0
    for _ in range(30):  # Newton's method on the reciprocal of the length, which is nearly linear in the damping
        damped = values * values + damping
        parts = values * along / damped
        if not (length := _length(parts)) > 1.1 * radius > 0:
            break
        damping += (length / radius - 1) / (parts / length).dot(parts / length / damped)
    step[free] = parts.dot(right[kept]) / scale[free]
    return step, float(along.dot(along))


def _bounded_step(here: Local, scale: Floats, radius: float, bounds: Bounds) -> tuple[Floats, float]:
    """A parameter stays at its bound if the gradient, or else the step, would take it outside."""
    low, high, downhill = here.theta <= bounds.lower, here.theta >= bounds.upper, here.target.dot(here.root)
    free = ~((low & (downhill <= 0)) | (high & (downhill >= 0)))
    while True:
        step, promise = _step(here, scale, radius, free)
        if not (leaving := (low & (step < 0)) | (high & (step > 0))).any():
            return step, promise
        free &= ~leaving


def _within(theta: Floats, step: Floats, bounds: Bounds) -> Floats:
    """The step as far as the first bound that it meets."""
    ends = np.where(step > 0, bounds.upper, bounds.lower)
    room = np.where(step == 0, inf, (ends - theta) / step)
    share = min(room.min(), 1.0)
    return bounds.clip(np.where(room <= share, ends, theta + share * step))
