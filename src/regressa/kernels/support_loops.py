"""The compiled loops of support vector regression: kernel entries, their sums, and SMO's steps.

Rows come in panels, each of 32 rows laid out column by column. A degree of zero stands for the Gaussian kernel.
"""

from typing import Any

import numpy as np

from regressa.arrays import Floats
from regressa.compiled import compiled, helper
from regressa.lanes import eight_of, exp, if_at_most, largest, load_eight, pointer, store, wide

_ROWS = "Array(f8, 2, 'C', readonly=True)"
_FLAT = 1e-12  # the curvature between two equal rows


@helper
def _entries(panel: Any, centre: Any, width: int, gamma: float, coef0: float, degree: int) -> Any:
    a = b = c = d = eight_of(0.0)
    if degree == 0:
        for k in range(width):
            at, value = 32 * k, centre[k]
            p, q = load_eight(panel, at) - value, load_eight(panel, at + 8) - value
            r, s = load_eight(panel, at + 16) - value, load_eight(panel, at + 24) - value
            a, b, c, d = a + p * p, b + q * q, c + r * r, d + s * s
        return exp(a * -gamma), exp(b * -gamma), exp(c * -gamma), exp(d * -gamma)
    for k in range(width):
        at, value = 32 * k, centre[k]
        a, b = a + load_eight(panel, at) * value, b + load_eight(panel, at + 8) * value
        c, d = c + load_eight(panel, at + 16) * value, d + load_eight(panel, at + 24) * value
    a, b, c, d = p, q, r, s = a * gamma + coef0, b * gamma + coef0, c * gamma + coef0, d * gamma + coef0
    for _ in range(degree - 1):
        a, b, c, d = a * p, b * q, c * r, d * s
    return a, b, c, d


@compiled(f"f8[:, :, ::1], {_ROWS}, f8, f8, intp, f8[:, ::1], intp")
def fill(panels: Floats, centres: Floats, gamma: float, coef0: float, degree: int, out: Floats, first: int) -> None:
    """A row of `out` for each centre, from the column `first` on."""
    width = centres.shape[1]
    for start in range(0, len(centres), 32):
        for place in range(len(panels)):
            panel = pointer(panels, place * 32 * width)
            for j in range(start, min(start + 32, len(centres))):
                a, b, c, d = _entries(panel, pointer(centres, j * width), width, gamma, coef0, degree)
                at = j * out.shape[1] + first + 32 * place
                store(out, at, a)
                store(out, at + 8, b)
                store(out, at + 16, c)
                store(out, at + 24, d)


@compiled(f"f8[:, :, ::1], {_ROWS}, f8, f8, intp, Array(f8, 1, 'C', readonly=True), f8[::1]")
def sums(panels: Floats, centres: Floats, gamma: float, coef0: float, degree: int, dual: Floats, out: Floats) -> None:
    width = centres.shape[1]
    for place in range(len(panels)):
        panel = pointer(panels, place * 32 * width)
        p = q = r = s = eight_of(0.0)
        for j in range(len(centres)):
            a, b, c, d = _entries(panel, pointer(centres, j * width), width, gamma, coef0, degree)
            p, q, r, s = p + a * dual[j], q + b * dual[j], r + c * dual[j], s + d * dual[j]
        store(out, 32 * place, p)
        store(out, 32 * place + 8, q)
        store(out, 32 * place + 16, r)
        store(out, 32 * place + 24, s)


@helper
def _winner(best: Any, places: Any) -> int:
    return wide(largest(if_at_most(largest(best), best, places, -1.0)))


@compiled("f8[:, ::1], f8[:, ::1], f8, f8, intp")
def steps(matrix: Floats, state: Floats, epsilon: float, tolerance: float, most: int) -> int:
    """Move pairs of coefficients, chosen as by Fan, Chen and Lin (2005). Returns how many pairs it moved.

    The rows of `state` are those that `smo` stacks. Its padding can move neither way.
    """
    size = state.shape[1]
    dual, residual, rise, fall = (
        pointer(state, 0),
        pointer(state, size),
        pointer(state, 2 * size),
        pointer(state, 3 * size),
    )
    cost, diagonal, numbers = pointer(state, 4 * size), pointer(state, 5 * size), pointer(state, 6 * size)
    step, one, other = 0.0, pointer(matrix, 0), pointer(matrix, 0)
    for taken in range(most + 1):
        best, places = eight_of(-np.inf), eight_of(0.0)
        for at in range(0, size, 8):
            now = load_eight(residual, at) - (load_eight(one, at) - load_eight(other, at)) * step
            store(residual, at, now)
            up = now + load_eight(rise, at)
            best, places = if_at_most(up, best, best, up), if_at_most(up, best, places, load_eight(numbers, at))
        top, i = largest(best), _winner(best, places)
        one, own = pointer(matrix, i * size), diagonal[i]
        best = places = widest = eight_of(0.0)
        for at in range(0, size, 8):
            gap = top - (load_eight(residual, at) + load_eight(fall, at))
            gap = if_at_most(0.0, gap, gap, 0.0)
            curve = load_eight(diagonal, at) + own - load_eight(one, at) * 2.0
            gain = gap * gap / if_at_most(curve, _FLAT, _FLAT, curve)
            widest = if_at_most(gap, widest, widest, gap)
            best, places = if_at_most(gain, best, best, gain), if_at_most(gain, best, places, load_eight(numbers, at))
        if taken == most or not largest(widest) > tolerance:
            return taken
        j = _winner(best, places)
        other = pointer(matrix, j * size)
        # The objective has a kink where a coefficient is zero, so a step ends there as it does at a bound.
        ceiling, floor = 0.0 if dual[i] < 0 else cost[i], 0.0 if dual[j] > 0 else -cost[j]
        above, below = ceiling - dual[i], dual[j] - floor
        step = min((top - residual[j] - fall[j]) / max(own + diagonal[j] - 2 * one[j], _FLAT), above, below)
        dual[i] = ceiling if step == above else min(dual[i] + step, ceiling)
        dual[j] = floor if step == below else max(dual[j] - step, floor)
        for k in (i, j):
            rise[k] = -np.inf if dual[k] >= cost[k] else epsilon if dual[k] < 0 else -epsilon
            fall[k] = np.inf if dual[k] <= -cost[k] else -epsilon if dual[k] > 0 else epsilon
    return most
