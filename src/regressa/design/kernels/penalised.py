"""Coordinate steps for penalised fits: along the coefficients, and along the rows' dual variables."""

import math

import numpy as np

from regressa.arrays import Array, Floats, Integers, Mask
from regressa.compiled import compiled, helper, summing

_WHOLE_EVERY = 5  # cycles; the others pass over coefficients that are zero
_MOMENTUM = 0.85


@summing
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@helper
def _shrunk(value: float, by: float) -> float:
    return max(value - by, 0.0) + min(value + by, 0.0)


@summing
def _weighted_dot(a: Array, b: Array, weights: Array) -> float:
    """In the arrays' own precision."""
    total = weights.dtype.type(0)
    for i in range(len(a)):
        total += a[i] * b[i] * weights[i]
    return float(total)


@summing
def _moments(row: Array, weights: Array, centred: bool) -> tuple[float, float]:
    mean = squares = weights.dtype.type(0)
    for i in range(len(row) * centred):
        mean += row[i] * weights[i]
    for i in range(len(row)):
        squares += (row[i] - mean) * (row[i] - mean) * weights[i]
    return float(mean), float(squares)


@helper
def _add(state: Array, row: Array, mean: float, step: float) -> None:
    centre, factor = state.dtype.type(mean), state.dtype.type(step)
    for i in range(len(state)):
        state[i] += factor * (row[i] - centre)


@helper
def _shuffle(order: Integers, seed: np.uint64) -> np.uint64:
    """By Knuth's linear congruential generator, whose next state is the result."""
    for a in range(len(order) - 1, 0, -1):
        seed = seed * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        b = np.intp((seed >> np.uint64(32)) * np.uint64(a + 1) >> np.uint64(32))
        order[a], order[b] = order[b], order[a]
    return seed


@helper
def _costs(x: Floats, state: Array, weights: Array, problem: Floats) -> tuple[float, float]:
    """The penalised model's value, and the squared length of the step to x."""
    cost, length = 0.0, _weighted_dot(state, state, weights) if len(weights) else 0.0
    for j in range(len(x)):
        move = x[j] - problem[0, j]
        cost += problem[2, j] * abs(x[j]) + 0.5 * problem[3, j] * x[j] * x[j] - problem[1, j] * move
        length += 0.0 if len(weights) else move * state[j]
    return cost + length / 2, length


def _descend(
    rows: Array,
    chosen: Integers,
    weights: Array,
    centred: bool,
    lift: float,
    problem: Floats,
    x: Floats,
    means: Floats,
    tolerance: float,
    cycles: int,
) -> tuple[bool, float]:
    """Move x by coordinate descent: whether a cycle came to gain only the tolerance, and the step's squared length.

    `problem` holds the origin, the slopes there, l1 and l2. The chosen `rows` are the model's columns, with weights
    that sum to one, or without weights a Gram matrix. The state is the step from the origin times those rows, so their
    rounding is only a share of the step. If `centred`, an intercept whose slope is `lift` is eliminated.

    Each cycle has a new order: where columns share a factor, a fixed one takes several times as many.
    """
    origin, slopes, l1, l2 = problem[0], problem[1], problem[2], problem[3]
    gram, state = not len(weights), np.zeros(rows.shape[1], rows.dtype)
    bend, give, order = np.empty(len(x)), np.empty(len(x)), np.arange(len(x))
    for j in range(len(x)):
        means[j], bend[j] = (0.0, max(float(rows[j, j]), 0.0)) if gram else _moments(rows[chosen[j]], weights, centred)
        give[j] = 1 / (bend[j] + l2[j])
        slopes[j] -= lift * means[j]
        if x[j] != origin[j]:
            _add(state, rows[chosen[j]], means[j], x[j] - origin[j])
    last, last_state, last_cost, gain, run, seed = x.copy(), state.copy(), np.inf, np.inf, 0, np.uint64(1)
    for cycle in range(cycles):
        whole, gain, seed = cycle % _WHOLE_EVERY == 0 or gain <= tolerance, 0.0, _shuffle(order, seed)
        for place in range(len(x)):
            j = order[place]
            if x[j] == 0 and not whole:
                continue
            row = rows[chosen[j]]
            slope = slopes[j] - (state[j] if gram else _weighted_dot(row, state, weights))
            pull = _shrunk(slope + bend[j] * x[j], l1[j])
            new = pull * give[j] if pull else 0.0
            if new != x[j]:
                gain += (bend[j] + l2[j]) * (new - x[j]) ** 2
                _add(state, row, means[j], new - x[j])
                x[j] = new
        cost, length = _costs(x, state, weights, problem)
        # Where columns are nearly dependent, momentum gains far more than the coordinates' own steps do.
        gain = max(gain, abs(last_cost - cost) if gain else 0.0)
        if not abs(cost) < np.inf or (whole and gain <= tolerance):
            return abs(cost) < np.inf, length
        run, last_cost = run + 1 if cost < last_cost else 1, cost
        momentum = min((run - 1) / (run + 2), _MOMENTUM)
        for i in range(len(state)):
            state[i], last_state[i] = state[i] + momentum * (state[i] - last_state[i]), state[i]
        for j in range(len(x)):
            x[j], last[j] = x[j] + momentum * (x[j] - last[j]), x[j]
            if x[j] != 0 and x[j] * last[j] <= 0 and l1[j] > 0:  # momentum stops at a kink
                _add(state, rows[chosen[j]], means[j], -x[j])
                x[j] = 0.0
    return False, 0.0


_DESCENT = "{0}[:, ::1], intp[::1], {0}[::1], b1, f8, f8[:, ::1], f8[::1], f8[::1], f8, intp"
descend, descend_single = (compiled(_DESCENT.format(kind))(_descend) for kind in ("f8", "f4"))


@compiled("f8[:, ::1], f8[::1], f8[::1]")
def add_columns(x: Floats, coefficients: Floats, result: Floats) -> None:
    """Reads only the columns whose coefficients are not zero."""
    for j in range(len(x)):
        if coefficients[j] != 0:
            _add(result, x[j], 0.0, coefficients[j])


@summing
def _single_dot(a: Array, b: Array) -> float:
    total = np.float32(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return float(total)


@compiled("f4[:, ::1], f4[::1], f8, b1[::1], f8[::1]")
def some_slopes(x: Array, residuals: Array, unit: float, wanted: Mask, slopes: Floats) -> None:
    for j in range(len(x)):
        if wanted[j]:
            slopes[j] = unit * _single_dot(x[j], residuals)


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
