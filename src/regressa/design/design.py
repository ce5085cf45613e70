"""Everything learnt from the training rows that turns any rows into the model's columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regressa.arrays import Floats
from regressa.column import Kind
from regressa.design.absorbed import with_absorbed
from regressa.design.layout import Layout, Variable, lay_out
from regressa.design.recipe import Recipe
from regressa.formula.arguments import State
from regressa.linalg.gram import Inverse, Symmetric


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
        absorbed = tuple(place for place, _ in self.recipe.absorbed)
        layout = lay_out(self.variables[: len(self.recipe.regressors)], self.recipe.terms, self.recipe.intercept)
        return with_absorbed(layout, self.variables, absorbed) if absorbed else layout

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
        """R's coefficients from working ones, of one equation or several in turn. A matrix goes column by column."""
        stacked = working.reshape(len(working) // max(self.size, 1), self.size, working[:1].size)
        natural = stacked * self.column_scale[:, None]
        if self.recipe.intercept:
            natural[:, 0] -= self.column_shift @ stacked
        return natural.reshape(working.shape)

    def natural_errors(self, covariance: Inverse | Symmetric) -> Floats:
        """Standard errors of R's coefficients from a working covariance, without squaring any column's scale."""
        variances, size = covariance.diagonal(), max(self.size, 1)
        for first in range(0, len(variances) * self.recipe.intercept, size):
            intercept = np.zeros(len(variances))
            intercept[first : first + size] -= self.column_shift
            intercept[first] = 1
            variances[first] = covariance.form(intercept)
        return (np.sqrt(variances).reshape(len(variances) // size, self.size) * self.column_scale).ravel()

    def functionals(self, rows: Floats) -> Floats:
        """Linear combinations of R's coefficients, one to a row, as combinations of the working ones."""
        stacked = rows.reshape(len(rows), rows.shape[1] // self.size, self.size)
        shifted = stacked[..., :1] * self.column_shift if self.recipe.intercept else 0.0
        return (stacked * self.column_scale - shifted).reshape(rows.shape)

    def to_working(self, natural: Floats) -> Floats:
        working = (natural.T / self.column_scale).T
        if self.recipe.intercept:
            working[0] += self.column_shift @ working
        return working
