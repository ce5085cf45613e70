"""The exact distance from points to their kth nearest row, from only the boxes of rows that this distance cuts."""

from typing import Any

import numpy as np

from regressa.arrays import Floats, aligned_zeros
from regressa.compiled import compiled, helper
from regressa.kernels.neighbours import close_groups
from regressa.lanes import eight_of, if_at_most, largest, load_eight, pointer, store, total, wide

_LEAF = 96
_BY_SECANTS = 6  # passes, after which every other one halves the range


class Leaves:
    """Boxes of close rows. Rows and boxes are padded to whole vectors with ones that lie infinitely far."""

    def __init__(self, x: Floats) -> None:
        groups, width = close_groups(x, _LEAF), x.shape[1]
        self.sizes = np.array([len(group) for group in groups])
        self.rows = aligned_zeros((len(groups), width, -(-self.sizes.max() // 8) * 8))
        self.boxes = aligned_zeros((3, width, -(-len(groups) // 8) * 8))
        self.rows[:], self.boxes[:] = np.inf, np.inf
        ordered, starts = x[np.concatenate(groups)], np.cumsum(self.sizes) - self.sizes
        self.rows.transpose(0, 2, 1)[np.arange(self.rows.shape[2]) < self.sizes[:, None]] = ordered
        low, high, sums = (each.reduceat(ordered, starts).T for each in (np.minimum, np.maximum, np.add))
        self.boxes[..., : len(groups)] = low, high, sums / self.sizes

    def radii(self, points: Floats, rank: int) -> Floats:
        result = np.empty(len(points))
        room = aligned_zeros((3, self.boxes.shape[2])), aligned_zeros((self.rows[:, 0].size,))
        _squared_radii(np.ascontiguousarray(points), rank, self.rows, self.sizes, self.boxes, *room, result)
        return np.sqrt(result)


@helper
def _split(values: Any, size: int, cut: float) -> tuple[float, float, float]:
    """How many are at most the cut, the largest of those, and the least of the others."""
    count, before, after = eight_of(0.0), eight_of(-np.inf), eight_of(np.inf)
    for at in range(0, size, 8):
        own = load_eight(values, at)
        count += if_at_most(own, cut, 1.0, 0.0)
        lower, upper = if_at_most(own, cut, own, -np.inf), if_at_most(own, cut, np.inf, own)
        before, after = if_at_most(before, lower, lower, before), if_at_most(after, upper, after, upper)
    return total(count), largest(before), -largest(0.0 - after)


@helper
def _ranked(values: Any, size: int, count: int, rank: int, guess: float) -> float:
    """The value of this rank, from one up, among the `count` that are finite. Counting beats moving them about."""
    low, high, under, within, cut, passes = 0.0, np.inf, 0.0, 1.0 * count, guess, 0
    while True:
        found, before, after = _split(values, size, cut)
        if found == rank:
            return before
        if found == rank - 1:
            return after
        if found > rank:
            high, within = before, found
        else:
            low, under = after, found
        if not low < high:
            return low
        passes += 1
        share = 0.5 if passes > _BY_SECANTS and passes % 2 else (rank - 0.5 - under) / (within - under)
        cut = low + share * (high - low) if high < np.inf else low * (1 + 0.05 * passes**3)
        cut = cut if cut < high else low


@helper
def _box_distances(point: Any, boxes: Floats, out: Floats) -> None:
    """Squared, to each box's nearest point, its farthest and its mean."""
    _, width, size = boxes.shape
    for at in range(0, size, 8):
        near = far = middle = eight_of(0.0)
        for k in range(width):
            below = load_eight(boxes, k * size + at) - point[k]
            above = point[k] - load_eight(boxes, (width + k) * size + at)
            gap = load_eight(boxes, (2 * width + k) * size + at) - point[k]
            least, most = if_at_most(below, above, above, below), if_at_most(below, above, below, above)
            least = if_at_most(least, 0.0, 0.0, least)
            near, far, middle = near + least * least, far + most * most, middle + gap * gap
        store(out, at, near)
        store(out, size + at, far)
        store(out, 2 * size + at, middle)


@helper
def _between(point: Any, low: float, high: float, rows: Floats, sizes: Any, apart: Floats, squares: Floats) -> Any:
    """How many squared distances are under `low`, how many from there to `high`, and the room that those now take."""
    leaves, width, length = rows.shape
    nearer, size, reached, within = wide(0), wide(0), eight_of(0.0), eight_of(0.0)
    for leaf in range(leaves):
        nearer += sizes[leaf] * (apart[1, leaf] < low)
        if (apart[1, leaf] >= low) & (apart[0, leaf] <= high):
            for at in range(0, length, 8):
                square = eight_of(0.0)
                for k in range(width):
                    gap = load_eight(rows, (leaf * width + k) * length + at) - point[k]
                    square += gap * gap
                under = if_at_most(square, high, 1.0, 0.0)
                kept = if_at_most(low, square, under, 0.0)
                store(squares, size, if_at_most(kept, 0.0, np.inf, square))
                reached, within, size = reached + under, within + kept, size + 8 * (total(kept) > 0)
    return nearer + wide(total(reached - within)), wide(total(within)), size


@compiled("f8[:, ::1], intp, f8[:, :, ::1], intp[::1], f8[:, :, ::1], f8[:, ::1], f8[::1], f8[::1]")
def _squared_radii(
    points: Floats, rank: int, rows: Floats, sizes: Any, boxes: Floats, apart: Floats, squares: Floats, result: Floats
) -> None:
    """The boxes' means give a guess. Only rows within a margin of that are ranked, and it widens if it misses."""
    rough_rank, rough, excess, usual = max(rank * len(rows) // sizes.sum(), 1), 1.0, 1.0, 0.005
    for place in range(len(points)):
        point = pointer(points, place * points.shape[1])
        _box_distances(point, boxes, apart)
        rough = _ranked(pointer(apart[2], 0), apart.shape[1], len(rows), rough_rank, rough)
        guess, margin = rough * excess, 3 * usual + 1e-4
        while True:
            low, high = (guess * (1 - margin), guess * (1 + margin)) if margin < 1 else (0.0, np.inf)
            nearer, count, size = _between(point, low, min(high, 1e300), rows, sizes, apart, squares)
            if nearer < rank <= nearer + count or not margin < 1:
                break
            margin *= 4
        found = np.inf  # if squares overflow
        if nearer < rank <= nearer + count:
            found = _ranked(pointer(squares, 0), size, count, rank - nearer, guess)
        result[place] = found
        if 0 < found < 2 * guess:
            excess, usual = found / rough, 0.9 * usual + 0.1 * abs(found / guess - 1)
