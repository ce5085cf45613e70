"""Weighted moments of blocks of rows, for the compiled steps of EM."""

from typing import Any

from regressa.compiled import helper
from regressa.lanes import load_eight, pointer, store, total

BLOCK = 64  # rows, whose values for all components stay in the cache


@helper
def add_moments(z: Any, chances: Any, width: int, diagonal: bool, sums: Any) -> None:
    """Into eight lanes each: the count, then for each column its first moment and its products."""
    count = load_eight(sums, 0)
    for at in range(0, BLOCK, 8):
        count += load_eight(chances, at)
    store(sums, 0, count)
    place = 8
    for i in range(width):
        u = pointer(z, i * BLOCK)
        a, b = load_eight(u, 0) * load_eight(chances, 0), load_eight(u, 8) * load_eight(chances, 8)
        c, d = load_eight(u, 16) * load_eight(chances, 16), load_eight(u, 24) * load_eight(chances, 24)
        e, f = load_eight(u, 32) * load_eight(chances, 32), load_eight(u, 40) * load_eight(chances, 40)
        g, h = load_eight(u, 48) * load_eight(chances, 48), load_eight(u, 56) * load_eight(chances, 56)
        store(sums, place, load_eight(sums, place) + ((a + b) + (c + d)) + ((e + f) + (g + h)))
        place += 8
        for j in range(i if diagonal else 0, i + 1):
            v = pointer(z, j * BLOCK)
            one = a * load_eight(v, 0) + b * load_eight(v, 8) + c * load_eight(v, 16) + d * load_eight(v, 24)
            two = e * load_eight(v, 32) + f * load_eight(v, 40) + g * load_eight(v, 48) + h * load_eight(v, 56)
            store(sums, place, load_eight(sums, place) + one + two)
            place += 8


@helper
def total_moments(sums: Any, diagonal: bool, counts: Any, firsts: Any, seconds: Any) -> None:
    """Of the lanes that `add_moments` filled for each component in turn."""
    components, width = firsts.shape
    place = 0
    for k in range(components):
        counts[k] = total(load_eight(sums, place))
        place += 8
        for i in range(width):
            firsts[k, i] = total(load_eight(sums, place))
            place += 8
            for j in range(i if diagonal else 0, i + 1):
                seconds[k, i, j] = seconds[k, j, i] = total(load_eight(sums, place))
                place += 8
