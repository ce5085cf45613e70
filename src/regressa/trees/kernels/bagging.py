"""Bootstrap samples, and the errors of the rows that they leave out.

The draws are SplitMix64's (Steele et al. 2014). A saved forest redraws its samples, so the stream must stay as it is.
"""

from typing import Any

import numpy as np

from regressa.arrays import Array, Floats
from regressa.compiled import compiled, helper
from regressa.lanes import wide


@helper
def uniform(state: Any) -> float:
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (state[0] ^ state[0] >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return wide((bits ^ bits >> np.uint64(31)) >> np.uint64(11)) * 2.0**-53


@helper
def below(state: Any, count: int) -> int:
    return min(wide(uniform(state) * count), count - 1)


@helper
def _poisson(state: Any, mean: float) -> float:
    if mean > 100:
        normal = np.sqrt(-2 * np.log(1 - uniform(state))) * np.cos(2 * np.pi * uniform(state))
        return max(np.floor(mean + np.sqrt(mean) * normal + 0.5), 0.0)
    count, chance = 0, np.exp(-mean)
    left = uniform(state) - chance
    while left > 0 and chance > 0:
        count += 1
        chance *= mean / count
        left -= chance
    return count


@compiled("u8[::1], f8[:, ::1], f8[:, ::1], i4[::1], i4[::1]")
def bootstrap(state: Array, whole: Floats, table: Floats, inside: Array, outside: Array) -> tuple[int, int]:
    """A sample's table from the whole one. Returns how many rows it lists as in the sample, and as out of it.

    A row that stands for several is out where its first copy is. The others are drawn from Poisson's law.
    """
    rows, drawn, left = len(whole), 0, 0
    for row in range(rows):
        outside[row] = 0
    for _ in range(rows):
        outside[np.uintp(below(state, rows))] += 1
    for row in range(rows):
        first = outside[row]
        count = first + (_poisson(state, whole[row, 0] - 1) if whole[row, 0] > 1 else 0.0)
        table[row, 0], table[row, 1] = count, whole[row, 1] / whole[row, 0] * count
        table[row, 2], table[row, 3] = whole[row, 2], whole[row, 3]
        inside[np.uintp(drawn)] = outside[np.uintp(left)] = row
        drawn, left = drawn + (count > 0), left + (first == 0)
    return drawn, left


@compiled("f8[::1], f8[::1], i4[::1], f8[::1], f8[:, ::1]")
def tally(y: Floats, weights: Floats, rows: Array, predictions: Floats, sums: Floats) -> tuple[float, float]:
    """Add a tree's predictions to its rows' sums and counts. Returns the rise in squared error, and in weight."""
    squares = weight = 0.0
    for i in range(len(rows)):
        row = np.uintp(rows[i])
        before = (y[row] - sums[row, 0] / sums[row, 1]) ** 2 if sums[row, 1] else 0.0
        weight += 0.0 if sums[row, 1] else weights[row]
        sums[row, 0] += predictions[i]
        sums[row, 1] += 1
        squares += weights[row] * ((y[row] - sums[row, 0] / sums[row, 1]) ** 2 - before)
    return squares, weight
