"""Families of counts and shares."""

from collections.abc import Callable

import numpy as np

from regressa.arrays import Floats
from regressa.families import laws
from regressa.families.base import Curvature, Family, Observations, Terms, weighted
from regressa.families.links import Link, Log, Logit
from regressa.families.special import is_whole, log_factorial, x_log


class Binomial(Family):
    name = "binomial"
    default_link = canonical_link = "logit"
    convex_links = ("probit", "cloglog", "log", "identity")
    mean_range = (0.0, 1.0)
    fixed_dispersion = True
    support = "between 0 and 1; for counts write cbind(successes, failures)"
    law = laws.Shares()

    def variance(self, mu: Floats) -> Floats:
        return mu * (1 - mu)

    def variance_slope(self, mu: Floats) -> Floats:
        return 1 - 2 * mu

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        if not y.dot(failed := 1 - y):
            return -2 * np.log(abs(failed - mu))
        return 2 * (x_log(y, y / mu) + x_log(failed, failed / (1 - mu)))

    def terms(self, link: Link, y: Floats, eta: Floats, curvature: Curvature) -> Terms:
        failed = 1 - y
        binary = not y.dot(failed)
        if binary and type(link) is Logit:  # the commonest fit of all, in half the operations
            sign = y - failed
            margin, size = sign * eta, abs(eta)
            shared = np.log1p(np.exp(-size))
            shared += shared
            deviance = size - margin
            deviance += shared
            size += shared
            return Terms(deviance, sign * np.exp(-0.5 * (size + margin)), np.exp(-size) if curvature else None)
        log_mean, log_complement, rise, fall = link.tails(eta)
        deviance = y * log_mean
        deviance += failed * log_complement
        if not binary:
            deviance -= x_log(y, y) + x_log(failed, failed)
        deviance *= -2
        up, down = y * rise, failed * fall
        if curvature == "observed" and link.name != self.canonical_link:
            bend = link.bend(eta, np.exp(log_mean))
            return Terms(deviance, up - down, up * (rise - bend) + down * (fall + bend))
        return Terms(deviance, up - down, rise * fall if curvature else None)

    def loglik_excess(
        self, rows: Observations, dispersion: Floats | float, link: Link, eta: Callable[[], Floats]
    ) -> Floats | float:
        # R reads the prior weights as trials unless cbind gave those, and rounds trials and successes.
        y, copies = rows.y, rows.frequency
        trials = rows.prior if rows.trials is None else rows.trials
        if trials is None and not y.dot(1 - y):
            return 0.0
        if trials is None:
            trials = np.ones_like(y)
        elif rows.trials is not None and rows.weights is not None:
            copies = rows.weights / trials
        size, successes = np.rint(trials), np.rint(trials * y)
        share = successes / np.maximum(size, 1)
        excess = log_factorial(size) - log_factorial(successes) - log_factorial(size - successes)
        excess += x_log(successes, share) + x_log(size - successes, 1 - share)
        if not (is_whole(trials) and is_whole(trials * y)):
            at = eta()
            fitted, rounded = (self.terms(link, each, at, None).deviance for each in (y, share))
            excess += (trials * fitted - size * rounded) / 2
        return weighted(excess, copies)


class Poisson(Family):
    name = "poisson"
    default_link = canonical_link = "log"
    convex_links = ("identity", "sqrt")
    mean_range = (0.0, np.inf)
    fixed_dispersion = True
    support = "zero or more"
    law = laws.Counts()

    def variance(self, mu: Floats) -> Floats:
        return mu

    def variance_slope(self, mu: Floats) -> float:
        return 1.0

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        return 2 * (x_log(y, y / mu) - (y - mu))

    def saturated_loglik(self, y: Floats, dispersion: Floats | float) -> Floats | float:
        return x_log(y, y) - y - log_factorial(np.rint(y)) if is_whole(y) else -np.inf

    def terms(self, link: Link, y: Floats, eta: Floats, curvature: Curvature) -> Terms:
        if type(link) is not Log:
            return super().terms(link, y, eta, curvature)
        mu = np.exp(eta)
        deviance = self.deviance(y, mu)
        if eta.min(initial=0) < -600:  # a far outlier's mean underflows, yet its deviance is finite
            deviance = np.where(eta < -600, 2 * (x_log(y, y) - y * eta - y), deviance)
        return Terms(deviance, y - mu, mu if curvature else None)


class _Quasi(Family):
    """A variance without a distribution."""

    fixed_dispersion = False

    def loglik_excess(
        self, rows: Observations, dispersion: Floats | float, link: Link, eta: Callable[[], Floats]
    ) -> Floats | float:
        return np.nan


class QuasiBinomial(_Quasi, Binomial):
    name = "quasibinomial"


class QuasiPoisson(_Quasi, Poisson):
    name = "quasipoisson"
