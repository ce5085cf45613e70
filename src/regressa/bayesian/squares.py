"""One pass for the columns' moments, and for all that a linear model needs of its rows."""

from typing import Any, NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.design.tiles import Tile, Tiles
from regressa.errors import DataError
from regressa.linalg.gram import Triangle, triangle_of
from regressa.solvers.updating import from_weights
from regressa.sweep import add_up

_LEAST_PIVOT = 1e-3  # of a column's length; below it, cross-products lose over six digits


class Squares(NamedTuple):
    """Without an intercept, the columns' deviations are about zero."""

    means: Floats  # of the working columns
    deviations: Floats
    mean: float  # of the response; in a linear model, less any offset
    deviation: float
    upper: Floats  # a linear model's sum of squares is |upper (coefficients - base e1, -1)|^2
    base: float
    rows: float
    from_weights: float
    precision: float  # an observation's mean weight, which sigma's units depend on

    def about(self, origin: Floats, basis: Floats) -> tuple[Floats, Floats]:
        """A and r such that the sum of squares at origin + basis u is |r - A u|^2."""
        moved = origin.copy()
        moved[0] -= self.base
        return self.upper[:, :-1] @ basis, self.upper[:, -1] - self.upper[:, :-1] @ moved


def squares_of(tiles: Tiles, rows: float, guess: float, linear: bool) -> Squares:
    """`guess` is near the response's mean."""
    intercept = tiles.design.recipe.intercept
    base = guess if intercept or not linear else 0.0

    def target(tile: Tile) -> Floats:
        return tile.y - base - tile.offset if linear and tile.offset is not None else tile.y - base

    def work(tile: Tile) -> tuple[Any, ...]:
        weighted = tile.weigh(y := target(tile))
        logs = from_weights(tile) if linear and tile.prior is not None else 0.0
        return *tile.x.products(weighted, tile.weights), tile.weight, weighted.sum(), weighted.dot(y), logs

    def factor(tile: Tile) -> Triangle | None:
        y, root = target(tile), np.sqrt(tile.weigh(np.ones(tile.count)))
        pieces = (np.vstack([x, y[part]]) * root[part] for part, x in tile.x.expanded())
        return add_up(Triangle(triangle_of(piece.T)) for piece in pieces if piece.size)

    right, gram, weight, first, second, logs = tiles.sum(work)
    whole = np.block([[gram.dense(), right[:, None]], [right, second]])
    if not np.isfinite(whole).all():
        raise DataError("The values or weights are too large to compute with. Change their units.")
    means, squares = whole[0, :-1] / weight * intercept, whole.diagonal()[:-1] / weight
    unbiased = rows / (rows - 1) if rows > 1 else 1.0
    variances = np.where(squares - means**2 > 1e-13 * squares, squares - means**2, 0.0) * unbiased
    deviation = float(np.sqrt(max(second / weight - (first / weight) ** 2, 0.0) * unbiased))
    upper = _cholesky(whole) if linear else np.empty(0)
    if upper is None:
        found = tiles.sum(factor)
        assert found is not None
        upper = found.upper
    mean = float(base + first / weight)
    return Squares(means, np.sqrt(variances), mean, deviation, upper, base, rows, logs, float(weight / rows))


def _cholesky(whole: Floats) -> Floats | None:
    try:
        upper = np.asarray(np.linalg.cholesky(whole).T, float)
    except np.linalg.LinAlgError:
        return None
    return upper if (upper.diagonal() > _LEAST_PIVOT * np.sqrt(whole.diagonal())).all() else None
