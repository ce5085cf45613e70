"""A mixture of normal distributions by variational Bayes (Attias, 2000), with Dirichlet and normal-Wishart priors.

The parameters are the posterior's: its counts as shares, its means, and the inverses of its mean precisions.
"""

import math
from dataclasses import dataclass

import numpy as np

from regressa.arrays import Floats, Mask
from regressa.latent import em
from regressa.latent.cloud import Sums
from regressa.latent.gaussian import Gaussians, Normals, inverted, log_peaks
from regressa.latent.moves import with_crowd
from regressa.latent.widths import few_rows

_CONCENTRATION = 1e-3  # of the Dirichlet prior; so far under one that a component without rows never gets any
_PRIOR, _FAINT = 0.03, 1e-15  # the Wishart's scatter in standard units, and the rows that the prior mean is worth
_LEAST_ROWS = 0.01


@dataclass(frozen=True, eq=False)
class Variational(Gaussians):
    def given(self, shares: Floats, means: Floats, covariances: Floats) -> Normals:
        # What a small scatter costs a component grows as the columns squared, and would merge distinct clusters.
        prior = _PRIOR if self.covariance != "full" else min(_PRIOR * max(self.width / 2, 1), 1.0)
        return super().given(shares, means, covariances)._replace(priors=np.full(len(shares), prior))

    def active(self, normals: Normals) -> Mask:
        return normals.shares * self.observations > _LEAST_ROWS

    def propped(self, normals: Normals) -> Mask:
        """The components of many rows whose width in some direction owes over a twentieth to the prior."""
        counts = normals.shares * self.observations
        behind = self.observations if self.covariance == "tied" else counts
        return (counts >= few_rows(self.width)) & (self._pulls(normals, inverted(normals.factors)).sum(0) > behind / 20)

    def _pulls(self, normals: Normals, inverses: Floats) -> Floats:
        """The expected quadratic forms in the priors of the precisions and of the means."""
        centres = inverses @ normals.means[:, :, None]
        return normals.priors * np.array([np.square(each).sum(axis=(1, 2)) for each in (inverses, centres)])

    def _collapsed(self, normals: Normals) -> Mask:
        return np.isnan(normals.shares)

    def update(self, old: Normals) -> tuple[float, Normals]:
        from scipy.special import digamma, gammaln

        width, tied, priors = self.width, self.covariance == "tied", old.priors
        block = 1 if self.covariance == "diagonal" else width  # a Wishart's size, and its prior degrees of freedom
        counts, inverses, peaks = old.shares * self.observations, inverted(old.factors), log_peaks(old.factors)
        alphas, masses = counts + _CONCENTRATION, counts + priors
        degrees = block + (np.full_like(counts, self.observations) if tied else counts)
        halves = (degrees[:, None] - np.arange(block)) / 2
        digammas, log_shares = digamma(halves).sum(axis=1) * width / block, digamma(alphas) - digamma(alphas.sum())
        offsets = log_shares + peaks + (digammas + width * np.log(2 / degrees) - width / masses) / 2

        on = counts > 0  # the others' memberships are zero, and would cost as much as any
        found = self.cloud.sums(offsets[on], old.means[on], inverses[on], block == 1)
        rows, firsts, seconds = np.zeros(len(on)), np.zeros(old.means.shape), np.zeros(inverses.shape)
        rows[on], firsts[on], seconds[on] = found[1:]

        pulls = self._pulls(old, inverses)
        gammas = (gammaln((block - np.arange(block)) / 2) - gammaln(halves)).sum(axis=1) * width / block
        wisharts = gammas + (degrees - block) * digammas / 2 + (pulls[0] - degrees * width) / 2
        wisharts -= block * (peaks + width * np.log(2 * math.pi * priors / degrees) / 2)
        normals = (width * (priors / masses - 1 + np.log(masses / priors)) + pulls[1]) / 2
        dirichlet = gammaln(alphas.sum()) - gammaln(len(on) * _CONCENTRATION) + counts @ log_shares
        dirichlet += (gammaln(_CONCENTRATION) - gammaln(alphas)).sum()
        bound = found.loglik - dirichlet - normals.sum() - (wisharts[0] if tied else wisharts.sum())

        # The prior counts as a light row at the centre, and a scatter, which tied components share.
        centres, parts = -(inverses @ old.means[:, :, None]), len(on) if tied else 1
        firsts += priors[:, None] * centres[:, :, 0]
        seconds += priors[:, None, None] * (centres @ centres.mT + inverses @ inverses.mT / parts)
        sums = Sums(bound, rows, firsts, seconds)
        return float(bound), self._maximum(old, inverses, sums, rows + priors, rows + block / parts)

    def unflatten(self, vector: Floats, like: Normals) -> Normals | None:
        vector = vector.copy()
        vector[: len(like.shares)] *= like.shares > 0  # a leap does not switch a component on again
        return super().unflatten(vector, like)


