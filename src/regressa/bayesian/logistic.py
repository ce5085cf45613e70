"""A logistic model's log posterior and gradient in one read of the rows, without the interpreter's lock."""

import math

import numpy as np

from regressa.arrays import Floats
from regressa.compiled import compiled
from regressa.lanes import eight_of, exp, if_at_most, lane, load_eight, pointer, store, total

_RUN = 32


def packed(rows: Floats) -> Floats:
    """The columns, offsets, responses and weights, in short runs of rows. The padding has no weight."""
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % _RUN)))
    return np.ascontiguousarray(padded.reshape(len(rows), -1, _RUN).transpose(1, 0, 2))


@compiled("f8[:, :, ::1], f8[::1], f8[:, ::1], f8[::1], f8[:, ::1], f8[::1], f8[::1], f8[::1]")
def log_posterior(
    rows: Floats, centre: Floats, root: Floats, origin: Floats, basis: Floats, df: Floats, z: Floats, slope: Floats
) -> float:
    """Up to a constant, at the coefficients origin + basis (centre + root z)."""
    size, count = len(origin), len(z)
    u, coefficients, sums, work = centre.copy(), origin.copy(), np.zeros(8 * size), np.empty(_RUN)
    for j in range(count):
        for k in range(count):
            u[j] += root[j, k] * z[k]
    for j in range(size):
        for k in range(count):
            coefficients[j] += basis[j, k] * u[k]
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
    for k in range(count):
        square = u[k] * u[k]
        value -= square / 2 if df[k] == np.inf else (df[k] + 1) / 2 * math.log1p(square / df[k])
        u[k] *= -1 - (1 - square) / (df[k] + square)
    for j in range(size):
        score = total(load_eight(sums, 8 * j))
        for k in range(count):
            u[k] += basis[j, k] * score
    slope[:] = 0.0
    for j in range(count):
        for k in range(count):
            slope[k] += root[j, k] * u[j]
    return value + total(linear)
