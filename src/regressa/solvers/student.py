"""Maximum likelihood for Student-t errors, through the sweep: coefficients, scale and degrees of freedom together.

The likelihood may have several maxima, so the search has several starts. It has no bound if k of n rows can be fitted
exactly and df < k / (n - k) (Fernandez and Steel, 1999), so estimated degrees of freedom stay at twice that or more.
"""

from contextlib import suppress
from functools import cached_property, partial
from math import exp, inf, log, log1p, pi, sqrt
from typing import NamedTuple

import numpy as np

from regressa import progress
from regressa.arrays import Floats
from regressa.design.matrix import Form
from regressa.design.tiles import Tile, Tiles
from regressa.errors import ConvergenceError, DataError, OptionError
from regressa.linalg.gram import Gram, Inverse, invert, invert_factor
from regressa.solvers.aliasing import Rank, clearly_full
from regressa.solvers.likelihood import triangle
from regressa.solvers.quantile import Quantiles, responses
from regressa.solvers.vertex import typical

_LEAST_DF, _MOST_DF = 0.1, 1e6
_VANISHED = 2e-15  # a scale this small beside the fitted values is rounding
_ITERATIONS = 1000
_STEERABLE = 1e10


class Peak(NamedTuple):
    working: Floats
    scale: float  # zero where the likelihood has no bound
    df: float
    loglik: float = -inf  # without the prior weights' own term
    df_error: float = np.nan
    iterations: int = 0
    bounded: bool = False  # df is at the least that is allowed


class _Sums(NamedTuple):
    logs: float
    shares: float
    bends: float
    score: Floats
    cross: Floats  # minus the score's derivatives in the logs of the scale and of df
    gram: Gram


def log_constant(df: float) -> Floats:
    """The log density at zero and its two derivatives in log(df), by a series that nothing cancels in."""
    value = first = second = 0.0
    at = df
    while at < 60:
        value += log1p(2 / at) / 2 - log1p(1 / at)
        first += 1 / (at * (at + 1) * (at + 2))
        second -= (3 * at * at + 6 * at + 2) / (at * (at + 1) * (at + 2)) ** 2
        at += 2
    for power, factor in ((1, -1 / 4), (3, 1 / 24), (5, -1 / 20), (7, 17 / 112)):
        value += (term := factor / at**power)
        first -= power * term / at
        second += power * (power + 1) * term / at**2
    return np.array([value - log(2 * pi) / 2, df * first, df * first + df * df * second])


def squares(tile: Tile, residual: Floats, scale: float) -> Floats:
    result = np.square(residual / scale)
    return result if tile.prior is None else result * tile.prior


def row_weights(square: Floats, df: float) -> Floats:
    return (1 + 1 / df) / (1 + square / df)


def row_deviances(square: Floats, df: float) -> Floats:
    return square if df == inf else (df + 1) * np.log1p(square / df)


