"""The number of a broken line's breaks, by BIC, except that none is spent on reaching an outlier."""

from collections.abc import Iterator
from math import log

import numpy as np

from regressa.arrays import Floats
from regressa.linalg.gram import triangle_of
from regressa.solvers.hinges import Breaks, Levels

_BLOCK = 4096


class Choice:
    """The rows are those of `Hinges`, and `copies` their frequencies. `squares` is the straight line's sum."""

    def __init__(
        self,
        x: Floats,
        weights: Floats,
        copies: Floats,
        columns: Floats,
        levels: Levels | None,
        squares: float,
        floor: float,
    ) -> None:
        self.x, self.weights, self.copies, self.columns, self.levels = x, weights, copies, columns, levels
        self.squares, self.floor, self.rows = squares, floor, float(copies.sum())
        self.count, self.left, self.losses = 0, squares, self._losses(np.empty(0))
        self.criteria = [self._bic(squares, 0)]

    def offer(self, breaks: Breaks) -> int:
        """Take the best set of one more break than the last, and give the number that is now preferred.

        Three breaks can reach any single row and return. So for each added break, one row that gains more than normal
        noise could is left out, and the rest must still prefer the new set.
        """
        count, left = len(breaks.places), self.squares - breaks.gain
        self.criteria.append(self._bic(left, count))
        if self.criteria[-1] < self.criteria[self.count]:
            losses = self._losses(breaks.places)
            gains = self.losses[0] - losses[0]
            far = np.flatnonzero(gains > (2 * log(self.rows) + 4) * max(left, self.floor) / self.rows)
            far = far[np.argsort(-gains[far], kind="stable")]
            dropped = np.diff(np.minimum(np.cumsum(self.copies[far]), count - self.count), prepend=0)
            new, old = left - _removed(losses[:, far], dropped), self.left - _removed(self.losses[:, far], dropped)
            if self._bic(new, count) < self._bic(old, self.count):
                self.count, self.left, self.losses = count, left, losses
        return self.count

    def _bic(self, squares: float, count: int) -> float:
        return self.rows * log(max(squares, self.floor)) + 2 * count * log(self.rows)

    def _losses(self, places: Floats) -> Floats:
        """For one copy of each row: its weighted squared residual, and its leverage."""
        means = np.empty((0, len(self.x)))
        within: Floats | float = 0.0
        if levels := self.levels:
            means = np.vstack([means, *(levels.means(np.maximum(self.x - at, 0) * self.weights) for at in places)])
            within = self.weights * np.append(1 / levels.totals, 0)[levels.codes]

        def blocks() -> Iterator[tuple[Floats, Floats]]:
            for start in range(0, len(self.x), _BLOCK):
                rows = slice(start, start + _BLOCK)
                roots = np.sqrt(self.weights[rows])
                hinges = np.maximum(self.x[rows] - places[:, None], 0)
                yield (hinges - means[:, rows] if levels else hinges) * roots, self.columns[:, rows] / roots

        shared = sum(hinges @ own[:-1].T for hinges, own in blocks())
        upper: Floats = np.zeros((len(places) + 1,) * 2)
        for hinges, own in blocks():
            upper = triangle_of(np.hstack([upper.T, np.vstack([hinges - shared @ own[:-1], own[-1]])]).T)
        inverse, found = np.linalg.pinv(upper[:-1, :-1]), []
        for hinges, own in blocks():
            white = inverse.T @ (hinges - shared @ own[:-1])
            leverage = np.square(own[:-1]).sum(axis=0) + np.square(white).sum(axis=0)
            found.append([np.square(own[-1] - upper[:-1, -1] @ white), leverage])
        losses = np.concatenate(found, axis=1)
        losses[1] += within
        return losses / self.copies


def _removed(losses: Floats, copies: Floats) -> float:
    """The fall in the sum of squares without these rows. That of the first includes its pull on the others."""
    (squares, leverage), first = losses, slice(1)
    return float(copies @ squares + squares[first] @ (leverage[first] / np.maximum(1 - leverage[first], 1e-6)))
