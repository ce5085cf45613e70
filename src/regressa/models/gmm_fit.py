"""The fit of a Gaussian mixture."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from regressa.arrays import Floats, Mask
from regressa.data.output import Frame
from regressa.data.source import Data, Source
from regressa.design.recipe import PerRow
from regressa.design.tiles import Tile, Tiles
from regressa.display.summary import Grid, Summary, figure
from regressa.errors import listing
from regressa.latent.cloud import posterior, whitened
from regressa.latent.em import MOST_CHOSEN
from regressa.latent.gaussian import Covariance, free_parameters, inverted, log_peaks, triangular
from regressa.models.distribution import DistributionFit, values_of
from regressa.models.hidden_classes import bic_columns, membership_columns
from regressa.models.storage import saveable
from regressa.models.training import Unseen
from regressa.threads import computing

_SHOWN_COLUMNS = 5


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class GmmFit(DistributionFit):
    """Components are numbered from 1, in the order of their means in the first column."""

    loglik: float
    converged: bool
    covariance: Covariance
    method: str
    _shares: Floats
    _means: Floats
    _factors: Floats  # the covariances' lower Cholesky factors
    _held: Mask
    _history: Floats
    _bics: Floats  # of 1, 2, ... components
    _offered: int
    _effective: float  # the rows of equal weight that would be as informative
    _mean_weight: float  # of those

    @property
    def components(self) -> int:
        return len(self._shares)

    @property
    def shares(self) -> Floats:
        return self._shares.copy()

    @property
    def means(self) -> Floats:
        """A row for each component."""
        return self._means.copy()

    @property
    def covariances(self) -> Floats:
        """A matrix for each component, also where they are diagonal or tied."""
        return self._factors @ self._factors.mT

    @property
    def held(self) -> Mask:
        """Whether each component is held at a least width, without which it would collapse."""
        return self._held.copy()

    @property
    def history(self) -> Floats:
        """The log-likelihood, or the variational bound, after each step of the last run."""
        return self._history.copy()

    @property
    def bics(self) -> Frame:
        """The `bic` of each number of `components` tried, NaN where every start collapsed."""
        return self._table(bic_columns("component", self._bics, self.components, self.bic))

    @property
    def aic(self) -> float:
        return 2 * self._free - 2 * self.loglik / self._mean_weight

    @property
    def bic(self) -> float:
        return math.log(self._effective) * self._free - 2 * self.loglik / self._mean_weight

    def tidy(self) -> Frame:
        """A row for each component and column: `component`, `term`, `share`, `mean` and `std_dev`."""
        width = len(self.columns)
        return self._table(
            {
                "component": np.arange(1, self.components + 1).repeat(width),
                "term": list(self.columns) * self.components,
                "share": self._shares.repeat(width),
                "mean": self._means.flatten(),
                "std_dev": self._deviations.ravel(),
            }
        )

    @computing
    def memberships(self, data: Data = None, *, unseen: Unseen = "error") -> Frame:
        """Each row's likeliest `component`, and its `probability_1`, `probability_2`, ... of being from each."""
        tiles, source, _ = self._to_predict(data, unseen, None)
        return self._row_table(self._memberships(tiles), tiles, source)

    def summary(self) -> Summary:
        cells = [
            [f"{figure(mean)} ({figure(sd, 4)})" for mean, sd in zip(*pair, strict=True)]
            for pair in zip(self._means, self._deviations, strict=True)
        ]
        numbers, shares = [str(k + 1) for k in range(self.components)], [figure(each, 4) for each in self._shares]
        lines: list[Sequence[str]] = [("Component", *numbers), ("Share", *shares)]
        lines += zip(self.columns, *cells, strict=True)
        if len(self.columns) <= max(_SHOWN_COLUMNS, self.components):
            lines = list(zip(*lines, strict=True))
        grid = Grid(lines[0], lines[1:], "l" + "r" * (len(lines[0]) - 1), "Means, with standard deviations.")
        variational = self.method == "variational"
        how = f", of {self._offered} offered" if variational else f", by BIC among 1 to {len(self._bics)}"
        facts = [
            ("Rows", f"{self.nobs:,}"),
            *[("Effective rows", figure(self._effective))] * bool(self._design.recipe.weights),
            ("Components", f"{self.components}{how * (variational or len(self._bics) > 0)}"),
            ("Covariance", self.covariance),
            ("Log-likelihood", figure(self.loglik)),
            *[("Variational bound", figure(self._history[-1]))] * variational,
            ("AIC", figure(self.aic)),
            ("BIC", figure(self.bic)),
        ]
        notes = self._row_notes()
        if self._held.any():
            notes.append(
                "Held at a least width, as they would otherwise collapse onto ties or a few rows: components "
                f"{listing(np.flatnonzero(self._held) + 1)}. The likelihood depends on that width."
            )
        if self.components == self._offered > 1 if variational else self.components == len(self._bics) == MOST_CHOSEN:
            notes.append("Every component allowed is in use, and more may fit better. Give a larger components.")
        if not self.converged:
            notes.append("The iteration stopped before it converged. There may be more components than the data need.")
        title = "Gaussian mixture" + ", by variational Bayes" * variational
        return Summary(title, self._call(), grid, facts, notes)

    def _statistics(self) -> dict[str, Any]:
        names = ("nobs", "components", "loglik", "aic", "bic", "converged")
        bound = {"bound": float(self._history[-1])} if self.method == "variational" else {}
        return {name: getattr(self, name) for name in names} | bound

    @property
    def _free(self) -> int:
        return free_parameters(self.components, len(self.columns), self.covariance)

    @property
    def _deviations(self) -> Floats:
        return np.hypot.reduce(self._factors, axis=2)

    @cached_property
    def _inverses(self) -> Floats:
        return inverted(self._factors)

    def _posterior(self, x: Floats, means: Floats, inverses: Floats) -> tuple[Floats, Floats]:
        offsets = np.log(self._shares) + log_peaks(inverted(inverses))
        logs, chances = np.empty(len(x)), np.empty((self.components, len(x)))
        for rows, z in whitened(x.T, means, inverses, self.covariance == "diagonal"):
            logs[rows], chances[:, rows] = posterior(offsets, z)
        return logs, chances

    def _log_density(self, x: Floats) -> Floats:
        return self._posterior(x, self._means, self._inverses)[0]

    def _marginal_factors(self, columns: Sequence[int]) -> Floats:
        return triangular(self._factors[:, columns])

    def _marginal(self, columns: Sequence[int]) -> Callable[[Floats], Floats]:
        inverses = inverted(self._marginal_factors(columns))
        return lambda x: self._posterior(x, self._means[:, columns], inverses)[0]

    def _draw(self, count: int, random: np.random.Generator) -> Floats:
        owner = random.choice(self.components, count, p=self._shares)
        rows = random.normal(size=(count, len(self.columns)))
        for k, (mean, factor) in enumerate(zip(self._means, self._factors, strict=True)):
            rows[owner == k] = mean + rows[owner == k] @ factor.T
        return rows

    def _chances(self, tile: Tile) -> Floats:
        return self._posterior(values_of(tile), self._means, self._inverses)[1]

    def _memberships(self, tiles: Tiles) -> dict[str, Any]:
        return membership_columns("component", tiles.per_row(self._chances, self.components))

    def _augmented(self, tiles: Tiles, source: Source, unseen: Unseen, offset: PerRow) -> dict[str, Any]:
        return super()._augmented(tiles, source, unseen, offset) | self._memberships(tiles)

    def _verify(self) -> None:
        count, width = len(self._shares), len(self.columns)
        shapes = [each.shape for each in (self._shares, self._held, self._means, self._factors)]
        if shapes != [(count,), (count,), (count, width), (count, width, width)] or not len(self._history):
            raise ValueError("the components do not match their columns")
        proper = (self._shares > 0).all() and abs(self._shares.sum() - 1) < 1e-9 and np.isfinite(self._factors).all()
        if not (proper and (self._factors.diagonal(0, 1, 2) > 0).all() and self._free):
            raise ValueError("the components are not a distribution")
        super()._verify()
