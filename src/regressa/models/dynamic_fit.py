"""A regression with drifting coefficients: its paths, forecasts and further rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from regressa.arrays import Floats
from regressa.data.output import Frame
from regressa.data.source import Data, Source
from regressa.design.recipe import OFFSET, WEIGHTS, PerRow, split_extras
from regressa.design.tiles import Tile, Tiles
from regressa.display.summary import Grid, Summary, aligned_figures, figure
from regressa.drift.kalman import quadratic
from regressa.errors import OptionError, listing
from regressa.families.base import Family
from regressa.families.laws import Counts, Shares
from regressa.families.links import Link
from regressa.inference.distributions import cutoff, wald_columns
from regressa.inference.intervals import Band, law_ends
from regressa.inference.rows import Noise
from regressa.models.coefficient_fit import Cluster, Vcov
from regressa.models.coefficients import Coefficients
from regressa.models.dynamic_core import MOST_PARTICLES, Drift, Walks, known_as_learnt, learn, link_for, require_room
from regressa.models.glm import glm
from regressa.models.interval_fit import IntervalFit
from regressa.models.more_rows import read_more
from regressa.models.own_errors import OwnErrorsFit
from regressa.models.response import check_response
from regressa.models.storage import saveable
from regressa.models.time_fit import Series, TimeFit, known_by, place, rows_of
from regressa.models.timeline import TIME, Places, checksum
from regressa.models.training import Reread, read_new, require_choice, require_count
from regressa.solvers.updating import translation
from regressa.threads import computing


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class DynamicFit(TimeFit, IntervalFit, OwnErrorsFit):
    """`coef`, `se` and `tidy` are of the last step, and `paths` has them all."""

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

    @computing
    def forecast(
        self, steps: int, *, interval: Literal["confidence", "prediction"] = "prediction", level: float = 0.95
    ) -> Frame:
        """The next steps of a model without predictors. Any other is forecast by `predict`, given their values."""
        require_count("steps", steps, 1, 10_000_000)
        require_choice("interval", interval, ("confidence", "prediction"))
        if needed := [each.label for each in self._design.recipe.for_prediction]:
            raise OptionError(f"A forecast needs values of {listing(needed)}. Give those rows to predict.")
        ahead = np.arange(1, steps + 1)
        tiles = read_new(self._design, {"ahead": ahead}, "complete predictors", "error", {}).tiles
        place(tiles.table, Places(np.full(steps, self.steps - 1), ahead))
        ones = np.ones(steps) if interval == "prediction" else None
        bands = tiles.per_row(lambda tile: self._interval(tile, level, None if ones is None else ones[: tile.count]), 4)
        return self._table({"ahead": ahead} | dict(zip(Band._fields, bands, strict=True)))

    @computing
    def add_rows(
        self, more: Data, *, time: PerRow = None, weights: PerRow = None, offset: PerRow = None
    ) -> "DynamicFit":
        """The fit to the earlier rows and these, with the drift and sigma as they were learnt.

        Args:
            more: Further rows. Without time= they follow the last step.
            time: Their times, if the fit was given an array of them.
            weights: In place of the fit's weights, which are otherwise read from these rows too.
            offset: In place of the offset that the fit was given as an option.
        """
        line, old, more = self._timeline, self._design, self._here(more)
        if (time is not None) != bool(line.time and line.time.is_array) or isinstance(time, str):
            raise OptionError("add_rows takes an array as time= if, and only if, the fit was given one.")
        tiles, _, origin = read_more(self, more, {WEIGHTS: weights, OFFSET: offset})
        self._check_response(tiles)
        design, before = replace(tiles.design, recipe=old.recipe), len(line.steps)
        source = Source(more, split_extras({TIME: time})[1])
        times = line.time.read(source, line.times) if line.time else None
        line = line.extended(tiles.table.rows, times, checksum(tiles.table, known_by(old.recipe), before))
        require_room(design.size, origin.census.counted, len(line), self.particles)
        new, last = Series.of(tiles, line.steps[before:]), self.steps - 1
        new = new._replace(places=new.places + before)
        fit = replace(self, _design=design, _origin=origin, _timeline=line, _source=None)
        if design.variables == old.variables and line.times[last] == self._timeline.times[last]:
            added = Series.joined([self._added, new]) if self._added else new
            # A whole pass for each quarter of growth costs little for each row, and renews the approximation.
            if 4 * len(added.y) <= len(self._series.y) and (walks := self._walks.continued(new, last, len(line))):
                return replace(fit, _walks=walks, _added=added)
        past = self._rows()
        if design.variables != old.variables:
            past = past._replace(x=past.x @ translation(old, design))
        series = Series.joined([past._replace(steps=line.steps[past.places]), new])
        known = known_as_learnt(design, self.drift, self.sigma)
        walks = learn(design, series, len(line), self.family, known, self.particles, self._seed)
        return replace(fit, _walks=walks, _series=series, _added=None)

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

    def _placed(self, found: Reread, places: Places | None = None) -> Reread:
        places = places or self._locate(found.source, found.tiles.table.rows)
        if (places.step < self.steps - 1).any():
            _ = self._whole  # here, where Ctrl-C can stop it, and not in each tile's thread
        return super()._placed(found, places)

    def _linear(self, tile: Tile, with_error: bool) -> tuple[Floats, Floats]:
        working, (step, ahead), result = rows_of(tile), self._places(tile), np.empty((2, tile.count))
        latest = step == self.steps - 1
        if not latest.all():
            result[:] = self._whole.linear(working, step, ahead, with_error)
        if latest.any():
            result[:, latest] = self._walks.at_last().linear(
                working[latest], 0 * step[latest], ahead[latest], with_error
            )
        eta, error = result
        return eta if tile.offset is None else eta + tile.offset, error

    def _mean(self, tile: Tile) -> Floats:
        return self.link.inverse(self._linear(tile, False)[0])

    def _interval(self, tile: Tile, level: float, weights: Floats | None = None) -> Band:
        (eta, error), link, reach = self._linear(tile, True), self.link, cutoff(level, self._df)
        if link.name == "identity":
            wide = reach * (error if weights is None else np.hypot(error, self.sigma / np.sqrt(weights)))
            return Band(eta, error, eta - wide, eta + wide)
        mean, ends = link.inverse(eta), np.array([link.inverse(eta + side * reach * error) for side in (-1, 1)])
        if weights is not None:  # the family's law, with the moments that it has over the linear predictor's
            nodes, masses = np.polynomial.hermite_e.hermegauss(15)
            means, masses = np.array([link.inverse(eta + node * error) for node in nodes]), masses / masses.sum()
            middle, noise = masses @ means, Noise(self.family)
            own, between = (
                self.dispersion * (masses @ self.family.variance(means)) / weights,
                masses @ (means - middle) ** 2,
            )
            reached = np.rint(ends * weights) / weights if isinstance(noise.law, Counts | Shares) else ends
            ends = law_ends(noise, link, middle, own + between, reach, weights)
            # A law of so much variance piles up at zero, and must then reach as far as the mean itself may lie.
            ends = np.where(between < own, ends, [np.fmin(ends[0], reached[0]), np.fmax(ends[1], reached[1])])
        return Band(mean, error * link.slope(eta, mean), *ends)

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
