"""Folds of lm and glm without refitting. They apply only where the answer is that of refitting."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from regressa.arrays import Array, Floats
from regressa.data.table import Batch
from regressa.design.learning import learn_design
from regressa.design.recipe import Recipe
from regressa.design.tiles import Tile, Tiles
from regressa.errors import RegressaError
from regressa.families.base import Family
from regressa.families.catalogue import family_of, link_of
from regressa.formula import factors
from regressa.inference.rows import Glm
from regressa.models.glm import glm
from regressa.models.lm import lm
from regressa.models.response import check_response
from regressa.models.training import for_inference, ready
from regressa.selection.study import Entrant, Study
from regressa.solvers.glm import maximise
from regressa.solvers.leaving_out import without_each
from regressa.solvers.likelihood import Likelihood
from regressa.solvers.methods import Method
from regressa.threads import ordered_map

_MOST_GLM_FOLDS = 40  # a pass visits each pair of folds
_MOST_CELLS = 2**24  # of all the folds' cross-products
_TILE = 2**15
_LEAST_FREEDOM = 1e-4  # of one less the leverage; below it, the quotient loses digits


class Quick(NamedTuple):
    """Some splits' results. `places` count the rows of each repeat in turn."""

    family: Family
    splits: Array
    training: Floats  # the deviance of each
    places: Array | slice
    mean: Floats
    deviance: Floats


def quick_folds(study: Study, entrant: Entrant, loss: str | None) -> Iterator[Quick]:
    """Those that can be had quickly, with their training `loss`. The others are left to be refitted."""
    likelihood, folds = _likelihood(study, entrant, loss), study.folds
    if likelihood is None:
        return
    if likelihood.linear and folds.count == len(study.rows) and study.units is None and len(folds.labels) == 1:
        yield _leave_one_out(likelihood, folds.splits, study.y)
        return
    layout = likelihood.tiles.design.layout
    if likelihood.tiles.table.spilled or folds.count * layout.working_size * layout.core_size > _MOST_CELLS:
        return
    start = np.zeros(likelihood.tiles.design.size)
    if not likelihood.linear:
        if folds.count > _MOST_GLM_FOLDS:
            return
        try:
            estimates = maximise(likelihood).estimates
        except RegressaError:
            return
        if estimates.limit or not estimates.estimated.all():
            return
        start = estimates.working
    for first in range(0, len(folds), folds.count):
        tests = [folds.test(first + fold) for fold in range(folds.count)]
        yield from _one_repeat(likelihood, start, tests, first, first // folds.count * len(study.rows))


def _likelihood(study: Study, entrant: Entrant, loss: str | None) -> Likelihood | None:
    candidate, recipe, folds = entrant.candidate, entrant.recipe, study.folds
    if candidate.function not in (lm, glm) or candidate.options.keys() - {"family", "link"}:
        return None
    if folds.forward or folds.count == 1 or recipe.absorbed or _learns(recipe):
        return None
    family = family_of(candidate.options.get("family", "gaussian"))
    link = link_of(candidate.options.get("link"), family)
    if not Method(family).is_plain or loss not in (None, "deviance", family.name == "gaussian" and "squared"):
        return None
    tiles = ready(learn_design(recipe, study.table(entrant))[0])
    check_response(tiles, family)
    likelihood = Likelihood(tiles, family, link)
    convex = likelihood.canonical or link.name in family.convex_links
    return likelihood if convex and likelihood.bounds == (-np.inf, np.inf) and tiles.design.size else None


def _learns(recipe: Recipe) -> bool:
    """Levels do not count: a fold that lacks one has a singular information, and is refitted."""
    harmless = list(factors.FUNCTIONS.values())
    parts = (part for expression in recipe.for_fitting for part in expression.walk())
    return any(part.function and part.function.learn and part.function not in harmless for part in parts)


def _one_repeat(likelihood: Likelihood, start: Floats, tests: list[Array], first: int, above: int) -> Iterator[Quick]:
    whole = likelihood.tiles

    def tiles_of(rows: Array) -> list[Tile]:
        tiles = Tiles(whole.design, whole.table.take(rows))
        tiles.dense, tiles.screened = whole.dense, False
        size = -(-len(rows) // -(-len(rows) // _TILE))
        return [Tile(tiles, Batch(tiles.table, at, min(at + size, len(rows)))) for at in range(0, len(rows), size)]

    parts = list(ordered_map(tiles_of, tests))
    refits = without_each(likelihood, parts, start)

    def tested(fold: int) -> Quick | None:
        if (refit := refits[fold]) is None:
            return None
        etas = [tile.eta(refit.coefficients) for tile in parts[fold]]
        deviances = [likelihood.terms(*each, None).deviance for each in zip(parts[fold], etas, strict=True)]
        mean, splits, training = likelihood.link.inverse(np.concatenate(etas)), [first + fold], [refit.deviance]
        places = above + tests[fold]
        return Quick(likelihood.family, np.array(splits), np.array(training), places, mean, np.concatenate(deviances))

    yield from filter(None, ordered_map(tested, range(len(parts))))


def _leave_one_out(likelihood: Likelihood, splits: Array, y: Floats) -> Quick:
    """A row's residual without it is its own over one less its leverage."""
    tiles, optimum = likelihood.tiles, maximise(likelihood)
    model = Glm(optimum.estimates, likelihood.family, likelihood.link)
    form = model.form(tiles.design.layout)

    def work(tile: Tile) -> tuple[Floats, Floats]:
        residual, free = tile.y - tile.eta(model.estimates.working), 1 - tile.weigh(tile.x.quadratic(form))
        error = residual / free
        left = optimum.deviance - tile.weigh(residual * error)
        error[(free < _LEAST_FREEDOM) | (left < 1e-6 * optimum.deviance)] = np.nan
        return error, left

    error, left = for_inference(tiles).per_row(work, 2)
    done = np.flatnonzero(~np.isnan(error)) if np.isnan(error).any() else slice(None)
    return Quick(likelihood.family, splits[done], left[done], done, (y - error)[done], np.square(error[done]))
