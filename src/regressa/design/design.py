"""Everything learnt from the training rows that turns any rows into the model's columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regressa.arrays import Floats
from regressa.column import Kind
from regressa.design.layout import Layout, Variable, lay_out
from regressa.design.recipe import Recipe
from regressa.formula.arguments import State
from regressa.linalg.gram import Inverse


@dataclass(frozen=True, eq=False)
class Design:
    """Solvers see each product as (x - centre) * scale, and their coefficients are called working ones."""

    recipe: Recipe
    kinds: Mapping[str, Kind]
    learnt: Mapping[str, State]
    response: Variable | None
    variables: tuple[Variable, ...]
    centre: Floats
    scale: Floats

    @cached_property
    def layout(self) -> Layout:
        return lay_out(self.variables, self.recipe.terms, self.recipe.intercept)

    @property
    def size(self) -> int:
        return len(self.layout.names)

    @cached_property
    def column_scale(self) -> Floats:
        return np.concatenate((self.scale, [1.0]))[self.layout.number_of]

    @cached_property
    def column_shift(self) -> Floats:
        """What centring took from each working column."""
        return np.concatenate((self.centre * self.scale, [0.0]))[self.layout.number_of]

    def to_natural(self, working: Floats) -> Floats:
        """R's coefficients from working ones. A matrix is converted column by column."""
        natural = (working.T * self.column_scale).T
        if self.recipe.intercept:
            natural[0] -= self.column_shift @ working
        return natural

    def natural_errors(self, covariance: Inverse) -> Floats:
        """Standard errors of R's coefficients from a working covariance, without squaring any column's scale."""
        variances = covariance.diagonal()
        if self.recipe.intercept:
            intercept = -self.column_shift
            intercept[0] = 1
            variances[0] = covariance.extra @ intercept**2 + np.square(intercept @ covariance.root).sum()
        return np.sqrt(variances) * self.column_scale

    def to_working(self, natural: Floats) -> Floats:
        working = (natural.T / self.column_scale).T
        if self.recipe.intercept:
            working[0] += self.column_shift @ working
        return working
