"""The products of a block matrix, in Numba.

Each takes the addresses of the numeric columns (0 for the constant), their centres and scales, the cell of every row
in every block, and each block's start in the working order and column of values (-1 for ones). Rows that are left out
have weight zero, and may hold anything.
"""

from typing import Any

import numpy as np

from regressa.arrays import Array, Floats
from regressa.compiled import add_eight, compiled, floats_at, inlined

_RUN = 256  # rows at a time: the numeric columns of a run stay in the second-level cache
_LONG_RUN = 2048


@inlined
def _load(addresses: Array, scaling: Floats, column: int, start: int, out: Floats) -> None:
    if column < 0 or addresses[column] == 0:
        out[:] = 1.0
        return
    x, centre, scale = floats_at(addresses[column], start, len(out)), scaling[0, column], scaling[1, column]
    for i in range(len(out)):
        value = (x[i] - centre) * scale
        out[i] = value if abs(value) < np.inf else 0.0


@inlined
def _dense_count(addresses: Array, blocks: Array) -> Any:
    return blocks[0, 0] if len(blocks) else len(addresses)


@compiled("intp[::1], f8[:, ::1], u4[:, ::1], intp[:, ::1], f8[::1], f8[::1]", reorder=False)
def times(addresses: Array, scaling: Floats, cells: Array, blocks: Array, working: Floats, result: Floats) -> None:
    scratch = np.empty(_LONG_RUN)
    for start in range(0, len(result), _LONG_RUN):
        out = result[start : start + _LONG_RUN]
        values = scratch[: len(out)]
        for column in range(_dense_count(addresses, blocks)):
            _load(addresses, scaling, column, start, values)
            coefficient = working[column]
            for i in range(len(out)):
                out[i] += coefficient * values[i]
        for block in range(len(blocks)):
            table, codes = working[blocks[block, 0] :], cells[block, start : start + _LONG_RUN]
            _load(addresses, scaling, blocks[block, 1], start, values)
            for i in range(len(out)):
                out[i] += table[codes[i]] * values[i]


@compiled("intp[::1], f8[:, ::1], u4[:, ::1], intp[:, ::1], f8[::1], f8[::1]")
def transposed_times(
    addresses: Array, scaling: Floats, cells: Array, blocks: Array, vector: Floats, working: Floats
) -> None:
    scratch = np.empty(_LONG_RUN)
    for start in range(0, len(vector), _LONG_RUN):
        run = vector[start : start + _LONG_RUN]
        values = scratch[: len(run)]
        for column in range(_dense_count(addresses, blocks)):
            _load(addresses, scaling, column, start, values)
            total = 0.0
            for i in range(len(run)):
                total += run[i] * values[i]
            working[column] += total
        for block in range(len(blocks)):
            table, codes = working[blocks[block, 0] :], cells[block, start : start + _LONG_RUN]
            _load(addresses, scaling, blocks[block, 1], start, values)
            for i in range(len(run)):
                table[codes[i]] += run[i] * values[i]


@inlined
def _four_by_four(a: Floats, j: int, b: Floats, k: int, rows: int, out: Floats) -> None:
    """Sixteen dot products at once, so that each value that is loaded serves four."""
    a0, a1, a2, a3 = a[0], a[1], a[2], a[3]
    b0, b1, b2, b3 = b[k], b[k + 1], b[k + 2], b[k + 3]
    s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = s20 = s21 = s22 = s23 = s30 = s31 = s32 = s33 = 0.0
    for i in range(rows):
        s00, s01, s02, s03 = s00 + a0[i] * b0[i], s01 + a0[i] * b1[i], s02 + a0[i] * b2[i], s03 + a0[i] * b3[i]
        s10, s11, s12, s13 = s10 + a1[i] * b0[i], s11 + a1[i] * b1[i], s12 + a1[i] * b2[i], s13 + a1[i] * b3[i]
        s20, s21, s22, s23 = s20 + a2[i] * b0[i], s21 + a2[i] * b1[i], s22 + a2[i] * b2[i], s23 + a2[i] * b3[i]
        s30, s31, s32, s33 = s30 + a3[i] * b0[i], s31 + a3[i] * b1[i], s32 + a3[i] * b2[i], s33 + a3[i] * b3[i]
    sums = (s00, s01, s02, s03, s10, s11, s12, s13, s20, s21, s22, s23, s30, s31, s32, s33)
    for place in range(16):
        out[j + place // 4, k + place % 4] += sums[place]


@inlined
def _aligned(rows: int, columns: int) -> Any:
    """Zeros that start on a cache line."""
    raw = np.zeros(rows * columns + 8)
    skip = (8 - raw.ctypes.data // 8 % 8) % 8
    return raw[skip : skip + rows * columns].reshape(rows, columns)


@compiled("intp[::1], f8[:, ::1], u4[:, ::1], intp[:, ::1], f8[::1], f8[:, ::1], f8[::1]")
def gram(
    addresses: Array, scaling: Floats, cells: Array, blocks: Array, weights: Floats, left: Floats, diagonal: Floats
) -> None:
    dense, count = _dense_count(addresses, blocks), len(blocks)
    padded, lanes = (dense + 3) // 4 * 4, (dense + 7) // 8 * 8
    x, weighted = _aligned(padded, _RUN + 8), _aligned(4, _RUN + 8)  # + 8 keeps the rows in different cache sets
    square = np.zeros((padded, padded))
    by_row, by_cell = _aligned(_RUN, lanes), _aligned(len(diagonal) - dense, lanes)
    values, heavy = np.empty((count, _RUN)), np.empty(_RUN)
    flat, width = left.reshape(-1), np.uintp(left.shape[1])
    for start in range(0, len(weights), _RUN):
        w = weights[start : start + _RUN]
        rows = len(w)
        for j in range(dense):
            _load(addresses, scaling, j, start, x[j, :rows])
        for j in range(0, padded, 4):
            for k in range(4):
                source, target = x[j + k], weighted[k]
                for i in range(rows):
                    target[i] = source[i] * w[i]
            for k in range(0, j + 4, 4):
                _four_by_four(weighted, j, x, k, rows, square)
        if count:
            for j in range(dense):
                for i in range(rows):
                    by_row[i, j] = x[j, i]
        for a in range(count):
            first, codes, own = blocks[a, 0], cells[a, start : start + rows], values[a]
            _load(addresses, scaling, blocks[a, 1], start, own[:rows])
            for i in range(rows):
                heavy[i] = w[i] * own[i]
            sums = diagonal[first:]
            for i in range(rows):
                sums[codes[i]] += heavy[i] * own[i]
            for lane in range(0, lanes, 8):
                base = (first - dense) * lanes + lane
                for i in range(rows):
                    add_eight(by_cell, base + np.intp(codes[i]) * lanes, by_row, i * lanes + lane, heavy[i])
            for b in range(a):
                table = flat[first * left.shape[1] + blocks[b, 0] :]
                others, theirs = cells[b, start : start + rows], values[b]
                for i in range(rows):
                    table[codes[i] * width + others[i]] += heavy[i] * theirs[i]
    for j in range(len(left)):
        for k in range(min(j + 1, dense)):
            left[j, k] = square[j, k] if j < dense else by_cell[j - dense, k]
    for j in range(left.shape[1]):
        if j >= dense:
            left[j, j] = diagonal[j]
        for k in range(j):
            left[k, j] = left[j, k]
