"""The moves of gradient descent: over all rows at once, or a mini-batch at a time."""

from collections.abc import Callable, Iterator
from math import inf
from typing import Protocol, TypeAlias

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.data.table import Batch
from regressa.design.matrix import DenseMatrix
from regressa.design.tiles import Tile
from regressa.solvers.likelihood import Likelihood
from regressa.solvers.newton import Point
from regressa.sweep import in_turn

# Takes a score to the step that a learning rate of one makes on the rescaled columns.
Scaling: TypeAlias = Callable[[Floats], Floats]
Move: TypeAlias = tuple[Floats, Point]
_Course: TypeAlias = tuple[Floats, np.random.Generator]  # an epoch's shift so far, and what shuffles its rows

_BACKTRACKS = 60
_SUFFICIENT = 0.1  # of the fall that the slope promises
_LONGEST_EPOCH = 4.0  # the sum of an epoch's rates; with more, the noise outweighs the gain


class Stepper(Protocol):
    patience: int  # iterations in which the gradient should fall tenfold

    def step(self, coefficients: Floats, point: Point, scaling: Scaling, slack: float) -> Move | None:
        """None if no step lowers the deviance. A rise of up to `slack` is rounding."""

    def restart(self) -> None:
        """The scaling has changed, so what was learnt of step lengths no longer holds."""


class FullBatch:
    """Steps of a given length, or a backtracking search from Barzilai and Borwein's (1988) length."""

    patience = 10

    def __init__(self, likelihood: Likelihood, rate: float | None) -> None:
        self.likelihood, self.rate, self.length = likelihood, rate, 1.0

    def restart(self) -> None:
        self.length = 1.0

    def step(self, coefficients: Floats, point: Point, scaling: Scaling, slack: float) -> Move | None:
        direction, length = scaling(point.score), self.rate or self.length
        slope = 2 * float(direction.dot(point.score))
        for _ in range(_BACKTRACKS):
            trial = self.likelihood.evaluate(moved := coefficients + length * direction, None)
            if self.rate:
                return moved, trial
            if trial.deviance <= point.deviance - _SUFFICIENT * length * slope + slack:
                change = point.score - trial.score
                along, size = float(direction.dot(change)), float(scaling(change).dot(change))
                self.length = length * (min(along / size, 100) if along > 0 and size > 0 else 2)
                return moved, trial
            length /= 2 if trial.deviance < 2 * point.deviance else 8
        return None


class MiniBatches:
    """An epoch of variance-reduced steps (Johnson and Zhang's SVRG, 2013).

    Each batch corrects the whole gradient at the epoch's start by the change in its own. The noise thus dies away at
    the optimum, and a constant rate reaches it, whatever the order of the rows.
    """

    patience = 3

    def __init__(self, likelihood: Likelihood, rate: float | None, size: int | None, seed: int) -> None:
        self.likelihood, self.rate, self.random = likelihood, rate, np.random.default_rng(seed)
        self.rows: int = likelihood.tiles.sum(lambda tile: tile.count)
        self.size = min(size or min(max(self.rows // 64, 16), 1024), self.rows, likelihood.tiles.size)
        self.batches = self.rows / self.size
        self.restart()

    def restart(self) -> None:
        self.length = min(_LONGEST_EPOCH / 2, self.batches)

    def step(self, coefficients: Floats, point: Point, scaling: Scaling, slack: float) -> Move | None:
        for _ in range(_BACKTRACKS):
            moved = self._epoch(coefficients, point, scaling, self.rate * self.batches if self.rate else self.length)
            trial = self.likelihood.evaluate(moved, None) if np.isfinite(moved).all() else point._replace(deviance=inf)
            if self.rate:
                return moved, trial
            if trial.deviance <= point.deviance + slack:
                # Near the optimum only the gradient can still tell a good epoch from a noisy one.
                fell = scaling(trial.score).dot(trial.score) < scaling(point.score).dot(point.score)
                self.length = min(self.length * (1.25 if fell else 0.5), _LONGEST_EPOCH, self.batches)
                return moved, trial
            self.length /= 2 if trial.deviance < 2 * point.deviance else 8
        return None

    def _epoch(self, anchor: Floats, point: Point, scaling: Scaling, length: float) -> Floats:
        family, link, tiles = self.likelihood.family, self.likelihood.link, self.likelihood.tiles

        def advance(state: _Course, batch: Batch) -> _Course:
            shift, random = state
            if not (np.isfinite(shift).all() and (tile := tiles.tile(batch)).count):
                return state
            eta = tile.eta(anchor)
            before = self.likelihood.terms(tile, eta, None).score
            for rows, x in self._batches(tile, random):
                change = family.terms(link, tile.y[rows], eta[rows] + shift.dot(x), None).score - before[rows]
                if tile.weights is not None:
                    change *= tile.weights[rows]
                shift = shift + length * scaling(x.dot(change) + len(rows) / self.rows * point.score)
            return shift, random

        # A tile at a time, so that rows on disk are shuffled without being held.
        shift, self.random = in_turn(
            tiles.table, advance, tiles.size, (np.zeros(len(anchor)), self.random), self.random
        )
        return anchor + shift

    def _batches(self, tile: Tile, random: np.random.Generator) -> Iterator[tuple[Integers, Floats]]:
        x, order = tile.x, random.permutation(tile.count)
        places = order if tile.kept is None else np.flatnonzero(tile.kept)[order]
        for start in range(0, tile.count, self.size):
            part = slice(start, start + self.size)
            yield order[part], x.columns[:, order[part]] if isinstance(x, DenseMatrix) else x.expand(places[part])
