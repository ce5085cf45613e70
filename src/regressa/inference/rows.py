"""A fitted model's results for each row: predictions, residuals and leverage."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from regressa.arrays import Floats, Mask
from regressa.design.layout import Layout
from regressa.design.matrix import Form
from regressa.design.tiles import Tile
from regressa.families import laws
from regressa.families.base import Family, Terms, eta_range
from regressa.families.links import Link
from regressa.solvers.glm import Estimates
from regressa.solvers.likelihood import squared_pearson
from regressa.solvers.multinomial import log_softmax, logits, observed
from regressa.solvers.separation import limiting_signs

Residual: TypeAlias = Literal["deviance", "pearson", "working", "response", "quantile"]

DELICATE = 1e7  # the condition beyond which a covariance is used only through its root


class Expected(NamedTuple):
    """A family's terms, with the expected curvature."""

    deviance: Floats
    score: Floats
    curvature: Floats

    @property
    def squared_pearson(self) -> Floats:
        return squared_pearson(Terms(*self))


@dataclass(frozen=True, eq=False)
class Model(ABC):
    """A fitted model, without its names or its data."""

    estimates: Estimates

    @abstractmethod
    def scores(self, tile: Tile) -> Floats:
        """The log-likelihood's derivative in each linear predictor, for one copy of each row, at dispersion one."""

    def undetermined(self, tile: Tile) -> Mask:
        """The rows whose prediction would depend on which aliased column was dropped."""
        return np.any([np.zeros(tile.count, bool), *(abs(tile.x.times(p)) > 1 for p in self.estimates.probes)], axis=0)

    def along_rays(self, tile: Tile, contrasts: Floats) -> Floats:
        """For each contrast of the linear predictors, and each row: its limit, as in `limiting_signs`."""
        assert self.estimates.limit is not None
        rays = self.estimates.limit.rays.reshape(-1, contrasts.shape[1], tile.tiles.design.size)
        noise = min(max(2e-14 * self.estimates.condition, 1e-10), 1e-5)  # the rays come from cross-products
        if len(rays) <= 8 and contrasts.size == 1 and not tile.tiles.dense:  # a few need no expanded matrix
            return limiting_signs(np.array([tile.x.times(ray) for ray in rays[:, 0]]), noise)[None]
        signs = np.empty((len(contrasts), tile.count))
        for rows, x in tile.x.expanded():
            for out, contrast in zip(signs, contrasts, strict=True):
                along = contrast @ rays
                out[rows] = limiting_signs(along @ x, noise * abs(x).max(axis=0))
        return signs


@dataclass(frozen=True, eq=False)
class Noise:
    """How responses vary about their means."""

    family: Family

    @cached_property
    def law(self) -> laws.Law:
        standing_in: dict[tuple[float, float], laws.Law] = {(0, 1): laws.Shares(), (0, np.inf): laws.GammaLaw()}
        return self.family.law or standing_in.get(self.family.mean_range, laws.Normal())

    def tails(self, tile: Tile, mu: Floats, dispersion: float) -> tuple[Floats, Floats]:
        """The chances of a response below, and above, the one observed."""
        size = tile.precision
        below, above = self.law.tails(tile.y, mu, dispersion * self.family.variance(mu) / size, size)
        certain = (self.family.variance(mu) == 0) & (mu == tile.y)
        return np.where(certain, 0.0, below), np.where(certain, 0.0, above)

    def quantile_residuals(self, tile: Tile, mu: Floats, dispersion: float, random: np.random.Generator) -> Floats:
        """Dunn and Smyth's (1996): standard normal if the model is right, for discrete responses too."""
        from scipy.special import ndtri

        if isinstance(self.law, laws.Normal):
            return (tile.y - mu) * np.sqrt(tile.precision / (dispersion * self.family.variance(mu)))
        below, above = self.tails(tile, mu, dispersion)
        mass, share = 1 - below - above, random.random(tile.count)
        mass[mass < 1e-13] = 0
        below, above = below + share * mass, above + (1 - share) * mass
        return np.copysign(ndtri(np.maximum(np.minimum(below, above), 1e-300)), below - above)


