"""The differences between neighbouring rows of Xb, for many b in one read of X."""

import numpy as np

from regressa.arrays import Array, Floats
from regressa.compiled import add_eight, compiled
from regressa.design.kernels.runs import MATRIX, aligned, load, load_codes


@compiled(f"{MATRIX}, f8[::1], f8[:, ::1], f8[::1]")
def squared_steps(addresses: Array, scaling: Floats, blocks: Array, roots: Floats, table: Floats, sums: Floats) -> None:
    """For each of the table's 16 columns b, the squared steps of root x'b between the rows whose root is not zero."""
    dense, step = blocks[0, 0] if len(blocks) else len(addresses), 128
    x, all_ones, codes = np.empty(step + 8), np.ones(step), np.empty(step, np.uint32)
    products, last, begun = aligned(step, 16), np.zeros(16), 0.0
    for start in range(0, len(roots), step):
        ones = all_ones[: min(step, len(roots) - start)]
        products[:] = 0.0
        codes[:] = 0
        for j in range(dense + len(blocks)):
            first, column = j, j
            if j >= dense:
                first, column = blocks[j - dense, 0], blocks[j - dense, 1]
                load_codes(blocks[j - dense], start, len(ones), codes)
            load(addresses, scaling, column, start, ones, x)
            for i in range(len(ones)):
                place = 16 * (first + np.intp(codes[i]))
                add_eight(products, 16 * i, table, place, x[i])
                add_eight(products, 16 * i + 8, table, place + 8, x[i])
        for i in range(len(ones)):
            root = roots[start + i]
            if root != 0.0:
                for k in range(16):
                    value = root * products[i, k]
                    sums[k] += begun * (value - last[k]) ** 2
                    last[k] = value
                begun = 1.0
