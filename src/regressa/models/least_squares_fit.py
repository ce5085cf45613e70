"""What nonlinear and broken-line fits share: normal errors about a mean whose derivatives are known."""

import os
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from regressa.arrays import Floats
from regressa.data.output import Frame
from regressa.data.source import Data
from regressa.design.tiles import Tile, Tiles
from regressa.display.summary import figure
from regressa.errors import OptionError
from regressa.inference.clusters import Cluster, ways_of
from regressa.inference.distributions import wald_columns
from regressa.inference.groups import Groups, crossed, groups_of
from regressa.inference.intervals import Band
from regressa.models.coefficient_fit import Vcov
from regressa.models.coefficients import Coefficients
from regressa.models.interval_fit import IntervalFit
from regressa.models.intervals import exponentiated, symmetric
from regressa.models.storage import saveable
from regressa.models.training import require_choice
from regressa.resources import require_memory_for
from regressa.sweep import add_up
from regressa.threads import computing


@saveable
class LeastSquares(NamedTuple):
    names: tuple[str, ...]
    values: Floats
    root: Floats  # times its transpose, the inverse of J'WJ; it has a column for each parameter that was estimated
    deviance: float
    null_deviance: float
    log_weights: float


class Spread(NamedTuple):
    root: Floats  # of the coefficients' covariance, with NaN for those that were not estimated
    df: float  # of the tests that use it
    label: str = ""  # for the summary; empty if the errors are the classical ones
    negative: int = 0  # the root's first columns, which two-way clustering may subtract

    @property
    def errors(self) -> Floats:
        less, more = (np.hypot.reduce(part, axis=1, initial=0.0) for part in np.hsplit(self.root, [self.negative]))
        return np.sqrt(more - less) * np.sqrt(more + less) if self.negative else more


def null_sums(tiles: Tiles, near: float) -> tuple[float, float]:
    """The squares about the mean, which is `near` that value, and the sum of the prior weights' logarithms."""

    def work(tile: Tile) -> tuple[float, float, float, float]:
        y = tile.y - near if tile.offset is None else tile.y - tile.offset - near
        logs = 0.0 if tile.prior is None else tile.count_up(np.log(tile.prior))
        return tile.weight, tile.total(y), tile.weigh(y).dot(y), logs

    weight, first, second, logs = tiles.sum(work)
    return max(float(second - first * (first / weight)), 0.0), float(logs)


