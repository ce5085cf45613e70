"""The fits of a multilayer perceptron: with a family, and with the softmax."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from regressa.arrays import Floats
from regressa.data.output import Frame
from regressa.data.source import Data
from regressa.design.recipe import PerRow
from regressa.design.tiles import Tile, Tiles
from regressa.display.summary import Summary, figure
from regressa.errors import OptionError
from regressa.families.base import Family
from regressa.families.links import Link
from regressa.inference.distributions import cutoff
from regressa.inference.intervals import Band, law_ends
from regressa.inference.rows import Noise
from regressa.models.class_fit import ClassFit
from regressa.models.intervals import interval_table, require_interval, weights_of
from regressa.models.network import NetworkFit
from regressa.models.response import check_response, classified, require_threshold
from regressa.models.storage import saveable
from regressa.models.training import Reread, Unseen, require_choice
from regressa.neural.mixtures import log_shares
from regressa.solvers.multinomial import observed
from regressa.threads import computing


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class MlpFit(NetworkFit):
    """The networks' outputs are averaged on the scale of the link."""

    family: Family
    link: Link
    _level: float
    _spread: float
    _dispersion: float  # at which the likelihood is evaluated
    deviance: float
    _noise: float  # Pearson's dispersion of new responses; NaN if no row could show it

    @property
    def theta(self) -> float | None:
        """The negative binomial's; None for another family."""
        return getattr(self.family, "theta", None)

    @computing
    def predict(
        self,
        data: Data = None,
        *,
        scale: Literal["response", "link", "class"] = "response",
        interval: Literal["prediction"] | None = None,
        level: float = 0.95,
        threshold: float = 0.5,
        unseen: Unseen = "error",
        offset: PerRow = None,
        weights: PerRow = None,
    ) -> Any:
        """For each row the mean response, the linear predictor, or success where its chance exceeds the threshold.

        With an interval for new responses it is a table, whose `std_error` is their spread. See `GlmFit.predict`.
        """
        require_choice("scale", scale, ("response", "link", "class"))
        require_choice("interval", interval, (None, "prediction"))
        require_interval(interval, weights)
        if interval:
            if scale != "response":
                raise OptionError(f'There is no prediction interval for scale="{scale}". Use scale="response".')
            return self._with_interval(self._for_interval(interval, data, unseen, offset, weights), level)
        require_threshold(scale, threshold, self.family.mean_range == (0, 1))
        values = self._to_predict(data, unseen, offset).tiles.per_row(self._eta if scale == "link" else self._mean)[0]
        return classified(self._design, values, threshold) if scale == "class" else values

    def summary(self) -> Summary:
        response = self._design.response
        own = [("Dispersion", figure(self._dispersion))] * (not self.family.fixed_dispersion)
        own += [("Theta", figure(self.theta))] if self.theta else []
        notes = [f"Success is {response.label} = '{response.levels[1]}'."] if response and response.factor else []
        return self._summary(f"Multilayer perceptron: {self.family.name} family, {self.link.name} link", own, notes)

    def _with_interval(self, rows: Reread, level: float) -> Frame:
        if np.isnan(self._noise):
            raise OptionError("No row was held out to show how new responses vary. Fit with validation above 0.")
        fixed = self.family.fixed_dispersion
        reach = cutoff(level, np.inf if fixed else self.nobs - self._network.layers.size * (not self.hidden))

        def work(tile: Tile) -> Band:
            mean, size = self._mean(tile), weights_of(tile)
            variance = self._noise * self.family.variance(mean) / size + 0 * mean
            return Band(mean, np.sqrt(variance), *law_ends(Noise(self.family), self.link, mean, variance, reach, size))

        return interval_table(rows.tiles, rows.source, work)

    def _misfits(self, tile: Tile) -> tuple[float, float]:
        """The deviance and Pearson's statistic, from one pass through the networks."""
        mean = self.link.inverse(eta := self._eta(tile))
        pearson = np.nan_to_num((tile.y - mean) ** 2 / self.family.variance(mean))
        return tile.total(self.family.terms(self.link, tile.y, eta, None).deviance), tile.total(pearson)

    def _eta(self, tile: Tile) -> Floats:
        eta = self._level + self._spread * self._network.outputs(tile)[:, 0].mean(axis=0)
        return eta if tile.offset is None else eta + tile.offset

    def _mean(self, tile: Tile) -> Floats:
        return self.link.inverse(self._eta(tile))

    def _tile_loss(self, tile: Tile, mean: Floats) -> Floats:
        losses = self._loss(tile.y, mean)
        if np.isfinite(losses).all():
            return losses
        return np.fmin(losses, self.family.terms(self.link, tile.y, self._eta(tile), None).deviance)  # a mean rounded

    def _excess(self, tile: Tile) -> float:
        excess = self.family.loglik_excess(tile, self._dispersion, self.link, lambda: self._eta(tile))
        return float(np.broadcast_to(excess, tile.count).sum())

    def _from_parts(self, deviance: float, excess: float) -> float:
        if not self._dispersion:
            return -np.inf if deviance else np.inf
        return excess - deviance / (2 * self._dispersion)

    def _loglik(self, tile: Tile) -> float:
        return self._from_parts(self._misfits(tile)[0], self._excess(tile))

    def _observations(self, tile: Tile) -> float:
        return float(tile.count_up(np.ones(tile.count)))

    def _check_response(self, tiles: Tiles) -> None:
        check_response(tiles, self.family)

    def _statistics(self) -> dict[str, Any]:
        own = {"deviance": self.deviance, "dispersion": self._dispersion}
        return own | ({"theta": self.theta} if self.theta else {}) | super()._statistics()


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class MlpClassFit(NetworkFit, ClassFit):
    """The networks' outputs are averaged before the softmax."""

    @property
    def deviance(self) -> float:
        return -2 * self.loglik

    def summary(self) -> Summary:
        return self._summary(f"Multilayer perceptron: softmax of {len(self.levels)} levels", [], [])

    def _log_chances(self, tile: Tile) -> Floats:
        return log_shares(self._network.outputs(tile).mean(axis=0), 0)

    def _mean(self, tile: Tile) -> Floats:
        return np.exp(self._log_chances(tile))

    def _tile_loss(self, tile: Tile, mean: Floats) -> Floats:
        return -2 * np.where(observed(tile, len(mean)), self._log_chances(tile), 0).sum(axis=0)

    def _loglik(self, tile: Tile) -> float:
        return tile.total(np.where(observed(tile, len(self.levels)), self._log_chances(tile), 0).sum(axis=0))

    def _statistics(self) -> dict[str, Any]:
        return {"deviance": self.deviance} | super()._statistics()

    def _verify(self) -> None:
        if self._network.layers.outputs != len(self.levels):
            raise ValueError("the outputs do not match the levels")
        super()._verify()
