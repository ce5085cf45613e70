"""Cost-complexity pruning (Breiman et al. 1984). A child always comes after its parent."""

from typing import Any

import numpy as np

from regressa.arrays import Array, Floats
from regressa.compiled import compiled, helper


@helper
def _merge(a: int, b: int, prices: Floats, below: Any) -> int:
    """Two skew heaps, with the highest price on top. The last row of `below` holds the result's top."""
    last = top = len(below) - 1
    while a >= 0 and b >= 0:
        if prices[a] < prices[b]:
            a, b = b, a
        below[last, 0], last, a = a, a, below[a, 1]
        below[last, 1] = below[last, 0]
    below[last, 0] = max(a, b)
    return below[top, 0]


@compiled("intp[::1], f8[::1], f8[::1], f8[::1], intp[:, ::1]")
def price_splits(parents: Array, gains: Floats, splits: Floats, prices: Floats, links: Array) -> None:
    """Each split's price: the cost of a leaf from which the best subtree goes without it.

    A split takes in the dearest groups of splits below it for as long as they raise its mean gain. `splits` is one at
    a split and zero at a leaf, and `links` is all -1, with a row to spare. Those and `gains` are used up.
    """
    for node in range(len(parents) - 1, -1, -1):
        if not splits[node]:
            continue
        heap = links[node, 2]
        while heap >= 0 and prices[heap] * splits[node] >= gains[node]:
            gains[node] += gains[heap]
            splits[node] += splits[heap]
            prices[heap] = np.inf  # it goes when its ancestor does
            heap = _merge(links[heap, 0], links[heap, 1], prices, links)
        prices[node], links[node, 0] = gains[node] / splits[node], heap
        if node:
            links[parents[node], 2] = _merge(links[parents[node], 2], node, prices, links)
    for node in range(1, len(parents)):
        prices[node] = min(prices[node], prices[parents[node]])


@compiled("intp[::1], f8[::1], intp[::1], f8[:, ::1], f8[:, ::1]")
def errors_on_paths(parents: Array, means: Floats, leaves: Array, table: Floats, sums: Floats) -> None:
    """For each node, were it a leaf: the sums of its rows' weighted squared errors, and of their squares."""
    for row in range(len(leaves)):
        node = leaves[row]
        while node >= 0:
            error = (table[row, 2] - means[node]) ** 2
            sums[node, 0] += table[row, 1] * error
            sums[node, 1] += table[row, 1] * error * error
            node = parents[node]
