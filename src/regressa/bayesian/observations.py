"""A family as a full distribution: its log density at any dispersion or theta, and random responses."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.bayesian.priors import SIGMA, THETA
from regressa.design.tiles import Tile
from regressa.errors import OptionError
from regressa.families import laws
from regressa.families.base import Family, eta_range
from regressa.families.catalogue import FAMILIES
from regressa.families.discrete import Binomial, Poisson
from regressa.families.links import Link, Log, Power
from regressa.families.overdispersed import NegativeBinomial, Tweedie
from regressa.families.special import log_any_factorial, stirling_error, x_log

_AS_TWEEDIE: dict[float, str] = {0: "gaussian", 2: "gamma", 3: "inverse_gaussian"}


class Observed(NamedTuple):
    y: Floats
    size: Floats  # the trials, exposure or precision of one observation
    weights: Floats | None  # that, times the frequency

    @staticmethod
    def of(tile: Tile) -> "Observed":
        return Observed(tile.y, tile.precision, tile.weights)

    def part(self, rows: slice | Integers) -> "Observed":
        return Observed(self.y[rows], self.size[rows], None if self.weights is None else self.weights[rows])


def require_likelihood(family: Family) -> None:
    if isinstance(family, Tweedie):
        known = 1 < family.power < 2 or family.power in _AS_TWEEDIE
    else:
        quasi = isinstance(family, Binomial | Poisson) and not family.fixed_dispersion
        known = not quasi and (isinstance(family, Binomial) or type(family).saturated_loglik != Family.saturated_loglik)
    if not known:
        raise OptionError(
            f"bayes needs a likelihood, and the {family.name} family has none here. Use binomial, poisson, "
            "negative_binomial or a Tweedie power between 1 and 2; a family of your own needs saturated_loglik."
        )


@dataclass(frozen=True, eq=False)
class Sampling:
    """Arrays have a row for each draw. `log_sigma` is one column, or none if the family has no such parameter."""

    family: Family
    link: Link

    @cached_property
    def spread_name(self) -> str:
        if isinstance(self.family, NegativeBinomial) and self.family.theta is None:
            return THETA
        return "" if self.family.fixed_dispersion else SIGMA

    @cached_property
    def bounds(self) -> tuple[float, float]:
        return eta_range(self.family, self.link)

    def at(self, log_sigma: float) -> tuple[Family, float]:
        """The family and its dispersion."""
        variance = float(np.exp(2 * log_sigma))
        if self.spread_name == THETA:
            return NegativeBinomial(1 / variance), 1.0
        return self.family, variance if self.spread_name else 1.0

    def mean(self, eta: Floats) -> Floats:
        """NaN outside the domain."""
        low, high = self.bounds
        mean = self.link.inverse(eta)
        return mean if (low, high) == (-np.inf, np.inf) else np.where((eta > low) & (eta < high), mean, np.nan)

    def varying(self, y: Floats, eta: Floats, log_sigma: Floats) -> tuple[Floats, Floats, Floats | None]:
        """The log density's part that depends on eta, at weight one, and its slopes in eta and log(sigma)."""
        tilt = None
        if self.spread_name == THETA:
            alpha, mu, logged = np.exp(2 * log_sigma), self.link.inverse(eta), type(self.link) is Log
            damping = np.log1p(alpha * mu) * (y + 1 / alpha)
            value = (y * eta if logged else x_log(y, mu)) - damping
            score = (y - mu) / (1 + alpha * mu)
            tilt = 2 * (damping / (1 + alpha * y) + score - y)
            score = score if logged else score * self.link.slope(eta, mu) / mu
        else:
            terms = self.family.terms(self.link, y if len(eta) == 1 else np.tile(y, len(eta)), eta.ravel(), None)
            value, score = terms.deviance.reshape(eta.shape) * -0.5, terms.score.reshape(eta.shape)
            if self.spread_name:
                precision = np.exp(-2 * log_sigma)
                value, score = value * precision, score * precision
                tilt = -2 * value
        if self.bounds != (-np.inf, np.inf):
            value = np.where((eta > self.bounds[0]) & (eta < self.bounds[1]), value, -np.inf)
        return value, score, tilt

    def constant(self, rows: Observed, log_sigma: Floats) -> Floats:
        """The rest of one observation's log density."""
        family, (y, size, _) = self.family, rows
        if self.spread_name == THETA:
            theta = np.exp(-2 * log_sigma)
            rising = (y + theta - 0.5) * np.log1p(y / theta) - y + stirling_error(y + theta) - stirling_error(theta)
            return size * (rising - log_any_factorial(y))
        if isinstance(family, Binomial):
            won, lost = y * size, (1 - y) * size
            ways = log_any_factorial(size) - log_any_factorial(won) - log_any_factorial(lost)
            return (ways + x_log(won, y) + x_log(lost, 1 - y))[None]
        if isinstance(family, Poisson):
            return (x_log(y * size, y * size) - y * size - log_any_factorial(y * size))[None]
        if not self.spread_name:
            return (size * family.saturated_loglik(y, 1.0))[None]
        dispersion = np.exp(2 * log_sigma) / size
        if isinstance(family, Tweedie):
            if family.power not in _AS_TWEEDIE:
                return _tweedie_saturated(y, dispersion, family.power)
            family = FAMILIES[_AS_TWEEDIE[family.power]]
        return np.broadcast_to(family.saturated_loglik(y, dispersion), dispersion.shape)

    def variance(self, mu: Floats, size: Floats, log_sigma: Floats) -> Floats:
        if self.spread_name == THETA:
            return mu * (1 + np.exp(2 * log_sigma) * mu) / size
        return self.family.variance(mu) / size * (np.exp(2 * log_sigma) if self.spread_name else 1.0)

    @property
    def law(self) -> laws.Law:
        if self.family.law is None:
            raise OptionError(f"New responses need the family's law, and {self.family.name} sets none. Set its `law`.")
        return self.family.law

    def simulate(self, mu: Floats, size: Floats, log_sigma: Floats, random: np.random.Generator) -> Floats:
        law, variance = self.law, self.variance(mu, size, log_sigma)
        usable = (variance > 0) & (variance < np.inf)
        mean, variance = np.where(usable, mu, 0.5), np.where(usable, variance, 1.0)
        if isinstance(law, laws.Shares):
            trials = np.maximum(np.rint(np.nan_to_num(size)), 1).astype(np.int64)
            drawn = random.binomial(trials, mean) / trials
        elif isinstance(law, laws.Counts):
            excess = np.maximum(variance * size / mean - 1, 1e-12)
            rate = np.nan_to_num(random.gamma(mean * size / excess, excess))
            drawn = np.where(rate < 1e15, random.poisson(np.minimum(rate, 1e15)), rate) / size
        elif isinstance(law, laws.CompoundPoisson):
            count = random.poisson(np.minimum(mean**2 / (variance * (2 - law.power)), 1e15))
            drawn = random.gamma(count * (2 - law.power) / (law.power - 1), variance * (law.power - 1) / mean)
        elif isinstance(law, laws.GammaLaw):
            drawn = random.gamma(mean**2 / variance, variance / mean)
        elif isinstance(law, laws.InverseGaussianLaw):
            drawn = random.wald(mean, mean**3 / variance)
        else:
            drawn = random.normal(mean, np.sqrt(variance))
        return np.where(usable, drawn, np.where(size > 0, mu, np.nan))

    @property
    def has_pole(self) -> bool:
        return type(self.link) is Power and self.link.exponent < 0


def _tweedie_saturated(y: Floats, dispersion: Floats, power: float) -> Floats:
    """Dunn and Smyth's series over the Poisson count, around its largest term, in steps that suit its width."""
    from scipy.special import gammaln

    result, some = np.zeros(dispersion.shape), y > 0
    shape, rate = (2 - power) / (power - 1), y[some] ** (2 - power) / (dispersion[:, some] * (2 - power))
    stride = np.maximum(np.floor(np.sqrt(rate * (power - 1)) / 1.5), 1)
    first, total = np.maximum(np.rint(rate) - 20 * stride, 1), np.full(rate.shape, -np.inf)
    slope = np.log(rate) + shape * np.log(rate * shape)
    for step in range(45):
        count = first + step * stride
        total = np.logaddexp(total, count * slope - gammaln(count + 1) - gammaln(count * shape))
    series = total + np.log(stride) - rate * (1 + shape)
    # For a huge count the series cancels, and the saddlepoint is exact to rounding.
    result[:, some] = np.where(rate < 1e7, series, np.log(rate * (2 - power) / (2 * np.pi)) / 2) - np.log(y[some])
    return result
