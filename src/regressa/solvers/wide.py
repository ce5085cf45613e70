"""The loss of a penalised fit with more columns than rows, whose model matrix is held in memory."""

from copy import copy

import numpy as np

from regressa.arrays import Array, Floats, Mask, aligned_zeros
from regressa.design.tiles import Tile, Tiles
from regressa.resources import require_memory_for
from regressa.solvers.likelihood import Likelihood
from regressa.solvers.losses import Loss, Spot, convex_terms
from regressa.solvers.quadratic import Factored, Penalty, padded_like
from regressa.threads import import_aside

_STRONG = 0.93  # a column whose slope is below this share of its penalty sits a step out
_DOUBTFUL = 0.3  # the share of the columns from which it is quicker to read them all
_ROUNDING = 1e-6  # of a product in single precision
_WORTH_KERNELS = 2**18  # cells


class Screen:
    """Slopes in single precision, without reading the columns that are surely too flat to matter.

    Along a path, the residuals are nearly a mixture of the last two for which all the slopes are known. What is left
    of them adds to a slope no more than its length times the column's.
    """

    def __init__(self, x: Floats, shares: Floats, squares: Floats) -> None:
        # Zeros fill each column up to whole cache lines, which spares the kernels split loads and scalar ends.
        self.x = aligned_zeros((len(x), -(-len(shares) // 32) * 16)).view(np.float32)
        self.x[:, : len(shares)] = x
        self.root, self.lengths = np.sqrt(shares), np.sqrt(squares)
        self._residuals, self._slopes = np.zeros((2, len(shares))), np.zeros((2, len(x)))
        self._mixer = self._residuals

    def slopes(self, residuals: Floats, floors: Floats) -> Floats:
        """A slope whose size is below its floor may be only an estimate."""
        from regressa.design.kernels.penalised import some_slopes

        unit = abs(residuals).max() or np.float64(1)
        single, even = padded_like(self.x, residuals / unit), residuals / (unit * self.root)
        mixture = self._mixer.dot(even)
        left, slopes = even - mixture.dot(self._residuals), (mixture * unit).dot(self._slopes)
        slack = np.sqrt(left.dot(left)) + _ROUNDING * abs(mixture).sum() * np.sqrt(even.dot(even))
        doubtful = abs(slopes) + unit * slack * self.lengths >= floors
        if np.count_nonzero(doubtful) < _DOUBTFUL * len(floors):
            some_slopes(self.x, single, unit, doubtful, slopes)
            return slopes
        self._residuals = np.array([self._residuals[1], even])
        self._slopes = np.array([self._slopes[1], self.x.dot(single)])
        products = self._residuals.dot(self._residuals.T)
        self._mixer = np.linalg.solve(products + np.eye(2) * (1e-8 * products.trace() + 1e-300), self._residuals)
        return self._slopes[1] * unit


class Wide(Loss):
    """A step takes only the columns that are in the model or nearly so; the next evaluation checks all the others."""

    leaps = True

    def __init__(self, likelihood: Likelihood) -> None:
        super().__init__(likelihood)
        self.x, self.y, self.offset, self.weights = in_memory(likelihood.tiles)
        self._open()

    def of(self, rows: Mask) -> "Wide":
        """The loss of some of the rows."""
        other = copy(self)
        other.x, other.y, other.offset, other.weights = (
            each.compress(rows, axis=-1) for each in (self.x, self.y, self.offset, self.weights)
        )
        other._average(np.array([np.ones(len(other.y)), other.y, other.offset]).dot(other.weights))
        other._open()
        return other

    def _open(self) -> None:
        self.shares = self.weights / self.weight
        self._solved: tuple[Floats, Penalty, Mask] | None = None  # the last step's end, and the columns that sat out
        centre = self.x.dot(self.shares)
        parts = (self.x[start : start + 64] for start in range(0, len(self.x), 64))
        squares = np.concatenate([np.square(part).dot(self.shares) for part in parts])
        self._standardise(centre, squares, squares - centre**2, 1e-13)
        self._rough: Array | None = None
        self._screen: Screen | None = None
        if self.x.size >= _WORTH_KERNELS:
            import_aside("regressa.design.kernels.penalised")
            # Single precision halves what is read. It serves columns of moderate size whose variation it keeps.
            varying = self.spread > 0
            mild = (self.spread[varying] > np.maximum(abs(centre[varying]) / 30, 1e-6)).all()
            self._rough = self.x
            if mild and squares.max() < 1e18 * self.shares.min():
                self._screen = Screen(self.x, self.shares, squares)
                self._rough = self._screen.x

    def evaluate(self, at: Floats, rough: Penalty | None = None) -> Spot:
        low, high = self.likelihood.bounds
        if self._rough is None:
            used = at.nonzero()[0]
            eta = at[used].dot(self.x[used]) + self.offset
        else:
            from regressa.design.kernels.penalised import add_columns

            add_columns(self.x, at, eta := self.offset.copy())
        terms = convex_terms(self.likelihood, self.y, eta)
        value = self.shares.dot(terms.deviance) / 2
        if not (low < eta.min() and eta.max() < high and value < np.inf):
            return Spot(at, np.inf, at)
        assert terms.curvature is not None
        residuals = self.shares * terms.score
        self._weights = self.shares * terms.curvature
        if rough is None or self._screen is None:
            return Spot(at, value, self.x.dot(residuals))
        return Spot(at, value, self._screen.slopes(residuals, np.where(at == 0, _STRONG * rough.l1, -1.0)))

    def step(
        self, spot: Spot, penalty: Penalty, guess: Floats, tolerance: float, exactly: bool, struggling: bool
    ) -> tuple[Floats, float]:
        """The spot is the one that was evaluated last."""
        steep = abs(spot.score)
        end, solved, others = self._solved or (None, None, False)
        if (
            self.likelihood.linear
            and spot.at is end
            and penalty is solved
            and not (others & (steep > penalty.l1)).any()
        ):
            return spot.at, 0.0
        chosen = (spot.at != 0) | (guess != 0) | (steep > _STRONG * penalty.l1)
        chosen[: self.first] = False
        columns, lift = chosen.nonzero()[0], self.first * spot.score[0]
        origin, slopes = spot.at[columns], spot.score[columns]
        model = Factored(self.x, self._rough, columns, self._weights, slopes, origin, lift if self.first else None)
        found = model.minimum(penalty.of(columns), guess[columns], tolerance, exactly)
        target, lift = spot.at.copy(), lift / model.total
        target[columns] = found
        target[0] += lift - model.means.dot(found - origin)
        chosen[: self.first] = True
        self._solved = target, penalty, ~chosen
        return target, model.length + model.total * lift**2


def in_memory(tiles: Tiles) -> tuple[Floats, Floats, Floats, Floats]:
    """The model matrix with a row for each column, and the responses, offsets and weights."""
    needed = 24 * tiles.table.rows * tiles.design.size
    require_memory_for("Holding this fit's model matrix", needed, "Use fewer terms or rows")

    def work(tile: Tile) -> tuple[list[Floats], Floats]:
        offset = np.zeros(tile.count) if tile.offset is None else tile.offset
        return [x for _, x in tile.x.expanded()], np.array([tile.y, offset, tile.weigh(np.ones(tile.count))])

    parts = list(tiles.each(work))
    y, offset, weights = np.concatenate([known for _, known in parts], axis=1)
    pieces = [x for own, _ in parts for x in own]
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=1), y, offset, weights
