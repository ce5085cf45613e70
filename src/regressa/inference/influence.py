"""Leverage, influence and variance inflation, as R and its car package define them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.design.tiles import Tile, Tiles
from regressa.inference.rows import Glm
from regressa.linalg.gram import Inverse, invert_triangle, triangle_of


class Influence(NamedTuple):
    leverage: Floats
    cooks_distance: Floats
    standardized: Floats
    studentized: Floats


def influence_of(tiles: Tiles, model: Glm, dispersion: float, deviance: float, df: int) -> Callable[[Tile], Influence]:
    """NaN, but for the leverage, where a row's removal would leave a coefficient without data."""
    form, rank = model.form(tiles.design.layout), np.count_nonzero(model.estimates.estimated)

    def work(tile: Tile) -> Influence:
        eta = model.eta(tile)
        terms, weights = model.terms(tile, eta), tile.precision
        leverage = model.leverage(tile, terms, form)
        free = np.where(leverage < 1, 1 - leverage, np.nan)
        own, pearson = np.maximum(terms.deviance, 0) * weights, terms.squared_pearson * weights / free
        change = own + leverage * pearson
        if model.family.name not in ("binomial", "poisson"):
            change /= (deviance - own / free) / (df - 1) if df > 1 else np.nan
        sign = tile.y - model.link.inverse(eta)
        standardized = np.copysign(np.sqrt(own / (free * dispersion)), sign)
        return Influence(
            leverage, pearson * leverage / (free * dispersion * rank), standardized, np.copysign(np.sqrt(change), sign)
        )

    return work


def variance_inflation(inverse: Inverse, groups: Sequence[Integers]) -> Floats:
    """Fox and Monette's (1992) generalized factor for each group of columns, against the other groups."""
    columns = np.concatenate([np.empty(0, np.intp), *groups])
    root = inverse.whole_root(columns)
    # A coefficient that is held on an edge, or has gone to a limit, has no variance.
    live = np.count_nonzero(root, axis=1) > 0
    upper = triangle_of(root[live].T)
    if len(upper) < upper.shape[1] or not upper.diagonal().all():
        return np.full(len(groups), np.nan)
    precision = np.zeros((len(columns), len(upper)))
    precision[live] = invert_triangle(upper)
    result, start = [], 0
    for group in groups:
        own = start + np.flatnonzero(live[start : start + len(group)])
        start += len(group)
        log = sum(np.log(abs(triangle_of(each[own].T).diagonal())).sum() for each in (root, precision))
        result.append(np.exp(2 * log) if len(own) else np.nan)
    return np.array(result, float)
