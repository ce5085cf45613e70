"""What the fits of a mixture of regressions and of a hidden Markov model share."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from regressa.arrays import Floats
from regressa.data.output import Frame, unique_names
from regressa.data.source import Data
from regressa.design.recipe import PerRow
from regressa.design.tiles import Tile, Tiles
from regressa.display.summary import Grid, Summary, coefficient_grid, figure
from regressa.errors import listing
from regressa.families.base import Family
from regressa.families.links import LINKS
from regressa.inference.distributions import tail_of, two_sided, wald_columns
from regressa.latent.counts import count_quantile
from regressa.latent.observed import Observed
from regressa.latent.regressions import Lines, Regressions
from regressa.linalg.gram import Inverse
from regressa.models.coefficients import Coefficients
from regressa.models.hidden_classes import bic_columns, membership_columns
from regressa.models.intervals import interval_table, require_interval, weights_of
from regressa.models.own_errors import OwnErrorsFit
from regressa.models.regimes import Regimes
from regressa.models.response import check_response
from regressa.models.training import Unseen, require_choice, require_count
from regressa.neural.mixtures import Mixture


@dataclass(frozen=True, eq=False, repr=False)
class RegimeFit(OwnErrorsFit):
    """Components are numbered from 1, in rising order of their mean linear predictor over the training rows."""

    family: Family
    _regimes: Regimes
    _shares: Floats
    null_deviance: float = field(default=np.nan, kw_only=True)  # `deviance`, of one component with only an intercept

    _noun: ClassVar[str]
    _why_own: ClassVar[str] = "A fit with hidden classes has only the errors of its observed information."

    @abstractmethod
    def _chances(self, tile: Tile) -> Floats:
        """By component and row, without a look at the row's response."""

    @cached_property
    def coef(self) -> Coefficients:
        """Named as 1:x. NaN where a column is aliased, or the component has no rows that tell of it."""
        return Coefficients(self._names, self._design.to_natural(self._regimes.working.ravel()) + self._marks)

    @cached_property
    def se(self) -> Coefficients:
        """From the observed information of the whole model, so they allow for not knowing the memberships."""
        errors = self._design.natural_errors(Inverse(np.zeros(len(self._root)), self._root))
        return Coefficients(self._names, errors + self._regimes.vague.ravel())

    @property
    def sigmas(self) -> Floats:
        """Each component's residual standard deviation, by maximum likelihood; NaN unless the family is Gaussian."""
        return self._regimes.sigmas * (1.0 if self._gaussian else np.nan)

    @property
    def shares(self) -> Floats:
        """Of the rows, that each component has."""
        return self._shares.copy()

    @property
    def loglik(self) -> float:
        return float(self._regimes.history[-1])

    @property
    def aic(self) -> float:
        return 2 * self._regimes.free - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.nobs) * self._regimes.free - 2 * self.loglik

    @property
    def deviance(self) -> float:
        """Minus twice the log-likelihood, since a mixture has no saturated model."""
        return -2 * self.loglik

    @property
    def df_residual(self) -> int:
        return self.nobs - self._regimes.free

    @property
    def dispersion(self) -> float:
        """One where the family fixes it, else the components' variances, averaged by their shares."""
        return float(self._shares @ self._regimes.sigmas**2) if self._gaussian else 1.0

    @property
    def converged(self) -> bool:
        return self._regimes.converged

    @property
    def history(self) -> Floats:
        """The log-likelihood after each step of the last run."""
        return self._regimes.history.copy()

    @property
    def bics(self) -> Frame:
        """The `bic` of each number that was tried, NaN where every start collapsed."""
        return self._table(bic_columns(self._noun, self._regimes.bics, len(self._shares), self.bic))

    def _vcov(self) -> Floats:
        root = self._design.to_natural(self._root) + self._regimes.vague.reshape(-1, 1)
        return root @ root.T

    def _tidy(self, level: float) -> dict[str, Any]:
        columns, names = wald_columns(np.asarray(self.coef), np.asarray(self.se), np.inf, level), self._terms
        numbers = np.arange(1, len(self._shares) + 1)
        return {self._noun: numbers.repeat(len(names)), "term": names * len(numbers)} | columns

    def _predicted(
        self,
        data: Data,
        which: int | None,
        interval: Literal["prediction"] | None,
        level: float,
        unseen: Unseen,
        offset: PerRow,
        weights: PerRow,
    ) -> Any:
        require_choice("interval", interval, (None, "prediction"))
        require_interval(interval, weights)
        tail, count = tail_of(level), len(self._shares)
        if which is not None:
            require_count(self._noun, which, 1, count)

        def chances(tile: Tile) -> Floats:
            return self._chances(tile) if which is None else np.eye(count)[:, [which - 1] * tile.count]

        if interval is None:
            tiles = self._to_predict(data, unseen, offset).tiles
            return tiles.per_row(lambda tile: (chances(tile) * self._means(tile)).sum(axis=0))[0]
        tiles, source, _ = self._for_interval(interval, data, unseen, offset, weights)
        return interval_table(tiles, source, lambda tile: self._interval(tile, chances(tile), tail))

    def _interval(self, tile: Tile, chances: Floats, tail: float) -> list[Floats]:
        """A Gaussian component is widened by the error of its mean."""
        means, size = self._means(tile), weights_of(tile)
        size, mean = np.where(size > 0, size, np.nan), (chances * means).sum(axis=0)
        if self._gaussian:
            sds = self._regimes.sigmas[:, None] / np.sqrt(size)
            for rows, x in tile.x.expanded() if tile.count else ():
                for sd, root in zip(sds, self._regimes.root, strict=True):
                    sd[rows] = np.hypot(sd[rows], np.linalg.norm(root.T @ x, axis=0))
            law = Mixture(np.log(chances), means, sds)
            return [mean, law.sd(), law.quantile(tail), law.quantile(1 - tail)]
        spread = np.sqrt((chances * (self.family.variance(means) / size + (means - mean) ** 2)).sum(axis=0))
        binomial = self.family.name == "binomial"
        return [mean, spread, *(count_quantile(share, chances, means, size, binomial) for share in (tail, 1 - tail))]

    def _means(self, tile: Tile) -> Floats:
        eta = np.array([tile.eta(each) for each in self._regimes.working])
        for probe in self._regimes.probes:
            eta[:, abs(tile.x.times(probe)) > 1] = np.nan
        return LINKS[str(self.family.canonical_link)].inverse(eta)

    def _mean(self, tile: Tile) -> Floats:
        return (self._chances(tile) * self._means(tile)).sum(axis=0)

    def _quantile_residuals(self, tile: Tile) -> Floats:
        sds = self._regimes.sigmas[:, None] / np.sqrt(tile.precision)
        return Mixture(np.log(self._chances(tile)), self._means(tile), sds).deviate(tile.y)

    def _check_response(self, tiles: Tiles) -> None:
        check_response(tiles, self.family)

    def _regressions(self, rows: Observed) -> tuple[Regressions, Lines]:
        """For rows whose axes are the working columns themselves."""
        return Regressions(rows, self.family), Lines(self._regimes.working, self._regimes.sigmas)

    def _labelled(self, chances: Floats) -> dict[str, Any]:
        return membership_columns(self._noun, chances)

    @property
    def _gaussian(self) -> bool:
        return self.family.name == "gaussian"

    @property
    def _terms(self) -> list[str]:
        return list(self._design.layout.names)

    @property
    def _marks(self) -> Floats:
        return self._regimes.marks.ravel()

    @property
    def _root(self) -> Floats:
        return self._regimes.root.reshape(self._regimes.working.size, self._regimes.root.shape[2])

    @cached_property
    def _names(self) -> list[str]:
        return unique_names([f"{k + 1}:{name}" for k in range(len(self._shares)) for name in self._terms])

    def _statistics(self) -> dict[str, Any]:
        names = ("loglik", "aic", "bic", "converged", "nobs")
        return {f"{self._noun}s": len(self._shares)} | {name: getattr(self, name) for name in names}

    def _summary(self, title: str, more: dict[str, Floats], notes: list[str]) -> Summary:
        estimate, error, noun = np.asarray(self.coef), np.asarray(self.se), self._noun
        with np.errstate(all="ignore"):
            p = two_sided(estimate / error, np.inf)
            grid = coefficient_grid(self._names, estimate, error, p, "z") if len(estimate) else None
        columns = {"Share": self._shares} | ({"Sigma": self.sigmas} if self._gaussian else {}) | more
        rows = [(str(k + 1), *(figure(each[k], 4) for each in columns.values())) for k in range(len(self._shares))]
        table = Grid((noun.title(), *columns), rows, "l" + "r" * len(columns))
        facts = [(f"{noun.title()}s", f"{len(rows)}" + " (chosen by BIC)" * bool(len(self._regimes.bics)))]
        facts += [
            ("Log-likelihood", figure(self.loglik, 7)),
            ("AIC", figure(self.aic, 7)),
            ("BIC", figure(self.bic, 7)),
        ]
        facts.append(("Observations", str(self.nobs)))
        call = [*self._call(), ("Family", self.family.name)]
        return Summary(title, call, grid, facts, self._row_notes() + self._notes() + notes, more=[table])

    def _notes(self) -> list[str]:
        marks, noun, found = self._marks, self._noun, self._regimes

        def named(chosen: Any) -> str:
            return listing(name for name, each in zip(self._names, chosen, strict=True) if each)

        few = listing(str(k + 1) for k in np.flatnonzero(self._shares * self.nobs < self._design.size + 1.5))
        held = listing(str(k + 1) for k in np.flatnonzero(found.held))
        levels = response.levels if (response := self._design.response) and response.factor else ("",)
        notes: dict[str, object] = {
            f"The model is of the probability of '{levels[-1]}'.": len(levels) > 1,
            "EM was still gaining when it stopped, which suggests more parameters than the data determine.": (
                not found.converged
            ),
            f"The {noun}s share one sigma.": found.shared,
            f"Equal responses make up {noun} {held}, whose sigma is held above zero.": held,
            f"Only a few rows, which may be outliers, make up {noun} {few}.": few and len(self._shares) > 1,
        }
        for text, names in (
            (f"Not estimated, being aliased or without rows in that {noun}", named(np.isnan(marks))),
            (f"Infinite, since an outcome never occurs there in that {noun}", named(np.isinf(marks))),
            ("Without errors, as the likelihood is flat there", named(np.isnan(found.vague.ravel()) & (marks == 0))),
        ):
            notes[f"{text}: {names}."] = names
        return [note for note, applies in notes.items() if applies]

    def _verify(self) -> None:
        found, shape = self._regimes, (len(self._shares), self._design.size)
        whole = found.working.shape == found.marks.shape == found.vague.shape == found.root.shape[:2] == shape
        if not (
            whole
            and found.sigmas.shape == found.held.shape == self._shares.shape
            and found.probes.shape[1:] == shape[1:]
        ):
            raise ValueError("the coefficients do not fit the terms")
        super()._verify()
