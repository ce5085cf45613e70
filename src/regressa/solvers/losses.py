"""Half a GLM's mean deviance and its penalised Newton steps: by sweeps for tall data, and in memory for wide."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from regressa import resources
from regressa.arrays import Floats, Mask
from regressa.design.learning import require_memory
from regressa.design.tiles import Tile, Tiles
from regressa.errors import DataError
from regressa.families.base import Curvature
from regressa.linalg.gram import Gram
from regressa.solvers.likelihood import Likelihood
from regressa.solvers.quadratic import FEW_COLUMNS, Penalty, Quadratic

_STRONG = 0.93  # a column whose slope is below this share of its penalty sits a step out


class Spot(NamedTuple):
    """The loss at some working coefficients, and minus its gradient."""

    at: Floats
    value: float
    score: Floats


class Loss(ABC):
    """`centre` and `spread` are the working columns' weighted means and standard deviations, over n."""

    exact = False  # whether one step reaches the optimum
    centre: Floats
    spread: Floats

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood, self.first = likelihood, int(likelihood.tiles.design.recipe.intercept)
        convex = likelihood.link.name in likelihood.family.convex_links
        self.curvature: Curvature = "observed" if convex else "expected"

        def sums(tile: Tile) -> Floats:
            offset = 0.0 if tile.offset is None else tile.total(tile.offset)
            return np.array([tile.weight, tile.total(tile.y), offset])

        self.weight, response, offset = likelihood.tiles.sum(sums).tolist()
        self.mean, self.mean_offset = response / self.weight, offset / self.weight

    @abstractmethod
    def evaluate(self, at: Floats) -> Spot: ...

    @abstractmethod
    def step(
        self, spot: Spot, penalty: Penalty, guess: Floats, tolerance: float, struggling: bool
    ) -> tuple[Floats, float]:
        """The penalised minimum of a quadratic model about the spot, and the step's squared length in that model."""

    def _standardise(self, centre: Floats, squares: Floats, variance: Floats, rounding: float) -> None:
        self.centre, self.spread = centre, np.sqrt(np.where(variance > rounding * squares, variance, 0.0))


class Tall(Loss):
    """The information matrix serves many steps, kept current by BFGS updates, since it costs several plain sweeps."""

    def __init__(self, likelihood: Likelihood) -> None:
        require_memory(likelihood.tiles.design)
        super().__init__(likelihood)
        self.exact = likelihood.linear

        def products(tile: Tile) -> tuple[Floats, Gram]:
            return tile.x.products(tile.weigh(np.ones(tile.count)), tile.weights)

        sums, gram = likelihood.tiles.sum(products)
        self._adopt(gram)
        centre, squares = sums / self.weight, self.information.diagonal()
        self._standardise(centre, squares, squares - centre**2, 1e-13)
        self._last: Spot | None = None
        self._renewed_at = np.inf

    def evaluate(self, at: Floats) -> Spot:
        point = self.likelihood.evaluate(at, None)
        return Spot(at, point.deviance / (2 * self.weight), point.score / self.weight)

    def step(
        self, spot: Spot, penalty: Penalty, guess: Floats, tolerance: float, struggling: bool
    ) -> tuple[Floats, float]:
        if not self.exact and spot is not self._last:
            self._update(spot, struggling)
        free, first = slice(self.first, None), self.first
        slopes = spot.score[free] - spot.score[:first].dot(self._means)
        model = Quadratic(self._centred, slopes, spot.at[free], gram=True)
        target = spot.at.copy()
        target[free] = model.minimum(penalty.of(free), guess[free], tolerance)
        if first:
            target[0] += spot.score[0] / self.information[0, 0] - self._means[0].dot((target - spot.at)[free])
        move = target - spot.at
        return target, float(move.dot(self.information).dot(move))

    def _update(self, spot: Spot, struggling: bool) -> None:
        last, self._last = self._last, spot
        if last is None or struggling or self.likelihood.tiles.dense or spot.value < 0.85 * self._renewed_at:
            gram = self.likelihood.evaluate(spot.at, self.curvature).information
            assert gram is not None
            self._adopt(gram)
            self._renewed_at = spot.value
            return
        move, change = spot.at - last.at, last.score - spot.score
        expected = self.information.dot(move)
        if 0.1 * move.dot(expected) < move.dot(change) < 10 * move.dot(expected):
            gained, lost = (
                np.outer(change, change / move.dot(change)),
                np.outer(expected, expected / move.dot(expected)),
            )
            self._profile(self.information + gained - lost)

    def _adopt(self, gram: Gram) -> None:
        self._profile(gram.dense() / self.weight)

    def _profile(self, information: Floats) -> None:
        """The intercept is not penalised, so it is eliminated."""
        first, self.information = self.first, information
        self._means = information[:first, first:] / information[:first, :first].sum()
        self._centred = information[first:, first:] - information[first:, :first].dot(self._means)


