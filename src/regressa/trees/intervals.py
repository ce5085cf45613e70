"""Quantile regression forests (Meinshausen 2006), with intervals calibrated out of bag (Romano et al. 2019).

Each leaf keeps one of its responses, so a row's leaves give a sample from its distribution, one draw to a tree.
"""

from collections.abc import Sequence

import numpy as np

from regressa.arrays import Floats

MISSES = np.geomspace(0.001, 0.99, 40)  # the shares of rows outside an interval, at which the widening is kept


def quantiles(draws: Floats, shares: Sequence[float]) -> Floats:
    """Of each row's draws, apart from NaN. A further one is below the kth of m with chance k / (m + 1)."""
    ordered = np.sort(draws, axis=1)
    counts = np.count_nonzero(ordered == ordered, axis=1)[:, None]
    places = np.clip(np.array(shares) * (counts + 1) - 1, 0, counts - 1)
    below, above = (np.take_along_axis(ordered, end(places).astype(np.intp), 1) for end in (np.floor, np.ceil))
    return (below + places % 1 * (above - below)).T


def calibration(draws: Floats, y: Floats, weights: Floats) -> Floats:
    """For each of MISSES, a widening and the width that is added to every interval's own to scale it.

    A row's leaves may hold too few distinct responses to reach its tails, or be so wide that they overstate them.
    """
    known = ~np.isnan(draws).all(axis=1)
    if not known.any():
        return np.zeros((2, len(MISSES)))
    draws, y, weights = draws[known], y[known], weights[known]
    lower, upper = np.split(quantiles(draws, [*MISSES / 2, *1 - MISSES / 2]), 2)
    floors = 0.25 * np.maximum((upper - lower).mean(axis=1), 0.1 * abs(y - lower[-1]).mean())
    excess = np.nan_to_num(np.maximum(lower - y, y - upper) / (upper - lower + floors[:, None]))
    order = np.argsort(excess, axis=1)
    reached = np.cumsum(weights[order], axis=1) / (weights.sum() + weights.mean())
    places = np.minimum((reached < 1 - MISSES[:, None]).sum(axis=1), len(y) - 1)
    every = np.arange(len(MISSES))
    return np.array([excess[every, order[every, places]], floors])


def interval(draws: Floats, level: float, calibrated: Floats) -> Floats:
    """A calibrating row had a third of the trees. If so few do not reach the tails, this too goes by thirds."""
    trees = draws.shape[1]
    parts = np.array_split(draws, min(3, trees) if trees / 3 < 3 / (1 - level) else 1, axis=1)
    widening, floor = (np.interp(np.log(1 - level), np.log(MISSES), each) for each in calibrated)
    lower, upper = np.mean([quantiles(each, [(1 - level) / 2, (1 + level) / 2]) for each in parts], axis=0)
    margin = np.maximum(widening * (upper - lower + floor), (lower - upper) / 2)
    return np.array([lower - margin, upper + margin])
