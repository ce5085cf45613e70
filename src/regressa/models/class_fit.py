"""What every fit does that gives each level of its response a probability."""

from typing import Any, Literal

import numpy as np

from regressa.arrays import Array, Floats
from regressa.data.source import Data, Source
from regressa.design.recipe import PerRow
from regressa.design.tiles import Tile, Tiles
from regressa.models.fit import Fit
from regressa.models.response import class_labels
from regressa.models.training import Unseen, require_choice
from regressa.solvers.multinomial import observed
from regressa.threads import computing


class ClassFit(Fit):
    """Its `_mean` has a row for each level."""

    @property
    def levels(self) -> tuple[str, ...]:
        """The response's levels, in the order of `predict`'s columns."""
        assert self._design.response is not None
        return self._design.response.levels

    @computing
    def predict(  # type: ignore[override]
        self, data: Data = None, *, scale: Literal["response", "link", "class"] = "response", unseen: Unseen = "error"
    ) -> Array:
        """For each row, a probability for each level; or the log odds against the first; or the likeliest level."""
        require_choice("scale", scale, ("response", "link", "class"))
        tiles = self._to_predict(data, unseen, None).tiles
        logs = tiles.per_row(self._log_chances, len(self.levels))
        if scale == "class":
            return self._likeliest(logs)
        return np.ascontiguousarray((np.exp(logs) if scale == "response" else logs - logs[0]).T)

    def _likeliest(self, chances: Floats) -> Array:
        return class_labels(self._design, np.where(np.isnan(chances[0]), np.nan, chances.argmax(axis=0)))

    def _log_chances(self, tile: Tile) -> Floats:
        return np.log(self._mean(tile))

    def _loss(self, y: Floats, mean: Floats) -> Floats:
        return -2 * np.log(np.where(np.arange(len(mean))[:, None] == y, mean, 0).sum(axis=0))

    def _scores(self, tiles: Tiles) -> dict[str, float]:
        def work(tile: Tile) -> Floats:
            chances = self._mean(tile)
            if not (known := ~np.isnan(chances[0])).all():
                tile, chances = tile.only(known), chances[:, known]
            rows = (
                np.ones(tile.count),
                chances.argmax(axis=0) == tile.y,
                np.square(chances - observed(tile, len(chances))).sum(axis=0),
            )
            return np.array([*map(tile.total, rows), tile.total(self._tile_loss(tile, chances))])

        weight, right, squared, deviance = tiles.sum(work).tolist()
        scores = {"accuracy": right, "log_loss": deviance / 2, "brier": squared}
        return {name: value / weight for name, value in scores.items()} | {"deviance": deviance} if weight else {}

    def _augmented(self, tiles: Tiles, source: Source, unseen: Unseen, offset: PerRow) -> dict[str, Any]:
        chances = tiles.per_row(self._mean, len(self.levels))
        columns = {f"probability_{level}": each for level, each in zip(self.levels, chances, strict=True)}
        return {"fitted": self._likeliest(chances).tolist()} | columns
