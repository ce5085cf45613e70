"""The fit of a mixture density network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from regressa.arrays import Floats
from regressa.data.output import Frame, frame
from regressa.data.source import Data
from regressa.design.recipe import OFFSET, WEIGHTS, PerRow
from regressa.design.tiles import Tile, Tiles
from regressa.display.summary import Summary
from regressa.errors import OptionError
from regressa.inference.distributions import cutoff
from regressa.models.features import require_between
from regressa.models.intervals import interval_table
from regressa.models.network import NetworkFit
from regressa.models.storage import saveable
from regressa.models.training import Unseen, require_choice, require_count
from regressa.neural.mixtures import LOG_ROOT_TWO_PI, Mixture
from regressa.resources import require_memory_for
from regressa.threads import computing

MIN_WEIGHT, MIN_DIP = 0.05, 0.25


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class MdnFit(NetworkFit):
    """A conditional density. Its members take rows with the predictors, and by default use the training rows."""

    _level: float
    _spread: float
    _floor: float

    @property
    def components(self) -> int:
        return self._network.layers.outputs // 3

    @computing
    def predict(
        self,
        data: Data = None,
        *,
        statistic: Literal["mean", "median", "mode"] = "mean",
        interval: Literal["prediction"] | None = None,
        level: float = 0.95,
        unseen: Unseen = "error",
        offset: PerRow = None,
    ) -> Any:
        """A prediction for each row; with an interval, a table, whose `std_error` is the density's own spread.

        Args:
            data: Rows with the predictors; by default the training rows.
            statistic: What mdn predicts of each row's density. The mode is its highest peak.
            interval: Add an interval for a new response, with equal tails.
            level: The interval's probability.
            unseen: With nan, a level that training did not have gives NaN, and is no error.
            offset: In place of the offset that the fit was given as an option.
        """
        require_choice("statistic", statistic, ("mean", "median", "mode"))
        require_choice("interval", interval, (None, "prediction"))
        cutoff(level, np.inf)  # refuses a level that is no probability
        tiles, source, _ = self._to_predict(data, unseen, offset)

        def work(tile: Tile) -> list[Floats]:
            mixture = self._mixture(tile)
            if statistic == "median":
                found = [mixture.quantile(0.5)]
            else:
                found = [mixture.mean() if statistic == "mean" else mixture.highest_mode()]
            found += [mixture.quantile((1 + side * level) / 2) for side in ((-1, 1) if interval else ())]
            estimate, *ends = (self._in_units(tile, each) for each in found)
            return [estimate, self._spread * mixture.sd(), *ends] if interval else [estimate]

        return interval_table(tiles, source, work) if interval else tiles.per_row(work)[0]

    @computing
    def density(
        self,
        data: Data = None,
        at: float | Sequence[float] | Floats | None = None,
        *,
        log: bool = False,
        unseen: Unseen = "error",
        offset: PerRow = None,
    ) -> Floats:
        """Each row's density at its own response; or at the values `at`, with a column for each."""
        if at is None:
            tiles = self._with_response(data, "complete", unseen, {OFFSET: offset, WEIGHTS: 1.0}).tiles
            logs = tiles.per_row(self._log_density)[0]
        else:
            tiles = self._to_predict(data, unseen, offset).tiles
            logs = self._at_each(tiles, _numbers("at", at), self._log_at)
        return logs if log else np.exp(logs)

    @computing
    def quantiles(
        self,
        data: Data = None,
        q: float | Sequence[float] | Floats = (0.05, 0.5, 0.95),
        *,
        unseen: Unseen = "error",
        offset: PerRow = None,
    ) -> Floats:
        """A row for each row, and a column for each of `q`."""
        if not (((shares := _numbers("q", q)) > 0) & (shares < 1)).all():
            raise OptionError(f"q must lie between 0 and 1, such as 0.9, not {q!r}.")
        tiles = self._to_predict(data, unseen, offset).tiles
        return self._at_each(tiles, shares, lambda mixture, tile, share: self._in_units(tile, mixture.quantile(share)))

    @computing
    def sample(
        self, data: Data = None, *, draws: int = 1, seed: int = 0, unseen: Unseen = "error", offset: PerRow = None
    ) -> Floats:
        """New responses: a row for each row of `data`, and a column for each draw."""
        require_count("draws", draws, 1)
        require_count("seed", seed, 0)
        tiles = self._to_predict(data, unseen, offset).tiles
        _require_room(tiles, 4 * draws)

        def work(tile: Tile) -> Floats:
            random = np.random.default_rng([seed, tile.batch.start])
            return self._in_units(tile, self._mixture(tile).draws(draws, random))

        return np.ascontiguousarray(tiles.per_row(work, draws).T)

    @computing
    def modes(
        self,
        data: Data = None,
        *,
        min_weight: float = MIN_WEIGHT,
        min_dip: float = MIN_DIP,
        unseen: Unseen = "error",
        offset: PerRow = None,
    ) -> Frame:
        """A line for each peak: its `row` from 0, the `mode`, its `density`, and the `weight` of its components.

        Two peaks count as one unless the density between them falls by the share `min_dip` of the lower.
        """
        least = require_between("min_weight", min_weight, 0, 1), require_between("min_dip", min_dip, 0, 1)
        tiles, source, _ = self._to_predict(data, unseen, offset)
        columns = map(np.concatenate, zip(*tiles.each(lambda tile: self._peaks(tile, *least)), strict=True))
        return frame(dict(zip(("row", "mode", "density", "weight"), columns, strict=True)), pandas=source.pandas)

    @computing
    def mixture(self, data: Data = None, *, unseen: Unseen = "error", offset: PerRow = None) -> Frame:
        """A line for each `row` from 0, `network` and `component`, with its `weight`, `mean` and `sd`."""
        tiles, source, _ = self._to_predict(data, unseen, offset)
        _require_room(tiles, 12 * (count := self._network.plan.networks * self.components))

        def work(tile: Tile) -> list[Any]:
            logs, means, sds = self._mixture(tile)
            labels = np.divmod(np.tile(np.arange(count), tile.count), self.components)
            values = np.exp(logs), self._in_units(tile, means), self._spread * sds
            return [tile.places.repeat(count), *labels, *(each.T.ravel() for each in values)]

        names = ("row", "network", "component", "weight", "mean", "sd")
        columns = map(np.concatenate, zip(*tiles.each(work), strict=True))
        return frame(dict(zip(names, columns, strict=True)), pandas=source.pandas)

    def summary(self) -> Summary:
        return self._summary("Mixture density network", [("Normal components", str(self.components))], [])

    def _mixture(self, tile: Tile) -> Mixture:
        """Of the standardised response."""
        return Mixture.of(self._network.outputs(tile), self._floor)

    def _in_units(self, tile: Tile, values: Floats) -> Floats:
        return self._level + self._spread * values + (0.0 if tile.offset is None else tile.offset)

    def _log_at(self, mixture: Mixture, tile: Tile, y: Floats | float) -> Floats:
        shifted = y - self._level - (0.0 if tile.offset is None else tile.offset)
        return mixture.log_density(shifted / self._spread) - np.log(self._spread)

    def _log_density(self, tile: Tile) -> Floats:
        return self._log_at(self._mixture(tile), tile, tile.y)

    def _quantile_residuals(self, tile: Tile) -> Floats:
        return self._mixture(tile).deviate((tile.y - self._in_units(tile, np.zeros(tile.count))) / self._spread)

    def _at_each(self, tiles: Tiles, values: Floats, find: Callable[[Mixture, Tile, float], Floats]) -> Floats:
        _require_room(tiles, 3 * values.size)

        def work(tile: Tile) -> list[Floats]:
            mixture = self._mixture(tile)
            return [find(mixture, tile, value) for value in values.ravel().tolist()]

        found = tiles.per_row(work, values.size)
        return np.ascontiguousarray(found.T) if values.ndim else found[0]

    def _peaks(self, tile: Tile, least: float = MIN_WEIGHT, dip: float = MIN_DIP) -> list[Any]:
        mixture = self._mixture(tile)
        modes, weights = mixture.modes(dip)
        rows, which = np.nonzero((~np.isnan(modes) & (weights >= np.minimum(least, weights.max(axis=0)))).T)
        heights = np.exp(mixture.take(rows).log_density(modes[which, rows])) / self._spread
        return [tile.places[rows], self._in_units(tile, modes)[which, rows], heights, weights[which, rows]]

    def _mean(self, tile: Tile) -> Floats:
        return self._in_units(tile, self._mixture(tile).mean())

    def _loglik(self, tile: Tile) -> float:
        return tile.total(self._log_density(tile))

    def _tile_loss(self, tile: Tile, mean: Floats) -> Floats:
        return -2 * self._log_density(tile)

    def _loss(self, y: Floats, mean: Floats) -> Floats:
        """Where there is only a mean, the density about it is normal, with the response's whole spread."""
        return np.square((y - mean) / self._spread) + 2 * (np.log(self._spread) + LOG_ROOT_TWO_PI)

    @property
    def _loss_name(self) -> str:
        return "minus twice the log density"

    @property
    def _loss_label(self) -> str:
        return "Minus the mean log density"

    def _statistics(self) -> dict[str, Any]:
        return {"components": self.components} | super()._statistics()


def _numbers(option: str, given: Any) -> Floats:
    try:
        values = np.array(given, float)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim > 1 or not values.size or np.isnan(values).any():
        raise OptionError(f"{option} must be a number or a list of numbers, not {given!r}.")
    return values


def _require_room(tiles: Tiles, numbers: int) -> None:
    rows = tiles.table.rows
    require_memory_for(f"This result for {rows:,} rows", 8.0 * rows * numbers, "Ask for fewer rows or values at a time")
