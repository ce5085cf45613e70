"""Weighted sums of Gaussian bells over the rows, as logarithms and means so that they hold far from the data too."""

from functools import cached_property

import numpy as np

from regressa import progress
from regressa.arrays import Floats, Integers
from regressa.kernels.distances import spans, squared_distances
from regressa.kernels.functions import bell
from regressa.kernels.lattice import FINENESS, Lattice
from regressa.kernels.layers import Layers
from regressa.kernels.neighbours import close_groups, extent
from regressa.threads import import_aside, ordered_map

EXACT_ROWS = 5000
_NEGLIGIBLE = 37.0  # the logarithm of a ratio that rounding hides
_POINTS, _ROWS, _LEAF = 128, 1024, 256
_WORTH_SORTING = 200  # points
_COMPILED_FROM = 10**6  # pairs of a point and a row


class Bells:
    """Distances are in bandwidths. A result has the logarithm of the sum, then with `y` the weighted mean of that."""

    def __init__(self, rows: Floats, weights: Floats, y: Floats | None = None) -> None:
        self.rows, self.amounts = rows, weights[None] if y is None else np.array([weights, weights * y])
        self.total = float(weights.sum())
        self.many, kind = len(rows) > EXACT_ROWS, Lattice if rows.shape[1] in FINENESS else Layers
        self.lattice = kind.of(rows, self.amounts) if self.many else None

    def at(self, points: Floats) -> Floats:
        if self.lattice is None:
            return self._exact(points)
        sums, faintest = self.lattice.read(points)
        return self._finished(sums, faintest, points, None)

    def heights(self, points: Floats, log_unit: float) -> Floats:
        """The sums over a unit. Those from the lattice need no logarithm, which would cost as much as reading them."""
        if self.lattice is None or abs(log_unit) > 600:
            return np.exp(self.at(points)[0] - log_unit)
        (sums, *_), faintest = self.lattice.read(points)
        faint = np.flatnonzero(sums <= faintest)
        sums *= np.exp(-log_unit)
        if len(faint):
            sums[faint] = np.exp(self._exact(points[faint])[0] - log_unit)
        return sums

    def without_own(self, places: Integers) -> Floats:
        """At some of the rows, each from all the others."""
        points = self.rows[places]
        if self.lattice is None:
            return self._exact(points, places)
        own, (sums, faintest) = self.amounts[:, places], self.lattice.read(points)
        return self._finished(sums - own, np.maximum(faintest, 0.01 * own[0]), points, places)

    def _finished(self, sums: Floats, least: Floats | float, points: Floats, own: Integers | None) -> Floats:
        faint = np.flatnonzero(sums[0] <= least)
        sums[1:] /= sums[0]
        np.log(sums[0], out=sums[0])
        if len(faint):
            sums[:, faint] = self._exact(points[faint], None if own is None else own[faint])
        return sums

    @cached_property
    def _leaves(self) -> tuple[list[Integers], Floats, Floats]:
        """Groups of close rows, and the corners of their boxes."""
        groups = close_groups(self.rows, _LEAF)
        ordered, starts = self.rows[np.concatenate(groups)], np.cumsum([0, *map(len, groups[:-1])])
        return groups, np.minimum.reduceat(ordered, starts), np.maximum.reduceat(ordered, starts)

    def _exact(self, points: Floats, own: Integers | None = None) -> Floats:
        points, result = np.clip(points, -1e150, 1e150), np.empty((len(self.amounts), len(points)))
        pruned = len(points) > _WORTH_SORTING and len(self.rows) > _ROWS and points.shape[1] <= 6
        if pruned:
            _ = self._leaves  # now, and not in each thread
        if compiled := self.many and len(points) * len(self.rows) > _COMPILED_FROM:
            import_aside("regressa.kernels.parzen_loops", "the code for kernel sums")
        summed = self._compiled_sums if compiled else self._sums
        margin = 2 * (_NEGLIGIBLE + np.log(self.total / self.amounts[0].min())) if pruned else 0.0

        def work(some: Integers) -> Floats:
            near = self._near(points[some], margin) if pruned else np.arange(len(self.rows))
            sums, least = summed(points[some], near, None if own is None else own[some])
            return np.vstack([np.log(sums[:, 0]) - least / 2, sums[:, 1:].T / sums[:, 0]])

        groups = close_groups(points, _POINTS)
        found = progress.track(ordered_map(work, groups), len(groups), "kernel sums")
        for some, values in zip(groups, found, strict=True):
            result[:, some] = values
        return result

    def _near(self, points: Floats, margin: float) -> Integers:
        """The rows whose bells are not negligible at all the points, beside those of the nearest box's rows."""
        groups, low, high = self._leaves
        nearest, farthest = np.zeros((2, len(points), len(groups)))
        for column, first, last in zip(points.T, low.T, high.T, strict=True):
            below, above = first - column[:, None], column[:, None] - last
            nearest += np.square(np.maximum(np.maximum(below, above), 0))
            farthest += np.square(np.minimum(below, above))
        wanted = (nearest <= farthest.min(axis=1, keepdims=True) + margin).any(axis=0)
        return np.concatenate([groups[place] for place in np.flatnonzero(wanted)])

    def _sums(self, points: Floats, near: Integers, own: Integers | None) -> tuple[Floats, Floats]:
        """Relative to each point's highest bell, which therefore cannot underflow; and that one's squared distance."""
        sums, least = np.zeros((len(points), len(self.amounts))), np.full((len(points), 1), 1e305)
        for part in spans(len(near), min(_ROWS * _POINTS // len(points), 2**14)):
            some = near[part]
            squares = squared_distances(points, self.rows[some])
            if own is not None:
                for place in np.flatnonzero(np.isin(own, some)):
                    squares[place, some == own[place]] = np.inf
            before, least = least, np.minimum(least, squares.min(axis=1, keepdims=True))
            squares -= least
            sums = sums * np.exp((least - before) / 2) + bell(squares, 0.5, squares) @ self.amounts[:, some].T
        return sums, least[:, 0]

    def _compiled_sums(self, points: Floats, near: Integers, own: Integers | None) -> tuple[Floats, Floats]:
        from regressa.kernels.parzen_loops import add_bells

        if points.shape[1] != self.rows.shape[1]:  # the loop takes the width from the rows
            raise ValueError("the points do not match the rows")
        sums, least = np.zeros((len(points), len(self.amounts))), np.full(len(points), 1e305)
        add_bells(points, np.full(len(points), -1) if own is None else own, self.rows, self.amounts, near, sums, least)
        return sums, least

    @cached_property
    def _box(self) -> tuple[Floats, Floats]:
        return extent(self.rows)

    def drawn_in(self, points: Floats) -> Floats:
        """Points so far out that rounding would hide which rows are nearest, moved in along their direction."""
        low, high = self._box
        if not len(points) or max(points.max(), -points.min()) < 1e6:
            return points
        edge = np.clip(points := np.clip(points, -1e300, 1e300), low, high)
        beyond = abs(points - edge).max(axis=1, keepdims=True) / (1e6 * max((high - low).max(), 1))
        return np.where(beyond > 1, edge + (points - edge) / beyond, points)
