"""Growing one tree. A large one grows in pieces, which threads share and between which Ctrl-C can stop it."""

from threading import get_ident
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from regressa import progress
from regressa.arrays import Array, Floats, Integers
from regressa.threads import ordered_map
from regressa.trees.nodes import BATCH, DEPTH, MOST_CUTS, SIZE, Grove, has_set, words_for
from regressa.trees.sample import Sample

_PIECE, _PIECE_CELLS = 2**16, 2**21  # rows, and rows times the predictors that a split tries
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
    limit = min(max(_PIECE_CELLS // rules.tries, _PIECE // 256), _PIECE)
    if len(rows) <= limit:
        return _piece(soil, rows, rules, state_for(seed, 0), _room(len(rows), soil.columns))
    rooms: dict[int, tuple[Array, ...]] = {}  # each thread's, since fresh pages cost a good part of a split

    def work(job: tuple[int, Array, int]) -> Grown:
        place, some, depth = job
        if (thread := get_ident()) not in rooms or len(rooms[thread][1]) < len(some):
            rooms[thread] = _room(len(some), soil.columns)
        deepest = rules.max_depth - depth if len(some) <= limit else min(rules.max_depth - depth, 1)
        grown = _piece(soil, some, rules._replace(max_depth=deepest), state_for(seed, place), rooms[thread])
        grown.statistics[:, DEPTH] += depth
        return grown

    most, made, sets = most_nodes(len(rows), soil.copies, rules), 1, bytearray()
    nodes, statistics = np.empty((most, 2), np.int64), np.empty((most, 8))
    waiting = [(0, rows, 0)]
    small = waiting[:0]
    while jobs := waiting or small:
        waiting, small = [], small if waiting else []
        grown = progress.track(ordered_map(work, jobs), len(jobs), "branches")
        for (place, some, depth), (piece, own) in zip(jobs, grown, strict=True):
            if len(piece.sets):
                piece.fields["value"][has_set(piece.fields)] += len(sets) // 8
                sets += piece.sets.view(np.uint8).data
            if len(own) > 1:
                piece.fields["child"][0] = made - place
                if len(some) > limit:
                    for child, part in enumerate(np.split(some, [int(own[1, SIZE])]), made):
                        (waiting if len(part) > limit else small).append((child, part, depth + 1))
            for whole, part in ((nodes, piece.nodes), (statistics, own)):  # its root replaces the leaf it grew from
                whole[place], whole[made : made + len(own) - 1] = part[0], part[1:]
            made += len(own) - 1
    return Grown(piece._replace(nodes=nodes[:made], sets=np.frombuffer(sets, np.int64)), statistics[:made])


def _room(rows: int, columns: Integers) -> tuple[Array, ...]:
    """What the kernel works in, for up to so many rows. It leaves the zeros as it found them."""
    from regressa.trees.kernels.search import MOST_BINS

    slots, bins = int(columns[:, 2].max()), min(max(2 * rows, MOST_CUTS), MOST_BINS)
    return (
        np.empty((5, max(rows, bins) + 16)),
        np.empty((rows, 4)),
        np.zeros(max(4 * bins + 4, 2 * slots)),
        np.empty((BATCH + 2, rows), np.int32),
        np.empty((10, max(rows + 2, len(columns), slots + 1, _DIGITS)), np.intp),
    )


def _piece(soil: Soil, rows: Array, rules: Rules, state: Array, room: tuple[Array, ...]) -> Grown:
    from regressa.trees.kernels import growth

    sample, most = soil.sample, most_nodes(len(rows), soil.copies, rules)
    nodes, statistics = np.empty((most, 2)), np.empty((most, 8))
    sets = np.empty(most // 2 * words_for(soil.columns[:, 2].max()), np.int64)
    made, words = growth.grow(
        sample.x, soil.columns, soil.table, rows, state, tuple(rules), sample.unit, room, nodes, sets, statistics
    )
    tree = Grove(
        nodes[:made].view(np.int64).copy(), np.zeros(1, np.int64), sets[:words].copy(), soil.scores, soil.offsets
    )
    return Grown(tree, statistics[:made])
