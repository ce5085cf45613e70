"""The search for the variances: rescaling steps from afar, then BFGS, then a check by the Hessian."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from regressa import progress
from regressa.arrays import Floats
from regressa.errors import ConvergenceError
from regressa.kernels.climbing import Summit, climb
from regressa.multilevel.criteria import Criterion, Point
from regressa.multilevel.laplace import Laplace

_TOLERANCE = 1e-7
_STEP = 1e-4
_MOST_DIFFERENCED = 100  # fixed effects, each of which costs the Hessian an evaluation
_LARGEST = 1e13  # a ratio of variances, beyond which the smaller is rounding


class Term(NamedTuple):
    """Effects that may be correlated."""

    factor: int
    span: slice  # among a cell's effects


class Chart:
    """Coordinates about a point: lower triangles along each covariance's own axes, the longest first.

    A plain Cholesky factor would stall where an early variance vanishes. Zero is no bound, since signs do not matter.
    """

    def __init__(self, search: "Search", point: Point) -> None:
        self.search, self.others, width = search, point.others, len(point.root)
        self.axes, self.turn, free = np.zeros((3, width, width))
        self.sizes = np.empty(width)
        for _, span in search.terms:
            self.axes[span, span], self.sizes[span], self.turn[span, span] = np.linalg.svd(point.root[span, span])
            free[span, span] = 1
        self.sizes[self.sizes < 1e-12 * search.noise] = 0
        self.free, self.units = np.nonzero(np.tril(free)), np.hypot(self.sizes, search.noise)
        self.variances = len(self.free[0])
        self.size = self.variances + len(self.others)

    def at(self, place: Floats) -> Point | None:
        lower = np.diag(self.sizes)
        lower[self.free] += self.units[self.free[0]] * place[: self.variances]
        lower[abs(lower) < 1e-13 * self.units[:, None]] = 0
        return self.search.at(self.axes @ lower @ self.turn, self.others + place[self.variances :])

    def slope(self, point: Point) -> Floats:
        root, others = point.slope
        return np.append((self.units[:, None] * (self.axes.T @ root @ self.turn.T))[self.free], others)

    def guess(self, point: Point) -> Floats:
        """A curvature from the expected information, as if levels were independent."""
        s, (i, j), slope = self.search.criterion.structure, self.free, self.slope(point)
        shared = np.zeros(self.axes.shape)
        for factor, span in enumerate(s.spans):
            turn, blocks = self.turn[span, span], s.blocks(point.elimination.inverse, factor)
            learnt = 1 - np.einsum("lij,ij->li", turn @ blocks, turn)
            shared[span, span] = learnt.T @ learnt
        relative = self.units / np.maximum(self.sizes, 1e-6 * self.units)
        result = np.zeros((self.size, self.size))
        own = (2 + 2 * (i == j)) * shared[i, j] * relative[i] ** 2 + (abs(slope[: len(i)][i == j]) * relative)[i]
        result[: len(i), : len(i)] = np.diag(np.maximum(own, 1e-2))
        result[len(i) :, len(i) :] = self.search.criterion.curvature(point)
        return result


class Optimum(NamedTuple):
    point: Point
    hessian: Floats  # in the variances' coordinates, then the other parameters
    variances: int  # how many of those there are
    changes: list[Floats]  # in a linear model, the derivatives of the fixed effects' covariance in those
    evaluations: int


class Search:
    def __init__(self, criterion: Criterion, terms: Sequence[Term]) -> None:
        self.criterion, self.terms = criterion, terms
        self.noise = self._noise(criterion.weight)
        self.evaluations = 0
        self._ticks: Iterator[int] = count(1)

    def _noise(self, weight: float) -> Floats:
        """The error of a typical level's mean."""
        s = self.criterion.structure
        return np.sqrt(np.repeat(s.levels, s.widths) / weight)

    def _settled(self, point: Point) -> Point:
        """The smaller that theta has become, the less large counts tell of their group."""
        if isinstance(self.criterion, Laplace) and self.criterion.free:
            self.noise = self._noise(self.criterion.weight_at(point.others))
        return point

    def at(self, root: Floats, others: Floats) -> Point | None:
        self.evaluations = next(self._ticks)
        return self.criterion.at(root, others)

    def run(self) -> Optimum:
        ticks: Any = progress.track(count(1), None, "likelihoods")
        with closing(ticks) as self._ticks:
            start = self.at(np.eye(len(self.noise)), self.criterion.start)
            if start is None:
                raise ConvergenceError("The likelihood cannot be computed. Check the response and offset for outliers.")
            point = self._settled(self._approach(start))
            chart = Chart(self, point)
            curvature = chart.guess(point)
            for _ in range(20):
                point = self._snapped(self._settled(self._descend(chart, point, curvature)))
                chart = Chart(self, point)
                hessian, changes = self._hessian(chart, point)
                values, vectors = np.linalg.eigh(hessian)
                curvature = (vectors * np.maximum(abs(values), 1e-6)) @ vectors.T
                slope = chart.slope(point)
                step = -np.linalg.solve(curvature, slope)
                ways = [step / max(abs(step).max(), 1)] * bool(-step @ slope > 10 * _TOLERANCE)
                ways += [vectors[:, 0] * (-1 if vectors[:, 0] @ slope > 0 else 1)] * bool(values[0] < -1e-3)
                trials = (chart.at(way * length) for way in ways for length in (1, 0.25, 0.05, 0.01))
                better = next((each for each in trials if each and each.value < point.value - _TOLERANCE), None)
                if better is None:
                    return Optimum(point, hessian, chart.variances, changes, self.evaluations)
                point, chart = better, Chart(self, better)
                curvature = chart.guess(point)
        raise ConvergenceError("The search for the variances did not converge. Use fewer random terms.")

    def _approach(self, point: Point) -> Point:
        """Scale each covariance until its effects are as large as it expects, which crosses magnitudes in a step."""
        for _ in range(40):
            step = -np.linalg.solve(self.criterion.curvature(point), point.slope[1])
            step /= abs(step).max(initial=1)
            # The whole ratio is Fellner and Schall's step. Its root is slower, but in a linear model never overshoots.
            for share in (1.0, 0.5):
                scaling = np.zeros(point.root.shape)
                for _, span in self.terms:
                    scaling[span, span] = _power(self._ratio(point, span), share, 0.2, 100)
                trial = self.at(point.root @ scaling, point.others + share * step)
                if trial and trial.value < point.value:
                    break
            else:
                break
            point, gain = self._bounded(trial), point.value - trial.value
            if gain < 1 or max(abs(scaling - np.eye(len(scaling))).max(), abs(step).max(initial=0)) < 0.25:
                break
        return point

    def _ratio(self, point: Point, span: slice) -> Floats:
        """The T for which T E T is the sum of squares of a term's spherical effects, where E is what is expected."""
        seen = self.criterion.structure.outer(point.effects, point.effects)[span, span] / point.dispersion
        gap = point.root[span, span].T @ point.slope[0][span, span]
        half = _power((gap + gap.T) / 4 + seen, 0.5, 1e-12)
        undo = np.linalg.inv(half)
        return undo @ _power(half @ seen @ half, 0.5) @ undo

    def _bounded(self, point: Point) -> Point:
        if (np.square(point.root).sum(axis=1) > _LARGEST * self.noise**2).any():
            raise ConvergenceError(
                "The terms and groups fit the response all but exactly, so the likelihood has no maximum. If the "
                "response does not vary within groups, fit one row for each group with lm or glm."
            )
        return point

    def _descend(self, chart: Chart, start: Point, curvature: Floats) -> Point:
        best = start

        def objective(place: Floats) -> tuple[float, Callable[[], Floats]]:
            nonlocal best
            if (point := chart.at(place) if place.any() else start) is None:
                return -best.value - 1e3, lambda: place
            best = self._bounded(point) if point.value < best.value else best
            return -point.value, lambda: -chart.slope(point)

        far = np.full(chart.size, np.inf)
        climb(objective, Summit(np.zeros(chart.size), curvature), (-far, far), _TOLERANCE)
        return best

    def _snapped(self, point: Point) -> Point:
        """With exactly zero for each variance that does as well there."""
        chart = Chart(self, point)
        diagonal, place = np.flatnonzero(chart.free[0] == chart.free[1]), np.zeros(chart.size)
        zeros = list(zip(diagonal.tolist(), chart.sizes / chart.units, strict=True))
        if isinstance(self.criterion, Laplace) and self.criterion.free:
            zeros.append((-1, point.others[-1]))
        for index, distance in zeros:
            if 0 < abs(distance) < 0.05:
                place[index] = -distance
                if (trial := chart.at(place)) and trial.value < point.value + _TOLERANCE:
                    point = trial
                else:
                    place[index] = 0
        return point

    def _hessian(self, chart: Chart, point: Point) -> tuple[Floats, list[Floats]]:
        """By differences of the gradient."""
        first, fixed = chart.variances, len(self.criterion.sample.x)
        linear, slope, changes = not isinstance(self.criterion, Laplace), chart.slope(point), []
        hessian, known = np.zeros((chart.size, chart.size)), np.ones(chart.size, bool)
        if not linear and fixed > _MOST_DIFFERENCED:
            known[first : first + fixed] = False
            hessian[first:, first:] = self.criterion.curvature(point)
        for index in np.flatnonzero(known):
            if (near := chart.at(_STEP * (np.arange(chart.size) == index))) is None:
                raise ConvergenceError("The likelihood cannot be computed beside its optimum. Use fewer random terms.")
            hessian[index] = (chart.slope(near) - slope) / _STEP
            if linear:
                there, here = (np.linalg.inv(each.fixed().information) * each.dispersion for each in (near, point))
                changes.append((there - here) / _STEP)
        hessian[np.ix_(~known, known)] = hessian[np.ix_(known, ~known)].T
        return (hessian + hessian.T) / 2, changes


def _power(matrix: Floats, exponent: float, least: float = 0.0, most: float = np.inf) -> Floats:
    """Of a symmetric matrix, with its eigenvalues kept in a range."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.clip(values, least, most) ** exponent) @ vectors.T
