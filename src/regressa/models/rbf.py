"""A radial basis function network."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.data.output import Frame, unique_names
from regressa.data.source import Data
from regressa.design.recipe import PerRow
from regressa.design.rows import Rows
from regressa.design.tiles import Tile
from regressa.display.summary import Grid, Summary, figure
from regressa.kernels.centres import k_means
from regressa.kernels.copies import are_copies
from regressa.kernels.distances import kernel_sums
from regressa.kernels.neighbours import distinct_rows
from regressa.kernels.network import Layer, bells, best_width, from_moments, moments
from regressa.models.features import Features, prepare_numeric, require_between, standardised
from regressa.models.fit import Fit
from regressa.models.storage import saveable
from regressa.models.training import require_count
from regressa.resources import current, require_memory_for
from regressa.threads import computing

MOST_CENTRES = 5000
_SAMPLE = 10_000

saveable(Layer)


@computing
def rbf(
    formula: str,
    data: Data,
    *,
    centres: int | None = None,
    width: float | None = None,
    penalty: float | None = None,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    seed: int = 0,
) -> "RbfFit":
    """Fit a radial basis function network: a ridge regression on Gaussian bells around k-means centres.

    Args:
        formula: An R formula, such as "price ~ .".
        data: A frame, a dict of columns, a path or a File.
        centres: The number of bells; by default ten times the root of the rows, and at most 500.
        width: The bells' standard deviation, in those of the predictors; by default it is chosen from the data.
        penalty: The strength of the ridge penalty on the output layer; by default it is chosen from the data.
        weights: R's prior weights: a column or an expression.
        freq_weights: How many rows each row stands for: a column or an expression.
        seed: Sets the starts of k-means, and the sample of large data that places the centres.
    """
    require_count("centres", 1 if centres is None else centres, 1, MOST_CENTRES)
    require_count("seed", seed, 0)
    width = None if width is None else require_between("width", width, 1e-12, 1e12)
    penalty = None if penalty is None else require_between("penalty", penalty, 0, 1e100)
    tiles, origin, source = prepare_numeric("rbf", formula, data, weights, freq_weights)
    features, census = Features.of(tiles), origin.census
    count = min(int(centres or min(10 * census.observations**0.5, 500)), census.counted)
    size, columns = min(max(_SAMPLE, 5 * count), census.counted), len(features.names)
    needed = 8.0 * ((5000 + 9 * count) * count * current().threads + 5 * size * columns)
    require_memory_for(f"A network of {count:,} centres in {columns:,} columns", needed, "Use fewer centres or columns")

    # Weights average one, so that their scale does not change what a penalty means.
    unit = tiles.sum(lambda tile: tile.weight) / census.observations

    def placed(features: Features) -> _Placed:
        sample, level, spread = standardised(features.sampled(tiles, size / census.counted, seed))
        sample = sample._replace(weights=sample.weights / unit)
        # Merged and sorted, so that neither the rows' order, their repeats nor rounding in their units moves a centre.
        distinct, which = distinct_rows(sample.x.round(9) + 0.0)
        places = k_means(distinct, count, np.bincount(which, sample.weights).astype(float), seed=seed)
        return _Placed(features, sample, which, places, level, spread)

    # A gross outlier squeezes the rest of its column into a point. But the far values may also be all that matters.
    ways = [placed(features)]
    ways += [placed(bulk.features)] if (bulk := features.without_outliers(ways[0].sample, 0.5)) else []
    _, sample, which, _, level, spread = ways[-1]
    share = (which.max() + 1) / sample.counts.sum() if are_copies(which, sample.y, sample.counts) else 1.0
    way, chosen = ways[0], width
    if chosen is None or bulk:
        counts = share * sample.counts
        judged = [best_width(each.sample._replace(counts=counts), each.centres, width, penalty) for each in ways]
        (_, chosen), way = min(zip(judged, ways, strict=True), key=lambda each: each[0])
    features, places = way.features, way.centres

    def work(tile: Tile) -> Floats:
        rows = Rows.of(tile, features.matrix(tile))
        return moments(rows._replace(y=(rows.y - level) / spread, weights=rows.weights / unit), places, chosen)

    layer = from_moments(tiles.sum(work), share * census.observations, places, chosen, penalty)
    return RbfFit(tiles.design, origin, features, places, layer, level, spread, size < census.counted, _source=source)


class _Placed(NamedTuple):
    features: Features
    sample: Rows
    which: Integers  # each row's place among the distinct ones
    centres: Floats
    level: float
    spread: float


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class RbfFit(Fit):
    """A prediction is `intercept` plus each centre's weight times its bell."""

    _features: Features
    _centres: Floats
    _layer: Layer  # for the standardised response
    _level: float
    _spread: float
    _sampled: bool

    @property
    def width(self) -> float:
        return self._layer.width

    @property
    def penalty(self) -> float:
        return self._layer.penalty

    @property
    def intercept(self) -> float:
        return self._level + self._spread * self._layer.intercept

    @property
    def centres(self) -> Frame:
        """A row for each centre: its output `weight`, and its place in the data's units."""
        columns = self._features.in_units(self._centres, self._design)
        values = [self._spread * self._layer.weights, *columns.values()]
        return self._table(dict(zip(unique_names(["weight", *columns]), values, strict=True)))

    def summary(self) -> Summary:
        layer = [
            ("Centres", f"{len(self._centres):,}"),
            ("Width, in standard deviations", figure(self.width)),
            ("Penalty", figure(self.penalty)),
        ]
        facts = [
            ("Effective degrees of freedom", figure(self._layer.df)),
            ("Residual standard deviation", figure(self._statistics()["sigma"])),
            ("Observations", str(self.nobs)),
        ]
        notes = ["A sample of the rows placed the centres, and all of them fitted the output weights."] * self._sampled
        grid = Grid(("", "Value"), layer, "lr")
        return Summary("Radial basis function network", self._call(), grid, facts, notes + self._row_notes())

    def _mean(self, tile: Tile) -> Floats:
        x, layer = self._features.matrix(tile), self._layer
        sums = kernel_sums(partial(bells, width=layer.width), x, self._centres, layer.weights)
        return self._level + self._spread * (layer.intercept + sums)

    def _statistics(self) -> dict[str, Any]:
        own = {"centres": len(self._centres), "width": self.width, "penalty": self.penalty, "df": self._layer.df}
        left = self.nobs - self._layer.df
        return own | {
            "sigma": self._spread * (self._layer.squares / left) ** 0.5 if left > 0 else np.nan,
            "nobs": self.nobs,
        }
