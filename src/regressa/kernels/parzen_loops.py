"""Exact sums of Gaussian bells, in two passes over rows that stay in the cache."""

import math

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.compiled import compiled
from regressa.lanes import eight_of, exp, if_at_most, largest, load_eight, store, total

_ROWS = 512
_GIVEN = "Array(f8, 2, 'A', readonly=True)"


@compiled(f"{_GIVEN}, intp[::1], {_GIVEN}, {_GIVEN}, intp[::1], f8[:, ::1], f8[::1]")
def add_bells(
    points: Floats, own: Integers, rows: Floats, amounts: Floats, near: Integers, sums: Floats, least: Floats
) -> None:
    """Of the rows `near`, relative to the bell at each point's `least` squared distance, which is kept up to date.

    `own` is the row that each point leaves out, or -1. There are one or two rows of `amounts`.
    """
    width = rows.shape[1]
    columns, sizes = np.zeros((width, _ROWS)), np.zeros((2, _ROWS))
    numbers, squares = np.zeros(_ROWS), np.empty(_ROWS)
    for start in range(0, len(near), _ROWS):
        count = min(len(near) - start, _ROWS)
        for j in range(count):
            numbers[j] = near[start + j]
            for k in range(width):
                columns[k, j] = rows[near[start + j], k]
            for k in range(len(amounts)):
                sizes[k, j] = amounts[k, near[start + j]]
        for place in range(len(points)):
            for at in range(0, _ROWS, 32):
                a = b = c = d = eight_of(0.0)
                for k in range(width):
                    first, value = k * _ROWS + at, points[place, k]
                    p, q = load_eight(columns, first) - value, load_eight(columns, first + 8) - value
                    r, s = load_eight(columns, first + 16) - value, load_eight(columns, first + 24) - value
                    a, b, c, d = a + p * p, b + q * q, c + r * r, d + s * s
                store(squares, at, a)
                store(squares, at + 8, b)
                store(squares, at + 16, c)
                store(squares, at + 24, d)
            for j in range(count, _ROWS):
                squares[j] = np.inf
            if own[place] >= 0:
                for at in range(0, _ROWS, 8):
                    gaps = load_eight(numbers, at) - own[place]
                    store(squares, at, if_at_most(gaps * gaps, 0.0, np.inf, load_eight(squares, at)))
            lowest = eight_of(least[place])
            for at in range(0, _ROWS, 8):
                now = load_eight(squares, at)
                lowest = if_at_most(now, lowest, now, lowest)
            nearest = -largest(lowest * -1.0)
            weights = responses = eight_of(0.0)
            for at in range(0, _ROWS, 8):
                bells = exp((nearest - load_eight(squares, at)) * 0.5)
                weights += bells * load_eight(sizes, at)
                responses += bells * load_eight(sizes, _ROWS + at)
            fade, least[place] = math.exp((nearest - least[place]) / 2), nearest
            for k in range(len(amounts)):
                sums[place, k] = sums[place, k] * fade + total(responses if k else weights)
