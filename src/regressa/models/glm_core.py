"""A fitted GLM's predictions, residuals and summary."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, get_args

import numpy as np

from regressa.arrays import Floats
from regressa.data.output import Frame
from regressa.data.source import Data
from regressa.design.recipe import PerRow
from regressa.design.tiles import Tile, Tiles
from regressa.display.summary import figure
from regressa.errors import OptionError
from regressa.families.base import Family
from regressa.families.continuous import Gamma
from regressa.families.discrete import Binomial, Poisson
from regressa.families.links import Link
from regressa.families.overdispersed import NegativeBinomial, Tweedie
from regressa.inference import intervals
from regressa.inference.distributions import cutoff
from regressa.inference.gamma_shape import Shape, gamma_shape
from regressa.inference.rows import Glm, Residual
from regressa.models.absorbed_effects import effects_of
from regressa.models.coefficient_fit import CoefficientFit
from regressa.models.intervals import interval_table, require_interval, weights_of
from regressa.models.response import check_response, classified, require_threshold
from regressa.models.storage import saveable
from regressa.models.training import Unseen, for_inference, require_choice, require_count
from regressa.solvers.gradient import History
from regressa.solvers.methods import Method
from regressa.threads import computing

for _part in (Glm, History, Method, NegativeBinomial, Tweedie):
    saveable(_part)


@dataclass(frozen=True, eq=False, repr=False)
class GlmCore(CoefficientFit):
    _model: Glm
    _method: Method
    _theta_error: float | None  # None unless theta was estimated
    _history: History | None = field(default=None, kw_only=True)  # None unless a gradient solver was used

    @property
    def family(self) -> Family:
        return self._model.family

    @property
    def link(self) -> Link:
        return self._model.link

    @property
    def theta(self) -> float:
        """The negative binomial's: infinite where the counts vary no more than Poisson's."""
        if not isinstance(self.family, NegativeBinomial) or self.family.theta is None:
            raise AttributeError(f"A fit of the {self.family.name} family has no theta.")
        return self.family.theta

    @property
    def on_boundary(self) -> bool:
        """Whether the optimum has some fitted means at an end of their range, as a log-binomial one may."""
        return self._model.estimates.edge_rows > 0

    @property
    def costs(self) -> Floats:
        """A gradient solver's cost, half the mean deviance, at the start and after each iteration. Else empty."""
        return self._history.costs.copy() if self._history else np.empty(0)

    @computing
    def predict(
        self,
        data: Data = None,
        *,
        scale: Literal["response", "link", "class"] = "response",
        interval: Literal["confidence", "prediction"] | None = None,
        level: float = 0.95,
        threshold: float = 0.5,
        unseen: Unseen = "error",
        offset: PerRow = None,
        weights: PerRow = None,
    ) -> Any:
        """An array with a prediction for each row, NaN where a predictor is missing; with an interval, a table.

        Args:
            data: Rows with the predictors; by default the training rows, which gives the fitted values.
            scale: Predict the mean response, the linear predictor, or the class.
            interval: Add an interval for the mean, or for a new response.
            level: The interval's confidence level.
            threshold: The probability above which the class is success.
            unseen: With nan, a level that training did not have gives NaN, and is no error.
            offset: In place of the offset that the fit was given as an option.
            weights: The new rows' weights or trials, for a prediction interval: by default their own, or else one.
        """
        require_choice("scale", scale, ("response", "link", "class"))
        require_interval(interval, weights)
        if interval:
            return self._with_interval(data, scale, interval, level, unseen, offset, weights)
        require_threshold(scale, threshold, self.family.mean_range == (0, 1))
        tiles = self._to_predict(data, unseen, offset).tiles
        values = tiles.per_row(self._model.eta if scale == "link" else self._mean)[0]
        return classified(self._design, values, threshold) if scale == "class" else values

    @computing
    def residuals(self, kind: Residual | None = None, *, seed: int = 0, data: Data = None) -> Floats:
        """By default deviance residuals, and response residuals for a linear model, as in R.

        Quantile residuals are standard normal if the model is right; for a discrete response they depend on `seed`.
        """
        kind = self._usual_residual if kind is None else kind
        require_choice("kind", kind, get_args(Residual))
        require_count("seed", seed, 0)
        tiles = self._responding(data)
        return tiles.per_row(lambda tile: self._model.residuals(tile, kind, self.dispersion, seed))[0]

    @computing
    def gamma_shape(self, *, data: Data = None) -> Shape:
        """The maximum-likelihood estimate of the gamma distribution's shape, and its standard error."""
        if not isinstance(self.family, Gamma):
            raise OptionError(f"gamma_shape needs the gamma family; this fit has the {self.family.name} family.")
        return gamma_shape(
            self.deviance, self.nobs, self._training(data).tiles if self._design.recipe.weights else None
        )

    @computing
    def fixed_effects(self) -> Frame:
        """The absorbed effects. The first factor's include the intercept; each other's first level has zero."""
        return self._table(effects_of(self._design, self._model.estimates))

    _usual_residual: ClassVar[Residual] = "deviance"

    def _with_interval(
        self, data: Data, scale: str, kind: str, level: float, unseen: Unseen, offset: PerRow, weights: PerRow
    ) -> Frame:
        if scale == "class" or (scale == "link" and kind == "prediction"):
            raise OptionError(f'There is no {kind} interval for scale="{scale}". Use scale="response".')
        self._require_leverage("An interval")
        model, dispersion, reach = self._model, self.dispersion, cutoff(level, self._test_df)
        form = model.form(self._design.layout)
        tiles, source, _ = self._for_interval(kind, data, unseen, offset, weights)

        def work(tile: Tile) -> intervals.Band:
            if kind == "confidence":
                band = intervals.on_link_scale if scale == "link" else intervals.for_mean
                return band(model, tile, form, dispersion, reach)
            return intervals.for_response(model, tile, form, dispersion, reach, weights_of(tile))

        return interval_table(for_inference(tiles), source, work)

    @property
    def _parameters(self) -> int:
        return self.rank + (not self.family.fixed_dispersion or self._theta_error is not None)

    @property
    def _test_df(self) -> float:
        return np.inf if self.family.fixed_dispersion else self.df_residual

    def _mean(self, tile: Tile) -> Floats:
        return self._model.mean(tile)

    def _tile_loss(self, tile: Tile, mean: Floats) -> Floats:
        return self._model.terms(tile, self._model.eta(tile)).deviance

    def _band(self, tile: Tile) -> Floats | None:
        if not self._has_leverage:
            return None
        form, reach = self._model.form(self._design.layout), cutoff(0.95, self._test_df)
        band = intervals.for_mean(self._model, tile, form, self.dispersion, reach)
        return np.array([band.lower, band.upper])

    def _check_response(self, tiles: Tiles) -> None:
        check_response(tiles, self.family)

    def _statistics(self) -> dict[str, Any]:
        own = {} if self._theta_error is None else {"theta": self.theta, "theta_std_error": self._theta_error}
        return super()._statistics() | own

    def _title(self) -> str:
        method = ", Firth's bias reduction" if self._method.firth else ""
        return f"Generalized linear model: {self.family.name} family, {self.link.name} link{method}"

    def _facts(self) -> list[tuple[str, str]]:
        spread = "Dispersion", "1 (fixed)" if self.family.fixed_dispersion else figure(self.dispersion)
        if isinstance(self.family, NegativeBinomial):
            error = "fixed" if self._theta_error is None else f"standard error {figure(self._theta_error, 3)}"
            spread = "Theta", f"{figure(self.theta)} ({error})"
        whole = ("AIC", figure(self.aic, 7)), ("Observations", str(self.nobs))
        return [*self._deviances(), spread, *whole, *self._solver_facts()]

    def _solver_facts(self) -> list[tuple[str, str]]:
        return [("Solver", self._history.description)] if self._history else []

    def _notes(self) -> list[str]:
        response, notes = self._design.response, super()._notes()
        if response and response.factor:
            notes.insert(0, f"Success is {response.label} = '{response.levels[1]}', against '{response.levels[0]}'.")
        if rows := self._model.estimates.edge_rows:
            notes.append(
                f"The optimum is on the boundary: the fitted mean is at the end of its range in {rows:,} of "
                f"{self.nobs:,} rows. The errors take those means as known, so they are too small; "
                'confint(method="profile") does not, and another link may avoid this.'
            )
        if isinstance(self.family, NegativeBinomial) and self.theta == np.inf:
            notes.append("The counts are not overdispersed, so theta is infinite and this is the Poisson fit.")
        if self.loglik == -np.inf:
            notes.append("AIC is infinite, as in R, because the response is not all whole numbers.")
        return notes

    def _remedy_for_separation(self) -> str:
        if self._hidden:
            return super()._remedy_for_separation()
        if type(self.family) in (Binomial, Poisson):
            return "For finite estimates use firth=True."
        if isinstance(self.family, Binomial | Poisson | NegativeBinomial):
            return "For finite estimates, merge rare levels, or use firth=True with the binomial or Poisson family."
        return super()._remedy_for_separation()
