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
