"""Maximum likelihood for softmax regression. The coefficients run level by level, without the first level's zeros."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np

from regressa.arrays import Floats, Integers, Mask
from regressa.design.tiles import Tile, Tiles
from regressa.families.base import Curvature
from regressa.linalg.gram import Gram, Triangle, condition, invert, triangle_of
from regressa.linalg.rank import suspected_dependence
from regressa.solvers.aliasing import Rank, find_rank
from regressa.solvers.glm import Optimum, estimates_from, not_converged
from regressa.solvers.newton import Point, Space, newton, trusted_condition
from regressa.solvers.separation import Attempt, Cells, find_limit
from regressa.sweep import add_up

_MANY_LEVELS = 40  # of the largest factor, from which it pays to eliminate that first


def logits(tile: Tile, coefficients: Floats) -> Floats:
    """A row for each level, the first's included."""
    equations = coefficients.reshape(-1, tile.tiles.design.size)
    return np.array([np.zeros(tile.count), *map(tile.x.times, equations)])


def log_softmax(eta: Floats) -> Floats:
    eta = eta - eta.max(axis=0)
    # log1p of the others' sum keeps the digits of a probability near one.
    top = eta == 0
    return eta - np.log1p(np.where(top, 0, np.exp(eta)).sum(axis=0) + (top.sum(axis=0) - 1))


def observed(tile: Tile, levels: int) -> Mask:
    return tile.y == np.arange(levels)[:, None]


class Softmax:
    canonical = True

    def __init__(self, tiles: Tiles, levels: int, space: Space, ruled_out: Cells | None = None) -> None:
        self.tiles, self.levels, self.space, self.ruled_out = tiles, levels, space, ruled_out
        self.ridge: Floats | None = None

    def _log_chances(self, tile: Tile, coefficients: Floats) -> Floats:
        eta = logits(tile, coefficients)
        return log_softmax(np.where(self.ruled_out(tile), -np.inf, eta) if self.ruled_out else eta)

    def evaluate(self, coefficients: Floats, curvature: Curvature) -> Point:
        pairs = list(combinations_with_replacement(range(self.levels - 1), 2))

        def work(tile: Tile) -> tuple[float, Floats, tuple[Gram, ...]]:
            log_chances, actual = self._log_chances(tile, coefficients), observed(tile, self.levels)
            chances, others = np.exp(log_chances[1:]), -np.expm1(log_chances[1:])
            residuals = [tile.weigh(each) for each in np.where(actual[1:], others, -chances)]
            deviance = -2 * tile.total(np.where(actual, log_chances, 0).sum(axis=0))
            if not curvature:
                return deviance, np.concatenate([tile.x.transposed_times(each) for each in residuals]), ()
            weights = (tile.weigh(chances[a] * (others[a] if a == b else -chances[b])) for a, b in pairs)
            found = [tile.x.products(residuals[a], each) for (a, _), each in zip(pairs, weights, strict=True)]
            score = np.concatenate([each for (a, b), (each, _) in zip(pairs, found, strict=True) if a == b])
            return deviance, score, tuple(gram for _, gram in found)

        deviance, score, grams = self.tiles.sum(work)
        if self.ridge is not None:
            deviance, score = deviance + self.ridge.dot(coefficients**2), score - self.ridge * coefficients
        if not grams:
            return Point(deviance, score, None, 0.0)
        size = self.tiles.design.size
        whole = np.empty((self.levels - 1, size, self.levels - 1, size))
        for (a, b), gram in zip(pairs, grams, strict=True):
            whole[a, :, b] = whole[b, :, a] = gram.dense()
        information = Gram(whole.reshape(len(score), len(score)), np.empty(0))
        if len(lead := grams[0].parts(np.arange(size)).lead) >= _MANY_LEVELS:
            information.cells = lead[:, None] + size * np.arange(self.levels - 1)
        return Point(deviance, score, information, 0.0)

    def factor(self, coefficients: Floats) -> Floats:
        def work(tile: Tile) -> Triangle | None:
            chances = np.exp(self._log_chances(tile, coefficients))
            # The information is the covariance of (level indicators) x, so each level gives a row of its root.
            roots = (
                np.sqrt(tile.weigh(chances[level])) * (np.eye(self.levels)[1:, [level]] - chances[1:])
                for level in range(self.levels)
            )
            pieces = (_kronecker(root[:, rows], x) for root in roots for rows, x in tile.x.expanded())
            return add_up(Triangle(triangle_of(piece)) for piece in pieces if piece.size)

        found = self.tiles.sum(work)
        return found.upper if found else np.zeros((1, len(coefficients)))

    def margins(self, tile: Tile, direction: Floats) -> Floats:
        eta = logits(tile, direction)
        return np.where(observed(tile, self.levels), eta, 0).sum(axis=0) - eta

    def vectors(self, tile: Tile, cells: Mask) -> Iterator[Floats]:
        for level, chosen in enumerate(cells):
            few = tile.only(chosen)
            signs = (observed(few, self.levels) - np.eye(self.levels)[:, [level]])[1:]
            yield from (_kronecker(signs[:, rows], x) for rows, x in few.x.expanded())

    def without(self, cells: Cells) -> "Softmax":
        return Softmax(self.tiles, self.levels, self.space, cells)

    def attempt(self, start: Floats, patient: bool) -> Attempt:
        information, columns = self.evaluate(0 * start, "expected").information, self.space.columns
        assert information is not None
        floor = np.full(len(start), np.inf)
        floor[columns] = 1e-9 * np.sqrt(self.space.weight / self.tiles.table.rows)
        dropped, null = suspected_dependence(information, floor)
        kept = np.delete(np.arange(len(start)), dropped)
        inverse = invert(information, kept)
        assert inverse is not None
        rank = Rank(kept, dropped, inverse, condition(information, inverse), null, null[:0])
        space = replace(self.space, columns=kept, condition=rank.condition)
        return Attempt(rank, newton(self, 0 * start, space, patient=patient))


