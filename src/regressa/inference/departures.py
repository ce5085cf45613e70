"""Tests of a model's assumptions. Each gives a p-value, and the size of the departure that it found."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.design.tiles import Tile, Tiles
from regressa.families.base import Terms
from regressa.families.overdispersed import NegativeBinomial
from regressa.inference.distributions import f_tail, two_sided
from regressa.inference.rows import Glm
from regressa.linalg.gram import Gram
from regressa.solvers.aliasing import find_rank
from regressa.solvers.likelihood import squared_pearson

SAMPLED = 5000


class Departure(NamedTuple):
    statistic: float
    p_value: float
    size: float
    subject: str = ""  # the term or row that it concerns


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

    def terms(self, tile: Tile) -> tuple[Floats, Terms]:
        eta = self.model.eta(tile)
        return eta, self.model.terms(tile, eta)

    def pearson_residuals(self, tile: Tile) -> Floats:
        return self.model.residuals(tile, "pearson")


def _added(fit: Examined, columns: Callable[[Tile, Floats], Floats], jointly: bool) -> tuple[Floats, Floats]:
    """Score tests of further columns: the fall in Pearson's statistic, and its degrees of freedom."""

    def work(tile: Tile) -> tuple[Floats, Floats, Floats]:
        eta, terms = fit.terms(tile)
        z = columns(tile, np.where(np.isfinite(eta), eta, 0.0))
        weighted = z * tile.weigh(terms.curvature)  # type: ignore[arg-type]
        own = weighted @ z.T if jointly else np.diag(np.vecdot(weighted, z))
        return z.dot(tile.weigh(terms.score)), own, tile.x.transposed_many(weighted)

    score, own, cross = fit.tiles.sum(work)
    inverse = fit.model.estimates.inverse
    drift = fit.tiles.sum(
        lambda tile: tile.x.transposed_times(tile.weigh(fit.terms(tile)[1].score))
    )  # Firth's fits have one
    score, left, scale = score - cross @ inverse.solve(drift), own - inverse.form(cross), np.sqrt(own.diagonal())
    left, score = np.nan_to_num(left / np.outer(scale, scale)), np.nan_to_num(score / scale)
    values, vectors = np.linalg.eigh(left) if jointly else (left.diagonal(), np.eye(len(left)))
    falls = np.where(values > 1e-9, (score @ vectors) ** 2 / values, 0.0)
    return (falls.sum(keepdims=True), (values > 1e-9).sum(keepdims=True)) if jointly else (falls, 1 * (values > 1e-9))


def _judged(fit: Examined, fall: float, df: int, tests: int = 1, subject: str = "") -> Departure:
    """The size is the root mean square of the pattern that the model misses, in residual standard deviations."""
    if not 0 < df < fit.df_residual:
        return UNTESTABLE
    dispersion = 1.0 if fit.df == np.inf else max(fit.pearson - fall, 0.0) / (fit.df_residual - df)
    statistic = np.float64(fall) / df / dispersion
    p = min(float(f_tail(statistic, df, fit.df - df)) * tests, 1.0)
    return Departure(
        statistic * (df if fit.df == np.inf else 1), p, np.sqrt(statistic * df / fit.observations), subject
    )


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
        return np.cumprod([(eta - centre) / unit] * highest, axis=0)[1:]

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


def breusch_pagan(fit: Examined) -> Departure:
    """Koenker's form. The size is the standard deviation of the fitted variances over their mean."""
    mean = fit.pearson / fit.observations

    def work(tile: Tile) -> tuple[Floats, Gram, Floats, float]:
        excess, ones = fit.pearson_residuals(tile) ** 2 / mean - 1, np.ones(tile.count)
        counts = ones if tile.frequency is None else tile.frequency
        return (
            *tile.x.products(excess * counts, counts),
            tile.x.transposed_times(counts),
            tile.count_up(excess * excess),
        )

    right, gram, ones, total = fit.tiles.sum(work)
    counted = fit.tiles.changed(lambda tile: tile.unweighted())
    rank = find_rank(counted, gram, fit.observations, np.flatnonzero(fit.model.estimates.estimated))
    explained, df = rank.inverse.form(right), len(rank.columns) - 1
    if (beyond := fit.observations - rank.inverse.form(ones)) > 1e-8 * fit.observations:  # the constant is not a term
        explained, df = explained + ones.dot(rank.inverse.solve(right)) ** 2 / beyond, df + 1
    if df < 1 or not total > 0:
        return UNTESTABLE
    statistic = fit.observations * explained / total
    return Departure(statistic, float(f_tail(statistic / df, df, np.inf)), np.sqrt(explained / fit.observations))


