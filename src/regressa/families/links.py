"""Link functions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats

_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


class Tails(NamedTuple):
    """A probability and its complement on the log scale, where neither underflows."""

    log_mean: Floats
    log_complement: Floats
    rise: Floats  # the derivative of log_mean in eta
    fall: Floats  # minus the derivative of log_complement


def derivative(function: Callable[[Floats], Floats], x: Floats, step: Floats) -> Floats:
    return (function(x + step) - function(x - step)) / (2 * step)


class Link(ABC):
    """eta = link(mu). A link of your own defines `name`, `link`, `inverse` and `slope`."""

    name: str = "custom"
    mean_range: tuple[float, float] = (-np.inf, np.inf)

    @abstractmethod
    def link(self, mu: Floats) -> Floats: ...

    @abstractmethod
    def inverse(self, eta: Floats) -> Floats: ...

    @abstractmethod
    def slope(self, eta: Floats, mu: Floats) -> Floats:
        """d mu / d eta, from whichever of the two is handier."""

    def bend(self, eta: Floats, mu: Floats) -> Floats | float:
        """The derivative of log |slope| in eta. It speeds the solver, and does not change the estimates."""
        step = 1e-6 * (abs(eta) + 1e-6)
        return derivative(lambda at: self.slope(at, self.inverse(at)), eta, step) / self.slope(eta, mu)

    def tails(self, eta: Floats) -> Tails:
        mu = self.inverse(eta)
        slope = self.slope(eta, mu)
        # A mean that rounds to 0 or 1 has not left the range; one beyond them has, and gives NaN.
        mean = np.where(mu == 0, np.finfo(float).tiny, mu)
        complement = np.where(mu == 1, np.finfo(float).epsneg, 1 - mu)
        return Tails(np.log(mean), np.log(complement), slope / mean, slope / complement)

    def __repr__(self) -> str:
        return f"<{self.name} link>"


class Identity(Link):
    name = "identity"

    def link(self, mu: Floats) -> Floats:
        return mu

    def inverse(self, eta: Floats) -> Floats:
        return eta

    def slope(self, eta: Floats, mu: Floats) -> Floats:
        return np.ones_like(eta)

    def bend(self, eta: Floats, mu: Floats) -> float:
        return 0.0


class Power(Link):
    """eta = mu ** exponent."""

    def __init__(self, name: str, exponent: float) -> None:
        self.name, self.exponent = name, exponent
        if exponent != -1:
            self.mean_range = (0.0, np.inf)

    def link(self, mu: Floats) -> Floats:
        return mu**self.exponent

    def inverse(self, eta: Floats) -> Floats:
        return 1 / np.sqrt(eta) if self.exponent == -2 else eta ** (1 / self.exponent)

    def slope(self, eta: Floats, mu: Floats) -> Floats:
        return mu / (self.exponent * eta)

    def bend(self, eta: Floats, mu: Floats) -> Floats:
        return (1 / self.exponent - 1) / eta


class Log(Link):
    name = "log"
    mean_range = (0.0, np.inf)

    def link(self, mu: Floats) -> Floats:
        return np.log(mu)

    def inverse(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def slope(self, eta: Floats, mu: Floats) -> Floats:
        return mu

    def bend(self, eta: Floats, mu: Floats) -> float:
        return 1.0

    def tails(self, eta: Floats) -> Tails:
        complement = -np.expm1(eta)
        return Tails(eta, np.log(complement), np.ones_like(eta), np.exp(eta) / complement)


class Logit(Link):
    name = "logit"
    mean_range = (0.0, 1.0)

    def link(self, mu: Floats) -> Floats:
        return np.log(mu / (1 - mu))

    def inverse(self, eta: Floats) -> Floats:
        return 1 / (1 + np.exp(-eta))

    def slope(self, eta: Floats, mu: Floats) -> Floats:
        return mu / (1 + np.exp(eta))

    def bend(self, eta: Floats, mu: Floats) -> Floats:
        return 1 - 2 * mu

    def tails(self, eta: Floats) -> Tails:
        log_mean = np.minimum(eta, 0.0)
        log_complement = log_mean - eta
        shared = np.log1p(np.exp(log_mean + log_complement))
        log_mean -= shared
        log_complement -= shared
        return Tails(log_mean, log_complement, np.exp(log_complement), np.exp(log_mean))


class Probit(Link):
    name = "probit"
    mean_range = (0.0, 1.0)

    def link(self, mu: Floats) -> Floats:
        from scipy.special import ndtri

        return ndtri(mu)

    def inverse(self, eta: Floats) -> Floats:
        from scipy.special import ndtr

        return ndtr(eta)

    def slope(self, eta: Floats, mu: Floats) -> Floats:
        return np.exp(-0.5 * eta * eta - _LOG_ROOT_TWO_PI)

    def bend(self, eta: Floats, mu: Floats) -> Floats:
        return -eta

    def tails(self, eta: Floats) -> Tails:
        from scipy.special import erfcx

        # The smaller tail is the density times Mills' ratio, so one special function serves both.
        log_density = -0.5 * eta * eta - _LOG_ROOT_TWO_PI
        mills = np.sqrt(np.pi / 2) * erfcx(abs(eta) * np.sqrt(0.5))
        log_small = log_density + np.log(mills)
        log_large = np.log1p(-np.exp(log_small))
        steep, flat, low = 1 / mills, np.exp(log_density - log_large), eta < 0
        return Tails(
            np.where(low, log_small, log_large),
            np.where(low, log_large, log_small),
            np.where(low, steep, flat),
            np.where(low, flat, steep),
        )


class Cloglog(Link):
    name = "cloglog"
    mean_range = (0.0, 1.0)

    def link(self, mu: Floats) -> Floats:
        return np.log(-np.log1p(-mu))

    def inverse(self, eta: Floats) -> Floats:
        return -np.expm1(-np.exp(eta))

    def slope(self, eta: Floats, mu: Floats) -> Floats:
        return np.exp(eta - np.exp(eta))

    def bend(self, eta: Floats, mu: Floats) -> Floats:
        return 1 - np.exp(np.minimum(eta, 300))

    def tails(self, eta: Floats) -> Tails:
        bounded = np.clip(eta, -300, 300)  # beyond these, log(mu) is eta or 0 to the last digit
        hazard = np.exp(bounded)
        log_mean = np.log(-np.expm1(-hazard))
        return Tails(log_mean + np.minimum(eta - bounded, 0), -hazard, np.exp(bounded - hazard - log_mean), hazard)


class Cauchit(Link):
    name = "cauchit"
    mean_range = (0.0, 1.0)

    def link(self, mu: Floats) -> Floats:
        return np.where(mu < 0.5, -1 / np.tan(np.pi * mu), 1 / np.tan(np.pi * (1 - mu)))

    def inverse(self, eta: Floats) -> Floats:
        return np.arctan2(1, -eta) / np.pi

    def slope(self, eta: Floats, mu: Floats) -> Floats:
        return 1 / (np.pi * (1 + eta * eta))

    def bend(self, eta: Floats, mu: Floats) -> Floats:
        return -2 * eta / (1 + eta * eta)

    def tails(self, eta: Floats) -> Tails:
        mean, complement = self.inverse(eta), self.inverse(-eta)
        slope = self.slope(eta, mean)
        return Tails(np.log(mean), np.log(complement), slope / mean, slope / complement)


LINKS: dict[str, Link] = {
    link.name: link
    for link in (
        Identity(),
        Log(),
        Logit(),
        Probit(),
        Cloglog(),
        Cauchit(),
        Power("inverse", -1),
        Power("inverse_squared", -2),
        Power("sqrt", 0.5),
    )
}
