"""Softmax regression."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, overload

import numpy as np

from regressa import resources
from regressa.arrays import Floats
from regressa.data.output import unique_names
from regressa.data.source import Data
from regressa.design.design import Design
from regressa.design.recipe import FREQUENCIES, WEIGHTS, PerRow, recipe_for
from regressa.design.tiles import Tile, Tiles
from regressa.display.summary import figure
from regressa.errors import DataError, FormulaError
from regressa.formula.syntax import parse_formula
from regressa.inference.changes import Effects
from regressa.inference.checks import Check, check_multinomial
from regressa.inference.class_effects import ClassAverager
from regressa.inference.distributions import cutoff
from regressa.inference.rows import Multinomial
from regressa.models.by import fit_by
from regressa.models.class_fit import ClassFit
from regressa.models.coefficient_fit import Statistics
from regressa.models.effects_fit import EffectsFit
from regressa.models.grouped_fits import GroupedFits
from regressa.models.storage import saveable
from regressa.models.training import Training, for_inference, prepare, require_choice, trained
from regressa.solvers.glm import Estimates
from regressa.solvers.multinomial import maximise_softmax, observed
from regressa.threads import computing

MAX_LEVELS = 200
_FEW_LEVELS = 15  # up to which any response is taken for classes

saveable(Multinomial)


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class MultinomialFit(ClassFit, EffectsFit):
    """Its coefficients are log odds against the first level, and are named level:term."""

    _model: Multinomial

    @computing
    def residuals(self, kind: Literal["response", "pearson", "deviance"] = "response", *, data: Data = None) -> Floats:
        """A column for each level: 1 or 0 less its probability, or Pearson's. Deviance residuals have one column."""
        require_choice("kind", kind, ("response", "pearson", "deviance"))
        tiles, count = self._responding(data), len(self.levels)

        def by_level(tile: Tile) -> Floats:
            gaps = observed(tile, count) - (chances := self._mean(tile))
            return gaps if kind == "response" else np.where(gaps == 0, 0.0, gaps * np.sqrt(tile.precision / chances))

        if kind == "deviance":
            return tiles.per_row(lambda tile: np.sqrt(self._tile_loss(tile, self._mean(tile)) * tile.precision))[0]
        return np.ascontiguousarray(tiles.per_row(by_level, count).T)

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

    def _averager(self, tiles: Tiles) -> ClassAverager:
        return ClassAverager(tiles, self._model)

    def _effect_labels(self, effects: Effects) -> dict[str, list[str]]:
        own = {name: each * len(self.levels) for name, each in super()._effect_labels(effects).items()}
        return {"level": [level for level in self.levels for _ in effects.terms]} | own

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
    if len(levels) > _FEW_LEVELS:
        _require_classes(training.tiles.design, levels, origin.census.observations)
    if not design.size:
        raise FormulaError("A multinomial model needs an intercept or a term.")
    size = design.size * (len(levels) - 1)
    if 64 * size**2 > resources.current().memory:
        raise DataError(f"The model has {size:,} coefficients, too many for the memory. Use fewer terms or levels.")
    optimum, null = maximise_softmax(tiles, len(levels))
    sums = Statistics(optimum.deviance, null, np.nan, -optimum.deviance / 2, optimum.iterations)
    return MultinomialFit(design, origin, Multinomial(optimum.estimates, len(levels)), sums, _source=source)


def _require_classes(given: Design, levels: tuple[str, ...], rows: float) -> None:
    """The classes of a measurement or an identifier all separate, which would take minutes to find."""
    assert given.response is not None
    label, count = given.response.label, len(levels)
    found = f"The response {label} has {count} different values in {rows:,.0f} rows"
    remedy = "For a measurement use lm or glm, or cut() it into a few classes."
    if given.size > 1 and rows < 1.5 * count:
        raise DataError(f"{found}, so most classes have one row. {remedy} If rows are counts, use freq_weights=.")
    if not given.response.factor and (rows < 5 * count or any(float(level) % 1 for level in levels)):
        raise DataError(f"{found}, and looks like a measurement. {remedy} If they are classes, write factor({label}).")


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
