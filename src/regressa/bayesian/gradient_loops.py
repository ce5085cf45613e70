"""The log posteriors of the commonest models and their gradients, for MCMC, without the interpreter's lock.

Each is up to a constant, at the parameters origin + basis u, where u = centre + root z.
"""

import math

import numpy as np

from regressa.arrays import Floats
from regressa.compiled import compiled, helper
from regressa.lanes import eight_of, exp, if_at_most, lane, load_eight, pointer, store, total

_RUN = 32
_MAPS = "f8[::1], f8[:, ::1], f8[::1], f8[:, ::1], f8[::1], f8[::1], f8[::1]"


def packed(rows: Floats) -> Floats:
    """The columns, offsets, responses and weights, in short runs of rows. The padding has no weight."""
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % _RUN)))
    return np.ascontiguousarray(padded.reshape(len(rows), -1, _RUN).transpose(1, 0, 2))


@helper
def _affine(origin: Floats, matrix: Floats, vector: Floats) -> Floats:
    result = origin.copy()
    for j in range(len(result)):
        for k in range(len(vector)):
            result[j] += matrix[j, k] * vector[k]
    return result


@helper
def _add_transposed(matrix: Floats, vector: Floats, out: Floats) -> None:
    for j in range(len(vector)):
        for k in range(len(out)):
            out[k] += matrix[j, k] * vector[j]


@helper
def _with_prior(u: Floats, df: Floats, score: Floats, basis: Floats, root: Floats, slope: Floats) -> float:
    """The log prior of the entries that have a `df`. Any other must hold its own slope already."""
    value = 0.0
    for k in range(len(df)):
        square = u[k] * u[k]
        value -= square / 2 if df[k] == np.inf else (df[k] + 1) / 2 * math.log1p(square / df[k])
        u[k] *= -1 - (1 - square) / (df[k] + square)
    _add_transposed(basis, score, u)
    for k in range(len(slope)):
        slope[k] = 0.0
    _add_transposed(root, u, slope)
    return value


@compiled(f"f8[:, ::1], f8, f8[::1], {_MAPS}")
def linear_model(
    upper: Floats, rows: float, spread: Floats,
    centre: Floats, root: Floats, origin: Floats, basis: Floats, df: Floats, z: Floats, slope: Floats,
) -> float:  # fmt: skip
    """The sum of squares is |upper (coefficients, -1)|^2. `spread` is sigma's prior, unless `df` covers it."""
    u = _affine(centre, root, z)
    point, score = _affine(origin, basis, u), np.zeros(len(origin))
    log_sigma, point[-1] = point[-1], -1.0
    residuals, precision, squares = _affine(np.zeros(len(upper)), upper, point), math.exp(-2 * log_sigma), 0.0
    for i in range(len(residuals)):
        squares += residuals[i] * residuals[i] * precision
        residuals[i] *= -precision
    _add_transposed(upper, residuals, score)
    value, score[-1] = -rows * log_sigma - squares / 2, squares - rows
    if len(spread):
        shape, log = spread[0], spread[2] * u[-1] + math.log(spread[1])
        value += shape * log - math.exp(log)
        u[-1] = spread[2] * (shape - math.exp(log))
    value += _with_prior(u, df, score, basis, root, slope)
    return value if value < np.inf else -np.inf


@compiled(f"f8[:, :, ::1], {_MAPS}")
def logistic_model(
    rows: Floats, centre: Floats, root: Floats, origin: Floats, basis: Floats, df: Floats, z: Floats, slope: Floats
) -> float:
    size, u = len(origin), _affine(centre, root, z)
    coefficients, sums, work = _affine(origin, basis, u), np.zeros(8 * size), np.empty(_RUN)
    value, linear, product = 0.0, eight_of(0.0), eight_of(1.0)
    for run in range(len(rows)):
        x = pointer(rows, run * (size + 3) * _RUN)
        at = size * _RUN
        a, b, c, d = load_eight(x, at), load_eight(x, at + 8), load_eight(x, at + 16), load_eight(x, at + 24)
        for j in range(size):
            at, each = j * _RUN, coefficients[j]
            a, b = a + load_eight(x, at) * each, b + load_eight(x, at + 8) * each
            c, d = c + load_eight(x, at + 16) * each, d + load_eight(x, at + 24) * each
        for k, eta in enumerate((a, b, c, d)):
            y, weight = load_eight(x, (size + 1) * _RUN + 8 * k), load_eight(x, (size + 2) * _RUN + 8 * k)
            positive = if_at_most(eta, 0.0, 0.0, eta)
            small = exp(eta - 2.0 * positive)
            linear += weight * (y * eta - positive)
            store(work, 8 * k, weight * (y - if_at_most(eta, 0.0, small, 1.0) / (1.0 + small)))
            if total((weight - 1.0) * (weight - 1.0)) == 0:  # one logarithm then serves many rows
                product *= 1.0 + small
            else:
                for i in range(8):
                    value -= lane(weight, i) * math.log1p(lane(small, i))
        a, b, c, d = load_eight(work, 0), load_eight(work, 8), load_eight(work, 16), load_eight(work, 24)
        for j in range(size):
            at = j * _RUN
            first = load_eight(sums, 8 * j) + load_eight(x, at) * a + load_eight(x, at + 8) * b
            store(sums, 8 * j, first + load_eight(x, at + 16) * c + load_eight(x, at + 24) * d)
        if run % 128 == 127 or run == len(rows) - 1:  # before the product can overflow
            for i in range(8):
                value -= math.log(lane(product, i))
            product = eight_of(1.0)
    score = np.empty(size)
    for j in range(size):
        score[j] = total(load_eight(sums, 8 * j))
    return value + total(linear) + _with_prior(u, df, score, basis, root, slope)
