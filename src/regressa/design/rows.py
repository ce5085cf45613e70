"""Rows held as plain arrays, for methods that are no sum over tiles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.design.tile import Tile


class Rows(NamedTuple):
    x: Floats  # a row for each row
    counts: Floats  # the frequencies
    weights: Floats  # those, the prior weights and the trials together
    y: Floats
    places: Integers  # in the input

    @staticmethod
    def of(tile: Tile, x: Floats) -> "Rows":
        ones = np.ones(tile.count)
        return Rows(x, ones if tile.frequency is None else tile.frequency, tile.weigh(ones), tile.y, tile.places)

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        return parts[0] if len(parts) == 1 else Rows(*map(np.concatenate, zip(*parts, strict=True)))


def drawn(tile: Tile, share: float, seed: int) -> Tile:
    """A random share of the rows. Each is chosen by SplitMix64 of its place, so tiles and partitions change nothing."""
    if share >= 1:
        return tile
    mixed = (tile.places.astype(np.uint64) + np.uint64((1 + int(seed) * 2**40) % 2**64)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return tile.only(mixed / 2.0**64 < share)
