"""The minimum of a convex quadratic plus an elastic net penalty."""

from math import frexp, ldexp
from typing import NamedTuple

import numpy as np

from regressa.arrays import Array, Floats, Integers
from regressa.errors import ConvergenceError
from regressa.linalg.arrow import Arrow

FEW_COLUMNS = 64  # up to here exact solves cost less than loading a compiled kernel
_CYCLES = 900
_JITTER = 1e-11  # lets dependent columns be solved for; it damps a step, and does not move the optimum


class Penalty(NamedTuple):
    """The sum of l1 |b| + l2 b² / 2."""

    l1: Floats
    l2: Floats

    def at(self, x: Floats) -> float:
        return float(self.l1.dot(abs(x)) + 0.5 * (self.l2 * x).dot(x))

    def of(self, columns: Integers | slice) -> "Penalty":
        return Penalty(self.l1[columns], self.l2[columns])


class Quadratic:
    """A Gram matrix, with the slopes at `origin`."""

    def __init__(self, gram: Floats, slopes: Floats, origin: Floats) -> None:
        self.gram, self.slopes, self.origin = gram, slopes, origin

    def minimum(self, penalty: Penalty, start: Floats, tolerance: float, exactly: bool) -> Floats:
        """Until a cycle over the coefficients gains less than the tolerance; or from there on to the exact minimum."""
        if self._descends(start):
            found, settled = self._descend(penalty, start, tolerance)
            if settled and not exactly:
                return found
            start = found if np.isfinite(found).all() else start
        return self._pivot(penalty, start)

    def _descends(self, start: Floats) -> bool:
        return len(start) > FEW_COLUMNS

    def _descend(self, penalty: Penalty, start: Floats, tolerance: float) -> tuple[Floats, bool]:
        from regressa.design.kernels.penalised import descend

        found, problem = start.copy(), np.array([self.origin, self.slopes, *penalty])
        matrix = self.gram, np.arange(len(start)), np.empty(0), False, 0.0
        return found, descend(*matrix, problem, found, np.empty(len(start)), tolerance, _CYCLES)[0]

    def _times(self, move: Floats) -> Floats:
        return move.dot(self.gram)

    def _solve(self, active: Integers, l2: Floats, right: Floats) -> Floats:
        return _solved(self.gram[active][:, active], l2, right)

    def _pivot(self, penalty: Penalty, start: Floats) -> Floats:
        """An active set method: solve with the signs held, and stop where the first coefficient reaches zero."""
        x, settled, kinked = start.copy(), False, penalty.l1 > 0
        for _ in range(100 + 20 * len(x)):
            slope = self.slopes - self._times(x - self.origin) - penalty.l2 * x
            entering = (x == 0) & (abs(slope) > penalty.l1 * (1 + 1e-9))
            while True:
                if settled and not entering.any():
                    return x
                active = (entering | (x != 0)).nonzero()[0]
                signs = np.sign(np.where(entering, slope, x)[active])
                step = self._solve(active, penalty.l2[active], slope[active] - penalty.l1[active] * signs)
                back = (step * signs < 0) & kinked[active]
                if not (wrong := back & entering[active]).any():
                    break
                entering[active[wrong]] = False
            room = np.where(back, -x[active] / step, np.inf)
            length = room.min(initial=1.0)
            x[active] = np.where(room <= length, 0.0, x[active] + length * step)
            settled = length == 1
        raise ConvergenceError("The penalised fit did not settle on its columns. Try a larger penalty or l1_ratio=0.9.")


class Profiled:
    """An arrow matrix once its `first` column, if that is an intercept, is eliminated."""

    def __init__(self, arrow: Arrow, first: int) -> None:
        self.arrow, self.first, (root, signs) = arrow, first, arrow.signed_root()
        self.taken = arrow.packed[first:, :first] / np.sqrt(arrow.packed[:first, :first].sum())
        self.root, self.signs = np.hstack([root[first:], self.taken]), np.append(signs, [-1.0] * first)


