"""Tests of how the responses scatter about their means: variance, shape, order, outliers and zeros."""

from typing import cast

import numpy as np

from regressa.arrays import Floats
from regressa.design.matrix import BlockMatrix
from regressa.design.tiles import Tile
from regressa.families.overdispersed import NegativeBinomial
from regressa.inference.departures import SAMPLED, UNTESTABLE, Departure, Examined
from regressa.inference.distributions import f_tail, two_sided
from regressa.linalg.gram import Gram
from regressa.solvers.aliasing import find_rank

_PROBES = 16  # as `squared_steps` takes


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
    columns = np.flatnonzero(fit.model.estimates.estimated)
    columns, gram.absorber = (
        columns[(columns == 0) | (columns >= fit.tiles.design.layout.hidden)],
        None,
    )  # regressors only
    rank = find_rank(counted, gram, fit.observations, columns)
    explained, df = float(rank.inverse.form(right)), len(rank.columns) - 1
    if (beyond := fit.observations - rank.inverse.form(ones)) > 1e-8 * fit.observations:  # the constant is not a term
        explained, df = explained + float(ones.dot(rank.inverse.solve(right)) ** 2 / beyond), df + 1
    if df < 1 or not total > 0:
        return UNTESTABLE
    statistic = fit.observations * explained / total
    return Departure(statistic, float(f_tail(statistic / df, df, np.inf)), (explained / fit.observations) ** 0.5)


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
    df, (first, second) = fit.df_residual, _difference_traces(fit)
    mean = first / df
    if not (variance := 2 * (second - first * mean) / (df * (df + 2))) > 1e-12:
        return UNTESTABLE
    return Departure(
        statistic, two_sided(np.array([(statistic - mean) / variance**0.5]), np.inf)[0], abs(mean - statistic) / 2
    )


def _difference_traces(fit: Examined) -> tuple[float, float]:
    """The traces of MA and of its square, where M leaves the residuals and A sums their squared differences."""
    tiles, rows, df = fit.tiles, fit.observations, fit.df_residual
    root, rank = fit.model.estimates.inverse.whole_root(), rows - df
    if tiles.dense:
        pieces = tiles.each(lambda tile: root.T @ next(tile.x.expanded())[1] * np.sqrt(tile.precision))
        steps = np.diff(np.hstack(list(pieces)))
        inner = steps @ steps.T
        bends = np.square(np.diff(steps, prepend=0, append=0)).sum()
        return 2 * (rows - 1) - inner.trace(), 2 * (3 * rows - 4) - 2 * bends + np.square(inner).sum()
    taken = 2.0 * rank - 1  # if the rows are in no order
    if 400 * rank**2 > rows:  # sorted groups take far less, which matters if they are many: estimate it by probes
        from regressa.design.kernels.steps import squared_steps

        layout = tiles.design.layout
        probes = np.zeros((layout.working_size, _PROBES))
        probes[layout.position] = root @ np.random.default_rng(0).choice([-1.0, 1.0], (root.shape[1], _PROBES))

        def work(tile: Tile) -> float:
            x, sums = cast(BlockMatrix, tile.x), np.zeros(_PROBES)
            squared_steps(*x.arguments(), x.spread(np.sqrt(tile.precision)), probes, sums)
            return float(sums.sum())

        taken = tiles.sum(work) / _PROBES
    first = 2 * (rows - 1) - taken
    return first, first**2 / df + 2 * df


def outliers(fit: Examined, dispersion: float, significance: float) -> Departure:
    """The most extreme row as a normal deviate, by Bonferroni. The size is the outliers' share of the squares."""
    from scipy.special import ndtri, stdtr

    form, df, count = fit.model.form(fit.tiles.design.layout), fit.df - 1, fit.observations
    if df < 1:
        return UNTESTABLE

    def work(tile: Tile) -> tuple[float, int, float]:
        eta, terms = fit.terms(tile)
        # Tails are costly, and only rows far out by some simple measure can have small ones.
        far = np.maximum(terms.deviance, terms.squared_pearson) * tile.precision / dispersion
        if not tile.count:
            return 0.0, 0, 0.0
        chosen = far >= min(4.0, far.max())
        few, eta = tile.only(chosen), eta[chosen]
        terms = fit.model.terms(few, eta)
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
        excess = terms.squared_pearson * size - 1 - skew + fit.model.leverage(tile, terms, form)
        return tile.count_up(np.array([weight * excess, weight * weight * room, weight]))

    excess, variance, weight = fit.tiles.sum(work)
    if not variance > 0:
        return UNTESTABLE
    df = 2 * weight**2 / variance  # Satterthwaite's chi-squared, for the skew of small samples
    dispersion = fit.pearson / fit.df_residual
    return Departure(dispersion, float(f_tail(1 + excess / weight, df, np.inf)), max(excess / weight, dispersion - 1))


def excess_zeros(fit: Examined, theta_error: float) -> Departure:
    """Zeros seen over zeros expected, allowing for the estimates. The size is the excess in each row's deviations."""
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
    size = (seen - expected) / np.sqrt(max(spread, 1e-300) * fit.observations)
    return Departure(seen / expected if expected else np.nan, half if z > 0 else 1 - half, size)
