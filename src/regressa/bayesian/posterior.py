"""A posterior, whichever method found it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regressa.arrays import Floats, Mask
from regressa.bayesian.priors import Standard
from regressa.linalg.gram import triangle_of

DRAWS = 4000


@dataclass(frozen=True, eq=False)
class GlmPosterior:
    """Of the working coefficients, then any log(sigma). Without `chains` or `variance`, it is normal."""

    method: str
    mean: Floats
    root: Floats  # times its transpose, the covariance
    mode: Floats  # of the coefficients
    log_evidence: float
    diagnostics: Mapping[str, float]
    chains: Floats | None = None  # equally weighted draws: chain, draw, parameter
    variance: tuple[float, float] | None = None  # if conjugate: sigma^2's shape and scale, and `mean` has no sigma
    diverged: Mask | None = None  # for each draw of MCMC

    @property
    def df(self) -> float:
        return 2 * self.variance[0] if self.variance else np.inf

    @cached_property
    def sigma_free_root(self) -> Floats:
        """In a conjugate posterior, the root of the covariance at a sigma of one."""
        assert self.variance
        return self.root * np.sqrt((self.variance[0] - 1) / self.variance[1])

    def sample(self, count: int, seed: int) -> Floats:
        random = np.random.default_rng(seed)
        if self.chains is not None:
            pool = self.chains.reshape(-1, len(self.mean))
            return pool[np.resize(random.permutation(len(pool)), count)]
        normal = random.standard_normal((count, self.root.shape[1]))
        if not self.variance:
            return self.mean + normal @ self.root.T
        sigma = np.sqrt(self.variance[1] / random.gamma(self.variance[0], size=(count, 1)))
        return np.hstack([self.mean + sigma * normal @ self.sigma_free_root.T, np.log(sigma)])

    def as_prior(self) -> Standard:
        """The normal law with its mean and covariance."""
        upper = triangle_of(self.root[::-1].T).T[::-1, ::-1]
        return Standard(self.mean, np.array(upper), np.full(upper.shape[1], np.inf), None)
