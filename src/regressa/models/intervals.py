"""What the fits that predict with an interval share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from regressa.arrays import Floats
from regressa.data.output import Frame, frame
from regressa.data.source import Source
from regressa.design.recipe import PerRow
from regressa.design.tiles import Tile, Tiles
from regressa.errors import DataError, OptionError
from regressa.inference.distributions import cutoff
from regressa.inference.intervals import Band
from regressa.models.training import require_choice


def require_interval(interval: str | None, weights: PerRow) -> None:
    require_choice("interval", interval, (None, "confidence", "prediction"))
    if weights is not None and interval != "prediction":
        raise OptionError('weights matter only to interval="prediction".')


def weights_of(tile: Tile) -> Floats:
    """The weights or trials of rows that were read for a prediction interval."""
    given = tile.tiles.design.recipe.weights
    weights = tile.of_kept(tile.value(given)) if given and tile.tiles.rows == "complete predictors" else tile.precision
    if (wrong := weights < 0).any():
        raise DataError(f"weights must be zero or more, but row {tile.row_number(int(wrong.argmax())):,} is not.")
    return weights


def symmetric(estimate: Floats, error: Floats, noise: Floats | None, level: float, df: float) -> Band:
    """For the mean; or with the deviation of their `noise`, for new responses."""
    half = cutoff(level, df) * (error if noise is None else np.hypot(error, noise))
    return Band(estimate, error, estimate - half, estimate + half)


def interval_table(tiles: Tiles, source: Source, work: Callable[[Tile], Any]) -> Frame:
    """What `predict` gives with an interval. `work` has the four columns of a `Band` for a tile's rows."""
    columns = dict(zip(Band._fields, tiles.per_row(work, len(Band._fields)), strict=True))
    return frame(columns, pandas=source.pandas, index=tiles.table.index)


def exponentiated(columns: dict[str, Any]) -> dict[str, Any]:
    """A table of coefficients, with its estimates and intervals as ratios."""
    return columns | {name: np.exp(columns[name]) for name in ("estimate", "conf_low", "conf_high") if name in columns}
