"""Growing one tree, depth first, with the rows partitioned in place. trees/nodes.py has the form of the result."""

from functools import partial
from typing import Any

import numpy as np

from regressa.arrays import Array, Floats
from regressa.compiled import compiled, helper, view
from regressa.lanes import four_of, lane, load_four, pointer, store, wide
from regressa.trees.kernels.bagging import below, uniform
from regressa.trees.kernels.search import Node, Scratch, best_cut, rank_levels
from regressa.trees.nodes import (
    BATCH,
    BY_LEVEL,
    COUNT,
    DEPTH,
    FLAGS,
    GAIN,
    GAP,
    LEAF,
    MEAN,
    MISSING_RIGHT,
    SCORE_STEPS,
    SIZE,
    SQUARES,
    WEIGHT,
)

_TIE = 1e-12  # of a node's squared error
_CACHED = 256  # rows
_NONE, _ROW = 2**63 - 1, 2**32 - 1


@partial(helper, fused=False)
def _describe(table: Any, rows: Any, size: int, shares: Any, statistics: Any) -> float:
    """Fill in the rows' shares and the node's statistics. Returns the sum of the residuals.

    Its sums wait on each other, and an addition alone takes half as long as one fused with a product.
    """
    first, sums, total = table[4 * wide(rows[0]) + 2], four_of(0.0), 0.0
    for i in range(size):
        own = load_four(table, 4 * wide(rows[i]))
        store(shares, 4 * i, own)
        sums, total = sums + own, total + lane(own, 1) * (lane(own, 2) - first)
    count, weight = lane(sums, 0), lane(sums, 1)
    mean, total, squares = first + total / weight, 0.0, 0.0
    for i in range(size):
        residual = shares[4 * i + 2] - mean
        shares[4 * i + 2] = weighted = shares[4 * i + 1] * residual
        total, squares = total + weighted, squares + weighted * residual
    statistics[SIZE], statistics[COUNT], statistics[WEIGHT] = size, count, weight
    statistics[MEAN], statistics[SQUARES], statistics[GAIN], statistics[GAP] = mean, squares, 0.0, 0.0
    return total


@helper
def _gather(columns: Any, chosen: Any, count: int, rows: Any, size: int, keys: Any) -> None:
    """Several predictors at once, since a row's ranks share a cache line."""
    for start in range(0, size, _CACHED):
        for k in range(count):
            ranks, stride = pointer(view(columns[4 * chosen[k]], 1, np.int32), 0), columns[4 * chosen[k] + 1]
            for i in range(start, min(start + _CACHED, size)):
                keys[k * size + i] = ranks[stride * rows[i]]


@helper
def _partition(keys: Any, cut: int, missing_right: bool, rows: Any, size: int, spare: Any) -> Any:
    """Stable, so that rows stay in the order of memory. Returns how many go left, and those nearest to the cut."""
    left, right, before, after = 0, 0, -1, _NONE
    for i in range(size):  # by itself, this loop is vectorised
        beyond, marked = wide(keys[i] > cut), (wide(keys[i]) << 32) + rows[i]
        before, after = max(before, marked | -beyond), min(after, (marked | beyond - 1) & _NONE)
    lift = 1 - missing_right  # without a sign, -1 is the largest key, and with one added the least
    for i in range(size):
        goes, row = wide(np.uint32(keys[i] + lift) > cut + lift), rows[i]
        rows[left] = spare[right] = row
        left, right = left + 1 - goes, right + goes
    for i in range(right):
        rows[left + i] = spare[i]
    return left, before, after


@helper
def _right_set(words: Any, slots: int, present: Any, count: int, cut: int, others_right: bool) -> int:
    for word in range(slots + 63 >> 6):
        words[word] = -wide(others_right)
    for k in range(count):
        words[present[k] >> 6] ^= wide((k > cut) != others_right) << (present[k] & 63)
    return slots + 63 >> 6


@helper
def _one_response(shares: Any, size: int, weight: float, state: Any) -> int:
    left, at = uniform(state) * weight - shares[1], 0
    while left > 0 and at + 1 < size:
        at += 1
        left -= shares[4 * at + 1]
    return wide(shares[4 * at + 3])


@helper
def _place_thresholds(x: Floats, nodes: Floats, links: Any, statistics: Floats, count: int) -> None:
    """Midway between the two rows that each split noted. Reading their values together overlaps the waits."""
    for at in range(count):
        if statistics[at, GAP]:
            feature = links[4 * at + 2] // FLAGS
            low, high = x[wide(nodes[at, 0]), feature], x[wide(statistics[at, GAP]) - 1, feature]
            middle, rounding = low / 2 + high / 2, 1e-15 * max(abs(low), abs(high))
            # A row that is midway, as on a grid, goes left in any units. Whole numbers have no rounding to allow for.
            if 1e3 * rounding < high - low and not (low == np.floor(low) and high == np.floor(high)):
                middle += rounding
            nodes[at, 0], statistics[at, GAP] = middle if low <= middle < high else low, high - low


