"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry, 2024), from Laplace's approximation."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from regressa import progress
from regressa.arrays import Floats
from regressa.bayesian.density import Density
from regressa.bayesian.mode import Ellipse
from regressa.bayesian.posterior import DRAWS, GlmPosterior

WORST_K = 0.7
_LEAST_EFFECTIVE = 400
_EVEN = 0.9  # the effective share of draws from which a normal law describes the posterior
_BUDGET = 2e7  # rows times draws


def log_sum(logs: Floats) -> Floats:
    top = logs.max(axis=-1)
    return top + np.log(np.exp(logs - top[..., None]).sum(axis=-1))


def smoothed(logs: Floats) -> tuple[Floats, Floats]:
    """For each row of log ratios: normalised log weights, and the shape k of their tail."""
    count = logs.shape[1]
    logs, length = logs - logs.max(axis=1, keepdims=True), int(min(count / 5, 3 * math.sqrt(count)))
    order = np.argpartition(logs, -length - 1, axis=1)[:, -length - 1 :]
    order = np.take_along_axis(order, np.take_along_axis(logs, order, 1).argsort(axis=1), 1)
    largest = np.exp(np.take_along_axis(logs, order, 1))
    floor, excess = largest[:, :1], largest[:, 1:] - largest[:, :1]
    # Zhang and Stephens's (2009) posterior mean of -k / scale, over their grid.
    points = 30 + int(math.sqrt(length))
    steps = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    grid = 1 / excess[:, -1:] + steps / (3 * excess[:, int(length / 4 + 0.5) - 1, None])
    shapes = np.column_stack([np.log1p(-each[:, None] * excess).mean(axis=1) for each in grid.T])
    profile = length * (np.log(-grid / shapes) - shapes - 1)
    ratio = (grid * np.exp(profile - log_sum(profile)[:, None])).sum(axis=1, keepdims=True)
    shape = np.log1p(-ratio * excess).mean(axis=1, keepdims=True)
    k = (length * shape + 5) / (length + 10)
    quantiles = floor - shape / ratio * np.expm1(-k * np.log1p(-(np.arange(length) + 0.5) / length)) / k
    np.put_along_axis(logs, order[:, 1:], np.log(np.where(k == k, np.minimum(quantiles, 1), largest[:, 1:])), 1)
    # No tail can be fitted where the largest ratios tie, which is harmless, or where a few dwarf all others.
    return logs - log_sum(logs)[:, None], np.where(k == k, k, np.where(floor > 0.01, 0.0, np.inf))[:, 0]


