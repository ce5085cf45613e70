"""X'V for many vectors, x'Vx for each row, and sums by group."""

import numpy as np

from regressa.arrays import Array, Floats
from regressa.compiled import add_eight, compiled, helper
from regressa.design.kernels.runs import MATRIX, RUN, aligned, four_by_four, load, load_codes, load_rows


@compiled(f"{MATRIX}, f8[:, ::1], f8[:, ::1]")
def transposed_many(addresses: Array, scaling: Floats, blocks: Array, vectors: Floats, working: Floats) -> None:
    """`working` has three spare rows, and its columns are padded to a multiple of eight."""
    dense, lanes = blocks[0, 0] if len(blocks) else len(addresses), working.shape[1]
    x, v, by_row = aligned(4, RUN + 8), aligned(lanes, RUN + 8), aligned(RUN, 8)
    all_ones, values, codes = np.ones(RUN), np.empty((len(blocks), RUN)), np.empty((len(blocks), RUN), np.uint32)
    for start in range(0, vectors.shape[1], RUN):
        rows = min(RUN, vectors.shape[1] - start)
        ones = all_ones[:rows]
        for k in range(len(vectors)):
            given, target = vectors[k, start : start + rows], v[k]
            for i in range(rows):
                target[i] = given[i]
        for j in range(0, dense, 4):
            for k in range(4):
                if j + k < dense:
                    load(addresses, scaling, j + k, start, ones, x[k])
                else:
                    x[k, :] = 0.0
            for k in range(0, len(vectors), 4):
                four_by_four(x, j, v, k, rows, working)
        for a in range(len(blocks)):
            load_codes(blocks[a], start, rows, codes[a])
            load(addresses, scaling, blocks[a, 1], start, ones, values[a])
        for lane in range(0, lanes if len(blocks) else 0, 8):
            for i in range(rows):
                for k in range(8):
                    by_row[i, k] = v[lane + k, i]
            for a in range(len(blocks)):
                base, mine, own = blocks[a, 0] * lanes + lane, codes[a], values[a]
                for i in range(rows):
                    add_eight(working, base + np.intp(mine[i]) * lanes, by_row, 8 * i, own[i])


@helper
def _add_form(x: Floats, j: int, k: int, v: Floats, rows: int, out: Floats) -> None:
    """The share of a 4 x 4 block of V, whose entries stay in registers."""
    a0, a1, a2, a3, b0, b1, b2, b3 = x[j], x[j + 1], x[j + 2], x[j + 3], x[k], x[k + 1], x[k + 2], x[k + 3]
    v00, v01, v02, v03 = v[j, k], v[j, k + 1], v[j, k + 2], v[j, k + 3]
    v10, v11, v12, v13 = v[j + 1, k], v[j + 1, k + 1], v[j + 1, k + 2], v[j + 1, k + 3]
    v20, v21, v22, v23 = v[j + 2, k], v[j + 2, k + 1], v[j + 2, k + 2], v[j + 2, k + 3]
    v30, v31, v32, v33 = v[j + 3, k], v[j + 3, k + 1], v[j + 3, k + 2], v[j + 3, k + 3]
    for i in range(rows):
        out[i] += (
            a0[i] * (v00 * b0[i] + v01 * b1[i] + v02 * b2[i] + v03 * b3[i])
            + a1[i] * (v10 * b0[i] + v11 * b1[i] + v12 * b2[i] + v13 * b3[i])
            + a2[i] * (v20 * b0[i] + v21 * b1[i] + v22 * b2[i] + v23 * b3[i])
            + a3[i] * (v30 * b0[i] + v31 * b1[i] + v32 * b2[i] + v33 * b3[i])
        )


@compiled(f"{MATRIX}, f8[:, ::1], f8[::1], f8[::1]")
def quadratic(addresses: Array, scaling: Floats, blocks: Array, left: Floats, diagonal: Floats, result: Floats) -> None:
    dense = blocks[0, 0] if len(blocks) else len(addresses)
    padded, flat, width = (dense + 3) // 4 * 4, left.reshape(left.size), np.uintp(left.shape[1])
    x, lower = aligned(padded, RUN + 8), aligned(padded, padded)
    for j in range(dense):
        for k in range(j + 1):
            lower[j, k] = diagonal[j] if j == k else 2 * left[j, k]
    all_ones, across = np.ones(RUN), np.empty(RUN)
    values, codes = np.empty((len(blocks), RUN)), np.empty((len(blocks), RUN), np.uint32)
    for start in range(0, len(result), RUN):
        out = result[start : start + RUN]
        rows, ones = len(out), all_ones[: len(out)]
        for j in range(dense):
            load(addresses, scaling, j, start, ones, x[j])
        for j in range(0, padded, 4):
            for k in range(0, j + 4, 4):
                _add_form(x, j, k, lower, rows, out)
        for a in range(len(blocks)):
            first, mine, own = blocks[a, 0], codes[a], values[a]
            load_codes(blocks[a], start, rows, mine)
            load(addresses, scaling, blocks[a, 1], start, ones, own)
            across[:] = 0.0
            for j in range(dense):
                table, column = flat[first * left.shape[1] + j :], x[j]
                for i in range(rows):
                    across[i] += table[mine[i] * width] * column[i]
            for b in range(a):
                table, others, theirs = flat[first * left.shape[1] + blocks[b, 0] :], codes[b], values[b]
                for i in range(rows):
                    across[i] += table[mine[i] * width + others[i]] * theirs[i]
            table = diagonal[first:]
            for i in range(rows):
                out[i] += own[i] * (2 * across[i] + own[i] * table[mine[i]])


@compiled(f"{MATRIX}, intp[::1], f8[::1], f8[:, ::1]")
def add_by_group(addresses: Array, scaling: Floats, blocks: Array, groups: Array, vector: Floats, sums: Floats) -> None:
    dense, step = blocks[0, 0] if len(blocks) else len(addresses), 256
    x, all_ones = aligned(dense, step + 8), np.ones(step)
    values, codes = np.empty((len(blocks), step)), np.empty((len(blocks), step), np.uint32)
    for start in range(0, len(vector), step):
        ones = all_ones[: min(step, len(vector) - start)]
        load_rows(addresses, scaling, blocks, start, ones, dense, x, codes, values)
        for i in range(len(ones)):
            group, v = groups[start + i], vector[start + i]
            if 0 <= group < len(sums):
                row = np.uintp(group)
                for j in range(dense):
                    sums[row, j] += v * x[j, i]
                for a in range(len(blocks)):
                    sums[row, np.uintp(blocks[a, 0] + codes[a, i])] += v * values[a, i]


@compiled("f8[:, ::1], f8[:, ::1]")
def add_squares(rows: Floats, lower: Floats) -> None:
    """Add the lower triangle of rows' rows, for rows that are mostly zeros."""
    places, values = np.empty(rows.shape[1], np.uintp), np.empty(rows.shape[1])
    for i in range(len(rows)):
        row, count = rows[i], 0
        for j in range(len(row)):
            if row[j] != 0.0:
                places[count], values[count] = j, row[j]
                count += 1
        for a in range(count):
            target, value = lower[places[a]], values[a]
            for b in range(a + 1):
                target[places[b]] += value * values[b]
