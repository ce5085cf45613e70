"""Xb, where each row has its own fold's b."""

import numpy as np

from regressa.arrays import Array, Floats
from regressa.compiled import compiled
from regressa.design.kernels.runs import MATRIX, load_codes, source

_RUN = 2048


@compiled(f"{MATRIX}, u4[::1], f8[:, ::1], f8[::1]")
def times(addresses: Array, scaling: Floats, blocks: Array, folds: Array, working: Floats, result: Floats) -> None:
    """`working` has a row for each fold, with three spare columns."""
    dense = blocks[0, 0] if len(blocks) else len(addresses)
    all_ones, codes, own = np.ones(_RUN), np.empty(_RUN, np.uint32), np.empty((len(working), 4))
    for start in range(0, len(result), _RUN):
        out, fold = result[start : start + _RUN], folds[start : start + _RUN]
        ones = all_ones[: len(out)]
        for j in range(0, dense, 4):
            a, ca, sa = source(addresses, scaling, j, start, ones)
            b, cb, sb = source(addresses, scaling, j + 1, start, ones)
            c, cc, sc = source(addresses, scaling, j + 2, start, ones)
            d, cd, sd = source(addresses, scaling, j + 3, start, ones)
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
