"""The fit of a generalized linear model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from regressa.arrays import Floats
from regressa.data.output import Frame
from regressa.data.source import Data
from regressa.design.recipe import FREQUENCIES, OFFSET, WEIGHTS, PerRow
from regressa.design.tiles import Tile, Tiles
from regressa.display.summary import Summary, coefficient_grid, figure
from regressa.errors import OptionError, listing
from regressa.families.base import Family
from regressa.families.continuous import Gamma
from regressa.families.links import Link
from regressa.inference.distributions import cutoff, two_sided
from regressa.inference.gamma_shape import Shape, gamma_shape
from regressa.inference.rows import Glm, Residual
from regressa.linalg.gram import Inverse
from regressa.models.coefficients import Coefficients
from regressa.models.fit import Fit
from regressa.models.response import check_response
from regressa.models.storage import saveable
from regressa.models.training import Unseen, require_choice
from regressa.solvers.glm import Estimates
from regressa.threads import computing


class Statistics(NamedTuple):
    deviance: float
    null_deviance: float
    pearson: float
    loglik: float
    iterations: int


for _part in (Statistics, Glm, Estimates, Inverse):
    saveable(_part)


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class GlmFit(Fit):
    """A generalized linear model. Its statistics follow R's conventions."""

    _model: Glm
    _sums: Statistics

    @property
    def family(self) -> Family:
        return self._model.family

    @property
    def link(self) -> Link:
        return self._model.link

    @cached_property
    def coef(self) -> Coefficients:
        """NaN where a column is aliased."""
        estimates = self._model.estimates
        return self._by_term(self._design.to_natural(estimates.working))

    @cached_property
    def se(self) -> Coefficients:
        return self._by_term(self._design.natural_errors(self._model.estimates.inverse) * self.dispersion**0.5)

    @property
    def converged(self) -> bool:
        """Always true: a fit that does not converge is an error."""
        return True

    @property
    def iterations(self) -> int:
        return self._sums.iterations

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self._model.estimates.estimated))

    @property
    def df_residual(self) -> int:
        return self.nobs - self.rank

    @property
    def df_null(self) -> int:
        return self.nobs - self._design.recipe.intercept

    @property
    def deviance(self) -> float:
        return self._sums.deviance

    @property
    def null_deviance(self) -> float:
        return self._sums.null_deviance

    @property
    def dispersion(self) -> float:
        """One where the family fixes it, else Pearson's statistic over the residual degrees of freedom."""
        if self.family.fixed_dispersion:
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

    @computing
    def vcov(self) -> Floats:
        """The covariance of the coefficients, in their order, with NaN for aliased ones."""
        estimates = self._model.estimates
        natural = self._design.to_natural(self._design.to_natural(estimates.inverse.dense()).T) * self.dispersion
        return np.where(np.outer(estimates.estimated, estimates.estimated), natural, np.nan)

    @computing
    def tidy(self, *, level: float = 0.95) -> Frame:
        """A row for each coefficient, with its test and its Wald interval."""
        estimate, error = np.asarray(self.coef), np.asarray(self.se)
        reach = cutoff(level, self._test_df) * error
        return self._table(
            {
                "term": list(self.coef),
                "estimate": estimate,
                "std_error": error,
                "statistic": estimate / error,
                "p_value": two_sided(estimate / error, self._test_df),
                "conf_low": estimate - reach,
                "conf_high": estimate + reach,
            }
        )

    @computing
    def predict(
        self,
        data: Data = None,
        *,
        scale: Literal["response", "link"] = "response",
        unseen: Unseen = "error",
        offset: PerRow = None,
    ) -> Floats:
        """A prediction for each row, NaN where a predictor is missing.

        Args:
            data: Rows with the predictors; by default the training rows, which gives the fitted values.
            scale: Predict the mean response, or the linear predictor.
            unseen: With nan, a level that training did not have gives NaN, and is no error.
            offset: In place of the offset that the fit was given as an option.
        """
        require_choice("scale", scale, ("response", "link"))
        return self._to_predict(data, unseen, offset).tiles.per_row(self._model.eta if scale == "link" else self._mean)[
            0
        ]

    @computing
    def residuals(self, kind: Residual | None = None, *, data: Data = None) -> Floats:
        """Deviance residuals by default, and response residuals for a linear model, as in R."""
        kind = self._usual_residual if kind is None else kind
        require_choice("kind", kind, get_args(Residual))
        tiles = self._with_response(data, "complete", "error", dict.fromkeys((WEIGHTS, FREQUENCIES, OFFSET))).tiles
        return tiles.per_row(lambda tile: self._model.residuals(tile, kind))[0]

    @computing
    def gamma_shape(self, *, data: Data = None) -> Shape:
        """The maximum-likelihood estimate of the gamma distribution's shape, and its standard error."""
        if not isinstance(self.family, Gamma):
            raise OptionError(f"gamma_shape needs the gamma family; this fit has the {self.family.name} family.")
        return gamma_shape(self.deviance, self.nobs, self._design.recipe.weights and self._training(data).tiles)

    @computing
    def summary(self) -> Summary:
        estimate, error, df = np.asarray(self.coef), np.asarray(self.se), self._test_df
        p, letter = two_sided(estimate / error, df), "z" if df == np.inf else "t"
        grid = coefficient_grid(list(self.coef), estimate, error, p, letter) if len(estimate) else None
        return Summary(self._title(), self._call(), grid, self._facts(), self._notes())

    _usual_residual = "deviance"

    @property
    def _parameters(self) -> int:
        return self.rank + (not self.family.fixed_dispersion)

    @property
    def _test_df(self) -> float:
        return np.inf if self.family.fixed_dispersion else self.df_residual

    def _by_term(self, values: Floats) -> Coefficients:
        return Coefficients(self._design.layout.names, np.where(self._model.estimates.estimated, values, np.nan))

    def _mean(self, tile: Tile) -> Floats:
        return self._model.mean(tile)

    def _deviance(self, tile: Tile) -> float:
        return tile.total(self.family.terms(self.link, tile.y, self._model.eta(tile), None).deviance)

    def _check_response(self, tiles: Tiles) -> None:
        check_response(tiles, self.family)

    def _statistics(self) -> dict[str, Any]:
        names = ("loglik", "aic", "bic", "deviance", "df_residual", "null_deviance", "df_null", "dispersion", "nobs")
        return {name: getattr(self, name) for name in names}

    def _title(self) -> str:
        return f"Generalized linear model: {self.family.name} family, {self.link.name} link"

    def _facts(self) -> list[tuple[str, str]]:
        return [
            ("Null deviance", f"{figure(self.null_deviance, 7)} on {self.df_null} degrees of freedom"),
            ("Residual deviance", f"{figure(self.deviance, 7)} on {self.df_residual} degrees of freedom"),
            ("Dispersion", "1 (fixed)" if self.family.fixed_dispersion else figure(self.dispersion)),
            ("AIC", figure(self.aic, 7)),
            ("Observations", str(self.nobs)),
        ]

    def _notes(self) -> list[str]:
        response, notes = self._design.response, self._row_notes()
        if response and response.factor:
            notes.insert(0, f"Success is {response.label} = '{response.levels[1]}', against '{response.levels[0]}'.")
        names = self._design.layout.names
        if aliased := [names[column] for column in np.flatnonzero(~self._model.estimates.estimated)]:
            notes.append(f"Not estimated (aliased), as earlier columns determine them: {listing(aliased)}.")
        if not self.df_residual:
            notes.append("The model is saturated: it has as many coefficients as observations.")
        if self.loglik == -np.inf:
            notes.append("AIC is infinite, as in R, because the response is not all whole numbers.")
        return notes
