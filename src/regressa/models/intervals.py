"""What the fits that predict with an interval share."""

from collections.abc import Callable

import numpy as np

from regressa.arrays import Floats
from regressa.data.output import Frame, frame
from regressa.design.recipe import PerRow
from regressa.design.tiles import Tile
from regressa.errors import DataError, OptionError
from regressa.inference.distributions import cutoff
from regressa.inference.intervals import Band
from regressa.models.training import Reread, require_choice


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


def band(with_error: Floats, df: float) -> Floats:
    """The ends of 95% intervals, from estimates and their errors."""
    return with_error[0] + np.outer([-1, 1], cutoff(0.95, df) * with_error[1])


def symmetric(
    rows: Reread, with_error: Callable[[Tile], Floats], noise: Callable[[Tile], Floats] | None, level: float, df: float
) -> Frame:
    """The table of estimates, their errors and intervals. With the `noise`'s deviation, those are for new responses."""
    reach = cutoff(level, df)

    def work(tile: Tile) -> Band:
        estimate, error = with_error(tile)
        spread = reach * (np.hypot(error, noise(tile)) if noise else error)
        return Band(estimate, error, estimate - spread, estimate + spread)

    columns = dict(zip(Band._fields, rows.tiles.per_row(work, len(Band._fields)), strict=True))
    return frame(columns, pandas=rows.source.pandas, index=rows.tiles.table.index)
