"""A GLM's fits without each of several parts of the rows, from sums over the parts.

A fold's information is the whole's less its own part's. For least squares one step with it is exact. Otherwise the
folds start at the whole's optimum and step together with that information held fixed, so a pass serves them all.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.design.tiles import Tile
from regressa.families.base import Curvature
from regressa.linalg.gram import Gram, Inverse, condition, invert
from regressa.solvers.likelihood import Likelihood
from regressa.sweep import add_up
from regressa.threads import ordered_map

_TRUSTED = 1e6  # the condition up to which a difference of cross-products keeps enough digits
_TOLERANCE = 1e-8  # of the error that is left in the fitted values, in residual standard deviations
_SLOWEST = 0.5  # a fold whose steps shrink less than this is left to the full solver
_PASSES = 30


class Refit(NamedTuple):
    coefficients: Floats
    deviance: float  # of its training rows


def without_each(likelihood: Likelihood, parts: Sequence[Sequence[Tile]], start: Floats) -> list[Refit | None]:
    """None for a fold that is no ordinary problem: one that lacks a level, or separates, or converges slowly."""
    columns, results = np.arange(len(start)), list[Refit | None]([None] * len(parts))
    deviances, scores, grams = _by_part(likelihood, parts, start, "observed")
    whole = add_up([replace(grams[0], left=0 * grams[0].left, tail=0 * grams[0].tail), *grams])
    if likelihood.linear:  # the sums are taken again at the optimum, or the deviances would be lost in rounding
        if (inverse := invert(whole, columns)) is None:
            return results
        start = start + inverse.solve(scores.sum(axis=0))
        deviances, scores, _ = _by_part(likelihood, parts, start, None)
    inverses: dict[int, Inverse] = {}
    for fold, gram in enumerate(grams):
        inverse = invert(replace(whole, left=whole.left - gram.left, tail=whole.tail - gram.tail), columns)
        if inverse and condition(whole, inverse) < _TRUSTED:
            inverses[fold] = inverse
    sums = np.column_stack([deviances, scores])
    total = sums.sum(axis=0)
    points = {fold: total - sums[fold] for fold in inverses}
    coefficients, sizes = dict.fromkeys(inverses, start), dict.fromkeys(inverses, np.inf)
    for _ in range(_PASSES):
        moving = {}
        for fold, point in points.items():
            step = inverses[fold].solve(point[1:])
            decrement = abs(float(step @ point[1:]))
            size = float(np.sqrt(decrement / point[0]))
            rate, sizes[fold] = size / sizes[fold], size
            coefficients[fold] = coefficients[fold] + step
            if likelihood.linear:
                if point[0] - decrement > total[0] / _TRUSTED:
                    results[fold] = Refit(coefficients[fold], point[0] - decrement)
            # The first step's error is half what the fixed information leaves in later ones.
            elif point[0] < np.inf and size * (2 * rate or 1.0) < _TOLERANCE:
                results[fold] = Refit(coefficients[fold], point[0] - decrement)
            elif point[0] < np.inf and rate < _SLOWEST:
                moving[fold] = coefficients[fold]
        if not moving:
            break
        points = _together(likelihood, parts, moving)
    return results


def _tiles(parts: Sequence[Sequence[Tile]]) -> list[tuple[int, Tile]]:
    return [(place, tile) for place, part in enumerate(parts) for tile in part]


def _by_part(
    likelihood: Likelihood, parts: Sequence[Sequence[Tile]], coefficients: Floats, curvature: Curvature
) -> tuple[Floats, Floats, list[Gram]]:
    def work(tile: Tile) -> tuple[float, Floats, Gram | None]:
        terms = likelihood.terms(tile, tile.eta(coefficients), curvature)
        weights = None if terms.curvature is None else tile.weigh(terms.curvature)
        return tile.total(terms.deviance), *likelihood.products(tile, tile.weigh(terms.score), weights)

    found: Iterator[tuple[float, Floats, Gram | None]] = ordered_map(work, [tile for _, tile in _tiles(parts)])
    deviances, scores, grams = zip(*[add_up([next(found) for _ in part]) for part in parts], strict=True)
    return np.array(deviances), np.array(scores), list(grams)


def _together(
    likelihood: Likelihood, parts: Sequence[Sequence[Tile]], coefficients: dict[int, Floats]
) -> dict[int, Floats]:
    """For each fold, the deviance and then the score of the other parts' rows."""

    def work(item: tuple[int, Tile]) -> Floats:
        own, tile = item
        sums = np.zeros((len(coefficients), tile.tiles.design.size + 1))
        for out, (fold, each) in zip(sums, coefficients.items(), strict=True):
            if fold != own:
                terms = likelihood.terms(tile, tile.eta(each), None)
                out[0], out[1:] = tile.total(terms.deviance), tile.x.transposed_times(tile.weigh(terms.score))
        return sums

    return dict(zip(coefficients, add_up(ordered_map(work, _tiles(parts))), strict=True))
