"""Intervals for a GLM's predictions, within the response's range."""

from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.design.matrix import Form
from regressa.design.tiles import Tile
from regressa.families.base import mean_range
from regressa.families.laws import Counts, Normal, Shares
from regressa.families.links import Link
from regressa.inference.rows import Glm, Noise


class Band(NamedTuple):
    estimate: Floats
    std_error: Floats
    lower: Floats
    upper: Floats


def on_link_scale(model: Glm, tile: Tile, form: Form, dispersion: float, reach: float) -> Band:
    eta = model.eta(tile)
    error = np.where(np.isfinite(eta), np.sqrt(np.maximum(tile.x.quadratic(form), 0) * dispersion), np.nan)
    return Band(eta, error, np.clip(eta - reach * error, *model.bounds), np.clip(eta + reach * error, *model.bounds))


def for_mean(model: Glm, tile: Tile, form: Form, dispersion: float, reach: float) -> Band:
    """The link's interval, transformed. It is NaN for a row in a limit, where Wald's method has no answer."""
    eta, error, low, high = on_link_scale(model, tile, form, dispersion, reach)
    mu, ends = model.link.inverse(eta), (model.link.inverse(low), model.link.inverse(high))
    lower, upper = np.minimum(*ends), np.maximum(*ends)
    if (pole := (mu < lower) | (mu > upper)).any():  # an inverse link's interval has crossed zero, or left the range
        unbounded = np.where((eta > model.bounds[0]) & (eta < model.bounds[1]), np.inf, np.nan)
        lower, upper = np.where(pole, -unbounded, lower), np.where(pole, unbounded, upper)
    return Band(mu, error * abs(model.slope(eta)), lower, upper)


def for_response(model: Glm, tile: Tile, form: Form, dispersion: float, reach: float, size: Floats) -> Band:
    """Quantiles of the family's law, widened by the mean's own variance.

    `reach` is Student's cutoff where the dispersion is estimated. Its normal tail is the share that is cut off, which
    is exact for a linear model.
    """
    eta, error = on_link_scale(model, tile, form, dispersion, reach)[:2]
    mu = model.link.inverse(eta)
    error = error * abs(model.slope(eta))
    own = dispersion * model.family.variance(mu) / size
    lower, upper = law_ends(model, model.link, mu, own + error * error, reach, size)
    if isinstance(model.law, Normal):
        return Band(mu, error, lower, upper)
    if (vague := error * error > own).any():
        # A law of so much variance piles up at zero. The interval must then reach as far as the mean itself may lie.
        reached = np.array(for_mean(model, tile, form, dispersion, reach)[2:])
        if isinstance(model.law, Counts | Shares):
            reached = np.rint(reached * size) / size
        lower, upper = np.where(vague, [np.fmin(lower, reached[0]), np.fmax(upper, reached[1])], [lower, upper])
    return Band(mu, error, lower, upper)


def law_ends(noise: Noise, link: Link, mu: Floats, variance: Floats, reach: float, size: Floats) -> Floats:
    """The two quantiles that leave out the normal tails beyond `reach`."""
    from scipy.special import ndtr

    if isinstance(noise.law, Normal):
        return np.clip(mu + np.outer([-reach, reach], np.sqrt(variance)), *noise.family.mean_range)
    low, high = mean_range(noise.family, link)
    usable = (mu > low) & (mu < high) & (variance > 0) & (variance < np.inf)
    ends = np.where((variance == 0) & (mu >= low) & (mu <= high), mu, np.nan) * np.ones((2, 1))
    tail = max(float(ndtr(-reach)), 1e-15)
    if tail == tail:
        ends[:, usable] = [noise.law.quantile(p, mu[usable], variance[usable], size[usable]) for p in (tail, 1 - tail)]
    return ends
