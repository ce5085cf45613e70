"""Inference for every maximum-likelihood fit with coefficients: covariances, tables and tests."""

import os
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from regressa.arrays import Floats
from regressa.data.output import Frame
from regressa.data.source import Data
from regressa.design.tiles import Tiles
from regressa.display.summary import Grid, Summary, coefficient_grid, with_intervals
from regressa.errors import ConvergenceError, OptionError
from regressa.inference import sandwich
from regressa.inference.bootstrap import confounded, resamples
from regressa.inference.checks import Check
from regressa.inference.clusters import Cluster as Cluster
from regressa.inference.clusters import ways_of
from regressa.inference.distributions import two_sided, wald_columns
from regressa.inference.groups import Groups, groups_of, is_nested
from regressa.inference.hypotheses import restriction, wald_tests
from regressa.linalg.gram import Inverse, Symmetric
from regressa.models.absorbed_effects import described
from regressa.models.coefficient_core import CoefficientCore
from regressa.models.coefficient_core import Statistics as Statistics
from regressa.models.coefficients import Bootstrap
from regressa.models.intervals import exponentiated
from regressa.models.training import for_inference, require_choice, require_count
from regressa.solvers.glm import Estimates
from regressa.threads import computing

Vcov: TypeAlias = Literal["classical", "HC0", "HC1", "HC2", "HC3"]


class Covariance(NamedTuple):
    matrix: Inverse | Symmetric  # of the working coefficients
    df: float  # of the tests that use it


