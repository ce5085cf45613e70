"""What the fits that withstand outliers share: a linear predictor, with a covariance of its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from regressa.arrays import Floats
from regressa.data.output import Frame
from regressa.data.source import Data
from regressa.design.matrix import Form
from regressa.design.recipe import FREQUENCIES, OFFSET, WEIGHTS, PerRow
from regressa.design.tiles import Tile, Tiles
from regressa.errors import DataError, FormulaError, OptionError, listing
from regressa.families.catalogue import FAMILIES
from regressa.families.links import LINKS
from regressa.inference.checks import Check
from regressa.inference.distributions import cutoff
from regressa.inference.intervals import Band
from regressa.inference.rows import DELICATE
from regressa.linalg.gram import Inverse
from regressa.models.coefficient_fit import Cluster, CoefficientFit, Covariance, Vcov
from regressa.models.coefficients import Coefficients
from regressa.models.glm_fit import chosen_names
from regressa.models.training import Training, Unseen, for_inference, require_choice, trained, understand
from regressa.solvers.aliasing import Rank
from regressa.solvers.glm import Estimates
from regressa.solvers.likelihood import Likelihood
from regressa.solvers.search import Problem, set_up
from regressa.threads import computing


@dataclass(frozen=True, eq=False, repr=False)
class RobustFit(CoefficientFit):
    """The inverse in its estimates is the bread of any other sandwich."""

    _own: Inverse  # the covariance of the working coefficients

    _has_checks: ClassVar[bool] = False
    _clustered_as: ClassVar[Vcov] = "HC1"

    @cached_property
    def se(self) -> Coefficients:
        return Coefficients(self._names, self._errors(self._own))

    @computing
    def predict(
        self,
        data: Data = None,
        *,
        interval: Literal["confidence"] | None = None,
        level: float = 0.95,
        unseen: Unseen = "error",
        offset: PerRow = None,
    ) -> Any:
        """An array with a prediction for each row, NaN where a predictor is missing; with an interval, a table.

        Args:
            data: Rows with the predictors; by default the training rows, which gives the fitted values.
            interval: Add an interval for the fitted line.
            level: The interval's confidence level.
            unseen: With nan, a level that training did not have gives NaN, and is no error.
            offset: In place of the offset that the fit was given as an option.
        """
        if interval == "prediction":  # type: ignore[comparison-overlap]
            raise OptionError("For a range that holds 90% of new responses, fit and predict q=[0.05, 0.95].")
        require_choice("interval", interval, (None, "confidence"))
        tiles, source, _ = self._to_predict(data, unseen, offset)
        if interval is None:
            return tiles.per_row(self._mean)[0]
        values = for_inference(tiles).per_row(lambda tile: self._interval(tile, level), len(Band._fields))
        return self._row_table(dict(zip(Band._fields, values, strict=True)), tiles, source)

    @computing
    def confint(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        method: Literal["wald", "bootstrap"] = "wald",
        level: float = 0.95,
        vcov: Vcov | None = None,
        cluster: Cluster = None,
        data: Data = None,
    ) -> Frame:
        """Intervals for the named coefficients, or all."""
        require_choice("method", method, ("wald", "bootstrap"))
        names, places = chosen_names("terms", terms, self._names), {name: k for k, name in enumerate(self._names)}
        columns = {"term": names, "estimate": np.array([self.coef[name] for name in names])}
        if method == "wald":
            table = self.tidy(level=level, vcov=vcov, cluster=cluster, data=data)
        elif vcov is None:
            table = self.bootstrap(cluster=cluster, data=data).tidy(level=level)
        else:
            raise OptionError('Bootstrap intervals take no vcov. Use method="wald".')
        chosen = [places[name] for name in names]
        return self._table(columns | {end: table[end].to_numpy()[chosen] for end in ("conf_low", "conf_high")})

    @computing
    def residuals(self, *, data: Data = None) -> Floats:
        """The response less the prediction."""
        return self._responding(data).per_row(lambda tile: tile.y - self._mean(tile))[0]

    def _responding(self, data: Data) -> Tiles:
        if self._had_arrays:  # they belong to the training rows alone
            return self._training(data, "complete").tiles
        return self._with_response(data, "complete", "error", dict.fromkeys((WEIGHTS, FREQUENCIES, OFFSET))).tiles

    def _mean(self, tile: Tile) -> Floats:
        mean = tile.eta(self._model.estimates.working)
        if len(self._model.estimates.probes):
            mean[self._model.undetermined(tile)] = np.nan
        return mean

    @cached_property
    def _form(self) -> Form:
        return Form(self._design.layout, self._own, self._model.estimates.condition > DELICATE)

    def _interval(self, tile: Tile, level: float) -> Band:
        mean, reach = self._mean(tile), cutoff(level, self._test_df)
        error = np.where(np.isnan(mean), np.nan, np.sqrt(np.maximum(tile.x.quadratic(self._form), 0)))
        return Band(mean, error, mean - reach * error, mean + reach * error)

    def _band(self, tile: Tile) -> Floats:
        return np.array(self._interval(tile, 0.95)[2:])

    def _covariance(self, kind: Vcov | None, cluster: Cluster, data: Data) -> Covariance:
        if cluster is None and kind in (None, "classical"):
            return Covariance(self._own, self._test_df)
        return super()._covariance(kind, cluster, data)

    def _require_leverage(self, what: str) -> None:
        raise OptionError(f'{what} needs the leverages of least squares, which this model lacks. Use "HC0" or "HC1".')

    def _checks(self, tiles: Tiles) -> list[Check]:
        raise OptionError("The checks are of the assumptions of lm and glm. For this model, look at plot().")

    def _verify(self) -> None:
        estimates, size = self._model.estimates, self._design.size
        shapes = [
            each.shape for each in (estimates.working, estimates.estimated, self._own.extra, estimates.inverse.extra)
        ]
        if {*shapes, self._own.root.shape[:1], estimates.inverse.root.shape[:1], estimates.probes.shape[1:]} != {
            (size,)
        }:
            raise ValueError("the coefficients do not fit the terms")
        super()._verify()


def prepare_robust(
    model: str, formula: str, data: Data, weights: PerRow, freq_weights: PerRow, offset: PerRow
) -> Training:
    recipe, source = understand(formula, data, weights, freq_weights, offset)
    if recipe.absorbed:
        raise FormulaError(f"{model} absorbs no factors. Write them as terms, which may have many levels: + factor(g).")
    training = trained(recipe, source.read(recipe.wanted), source if source.repeatable else None, source.pandas)
    if (response := training.tiles.design.response) and response.levels:
        raise DataError(
            f"{model} needs one number for a response, but {response.label} has the "
            f"{'levels' if response.factor else 'columns'} {listing(response.levels)}. For classes, use rg.glm or "
            "rg.multinomial."
        )
    return training


def least_squares(tiles: Tiles) -> Problem:
    """Its rank decides which columns are aliased, so that they are those of lm."""
    return set_up(Likelihood(tiles, FAMILIES["gaussian"], LINKS["identity"]), np.arange(tiles.design.size))


def estimates_at(working: Floats, rank: Rank, bread: Inverse) -> Estimates:
    estimated = np.isin(np.arange(len(working)), rank.columns)
    return Estimates(working, Inverse(bread.extra, bread.root), estimated, rank.probes, rank.condition)
