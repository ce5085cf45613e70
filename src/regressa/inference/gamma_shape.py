"""The maximum-likelihood shape of a gamma fit, as MASS::gamma.shape defines it."""

from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.design.tiles import Tile, Tiles
from regressa.families.special import digamma_gap


class Shape(NamedTuple):
    estimate: float
    std_error: float


def gamma_shape(deviance: float, observations: float, weighted: Tiles | None) -> Shape:
    """A row's shape is this one times its prior weight. Without those, the deviance is all that is needed."""
    if deviance <= 0:
        return Shape(np.inf, np.nan)
    mean = deviance / observations
    shape = (6 + 2 * mean) / (mean * (6 + mean))

    def work(tile: Tile) -> Floats:
        assert tile.prior is not None
        gap, slope = digamma_gap(shape * tile.prior)
        return np.array([tile.count_up(each) for each in (tile.prior * gap, tile.prior**2 * slope)])

    for _ in range(100):
        gap, information = weighted.sum(work) if weighted else np.ravel(digamma_gap(np.array([shape]))) * observations
        # The equation is nearly linear in 1 / shape, so Newton's method runs there.
        change = (gap - deviance / 2) / (information * shape)
        shape /= max(1 - change, 0.1)
        if abs(change) < 1e-12:
            break
    return Shape(float(shape), float(information**-0.5))
