"""A fit's responses beside its predictions, row by row and in groups."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from regressa.arrays import Array, Floats, Integers
from regressa.column import BOOLEAN_LEVELS, SECONDS_PER_DAY, Column
from regressa.design.tiles import Tile, Tiles
from regressa.families import laws
from regressa.inference.distributions import cutoff
from regressa.inference.rows import Noise
from regressa.models.class_fit import ClassFit
from regressa.models.fit import Fit
from regressa.models.robust_fit import RobustFit
from regressa.plots.canvas import Scale
from regressa.solvers.multinomial import observed

SAMPLED = 50_000


def is_discrete(fit: Fit) -> bool:
    return isinstance(Noise(fit._family).law, laws.Counts | laws.Shares | laws.CompoundPoisson)


def predicts_chances(fit: Fit) -> bool:
    return fit._family.mean_range == (0, 1)


def dispersion_of(fit: Fit, tiles: Tiles) -> float:
    """The fit's own if it has one that is a variance, else the mean square of Pearson's residuals."""
    if (own := getattr(fit, "dispersion", None)) is not None and not isinstance(fit, RobustFit):
        return float(own)
    if fit._family.fixed_dispersion:
        return 1.0

    def work(tile: Tile) -> tuple[float, float]:
        mu = fit._mean(tile)
        squares = np.nan_to_num((tile.y - mu) ** 2 / fit._family.variance(mu))
        return tile.total(squares), float(tile.count_up(np.ones(tile.count)))

    squares, count = tiles.sum(work)
    return squares / count


def series_of(fit: Fit) -> Sequence[str]:
    """A name for each prediction that a row has."""
    return fit.levels if isinstance(fit, ClassFit) else ("",)


def response_label(fit: Fit) -> str:
    response, expression = fit._design.response, fit._design.recipe.response
    assert response is not None
    if isinstance(fit, ClassFit):
        return f"Probability of {response.label}"
    if response.factor:
        return f"Probability of {response.label} = {response.levels[1]}"
    if response.levels and expression and expression.arguments:
        return f"Share of {expression.arguments[0].label}"
    return response.label


def outcomes(fit: Fit, tile: Tile) -> tuple[Floats, Floats]:
    """The actual and the expected responses, with a row for each series."""
    expected = np.atleast_2d(fit._mean(tile))
    return observed(tile, len(expected)).astype(float) if len(expected) > 1 else tile.y[None], expected


def along(column: Column) -> Floats:
    """A column's places on an axis, NaN where it is missing."""
    if column.kind == "text":
        return np.where(column.values < 0, np.nan, column.values)
    return column.values / SECONDS_PER_DAY if column.kind == "timestamp" else column.values


def scale_of(label: str, column: Column) -> Scale:
    levels = BOOLEAN_LEVELS if column.kind == "boolean" else column.levels
    return Scale(label, levels, column.kind in ("date", "timestamp"))


def sampled(tiles: Tiles, values: Callable[[Tile], Sequence[Array]]) -> tuple[Floats, Floats]:
    """Some arrays' entries for evenly spaced observations, and their weights."""
    sample = tiles.thinned(lambda tile: [*values(tile), tile.precision], SAMPLED)
    return sample[:-1], sample[-1]


def cuts(sample: Floats, weights: Floats, groups: int) -> Floats:
    """The upper ends of all but the last of some groups of equal weight. Few distinct values get a group each."""
    known = ~np.isnan(sample)
    if len(distinct := np.unique(sample[known])) <= groups:
        return distinct[:-1]
    shares = np.arange(1, groups) / groups - 1e-12
    return np.unique(np.quantile(sample[known], shares, weights=weights[known], method="inverted_cdf"))


class Means(NamedTuple):
    """Weighted means in the groups that have rows, with a 95% interval around the actual ones."""

    group: Integers
    x: Floats
    actual: Floats
    expected: Floats
    lower: Floats
    upper: Floats


def group_sums(tile: Tile, x: Floats, ends: Floats, columns: Sequence[Floats]) -> Floats:
    """The weight, and the weighted sums of `x` and the columns, in each group. Rows with no `x` are in none."""
    group = np.where(np.isnan(x), len(ends) + 1, np.searchsorted(ends, x))
    amounts = (np.ones(tile.count), x, *columns)
    return np.array([np.bincount(group, tile.weigh(each), len(ends) + 2)[:-1] for each in amounts], float)


def group_means(fit: Fit, tiles: Tiles, ends: Sequence[Floats], by: Callable[[Tile], Floats] | None) -> list[Means]:
    """For each series, in groups of `by`, or else of its own prediction."""
    family, dispersion = fit._family, dispersion_of(fit, tiles)

    def work(tile: Tile) -> tuple[Any, ...]:
        x = by(tile) if by else None
        return tuple(
            group_sums(tile, mu if x is None else x, own, (y, mu, family.variance(mu)))
            for y, mu, own in zip(*outcomes(fit, tile), ends, strict=True)
        )

    found = []
    for sums in tiles.sum(work):
        group = np.flatnonzero(sums[0] > 0)
        x, actual, expected, variance = sums[1:, group] / sums[0, group]
        spread = cutoff(0.95, np.inf) ** 2 * dispersion / sums[0, group]
        if predicts_chances(fit):  # Wilson's interval, which stays between 0 and 1
            centre = (actual + spread / 2) / (1 + spread)
            reach = np.sqrt(spread * np.maximum(actual * (1 - actual), 0) + spread**2 / 4) / (1 + spread)
        else:
            centre, reach = actual, np.sqrt(spread * variance)
        lower = np.maximum(centre - reach, family.mean_range[0])
        found.append(Means(group, x, actual, expected, lower, centre + reach))
    return found
