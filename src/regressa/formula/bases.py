"""Polynomial and spline bases, column for column as R's poly, bs and ns."""

from itertools import accumulate, repeat
from math import comb, prod
from operator import mul
from typing import Any

import numpy as np

from regressa.arrays import Floats
from regressa.column import Column
from regressa.formula.arguments import Function, Misuse, State, constants, flag, matrix, vector, whole
from regressa.formula.training import Training

MAX_DEGREE = 50
MAX_BASIS = 500
_CACHED_CELLS = 2**16
_TIED = "a knot falls on the largest value, as so many values are tied there; lower df or give knots"


def _learn_poly(training: Training, *x: Column, degree: Column | None = None, raw: Column | None = None) -> State:
    if len(x) == 2 and x[-1].constant and degree is None:
        x, degree = x[:1], x[-1]
    if any(variable.constant for variable in x):
        raise Misuse("name the degree, as in poly(x, z, degree = 2, raw = TRUE)")
    highest = whole(degree, "degree", 1, 1, MAX_DEGREE)
    if len(x) > MAX_DEGREE or comb(highest + len(x), highest) - 1 > MAX_BASIS:
        raise Misuse(f"it may have at most {MAX_DEGREE} variables and make at most {MAX_BASIS:,} columns")
    if flag(raw, "raw", False):
        return {"degree": highest, "recurrences": [None] * len(x)}
    recurrences = [_learn_recurrence(Training(training.reduce, place), highest) for place in range(len(x))]
    return {"degree": highest, "recurrences": recurrences}


def _learn_recurrence(training: Training, degree: int) -> State:
    """Stieltjes' procedure: each sweep gives one step of the three-term recurrence of orthonormal polynomials."""
    centre = training.mean
    state: State = {"centre": centre, "unit": training.spread(centre) or 1.0, "first": training.count**-0.5}
    state |= {"shifts": [], "norms": []}

    def moments(values: Floats) -> list[Floats]:
        z = (values - centre) / state["unit"]
        square = _orthonormal(state, values, unscaled=True)[-1] ** 2
        return [square, square * z]

    shift = 0.0
    for _ in range(degree):
        state["shifts"].append(shift)
        norm, moment = training.total(moments)
        # Over many steps, rounding grows until a polynomial that vanishes on every value no longer seems to.
        if norm < 1e-18 or (len(state["shifts"]) == degree > 4 and len(training.distinct()) <= degree):
            raise Misuse("the degree must be less than the number of distinct values")
        state["norms"].append(float(np.sqrt(norm)))
        shift = float(moment / norm)
    return state


def _orthonormal(state: State, x: Floats, unscaled: bool = False) -> list[Floats]:
    """Degrees 1 and up. While learning, the norm of the last is not known yet."""
    z = (x - state["centre"]) / state["unit"]
    norms = [0.0, *state["norms"], *[1.0] * unscaled]
    columns: list[Any] = [0.0, state["first"]]
    for step, shift in enumerate(state["shifts"]):
        columns.append(((z - shift) * columns[-1] - norms[step] * columns[-2]) / norms[step + 1])
    return columns[2:]


def _poly(state: State, *x: Column) -> Column:
    degree, bases = state["degree"], []
    for variable, recurrence in zip(x, state["recurrences"], strict=False):
        values = vector(variable)
        bases.append(_orthonormal(recurrence, values) if recurrence else [*accumulate(repeat(values, degree), mul)])
    if len(bases) == 1:
        return matrix(bases[0])
    powers = _powers(len(bases), degree)
    columns = [prod(basis[k - 1] for basis, k in zip(bases, each, strict=True) if k) for each in powers]
    return matrix(columns, [".".join(map(str, each)) for each in powers])


def _powers(variables: int, degree: int) -> list[tuple[int, ...]]:
    """Each variable's power in each column. The first variable varies fastest."""
    powers: list[tuple[int, ...]] = [()]
    for _ in range(variables):
        powers = [(*each, k) for k in range(degree + 1) for each in powers if sum(each) + k <= degree]
    return powers[1:]


def _knots(
    training: Training, df: Column | None, knots: Column | None, boundary: Column | None, order: int, fixed: int
) -> Floats:
    """The whole knot sequence. `fixed` is the number of columns that there are without interior knots."""
    ends = training.range if boundary is None else tuple(np.sort(constants(boundary, "Boundary.knots")))
    if len(ends) != 2 or not -np.inf < ends[0] < ends[1] < np.inf:
        raise Misuse("a spline needs two different boundary knots, or a variable that varies")
    if knots is not None:
        inner = np.sort(constants(knots, "knots"))
        if inner[0] < ends[0] or inner[-1] > ends[1] or len(inner) > MAX_BASIS:
            raise Misuse(
                f"knots, at most {MAX_BASIS:,}, must lie from {ends[0]:g} to {ends[1]:g}, or set Boundary.knots"
            )
    else:
        count = max(whole(df, "df", fixed, 1, MAX_BASIS) - fixed, 0)
        inner = training.quantiles(np.linspace(0, 1, count + 2)[1:-1], (ends[0], ends[1]))
    return np.concatenate([[ends[0]] * order, inner, [ends[1]] * order])


