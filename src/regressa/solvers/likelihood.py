"""A GLM's deviance, score and information as one sweep."""

from collections.abc import Callable
from copy import copy
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from regressa.arrays import Floats
from regressa.design.tiles import Memo, Tile, Tiles
from regressa.families.base import Curvature, Family, Terms, eta_range, mean_range
from regressa.families.continuous import Gamma, Gaussian
from regressa.families.links import Identity, Link, Log
from regressa.linalg.gram import Gram, Triangle, triangle_of
from regressa.solvers.absorbing import NEGLIGIBLE, Absorber
from regressa.solvers.newton import Point
from regressa.sweep import add_up


class Opening(NamedTuple):
    """The normal equations of a least-squares start, at the prior weights, so that they also tell the rank."""

    gram: Gram
    right: Floats
    weight: float
    squares: float  # of the working response, which is measured from `base`
    base: float


class Likelihood:
    delicate = False  # absorbed factors nearly determine a regressor

    def __init__(self, tiles: Tiles, family: Family, link: Link) -> None:
        self.tiles, self.family, self.link = tiles, family, link
        self.bounds = eta_range(family, link)
        self.canonical = link.name == family.canonical_link
        self.linear = type(family) is Gaussian and type(link) is Identity
        self.steady = (type(family), type(link)) == (Gamma, Log)
        self._expected: Gram | None = None  # where that is steady
        self.ridge: Floats | None = None
        self.opened: Opening | None = None  # once it is known, which also gives X'WX at the prior weights

    def on(self, tiles: Tiles) -> Self:
        other = copy(self)
        other.tiles, other.opened, other._expected = tiles, None, None
        return other

    @cached_property
    def _targets(self) -> list[tuple[float, float, float]]:
        """For each end of the mean's range that a response can reach: its side, the mean, and the linear predictor."""
        means = np.array(mean_range(self.family, self.link))
        reached = np.isfinite(means) & self.family.allows(means)
        ends = zip((-1.0, 1.0), means.tolist(), self.link.link(means).tolist(), reached, strict=True)
        return [(side, mean, eta) for side, mean, eta, possible in ends if possible and eta == eta]

    @property
    def convex(self) -> bool:
        """Whether the deviance has one minimum, so that any start leads to it."""
        return self.canonical or self.link.name in self.family.convex_links

    @property
    def has_limit(self) -> bool:
        """Whether rows can draw the coefficients to infinity."""
        return any(abs(eta) == np.inf for *_, eta in self._targets)

    @property
    def has_edge(self) -> bool:
        """Whether rows can press on a finite bound."""
        return self.bounds != (-np.inf, np.inf) and any(abs(eta) < np.inf for *_, eta in self._targets)

    def ends(self, tile: Tile) -> Floats:
        """The bound that each row's linear predictor would reach if it could; NaN for a row with none."""
        result = np.full(tile.count, np.nan)
        for side, mean, eta in self._targets:
            result[side * tile.y >= side * mean] = eta
        return result

    def deviance_at_ends(self, tile: Tile) -> float:
        """Of rows that have reached their ends. It is zero unless responses lie beyond the link's range."""
        means = np.clip(tile.y, *mean_range(self.family, self.link))
        return tile.total(np.where(means == tile.y, 0.0, self.family.deviance(tile.y, means)))

    def eta(self, tile: Tile, coefficients: Floats) -> Floats:
        return tile.eta(coefficients)

    def terms(self, tile: Tile, eta: Floats, curvature: Curvature) -> Terms:
        return self.family.terms(self.link, tile.y, eta, curvature)

    def products(self, tile: Tile, score: Floats, weights: Floats | None) -> tuple[Floats, Gram | None]:
        return (tile.x.transposed_times(score), None) if weights is None else tile.x.products(score, weights)

    def evaluate(self, coefficients: Floats, curvature: Curvature) -> Point:
        low, high = self.bounds
        wants_pearson = not self.family.fixed_dispersion and (curvature == "expected" or self.canonical)
        unweighted = self.linear or (curvature == "expected" and self.steady)
        known = (self.opened.gram if self.opened else self._expected) if unweighted else None

        coupled = curvature and not known and self.tiles.design.layout.iterative
        weights_of = Memo(self.tiles, partial(self._weights, coefficients, curvature)) if coupled else None

        def work(tile: Tile) -> Point:
            eta = self.eta(tile, coefficients)
            inside = (low == -np.inf or eta.min(initial=np.inf) > low) and (
                high == np.inf or eta.max(initial=-np.inf) < high
            )
            terms = self.terms(tile, eta, None if known else curvature) if inside else None
            if terms is None or not abs(deviance := tile.total(terms.deviance)) < np.inf:
                return Point(np.inf, np.zeros(len(coefficients)), None, 0.0)
            pearson = tile.total(squared_pearson(terms)) if wants_pearson and curvature else 0.0
            weights = None if terms.curvature is None else tile.weigh(terms.curvature)
            if weights_of:
                weights_of.keep(tile, weights)
            return Point(deviance, *self.products(tile, tile.weigh(terms.score), weights), pearson)

        point = self.tiles.sum(work)
        if known:
            if isinstance(known.absorber, Absorber):
                known.absorber.negligible = NEGLIGIBLE * point.deviance
            return point._replace(information=known)
        if point.information and weights_of:
            self.couple(point.information, weights_of, point.deviance)
        elif unweighted and self.steady:
            self._expected = point.information
        return point

    def couple(self, gram: Gram, weights_of: Callable[[Tile], Floats | None], deviance: float) -> None:
        """Let cross-products that leave out those among absorbed factors be inverted all the same."""
        if gram.absorber:
            gram.absorber = Absorber(self.tiles, gram, weights_of, deviance)
            gram.absorber.delicate = self.delicate

    def _weights(self, coefficients: Floats, curvature: Curvature, tile: Tile) -> Floats | None:
        weights = self.terms(tile, self.eta(tile, coefficients), curvature).curvature
        return None if weights is None else tile.weigh(weights)

    def __getstate__(self) -> dict[str, Any]:
        """What a worker needs, without the sums that the solver holds."""
        return vars(self) | {"opened": None, "_expected": None}

    def factor(self, coefficients: Floats) -> Floats:
        if self.tiles.design.layout.iterative:
            return np.zeros((1, len(coefficients)))  # too wide for a QR decomposition, so it counts as singular
        upper = triangle(self.tiles, partial(self._weights, coefficients, "expected"))
        return upper if self.ridge is None else np.vstack([upper, np.diag(np.sqrt(self.ridge))])


