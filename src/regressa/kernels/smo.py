"""Sequential minimal optimisation for support vector regression with a kernel.

A round takes the rows that most violate the optimality conditions, moves pairs of them on their own kernel matrix, and
brings the other rows' residuals up to date on threads. Shrinking is a recursion: the rows that could still move become
a smaller problem. A problem that fits in the cache keeps its whole matrix, and hands parts of it down. Where this is
slow, it takes turns with the methods in `leaps`.
"""

from collections.abc import Iterator
from itertools import takewhile
from math import isqrt

import numpy as np

from regressa import progress, resources
from regressa.arrays import Array, Floats, Integers, aligned_zeros
from regressa.errors import ConvergenceError
from regressa.kernels.leaps import Matrix, low_rank, newton_steps, through_factor
from regressa.kernels.support import PANEL, Problem, SupportKernel, in_panels, intercept, loops, margins

_WORKING = 1024
_CACHED = 2**25  # entries, of a cache or a factor
_SHRUNK = 0.7
_DEEPER = 50  # how far a smaller problem narrows the gap before the other rows are looked at again
_EXACT = 1e-10
_SPARE = 5e7  # nanoseconds that any fit may spend on going beyond its tolerance
_NOISIEST = 0.01
_PATIENCE = 6  # turns in which the gap must halve, once Newton's method has failed
_SWAMPED = "Rounding errors keep the fit from its optimum. Use a smaller cost, gamma or degree, or a larger tolerance."
_CREEPING = "The solver is too far from the optimum to reach it. Use a smaller cost, gamma or degree, or rg.rbf."


def memory_for(rows: int, width: int) -> float:
    """The rows at every depth of shrinking, with the caches or a factor and its copies."""
    return 64.0 * rows * (width + 10) + 48 * min(rows**2, _room())