@dataclass(frozen=True, eq=False, repr=False)
class CoefficientFit(CoefficientCore):
    """Members that need the rows read them again, or take them as `data`."""

    @abstractmethod
    def _refit(self, tiles: Tiles) -> Estimates:
        """The same model, fitted to other weights on the same rows."""

    @abstractmethod
    def _checks(self, tiles: Tiles) -> list[Check]: ...

    @abstractmethod
    def _title(self) -> str: ...

    @abstractmethod
    def _facts(self) -> list[tuple[str, str]]: ...

    @computing
    def vcov(self, vcov: Vcov | None = None, *, cluster: Cluster = None, data: Data = None) -> Floats:
        """The covariance of the coefficients, in their order; NaN for those that are not finite. See `tidy`."""
        matrix, finite = self._covariance(vcov, cluster, data).matrix, np.isfinite(np.asarray(self.coef))
        if self._hidden:
            natural = matrix.form(self._functionals(np.eye(len(finite))))
        else:
            natural = self._design.to_natural(self._design.to_natural(matrix.dense()).T)
        return np.where(np.outer(finite, finite), natural, np.nan)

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
        """A row for each coefficient, with its test and its Wald interval.

        Args:
            level: The intervals' confidence level.
            vcov: The classical errors, or ones robust to unequal variances.
            cluster: A column whose groups have correlated errors; two give two-way clustering.
            exponentiate: Give the estimates and intervals as odds or rate ratios. The errors stay on the link scale.
            data: The training rows, if the fit can no longer read them.
        """
        columns = self._wald(self._covariance(vcov, cluster, data), level)
        return self._table(self._labels() | (exponentiated(columns) if exponentiate else columns))

    @computing
    def hypothesis(
        self, *equations: str, level: float = 0.95, vcov: Vcov | None = None, cluster: Cluster = None, data: Data = None
    ) -> Frame:
        """Wald tests of linear equations in the coefficients, such as "x1 = x2": of each, and of several jointly.

        `estimate` is the left side less the right. `statistic` is F, or chi-squared where `tidy` uses z.
        """
        if not equations or not self._names:
            raise OptionError("hypothesis needs an equation in the coefficients, such as 'x1 = x2'.")
        forms, coef = np.array([restriction(text, self._names) for text in equations]), np.asarray(self.coef)
        if (unknown := forms[:, :-1].any(axis=0) & ~np.isfinite(coef)).any():
            raise OptionError(f"There is no finite estimate of {self._named(unknown)}, so a Wald test cannot use it.")
        functionals, count = self._functionals(forms[:, :-1]), len(equations)
        if np.linalg.matrix_rank(functionals / abs(functionals).max(axis=1, keepdims=True)) < count:
            raise OptionError("Some of these equations follow from the others, or contradict them. Give fewer.")
        matrix, df = self._covariance(vcov, cluster, data)
        estimate = forms[:, :-1] @ np.where(np.isfinite(coef), coef, 0) + forms[:, -1]
        labels = {"term": [*equations] + ["all of these"] * (count > 1), "df": [1] * count + [count] * (count > 1)}
        return self._table(labels | wald_tests(estimate, matrix.form(functionals), df, level))

    @computing
    def bootstrap(self, draws: int = 999, *, cluster: Cluster = None, seed: int = 0, data: Data = None) -> Bootstrap:
        """Refit to resamples of the rows, or of whole clusters. What the formula learnt stays as it is."""
        require_count("draws", draws, 2, 1_000_000)
        require_count("seed", seed, 0)
        tiles, ways = self._clusters(cluster, data)
        if len(ways) > 1:
            raise OptionError("The bootstrap resamples one set of clusters. Give one.")
        values = np.array([self._draw(each) for each in resamples(tiles, draws, seed, ways[0] if ways else None)])
        return Bootstrap(self.coef, values, self._labels(), self._origin.pandas)

    @computing
    def check(self, *, data: Data = None) -> Frame:
        """Test the model's assumptions. `meaning` says what each result means and what to try.

        `summary(checks=True)` prints the same in full.
        """
        checks = self._checks(self._training(data).tiles)
        return self._table({name: [getattr(check, name) for check in checks] for name in Check._fields})

    def summary(
        self,
        *,
        level: float | None = None,
        vcov: Vcov | None = None,
        cluster: Cluster = None,
        exponentiate: bool = False,
        checks: bool = False,
        data: Data = None,
    ) -> Summary:
        """What `print(fit)` shows, and HTML in a notebook.

        Args:
            level: Show Wald intervals of this confidence level.
            vcov: The classical errors, or ones robust to unequal variances.
            cluster: A column whose groups have correlated errors; two give two-way clustering.
            exponentiate: Show the estimates as odds or rate ratios, with intervals in place of errors.
            checks: Test the model's assumptions too, and say what each result means.
            data: The training rows, if the fit can no longer read them.
        """
        covariance, call = self._covariance(vcov, cluster, data), self._call() + described(self._design)
        grid = self._grid(covariance) if self._names else None
        if grid and (exponentiate or level is not None):
            level = 0.95 if level is None else level
            columns = self._wald(covariance, level)
            grid = with_intervals(grid, exponentiated(columns) if exponentiate else columns, level, exponentiate)
        if cluster is not None:
            call.append(("Errors", f"clustered; t with {covariance.df} degrees of freedom"))
        elif vcov not in (None, "classical"):
            call.append(("Errors", f"robust, {vcov}"))
        found = self._checks(self._training(data).tiles) if checks else []
        verdicts = [(check.verdict, check.assumption, check.meaning) for check in found]
        return Summary(self._title(), call, grid, self._facts(), self._notes(), verdicts, self._further_grids())

    @computing
    def report(
        self, path: str | os.PathLike[str], *, vcov: Vcov | None = None, cluster: Cluster = None, data: Data = None
    ) -> None:
        """Write one self-contained HTML page with the summary, the checks and the plots. The options are `tidy`'s."""
        self._report(path, data, {"vcov": vcov, "cluster": cluster, "data": data})

    _has_checks: ClassVar[bool] = True
    _clustered_as: ClassVar[Vcov] = "HC0"

    def _grid(self, covariance: Covariance) -> Grid:
        estimate, error, df = np.asarray(self.coef), self._errors(covariance.matrix), covariance.df
        return coefficient_grid(
            self._names, estimate, error, two_sided(estimate / error, df), "z" if df == np.inf else "t"
        )

    def _further_grids(self) -> list[Grid]:
        return []

    def _wald(self, covariance: Covariance, level: float) -> dict[str, Floats]:
        return wald_columns(np.asarray(self.coef), self._errors(covariance.matrix), covariance.df, level)

    def _draw(self, resample: Tiles) -> Floats:
        try:
            found, own = self._refit(resample), self._model.estimates.estimated
        except ConvergenceError:
            return np.full(len(self._names), np.nan)
        values = self._natural(found)
        if not (own & ~found.estimated)[self._hidden :].any():
            return values
        return np.where(bool(self._hidden) or confounded(resample, own), np.nan, values)

    def _clusters(self, cluster: Cluster, data: Data) -> tuple[Tiles, list[Groups]]:
        tiles, _, others = self._training(data, "counted", ways_of(cluster, self._origin.rows))
        return for_inference(tiles), [groups_of(tiles, expression) for expression in others.values()]

    def _covariance(self, kind: Vcov | None, cluster: Cluster, data: Data) -> Covariance:
        require_choice("vcov", kind, (None, *get_args(Vcov)))
        if cluster is None and kind in (None, "classical"):
            return Covariance(self._model.estimates.inverse.scaled(self.dispersion), self._test_df)
        if cluster is not None and kind not in (None, "HC0", "HC1"):
            raise OptionError(f'Clustered errors are "HC0" or "HC1", not {kind!r}. Leave vcov out.')
        if self._equations > 1 and kind in ("HC2", "HC3"):
            raise OptionError(f'{kind} needs one leverage for each row, which this model lacks. Use "HC0" or "HC1".')
        if kind in ("HC2", "HC3"):
            self._require_leverage(kind)
        tiles, ways = self._clusters(cluster, data)
        rows, kind = self.nobs, kind or self._clustered_as
        df = min(way.total for way in ways) - 1 if ways else self._test_df
        if not (self.df_residual and self.rank):  # a saturated fit's residuals are only rounding
            return Covariance(self._model.estimates.inverse.scaled(np.nan), df)
        free = self.df_residual / self._equations
        if ways:
            inflation = (rows - 1) / (free + self._nested_effects(tiles, ways)) if kind == "HC1" else 1.0
            return Covariance(sandwich.clustered(tiles, self._model, ways, inflation), df)
        return Covariance(sandwich.robust(tiles, self._model, kind, rows / free, self.dispersion), df)

    def _nested_effects(self, tiles: Tiles, ways: list[Groups]) -> int:
        """As in fixest, effects within a cluster cost no degrees of freedom, since the cluster's count covers them."""
        factors = [place for place, _ in self._design.recipe.absorbed]
        free = [place for place in factors if not any(is_nested(tiles, place, way) for way in ways)]
        if free == factors:
            return 0
        counted = 1 + sum(len(self._design.variables[place].levels) - 1 for place in free)
        return max(self.rank - int(np.count_nonzero(self._model.estimates.estimated[self._hidden :])) - counted, 0)

    @property
    def _has_leverage(self) -> bool:
        return (absorption := self._model.estimates.absorption) is None or absorption.exact

    def _require_leverage(self, what: str) -> None:
        if not self._has_leverage:
            raise OptionError(
                f"{what} needs the covariance of the absorbed effects, which is not computed for several factors of "
                "so many levels. Absorb only the largest, and write the others as terms."
            )
