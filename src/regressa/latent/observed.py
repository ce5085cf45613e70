"""The rows of a latent regression, held in memory and cut into blocks."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from regressa.arrays import Array, Floats, Integers
from regressa.design.design import Design
from regressa.design.matrix import BlockMatrix
from regressa.design.tiles import Tile, Tiles
from regressa.sweep import add_up
from regressa.threads import ordered_map

Result = TypeVar("Result")

_FEW_CELLS = 2**18  # below this, starting threads for each pass costs more than they save
_NARROW, _SMALL_WORK = 4, 2**22  # up to either, all components at once beat a kernel's call for each


@dataclass(frozen=True, eq=False)
class Observed:
    """Coefficients count along `axes`: combinations of the working columns that leave out the aliased ones.

    The axes are orthogonal, with a mean square of one, so coefficients along them have no units.
    """

    design: Design
    axes: Floats
    variables: tuple[Array, ...]  # factors stay as codes
    y: Floats
    offset: Floats | None
    precision: Floats | None  # the prior weights times the trials
    counts: Floats | None  # the frequencies
    places: Integers  # in the input

    @staticmethod
    def of(tiles: Tiles, axes: Floats) -> "Observed":
        whole: list[Any] = [
            None if parts[0] is None else np.concatenate(parts, axis=-1)
            for parts in zip(*tiles.each(_arrays), strict=True)
        ]
        return Observed(tiles.design, axes, tuple(whole[5:]), *whole[:5])

    @staticmethod
    def of_tile(tile: Tile, axes: Floats) -> "Observed":
        arrays = _arrays(tile)
        return Observed(tile.tiles.design, axes, tuple(arrays[5:]), *arrays[:5])

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Integers) -> "Observed":
        own = {name: getattr(self, name) for name in ("y", "offset", "precision", "counts", "places")}
        taken = {name: values[rows] for name, values in own.items() if values is not None}
        return replace(self, variables=tuple(each[..., rows] for each in self.variables), **taken)

    @cached_property
    def observations(self) -> float:
        return float(len(self) if self.counts is None else self.counts.sum())

    @cached_property
    def blocks(self) -> list["Block"]:
        rank = self.axes.shape[1]
        longest = min(max(2**20 // (rank + 1), 2**10), 2**14 if len(self) < 2**19 else 2**15)
        size = math.ceil(len(self) / math.ceil(len(self) / longest))
        dense = rank <= _NARROW or len(self) * rank**2 <= _SMALL_WORK
        return [Block(self, slice(start, min(start + size, len(self))), dense) for start in range(0, len(self), size)]

    def each(self, work: Callable[["Block"], Result]) -> list[Result]:
        return list(self._results(work))

    def sum(self, work: Callable[["Block"], Result]) -> Result:
        return add_up(self._results(work))

    def _results(self, work: Callable[["Block"], Result]) -> Iterator[Result]:
        few = len(self) * (self.axes.shape[1] + 1) < _FEW_CELLS
        return map(work, self.blocks) if few else ordered_map(work, self.blocks)


class Block:
    """Its arrays of results have a row for each component."""

    def __init__(self, whole: Observed, rows: slice, dense: bool) -> None:
        self.rows, self.axes, self.y = rows, whole.axes, whole.y[rows]
        self.offset, self.precision, self.counts = (
            None if each is None else each[rows] for each in (whole.offset, whole.precision, whole.counts)
        )
        variables = whole.variables  # a closure over `whole` would be a cycle, and keep its blocks alive
        self._matrix = BlockMatrix(whole.design, lambda place: variables[place][..., rows], len(self.y), None)
        self._dense: Floats | None = None
        if dense:
            self._dense = self.columns()
        self._paired = 1 < (rank := self.axes.shape[1]) <= _NARROW and len(whole) * rank < _FEW_CELLS

    @cached_property
    def _pairs(self) -> tuple[Floats, Integers]:
        """The products of columns, with which one multiplication gives every X'WX; and their places in it."""
        first, second = np.triu_indices(len(x := self.columns()))
        where = np.empty((len(x), len(x)), np.intp)
        where[first, second] = where[second, first] = np.arange(len(first))
        return np.concatenate([x[j] * x[j:] for j in range(len(x))]), where

    def columns(self) -> Floats:
        return self.axes.T @ self._matrix.expand(slice(None)) if self._dense is None else self._dense

    @cached_property
    def contiguous(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The columns, responses, precisions and counts, for compiled loops. Those that it lacks are empty."""
        x, y, precision, counts = (
            np.empty(0) if each is None else np.ascontiguousarray(each, float)
            for each in (self.columns(), self.y, self.precision, self.counts)
        )
        return x, y, precision, counts

    def times(self, coefficients: Floats) -> Floats:
        if self._dense is None:
            return np.array([self._matrix.times(each) for each in coefficients @ self.axes.T])
        return coefficients * self._dense if len(self._dense) == 1 else coefficients @ self._dense

    def products(self, vectors: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """X'v and X'WX."""
        if (x := self._dense) is not None:
            if self._paired:
                return vectors @ x.T, (weights @ self._pairs[0].T)[:, self._pairs[1]]
            grams = (weights[:, None] * x).reshape(-1, x.shape[1]) @ x.T
            return vectors @ x.T, grams.reshape(len(weights), len(x), len(x))
        scores, found = zip(*map(self._matrix.products, vectors, weights), strict=True)
        return np.array(scores) @ self.axes, self.axes.T @ np.array([gram.dense() for gram in found]) @ self.axes


def _arrays(tile: Tile) -> list[Any]:
    precision = None if tile.prior is None and tile.trials is None else tile.precision
    variables = (tile.of_kept(tile.variable(place)) for place in range(len(tile.tiles.design.variables)))
    return [tile.y, tile.offset, precision, tile.frequency, tile.places, *variables]
