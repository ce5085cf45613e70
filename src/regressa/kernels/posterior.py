"""A Gaussian process given its rows: exactly, or through inducing points."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.kernels.covariances import Covariance
from regressa.kernels.distances import kernel_sums, over_rows, spans
from regressa.kernels.evidence import JITTER, Evidence, Observed, root_of
from regressa.kernels.neighbours import distinct_rows
from regressa.linalg.triangular import invert_root, lower_times
from regressa.sweep import add_up


class Sums(NamedTuple):
    """All that is kept of rows that were seen through inducing points, in coordinates whose prior is standard normal.

    What the points miss of a row's variance is added to its noise (FITC; Snelson and Ghahramani 2006).
    """

    information: Floats
    score: Floats
    misfit: float  # -2 times the log-likelihood, were the function zero
    missed: float  # the variance that the points miss, over the noise's, summed over the observations

    @staticmethod
    def of(covariance: Covariance, points: Floats, root: Floats, rows: Observed) -> "Sums":
        def work(block: slice) -> Sums:
            x, y, weights, counts = rows.take(block)
            white = lower_times(root, covariance(points, x))
            missed = np.maximum(covariance.diagonal(x) - np.einsum("ij,ij->j", white, white), 0)
            variance = covariance.noise / weights + missed
            scale = np.sqrt(counts / variance)
            white *= scale
            misfit = counts @ (y * y / variance + np.log(2 * np.pi * variance))
            return Sums(white @ white.T, white @ (y * scale), float(misfit), float(counts @ missed / covariance.noise))

        return add_up(map(work, spans(len(rows.y), 2048) or [slice(0)]))

    def widened(self, size: int) -> "Sums":
        """For further points. The earlier rows tell nothing of what those add to the earlier points."""
        more = (0, size - len(self.score))
        return self._replace(information=np.pad(self.information, more), score=np.pad(self.score, more))


@dataclass(frozen=True, eq=False)
class Conditioned:
    """What a model file holds of a posterior. It has `rows` if it is exact, and `sums` otherwise."""

    points: Floats
    coefficients: Floats
    loglik: float
    left_out: float  # the mean squared leave-one-out residual, or NaN
    rows: tuple[Floats, Floats, Floats] | None  # the responses, weights and counts
    sums: Sums | None

    @staticmethod
    def exactly(covariance: Covariance, rows: Observed) -> "Conditioned":
        found = Evidence(covariance, rows)
        error = float(np.average(found.left_out() ** 2, weights=rows.weights * rows.counts))
        return Conditioned(rows.x, found.coefficients, found.loglik, error, rows[1:], None)

    @staticmethod
    def through(covariance: Covariance, points: Floats, sweep: Callable[[Floats], Sums]) -> "Conditioned":
        """`sweep` makes the sums, given the points' root."""
        root = root_of(covariance, points, 0.0)
        sums = sweep(root)
        inner = _inner_root(sums)
        white = inner @ sums.score
        loglik = float(np.log(inner.diagonal()).sum() + (white @ white - sums.misfit) / 2)
        return Conditioned(points, white @ inner @ root, loglik, np.nan, None, sums)


def _inner_root(sums: Sums) -> Floats:
    matrix = sums.information.copy()
    np.fill_diagonal(matrix, matrix.diagonal() * (1 + JITTER / 100) + 1)
    return invert_root(matrix)


@dataclass(frozen=True, eq=False)
class Posterior:
    covariance: Covariance
    state: Conditioned

    def mean(self, x: Floats) -> Floats:
        return kernel_sums(self.covariance, x, self.state.points, self.state.coefficients)

    @cached_property
    def roots(self) -> tuple[Floats, Floats | None]:
        """They are as large as the kernel matrix, so they are made when first needed, and never saved."""
        state = self.state
        if state.sums is not None:
            return root_of(self.covariance, state.points, 0.0), _inner_root(state.sums)
        assert state.rows is not None
        return root_of(self.covariance, state.points, self.covariance.noise / state.rows[1] / state.rows[2]), None

    def variance(self, x: Floats) -> Floats:
        root, inner = self.roots

        def work(block: slice) -> Floats:
            white = lower_times(root, self.covariance(self.state.points, x[block]))
            result = self.covariance.diagonal(x[block]) - np.einsum("ij,ij->j", white, white)
            if inner is not None:
                result = np.maximum(result, 0) + np.square(lower_times(inner, white)).sum(axis=0)
            return np.maximum(result, 0)

        return np.concatenate([np.empty(0), *over_rows(work, len(x), len(root) // 2, "intervals")])

    def draws(self, x: Floats, count: int, random: np.random.Generator) -> Floats:
        """Of the function at all the rows jointly: a column for each draw. Equal rows get equal values."""
        x, places = distinct_rows(x)
        root, inner = self.roots
        white, matrix = lower_times(root, self.covariance(self.state.points, x)), self.covariance(x, x)
        jitter = JITTER * matrix.diagonal() + 1e-300
        matrix -= white.T @ white
        if inner is not None:
            matrix += lower_times(inner, white).T @ white
        while True:  # a smooth function's values at close rows are dependent to within rounding
            np.fill_diagonal(matrix, matrix.diagonal() + jitter)
            try:
                factor = np.linalg.cholesky(matrix)
                break
            except np.linalg.LinAlgError:
                jitter *= 10
        return (self.mean(x)[:, None] + factor @ random.standard_normal((count, len(x))).T)[places]
