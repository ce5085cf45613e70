"""Nadaraya-Watson regression."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from regressa.arrays import Floats
from regressa.data.source import Data
from regressa.design.design import Design
from regressa.design.recipe import PerRow
from regressa.design.tiles import Tile
from regressa.display.summary import Grid, Summary, figure
from regressa.kernels.bandwidths import for_regression, held_out_error
from regressa.kernels.copies import to_leave_out
from regressa.kernels.parzen import Bells
from regressa.models.features import Features, prepare_numeric
from regressa.models.fit import Fit
from regressa.models.smoothing import given_bandwidths, require_resolvable, within_one
from regressa.models.storage import saveable
from regressa.models.training import require_count
from regressa.threads import computing


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class KernelFit(Fit):
    """It holds the rows, since each prediction is a weighted mean of their responses."""

    cv_rmse: float  # with each row left out in turn
    _chosen: bool
    _features: Features
    _widths: Floats  # in the features' units
    _rows: tuple[Floats, Floats, Floats]  # the features, the weights and the standardised responses
    _response: tuple[float, float]  # its centre and scale

    @property
    def bandwidth(self) -> Mapping[str, float]:
        """For each column, the Gaussian kernel's standard deviation in that column's units."""
        widths = self._widths * _units(self._features, self._design)
        return MappingProxyType(dict(zip(self._features.names, widths.tolist(), strict=True)))

    def summary(self) -> Summary:
        grid = Grid(("", "Bandwidth"), [(name, figure(value)) for name, value in self.bandwidth.items()], "lr")
        facts = [
            ("Rows", f"{self.nobs:,}"),
            ("Kernel", "Gaussian" + ", with bandwidths by leave-one-out error" * self._chosen),
            ("Leave-one-out RMSE", figure(self.cv_rmse)),
        ]
        return Summary("Kernel regression (Nadaraya-Watson)", self._call(), grid, facts, self._row_notes())

    def _statistics(self) -> dict[str, Any]:
        widths = {f"bandwidth_{name}": value for name, value in self.bandwidth.items()}
        return {"nobs": self.nobs, "cv_rmse": self.cv_rmse} | widths

    @cached_property
    def _bells(self) -> Bells:
        x, weights, y = self._rows
        return Bells(x / self._widths, weights, y)

    @cached_property
    def _range(self) -> tuple[float, float]:
        return self._rows[2].min(), self._rows[2].max()

    def _mean(self, tile: Tile) -> Floats:
        means = self._bells.at(self._bells.drawn_in(self._features.matrix(tile) / self._widths))[1]
        return self._response[0] + self._response[1] * np.clip(means, *self._range)

    def _verify(self) -> None:
        x, weights, y = self._rows
        if not (x.shape == (len(y), len(self._widths)) and weights.shape == y.shape and np.isfinite(x).all()):
            raise ValueError("the rows do not match their responses")
        if not (self._widths.shape == (len(self._features.names),) and (self._widths > 0).all()):
            raise ValueError("the bandwidths do not match their columns")
        super()._verify()


@computing
def kernel(
    formula: str,
    data: Data,
    *,
    bandwidth: float | Sequence[float] | str = "cv",
    weights: PerRow = None,
    freq_weights: PerRow = None,
    seed: int = 0,
) -> KernelFit:
    """Predict by the mean response of the rows, weighted by a Gaussian kernel of their distance (Nadaraya-Watson).

    Args:
        formula: An R formula, such as "y ~ x + z".
        data: A frame, a dict of columns, a path or a File.
        bandwidth: The kernel's standard deviation in the data's units: one, or one for each column. Or cv, to choose
            them by leaving rows out. A density also takes auto, silverman and scott.
        weights: R's prior weights: a column or an expression.
        freq_weights: How many rows each row stands for: a column or an expression.
        seed: Chooses the rows that judge a bandwidth, where there are many.
    """
    require_count("seed", seed, 0)
    tiles, origin, source = prepare_numeric("kernel", formula, data, weights, freq_weights)
    features = Features.of(tiles)
    given = given_bandwidths(bandwidth, features.names, ("cv",))
    rows = features.gathered(tiles, origin.census.counted, "Use rg.forest, or splines in rg.lm")
    y, centre, scale = within_one(rows.y, rows.weights)
    x, shares = rows.x, np.maximum(rows.weights / rows.weights.mean(), 1e-200)
    judged = to_leave_out(x, y, shares, rows.counts)
    if given is None:
        widths, error = for_regression(*judged, seed)
    else:
        require_resolvable(x / (widths := given / _units(features, tiles.design)))
        error = held_out_error(*judged, widths, seed)
    held = features, widths, (x, shares, y), (centre, scale)
    return KernelFit(tiles.design, origin, scale * math.sqrt(error), given is None, *held, _source=source)


def _units(features: Features, design: Design) -> Floats:
    """Of the features, in those of the data."""
    return np.append(features.scale / design.column_scale[features.columns], np.ones(len(features.references)))
