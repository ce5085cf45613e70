"""Many small models at once: each row belongs to one group, which has its own coefficients."""

import numpy as np

from regressa.arrays import Array, Floats
from regressa.compiled import add_eight, compiled
from regressa.design.kernels.runs import aligned

_RUN = 128


@compiled("f8[:, ::1], i4[::1], f8[:, ::1], f8[::1]")
def times(x: Floats, groups: Array, coefficients: Floats, result: Floats) -> None:
    for i in range(len(groups)):
        own, total = np.uintp(groups[i]), 0.0
        for j in range(len(x)):
            total += x[j, i] * coefficients[own, j]
        result[i] = total


@compiled("f8[:, ::1], i4[::1], f8[::1], f8[::1], f8[::1], f8[::1], f8[:, :, ::1]")
def products(x: Floats, groups: Array, v: Floats, w: Floats, first: Floats, second: Floats, sums: Floats) -> None:
    """A group's rows of `sums` are those of X'WX, then X'v followed by the totals of `first` and `second`."""
    size, lanes = len(x), sums.shape[2]
    by_row = aligned(_RUN, lanes)
    for start in range(0, len(groups), _RUN):
        rows = min(_RUN, len(groups) - start)
        for j in range(size):
            for i in range(rows):
                by_row[i, j] = x[j, start + i]
        for i in range(rows):
            row, own = start + i, np.uintp(groups[start + i])
            base = np.intp(own) * (size + 1) * lanes
            for j in range(size + 1):
                factor = w[row] * by_row[i, j] if j < size else v[row]
                for lane in range(0, min(j + 1, size), 8):
                    add_eight(sums, base + j * lanes + lane, by_row, i * lanes + lane, factor)
            sums[own, size, size] += first[row]
            sums[own, size, size + 1] += second[row]


@compiled("f8[:, :, ::1], f8[:, :, ::1], f8[:, ::1], f8[::1]")
def solve(sums: Floats, roots: Floats, steps: Floats, conditions: Floats) -> None:
    """Each group's root of the inverse information, Newton step and condition, which is NaN if it is singular."""
    size = steps.shape[1]
    lower = np.zeros((size, size))
    for group in range(len(sums)):
        own, root = sums[group], roots[group]
        for j in range(size):
            for k in range(j + 1):
                value = own[j, k]
                for m in range(k):
                    value -= lower[j, m] * lower[k, m]
                lower[j, k] = np.sqrt(value) if j == k else value / lower[k, k]
            for k in range(j + 1):  # column j of the inverse of lower's transpose
                value = 1.0 if j == k else 0.0
                for m in range(k, j):
                    value -= lower[j, m] * root[k, m]
                root[k, j] = value / lower[j, j]
        conditions[group] = 0.0
        steps[group, :] = 0.0
        for k in range(size):
            along = 0.0
            for j in range(k + 1):
                along += root[j, k] * own[size, j]
            for j in range(k + 1):
                steps[group, j] += root[j, k] * along
                conditions[group] += own[j, j] * root[j, k] ** 2
