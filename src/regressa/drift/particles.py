"""A particle filter that draws only the linear predictor, given which the coefficients are normal.

So a particle is the mean of a normal law whose covariance all share. A Gaussian filter runs beside them as a guide, and
its view of each row makes the proposal, which keeps the weights even when counts are large. Resampling alone would
leave a slow coefficient with one value, so it also pulls the particles towards the guide, by a share that vanishes as
their number grows.
"""

from typing import Any

import numpy as np

from regressa.arrays import Floats
from regressa.drift.kalman import Track
from regressa.families.base import Family
from regressa.families.overdispersed import NegativeBinomial
from regressa.threads import import_aside

_POWERS = {"poisson": 1.0, "quasipoisson": 1.0, "gamma": 2.0, "inverse_gaussian": 3.0}
_POOL = 2**15  # normal draws beyond the particles' number; each row takes a run of them from a random place


def filter_particles(
    track: Track,
    offset: Floats,
    family: Family,
    variances: Floats,
    prior: tuple[Floats, Floats],
    lead: Floats,
    count: int,
    seed: int,
) -> tuple[Floats, Floats]:
    """The filtered means and variances as `Kalman` has them, and each step's effective number of particles.

    `prior` has the first coefficients' means and standard deviations.
    """
    import_aside("regressa.drift.particle_loops", "the particle filter")
    from regressa.drift.particle_loops import advance

    random, (mean, deviation) = np.random.default_rng(seed), prior
    normals = random.standard_normal(_POOL + 4 * count)
    normals = (normals - normals.mean()) / normals.std()
    rows = track.bounds, track.x, track.y, track.weights / variances[-1], offset, *kind_of(family)
    draws = normals, random.random((len(track.y), 2))
    guide = mean.copy(), np.diag(deviation**2)
    particles = np.repeat(mean[:, None], count, axis=1), np.full(count, 1 / count), guide[1].copy()
    filtered, effective = np.empty((track.steps, 2 * len(mean))), np.empty(track.steps)
    given: Any = *rows, variances[:-1], lead, *draws, *guide, *particles, filtered, effective
    for first, last in track.runs(count * (len(mean) + 10)):
        advance(first, last, *given)
    return filtered, effective


def kind_of(family: Family) -> tuple[int, float]:
    if family.name == "gaussian":
        return 0, 0.0
    if family.mean_range == (0, 1):
        return 1, 0.0
    if isinstance(family, NegativeBinomial):
        return (2, family.alpha) if family.alpha else (3, 1.0)
    return 3, float(getattr(family, "power", None) or _POWERS[family.name])