class Arrowed(Quadratic):
    """Beside a factor of many levels, a coordinate's step costs only as much as there are other columns."""

    def __init__(self, matrix: Profiled, slopes: Floats, origin: Floats) -> None:
        self.matrix, self.slopes, self.origin = matrix, slopes, origin

    def _descend(self, penalty: Penalty, start: Floats, tolerance: float) -> tuple[Floats, bool]:
        from regressa.design.kernels.penalised import descend

        own, found = self.matrix, start.copy()
        diagonal = own.arrow.packed[own.first :, -1]  # it acts as a ridge about the origin
        problem = np.array([self.origin, self.slopes + diagonal * self.origin, penalty.l1, penalty.l2 + diagonal])
        matrix = own.root, np.arange(len(start)), own.signs, False, 0.0
        return found, descend(*matrix, problem, found, np.empty(len(start)), tolerance, _CYCLES)[0]

    def _times(self, move: Floats) -> Floats:
        own = self.matrix
        return own.arrow.dot(np.append(np.zeros(own.first), move))[own.first :] - own.taken @ (move @ own.taken)

    def _solve(self, active: Integers, l2: Floats, right: Floats) -> Floats:
        arrow, first = self.matrix.arrow, self.matrix.first
        ridge, zero = _ridge(arrow.diagonal()[active + first], l2), np.zeros(first)
        return arrow.solve(np.r_[:first, active + first], np.r_[zero, ridge], np.r_[zero, right])[first:]


class Factored(Quadratic):
    """The Gram matrix of some columns, with a row of `x` for each, which is not multiplied out.

    `rough` is the same or a copy in single precision, for the compiled descent. It is None where data is too small to
    repay loading that. `lift` is the slope of any intercept, which is eliminated. A minimum leaves the columns'
    `means`, and the step's squared `length`.
    """

    def __init__(
        self,
        x: Floats,
        rough: Array | None,
        columns: Integers,
        weights: Floats,
        slopes: Floats,
        origin: Floats,
        lift: float | None,
    ) -> None:
        self.x, self.rough, self.columns, self.weights = x, rough, columns, weights
        self.centred, self.lift = lift is not None, lift or 0.0
        self.slopes, self.origin, self.total = slopes, origin, weights.sum()
        self.means, self.length = np.zeros(len(columns)), 0.0

    def _descends(self, start: Floats) -> bool:
        return self.rough is not None or super()._descends(start)

    def _pivot(self, penalty: Penalty, start: Floats) -> Floats:
        self._rows = self.x[self.columns]
        self.means = self._rows.dot(self.weights) * (self.centred / self.total)
        self._rows -= self.means[:, None]
        self._rows *= np.sqrt(self.weights)
        self.slopes = self.slopes - self.lift * self.means
        found = super()._pivot(penalty, start)
        change = (found - self.origin).dot(self._rows)
        self.length = float(change.dot(change))
        return found

    def _descend(self, penalty: Penalty, start: Floats, tolerance: float) -> tuple[Floats, bool]:
        from regressa.design.kernels.penalised import descend, descend_single

        # In these units, whatever the response's, the numbers are within the range of single precision.
        unit, rows = ldexp(1.0, frexp(tolerance / self.total)[1] // 2), self.x if self.rough is None else self.rough
        problem = np.array([self.origin, self.slopes, *penalty])
        problem[1:] /= self.total
        problem[:3] /= unit
        matrix = (
            rows,
            self.columns,
            padded_like(rows, self.weights / self.total),
            self.centred,
            self.lift / self.total / unit,
        )
        found, area = start / unit, self.total * unit * unit
        kernel = descend if rows is self.x else descend_single
        settled, length = kernel(*matrix, problem, found, self.means, tolerance / area, _CYCLES)
        self.length = length * area
        return found * unit, settled

    def _times(self, move: Floats) -> Floats:
        return self._rows.dot(move.dot(self._rows))

    def _solve(self, active: Integers, l2: Floats, right: Floats) -> Floats:
        rows = self._rows[active]
        if len(rows) > rows.shape[1] and l2.all():  # Woodbury's identity, for the smaller system
            ridge = _ridge(np.einsum("ij,ij->i", rows, rows), l2)
            scaled = rows / ridge[:, None]
            inner = rows.T.dot(scaled) + np.eye(rows.shape[1])
            return right / ridge - scaled.dot(np.linalg.solve(inner, right.dot(scaled)))
        return _solved(rows.dot(rows.T), l2, right)


def padded_like(rows: Array, values: Floats) -> Array:
    """In the type of the rows, and with zeros up to their length."""
    result = np.zeros(rows.shape[1], rows.dtype)
    result[: len(values)] = values
    return result


def _ridge(bend: Floats, l2: Floats) -> Floats:
    return l2 + _JITTER * bend.clip(0) + 1e-300


def _solved(square: Floats, l2: Floats, right: Floats) -> Floats:
    """This overwrites the square."""
    square.flat[:: len(square) + 1] += _ridge(square.diagonal(), l2)
    return np.asarray(np.linalg.solve(square, right), float)
