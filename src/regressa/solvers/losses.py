"""Half a GLM's mean deviance and its penalised Newton steps: by sweeps, for tall data."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import NamedTuple

import numpy as np

from regressa.arrays import Array, Floats
from regressa.design.learning import require_memory
from regressa.design.matrix import numbers_of
from regressa.design.tiles import Tile
from regressa.families.base import Terms
from regressa.linalg.arrow import Arrow
from regressa.linalg.gram import Gram
from regressa.solvers.likelihood import Likelihood
from regressa.solvers.quadratic import Arrowed, Penalty, Profiled, Quadratic

_CHEAP_INFORMATION = 2**18  # products, up to which a new information costs less than an update
_FAR = 150  # median distances from a column's middle
_ARROW_FROM = 8  # times as many columns as lie outside the largest factor
_LEAST_BEND = 0.1  # of the expected curvature


class Spot(NamedTuple):
    """The loss at some working coefficients, and minus its gradient."""

    at: Floats
    value: float
    score: Floats


class Loss(ABC):
    """`centre` and `spread` are the working columns' weighted means and standard deviations, over n."""

    exact = False  # whether one step reaches the optimum
    leaps = False  # whether each penalty starts with an evaluation at a guess
    lopsided = False  # whether a row far out in a column can hide the other rows' pull on it
    centre: Floats
    spread: Floats

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood, self.first = likelihood, int(likelihood.tiles.design.recipe.intercept)
        self._average(likelihood.tiles.sum(_totals))

    def _average(self, totals: Floats) -> None:
        self.weight, response, offset = totals.tolist()
        self.mean, self.mean_offset = response / self.weight, offset / self.weight

    @abstractmethod
    def evaluate(self, at: Floats, rough: Penalty | None = None) -> Spot:
        """A rough score need only serve a step at that penalty, and may have single precision."""

    @abstractmethod
    def step(
        self, spot: Spot, penalty: Penalty, guess: Floats, tolerance: float, exactly: bool, struggling: bool
    ) -> tuple[Floats, float]:
        """The penalised minimum of a quadratic model about the spot, and the step's squared length in that model."""

    def _standardise(self, centre: Floats, squares: Floats, variance: Floats, rounding: float) -> None:
        self.centre, self.spread = centre, np.sqrt(np.where(variance > rounding * squares, variance, 0.0))


def _totals(tile: Tile) -> Floats:
    return np.array([tile.weight, tile.total(tile.y), 0.0 if tile.offset is None else tile.total(tile.offset)])


def convex_terms(likelihood: Likelihood, y: Floats, eta: Floats) -> Terms:
    """With a curvature that is positive, and never below the observed one: steps by the expected one can cycle."""
    terms = partial(likelihood.family.terms, likelihood.link, y, eta)
    own = terms("expected" if likelihood.canonical else "observed")
    least = 0.0 if likelihood.convex else terms("expected").curvature
    assert own.curvature is not None
    assert least is not None
    return own._replace(curvature=np.maximum(own.curvature, _LEAST_BEND * least + 1e-12 * own.curvature.max(initial=0)))


