"""The one Newton loop: damped, monotone, and sparing with the costly information matrix."""

from dataclasses import dataclass
from math import inf, sqrt
from typing import NamedTuple, Protocol

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.families.base import Curvature
from regressa.linalg.gram import Gram, Inverse, condition, invert, invert_factor

EPSILON = float(np.finfo(float).eps)
# The last step's root-mean-square change to the fitted values, in residual standard deviations. The step is still
# taken, so the coefficients are right to its square; it is the standard errors that are off by about this much.
_TOLERANCE = 1e-9
_COSTLY_TOLERANCE = 1e-7
_ROUGH_TOLERANCE = 1e-8  # where the last step is one of scoring, which may gain nothing
_LONGEST = 30  # times the tolerance, for any one coefficient: a rare level hardly shows in a mean over all rows
_STEERABLE = 1e12  # the condition up to which Cholesky gives a usable step
_BACKTRACKS = 60
_ITERATIONS = 200
_IMPATIENT = 20


class Point(NamedTuple):
    """The sums of one sweep. The deviance is infinite outside the family's domain."""

    deviance: float
    score: Floats
    information: Gram | None
    pearson: float


class Objective(Protocol):
    canonical: bool  # the observed information is the expected one
    ridge: Floats | None  # a penalty's curvature, which is not in a point's information

    def evaluate(self, coefficients: Floats, curvature: Curvature) -> Point: ...

    def factor(self, coefficients: Floats) -> Floats:
        """R of the expected information R'R, from the rows themselves."""


@dataclass(frozen=True, slots=True)
class Space:
    """Where the search runs, and the scales by which it judges a step."""

    columns: Integers  # those that move
    condition: float  # of the design alone
    trusted: float  # the condition up to which Cholesky gives the final covariance
    weight: float  # a typical sum of working weights
    resolution: float  # the size of a linear predictor, apart from the coefficients' share
    reach: float  # the most that a coefficient may move at first
    costly: bool  # the information costs much more than the score


def trusted_condition(multiplications: float) -> float:
    """For `Space.trusted`, from the cost of the QR decomposition that would take Cholesky's place."""
    return 1e6 if multiplications < 1e9 else 1e10


class Solution(NamedTuple):
    coefficients: Floats
    point: Point
    inverse: Inverse | None  # of the expected information; None unless converged
    step: Floats  # the last that was proposed
    iterations: int


