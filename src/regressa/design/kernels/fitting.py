"""Xb, X'v and X'WX."""

import numpy as np

from regressa.arrays import Array, Floats
from regressa.compiled import add_eight, compiled
from regressa.design.kernels.runs import (
    MATRIX,
    RUN,
    aligned,
    four_by_four,
    four_dots,
    four_sources,
    load,
    load_codes,
    multiply,
    source,
)

_LONG_RUN = 2048
_CACHED_CELLS = 80_000  # of a run, which many columns shorten to keep it in the second-level cache


@compiled(f"{MATRIX}, f8[::1], f8[::1]")
def times(addresses: Array, scaling: Floats, blocks: Array, working: Floats, result: Floats) -> None:
    dense = blocks[0, 0] if len(blocks) else len(addresses)
    all_ones, codes = np.ones(_LONG_RUN), np.empty(_LONG_RUN, np.uint32)
    for start in range(0, len(result), _LONG_RUN):
        out = result[start : start + _LONG_RUN]
        ones = all_ones[: len(out)]
        for j in range(0, dense, 4):
            (a, ca, sa), (b, cb, sb), (c, cc, sc), (d, cd, sd) = four_sources(addresses, scaling, j, start, ones)
            sa, sb = sa * working[j], sb * working[j + 1] if j + 1 < dense else 0.0
            sc, sd = sc * working[j + 2] if j + 2 < dense else 0.0, sd * working[j + 3] if j + 3 < dense else 0.0
            for i in range(len(out)):
                out[i] += (sa * (a[i] - ca) + sb * (b[i] - cb)) + (sc * (c[i] - cc) + sd * (d[i] - cd))
        for block in range(len(blocks)):
            table = working[blocks[block, 0] :]
            load_codes(blocks[block], start, len(out), codes)
            x, _, scale = source(addresses, scaling, blocks[block, 1], start, ones)
            for i in range(len(out)):
                out[i] += table[codes[i]] * (x[i] * scale)


@compiled(f"{MATRIX}, f8[::1], f8[::1]")
def transposed_times(addresses: Array, scaling: Floats, blocks: Array, vector: Floats, working: Floats) -> None:
    dense = blocks[0, 0] if len(blocks) else len(addresses)
    all_ones, values, codes = np.ones(_LONG_RUN), np.empty(_LONG_RUN), np.empty(_LONG_RUN, np.uint32)
    for start in range(0, len(vector), _LONG_RUN):
        v = vector[start : start + _LONG_RUN]
        ones = all_ones[: len(v)]
        for j in range(0, dense, 4):
            four_dots(addresses, scaling, j, start, ones, v, working[:dense])
        for block in range(len(blocks)):
            table = working[blocks[block, 0] :]
            load_codes(blocks[block], start, len(v), codes)
            load(addresses, scaling, blocks[block, 1], start, ones, values)
            for i in range(len(v)):
                table[codes[i]] += v[i] * values[i]


@compiled(f"{MATRIX}, f8[::1], f8[::1], f8[::1], f8[:, ::1], f8[::1]")
def products(
    addresses: Array,
    scaling: Floats,
    blocks: Array,
    vector: Floats,
    weights: Floats,
    working: Floats,
    left: Floats,
    diagonal: Floats,
) -> None:
    count = len(blocks)
    dense = blocks[0, 0] if count else len(addresses)
    padded, lanes = (dense + 3) // 4 * 4, (dense + 9) // 8 * 8
    run = max(min(_CACHED_CELLS // max(padded, 1) // 64 * 64, RUN), RUN // 4)
    x, weighted = aligned(padded, run + 8), aligned(4, run + 8)  # + 8 keeps the rows in different cache sets
    square = aligned(padded, padded)
    # One vector addition gives a cell a row's whole share: w x, then v, then w for the diagonal.
    by_row, by_cell = aligned(RUN, lanes), aligned(len(diagonal) - dense, lanes)
    values, codes = aligned(count + 1, RUN), np.empty((count, RUN), np.uint32)
    all_ones = np.ones(RUN)
    flat, width = left.reshape(left.size), np.uintp(left.shape[1])
    for start in range(0, len(weights), run):
        w, v = weights[start : start + run], vector[start : start + run]
        rows, ones = len(w), all_ones[: len(w)]
        for j in range(0, padded, 4):
            four_dots(addresses, scaling, j, start, ones, v, working[:dense])
            for k in range(j, min(j + 4, dense)):
                load(addresses, scaling, k, start, ones, x[k])
                multiply(x[k], w, rows, weighted[k - j])
                for i in range(rows if count else 0):
                    by_row[i, k] = weighted[k - j, i]
            for k in range(0, j + 4, 4):
                four_by_four(weighted, j, x, k, rows, square)
        for i in range(rows if count else 0):
            by_row[i, dense], by_row[i, dense + 1] = v[i], w[i]
        for a in range(count):
            first, mine, own, heavy = blocks[a, 0], codes[a], values[a], w
            load_codes(blocks[a], start, rows, mine)
            load(addresses, scaling, blocks[a, 1], start, ones, own)
            for lane in range(0, lanes, 8):
                base = (first - dense) * lanes + lane
                for i in range(rows):
                    add_eight(by_cell, base + np.intp(mine[i]) * lanes, by_row, i * lanes + lane, own[i])
            if blocks[a, 1] >= 0:
                heavy, sums = values[count], diagonal[first:]
                multiply(w, own, rows, heavy)
                for i in range(rows):
                    sums[mine[i]] += heavy[i] * own[i]
            for b in range(a):
                if blocks[b, 0] >= left.shape[1]:  # absorbed factors are not cross-tabulated with each other
                    break
                table, others, theirs = flat[first * left.shape[1] + blocks[b, 0] :], codes[b], values[b]
                for i in range(rows):
                    table[mine[i] * width + others[i]] += heavy[i] * theirs[i]
    for a in range(count):
        for j in range(blocks[a, 0], blocks[a, 0] + blocks[a, 2]):
            working[j] = by_cell[j - dense, dense]
            if blocks[a, 1] < 0:
                diagonal[j] = by_cell[j - dense, dense + 1]
    for j in range(len(left)):
        for k in range(min(j + 1, dense)):
            left[j, k] = square[j, k] if j < dense else by_cell[j - dense, k]
    for j in range(left.shape[1]):
        if j >= dense:
            left[j, j] = diagonal[j]
        for k in range(j):
            left[k, j] = left[j, k]
