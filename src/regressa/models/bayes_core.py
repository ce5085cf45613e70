"""A Bayesian fit's estimates, tables and summary."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, ClassVar

import numpy as np

from regressa.arrays import Floats
from regressa.bayesian.methods import BayesPlan
from regressa.bayesian.observations import Sampling
from regressa.bayesian.posterior import GlmPosterior
from regressa.bayesian.predictive import Predictive
from regressa.bayesian.priors import SIGMA, THETA, Prior, SpreadPrior
from regressa.data.output import Frame
from regressa.design.tiles import Tile, Tiles
from regressa.display.summary import Grid, Summary, aligned_figures, figure
from regressa.errors import listing
from regressa.families.base import Family
from regressa.families.links import Link
from regressa.inference.distributions import cutoff, tail_of
from regressa.linalg.gram import Inverse
from regressa.models.coefficient_fit import Cluster, Vcov
from regressa.models.coefficients import Coefficients, chosen_places, interval_columns
from regressa.models.own_errors import OwnErrorsFit
from regressa.models.response import check_response
from regressa.models.storage import saveable
from regressa.threads import computing

_SHOWN_ROWS = 500
_METHODS = {"exact": "exact (conjugate)", "variational": "variational, with a full covariance"}

for _part in (BayesPlan, Sampling, GlmPosterior, Prior, SpreadPrior):
    saveable(_part)


@dataclass(frozen=True, eq=False, repr=False)
class BayesCore(OwnErrorsFit):
    _sampling: Sampling
    _prior: Prior
    _posterior: GlmPosterior
    _plan: BayesPlan
    _learnt: str  # evidence or ard, if the prior's precisions come from the data
    _updates: int

    _why_own: ClassVar[str] = "A Bayesian fit's errors are those of its posterior."

    @cached_property
    def family(self) -> Family:
        """An estimated theta is at its posterior median."""
        if self._sampling.spread_name != THETA:
            return self._sampling.family
        return self._sampling.at(float(np.median(self._predictive.draws[:, -1])))[0]

    @property
    def link(self) -> Link:
        return self._sampling.link

    @property
    def prior(self) -> Prior:
        return self._prior

    @property
    def method(self) -> str:
        """The one that gave this posterior."""
        return self._posterior.method

    @cached_property
    def coef(self) -> Coefficients:
        """The posterior means."""
        return Coefficients(self._names, self._design.to_natural(self._posterior.mean[: self._design.size]))

    @cached_property
    def se(self) -> Coefficients:
        """The posterior standard deviations."""
        size = self._design.size
        return Coefficients(
            self._names, self._design.natural_errors(Inverse(np.zeros(size), self._posterior.root[:size]))
        )

    @cached_property
    def mode(self) -> Coefficients:
        """The coefficients of highest posterior density."""
        return Coefficients(self._names, self._design.to_natural(self._posterior.mode))

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood: exact, or estimated by importance or bridge sampling."""
        return self._posterior.log_evidence

    @property
    def diagnostics(self) -> dict[str, float]:
        """MCMC's worst `rhat`, least `ess` and `ess_tail`, and `divergences`; otherwise any `pareto_k` and `ess`."""
        return dict(self._posterior.diagnostics)

    @property
    def converged(self) -> bool:
        """Always true: a fit that does not converge is an error."""
        return True

    @property
    def dispersion(self) -> float:
        """Its posterior mean, or one where the family fixes it."""
        if variance := self._posterior.variance:
            return variance[1] / (variance[0] - 1)
        return float(np.mean(self._spreads**2)) if self._sampling.spread_name == SIGMA else 1.0

    @property
    def sigma(self) -> float:
        """The posterior mean of the dispersion's root: in a linear model, of the errors' standard deviation."""
        if self._sampling.spread_name != SIGMA:
            raise AttributeError(f"A fit of the {self.family.name} family has no sigma.")
        if variance := self._posterior.variance:
            return math.sqrt(variance[1]) * math.exp(math.lgamma(variance[0] - 0.5) - math.lgamma(variance[0]))
        return float(self._spreads.mean())

    @property
    def theta(self) -> float:
        """The negative binomial's. It is the posterior median, since the mean is infinite under the default prior."""
        if (theta := getattr(self.family, "theta", None)) is None:
            raise AttributeError(f"A fit of the {self.family.name} family has no theta.")
        return float(theta)

    def _vcov(self) -> Floats:
        """The posterior covariance of the coefficients, in their order."""
        root = self._design.to_natural(self._posterior.root[: self._design.size])
        return root @ root.T

    def _tidy(self, level: float) -> dict[str, Any]:
        """Posterior means and standard deviations, and equal-tailed credible intervals."""
        low, high = np.array(self._ends(level))
        columns = {"term": list(self._names), "estimate": np.asarray(self.coef), "std_error": np.asarray(self.se)}
        return columns | {"conf_low": low, "conf_high": high}

    @computing
    def confint(self, terms: str | Sequence[str] | None = None, *, level: float = 0.95) -> Frame:
        """Equal-tailed credible intervals for the named coefficients, or all."""
        chosen, (low, high) = chosen_places(terms, self._names), self._ends(level)
        columns = {"estimate": self.coef, "conf_low": low, "conf_high": high}
        return self._table(interval_columns(self._names, chosen, columns))

    @computing
    def summary(self, *, vcov: Vcov | None = None, cluster: Cluster = None) -> Summary:
        self._require_own(vcov, cluster)
        numbers = (aligned_figures(each) for each in (np.asarray(self.coef), np.asarray(self.se), *self._ends(0.95)))
        priors = dict(zip(self._prior.names, self._prior.texts(), strict=True))
        rows = list(zip(self._names, *numbers, (priors.get(name, "new level") for name in self._names), strict=True))
        footer = f"The other {len(rows) - _SHOWN_ROWS:,} are in tidy(), or --json." * (len(rows) > _SHOWN_ROWS)
        grid = Grid(("", "Mean", "Std. Dev.", "2.5%", "97.5%", "Prior"), rows[:_SHOWN_ROWS], "lrrrrl", footer)
        title = f"Bayesian generalized linear model: {self.family.name} family, {self.link.name} link"
        return Summary(title, self._call(), grid, self._facts(), self._notes())

    @property
    def _names(self) -> tuple[str, ...]:
        return self._design.layout.names

    @cached_property
    def _predictive(self) -> Predictive:
        return Predictive(self._posterior, self._sampling, self._plan.seed)

    @cached_property
    def _spreads(self) -> Floats:
        """Draws of sigma or theta."""
        return self._natural(self._predictive.draws)[:, -1]

    def _natural(self, points: Floats) -> Floats:
        size, power = self._design.size, -2 if self._sampling.spread_name == THETA else 1
        return np.hstack([self._design.to_natural(points[:, :size].T).T, np.exp(power * points[:, size:])])

    @property
    def _parameter_names(self) -> list[str]:
        return [*self._names, *filter(None, [self._sampling.spread_name])]

    def _ends(self, level: float) -> Floats:
        tail, posterior = tail_of(level), self._posterior
        if posterior.chains is not None:
            draws = self._natural(posterior.chains.reshape(-1, len(posterior.mean)))[:, : self._design.size]
            return np.asarray(np.quantile(draws, [tail, 1 - tail], axis=0))
        reach = cutoff(level, posterior.df) * np.sqrt(1 - 2 / posterior.df)
        return np.asarray(self.coef) + np.outer([-reach, reach], np.asarray(self.se))

    def _mean(self, tile: Tile) -> Floats:
        return self._predictive.mean(tile)

    def _band(self, tile: Tile) -> Floats:
        return self._predictive.interval(tile, 0.025, cutoff(0.95, self._posterior.df), False, None)[2:]

    def _check_response(self, tiles: Tiles) -> None:
        check_response(tiles, self.family)

    def _statistics(self) -> dict[str, Any]:
        own = {name[1:-1]: getattr(self, name[1:-1]) for name in filter(None, [self._sampling.spread_name])}
        return {"method": self.method, "log_evidence": self.log_evidence} | own | self.diagnostics | {"nobs": self.nobs}

    def _facts(self) -> list[tuple[str, str]]:
        found, chains, facts = self.diagnostics, self._posterior.chains, []
        if spread := self._prior.spread:
            name = self._prior.spread_name
            low, high = (figure(end, 4) for end in np.quantile(self._spreads, [0.025, 0.975]))
            facts.append((name[1:-1].capitalize(), f"{figure(getattr(self, name[1:-1]), 4)} ({low} to {high})"))
            facts.append(("Its prior", spread.text(name)))
        if self.method == "mcmc" and chains is not None:
            facts.append(("Method", f"MCMC (NUTS), {len(chains)} chains of {chains.shape[1]:,} draws"))
            facts.append(("R-hat", f"at most {found['rhat']:.3f}"))
            facts.append(
                ("Effective draws", f"at least {found['ess']:,.0f}, and {found['ess_tail']:,.0f} in the tails")
            )
            facts.append(("Divergences", f"{found['divergences']:.0f}"))
        else:
            corrected = "Laplace" + ", corrected by importance sampling" * bool(found.get("reliable"))
            facts.append(("Method", _METHODS.get(self.method, corrected)))
            if found:
                even = "; the weights are even, so k is harmless" * bool(found["reliable"] and found["pareto_k"] >= 0.7)
                facts.append(("Pareto k", f"{found['pareto_k']:.2f}, with {found['ess']:,.0f} effective draws{even}"))
        return [*facts, ("Log evidence", figure(self.log_evidence, 7)), ("Observations", str(self.nobs))]

    def _notes(self) -> list[str]:
        response, notes = self._design.response, [*self._prior.remarks(), *self._row_notes()]
        if response and response.factor:
            notes.insert(0, f"Success is {response.label} = '{response.levels[1]}', against '{response.levels[0]}'.")
        if self._learnt:
            which = "Each slope's own" if self._learnt == "ard" else "The standardised slopes' common"
            notes.append(f"{which} prior precision maximises the evidence, and is then taken as known.")
        if removed := listing(compress(self._prior.names, self._prior.scale == 0)):
            notes.append(f"Removed as irrelevant: {removed}.")
        if self._updates:
            notes.append("The prior is that of the first rows. For each later batch, it was the posterior so far.")
        if not self.diagnostics.get("reliable", True):
            notes.append('Importance sampling shows that this normal law is far from the posterior. Use method="mcmc".')
        return notes

    def _verify(self) -> None:
        posterior, size = self._posterior, self._design.size
        count = size + bool(self._sampling.spread_name and not posterior.variance)
        last = count if posterior.chains is None else posterior.chains.shape[2]
        if (posterior.mean.shape, posterior.mode.shape, len(posterior.root), last) != ((count,), (size,), count, count):
            raise ValueError("the posterior does not fit the terms")
        super()._verify()
