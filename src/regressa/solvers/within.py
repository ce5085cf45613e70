"""Least squares by QR, in which a factor of many levels is taken out by its means and never becomes columns."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.design.design import Design
from regressa.design.matrix import BlockMatrix, Part
from regressa.design.tiles import Tile, Tiles
from regressa.linalg.conjugate import reciprocals
from regressa.linalg.gram import Triangle, invert_triangle, triangle_of
from regressa.linalg.rank import dependence, latest_pivots

_ALIASED = 1e-10
_BLOCK = 2048


def level_columns(design: Design) -> Integers:
    """The indicators that are taken out: those of the layout's diagonal block, if it has one."""
    layout = design.layout
    return np.flatnonzero((layout.position >= layout.core_size) & (layout.number_of < 0))


class Within:
    """The model's columns and then some `further` ones, of which the last is the response.

    Of dependent columns the later is dropped, as in R. `lead` are the indicators that stay and `kept` the other
    columns. `upper` is the R of the kept columns and the response, each less its `means` in the lead's levels.
    """

    def __init__(self, tiles: Tiles, further: Callable[[Tile], Floats], count: int) -> None:
        design, layout = tiles.design, tiles.design.layout
        self.further, self.lead, self._others = further, level_columns(design), None
        own = np.delete(np.arange(design.size), self.lead)
        if len(self.lead):
            names = tuple(layout.names[column] for column in own)
            fewer = replace(layout, names=names, blocks=layout.blocks[:-1], position=layout.position[own])
            self._others = Part(fewer, design.centre, design.scale, len(own))
        columns = np.r_[own, design.size + np.arange(count)]
        self._used: Integers | slice = slice(None)
        self.totals, self.means = np.empty(0), np.empty((0, len(columns)))
        upper = self._decompose(tiles)
        dropped = self._dependent(upper, columns[:-1])
        used = np.flatnonzero(~np.isin(columns, dropped))
        if np.isin(self.lead, dropped).any():
            self.lead = np.setdiff1d(self.lead, dropped)
            upper = self._decompose(tiles)
        self.kept, self.upper, self.means = columns[used[:-1]], triangle_of(upper[:, used]), self.means[:, used]
        self._used = used if len(used) < len(columns) else slice(None)

    def levels(self, tile: Tile) -> Integers:
        """Each row's place in `lead`, or one past its end."""
        if not len(self.lead):
            return np.zeros(tile.count, np.intp)
        design = tile.tiles.design
        block = design.layout.blocks[-1]
        places = np.full(block.cells, len(self.lead))
        places[design.layout.position[self.lead] - block.start] = np.arange(len(self.lead))
        return places.take(tile.of_kept(BlockMatrix(design, tile.variable, len(tile.batch), None).cells[-1]))

    def rows(self, tile: Tile) -> Floats:
        """The columns of `upper` as rows, each times the root of the weights."""
        rows = self._raw(tile)[self._used]
        if len(self.lead):
            rows -= np.vstack([self.means, np.zeros(len(rows))]).T.take(self.levels(tile), axis=1)
        if tile.weights is not None:
            rows *= np.sqrt(tile.weights)
        return rows

    def coefficients(self, size: int) -> tuple[Floats, float]:
        """Of the fit by the first `size` columns alone, and its sum of squares."""
        count, result = int(np.count_nonzero(self.kept < size)), np.zeros(size)
        result[self.kept[:count]] = own = np.linalg.solve(self.upper[:count, :count], self.upper[:count, -1])
        result[self.lead] = self.means[:, -1] - self.means[:, :count] @ own
        return result, float(self.upper[count:, -1] @ self.upper[count:, -1])

    def inverse_root(self, size: int) -> Floats:
        """Of the cross-products of all the `size` columns. The rows of those that are dropped are zero."""
        count, root = len(self.kept), np.zeros((size, len(self.kept) + len(self.lead)))
        root[self.kept, :count] = corner = invert_triangle(self.upper[:-1, :-1])
        root[self.lead, :count] = -self.means[:, :-1] @ corner
        root[self.lead, count + np.arange(len(self.lead))] = self.totals**-0.5
        return root

    def _raw(self, tile: Tile) -> Floats:
        x = tile.x if self._others is None else BlockMatrix(self._others, tile.variable, len(tile.batch), tile.kept)
        further, size = self.further(tile), (self._others or tile.tiles.design).size
        result = np.empty((size + len(further), tile.count))
        for rows, piece in x.expanded():
            result[:size, rows] = piece
        result[size:] = further
        return result

    def _sums(self, tile: Tile) -> Floats:
        levels, rows = self.levels(tile), (np.ones(tile.count), *self._raw(tile))
        return np.array([np.bincount(levels, tile.weigh(row), len(self.lead) + 1)[:-1] for row in rows], float)

    def _triangle(self, tile: Tile) -> Triangle:
        """In blocks that stay in the cache."""
        rows = self.rows(tile)
        size = max(_BLOCK, 4 * len(rows))
        blocks = [triangle_of(rows[:, start : start + size].T) for start in range(0, rows.shape[1], size)]
        return Triangle(triangle_of(np.vstack([np.zeros((len(rows), len(rows))), *blocks])))

    def _decompose(self, tiles: Tiles) -> Floats:
        if self._others is not None:
            sums = tiles.sum(self._sums)
            self.totals, self.means = sums[0], (sums[1:] * reciprocals(sums[0])).T
        return tiles.sum(self._triangle).upper

    def _dependent(self, upper: Floats, columns: Integers) -> Integers:
        upper, means, filled = upper[:, :-1], self.means[:, :-1], self.totals > 0
        norms = np.linalg.norm(np.vstack([upper, means * np.sqrt(self.totals)[:, None]]), axis=0)
        found = dependence(upper, lambda column, _: _ALIASED * norms[column])
        if not (len(self.lead) and len(found.dropped)):
            return np.r_[columns[found.dropped], self.lead[~filled]]
        null, sizes = np.zeros((len(found.null), len(columns) + len(self.lead))), np.ones(len(columns) + len(self.lead))
        null[:, columns], null[:, self.lead] = found.null, -found.null @ means.T
        sizes[columns], sizes[self.lead] = np.where(norms > 0, norms, 1.0), np.sqrt(self.totals)
        return np.r_[latest_pivots(null, sizes), self.lead[~filled]]
