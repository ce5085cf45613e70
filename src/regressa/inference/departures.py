"""Departures from a model, each with a p-value and a size; and the tests of its means."""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from regressa.arrays import Array, Floats
from regressa.design.tiles import Tile, Tiles
from regressa.families.laws import Counts
from regressa.inference.distributions import f_tail
from regressa.inference.rows import Expected, Glm

SAMPLED = 5000


class Departure(NamedTuple):
    statistic: float
    p_value: float
    size: float
    subject: str = ""  # the term or row that it concerns
    unit: str = "the residuals' standard deviation"  # of the size


UNTESTABLE = Departure(np.nan, np.nan, np.nan)


class Examined(NamedTuple):
    """A fit with its rows. `df` is infinite where the dispersion is fixed."""

    tiles: Tiles
    model: Glm
    dispersion: float
    pearson: float
    observations: int
    df_residual: int
    df: float

    def terms(self, tile: Tile) -> tuple[Floats, Expected]:
        eta = self.model.eta(tile)
        return eta, self.model.terms(tile, eta)

    def pearson_residuals(self, tile: Tile) -> Floats:
        return self.model.residuals(tile, "pearson")


def _added(fit: Examined, columns: Callable[[Tile, Floats], Floats], jointly: bool) -> tuple[Floats, Array]:
    """Score tests of further columns: the fall in Pearson's statistic, and its degrees of freedom."""

    def work(tile: Tile) -> tuple[Floats, Floats, Floats]:
        eta, terms = fit.terms(tile)
        z = columns(tile, np.where(np.isfinite(eta), eta, 0.0))
        weighted = z * tile.weigh(terms.curvature)
        own = weighted @ z.T if jointly else np.diag(np.vecdot(weighted, z))
        scores = tile.weigh(terms.score)
        return z.dot(scores), own, tile.x.transposed_many(np.vstack((weighted, scores)))

    score, own, products = fit.tiles.sum(work)
    cross, drift = products[:-1], products[-1]  # the model's own score is zero, except in a Firth fit
    inverse = fit.model.estimates.inverse
    score, left, scale = score - cross @ inverse.solve(drift), own - inverse.form(cross), np.sqrt(own.diagonal())
    left, score = np.nan_to_num(left / np.outer(scale, scale)), np.nan_to_num(score / scale)
    values, vectors = np.linalg.eigh(left) if jointly else (left.diagonal(), np.eye(len(left)))
    falls = np.where(values > 1e-9, (score @ vectors) ** 2 / values, 0.0)
    return (falls.sum(keepdims=True), (values > 1e-9).sum(keepdims=True)) if jointly else (falls, 1 * (values > 1e-9))


def _judged(fit: Examined, fall: float, df: int, tests: int = 1, subject: str = "") -> Departure:
    """The size is the root mean square of the pattern that the model misses, in residual standard deviations.

    Rare counts scatter so widely that a gross error in their rate would look slight. There it is a share of the mean.
    """
    if not 0 < df < fit.df_residual:
        return UNTESTABLE
    dispersion = 1.0 if fit.df == np.inf else max(fit.pearson - fall, 0.0) / (fit.df_residual - df)
    statistic = np.float64(fall) / df / dispersion
    p = min(float(f_tail(statistic, df, fit.df - df)) * tests, 1.0)
    found = Departure(
        statistic * (df if fit.df == np.inf else 1), p, np.sqrt(statistic * df / fit.observations), subject
    )
    if fit.model.link.name == "log" and isinstance(fit.model.law, Counts):
        share = np.sqrt(fall / fit.tiles.sum(lambda tile: tile.total(fit.terms(tile)[1].curvature)))
        if share > found.size:
            return found._replace(size=share, unit="the mean")
    return found


def powers_of_fit(fit: Examined, highest: int) -> Departure:
    """Ramsey's RESET with squares and cubes; with squares alone, Pregibon's test of the link."""
    sample = fit.tiles.thinned(fit.model.eta, SAMPLED)[0]
    sample = sample[np.isfinite(sample)]
    recipe = fit.tiles.design.recipe
    centre = sample.mean() if recipe.intercept and len(sample) else 0.0
    unit = abs(sample - centre).max(initial=0)
    if unit <= 1e-10 * abs(centre):
        return UNTESTABLE

    def columns(tile: Tile, eta: Floats) -> Floats:
        return np.array([*accumulate([(eta - centre) / unit] * highest, np.multiply)][1:])

    (fall,), (df,) = _added(fit, columns, jointly=True)
    return _judged(fit, fall, df)


def curvature(fit: Examined) -> Departure:
    """Each numeric term's square in turn, which RESET misses where another term dominates the fit."""
    design = fit.tiles.design
    places = {
        product[0][0]: number
        for number, product in enumerate(design.layout.products[: design.layout.dense])
        if len(product) == 1
    }
    places = dict(
        [(place, number) for place, number in places.items() if len(design.variables[place].levels) <= 1][:100]
    )
    if not places:
        return UNTESTABLE

    def columns(tile: Tile, _: Floats) -> Floats:
        values = (tile.of_kept(tile.variable(place)).ravel() for place in places)
        return np.array(
            [((x - design.centre[k]) * design.scale[k]) ** 2 for x, k in zip(values, places.values(), strict=True)]
        )

    falls, dfs = _added(fit, columns, jointly=False)
    worst = int(falls.argmax())
    return _judged(fit, falls[worst], dfs[worst], int(dfs.sum()), design.variables[list(places)[worst]].label)


def binned(tiles: Tiles, values: Callable[[Tile], tuple[Floats, Floats]], bins: int) -> Floats:
    """By quantiles of the predictions in `values`, beside actuals: weight, actual, predicted, and predicted squared."""
    sample = tiles.thinned(lambda tile: values(tile)[0], 10 * SAMPLED)[0]
    edges = np.unique(np.quantile(sample, np.linspace(0, 1, bins + 1)[1:-1], method="lower"))

    def work(tile: Tile) -> Floats:
        predicted, actual = values(tile)
        places = np.searchsorted(edges, predicted)
        columns = (np.ones(tile.count), actual, predicted, predicted * predicted)
        return np.array([np.bincount(places, tile.weigh(each), len(edges) + 1) for each in columns], float)

    sums = tiles.sum(work)
    return sums[:, sums[0] > 0]


def hosmer_lemeshow(tiles: Tiles, values: Callable[[Tile], tuple[Floats, Floats]], dispersion: float) -> Departure:
    """Over tenths of the predictions. The size is the gap between shares seen and predicted, in deviations."""
    weight, actual, predicted, square = binned(tiles, values, 10)
    variance = predicted - square
    if np.count_nonzero(variance > 0) < 3:
        return UNTESTABLE
    # A tenth that expects almost no events would otherwise reject on a single one.
    statistic = float(((actual - predicted) ** 2 / np.maximum(variance, 1.0)).sum()) / dispersion
    df = len(weight) - 2
    size = np.sqrt(max(statistic - df, 0) * dispersion / weight.sum())
    return Departure(statistic, float(f_tail(statistic / df, df, np.inf)), size)