def shapiro_wilk(fit: Examined) -> Departure:
    """On evenly spaced rows where there are more than the test's tables reach. The size is 1 - W."""
    from scipy.stats import shapiro

    sample = fit.tiles.thinned(fit.pearson_residuals, SAMPLED)[0]
    if len(sample) > SAMPLED:
        sample = sample[np.linspace(0, len(sample) - 1, SAMPLED).astype(int)]
    if len(sample) < 3 or not np.ptp(sample):
        return UNTESTABLE
    statistic, p = shapiro(sample / abs(sample).max())
    return Departure(statistic, p, 1 - statistic)


def durbin_watson(fit: Examined) -> Departure:
    """Two-sided, by the normal law with the statistic's own mean and variance. The size is the correlation."""

    def work(tile: Tile) -> tuple[Floats, float]:
        residuals = fit.pearson_residuals(tile)
        return residuals[[0, -1]] if tile.count else residuals, float(np.square(np.diff(residuals)).sum())

    runs = list(fit.tiles.each(work))
    joins = np.diff(np.concatenate([ends for ends, _ in runs]))[1::2]
    statistic = (sum(inner for _, inner in runs) + joins.dot(joins)) / fit.pearson
    rows, df = fit.observations, fit.df_residual
    first, second = 2.0 * (df - 1 / 2), 6.0 * df  # the traces of MA and its square, if the predictors are unordered
    if fit.tiles.dense:
        root = fit.model.estimates.inverse.whole_root()
        basis = np.hstack(
            list(fit.tiles.each(lambda tile: root.T @ next(tile.x.expanded())[1] * np.sqrt(tile.precision)))
        )
        steps = np.diff(basis)
        inner = steps @ steps.T
        first = 2 * (rows - 1) - inner.trace()
        second = 2 * (3 * rows - 4) - 2 * np.square(np.diff(steps, prepend=0, append=0)).sum() + np.square(inner).sum()
    mean = first / df
    if not (variance := 2 * (second - first * mean) / (df * (df + 2))) > 1e-12:
        return UNTESTABLE
    return Departure(
        statistic, two_sided(np.array([(statistic - mean) / variance**0.5]), np.inf)[0], abs(mean - statistic) / 2
    )


def outliers(fit: Examined, dispersion: float, significance: float) -> Departure:
    """The most extreme row as a normal deviate, by Bonferroni. The size is the outliers' share of the squares."""
    from scipy.special import ndtri, stdtr

    form, df, count = fit.model.form(fit.tiles.design.layout), fit.df - 1, fit.observations
    if df < 1:
        return UNTESTABLE

    def work(tile: Tile) -> tuple[float, int, float]:
        eta, terms = fit.terms(tile)
        # Tails are costly, and only rows far out by some simple measure can have small ones.
        far = np.maximum(terms.deviance, squared_pearson(terms)) * tile.precision / dispersion
        if not tile.count:
            return 0.0, 0, 0.0
        few = tile.only(far >= min(4.0, far.max()))
        eta, terms = fit.terms(few)
        below, above = fit.model.tails(few, fit.model.link.inverse(eta), dispersion)
        z = np.maximum(-ndtri(np.clip(np.minimum(1 - above, 1 - below), 1e-300, 0.5)), 0)
        if df < np.inf:  # as if the row had been left out of the fit
            small = np.minimum(below, above)
            z = np.where(below + above > 1 - 1e-9, -ndtri(np.clip(small, 1e-300, 0.5)), z)
            z = np.nan_to_num(z / np.sqrt(1 - fit.model.leverage(few, terms, form)), posinf=0)
            z *= np.sqrt(df / np.maximum(df + 1 - z * z, 1e-12))
        else:
            z = np.where(np.maximum(below, above) > 1 - 1e-14, np.sqrt(terms.deviance * few.precision), z)
        beyond = 2 * stdtr(min(df, 1e10), -z) * count < significance
        return float(z.max()), few.row_number(int(z.argmax())), float(few.count_up(z * z * beyond))

    runs = list(fit.tiles.each(work))
    z, row, _ = max(runs)
    squares = sum(run[2] for run in runs)
    p = min(two_sided(np.array([z]), df)[0] * count, 1.0)
    return Departure(z, p, squares / (squares + count), f"{row:,}")


