"""The E-step of a Gaussian mixture in one read of the rows."""

import math
from typing import Any

import numpy as np

from regressa.compiled import compiled, helper
from regressa.lanes import eight_of, exp, if_at_most, load_eight, pointer, store
from regressa.latent.moments import BLOCK, add_moments, total_moments

_NEGLIGIBLE = -100.0  # a log membership; products of smaller ones could be subnormal, which is slow


@helper
def _whiten(block: Any, mean: Any, inverse: Any, width: int, diagonal: bool, gaps: Any, z: Any, logs: Any) -> None:
    for j in range(width):
        for at in range(j * BLOCK, (j + 1) * BLOCK, 8):
            store(gaps, at, load_eight(block, at) - mean[j])
    for at in range(0, BLOCK, 32):
        p = q = r = s = eight_of(0.0)
        for i in range(width):
            a = b = c = d = eight_of(0.0)
            for j in range(i if diagonal else 0, i + 1):
                entry, line = inverse[i * width + j], pointer(gaps, j * BLOCK + at)
                a, b = a + entry * load_eight(line, 0), b + entry * load_eight(line, 8)
                c, d = c + entry * load_eight(line, 16), d + entry * load_eight(line, 24)
            line = pointer(z, i * BLOCK + at)
            store(line, 0, a)
            store(line, 8, b)
            store(line, 16, c)
            store(line, 24, d)
            p, q, r, s = p + a * a, q + b * b, r + c * c, s + d * d
        store(logs, at, p)
        store(logs, at + 8, q)
        store(logs, at + 16, r)
        store(logs, at + 24, s)


@compiled("f8[:, ::1], f8[::1], f8[::1], f8[:, ::1], f8[:, :, ::1], b1, f8[::1], f8[:, ::1], f8[:, :, ::1]")
def add_sums(
    x: Any,
    weights: Any,
    offsets: Any,
    means: Any,
    inverses: Any,
    diagonal: bool,
    counts: Any,
    firsts: Any,
    seconds: Any,
) -> float:
    components, width = means.shape
    cells, entries = width * BLOCK, 8 * (1 + width + (width if diagonal else width * (width + 1) // 2))
    space = np.zeros((2 + components) * cells + (3 + components) * BLOCK + components * entries + 8)
    block = pointer(space, -(np.intp(space.ctypes.data) // 8) % 8)  # on a cache line
    gaps, z, mass = pointer(block, cells), pointer(block, 2 * cells), pointer(block, (2 + components) * cells)
    tops, totals, chances = pointer(mass, BLOCK), pointer(mass, 2 * BLOCK), pointer(mass, 3 * BLOCK)
    sums, loglik = pointer(chances, components * BLOCK), 0.0
    for start in range(0, len(weights), BLOCK):
        rows = min(BLOCK, len(weights) - start)
        for j in range(width):
            source, target = pointer(x, j * len(weights) + start), pointer(block, j * BLOCK)
            for row in range(rows):
                target[row] = source[row]
        even = True
        for row in range(BLOCK):
            mass[row] = weights[start + row] if row < rows else 0.0
            even &= mass[row] == mass[0]
        for k in range(components):
            mean, inverse = pointer(means, k * width), pointer(inverses, k * width * width)
            _whiten(block, mean, inverse, width, diagonal, gaps, pointer(z, k * cells), pointer(chances, k * BLOCK))
        for at in range(0, BLOCK, 8):
            top, whole = eight_of(-1e308), eight_of(0.0)
            for k in range(components):
                logs = offsets[k] - 0.5 * load_eight(chances, k * BLOCK + at)
                store(chances, k * BLOCK + at, logs)
                top = if_at_most(logs, top, top, logs)
            for k in range(components):
                logs = load_eight(chances, k * BLOCK + at) - top
                height = if_at_most(logs, _NEGLIGIBLE, 0.0, exp(if_at_most(logs, _NEGLIGIBLE, _NEGLIGIBLE, logs)))
                store(chances, k * BLOCK + at, height)
                whole += height
            store(tops, at, top)
            store(totals, at, whole)
            share = load_eight(mass, at) / whole
            for k in range(components):
                store(chances, k * BLOCK + at, load_eight(chances, k * BLOCK + at) * share)
        own = 0.0
        if even:  # each total is between 1 and the number of components, so one logarithm serves their product
            product, highs = 1.0, 0.0
            for row in range(BLOCK):
                product, highs = product * totals[row], highs + tops[row]
            own = mass[0] * (highs + math.log(product))
        else:
            for row in range(rows):
                own += mass[row] * (tops[row] + math.log(totals[row]))
        loglik += own
        for k in range(components):
            add_moments(pointer(z, k * cells), pointer(chances, k * BLOCK), width, diagonal, pointer(sums, k * entries))
    total_moments(sums, diagonal, counts, firsts, seconds)
    return loglik + 0.0 * space[-1]  # this use keeps the memory alive behind its pointers
