"""Loading and multiplying runs of rows: the parts that kernels share."""

from typing import Any

import numpy as np

from regressa.arrays import Array, Floats
from regressa.compiled import helper, summing, view

MATRIX = "intp[::1], f8[:, ::1], intp[:, ::1]"
RUN = 1024  # rows at a time: the numeric columns of a run stay in the second-level cache


@helper
def source(addresses: Array, scaling: Floats, column: int, start: int, ones: Floats) -> Any:
    """A run of a column as long as `ones`, with its centre and scale."""
    if not 0 <= column < len(addresses) or addresses[column] == 0:
        return view(np.intp(ones.ctypes.data), len(ones), np.float64), 0.0, 1.0
    return view(addresses[column] + 8 * start, len(ones), np.float64), scaling[0, column], scaling[1, column]


@helper
def four_sources(addresses: Array, scaling: Floats, j: int, start: int, ones: Floats) -> Any:
    """Memory serves four streams in little more time than one."""
    return (
        source(addresses, scaling, j, start, ones),
        source(addresses, scaling, j + 1, start, ones),
        source(addresses, scaling, j + 2, start, ones),
        source(addresses, scaling, j + 3, start, ones),
    )


@helper
def _finite(value: float) -> float:
    return value if abs(value) < np.inf else 0.0


@helper
def load(addresses: Array, scaling: Floats, column: int, start: int, ones: Floats, out: Floats) -> None:
    x, centre, scale = source(addresses, scaling, column, start, ones)
    for i in range(len(ones)):
        out[i] = _finite(x[i] - centre) * scale


@summing
def four_dots(addresses: Array, scaling: Floats, j: int, start: int, ones: Floats, v: Floats, out: Floats) -> None:
    (a, ca, sa), (b, cb, sb), (c, cc, sc), (d, cd, sd) = four_sources(addresses, scaling, j, start, ones)
    ta = tb = tc = td = 0.0
    for i in range(len(ones)):
        ta, tb = ta + v[i] * _finite(a[i] - ca), tb + v[i] * _finite(b[i] - cb)
        tc, td = tc + v[i] * _finite(c[i] - cc), td + v[i] * _finite(d[i] - cd)
    totals = (ta * sa, tb * sb, tc * sc, td * sd)
    for k in range(min(4, len(out) - j)):
        out[j + k] += totals[k]


@helper
def load_codes(block: Array, start: int, rows: int, out: Array) -> None:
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
def multiply(a: Floats, b: Floats, rows: int, out: Floats) -> None:
    for i in range(rows):
        out[i] = a[i] * b[i]


@helper
def _add_four(out: Floats, j: int, k: int, a: float, b: float, c: float, d: float) -> None:
    out[j, k] += a
    out[j, k + 1] += b
    out[j, k + 2] += c
    out[j, k + 3] += d


@summing
def four_by_four(a: Floats, j: int, b: Floats, k: int, rows: int, out: Floats) -> None:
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
def aligned(rows: int, columns: int) -> Any:
    """Zeros that start on a cache line."""
    raw = np.zeros(rows * columns + 8)
    skip = (8 - raw.ctypes.data // 8 % 8) % 8
    return raw[skip : skip + rows * columns].reshape(rows, columns)


@helper
def load_rows(
    addresses: Array,
    scaling: Floats,
    blocks: Array,
    start: int,
    ones: Floats,
    dense: int,
    x: Floats,
    codes: Array,
    values: Floats,
) -> None:
    """A run of whole rows: the `dense` columns into `x`, and each block's codes and values."""
    for j in range(dense):
        load(addresses, scaling, j, start, ones, x[j])
    for a in range(len(blocks)):
        load_codes(blocks[a], start, len(ones), codes[a])
        load(addresses, scaling, blocks[a, 1], start, ones, values[a])