def _room() -> int:
    return min(max(resources.current().memory // 128, _WORKING**2), _CACHED)


def solve_smo(problem: Problem, kernel: SupportKernel, tolerance: float) -> tuple[Floats, float, float]:
    """The dual coefficients, the intercept, and the gap that is left in the optimality conditions."""
    x, y, cost, epsilon, _ = problem
    whole = _Whole(_Run(kernel, epsilon), x, cost, np.zeros(len(y)), y.copy(), None)
    whole.run.show(whole.solved(tolerance), tolerance)
    # Most fits reach the exact optimum for little more, and then rounding in the data cannot change the answer.
    reached, whole.run.allowed = (whole.dual.copy(), whole.residual.copy()), 1.1 * whole.run.spent + _SPARE
    whole.run.show(whole.solved(min(tolerance, _EXACT)), tolerance)
    if whole.gap() > tolerance:
        whole.dual, whole.residual = reached
    return whole.dual, intercept(whole.residual, whole.dual, cost, epsilon), max(whole.gap(), 0.0)


class _Run:
    """What the problems at all depths share. Effort is counted in rough nanoseconds."""

    def __init__(self, kernel: SupportKernel, epsilon: float) -> None:
        self.kernel, self.epsilon = kernel, epsilon
        self.spent, self.noise = 0.0, 0.0
        self.allowed = self.until = np.inf  # the effort at which all work ends, and at which a turn does

    def show(self, rounds: Iterator[float], tolerance: float) -> None:
        for gap in rounds:
            stage = takewhile((gap / 2).__lt__, rounds)
            for _ in progress.track(stage, None, f"gap {gap:.2g}, to reach {tolerance:g}; round"):
                pass


class _Part:
    """Some rows, with the others' coefficients held. Residuals are without the intercept."""

    def __init__(self, run: _Run, x: Floats, cost: Floats, dual: Floats, residual: Floats, cache: Floats | None):
        self.run, self.x, self.cost, self.dual, self.residual, self.cache = run, x, cost, dual, residual, cache
        self.panels, self.sizes = in_panels(x), np.sqrt(run.kernel.bounds(x))
        self.entry = run.kernel.effort(x.shape[1])

    def ends(self) -> tuple[Floats, Floats]:
        rise, fall = margins(self.dual, self.cost, self.run.epsilon)
        return self.residual + rise, self.residual + fall

    def gap(self) -> float:
        return _gap(self.dual, self.residual, self.cost, self.run.epsilon)

    def rounds(self, tolerance: float) -> Iterator[float]:
        """Works until the gap is within the tolerance or the turn is over, and gives the gap before each round."""
        run, count, began, last = self.run, len(self.dual), self.run.spent, np.empty(0, np.intp)
        while run.spent < run.until:
            least, most = self.ends()
            top, bottom = least.max(), most.min()
            if (gap := float(top - bottom)) <= (goal := max(tolerance, self._noise())):
                return
            yield gap
            open_ = np.flatnonzero((least > bottom) | (most < top))
            if count > 4 * PANEL and len(open_) < _SHRUNK * count:
                part = self._part(open_)
                yield from part.rounds(max(goal, gap / _DEEPER))
                self._take(open_, part.dual, part.residual)
                del part
            elif self.cache is not None or count <= _WORKING or self._worth_caching(run.spent - began):
                if self.cache is None:
                    self.cache = self._matrix(self.panels, self.x)
                self.dual, self.residual = self._steps(self.cache, slice(None), goal, max(count, 2**22 // count))
            else:
                last = _working_set(least - bottom, top - most, last)
                matrix = self._matrix(in_panels(x := self.x[last]), x)
                self._take(last, *self._steps(matrix, last, max(goal, gap / 10), 8 * len(last)))

    def _noise(self) -> float:
        """The rounding error of a residual, below which no gap can be told from zero."""
        run = self.run
        run.noise = max(run.noise, 4e-16 * self.sizes.max() * np.linalg.norm(self.dual * self.sizes), 1e-13)
        if not (run.noise < _NOISIEST and np.isfinite(self.residual).all()):
            raise ConvergenceError(_SWAMPED)
        return run.noise

    def _worth_caching(self, spent: float) -> bool:
        """Cheap entries are computed sooner than read from main memory, so only a small matrix of them pays."""
        size = len(self.dual) ** 2
        return size <= _room() and (self.entry > 2 or (size <= 4 * _WORKING**2 and spent > size * self.entry))

    def _matrix(self, panels: Floats, centres: Floats) -> Floats:
        self.run.spent += len(panels) * PANEL * len(centres) * self.entry
        return self.run.kernel.matrix(panels, centres)

    def _part(self, rows: Integers) -> "_Part":
        cache = None
        if self.cache is not None and self.entry > 2:  # otherwise to compute an entry is quicker than to pick it
            cache = aligned_zeros((len(rows), -(-len(rows) // PANEL) * PANEL))
            for out, row in zip(cache, rows, strict=True):
                self.cache[row].take(rows, out=out[: len(rows)], mode="clip")
        return _Part(self.run, self.x[rows], self.cost[rows], self.dual[rows], self.residual[rows], cache)

    def _steps(self, matrix: Floats, rows: slice | Integers, goal: float, most: int) -> tuple[Floats, Floats]:
        dual, cost, epsilon = self.dual[rows], self.cost[rows], self.run.epsilon
        state, count = aligned_zeros((7, matrix.shape[1])), len(dual)
        state[2], state[3], state[6] = -np.inf, np.inf, np.arange(matrix.shape[1])
        state[:6, :count] = dual, self.residual[rows], *margins(dual, cost, epsilon), cost, matrix.diagonal()
        self.run.spent += 1e5 + loops().steps(matrix, state, epsilon, goal, most) * (40 + 0.8 * count)
        return state[0, :count], state[1, :count]

    def _take(self, rows: Array, dual: Floats, residual: Floats | None) -> None:
        """New coefficients for some rows, with those rows' residuals if they are known."""
        moved = np.flatnonzero(change := dual - self.dual[rows])
        self.residual -= self._sums(rows[moved], change[moved])
        self.dual[rows] = dual
        if residual is not None:
            self.residual[rows] = residual

    def _sums(self, rows: Array, dual: Floats) -> Floats:
        count = len(self.dual)
        if self.cache is not None and len(rows) * self.entry > count / 3:
            self.run.spent += count**2 / 3
            return (np.bincount(rows, dual, count) @ self.cache)[:count]
        self.run.spent += count * (len(rows) * self.entry + 20)
        return self.run.kernel.sums(self.panels, self.x[rows], dual)[:count]


class _Whole(_Part):
    """At a large cost, pairs creep along the directions in which the matrix is nearly singular. Leaps do not."""

    def solved(self, tolerance: float) -> Iterator[float]:
        """As `rounds`, in turns with leaps. Those can be dear, so a narrow gap gives them shorter turns."""
        run, count, failed, gaps = self.run, len(self.dual), False, list[float]()
        turn, newton, factored = 3e7 + 4 * count**2 * self.entry, None, False
        while run.spent < run.allowed:
            run.until = min(run.spent + turn, run.allowed)
            yield from self.rounds(tolerance)
            if (gap := self.gap()) <= max(tolerance, self._noise()):
                return
            gaps.append(gap)
            if failed and min(gaps[-_PATIENCE:]) > min(gaps[:-_PATIENCE], default=np.inf) / 2 and run.allowed == np.inf:
                raise ConvergenceError(_CREEPING)
            effort, turn = min(turn * min(max(3 * gap, 0.25), 8), run.allowed - run.spent), 1.5 * turn
            if effort <= 0 or run.kernel.coef0 < 0:  # with a negative constant, the matrix may have no factor
                failed = True
            elif not factored and (factored := self._by_factor(min(effort, 2 * turn))):
                newton = None
            else:
                run.until, newton = run.spent + effort, newton or self._by_newton(gap)
                while run.spent < run.until and (gap := next(newton, -np.inf)) > max(tolerance, self._noise()):
                    yield gap
                if gap == -np.inf:
                    newton, failed = None, True

    def _by_factor(self, effort: float) -> bool:
        count = len(self.dual)
        most = min(int(np.sqrt(2 * effort / count)), _room() // count, count // 3)
        factor = low_rank(self._entries(), self.cost, most)
        if factor is not None:
            self._offer(through_factor(self._entries(), factor, self._problem(), self.dual))
        return factor is not None

    def _by_newton(self, gap: float) -> Iterator[float]:
        for dual in newton_steps(self._entries(), self._problem(), self.dual.copy(), gap, isqrt(_room())):
            if dual is not None:
                self._offer(dual)
            yield self.gap()

    def _offer(self, dual: Floats) -> None:
        """Taken if they narrow the gap or raise the dual objective."""
        change, epsilon = dual - self.dual, self.run.epsilon
        residual = self.residual - self._times(change)
        gain = change @ (self.residual + residual) / 2 - epsilon * (abs(dual) - abs(self.dual)).sum()
        if gain > 0 or _gap(dual, residual, self.cost, epsilon) < self.gap():
            self.dual, self.residual = dual.copy(), residual

    def _problem(self) -> Problem:
        level = intercept(self.residual, self.dual, self.cost, self.run.epsilon)
        return Problem(self.x, self.residual - level, self.cost, self.run.epsilon)

    def _times(self, change: Floats) -> Floats:
        return self._sums(moved := np.flatnonzero(change), change[moved])

    def _entries(self) -> Matrix:
        def block(rows: Integers) -> Floats:
            self.run.spent += 5e5 + len(rows) ** 3 / 200 + 4 * len(rows) ** 2
            return self._matrix(in_panels(x := self.x[rows]), x)[:, : len(rows)]

        def column(row: int) -> Floats:
            return self._matrix(self.panels, self.x[row : row + 1])[0, : len(self.x)]

        return Matrix(self.sizes**2, block, column, self._times)


def _gap(dual: Floats, residual: Floats, cost: Floats, epsilon: float) -> float:
    rise, fall = margins(dual, cost, epsilon)
    return float((residual + rise).max() - (residual + fall).min())


def _working_set(up: Floats, down: Floats, last: Integers) -> Integers:
    """The rows that most want to rise and to fall, and some of the last set, against zigzagging between two sets."""
    each = _WORKING * 3 // 8
    chosen = np.union1d(np.argpartition(-up, each)[:each], np.argpartition(-down, each)[:each])
    again = np.setdiff1d(last, chosen, assume_unique=True)
    keen = np.minimum(up[again], down[again])
    return np.concatenate([chosen, again[np.argsort(-keen, kind="stable")[: _WORKING - len(chosen)]]])
