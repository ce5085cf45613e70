"""Coordinate steps for penalised fits: along the coefficients, and along the rows' dual variables."""

import math

from regressa.arrays import Floats, Integers
from regressa.compiled import compiled, helper, summing


@summing
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@helper
def _shrunk(value: float, by: float) -> float:
    return max(value - by, 0.0) + min(value + by, 0.0)


@compiled("f8[:, ::1], b1, f8[::1], f8[::1], f8[::1], f8[:, ::1], f8[:, ::1]")
def descend(rows: Floats, gram: bool, bend: Floats, l1: Floats, l2: Floats, trail: Floats, states: Floats) -> float:
    """Fill each row of `trail` and `states` by one cycle from the row before. The result is the last cycle's gain.

    `rows` is a Gram matrix and a state the slopes, or they are the model's columns and a state the residuals. Only the
    first cycle visits coefficients that are zero.
    """
    gain = entered = 0.0
    for cycle in range(1, len(trail)):
        x, state, gain = trail[cycle], states[cycle], 0.0
        for j in range(len(x)):
            x[j] = trail[cycle - 1, j]
        for i in range(len(state)):
            state[i] = states[cycle - 1, i]
        for j in range(len(x)):
            if x[j] == 0 and cycle > 1:
                continue
            row = rows[j]
            pull = _shrunk((state[j] if gram else _dot(row, state)) + bend[j] * x[j], l1[j])
            new = pull / (bend[j] + l2[j]) if pull else 0.0
            step = new - x[j]
            if step != 0:
                gain += (bend[j] + l2[j]) * step * step
                entered += (bend[j] + l2[j]) * step * step if x[j] == 0 else 0.0
                x[j] = new
                for i in range(len(state)):
                    state[i] -= step * row[i]
    return gain + entered


@helper
def _logistic_residual(y: float, dual: float, eta: float, reach: float) -> float:
    """The root of r = y - sigmoid(eta + reach (r - dual)), by Newton's method inside a bracket."""
    low, high, root = y - 1, y, dual
    for _ in range(30):
        chance = 1 / (1 + math.exp(-eta - reach * (root - dual)))
        excess = root - y + chance
        low, high = (low, root) if excess > 0 else (root, high)
        step = excess / (1 + reach * chance * (1 - chance))
        root -= step
        if root < low or root > high:
            root = (low + high) / 2
        if abs(step) <= 1e-3 * abs(root - dual):
            break
    return root


@compiled("f8[:, ::1], f8[:, ::1], b1, intp[::1], f8[::1], f8[::1], f8[::1], f8[::1], f8[::1]")
def ascend(
    x: Floats,
    known: Floats,
    logistic: bool,
    order: Integers,
    l1: Floats,
    give: Floats,
    duals: Floats,
    pull: Floats,
    coefficients: Floats,
) -> None:
    """One pass of dual coordinate ascent. `known` holds each row's response, offset, weight and squared length."""
    for j in range(len(pull)):
        coefficients[j] = _shrunk(pull[j], l1[j]) * give[j]
    for i in order:
        row, y, weight = x[i], known[0, i], known[2, i]
        eta, reach = _dot(row, coefficients) + known[1, i], weight * known[3, i]
        new = _logistic_residual(y, duals[i], eta, reach) if logistic else (y - eta + reach * duals[i]) / (1 + reach)
        step, duals[i] = weight * (new - duals[i]), new
        for j in range(len(pull)):
            pull[j] += step * row[j]
            coefficients[j] = _shrunk(pull[j], l1[j]) * give[j]