def newton(
    objective: Objective,
    coefficients: Floats,
    space: Space,
    *,
    limit: int = _ITERATIONS,
    patient: bool = True,
    tolerance: float | None = None,
    guess: Inverse | None = None,
    polish: bool = True,
) -> Solution:
    """Minimise the deviance from a start. `guess` is a rough inverse information for the first step.

    Steps follow the observed information, which converges quadratically with any link. Unless `polish` is off, the
    answer comes with the expected information at the optimum, as R reports it. Unless `patient`, the search gives
    up at the first signs that the optimum is not an ordinary one, so that the caller can look into that.
    """
    # Where the expected information never changes it is paid for once, so scoring goes on for as long as it is quick.
    scoring = space.costly and polish and getattr(objective, "steady", False)
    curvature: Curvature = "expected" if scoring else None if guess else "observed"
    point = objective.evaluate(coefficients, curvature)
    inverse, step, reach, previous = guess, np.zeros(len(coefficients)), space.reach, inf
    bend, was_fresh, stride, drifting = 1.0, False, inf, 0
    tolerance = tolerance or (_COSTLY_TOLERANCE if space.costly else _TOLERANCE)
    if space.costly and polish and not (objective.canonical or scoring):
        tolerance = min(tolerance, _ROUGH_TOLERANCE)
    if not point.deviance < inf:
        return Solution(coefficients, point, None, step, 0)
    for iteration in range(1, (limit if patient else _IMPATIENT) + 1):
        if curvature:
            point, curvature, inverse, conditioning = _invert(objective, coefficients, point, curvature, space)
        if inverse is None:
            break
        step = inverse.solve(point.score)
        decrement, longest = abs(float(step.dot(point.score))), _sizes(step)[0]
        deviance = max(point.deviance, 0.0)
        magnitude = _sizes(coefficients)[1] + space.resolution
        # What rounding alone does to the fitted values and to the coefficients sets a floor under the tolerance.
        unit, kappa = sqrt(deviance / space.weight), sqrt(space.condition)
        floor = min(16 * EPSILON * (magnitude + kappa * unit), 1e-6 * space.reach)
        size = max(sqrt(decrement / space.weight) - floor, (longest - kappa * floor) / _LONGEST)
        if size <= tolerance * unit:
            coefficients = coefficients + step
            if polish and (curvature != "expected" or space.trusted < conditioning < inf):
                point, inverse = examine(objective, coefficients, space)
            return Solution(coefficients, point, inverse, step, iteration)
        # Steps that keep their length while the deviance hardly falls are heading for infinity.
        stride, drifting = longest, drifting + 1 if longest > 0.7 * stride and decrement < 0.01 * deviance else 0
        if drifting == 3 and not patient:
            break
        size /= unit + floor
        if previous < inf and was_fresh:
            bend = size / previous / previous  # Newton's method squares the error, times this
        rate = bend * size if curvature else 0.05 if previous == inf else size / previous
        if scoring and not size < 0.05 * previous:
            scoring, tolerance = False, min(tolerance, _ROUGH_TOLERANCE)
        length, previous, was_fresh = min(1.0, reach / longest) if longest else 1.0, size, bool(curvature)
        if scoring or size * rate <= tolerance:
            curvature = "expected" if polish else None
        else:
            curvature = None if size * rate * rate <= tolerance else "observed"
        slack = 1e-12 * deviance + space.weight * (floor * (unit + floor) + 4 * EPSILON * space.resolution**2)
        for attempt in range(_BACKTRACKS):
            trial = objective.evaluate(moved := coefficients + length * step, curvature)
            if trial.deviance <= point.deviance + slack and trial.deviance < inf:
                reach *= 2 if attempt == 0 and length < 1 else 1
                break
            # The minimum of the parabola through both ends, kept to between a tenth and a half.
            excess = trial.deviance - point.deviance + 2 * length * decrement
            length *= min(max(length * decrement / excess, 0.1), 0.5) if excess < inf else 0.3
            curvature = "observed"
        else:
            break
        coefficients, point = moved, trial
    return Solution(coefficients, point, None, step, iteration)


def _sizes(vector: Floats) -> tuple[float, float]:
    """The largest entry, and a bound on a row's sum of entries. Python is quicker than NumPy on a few."""
    if len(vector) > 100:
        return (largest := float(abs(vector).max())), min(float(abs(vector).sum()), 100 * largest)
    sizes = list(map(abs, vector.tolist()))
    return max(sizes, default=0.0), sum(sizes)


def examine(objective: Objective, coefficients: Floats, space: Space) -> tuple[Point, Inverse | None]:
    """A point with its expected information, and the inverse of that in full accuracy."""
    point = objective.evaluate(coefficients, "expected")
    if not point.deviance < inf:
        return point, None
    point, _, inverse, conditioning = _invert(objective, coefficients, point, "expected", space)
    if space.trusted < conditioning < inf:
        inverse = invert_factor(objective.factor(coefficients), space.columns)
    return point, inverse


def _invert(
    objective: Objective, coefficients: Floats, point: Point, curvature: Curvature, space: Space
) -> tuple[Point, Curvature, Inverse | None, float]:
    """By Cholesky; failing that, of the expected information; failing that, by QR, whose condition is given as inf."""
    if objective.canonical:
        curvature = "expected"
    assert point.information is not None
    inverse = invert(point.information, space.columns, objective.ridge)
    conditioning = 1.0 if inverse and point.information.absorber else condition(point.information, inverse)
    if conditioning <= _STEERABLE:
        return point, curvature, inverse, conditioning
    if curvature == "observed":
        return _invert(objective, coefficients, objective.evaluate(coefficients, "expected"), "expected", space)
    return point, curvature, invert_factor(objective.factor(coefficients), space.columns), inf
