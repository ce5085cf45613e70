"""From a series and what is known of its drift to the coefficients' paths."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers, Mask
from regressa.design.design import Design
from regressa.drift.approximation import Approximation, for_family, for_gaussian
from regressa.drift.kalman import Kalman, Paths, State, Track, quadratic
from regressa.drift.particles import filter_particles
from regressa.drift.recent import Recent
from regressa.errors import DataError, OptionError, suggestion
from regressa.families.base import Family
from regressa.families.catalogue import link_of
from regressa.families.links import Link
from regressa.linalg.gram import triangle_of
from regressa.linalg.rank import dependence
from regressa.models.coefficients import Coefficients
from regressa.models.storage import saveable
from regressa.models.time_fit import Series
from regressa.resources import require_memory_for

MOST_COEFFICIENTS, MOST_PARTICLES = 200, 1_000_000
_RUN = 2**12
_CELLS = 2**20  # of covariances, at once

for _part in (Paths, Series, State, Track, Recent):
    saveable(_part)


class Drift(Coefficients):
    """The standard deviation of each coefficient's steps. The intercept's is of the level at the columns' `centre`."""

    def __init__(self, names: Sequence[str], values: Floats, centre: Floats) -> None:
        super().__init__(names, values)
        self.centre = Coefficients(names, centre)


class Known(NamedTuple):
    """In the data's units, with NaN for what is to be estimated."""

    drift: Floats
    centre: Floats
    sigma: float


@saveable
class WalkBasis(NamedTuple):
    """The columns whose coefficients walk independently: some working ones, less `centre` and over `spread`."""

    kept: Integers
    centre: Floats
    spread: Floats
    null: Floats  # combinations of the working columns that vanished in training
    unit: float  # of the linear predictor

    def of(self, x: Floats) -> Floats:
        result = np.subtract(x if len(self.kept) == x.shape[1] else x[:, self.kept], self.centre, order="C")
        result /= self.spread
        return result

    def undetermined(self, x: Floats) -> Mask:
        return np.asarray((abs(x @ self.null.T) > 1e-7 * (abs(x) @ abs(self.null.T) + 1e-3)).any(axis=1))

    def natural(self, design: Design) -> tuple[Floats, Floats]:
        """R's coefficients, as a factor for each times a matrix's combinations of the walks."""
        matrix = np.eye(len(self.kept))
        if design.recipe.intercept:
            matrix[0, 1:] = -((self.centre + design.column_shift[self.kept]) / self.spread)[1:]
        return design.column_scale[self.kept] / self.spread * self.unit, matrix


