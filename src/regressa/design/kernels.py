"""The products of a block matrix, in Numba.

Each takes the addresses of the numeric columns (0 for the constant), their centres and scales, and a row for each
block: its start in the working order, its column of values (-1 for ones), its cells, and the address and width of its
codes. Rows that are left out have weight zero, and may hold anything.
"""

from typing import Any

import numpy as np

from regressa.arrays import Array, Floats
from regressa.compiled import add_eight, compiled, helper, summing, view

_MATRIX = "intp[::1], f8[:, ::1], intp[:, ::1]"
_RUN = 1024  # rows at a time: the numeric columns of a run stay in the second-level cache
_LONG_RUN = 2048


@helper
def _source(addresses: Array, scaling: Floats, column: int, start: int, ones: Floats) -> Any:
    """A run of a column as long as `ones`, with its centre and scale."""
    if not 0 <= column < len(addresses) or addresses[column] == 0:
        return view(np.intp(ones.ctypes.data), len(ones), np.float64), 0.0, 1.0
    return view(addresses[column] + 8 * start, len(ones), np.float64), scaling[0, column], scaling[1, column]


@helper
def _finite(value: float) -> float:
    return value if abs(value) < np.inf else 0.0


@helper
def _load(addresses: Array, scaling: Floats, column: int, start: int, ones: Floats, out: Floats) -> None:
    x, centre, scale = _source(addresses, scaling, column, start, ones)
    for i in range(len(ones)):
        out[i] = _finite(x[i] - centre) * scale


@summing
def _four_dots(addresses: Array, scaling: Floats, j: int, start: int, ones: Floats, v: Floats, out: Floats) -> None:
    """Four columns at a time, here and in `times`: memory serves four streams in little more time than one."""
    a, ca, sa = _source(addresses, scaling, j, start, ones)
    b, cb, sb = _source(addresses, scaling, j + 1, start, ones)
    c, cc, sc = _source(addresses, scaling, j + 2, start, ones)
    d, cd, sd = _source(addresses, scaling, j + 3, start, ones)
    ta = tb = tc = td = 0.0
    for i in range(len(ones)):
        ta, tb = ta + v[i] * _finite(a[i] - ca), tb + v[i] * _finite(b[i] - cb)
        tc, td = tc + v[i] * _finite(c[i] - cc), td + v[i] * _finite(d[i] - cd)
    totals = (ta * sa, tb * sb, tc * sc, td * sd)
    for k in range(min(4, len(out) - j)):
        out[j + k] += totals[k]


@helper
def _load_codes(block: Array, start: int, rows: int, out: Array) -> None:
    """Read as unsigned and clipped, so that no code, not even a missing one, indexes out of bounds."""
    last, address = np.uint32(block[2] - 1), block[3] + block[4] * start
    if block[4] == 1:
        narrow = view(address, rows, np.uint8)
        for i in range(rows):
            out[i] = min(np.uint32(narrow[i]), last)
    elif block[4] == 2:
        middle = view(address, rows, np.uint16)
        for i in range(rows):
            out[i] = min(np.uint32(middle[i]), last)
    else:
        wide = view(address, rows, np.uint32)
        for i in range(rows):
            out[i] = min(wide[i], last)


@helper
def _multiply(a: Floats, b: Floats, rows: int, out: Floats) -> None:
    for i in range(rows):
        out[i] = a[i] * b[i]


@compiled(f"{_MATRIX}, f8[::1], f8[::1]")
def times(addresses: Array, scaling: Floats, blocks: Array, working: Floats, result: Floats) -> None:
    dense = blocks[0, 0] if len(blocks) else len(addresses)
    all_ones, codes = np.ones(_LONG_RUN), np.empty(_LONG_RUN, np.uint32)
    for start in range(0, len(result), _LONG_RUN):
        out = result[start : start + _LONG_RUN]
        ones = all_ones[: len(out)]
        for j in range(0, dense, 4):
            a, ca, sa = _source(addresses, scaling, j, start, ones)
            b, cb, sb = _source(addresses, scaling, j + 1, start, ones)
            c, cc, sc = _source(addresses, scaling, j + 2, start, ones)
            d, cd, sd = _source(addresses, scaling, j + 3, start, ones)
            sa, sb = sa * working[j], sb * working[j + 1] if j + 1 < dense else 0.0
            sc, sd = sc * working[j + 2] if j + 2 < dense else 0.0, sd * working[j + 3] if j + 3 < dense else 0.0
            for i in range(len(out)):
                out[i] += (sa * (a[i] - ca) + sb * (b[i] - cb)) + (sc * (c[i] - cc) + sd * (d[i] - cd))
        for block in range(len(blocks)):
            table = working[blocks[block, 0] :]
            _load_codes(blocks[block], start, len(out), codes)
            x, _, scale = _source(addresses, scaling, blocks[block, 1], start, ones)
            for i in range(len(out)):
                out[i] += table[codes[i]] * (x[i] * scale)


