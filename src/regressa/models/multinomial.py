"""Softmax regression."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import overload

import numpy as np

from regressa import resources
from regressa.arrays import Floats
from regressa.data.output import unique_names
from regressa.data.source import Data
from regressa.design.recipe import FREQUENCIES, WEIGHTS, PerRow, recipe_for
from regressa.design.tiles import Tile, Tiles
from regressa.display.summary import figure
from regressa.errors import DataError, FormulaError
from regressa.formula.syntax import parse_formula
from regressa.inference.checks import Check, check_multinomial
from regressa.inference.distributions import cutoff
from regressa.inference.rows import Multinomial
from regressa.models.by import fit_by
from regressa.models.class_fit import ClassFit
from regressa.models.coefficient_fit import CoefficientFit, Statistics
from regressa.models.grouped_fits import GroupedFits
from regressa.models.storage import saveable
from regressa.models.training import Training, for_inference, prepare, trained
from regressa.solvers.glm import Estimates
from regressa.solvers.multinomial import maximise_softmax, observed
from regressa.threads import computing

MAX_LEVELS = 200

saveable(Multinomial)


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class MultinomialFit(ClassFit, CoefficientFit):
    """Its coefficients are log odds against the first level, and are named level:term."""

    _model: Multinomial

    @property
    def _equations(self) -> int:  # type: ignore[override]
        return len(self.levels) - 1

    @cached_property
    def _names(self) -> Sequence[str]:
        return unique_names([f"{level}:{name}" for level, name in zip(*self._labels().values(), strict=True)])

    def _labels(self) -> dict[str, list[str]]:
        names = self._design.layout.names
        return {"level": [level for level in self.levels[1:] for _ in names], "term": list(names) * self._equations}

    def _mean(self, tile: Tile) -> Floats:
        return np.exp(self._model.log_chances(tile))

    def _log_chances(self, tile: Tile) -> Floats:
        return self._model.log_chances(tile)

    def _tile_loss(self, tile: Tile, mean: Floats) -> Floats:
        return -2 * np.where(observed(tile, len(mean)), self._log_chances(tile), 0).sum(axis=0)

    def _band(self, tile: Tile) -> Floats:
        """The delta method on each level's log odds against the rest, which keeps the band between 0 and 1."""
        estimate = self._mean(tile)
        x, errors = np.hstack([block for _, block in tile.x.expanded()]), np.empty_like(estimate)
        for level, unit in enumerate(np.eye(len(estimate))):
            slopes = (unit[:, None] - estimate)[1:] / (1 - estimate[level])
            gradients = np.nan_to_num(slopes[:, None] * x, posinf=0, neginf=0).reshape(-1, tile.count).T
            errors[level] = np.sqrt([self._model.estimates.inverse.form(gradient) for gradient in gradients])
        factor = np.exp(cutoff(0.95, np.inf) * errors)
        return np.array([1 / (1 + (1 / estimate - 1) * each) for each in (factor, 1 / factor)])

    def _refit(self, tiles: Tiles) -> Estimates:
        return maximise_softmax(tiles, len(self.levels))[0].estimates

    def _checks(self, tiles: Tiles) -> list[Check]:
        return list(check_multinomial(for_inference(tiles), self._model, self.nobs))

    def _title(self) -> str:
        return f"Multinomial logit model, against the level '{self.levels[0]}'"

    def _facts(self) -> list[tuple[str, str]]:
        return [*self._deviances(), ("AIC", figure(self.aic, 7)), ("Observations", str(self.nobs))]


@overload
def multinomial(
    formula: str, data: Data, *, by: str | Sequence[str], weights: PerRow = ..., freq_weights: PerRow = ...
) -> GroupedFits: ...
@overload
def multinomial(formula: str, data: Data, *, weights: PerRow = ..., freq_weights: PerRow = ...) -> MultinomialFit: ...
@computing
def multinomial(
    formula: str,
    data: Data,
    *,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    by: Sequence[str] | str | None = None,
) -> MultinomialFit | GroupedFits:
    """Fit a softmax regression of a response with several levels. The first level is the reference.

    Args:
        formula: An R formula, such as "species ~ length + width".
        data: A frame, a dict of columns, a path or a File.
        weights: Prior weights: a column or an expression.
        freq_weights: How many rows each row stands for: a column or an expression.
        by: Fit the model to each group of this column, or of several.
    """
    if by is None:
        return _fit(prepare(formula, data, weights, freq_weights, None))
    return fit_by(_fit, formula, data, by, {WEIGHTS: weights, FREQUENCIES: freq_weights})


def _fit(training: Training) -> MultinomialFit:
    tiles, origin, source = with_levels(training)
    design = tiles.design
    assert design.response is not None
    label, levels = design.response.label, design.response.levels
    if design.recipe.absorbed:
        raise FormulaError("A multinomial model absorbs no factors. Write them as terms: + factor(g).")
    if design.recipe.offsets:
        raise FormulaError("A multinomial model takes no offset, since it has a linear predictor for each level.")
    if not 2 <= len(levels) <= MAX_LEVELS:
        raise DataError(
            f"The response {label} has {len(levels):,} different values; a multinomial model takes 2 to {MAX_LEVELS}. "
            "For a measured response use lm or glm."
        )
    if not design.size:
        raise FormulaError("A multinomial model needs an intercept or a term.")
    size = design.size * (len(levels) - 1)
    if 64 * size**2 > resources.current().memory:
        raise DataError(f"The model has {size:,} coefficients, too many for the memory. Use fewer terms or levels.")
    optimum, null = maximise_softmax(tiles, len(levels))
    sums = Statistics(optimum.deviance, null, np.nan, -optimum.deviance / 2, optimum.iterations)
    return MultinomialFit(design, origin, Multinomial(optimum.estimates, len(levels)), sums, _source=source)


def with_levels(training: Training, *, penalised: bool = False) -> Training:
    """Numbers can only be class codes here, so they become a factor, and the summary's formula shows it."""
    tiles, origin, source = training
    response, recipe = tiles.design.response, tiles.design.recipe
    if response is None or response.factor:
        return training
    if response.levels:
        raise FormulaError(f"The response {response.label} has two columns. Give one of levels, with freq_weights=.")
    formula = f"factor({response.label}) ~ {parse_formula(recipe.formula)[1].label}"
    recipe = recipe_for(formula, recipe.names, recipe.extras)
    again = trained(recipe, tiles.table, source, origin.pandas, penalised=penalised)
    return again._replace(origin=replace(again.origin, checksums=origin.checksums))
