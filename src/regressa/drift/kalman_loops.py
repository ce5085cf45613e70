"""The loops of de Jong's (1991) diffuse filter and smoother, a row at a time.

The state is `mean + carry @ start` with covariance `spread`, where `start` is unknown. Each row adds an equation for
`start` to a triangle, by Gentleman's rotations without square roots. Covariances are stored as lower triangles by rows.
"""

from typing import Any

import numpy as np

from regressa.compiled import compiled, helper, summing

_V, _M, _I = "f8[::1]", "f8[:, ::1]", "i8[::1]"
_FORGOTTEN = 1e-22  # of the start, beyond which it changes no digit
_ROUNDING = 1e-11


@helper
def _combine(factors: Any, i: int, matrix: Any, out: Any) -> None:
    """factors[i] @ matrix, passing over the zeros of indicators."""
    size = len(out)
    for k in range(size):
        out[k] = 0.0
    for j in range(size):
        factor = factors[i, j]
        if factor != 0:
            for k in range(size):
                out[k] += factor * matrix[j, k]


@summing
def _dot(a: Any, i: int, b: Any, j: int) -> float:
    total = 0.0
    for k in range(a.shape[1]):
        total += a[i, k] * b[j, k]
    return total


@helper
def _rotate(row: Any, weight: float, pivots: Any, triangle: Any) -> float:
    """Returns what the row adds to the sum of squares."""
    size, largest = len(pivots), 0.0
    for j in range(size):
        largest = max(largest, abs(row[j]))
    for j in range(size):
        entry = row[j]
        if weight == 0 or abs(entry) <= (_FORGOTTEN if pivots[j] else _ROUNDING * largest):
            continue
        grown = pivots[j] + weight * entry * entry
        kept, taken = pivots[j] / grown, weight * entry / grown
        weight *= kept
        pivots[j] = grown
        for k in range(j + 1, size + 1):
            old = triangle[j, k]
            triangle[j, k] = kept * old + taken * row[k]
            row[k] -= entry * old
    return weight * row[size] * row[size]


@helper
def _with_start(row: Any, pivots: Any, triangle: Any) -> tuple[float, float]:
    """The mean and the variance of row @ start so far; NaN if the rows do not yet determine it."""
    size, mean, variance, largest = len(pivots), 0.0, 0.0, 0.0
    for j in range(size):
        entry = row[j]
        largest = max(largest, abs(entry))
        if pivots[j]:
            mean += entry * triangle[j, size]
            variance += entry * entry / pivots[j]
            for k in range(j + 1, size):
                row[k] -= entry * triangle[j, k]
        elif abs(entry) > 1e-9 * largest:
            return np.nan, np.nan
    return mean, variance


@compiled(
    f"i8, i8, {_I}, {_M}, {_V}, {_V}, {_V}, {_V}, {_M}, {_M}, {_V}, {_M}, {_V}, {_M}, {_M}, {_V}, "
    f"{_M}, {_M}, {_M}, {_M}"
)
def forward(
    first: int, last: int, bounds: Any, x: Any, y: Any, noise: Any, drift: Any,
    mean: Any, spread: Any, carry: Any, pivots: Any, triangle: Any, sums: Any,
    gains: Any, equations: Any, lead: Any, means: Any, spreads: Any, carries: Any, filtered: Any,
) -> None:  # fmt: skip
    """`sums` has the squares, the log determinant, and the number of steps that remember the start.

    Outputs without rows are not wanted. In `filtered` the combination `lead` takes the first coefficient's place.
    """
    size = len(mean)
    pull, row = np.empty(size), np.empty(size + 1)
    head = row[:size]
    for step in range(first, last):
        remembers = sums[2] == step
        for j in range(size):
            spread[j, j] += drift[j]
        for i in range(bounds[step], bounds[step + 1]):
            error, variance = y[i], noise[i]
            _combine(x, i, spread, pull)
            for j in range(size):
                variance += pull[j] * x[i, j]
                error -= mean[j] * x[i, j]
            weight = 1 / variance
            sums[1] += np.log(variance / noise[i])
            for j in range(size):
                own = pull[j]
                mean[j] += own * weight * error
                for k in range(size):
                    spread[j, k] -= own * pull[k] * weight  # in this order it stays symmetric to the bit
            if len(gains):
                for j in range(size):
                    gains[i, j] = pull[j] * weight
                gains[i, size], gains[i, size + 1] = error, weight
            if not remembers:
                sums[0] += weight * error * error
                continue
            _combine(x, i, carry, head)
            for j in range(size):
                gain = pull[j] * weight
                for k in range(size):
                    left = carry[j, k] - gain * row[k]
                    carry[j, k] = left if abs(left) > _FORGOTTEN else 0.0
                if len(gains):
                    equations[i, j] = row[j]
            row[size] = error
            sums[0] += _rotate(row, weight, pivots, triangle)
        if remembers and carry.any():
            sums[2] += 1
        if not len(means):
            continue
        at, centre, variance = 0, 0.0, 0.0
        for j in range(size):
            means[step, j] = filtered[step, j] = mean[j]
            filtered[step, size + j] = spread[j, j]
            centre += lead[j] * mean[j]
            for k in range(j + 1):
                spreads[step, at] = spread[j, k]
                variance += (1 + (k < j)) * lead[j] * lead[k] * spread[j, k]
                at += 1
        filtered[step, 0], filtered[step, size] = centre, variance
        for j in range(size * remembers):
            for k in range(size):
                carries[step, j * size + k] = row[k] = carry[j, k]
                if j == 0:
                    row[k] = 0.0
                    for m in range(size):
                        row[k] += lead[m] * carry[m, k]
            centre, variance = _with_start(row, pivots, triangle)
            filtered[step, j] += centre
            filtered[step, size + j] += variance


