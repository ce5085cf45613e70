"""Quantile regression forests (Meinshausen 2006), with intervals calibrated out of bag (Romano et al. 2019).

Each leaf keeps one of its responses, so a row's leaves give a sample from its distribution, one draw to a tree.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.trees.nodes import Grove

MISSES = np.geomspace(0.001, 0.99, 25)  # the shares of rows outside an interval, at which the widening is kept


class Responses(NamedTuple):
    """What the ranks in the leaves stand for."""

    values: Floats  # the distinct ones of each sample that trees grew on, in order
    starts: Integers  # for each tree, where its sample's begin

    def draws(self, grove: Grove, x: Floats) -> tuple[Floats, Floats]:
        """The rows' predictions, and for each a response from every tree."""
        totals, leaves = grove.descend(x, leaves=True)
        ranks = grove.fields["child"][leaves] + self.starts[:, None]
        return totals / len(leaves), np.ascontiguousarray(self.values.take(ranks, mode="clip").T)


def quantiles(draws: Floats, shares: Sequence[float]) -> Floats:
    """Of each row's draws, apart from NaN. A further one is below the kth of m with chance k / (m + 1)."""
    ordered = np.sort(draws, axis=1)
    counts = np.count_nonzero(ordered == ordered, axis=1)[:, None]
    places = np.clip(np.array(shares) * (counts + 1) - 1, 0, counts - 1)
    below, above = (np.take_along_axis(ordered, end(places).astype(np.intp), 1) for end in (np.floor, np.ceil))
    return (below + places % 1 * (above - below)).T


class Calibration(NamedTuple):
    """A row's leaves may hold too few distinct responses to reach its tails, or be so wide that they overstate them."""

    widening: Floats  # for each of MISSES, as a share of an interval's own width and the floor
    floors: Floats
    draws: float  # that a calibrating row had, on average


def calibration(draws: Floats, y: Floats, weights: Floats) -> Calibration:
    """A row's draws are NaN for the trees that saw it."""
    known = ~np.isnan(draws).all(axis=1)
    if not known.any():
        return Calibration(0 * MISSES, 0 * MISSES, np.inf)
    draws, y, weights = draws[known], y[known], weights[known]
    lower, upper = np.split(quantiles(draws, [*MISSES / 2, *1 - MISSES / 2]), 2)
    floors = 0.25 * np.maximum((upper - lower).mean(axis=1), 0.1 * abs(y - lower[-1]).mean())
    excess = np.nan_to_num(np.maximum(lower - y, y - upper) / (upper - lower + floors[:, None]))
    order = np.argsort(excess, axis=1)
    reached = np.cumsum(weights[order], axis=1) / (weights.sum() + weights.mean())
    places = np.minimum((reached < 1 - MISSES[:, None]).sum(axis=1), len(y) - 1)
    every = np.arange(len(MISSES))
    return Calibration(excess[every, order[every, places]], floors, np.count_nonzero(draws == draws) / len(y))


def interval(draws: Floats, level: float, calibrated: Calibration) -> Floats:
    widening, floor = (np.interp(np.log(1 - level), np.log(MISSES), each) for each in calibrated[:2])
    tail = max((1 - level) / 2, 1 / (calibrated.draws + 1))  # no further than the calibrating rows' draws reached
    lower, upper = quantiles(draws, [tail, 1 - tail])
    margin = np.maximum(widening * (upper - lower + floor), (lower - upper) / 2)
    return np.array([lower - margin, upper + margin])
