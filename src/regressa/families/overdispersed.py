"""Families with a parameter of their own: the negative binomial and Tweedie's."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from regressa.arrays import Floats, Mask
from regressa.errors import OptionError
from regressa.families import laws
from regressa.families.base import Curvature, Family, Terms
from regressa.families.discrete import Poisson
from regressa.families.links import Link, Log
from regressa.families.special import is_whole, stirling_error, x_log


@dataclass(frozen=True, repr=False)
class NegativeBinomial(Family):
    """Counts of variance mu + mu^2 / theta. Without `theta`, it is estimated."""

    theta: float | None = None

    name = "negative_binomial"
    default_link = "log"
    convex_links = ("log",)
    mean_range = (0.0, np.inf)
    fixed_dispersion = True
    support = "zero or more"
    law = laws.Counts()

    def __post_init__(self) -> None:
        if self.theta is not None and not (isinstance(self.theta, Real) and self.theta > 0):
            raise OptionError(f"The negative binomial's theta must be a positive number, not {self.theta!r}.")

    @property
    def alpha(self) -> float:
        return 1 / self.theta if self.theta else 0.0

    def variance(self, mu: Floats) -> Floats:
        return mu * (1 + self.alpha * mu)

    def variance_slope(self, mu: Floats) -> Floats:
        return 1 + 2 * self.alpha * mu

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        if not (alpha := self.alpha):
            return Poisson().deviance(y, mu)
        damping = 1 + alpha * mu
        change = alpha * (y - mu) / damping
        log_change = np.where(change > -0.5, np.log1p(change), np.log((1 + alpha * y) / damping))
        return 2 * (x_log(y, y / mu * damping / (1 + alpha * y)) - log_change / alpha)

    def saturated_loglik(self, y: Floats, dispersion: Floats | float) -> Floats:
        from scipy.special import gammaln

        tabled = is_whole(y) and y.max(initial=0) < len(y)
        counts = np.arange(y.max() + 2) if tabled else y
        result = x_log(counts, counts) - counts - gammaln(counts + 1)
        if alpha := self.alpha:
            theta = np.array([1 / alpha])
            result += stirling_error(counts + theta) - stirling_error(theta) - np.log1p(alpha * counts) / 2
        return result.take(np.rint(y).astype(np.intp)) if tabled else result

    def terms(self, link: Link, y: Floats, eta: Floats, curvature: Curvature) -> Terms:
        if type(link) is not Log:
            return super().terms(link, y, eta, curvature)
        floor = np.maximum(eta, -600)  # below it the mean underflows, and the deviance goes on as a line
        mu = np.exp(floor)
        damping = 1 + self.alpha * mu
        weight = mu / damping if curvature else None
        if weight is not None and curvature == "observed":
            weight *= (1 + self.alpha * y) / damping
        return Terms(self.deviance(y, mu) + 2 * y * (floor - eta), (y - mu) / damping, weight)


@dataclass(frozen=True, repr=False)
class Tweedie(Family):
    """Variance mu^power. A power between 1 and 2 suits amounts that are often exactly zero, such as claims."""

    power: float

    default_link = "log"

    def __post_init__(self) -> None:
        power = self.power
        if not (isinstance(power, Real) and (power == 0 or 1 <= power < np.inf)):
            raise OptionError(f"A Tweedie power must be 0, or at least 1; for claims try 1.5. It is {power!r}.")
        exact: dict[float, laws.Law] = {0: laws.Normal(), 1: laws.Counts(), 3: laws.InverseGaussianLaw()}
        vars(self).update(
            name=f"tweedie({power:g})",
            mean_range=(0.0 if power else -np.inf, np.inf),
            convex_links=("log",) * (1 <= power <= 2),
            support="positive" if power >= 2 else "zero or more",
            law=laws.CompoundPoisson(power) if 1 < power < 2 else exact.get(power, laws.GammaLaw()),
        )

    def allows(self, y: Floats) -> Mask:
        return y > 0 if self.power >= 2 else super().allows(y)

    def variance(self, mu: Floats) -> Floats:
        return mu**self.power

    def variance_slope(self, mu: Floats) -> Floats | float:
        return self.power and self.power * mu ** (self.power - 1)

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        if not self.power:
            return np.square(y - mu)
        ratio = y / mu
        log_ratio = np.log(np.where(y > 0, ratio, 1.0))

        def integral(exponent: float) -> Floats:
            """(ratio^exponent - 1) / exponent, which passes smoothly through the Poisson and gamma cases."""
            return np.expm1(exponent * log_ratio) / exponent if exponent else log_ratio

        shape = ratio * integral(1 - self.power) - integral(2 - self.power)
        if self.power < 2:
            shape = np.where(y > 0, shape, 1 / (2 - self.power))
        return 2 * mu ** (2 - self.power) * shape

    def terms(self, link: Link, y: Floats, eta: Floats, curvature: Curvature) -> Terms:
        if type(link) is not Log:
            return super().terms(link, y, eta, curvature)
        # Powers of the mean come straight from eta, since the variance underflows long before they do.
        own = np.exp((2 - self.power) * eta)
        pull = y * np.exp((1 - self.power) * np.where(y == 0, 0.0, eta))
        deviance = self.deviance(y, np.exp(eta))
        if self.power < 2:
            deviance = np.where(y == 0, 2 * own / (2 - self.power), deviance)
        if curvature == "observed":
            return Terms(deviance, pull - own, (2 - self.power) * own + (self.power - 1) * pull)
        return Terms(deviance, pull - own, own if curvature else None)
