"""What trees and forests share: their predictors, their options, and how they predict."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from regressa.arrays import Array, Floats, Integers
from regressa.data.source import Data
from regressa.design.design import Design
from regressa.design.recipe import PerRow
from regressa.design.rows import Rows
from regressa.design.tiles import Tile, Tiles
from regressa.errors import DataError, FormulaError, OptionError, listing
from regressa.families.base import Family
from regressa.families.catalogue import family_of
from regressa.formula.calls import FUNCTIONS
from regressa.formula.expressions import Expression
from regressa.models.fit import Fit
from regressa.models.response import check_response, classified, require_threshold
from regressa.models.storage import saveable
from regressa.models.training import Training, Unseen, require_count, trained, understand
from regressa.threads import import_aside
from regressa.trees.growing import Rules
from regressa.trees.nodes import Grove

saveable(Grove)
saveable(Rules)

UNLIMITED = 2**31 - 1
_CACHED_CELLS = 2**18
_CONDITIONS = frozenset(("<", ">", "<=", ">=", "==", "!=", "&", "|", "%in%"))
_MOST_OBSERVATIONS = 1e15  # inexact counts would let a split leave one side empty


class Predictors(NamedTuple):
    """The columns that trees split. A term of several columns, such as pca(), gives several."""

    names: list[str]
    places: list[int]  # of each one's variable
    slots: Integers

    @staticmethod
    def of(design: Design) -> "Predictors":
        found = [
            (variable.label + suffix, place, (len(variable.levels) + 1) * variable.factor)
            for place, variable in enumerate(design.variables)
            for suffix in (variable.levels if variable.levels and not variable.factor else ("",))
        ]
        return Predictors(
            [each[0] for each in found], [each[1] for each in found], np.array([each[2] for each in found])
        )

    def matrix(self, tile: Tile) -> Floats:
        variables = [tile.variable(place) for place in range(self.places[-1] + 1)]
        plain = all(each.ndim == 1 for each in variables)
        x = np.array(variables, float) if plain else np.vstack(variables, dtype=float)
        x = np.ascontiguousarray(tile.of_kept(x).T)
        if len(factors := self.slots.nonzero()[0]):
            x[:, factors] = np.where(x[:, factors] < 0, self.slots[factors] - 1, x[:, factors])
        return x

    def rows(self, tile: Tile) -> Rows:
        return Rows.of(tile, self.matrix(tile))

    @property
    def row_bytes(self) -> int:
        """For training: the values, twice while they are gathered, their ranks, and the search's own room."""
        return 20 * len(self.names) + 500


def prepare_trees(formula: str, data: Data, weights: PerRow, freq_weights: PerRow) -> Training:
    recipe, source = understand(formula, data, weights, freq_weights, None)
    if recipe.offsets or recipe.absorbed:
        raise FormulaError("Trees take no offset() and no |. Write those as predictors, or model a rate with weights.")
    if not recipe.variables:
        raise FormulaError("A tree needs a predictor to split on. Name one after the ~.")
    own = source if source.repeatable else None
    training = trained(recipe.for_trees(), source.read(recipe.wanted), own, source.pandas, penalised=True)
    response = training.tiles.design.response
    if response and response.factor and len(response.levels) > 2:
        raise DataError(
            f"The response {response.label} has {len(response.levels):,} levels ({listing(response.levels)}). Trees "
            "predict a number or one of two classes. Use rg.multinomial, or fit one level against the rest."
        )
    check_response(training.tiles, _family(training.tiles.design))
    if training.origin.census.observations > _MOST_OBSERVATIONS:
        raise DataError("freq_weights add up to over 1e15, which is more than trees can count. Give them as weights.")
    load_kernels("growth", "descent")
    return training


def load_kernels(*names: str) -> None:
    for name in names:
        import_aside(f"regressa.trees.kernels.{name}", "the code for trees")


def rules_for(min_leaf: int, min_split: int, max_depth: int | None, min_gain: float) -> Rules:
    require_count("min_leaf", min_leaf, 1, UNLIMITED)
    require_count("min_split", min_split, 2, UNLIMITED)
    require_count("max_depth", 0 if max_depth is None else max_depth, 0, UNLIMITED)
    require_share("min_gain", min_gain)
    depth = UNLIMITED if max_depth is None else int(max_depth)
    return Rules(float(min_leaf), float(max(min_split, 2 * int(min_leaf))), depth, float(min_gain), 0, False)


def require_share(option: str, value: Any) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise OptionError(f"{option} is a share of the response's whole squared error, from 0 to 1, not {value!r}.")


def _family(design: Design) -> Family:
    response = design.recipe.response
    assert design.response is not None
    assert response is not None
    boolean = design.kinds.get(response.column or "") == "boolean" or _is_condition(response)
    return family_of("binomial" if design.response.levels or boolean else "gaussian")


def _is_condition(expression: Expression) -> bool:
    """Such as I(price > 100)."""
    if expression.function is FUNCTIONS["I"]:
        return _is_condition(expression.arguments[0])
    return not _CONDITIONS.isdisjoint(expression.operators)


@dataclass(frozen=True, eq=False, repr=False)
class TreeCore(Fit):
    _grove: Grove
    _rules: Rules

    @cached_property
    def _predictors(self) -> Predictors:
        return Predictors.of(self._design)

    @cached_property
    def _family(self) -> Family:
        return _family(self._design)

    def _predicted(self, data: Data, scale: str, threshold: float, unseen: Unseen) -> Array:
        require_threshold(scale, threshold, self._family.mean_range == (0, 1) or self._origin.census.binary)
        values = self._to_predict(data, unseen, None).tiles.per_row(self._mean)[0]
        return classified(self._design, values, threshold) if scale == "class" else values

    def _mean(self, tile: Tile) -> Floats:
        load_kernels("descent")
        x = self._predictors.matrix(tile)
        step = max(_CACHED_CELLS // x.shape[1], 2**13)  # each tree in turn reads all these rows
        parts = [self._grove.descend(x[start : start + step])[0] for start in range(0, max(len(x), 1), step)]
        return (parts[0] if len(parts) == 1 else np.concatenate(parts)) / len(self._grove.roots)

    def _loss(self, y: Floats, mean: Floats) -> Floats:
        """A leaf of one class does not rule out the other, so no probability counts as less than half a row's."""
        least = 0.5 / max(self._origin.census.response[0], self.nobs)
        return super()._loss(y, np.clip(mean, least, 1 - least) if self._family.mean_range == (0, 1) else mean)

    def _check_response(self, tiles: Tiles) -> None:
        check_response(tiles, self._family)

    def _columns_by(self, merits: Array) -> list[str]:
        """The data's columns behind the predictors that have any merit, the best first."""
        places = (self._predictors.places[j] for j in np.argsort(-merits, kind="stable")[: np.count_nonzero(merits)])
        return list(dict.fromkeys(name for place in places for name in self._design.recipe.variables[place].columns()))

    def _response_notes(self) -> list[str]:
        response = self._design.response
        classes = (
            [f"It predicts the probability that {response.label} is '{response.levels[1]}'."]
            if response and response.factor
            else []
        )
        return classes + self._row_notes()

    def _verify(self) -> None:
        self._grove.verify(self._predictors.slots)
        super()._verify()
