"""Exact quantile regression on any number of rows, through the sweep.

The loss is linear in the rows that stay on one side of the fit, so only those near it need be held (Portnoy and
Koenker, 1997). A sample first tells which those are. It then stands in for the others' kinks, which keeps the smaller
program bounded. The answer is optimal if none of the others has reached the fit; if one has, the band moves there.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from regressa.arrays import Array, Floats, Mask
from regressa.design.matrix import BlockMatrix, Form
from regressa.design.tiles import Memo, Tile, Tiles
from regressa.errors import ConvergenceError
from regressa.linalg.gram import Gram, invert
from regressa.resources import current, require_memory_for
from regressa.solvers.aliasing import Rank
from regressa.solvers.vertex import ROUNDING, Coded, Program, Whitened, minimise, typical

PerTile: TypeAlias = Callable[[Tile], Floats]

_FEW_ROWS = 8000
_DELICATE = 1e6
_SAMPLED = 2**15


def pinball(residual: Floats, q: float) -> Floats:
    return residual * (q - (residual < 0))


def responses(tile: Tile) -> Floats:
    return tile.y if tile.offset is None else tile.y - tile.offset


def rounding(tile: Tile, working: Floats) -> Floats:
    """What it may add to each residual."""
    size = abs(tile.y) + min(abs(working).sum(), 30 * abs(working).max(initial=0))
    return ROUNDING * (size if tile.offset is None else size + abs(tile.offset))


def remembered(tiles: Tiles, work: PerTile) -> PerTile:
    return cast(PerTile, Memo(tiles, work))


class _Held(NamedTuple):
    x: Whitened | Coded
    residual: Floats
    cost: Floats
    noise: Floats
    reach: Floats


class Quantiles:
    """The solver for one design, whose sample serves every quantile."""

    def __init__(self, tiles: Tiles, rank: Rank) -> None:
        self.tiles, self.rank, self.rounds = tiles, rank, 0
        self.rows, self.weight = tiles.sum(lambda tile: (tile.count, tile.weight))
        layout = tiles.design.layout
        self.whitened = (
            tiles.dense or not layout.blocks or (rank.condition > _DELICATE and layout.core_size == layout.working_size)
        )
        self.row_bytes = 320 + 16 * (len(layout.products) + len(layout.blocks) + self.whitened * tiles.design.size)
        form = Form(layout, rank.inverse, rank.condition > _DELICATE and self.whitened)
        least = 1e-12 / self.weight
        # In proportion to the standard error of each row's fitted value.
        self.reach = remembered(tiles, lambda tile: np.sqrt(np.maximum(tile.x.quadratic(form), least)))

    @cached_property
    def spaced(self) -> Floats:
        """Evenly spaced responses, in order."""
        return np.sort(self.tiles.thinned(responses, _SAMPLED)[0])

    def solve(self, q: float) -> tuple[Floats, bool]:
        """The working coefficients, and whether others were seen to be as good."""
        size, tail = max(len(self.rank.columns), 1), min(q, 1 - q)
        working, self.rounds = np.zeros(self.tiles.design.size), 0
        if not len(self.rank.columns):
            return working, False
        if self.tiles.design.recipe.intercept:
            working[0] = self.spaced[int(q * (len(self.spaced) - 1))]
        wanted = max(0.6 * (self.rows * np.sqrt(size)) ** (2 / 3), 20 * size / tail)
        share = 2 * (1.5 + np.sqrt(2 * np.log(size + 1))) * np.sqrt(q * (1 - q) * size / wanted)
        pays = self.rows > _FEW_ROWS and wanted / self.rows + share < 0.7
        if pays and (found := self._by_band(q, working, wanted, share)):
            return found
        self._require(self.rows)
        held = self._gather(working, lambda tile, _: (tile.weigh(np.ones(tile.count)), 0.0))[0]
        if solved := _minimised(held, q):
            return working + held.x.working(solved[0]), solved[1]
        raise ConvergenceError(
            f"The fit at q = {q:g} did not converge. The likely cause is weights or predictors that span too many "
            "magnitudes. Check them for outliers, or use fewer terms."
        )

    def _by_band(self, q: float, working: Floats, wanted: float, share: float) -> tuple[Floats, bool] | None:
        def drawn(tile: Tile) -> Floats:
            """Each row's weight in the sample. A row of a rare level, or a heavy one, is the likelier to be in it."""
            weights = tile.weigh(np.ones(tile.count))
            chance = wanted / 2 * weights * (self.reach(tile) ** 2 / len(self.rank.columns) + 1 / self.weight)
            chosen = np.random.default_rng([0, tile.batch.start]).random(tile.count) < chance
            return np.where(chosen, weights / np.minimum(chance, 1), 0.0)

        self._require(2 * wanted + share * self.rows)
        sampled = remembered(self.tiles, drawn)
        sample, origin = self._gather(working, lambda tile, _: (sampled(tile), 0.0), True)[0], working
        if not (solved := _minimised(sample, q)):
            return None

        def band_at(theta: Floats, share: float) -> _Band:
            residual = sample.residual - sample.x.times(theta)
            order = np.argsort(distance := abs(residual) / sample.reach)
            running = np.cumsum(sample.cost[order])
            # The rows that the sample's fit passes through say nothing of the others.
            place = min(running.searchsorted(share * running[-1]) + sample.x.size, len(order) - 1)
            tie = 1e-9 * typical(residual, sample.noise)
            return _Band(self, origin + sample.x.working(theta), distance[order[place]], tie, sampled)

        # One Newton step on all the rows usually leaves an error that a far narrower band holds.
        theta, shares = solved[0], [share, *(share * 2.0 ** np.arange(11))]
        step = self._newton(q, band := band_at(theta, share), sample.x)
        if step is not None and (abs(sample.x.times(step)) < band.width * sample.reach).all():
            theta = theta + step
            shares.insert(0, min(share / 12 + 4 * np.sqrt(share * sample.x.size / self.rows), share))
        for share in shares:
            if share > 0.7:
                break
            working = (band := band_at(theta, share)).working
            if self.rows * self.row_bytes > current().memory:
                self._require(wanted + self.tiles.sum(band.count))
            held, slope = self._gather(working, partial(band.costs, q))
            if solved := _minimised(held, q, held.x.of_sum(slope)):
                band.moved = held.x.working(solved[0])
                if not self.tiles.sum(band.astray):
                    return working + band.moved, solved[1]
                theta = theta + solved[0]
        return None

    def _newton(self, q: float, band: "_Band", x: Whitened | Coded) -> Floats | None:
        """The step from a band's middle, with the curvature that its rows show, in the coordinates of `x`."""

        def work(tile: Tile) -> tuple[Floats, Gram]:
            residual, half = tile.y - tile.eta(band.working), band.width * self.reach(tile)
            return tile.x.products(
                tile.weigh(np.where(residual < 0, q - 1, q)), tile.weigh((abs(residual) < half) / (2 * half))
            )

        if not band.width > 0:
            return None
        pull, gram = self.tiles.sum(work)
        inverse = invert(gram, self.rank.columns)
        return None if inverse is None else x.of_working(inverse.solve(pull))

    def _require(self, rows: float) -> None:
        require_memory_for(
            f"An exact quantile fit that holds the {int(rows):,} rows nearest to it",
            rows * self.row_bytes,
            "Use fewer terms or rows, merge repeated rows with freq_weights, or use rg.student, which streams",
        )

    def _gather(
        self, working: Floats, rule: Callable[[Tile, Floats], tuple[Floats, Floats | float]], reaching: bool = False
    ) -> tuple[_Held, Floats]:
        """`rule` gives each row's cost, zero unless it is held, and a multiplier for a sum of all the rows."""
        design = self.tiles.design
        self.rounds += 1

        def work(tile: Tile) -> tuple[Floats | float, list[Array]]:
            residual = tile.y - tile.eta(working)
            cost, multiplier = rule(tile, residual)
            rows = np.flatnonzero(cost)
            places = rows if tile.kept is None else np.flatnonzero(tile.kept)[rows]
            own = residual, cost, rounding(tile, working), self.reach(tile) if reaching else cost
            variables = [tile.variable(place).take(places, axis=-1) for place in range(len(design.variables))]
            total = tile.x.transposed_times(multiplier) if isinstance(multiplier, np.ndarray) else 0.0
            return total, [each[rows] for each in own] + variables

        totals, parts = zip(*self.tiles.each(work), strict=True)
        residual, cost, noise, reach, *variables = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
        blocks = BlockMatrix(design, variables.__getitem__, len(cost), None)
        x = Whitened(blocks, self.rank, self.weight) if self.whitened else Coded(blocks, self.rank)
        return _Held(x, residual, cost, noise, reach), sum(totals, np.zeros(design.size))

    def null_loss(self, q: float) -> float:
        """Of the best constant, or of zero where the model has no intercept."""
        level = self._level(q) if self.tiles.design.recipe.intercept else 0.0
        return self.tiles.sum(lambda tile: tile.total(pinball(responses(tile) - level, q)))

    def _level(self, q: float) -> float:
        def work(tile: Tile) -> tuple[float, Floats, Array]:
            y = responses(tile)
            values, which = np.unique(y[inside := (y >= low) & (y <= high)], return_inverse=True)
            weights = None if tile.weights is None else tile.weights[inside]
            return tile.total(1.0 * (y < low)), values, np.bincount(which, weights, len(values))

        margin, ends = 0.01, np.r_[-np.inf, self.spaced, np.inf]
        while True:
            low, high = ends[np.clip(np.array([q - margin, q + margin]) * len(ends), 0, len(ends) - 1).astype(int)]
            below, values, weights = (np.hstack(each) for each in zip(*self.tiles.each(work), strict=True))
            order, left = np.argsort(values), q * self.weight - below.sum()
            running = np.cumsum(weights[order])
            if len(order) and left >= 0 and (left <= running[-1] or high == np.inf):
                return float(values[order[min(running.searchsorted(left), len(order) - 1)]])
            margin *= 4