def overdispersion(fit: Examined) -> Departure:
    """A score test after Dean (1992), which holds for small means too. The size is the dispersion less one."""
    family, form, shares = (
        fit.model.family,
        fit.model.form(fit.tiles.design.layout),
        fit.model.family.mean_range[1] == 1,
    )

    def work(tile: Tile) -> Floats:
        eta, terms = fit.terms(tile)
        mu, size = fit.model.link.inverse(eta), tile.precision
        variance = family.variance(mu)
        room = 2 * np.maximum(1 - 1 / size, 0) if shares else 2 + 2 * getattr(family, "alpha", 0.0) / size
        weight = np.minimum(variance * size, 1.0) * (room > 0)
        skew = np.nan_to_num(family.variance_slope(mu) * (tile.y - mu) / variance)
        excess = squared_pearson(terms) * size - 1 - skew + fit.model.leverage(tile, terms, form)
        return tile.count_up(np.array([weight * excess, weight * weight * room, weight]))

    excess, variance, weight = fit.tiles.sum(work)
    if not variance > 0:
        return UNTESTABLE
    df = 2 * weight**2 / variance  # Satterthwaite's chi-squared, for the skew of small samples
    return Departure(fit.pearson / fit.df_residual, float(f_tail(1 + excess / weight, df, np.inf)), excess / weight)


def excess_zeros(fit: Examined, theta_error: float) -> Departure:
    """Zeros seen over zeros expected, allowing for the estimates. The size is the excess as a share of the rows."""
    family = fit.model.family
    alpha = family.alpha if isinstance(family, NegativeBinomial) else 0.0

    def work(tile: Tile) -> tuple[Floats, Floats]:
        eta, size = fit.model.eta(tile), tile.precision
        mu = fit.model.link.inverse(eta)
        chance = np.exp(-size * (np.log1p(alpha * mu) / alpha if alpha else mu))
        by_theta = chance * size * (alpha * mu / (1 + alpha * mu) - np.log1p(alpha * mu))
        by_eta = (
            chance * size * fit.model.slope(eta) / (1 + alpha * mu) * (1 if tile.frequency is None else tile.frequency)
        )
        return tile.count_up(np.array([tile.y == 0, chance, chance * (1 - chance), by_theta])), tile.x.transposed_times(
            by_eta
        )

    (seen, expected, spread, by_theta), gradient = fit.tiles.sum(work)
    variance = spread - fit.model.estimates.inverse.form(gradient) - np.nan_to_num(by_theta * theta_error) ** 2
    z = (seen - expected - 1) / np.sqrt(max(variance, 0.01 * spread, 0.25))
    half = two_sided(np.array([z]), np.inf)[0] / 2
    return Departure(
        seen / expected if expected else np.nan, half if z > 0 else 1 - half, (seen - expected) / fit.observations
    )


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
    """Over tenths of the predictions. The size is the gap between shares seen and predicted, in their own deviations."""
    weight, actual, predicted, square = binned(tiles, values, 10)
    variance = predicted - square
    if np.count_nonzero(variance > 0) < 3:
        return UNTESTABLE
    # A tenth that expects almost no events would otherwise reject on a single one.
    statistic = float(((actual - predicted) ** 2 / np.maximum(variance, 1.0)).sum()) / dispersion
    df = len(weight) - 2
    size = np.sqrt(max(statistic - df, 0) * dispersion / weight.sum())
    return Departure(statistic, float(f_tail(statistic / df, df, np.inf)), size)