def balanced(count: int, size: int, random: np.random.Generator) -> Floats:
    """Normal draws in opposite pairs; if they are enough, with exactly the unit covariance."""
    z = random.standard_normal((count // 2, size))
    if len(z) >= 2 * size:
        z = np.linalg.solve(np.linalg.cholesky(z.T @ z / len(z)), z.T).T
    return np.vstack([z, -z])


def affordable(density: Density, most: int) -> int:
    return int(min(max(_BUDGET / density.tiles.table.rows, 200), most)) // 2 * 2


class Weighted(NamedTuple):
    proposal: Ellipse
    z: Floats
    weights: Floats
    k: float
    log_evidence: float

    @property
    def effective(self) -> float:
        return float(np.nan_to_num(1 / self.weights.dot(self.weights)))

    @property
    def even(self) -> bool:
        return self.effective > _EVEN * len(self.z)

    @property
    def reliable(self) -> bool:
        """The shape k takes no account of scale, so it says nothing of weights that are nearly equal."""
        return self.even or (self.k < WORST_K and self.effective >= _LEAST_EFFECTIVE)

    def moments(self) -> Ellipse:
        mean = self.weights @ self.z
        covariance = (self.z.T * self.weights) @ self.z - np.outer(mean, mean)
        if self.even:  # the proposal's own moments are known, so its draws' error is taken out
            covariance += np.eye(len(mean)) - self.z.T @ self.z / len(self.z)
        values, vectors = np.linalg.eigh(covariance)
        return Ellipse(self.proposal.at(mean), self.proposal.root @ (vectors * np.sqrt(np.maximum(values, 0.02))))


def weigh(density: Density, proposal: Ellipse, count: int, random: np.random.Generator, df: float = np.inf) -> Weighted:
    """With draws of a normal law, or of a Student-t law of the same covariance."""
    size = len(proposal.centre)
    z = balanced(count, size, random)
    own = -np.square(z).sum(axis=1) / 2
    if df < np.inf:
        z *= np.tile(np.sqrt((df - 2) / random.chisquare(df, (len(z) // 2, 1))), (2, 1))
        own = -(df + size) / 2 * np.log1p(np.square(z).sum(axis=1) / (df - 2))
        own += math.lgamma((df + size) / 2) - math.lgamma(df / 2) - size / 2 * math.log(df / 2 - 1)
    parts = np.array_split(proposal.at(z), math.ceil(len(z) / affordable(density, len(z))))
    values = np.concatenate([density(part)[0] for part in progress.track(parts, len(parts), "importance sampling")])
    ratios = values - own + proposal.log_volume
    logs, k = smoothed(ratios[None])
    return Weighted(proposal, z, np.exp(logs[0]), float(k[0]), float(log_sum(ratios)) - math.log(len(z)))


def explored(density: Density, law: Ellipse, seed: int) -> Ellipse:
    """Rough moments of a posterior that its curvature does not describe, by rounds of flattened weights."""
    random, size = np.random.default_rng(seed), len(law.centre)
    for _ in range(12):
        found = weigh(density, law, max(affordable(density, DRAWS), 20 * size), random, 5.0)
        weights = np.nan_to_num(found.weights)
        for _ in range(20):
            if weights.sum() ** 2 < 5 * size * weights.dot(weights):
                weights = np.sqrt(weights)
        if np.count_nonzero(weights) > 2 * size:
            law = found._replace(weights=weights / weights.sum()).moments()
        else:
            law = Ellipse(law.centre, law.root / 2)
    return law


def normal_posterior(method: str, density: Density, law: Ellipse, peak: Ellipse, found: Weighted) -> GlmPosterior:
    prior, diagnostics = density.prior, {"pareto_k": found.k, "ess": found.effective, "reliable": found.reliable}
    mean, mode = prior.parameters(law.centre), prior.parameters(peak.centre)[: density.size]
    return GlmPosterior(method, mean, prior.basis @ law.root, mode, found.log_evidence, diagnostics)


def laplace(density: Density, peak: Ellipse, seed: int) -> GlmPosterior:
    """Corrected if the weights are reliable. Where they are uneven, the proposal moves to their moments."""
    random, count = np.random.default_rng(seed), affordable(density, DRAWS)
    first = found = weigh(density, peak, count, random)
    if not (first.even and count < DRAWS):
        size, count = len(peak.centre), max(affordable(density, 8 * DRAWS), DRAWS // 2)
        for attempt in range(3):
            proposal = found.moments() if found.effective > 10 * size else found.proposal
            found = weigh(density, proposal, count, random, 4.0 + 2 * size / (1 + attempt))
            if (found.reliable and (found.k < 0.5 or found.even)) or found.effective < count / 200:
                break
    if not found.reliable:
        evidence = float(density(peak.centre[None])[0][0]) + peak.log_volume
        return normal_posterior("laplace", density, peak, peak, found._replace(log_evidence=evidence))
    posterior = normal_posterior("laplace", density, found.moments(), peak, found)
    if found is first:
        return posterior
    # Systematic resampling along one axis keeps that axis's quantiles nearly exact.
    order = np.argsort(found.z[:, 0])
    chosen = order[np.searchsorted(np.cumsum(found.weights[order])[:-1], (np.arange(DRAWS) + 0.5) / DRAWS)]
    draws = density.prior.parameters(found.proposal.at(found.z[random.permutation(chosen)]))
    return replace(posterior, chains=draws[None])
