"""From a mixed model's training rows to its fit."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from regressa.arrays import Array, Floats, Integers
from regressa.design.groupings import Grouped, groupings_of
from regressa.design.tiles import Tile, Tiles
from regressa.errors import DataError
from regressa.families.base import Family
from regressa.families.catalogue import FAMILIES
from regressa.families.links import Link
from regressa.inference.rows import Glm
from regressa.linalg.gram import Inverse
from regressa.models.coefficient_fit import Statistics
from regressa.models.response import check_response
from regressa.models.training import Training
from regressa.multilevel.effects import Effects
from regressa.multilevel.estimation import Factor, Observed, estimate
from regressa.resources import require_memory_for
from regressa.solvers.glm import maximise, null_deviance
from regressa.solvers.likelihood import Likelihood
from regressa.solvers.methods import Method

AnyFit = TypeVar("AnyFit")

MAX_WIDTH = 30


def fit_mixed(
    kind: Callable[..., AnyFit],
    training: Training,
    family: Family,
    link: Link,
    reml: bool,
    allowed: Integers | None = None,
) -> AnyFit:
    """With the `allowed` columns for fixed effects, or all."""
    tiles, origin, source = training
    design, linear, rows = tiles.design, family.name == "gaussian", origin.census.observations
    check_response(tiles, family)
    groupings = groupings_of(design)
    seen = tiles.sum(lambda tile: tuple(np.bincount(g.codes(tile), minlength=len(g.levels)) for g in groupings))
    for grouped, counts in zip(groupings, seen, strict=True):
        _require_estimable(grouped, counts, rows, linear)
    width = sum(len(each.names) for each in groupings)
    effects = sum(len(each.names) * len(each.levels) for each in groupings)
    require_memory_for(
        f"A mixed model of {origin.census.counted:,} rows and {design.size + width:,} columns",
        8 * (origin.census.counted * (5 * design.size + 4 * width + 30) + 8 * effects * design.size),
        "Fit it to a sample of the groups, absorb them with lm('y ~ x | g')",
    )
    # The fit without groups gives a start, and finds the columns that are aliased and the rows that separate.
    free = not Method(family).is_plain
    plain = maximise(Likelihood(tiles, FAMILIES["poisson"] if free else family, link), allowed)
    if plain.problem is None:
        raise DataError(
            "The fixed effects predict every response with certainty, so no variance is left for groups. Use glm."
        )
    columns, working = plain.problem.rank.columns, plain.estimates.working.copy()
    observed = _gathered(plain.problem.likelihood.tiles, groupings, columns, working)
    found = estimate(observed, family, link, reml)
    del observed
    working[columns] += found.change
    root = np.zeros((design.size, len(columns)))
    root[columns] = found.errors / np.sqrt(found.dispersion)
    estimates = replace(plain.estimates, working=working, inverse=Inverse(np.zeros(design.size), root))
    model = Glm(estimates, found.family, link)
    null = null_deviance(Likelihood(tiles, found.family, link), plain)
    if linear:
        deviance = found.criterion - reml * 2 * float(np.log(design.column_scale[columns]).sum())
        logs = tiles.sum(lambda tile: tile.count_up(np.log(tile.precision)))
        null, loglik = float(rows * (1 + np.log(2 * np.pi * null / rows)) - logs), -deviance / 2
    else:

        def sums(tile: Tile) -> Floats:
            eta = model.eta(with_effects(tile, groupings, found.effects))
            excess = np.broadcast_to(found.family.loglik_excess(tile, 1.0, link, lambda: eta), tile.count)
            return np.array([tile.total(model.terms(tile, eta).deviance), excess.sum()])

        deviance, excess = tiles.sum(sums).tolist()
        loglik = -found.criterion / 2 + (0.0 if free else excess)
    statistics = Statistics(deviance, null, np.nan, loglik, found.evaluations)
    own = Method(family), reml, found.dispersion, found.effects, found.wobble, found.identified
    return kind(design, origin, model, statistics, *own, _source=source)


def with_effects(tile: Tile, groupings: Sequence[Grouped], effects: Effects) -> Tile:
    """With the groups' effects in its offset."""
    return tile.shifted(effects.added([g.codes(tile) for g in groupings], [g.columns(tile) for g in groupings]))


def _require_estimable(grouped: Grouped, counts: Integers, rows: float, linear: bool) -> None:
    name, levels = grouped.name, int(np.count_nonzero(counts))
    if levels < 2:
        raise DataError(
            f"{name} has only the level '{grouped.levels[counts.argmax()]}' in the rows that are used, so there is "
            "no variance between groups to estimate. Leave it out of the formula."
        )
    if len(grouped.names) > MAX_WIDTH:
        raise DataError(
            f"Each level of {name} has {len(grouped.names):,} random effects, and the limit is {MAX_WIDTH}. For a "
            f"factor f of many levels, write (1 | {name}/f) in place of (f | {name})."
        )
    for label, own in grouped.terms:
        if linear and (count := levels * (own.stop - own.start)) >= rows:
            raise DataError(
                f"{label} has {count:,} effects for the {levels:,} levels of {name}, and there are {rows:,.0f} "
                "rows, so its variance cannot be told from the residual's. Use fewer effects or larger groups."
            )


def _gathered(tiles: Tiles, groupings: Sequence[Grouped], columns: Integers, working: Floats) -> Observed:
    def work(tile: Tile) -> list[Array]:
        ones, x = np.ones(tile.count), np.empty((len(columns), tile.count))
        for rows, piece in tile.x.expanded():
            x[:, rows] = piece[columns]
        offset = working[columns] @ x + (0.0 if tile.offset is None else tile.offset)
        own = [x, tile.y, tile.weigh(ones), ones if tile.frequency is None else tile.frequency, offset]
        return own + [each for grouped in groupings for each in (grouped.codes(tile), grouped.columns(tile))]

    x, y, weights, counts, offset, *rest = (np.concatenate(each, -1) for each in zip(*tiles.each(work), strict=True))
    factors = [
        Factor(codes, len(grouped.levels), z, grouped.terms)
        for grouped, codes, z in zip(groupings, rest[::2], rest[1::2], strict=True)
    ]
    return Observed(x, y, weights, counts, offset, factors)
