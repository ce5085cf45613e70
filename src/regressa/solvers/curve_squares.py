"""The sum of squares of a nonlinear curve over some rows, and its linear approximation."""

from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

import numpy as np

from regressa.arrays import Floats, Mask
from regressa.formula.curves import Curve
from regressa.linalg.gram import Triangle, triangle_of
from regressa.solvers.marquardt import Bounds, Descent, Local, Size, descend

_CROSS_PRODUCTS_TO = 1e-3  # the share of a column's norm that earlier columns must leave; below it, QR takes over
_DEPENDENT = 1e-9


class Points(NamedTuple):
    inputs: list[Floats]
    y: Floats
    roots: Floats | None  # of the weights

    def take(self, rows: Any) -> "Points":
        return Points([x[rows] for x in self.inputs], self.y[rows], None if self.roots is None else self.roots[rows])

    def weigh(self, values: Floats) -> Floats:
        return values if self.roots is None else values * self.roots


def stacked(curve: Curve, theta: Floats, points: Points, careful: bool) -> Floats:
    """A row for each derivative and a last one of residuals, all weighted."""
    rows = np.empty((len(theta) + 1, len(points.y)))
    *slopes, value = curve.linearised(theta, points.inputs, careful=careful)
    for place, slope in enumerate(slopes):
        rows[place] = slope
    np.subtract(points.y, value, out=rows[-1])
    if points.roots is not None:
        rows *= points.roots
    return rows


class Squares:
    """`total(work)` adds up `work` of every run of rows."""

    def __init__(self, curve: Curve, total: Callable[[Callable[[Points], Any]], Any], size: Size) -> None:
        self.curve, self.total, self.size = curve, total, size
        self._careful = False

    @staticmethod
    def of(curve: Curve, points: Points, rows: float | None = None) -> "Squares":
        y = points.weigh(points.y)
        return Squares(curve, lambda work: work(points), Size(rows or len(y), float(y.dot(y))))

    def linearise(self, theta: Floats) -> Local | None:
        """None where the curve has no value in some row."""
        curve, careful = self.curve, self._careful

        def products(points: Points) -> Floats:
            rows = stacked(curve, theta, points, careful)
            return rows.dot(rows.T)

        gram = self.total(products)
        squares, norms = float(gram[-1, -1]), np.sqrt(gram.diagonal()[:-1])
        if not squares < inf:
            return None
        if not norms.dot(norms) < inf:
            self._careful = True
            return None if careful else self.linearise(theta)
        gram[-1, -1] = 2 * squares + 1  # only the rows above it are wanted, and a perfect fit would leave no pivot
        try:
            upper = np.linalg.cholesky(gram).T
            regular = bool((upper.diagonal()[:-1] > _CROSS_PRODUCTS_TO * norms).all())
        except np.linalg.LinAlgError:
            regular = False
        if not regular:
            found = self.total(lambda points: Triangle(triangle_of(stacked(curve, theta, points, careful).T))).upper
            upper = np.zeros(gram.shape)
            upper[: len(found)] = found
        return Local(theta, squares, upper[:-1, :-1], upper[:-1, -1], norms, regular)

    def descend(self, theta: Floats, bounds: Bounds, limit: int) -> Descent | None:
        if (here := self.linearise(theta)) is None:
            return None
        found = descend(self.linearise, here, bounds, self.size, limit)
        if not found.stalled or self.curve.smooth:
            return found
        # At a kink the derivatives mislead, so the other parameters go on while each in turn is held.
        end = found.end
        for place in np.flatnonzero(~self.curve.linear & (bounds.lower < bounds.upper)).tolist():
            end = descend(self.linearise, end, bounds.holding(place, end.theta[place]), self.size, limit).end
        return Descent(end, True, False, found.iterations)

    def projected(self, theta: Floats, bounds: Bounds, limit: int) -> Floats:
        """Descend in the nonlinear parameters alone, with the linear ones always at their best (Kaufman 1975)."""
        linear = self.curve.linear & np.isinf(bounds.lower) & np.isinf(bounds.upper)
        if linear.all() or not linear.any():
            return theta

        def completed(others: Floats) -> Floats | None:
            whole = np.zeros(len(theta))
            whole[~linear] = others
            if (local := self.linearise(whole)) is None:
                return None
            norms = np.where(local.norms > 0, local.norms, 1.0)[linear]
            whole[linear] = np.linalg.lstsq(local.root[:, linear] / norms, local.target, 1e-12)[0] / norms
            return whole

        def linearise(others: Floats) -> Local | None:
            if (whole := completed(others)) is None or (local := self.linearise(whole)) is None:
                return None
            upper = triangle_of(np.column_stack([local.root[:, linear], local.root[:, ~linear], local.target]))
            root, target = upper[-len(others) :, -len(others) - 1 : -1], upper[-len(others) :, -1]
            return Local(others, local.squares, root, target, np.linalg.norm(root, axis=0), False)

        if (here := linearise(theta[~linear])) is None:
            return theta
        end = descend(linearise, here, Bounds(bounds.lower[~linear], bounds.upper[~linear]), self.size, limit).end
        return theta if (whole := completed(end.theta)) is None else whole

    def unidentified(self, end: Local, start: Floats, bounds: Bounds, dependent: float = _DEPENDENT) -> Mask:
        """The parameters that can change, alone or together, and leave the curve as it is."""
        free = bounds.lower < bounds.upper
        reach = end.norms * np.maximum(abs(end.theta), abs(start) + (start == 0))
        lost = free & ((end.norms == 0) | (~self.curve.linear & (reach <= 1e-13 * self.size.response**0.5)))
        if not (end.regular and dependent == _DEPENDENT) and (rest := free & ~lost).any():
            _, values, right = np.linalg.svd(end.root[:, rest] / end.norms[rest])
            lost[rest] = np.linalg.norm(right[values < dependent], axis=0) > 1e-3
        return lost
