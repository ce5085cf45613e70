"""The fit of a mixed model, with its tests and its summary."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from regressa.arrays import Floats, Mask
from regressa.data.output import Frame
from regressa.data.source import Data
from regressa.display.summary import Grid, coefficient_grid, figure
from regressa.inference.distributions import deviance_tests, wald_columns
from regressa.models import variance_components as components
from regressa.models.coefficient_fit import Covariance
from regressa.models.coefficients import chosen_places, interval_columns
from regressa.models.intervals import exponentiated
from regressa.models.mixed_core import MixedCore
from regressa.models.mixed_training import fit_mixed
from regressa.models.storage import saveable
from regressa.models.training import Training
from regressa.multilevel.estimation import satterthwaite
from regressa.threads import computing


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class MixedFit(MixedCore):
    """`coef` has the fixed effects. The statistics follow lme4's conventions.

    A linear model's t tests and intervals have Satterthwaite's degrees of freedom, in the `df` of `tidy`.
    """

    @computing
    def confint(
        self, terms: str | Sequence[str] | None = None, *, level: float = 0.95, exponentiate: bool = False
    ) -> Frame:
        """The intervals of `tidy`, for the named fixed effects or all."""
        columns = interval_columns(self._names, chosen_places(terms, self._names), self._tests(level))
        return self._table(exponentiated(columns) if exponentiate else columns)

    @computing
    def anova(self, *, data: Data = None) -> Frame:
        """A likelihood-ratio test of each fixed term as it is added to those before it, by ML."""
        count, term_of = len(self._design.recipe.terms), self._design.layout.term_of
        return self._ratio_tests(range(count), pairwise(self._by_ml(data, term_of < k) for k in range(count + 1)))

    @computing
    def drop1(self, *, data: Data = None) -> Frame:
        """A likelihood-ratio test of each fixed term that no interaction contains, against the whole model, by ML."""
        terms, term_of = [set(term) for term in self._design.recipe.terms], self._design.layout.term_of
        free, whole = [k for k, term in enumerate(terms) if not any(term < each for each in terms)], self._by_ml(data)
        return self._ratio_tests(free, ((self._by_ml(data, term_of != k), whole) for k in free))

    def _by_ml(self, data: Data, columns: Mask | None = None) -> Self:
        if not self.reml and (columns is None or columns.all()):
            return self
        training = Training(self._training(data).tiles, self._origin, self._source)
        allowed = None if columns is None else np.flatnonzero(columns)
        return fit_mixed(type(self), training, self._method.family, self.link, False, allowed)

    def _ratio_tests(self, terms: Iterable[int], pairs: Iterable[tuple[Self, Self]]) -> Frame:
        falls = [(2 * (large.loglik - small.loglik), large.rank - small.rank) for small, large in pairs]
        labels = [self._design.recipe.term_labels[term] for term in terms]
        return self._table({"term": labels} | deviance_tests(falls, 1.0, np.inf))

    def _grid(self, covariance: Covariance) -> Grid:
        if not self._model.linear:
            return super()._grid(covariance)
        tests = self._wald(covariance, 0.95)
        grid = coefficient_grid(self._names, tests["estimate"], tests["std_error"], tests["p_value"], "t")
        rows = [(*row[:3], figure(df, 4), *row[3:]) for row, df in zip(grid.rows, tests["df"], strict=False)]
        return replace(grid, header=(*grid.header[:3], "df", *grid.header[3:]), rows=rows, align="lrrrrrl")

    def _further_grids(self) -> list[Grid]:
        return [components.variance_grid(self._both, self._residual)]

    def _wald(self, covariance: Covariance, level: float) -> dict[str, Floats]:
        if not self._model.linear:
            return super()._wald(covariance, level)
        estimate, error = np.asarray(self.coef), np.asarray(self.se)
        errors = self._design.to_natural(self._model.estimates.inverse.root)
        df = satterthwaite(self._wobble, errors / error[:, None] * self.sigma)
        columns = wald_columns(estimate, error, np.inf, level)
        for k, each in enumerate(df.tolist()):
            for name, own in wald_columns(estimate[[k]], error[[k]], each, level).items():
                columns[name][k] = own[0]
        return columns | {"df": df}

    def _tests(self, level: float) -> dict[str, Floats]:
        return self._wald(self._covariance(None, None, None), level)

    def _statistics(self) -> dict[str, Any]:
        own = {"sigma": self.sigma} if self._model.linear else {"theta": self.theta} if hasattr(self, "theta") else {}
        return own | {"icc": self.icc(), "singular": self.singular, "reml": self.reml} | super()._statistics()

    def _title(self) -> str:
        if self._model.linear:
            return f"Linear mixed model, by {'REML' if self.reml else 'maximum likelihood'}"
        return f"Generalized linear mixed model: {self.family.name} family, {self.link.name} link, by Laplace"

    def _facts(self) -> list[tuple[str, str]]:
        return [("Theta", figure(self.theta)) for _ in range(hasattr(self, "theta"))] + [
            ("Intraclass correlation", figure(self.icc(), 3)),
            ("REML log-likelihood" if self.reml else "Log-likelihood", figure(self.loglik, 7)),
            ("AIC", figure(self.aic, 7)),
            ("BIC", figure(self.bic, 7)),
            ("Observations", str(self.nobs)),
        ]

    def _notes(self) -> list[str]:
        response, notes = self._design.response, super()._notes()
        if response and response.factor:
            notes.append(f"Success is {response.label} = {response.levels[1]}.")
        if found := components.singular_terms(self._both):
            notes.append(f"The fit is singular. {' '.join(found)} That is a valid estimate, on the boundary.")
        if not self._identified:
            notes.append(
                "The data do not determine every variance, so others would fit as well as these. A random term may "
                "repeat another, or a fixed one."
            )
        return notes
