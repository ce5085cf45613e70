"""The log posterior density and its gradient, at many points in one sweep."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from regressa.arrays import Floats, Integers
from regressa.bayesian.observations import Observed, Sampling
from regressa.bayesian.priors import THETA, Standard
from regressa.design.tiles import Tile, Tiles
from regressa.sweep import add_up

_CELLS = 2**15  # of draws by rows at a time, so that the temporary arrays stay in the cache
_NODES = chebyshev.chebpts1(14)


class Block(NamedTuple):
    x: Floats  # a row for each column
    rows: Observed
    offset: Floats | None

    def eta(self, coefficients: Floats) -> Floats:
        eta = coefficients.dot(self.x)
        return eta if self.offset is None else eta + self.offset

    def part(self, rows: Integers) -> "Block":
        return Block(self.x[:, rows], self.rows.part(rows), None if self.offset is None else self.offset[rows])


def blocks_of(tile: Tile, most: int, rows: Observed | None = None) -> Iterator[Block]:
    rows, start = rows or Observed.of(tile), 0
    for _, piece in tile.x.expanded():
        for first in range(0, piece.shape[1], most):
            x = np.ascontiguousarray(piece[:, first : first + most])
            part = slice(start, start := start + x.shape[1])
            yield Block(x, rows.part(part), None if tile.offset is None else tile.offset[part])


class Density:
    """In the prior's standard coordinates."""

    def __init__(self, tiles: Tiles, sampling: Sampling, prior: Standard) -> None:
        self.tiles, self.sampling, self.prior, self.size = tiles, sampling, prior, tiles.design.size
        self._panels: dict[int, Floats] = {}
        self.constant = 0.0 if sampling.spread_name else float(self._constants(np.zeros(1))[0])

    def __call__(self, u: Floats, gradient: bool = False, held: Block | None = None) -> tuple[Floats, Floats]:
        """At each row of u; minus infinity outside the domain. `held` has all the rows, in place of a sweep."""
        sampling, size, points = self.sampling, self.size, self.prior.parameters(u)
        if held:
            value, slope = _sums(sampling, held, points, gradient)
        else:
            value, slope = self.tiles.sum(lambda tile: _over_tile(sampling, tile, points, gradient))
        own, pull = self.prior.log_density(u)
        value += own + self.constant
        if sampling.spread_name:
            more, tilt = self._of_sigma(points[:, size], value > -np.inf)
            value += more
            slope[:, size] += tilt
        return np.where(value < np.inf, value, -np.inf), slope.dot(self.prior.basis) + pull

    def _constants(self, log_sigma: Floats) -> Floats:
        sampling = self.sampling

        def work(tile: Tile) -> Floats:
            rows, counts = Observed.of(tile), np.ones(tile.count) if tile.frequency is None else tile.frequency
            if sampling.spread_name == THETA:  # counts repeat, and their weights add
                y, places = np.unique(tile.y, return_inverse=True)
                rows, counts = Observed(y, np.ones(len(y)), None), np.bincount(places, tile.weights).astype(float)
            return np.array([sampling.constant(rows, np.array([[each]]))[0] @ counts for each in log_sigma])

        return self.tiles.sum(work)

    def _of_sigma(self, log_sigma: Floats, wanted: Any) -> Floats:
        """The part that depends on sigma alone, and its slope. It is smooth, so a few sweeps give it over a stretch."""
        result, panels = np.full((2, len(log_sigma)), -np.inf), np.floor(log_sigma)
        for panel in set(panels[wanted & (abs(log_sigma) < 300)].tolist()):
            if (series := self._panels.get(panel)) is None:
                fitted = np.linalg.solve(_basis(_NODES), self._constants(panel + (_NODES + 1) / 2))
                series = self._panels[panel] = np.array([fitted, np.append(2 * chebyshev.chebder(fitted), 0)])
            inside = panels == panel
            result[:, inside] = series.dot(_basis(2 * (log_sigma[inside] - panel) - 1).T)
        return result


def _basis(at: Floats) -> Floats:
    return np.cos(np.arccos(at)[:, None] * np.arange(len(_NODES)))


def _over_tile(sampling: Sampling, tile: Tile, points: Floats, gradient: bool) -> tuple[Floats, Floats]:
    total = np.zeros(len(points)), np.zeros(points.shape)
    for block in blocks_of(tile, max(_CELLS // len(points), 2**10)):
        step = math.ceil(_CELLS / block.x.shape[1])
        parts = [_sums(sampling, block, points[k : k + step], gradient) for k in range(0, len(points), step)]
        values, slopes = zip(*parts, strict=True)
        total = add_up([total, (np.concatenate(values), np.concatenate(slopes))])
    return total


def _sums(sampling: Sampling, block: Block, points: Floats, gradient: bool) -> tuple[Floats, Floats]:
    size, weights, slope = len(block.x), block.rows.weights, np.zeros(points.shape)
    value, score, tilt = sampling.varying(block.rows.y, block.eta(points[:, :size]), points[:, size:])
    if gradient:
        slope[:, :size] = (score if weights is None else score * weights).dot(block.x.T)
        if tilt is not None:
            slope[:, size] = tilt.sum(axis=1) if weights is None else tilt.dot(weights)
    return value.sum(axis=1) if weights is None else value.dot(weights), slope
