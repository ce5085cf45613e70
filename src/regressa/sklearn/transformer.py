"""A formula's model matrix as a step of a pipeline."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from regressa.arrays import Array, Floats
from regressa.data.output import unique_names
from regressa.data.source import Source
from regressa.design.design import Design
from regressa.design.learning import learn_design
from regressa.design.recipe import recipe_for
from regressa.design.tiles import Tile
from regressa.errors import DataError, FormulaError
from regressa.models import storage
from regressa.models.training import Unseen, read_new
from regressa.sklearn.inputs import data_of, names_of, sides_of
from regressa.threads import computing


class FormulaTransformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """The columns that a formula makes, without the intercept's. Knots, scales and levels are learnt by `fit`.

    Args:
        formula: The terms, from a frame's names or an array's x0, x1 and so on.
        unseen: With nan, a level that training did not have gives a row of NaN, and is no error.
    """

    def __init__(self, formula: str = "~ .", *, unseen: Unseen = "error") -> None:
        self.formula, self.unseen = formula, unseen

    @computing
    def fit(self, X: Any, y: Any = None) -> Self:
        source, (response, right) = Source(data_of(self, X, fitting=True)), sides_of(self.formula)
        recipe = recipe_for(f"~ {right}", tuple(name for name in source.names() if name != response))
        if recipe.offsets or recipe.absorbed:
            raise FormulaError("Offsets and absorbed factors make no columns. Write them as plain terms.")
        table = source.read(recipe.wanted)
        table.survey()
        design = learn_design(recipe, table, penalised=True)[0].design
        plain = replace(design, centre=np.zeros_like(design.centre), scale=np.ones_like(design.scale))
        self.design_ = storage.pickled(plain)  # a design holds functions that pickle cannot
        return self

    @computing
    def transform(self, X: Any) -> Floats:
        """A row with a missing term is NaN throughout."""
        design = self._design()
        tiles = read_new(design, data_of(self, X, fitting=False), "complete predictors", self.unseen, {}).tiles

        def columns(tile: Tile) -> Floats:
            return np.hstack([np.empty((design.size, 0)), *(block for _, block in tile.x.expanded())])

        return tiles.per_row(columns, design.size)[design.recipe.intercept :].T

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """R's names for the columns."""
        design, own = self._design(), names_of(self)
        if input_features is not None and len(input_features) != len(own):
            raise DataError(f"input_features should have length equal to the {len(own):,} columns that fit saw.")
        if input_features is not None and hasattr(self, "feature_names_in_") and list(input_features) != own:
            raise DataError("input_features is not equal to feature_names_in_, the columns that fit saw.")
        return np.array(unique_names(list(design.layout.names))[design.recipe.intercept :], object)

    def _design(self) -> Design:
        check_is_fitted(self, "design_")
        return storage.decode(self.design_, lambda entry: entry["value"])
