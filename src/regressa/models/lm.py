"""Least squares."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self, overload

import numpy as np

from regressa.arrays import Integers
from regressa.data.source import Data
from regressa.design.recipe import FREQUENCIES, OFFSET, WEIGHTS, PerRow
from regressa.display.summary import figure, p_text
from regressa.families.catalogue import FAMILIES
from regressa.families.links import LINKS
from regressa.inference.distributions import f_tail
from regressa.linalg.gram import triangle_of
from regressa.models.by import fit_by
from regressa.models.descent import Solver, descent_of
from regressa.models.glm import fit_glm
from regressa.models.glm_fit import GlmFit
from regressa.models.grouped_fits import GroupedFits
from regressa.models.more_rows import with_rows
from regressa.models.storage import saveable
from regressa.models.training import prepare
from regressa.solvers.methods import Method
from regressa.threads import computing


@saveable
class LmFit(GlmFit):
    """A linear model fitted by least squares."""

    _usual_residual = "response"
    _clustered_as = "HC1"
    _is_linear = True

    @property
    def sigma(self) -> float:
        """The residual standard error."""
        return self.dispersion**0.5

    @property
    def r_squared(self) -> float:
        """Of the response less any offset; as in R, about zero if there is no intercept."""
        if not self._model_df:
            return 0.0
        return max(1 - self.deviance / self.null_deviance, 0.0) if self.null_deviance else np.nan

    @property
    def adj_r_squared(self) -> float:
        return 1 - (1 - self.r_squared) * self.df_null / self.df_residual if self.df_residual else np.nan

    @computing
    def add_rows(
        self, more: Data, *, weights: PerRow = None, freq_weights: PerRow = None, offset: PerRow = None
    ) -> Self:
        """The exact fit to the rows so far and these, without reading the earlier ones.

        New levels get their coefficients. Knots and scales stay as first learnt. The options are for a fit that was
        given arrays; columns and expressions are read from `more`.
        """
        grown = with_rows(self, more, {WEIGHTS: weights, FREQUENCIES: freq_weights, OFFSET: offset})
        return replace(grown, _history=None)

    @property
    def _model_df(self) -> int:
        return self.df_null - self.df_residual

    def _explained_by(self, columns: Integers) -> float:
        """What leaving these columns out would add to the residual sum of squares."""
        estimates = self._model.estimates
        upper = triangle_of(estimates.inverse.whole_root(columns).T)
        return float(np.square(np.linalg.solve(upper.T, estimates.working[columns])).sum())

    def _within_r_squared(self) -> float:
        """The share that the regressors explain of what the absorbed factors leave."""
        estimates = self._model.estimates
        columns = self._hidden + np.flatnonzero(estimates.estimated[self._hidden :])
        explained = self._explained_by(columns)
        return explained / (explained + self.deviance) if explained else 0.0

    def _f_test(self) -> tuple[float, float]:
        if not self._model_df or not self.df_residual:
            return np.nan, np.nan
        explained = max(self.null_deviance - self.deviance, 0.0) / self._model_df
        statistic = explained / self.dispersion if self.dispersion else np.inf if explained else np.nan
        return statistic, float(f_tail(statistic, self._model_df, self.df_residual))

    def _statistics(self) -> dict[str, Any]:
        statistic, p = self._f_test()
        own = {"r_squared": self.r_squared, "adj_r_squared": self.adj_r_squared, "sigma": self.sigma}
        if self._hidden:
            own["within_r_squared"] = self._within_r_squared()
        return own | {"statistic": statistic, "p_value": p, "df": self._model_df} | super()._statistics()

    def _title(self) -> str:
        return "Linear model"

    def _facts(self) -> list[tuple[str, str]]:
        facts = [("Residual standard error", f"{figure(self.sigma, 4)} on {self.df_residual} degrees of freedom")]
        if self._model_df:
            statistic, p = self._f_test()
            facts += [
                ("R-squared", f"{figure(self.r_squared, 4)}, adjusted {figure(self.adj_r_squared, 4)}"),
                (
                    "F-statistic",
                    f"{figure(statistic, 4)} on {self._model_df} and {self.df_residual} DF, p-value {p_text(p)}",
                ),
            ]
        if self._hidden:
            facts.append(("Within R-squared", figure(self._within_r_squared(), 4)))
        return [*facts, ("Observations", str(self.nobs)), *self._solver_facts()]


@overload
def lm(
    formula: str,
    data: Data,
    *,
    by: str | Sequence[str],
    weights: PerRow = ...,
    freq_weights: PerRow = ...,
    offset: PerRow = ...,
    solver: Solver = ...,
    learning_rate: float | None = ...,
    batch_size: int | None = ...,
    max_iterations: int | None = ...,
    seed: int = ...,
) -> GroupedFits: ...
@overload
def lm(
    formula: str,
    data: Data,
    *,
    weights: PerRow = ...,
    freq_weights: PerRow = ...,
    offset: PerRow = ...,
    solver: Solver = ...,
    learning_rate: float | None = ...,
    batch_size: int | None = ...,
    max_iterations: int | None = ...,
    seed: int = ...,
) -> LmFit: ...
@computing
def lm(
    formula: str,
    data: Data,
    *,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    offset: PerRow = None,
    solver: Solver = "newton",
    learning_rate: float | None = None,
    batch_size: int | None = None,
    max_iterations: int | None = None,
    seed: int = 0,
    by: Sequence[str] | str | None = None,
) -> LmFit | GroupedFits:
    """Fit a linear model by least squares.

    Args:
        formula: An R formula, such as "mpg ~ wt * factor(cyl)".
        data: A frame, a dict of columns, a path or a File.
        weights: R's prior weights, inversely proportional to each row's variance: a column or an expression.
        freq_weights: How many rows each row stands for: a column or an expression.
        offset: A known part of the mean: a column or an expression.
        solver: Newton's method, batch gradient descent (gd), or mini-batch stochastic descent (sgd).
        learning_rate: A fixed step for gd or sgd, on standardised columns; by default the steps are chosen.
        batch_size: The rows in a mini-batch of sgd; by default 16 to 1,024, to suit the data.
        max_iterations: The most steps of gd, or epochs of sgd, before the fit is refused.
        seed: Sets the order in which sgd takes the rows.
        by: Fit the model to each group of this column, or of several.
    """
    family, link = FAMILIES["gaussian"], LINKS["identity"]
    method = Method(family)
    descent = descent_of(solver, learning_rate, batch_size, max_iterations, seed, method)
    fit = partial(fit_glm, LmFit, method=method, link=link, descent=descent)
    if by is None:
        return fit(prepare(formula, data, weights, freq_weights, offset))
    per_row = {WEIGHTS: weights, FREQUENCIES: freq_weights, OFFSET: offset}
    return fit_by(fit, formula, data, by, per_row, None if descent else (family, link))