@compiled(
    "f8[:, ::1], intp[:, ::1], f8[:, ::1], i4[::1], u8[::1], Tuple((f8, f8, intp, f8, intp, b1)), f8,"
    "Tuple((f8[:, ::1], f8[:, ::1], f8[::1], i4[:, ::1], intp[:, ::1])), f8[:, ::1], i8[::1], f8[:, ::1]"
)
def grow(
    x: Floats,
    columns: Array,
    table: Floats,
    rows: Array,
    state: Array,
    rules: Any,
    unit: float,
    room: Any,
    nodes: Floats,
    sets: Array,
    statistics: Floats,
) -> tuple[int, int]:
    """Returns the numbers of nodes and of words in the sets.

    `columns` has for each predictor the address and the stride of its keys, its number of levels (-1 if its keys are
    scores), and whether any is missing. `table` has each row's count, weight, response and the rank of that.
    """
    min_leaf, min_split, max_depth, min_gain, tries, coarse = rules
    lists, shares, zeros, keys, whole = room
    width, links = len(columns), pointer(view(wide(nodes.ctypes.data), 1, np.int32), 0)
    order, present, winners, digits = (
        pointer(whole, 0),
        pointer(whole[1], 0),
        pointer(whole[2], 0),
        pointer(whole[3], 0),
    )
    stack, kinds, chance = pointer(whole[6], 0), pointer(columns, 0), pointer(state, 0)
    winning, spare = pointer(keys[BATCH], 0), pointer(keys[BATCH + 1], 0)
    scratch = Scratch(
        pointer(lists[0], 0),
        pointer(lists[1], 0),
        pointer(lists[2], 0),
        pointer(lists[3], 0),
        pointer(lists[4], 0),
        pointer(zeros, 0),
        pointer(whole[4], 0),
        digits,
    )
    for j in range(width):
        order[j] = j
    stack[0], stack[1], stack[2], stack[3] = 0, 0, len(rows), 0
    top, made, words = 4, 1, 0
    by_chance = 10 + 3 * np.log(width)  # about the largest F of useless predictors, which the bootstrap inflates
    while top:
        top -= 4
        at, start, size, depth = stack[top], stack[top + 1], stack[top + 2], stack[top + 3]
        own, summary = pointer(rows, start), pointer(statistics, 8 * at)
        total = _describe(pointer(table, 0), own, size, pointer(shares, 0), summary)
        count, weight, squares, summary[DEPTH] = summary[COUNT], summary[WEIGHT], summary[SQUARES], depth
        node = Node(size, pointer(shares, 0), count, weight, total / weight, min_leaf, _TIE * squares)
        best, feature, levels, tried, to_beat = (-1.0, 0, -1, 0.0), 0, 0, 0, -np.inf
        able = squares > 0 and depth < max_depth and count >= min_split
        # If none of the predictors that were drawn has a cut, it goes on to the first whose gain is beyond chance.
        # To stop at once would lose real effects, and to take any cut would fit the noise in discrete predictors.
        while able and tried < (tries if best[0] >= 0 else width):
            batch = min(BATCH, tries - tried) if tried < tries else 1
            to_beat = to_beat if tried < tries else by_chance * squares / count
            for k in range(tried, tried + batch * (tries < width)):
                other = k + below(chance, width - k)
                order[k], order[other] = order[other], order[k]
            _gather(kinds, pointer(order, tried), batch, own, size, pointer(keys, 0))
            for k in range(batch):
                j, mine = order[tried + k], pointer(keys, k * size)
                ranked = rank_levels(mine, node, scratch.bins, present) if kinds[4 * j + 2] > 0 else 0
                found = best_cut(mine, kinds[4 * j + 3] > 0, node, scratch, coarse and not ranked, to_beat)
                if found[0] >= 0:
                    best, feature, levels, to_beat = found, j, ranked, found[0]
                    for i in range(size):
                        winning[i] = mine[i]
                    for i in range(ranked):
                        winners[i] = present[i]
            tried += batch
        gain, cut, missing, left_weight = best
        if gain < 0 or gain < min_gain - node.tie:
            nodes[at, 0] = summary[MEAN] * unit
            links[4 * at + 2], links[4 * at + 3] = LEAF, _one_response(node.shares, size, weight, chance)
            continue
        heavier = 2 * left_weight < weight
        missing_right = missing == 1 or (missing < 0 and heavier)
        left, before, after = _partition(winning, cut, missing_right, own, size, spare)
        slots = kinds[4 * feature + 2]
        if slots > 0:
            nodes[at, 0] = words
            words += _right_set(pointer(sets, words), slots, winners, levels, cut, heavier)
        elif slots < 0:
            nodes[at, 0] = ((before >> 32) + (after >> 32)) / 2 - SCORE_STEPS
        else:
            nodes[at, 0], summary[GAP] = (
                (np.inf, 0.0) if after == _NONE else (1.0 * (before & _ROW), 1.0 + (after & _ROW))
            )
        links[4 * at + 2] = feature * FLAGS + BY_LEVEL * (slots != 0) + MISSING_RIGHT * missing_right
        links[4 * at + 3], summary[GAIN] = made - at, gain
        stack[top], stack[top + 1], stack[top + 2], stack[top + 3] = made + 1, start + left, size - left, depth + 1
        stack[top + 4], stack[top + 5], stack[top + 6], stack[top + 7] = made, start, left, depth + 1
        top, made = top + 8, made + 2
    _place_thresholds(x, nodes, links, statistics, made)
    return made, words
