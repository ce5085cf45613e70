"""Regression with Student-t errors."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from regressa.arrays import Floats
from regressa.data.source import Data, Source
from regressa.design.recipe import PerRow
from regressa.design.tiles import Tile, Tiles
from regressa.display.summary import figure
from regressa.errors import OptionError
from regressa.inference.distributions import cutoff
from regressa.inference.rows import Model
from regressa.models.coefficient_fit import Statistics
from regressa.models.each_group import groupable
from regressa.models.features import prepare_linear
from regressa.models.robust_fit import RobustFit, estimates_at, least_squares
from regressa.models.storage import saveable
from regressa.models.training import Unseen
from regressa.solvers.glm import Estimates
from regressa.solvers.student import Search, row_weights, squares
from regressa.threads import computing


@saveable
@dataclass(frozen=True, eq=False)
class StudentModel(Model):
    scale: float
    df: float
    noise: float  # a residual below this is rounding

    def weights(self, tile: Tile) -> Floats:
        residual = tile.y - tile.eta(self.estimates.working)
        if self.scale:
            return row_weights(squares(tile, residual, self.scale), self.df)
        return np.where(squares(tile, residual, self.noise or 1.0) <= 1, 1 + 1 / self.df, 0.0)

    def scores(self, tile: Tile) -> Floats:
        return ((tile.y - tile.eta(self.estimates.working)) * self.weights(tile) * tile.precision)[None]


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class StudentFit(RobustFit):
    """Its deviances are at the fitted scale and df, in the response's units, so they tend to sums of squares."""

    _model: StudentModel
    _df_error: float | None  # None unless df was estimated
    _bounded: bool

    @property
    def df(self) -> float:
        """The errors' degrees of freedom: infinite where their tails are no heavier than the normal's."""
        return self._model.df

    @property
    def scale(self) -> float:
        """Of the t distribution, by maximum likelihood. It is less than the errors' standard deviation."""
        return self._model.scale

    @property
    def dispersion(self) -> float:
        return self.scale**2

    @computing
    def row_weights(self, *, data: Data = None) -> Floats:
        """What each row counted for, beside its prior weight: about one, and near zero for an outlier."""
        return self._responding(data).per_row(self._model.weights)[0]

    def _noise(self, level: float) -> float:
        """The estimated scale adds to the tails; with infinite df this gives the interval of least squares."""
        free = self.df_residual or np.nan
        return float(cutoff(level, 1 / (1 / self.df + 1 / free)) * self.scale * np.sqrt(self.nobs / free))

    def _quantile_residuals(self, tile: Tile) -> Floats:
        from scipy.special import ndtri, stdtr

        z = (tile.y - self._mean(tile)) * np.sqrt(tile.precision) / self.scale
        return z if self.df == np.inf else np.copysign(ndtri(np.maximum(stdtr(self.df, -abs(z)), 1e-300)), z)

    @property
    def _given_df(self) -> float | None:
        return self.df if self._df_error is None else None

    @property
    def _test_df(self) -> float:
        return self.df_residual

    @property
    def _parameters(self) -> int:
        return self.rank + 1 + (self._df_error is not None)

    def _augmented(self, tiles: Tiles, source: Source, unseen: Unseen, offset: PerRow) -> dict[str, Any]:
        columns = super()._augmented(tiles, source, unseen, offset)
        if "residual" in columns and tiles.rows != "complete predictors":
            columns["row_weight"] = tiles.per_row(self._model.weights)[0]
        return columns

    def _refit(self, tiles: Tiles) -> Estimates:
        problem = least_squares(tiles)
        peak = Search(tiles, problem.rank, self._given_df).best(problem.guess)
        return estimates_at(peak.working, problem.rank, problem.rank.inverse)

    def _statistics(self) -> dict[str, Any]:
        error = {} if self._df_error is None else {"df_std_error": self._df_error}
        return {"scale": self.scale, "df": self.df} | error | super()._statistics()

    def _title(self) -> str:
        return "Linear model with Student-t errors"

    def _facts(self) -> list[tuple[str, str]]:
        error = self._df_error
        how = "given" if error is None else f"standard error {figure(error, 3)}" if error == error else "estimated"
        return [
            ("Scale", figure(self.scale, 4)),
            ("Errors' df", f"{figure(self.df, 4)} ({how})"),
            ("Log-likelihood", figure(self.loglik, 7)),
            ("AIC", figure(self.aic, 7)),
            ("Observations", str(self.nobs)),
        ]

    def _notes(self) -> list[str]:
        notes = super()._notes()
        if not self.scale:
            notes.append(
                "So many rows lie exactly on this fit that the likelihood has no bound. This is the limit as the scale "
                "goes to zero: any other rows have no weight, and there are no standard errors. If the rows merely "
                "tie, give a larger df."
            )
        elif self._bounded:
            notes.append(
                "The likelihood has no maximum: it rises as df falls, towards a fit through a few rows alone. So df "
                "is held at a least value that keeps the scale from vanishing. Consider giving df, such as 4."
            )
        elif self.df == np.inf and self._df_error is not None:
            notes.append("The tails are no heavier than the normal's, so df is infinite and this is least squares.")
        return notes


@groupable
@computing
def student(
    formula: str,
    data: Data,
    *,
    df: float | None = None,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    offset: PerRow = None,
) -> StudentFit:
    """Fit a linear model with Student-t errors by maximum likelihood, which gives outliers little weight.

    Args:
        formula: An R formula, such as "loss ~ air + water".
        data: A frame, a dict of columns, a path or a File.
        df: The degrees of freedom of Student-t errors, fewer for heavier tails; by default they are estimated.
        weights: R's prior weights, inversely proportional to each row's squared scale: a column or an expression.
        freq_weights: How many rows each row stands for: a column or an expression.
        offset: A known part of the mean: a column or an expression.
    """
    if df is not None and (not isinstance(df, Real) or isinstance(df, bool) or not float(df) >= 0.01):
        raise OptionError(
            f"df must be a number of at least 0.01, such as 4, or be left out to estimate it; not {df!r}."
        )
    tiles, origin, source = prepare_linear("student", formula, data, weights, freq_weights, offset)
    problem = least_squares(tiles)
    rank = problem.rank
    search = Search(tiles, rank, None if df is None else float(df) if df < 1e15 else np.inf)
    peak = search.best(problem.guess)
    deviance, null, logs = search.deviances(peak)
    # The expected information, with the correction that makes it lm's where df is infinite.
    free, efficiency = search.rows - len(rank.columns), 1 - 2 / (peak.df + 3)
    expected = rank.inverse.scaled(1 / efficiency if peak.scale else np.nan)
    covariance = expected.scaled(peak.scale**2 * search.rows / free if free else np.nan)
    estimates = estimates_at(peak.working, rank, search.bread(peak) or expected)
    model = StudentModel(estimates, peak.scale, peak.df, 1e3 * search.noise(peak.working))
    sums = Statistics(deviance, null, np.nan, peak.loglik + logs / 2, peak.iterations)
    error = float(peak.df_error) if df is None else None
    return StudentFit(tiles.design, origin, model, sums, covariance, error, peak.bounded, _source=source)
