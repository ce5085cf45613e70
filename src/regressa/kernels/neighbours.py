"""Rows in groups that lie close together, so that far ones can be passed over."""

import numpy as np

from regressa.arrays import Floats, Integers

_SAMPLED = 256


def close_groups(points: Floats, size: int) -> list[Integers]:
    """The rows' places in groups of at most `size`, from halving each group across its widest column."""
    if points.shape[1] == 1 and len(points) > size:
        return np.array_split(np.argsort(points[:, 0]), -(-len(points) // size))
    waiting, groups = [np.arange(len(points))], []
    while waiting:
        if len(rows := waiting.pop()) <= size:
            groups += [rows] * bool(len(rows))
            continue
        widest = np.ptp(points[rows[:: len(rows) // _SAMPLED + 1]], axis=0).argmax()
        half = len(rows) // 2
        rows = rows[np.argpartition(points[:, widest][rows], half)]
        waiting += [rows[half:], rows[:half]]
    return groups


def distinct_rows(points: Floats) -> tuple[Floats, Integers]:
    """The distinct rows in order, and each row's place among them."""
    order = np.argsort(points[:, 0])
    if points.shape[1] > 1 and not np.diff(points[:, 0][order]).all():
        order = np.lexsort(points.T[::-1])
    ordered, fresh = points.take(order, axis=0), np.ones(len(points), bool)
    fresh[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    places = np.empty(len(points), np.intp)
    places[order] = np.cumsum(fresh) - 1
    return ordered.compress(fresh, axis=0), places


def extent(points: Floats) -> tuple[Floats, Floats]:
    """Each column's least and greatest value. NumPy's own reduction down a few columns is many times slower."""
    return np.array([each.min() for each in points.T]), np.array([each.max() for each in points.T])


def some_of(count: int, most: int, seed: int = 0) -> Integers:
    """All the places, or `most` of them at random."""
    return np.arange(count) if count <= most else np.sort(np.random.default_rng(seed).choice(count, most, False))
