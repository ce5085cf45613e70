"""The mean prediction as one or two predictors vary, with the others as the rows have them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from regressa.arrays import Array, Floats
from regressa.column import Column
from regressa.data.frames import from_values, is_scalar
from regressa.data.kinds import as_kind
from regressa.data.output import Frame, frame, unique_names
from regressa.data.source import Data
from regressa.data.stored import Stored
from regressa.design.recipe import FREQUENCIES, OFFSET, PerRow
from regressa.design.tiles import Tile, Tiles
from regressa.display.summary import grid_of
from regressa.errors import DataError, OptionError, listing
from regressa.inference import changes
from regressa.inference.altered import altered
from regressa.models.fit import Fit
from regressa.models.training import Unseen, require_count
from regressa.selection.importance import predictor_names, require_fit
from regressa.threads import computing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SAMPLED = 50_000
_MOST_SETTINGS = 10_000
_MOST_PRINTED = 200
_LINES = 5  # values of a second predictor that is a number


@dataclass(frozen=True, eq=False, repr=False)
class Dependence:
    """`table` has the predictors' values and the mean prediction, `estimate`; with several classes, `level` too."""

    table: Frame
    _fit: Fit
    _grids: Mapping[str, Column]
    _levelled: bool
    _estimates: Floats  # by class, then by each predictor

    def plot(self, *, ax: Any = None) -> "Figure":
        """Draw the curve along the first predictor, with a line for each value of a second, on new or given axes."""
        from regressa.plots.canvas import arrange
        from regressa.plots.explanations import dependence_panels

        return arrange(dependence_panels(self._fit, self._grids, self._levelled, self._estimates), ax)

    def __repr__(self) -> str:
        grid = grid_of({name: self.table[name].to_list() for name in self.table.columns})
        shown = grid.text() if len(grid.rows) <= _MOST_PRINTED else self.table
        return f"Partial dependence on {' and '.join(self._grids)}\n\n{shown}"


@computing
def partial_dependence(
    fit: Fit,
    predictors: str | Sequence[str],
    data: Data = None,
    *,
    values: Mapping[str, Any] | Sequence[Any] | None = None,
    points: int = 25,
    unseen: Unseen = "error",
    offset: PerRow = None,
) -> Dependence:
    """Set a predictor to each of some values in every row, and average the predictions.

    Args:
        fit: Any fitted model.
        predictors: A column, or two.
        data: The rows to average over; by default the training rows.
        values: The values to set, or a mapping of them by predictor. By default every level, or quantiles.
        points: How many quantiles of the first predictor.
        unseen: With nan, a row with a level that training did not have is passed over, and is no error.
        offset: In place of the offset that the fit was given as an option.
    """
    require_fit(fit)
    require_count("points", points, 2, _MOST_SETTINGS)
    tiles, pandas = _rows(fit, data, unseen, offset)
    names = predictor_names(tiles, predictors)
    if len(names) > 2:
        raise OptionError(f"Partial dependence takes one predictor or two, not {len(names)}. Ask for each in turn.")
    given = values if isinstance(values, Mapping) else {names[0]: values}
    if stray := given.keys() - set(names):
        raise OptionError(f"values names {listing(stray)}, but the predictors asked for are {listing(names)}.")
    if not tiles.sum(lambda tile: tile.count):
        raise DataError("No row has all the predictors, so there is nothing to average over.")
    grids = {
        name: usual_values(tiles, name, count) if given.get(name) is None else given_values(tiles, name, given[name])
        for name, count in zip(names, (points, _LINES), strict=False)
    }
    shape = [len(grid.values) for grid in grids.values()]
    if np.prod(shape) > _MOST_SETTINGS:
        raise OptionError(f"That is {np.prod(shape):,} settings, and the most is {_MOST_SETTINGS:,}. Give values=.")
    estimates = _averages(fit, tiles, grids)
    level, *places = np.indices((len(estimates), *shape)).reshape(len(shape) + 1, -1)
    own: dict[str, Any] = {"estimate": estimates.ravel()}
    if len(estimates) > 1 and fit._design.response:
        own = {"level": [fit._design.response.levels[code] for code in level]} | own
    columns = [*own.values(), *(typed(grid, place) for grid, place in zip(grids.values(), places, strict=True))]
    labelled = list(zip(unique_names([*own, *names]), columns, strict=True))
    table = frame(dict(labelled[len(own) :] + labelled[: len(own)]), pandas=pandas)
    return Dependence(table, fit, grids, changes.has_levels(tiles, names[0]), estimates.reshape(-1, *shape))


