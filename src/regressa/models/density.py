"""Parzen and histogram estimates of a density."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from types import MappingProxyType
from typing import Any, Literal

import numpy as np

from regressa.arrays import Floats
from regressa.data.source import Data
from regressa.design.recipe import PerRow
from regressa.design.tiles import Tile
from regressa.display.summary import Grid, Summary, figure
from regressa.errors import OptionError, listing
from regressa.kernels.bandwidths import by_likelihood, by_rule
from regressa.kernels.histogram import MOST_BINS, MOST_CELLS, Histogram, usual_edges
from regressa.kernels.parzen import Bells
from regressa.models.distribution import (
    DistributionFit,
    Observed,
    column_names,
    observed,
    prepare_distribution,
    values_of,
)
from regressa.models.smoothing import given_bandwidths, require_resolvable
from regressa.models.storage import saveable
from regressa.models.training import require_choice, require_count
from regressa.threads import computing

saveable(Histogram)

_RULES = {
    "auto": "Silverman's rule, narrowed if that is clearly better",
    "silverman": "Silverman's rule",
    "scott": "Scott's rule",
    "cv": "leave-one-out likelihood",
}


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class ParzenFit(DistributionFit):
    """It holds the rows, since the density is a mixture with a Gaussian bell on each."""

    _rule: str
    _centre: Floats
    _widths: Floats
    _rows: Floats  # from the centre, in bandwidths
    _weights: Floats | None

    @property
    def bandwidth(self) -> Mapping[str, float]:
        """For each column, the bells' standard deviation."""
        return MappingProxyType(dict(zip(self.columns, self._widths.tolist(), strict=True)))

    @cached_property
    @computing
    def loglik(self) -> float:
        """Of the training rows, each of which has its own bell under it."""
        logs = self._bells.at(self._rows)[0] - self._log_volume(self._bells, self._widths)
        return float(logs.sum() if self._weights is None else logs @ self._weights)

    def summary(self) -> Summary:
        grid = Grid(("", "Bandwidth"), [(name, figure(value)) for name, value in self.bandwidth.items()], "lr")
        facts = [("Rows", f"{self.nobs:,}"), ("Kernel", "Gaussian"), ("Bandwidth", _RULES.get(self._rule, "as given"))]
        return Summary("Parzen density", self._call(), grid, facts, self._row_notes())

    def _statistics(self) -> dict[str, Any]:
        return {"nobs": self.nobs} | {f"bandwidth_{name}": value for name, value in self.bandwidth.items()}

    @cached_property
    def _shares(self) -> Floats:
        if self._weights is None:
            return np.broadcast_to(1.0, len(self._rows))
        return np.maximum(self._weights / self._weights.mean(), 1e-200)

    @cached_property
    def _bells(self) -> Bells:
        return Bells(self._rows, self._shares)

    @property
    def _quick(self) -> bool:
        return len(self._widths) == 1 and self._bells.lattice is not None

    @staticmethod
    def _log_volume(bells: Bells, widths: Floats) -> float:
        return math.log(bells.total) + np.log(widths * math.sqrt(2 * math.pi)).sum()

    def _placed(self, columns: Any, x: Floats) -> Floats:
        points = x - self._centre[columns]
        points *= 1 / self._widths[columns]
        return points

    def _logs(self, bells: Bells, columns: Any, x: Floats) -> Floats:
        return bells.at(self._placed(columns, x))[0] - self._log_volume(bells, self._widths[columns])

    def _mean(self, tile: Tile) -> Floats:
        points = self._placed(slice(None), values_of(tile))
        return self._bells.heights(points, self._log_volume(self._bells, self._widths))

    def _log_density(self, x: Floats) -> Floats:
        return self._logs(self._bells, slice(None), x)

    def _marginal(self, columns: Sequence[int]) -> Callable[[Floats], Floats]:
        bells = Bells(self._rows[:, columns], self._shares)
        return lambda x: self._logs(bells, list(columns), x)

    def _draw(self, count: int, random: np.random.Generator) -> Floats:
        chances = None if self._weights is None else self._weights / self._weights.sum()
        rows = self._rows[random.choice(len(self._rows), count, p=chances)]
        return self._centre + self._widths * (rows + random.normal(size=rows.shape))

    def _verify(self) -> None:
        if self._rows.shape != (*self._shares.shape, len(self.columns)) or not np.isfinite(self._rows).all():
            raise ValueError("the rows do not match their columns")
        if not (self._centre.shape == self._widths.shape == (len(self.columns),) and (self._widths > 0).all()):
            raise ValueError("the bandwidths do not match their columns")
        super()._verify()


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class HistogramFit(DistributionFit):
    """The density is zero outside the cells that hold rows."""

    loglik: float
    _histogram: Histogram

    @property
    def edges(self) -> Mapping[str, Floats]:
        """Of each column's bins. A bin holds its lower edge, and the last its upper one too."""
        return MappingProxyType(dict(zip(self.columns, map(np.copy, self._histogram.edges), strict=True)))

    def summary(self) -> Summary:
        rows = [(name, f"{len(own) - 1:,}", figure(own[0]), figure(own[-1])) for name, own in self.edges.items()]
        facts = [
            ("Rows", f"{self.nobs:,}"),
            ("Cells with rows", f"{len(self._histogram.cells):,}"),
            ("Log-likelihood", figure(self.loglik)),
        ]
        grid = Grid(("", "Bins", "From", "To"), rows, "lrrr")
        return Summary("Histogram density", self._call(), grid, facts, self._row_notes())

    def _statistics(self) -> dict[str, Any]:
        bins = {f"bins_{name}": len(own) - 1 for name, own in self.edges.items()}
        return {"nobs": self.nobs, "loglik": self.loglik} | bins

    def _log_density(self, x: Floats) -> Floats:
        return self._histogram.log_density(x)

    def _marginal(self, columns: Sequence[int]) -> Callable[[Floats], Floats]:
        return self._histogram.marginal(columns).log_density

    def _steps(self, column: int) -> Floats:
        return self._histogram.edges[column]

    def _draw(self, count: int, random: np.random.Generator) -> Floats:
        return self._histogram.draw(count, random)

    def _verify(self) -> None:
        edges, cells, shares = self._histogram
        if len(edges) != len(self.columns) or not cells.shape == shares.shape == (cells.size,):
            raise ValueError("the shares do not match their cells")
        super()._verify()


