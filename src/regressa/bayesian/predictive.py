"""What a posterior says of rows: their means, intervals, new responses, and leave-one-out densities."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from regressa.arrays import Floats
from regressa.bayesian.density import Block, blocks_of
from regressa.bayesian.importance import log_sum, smoothed
from regressa.bayesian.observations import Observed, Sampling
from regressa.bayesian.posterior import DRAWS, GlmPosterior
from regressa.design.tiles import Tile
from regressa.families.laws import Normal
from regressa.families.links import Identity

_NODES, _WEIGHTS = hermegauss(20)
_WIDE = 1.5  # the linear predictor's deviation, from which an inverse link bends between those nodes
_FINE = np.linspace(-10, 10, 1001)
_FOR_MEANS = 1000  # draws
_SLIGHT = 0.02  # a row's share of the effective parameters, below which its importance ratios are nearly equal
_CELLS = 2**18


class Predictive:
    def __init__(self, posterior: GlmPosterior, sampling: Sampling, seed: int) -> None:
        self.posterior, self.sampling, self.seed, self.size = posterior, sampling, seed, len(posterior.mode)

    @cached_property
    def draws(self) -> Floats:
        return self.posterior.sample(DRAWS, self.seed)

    def eta(self, tile: Tile) -> Floats:
        return tile.eta(self.posterior.mean[: self.size])

    def mean(self, tile: Tile) -> Floats:
        """The posterior mean of the mean response. Near an inverse link's pole that does not exist, so the median."""
        if type(self.sampling.link) is Identity or self.sampling.has_pole:
            return self.sampling.link.inverse(self.eta(tile))
        return _joined([self._means(block)[0] for block in self._blocks(tile, _FOR_MEANS)])

    def interval(self, tile: Tile, tail: float, reach: float, link_scale: bool, size: Floats | None) -> Floats:
        """Estimates, their deviations and the ends: for the mean, or with `size` for a new response.

        `reach` is the cutoff of a normal or Student-t posterior at that tail.
        """
        parts, sampling, posterior = [np.empty((4, 0))], self.sampling, self.posterior
        random = np.random.default_rng([self.seed, tile.batch.start])
        plain = link_scale or type(sampling.link) is Identity
        for block in self._blocks(tile, DRAWS, size):
            eta, error = self._moments(block)
            if not plain:
                mean, spread = self._means(block)
                mean = sampling.link.inverse(eta) if sampling.has_pole else mean
            else:
                mean, spread = eta, error
            if posterior.variance:
                shape, scale = posterior.variance
                own = 0.0 if size is None else scale / shape / block.rows.size
                ends = eta + np.outer([-reach, reach], np.sqrt(error**2 * (1 - 1 / shape) + own))
            elif posterior.chains is None and size is None:
                ends = np.clip(eta + np.outer([-reach, reach], error), *sampling.bounds)
                ends = ends if link_scale else np.sort(sampling.link.inverse(ends), axis=0)
            elif posterior.chains is None and self._is_narrow(mean, spread, block.rows.size):
                variance = sampling.variance(mean, block.rows.size, posterior.mean[self.size :]) + spread**2
                ends = np.array([sampling.law.quantile(p, mean, variance, block.rows.size) for p in (tail, 1 - tail)])
            else:
                values = block.eta(self.draws[:, : self.size])
                values = values if link_scale else sampling.mean(values)
                if size is not None:
                    values = sampling.simulate(values, block.rows.size, self.draws[:, self.size :], random)
                values, valid = np.sort(values, axis=0), np.count_nonzero(values == values, axis=0)
                ends = np.take_along_axis(values, (np.outer([tail, 1 - tail], valid)).astype(np.intp), 0)
            parts.append(np.vstack([mean, spread, ends]))
        return np.hstack(parts)

    def replicates(self, tile: Tile, size: Floats, count: int, seed: int) -> Floats:
        draws, random = self.posterior.sample(count, seed), np.random.default_rng([seed, tile.batch.start, 1])
        means = (
            (self.sampling.mean(b.eta(draws[:, : self.size])), b.rows.size) for b in self._blocks(tile, count, size)
        )
        drawn = [self.sampling.simulate(mean, own, draws[:, self.size :], random) for mean, own in means]
        return np.hstack([np.empty((count, 0)), *drawn])

    def left_out(self, tile: Tile) -> Floats:
        """Each observation's log density given the others, and given all; Pareto's k; and its frequency."""
        parts, normal = [np.empty((3, 0))], self.posterior.chains is None
        for block in blocks_of(tile, 1024):
            if self.posterior.variance:
                parts.append(self._exactly_left_out(block))
                continue
            parts.append(self._integrated_out(block) if normal else np.full((3, len(block.rows.y)), np.nan))
            rest, step = np.flatnonzero(np.isnan(parts[-1][0])), _CELLS // DRAWS
            for first in range(0, len(rest), step):
                parts[-1][:, rest[first : first + step]] = self._sampled_out(block.part(rest[first : first + step]))
        return np.vstack([np.hstack(parts), np.ones(tile.count) if tile.frequency is None else tile.frequency])

    def logs(self, block: Block, draws: Floats) -> Floats:
        """Each observation's log density at each draw."""
        return self._logs_at(block.rows, block.eta(draws[:, : self.size]), draws[:, self.size :])

    def _logs_at(self, rows: Observed, eta: Floats, log_sigma: Floats) -> Floats:
        return self.sampling.varying(rows.y, eta, log_sigma)[0] * rows.size + self.sampling.constant(rows, log_sigma)

    def _sampled_out(self, block: Block) -> Floats:
        logs = np.ascontiguousarray(self.logs(block, self.draws).T)
        weights, k = smoothed(np.where(logs > -np.inf, -logs, -np.inf))
        logs = np.where(logs > -np.inf, logs, -np.inf)
        return np.array([log_sum(weights + logs), log_sum(logs) - math.log(DRAWS), k])

    def _integrated_out(self, block: Block) -> Floats:
        """Under a normal posterior, by quadrature over eta and log(sigma). It is NaN for a row of much influence."""
        (eta, error), last = self._moments(block), self.posterior.root[self.size :]
        nodes, weights = hermegauss(5)
        own, shared = np.tile(nodes, 5 ** len(last))[:, None], np.repeat(nodes, 5)[:, None] if len(last) else None
        log_sigma = np.empty((5, 0))
        if shared is not None:
            width = np.linalg.norm(last)
            lean = (self.posterior.root[: self.size] @ last[0] / width) @ block.x
            eta, error = eta + shared * lean, np.sqrt(np.maximum(error**2 - lean**2, 0))
            log_sigma, weights = self.posterior.mean[-1] + shared * width, np.outer(weights, weights).ravel()
        logs, weights = self._logs_at(block.rows, eta + own * error, log_sigma), weights / weights.sum()
        centre = weights @ logs
        without, within = (
            centre - np.log(weights @ np.exp(centre - logs)),
            centre + np.log(weights @ np.exp(logs - centre)),
        )
        return np.array([np.where(within - without < _SLIGHT, without, np.nan), within, np.zeros(len(centre))])

    def _exactly_left_out(self, block: Block) -> Floats:
        assert self.posterior.variance
        (shape, scale), (eta, error), size = self.posterior.variance, self._moments(block), block.rows.size
        leverage, square = size * error**2 * (shape - 1) / scale, size * (block.rows.y - eta) ** 2

        def density(shape: float, scale: Floats | float, widening: Floats, square: Floats) -> Floats:
            ratio = math.lgamma(shape + 0.5) - math.lgamma(shape)
            width = 2 * scale * widening
            return ratio - np.log(np.pi * width / size) / 2 - (shape + 0.5) * np.log1p(square / width)

        rest = 1 - leverage
        without = density(shape - 0.5, scale - square / rest / 2, 1 / rest, square / rest**2)
        return np.array([without, density(shape, scale, 1 + leverage, square), np.zeros(len(eta))])

    def _is_narrow(self, mean: Floats, spread: Floats, size: Floats) -> bool:
        """Whether the family's own law, a little widened, describes new responses."""
        own = self.sampling.variance(mean, size, self.posterior.mean[self.size :])
        sure = np.square(self.posterior.root[self.size :]).sum() < 0.003
        return bool(sure and (isinstance(self.sampling.law, Normal) or (spread**2 < 0.1 * own).all()))

    def _blocks(self, tile: Tile, draws: int, size: Floats | None = None) -> Iterator[Block]:
        ones = np.ones(tile.count)
        most = _CELLS // draws if self.posterior.chains is not None else 1024
        return blocks_of(tile, max(most, 1), Observed(ones, ones if size is None else size, None))

    def _moments(self, block: Block) -> tuple[Floats, Floats]:
        whitened = self.posterior.root[: self.size].T @ block.x
        return block.eta(self.posterior.mean[: self.size]), np.sqrt(np.square(whitened).sum(axis=0))

    def _means(self, block: Block) -> tuple[Floats, Floats]:
        """The mean response's posterior mean and deviation."""
        if self.posterior.chains is None:
            eta, error = self._moments(block)
            mean, spread = _average(self.sampling.mean(eta + _NODES[:, None] * error), _WEIGHTS)
            if (wide := error > _WIDE).any():
                values = self.sampling.mean(eta[wide] + _FINE[:, None] * error[wide])
                mean[wide], spread[wide] = _average(values, np.exp(-(_FINE**2) / 2))
            return mean, spread
        few = self.draws[:_FOR_MEANS, : self.size]
        few = few + (self.posterior.mean[: self.size] - few.mean(axis=0))  # which removes most of their error
        return _average(self.sampling.mean(block.eta(few)), np.ones(len(few)))


def _average(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The mean and deviation over the nodes inside the domain."""
    inside = values == values
    total = weights @ inside
    mean = weights @ np.where(inside, values, 0) / total
    return mean, np.sqrt(weights @ np.where(inside, values - mean, 0) ** 2 / total)


def _joined(parts: list[Floats]) -> Floats:
    return np.concatenate([np.empty(0), *parts])
