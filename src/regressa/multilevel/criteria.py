"""Minus twice the log-likelihood of a mixed model, with its exact gradient.

The group effects are b = Lu, with u spherical, as in Bates, Maechler, Bolker and Walker (2015). A variance of zero is
then an ordinary point.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.families.base import Family, Terms
from regressa.families.links import Link, derivative
from regressa.families.overdispersed import NegativeBinomial
from regressa.multilevel.elimination import Elimination
from regressa.multilevel.structure import Structure, sandwiched

_MOST_STEPS = 200
_NUDGE = 1e-5


class Sample(NamedTuple):
    """Rows in their structure's order. `x` and `z` have a row for each column, of mean square one."""

    x: Floats
    z: Floats
    y: Floats
    weights: Floats
    offset: Floats


class Fixed(NamedTuple):
    """The fixed effects, at given variances."""

    coefficients: Floats
    information: Floats  # X'V⁻¹X, at dispersion one
    absorbed: Floats  # for each of their columns, the spherical effects that come nearest to it


@dataclass(frozen=True, eq=False)
class Point:
    root: Floats
    others: Floats  # any further parameters that are searched for
    value: float
    effects: Floats  # spherical
    dispersion: float
    elimination: Elimination
    derive: Callable[[], tuple[Floats, Floats]]
    fixed: Callable[[], Fixed]

    @cached_property
    def slope(self) -> tuple[Floats, Floats]:
        """In `root`, and in `others`."""
        return self.derive()


