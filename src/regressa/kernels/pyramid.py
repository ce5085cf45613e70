"""Sums of a piecewise polynomial over sorted points, in time that grows with the logarithm of their number.

A run of 128 points is replaced by 16 Chebyshev nodes whose amounts give every polynomial up to degree 15 the same sum.
The nodes are replaced likewise, level upon level. A sum opens only the runs in which the polynomial changes.
"""

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from regressa.arrays import Floats, Integers
from regressa.kernels.distances import spans
from regressa.threads import ordered_map

_RUN, _NODES = 128, 16
_FAN = _RUN // _NODES
_PLACES = -np.cos(np.linspace(0, np.pi, _NODES))
_FROM_MOMENTS = np.linalg.inv(chebvander(_PLACES, _NODES - 1))


class Pyramid:
    """`amounts` has a row for each sum."""

    def __init__(self, x: Floats, amounts: Floats) -> None:
        self.count, self.levels = len(x), [_in_runs(x, amounts)]
        while len(self.levels[-1][0]) > 1:
            self.levels.append(_in_runs(*_condensed(*self.levels[-1])))
        self.size = _RUN * (3 * len(self.levels) - 2)

    def opened(self, breaks: Integers) -> tuple[Floats, Floats]:
        """Points and amounts for each row of sorted places, before which the polynomial may change."""
        runs, below = np.minimum(breaks, self.count - 1) // _RUN, None
        points, amounts = [], []
        for x, own in self.levels:
            runs = runs if len(x) > 1 else runs[:, :1]
            wanted = np.ones((*runs.shape, _FAN), bool)
            wanted[:, 1:] = (runs[:, 1:] != runs[:, :-1])[..., None]
            if below is not None:
                parts = runs[..., None] * _FAN + np.arange(_FAN)
                wanted &= (parts[..., None] != below[:, None, None]).all(axis=-1)
            found = own.take(runs, axis=1).reshape(len(own), len(runs), -1, _NODES)
            found[:, ~wanted.reshape(len(runs), -1)] = 0
            points.append(x[runs].reshape(len(runs), -1))
            amounts.append(found.reshape(len(own), len(runs), -1))
            runs, below = runs // _FAN, runs
        return np.concatenate(points, axis=-1), np.concatenate(amounts, axis=-1)


def _in_runs(x: Floats, amounts: Floats) -> tuple[Floats, Floats]:
    spare = -len(x) % _RUN
    padded = np.concatenate([amounts, np.zeros((len(amounts), spare))], axis=1)
    return np.append(x, np.full(spare, x[-1])).reshape(-1, _RUN), padded.reshape(len(amounts), -1, _RUN)


def _condensed(x: Floats, amounts: Floats) -> tuple[Floats, Floats]:
    low, half = x[:, :1], (x[:, -1:] - x[:, :1]) / 2

    def work(runs: slice) -> Floats:
        terms = np.empty((_NODES, runs.stop - runs.start, _RUN))
        terms[0], terms[1] = 1, (x[runs] - low[runs]) / np.where(half[runs] > 0, half[runs], 1) - 1
        twice = 2 * terms[1]
        for degree in range(2, _NODES):
            np.multiply(twice, terms[degree - 1], out=terms[degree])
            terms[degree] -= terms[degree - 2]
        return (amounts[:, runs].transpose(1, 0, 2) @ terms.transpose(1, 2, 0)).transpose(1, 0, 2)

    moments = np.concatenate(list(ordered_map(work, spans(len(x), 192))), axis=1)
    nodes = np.minimum(low + half * (_PLACES + 1), x[:, -1:])
    return nodes.ravel(), (moments @ _FROM_MOMENTS).reshape(len(amounts), -1)
