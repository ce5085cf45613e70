"""How much worse a fit scores when a predictor is shuffled."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from regressa import progress
from regressa.arrays import Array, Floats, Integers, Mask
from regressa.data.output import frame
from regressa.data.source import Data
from regressa.design.recipe import FREQUENCIES, OFFSET, WEIGHTS, PerRow
from regressa.design.tiles import Tile, Tiles
from regressa.errors import DataError, OptionError
from regressa.inference import changes
from regressa.inference.altered import altered
from regressa.metrics import Errors
from regressa.models.class_fit import ClassFit
from regressa.models.fit import Fit
from regressa.models.importance import Importance
from regressa.models.training import Unseen, require_choice, require_count
from regressa.selection.measures import HIGHER_IS_BETTER, LOSSES, RANKING, as_metric, metrics_for, row_losses
from regressa.threads import computing

_MOST_DONORS = 2**18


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
        metric: Any of validation's scores, such as deviance; by default brier for several classes, else rmse.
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
    tiles = tiles.remember().where(partial(_predicted, fit))
    count, others = tiles.sum(lambda tile: (tile.count, np.count_nonzero((tile.y != 0) & (tile.y != 1))))
    if not count:
        raise DataError("No row has both a response and a prediction, so there is nothing to score.")
    classes = isinstance(fit, ClassFit)
    metric = ("brier" if classes else "rmse") if metric is None else metric
    require_choice("metric", metric, [*metrics_for(fit._loss_name, classes, not others), "deviance"])
    baseline, donors = _score(fit, tiles, metric)[0], _Donors(tiles, seed)
    if np.isnan(baseline):
        raise DataError(f"These rows all have one response, so they have no {metric}. Give more rows.")
    rises, lost = np.empty((2, len(groups), repeats))
    for place, group in enumerate(progress.track(groups, len(groups), "predictors")):
        columns = donors.values(group)
        for repeat in range(repeats):
            shuffle = partial(donors.shuffled, columns, donors.order(repeat))
            after, left = _score(fit, tiles.changed(shuffle), metric)
            before = (
                baseline if left == count else _score(fit, tiles.changed(partial(_spared, fit, shuffle)), metric)[0]
            )
            rises[place, repeat], lost[place, repeat] = after - before, count - left
    rises = 0.0 - rises if metric in HIGHER_IS_BETTER else rises
    order = np.argsort(-rises.mean(axis=1), kind="stable")
    table = {
        "predictor": [", ".join(groups[place]) for place in order],
        "importance": rises.mean(axis=1)[order],
        "std_dev": rises.std(axis=1, ddof=1)[order] if repeats > 1 else np.full(len(groups), np.nan),
        "left_out": lost.mean(axis=1)[order],
    }
    return Importance(
        frame(table, pandas=fit._origin.pandas or source.pandas), metric, baseline, metric in HIGHER_IS_BETTER
    )


def require_fit(fit: object) -> None:
    if not isinstance(fit, Fit):
        raise OptionError(f"The first argument is one fit, such as rg.lm(formula, data), not a {type(fit).__name__}.")
    if fit._design.response is None:
        raise OptionError("This explains predictions of a response, and a density has none. Use fit.plot().")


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


def _predicted(fit: Fit, tile: Tile) -> Mask:
    return ~np.isnan(np.atleast_2d(fit._mean(tile))[0])


class _Donors:
    """The observations whose values are handed out: all, or of very many one from each of some equal runs."""

    def __init__(self, tiles: Tiles, seed: int) -> None:
        starts, counts, sizes = zip(
            *tiles.each(lambda tile: (tile.batch.start, tile.count, _copies(tile).sum())), strict=True
        )
        ends, self.size = np.cumsum([0, *sizes]), int(min(sum(sizes), _MOST_DONORS))
        places = (np.arange(self.size) + np.random.default_rng(seed).random(self.size)) * (ends[-1] / self.size)
        parts = np.split(places, np.searchsorted(places, ends[1:-1]))
        self.places = {start: part - end for start, part, end in zip(starts, parts, ends, strict=False)}
        self.above = dict(zip(starts, np.cumsum([0, *counts]), strict=False))
        self.tiles, self.seed, self.orders = tiles, seed, dict[int, Integers]()

    def values(self, names: Sequence[str]) -> dict[str, Array]:
        def work(tile: Tile) -> list[Array]:
            places = self.places[tile.batch.start]
            rows = (
                places.astype(np.intp)
                if tile.frequency is None
                else np.cumsum(tile.frequency).searchsorted(places, "right")
            )
            return [tile.of_kept(tile.batch[name].values).take(rows, mode="clip") for name in names]

        return dict(zip(names, map(np.concatenate, zip(*self.tiles.each(work), strict=True)), strict=True))

    def order(self, repeat: int) -> Integers:
        """The same for every predictor, so that their differences are less noisy. The first few are kept."""
        if repeat in self.orders:
            return self.orders[repeat]
        order = np.random.default_rng([self.seed, repeat]).permutation(self.size)
        return self.orders.setdefault(repeat, order) if repeat < 10 else order

    def shuffled(self, columns: Mapping[str, Array], order: Integers, tile: Tile) -> Tile:
        first, batch, runs = self.above[tile.batch.start] % self.size, tile.batch, {}
        donors = order.take(np.arange(first, first + tile.count), mode="wrap")
        for name, values in columns.items():
            run = batch[name].values.copy()
            run[slice(None) if tile.kept is None else tile.kept] = values.take(donors)
            runs[name] = replace(batch.table.columns[name], pieces=[run])
        return altered(tile, runs)


def _copies(tile: Tile) -> Floats:
    return np.ones(tile.count) if tile.frequency is None else tile.frequency


def _spared(fit: Fit, shuffle: Callable[[Tile], Tile], tile: Tile) -> Tile:
    """The rows that keep a prediction when they are shuffled, as they were before."""
    after = shuffle(tile)
    return tile.only(tile.of_kept(after.for_all_rows(_predicted(fit, after), 1)[0] == 1))


def _score(fit: Fit, tiles: Tiles, metric: str) -> tuple[float, int]:
    """The metric over the rows that have a prediction, and their number."""
    loss = LOSSES.get(metric, "deviance")

    def rows(tile: Tile) -> tuple[Floats, Floats, Floats, Floats]:
        mean = fit._mean(tile)
        if not (known := ~np.isnan(np.atleast_2d(mean)[0])).all():
            tile, mean = tile.only(known), mean[..., known]
        deviance = fit._tile_loss(tile, mean) if loss == "deviance" else np.empty(0)
        return tile.y, mean, deviance, tile.weigh(np.ones(tile.count))

    def sums(y: Floats, mean: Floats, deviance: Floats, weights: Floats) -> tuple[int, float, float, Errors | None]:
        total = float(weights @ row_losses(loss, y, mean, deviance, weights))
        return len(y), float(weights.sum()), total, Errors.of(y, mean, weights) if metric == "r2" else None

    if loss == RANKING:
        parts = [sums(*(np.concatenate(each, axis=-1) for each in zip(*tiles.each(rows), strict=True)))]
    else:
        parts = list(tiles.each(lambda tile: sums(*rows(tile))))
    counts, weights, totals, errors = zip(*parts, strict=True)
    if not (weight := sum(weights)):
        return np.nan, 0
    variance = reduce(Errors.merged, errors).variation / weight if metric == "r2" else np.nan
    return float(as_metric(metric, sum(totals) / (1 if metric == "deviance" else weight), variance)), sum(counts)
