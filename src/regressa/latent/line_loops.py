"""The densities and sums of several Gaussian regressions, each in one read of the rows.

`x` has a row for each column. An empty `precision` or `counts` stands for ones. Tables by component and row may be
slices of wider ones, but their rows must be contiguous.
"""

from typing import Any

import numpy as np

from regressa.compiled import compiled, helper
from regressa.lanes import eight_of, exp, if_at_most, load_eight, pointer, store, total
from regressa.latent.moments import BLOCK, add_moments, total_moments

_LINE = "Array(f8, 1, 'C', readonly=True)"
_GIVEN = f"f8[:, ::1], {_LINE}, {_LINE}, Array(f8, 2, 'C', readonly=True)"


@helper
def _copy(source: Any, target: Any, rows: int) -> None:
    if rows == BLOCK:
        for at in range(0, BLOCK, 8):
            store(target, at, load_eight(source, at))
    else:
        for row in range(rows):
            target[row] = source[row]


@helper
def _load(values: Any, start: int, rows: int, target: Any) -> None:
    """Padded with zeros."""
    if len(values):
        _copy(pointer(values, start), target, rows)
    else:
        for at in range(0, BLOCK, 8):
            store(target, at, eight_of(1.0))
    for row in range(rows, BLOCK):
        target[row] = 0.0


@helper
def _residuals(block: Any, y: Any, coefficients: Any, width: int, out: Any) -> None:
    for at in range(0, BLOCK, 32):
        a, b, c, d = load_eight(y, at), load_eight(y, at + 8), load_eight(y, at + 16), load_eight(y, at + 24)
        for j in range(width):
            entry, line = coefficients[j], pointer(block, j * BLOCK + at)
            a, b = a - entry * load_eight(line, 0), b - entry * load_eight(line, 8)
            c, d = c - entry * load_eight(line, 16), d - entry * load_eight(line, 24)
        store(out, at, a)
        store(out, at + 8, b)
        store(out, at + 16, c)
        store(out, at + 24, d)


@compiled(f"{_GIVEN}, f8[::1], f8[::1], f8, b1, f8[:, :], f8[:, ::1]")
def ratios(
    x: Any,
    y: Any,
    precision: Any,
    coefficients: Any,
    scales: Any,
    offsets: Any,
    least: float,
    normalised: bool,
    out: Any,
    sizes: Any,
) -> float:
    """A log density is offset + scale * precision * residual^2. `sizes` gets the largest, and the ratios' total."""
    (components, width), stride = coefficients.shape, out.strides[0] // 8
    space = np.zeros((width + components + 4) * BLOCK + 8)
    block = pointer(space, -(np.intp(space.ctypes.data) // 8) % 8)  # on a cache line
    own, weights = pointer(block, width * BLOCK), pointer(block, (width + 1) * BLOCK)
    tops, totals, logs = pointer(weights, BLOCK), pointer(weights, 2 * BLOCK), pointer(weights, 3 * BLOCK)
    for start in range(0, len(y), BLOCK):
        rows = min(BLOCK, len(y) - start)
        for j in range(width):
            _copy(pointer(x, j * len(y) + start), pointer(block, j * BLOCK), rows)
        _load(y, start, rows, own)
        _load(precision, start, rows, weights)
        for k in range(components):
            _residuals(block, own, pointer(coefficients, k * width), width, pointer(logs, k * BLOCK))
        for at in range(0, BLOCK, 8):
            top, whole, weight = eight_of(-np.inf), eight_of(0.0), load_eight(weights, at)
            for k in range(components):
                residual = load_eight(logs, k * BLOCK + at)
                log = residual * residual * (weight * scales[k]) + offsets[k]
                store(logs, k * BLOCK + at, log)
                top = if_at_most(log, top, top, log)
            for k in range(components):
                log = load_eight(logs, k * BLOCK + at) - top
                height = exp(if_at_most(log, least, least, log))
                store(logs, k * BLOCK + at, height)
                whole += height
            store(tops, at, top)
            store(totals, at, whole)
            if normalised:
                share = 1.0 / whole
                for k in range(components):
                    store(logs, k * BLOCK + at, load_eight(logs, k * BLOCK + at) * share)
        for k in range(components):
            _copy(pointer(logs, k * BLOCK), pointer(out, k * stride + start), rows)
        _copy(tops, pointer(sizes, start), rows)
        _copy(totals, pointer(sizes, len(y) + start), rows)
    return 0.0 * space[-1]  # this use keeps the memory alive behind its pointers


@compiled(f"{_GIVEN}, {_LINE}, Array(f8, 2, 'A', readonly=True), f8[:, ::1], f8[:, :, ::1]")
def products(
    x: Any, y: Any, precision: Any, coefficients: Any, counts: Any, memberships: Any, shares: Any, seconds: Any
) -> float:
    """`shares` gets the counted memberships and their squares; `seconds` the products of x and then the residual."""
    (components, width), stride = coefficients.shape, memberships.strides[0] // 8
    entries = 8 * (width + 2) * (width + 3) // 2
    space = np.zeros((width + 5) * BLOCK + components * (16 + entries) + 8)
    block = pointer(space, -(np.intp(space.ctypes.data) // 8) % 8)
    own = pointer(block, (width + 1) * BLOCK)
    weights, copies, chances = pointer(own, BLOCK), pointer(own, 2 * BLOCK), pointer(own, 3 * BLOCK)
    plain, sums = pointer(chances, BLOCK), pointer(chances, BLOCK + 16 * components)
    for start in range(0, len(y), BLOCK):
        rows = min(BLOCK, len(y) - start)
        for j in range(width):
            _copy(pointer(x, j * len(y) + start), pointer(block, j * BLOCK), rows)
        _load(y, start, rows, own)
        _load(precision, start, rows, weights)
        _load(counts, start, rows, copies)
        for k in range(components):
            _residuals(block, own, pointer(coefficients, k * width), width, pointer(block, width * BLOCK))
            _copy(pointer(memberships, k * stride + start), chances, rows)
            first, second = load_eight(plain, 16 * k), load_eight(plain, 16 * k + 8)
            for at in range(0, BLOCK, 8):
                chance = load_eight(chances, at)
                counted = chance * load_eight(copies, at)
                first, second = first + counted, second + counted * chance
                store(chances, at, counted * load_eight(weights, at))
            store(plain, 16 * k, first)
            store(plain, 16 * k + 8, second)
            add_moments(block, chances, width + 1, False, pointer(sums, k * entries))
    total_moments(sums, False, shares[0], np.empty((components, width + 1)), seconds)
    for k in range(components):
        shares[0, k], shares[1, k] = total(load_eight(plain, 16 * k)), total(load_eight(plain, 16 * k + 8))
    return 0.0 * space[-1]
