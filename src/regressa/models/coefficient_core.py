"""What every maximum-likelihood fit with coefficients holds: its estimates, statistics and notes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, ClassVar, NamedTuple

import numpy as np

from regressa.arrays import Floats, Mask
from regressa.display.summary import figure
from regressa.errors import listing
from regressa.inference.rows import Model
from regressa.linalg.gram import Inverse, Symmetric
from regressa.models.absorbed_effects import notes_on
from regressa.models.coefficients import Coefficients
from regressa.models.fit import Fit
from regressa.models.storage import saveable
from regressa.solvers.glm import Estimates
from regressa.solvers.separation import Limit


class Statistics(NamedTuple):
    deviance: float
    null_deviance: float
    pearson: float
    loglik: float
    iterations: int
    from_weights: float = 0.0  # their share of a linear model's log-likelihood, where that is infinite and so hides it


for _part in (Statistics, Estimates, Inverse, Limit):
    saveable(_part)


@dataclass(frozen=True, eq=False, repr=False)
class CoefficientCore(Fit):
    """Its statistics follow R's conventions."""

    _model: Model
    _sums: Statistics

    @cached_property
    def coef(self) -> Coefficients:
        """NaN where a column is aliased. Where the data separate: ±inf, or NaN if they leave the sign open."""
        return Coefficients(self._names, self._natural(self._model.estimates))

    @cached_property
    def se(self) -> Coefficients:
        return Coefficients(self._names, self._errors(self._model.estimates.inverse, self.dispersion))

    @property
    def converged(self) -> bool:
        """Always true: a fit that does not converge is an error."""
        return True

    @property
    def separated(self) -> bool:
        """Whether the likelihood has no finite maximum, so that this is the limiting fit."""
        return self._model.estimates.limit is not None

    @property
    def iterations(self) -> int:
        return self._sums.iterations

    @property
    def rank(self) -> int:
        estimates = self._model.estimates
        return int(np.count_nonzero(estimates.estimated)) - (
            estimates.absorption.redundant if estimates.absorption else 0
        )

    @property
    def df_residual(self) -> int:
        return self.nobs * self._equations - self.rank

    @property
    def df_null(self) -> int:
        return (self.nobs - self._design.recipe.intercept) * self._equations

    @property
    def deviance(self) -> float:
        return self._sums.deviance

    @property
    def null_deviance(self) -> float:
        return self._sums.null_deviance

    @property
    def dispersion(self) -> float:
        """One where the family fixes it, else Pearson's statistic over the residual degrees of freedom."""
        if self._test_df == np.inf:
            return 1.0
        return self._sums.pearson / self.df_residual if self.df_residual else np.nan

    @property
    def loglik(self) -> float:
        return self._sums.loglik

    @property
    def aic(self) -> float:
        return 2 * self._parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        return float(np.log(self.nobs)) * self._parameters - 2 * self.loglik

    _equations: ClassVar[int] = 1

    @property
    def _names(self) -> Sequence[str]:
        return self._design.layout.names[self._hidden :]

    @property
    def _hidden(self) -> int:
        """The leading columns, of absorbed factors, that no table shows."""
        return self._design.layout.hidden

    def _functionals(self, rows: Floats) -> Floats:
        return self._design.functionals(np.hstack([np.zeros((len(rows), self._hidden)), rows]))

    @property
    def _test_df(self) -> float:
        return np.inf

    @property
    def _parameters(self) -> int:
        return self.rank

    def _labels(self) -> dict[str, list[str]]:
        return {"term": list(self._names)}

    def _natural(self, estimates: Estimates) -> Floats:
        values = np.where(estimates.estimated, self._design.to_natural(estimates.working), np.nan)
        return (values + estimates.limit.ends if estimates.limit else values)[self._hidden :]

    def _errors(self, matrix: Inverse | Symmetric, dispersion: float = 1.0) -> Floats:
        estimates = self._model.estimates
        errors = np.where(estimates.estimated, self._design.natural_errors(matrix) * dispersion**0.5, np.nan)
        if estimates.limit:
            errors = np.where(estimates.limit.ends == 0, errors, abs(estimates.limit.ends))
        return errors[self._hidden :]

    def _statistics(self) -> dict[str, Any]:
        names = ("loglik", "aic", "bic", "deviance", "df_residual", "null_deviance", "df_null", "dispersion", "nobs")
        return {name: getattr(self, name) for name in names}

    def _deviances(self) -> list[tuple[str, str]]:
        return [
            ("Null deviance", f"{figure(self.null_deviance, 7)} on {self.df_null} degrees of freedom"),
            ("Residual deviance", f"{figure(self.deviance, 7)} on {self.df_residual} degrees of freedom"),
        ]

    def _named(self, chosen: Mask) -> str:
        return listing(compress(self._names, chosen[len(chosen) - len(self._names) :]))

    def _notes(self) -> list[str]:
        estimates, notes, named = self._model.estimates, self._row_notes(), self._named
        notes += notes_on(self._design, estimates)
        if aliased := named(~estimates.estimated):
            others = "the absorbed factors and earlier columns" if self._hidden else "earlier columns"
            notes.append(f"Not estimated (aliased), as {others} determine them: {aliased}.")
        if (limit := estimates.limit) and limit.ends.any():
            infinite, unsigned = named(np.isinf(limit.ends)), named(np.isnan(limit.ends))
            parts = [f"infinite: {infinite}"] * bool(infinite) + [
                f"infinite of either sign, or any value: {unsigned}"
            ] * bool(unsigned) or ["infinite: some absorbed effects"]
            notes.append(
                f"The data separate: some outcome is certain or impossible in {limit.rows:,} of {self.nobs:,} rows, so "
                f"the likelihood has no finite maximum, and this is the limiting fit ({'; '.join(parts)}). "
                f"{self._remedy_for_separation()}"
            )
        if not self.df_residual:
            notes.append("The model is saturated: it has as many coefficients as observations.")
        return notes

    def _remedy_for_separation(self) -> str:
        return "For finite estimates, merge rare levels or drop those terms."
