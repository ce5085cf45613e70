"""A fit of one number for each row, with intervals for the mean and for new responses."""

from abc import abstractmethod
from typing import Any, Literal

import numpy as np

from regressa.arrays import Floats
from regressa.data.source import Data
from regressa.design.recipe import PerRow
from regressa.design.tiles import Tile, Tiles
from regressa.inference.distributions import cutoff
from regressa.inference.intervals import Band
from regressa.models.fit import Fit
from regressa.models.intervals import interval_table, require_interval, weights_of
from regressa.models.training import Unseen, for_inference
from regressa.threads import computing


class IntervalFit(Fit):
    @abstractmethod
    def _interval(self, tile: Tile, level: float, weights: Floats | None = None) -> Band:
        """For the mean; or for new responses, given their weights."""

    @computing
    def predict(
        self,
        data: Data = None,
        *,
        interval: Literal["confidence", "prediction"] | None = None,
        level: float = 0.95,
        unseen: Unseen = "error",
        offset: PerRow = None,
        weights: PerRow = None,
    ) -> Any:
        """An array with a prediction for each row, NaN where a predictor is missing; with an interval, a table.

        Args:
            data: Rows with the predictors; by default the training rows, which gives the fitted values.
            interval: Add an interval for the mean, or for a new response.
            level: The interval's confidence level.
            unseen: With nan, a level that training did not have gives NaN, and is no error.
            offset: In place of the offset that the fit was given as an option.
            weights: The new rows' weights, for a prediction interval: by default their own, or else one.
        """
        require_interval(interval, weights)
        if interval is None:
            return super().predict(data, unseen=unseen, offset=offset)
        cutoff(level, np.inf)  # refuses a level that is no probability
        tiles, source, _ = self._for_interval(interval, data, unseen, offset, weights)

        def work(tile: Tile) -> Band:
            return self._interval(tile, level, weights_of(tile) if interval == "prediction" else None)

        return interval_table(self._ready_for_intervals(tiles), source, work)

    def _ready_for_intervals(self, tiles: Tiles) -> Tiles:
        """Make whatever all the tiles' intervals share."""
        return for_inference(tiles)

    def _band(self, tile: Tile) -> Floats:
        return np.array(self._interval(tile, 0.95)[2:])