@saveable
@dataclass(frozen=True, eq=False)
class Walks:
    basis: WalkBasis
    variances: Floats  # of each walk's steps, and last of the noise
    centre: Floats  # of all the columns, in the data's units
    recent: Recent
    paths: Paths
    effective: Floats | None  # each step's effective number of particles
    family: Family
    deviance: float
    edf: float
    loglik: float
    converged: bool

    def at_last(self) -> "Walks":
        """With the latest step as the whole of its smoothed paths."""
        mean, covariance, _ = self.recent.last
        return replace(self, paths=Paths(mean[None], covariance[np.tril_indices(len(mean))][None], np.empty((0, 0))))

    def linear(self, working: Floats, step: Integers, ahead: Integers, with_error: bool) -> tuple[Floats, Floats]:
        """Some rows' linear predictors without the offset, and their standard errors."""
        x, variance = self.basis.of(working), np.zeros(len(step))
        eta = np.einsum("ij,ij->i", x, self.paths.means[step]) * self.basis.unit
        eta[self.basis.undetermined(working)] = np.nan
        length = max(_CELLS // x.shape[1] ** 2, 1)
        for start in range(0, len(step) * with_error, length):
            run = slice(start, start + length)
            variance[run] = np.einsum("ij,ij->i", quadratic(x[run]), self.paths.covariances[step[run]])
            variance[run] += abs(ahead[run]) * (x[run] ** 2 @ self.variances[:-1])
        return eta, np.where(eta == eta, np.sqrt(np.maximum(variance, 0)) * self.basis.unit, np.nan)

    def continued(self, rows: Series, last: int, steps: int) -> "Walks | None":
        """With only `recent` brought up to date, by rows from the step `last` on. None if that cannot be done."""
        basis, link = self.basis, link_for(self.family)
        if (rows.steps < last).any() or basis.undetermined(rows.x).any():
            return None
        y = (rows.y - rows.offset) / basis.unit if link.name == "identity" else rows.y
        given, counts = (
            (basis.of(rows.x), y, rows.weights, rows.offset),
            np.bincount(rows.steps - last, minlength=steps - last),
        )
        recent = self.recent.continued(given, counts, self.family, link, self.variances.copy())
        return recent and replace(self, recent=recent)


def link_for(family: Family) -> Link:
    """The one under which a walk cannot leave the family's range."""
    return link_of("identity" if family.name == "gaussian" else "logit" if family.mean_range[1] == 1 else "log", family)


def known_from(design: Design, drift: Any, sigma: float) -> Known:
    layout = design.layout
    values, centre = np.full((2, design.size), np.nan)
    if drift is not None and not isinstance(drift, Mapping):
        values[:] = _size(drift[0] if isinstance(drift, list) and len(drift) == 1 else drift)  # as --drift 0.1 gives
    terms = [design.recipe.term_labels[term] if term >= 0 else "" for term in layout.term_of]
    # A coefficient's own entry has the last word over its term's.
    for name in sorted(drift, key=lambda name: name in layout.names) if isinstance(drift, Mapping) else ():
        if not (chosen := [j for j, pair in enumerate(zip(layout.names, terms, strict=True)) if name and name in pair]):
            raise OptionError(
                f"drift names {name!r}, which is no term or coefficient. {suggestion(str(name), layout.names, 'terms')}"
            )
        values[chosen] = np.nan_to_num(drift[name]) if isinstance(drift, Drift) else _size(drift[name])
    if isinstance(drift, Drift):
        centre = np.array([drift.centre.get(name, np.nan) for name in layout.names])
    elif not np.isnan(values[0]):
        centre[:] = 0
    return Known(values, centre, sigma)


def known_as_learnt(design: Design, drift: Drift, sigma: float) -> Known:
    """A coefficient that only further rows determine drifts as the others of its term do."""
    names, terms = design.layout.names, design.layout.term_of
    sizes = np.array([drift.get(name, np.nan) for name in names])
    for j in np.flatnonzero(np.isnan(sizes)):
        others = sizes[(terms == terms[j]) & ~np.isnan(sizes)]
        sizes[j] = others.mean() if len(others) else 0.0
    return Known(sizes, np.array([drift.centre.get(name, 0.0) for name in names]), sigma)


def _size(value: Any) -> float:
    if not isinstance(value, Real) or isinstance(value, bool) or not 0 <= float(value) < np.inf:
        raise OptionError(
            "drift is the standard deviation of a coefficient's steps: a number of zero or more, or such numbers by "
            f"term, as in {{'x': 0.1}}; not {value!r}."
        )
    return float(value)


def require_room(size: int, rows: int, steps: int, particles: int) -> None:
    if not 0 < size <= MOST_COEFFICIENTS:
        raise DataError(
            f"dynamic fits 1 to {MOST_COEFFICIENTS} coefficients, and this formula has {size:,}. Change it."
        )
    needed = 8 * (rows * (4 * size + 16) + steps * (1.5 * size + 4) * size + particles * (size + 12))
    require_memory_for(
        f"The paths of {size} coefficients over {steps:,} steps", needed, "Use fewer terms, or a coarser time="
    )


def learn(design: Design, series: Series, steps: int, family: Family, known: Known, particles: int, seed: int) -> Walks:
    link, linear = link_for(family), family.name == "gaussian"
    y = series.y - series.offset if linear else series.y
    basis, centre, base = _basis(design, series.x, y if linear else 0 * y, known)
    x, bounds = basis.of(series.x), np.r_[0, np.cumsum(np.bincount(series.steps, minlength=steps))]
    if len(y) <= len(base) and (np.isnan(known.sigma) or np.isnan(known.drift).any()):
        raise DataError("The variances can be learnt only from more rows than coefficients. Give more, or fewer terms.")
    if linear:  # least squares is taken out first, so that the response's units and location cost no digits
        size, y = abs(y).max() or 1.0, y - x @ base
        basis = basis._replace(unit=float(max(abs(y).max(), 1e-15 * size)))
        y, base = y / basis.unit, base / basis.unit
    factors, matrix = basis.natural(design)
    given = np.append(known.drift[basis.kept] / factors, known.sigma / basis.unit) ** 2
    track = Track(x, np.array(y), np.array(series.weights), bounds)
    if linear:
        found = for_gaussian(track, family, given, (1e-15 * size / basis.unit) ** 2 * float(series.weights.mean()))
    else:
        found = for_family(track, series.offset, family, link, given)
    drift, noise = found.variances[:-1], found.variances[-1]
    kalman = Kalman(found.track, drift, noise, lead=matrix[0]).smooth()
    paths, effective = kalman.paths, None
    if not np.isfinite(paths.means.sum()):
        raise DataError(
            "The drift is too large beside the noise to filter with. Give a smaller drift, or leave it out."
        )
    if particles:
        offset = np.zeros(len(y)) if linear else np.array(series.offset)
        prior = _prior(track, offset, link, paths.means[0], noise)
        filtered, effective = filter_particles(
            track, offset, found.family, found.variances, prior, matrix[0], particles, seed
        )
        paths = paths._replace(filtered=filtered)
    recent = Recent.of(track, series.offset, found.track, kalman, link)
    recent.last.mean[:] += base  # for a Gaussian model this is also the start of its track; for others base is zero
    paths.means[:] += base
    paths.filtered[:, : len(base)] += matrix @ base
    rescaled = bool(np.isnan(known.sigma)) and not np.nan_to_num(known.drift).any()
    deviance, loglik = _likelihood(series, found, kalman, link, basis.unit, rescaled)
    edf = len(base) + float(drift @ kalman.expected)
    return Walks(
        basis, found.variances, centre, recent, paths, effective, found.family, deviance, edf, loglik, found.converged
    )


def _basis(design: Design, x: Floats, y: Floats, known: Known) -> tuple[WalkBasis, Floats, Floats]:
    """With the centre in the data's units, and the coefficients of least squares."""
    runs = [slice(start, start + _RUN) for start in range(0, len(y), _RUN)]
    upper = triangle_of(np.concatenate([triangle_of(np.column_stack([x[run], y[run]])) for run in runs]))
    upper, target, shift = upper[:, :-1], upper[:, -1], design.column_shift
    norms = np.linalg.norm(upper, axis=0) + abs(shift) * len(y) ** 0.5
    dropped, null = dependence(upper, lambda _, recipe: 1e-13 * float(abs(recipe) @ norms))
    if not len(kept := np.delete(np.arange(design.size), dropped)):
        raise DataError("Every column is zero in the rows that are used, so there is nothing to fit.")
    own, centre, means = upper[:, kept], np.zeros(design.size), np.zeros(design.size)
    if intercept := design.recipe.intercept:
        means[1:] = upper[0, 1:] / upper[0, 0]
        usual = np.where(design.layout.number_of < 0, 0.0, means)
        centre = np.where(np.isnan(known.centre), usual, known.centre * design.column_scale - shift)
    natural = (centre + shift) / design.column_scale
    centre = np.where(known.drift == 0, means, centre)[kept]  # where a fixed coefficient's column lies is no matter
    spread = np.linalg.norm(own[int(intercept) :], axis=0) / len(y) ** 0.5
    spread[: int(intercept)] = 1
    base = np.linalg.lstsq((own - np.outer(own[:, 0], centre)) / spread, target)[0]
    return WalkBasis(kept.astype(np.int64), centre, spread, null, 1.0), natural, base


def _prior(track: Track, offset: Floats, link: Link, first: Floats, noise: float) -> tuple[Floats, Floats]:
    """A wide law for the first coefficients, since particles cannot be drawn from a flat one."""
    if link.name == "identity":
        return 0 * first, np.full(len(first), 30 * (1 + np.sqrt(noise / track.weights.mean())))
    y, weights = track.y[:10], track.weights[:10]
    level = (weights @ y + 0.5 * (link.name == "logit" or not y.any())) / (weights.sum() + (link.name == "logit"))
    flat = np.linalg.lstsq(track.x.T @ track.x, track.x.sum(axis=0))[0]
    mean = flat * (link.link(np.array([level]))[0] - offset[:10].mean())
    return mean, 2 ** np.ceil(np.log2(np.clip(abs(first - mean), 2, 16)))


class _Observed(NamedTuple):
    y: Floats
    trials: Floats | None
    prior: Floats | None
    frequency: Floats | None
    weights: Floats | None


def _likelihood(
    series: Series, found: Approximation, kalman: Kalman, link: Link, unit: float, rescaled: bool
) -> tuple[float, float]:
    """The deviance, and the log-likelihood with the first coefficients as parameters and the steps integrated out.

    As in R, a dispersion that was estimated is `rescaled` to suit the likelihood.
    """
    family, noise, weights, rows = found.family, found.variances[-1], series.weights, len(series.y)
    if link.name == "identity":
        deviance = float(weights @ kalman.residuals**2)
        noise = (scale := kalman.squares / rows if rescaled else 1.0) * noise
        loglik = np.log(weights).sum() - rows * (np.log(2 * np.pi * noise) + 2 * np.log(unit))
        squares = rows if rescaled else kalman.squares / scale
        return deviance * unit * unit, float(loglik - squares - kalman.log_determinant) / 2
    eta = found.track.y - kalman.residuals + series.offset
    deviance = float(weights @ family.terms(link, series.y, eta, None).deviance)
    penalised = deviance + noise * float(found.variances[:-1] @ kalman.scores)
    noise = family.loglik_dispersion(penalised, rows, weights.sum()) if rescaled else noise
    prior = weights if series.trials is None else weights / series.trials
    observed: Any = _Observed(series.y, series.trials, prior, None, weights)
    excess = np.sum(family.loglik_excess(observed, noise, link, lambda: eta))
    return deviance, float(excess + found.gain - (penalised / noise + kalman.log_determinant) / 2)
