"""A GLM's fits without each fold of the rows, from sums over the folds. The tiles must keep every row.

A fold's information is the whole's less its own rows'. For least squares one step with it is exact. Otherwise the
folds start near the whole's optimum and step together with that information held fixed, so a pass serves them all.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from regressa.arrays import Array, Floats
from regressa.data.table import Batch
from regressa.design.matrix import Form
from regressa.design.tiles import Tile
from regressa.errors import RegressaError
from regressa.linalg.gram import Gram, Inverse, condition, invert
from regressa.solvers.glm import maximise
from regressa.solvers.likelihood import Likelihood
from regressa.solvers.newton import newton
from regressa.solvers.search import set_up
from regressa.sweep import add_up

_TRUSTED = 1e6  # the condition, or the fall in the deviance, up to which a difference of sums keeps enough digits
_TOLERANCE = 1e-9  # of the error that is left in the fitted values, in residual standard deviations
_COSTLY_TOLERANCE = 2e-8
_SLOWEST = 0.5  # a fold whose steps shrink less than this is left to the full solver
_PASSES = 30
_LEAST_FREEDOM = 1e-4  # of one less the leverage; below it, the quotient loses digits


class LeftOut(NamedTuple):
    """NaN for a fold that is no ordinary problem: one that lacks a level, or separates, or converges slowly."""

    training: Floats  # each fold's deviance on its training rows
    mean: Floats  # each row's prediction, by the fit without its fold
    deviance: Floats  # of that prediction, at weight one


def first_point(likelihood: Likelihood) -> Floats | None:
    """Where the folds start; None if the whole has no ordinary optimum."""
    tiles = likelihood.tiles
    if likelihood.linear:
        start = np.zeros(tiles.design.size)
        if tiles.design.recipe.intercept:  # a rough level keeps the sums of squares small
            few = Tile(tiles, Batch(tiles.table, 0, min(tiles.table.rows, tiles.size)))
            start[0] = np.mean(few.y if few.offset is None else few.y - few.offset)
        return start
    try:
        problem = set_up(likelihood, np.arange(tiles.design.size))
    except RegressaError:
        return None
    # The folds' optima lie about this far from the whole's, so a closer start would be wasted.
    near = min((tiles.design.size / tiles.table.rows) ** 0.5 * 5, 1e-3 if tiles.dense else 0.05)
    found = newton(
        likelihood, problem.guess, problem.space, patient=False, tolerance=near, guess=problem.inverse, polish=False
    )
    return found.coefficients if found.inverse and not len(problem.rank.dropped) else None


def without_each_row(likelihood: Likelihood, start: Floats) -> LeftOut:
    """For least squares, where a row's residual without it is its own over one less its leverage."""

    def sums(tile: Tile) -> tuple[float, Floats, Gram]:
        residual = tile.y - _eta(tile, start)
        return float(residual @ (weighted := tile.weigh(residual))), *tile.x.products(weighted, tile.weights)

    tiles = likelihood.tiles
    squares, score, gram = tiles.sum(sums)
    inverse, ordinary = invert(gram, np.arange(len(start))), False
    if inverse and condition(gram, inverse) < _TRUSTED:
        step = inverse.solve(score)
        coefficients, deviance, delicate = start + step, squares - float(step @ score), False
        ordinary = deviance > squares / _TRUSTED
    if not (ordinary and inverse):
        estimates, deviance = maximise(likelihood)[:2]
        coefficients, inverse, delicate = estimates.working, estimates.inverse, estimates.condition > _TRUSTED
    form, found = Form(tiles.design.layout, inverse, delicate), np.empty((3, tiles.table.rows))

    def work(tile: Tile) -> None:
        training, mean, squared = found[:, tile.batch.start : tile.batch.stop]
        residual, free = tile.y - tile.eta(coefficients), 1 - tile.weigh(tile.x.quadratic(form))
        error = residual / free
        np.subtract(deviance, tile.weigh(residual * error), out=training)
        np.subtract(tile.y, error, out=mean)
        np.square(error, out=squared)
        training[(free < _LEAST_FREEDOM) | (training < deviance / _TRUSTED)] = np.nan

    tiles.sum(work)
    return LeftOut(*found)


