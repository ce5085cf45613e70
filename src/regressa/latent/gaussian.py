"""A mixture of normal distributions by maximum likelihood, as a problem for the EM driver."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from regressa.arrays import Floats, Integers, Mask
from regressa.kernels.centres import k_means, nearest
from regressa.latent.cloud import Cloud, Part, Sums
from regressa.latent.widths import HELD, Limits, at_least, clumps, few_rows, own_widths

Covariance: TypeAlias = Literal["full", "diagonal", "tied"]

_TAME = 4.0  # in standard units
_PROBES = 48


class Normals(NamedTuple):
    shares: Floats
    means: Floats
    factors: Floats  # the covariances' lower Cholesky factors
    floors: Floats  # the least width of each component along each column
    priors: Floats  # the weight of each one's prior, in variational Bayes


def free_parameters(components: int, width: int, covariance: Covariance) -> int:
    triangle = width * (width + 1) // 2
    spreads = {"full": components * triangle, "diagonal": components * width, "tied": triangle}[covariance]
    return components * (width + 1) - 1 + spreads


def log_peaks(factors: Floats) -> Floats:
    return -np.log(math.sqrt(2 * math.pi) * factors.diagonal(0, 1, 2)).sum(axis=1)


def triangular(roots: Floats) -> Floats:
    """The Cholesky factors of roots @ roots', which may be too ill-conditioned to form."""
    upper: Any = np.linalg.qr(roots.mT, "r")
    return upper.mT * np.sign(upper.diagonal(0, 1, 2))[:, None]


def at_floor(normals: Normals) -> Mask:
    return np.asarray(np.linalg.norm(inverted(normals.factors) * normals.floors[:, None], 2, axis=(1, 2)) > 1 - 1e-6)


def inverted(factors: Floats) -> Floats:
    return np.asarray(np.linalg.inv(factors.mT), float).mT  # an upper triangle needs no pivots, so the zeros stay exact


