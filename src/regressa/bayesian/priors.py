"""A model's whole prior: the default, what the user sets by term, and its form for computing."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.bayesian.laws import EVERY_SLOPE, Exponential, InverseGamma, Law, Normal, StudentT
from regressa.bayesian.squares import Squares
from regressa.design.design import Design
from regressa.display.summary import Grid
from regressa.errors import OptionError, suggestion
from regressa.families.discrete import Binomial, Poisson
from regressa.families.links import Identity
from regressa.solvers.likelihood import Likelihood
from regressa.solvers.start import Outline, has_units

SIGMA, THETA = "(sigma)", "(theta)"
_WIDTH = 2.5


class SpreadPrior(NamedTuple):
    """A gamma law for sigma to some power. For the negative binomial, sigma stands for theta ** -0.5."""

    shape: float
    rate: float
    power: float

    def log_density(self, log_sigma: Floats) -> tuple[Floats, Floats]:
        """Of log(sigma), and its slope."""
        logs = self.power * log_sigma + math.log(self.rate)
        constant = math.log(abs(self.power)) - math.lgamma(self.shape)
        return self.shape * logs - np.exp(logs) + constant, self.power * (self.shape - np.exp(logs))

    def text(self, name: str) -> str:
        if self.power == (2 if name == THETA else -2):
            return f"{'theta' if name == THETA else 'sigma^2'} ~ {InverseGamma(self.shape, self.rate)}"
        subject = name[1:-1] if name == SIGMA or self.power < 0 else "1/sqrt(theta)"
        return f"{subject} ~ {Exponential(self.rate)}"


@dataclass(frozen=True, eq=False)
class Standard:
    """The working coefficients, then any log(sigma), as origin + basis u. The entries of u are independent.

    Each is standard normal or Student-t, except that with `spread` the last is log(sigma) itself. Log(sigma) depends on
    the last entry alone. A column that is held at zero, and a posterior that becomes a prior, need no special case.
    """

    origin: Floats
    basis: Floats
    df: Floats  # of the entries that `spread` does not cover
    spread: SpreadPrior | None

    def __post_init__(self) -> None:
        heavy = np.flatnonzero(self.df < np.inf)
        logs = [math.lgamma(df / 2 + 0.5) - math.lgamma(df / 2) - math.log(df / 2) / 2 for df in self.df[heavy]]
        vars(self).update(_heavy=len(heavy), _constant=sum(logs) - len(self.df) * math.log(2 * math.pi) / 2)

    def parameters(self, u: Floats) -> Floats:
        return self.origin + u.dot(self.basis.T)

    def pull(self, u: Floats) -> Floats:
        """Minus the log density's slope, over u."""
        return 1 + (1 - u * u) / (self.df + u * u)

    def log_density(self, u: Floats) -> tuple[Floats, Floats]:
        """At each row of u, and its gradient."""
        own, gradient = u[:, : len(self.df)], -u
        squares = own * own
        if vars(self)["_heavy"]:
            squares = np.where(self.df < np.inf, (self.df + 1) * np.log1p(squares / self.df), squares)
            gradient[:, : len(self.df)] *= self.pull(own)
        value = vars(self)["_constant"] - squares.sum(axis=1) / 2
        if self.spread:
            more, gradient[:, -1] = self.spread.log_density(u[:, -1])
            value += more
        return value, gradient


@dataclass(frozen=True, eq=False, repr=False)
class Prior:
    """The prior of a fit. As the `prior` of another fit with the same coefficients, it is used unchanged."""

    names: tuple[str, ...]
    location: Floats
    scale: Floats  # zero for a coefficient that is held at its location
    df: Floats
    means: Floats | None  # of the columns, if the intercept's prior is of the linear predictor there
    spread: SpreadPrior | None
    spread_name: str
    unit: float  # a large change in the linear predictor
    reference: float | None = None  # in a conjugate prior, the sigma at which the scales are as stated

    def standard(self, design: Design) -> Standard:
        size = design.size
        basis = np.diag(1 / design.column_scale)
        if design.recipe.intercept:
            basis[0, 1:] = (design.column_shift / design.column_scale - (0 if self.means is None else self.means))[1:]
        whole = np.eye(size + bool(self.spread))
        whole[:size, :size] = basis * self.scale
        return Standard(np.append(basis @ self.location, [0.0] * bool(self.spread)), whole, self.df, self.spread)

    def texts(self) -> list[str]:
        return [
            f"held at {at:g}" if not scale else str(Normal(at, scale) if df == np.inf else StudentT(df, at, scale))
            for at, scale, df in zip(self.location.tolist(), self.scale.tolist(), self.df.tolist(), strict=True)
        ]

    def remarks(self) -> list[str]:
        remarks = ["The intercept's prior is for centred predictors."] * (self.means is not None and len(self.df) > 1)
        if self.reference:
            remarks.append(
                f"The prior is conjugate: its scales are as shown where sigma is {self.reference:.4g}, and "
                "proportional to sigma."
            )
        return remarks

    def __repr__(self) -> str:
        grid = Grid(("term", "prior"), list(zip(self.names, self.texts(), strict=True)), "ll").text()
        return "\n".join([grid, *([self.spread.text(self.spread_name)] if self.spread else []), *self.remarks()])


