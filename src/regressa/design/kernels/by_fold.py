"""Products in which each row belongs to a fold: Xb with the fold's own b, and each fold's X'v and X'WX."""

import numpy as np

from regressa.arrays import Array, Floats
from regressa.compiled import compiled
from regressa.design.kernels.runs import MATRIX, aligned, four_by_four, four_sources, load_codes, multiply, source

_RUN = 2048
_BIN = 256  # rows of one fold at a time
_STRIDE = _BIN + 8  # keeps the columns in different cache sets


@compiled(f"{MATRIX}, u4[::1], f8[:, ::1], f8[::1]")
def times(addresses: Array, scaling: Floats, blocks: Array, folds: Array, working: Floats, result: Floats) -> None:
    """`working` has a row for each fold, with three spare columns."""
    dense = blocks[0, 0] if len(blocks) else len(addresses)
    all_ones, codes, own = np.ones(_RUN), np.empty(_RUN, np.uint32), np.empty((len(working), 4))
    for start in range(0, len(result), _RUN):
        out, fold = result[start : start + _RUN], folds[start : start + _RUN]
        ones = all_ones[: len(out)]
        for j in range(0, dense, 4):
            (a, ca, sa), (b, cb, sb), (c, cc, sc), (d, cd, sd) = four_sources(addresses, scaling, j, start, ones)
            for k in range(len(working)):
                own[k, 0], own[k, 1] = sa * working[k, j], sb * working[k, j + 1] * (j + 1 < dense)
                own[k, 2], own[k, 3] = (
                    sc * working[k, j + 2] * (j + 2 < dense),
                    sd * working[k, j + 3] * (j + 3 < dense),
                )
            for i in range(len(out)):
                f = fold[i]
                first = own[f, 0] * (a[i] - ca) + own[f, 1] * (b[i] - cb)
                out[i] += first + (own[f, 2] * (c[i] - cc) + own[f, 3] * (d[i] - cd))
        for block in range(len(blocks)):
            table = working[:, blocks[block, 0] :]
            load_codes(blocks[block], start, len(out), codes)
            x, _, scale = source(addresses, scaling, blocks[block, 1], start, ones)
            for i in range(len(out)):
                out[i] += table[fold[i], codes[i]] * (x[i] * scale)


@compiled("intp[::1], f8[:, ::1], u4[::1], f8[::1], f8[::1], f8[:, :, ::1]")
def products(addresses: Array, scaling: Floats, folds: Array, vector: Floats, weights: Floats, sums: Floats) -> None:
    """For numeric columns alone. Each fold's square gets the lower half of X'WX, and then X'v as a further row.

    Rows are dealt into a bin for each fold, which stays in the cache, until one bin is full.
    """
    count, padded, dense = len(sums), sums.shape[1], len(addresses)
    flat = aligned(1, count * (padded + 2) * _STRIDE)[0]
    bins, weighted = flat.reshape(count, padded + 2, _STRIDE), aligned(4, _STRIDE)
    all_ones, places, filled = np.ones(count * _BIN), np.empty(count * _BIN, np.uint32), np.empty(count, np.intp)
    start = 0
    while start < len(folds):
        filled[:], rows = 0, 0
        for fold in folds[start:]:
            if filled[fold] == _BIN:
                break
            places[rows] = place = fold * (padded + 2) * _STRIDE + filled[fold]
            flat[place + padded * _STRIDE] = weights[start + rows]
            flat[place + (padded + 1) * _STRIDE] = vector[start + rows]
            filled[fold] += 1
            rows += 1
        ones = all_ones[:rows]
        for j in range(0, dense, 4):
            (a, ca, sa), (b, cb, sb), (c, cc, sc), (d, cd, sd) = four_sources(addresses, scaling, j, start, ones)
            to_a, to_b = flat[j * _STRIDE :], flat[(j + 1) * _STRIDE :]
            to_c, to_d = flat[(j + 2) * _STRIDE :], flat[(j + 3) * _STRIDE :]
            for i in range(rows):
                at = places[i]
                to_a[at], to_b[at] = (a[i] - ca) * sa, (b[i] - cb) * sb
                to_c[at], to_d[at] = (c[i] - cc) * sc, (d[i] - cd) * sd
        for own in range(count):
            x, length = bins[own], (filled[own] + 15) // 16 * 16  # whole vectors, made up with rows of no weight
            x[padded:, filled[own] : length] = 0
            for j in range(0, padded if length else 0, 4):
                for k in range(j, min(j + 4, dense + 1)):
                    multiply(x[k] if k < dense else all_ones, x[padded + (k == dense)], length, weighted[k - j])
                for k in range(0, j + 4, 4):
                    four_by_four(weighted, j, x, k, length, sums[own])
        start += rows