def _pieces(knots: Floats, degree: int) -> tuple[Floats, Floats]:
    """Each interval's left end, and the B-splines on it as polynomials in the distance from there.

    The result is indexed by power, spline and interval. The Cox-de Boor recurrence runs on the coefficients.
    """
    lefts = np.unique(knots)[:-1]
    basis = np.zeros((degree + 1, len(knots) - 1, len(lefts)))
    basis[0] = (knots[:-1, None] <= lefts) & (lefts < knots[1:, None])
    for step in range(1, degree + 1):
        width = (knots[step:] - knots[:-step])[:, None]
        scaled = np.divide(basis, width, out=np.zeros_like(basis), where=width > 0)
        rising = scaled * (lefts - knots[:-step, None])
        rising[1:] += scaled[:-1]
        basis = rising[:, :-1] + (basis - rising)[:, 1:]
    return lefts, basis


def _learn_bs(
    training: Training,
    x: Column,
    df: Column | None = None,
    knots: Column | None = None,
    degree: Column | None = None,
    intercept: Column | None = None,
    boundary_knots: Column | None = None,
) -> State:
    highest, full = whole(degree, "degree", 3, 1, 10), flag(intercept, "intercept", False)
    sequence = _knots(training, df, knots, boundary_knots, highest + 1, highest + full)
    origin, unit = sequence[0], sequence[-1] - sequence[0]
    if sequence[-2 * (highest + 1)] == sequence[-1]:
        raise Misuse(_TIED)
    lefts, basis = _pieces((sequence - origin) / unit, highest)
    return {"origin": origin, "unit": unit, "lefts": lefts, "polynomials": basis[:, int(not full) :]}


def _learn_ns(
    training: Training,
    x: Column,
    df: Column | None = None,
    knots: Column | None = None,
    intercept: Column | None = None,
    boundary_knots: Column | None = None,
) -> State:
    full = flag(intercept, "intercept", False)
    sequence = _knots(training, df, knots, boundary_knots, 4, 1 + full)
    origin, unit = sequence[0], sequence[-1] - sequence[0]
    if sequence[-5] == sequence[-1]:
        raise Misuse(_TIED)
    lefts, basis = _pieces((sequence - origin) / unit, 3)
    basis = basis[:, int(not full) :]
    # The natural splines are the combinations without curvature at either end, and they go on as straight lines.
    taylor = np.array([[comb(k, j) * (1 - lefts[-1]) ** max(k - j, 0) for k in range(4)] for j in range(4)])
    first, last = basis[:, :, 0], taylor @ basis[:, :, -1]
    last[2, :-3] = 0  # exactly, since the sign of any rounding here would choose another basis than R's
    natural = np.linalg.qr(np.column_stack([first[2], last[2]]) + 0.0, mode="complete")[0][:, 2:]
    straight = np.array([1.0, 1.0, 0.0, 0.0])[:, None]
    basis = np.dstack([first * straight, basis, last * straight])
    polynomials = np.einsum("psi,sc->pci", basis, natural)
    return {"origin": origin, "unit": unit, "lefts": np.array([0.0, *lefts, 1.0]), "polynomials": polynomials}


def _spline(state: State, x: Column) -> Column:
    if x.constant:
        raise Misuse("it needs a column, not constants")
    z = (vector(x) - state["origin"]) / state["unit"]
    lefts, polynomials = state["lefts"], state["polynomials"]
    interval = interval_of(z, lefts[1:])
    z -= lefts.take(interval)
    columns = np.empty((polynomials.shape[1], len(z)))
    step = max(_CACHED_CELLS // max(len(z), 1), 1)  # columns at a time, so that Horner's rule stays in the cache
    spare = np.empty((min(step, len(columns)), len(z)))
    for first in range(0, len(columns), step):
        some, (*lower, leading) = columns[first : first + step], polynomials[:, first : first + step]
        leading.take(interval, axis=1, out=some, mode="clip")
        for coefficients in reversed(lower):
            some *= z
            some += coefficients.take(interval, axis=1, out=spare[: len(some)], mode="clip")
    return matrix(columns)


def interval_of(x: Floats, breaks: Floats, right: bool = False) -> Any:
    """How many breaks lie at or below each value; strictly below if intervals are closed on the `right`."""
    if len(breaks) > 40:
        return np.searchsorted(breaks, x, side="left" if right else "right")
    count = np.zeros(len(x), np.int8)  # comparisons are vectorised, and a binary search mispredicts its branches
    for edge in breaks:
        count += (x > edge if right else x >= edge).view(np.int8)
    return count.astype(np.intp)


FUNCTIONS = {
    "poly": Function(_poly, _learn_poly),
    "polym": Function(_poly, _learn_poly),
    "bs": Function(_spline, _learn_bs),
    "ns": Function(_spline, _learn_ns),
}
