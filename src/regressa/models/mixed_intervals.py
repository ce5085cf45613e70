"""Intervals for a mixed model's predictions."""

from typing import TYPE_CHECKING

import numpy as np

from regressa.arrays import Floats
from regressa.design.tiles import Tile
from regressa.inference.distributions import cutoff
from regressa.inference.intervals import Band
from regressa.multilevel.estimation import satterthwaite

if TYPE_CHECKING:
    from regressa.models.mixed_core import MixedCore


def interval_of(
    fit: "MixedCore", tile: Tile, level: float, population: bool, on_link: bool, noise: Floats | None
) -> Band:
    """With `noise` it is for a new response, whose group is new if there are none."""
    eta, root = fit._eta(tile, population), fit._model.estimates.inverse.root * fit.sigma
    errors = np.vstack([np.empty((0, root.shape[1])), *(x.T @ root for _, x in tile.x.expanded())])
    variance = np.vecdot(errors, errors)
    df = np.maximum(np.nan_to_num(satterthwaite(fit._wobble, errors), nan=np.inf, posinf=np.inf), 1)
    if noise is not None or not population:
        codes = [np.full(tile.count, -1) if population else each.codes(tile) for each in fit._groupings]
        whole = fit._effects.variance(codes, [each.columns(tile) for each in fit._groupings], errors)
        spread = whole + (0.0 if noise is None else noise)
        # What a known group's rows tell of its mean rests on the residual variance, which is well determined.
        known = np.all([own >= 0 for own in codes], axis=0) & fit._model.linear
        variance, df = variance if population else whole, np.where(known, max(fit.df_residual, 1), df)
    else:
        spread = variance
    rounded = np.where(df < 100, df.round(2), np.where(df < 1e4, df.round(-1), np.inf))  # for fewer cutoffs
    distinct, places = np.unique(rounded, return_inverse=True)
    reach = np.array([cutoff(level, each) for each in distinct.tolist()])[places] * np.sqrt(spread)
    error, reach = (np.where(np.isfinite(eta), each, np.nan) for each in (np.sqrt(variance), reach))
    if on_link:
        return Band(eta, error, eta - reach, eta + reach)
    mean, lower, upper = (fit.link.inverse(each) for each in (eta, eta - reach, eta + reach))
    return Band(mean, error * abs(fit.link.slope(eta, mean)), lower, upper)