class _Band:
    """The rows within `width` standard errors of a fit, and those that tie with it."""

    def __init__(self, solver: Quantiles, working: Floats, width: float, tie: float, sampled: PerTile) -> None:
        self.reach, self.working, self.width, self.tie, self.sampled = solver.reach, working, width, tie, sampled
        self.moved = 0 * working

    def _inside(self, tile: Tile, residual: Floats) -> Mask:
        return abs(residual) <= self.width * self.reach(tile) + self._tied(tile) * 2

    def _tied(self, tile: Tile) -> Floats:
        return self.tie + 100 * rounding(tile, self.working)

    def count(self, tile: Tile) -> int:
        return int(np.count_nonzero(self._inside(tile, tile.y - tile.eta(self.working))))

    def costs(self, q: float, tile: Tile, residual: Floats) -> tuple[Floats, Floats]:
        """And the loss's slope for the part of each row's weight that its cost does not cover."""
        weights, sampled = tile.weigh(np.ones(tile.count)), self.sampled(tile)
        cost = np.where(self._inside(tile, residual), weights, sampled)
        return cost, (weights - cost) * ((residual < 0) - q)

    def astray(self, tile: Tile) -> int:
        residual = tile.y - tile.eta(self.working)
        reached = np.sign(residual) * (residual - tile.x.times(self.moved)) <= self._tied(tile)
        return int(np.count_nonzero(reached & ~self._inside(tile, residual)))


def _minimised(held: _Held, q: float, more: Floats | float = 0.0) -> tuple[Floats, bool] | None:
    """`more` is the slope of the loss of rows that are not held."""
    linear = (1 - q) * held.x.transposed_times(held.cost) + more
    return minimise(Program(held.x, held.residual, held.cost, linear, held.noise, q))
