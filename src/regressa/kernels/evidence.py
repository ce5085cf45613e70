"""The exact marginal likelihood of a Gaussian process, and its gradient (Rasmussen and Williams 2006, 5.4.1)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.kernels.copies import are_copies
from regressa.kernels.covariances import Covariance
from regressa.kernels.distances import spans
from regressa.linalg.triangular import STRIP, invert_root
from regressa.threads import ordered_map

JITTER = 1e-11  # of the diagonal, which keeps a kernel matrix positive definite under rounding
_THREADED_FROM = 700


class Observed(NamedTuple):
    """Standardised rows. Each stands for `counts` copies, whose noise has its variance divided by `weights`."""

    x: Floats
    y: Floats
    weights: Floats
    counts: Floats

    def take(self, rows: Any) -> "Observed":
        return Observed(*(each[rows] for each in self))

    @staticmethod
    def joined(parts: Sequence["Observed"]) -> "Observed":
        return Observed(*map(np.concatenate, zip(*parts, strict=True)))


class Repeats(NamedTuple):
    """The scatter of responses about their mean at the same predictors."""

    df: float = 0.0
    squares: float = 0.0
    copied: bool = False  # whether nearly all repeats have the very same response, which tells nothing of the noise


def merged(rows: Observed) -> tuple[Observed, Repeats]:
    """One row for each distinct point. Its likelihood and the repeats' make that of all the rows, up to a constant."""
    keys = np.ascontiguousarray(rows.x + 0.0).view(f"V{8 * rows.x.shape[1]}").ravel()
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    weights, gaps = rows.weights * rows.counts, rows.y - rows.y[firsts][groups]
    totals, sizes = np.bincount(groups, weights), np.bincount(groups, rows.counts)
    shifts = np.bincount(groups, weights * gaps) / totals
    squares = float(weights @ (gaps - shifts[groups]) ** 2)
    repeats = Repeats(float(sizes.sum() - len(sizes)), squares, are_copies(groups, rows.y, rows.counts))
    means = Observed(rows.x[firsts], rows.y[firsts] + shifts, totals.astype(float), np.ones(len(firsts)))
    return means.take(np.argsort(firsts)), repeats


def root_of(covariance: Covariance, x: Floats, noise: Floats | float) -> Floats:
    """The lower triangle R for which R'R is the inverse of the kernel matrix, with `noise` added to its diagonal."""
    matrix = np.zeros((len(x), len(x)))

    def fill(rows: slice) -> None:
        matrix[rows, : rows.stop] = covariance(x[rows], x[: rows.stop])

    _over_strips(fill, len(x))
    np.fill_diagonal(matrix, matrix.diagonal() * (1 + JITTER) + noise)
    return invert_root(matrix)


def _over_strips(work: Any, rows: int) -> list[Any]:
    if rows < _THREADED_FROM:
        return list(map(work, spans(rows, STRIP // 2)))
    return list(ordered_map(work, spans(rows, STRIP)))


class Evidence:
    def __init__(self, covariance: Covariance, rows: Observed) -> None:
        self.covariance, self.rows = covariance, rows
        each = covariance.noise / rows.weights
        self._noise = each / rows.counts
        self.root = root_of(covariance, rows.x, self._noise)
        white = self.root @ rows.y
        self.coefficients = white @ self.root
        # Copies of a row tell of the function through their mean alone, and of the noise by being equal.
        copies = (rows.counts - 1) @ np.log(each) + np.log(rows.counts).sum()
        constant = copies + rows.counts.sum() * np.log(2 * np.pi)
        self.loglik = float(np.log(self.root.diagonal()).sum() - (white @ white + constant) / 2)

    def gradient(self) -> Floats:
        """Half the trace of (aa' - inverse) times the matrix's derivative. The inverse is made a strip at a time."""
        root, x, coefficients = self.root, self.rows.x, self.coefficients

        def strip(rows: slice) -> Floats:
            by_value = np.outer(coefficients[rows], coefficients[: rows.stop])
            by_value -= root[rows.start :, rows].T @ root[rows.start :, : rows.stop]
            corner = by_value[:, rows]
            corner *= 0.5  # the rest stands for its mirror image too
            by_noise = corner.diagonal() @ self._noise[rows]
            np.fill_diagonal(corner, corner.diagonal() * (1 + JITTER))
            result = self.covariance.gradient(x[rows], x[: rows.stop], by_value)
            result[-1] = by_noise - (self.rows.counts[rows] - 1).sum() / 2
            return result

        return np.sum(_over_strips(strip, len(x)), axis=0)

    def left_out(self) -> Floats:
        """Each row's residual from the fit to all the others, at the same hyperparameters."""
        return self.coefficients / np.einsum("ij,ij->j", self.root, self.root)