def without_each_fold(likelihood: Likelihood, labels: Array, count: int, start: Floats) -> LeftOut:
    tiles, columns, training = likelihood.tiles, np.arange(len(start)), np.full(count, np.nan)
    sums, grams = _by_fold(likelihood, labels, count, start)
    whole = add_up([replace(grams[0], left=0 * grams[0].left, tail=0 * grams[0].tail), *grams])
    if likelihood.linear and (inverse := invert(whole, columns)):
        total = sums.sum(axis=0)
        if (step := inverse.solve(total[1:])) @ total[1:] > total[0] * 0.9999:  # little is left but rounding
            start = start + step
            sums = _by_fold(likelihood, labels, count, start)[0]
    inverses: dict[int, Inverse] = {}
    for fold, gram in enumerate(grams):
        inverse = invert(replace(whole, left=whole.left - gram.left, tail=whole.tail - gram.tail), columns)
        if inverse and condition(whole, inverse) < _TRUSTED:
            inverses[fold] = inverse
    total, tolerance = sums.sum(axis=0), _TOLERANCE if tiles.dense else _COSTLY_TOLERANCE
    points = {fold: total - sums[fold] for fold in inverses}
    coefficients, sizes = np.tile(start, (count, 1)), np.full(count, np.inf)
    for _ in range(_PASSES):
        moving = []
        for fold, point in points.items():
            step = inverses[fold].solve(point[1:])
            decrement = abs(step @ point[1:])
            size, left = np.sqrt(decrement / point[0]), point[0] - decrement
            rate, sizes[fold] = size / sizes[fold], size
            coefficients[fold] += step
            if likelihood.linear:
                training[fold] = left if left > total[0] / _TRUSTED else np.nan
            # The first step's error is half what the fixed information leaves in later ones.
            elif left < np.inf and size * (2 * rate or 1.0) < tolerance:
                training[fold] = left
            elif left < np.inf and rate < _SLOWEST:
                moving.append(fold)
        if not moving:
            break
        points = dict(zip(moving, _together(likelihood, labels, moving, coefficients), strict=True))
    coefficients[np.isnan(training)], found = 0, np.empty((2, tiles.table.rows))

    def predict(tile: Tile) -> None:
        rows = slice(tile.batch.start, tile.batch.stop)
        eta = tile.x.times_by_fold(labels[rows], coefficients)
        if tile.offset is not None:
            eta += tile.offset
        found[0, rows], found[1, rows] = likelihood.link.inverse(eta), likelihood.terms(tile, eta, None).deviance

    tiles.sum(predict)
    return LeftOut(training, *found)


def _eta(tile: Tile, coefficients: Floats) -> Floats:
    """A level alone needs no read of the predictors."""
    level = tile.tiles.design.recipe.intercept and tile.offset is None and not coefficients[1:].any()
    return np.full(tile.count, coefficients[0]) if level else tile.eta(coefficients)


def _by_fold(
    likelihood: Likelihood, labels: Array, count: int, coefficients: Floats
) -> tuple[Floats, tuple[Gram, ...]]:
    """A row for each fold with its own rows' deviance and then their score; and their information."""

    def work(tile: Tile) -> tuple[Floats, tuple[Gram, ...]]:
        own = labels[tile.batch.start : tile.batch.stop]
        terms = likelihood.terms(tile, _eta(tile, coefficients), "observed")
        assert terms.curvature is not None
        parts = tile.x.products_by_fold(own, count, tile.weigh(terms.score), tile.weigh(terms.curvature))
        scores, grams = zip(*parts, strict=True)
        return np.column_stack([np.bincount(own, tile.weigh(terms.deviance), count), scores]), grams

    return likelihood.tiles.sum(work)


def _together(likelihood: Likelihood, labels: Array, folds: list[int], coefficients: Floats) -> Floats:
    """A row for each of some folds, with the deviance and then the score of its training rows."""

    def work(tile: Tile) -> Floats:
        own, deviances = labels[tile.batch.start : tile.batch.stop], []
        scores = np.empty((len(folds), tile.count))
        for out, fold in zip(scores, folds, strict=True):
            terms, weights = likelihood.terms(tile, tile.eta(coefficients[fold]), None), tile.weigh(1.0 * (own != fold))
            deviances.append(terms.deviance @ weights)
            np.multiply(terms.score, weights, out=out)
        return np.column_stack([deviances, tile.x.transposed_many(scores)])

    return likelihood.tiles.sum(work)
