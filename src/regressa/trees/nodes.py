"""Trees as flat arrays.

A node is 16 bytes: a float64 and two int32. For a split they are its threshold, its predictor times four plus its
flags, and the distance to its left child, which the right one follows. For a leaf they are its mean, LEAF, and the rank
of one of its responses. A split by level has in place of a threshold the start of its set: a bit for each level, set if
it goes right. Or it has a threshold on the levels' scores, which are negative.
"""

from typing import NamedTuple

import numpy as np

from regressa.arrays import Array, Floats, Integers, Mask

MISSING_RIGHT, BY_LEVEL, FLAGS = 1, 2, 4
LEAF = -FLAGS
NODE = np.dtype([("value", "f8"), ("link", "i4"), ("child", "i4")])
SIZE, COUNT, WEIGHT, MEAN, SQUARES, GAIN, GAP, DEPTH = range(8)  # the columns of a tree's statistics
BATCH = 8  # predictors whose keys are read together
MOST_CUTS = 2048  # of a coarse search: both halves of 32 doublings, with 32 bins in each
SCORE_STEPS = 2**20

_CHECKED_AT_ONCE = 2**16


class Grove(NamedTuple):
    """Any number of trees, end to end.

    A factor with an offset may be split on a score that each tree has for each level, from that column of `scores` on.
    """

    nodes: Array  # int64 pairs
    roots: Integers
    sets: Integers
    scores: Array
    offsets: Integers  # for each predictor; -1 if it has no scores

    @property
    def fields(self) -> Array:
        return self.nodes.view(NODE)[:, 0]

    def only(self, tree: int) -> "Grove":
        nodes = self.nodes[self.roots[tree] : self.roots[tree + 1] if tree + 1 < len(self.roots) else None]
        return self._replace(nodes=nodes, roots=np.zeros(1, np.int64), scores=self.scores[tree : tree + 1])

    def used(self) -> Integers:
        """The predictor of each split."""
        links = self.fields["link"]
        return links[links >= 0] // FLAGS

    def descend(self, x: Floats, rows: Array | None = None, *, leaves: bool = False) -> tuple[Floats, Integers]:
        """Some rows' sums of the trees' predictions, and on request each tree's leaves."""
        from regressa.trees.kernels.descent import descend

        rows = np.arange(len(x), dtype=np.int32) if rows is None else rows
        totals, found = np.zeros(len(rows)), np.empty((len(self.roots) * leaves, len(rows)), np.intp)
        descend(*self, x, rows, totals, found)
        return totals, found

    def verify(self, slots: Integers) -> None:
        """The kernels check no bounds, so a model file's nodes must all lead somewhere."""
        kinds = [(each.dtype.str[1:], each.ndim) for each in self]
        if kinds != [("i8", 2), ("i8", 1), ("i8", 1), ("i4", 2), ("i8", 1)] or self.nodes.shape[1] != 2:
            raise ValueError("the trees' arrays are of the wrong kinds")
        total, scored = len(self.nodes), self.offsets >= 0
        whole = (
            len(self.offsets) == len(slots)
            and len(self.scores) == len(self.roots) > 0
            and self.roots[0] == 0
            and (self.roots < np.append(self.roots[1:], total)).all()
            and (self.offsets <= self.scores.shape[1] - slots)[scored].all()
        )
        for start in range(0, total * whole, _CHECKED_AT_ONCE):
            part = self.fields[start : start + _CHECKED_AT_ONCE]
            splits = np.flatnonzero(part["link"] != LEAF)
            values, links, children = (part[name][splits] for name in NODE.names or ())
            ends = np.append(self.roots, total)[self.roots.searchsorted(start + splits, "right")]
            whole &= ((children > 0) & (start + splits + children + 1 < ends)).all()
            if whole := whole and ((links >= 0) & (links < FLAGS * len(slots))).all():
                own, with_set = slots[links // FLAGS], has_set(part[splits])
                whole &= ((links & BY_LEVEL > 0) == (own > 0)).all()
                whole &= np.where(with_set, values + words_for(own) <= len(self.sets), scored[links // FLAGS])[
                    own > 0
                ].all()
        if not whole:
            raise ValueError("the trees' nodes do not fit together")


def words_for(slots: Integers) -> Integers:
    return (slots + 63) // 64


def has_set(nodes: Array) -> Mask:
    return (nodes["link"] & BY_LEVEL > 0) & (nodes["value"] >= 0)


class Joined:
    """Pieces of trees laid end to end as they come, so that none is held twice."""

    def __init__(self, offsets: Integers) -> None:
        self.offsets, self._nodes, self._sets = offsets, bytearray(), bytearray()

    def __len__(self) -> int:
        return len(self._nodes) // NODE.itemsize

    def add(self, piece: Grove) -> int:
        """Returns where it starts."""
        start, nodes = len(self), piece.fields
        if len(piece.sets) and self._sets:
            nodes = nodes.copy()
            nodes["value"][has_set(nodes)] += len(self._sets) // 8
        self._nodes += nodes.view(np.uint8).data
        self._sets += piece.sets.view(np.uint8).data
        return start

    def grove(self, roots: Integers, scores: Array) -> Grove:
        nodes, sets = (np.frombuffer(each, np.int64) for each in (self._nodes, self._sets))
        return Grove(nodes.reshape(-1, 2), roots, sets, scores, self.offsets)
