"""The one split search: the best cut of a node's rows along one predictor.

A row has a key, its rank on the predictor or -1 if that is missing, and a share of four numbers: its count, its weight,
its weighted residual, and one that is free. The possible cuts are listed with the sums to their left, then scored.
"""

from typing import Any, NamedTuple

import numpy as np

from regressa.compiled import helper
from regressa.lanes import eight_of, four_of, if_at_most, lane, largest, load_eight, load_four, pointer, store, wide

FEW = 32  # rows, up to which comparing every pair is quicker than ordering them
MOST_BINS = 2**15
_RUN = 512


class Scratch(NamedTuple):
    """Pointers to room for a node's rows, and eight more."""

    cuts: Any
    counts: Any
    weights: Any
    sums: Any
    gains: Any
    bins: Any  # four numbers to a bin, and all zero between uses
    sorting: Any  # twice the rows
    digits: Any


class Node(NamedTuple):
    rows: int
    shares: Any  # the rows' four numbers
    copies: float  # the sum of the counts
    weight: float
    mean: float  # of the residuals, which is only rounding
    least: float  # the count that each side must have
    tie: float  # gains that differ by less are equal


@helper
def _list(scratch: Scratch, at: int, left: Any) -> None:
    scratch.counts[at], scratch.weights[at], scratch.sums[at] = lane(left, 0), lane(left, 1), lane(left, 2)


@helper
def _by_pairs(keys: Any, node: Node, scratch: Scratch) -> int:
    cuts, shares, zero = scratch.cuts, node.shares, eight_of(0.0)
    for i in range(node.rows):
        cuts[i] = np.uint32(keys[i])
    store(cuts, node.rows, eight_of(-1.0))
    for first in range(0, node.rows, 8):
        mine, count, weight, total = load_eight(cuts, first), zero, zero, zero
        for i in range(node.rows):
            count = if_at_most(cuts[i], mine, count + shares[4 * i], count)
            weight = if_at_most(cuts[i], mine, weight + shares[4 * i + 1], weight)
            total = if_at_most(cuts[i], mine, total + shares[4 * i + 2], total)
        store(scratch.counts, first, count)
        store(scratch.weights, first, weight)
        store(scratch.sums, first, total)
    return node.rows


@helper
def _bin_at(distance: int, digits: int) -> int:
    """Bins are one wide at first, and twice as wide after every 2^digits of them, as floating-point numbers are."""
    return (np.float64(distance + (1 << digits)).view(np.int64) >> 52 - digits) - (1023 + digits << digits)  # type: ignore[return-value]


@helper
def _start_of(bin: int, digits: int) -> int:
    return ((1 << digits) + (bin & (1 << digits) - 1) << (bin >> digits)) - (1 << digits)


