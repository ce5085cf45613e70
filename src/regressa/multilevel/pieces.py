"""Runs of rows, sorted by cell, that are short enough for their arrays to stay in the processor's cache."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers

ROWS = 2**15


class Piece(NamedTuple):
    """Its first and last cells may have rows in other pieces too.

    `z` has a row for each of a cell's effects, over all the data's rows. Values and weights are the piece's own.
    """

    rows: slice
    cells: slice
    starts: Integers
    counts: Integers
    effects: Integers  # of each cell

    def _by_cell(self, values: Floats) -> Floats:
        return values if len(self.starts) == len(values) else np.add.reduceat(values, self.starts)

    def _by_row(self, values: Floats) -> Floats:
        return values if len(self.starts) == self.rows.stop - self.rows.start else values.repeat(self.counts)

    def times(self, z: Floats, effects: Floats) -> Floats:
        """Zb."""
        result = z[0, self.rows] * self._by_row(effects[self.effects[:, 0]])
        for column, own in zip(z[1:, self.rows], self.effects.T[1:], strict=True):
            result += column * self._by_row(effects[own])
        return result

    def transposed_times(self, z: Floats, values: Floats) -> Floats:
        """Z'v for each cell."""
        result = np.empty(self.effects.shape)
        for i, column in enumerate(z[:, self.rows]):
            result[:, i] = self._by_cell(column * values)
        return result

    def products(self, z: Floats, weights: Floats) -> Floats:
        """Z'WZ for each cell."""
        result, own = np.empty((len(self.starts), len(z), len(z))), z[:, self.rows]
        for i, column in enumerate(own):
            weighted = column * weights
            for j in range(i + 1):
                result[:, i, j] = result[:, j, i] = self._by_cell(weighted * own[j])
        return result

    def quadratic(self, z: Floats, matrices: Floats) -> Floats:
        """z'Mz for each row, from the matrices of all the cells."""
        own = z[:, self.rows]
        result = np.zeros(own.shape[1])
        for i, column in enumerate(own):
            for j in range(i + 1):
                result += column * own[j] * self._by_row(matrices[self.cells, i, j] * (1 + (i != j)))
        return result


def cut(starts: Integers, rows: int, effects: Integers) -> list[Piece]:
    """Into pieces of equal size, given each cell's first row."""
    pieces, count = [], -(-rows // ROWS)
    for first, stop in pairwise(rows * k // count for k in range(count + 1)):
        cells = slice(int(starts.searchsorted(first, "right")) - 1, int(starts.searchsorted(stop)))
        own = np.maximum(starts[cells] - first, 0)
        pieces.append(Piece(slice(first, stop), cells, own, np.diff(own, append=stop - first), effects[cells]))
    return pieces
