"""Adam's steps, taken in the eigenbasis of each layer's gradients if the data can support that."""

import numpy as np

from regressa.arrays import Array
from regressa.neural.layers import Layers

_MOMENTUM, _MEMORY = 0.9, 0.99
_WIDEST_TURNED = 300
_SPIKE = 10.0  # times the usual length of a gradient


class Adam:
    """With `turned`, each matrix is rotated on both sides, as in the method SOAP.

    Units of one layer are highly correlated, and steps scaled along their principal axes need far fewer passes.
    """

    def __init__(self, layers: Layers, networks: int, turned: bool) -> None:
        self.steps, self.usual = 0, np.full(networks, np.inf, np.float32)
        self.mean, self.square, self.work, self.move = np.zeros((4, networks, layers.size), np.float32)
        self.views = list(zip(*map(layers.matrices, (self.mean, self.square, self.work, self.move)), strict=True))
        self.axes = [_Axes(networks, shape) for shape in layers.shapes] if turned else []

    def step(self, gradient: Array, rate: float) -> Array:
        """What to take from the weights."""
        lengths = np.sqrt(np.vecdot(gradient, gradient))
        self.work[:] = gradient
        if not (lengths < _SPIKE * self.usual).all():  # one spike would stall the steps for hundreds more
            limit = np.where(np.isfinite(lengths), np.minimum(lengths, _SPIKE * self.usual), 0)
            self.work[:] = np.nan_to_num(gradient * (limit / lengths)[:, None], nan=0, posinf=0, neginf=0)
            lengths = limit
        self.usual = np.maximum(lengths, 0.98 * self.usual) if self.steps else lengths
        self.usual[self.usual == 0] = np.inf
        self.steps += 1
        self.mean *= _MOMENTUM
        self.mean += self.work
        if not self.axes:
            self.move[:] = self.mean
        for axes, (mean, square, work, move) in zip(self.axes, self.views, strict=False):
            axes.learn(work, square, self.steps)
            work[:], move[:] = axes.into(work), axes.into(mean)
        self.square *= _MEMORY
        self.square += np.square(self.work, out=self.work)
        np.sqrt(self.square, out=self.work)
        self.work += 1e-8
        self.move /= self.work
        for axes, (*_, move) in zip(self.axes, self.views, strict=False):
            move[:] = axes.back(move)
        unbiased = (1 - _MOMENTUM) / (1 - _MOMENTUM**self.steps) * ((1 - _MEMORY**self.steps) / (1 - _MEMORY)) ** 0.5
        self.move *= rate * unbiased
        if not self.steps % 32:  # a dead unit's averages would fade into subnormal numbers, which are slow
            self.mean[abs(self.mean) < 1e-15] = 0
            self.square[self.square < 1e-30] = 0
        return self.move


class _Axes:
    """The principal axes of one matrix's gradients: of its rows, and of its columns. A wide side keeps its own."""

    def __init__(self, networks: int, shape: tuple[int, int]) -> None:
        sides = [side for side, size in enumerate(shape) if 1 < size <= _WIDEST_TURNED]
        self.products = {side: np.zeros((networks, shape[side], shape[side]), np.float32) for side in sides}
        self.bases = {side: np.eye(shape[side], dtype=np.float32) for side in sides}
        self.due = 2

    def learn(self, gradient: Array, square: Array, steps: int) -> None:
        if steps < 50 or not steps % 4:
            for side, products in self.products.items():
                products *= 0.95
                products += gradient.mT @ gradient if side else gradient @ gradient.mT
        if steps < self.due:
            return
        self.due += min(steps // 2, 50)
        for side, products in self.products.items():
            basis = np.linalg.eigh(products)[1]
            overlap = np.square(self.bases[side].mT @ basis)  # carries the second moments over to the new axes
            square[:] = square @ overlap if side else overlap.mT @ square
            self.bases[side] = basis

    def into(self, matrix: Array) -> Array:
        for side, basis in self.bases.items():
            matrix = matrix @ basis if side else basis.mT @ matrix
        return matrix

    def back(self, matrix: Array) -> Array:
        for side, basis in self.bases.items():
            matrix = matrix @ basis.mT if side else basis @ matrix
        return matrix