def _rows(fit: Fit, data: Data, unseen: Unseen, offset: PerRow) -> tuple[Tiles, bool]:
    """Frequencies are read along with the response, so only a fit that has them needs one."""
    if data is None or fit._design.recipe.frequencies:
        tiles, source, _ = fit._with_response(data, "counted", unseen, {OFFSET: offset, FREQUENCIES: None})
    else:
        tiles, source, _ = fit._to_predict(data, unseen, offset)
    return tiles, fit._origin.pandas or source.pandas


def usual_values(tiles: Tiles, name: str, count: int) -> Column:
    """Always values that the data have, so that every term is defined there."""
    stored = tiles.table.columns[name]
    if changes.has_levels(tiles, name):
        settings = changes.values_of(tiles, name)[1]
        return Column(stored.kind, np.concatenate([each.values(0, 1) for each in settings]), stored.levels)
    (sample,) = tiles.thinned(lambda tile: tile.of_kept(tile.batch[name].values), _SAMPLED)
    if not len(sample := sample[np.isfinite(sample)]):
        raise DataError(f"{name} has no finite value in these rows. Give values=.")
    if len(distinct := np.unique(sample)) > count:
        distinct = np.unique(np.quantile(sample, np.linspace(0, 1, count), method="nearest"))
    return Column(stored.kind, distinct)


def given_values(tiles: Tiles, name: str, values: Any) -> Column:
    stored = as_kind(name, from_values(name, [values] if is_scalar(values) else values), tiles.design.kinds[name])
    column = stored.read(0, len(stored))
    if not len(stored) or column.missing().any():
        raise OptionError(f"values must hold at least one value of {name}, and none that is missing.")
    return column


def _averages(fit: Fit, tiles: Tiles, grids: Mapping[str, Column]) -> Floats:
    """By class and setting. NaN where some row has no prediction: a mean of the others would not be comparable."""
    settings = list(product(*(grid.values for grid in grids.values())))

    def work(tile: Tile) -> tuple[float, Floats, Floats]:
        own = np.atleast_2d(fit._mean(tile))
        tile = tile.only(known) if not (known := ~np.isnan(own[0])).all() else tile
        sums, usable = np.full((len(own), len(settings)), np.nan), np.zeros(len(settings))
        for place, setting in enumerate(settings):
            columns = {
                name: Stored(grid.kind, [np.full(len(tile.batch), value)], grid.levels)
                for (name, grid), value in zip(grids.items(), setting, strict=True)
            }
            changed = altered(tile, columns)
            usable[place] = changed.count
            if changed.count == tile.count:
                sums[:, place] = tile.count_up(np.atleast_2d(fit._mean(changed)))
        return float(tile.count_up(np.ones(tile.count))), sums, usable

    count, sums, usable = tiles.sum(work)
    if len(grids) == 1 and not usable.all():
        ((name, grid),) = grids.items()
        raise OptionError(
            f"Where {name} is {typed(grid, np.array([usable.argmin()]))[0]}, a term has no value, or a level that "
            "the fit does not know. Give other values=."
        )
    return sums / count


def typed(grid: Column, places: Array) -> Any:
    values = grid.values[places]
    if grid.kind == "text":
        return [grid.levels[code] for code in values]
    if grid.kind == "timestamp":
        return np.round(values * 1e6).astype("datetime64[us]")
    return values.astype({"boolean": "bool", "date": "datetime64[D]"}.get(grid.kind, "float64"))