class Criterion(ABC):
    def __init__(self, structure: Structure, sample: Sample) -> None:
        self.structure, self.sample = structure, sample
        self.start = np.empty(0)  # of the other parameters
        self.weight = float(sample.weights.sum())  # the information that all the rows have about a common shift

    @abstractmethod
    def _at(self, root: Floats, others: Floats) -> Point | None: ...

    def at(self, root: Floats, others: Floats) -> Point | None:
        """None where it cannot be computed."""
        try:
            point = self._at(root, others)
        except np.linalg.LinAlgError:
            return None
        return point if point and np.isfinite(point.value) else None

    def curvature(self, point: Point) -> Floats:
        """Roughly, in the other parameters."""
        return np.empty((0, 0))

    def _crossed(self, columns: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """X'WZ and X'WX."""
        s, weighted = self.structure, columns * weights
        crossed = np.array([s.transposed_times(self.sample.z, each) for each in weighted])
        return crossed.reshape(len(columns), s.size), weighted @ columns.T

    def _projected(
        self, columns: Floats, weights: Floats, sums: tuple[Floats, Floats], root: Floats, elimination: Elimination
    ) -> tuple[Floats, Floats]:
        """X'V⁻¹X, and the effects nearest to each column."""
        s, (crossed, squares) = self.structure, sums
        right = s.mapped(root.T, crossed)
        absorbed = elimination.solve(right)
        left = squares - right @ absorbed.T
        if (left.diagonal() < 1e-5 * squares.diagonal()).any():  # the difference has lost too many digits
            residuals = columns - [s.times(self.sample.z, each) for each in s.mapped(root, absorbed)]
            left = (residuals * weights) @ residuals.T + absorbed @ absorbed.T
        return left, absorbed


def _trace_slope(products: Floats, root: Floats, matrices: Floats) -> Floats:
    """Of the sum over cells of tr(L'Z'WZL M), in L."""
    width = len(root)
    mapped = products.reshape(-1, width).dot(root).reshape(products.shape)
    return 2 * mapped.mT.reshape(-1, width).T @ matrices.reshape(-1, width)


class Linear(Criterion):
    """With the fixed effects and the residual variance profiled out. It reads the rows once."""

    def __init__(self, structure: Structure, sample: Sample, rows: float, reml: bool) -> None:
        super().__init__(structure, sample)
        self.reml, self.df = reml, rows - reml * len(sample.x)
        self._columns = np.vstack([sample.x, sample.y - sample.offset])
        self._sums = self._crossed(self._columns, sample.weights)
        self._products = structure.products(sample.z, sample.weights)

    def _at(self, root: Floats, others: Floats) -> Point:
        s, elimination = self.structure, Elimination(self.structure, self._products, root)
        left, absorbed = self._projected(self._columns, self.sample.weights, self._sums, root, elimination)
        lower = np.linalg.cholesky(left)
        whitening, last = np.linalg.inv(lower), lower[-1, -1]
        residual = whitening[-1] * last
        value = elimination.logdet + self.df * (1 + np.log(2 * np.pi * last**2 / self.df))
        value += self.reml * 2 * np.log(lower.diagonal()[:-1]).sum()

        def derive() -> tuple[Floats, Floats]:
            # Both the residual and REML's determinant move as sums of penalised squares of these combinations do.
            combinations = np.vstack([whitening[:-1][: self.reml * len(left)], whitening[-1] * np.sqrt(self.df)])
            effects, slope = combinations @ absorbed, np.zeros(root.shape)
            clear = [
                factor
                for factor, span in enumerate(s.spans)
                if np.linalg.norm(root[span, span], -2) ** 2 * self.weight > 1e-2 * s.levels[factor]
            ]
            if len(clear) < len(s.spans):
                slope = _trace_slope(self._products, root, elimination.inverse + s.within_cells(effects))
                slope -= 2 * s.outer(combinations @ self._sums[0], effects)
            # Dividing by the root is quicker, and keeps the digits where a variance is huge, but fails near zero.
            squares = s.outer(effects, effects)
            for factor in clear:
                span = s.spans[factor]
                expected = (np.eye(s.widths[factor]) - s.blocks(elimination.inverse, factor)).sum(axis=0)
                slope[span, span] = 2 * np.linalg.solve(root[span, span].T, expected - squares[span, span])
            return slope, others

        fixed = Fixed(-residual[:-1], left[:-1, :-1], absorbed[:-1])
        return Point(root, others, value, residual @ absorbed, last**2 / self.df, elimination, derive, lambda: fixed)


class Laplace(Criterion):
    """Laplace's approximation, less the saturated model's. As in lme4, its determinant has the expected information.

    The other parameters are the fixed effects, and then one for a negative binomial's theta if that is not given.
    """

    def __init__(self, structure: Structure, sample: Sample, family: Family, link: Link) -> None:
        super().__init__(structure, sample)
        self._family, self.link = family, link
        self.free = isinstance(family, NegativeBinomial) and family.theta is None
        self.start = np.append(np.zeros(len(sample.x)), [1.0] * self.free)
        self._typical = float(np.average(sample.y, weights=sample.weights))
        self._effects = np.zeros(structure.size)
        self.weight = float(self._terms(self.family(self.start), sample.offset, False)[2].sum())

    def family(self, others: Floats) -> Family:
        """Theta's parameter is zero at the Poisson limit, and a logarithm far from it."""
        if not self.free:
            return self._family
        return NegativeBinomial(float(self._typical / np.sinh(np.clip(others[-1], -30, 30)) ** 2))

    def _terms(self, family: Family, eta: Floats, observed: bool) -> tuple[Floats, Floats, Floats]:
        found: Terms = family.terms(self.link, self.sample.y, eta, "observed" if observed else "expected")
        assert found.curvature is not None
        weights = self.sample.weights
        return found.deviance * weights, found.score * weights, found.curvature * weights

    def _saturated(self, family: Family) -> Floats:
        return -2 * self.sample.weights * family.saturated_loglik(self.sample.y, 1.0)

    def _mode(
        self, family: Family, known: Floats, root: Floats
    ) -> tuple[Floats, Floats, tuple[Floats, Floats, Floats], Floats, Elimination] | None:
        """Newton's method for the effects, from the last that were found."""
        s, z = self.structure, self.sample.z

        def tried(effects: Floats) -> tuple[float, Floats, tuple[Floats, Floats, Floats]]:
            eta = known + s.times(z, s.mapped(root, effects))
            terms = self._terms(family, eta, True)
            return float(terms[0].sum() + effects @ effects), eta, terms

        effects, before = np.empty(s.size), np.inf
        for factor, span in enumerate(s.spans):
            own = s.by_level(self._effects, factor) @ np.linalg.pinv(root[span, span], 1e-6).T
            effects[s.ranges[factor]] = own.ravel()
        if not effects @ effects < 100 * s.size:
            effects[:] = 0
        value, eta, terms = tried(effects)
        for _ in range(_MOST_STEPS if np.isfinite(value) else 0):
            products = s.products(z, np.maximum(terms[2], 0) if self.link.name == "cauchit" else terms[2])
            elimination = Elimination(s, products, root)
            step = elimination.solve(s.mapped(root.T, s.transposed_times(z, terms[1]))[None] - effects)[0]
            size = abs(step).max()
            if size < 1e-10 or before <= size < 1e-6:
                self._effects = s.mapped(root, effects)
                return effects, eta, terms, products, elimination
            before = size
            for _ in range(60):
                if (trial := tried(effects + step))[0] <= value + 1e-9 * (1 + value):
                    break
                step /= 2
            else:
                break
            effects, (value, eta, terms) = effects + step, trial
        return None

    def _at(self, root: Floats, others: Floats) -> Point | None:
        s, (x, z, _, _, offset), family = self.structure, self.sample, self.family(others)
        if not (found := self._mode(family, offset + others[: len(x)] @ x, root)):
            return None
        effects, eta, (deviance, score, observed), products, newton = found
        canonical, weights, elimination = self.link.name == family.canonical_link, observed, newton
        if not canonical:
            weights = self._terms(family, eta, False)[2]
            elimination = Elimination(s, products := s.products(z, weights), root)
        value = deviance.sum() + effects @ effects + elimination.logdet
        value += self._saturated(family).sum() if self.free else 0.0

        def derive() -> tuple[Floats, Floats]:
            # The determinant also moves through the weights, and so through the mode: one solve accounts for that.
            leverage = s.quadratic(z, sandwiched(root, elimination.inverse))
            if canonical:
                rise = weights * self.link.bend(eta, self.link.inverse(eta))
            else:
                rise = derivative(lambda at: self._terms(family, at, False)[2], eta, np.array(_NUDGE))
            pull = rise * leverage
            adjoint = newton.solve(s.mapped(root.T, s.transposed_times(z, pull))[None])[0]
            moved = s.times(z, s.mapped(root, adjoint))
            pull -= 2 * score + observed * moved
            slope = _trace_slope(products, root, elimination.inverse)
            slope += s.outer(s.transposed_times(z, pull), effects) + s.outer(s.transposed_times(z, score), adjoint)

            def with_theta(last: Floats) -> Floats:
                deviance, score, weights = self._terms(nearby := self.family(last), eta, False)
                return np.array([(deviance + self._saturated(nearby) + leverage * weights + moved * score).sum()])

            own = derivative(with_theta, others[-1:], np.array(10 * _NUDGE)) if self.free else np.empty(0)
            return slope, np.append(x @ pull, own)

        def fixed() -> Fixed:
            return Fixed(others[: len(x)], *self._projected(x, weights, self._crossed(x, weights), root, elimination))

        return Point(root, others, float(value), effects, 1.0, elimination, derive, fixed)

    def curvature(self, point: Point) -> Floats:
        size = len(self.sample.x)
        result = np.zeros((len(point.others),) * 2)
        result[:size, :size] = 2 * point.fixed().information
        if self.free:
            result[-1, -1] = (
                4 * self.sample.weights.sum() * np.tanh(point.others[-1]) ** 2 + abs(point.slope[1][-1]) + 1
            )
        return result
