"""Distributions chosen by their mean and variance, for prediction intervals and quantile residuals.

A law widens within its kind when the variance is more than its family's own: Poisson to negative binomial, binomial to
beta-binomial. That serves quasi families, and carries the uncertainty of the mean into a prediction. `size` is a row's
prior weight: the trials behind a share, or the exposure behind a rate.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from regressa.arrays import Floats

_WIDER = 1 + 1e-9
_SUMMED_TRIALS = 2000
_GRID = 512


class Law(ABC):
    @abstractmethod
    def tails(self, y: Floats, mean: Floats, variance: Floats, size: Floats) -> tuple[Floats, Floats]:
        """P(Y < y) and P(Y > y)."""

    def quantile(self, share: float, mean: Floats, variance: Floats, size: Floats) -> Floats:
        """By bisection, for a law whose shape depends on its coefficient of variation alone."""
        spread = np.log(variance / mean**2)
        grid = np.unique(spread[np.isfinite(spread)])
        if not len(grid):
            return np.full(len(mean), np.nan)
        if len(grid) > _GRID:
            grid = np.quantile(grid, np.linspace(0, 1, _GRID))
        low, high, ones = np.zeros(len(grid)), np.full(len(grid), 1 / (1 - share)), np.ones(len(grid))  # Markov's bound
        for _ in range(60):
            middle = (low + high) / 2
            short = self.tails(middle, ones, np.exp(grid), ones)[1] > 1 - share
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return mean * np.interp(spread, grid, low)


class Normal(Law):
    def tails(self, y: Floats, mean: Floats, variance: Floats, size: Floats) -> tuple[Floats, Floats]:
        from scipy.special import ndtr

        z = (y - mean) / np.sqrt(variance)
        return ndtr(z), ndtr(-z)

    def quantile(self, share: float, mean: Floats, variance: Floats, size: Floats) -> Floats:
        from scipy.special import ndtri

        return mean + ndtri(share) * np.sqrt(variance)


class GammaLaw(Law):
    def tails(self, y: Floats, mean: Floats, variance: Floats, size: Floats) -> tuple[Floats, Floats]:
        from scipy.special import gammainc, gammaincc

        shape, x = np.broadcast_arrays(mean**2 / variance, y * mean / variance)
        below = gammainc(shape, x)
        above, far = 1 - below, below > 0.99  # the upper tail's own function is slow, and needed only far out
        above[far] = gammaincc(shape[far], x[far])
        return below, above

    def quantile(self, share: float, mean: Floats, variance: Floats, size: Floats) -> Floats:
        from scipy.special import gammaincinv

        return gammaincinv(mean**2 / variance, share) * variance / mean


class InverseGaussianLaw(Law):
    def tails(self, y: Floats, mean: Floats, variance: Floats, size: Floats) -> tuple[Floats, Floats]:
        from scipy.special import erfcx, ndtr

        root = np.sqrt(mean / (variance * y))
        z = root * (y - mean)
        reflected = np.exp(-z * z / 2) * erfcx(root * (y + mean) / np.sqrt(2)) / 2
        return ndtr(z) + reflected, np.maximum(ndtr(-z) - reflected, 0)


@dataclass(frozen=True)
class CompoundPoisson(Law):
    """Tweedie's law for a power between 1 and 2: a Poisson number of gamma amounts."""

    power: float

    def tails(self, y: Floats, mean: Floats, variance: Floats, size: Floats) -> tuple[Floats, Floats]:
        from scipy.special import gammaincc, gammaln

        rate, shape = mean**2 / (variance * (2 - self.power)), (2 - self.power) / (self.power - 1)
        x, above = y * mean / (variance * (self.power - 1)), np.zeros(len(y))
        # The terms are smooth in the count, so for a large rate every so-many-th stands for its neighbours.
        stride = np.maximum(np.floor(np.sqrt(rate / max(shape, 1)) / 3), 1)
        count, last = np.maximum(np.floor(rate - 8 * np.sqrt(rate)), 1), rate + 8 * np.sqrt(rate) + 8
        rows = np.flatnonzero((y > 0) & (count <= last) & (rate < np.inf))
        while len(rows):
            k = count[rows]
            chance = np.exp(k * np.log(rate[rows]) - rate[rows] - gammaln(k + 1))
            above[rows] += stride[rows] * chance * gammaincc(k * shape, x[rows])
            count[rows] += stride[rows]
            rows = rows[count[rows] <= last[rows]]
        return np.where(y > 0, np.maximum(1 - above, 0), 0), np.where(y > 0, np.minimum(above, 1), -np.expm1(-rate))


