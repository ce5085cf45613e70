"""Choosing inducing points where those so far leave the most variance: a randomly pivoted Cholesky factorisation."""

from functools import partial

import numpy as np

from regressa import progress
from regressa.arrays import Floats, Integers
from regressa.kernels.covariances import Covariance
from regressa.kernels.distances import spans
from regressa.kernels.evidence import JITTER, root_of
from regressa.linalg.triangular import invert_root, lower_times, pivots
from regressa.threads import ordered_map

MOST_POINTS = 4000  # unless more are asked for
_ROUND = 100
_NEGLIGIBLE = 30 * JITTER  # of a row's own variance


def candidates_for(points: int) -> int:
    return max(3 * points, 12_000)


def choose_points(
    covariance: Covariance, known: Floats, x: Floats, most: int, rows: float | None, random: np.random.Generator
) -> Floats:
    """`known`, then rows of `x`, up to `most` in all. Given the `rows` to be fitted, it stops once it has enough."""
    prior, count = covariance.diagonal(x), len(known)
    factor = np.empty((max(min(most, count + len(x)), count), len(x)))
    if count:
        factor[:count] = lower_times(root_of(covariance, known, 0.0), covariance(known, x))
    left, chosen = prior - np.einsum("ij,ij->j", factor[:count], factor[:count]), [known]

    def extend(taken: Integers, root: Floats, done: Floats, part: slice) -> None:
        new = root @ (covariance(x[taken], x[part]) - done.T @ factor[: len(done), part])
        factor[len(done) : len(done) + len(new), part] = new
        left[part] -= np.einsum("ij,ij->j", new, new)

    for _ in progress.track(range(len(factor)), None, "inducing points"):
        unmet = np.flatnonzero(left > _NEGLIGIBLE * prior)
        if count >= len(factor) or not len(unmet):
            break
        if rows and count and left[unmet].mean() <= covariance.noise * _allowed(count, rows):
            break
        # The least of exponential waits, each at its own rate, is a draw in proportion to the rates.
        waits = random.exponential(size=len(x))[unmet] / left[unmet]
        offered = unmet[np.argsort(waits, kind="stable")[: 2 * _ROUND]]
        done = factor[:count, offered]
        block = covariance(x[offered], x[offered]) - done.T @ done + np.diag(JITTER * prior[offered])
        if not len(kept := _pivots(block, _NEGLIGIBLE * prior[offered], min(_ROUND, len(factor) - count))):
            break
        work = partial(extend, offered[kept], invert_root(block[np.ix_(kept, kept)]), done[:, kept])
        list(ordered_map(work, spans(len(x), 1024)))
        left[offered[kept]] = 0.0
        chosen.append(x[offered[kept]])
        count += len(kept)
    return np.concatenate(chosen)


def _allowed(points: int, rows: float) -> float:
    """The variance that may be missed, as a share of the noise's. It rises as each further point costs more."""
    work = points**2 * min(rows, 200_000)
    if work < 2e11:
        return min(0.1 * points / rows, 1e-3)
    return 0.01 if work < 4e11 else 0.05 if work < 8e11 else 0.25


def _pivots(block: Floats, least: Floats, most: int) -> list[int]:
    """The largest variance first. Those that the others nearly explain wait, since they would magnify rounding."""
    left, factor = block.diagonal().copy(), np.empty((most, len(block)))
    return list(pivots(block.__getitem__, left, np.maximum(least, 1e-3 * left.max()), factor))
