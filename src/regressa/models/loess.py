"""Locally weighted regression."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from regressa.arrays import Floats
from regressa.data.output import Frame
from regressa.data.source import Data
from regressa.design.design import Design
from regressa.design.recipe import PerRow
from regressa.design.rows import Rows
from regressa.design.tiles import Tile, Tiles
from regressa.display.summary import Grid, Summary, figure
from regressa.errors import DataError, FormulaError, OptionError
from regressa.inference.intervals import Band
from regressa.kernels.condensed import Condensed, may_condense
from regressa.kernels.local import VARIANCE, Neighbourhood
from regressa.kernels.loess import Sample, best_span, smooth, trimmed_deviations
from regressa.kernels.patches import Patches
from regressa.models.features import Features, prepare_numeric
from regressa.models.interval_fit import IntervalFit
from regressa.models.intervals import symmetric
from regressa.models.smoothing import within_one
from regressa.models.storage import saveable
from regressa.models.training import Training, require_choice, require_count
from regressa.resources import require_memory_for
from regressa.threads import computing

_MOST_TERMS = 66
_MOST_ROWS = (math.inf, 1_000_000, 300_000, 300_000, 100_000)  # in one column, in two, and so on
_REMEDY = "Use rg.forest, or splines in rg.lm"


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class LoessFit(IntervalFit):
    """It holds the rows, since each prediction is a fit to them. Its intervals ignore the bias of smoothing."""

    span: float
    degree: int
    iterations: int
    sigma: float
    df_residual: float
    enp: float  # the equivalent number of parameters
    trace: float  # of the matrix that turns responses into fitted values
    _features: Features
    _rows: tuple[Floats, Floats, Floats]
    _robust: Floats | None
    _patches: tuple[Floats, Floats, Floats]
    _units: tuple[float, float, float]  # the response's centre and scale, and the weights' scale
    _curve: Floats | None

    @property
    def cv_curve(self) -> Frame:
        """The spans that were tried, and their leave-one-out errors: squared, or for a robust fit absolute."""
        if self._curve is None:
            raise OptionError('This fit was given its span. Fit with span="cv".')
        name, power = ("mae", 1) if self.iterations > 1 else ("mse", 2)
        return self._table({"span": self._curve[0].copy(), name: self._curve[1] * self._units[1] ** power})

    def summary(self) -> Summary:
        kind = ("constant", "linear", "quadratic")[self.degree]
        span = figure(self.span) + ", by leave-one-out error" * (self._curve is not None)
        facts = [("Rows", f"{self.nobs:,}"), ("Span", span), ("Local fits", kind)]
        if self.iterations > 1:
            facts.append(("Robustness", f"{self.iterations} iterations of the biweight"))
        cells = figure(self.sigma), figure(self.df_residual), figure(self.enp, 4)
        grid = Grid(("Residual standard error", "Degrees of freedom", "Equivalent parameters"), [cells], "rrr")
        notes = self._row_notes()
        if len(self._patches[0]) or may_condense(self._rows[0]):
            notes.append("Fits are interpolated where that is within 0.1% of the response's standard deviation.")
        return Summary("Local regression (loess)", self._call(), grid, facts, notes)

    def _statistics(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("nobs", "span", "degree", "enp", "sigma", "df_residual")}

    @cached_property
    def _smoother(self) -> Condensed:
        return Condensed(*self._rows, self._robust, Neighbourhood(self.span, self.degree, len(self._features.columns)))

    def _at(self, tile: Tile, count: int) -> Floats:
        return Patches(*self._patches).at(self._smoother, self._features.matrix(tile), count)

    def _mean(self, tile: Tile) -> Floats:
        return self._units[0] + self._units[1] * self._at(tile, 1)[0]

    def _ready_for_intervals(self, tiles: Tiles) -> Tiles:
        return tiles

    def _interval(self, tile: Tile, level: float, weights: Floats | None = None) -> Band:
        (centre, scale, weight), (fit, variance) = self._units, self._at(tile, VARIANCE + 1)
        error = self.sigma * np.sqrt(np.maximum(variance, 0) / weight)
        noise = None if weights is None else self.sigma / np.sqrt(weights)
        return symmetric(centre + scale * fit, error, noise, level, self.df_residual)

    def _verify(self) -> None:
        x, y, weights = self._rows
        if x.shape != (*y.shape, len(self._features.names)) or weights.shape != y.shape:
            raise ValueError("the rows do not match their responses")
        if self.degree not in range(3) or not self.span * len(y) >= 1 or not np.isfinite(x).all():
            raise ValueError("the local fits are not possible")
        super()._verify()


@computing
def loess(
    formula: str,
    data: Data,
    *,
    span: float | str = 0.75,
    degree: int = 2,
    family: str = "gaussian",
    iterations: int | None = None,
    normalize: bool = True,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    seed: int = 0,
) -> LoessFit:
    """Fit a polynomial around each point to its nearest rows, as R's loess does with surface = "direct".

    Args:
        formula: An R formula with a few predictors, such as "y ~ x + z".
        data: A frame, a dict of columns, a path or a File.
        span: The share of the rows in each local fit; or cv, to choose it by leave-one-out error.
        degree: Of the local polynomials: 0, 1 or 2.
        family: With symmetric, rows with large residuals lose their weight.
        iterations: The rounds of fitting: by default one, or four for the symmetric family.
        normalize: Measure each of several predictors in its trimmed standard deviation, and not in its own units.
        weights: R's prior weights: a column or an expression.
        freq_weights: How many rows each row stands for: a column or an expression.
        seed: Chooses the rows that judge a span, where there are several predictors and many rows.
    """
    chosen = isinstance(span, str) and span == "cv"
    if not chosen and not (isinstance(span, Real) and not isinstance(span, bool) and 0 < float(span) < 1e100):
        raise OptionError(f'span must be a positive share of the rows, such as 0.75, or "cv"; not {span!r}.')
    require_count("degree", degree, 0, 2)
    require_choice("family", family, ("gaussian", "symmetric"))
    rounds = (4 if family == "symmetric" else 1) if iterations is None else iterations
    require_count("iterations", rounds, 1, 100)
    require_count("seed", seed, 0)
    if normalize not in (True, False):
        raise OptionError(f"normalize must be True or False, not {normalize!r}.")
    training = prepare_numeric("loess", formula, data, weights, freq_weights)
    features = _main_effects(Features.of(training.tiles), training.tiles.design)
    local = Neighbourhood(1.0 if chosen else float(span), int(degree), len(features.columns))
    features, sample, units = _gathered(training, features, local, normalize)
    _require_rows(sample.x, local)
    curve = None
    if chosen:
        best, curve = best_span(sample, local, rounds, seed)
        local = local._replace(span=best)
    return _finished(training, features, sample, units, local, int(rounds), curve)


def _finished(
    training: Training,
    features: Features,
    sample: Sample,
    units: tuple[float, float, float],
    local: Neighbourhood,
    rounds: int,
    curve: Floats | None,
) -> LoessFit:
    surface, smoother = smooth(sample, local, rounds)
    fit = LoessFit(
        training.tiles.design,
        training.origin,
        span=local.span,
        degree=local.degree,
        iterations=rounds,
        sigma=surface.sigma * units[1] * math.sqrt(units[2]),
        df_residual=surface.df,
        enp=surface.parameters,
        trace=surface.trace,
        _features=features,
        _rows=sample[:],
        _robust=surface.robust,
        _patches=surface.patches[:],
        _units=units,
        _curve=curve,
        _source=training.source,
    )
    vars(fit)["_smoother"] = smoother
    return fit


def _main_effects(features: Features, design: Design) -> Features:
    """A local fit has every interaction anyway, so as in R x * z means x + z."""
    recipe = design.recipe
    if alone := [each for place, each in enumerate(recipe.variables) if (place,) not in recipe.terms]:
        raise FormulaError(f"loess finds interactions itself. Join {alone[0].label} to the other predictors with +.")
    kept = [k for k, column in enumerate(features.columns) if len(recipe.terms[design.layout.term_of[column]]) == 1]
    if not kept:
        raise DataError("No predictor varies over the rows that are used, so there is nothing to fit.")
    names = (*(features.names[k] for k in kept), *features.names[len(features.columns) :])
    return Features(names, features.columns[kept], features.centre[kept], features.scale[kept], features.references)


def _gathered(
    training: Training, features: Features, local: Neighbourhood, normalize: bool
) -> tuple[Features, Sample, tuple[float, float, float]]:
    (tiles, origin, _), width = training, len(features.names)
    count = int(origin.census.observations) + origin.census.complete - origin.census.counted
    if (terms := math.comb(local.width + local.degree, local.degree)) > _MOST_TERMS:
        raise DataError(
            f"A local fit of degree {local.degree} in {local.width:,} columns has {terms:,} coefficients, and the most "
            f"is {_MOST_TERMS}. Use a lower degree or fewer predictors, or rg.kernel or rg.forest."
        )
    if count > (most := _MOST_ROWS[:width][-1]):
        raise DataError(
            f"In {width:,} columns loess would take too long for {count:,} rows; the most is {most:,}. {_REMEDY}."
        )
    require_memory_for(f"loess on {count:,} rows", 8 * count * (24 + 3 * width + 20 * (width > 1)), _REMEDY)
    if origin.census.counted < origin.census.complete:  # as in R, rows of weight zero take places in a neighbourhood
        tiles = Tiles(tiles.design, tiles.table, "complete", unseen="nan").plan()
    rows = Rows.joined(list(tiles.each(lambda tile: Rows.of(tile, features.matrix(tile)))))
    x, y, weights = rows.x, rows.y, rows.weights
    if tiles.design.recipe.frequencies:
        x, y, weights = (np.repeat(each, rows.counts.astype(np.intp), 0) for each in (x, y, weights / rows.counts))
    if width == 1:
        order = np.argsort(x[:, 0])
        x = x.take(order, axis=0)
        y, weights = y.take(order), weights.take(order) if tiles.design.recipe.weights else weights
    else:
        design, numeric = tiles.design, x[:, : local.width]
        own = trimmed_deviations(numeric) if normalize else design.column_scale[features.columns] / features.scale
        divisors = np.where(design.layout.number_of[features.columns] >= 0, own, 1.0)
        features, numeric[:] = features._replace(scale=features.scale * divisors), numeric / divisors
    (y, centre, scale), weight = within_one(y, weights), float(weights.mean())
    return features, Sample(x, y, weights / weight), (centre, scale, weight)


def _require_rows(x: Floats, local: Neighbourhood) -> None:
    terms, rows = len(local.terms(x)), local.rows(len(x))
    if rows <= terms:
        larger = f"a span of at least {math.ceil(1000 * (terms + 1) / len(x)) / 1000:g}, " * (terms < len(x))
        raise DataError(
            f"A span of {local.span:g} puts {rows:,} of the {len(x):,} rows in each local fit, too few for its "
            f"{terms} coefficients. Use {larger}a lower degree or more rows."
        )