@computing
def density(
    formula: str,
    data: Data,
    *,
    method: Literal["parzen", "histogram"] | None = None,
    bandwidth: float | Sequence[float] | str = "auto",
    bins: int | Sequence[float] | Sequence[Any] | None = None,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    seed: int = 0,
) -> ParzenFit | HistogramFit:
    """Estimate the probability density of some columns, by Gaussian bells on the rows or by a histogram.

    Args:
        formula: A formula without a response, such as "~ x + log(z)".
        data: A frame, a dict of columns, a path or a File.
        method: The kind of density: by default parzen, or histogram if there are bins.
        bandwidth: The bells' standard deviation in the data's units: one, or one for each column. Or a way to choose
            it: auto, silverman, scott or cv.
        bins: A histogram's number of bins or their edges; with several columns, a number or one such entry for each.
        weights: Each row's share of the density: a column or an expression.
        freq_weights: How many rows each row stands for: a column or an expression.
        seed: Chooses the rows that judge a bandwidth, where there are many.
    """
    require_choice("method", method, (None, "parzen", "histogram"))
    require_count("seed", seed, 0)
    binned = method == "histogram" or bins is not None
    if binned and (method == "parzen" or not (isinstance(bandwidth, str) and bandwidth == "auto")):
        raise OptionError("A histogram has bins, and a Parzen density has a bandwidth. Give the options of one.")
    tiles, origin, source = training = prepare_distribution(formula, data, weights, freq_weights)
    names = column_names(tiles.design)
    widths = given_bandwidths(bandwidth, names, list(_RULES))
    x, given, count, effective, _ = rows = observed(training, "Fit a sample of the rows")
    shares = np.broadcast_to(1.0, len(x)) if given is None else given
    if binned:
        histogram = Histogram.of(x, shares, _edges(bins, names, rows))
        loglik = histogram.mean_log_density * float(shares.sum())
        return HistogramFit(tiles.design, origin, count, loglik, histogram, _source=source)
    rule = str(bandwidth) if widths is None else ""
    if widths is None:
        widths = by_rule(rule, x, given, effective)
        if rule in ("auto", "cv"):
            widths = by_likelihood(x, shares / shares.mean(), widths, rule == "auto", seed)
    centre = np.median(x[:: len(x) // 64 + 1], axis=0)
    require_resolvable(rows.ranges / widths)
    x -= centre
    x *= 1 / widths
    fit = ParzenFit(tiles.design, origin, count, rule, centre, widths, x, given, _source=source)
    vars(fit)["_bells"] = Bells(x, fit._shares)  # now, and not in each thread of the first prediction
    return fit


def _edges(bins: Any, names: Sequence[str], rows: Observed) -> list[Floats]:
    if bins is None:
        edges = usual_edges(rows.x, rows.weights, rows.effective)
    else:
        each = list(bins) if isinstance(bins, Sequence) or np.ndim(bins) else [bins]
        each = each * len(names) if len(each) == 1 else [each] if len(names) == 1 else each
        if len(each) != len(names):
            raise OptionError(f"bins must be a number, or have an entry for each of {listing(names)}; not {bins!r}.")
        edges = list(map(_column_edges, each, names, rows.x.T))
    if math.prod(len(own) - 1 for own in edges) > MOST_CELLS:
        raise OptionError("A histogram has at most 2^62 cells. Use fewer bins or columns, or a Parzen density.")
    return edges


def _column_edges(bins: Any, name: str, values: Floats) -> Floats:
    low, high, given = values.min(), values.max(), list(np.ravel(np.array(bins, object)))
    if all(isinstance(each, Real) and not isinstance(each, bool) and math.isfinite(each) for each in given):
        edges = np.array(given, float)
        if len(edges) == 1 and edges[0] % 1 == 0 and 1 <= edges[0] <= MOST_BINS:
            return np.unique(np.linspace(low, high, int(edges[0]) + 1))
        if len(edges) > 1 and (np.diff(edges) > 0).all():
            if edges[0] <= low and high <= edges[-1]:
                return edges
            raise OptionError(f"The edges in bins must cover {name}, which runs from {low:g} to {high:g}.")
    raise OptionError(f"bins for {name} must be a whole number from 1 to {MOST_BINS:,}, or rising edges; not {bins!r}.")
