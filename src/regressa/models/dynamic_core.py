"""The estimates of a regression with drifting coefficients: its paths, tables and summary."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from regressa.arrays import Floats
from regressa.data.output import Frame
from regressa.design.tiles import Tiles
from regressa.display.summary import Grid, Summary, aligned_figures, figure
from regressa.drift.kalman import quadratic
from regressa.errors import listing
from regressa.families.base import Family
from regressa.families.links import Link
from regressa.inference.distributions import cutoff, wald_columns
from regressa.models.coefficient_fit import Cluster, Vcov
from regressa.models.coefficients import Coefficients
from regressa.models.dynamic_training import MOST_PARTICLES, Drift, Walks, known_as_learnt, learn, link_for
from regressa.models.glm import glm
from regressa.models.interval_fit import IntervalFit
from regressa.models.own_errors import OwnErrorsFit
from regressa.models.response import check_response
from regressa.models.time_fit import Series, TimeFit
from regressa.models.timeline import TIME
from regressa.models.training import require_choice
from regressa.threads import computing


@dataclass(frozen=True, eq=False, repr=False)
class DynamicCore(TimeFit, IntervalFit, OwnErrorsFit):
    _walks: Walks  # its paths and statistics are of `_series` alone, and `_whole` has those of all the rows
    _series: Series
    _added: Series | None  # rows that only `_walks.recent` has taken in
    _estimated: int  # variances of steps, and theta
    _found_sigma: bool
    particles: int  # zero where the Kalman filter serves
    _seed: int

    _why_own: ClassVar[str] = "Drifting coefficients have only the errors of their filter."

    @property
    def family(self) -> Family:
        return self._walks.family

    @property
    def link(self) -> Link:
        return link_for(self.family)

    @property
    def steps(self) -> int:
        return len(self._timeline)

    @property
    def coef(self) -> Coefficients:
        return Coefficients(self._design.layout.names, self._path("last")[0, 0])

    @property
    def se(self) -> Coefficients:
        return Coefficients(self._design.layout.names, self._path("last")[1, 0])

    @property
    def drift(self) -> Drift:
        walks, values = self._walks, np.full(self._design.size, np.nan)
        values[walks.basis.kept] = np.sqrt(walks.variances[:-1]) * walks.basis.natural(self._design)[0]
        return Drift(self._design.layout.names, values, walks.centre)

    @property
    def sigma(self) -> float:
        return float(np.sqrt(self._walks.variances[-1]) * self._walks.basis.unit)

    @property
    def dispersion(self) -> float:
        return self.sigma * self.sigma

    @property
    def theta(self) -> float | None:
        return getattr(self.family, "theta", None)

    @property
    def effective_particles(self) -> Floats | None:
        """For each step, before any resampling; None without particles."""
        return None if self._whole.effective is None else self._whole.effective.copy()

    @property
    def converged(self) -> bool:
        return self._whole.converged

    @property
    def deviance(self) -> float:
        return self._whole.deviance

    @cached_property
    def null_deviance(self) -> float:
        """That of the offset and an intercept that does not drift."""
        rows = self._rows()
        columns = {"y": rows.y, "weight": rows.weights, "known": rows.offset}
        formula = f"y ~ {int(self._design.recipe.intercept)} + offset(known)"
        return glm(formula, columns, family=self.family, link=self.link, weights="weight").deviance

    @property
    def df_residual(self) -> float:
        """The observations, less the degrees of freedom that the paths spend."""
        return self.nobs - self._whole.edf

    @property
    def loglik(self) -> float:
        return self._whole.loglik

    @property
    def aic(self) -> float:
        return -2 * self.loglik + 2 * self._parameters

    @property
    def bic(self) -> float:
        return -2 * self.loglik + float(np.log(self.nobs)) * self._parameters

    def _vcov(self) -> Floats:
        basis, full = self._walks.basis, np.full((self._design.size,) * 2, np.nan)
        (factors, matrix), last = basis.natural(self._design), self._walks.recent.last
        full[np.ix_(basis.kept, basis.kept)] = matrix @ last.covariance @ matrix.T * factors * factors[:, None]
        return full

    def _tidy(self, level: float) -> dict[str, Any]:
        """The coefficients at the last step, and their drift."""
        columns = wald_columns(np.asarray(self.coef), np.asarray(self.se), self._df, level)
        return {"term": list(self.coef)} | columns | {"drift": np.asarray(self.drift)}

    @computing
    def paths(self, kind: Literal["smoothed", "filtered"] = "smoothed", *, level: float = 0.95) -> Frame:
        """Each coefficient in turn, at every step and with its band: given all the rows, or those up to that step."""
        require_choice("kind", kind, ("smoothed", "filtered"))
        names, reach = self._design.layout.names, cutoff(level, self._df)
        estimate, error = (each.T.ravel() for each in self._path(kind))
        labels = {TIME: np.tile(self._timeline.columns()[TIME], len(names))}
        values = {"estimate": estimate, "std_error": error, "conf_low": estimate - reach * error}
        terms = np.array(names, object).repeat(self.steps).tolist()
        return self._table(labels | {"term": terms} | values | {"conf_high": estimate + reach * error})

    def summary(self, *, vcov: Vcov | None = None, cluster: Cluster = None) -> Summary:
        self._require_own(vcov, cluster)
        names, drift, effective = self._design.layout.names, self.drift, self._whole.effective
        first = self._path("smoothed", slice(1))[0, 0]
        columns = map(aligned_figures, (first, np.asarray(self.coef), np.asarray(self.se), np.asarray(drift)))
        grid = Grid(("", "First", "Last", "Std. Error", "Drift"), list(zip(names, *columns, strict=True)), "lrrrr")
        facts = [("Observations", f"{self.nobs:,} in {self.steps:,} steps")]
        facts += [("Sigma", figure(self.sigma))] * (not self.family.fixed_dispersion)
        facts += [("Theta", figure(self.theta))] if self.theta else []
        facts += [("Degrees of freedom", f"{figure(self._whole.edf, 4)} for the paths")]
        facts += [("Log-likelihood", f"{figure(self.loglik)} (AIC {figure(self.aic)}, BIC {figure(self.bic)})")]
        if effective is not None:
            typical = f"{effective.mean():,.0f} on average, {effective.min():,.0f} at the least"
            facts.append(("Effective particles", f"{typical}, of {self.particles:,}"))
        notes = ["Drift is the standard deviation of a step, and the standard error is that of the last value."]
        if any(drift[name] > 0 and drift.centre[name] for name in names):
            notes[0] += " The intercept's drift is that of the level at the predictors' means."
        if aliased := [name for name in names if np.isnan(drift[name])]:
            notes.append(f"Not defined, since they depend on earlier columns: {listing(aliased)}.")
        if self.link.name != "identity" and self._walks.recent.last.covariance.max() > 1e4:
            notes.append("Some coefficients are hardly determined, as where a level has no events: see their errors.")
        if not self.converged:
            notes.append("The search for the paths and their drift did not converge. Give drift=, or use fewer terms.")
        if (response := self._design.response) and response.factor:
            notes.append(f"The model is of the chance that {response.label} is '{response.levels[1]}'.")
        title = f"Regression with drifting coefficients ({self.family.name} family, {self.link.name} link)"
        return Summary(title, self._call(), grid, facts, notes + self._row_notes())

    @property
    def _parameters(self) -> int:
        return len(self._walks.basis.kept) + self._estimated + self._found_sigma

    @property
    def _df(self) -> float:
        return self.nobs - len(self._walks.basis.kept) if self._found_sigma else np.inf

    def _rows(self) -> Series:
        return Series.joined([self._series, self._added]) if self._added else self._series

    @cached_property
    @computing
    def _whole(self) -> Walks:
        if self._added is None:
            return self._walks
        known = known_as_learnt(self._design, self.drift, self.sigma)
        return learn(self._design, self._rows(), self.steps, self.family, known, self.particles, self._seed)

    def _path(self, kind: str, steps: Any = slice(None)) -> Floats:
        """Estimates and their errors, by step and coefficient. The kind "last" has one step, and needs no smoothing."""
        walks = self._walks.at_last() if kind == "last" else self._whole
        basis, paths = walks.basis, walks.paths
        factors, matrix = basis.natural(self._design)
        if kind == "filtered":
            means, variances = np.split(paths.filtered[steps], 2, axis=1)
        else:
            means, variances = paths.means[steps] @ matrix.T, paths.covariances[steps] @ quadratic(matrix).T
        result = np.full((2, len(means), self._design.size), np.nan)
        result[0][:, basis.kept], result[1][:, basis.kept] = (
            means * factors,
            np.sqrt(np.maximum(variances, 0)) * factors,
        )
        return result

    def _check_response(self, tiles: Tiles) -> None:
        check_response(tiles, self.family)

    def _statistics(self) -> dict[str, Any]:
        effective = self._whole.effective
        names = "nobs", "steps", "sigma", "deviance", "df_residual", "loglik", "aic", "bic", "converged", "particles"
        typical = np.nan if effective is None else float(effective.mean())
        return {name: getattr(self, name) for name in names} | {"effective_particles": typical}

    def _verify(self) -> None:
        walks, size = self._walks, len(self._walks.basis.kept)
        steps = len(walks.paths.means) if self._added else self.steps
        whole = [each.shape for each in walks.paths] == [
            (steps, each) for each in (size, size * (size + 1) // 2, 2 * size)
        ]
        for rows in filter(None, (self._series, self._added)):
            whole = whole and {each.shape for each in rows[1:] if each is not None} == {rows.x.shape[:1]}
            whole = whole and rows.x.shape[1:] == (self._design.size,) and rows.steps.max(initial=0) < self.steps
        if not (whole and 0 <= self.particles <= MOST_PARTICLES):
            raise ValueError("the paths do not fit the steps")
        walks.recent.verify(size)
        super()._verify()
