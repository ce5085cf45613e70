"""The fit of one quantile."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from regressa.arrays import Floats
from regressa.design.tiles import Tile, Tiles
from regressa.display.summary import figure
from regressa.errors import OptionError
from regressa.inference.rows import Model
from regressa.inference.sparsity import residuals
from regressa.models.robust_fit import RobustFit, estimates_at, least_squares
from regressa.models.storage import saveable
from regressa.solvers.glm import Estimates
from regressa.solvers.quantile import Quantiles, pinball

_FEW_BEYOND = 5  # observations in the tail, for each coefficient


@saveable
@dataclass(frozen=True, eq=False)
class QuantileModel(Model):
    q: float

    def scores(self, tile: Tile) -> Floats:
        return ((self.q - (residuals(tile, self.estimates.working) < 0)) * tile.precision)[None]


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class QuantileFit(RobustFit):
    """Its deviance is the sum of the pinball losses, and its likelihood the asymmetric Laplace's, as in quantreg."""

    _model: QuantileModel
    _df: float
    _zeros: int
    _loose: bool

    @property
    def q(self) -> float:
        return self._model.q

    @property
    def pseudo_r_squared(self) -> float:
        """Koenker and Machado's: the share of a constant's loss that the model removes."""
        return max(1 - self.deviance / self.null_deviance, 0.0) if self.null_deviance else np.nan

    @property
    def dispersion(self) -> float:
        """The asymmetric Laplace's scale, which is the mean loss."""
        return self.deviance / self.nobs

    @property
    def _test_df(self) -> float:
        return self._df

    def _noise(self, level: float) -> float:
        tail = (1 - level) / 2
        raise OptionError(
            f"A quantile fit has no prediction interval. For a range that holds {100 * level:g}% of new responses, fit "
            f"and predict q=[{tail:g}, {1 - tail:g}]."
        )

    def _loss(self, y: Floats, mean: Floats) -> Floats:
        return pinball(y - mean, self.q)

    @property
    def _loss_name(self) -> str:
        return f"pinball {self.q}"

    def _scores(self, tiles: Tiles) -> dict[str, float]:
        if scores := super()._scores(tiles):
            scores["pinball"] = scores["deviance"] / tiles.sum(
                lambda tile: tile.total(1.0 - np.isnan(self._mean(tile)))
            )
        return scores

    def _refit(self, tiles: Tiles) -> Estimates:
        rank = least_squares(tiles).rank
        return estimates_at(Quantiles(tiles, rank).solve(self.q)[0], rank, rank.inverse)

    def _statistics(self) -> dict[str, Any]:
        return {"q": self.q, "pseudo_r_squared": self.pseudo_r_squared} | super()._statistics()

    def _title(self) -> str:
        return f"Quantile regression, q = {self.q:g}" + " (the median)" * (self.q == 0.5)

    def _facts(self) -> list[tuple[str, str]]:
        return [
            ("Pinball loss", f"{figure(self.deviance, 7)}, against {figure(self.null_deviance, 7)} without predictors"),
            ("Pseudo R-squared", figure(self.pseudo_r_squared, 4)),
            ("Observations", str(self.nobs)),
        ]

    def _notes(self) -> list[str]:
        notes = super()._notes()
        if self._loose:
            notes.append("The solution is not unique: other coefficients have the same loss.")
        if not self.deviance:
            notes.append("The fit passes through every row, so there are no errors to estimate.")
        elif self._zeros > 2 * self.rank + 0.02 * self.nobs:
            notes.append(
                f"The fit passes through {self._zeros:,} of {self.nobs:,} rows. The errors assume a continuous "
                "response, so with such ties they are rough; bootstrap() does not."
            )
        elif self.nobs * min(self.q, 1 - self.q) < _FEW_BEYOND * self.rank:
            notes.append("Few rows lie beyond this quantile for each coefficient, so the errors are rough.")
        return notes
