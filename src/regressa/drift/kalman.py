"""The Kalman filter and smoother for coefficients that follow independent random walks, from an unknown start."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from regressa import progress
from regressa.arrays import Floats, Integers
from regressa.threads import import_aside

_WORK_AT_ONCE = 2**25  # between chances for Ctrl-C
_RUN = 2**14
_NONE = np.empty((0, 0))


class State(NamedTuple):
    """What the rows so far say of the coefficients; NaN if they do not determine them."""

    mean: Floats
    covariance: Floats
    gram: Floats  # the weighted products of those rows' columns


class Track(NamedTuple):
    """Observations in order of time. Those of step t lie from bounds[t] up to bounds[t + 1]."""

    x: Floats  # of full rank
    y: Floats
    weights: Floats
    bounds: Integers
    start: State | None = None  # at the first step, before its rows; by default nothing is known

    @property
    def steps(self) -> int:
        return len(self.bounds) - 1

    def gram(self) -> Floats:
        """With that of the rows before its start."""
        total = self.start.gram if self.start else np.zeros((self.x.shape[1],) * 2)
        for first in range(0, len(self.y), _RUN):
            x = self.x[first : first + _RUN]
            total = total + x.T * self.weights[first : first + _RUN] @ x
        return total

    def runs(self, work: float, *, reverse: bool = False) -> Iterator[tuple[int, int]]:
        """Runs of steps, given the work of one row or step."""
        done = (self.bounds + np.arange(self.steps + 1)) * work
        if done[-1] <= _WORK_AT_ONCE:
            return iter([(0, self.steps)])
        cuts = np.unique([*np.searchsorted(done, np.arange(0, done[-1], _WORK_AT_ONCE)), self.steps]).tolist()
        runs = list(pairwise(cuts))
        return progress.track(runs[::-1] if reverse else runs, len(runs), "pass")


class Paths(NamedTuple):
    """Each has a row for each step."""

    means: Floats
    covariances: Floats  # lower triangles, by rows
    filtered: Floats  # the means given the rows so far, and then their variances


class Kalman:
    """One pass forward, given the variances of the coefficients' steps and of the noise at weight one.

    With `lead` it keeps the paths, and that combination takes the first coefficient's place among the filtered ones.
    """

    def __init__(
        self, track: Track, drift: Floats, noise: float, *, lead: Floats | None = None, back: bool = True
    ) -> None:
        import_aside("regressa.drift.kalman_loops", "the Kalman filter")
        from regressa.drift.kalman_loops import forward

        (rows, size), steps = track.x.shape, 0 if lead is None else track.steps
        self.track, self.drift, self.noise, self._noise = track, drift, noise, noise / track.weights
        self._rows = (np.empty((rows, size + 2)), np.empty((rows, size))) if back else (_NONE, _NONE)
        self.paths = Paths(*(np.empty((steps, width)) for width in (size, size * (size + 1) // 2, 2 * size)))
        self._carries = np.empty((steps, size * size))
        pivots, triangle, sums = np.zeros(size), np.eye(size, size + 1), np.zeros(3)
        state = np.zeros(size), np.zeros((size, size)), np.eye(size), pivots, triangle, sums
        if track.start:  # the loop adds the drift at every step, the first too
            state[0][:], state[1][:], state[2][:] = track.start.mean, track.start.covariance - np.diag(drift), 0
            pivots[:], sums[2] = 1, -1
        self._state = state[:3]
        kept = np.zeros(size) if lead is None else lead, *self.paths[:2], self._carries, self.paths.filtered
        self._work = size**2 * (size if steps else 4)
        given: Any = track.bounds, track.x, track.y, self._noise, drift, *state, *self._rows, *kept
        for first, last in track.runs(self._work):
            forward(first, last, *given)
        self._pivots, self._triangle, self._memory = pivots, triangle, int(sums[2])
        self.squares, self.log_determinant = float(sums[0]), float(sums[1])
        self.df = rows - size
        # Minus twice the diffuse log-likelihood, apart from the squares and a constant.
        self.volume = self.log_determinant + rows * np.log(noise) + float(np.log(pivots).sum())

    def state(self) -> State:
        """At the last step."""
        (mean, spread, carry), track, size = self._state, self.track, len(self.drift)
        carry = carry @ np.linalg.inv(self._triangle[:, :size])
        root = carry / np.sqrt(np.where(self._pivots > 0, self._pivots, np.nan))
        return State(mean + carry @ self._triangle[:, size], spread + root @ root.T, track.gram())

    def smooth(self) -> "Kalman":
        """The pass back, which finishes the paths and gives the residuals, leverages and the likelihood's slopes."""
        from regressa.drift.kalman_loops import backward

        track, size = self.track, len(self.drift)
        inverse = np.linalg.inv(self._triangle[:, :size])
        start = inverse @ self._triangle[:, size], inverse / np.sqrt(self._pivots)
        state, sums = (np.zeros(size), *np.zeros((2, size, size))), np.zeros((2, size))
        self.residuals, self.leverages = np.empty((2, len(track.y)))
        given: Any = self._memory, track.bounds, track.x, self._noise, *self._rows, *start, *state
        results: Any = sums, self.residuals, self.leverages, *self.paths[:2], self._carries
        for first, last in track.runs(self._work, reverse=True):
            backward(first, last, *given, *results)
        self.scores, self.expected = sums
        self._rows, self._carries = (_NONE, _NONE), _NONE
        return self


def quadratic(x: Floats) -> Floats:
    """What to multiply a covariance's lower triangle by, for the variance of each row's combination."""
    first, second = np.tril_indices(x.shape[-1])
    return x[..., first] * x[..., second] * np.where(first == second, 1.0, 2.0)