@dataclass(frozen=True, eq=False, repr=False)
class LeastSquaresFit(IntervalFit):
    """Errors come from the linear approximation at the optimum, and statistics follow R's conventions."""

    _found: LeastSquares

    @abstractmethod
    def _jacobian(self, tile: Tile) -> Floats:
        """A row of derivatives for each row of the covariance's root."""

    def _natural(self, root: Floats) -> Floats:
        """From the parameters of `_jacobian` to the reported ones."""
        return root

    @cached_property
    def coef(self) -> Coefficients:
        return Coefficients(self._found.names, self._found.values)

    @cached_property
    def se(self) -> Coefficients:
        return Coefficients(self._found.names, self._spread().errors)

    @property
    def converged(self) -> bool:
        """Always true: a fit that does not converge is an error."""
        return True

    @property
    def rank(self) -> int:
        return self._found.root.shape[1]

    @property
    def df_residual(self) -> int:
        return self.nobs - self.rank

    @property
    def deviance(self) -> float:
        """The weighted sum of squared residuals."""
        return self._found.deviance

    @property
    def null_deviance(self) -> float:
        """That of a constant."""
        return self._found.null_deviance

    @property
    def dispersion(self) -> float:
        return self.deviance / self.df_residual if self.df_residual > 0 else np.nan

    @property
    def sigma(self) -> float:
        """The residual standard error."""
        return self.dispersion**0.5

    @property
    def loglik(self) -> float:
        if not self.deviance:
            return np.inf
        return (self._found.log_weights - self.nobs * (float(np.log(2 * np.pi * self.deviance / self.nobs)) + 1)) / 2

    @property
    def aic(self) -> float:
        return 2 * (self.rank + 1) - 2 * self.loglik

    @property
    def bic(self) -> float:
        return float(np.log(self.nobs)) * (self.rank + 1) - 2 * self.loglik

    @computing
    def vcov(self, vcov: Vcov | None = None, *, cluster: Cluster = None, data: Data = None) -> Floats:
        """The covariance of the coefficients, in their order. See `tidy`."""
        root, _, _, negative = self._spread(vcov, cluster, data)
        return _squares(root[:, negative:]) - _squares(root[:, :negative])

    @computing
    def tidy(
        self,
        *,
        level: float = 0.95,
        vcov: Vcov | None = None,
        cluster: Cluster = None,
        exponentiate: bool = False,
        data: Data = None,
    ) -> Frame:
        """A row for each coefficient, with its test and its interval.

        Args:
            level: The intervals' confidence level.
            vcov: The classical errors, or ones robust to unequal variances.
            cluster: A column whose groups have correlated errors; two give two-way clustering.
            exponentiate: Give the estimates and intervals as ratios. The errors stay as they are.
            data: The training rows, if the fit can no longer read them.
        """
        columns = self._columns(level, vcov, data, cluster)
        return self._table({"term": list(self._found.names)} | (exponentiated(columns) if exponentiate else columns))

    @computing
    def report(
        self, path: str | os.PathLike[str], *, vcov: Vcov | None = None, cluster: Cluster = None, data: Data = None
    ) -> None:
        """Write one self-contained HTML page with the summary and the plots. The options are `tidy`'s."""
        self._report(path, data, {"vcov": vcov, "cluster": cluster, "data": data})

    @computing
    def residuals(self, kind: Literal["response", "pearson", "deviance"] = "response", *, data: Data = None) -> Floats:
        """The response less the fit. The other kinds are that times the root of the prior weight."""
        require_choice("kind", kind, ("response", "pearson", "deviance"))
        power = 0.0 if kind == "response" else 0.5
        return self._responding(data).per_row(lambda tile: (tile.y - self._mean(tile)) * tile.precision**power)[0]

    def _interval(self, tile: Tile, level: float, weights: Floats | None = None) -> Band:
        mean, whitened = self._mean(tile), self._found.root.T @ self._jacobian(tile)
        error = self.sigma * np.sqrt(np.einsum("ij,ij->j", whitened, whitened)) + 0 * mean
        return symmetric(
            mean, error, None if weights is None else self.sigma / np.sqrt(weights), level, self.df_residual
        )

    def _columns(self, level: float, vcov: Vcov | None, data: Data, cluster: Cluster = None) -> dict[str, Floats]:
        return self._tested(level, self._spread(vcov, cluster, data))

    def _tested(self, level: float, spread: Spread) -> dict[str, Floats]:
        return wald_columns(self._found.values, spread.errors, spread.df, level)

    def _spread(self, kind: Vcov | None = None, cluster: Cluster = None, data: Data = None) -> Spread:
        """By lm's conventions, with the derivatives as the columns."""
        require_choice("vcov", kind, (None, *get_args(Vcov)))
        if cluster is not None and kind not in (None, "HC0", "HC1"):
            raise OptionError(f'Clustered errors are "HC0" or "HC1", not {kind!r}. Leave vcov out.')
        root, df = self._found.root, self.df_residual
        natural = np.where(root.any(axis=1, keepdims=True), self._natural(root), np.nan)
        if (cluster is None and kind in (None, "classical")) or df <= 0:
            return Spread(natural * self.sigma, df)
        tiles, _, others = self._training(data, "counted", ways_of(cluster, self._origin.rows))
        if ways := [groups_of(tiles, expression) for expression in others.values()]:
            both = self._clustered(tiles, crossed(tiles, *ways)) if len(ways) == 2 else 0.0
            meat = add_up(self._clustered(tiles, way) for way in ways) - both
            inflation = 1.0 if kind == "HC0" else (self.nobs - 1) / df
            df = min(way.total for way in ways) - 1
            label = f"clustered; t with {df} degrees of freedom"
        else:
            meat = tiles.sum(lambda tile: _squares(self._scores_of(tile, kind, 0.5)))
            inflation, label = self.nobs / df if kind == "HC1" else 1.0, f"robust, {kind}"
        values, vectors = np.linalg.eigh(meat)
        negative = int(np.count_nonzero(values < 0)) * (len(ways) == 2)
        return Spread(natural @ vectors * np.sqrt(abs(values) * inflation), df, label, negative)

    def _scores_of(self, tile: Tile, kind: Vcov | None, power: float) -> Floats:
        """Where the information is the identity, and times that `power` of the rows' frequencies."""
        whitened, roots = self._found.root.T @ self._jacobian(tile), np.sqrt(tile.precision)
        whitened *= roots
        residuals = (tile.y - self._mean(tile)) * roots
        if kind in ("HC2", "HC3"):  # a row of leverage one has no residual to tell its variance
            free = 1 - np.einsum("ij,ij->j", whitened, whitened)
            residuals = np.where(free > 1e-10, residuals / free ** (0.5 if kind == "HC2" else 1), self.sigma)
        whitened *= residuals if tile.frequency is None else residuals * tile.frequency**power
        return whitened

    def _clustered(self, tiles: Tiles, groups: Groups) -> Floats:
        """The squares of the groups' summed scores, times G / (G - 1)."""
        needed = 8.0 * self.rank * groups.numbered
        require_memory_for(f"Errors for {groups.total:,} clusters", needed, "Use fewer and larger clusters")
        sums, alone = np.zeros((groups.numbered + 1, self.rank)), np.zeros((self.rank, self.rank))
        for codes, scores in tiles.each(lambda tile: (groups.codes(tile), self._scores_of(tile, None, 1))):
            np.add.at(sums, codes, scores.T)
            alone += _squares(scores[:, codes < 0])
        return (_squares(sums[:-1].T) + alone) * groups.total / (groups.total - 1)

    def _statistics(self) -> dict[str, Any]:
        names = ("sigma", "loglik", "aic", "bic", "deviance", "df_residual", "null_deviance", "nobs")
        return {name: getattr(self, name) for name in names}

    def _facts(self) -> list[tuple[str, str]]:
        error = f"{figure(self.sigma, 4)} on {self.df_residual} degrees of freedom"
        return [("Residual standard error", error), ("AIC", figure(self.aic, 7)), ("Observations", str(self.nobs))]

    def _call_with(self, spread: Spread) -> list[tuple[str, str]]:
        return self._call() + [("Errors", spread.label)] * bool(spread.label)

    def _verify(self) -> None:
        names, values, root = self._found[:3]
        if values.shape != (len(names),) or root.ndim != 2 or len(root) != len(names):
            raise ValueError("the estimates do not fit their names")
        super()._verify()


def _squares(columns: Floats) -> Floats:
    return columns @ columns.T
