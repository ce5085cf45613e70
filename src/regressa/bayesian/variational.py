"""The normal law, of any covariance, that maximises the evidence lower bound."""

from dataclasses import replace

import numpy as np

from regressa import progress
from regressa.arrays import Floats
from regressa.bayesian.density import Density
from regressa.bayesian.importance import affordable, balanced, normal_posterior, weigh
from regressa.bayesian.mode import Ellipse
from regressa.bayesian.posterior import DRAWS, GlmPosterior
from regressa.errors import ConvergenceError

_STEPS = 300
_TOLERANCE = 1e-3  # in posterior standard deviations


def variational(density: Density, peak: Ellipse, seed: int) -> GlmPosterior:
    """Natural-gradient steps on the bound over fixed draws, which is exact where the log density is cubic."""
    random, size = np.random.default_rng(seed), len(peak.centre)
    z = balanced(max(affordable(density, 2 * DRAWS) // 2, 8 * size), size, random)

    def bound(law: Ellipse) -> tuple[float, Floats]:
        values, slopes = density(law.at(z), True)
        return float(values.mean()) + law.log_volume + size / 2, slopes @ law.root

    law, length = peak, 1.0
    value, slopes = bound(law)
    for _ in range(8):  # an exponential wall beside the mode would swamp the first step
        if not (narrower := bound(smaller := Ellipse(law.centre, law.root / 2)))[0] > value and value > -np.inf:
            break
        law, (value, slopes) = smaller, narrower
    for _ in progress.track(range(_STEPS), None, "variational steps"):
        if value == -np.inf or length < 1e-7:
            break
        pull, stiffness = slopes.mean(axis=0), -slopes.T @ z / len(z)
        values, vectors = np.linalg.eigh((stiffness + stiffness.T) / 2)
        if max(abs(pull).max(), abs(values - 1).max()) < _TOLERANCE:
            found = weigh(density, law, affordable(density, DRAWS), random)
            posterior = normal_posterior("variational", density, law, peak, found)
            close = found.reliable or found.effective > len(found.z) / 2  # the weights only judge it, tails aside
            return replace(posterior, diagnostics={"elbo": value, **posterior.diagnostics, "reliable": close})
        half = (vectors * np.maximum(1 + length * (values - 1), 0.25) ** -0.5) @ vectors.T
        trial = Ellipse(law.at(length * half @ half @ pull), law.root @ half)
        if (better := bound(trial))[0] >= value - 1e-14 * abs(value):
            law, (value, slopes), length = trial, better, min(1.3 * length, 1.0)
        else:
            length /= 2
    raise ConvergenceError(
        "No normal law maximises the evidence lower bound, most likely because the posterior reaches the edge of the "
        'link\'s range. Use method="mcmc", or another link.'
    )
