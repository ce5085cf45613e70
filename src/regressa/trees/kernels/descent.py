"""Finding the leaves that rows fall in."""

import numpy as np

from regressa.arrays import Array, Floats
from regressa.compiled import compiled, view
from regressa.lanes import pointer, wide
from regressa.trees.nodes import BY_LEVEL, FLAGS, MISSING_RIGHT

_PAIRS = 256
_READ = "Array(i8, 1, 'C', readonly=True)"


@compiled(
    f"Array(i8, 2, 'C', readonly=True), {_READ}, {_READ}, Array(i4, 2, 'C', readonly=True), {_READ},"
    "f8[:, ::1], i4[::1], f8[::1], intp[:, ::1]"
)
def descend(
    nodes: Array,
    roots: Array,
    sets: Array,
    scores: Array,
    offsets: Array,
    x: Floats,
    rows: Array,
    totals: Floats,
    leaves: Array,
) -> None:
    """Add each tree's prediction to the rows' totals, and note the leaves if there is room for them.

    Many pairs of a row and a tree step down together, without a branch, so that their waits for memory overlap.
    """
    address = wide(nodes.ctypes.data)
    values, links = pointer(view(address, 1, np.float64), 0), pointer(view(address, 1, np.int32), 0)
    room, cells, width = np.empty((6, _PAIRS + 8), np.intp), pointer(x, 0), x.shape[1]
    places, pairs, starts, ends = pointer(room[0], 0), pointer(room[1], 0), pointer(room[2], 0), pointer(room[3], 0)
    # Writing into the lists that are being read would make each load wait for the store before it.
    later_places, later_pairs = pointer(room[4], 0), pointer(room[5], 0)
    together = max(_PAIRS // max(len(rows), 1), 1)
    for first in range(0, len(roots), together):
        trees = min(together, len(roots) - first)
        for start in range(0, len(rows), _PAIRS):
            count = min(_PAIRS, len(rows) - start)
            for tree in range(trees):
                for i in range(count):
                    pair = tree * count + i
                    places[pair], pairs[pair], starts[pair] = roots[first + tree], pair, rows[start + i] * width
            moving = trees * count
            while moving:
                still = 0
                for k in range(moving):
                    at, pair = places[k], pairs[k]
                    link = wide(links[4 * at + 2])
                    feature = max(link, 0) // FLAGS
                    value = cells[starts[pair] + feature]
                    right = wide((value > values[2 * at]) | ((value != value) & (link & MISSING_RIGHT > 0)))
                    if link & BY_LEVEL:
                        level = wide(value)
                        if values[2 * at] >= 0:
                            right = sets[wide(values[2 * at]) + (level >> 6)] >> (level & 63) & 1
                        else:
                            right = wide(scores[first + pair // count, offsets[feature] + level] > values[2 * at])
                    ends[pair], later_places[still], later_pairs[still] = at, at + links[4 * at + 3] + right, pair
                    still += link >= 0
                moving, places, pairs, later_places, later_pairs = still, later_places, later_pairs, places, pairs
            for tree in range(trees):
                for i in range(count):
                    totals[start + i] += values[2 * ends[tree * count + i]]
                for i in range(count * (len(leaves) > 0)):
                    leaves[first + tree, start + i] = ends[tree * count + i]
    room[0, 0] = 0  # which keeps it alive until here
