"""Loess as a whole: robustness iterations, the residual scale, and the choice of a span.

The definitions are those of Cleveland, Grosse and Shyu, Local Regression Models (1992), as R has them.
"""

import math
from typing import NamedTuple

import numpy as np

from regressa import progress
from regressa.arrays import Floats, Mask
from regressa.kernels.condensed import Condensed
from regressa.kernels.copies import are_copies
from regressa.kernels.local import FIT, OWN, SQUARES, Neighbourhood, Smoother
from regressa.kernels.neighbours import distinct_rows, some_of
from regressa.kernels.patches import Patches, interpolated

_OPERATOR_ROWS = 1000
_PROBES = 2000
_WIDEST, _STEP, _PATIENCE = 0.75 * 1.25**4, 1.25, 5


class Sample(NamedTuple):
    """A single column is sorted, and the responses are centred."""

    x: Floats
    y: Floats
    weights: Floats


class Surface(NamedTuple):
    robust: Floats | None
    patches: Patches
    sigma: float
    df: float  # of Student's t for intervals
    parameters: float  # their equivalent number
    trace: float


def trimmed_deviations(x: Floats) -> Floats:
    """Each column's standard deviation without its lowest and highest tenth; one where that leaves no spread."""
    trim = math.ceil(0.1 * len(x))
    middle = np.sort(x.T)[:, trim : len(x) - trim]
    if middle.shape[1] < 2:
        return np.ones(x.shape[1])
    return np.where(middle[:, 0] < middle[:, -1], middle.std(axis=1, ddof=1), 1.0)


def smooth(sample: Sample, local: Neighbourhood, iterations: int) -> tuple[Surface, Smoother]:
    (_, y, weights), robust = sample, None
    smoother, patches, first = _fitted(sample, None, local, OWN + 1)
    counted = weights > 0
    rows, trace, parameters = np.count_nonzero(counted), first[OWN] @ weights, _squares(smoother, first, counted)
    df = delta = rows - 2 * trace + parameters
    if len(y) <= _OPERATOR_ROWS:  # with more, the second trace no longer moves a quantile of t
        left = (np.eye(len(y)) - smoother.operator())[counted]
        square = left @ left.T
        df = np.trace(square) ** 2 / np.vdot(square, square)
    fitted = first[FIT]
    for _ in range(iterations - 1):
        if not (weights @ (found := _biweights(y - fitted, y))):
            break
        smoother, patches, (fitted,) = _fitted(sample, robust := found, local)
    if robust is not None:
        y = _pseudovalues(y, fitted, weights, robust)
        fitted = _fitted(sample._replace(y=y), None, local)[2][FIT]
    sigma = math.sqrt(np.square(y - fitted) @ weights / delta) if delta > 1e-8 * rows else math.nan
    return Surface(robust, patches, sigma, float(df), float(parameters), float(trace)), smoother


def _fitted(
    sample: Sample, robust: Floats | None, local: Neighbourhood, count: int = 1
) -> tuple[Smoother, Patches, Floats]:
    patches = Patches.of(smoother := Condensed(*sample, robust, local))
    return smoother, patches, patches.at(smoother, sample.x, count, errors=not interpolated(sample.x))


def _squares(smoother: Smoother, found: Floats, counted: Mask) -> float:
    """The total of SQUARES. Where it would triple the cost of many exact fits, a sample gives it to about 0.2%.

    A row's SQUARES is nearly in proportion to its OWN, so the rows are drawn evenly along the running sum of that.
    """
    total, lacking = float(found[SQUARES].sum(where=counted)), np.flatnonzero(counted & (found[SQUARES] == 0))
    if len(lacking) <= _PROBES:
        return total + (smoother.at(smoother.x[lacking])[SQUARES].sum() if len(lacking) else 0.0)
    lacking = lacking[np.argsort(found[OWN, lacking], kind="stable")]
    ends = np.cumsum(found[OWN, lacking])
    drawn = smoother.at(smoother.x[lacking[np.searchsorted(ends, (np.arange(_PROBES) + 0.5) / _PROBES * ends[-1])]])
    return total + float(ends[-1] * np.mean(drawn[SQUARES] / drawn[OWN]))


def _biweights(residuals: Floats, y: Floats) -> Floats:
    """Where most rows fit exactly, rounding alone must not pick the outliers."""
    sizes = abs(residuals)
    sizes /= max(6 * np.median(sizes), 1e-10 * abs(y).mean(), 1e-300)
    return np.where(sizes > 0.999, 0.0, np.where(sizes > 0.001, np.square(1 - np.square(sizes)), 1.0))


def _pseudovalues(y: Floats, fitted: Floats, weights: Floats, robust: Floats) -> Floats:
    """Responses whose least-squares fit has the variance of the robust one."""
    residuals = y - fitted
    sizes, roots = (abs(residuals) * np.sqrt(weights))[weights > 0], np.sqrt(robust[weights > 0])
    slope = np.mean(roots * (1 - 5 * np.square(sizes / (6 * np.median(sizes)))))
    return fitted + robust * residuals / (slope if slope > 0 else 1.0)


def best_span(sample: Sample, local: Neighbourhood, iterations: int, seed: int) -> tuple[float, Floats]:
    """By leave-one-out error, with the spans tried and their errors. A robust fit goes by the absolute error."""
    span, curve = _scanned(sample, None, local, 1 if iterations > 1 else 2, seed)
    if iterations > 1:
        robust = smooth(sample, local._replace(span=span), iterations)[0].robust
        span, curve = _scanned(sample, robust, local, 1, seed)
    return span, curve


def _scanned(
    sample: Sample, robust: Floats | None, local: Neighbourhood, power: int, seed: int
) -> tuple[float, Floats]:
    (count, width), tried = sample.x.shape, list[tuple[float, float]]()
    points = distinct_rows(sample.x)[1]
    if not are_copies(points, sample.y, None):  # those leave together
        points = np.arange(count)
    narrowest = min(max((len(local.terms(sample.x)) + 3) / (points.max() + 1), 0.002), 1)
    spans = _WIDEST / _STEP ** np.arange(math.floor(math.log(_WIDEST / narrowest, _STEP)) + 1)
    rows = some_of(count, count if width == 1 else _PROBES, seed)
    y, weights, total = sample.y[rows], sample.weights[rows], np.mean(abs(sample.y) ** power)
    for span in progress.track(spans.tolist(), len(spans), "spans"):
        own = local._replace(span=float(f"{span:.3g}"))
        smoother: Smoother
        if width == 1:
            smoother, _, found = _fitted(sample, robust, own, OWN + 1)
        else:
            found = (smoother := Smoother(*sample, robust, own)).at(sample.x[rows], False)
        left = 1 - found[OWN] * np.bincount(points, smoother.amounts[0])[points[rows]]
        # A row that alone settles its fit says nothing for the span, and counts as if the mean had predicted it.
        errors = np.where(left > 1e-6, (y - found[FIT]) / left, y)
        tried.append((own.span, float(np.average(abs(errors) ** power, weights=weights))))
        losses = [loss for _, loss in tried]
        if len(losses) - np.argmin(losses) > _PATIENCE and losses[-1] > 1.05 * min(losses) < 0.8 * total:
            break
    curve = np.array(tried).T
    return float(curve[0, np.argmax(curve[1] <= curve[1].min() + 1e-12 * total)]), curve