def _kronecker(by_level: Floats, x: Floats) -> Floats:
    return (by_level[:, None] * x).reshape(len(by_level) * len(x), x.shape[1]).T


def maximise_softmax(tiles: Tiles, levels: int) -> tuple[Optimum, float]:
    """The optimum, and the null deviance."""
    design = tiles.design

    def opening(tile: Tile) -> tuple[Gram, Floats]:
        counts = np.bincount(tile.y.astype(np.intp), tile.weights, levels).astype(float)
        return tile.x.products(tile.y, tile.weights)[1], counts

    gram, counts = tiles.sum(opening)
    weight, everything = float(counts.sum()), np.arange(design.size)
    rank = find_rank(tiles, gram, weight, everything)
    columns: Integers = (rank.columns + design.size * np.arange(levels - 1)[:, None]).ravel()
    trusted = trusted_condition(tiles.table.rows * len(columns) ** 2 * levels)
    space = Space(columns, rank.condition, trusted, weight / levels, 1.0, 10.0, not tiles.dense)
    shares, start = (
        counts / weight if design.recipe.intercept else np.full(levels, 1 / levels),
        np.zeros((levels - 1, design.size)),
    )
    if design.recipe.intercept:
        start[:, 0] = np.log(np.maximum(shares[1:], 1e-10) / max(shares[0], 1e-10))
    guess = start.ravel()
    if sample := tiles.sample():
        share = sample.sum(lambda tile: tile.weight) / weight
        small = Softmax(sample, levels, replace(space, weight=max(space.weight * share, 1e-300)))
        small.ridge = np.tile(np.where(design.layout.number_of < 0, 1.0, 0.01), levels - 1) * weight / tiles.table.rows
        guess = newton(small, guess, small.space, limit=12, tolerance=5e-3, polish=False).coefficients
    problem, limit = Softmax(tiles, levels, space), None
    found, whole = newton(problem, guess, space, patient=False), rank._replace(columns=columns)
    if found.inverse is None:
        separated = find_limit(problem, Attempt(whole, found), design.to_natural)
        if separated:
            limit, cells, guess = separated
            found = problem.without(cells).attempt(guess, True).solution
        else:
            found = newton(problem, found.coefficients, space)
    if found.inverse is None:
        raise not_converged(design.layout.names * (levels - 1), found.step)
    optimum = Optimum(estimates_from(whole, found, limit), max(0.0, found.point.deviance), 0.0, found.iterations, None)
    return optimum, -2 * float(counts[counts > 0].dot(np.log(shares[counts > 0])))
