"""What the fits that withstand outliers share: a linear predictor, with a covariance of its own."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from regressa.arrays import Floats
from regressa.data.output import Frame
from regressa.data.source import Data
from regressa.design.matrix import Form
from regressa.design.tiles import Tile, Tiles
from regressa.errors import OptionError
from regressa.families.catalogue import FAMILIES
from regressa.families.links import LINKS
from regressa.inference.checks import Check
from regressa.inference.distributions import cutoff
from regressa.inference.intervals import Band
from regressa.inference.rows import DELICATE
from regressa.linalg.gram import Inverse
from regressa.models.coefficient_fit import Cluster, CoefficientFit, Covariance, Vcov
from regressa.models.coefficients import Coefficients, chosen_places, interval_columns
from regressa.models.interval_fit import IntervalFit
from regressa.models.training import require_choice
from regressa.solvers.aliasing import Rank
from regressa.solvers.glm import Estimates
from regressa.solvers.likelihood import Likelihood
from regressa.solvers.search import Problem, set_up
from regressa.threads import computing


@dataclass(frozen=True, eq=False, repr=False)
class RobustFit(IntervalFit, CoefficientFit):
    """The inverse in its estimates is the bread of any other sandwich."""

    _own: Inverse  # the covariance of the working coefficients

    _has_checks: ClassVar[bool] = False
    _clustered_as: ClassVar[Vcov] = "HC1"

    @cached_property
    def se(self) -> Coefficients:
        return Coefficients(self._names, self._errors(self._own))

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
        chosen = chosen_places(terms, self._names)
        if method == "wald":
            table = self.tidy(level=level, vcov=vcov, cluster=cluster, data=data)
        elif vcov is None:
            table = self.bootstrap(cluster=cluster, data=data).tidy(level=level)
        else:
            raise OptionError('Bootstrap intervals take no vcov. Use method="wald".')
        return self._table(interval_columns(self._names, chosen, table))

    @computing
    def residuals(self, *, data: Data = None) -> Floats:
        """The response less the prediction."""
        return self._responding(data).per_row(lambda tile: tile.y - self._mean(tile))[0]

    def _mean(self, tile: Tile) -> Floats:
        mean = tile.eta(self._model.estimates.working)
        if len(self._model.estimates.probes):
            mean[self._model.undetermined(tile)] = np.nan
        return mean

    @cached_property
    def _form(self) -> Form:
        return Form(self._design.layout, self._own, self._model.estimates.condition > DELICATE)

    @abstractmethod
    def _noise(self, level: float) -> float:
        """Half the width of the interval for the error of a new response of weight one."""

    def _interval(self, tile: Tile, level: float, weights: Floats | None = None) -> Band:
        mean = self._mean(tile)
        error = np.where(np.isnan(mean), np.nan, np.sqrt(np.maximum(tile.x.quadratic(self._form), 0)))
        half = cutoff(level, self._test_df) * error
        if weights is not None:
            half = np.hypot(half, self._noise(level) / np.sqrt(weights))
        return Band(mean, error, mean - half, mean + half)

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


def least_squares(tiles: Tiles) -> Problem:
    """Its rank decides which columns are aliased, so that they are those of lm."""
    return set_up(Likelihood(tiles, FAMILIES["gaussian"], LINKS["identity"]), np.arange(tiles.design.size))


def estimates_at(working: Floats, rank: Rank, bread: Inverse) -> Estimates:
    estimated = np.isin(np.arange(len(working)), rank.columns)
    return Estimates(working, Inverse(bread.extra, bread.root), estimated, rank.probes, rank.condition)
