"""The squares of sums by group, where each group has few of the factors' levels."""

import numpy as np

from regressa.arrays import Array, Floats
from regressa.compiled import compiled
from regressa.design.kernels.runs import MATRIX, aligned, load_rows


@compiled(f"{MATRIX}, intp[::1], f8[::1], intp[::1], f8[:, ::1], f8[:, ::1]")
def deal_by_group(
    addresses: Array,
    scaling: Floats,
    blocks: Array,
    groups: Array,
    vector: Floats,
    cursors: Array,
    sums: Floats,
    entries: Floats,
) -> None:
    """As `add_by_group` for the dense columns. A row's place and value in each block go to its group's cursor."""
    dense, step = sums.shape[1], 256
    x, all_ones = aligned(dense, step + 8), np.ones(step)
    values, codes = np.empty((len(blocks), step)), np.empty((len(blocks), step), np.uint32)
    for start in range(0, len(vector), step):
        ones = all_ones[: min(step, len(vector) - start)]
        load_rows(addresses, scaling, blocks, start, ones, dense, x, codes, values)
        for i in range(len(ones)):
            group, v = groups[start + i], vector[start + i]
            if 0 <= group < len(sums) and cursors[group] < len(entries):
                row, slot = np.uintp(group), np.uintp(cursors[group])
                cursors[row] += 1
                for j in range(dense):
                    sums[row, j] += v * x[j, i]
                for a in range(len(blocks)):
                    entries[slot, 2 * a], entries[slot, 2 * a + 1] = blocks[a, 0] + codes[a, i], v * values[a, i]


@compiled("intp[::1], f8[:, ::1], f8[:, ::1], f8[:, ::1]")
def add_dealt_squares(ends: Array, sums: Floats, entries: Floats, half: Floats) -> None:
    """Add each group's square to `half` plus its transpose."""
    dense, start = sums.shape[1], 0
    places, values = np.arange(len(half)).astype(np.uintp), np.empty(len(half))
    slots = np.full(len(half), -1)
    for group in range(len(sums)):
        count = dense
        for j in range(dense):
            values[j] = sums[group, j]
        for i in range(start, ends[group]):
            for a in range(0, entries.shape[1], 2):
                place = np.uintp(entries[i, a])
                if slots[place] < 0:
                    slots[place], places[count], values[count] = count, place, 0.0
                    count += 1
                values[slots[place]] += entries[i, a + 1]
        for a in range(count):
            place, value = places[a], values[a]
            for b in range(a):
                half[place, places[b]] += value * values[b]
            half[place, place] += value * value / 2
            slots[place] = -1
        start = ends[group]