def posterior_of(
    problem: Variational, components: int, starts: int, start: Normals | None, seed: int
) -> em.Run[Normals]:
    """The best run, after trying it without each component: two that share one cluster are often a local maximum."""
    random = np.random.default_rng(seed)
    if start is None:
        size = max(20_000, 20 * problem.free(components))
        wide = problem.widened()
        small = wide.sample(size, random) if problem.rows > 2 * size else wide
        run = em.best(small, components, starts, seed, -math.inf)
        if run is not None:
            start = wide.lowered(_crowded(wide, _pruned(small, run).parameters), problem.limits.floor)
    run = em.solve(problem, components, starts=starts, start=start, seed=seed).run
    for k in np.flatnonzero(problem.propped(run.parameters)):
        run = _unpropped(problem, run, int(k))
    return run


def _pruned(problem: Variational, run: em.Run[Normals]) -> em.Run[Normals]:
    for k in np.argsort(run.parameters.shares):
        if (on := problem.active(run.parameters))[k] and on.sum() > 1:
            trial = _without(problem, run, int(k), run.loglik)
            run = trial if trial and trial.loglik > run.loglik else run
    # Components of a few rows may lose one at a time and yet gain when all have gone.
    trial = run
    while trial and (on := problem.active(trial.parameters)).sum() > 1:
        counts = np.where(on, trial.parameters.shares * problem.observations, np.inf)
        if counts.min() >= few_rows(problem.width):
            break
        trial = _without(problem, trial, int(counts.argmin()), -math.inf)
        run = trial if trial and trial.loglik > run.loglik else run
    return run


def _without(problem: Variational, run: em.Run[Normals], k: int, goal: float) -> em.Run[Normals] | None:
    shares = run.parameters.shares * (np.arange(len(run.parameters.shares)) != k)
    return em.climb(problem, run.parameters._replace(shares=shares / shares.sum()), 1e-7, 200, goal)


def _crowded(problem: Variational, normals: Normals) -> Normals:
    """With a spare component on a small, tight cluster that the starts missed, if there are both."""
    on = problem.active(normals)
    if on.all() or (more := with_crowd(problem, Normals(*(each[on] for each in normals)))) is None:
        return normals
    spare = np.flatnonzero(~on)[1:]
    return Normals(*(np.concatenate([own, each[spare]]) for own, each in zip(more, normals, strict=True)))


def _unpropped(problem: Variational, run: em.Run[Normals], k: int) -> em.Run[Normals]:
    """A tight cluster gets a faint prior. One that then shrinks with the prior is of ties, and is held instead."""
    normals = run.parameters
    if not problem.propped(normals)[k]:
        return run
    chosen = (np.arange(len(normals.shares)) == k) | (problem.covariance == "tied")
    faint = min(_FAINT, problem.limits.least.min() ** 2 / 10)
    trial = em.climb(problem, normals._replace(priors=np.where(chosen, faint, normals.priors)))
    if trial and problem.active(trial.parameters)[k] and not problem.propped(trial.parameters)[k]:
        if trial.parameters.shares[k] * problem.observations >= few_rows(problem.width):
            return trial
        return run
    held = problem.hold(normals, chosen)
    return (held and em.climb(problem, held)) or run