class Counts(Law):
    """Of y times `size`. Continuous laws stand in for amounts that are not whole, or that vary far less."""

    def tails(self, y: Floats, mean: Floats, variance: Floats, size: Floats) -> tuple[Floats, Floats]:
        from scipy.special import betainc, gammainc, gammaincc, ndtr

        count, expected, ratio = y * size, mean * size, variance * size / mean
        smooth = (y > 0) & (abs(count - np.rint(count)) > 1e-6)
        wide, narrow = ~smooth & (ratio > _WIDER), ~smooth & (ratio < 0.5)
        plain, tails = ~(smooth | wide | narrow), np.empty((2, len(y)))
        gap, deviation = (count - expected)[narrow], np.sqrt(expected * ratio)[narrow]
        tails[:, narrow] = ndtr((gap - 0.5) / deviation), ndtr((-gap - 0.5) / deviation)
        tails[:, smooth] = GammaLaw().tails(y[smooth], mean[smooth], variance[smooth], size[smooth])
        tails[:, plain] = gammaincc(count[plain], expected[plain]), gammainc(count[plain] + 1, expected[plain])
        shape, chance = expected[wide] / (ratio[wide] - 1), 1 / ratio[wide]
        tails[:, wide] = betainc(shape, count[wide], chance), betainc(count[wide] + 1, shape, 1 - chance)
        return np.where(y > 0, tails[0], 0), tails[1]

    def quantile(self, share: float, mean: Floats, variance: Floats, size: Floats) -> Floats:
        from scipy.stats import nbinom

        ratio = variance * size / mean
        wide = np.maximum(ratio, 1 + 1e-7)
        counts = nbinom.ppf(share, mean * size / (wide - 1), 1 / wide)
        return np.where(ratio < 0.5, GammaLaw().quantile(share, mean, variance, size), counts / size)


class Shares(Law):
    """Of y times `size` successes in `size` trials; a beta law stands in where trials are many or too few to vary."""

    def tails(self, y: Floats, mean: Floats, variance: Floats, size: Floats) -> tuple[Floats, Floats]:
        from scipy.special import betainc

        if not y.dot(1 - y) and (size == 1).all():
            return y * (1 - mean), (1 - y) * mean
        # With another variance, the same law at the number of trials that gives it.
        trials = mean * (1 - mean) / variance
        won, lost = y * trials, (1 - y) * trials
        return np.where(y > 0, betainc(lost + 1, won, 1 - mean), 0), np.where(y < 1, betainc(won + 1, lost, mean), 0)

    def quantile(self, share: float, mean: Floats, variance: Floats, size: Floats) -> Floats:
        from scipy.special import betaincinv, betaln

        trials, ratio = np.maximum(np.rint(size), 1), np.minimum(variance / (mean * (1 - mean)), 1 - 1e-9)
        result = np.where(trials == 1, (share > 1 - mean) * 1.0, np.nan)
        smooth = (trials > _SUMMED_TRIALS) | (ratio * trials < 0.5)
        result[smooth] = betaincinv(*(np.array([mean, 1 - mean]) * (1 / ratio - 1))[:, smooth], share)
        rows = np.flatnonzero(~smooth & (trials > 1) & np.isfinite(ratio))
        n = trials[rows]
        precision = (n - 1) / np.maximum(ratio[rows] * n - 1, 1e-6) - 1
        a, b = mean[rows] * precision, (1 - mean[rows]) * precision
        log_chance, total, count = betaln(a, b + n) - betaln(a, b), np.zeros(len(rows)), 0
        while len(rows):  # add up the beta-binomial's chances until they reach the share
            total += np.exp(log_chance)
            done = (total >= share) | (count >= n)
            result[rows[done]] = count / n[done]
            log_chance += np.log((n - count) * (a + count) / ((count + 1) * (b + n - count - 1)))
            rows = rows[~done]
            n, a, b, log_chance, total = (each[~done] for each in (n, a, b, log_chance, total))
            count += 1
        return result