class Wide(Loss):
    """A step takes only the columns that are in the model or nearly so; the next evaluation checks all the others."""

    def __init__(self, likelihood: Likelihood) -> None:
        super().__init__(likelihood)
        self.x, self.y, self.offset, weights = in_memory(likelihood.tiles)
        self.shares = weights / self.weight
        self._solved: tuple[Floats, Penalty, Mask] | None = None  # the last step's end, and the columns that sat out
        centre = self.x.dot(self.shares)
        squares = np.einsum("ij,ij,j->i", self.x, self.x, self.shares)
        self._standardise(centre, squares, squares - centre**2, 1e-13)

    def evaluate(self, at: Floats) -> Spot:
        used, (low, high) = at.nonzero()[0], self.likelihood.bounds
        eta = at[used].dot(self.x[used]) + self.offset
        terms = self.likelihood.family.terms(self.likelihood.link, self.y, eta, self.curvature)
        value = self.shares.dot(terms.deviance) / 2
        if not (low < eta.min() and eta.max() < high and value < np.inf):
            return Spot(at, np.inf, at)
        assert terms.curvature is not None
        self._residuals = self.shares * terms.score
        self._weights = self.shares * np.maximum(terms.curvature, 1e-12 * terms.curvature.max())
        return Spot(at, value, self.x.dot(self._residuals))

    def step(
        self, spot: Spot, penalty: Penalty, guess: Floats, tolerance: float, struggling: bool
    ) -> tuple[Floats, float]:
        """The spot is the one that was evaluated last."""
        if self.likelihood.linear and self._solved and spot.at is self._solved[0] and penalty is self._solved[1]:
            others = self._solved[2]
            if (abs(spot.score[others]) <= penalty.l1[others]).all():
                return spot.at, 0.0
        chosen = (spot.at != 0) | (guess != 0) | (abs(spot.score) > _STRONG * penalty.l1)
        chosen[: self.first] = False
        columns, root, total = chosen.nonzero()[0], np.sqrt(self._weights), self._weights.sum()
        rows = self.x[columns]
        means = rows.dot(self._weights) * (self.first / total)
        rows -= means[:, None]
        rows *= root
        model = Quadratic(rows, self._residuals / root, spot.at[columns], gram=False)
        target = spot.at.copy()
        target[columns] = model.minimum(penalty.of(columns), guess[columns], tolerance)
        move, lift = (target - spot.at)[columns], self.first * spot.score[0] / total
        target[0] += lift - means.dot(move)
        chosen[: self.first] = True
        change, self._solved = move.dot(rows), (target, penalty, ~chosen)
        return target, float(change.dot(change) + total * lift**2)


def loss_of(likelihood: Likelihood) -> Loss:
    tiles = likelihood.tiles
    return (Wide if tiles.design.size > max(tiles.table.rows, FEW_COLUMNS) else Tall)(likelihood)


def in_memory(tiles: Tiles) -> tuple[Floats, Floats, Floats, Floats]:
    """The model matrix with a row for each column, and the responses, offsets and weights."""
    require_room(
        24 * tiles.table.rows * tiles.design.size, "This fit holds the model matrix", "Use fewer terms or rows"
    )

    def work(tile: Tile) -> tuple[list[Floats], Floats]:
        offset = np.zeros(tile.count) if tile.offset is None else tile.offset
        return [x for _, x in tile.x.expanded()], np.array([tile.y, offset, tile.weigh(np.ones(tile.count))])

    parts = list(tiles.each(work))
    y, offset, weights = np.concatenate([known for _, known in parts], axis=1)
    pieces = [x for own, _ in parts for x in own]
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=1), y, offset, weights


def require_room(needed: float, cause: str, remedy: str) -> None:
    if needed > (allowed := resources.current().memory):
        raise DataError(
            f"{cause} in memory, which needs about {needed / 2**30:,.2f} GB, and {allowed / 2**30:,.2f} GB is allowed. "
            f"{remedy}, or raise options(memory=)."
        )