def default_prior(likelihood: Likelihood, whole: Outline, sums: Squares, spread_name: str) -> Prior:
    """rstanarm's. Where that would depend on the response's units, they are taken from the data."""
    design, link = likelihood.tiles.design, likelihood.link
    intercept, deviation = design.recipe.intercept, sums.deviation or abs(sums.mean) or 1.0
    level, unit = sums.mean if likelihood.linear else whole.eta - whole.offset[1], 1.0
    if has_units(link):
        unit = deviation if type(link) is Identity else max(abs(whole.eta), deviation / abs(whole.slope))
    elif type(likelihood.family) in (Binomial, Poisson) and not design.recipe.offsets:
        level = 0.0
    if not intercept:  # the columns must then carry the response's level too
        unit = math.hypot(unit, level)
    means = (sums.means + design.column_shift) / design.column_scale
    deviations = np.where(sums.deviations > 0, sums.deviations / design.column_scale, abs(means))
    location, scale = np.zeros(design.size), _WIDTH * unit / np.where(deviations > 0, deviations, 1.0)
    if intercept:
        location[0], scale[0] = level, _WIDTH * unit
    rate = 1.0 if spread_name == THETA else math.sqrt(whole.variance / sums.precision) / deviation
    spread, df = SpreadPrior(1.0, rate, 1.0) if spread_name else None, np.full(design.size, np.inf)
    return Prior(design.layout.names, location, scale, df, means if intercept else None, spread, spread_name, unit)


def with_laws(prior: Prior, laws: Mapping[str, Law], design: Design) -> Prior:
    """A coefficient's own law comes before its term's, and that before the one for every slope."""
    names, labels, term_of = prior.names, design.recipe.term_labels, design.layout.term_of
    location, scale, df = prior.location.copy(), prior.scale.copy(), prior.df.copy()
    places = {EVERY_SLOPE: term_of >= 0} | {label: term_of == k for k, label in enumerate(labels)}
    known = {"".join(name.split()): name for name in (*places, *names, *filter(None, [prior.spread_name]))}
    chosen = {}
    for given, law in laws.items():
        plain = "".join(given.split())
        if (name := given if given in names else known.get(plain) or known.get(f"({plain})")) is None:
            raise OptionError(
                f"The prior names '{given}', which is not in the model. {suggestion(given, known.values(), 'terms')}"
            )
        chosen[name] = law
    for name in sorted(chosen, key=lambda name: (name != EVERY_SLOPE, name in names)):
        law = chosen[name]
        if name == prior.spread_name:
            prior = replace(prior, spread=_spread_of(law, name))
        elif isinstance(law, Normal | StudentT):
            at = names.index(name) if name in names else places[name]
            location[at], scale[at], df[at] = law.location, law.scale, getattr(law, "df", np.inf)
            if design.recipe.intercept and name == names[0]:
                prior = replace(prior, means=None)
        else:
            raise OptionError(f"A coefficient's prior is normal or student_t, but that of '{name}' is {law}.")
    return replace(prior, location=location, scale=scale, df=np.where(df < 1e8, df, np.inf))


def _spread_of(law: Law, name: str) -> SpreadPrior:
    if isinstance(law, Exponential):
        return SpreadPrior(1.0, float(law.rate), -2.0 if name == THETA else 1.0)
    if isinstance(law, InverseGamma):
        return SpreadPrior(float(law.shape), float(law.scale), 2.0 if name == THETA else -2.0)
    raise OptionError(f"The prior of {name} is exponential or inverse_gamma, not {law}.")
