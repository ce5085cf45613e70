"""The most probable paths for any family, and the drift, by a Gaussian model that matches the likelihood there."""

from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.drift.kalman import Kalman, Track
from regressa.drift.variances import first_guess, search
from regressa.families.base import Family
from regressa.families.links import Link
from regressa.families.overdispersed import NegativeBinomial

_MOST_ROUNDS, _SEARCHED_ROUNDS = 100, 40
_LONGEST = 3.0  # a move of the linear predictor
_FARTHEST = 30.0  # log odds, beyond which a row has no weight left
_WIDEST = 9.0  # the variance of a step in the log odds; beyond it a walk just repeats the responses


class Approximation(NamedTuple):
    track: Track  # its responses are on the link's scale, less the offset
    variances: Floats  # of each coefficient's steps, and last the dispersion
    family: Family  # with its theta
    converged: bool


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
    for done in range(_MOST_ROUNDS):
        terms = family.terms(link, y, eta, "expected")
        assert terms.curvature is not None
        curvature = np.maximum(terms.curvature, 1e-200)
        working = track._replace(y=eta - offset + terms.score / curvature, weights=track.weights * curvature)
        if searching:
            start = first_guess(working, given, 1e-30) if done in (0, 2) else variances
            tolerance = (1e-6 + 1e-9 * len(y)) * (1e4 if done < 3 else 1)
            variances, residuals, converged = search(
                working, start, np.isnan(given), tolerance, _WIDEST if shares else np.inf
            )
        else:
            residuals = Kalman(working, variances[:-1], variances[-1]).smooth().residuals
        move = working.y - residuals + offset - eta
        after = eta + np.clip(move, -_LONGEST, _LONGEST)
        after = np.clip(after, -_FARTHEST, _FARTHEST) if shares else np.maximum(after, after.max() - 10 * _FARTHEST)
        change, eta = working.weights @ (after - eta) ** 2 / variances[-1], after
        if not searching and change < 1e-12:
            return Approximation(working, variances, family, converged)
        if finds_theta and searching:
            assert isinstance(family, NegativeBinomial)
            change += len(y) * np.log(variances[-1]) ** 2 * bool(done < 3 or family.alpha)
            family = _rescaled(family, np.exp(eta), variances[-1])
            given[-1] = np.nan if family.alpha or done < 3 else 1.0
            variances = np.append(variances[:-1], 1.0)
        if searching and ((done > 2 and change < 1e-3 + 1e-6 * len(y)) or done == _SEARCHED_ROUNDS):
            searching, converged = False, converged and bool(change < 1)
    return Approximation(working, variances, family, False)


def _rescaled(family: NegativeBinomial, mean: Floats, dispersion: float) -> NegativeBinomial:
    """With the theta that takes up a dispersion."""
    alpha = family.alpha + (dispersion - 1) / np.mean(mean / (1 + family.alpha * mean))
    return NegativeBinomial(float(1 / alpha) if alpha > 0 else np.inf)
