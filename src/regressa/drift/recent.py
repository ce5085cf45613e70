"""The end of a series, from which the filter goes on without passing over the earlier rows.

A Gaussian model needs only the last step's law. In other families a new row also changes the quadratics that stand for
the rows shortly before it, so those rows are kept and approximated again.
"""

from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.drift.approximation import for_family
from regressa.drift.kalman import Kalman, State, Track
from regressa.families.base import Family
from regressa.families.links import Link

_LAG = 256  # rows
_VAGUE = 0.2  # the variance of a linear predictor with fixed coefficients, as from 5 events


class Recent(NamedTuple):
    track: Track  # the kept rows. Its first step is that of its `start`, and its last the series' last
    offset: Floats
    last: State

    @staticmethod
    def of(track: Track, offset: Floats, working: Track, kalman: Kalman, link: Link) -> "Recent":
        """`kalman` has filtered `working`, which is the Gaussian model for `track`."""
        last = kalman.state()
        if link.name == "identity":
            none = np.empty(0)
            return Recent(Track(np.empty((0, len(last.mean))), none, none, np.zeros(2, np.int64), last), none, last)
        cut = max(len(track.y) - _LAG, 0)
        step = max(int(np.searchsorted(track.bounds, cut)) - 1, 0)
        bounds = np.append(track.bounds[: step + 1], cut)
        earlier = Track(working.x[:cut], working.y[:cut], working.weights[:cut], bounds, track.start)
        start = Kalman(earlier, kalman.drift, kalman.noise, back=False).state()
        x, y, weights, offset = (each[cut:].copy() for each in (*track[:3], offset))
        return Recent(Track(x, y, weights, np.maximum(track.bounds[step:] - cut, 0), start), offset, last)

    def continued(
        self, rows: tuple[Floats, ...], counts: Integers, family: Family, link: Link, variances: Floats
    ) -> "Recent | None":
        """None if the earlier rows must be passed over again, as when they said little of what these rows tell.

        `rows` has x, y, the weights and the offset. `counts` has their number in the last step and in each further one.
        """
        old, start = self.track, self.track.start
        assert start is not None
        x, y, weights, offset = map(np.concatenate, zip((*old[:3], self.offset), rows, strict=True))
        working = track = Track(x, y, weights, np.r_[old.bounds[:-1], old.bounds[-1] + np.cumsum(counts)], start)
        if not np.isfinite(start.covariance).all():
            return None
        if link.name != "identity":
            values, vectors = np.linalg.eigh(start.gram / variances[-1])
            if not ((rows[0] @ vectors) ** 2 @ (1 / np.maximum(values, 1e-30)) < _VAGUE).all():
                return None
            working, _, _, converged, _ = for_family(track, offset, family, link, variances)
            if not converged:
                return None
        recent = Recent.of(track, offset, working, Kalman(working, variances[:-1], variances[-1], back=False), link)
        return recent if np.isfinite(recent.last.mean).all() else None

    def verify(self, size: int) -> None:
        """Compiled loops trust these bounds."""
        (x, y, weights, bounds, start), square = self.track, (size, size)
        shapes = [each.shape for each in (x, y, weights, self.offset, *(start or ()), *self.last)]
        whole = shapes == [(len(y), size), *[(len(y),)] * 3, *[(size,), square, square] * 2]
        whole = whole and bounds.dtype == np.int64 and bounds.ndim == 1 and len(bounds) > 1
        if not (whole and bounds[0] == 0 and bounds[-1] == len(y) and (np.diff(bounds) >= 0).all()):
            raise ValueError("the latest rows do not fit their steps")