class Search:
    def __init__(self, tiles: Tiles, rank: Rank, df: float | None) -> None:
        self.tiles, self.rank, self.given = tiles, rank, df
        self.rows = float(tiles.sum(lambda tile: tile.count_up(np.ones(tile.count))))
        self.least = max(_LEAST_DF, 2 * len(rank.columns) / max(self.rows - len(rank.columns), 1))

    @cached_property
    def sizes(self) -> tuple[float, float]:
        """Of a typical response with its offset, and the root of a typical prior weight."""
        y, prior = self.tiles.thinned(lambda t: [abs(t.y) + abs(t.y - responses(t)), t.precision], 4096)
        return typical(y, 0.0), sqrt(np.median(prior))

    def noise(self, working: Floats) -> float:
        return _VANISHED * (self.sizes[0] + min(abs(working).sum(), 30 * abs(working).max(initial=0))) * self.sizes[1]

    def exact(self, tile: Tile, working: Floats) -> Floats:
        return np.where(squares(tile, tile.y - tile.eta(working), 1e3 * self.noise(working) or 1.0) <= 1, 1.0, 0.0)

    def best(self, guess: Floats) -> Peak:
        """`guess` is near the least-squares fit."""
        normal, kurtosis = self._normal(guess)
        size = len(self.rank.columns)
        if self.given == inf or self.rows == size or (not normal.scale and self._exact_rows(normal) == self.rows):
            return normal._replace(df=self.given or inf)
        if self.given and self.given <= (needed := size / (self.rows - size)):
            raise OptionError(
                f"With {size:,} coefficients and {self.rows:,.0f} rows, df must be over {needed:.3g}, or the "
                "likelihood has no bound at any fit through that many rows. Raise df, or use fewer terms."
            )
        light = not self.given and kurtosis <= 3  # then the normal fit is a maximum, though perhaps not the highest
        starts = self._starts(normal, kurtosis)
        for _ in range(5):
            peaks = [peak for start in starts if (peak := self._climb(start, 50.0 if light else _MOST_DF))]
            limits = [(self._exact_rows(peak), peak) for peak in peaks if not peak.scale]
            exact, limit = max(limits, key=lambda each: each[0], default=(0.0, normal))
            if 2 * exact > self.rows + size:
                return limit
            ordinary = [normal if peak.df == inf else peak for peak in peaks if peak.scale] + [normal] * light
            # A bound of our own choosing does not outrank a true maximum.
            if ordinary := [peak for peak in ordinary if not peak.bounded] or ordinary:
                return max(ordinary, key=lambda peak: peak.loglik)
            if self.given and limits:
                return limit
            if not limits:
                break
            self.least = max(2 * exact / (self.rows - exact), 1.5 * self.least)
        raise ConvergenceError(
            "The Student-t fit did not converge. The likely cause is a likelihood that is nearly unbounded, as where "
            "many responses tie. Give a larger df, or use rg.quantile."
        )

    def _exact_rows(self, peak: Peak) -> float:
        return float(self.tiles.sum(lambda tile: tile.count_up(self.exact(tile, peak.working))))

    def _normal(self, working: Floats) -> tuple[Peak, float]:
        def moments(tile: Tile) -> tuple[Floats, float, float]:
            square = squares(tile, residual := tile.y - tile.eta(working), unit)
            return tile.x.transposed_times(tile.weigh(residual)), tile.count_up(square), tile.count_up(square * square)

        unit = self.sizes[0] * self.sizes[1] or 1.0
        for _ in range(2 + (self.rank.condition > 1e6)):  # each mends the rounding of the last
            score, second, fourth = self.tiles.sum(moments)
            working = working + self.rank.inverse.solve(score)
        if (scale := unit * sqrt(second / self.rows)) <= self.noise(working):
            return Peak(working, 0.0, inf, inf), inf
        loglik = -self.rows * (log(scale) + (log(2 * pi) + 1) / 2)
        return Peak(working, scale, inf, loglik), float(np.nan_to_num(self.rows * fourth / second / second, nan=inf))

    def _starts(self, normal: Peak, kurtosis: float) -> list[Peak]:
        """Least squares; and fits that withstand outliers in the response, and in the predictors."""
        tiles, rank = self.tiles, self.rank
        first = self._at(normal.working, 4 + 6 / max(kurtosis - 3, 1e-3 if kurtosis > 3 else 6))
        if sample := tiles.sample():
            weight, (right, gram) = sample.sum(lambda t: (t.weight, t.x.products(t.weigh(responses(t)), t.weights)))
            with suppress(ConvergenceError, OptionError):
                if own := clearly_full(sample, gram, weight, rank.columns):
                    peak = Search(sample, own, self.given).best(own.inverse.solve(right))
                    if peak.scale:
                        return [peak] if peak.df < 30 else [first]
        starts = [first]
        if len(rank.columns) and tiles.design.layout.working_size <= 200:
            form, usual = Form(tiles.design.layout, rank.inverse, rank.condition > 1e6), len(rank.columns) / self.rows

            def damped(tile: Tile) -> Tile:
                tile = tile.unweighted()
                tile.weights = tile.weigh(tile.precision / (1 + (tile.x.quadratic(form) * tile.precision / usual) ** 3))
                return tile

            for rows in (tiles, tiles.changed(damped)):
                with suppress(ConvergenceError, DataError):
                    starts.append(self._at(Quantiles(rows, rank).solve(0.5)[0], 2.0))
        return starts

    def _at(self, working: Floats, df: float) -> Peak:
        residual = self.tiles.thinned(lambda t: (t.y - t.eta(working)) * np.sqrt(t.precision), 4096)[0]
        noise = self.noise(working)
        return Peak(working, 1.3 * typical(residual, noise) or 1e3 * noise, self.given or df)

    def _curvatures(self, at: Peak, observed: bool, tile: Tile) -> tuple[Floats, Floats, Floats, Floats]:
        """The residuals, their squares over df, their weights, and the curvature at scale one."""
        square = squares(tile, residual := tile.y - tile.eta(at.working), at.scale * sqrt(at.df))
        rest = 1 / (1 + square)
        weights = tile.weigh((1 + 1 / at.df) * rest)
        return residual, square, weights, weights * (2 * rest - 1) if observed else weights

    def _sums(self, at: Peak, observed: bool) -> tuple[Peak, _Sums]:
        def work(tile: Tile) -> _Sums:
            residual, square, weights, curvature = self._curvatures(at, observed, tile)
            share, pull = square / (1 + square), weights * residual / at.scale
            score, gram = tile.x.products(pull, curvature)
            far = tile.x.transposed_times(pull * share)
            cross = np.array([2 * (score - far), score / (at.df + 1) - far])
            scalars = map(tile.count_up, (np.log1p(square), share, share * (1 - share)))
            return _Sums(*scalars, score, cross, gram)  # type: ignore[call-arg]

        sums = self.tiles.sum(work)
        loglik = self.rows * (log_constant(at.df)[0] - log(at.scale)) - (at.df + 1) * sums.logs / 2
        return at._replace(loglik=float(loglik)), sums

    def bread(self, peak: Peak) -> Inverse | None:
        """The inverse of the coefficients' observed information, at scale one."""
        if not peak.scale or peak.df == inf or self.rank.condition > _STEERABLE:
            return None
        inverse = invert(self._sums(peak, True)[1].gram, self.rank.columns)
        return inverse and Inverse(inverse.extra, inverse.root)

    def _steps(self, at: Peak, sums: _Sums, observed: bool) -> tuple[Floats, Floats, float, float] | None:
        """Of the coefficients in scales and of the two logs, the gain that they promise, and the variance of log(df).

        Newton's, if the information is positive; else the EM algorithm's for the coefficients.
        """
        df, (_, first, second) = at.df, self.rows * log_constant(at.df)
        logs, shares, bends = sums[:3]
        slope = np.array([(df + 1) * shares - self.rows, first + ((df + 1) * shares - df * logs) / 2])
        mixed = (df + 1) * bends - df * shares
        own = np.array([[2 * (df + 1) * bends, mixed], [mixed, df * (logs - shares) / 2 + mixed / 2 - second]])
        count = 1 if self.given or (df <= self.least and slope[1] < 0) else 2
        inverse = invert(sums.gram, self.rank.columns) if self.rank.condition <= _STEERABLE else None
        if inverse is None and not observed:
            if self.rank.condition > 1e6:
                weights = partial(self._curvatures, at, False)
                inverse = invert_factor(triangle(self.tiles, lambda tile: weights(tile)[3]), self.rank.columns)
            inverse = inverse or invert(sums.gram, self.rank.columns, 1e-10 * sums.gram.diagonal())
        if inverse is None:
            return None
        step, cross = inverse.solve(sums.score), sums.cross[:count] * observed
        solved = np.array([inverse.solve(each) for each in cross])
        values, vectors = np.linalg.eigh(own[:count, :count] - solved @ cross.T)
        inverted = vectors / np.maximum(abs(values), 1e-14 * self.rows) @ vectors.T
        others = np.zeros(2)
        others[:count] = inverted @ (slope[:count] - cross @ step)
        if df <= self.least and others[1] < 0:
            others[:] = (slope[0] - cross[0] @ step) / max(abs(own[0, 0] - solved[0] @ cross[0]), 1e-14), 0
        others /= max(abs(others).max() / 1.5, 1)
        step = step - others[:count] @ solved
        return step, others, float(step @ sums.score + others @ slope), inverted[1, 1] if count == 2 else np.nan

    def _climb(self, start: Peak, most: float) -> Peak | None:
        """Beyond `most`, estimated degrees of freedom count as infinite."""
        observed = newton = self.rank.condition <= _STEERABLE
        at, sums = self._sums(start._replace(df=self.given or max(start.df, self.least)), observed)
        for iteration in progress.track(range(1, _ITERATIONS), None, "step"):
            if at.scale <= (noise := self.noise(at.working)):
                return Peak(at.working, 0.0, at.df, inf, iterations=iteration)
            if not self.given and at.df > most:
                return at._replace(df=inf)
            if (steps := self._steps(at, sums, observed)) is None:
                if not observed:
                    return None
                at, sums = self._sums(at, observed := False)
                continue
            step, others, gain, variance = steps
            blur = min(noise / at.scale, 1e-3)
            done = abs(gain) <= self.rows * ((1e-15 if observed else 1e-19) + blur**2) and abs(others[0]) < 0.01
            for length in 0.4 ** np.arange(2 if observed else 30):
                df = self.given or max(at.df * exp(length * others[1]), self.least)
                trial = Peak(at.working + length * at.scale * step, at.scale * exp(length * others[0]), df)
                if done:
                    bounded = not self.given and df <= self.least
                    return Peak(*trial[:3], at.loglik, df * sqrt(variance), iteration, bounded)
                trial, more = self._sums(trial, newton)
                if trial.loglik >= at.loglik - 1e-14 * abs(at.loglik) - self.rows * (1e-14 + blur):
                    at, sums, observed = trial, more, newton
                    break
            else:
                if not observed:
                    return None
                at, sums = self._sums(at, observed := False)
        return None

    def deviances(self, peak: Peak) -> tuple[float, float, float]:
        """The fit's, and a constant's at the same scale and df, in the response's units; and the sum of log weights."""
        scale, df = (peak.scale, peak.df) if peak.scale else (1.0, inf)

        def own(tile: Tile) -> tuple[float, float]:
            deviance = tile.count_up(row_deviances(squares(tile, tile.y - tile.eta(peak.working), scale), df))
            return deviance, 0.0 if tile.prior is None else tile.count_up(np.log(tile.prior))

        def null(level: float, tile: Tile) -> Floats:
            square = squares(tile, residual := responses(tile) - level, scale)
            weights = tile.weigh(row_weights(square, df))
            bend = weights @ (2 / (1 + square / df) - 1)
            return np.array([tile.count_up(row_deviances(square, df)), weights @ residual, bend, weights.sum()])

        intercept = self.tiles.design.recipe.intercept
        level = float(np.median(self.tiles.thinned(responses, 4096))) * intercept
        sums = self.tiles.sum(partial(null, level))
        for _ in range(200 * intercept):
            if sums[1] ** 2 / max(sums[2], sums[3] / 1e3) <= 1e-12 * sums[0] * scale**2:
                break
            for curvature in (max(sums[2], sums[3] / 100), sums[3]):  # Newton's step, or else the EM algorithm's
                if (trial := self.tiles.sum(partial(null, moved := level + sums[1] / curvature)))[0] < sums[0]:
                    break
            else:
                break
            level, sums = moved, trial
        deviance, logs = self.tiles.sum(own)
        return float(deviance * scale**2) if peak.scale else 0.0, float(sums[0] * scale**2), float(logs)