def _has_far_row(tile: Tile) -> bool:
    """Such a row is most of its column's curvature until it is nearly certain, and then none of it."""
    layout = tile.tiles.design.layout
    for product in layout.products if tile.count else ():
        if (values := numbers_of(layout, tile.variable, product)) is not None:
            values = tile.of_kept(values)
            few = np.sort(values[:: tile.count // 128 + 1])
            middle = few[len(few) // 2]
            usual = np.sort(abs(few[few != middle] - middle))
            if len(usual) and max(values.max() - middle, middle - values.min()) > _FAR * usual[len(usual) // 2]:
                return True
    return False


def _information(likelihood: Likelihood, at: Floats, tile: Tile) -> Gram:
    terms = convex_terms(likelihood, tile.y, tile.eta(at))
    assert terms.curvature is not None
    return tile.x.products(terms.score, tile.weigh(terms.curvature))[1]


class Tall(Loss):
    """The information matrix serves many steps, kept current by BFGS updates, since it costs several plain sweeps.

    Where most columns are one factor's it is an arrow, which an update would fill, so each step has a new one.
    """

    information: Floats | Arrow

    def __init__(self, likelihood: Likelihood) -> None:
        require_memory(likelihood.tiles.design)
        super().__init__(likelihood)
        self._last: Spot | None = None
        self._renewed_at = np.inf
        layout = likelihood.tiles.design.layout
        full = np.flatnonzero(layout.position < layout.core_size)
        self._full = full if _ARROW_FROM * (len(full) + 8) < len(layout.names) and not likelihood.tiles.dense else None
        self._open()
        self.lopsided = not self.exact and any(list(likelihood.tiles.each(_has_far_row)))

    def _open(self) -> None:
        def products(tile: Tile) -> tuple[Floats, Gram]:
            return tile.x.products(tile.weigh(np.ones(tile.count)), tile.weights)

        sums, gram = self.likelihood.tiles.sum(products)
        self._describe(sums, self._packed(gram))

    def _packed(self, gram: Gram) -> Floats:
        return gram.dense() if self._full is None else Arrow.of(gram).packed

    def _matrix(self, packed: Floats) -> Floats | Arrow:
        return packed if self._full is None else Arrow(packed, self._full)

    def _describe(self, sums: Floats, gram: Floats) -> None:
        self._profile(gram / self.weight)
        centre, squares = sums / self.weight, self.information.diagonal()
        self._standardise(centre, squares, squares - centre**2, 1e-13)

    def evaluate(self, at: Floats, rough: Penalty | None = None) -> Spot:
        point = self.likelihood.evaluate(at, None)
        return Spot(at, point.deviance / (2 * self.weight), point.score / self.weight)

    def step(
        self, spot: Spot, penalty: Penalty, guess: Floats, tolerance: float, exactly: bool, struggling: bool
    ) -> tuple[Floats, float]:
        if not self.exact and spot is not self._last:
            self._update(spot, struggling)
        free, first = slice(self.first, None), self.first
        slopes = spot.score[free] - spot.score[:first].dot(self._means)
        model = self._model(slopes, spot.at[free])
        target = spot.at.copy()
        target[free] = model.minimum(penalty.of(free), guess[free], tolerance, exactly)
        if first:
            target[0] += spot.score[0] / self._corner - self._means[0].dot((target - spot.at)[free])
        move = target - spot.at
        return target, float(self.information.dot(move).dot(move))

    def _update(self, spot: Spot, struggling: bool) -> None:
        last, self._last = self._last, spot
        cheap = self.likelihood.tiles.table.rows * len(spot.at) ** 2 < _CHEAP_INFORMATION
        stale = struggling or self.lopsided or spot.value < 0.85 * self._renewed_at
        if last is None or isinstance(self.information, Arrow) or cheap or stale:
            gram = self.likelihood.tiles.sum(partial(_information, self.likelihood, spot.at))
            self._profile(self._packed(gram) / self.weight)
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

    def _profile(self, packed: Floats) -> None:
        """The intercept is not penalised, so it is eliminated."""
        first, self.information = self.first, self._matrix(packed)
        self._corner = packed[:first, :first].sum()
        self._means = packed[first:, :first].T / self._corner
        self._model: Callable[[Floats, Floats], Quadratic]
        if isinstance(self.information, Arrow):
            self._model = partial(Arrowed, Profiled(self.information, first))
        else:
            self._model = partial(Quadratic, packed[first:, first:] - packed[first:, :first].dot(self._means))


class Moments(NamedTuple):
    """All that least squares needs of some rows. The response z is measured from the offset and a base."""

    totals: Floats  # of w, wy, the weighted offset and wz²
    sums: Floats  # X'w
    right: Floats  # X'Wz
    gram: Floats  # whole, or packed as an arrow


class Squares(Tall):
    """Least squares, for which one sweep serves the whole path, and one more serves all the folds."""

    exact = True

    def _open(self) -> None:
        self.base = np.zeros(self.likelihood.tiles.design.size)
        self.base[: self.first] = self.mean - self.mean_offset
        self._adopt(Moments(*(each[0] for each in self.moments(None, 1))))

    def moments(self, labels: Array | None, count: int) -> Moments:
        """Of each fold, along a first axis. Without labels, all the rows are one fold."""
        base, first = float(self.base[0]), self.first

        def work(tile: Tile) -> tuple[Floats, Floats, tuple[tuple[Floats, Gram], ...]]:
            z, weights = tile.y - (base if tile.offset is None else tile.offset + base), tile.weigh(np.ones(tile.count))
            if labels is None:
                sums = np.empty(0) if first else tile.x.transposed_times(weights)[None]
                products = tile.x.products(weights * z, tile.weights)
                return np.append(_totals(tile), tile.total(z * z))[None], sums, (products,)
            own = tile.of_kept(labels[tile.batch.start : tile.batch.stop])
            summed = 1.0, tile.y, 0.0 if tile.offset is None else tile.offset, z * z
            totals = np.column_stack([np.bincount(own, weights * each, count) for each in summed]).astype(float)
            sums = np.array(
                [] if first else [each[0] for each in tile.x.products_by_fold(own, count, weights, weights)]
            )
            return totals, sums, tuple(tile.x.products_by_fold(own, count, weights * z, weights))

        totals, sums, parts = self.likelihood.tiles.sum(work)
        grams = np.array([self._packed(gram) for _, gram in parts])
        return Moments(totals, grams[:, :, 0] if first else sums, np.array([right for right, _ in parts]), grams)

    def of(self, moments: Moments) -> "Squares":
        """The loss of other rows."""
        other = copy(self)
        other._adopt(moments)
        return other

    def _adopt(self, moments: Moments) -> None:
        self._average(moments.totals[:3])
        self._describe(moments.sums, moments.gram)
        self._right, self._squares = moments.right / self.weight, float(moments.totals[3]) / self.weight

    def evaluate(self, at: Floats, rough: Penalty | None = None) -> Spot:
        move = at - self.base
        score = self._right - self.information.dot(move)
        return Spot(at, max(self._squares - float(move.dot(self._right + score)), 0.0) / 2, score)

    def deviances(self, moments: Moments, path: Floats) -> Floats:
        moves = path - self.base
        images = self._matrix(moments.gram).dot(moves.T).T
        return (moments.totals[3] - np.einsum("ij,ij->i", moves, 2 * moments.right - images)).clip(0)
