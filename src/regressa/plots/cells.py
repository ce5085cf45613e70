"""Summaries of any number of rows in bounded memory. Each tile makes its own, and they merge in one sweep."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from regressa.arrays import Floats
from regressa.design.tiles import Tile, Tiles

FEW = 5000  # up to here, every row is kept as it is
LABELLED = 3
_TREND_POINTS = 60

Parts = TypeVar("Parts", bound=Sequence[Any])


@dataclass(frozen=True)
class Cells:
    """Points with amounts. Beyond a few, those in one cell of a grid are added up, and one of them stands for all.

    The grid's steps are powers of two and its lines pass through zero, so a finer grid nests in a coarser one. That
    lets tiles choose their own, with no earlier sweep for the range.
    """

    places: Floats  # a row for each dimension
    sums: Floats  # a row for each amount
    steps: Floats  # the size of a cell; zero while the points are the rows themselves
    across: int  # the most cells along a dimension, and about twice the least

    @classmethod
    def of(cls, places: Sequence[Floats], sums: Sequence[Floats], across: int) -> "Cells":
        """A point with no finite place is left out."""
        where, amounts = np.array(places, float), np.array(sums, float)
        if not (finite := np.isfinite(where).all(axis=0)).all():
            where, amounts = where.compress(finite, axis=1), amounts.compress(finite, axis=1)
        return cls(where, amounts, np.zeros(len(where)), across)._reduced()

    @property
    def gridded(self) -> bool:
        return bool(self.steps.any())

    def merged(self, other: "Cells") -> "Cells":
        places, sums = np.hstack((self.places, other.places)), np.hstack((self.sums, other.sums))
        return Cells(places, sums, np.maximum(self.steps, other.steps), self.across)._reduced()

    def ordered(self) -> tuple[Floats, Floats]:
        """The places and sums along the first dimension."""
        order = np.argsort(self.places[0], kind="stable")
        return self.places[0, order], self.sums[:, order]

    def _reduced(self) -> "Cells":
        count = self.places.shape[1]
        if count <= FEW and not self.gridded:
            return self
        low, high = self.places.min(axis=1), self.places.max(axis=1)
        span = np.maximum(high - low, np.maximum(abs(low), abs(high)) * 1e-12 + 1e-290)
        steps = np.maximum(self.steps, 2.0 ** np.ceil(np.log2(span / self.across)))
        cell = np.zeros(count, np.intp)
        for values, least, step in zip(self.places, low, steps, strict=True):
            cell = cell * (self.across + 2) + (np.floor(values / step) - np.floor(least / step)).astype(np.intp)
        member = np.full(cell.max() + 1, -1)
        member[cell] = np.arange(count)
        used = np.flatnonzero(member >= 0)
        sums = np.array([np.bincount(cell, each)[used] for each in self.sums], float)
        return Cells(self.places[:, member[used]], sums, steps, self.across)


class Extremes(NamedTuple):
    """The few rows that score highest, highest first."""

    score: Floats
    row: Floats
    x: Floats
    y: Floats

    @classmethod
    def of(cls, score: Floats, row: Floats, x: Floats, y: Floats) -> "Extremes":
        rank = np.where(np.isfinite(x + y) & (score > 0), score, 0)
        top = np.argpartition(-rank, LABELLED)[:LABELLED] if len(rank) > LABELLED else np.arange(len(rank))
        top = top[np.argsort(-rank[top], kind="stable")]
        top = top[rank[top] > 0]
        top = top[np.sort(np.unique(row[top], return_index=True)[1])]  # a row may have several draws
        return cls(score[top], row[top], x[top], y[top])

    def merged(self, other: "Extremes") -> "Extremes":
        return Extremes.of(*map(np.concatenate, zip(self, other, strict=True)))


def gather(tiles: Tiles, work: Callable[[Tile], Parts]) -> list[Any]:
    """Each of the summaries that `work` gives, merged over the tiles."""

    def merge(ones: Sequence[Any], others: Sequence[Any]) -> list[Any]:
        return [one.merged(other) for one, other in zip(ones, others, strict=True)]

    parts: Any = tiles.each(work)
    return list(reduce(merge, parts))


def copies(tile: Tile) -> Floats:
    return np.ones(tile.count) if tile.frequency is None else tile.frequency


def row_numbers(tile: Tile) -> Floats:
    places = np.arange(tile.count) if tile.kept is None else np.flatnonzero(tile.kept)
    return places.astype(float) + (tile.batch.start + 1)


def cloud(x: Floats, y: Floats, count: Floats) -> Cells:
    return Cells.of((x, y), (count,), 140)


def strips(x: Floats, y: Floats, count: Floats) -> Cells:
    """What `trend` needs."""
    return Cells.of((np.where(np.isfinite(y), x, np.nan),), (count, count * x, count * y), 2048)


def trend(cells: Cells) -> tuple[Floats, Floats]:
    """A local line with tricube weights, after Cleveland (1979), through the means of the strips."""
    count, x, y = cells.ordered()[1]
    x, y, total = x / count, y / count, count.sum()
    if total < 8 or np.ptp(x) <= 1e-9 * abs(x).max():
        return np.empty(0), np.empty(0)
    span = np.clip(1.6 * total**-0.2, 0.1, 0.75)
    spared = min(max(total / 2000 - 1, 0), 50)  # in a long thin tail the line would only follow single rows
    inner = np.searchsorted(np.cumsum(count), [spared, total - spared - 0.5])
    grid = np.linspace(x[inner[0]], x[inner[1]], _TREND_POINTS)
    if len(distinct := np.unique(x)) <= 12:
        grid = distinct
    line = np.empty(len(grid))
    for place, centre in enumerate(grid):
        gap = x - centre
        order = np.argsort(abs(gap), kind="stable")
        reach = abs(gap[order[np.searchsorted(np.cumsum(count[order]), span * total)]]) * 1.001 + 1e-9 * np.ptp(x)
        gap = gap / reach
        weight = count * np.maximum(1 - abs(gap * gap * gap), 0) ** 3
        weight /= weight.sum()
        middle, level = weight.dot(gap), weight.dot(y)
        slope = weight.dot((gap - middle) * y) / (weight.dot((gap - middle) ** 2) + 1e-4)
        line[place] = level - slope * middle
    return grid, line
