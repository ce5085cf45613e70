"""Finding the leaves that rows fall in."""

from typing import Any

import numpy as np

from regressa.arrays import Array, Floats
from regressa.compiled import compiled, helper, view
from regressa.lanes import pointer, prefetch, wide
from regressa.trees.nodes import BY_LEVEL, FLAGS, MISSING_RIGHT

_BITS = 8
_PAIRS = 2**_BITS
_NARROW = 64  # columns, up to which a row needs most of its cache lines
_READ = "Array(i8, 1, 'C', readonly=True)"


@helper
def _step(values: Any, links: Any, x: Any, now: Any, count: int, later: Any, ends: Any, levels: Any) -> int:
    """One level down. A pair is its node, and the start of its row above its own number. Returns how many go on.

    They are listed anew elsewhere, or else each load would wait for the store before it.
    """
    still = 0
    for k in range(count):
        at, pair = now[2 * k], now[2 * k + 1]
        link = wide(links[4 * at + 2])
        value = x[(pair >> _BITS) + max(link, 0) // FLAGS]
        right = wide(value > values[2 * at])
        if link & BY_LEVEL or value != value:
            right = _unusual(link, value, values[2 * at], pair & _PAIRS - 1, levels)
        ends[pair & _PAIRS - 1], later[2 * still], later[2 * still + 1] = at, at + links[4 * at + 3] + right, pair
        still += link >= 0
    return still


@helper
def _unusual(link: int, value: float, threshold: float, pair: int, levels: Any) -> int:
    sets, scores, offsets, width, rows = levels
    if not link & BY_LEVEL:
        return link & MISSING_RIGHT
    if threshold >= 0:
        return sets[wide(threshold) + (wide(value) >> 6)] >> (wide(value) & 63) & 1
    return wide(scores[pair // rows * width + offsets[link // FLAGS] + wide(value)] > threshold)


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
    links, room = pointer(view(wide(nodes.ctypes.data), 1, np.int32), 0), np.zeros((4, 2 * _PAIRS), np.intp)
    values, ends = pointer(view(wide(nodes.ctypes.data), 1, np.float64), 0), pointer(room[2], 0)
    together = max(_PAIRS // max(len(rows), 1), 1)
    for first in range(0, len(roots), together):
        trees = min(together, len(roots) - first)
        last = roots[first + 1] if first + 1 < len(roots) else len(nodes)
        for at in range(roots[first], last if 16 * len(rows) > last - roots[first] else 0, 4):
            room[3, 0] += links[4 * at + 2]  # in order, the tree comes into the cache far sooner
        for start in range(0, len(rows), _PAIRS):
            count, now, later = min(_PAIRS, len(rows) - start), pointer(room[0], 0), pointer(room[1], 0)
            for i in range(count * (len(rows) < len(x) and x.shape[1] <= _NARROW)):  # scattered rows
                for j in range(0, x.shape[1] + 7, 8):
                    prefetch(x, rows[start + i] * x.shape[1] + min(j, x.shape[1] - 1))
            for tree in range(trees):
                for i in range(count):
                    pair = tree * count + i
                    now[2 * pair], now[2 * pair + 1] = roots[first + tree], rows[start + i] * x.shape[1] * _PAIRS + pair
            levels = (
                pointer(sets, 0),
                pointer(scores, first * scores.shape[1]),
                pointer(offsets, 0),
                scores.shape[1],
                count,
            )
            moving = trees * count
            while moving:
                moving = _step(values, links, pointer(x, 0), now, moving, later, ends, levels)
                now, later = later, now
            for tree in range(trees):
                for i in range(count):
                    totals[start + i] += values[2 * ends[tree * count + i]]
                for i in range(count * (len(leaves) > 0)):
                    leaves[first + tree, start + i] = ends[tree * count + i]
    room[0, 0] = 0  # which keeps it alive until here
