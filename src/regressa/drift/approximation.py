"""The paths and the drift for any family, by a Gaussian model with a quadratic for each row's log-likelihood.

The quadratics first touch the likelihood at the most probable paths. That is biased for small counts and for shares, so
expectation propagation (Minka, 2001) then chooses each to give its row's linear predictor the mean and the variance
that the row's true likelihood would.
"""

from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.drift.kalman import Kalman, Track
from regressa.drift.particles import kind_of
from regressa.drift.variances import first_guess, search
from regressa.families.base import Family
from regressa.families.links import Link
from regressa.families.overdispersed import NegativeBinomial
from regressa.threads import import_aside

_MOST_ROUNDS, _SEARCHED_ROUNDS = 100, 40
_LONGEST = 3.0  # a move of the linear predictor
_FARTHEST = 30.0  # log odds, beyond which a row has no weight left
_WIDEST = 9.0  # the variance of a step in the log odds; beyond it a walk just repeats the responses
_VAGUEST = 16.0  # the variance of a linear predictor, for quadrature
_SLIGHT = 1e-5  # a weight so small that rounding hides its row's variance
_RUN = 2**14


class Approximation(NamedTuple):
    track: Track  # its responses are on the link's scale, less the offset
    variances: Floats  # of each coefficient's steps, and last the dispersion
    family: Family  # with its theta
    converged: bool
    gain: float = 0.0  # in the log-likelihood, over Laplace's formula


def for_gaussian(track: Track, family: Family, given: Floats, least_noise: float) -> Approximation:
    """NaN in `given` marks a variance to estimate."""
    free = np.isnan(given)
    if not free.any():
        return Approximation(track, given, family, True)
    guess = first_guess(track, given, least_noise)
    if guess[-1] <= least_noise:  # fixed coefficients fit exactly
        return Approximation(track, np.append(np.nan_to_num(given[:-1]), guess[-1]), family, True)
    if not (free[:-1].any() or given[:-1].any()):
        return Approximation(track, guess, family, True)
    variances, _, converged = search(track, guess, free, 1e-8 + 1e-11 * len(track.y))
    return Approximation(track, variances, family, converged)


def for_family(track: Track, offset: Floats, family: Family, link: Link, given: Floats) -> Approximation:
    """Scoring steps for the paths, each with the variances that suit its Gaussian model (Schall, 1991)."""
    y, shares = track.y, link.name == "logit"
    if shares:
        eta = link.link((track.weights * y + 0.5) / (track.weights + 1))
    else:
        level = np.average(y * np.exp(offset.max() - offset), weights=track.weights) * np.exp(offset - offset.max())
        eta = np.log(0.9 * y + 0.1 * (level if level.any() else 1.0))
    if finds_theta := isinstance(family, NegativeBinomial) and family.theta is None:
        family, given = NegativeBinomial(10.0), np.append(given[:-1], np.nan)
    variances, searching, converged = given, bool(np.isnan(given).any()), True
    working, leverages, gain, pace, last = track, None, 0.0, 1.0, np.zeros(len(y))
    for done in range(_MOST_ROUNDS):
        if leverages is None:
            terms = family.terms(link, y, eta, "expected")
            assert terms.curvature is not None
            curvature = np.maximum(terms.curvature, 1e-200)
            working = track._replace(y=eta - offset + terms.score / curvature, weights=track.weights * curvature)
        else:
            working, gain = _propagated(track, working, offset, family, eta, leverages, pace)
        if searching:
            start = first_guess(working, given, 1e-30) if done in (0, 2) else variances
            tolerance = (1e-6 + 1e-9 * len(y)) * (1e4 if done < 3 else 1)
            variances, smoothed, converged = search(
                working, start, np.isnan(given), tolerance, _WIDEST if shares else np.inf
            )
        else:
            smoothed = Kalman(working, variances[:-1], variances[-1]).smooth()
        move = working.y - smoothed.residuals + offset - eta
        after = eta + np.clip(move, -_LONGEST, _LONGEST)
        after = np.clip(after, -_FARTHEST, _FARTHEST) if shares else np.maximum(after, after.max() - 10 * _FARTHEST)
        change = working.weights @ (after - eta) ** 2 / variances[-1]
        if leverages is not None:  # the rows of a long run of zeros all move at once, and overshoot together
            swings = working.weights @ ((after - eta) * last) < -0.5 * working.weights @ last**2
            pace, last = max(pace * 0.6, 0.1) if swings else pace, after - eta
        eta = after
        propagates = family.fixed_dispersion and variances[:-1].any() and not (finds_theta and searching)
        if not propagates:
            leverages, gain = None, 0.0
        elif leverages is not None:
            leverages = smoothed.leverages
        elif change < 1 + 0.01 * len(y):
            leverages, change = smoothed.leverages, max(change, 1 + 1e-5 * len(y))
        if not searching and change < 1e-12 + (1e-13 * len(y) if propagates else 0):
            return Approximation(working, variances, family, converged, gain)
        if finds_theta and searching:
            assert isinstance(family, NegativeBinomial)
            change += len(y) * np.log(variances[-1]) ** 2 * bool(done < 3 or family.alpha)
            family = _rescaled(family, np.exp(eta), variances[-1])
            given[-1] = np.nan if family.alpha or done < 3 else 1.0
            variances = np.append(variances[:-1], 1.0)
        if searching and ((done > 2 and change < 1e-3 + 1e-6 * len(y)) or done == _SEARCHED_ROUNDS):
            searching, converged = False, converged and bool(change < 1)
    return Approximation(working, variances, family, False, gain)


def _propagated(
    track: Track, working: Track, offset: Floats, family: Family, eta: Floats, leverages: Floats, pace: float
) -> tuple[Track, float]:
    """Only the variance that the walks add is averaged over, so that a vanishing drift leaves maximum likelihood."""
    import_aside("regressa.drift.site_loops", "the smoother")
    from regressa.drift.site_loops import match

    x, curvatures = track.x, working.weights.copy()
    runs = [slice(start, start + _RUN) for start in range(0, len(eta), _RUN)]
    gram = working.gram()
    sizes = np.sqrt(np.diagonal(gram))
    inverse = np.linalg.pinv(gram / sizes / sizes[:, None], hermitian=True) / sizes / sizes[:, None]
    fixed = np.concatenate([np.einsum("ij,ij->i", x[run] @ inverse, x[run]) for run in runs]) * curvatures
    variances = np.minimum((leverages - fixed) / (curvatures + _SLIGHT), _VAGUEST)
    scores = curvatures * (working.y + offset - eta)
    before = scores.copy()
    gain = match(*kind_of(family), track.y, track.weights, eta, variances, scores, curvatures)
    if pace < 1:
        scores, curvatures = before + pace * (scores - before), working.weights + pace * (curvatures - working.weights)
    return track._replace(y=eta - offset + scores / curvatures, weights=curvatures), gain


def _rescaled(family: NegativeBinomial, mean: Floats, dispersion: float) -> NegativeBinomial:
    """With the theta that takes up a dispersion."""
    alpha = family.alpha + (dispersion - 1) / np.mean(mean / (1 + family.alpha * mean))
    return NegativeBinomial(float(1 / alpha) if alpha > 0 else np.inf)