@dataclass(frozen=True, eq=False)
class Glm(Noise, Model):
    link: Link

    @cached_property
    def bounds(self) -> tuple[float, float]:
        return eta_range(self.family, self.link)

    @property
    def linear(self) -> bool:
        return self.family.name == "gaussian" and self.link.name == "identity"

    def form(self, layout: Layout) -> Form:
        return Form(layout, self.estimates.inverse, self.estimates.condition > DELICATE)

    def eta(self, tile: Tile) -> Floats:
        """±inf in a limit, and NaN for a row that the fit cannot determine."""
        estimates = self.estimates
        eta = tile.eta(estimates.working)
        if estimates.edge_rows:
            rounding = 1e-13 + 1e-10 * (abs(estimates.working).sum() + (0 if tile.offset is None else abs(tile.offset)))
            for bound in self.bounds:
                eta[abs(eta - bound) <= rounding] = bound
        if estimates.limit:
            signs = self.along_rays(tile, np.ones((1, 1)))[0]
            eta = np.where(signs == 0, eta, signs * np.inf)
        if len(estimates.probes):
            # Absorbed groups that separate were set aside before the rank was found, so it says nothing of them.
            eta[self.undetermined(tile) & ~(np.isinf(eta) & bool(estimates.absorption))] = np.nan
        return eta

    def mean(self, tile: Tile) -> Floats:
        return self.link.inverse(self.eta(tile))

    def at_end(self, eta: Floats) -> Mask:
        return (eta == self.bounds[0]) | (eta == self.bounds[1])

    def terms(self, tile: Tile, eta: Floats) -> Expected:
        """A row whose mean is at an end of its range carries no information."""
        deviance, score, weight = self.family.terms(self.link, tile.y, eta, "expected")
        assert weight is not None
        if not (self.estimates.limit or self.estimates.edge_rows):
            return Expected(deviance, score, weight)
        ended, mu = self.at_end(eta), self.link.inverse(eta)
        final = np.where(mu == tile.y, 0.0, np.nan_to_num(self.family.deviance(tile.y, mu), nan=np.inf, posinf=np.inf))
        return Expected(np.where(ended, final, deviance), np.where(ended, 0.0, score), np.where(ended, 0.0, weight))

    def slope(self, eta: Floats) -> Floats:
        return np.where(np.isinf(eta), 0.0, self.link.slope(eta, self.link.inverse(eta)))

    def scores(self, tile: Tile) -> Floats:
        return (self.terms(tile, self.eta(tile)).score * tile.precision)[None]

    def leverage(self, tile: Tile, terms: Expected, form: Form) -> Floats:
        """Of one copy of each row."""
        leverage = tile.x.quadratic(form) * terms.curvature * tile.precision
        condition = self.estimates.condition  # rounding grows with it, or with its root where only roots are used
        rounding = 1e-14 * max(condition**0.5 if form.delicate else condition, 100)
        # Where the weights depend on the fit, the information is that of the solver's last step but one.
        leverage[leverage > 1 - max(rounding, 0.0 if self.linear else 1e-6)] = 1
        return leverage

    def residuals(self, tile: Tile, kind: Residual, dispersion: float = 1.0, seed: int = 0) -> Floats:
        """With frequency weights, that of each copy of the row."""
        eta = self.eta(tile)
        mu = self.link.inverse(eta)
        if kind == "response":
            return tile.y - mu
        if kind == "working":
            return (tile.y - mu) / self.link.slope(eta, mu)
        if kind == "quantile":
            return self.quantile_residuals(tile, mu, dispersion, np.random.default_rng([seed, tile.batch.start]))
        terms = self.terms(tile, eta)
        square = np.maximum(terms.deviance, 0) if kind == "deviance" else terms.squared_pearson
        return np.copysign(np.sqrt(square * tile.precision), tile.y - mu)


@dataclass(frozen=True, eq=False)
class Multinomial(Model):
    levels: int

    def log_chances(self, tile: Tile) -> Floats:
        """A row for each level."""
        eta = logits(tile, self.estimates.working)
        if self.estimates.limit:
            units = np.eye(self.levels)[:, 1:]
            pairs = (units[:, None] - units).reshape(-1, self.levels - 1)
            signs = self.along_rays(tile, pairs).reshape(self.levels, self.levels, tile.count)
            beaten = (signs < 0).any(axis=1)
            undecided = (np.isnan(signs) & ~beaten & ~np.expand_dims(beaten, 1)).any(axis=(0, 1))
            eta = np.where(undecided, np.nan, np.where(beaten, -np.inf, eta))
        return np.where(self.undetermined(tile), np.nan, log_softmax(eta))

    def scores(self, tile: Tile) -> Floats:
        return (observed(tile, self.levels) - np.exp(self.log_chances(tile)))[1:] * tile.precision
