"""A fitted nonlinear curve."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Literal

import numpy as np

from regressa import progress
from regressa.arrays import Floats
from regressa.column import Column
from regressa.data.output import Frame
from regressa.data.source import Data
from regressa.design.tiles import Tile, Tiles
from regressa.display.summary import Summary, coefficient_grid
from regressa.errors import listing
from regressa.formula.curves import Curve
from regressa.inference.curve_profile import profile_end
from regressa.inference.distributions import cutoff
from regressa.models.coefficient_fit import Cluster, Vcov
from regressa.models.coefficients import chosen_places, interval_columns
from regressa.models.least_squares_fit import LeastSquaresFit
from regressa.models.storage import saveable
from regressa.models.training import require_choice
from regressa.solvers.curve_squares import Points, Squares
from regressa.solvers.marquardt import Bounds, Size
from regressa.sweep import is_spread
from regressa.threads import computing

saveable(Bounds)


class _Variables:
    """A tile's columns, which an explanation may have altered, and so not its batch's."""

    def __init__(self, tile: Tile) -> None:
        self.tile, self.start = tile, tile.batch.start

    def __getitem__(self, name: str) -> Column:
        design = self.tile.tiles.design
        place = [each.column for each in design.recipe.variables].index(name)
        kind, values = design.kinds[name], self.tile.variable(place)
        if kind == "text":
            return Column(kind, np.maximum(values, -1), design.variables[place].levels)
        return Column(kind, values.astype(float, copy=False))


def inputs_of(curve: Curve, tile: Tile) -> list[Floats]:
    learnt, rows, variables = tile.tiles.design.learnt, len(tile.batch), _Variables(tile)
    columns = [each.evaluate(variables, learnt).values.astype(float, copy=False) for each in curve.inputs]
    return [tile.of_kept(each if len(each) == rows else np.broadcast_to(each, rows)) for each in columns]


def points_of(curve: Curve, tile: Tile) -> Points:
    return Points(inputs_of(curve, tile), tile.y, None if tile.weights is None else np.sqrt(tile.weights))


def squares_of(curve: Curve, tiles: Tiles, size: Size) -> Squares:
    if tiles.table.rows <= tiles.size and not is_spread(tiles.table):
        return Squares.of(curve, points_of(curve, next(tiles.each(lambda tile: tile))), size.rows)
    return Squares(curve, lambda work: tiles.sum(lambda tile: work(points_of(curve, tile))), size)


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class NlsFit(LeastSquaresFit):
    """A curve fitted by nonlinear least squares."""

    _bounds: Bounds
    iterations: int
    _searched: bool

    @computing
    def confint(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        level: float = 0.95,
        method: Literal["profile", "wald"] = "profile",
        data: Data = None,
    ) -> Frame:
        """Intervals for the named parameters, or all. A profile one stops at a bound, and may be infinite."""
        require_choice("method", method, ("profile", "wald"))
        columns, (names, theta, root) = self._tested(level, self._spread()), self._found[:3]
        chosen, size = chosen_places(terms, names), Size(self.nobs, self._origin.census.response[2])
        rise = cutoff(level, self.df_residual) ** 2 * self.dispersion
        if method == "profile" and rise > 1e4 * size.rounding(self.deviance):  # else the curve is linear that near
            squares = squares_of(self._curve, self._training(data).tiles, size)
            best = squares.linearise(theta)
            assert best is not None
            free = [place for place in dict.fromkeys(chosen) if root[place].any()]
            for place in progress.track(free, len(free), "profiles"):
                stride = root @ root[place] * (rise**0.5 / np.linalg.norm(root[place]))
                for name, side in (("conf_low", -1), ("conf_high", 1)):
                    at_bound = theta[place] == self._bounds[side > 0][place]
                    columns[name][place] = (
                        theta[place]
                        if at_bound
                        else profile_end(squares, best, self._bounds, place, side * stride, rise)
                    )
        return self._table(interval_columns(names, chosen, columns))

    @computing
    def summary(self, *, vcov: Vcov | None = None, cluster: Cluster = None, data: Data = None) -> Summary:
        """What `print(fit)` shows, and HTML in a notebook. The options are `tidy`'s."""
        (names, theta), (lower, upper) = self._found[:2], self._bounds
        spread = self._spread(vcov, cluster, data)
        columns, notes = self._tested(0.95, spread), self._row_notes()
        if held := listing(compress(names, lower == upper)):
            notes.append(f"Held by equal bounds, and not estimated: {held}.")
        if edge := listing(compress(names, (lower < upper) & ((theta == lower) | (theta == upper)))):
            notes.append(f"At a bound: {edge}. The standard errors ignore the bounds; confint() does not.")
        if self._searched:
            notes.append("The start did not lead to this optimum; a search from other starts did.")
        if self.deviance <= 1e-26 * self._origin.census.response[2]:
            notes.append("The curve fits exactly, so the errors and tests reflect only rounding.")
        grid = coefficient_grid(names, theta, columns["std_error"], columns["p_value"], "t")
        return Summary("Nonlinear least squares", self._call_with(spread), grid, self._facts(), notes)

    @property
    def _curve(self) -> Curve:
        assert self._design.recipe.curve is not None
        return self._design.recipe.curve

    def _mean(self, tile: Tile) -> Floats:
        return self._curve.value(self._found.values, inputs_of(self._curve, tile)) + np.zeros(tile.count)

    def _jacobian(self, tile: Tile) -> Floats:
        slopes = self._curve.linearised(self._found.values, inputs_of(self._curve, tile), careful=True)[:-1]
        return np.array([np.broadcast_to(each, tile.count) for each in slopes])

    def _verify(self) -> None:
        if self._found.names != self._curve.parameters:
            raise ValueError("the parameters are not those of the formula")
        super()._verify()
