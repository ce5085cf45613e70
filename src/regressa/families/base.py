"""What a family is, and the derivatives that follow from any family and link."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from regressa.arrays import Floats, Mask
from regressa.families.laws import Law
from regressa.families.links import Link, derivative

Curvature: TypeAlias = Literal["observed", "expected"] | None


class Terms(NamedTuple):
    """What each row adds at weight one."""

    deviance: Floats
    score: Floats  # minus half the deviance's derivative in eta
    curvature: Floats | None  # half its second derivative, as observed or as expected


class Observations(Protocol):
    """A run of responses. `weights` is the product of the three kinds; None stands for all ones."""

    @property
    def y(self) -> Floats: ...

    trials: Floats | None
    prior: Floats | None
    frequency: Floats | None
    weights: Floats | None


class Family(ABC):
    """A response distribution. A family of your own defines `name`, `variance` and `deviance`, and may set the rest."""

    name: str = "custom"
    default_link: str | Link = "identity"
    canonical_link: str | None = None
    convex_links: tuple[str, ...] = ()  # others with which the deviance has one minimum, so one start is enough
    mean_range: tuple[float, float] = (-np.inf, np.inf)
    fixed_dispersion: bool = False
    support: str = "in the family's range"
    law: Law | None = None  # without one, a normal, gamma or binomial law stands in, to suit the range

    @abstractmethod
    def variance(self, mu: Floats) -> Floats: ...

    @abstractmethod
    def deviance(self, y: Floats, mu: Floats) -> Floats:
        """The deviance of each row at weight one."""

    def allows(self, y: Floats) -> Mask:
        return (y >= self.mean_range[0]) & (y <= self.mean_range[1])

    def variance_slope(self, mu: Floats) -> Floats | float:
        return derivative(self.variance, mu, 1e-6 * abs(mu) + 1e-100)

    def saturated_loglik(self, y: Floats, dispersion: Floats | float) -> Floats | float:
        """The log density of y where its mean is y. Without it, the fit has no log-likelihood or AIC."""
        return np.nan

    def loglik_excess(
        self, rows: Observations, dispersion: Floats | float, link: Link, eta: Callable[[], Floats]
    ) -> Floats | float:
        """Each row's log-likelihood, plus its deviance over twice the dispersion, both at its weight."""
        return weighted(self.saturated_loglik(rows.y, dispersion), rows.weights)

    def loglik_dispersion(self, deviance: Any, rows: Any, weight: Any) -> Any:
        """The dispersion at which R evaluates the likelihood."""
        return 1.0 if self.fixed_dispersion else deviance / weight

    def terms(self, link: Link, y: Floats, eta: Floats, curvature: Curvature) -> Terms:
        mu = link.inverse(eta)
        slope, variance, residual = link.slope(eta, mu), self.variance(mu), y - mu
        ratio = slope / variance
        score = residual * ratio
        weight = slope * ratio if curvature else None
        if weight is not None and curvature == "observed" and link.name != self.canonical_link:
            weight -= score * (link.bend(eta, mu) - ratio * self.variance_slope(mu))
        return Terms(self.deviance(y, mu), score, weight)

    def __repr__(self) -> str:
        return f"<{self.name} family>"


def weighted(values: Floats | float, weights: Floats | None) -> Floats | float:
    return values if weights is None else values * weights


def eta_range(family: Family, link: Link) -> tuple[float, float]:
    """The open interval of linear predictors that give a mean in the family's range."""
    ends = link.link(np.array(mean_range(family, link), float)).tolist()
    return (min(ends), max(ends)) if ends[0] < ends[1] or ends[0] > ends[1] else (-np.inf, np.inf)


def mean_range(family: Family, link: Link) -> tuple[float, float]:
    return max(family.mean_range[0], link.mean_range[0]), min(family.mean_range[1], link.mean_range[1])
