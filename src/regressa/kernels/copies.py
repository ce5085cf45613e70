"""Telling copies of rows from true repeats. A copy predicts its twin exactly, which would fool any tuning."""

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.kernels.neighbours import distinct_rows

_MOST_REPEATS = 20_000
_FEWEST_POINTS = 12  # so few cannot be tuned on, and equal responses at each more likely mean that there is no noise


def are_copies(points: Integers, y: Floats, counts: Floats | None) -> bool:
    """Whether nearly all the rows that share a point have the very same response. `points` numbers the points."""
    sizes = np.bincount(points, counts)
    one = np.empty(len(sizes))
    one[points] = y
    varied = np.count_nonzero(np.bincount(points, y != one[points]))
    return bool(len(sizes) >= _FEWEST_POINTS and 4 * varied < np.count_nonzero(sizes > 1))


def to_leave_out(x: Floats, y: Floats, weights: Floats, counts: Floats) -> tuple[Floats, Floats, Floats]:
    """Rows to leave out one at a time: copies are merged, and true repeats are rows of their own."""
    distinct, points = distinct_rows(x)
    if are_copies(points, y, counts):
        totals = np.bincount(points, weights).astype(float)
        return distinct, np.bincount(points, weights * y) / totals, totals
    if counts.max() == 1:
        return x, y, weights
    times = np.ceil(counts * min(_MOST_REPEATS / counts.sum(), 1)).astype(np.intp)
    return np.repeat(x, times, 0), np.repeat(y, times), np.repeat(weights / times, times)
