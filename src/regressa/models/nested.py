"""Tests between nested fits."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from regressa.arrays import Floats
from regressa.data.output import Frame
from regressa.data.source import Data
from regressa.data.table import Batch
from regressa.design.groupings import random_within
from regressa.design.tiles import Tile, Tiles
from regressa.errors import DataError, OptionError
from regressa.inference.distributions import deviance_tests
from regressa.models.coefficient_fit import CoefficientFit
from regressa.models.fit import Fit
from regressa.models.glm_core import GlmCore
from regressa.models.training import read_new
from regressa.solvers.aliasing import find_rank
from regressa.sweep import is_spread
from regressa.threads import computing


@computing
def anova(*fits: Any, data: Data = None) -> Frame:
    """Test each fit against the next smaller one: by F where the dispersion is estimated, else by chi-squared.

    The fits must have the same response, rows and family, and each must lie within the next. They are listed from the
    smallest. One fit alone gives its own `anova()`.
    """
    if len(fits) == 1 and hasattr(fits[0], "anova"):
        return fits[0].anova(data=data)
    if len(fits) > 1 and all(isinstance(fit, Fit) and fit._design.recipe.curve for fit in fits):
        return _of_curves(fits)
    if len(fits) > 1 and any(isinstance(fit, Fit) and fit._design.recipe.random for fit in fits):
        return _of_mixed(fits, data)
    if len(fits) < 2 or not all(isinstance(fit, CoefficientFit) for fit in fits):
        raise OptionError("anova compares two or more fits of lm, glm, multinomial, mixed or nls: anova(small, large).")
    ordered = sorted(fits, key=lambda fit: fit.rank)
    for small, large in pairwise(ordered):
        _require_same_kind(small, large)
        _require_same_rows(small, large)
        _require_nested(small, large, data)
    largest = ordered[-1]
    # Each negative binomial fit has its own theta, so only their likelihoods compare.
    by_likelihood = isinstance(largest, GlmCore) and largest._theta_error is not None
    by_likelihood |= hasattr(largest, "_given_df")  # and each Student-t fit its own scale
    criteria = [-2 * fit.loglik if by_likelihood else fit.deviance for fit in ordered]
    falls = [(criteria[k] - criteria[k + 1], ordered[k + 1].rank - ordered[k].rank) for k in range(len(fits) - 1)]
    return _table(ordered, falls, np.inf if by_likelihood else largest._test_df)


def _of_curves(fits: Sequence[Any]) -> Frame:
    """As in R, that each curve is a special case of the next is taken on trust."""
    ordered = sorted(fits, key=lambda fit: fit.rank)
    for small, large in pairwise(ordered):
        _require_same_rows(small, large)
        if small.rank == large.rank or small.deviance < large.deviance * (1 - 1e-9):
            raise OptionError(
                f"These fits are not nested: {large.formula} does not contain {small.formula}. Compare their AIC."
            )
    falls = [(small.deviance - large.deviance, large.rank - small.rank) for small, large in pairwise(ordered)]
    return _table(ordered, falls, ordered[-1].df_residual)


def _of_mixed(fits: Sequence[Any], data: Data) -> Frame:
    """By their likelihoods, as in lme4: a fit by REML is first refitted by ML. The smallest may be of lm or glm."""
    if not all(isinstance(fit, GlmCore) or (isinstance(fit, Fit) and fit._design.recipe.random) for fit in fits):
        raise OptionError("anova compares a mixed fit with other fits of mixed, lm or glm.")

    ordered = sorted(fits, key=lambda fit: fit._parameters)
    for small, large in pairwise(ordered):
        _require_same_kind(small, large)
        _require_same_rows(small, large)
        _require_nested(small, large, data)
        if small._parameters == large._parameters or not random_within(small._design, large._design):
            raise OptionError(
                f"These fits are not nested: {large.formula} does not contain {small.formula}. Compare their AIC, "
                "with reml=False."
            )
    ordered = [fit._by_ml(data) if getattr(fit, "reml", False) else fit for fit in ordered]
    falls = [(2 * (b.loglik - a.loglik), b._parameters - a._parameters) for a, b in pairwise(ordered)]
    own = {"term": [fit.formula for fit in ordered], "parameters": [fit._parameters for fit in ordered]}
    own |= {name: [getattr(fit, name) for fit in ordered] for name in ("loglik", "aic", "bic")}
    return ordered[-1]._table(own | deviance_tests([(np.nan, 0), *falls], 1.0, np.inf))


def _table(ordered: Sequence[Any], falls: list[tuple[float, int]], df: float) -> Frame:
    largest = ordered[-1]
    tests = deviance_tests([(np.nan, 0), *falls], largest.dispersion if df < np.inf else 1.0, df)
    own = {"term": [fit.formula for fit in ordered], "df_residual": [fit.df_residual for fit in ordered]}
    return largest._table(own | {"residual_deviance": [fit.deviance for fit in ordered]} | tests)


def _require_same_kind(small: CoefficientFit, large: CoefficientFit) -> None:
    def kind(fit: Any) -> str:
        if fit._loss_name.startswith("pinball"):
            raise OptionError("Quantile fits have no likelihood-ratio test. Use the larger fit's hypothesis().")
        if hasattr(fit, "_given_df"):
            return f"Student-t with {'estimated' if fit._given_df is None else format(fit._given_df, 'g')} df"
        if not (isinstance(fit, GlmCore) or fit._design.recipe.random):
            return "multinomial"
        if fit._method.firth:
            raise OptionError("Firth fits of different terms have different penalties. Use the larger fit's drop1().")
        theta = getattr(fit._method.family, "theta", None)
        return f"{fit.family.name}{f'({theta:g})' if theta else ''} with the {fit.link.name} link"

    if kind(small) != kind(large):
        raise OptionError(
            f"These fits are not nested: one is {kind(small)}, the other {kind(large)}. Compare their AIC."
        )


def _require_same_rows(small: Fit, large: Fit) -> None:
    one, other = small._origin, large._origin
    remedy = "Fit both to the same rows, for example after dropping those with missing values."
    if small.nobs != large.nobs or (one.rows == other.rows and one.census.left_out != other.census.left_out):
        raise DataError(f"The fits use different rows ({small.nobs:,} and {large.nobs:,} of them). {remedy}")
    # Tables of one length must agree in every shared column; others, in the response and weights of the rows used.
    theirs = dict(other.checksums)
    differing = [
        name for name, checksum in one.checksums if one.rows == other.rows and theirs.get(name, checksum) != checksum
    ]
    if differing or not np.allclose(one.census.response, other.census.response, rtol=1e-9, atol=0):
        what = f"values of {differing[0]}" if differing else "rows, responses or weights"
        raise DataError(f"The fits have different {what}. {remedy}")


def _require_nested(small: CoefficientFit, large: CoefficientFit, data: Data) -> None:
    """By their terms where that shows it; else, as for x within poly(x, 3), by the columns themselves."""
    inner, outer = small._design.recipe, large._design.recipe
    terms = [
        {frozenset(recipe.variables[place].label for place in term) for term in recipe.terms}
        | {frozenset([recipe.variables[place].label]) for place, _ in recipe.absorbed}
        for recipe in (inner, outer)
    ]
    offsets = [sorted(offset.label for offset in recipe.offsets) for recipe in (inner, outer)]
    if terms[0] <= terms[1] and inner.intercept <= outer.intercept and offsets[0] == offsets[1]:
        return
    tiles, source, _ = large._training(data)
    if is_spread(tiles.table) or tiles.design.layout.iterative:
        raise OptionError(f"The terms of {large.formula} must include those of {small.formula}, for data like these.")
    if small._origin.rows == large._origin.rows:
        table = small._training(data).tiles.table
        own = Tiles(small._design, table, "complete predictors").plan()
    else:
        own = read_new(small._design, source.data, "complete predictors", "nan", {}).tiles
    generic = np.random.default_rng(0).uniform(1, 2, own.design.size)

    def left_over(tile: Tile, coefficients: Floats) -> Floats:
        """What these coefficients of the large model miss of a generic prediction of the small one."""
        kept = np.ones(len(tile.batch), bool) if tile.kept is None else tile.kept
        return Tile(own, Batch(own.table, tile.batch.start, tile.batch.stop), kept).eta(generic) - tile.eta(
            coefficients
        )

    def squares(coefficients: Floats) -> float:
        return tiles.sum(lambda tile: tile.total(left_over(tile, coefficients) ** 2))

    found, weight = np.zeros(tiles.design.size), tiles.sum(lambda tile: tile.weight)
    whole, gram = squares(found), tiles.sum(lambda tile: tile.x.products(np.zeros(tile.count), tile.weights)[1])
    inverse = find_rank(tiles, gram, weight, np.arange(len(found))).inverse

    def step(start: Floats) -> Floats:
        return start + inverse.solve(
            tiles.sum(lambda tile: tile.x.transposed_times(tile.weigh(left_over(tile, start))))
        )

    found = step(step(found))  # the second step mends the rounding of the first
    if not squares(found) <= 1e-12 * (weight + whole):
        raise OptionError(
            f"These fits are not nested: {large.formula} does not contain {small.formula}. Compare their AIC."
        )
