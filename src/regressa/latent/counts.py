"""Quantiles of a mixture of Poisson or binomial laws."""

import numpy as np

from regressa.arrays import Floats


def count_quantile(share: float, chances: Floats, means: Floats, size: Floats, binomial: bool) -> Floats:
    """As a rate or a share of `size`, by bisection on the counts. Chances and means are by component and row."""
    from scipy.special import betainc, gammaincc

    size = np.maximum(np.rint(size), 1) if binomial else size
    most = (means * size).max(axis=0)
    low, high = np.full(len(size), -1.0), size + 0 * most if binomial else np.ceil(most + 10 * np.sqrt(most) + 40)
    while len(rows := np.flatnonzero(high - low > np.maximum(1, 1e-15 * high))):
        middle, mean, own = np.floor((low[rows] + high[rows]) / 2), means[:, rows], size[rows]
        below = betainc(own - middle, middle + 1, 1 - mean) if binomial else gammaincc(middle + 1, mean * own)
        enough = (chances[:, rows] * below).sum(axis=0) >= share
        low[rows], high[rows] = np.where(enough, low[rows], middle), np.where(enough, middle, high[rows])
    return high / size
