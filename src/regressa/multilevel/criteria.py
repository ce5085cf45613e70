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
from regressa.multilevel.elimination import Elimination
from regressa.multilevel.structure import Structure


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


def trace_slope(products: Floats, root: Floats, matrices: Floats) -> Floats:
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
                slope = trace_slope(self._products, root, elimination.inverse + s.within_cells(effects))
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