@compiled(f"{_MATRIX}, f8[::1], f8[::1]")
def transposed_times(addresses: Array, scaling: Floats, blocks: Array, vector: Floats, working: Floats) -> None:
    dense = blocks[0, 0] if len(blocks) else len(addresses)
    all_ones, values, codes = np.ones(_LONG_RUN), np.empty(_LONG_RUN), np.empty(_LONG_RUN, np.uint32)
    for start in range(0, len(vector), _LONG_RUN):
        v = vector[start : start + _LONG_RUN]
        ones = all_ones[: len(v)]
        for j in range(0, dense, 4):
            _four_dots(addresses, scaling, j, start, ones, v, working[:dense])
        for block in range(len(blocks)):
            table = working[blocks[block, 0] :]
            _load_codes(blocks[block], start, len(v), codes)
            _load(addresses, scaling, blocks[block, 1], start, ones, values)
            for i in range(len(v)):
                table[codes[i]] += v[i] * values[i]


@helper
def _add_four(out: Floats, j: int, k: int, a: float, b: float, c: float, d: float) -> None:
    out[j, k] += a
    out[j, k + 1] += b
    out[j, k + 2] += c
    out[j, k + 3] += d


@summing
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
    _add_four(out, j, k, s00, s01, s02, s03)
    _add_four(out, j + 1, k, s10, s11, s12, s13)
    _add_four(out, j + 2, k, s20, s21, s22, s23)
    _add_four(out, j + 3, k, s30, s31, s32, s33)


@helper
def _aligned(rows: int, columns: int) -> Any:
    """Zeros that start on a cache line."""
    raw = np.zeros(rows * columns + 8)
    skip = (8 - raw.ctypes.data // 8 % 8) % 8
    return raw[skip : skip + rows * columns].reshape(rows, columns)


@compiled(f"{_MATRIX}, f8[::1], f8[::1], f8[::1], f8[:, ::1], f8[::1]")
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
    x, weighted = _aligned(padded, _RUN + 8), _aligned(4, _RUN + 8)  # + 8 keeps the rows in different cache sets
    square = _aligned(padded, padded)
    # One vector addition gives a cell a row's whole share: w x, then v, then w for the diagonal.
    by_row, by_cell = _aligned(_RUN, lanes), _aligned(len(diagonal) - dense, lanes)
    values, codes = _aligned(count + 1, _RUN), np.empty((count, _RUN), np.uint32)
    all_ones = np.ones(_RUN)
    flat, width = left.reshape(left.size), np.uintp(left.shape[1])
    for start in range(0, len(weights), _RUN):
        w, v = weights[start : start + _RUN], vector[start : start + _RUN]
        rows, ones = len(w), all_ones[: len(w)]
        for j in range(0, padded, 4):
            _four_dots(addresses, scaling, j, start, ones, v, working[:dense])
            for k in range(j, min(j + 4, dense)):
                _load(addresses, scaling, k, start, ones, x[k])
                _multiply(x[k], w, rows, weighted[k - j])
                for i in range(rows if count else 0):
                    by_row[i, k] = weighted[k - j, i]
            for k in range(0, j + 4, 4):
                _four_by_four(weighted, j, x, k, rows, square)
        for i in range(rows if count else 0):
            by_row[i, dense], by_row[i, dense + 1] = v[i], w[i]
        for a in range(count):
            first, mine, own, heavy = blocks[a, 0], codes[a], values[a], w
            _load_codes(blocks[a], start, rows, mine)
            _load(addresses, scaling, blocks[a, 1], start, ones, own)
            for lane in range(0, lanes, 8):
                base = (first - dense) * lanes + lane
                for i in range(rows):
                    add_eight(by_cell, base + np.intp(mine[i]) * lanes, by_row, i * lanes + lane, own[i])
            if blocks[a, 1] >= 0:
                heavy, sums = values[count], diagonal[first:]
                _multiply(w, own, rows, heavy)
                for i in range(rows):
                    sums[mine[i]] += heavy[i] * own[i]
            for b in range(a):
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
