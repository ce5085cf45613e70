"""Histograms of any dimension. Only the cells that hold rows are kept."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.kernels.bandwidths import robust_spread, spreads

MOST_BINS = 1_000_000  # of a column
MOST_CELLS = 2**62


class Histogram(NamedTuple):
    """A bin holds its lower edge, and the last its upper one too."""

    edges: tuple[Floats, ...]
    cells: Integers  # in order, counted with the last column running fastest
    shares: Floats

    @staticmethod
    def of(x: Floats, weights: Floats, edges: Sequence[Floats]) -> "Histogram":
        return _tallied(tuple(edges), _located(x, edges)[0], weights)

    def log_density(self, x: Floats) -> Floats:
        cells, volumes = _located(x, self.edges)
        places = np.minimum(np.searchsorted(self.cells, cells), len(self.cells) - 1)
        return np.where(self.cells[places] == cells, np.log(self.shares[places]) - volumes, -np.inf)

    def draw(self, count: int, random: np.random.Generator) -> Floats:
        bins = self._bins(random.choice(self.cells, count, p=self.shares))
        ends = zip(self.edges, bins, strict=True)
        return np.array([random.uniform(edges[own], edges[own + 1]) for edges, own in ends]).T

    def marginal(self, columns: Sequence[int]) -> "Histogram":
        bins, cells = self._bins(self.cells), np.zeros(len(self.cells), np.int64)
        for column in columns:
            cells = cells * (len(self.edges[column]) - 1) + bins[column]
        return _tallied(tuple(self.edges[column] for column in columns), cells, self.shares)

    @property
    def mean_log_density(self) -> float:
        """Over the rows that made it."""
        ends = zip(self.edges, self._bins(self.cells), strict=True)
        return float(self.shares @ (np.log(self.shares) - sum(np.log(np.diff(edges)[own]) for edges, own in ends)))

    def _bins(self, cells: Integers) -> list[Integers]:
        bins: list[Integers] = []
        for edges in self.edges[::-1]:
            cells, own = np.divmod(cells, len(edges) - 1)
            bins.insert(0, own)
        return bins


def usual_edges(x: Floats, weights: Floats | None, count: float) -> list[Floats]:
    """For one column the finer of Freedman and Diaconis's rule and Sturges's; for several, Scott's."""
    (deviations, ranges), width, found = spreads(x, weights, count), x.shape[1], []
    most = min(MOST_BINS // 10, math.floor(2 ** (61 / width)))
    for column, spread, between in zip(x.T, robust_spread(deviations, ranges), ranges, strict=True):
        low, high = column.min(), column.max()
        step = 3.5 * spread * count ** (-1 / (width + 2))
        if width == 1:
            step = min(2 * between * count ** (-1 / 3) or step, (high - low) / (math.log2(count) + 1))
        step = max(step, (high - low) / most)
        if max(high, -low) < 2**51 and (column == np.rint(column)).all():  # each bin gets as many whole numbers
            step = max(round(step), math.ceil((high - low + 1) / most))
            found.append(low - 0.5 + step * np.arange(math.ceil((high - low + 1) / step) + 1))
        else:
            found.append(np.unique(np.linspace(low, high, min(math.ceil((high - low) / step), most) + 1)))
    return found


def _located(x: Floats, edges: Sequence[Floats]) -> tuple[Integers, Floats]:
    """Each row's cell, or -1 if it has none, and the logarithm of its volume."""
    cells, volumes, outside = np.zeros(len(x), np.int64), np.zeros(len(x)), np.zeros(len(x), bool)
    for column, own in zip(x.T, edges, strict=True):
        bins = np.searchsorted(own[1:-1], column, "right")
        outside |= (column < own[0]) | (column > own[-1])
        cells, volumes = cells * (len(own) - 1) + bins, volumes + np.log(np.diff(own))[bins]
    return np.where(outside, -1, cells), volumes


def _tallied(edges: tuple[Floats, ...], cells: Integers, weights: Floats) -> Histogram:
    if cells.max() < 4 * len(cells):
        totals = np.bincount(cells, weights)
        held = np.flatnonzero(totals)
        return Histogram(edges, held, totals[held] / totals.sum())
    held, places = np.unique(cells, return_inverse=True)
    return Histogram(edges, held, np.bincount(places, weights) / weights.sum())
