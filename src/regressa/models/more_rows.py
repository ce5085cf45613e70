"""A linear model that takes in further rows."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import TypeVar

import numpy as np

from regressa.data.source import Data
from regressa.design.growing import grown
from regressa.design.learning import Census
from regressa.design.recipe import PerRow
from regressa.design.tiles import Tile, Tiles
from regressa.errors import OptionError
from regressa.linalg.gram import Inverse
from regressa.metrics import Errors
from regressa.models.coefficient_fit import Statistics
from regressa.models.fit import Fit
from regressa.models.glm_core import GlmCore
from regressa.models.training import Origin, array_options, read_new, ready
from regressa.solvers.updating import Past, from_weights, past_of, translation, update
from regressa.sweep import add_up

Linear = TypeVar("Linear", bound=GlmCore)


def read_more(fit: Fit, more: Data, options: Mapping[str, PerRow]) -> tuple[Tiles, Census, Origin]:
    """Further rows, in a design with their new levels; their census; and the origin of all the rows together."""
    design, origin = fit._design, fit._origin
    for option, value in options.items():
        if value is None and option in array_options(design.recipe):
            raise OptionError(f"The fit was given an array as its {option}, so add_rows needs {option}= too.")
    read = read_new(design, more, "counted", "error", options).tiles
    read.table.survey()
    tiles, census = grown(read.design, read.table)
    missing = tuple((Counter(dict(origin.missing)) + Counter(read.table.missing)).items())
    both = add_up([census, origin.census])._replace(left_out=0)
    return (
        tiles,
        census,
        replace(origin, rows=origin.rows + read.table.rows, census=both, missing=missing, checksums=()),
    )


def with_rows(fit: Linear, more: Data, options: Mapping[str, PerRow]) -> Linear:
    design, estimates, given = fit._design, fit._model.estimates, dict(fit._design.recipe.extras)
    tiles, _, origin = read_more(fit, more, options)
    if tiles.design.layout.iterative:
        raise OptionError(
            "With absorbed factors of so many levels, a fit keeps too little to add rows. Fit to all rows."
        )
    past = past_of(estimates, np.empty((0, design.size)) if estimates.null is None else estimates.null)
    before = Errors(fit._origin.census.response[0], 0.0, fit.null_deviance, 0.0, 0.0)
    if design.recipe.intercept:
        before = before._replace(mean=past.x[:, 0].dot(past.y) / before.weight)
    if tiles.design.variables != design.variables:
        past = Past(past.x @ translation(design, tiles.design), past.y)

    def work(tile: Tile) -> tuple[Errors, float]:
        y = tile.y if tile.offset is None else tile.y - tile.offset
        return Errors.of(y, 0 * y, tile.weights), from_weights(tile)

    parts = list(ready(tiles).each(work))
    whole = reduce(Errors.merged, (errors for errors, _ in parts), before)
    rank, working, gain = update(tiles, past, whole.weight)
    deviance, null = (
        fit.deviance + gain,
        whole.variation if design.recipe.intercept else fit.null_deviance + whole.squared,
    )
    # What the weights add to the likelihood is all that it holds beside the deviance.
    earlier = fit.loglik - _loglik(fit.deviance, fit.nobs) if "weights" in given and fit.deviance else None
    logs = (fit._sums.from_weights if earlier is None else earlier) + sum(logs for _, logs in parts)
    loglik = float(_loglik(deviance, origin.census.observations) + logs)
    estimates = replace(
        estimates,
        working=working,
        inverse=Inverse(rank.inverse.extra, rank.inverse.root),
        estimated=np.isin(np.arange(len(working)), rank.columns),
        probes=rank.probes,
        condition=rank.condition,
        null=rank.null,
    )
    if estimates.absorption:
        levels = sum(len(tiles.design.variables[place].levels) for place, _ in design.recipe.absorbed)
        estimates = replace(estimates, absorption=estimates.absorption._replace(certain=np.zeros(levels)))
    return replace(
        fit,
        _design=replace(tiles.design, recipe=design.recipe),
        _origin=origin,
        _model=replace(fit._model, estimates=estimates),
        _sums=Statistics(deviance, null, deviance, loglik, 1, 0.0 if deviance else logs),
        _source=None,
    )


def _loglik(deviance: float, observations: float) -> float:
    return -observations / 2 * (np.log(2 * np.pi * deviance / observations) + 1)
