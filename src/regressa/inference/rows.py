"""A GLM's results for each row: linear predictors and residuals."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from regressa.arrays import Floats
from regressa.design.tiles import Tile
from regressa.families.base import Family
from regressa.families.links import Link
from regressa.solvers.glm import Estimates
from regressa.solvers.likelihood import squared_pearson

Residual: TypeAlias = Literal["deviance", "pearson", "working", "response"]


@dataclass(frozen=True, eq=False)
class Glm:
    """A fitted model, without its names or its data."""

    family: Family
    link: Link
    estimates: Estimates

    def eta(self, tile: Tile) -> Floats:
        """NaN for a row whose prediction would depend on which aliased column was dropped."""
        eta = tile.eta(self.estimates.working)
        for probe in self.estimates.probes:
            eta[abs(tile.x.times(probe)) > 1] = np.nan
        return eta

    def mean(self, tile: Tile) -> Floats:
        return self.link.inverse(self.eta(tile))

    def residuals(self, tile: Tile, kind: Residual) -> Floats:
        eta = self.eta(tile)
        mu = self.link.inverse(eta)
        if kind == "response":
            return tile.y - mu
        terms = self.family.terms(self.link, tile.y, eta, "expected")
        if kind == "working":
            return terms.score / terms.curvature
        square = np.maximum(terms.deviance, 0) if kind == "deviance" else squared_pearson(terms)
        for weights in (tile.prior, tile.trials):  # not frequencies: the residual is that of each repeated row
            square = square if weights is None else square * weights
        return np.copysign(np.sqrt(square), tile.y - mu)
