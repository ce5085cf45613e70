"""Bandwidths for Gaussian kernels, from rules of thumb and from leaving rows out."""

import math
from collections.abc import Callable

import numpy as np

from regressa import progress
from regressa.arrays import Floats, Integers
from regressa.kernels.distances import spans, squared_distances
from regressa.kernels.functions import bell
from regressa.kernels.lattice import FINENESS
from regressa.kernels.neighbours import distinct_rows, some_of
from regressa.kernels.parzen import Bells
from regressa.threads import ordered_map

WIDEST = 30.0  # standard deviations, at which a column no longer matters
_STEP = 0.7
_PILOT_ROWS, _PILOT_POINTS = 4000, 1500


def spreads(x: Floats, weights: Floats | None, count: float) -> tuple[Floats, Floats]:
    """Each column's standard deviation and interquartile range. The weights stand for `count` rows in all."""
    deviations, ranges = np.empty((2, x.shape[1]))
    for place, column in enumerate(x.T):
        gaps = column - np.average(column, weights=weights)
        unit = max(gaps.max(), -gaps.min())  # squares of the values themselves might overflow
        variance = np.average(np.square(gaps / unit), weights=weights)
        deviations[place] = unit * math.sqrt(variance * count / max(count - 1, 1))
        ranks = (count - 1) * np.array([0.25, 0.75])
        steps = np.floor(ranks)[:, None] + [0, 1]
        if weights is None:
            values = np.sort(column).take(steps.astype(np.intp), mode="clip")
        else:
            order = np.argsort(column)
            ends = np.cumsum(weights[order]) * (count / weights.sum())
            values = column[order.take(np.searchsorted(ends, steps + 0.5), mode="clip")]
        lower, upper = values[:, 0] + ranks % 1 * (values[:, 1] - values[:, 0])
        ranges[place] = upper - lower
    return deviations, ranges


def robust_spread(deviations: Floats, ranges: Floats) -> Floats:
    return np.where(ranges > 0, np.minimum(deviations, ranges / 1.34), deviations)


def by_rule(rule: str, x: Floats, weights: Floats | None, count: float) -> Floats:
    """Scott's, or Silverman's, which for one column is R's bw.nrd0."""
    (deviations, ranges), width = spreads(x, weights, count), x.shape[1]
    rate = count ** (-1 / (width + 4))
    if rule == "scott":
        return deviations * rate
    return robust_spread(deviations, ranges) * rate * (0.9 if width == 1 else (4 / (width + 2)) ** (1 / (width + 4)))