@compiled(f"i8, i8, i8, {_I}, {_M}, {_V}, {_M}, {_M}, {_V}, {_M}, {_V}, {_M}, {_M}, {_M}, {_V}, {_V}, {_M}, {_M}, {_M}")
def backward(
    first: int, last: int, memory: int, bounds: Any, x: Any, noise: Any, gains: Any, equations: Any,
    start: Any, root: Any, score: Any, information: Any, shared: Any,
    sums: Any, residuals: Any, leverages: Any, means: Any, spreads: Any, carries: Any,
) -> None:  # fmt: skip
    """Turns filtered `means` and `spreads` into smoothed ones. The start's covariance is `root @ root.T`.

    `score` and `information` are what later rows say of the state, and `shared` is the start's part in that. `sums`
    gets each coefficient's squared scores and their expectations, whose difference is the likelihood's slope.
    """
    size = len(score)
    pull, row = np.empty(size), np.empty(size)
    spread, product, carry = np.empty((size, size)), np.empty((size, size)), np.zeros((size, size))
    for step in range(last - 1, first - 1, -1):
        remembers = step <= memory
        if len(means):
            at, own_carry = 0, carries[step].reshape(size, size)
            for j in range(size):
                for k in range(j + 1):
                    spread[j, k] = spread[k, j] = spreads[step, at]
                    at += 1
            for j in range(size):
                shift = 0.0
                for k in range(size):
                    shift += spread[j, k] * score[k]
                    product[j, k] = _dot(spread, j, information, k)
                if remembers:
                    _combine(own_carry, j, root, row)
                    _combine(spread, j, shared, pull)
                    for k in range(size):
                        shift += own_carry[j, k] * start[k]
                        carry[j, k] = row[k] - pull[k]
                means[step, j] += shift
            at = 0
            for j in range(size):
                for k in range(j + 1):
                    spreads[step, at] -= _dot(product, j, spread, k)
                    if remembers:
                        spreads[step, at] += _dot(carry, j, carry, k)
                    at += 1
        for i in range(bounds[step + 1] - 1, bounds[step] - 1, -1):
            error, weight, of_start = gains[i, size], gains[i, size + 1], 0.0
            if remembers:
                _combine(equations, i, root, row)
                _combine(gains, i, shared, pull)
                for j in range(size):
                    error -= equations[i, j] * start[j]
                    of_start += (weight * row[j] - pull[j]) ** 2
                    own = x[i, j]
                    if own != 0:
                        for k in range(size):
                            shared[j, k] += own * (weight * row[k] - pull[k])
            error *= weight
            _combine(gains, i, information, pull)
            for j in range(size):
                error -= gains[i, j] * score[j]
                weight += pull[j] * gains[i, j]
            residuals[i], leverages[i] = error * noise[i], 1 - (weight - of_start) * noise[i]
            for j in range(size):
                score[j] += x[i, j] * error
                row[j] = 0.5 * weight * x[i, j] - pull[j]
            for j in range(size):
                own = x[i, j]
                if own != 0:
                    for k in range(size):
                        information[j, k] += own * row[k]
                        information[k, j] += own * row[k]
        for j in range(size):
            total = information[j, j]
            if remembers:
                total -= _dot(shared, j, shared, j)
            sums[0, j] += score[j] * score[j]
            sums[1, j] += total
