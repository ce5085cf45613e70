"""Families of continuous responses."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from regressa.arrays import Floats, Mask
from regressa.families import laws
from regressa.families.base import Curvature, Family, Observations, Terms, weighted
from regressa.families.links import Identity, Link, Log
from regressa.families.special import stirling_error

_LOG_TWO_PI = math.log(2 * math.pi)


class Gaussian(Family):
    name = "gaussian"
    canonical_link = "identity"
    law = laws.Normal()

    def variance(self, mu: Floats) -> Floats:
        return np.ones_like(mu)

    def variance_slope(self, mu: Floats) -> float:
        return 0.0

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        return np.square(y - mu)

    def saturated_loglik(self, y: Floats, dispersion: Floats | float) -> Floats | float:
        return -0.5 * (_LOG_TWO_PI + np.log(dispersion))

    def loglik_excess(
        self, rows: Observations, dispersion: Floats | float, link: Link, eta: Callable[[], Floats]
    ) -> Floats | float:
        # Only here does R read a prior weight as a precision in the likelihood, not as a count.
        variance = dispersion if rows.prior is None else dispersion / rows.prior
        return weighted(self.saturated_loglik(rows.y, variance), rows.frequency)

    def loglik_dispersion(self, deviance: Any, rows: Any, weight: Any) -> Any:
        return deviance / rows

    def terms(self, link: Link, y: Floats, eta: Floats, curvature: Curvature) -> Terms:
        if type(link) is not Identity:
            return super().terms(link, y, eta, curvature)
        residual = y - eta
        return Terms(residual * residual, residual, np.ones_like(eta) if curvature else None)


class _Positive(Family):
    mean_range = (0.0, np.inf)
    support = "positive"

    def allows(self, y: Floats) -> Mask:
        return y > 0


class Gamma(_Positive):
    name = "gamma"
    default_link = canonical_link = "inverse"
    convex_links = ("log",)
    law = laws.GammaLaw()

    def variance(self, mu: Floats) -> Floats:
        return mu * mu

    def variance_slope(self, mu: Floats) -> Floats:
        return 2 * mu

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        ratio = y / mu
        return 2 * (ratio - 1 - np.log(ratio))

    def saturated_loglik(self, y: Floats, dispersion: Floats | float) -> Floats:
        return -0.5 * (_LOG_TWO_PI + np.log(dispersion)) - stirling_error(1 / np.asarray(dispersion)) - np.log(y)

    def terms(self, link: Link, y: Floats, eta: Floats, curvature: Curvature) -> Terms:
        if type(link) is not Log:
            return super().terms(link, y, eta, curvature)
        ratio = y * np.exp(-eta)
        weight = ratio if curvature == "observed" else np.ones_like(eta) if curvature else None
        score = ratio - 1
        return Terms(2 * (score - np.log(ratio)), score, weight)


class InverseGaussian(_Positive):
    name = "inverse_gaussian"
    default_link = canonical_link = "inverse_squared"
    law = laws.InverseGaussianLaw()

    def variance(self, mu: Floats) -> Floats:
        return mu * mu * mu

    def variance_slope(self, mu: Floats) -> Floats:
        return 3 * mu * mu

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        return np.square(y / mu - 1) / y

    def saturated_loglik(self, y: Floats, dispersion: Floats | float) -> Floats:
        return -0.5 * (_LOG_TWO_PI + np.log(dispersion) + 3 * np.log(y))
