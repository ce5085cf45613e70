"""How much worse a fit scores when a predictor is shuffled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from regressa import progress
from regressa.arrays import Array, Floats, Integers, Mask
from regressa.data.output import Frame, frame
from regressa.data.source import Data
from regressa.design.recipe import FREQUENCIES, OFFSET, WEIGHTS, PerRow
from regressa.design.tiles import Tile, Tiles
from regressa.errors import DataError, OptionError
from regressa.inference import changes
from regressa.inference.altered import altered
from regressa.models.fit import Fit
from regressa.models.training import Unseen, require_choice, require_count
from regressa.threads import computing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HIGHER_IS_BETTER = ("r2", "accuracy", "auc", "gini", "deviance_explained")


@dataclass(frozen=True, eq=False, repr=False)
class Importance:
    """`table` lists the predictors, most important first. `baseline` is the `metric` with nothing shuffled."""

    table: Frame
    metric: str
    baseline: float

    @property
    def _change(self) -> str:
        return f"{'Fall' if self.metric in _HIGHER_IS_BETTER else 'Rise'} in {self.metric} from {self.baseline:.5g}"

    def plot(self, *, ax: Any = None) -> "Figure":
        """Draw a bar for each predictor, on new or given axes."""
        from regressa.plots.canvas import arrange
        from regressa.plots.explanations import importance_panel

        columns = (self.table[name].to_numpy() for name in ("importance", "std_dev"))
        return arrange(
            [importance_panel(list(self.table["predictor"]), next(columns), next(columns), self._change)], ax
        )

    def __repr__(self) -> str:
        return f"{self._change} when a predictor is shuffled\n{self.table}"


@computing
def permutation_importance(
    fit: Fit,
    data: Data = None,
    *,
    predictors: str | Sequence[str | Sequence[str]] | None = None,
    metric: str | None = None,
    repeats: int = 5,
    seed: int = 0,
    unseen: Unseen = "error",
    weights: PerRow = None,
    freq_weights: PerRow = None,
    offset: PerRow = None,
) -> Importance:
    """Shuffle each predictor among the rows, and measure how much worse the fit scores. Nothing is refitted.

    Args:
        fit: Any fitted model.
        data: Rows with the response, at best ones that the fit has not seen; by default the training rows.
        predictors: The columns to shuffle, by default all. Those in an inner list are shuffled together.
        metric: A key of `fit.score`; by default brier if it has one, else rmse.
        repeats: How many shuffles to average.
        seed: Chooses the shuffles.
        unseen: With nan, a row with a level that training did not have is passed over, and is no error.
        weights: In place of the fit's weights, which are otherwise read from these rows too.
        freq_weights: In place of the fit's frequency weights.
        offset: In place of the offset that the fit was given as an option.
    """
    require_fit(fit)
    require_count("repeats", repeats, 1, 100_000)
    require_count("seed", seed, 0)
    replaced = {WEIGHTS: weights, FREQUENCIES: freq_weights, OFFSET: offset}
    tiles, source, _ = fit._with_response(data, "counted", unseen, replaced)
    groups = _groups(tiles, predictors)
    if not (baseline := fit._scores(tiles)):
        raise DataError("No row has both a response and a prediction, so there is nothing to score.")
    if metric is None:
        metric = next((name for name in ("brier", "rmse") if name in baseline), next(iter(baseline)))
    require_choice("metric", metric, baseline)
    counts = np.nan_to_num(tiles.per_row(partial(_counts, fit))[0])
    rises, lost = np.empty((2, len(groups), repeats))
    for place, group in enumerate(progress.track(groups, len(groups), "predictors")):
        columns = {name: np.concatenate(list(tiles.each(partial(_values, name)))) for name in group}
        for repeat in range(repeats):
            donors = _donors(counts, np.random.default_rng([seed, repeat]))
            shuffle = partial(_shuffled, {name: values[donors] for name, values in columns.items()})
            rises[place, repeat], lost[place, repeat] = _rise(fit, tiles, shuffle, counts > 0, metric, baseline[metric])
    rises = 0.0 - rises if metric in _HIGHER_IS_BETTER else rises
    order = np.argsort(-rises.mean(axis=1), kind="stable")
    table = {
        "predictor": [", ".join(groups[place]) for place in order],
        "importance": rises.mean(axis=1)[order],
        "std_dev": rises.std(axis=1, ddof=1)[order] if repeats > 1 else np.full(len(groups), np.nan),
        "left_out": lost.mean(axis=1)[order],
    }
    return Importance(frame(table, pandas=fit._origin.pandas or source.pandas), metric, baseline[metric])


def require_fit(fit: object) -> None:
    if not isinstance(fit, Fit):
        raise OptionError(f"The first argument is one fit, such as rg.lm(formula, data), not a {type(fit).__name__}.")


def predictor_names(tiles: Tiles, given: Any) -> list[str]:
    names = list(given) if isinstance(given, list | tuple) else [given]
    for name in names:
        changes.require_predictor(tiles, name)
    if not names or len(set(names)) < len(names):
        raise OptionError(f"Name at least one predictor, and each only once, not {given!r}.")
    return names


def _groups(tiles: Tiles, given: Any) -> list[list[str]]:
    given = changes.predictors(tiles) if given is None else given
    if not (groups := list(given) if isinstance(given, list | tuple) else [given]):
        raise OptionError("There are no predictors to shuffle. Give a model that has some, and name at least one.")
    return [predictor_names(tiles, group) for group in groups]


def _values(name: str, tile: Tile) -> Array:
    return tile.batch[name].values


def _predicted(fit: Fit, tile: Tile) -> Mask:
    return ~np.isnan(np.atleast_2d(fit._mean(tile))[0])


def _counts(fit: Fit, tile: Tile) -> Floats:
    return np.where(_predicted(fit, tile), 1.0 if tile.frequency is None else tile.frequency, 0.0)


def _donors(counts: Floats, random: np.random.Generator) -> Integers:
    """The row whose value each row takes. Evenly spaced observations give, which without frequencies is all rows."""
    rows, donors = np.flatnonzero(counts), np.arange(len(counts))
    ends = np.cumsum(counts[rows])
    spaced = np.searchsorted(ends, (np.arange(len(rows)) + random.random()) * (ends[-1] / len(rows)))
    donors[rows] = random.permutation(rows.take(spaced, mode="clip"))
    return donors


def _shuffled(columns: dict[str, Array], tile: Tile) -> Tile:
    batch = tile.batch
    runs = {name: values[batch.start : batch.stop] for name, values in columns.items()}
    return altered(tile, {name: replace(batch.table.columns[name], pieces=[run]) for name, run in runs.items()})


def _rise(
    fit: Fit, tiles: Tiles, shuffle: Callable[[Tile], Tile], scored: Mask, metric: str, baseline: float
) -> tuple[float, int]:
    """The change in the score, and how many rows lost their prediction. Those are left out before and after."""
    shuffled = tiles.changed(shuffle)
    both = scored & (shuffled.per_row(partial(_predicted, fit))[0] == 1)

    def common(tile: Tile) -> Tile:
        return tile.only(tile.of_kept(both[tile.batch.start : tile.batch.stop]))

    if lost := int(np.count_nonzero(scored) - np.count_nonzero(both)):
        baseline, shuffled = fit._scores(tiles.changed(common)).get(metric, np.nan), shuffled.changed(common)
    return fit._scores(shuffled).get(metric, np.nan) - baseline, lost