@dataclass(frozen=True, eq=False)
class Gaussians:
    cloud: Cloud
    pool: Cloud  # the rows, or a sample of them that is in memory
    covariance: Covariance
    limits: Limits
    holding: bool = False  # whether a component that collapses is held at a width, or ends the run
    _drawn: Counter[int] = field(default_factory=Counter, init=False)

    @property
    def rows(self) -> int:
        return self.cloud.rows

    @property
    def observations(self) -> float:
        return self.cloud.weight

    @property
    def width(self) -> int:
        return len(self.limits.floor)

    def free(self, components: int) -> int:
        return free_parameters(components, self.width, self.covariance)

    def sample(self, rows: int, random: np.random.Generator) -> Self:
        source = self.pool if rows < self.pool.rows else self.cloud
        cloud = Cloud.held([source.sample(rows, int(random.integers(2**63)))], self.cloud.compiled)
        return replace(self, cloud=cloud, pool=cloud)

    def widened(self) -> Self:
        return replace(self, limits=self.limits._replace(floor=self.limits.wide))

    def lowered(self, normals: Normals, floor: Floats) -> Normals:
        """With another floor for the discrete columns. What is held against a collapse stays held."""
        return normals._replace(floors=np.where(normals.floors > self.limits.floor, normals.floors, floor))

    def start(self, components: int, random: np.random.Generator) -> Normals | None:
        """In turn: k-means twice, k-means beside the densest spot, and rows at random."""
        (x, weights), turn = self.seeds, self._drawn[components] % 4
        self._drawn[components] += 1
        # Outliers would each take a centre, where only a held component can stay.
        rows = np.ascontiguousarray((x if self.holding and turn != 1 else _tamed(x)).T)
        spot = turn == 2 and components > 1 and self.covariance != "tied" and len(rows) > 4 * few_rows(self.width)
        rounds, tries = (0, 1) if turn == 3 else (8, 3 + int(math.log(components)))
        centres = k_means(
            rows, components - spot, weights, seed=int(random.integers(2**63)), rounds=rounds, tries=tries
        )
        owner = nearest(rows, centres)[0]
        if spot:
            owner[_densest(rows, random)] = components - 1
        if not (counts := np.bincount(owner, weights, components)).all():
            return None
        means = np.column_stack([np.bincount(owner, weights * column) for column in rows.T]) / counts[:, None]
        gaps = (rows - means[owner]) * np.sqrt(weights)[:, None]
        scatters = np.array([own.T @ own for own in (gaps[owner == k] for k in range(components))])
        pooled = scatters.sum(axis=0) / counts.sum()
        borrowed = np.full((components, 1, 1), self.width + 1.0)
        borrowed[-1] *= 1e-4 if spot else 1
        covariances = (scatters + borrowed * pooled) / (counts[:, None, None] + borrowed)
        covariances += np.eye(self.width) * (1e-10 * covariances.diagonal(0, 1, 2) + 4 * self.limits.least**2)[:, None]
        return self.given(counts / counts.sum(), means, covariances)

    def given(self, shares: Floats, means: Floats, covariances: Floats) -> Normals:
        floors = np.tile(self.limits.floor, (len(shares), 1))
        if self.covariance == "tied":
            covariances = np.tile(np.tensordot(shares, covariances, 1), (len(shares), 1, 1))
        factors = self._roots(covariances, floors[:, None] * np.eye(self.width))
        return Normals(shares, means, factors, floors, np.zeros(len(shares)))

    def step(self, parameters: Normals) -> tuple[float, Normals] | None:
        try:
            loglik, following = self.update(parameters)
            return None if self._collapsed(following).any() else (loglik, following)
        except np.linalg.LinAlgError:
            return None

    def rescue(self, parameters: Normals) -> Normals | None:
        """With floors under the components that the next step would collapse."""
        if not self.holding:
            return None
        try:
            following = self.update(parameters)[1]
            return self.hold(following, self._collapsed(following)) if following.shares.min() > 1e-14 else None
        except np.linalg.LinAlgError:
            return None

    def hold(self, normals: Normals, chosen: Mask) -> Normals | None:
        """Along the columns in which a component is flat, or else along all."""
        flat = (np.linalg.norm(normals.factors, axis=2) < 10 * self.limits.least) & (normals.floors < HELD)
        along = (flat | ~flat.any(axis=1, keepdims=True)) & chosen[:, None]
        floors = np.maximum(normals.floors, HELD * (along.any(axis=0) if self.covariance == "tied" else along))
        if (floors == normals.floors).all():
            return None
        added = (floors * (floors > normals.floors))[:, None] * np.eye(self.width)
        return normals._replace(factors=triangular(np.concatenate([normals.factors, added], axis=2)), floors=floors)

    def flatten(self, parameters: Normals) -> Floats:
        return np.concatenate([np.sqrt(parameters.shares), parameters.means.ravel(), parameters.factors.ravel()])

    def unflatten(self, vector: Floats, like: Normals) -> Normals | None:
        count, middle = len(like.shares), len(like.shares) + like.means.size
        shares, factors = np.square(vector[:count]), vector[middle:].reshape(like.factors.shape)
        if not (factors.diagonal(0, 1, 2) > 0).all():
            return None
        return like._replace(
            shares=shares / shares.sum(), means=vector[count:middle].reshape(count, -1), factors=factors
        )

    @cached_property
    def seeds(self) -> Part:
        (part,) = self.pool.each(lambda part: part)
        return part

    def update(self, old: Normals) -> tuple[float, Normals]:
        inverses = inverted(old.factors)
        offsets = np.log(old.shares) + log_peaks(old.factors)
        sums = self.cloud.sums(offsets, old.means, inverses, self.covariance == "diagonal")
        return sums.loglik, self._maximum(old, inverses, sums, sums.counts, sums.counts)

    def _maximum(self, old: Normals, inverses: Floats, sums: Sums, masses: Floats, degrees: Floats) -> Normals:
        """Means are sums over `masses`, and covariances over `degrees`, all along the old components' axes."""
        moves = sums.firsts / masses[:, None]
        scatters = sums.seconds - sums.firsts[:, :, None] * moves[:, None]
        # A little more than rounding, so that a singular scatter has a factor, which then shows the collapse.
        scatters += np.eye(self.width) * (1e-13 * sums.seconds.diagonal(0, 1, 2) + 1e-20 * masses[:, None])[:, None]
        own = slice(1 if self.covariance == "tied" else None)
        if self.covariance == "tied":
            scatters = scatters.sum(axis=0, keepdims=True)
            degrees = degrees.sum(keepdims=True)
        roots = self._roots(scatters / degrees[:, None, None], inverses[own] * old.floors[own, None])
        means = old.means + (old.factors @ moves[:, :, None])[:, :, 0]
        return Normals(sums.counts / sums.counts.sum(), means, old.factors @ roots, old.floors, old.priors)

    def _roots(self, covariances: Floats, floors: Floats) -> Floats:
        if self.covariance == "diagonal":
            widths = np.maximum(np.sqrt(covariances.diagonal(0, 1, 2)), floors.diagonal(0, 1, 2))
            return widths[:, None] * np.eye(self.width)
        return np.asarray(np.linalg.cholesky(at_least(covariances, floors) if floors.any() else covariances), float)

    def _collapsed(self, normals: Normals) -> Mask:
        counts, inverses = normals.shares * self.observations, inverted(normals.factors)
        flat: Any = ~(own_widths(inverses) >= self.limits.least).all(axis=1)
        if self.covariance == "tied":
            # Components on single rows would narrow all the others, one more at a time.
            return flat | ((counts < 1.5) & (normals.floors < HELD).any(axis=1)) | ~(counts > 1e-6)
        free = self.width if self.covariance == "full" else 1
        if len(counts) == 1 or counts.min() >= few_rows(free):
            return flat
        few = (counts < free + 1.5) | clumps(counts, normals.means, normals.factors, inverses, free)
        return flat | (few & (normals.floors < HELD).any(axis=1)) | ~(counts > 1e-6)


def _tamed(x: Floats) -> Floats:
    """Values far out are drawn in, to the most extreme one in a hundred."""
    low, high = np.quantile(x, [0.01, 0.99], axis=1, method="closest_observation", keepdims=True)
    return np.clip(x, np.minimum(low, -_TAME), np.maximum(high, _TAME))


def _densest(rows: Floats, random: np.random.Generator) -> Integers:
    """The places of the rows around that one of some probes whose neighbours are nearest, without being ties."""
    size = max(few_rows(rows.shape[1]), len(rows) // 100)
    squares = np.array([np.square(rows - probe).sum(axis=1) for probe in random.choice(rows, _PROBES)])
    reach = np.partition(squares, size, axis=1)[:, size]
    return np.argpartition(squares[np.where(reach > 0, reach, np.inf).argmin()], size)[:size]
