"""What nonlinear and broken-line fits share: normal errors about a mean whose derivatives are known."""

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
from regressa.inference.distributions import cutoff, wald_columns
from regressa.inference.intervals import Band
from regressa.models.coefficient_fit import Vcov
from regressa.models.coefficients import Coefficients
from regressa.models.interval_fit import IntervalFit
from regressa.models.storage import saveable
from regressa.models.training import require_choice
from regressa.threads import computing


@saveable
class LeastSquares(NamedTuple):
    names: tuple[str, ...]
    values: Floats
    root: Floats  # times its transpose, the inverse of J'WJ; it has a column for each parameter that was estimated
    deviance: float
    null_deviance: float
    log_weights: float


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
        return Coefficients(self._found.names, np.hypot.reduce(self._spread(None, None), axis=1, initial=0.0))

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
    def vcov(self, vcov: Vcov | None = None, *, data: Data = None) -> Floats:
        """The covariance of the coefficients, in their order. See `tidy`."""
        spread = self._spread(vcov, data)
        return spread @ spread.T

    @computing
    def tidy(self, *, level: float = 0.95, vcov: Vcov | None = None, data: Data = None) -> Frame:
        """A row for each coefficient, with its test and its interval.

        Args:
            level: The intervals' confidence level.
            vcov: The classical errors, or ones robust to unequal variances.
            data: The training rows, if the fit can no longer read them.
        """
        return self._table({"term": list(self._found.names)} | self._columns(level, vcov, data))

    @computing
    def residuals(self, kind: Literal["response", "pearson", "deviance"] = "response", *, data: Data = None) -> Floats:
        """The response less the fit. The other kinds are that times the root of the prior weight."""
        require_choice("kind", kind, ("response", "pearson", "deviance"))
        power = 0.0 if kind == "response" else 0.5
        return self._responding(data).per_row(lambda tile: (tile.y - self._mean(tile)) * tile.precision**power)[0]

    def _interval(self, tile: Tile, level: float, weights: Floats | None = None) -> Band:
        mean, whitened = self._mean(tile), self._found.root.T @ self._jacobian(tile)
        error = self.sigma * np.sqrt(np.einsum("ij,ij->j", whitened, whitened)) + 0 * mean
        spread = error if weights is None else np.hypot(error, self.sigma / np.sqrt(weights))
        half = cutoff(level, self.df_residual) * spread
        return Band(mean, error, mean - half, mean + half)

    def _columns(self, level: float, vcov: Vcov | None, data: Data) -> dict[str, Floats]:
        errors = np.hypot.reduce(self._spread(vcov, data), axis=1, initial=0.0)
        return wald_columns(self._found.values, errors, self.df_residual, level)

    def _spread(self, kind: Vcov | None, data: Data) -> Floats:
        """A root of the coefficients' covariance, with NaN for those that were not estimated."""
        require_choice("vcov", kind, (None, *get_args(Vcov)))
        root = self._found.root
        natural = np.where(root.any(axis=1, keepdims=True), self._natural(root), np.nan)
        if kind in (None, "classical") or self.df_residual <= 0:
            return natural * self.sigma

        def meat(tile: Tile) -> Floats:
            whitened, roots = root.T @ self._jacobian(tile), np.sqrt(tile.precision)
            whitened *= roots
            free = 1 - np.einsum("ij,ij->j", whitened, whitened)
            residuals = (tile.y - self._mean(tile)) * roots
            if kind in ("HC2", "HC3"):  # a row of leverage one has no residual to tell its variance
                residuals = np.where(free > 1e-10, residuals / free ** (0.5 if kind == "HC2" else 1), self.sigma)
            whitened *= residuals if tile.frequency is None else residuals * np.sqrt(tile.frequency)
            return whitened @ whitened.T

        values, vectors = np.linalg.eigh(self._training(data).tiles.sum(meat))
        return natural @ vectors * np.sqrt(np.maximum(values, 0) * (self.nobs / self.df_residual) ** (kind == "HC1"))

    def _statistics(self) -> dict[str, Any]:
        names = ("sigma", "loglik", "aic", "bic", "deviance", "df_residual", "null_deviance", "nobs")
        return {name: getattr(self, name) for name in names}

    def _facts(self) -> list[tuple[str, str]]:
        error = f"{figure(self.sigma, 4)} on {self.df_residual} degrees of freedom"
        return [("Residual standard error", error), ("AIC", figure(self.aic, 7)), ("Observations", str(self.nobs))]

    def _call_with(self, vcov: Vcov | None) -> list[tuple[str, str]]:
        return self._call() + [("Errors", f"robust, {vcov}")] * (vcov not in (None, "classical"))

    def _verify(self) -> None:
        names, values, root = self._found[:3]
        if values.shape != (len(names),) or root.ndim != 2 or len(root) != len(names):
            raise ValueError("the estimates do not fit their names")
        super()._verify()