class Shrunk(Likelihood):
    """With a penalty on the squared distance from an anchor."""

    def __init__(self, tiles: Tiles, family: Family, link: Link, ridge: Floats, anchor: Floats) -> None:
        super().__init__(tiles, family, link)
        self.ridge, self.stiffness, self.anchor = ridge, ridge, anchor

    def evaluate(self, coefficients: Floats, curvature: Curvature) -> Point:
        point, distance = super().evaluate(coefficients, curvature), coefficients - self.anchor
        pull = distance * self.stiffness
        return point._replace(deviance=point.deviance + float(pull @ distance), score=point.score - pull)


class InterceptOnly(Likelihood):
    """The null model, which never touches the predictors. It has one coefficient."""

    def eta(self, tile: Tile, coefficients: Floats) -> Floats:
        return np.full(tile.count, coefficients[0]) if tile.offset is None else tile.offset + coefficients[0]

    def products(self, tile: Tile, score: Floats, weights: Floats | None) -> tuple[Floats, Gram | None]:
        return np.array([score.sum()]), None if weights is None else Gram(np.array([[weights.sum()]]), np.empty(0))

    def factor(self, coefficients: Floats) -> Floats:
        return np.zeros((1, 1))  # one number fails Cholesky only if it is zero


def squared_pearson(terms: Terms) -> Floats:
    """(y - mu)^2 / V(mu), from terms with the expected curvature, or with none if that is one."""
    square = terms.score * terms.score
    return square if terms.curvature is None else np.divide(square, terms.curvature, out=square, where=square > 0)


def triangle(tiles: Tiles, weights_of: Callable[[Tile], Floats | None]) -> Floats:
    """R of the QR decomposition of the weighted model matrix."""

    def work(tile: Tile) -> Triangle | None:
        weights = weights_of(tile)
        pieces = (x if weights is None else x * np.sqrt(weights[rows]) for rows, x in tile.x.expanded())
        return add_up(Triangle(triangle_of(piece.T)) for piece in pieces if piece.size)

    total = tiles.sum(work)
    return total.upper if total else np.zeros((1, tiles.design.size))
