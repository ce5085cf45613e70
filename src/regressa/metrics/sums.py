"""Sums of errors that add up over runs of rows."""

from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats


class Errors(NamedTuple):
    """Weighted sums over some rows, from which the scores follow. Those of two sets of rows add up."""

    weight: float
    mean: float
    variation: float  # the sum of squares about the mean
    squared: float
    absolute: float

    @staticmethod
    def of(actual: Floats, predicted: Floats, weights: Floats | None) -> "Errors":
        weights = np.ones(len(actual)) if weights is None else weights
        weight, error = float(weights.sum()), actual - predicted
        mean = float(weights @ actual) / weight if weight else 0.0
        return Errors(weight, mean, *(float(weights @ each) for each in ((actual - mean) ** 2, error**2, abs(error))))

    def merged(self, other: "Errors") -> "Errors":
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight if weight else 0.0
        variation = self.variation + other.variation + gap * gap * self.weight * share
        return Errors(
            weight, self.mean + gap * share, variation, self.squared + other.squared, self.absolute + other.absolute
        )

    def scores(self) -> dict[str, float]:
        mse = self.squared / self.weight
        r2 = 1 - self.squared / self.variation if self.variation else np.nan
        return {"mse": mse, "rmse": mse**0.5, "mae": self.absolute / self.weight, "r2": r2}
