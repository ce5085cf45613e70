"""Growing one tree. A large one grows in pieces, which threads share and between which Ctrl-C can stop it."""

from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from regressa import progress
from regressa.arrays import Array, Floats, Integers
from regressa.threads import ordered_map
from regressa.trees.nodes import BATCH, DEPTH, MOST_CUTS, SIZE, Grove, Joined
from regressa.trees.sample import Sample

_PIECE = 2**16  # rows
_DIGITS = 2**11


class Rules(NamedTuple):
    min_leaf: float
    min_split: float
    max_depth: int
    min_gain: float  # in the units of the sample's table
    tries: int  # predictors for each split
    coarse: bool


class Soil(NamedTuple):
    """What one tree grows from."""

    sample: Sample
    columns: Integers
    table: Floats
    copies: float  # the sum of its counts
    offsets: Integers
    scores: Array  # one row


class Grown(NamedTuple):
    tree: Grove
    statistics: Floats  # in the units of the sample's table


def state_for(*keys: int) -> Array:
    return np.array([xxh3_64_intdigest(" ".join(map(str, keys)).encode())], np.uint64)


def most_nodes(rows: int, count: float, rules: Rules) -> int:
    return 2 * int(max(min(rows, count // rules.min_leaf, 2 ** min(rules.max_depth, 40)), 1))


def grow(soil: Soil, rows: Array, rules: Rules, seed: int = 0) -> Grown:
    """`rows` are reordered."""
    if len(rows) <= _PIECE:
        return _piece(soil, rows, rules, state_for(seed, 0))

    def work(job: tuple[int, Array, int]) -> Grown:
        place, some, depth = job
        deepest = rules.max_depth - depth if len(some) <= _PIECE else min(rules.max_depth - depth, 1)
        grown = _piece(soil, some, rules._replace(max_depth=deepest), state_for(seed, place))
        grown.statistics[:, DEPTH] += depth
        return grown

    joined, statistics, places, starts = Joined(soil.offsets), [], [], []
    waiting = [(0, rows, 0)]
    small = waiting[:0]
    while jobs := waiting or small:
        waiting, small = [], small if waiting else []
        grown = progress.track(ordered_map(work, jobs), len(jobs), "branches")
        for (place, some, depth), (piece, own) in zip(jobs, grown, strict=True):
            start = joined.add(piece)
            statistics.append(own)
            places.append(place)
            starts.append(start)
            if len(some) > _PIECE and len(own) > 1:
                for child, part in enumerate(np.split(some, [int(own[1, SIZE])]), start + 1):
                    (waiting if len(part) > _PIECE else small).append((child, part, depth + 1))
    return _grafted(joined.grove(np.zeros(1, np.int64), soil.scores), np.vstack(statistics), places[1:], starts[1:])


def _grafted(pieces: Grove, statistics: Floats, places: list[int], roots: list[int]) -> Grown:
    """Each piece's root takes the place of the leaf that it grew from."""
    nodes, source = pieces.fields, np.arange(len(statistics))
    source[places], kept = roots, np.ones(len(nodes), bool)
    kept[roots] = False
    return Grown(selected(pieces, source[kept], np.cumsum(kept) - 1), statistics[source[kept]])


def selected(tree: Grove, old: Integers, renumbered: Integers) -> Grove:
    """The tree of the nodes `old`, where `renumbered` has the new places of their children."""
    result = tree._replace(nodes=tree.nodes.take(old, axis=0))
    splits = np.flatnonzero(result.fields["link"] >= 0)
    result.fields["child"][splits] = renumbered[old[splits] + result.fields["child"][splits]] - splits
    return result


def _piece(soil: Soil, rows: Array, rules: Rules, state: Array) -> Grown:
    from regressa.trees.kernels import growth, search

    size, slots = len(rows), int(soil.columns[:, 2].max())
    most = most_nodes(size, soil.copies, rules)
    bins = min(max(2 * size, MOST_CUTS), search.MOST_BINS)
    room = (
        np.empty((5, max(size, bins) + 16)),
        np.empty((size, 4)),
        np.zeros(max(4 * bins + 4, 2 * slots)),
        np.empty((BATCH + 2, size), np.int32),
        np.empty((10, max(size + 2, len(soil.columns), slots + 1, _DIGITS)), np.intp),
    )
    nodes, statistics = np.empty((most, 2)), np.empty((most, 8))
    sets = np.empty(most // 2 * ((max(slots, 0) + 63) // 64), np.int64)
    made, words = growth.grow(
        soil.sample.x,
        soil.columns,
        soil.table,
        rows,
        state,
        tuple(rules),
        soil.sample.unit,
        room,
        nodes,
        sets,
        statistics,
    )
    tree = Grove(
        nodes[:made].view(np.int64).copy(), np.zeros(1, np.int64), sets[:words].copy(), soil.scores, soil.offsets
    )
    return Grown(tree, statistics[:made])