@helper
def _by_bins(keys: Any, node: Node, scratch: Scratch, low: int, span: int, shift: int, digits: int) -> int:
    """The bins widen from both ends to the middle, since the gain changes most quickly where one side is small."""
    bins, places, half = scratch.bins, scratch.sorting, span >> 1
    count = 2 * _bin_at(half >> shift, digits) + 2
    for start in range(0, node.rows, _RUN):
        own_keys, shares, rows = pointer(keys, start), pointer(node.shares, 4 * start), min(_RUN, node.rows - start)
        for i in range(rows + 31 & -32):  # whole vectors; the keys' room has some to spare
            above = own_keys[i] - low
            own = _bin_at(min(above, span - above) >> shift, digits)
            places[i] = 4 * (count if above < 0 else own if above <= half else count - 1 - own)
        for i in range(rows):
            store(bins, places[i], load_four(bins, places[i]) + load_four(shares, 4 * i))
    left = zero = four_of(0.0)
    for at in range(count):
        left += load_four(bins, 4 * at)
        store(bins, 4 * at, zero)
        _list(scratch, at, left)
    store(bins, 4 * count, zero)
    for at in range(count // 2):
        scratch.cuts[at] = low + min((_start_of(at + 1, digits) << shift) - 1, half)
        scratch.cuts[count - 1 - at] = low + max(span - (_start_of(at, digits) << shift), half)
    return count


@helper
def _by_sorting(keys: Any, node: Node, scratch: Scratch, low: int, span: int) -> int:
    """A radix sort of each key above its row's place."""
    items, other, digits, rows = pointer(scratch.sorting, 0), pointer(scratch.sorting, node.rows), scratch.digits, 0
    for i in range(node.rows):
        items[rows] = (wide(keys[i]) - low << 32) + i
        rows += keys[i] >= 0
    bits, widest = 1, 5
    while span >> bits:
        bits += 1
    while widest < 11 and rows >> widest:
        widest += 1
    width = -(-bits // -(-bits // widest))
    mask = (1 << width) - 1
    for shift in range(32, 32 + bits, width):
        for digit in range(mask + 1):
            digits[digit] = 0
        for i in range(rows):
            digits[items[i] >> shift & mask] += 1
        start = 0
        for digit in range(mask + 1):
            digits[digit], start = start, start + digits[digit]
        for i in range(rows):
            digit = items[i] >> shift & mask
            other[digits[digit]] = items[i]
            digits[digit] += 1
        items, other = other, items
    left, at, last = four_of(0.0), -1, -1
    for i in range(rows):
        key = items[i] >> 32
        at, last = at + (key != last), key
        left += load_four(node.shares, 4 * (items[i] & 0xFFFFFFFF))
        _list(scratch, at, left)
        scratch.cuts[at] = low + key
    return at + 1


@helper
def _best(node: Node, scratch: Scratch, cuts: int, count: float, weight: float, total: float) -> float:
    """The largest fall in the squared error, with these sums added to the left of each cut; -1 if none is allowed."""
    best = eight_of(-1.0)
    for first in range(0, cuts, 8):
        counts, weights = load_eight(scratch.counts, first) + count, load_eight(scratch.weights, first) + weight
        excess, others = load_eight(scratch.sums, first) + total - weights * node.mean, node.weight - weights
        gains = if_at_most(others, 1e-15 * node.weight, 0.0, excess * excess * node.weight / (weights * others))
        gains = if_at_most(node.least, counts, if_at_most(counts, node.copies - node.least, gains, -1.0), -1.0)
        store(scratch.gains, first, gains)
        best = if_at_most(best, gains, gains, best)
    return largest(best)


@helper
def _first_with(scratch: Scratch, cuts: int, gain: float) -> tuple[float, float]:
    """The lowest cut that gains so much, and the weight to its left."""
    cut = weight = eight_of(-np.inf)
    for first in range(0, cuts, 8):
        own = if_at_most(gain, load_eight(scratch.gains, first), 0.0 - load_eight(scratch.cuts, first), -np.inf)
        weight = if_at_most(own, cut, weight, 0.0 - load_eight(scratch.weights, first))
        cut = if_at_most(own, cut, cut, own)
    return -largest(cut), -largest(weight)


@helper
def best_cut(keys: Any, missing: bool, node: Node, scratch: Scratch, coarse: bool, to_beat: float) -> Any:
    """The gain, which is -1 unless it beats `to_beat`; the last key on the left; where missing keys go (1 right, 0
    left, -1 if none is); and the weight on the left.

    If `coarse`, the cuts are single rows apart at the ends of the node's own range, and further apart in its middle.
    """
    absent = four_of(0.0)
    for i in range(node.rows * missing):
        if keys[i] < 0:
            absent += load_four(node.shares, 4 * i)
    count, weight, total = lane(absent, 0), lane(absent, 1), lane(absent, 2)
    low, high, shift = np.uint32(2**32 - 1), np.int32(-1), 0
    if node.rows > FEW:
        for i in range(node.rows):
            low, high = min(low, np.uint32(keys[i])), max(high, keys[i])
        if high < 0:
            return -1.0, 0, -1, 0.0
        while coarse and high - wide(low) >> shift >= 2 * node.rows:
            shift += 1
    span, found = high - wide(low), (-1.0, 0, -1, 0.0)
    while True:
        if node.rows <= FEW:
            cuts = _by_pairs(keys, node, scratch)
        elif coarse:
            digits = 5 if span < 64 else 2 + (node.rows > 512) + (node.rows > 2048) + (node.rows > 16384)
            cuts = _by_bins(keys, node, scratch, wide(low), span, shift, digits)
        elif span + 2 < min(2 * node.rows, MOST_BINS):
            cuts = _by_bins(keys, node, scratch, wide(low), span, 0, 16)
        else:
            cuts = _by_sorting(keys, node, scratch, wide(low), span)
        store(scratch.counts, cuts, eight_of(-np.inf))
        allowed = False
        for left in range(1 + (count > 0)):
            gain = _best(node, scratch, cuts, left * count, left * weight, left * total)
            allowed |= gain >= 0
            if gain >= 0 and gain > to_beat + node.tie:
                cut, before = _first_with(scratch, cuts, max(gain - node.tie, 0.0))
                found, to_beat = (gain, wide(cut), 1 - left if count else -1, before + left * weight), gain
        if allowed or not coarse or node.rows <= FEW:
            return found
        coarse = False  # nearly all the rows share a bin


@helper
def rank_levels(keys: Any, node: Node, levels: Any, present: Any) -> int:
    """Turn levels into their ranks by mean response. `present` gets the levels in that order; returns how many.

    `levels` has two numbers for each level, which are zero before and after.
    """
    count, shares = 0, node.shares
    for i in range(node.rows):
        at = 2 * wide(keys[i])
        present[count] = keys[i]
        count += levels[at] == 0
        levels[at] += shares[4 * i + 1]
        levels[at + 1] += shares[4 * i + 2]
    for k in range(count):
        levels[2 * present[k] + 1] /= levels[2 * present[k]]
    gap = 1
    while gap < count // 4:
        gap = 3 * gap + 1
    while gap:  # Shell's sort
        for k in range(gap, count):
            level, at = present[k], k
            while at >= gap and levels[2 * present[at - gap] + 1] > levels[2 * level + 1]:
                present[at] = present[at - gap]
                at -= gap
            present[at] = level
        gap //= 3
    for k in range(count):
        levels[2 * present[k]], levels[2 * present[k] + 1] = k, 0.0
    for i in range(node.rows):
        keys[i] = levels[2 * keys[i]]
    for k in range(count):
        levels[2 * present[k]] = 0.0
    return count