def by_likelihood(x: Floats, weights: Floats, start: Floats, cautious: bool, seed: int) -> Floats:
    """The multiple of `start` under which rows that are left out are likeliest. If cautious, only a clearly better one.

    Equal rows leave together, and a column is never resolved more finely than its values are spaced, or else ties
    would drive the bandwidth to zero. A hundredth of the density stays as at the start, or else outliers would rule.
    """
    x, merged = distinct_rows(x)
    weights, x = np.bincount(merged, weights).astype(float), (x - x[len(x) // 2]) / start
    if len(x) < 3:
        return start
    floor = np.array([_resolution(column) for column in x[some_of(len(x), 5000, seed)].T])
    places = _probes(x, seed)
    weights = np.minimum(weights, 10 * np.quantile(weights[places], 0.9))  # a very common value has no density
    own = weights[places]
    shares = own / own.sum()

    def logs(factor: float) -> Floats:
        widths = np.maximum(factor, floor)
        return Bells(x / widths, np.maximum(weights, 1e-200)).without_own(places)[0] - np.log(widths).sum()

    base = np.logaddexp(first := logs(1.0), np.log(own / 1000)) + math.log(0.01)

    def mixed(found: Floats) -> Floats:
        return np.logaddexp(found + math.log(0.99), base)

    best, factor = mixed(first), 1.0
    for step in (_STEP,) if cautious else (_STEP, 1 / _STEP, _STEP**0.5, _STEP**-0.5, _STEP**0.25, _STEP**-0.25):
        for _ in progress.track(range(30), None, "bandwidths"):
            gains = (found := mixed(logs(factor * step))) - best
            gain = gains @ shares
            if gain <= 1e-9 + (cautious and factor == 1) * 2 * math.sqrt(np.square((gains - gain) * shares).sum()):
                break
            best, factor = found, factor * step
    return start * np.maximum(factor, floor)


def _resolution(column: Floats) -> float:
    """The least factor for a column's bandwidth: its usual gap, or one if a value is very common."""
    values, counts = np.unique(column, return_counts=True)
    if len(values) < 2 or counts.max() > max(0.1 * len(column), 3):
        return 1.0
    return min(float(np.median(np.diff(values))), 1.0)


def _probes(x: Floats, seed: int) -> Integers:
    return some_of(len(x), 2000 if x.shape[1] not in FINENESS else 200_000 if x.shape[1] == 1 else 10_000, seed)


def held_out_error(x: Floats, y: Floats, weights: Floats, widths: Floats, seed: int) -> float:
    """The mean squared error of kernel regression at rows that are left out: all, or a sample of many."""
    places = _probes(x, seed)
    errors = Bells(x / widths, weights, y).without_own(places)[1] - y[places]
    return float(np.average(errors * errors, weights=weights[places]))


def for_regression(x: Floats, y: Floats, weights: Floats, seed: int) -> tuple[Floats, float]:
    """For standardised columns, the bandwidths of least leave-one-out error, and that error."""
    ranges = spreads(x[some_of(len(x), _PILOT_ROWS, seed)], None, min(len(x), _PILOT_ROWS))[1]
    # Outliers inflate a standard deviation, so that no bandwidth common to the columns would be a fair start.
    units = np.where((ranges > 1e-30) & (ranges < 0.5), 2 * ranges, 1.0)
    widths, error = _for_like_columns(x / units, y, weights, ranges / units, seed)
    return widths * units, error


def _for_like_columns(x: Floats, y: Floats, weights: Floats, ranges: Floats, seed: int) -> tuple[Floats, float]:
    count, width = x.shape
    narrowest = np.min(ranges, where=ranges > 0, initial=1.0) * min(count, 500) ** (-1 / width) / 4
    factors = np.append(WIDEST, np.geomspace(4, narrowest, math.ceil(math.log(4 / narrowest, 1.7)) + 1))
    widths = np.ones(width)
    if width > 1:
        widths = _for_each_column(x, y, weights, factors, seed)
        if count <= _PILOT_ROWS:
            return widths, held_out_error(x, y, weights, widths, seed)
        factors = (_PILOT_ROWS / count) ** (1 / (width + 4)) * np.array([1.4, 1.0, 0.7])
    factor, error = _least(lambda each: held_out_error(x, y, weights, widths * each, seed), factors, 5 * (width == 1))
    return widths * factor, error


def _least(error: Callable[[float], float], factors: Floats, rounds: int) -> tuple[float, float]:
    """Of falling factors, then between the best and its neighbours. Of errors that are equal, the widest wins."""
    found = {factor: error(factor) for factor in progress.track(factors.tolist(), len(factors), "bandwidths")}
    slack = 1e-12 * max(found.values())

    def best() -> float:
        return max(factor for factor, each in found.items() if each <= min(found.values()) + slack)

    for halving in range(1, rounds + 1):
        middle, ratio = best(), (factors[-2] / factors[-1]) ** 0.5**halving
        found |= {factor: error(factor) for factor in (middle * ratio, middle / ratio) if factor < WIDEST}
    return best(), found[best()]


def _for_each_column(x: Floats, y: Floats, weights: Floats, factors: Floats, seed: int) -> Floats:
    """By descent on a sample, from the best common bandwidth. A mild penalty keeps few rows from misleading it."""
    from scipy.optimize import minimize

    rows = np.random.default_rng(seed).permutation(some_of(len(x), _PILOT_ROWS, seed))
    x, y, weights, width = x[rows], y[rows], weights[rows], x.shape[1]
    probes = min(len(x), _PILOT_POINTS)
    powers = np.hstack([np.ones((len(x), 1)), x, x * x]) * weights[:, None]
    amounts, floor = np.hstack([powers, powers * y[:, None]]), 1e-12 * (y * y) @ weights + 1e-300

    def objective(logs: Floats) -> tuple[float, Floats]:
        scaled = x * np.exp(-logs)

        def work(some: slice) -> Floats:
            squares = squared_distances(scaled[some], scaled)
            np.fill_diagonal(squares[:, some], np.inf)
            squares -= squares.min(axis=1, keepdims=True)
            return np.maximum(bell(squares, 0.5, squares), 1e-200, out=squares) @ amounts

        plain, with_y = np.hsplit(np.vstack(list(ordered_map(work, spans(probes, 64)))), 2)
        mean = with_y[:, :1] / plain[:, :1]
        moved = (with_y - mean * plain) / plain[:, :1]
        slopes = (moved[:, 1 + width :] - 2 * x[:probes] * moved[:, 1 : 1 + width]) * np.exp(-2 * logs)
        errors = mean[:, 0] - y[:probes]
        total, apart = (errors * errors) @ weights[:probes] + floor, logs - logs.mean()
        gradient = 2 * (errors * weights[:probes]) @ slopes / total + apart / probes
        return math.log(total) + apart @ apart / (2 * probes), gradient

    starts = [np.full(width, math.log(factor)) for factor in factors[1:]]
    start = min(progress.track(starts, len(starts), "bandwidths"), key=lambda logs: objective(logs)[0])
    bounds, options = [(math.log(factors[-1] / 30), math.log(WIDEST))] * width, {"maxfun": 40, "ftol": 1e-5}
    return np.exp(minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x)
