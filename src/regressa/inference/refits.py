"""Inference by refitting: the deviances of smaller models, and profile-likelihood intervals."""

from collections.abc import Callable
from dataclasses import replace
from math import inf, sqrt

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.design.tiles import Tiles
from regressa.errors import ConvergenceError
from regressa.inference.rows import Glm
from regressa.solvers.firth import log_determinant, reduce_bias
from regressa.solvers.glm import Optimum, maximise, resume
from regressa.solvers.likelihood import Likelihood
from regressa.solvers.search import set_up


class Refits:
    """A fit's criterion is its deviance; for a Firth fit, less the log determinant of the whole model's information."""

    def __init__(self, tiles: Tiles, model: Glm, firth: bool) -> None:
        self.tiles, self.model, self.firth = tiles, model, firth
        self.likelihood = Likelihood(tiles, model.family, model.link)
        self.columns = np.flatnonzero(model.estimates.estimated)
        self.penalised = set_up(self.likelihood, self.columns) if firth else None

    def criterion(self, optimum: Optimum) -> float:
        return optimum.deviance - (log_determinant(optimum.estimates.inverse) if self.firth else 0.0)

    def submodel(self, columns: Integers) -> tuple[float, int]:
        """The criterion and the rank with only these columns."""
        if self.penalised:
            moving = np.intersect1d(columns, self.columns)
            return self.criterion(reduce_bias(self.penalised, moving, np.zeros(self.tiles.design.size))), len(moving)
        optimum = maximise(self.likelihood, columns)
        return optimum.deviance, int(np.count_nonzero(optimum.estimates.estimated))

    def profile(self, column: int, reach: float, dispersion: float) -> tuple[float, float]:
        """Where the signed root of the rise in the criterion, over the dispersion, is -`reach` and `reach`."""
        estimates, design, limit = self.model.estimates, self.tiles.design, self.model.estimates.limit
        end = limit.ends[column] if limit else 0.0
        if end != end:
            return -inf, inf
        tiles, unit = self.tiles, np.zeros(design.size)
        unit[column] = 1
        vectors = [estimates.working, estimates.inverse.solve(design.functionals(unit[None])[0])]
        vectors.append(limit.direction if limit else 0 * unit)
        if column == 0 and design.recipe.intercept:  # R's intercept is a coordinate only where nothing is centred
            tiles = Tiles(replace(design, centre=0 * design.centre), tiles.table).plan().remember()
            vectors = [tiles.design.to_working(design.to_natural(vector)) for vector in vectors]
        best, trace, direction = vectors
        rise, others = self._rise(tiles, column, best), self.columns[self.columns != column]
        if end:
            # From far enough along the way to the limit, walk back.
            best = next(point for k in range(12) if rise(point := best + 2**k * direction, others) < dispersion / 4)
            trace, step = direction / direction[column], abs(direction[column])
        else:
            step = sqrt(max(trace[column], 0.0) * dispersion / design.column_scale[column]) or 0.01 * (
                abs(best[column]) or 1
            )
            trace = trace / trace[column] if trace[column] > 0 else unit

        def bound(side: float) -> float:
            if side * end > 0:
                return side * inf
            distance = _crossing(
                lambda d: sqrt(rise(best + side * d * trace, others) / dispersion), reach, step * reach
            )
            return float((best[column] + side * distance) * design.column_scale[column])

        return bound(-1.0), bound(1.0)

    def _rise(self, tiles: Tiles, column: int, best: Floats) -> Callable[[Floats, Integers], float]:
        """The rise of the criterion above its least, with one coefficient held at its value in a start."""
        likelihood, unit = self.likelihood.on(tiles), np.arange(len(best)) == column
        problem = set_up(likelihood, self.columns) if self.firth else None
        near = reduce_bias(problem, None, best) if problem else maximise(likelihood, self.columns, best)
        least = self.criterion(near)

        def rise(start: Floats, others: Integers) -> float:
            held = tiles.changed(lambda tile: tile.shifted(tile.x.times(start * unit)))
            try:
                found = (
                    reduce_bias(problem, others, start)
                    if problem
                    else resume(near, likelihood.on(held), others, start * ~unit)
                )
            except ConvergenceError:  # no valid model has this value
                return inf
            return max(self.criterion(found) - least, 0.0)

        return rise


def _crossing(function: Callable[[float], float], target: float, guess: float) -> float:
    """Where a nearly linear function, below the target at 0, reaches it: by secants inside a bracket."""
    low, high, last, x = 0.0, inf, (0.0, 0.0), guess
    for _ in range(100):
        value = function(x)
        low, high = (x, high) if value < target else (low, x)
        secant = x + (target - value) * (x - last[0]) / (value - last[1]) if value != last[1] and value < inf else inf
        if abs(value - target) < 1e-5 and abs(secant - x) < 1e-3 * x:
            return secant
        if high - low < 1e-9 * guess:
            return low
        if low > 1e12 * guess:
            break
        last = (x, value) if value < inf else last
        x = secant if low < secant < min(high, 10 * x) else (low + high) / 2 if high < inf else 10 * x
    return inf
