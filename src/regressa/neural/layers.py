"""Dense layers, for several networks of one shape at once.

The inputs also reach the outputs directly. So a network without hidden layers is a linear model, and one whose hidden
weights are shrunk falls back on that.
"""

from itertools import pairwise
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from regressa.arrays import Array

Activation: TypeAlias = Literal["tanh", "sigmoid", "relu"]

_CACHED = 2**17  # numbers in a block of activations


class Layers(NamedTuple):
    """Weights are flat, with a row for each network. `x` has a row for each row of data, which ends in a one."""

    inputs: int
    hidden: tuple[int, ...]
    outputs: int
    activation: Activation

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """The hidden layers, then the output layer, then the direct weights. A last column holds any biases."""
        inner = [(width, before + 1) for before, width in pairwise((self.inputs, *self.hidden))]
        return [*inner, *((self.outputs, width) for width in self.hidden[-1:]), (self.outputs, self.inputs + 1)]

    @property
    def size(self) -> int:
        return sum(rows * columns for rows, columns in self.shapes)

    @property
    def gain(self) -> float:
        """The sigmoid is flatter than the others, so its weights must be about this much larger to do as much."""
        return 3.0 if self.activation == "sigmoid" else 1.0

    def matrices(self, flat: Array) -> list[Array]:
        """Views, which share their memory with `flat`."""
        ends = np.cumsum([0, *(rows * columns for rows, columns in self.shapes)])
        return [flat[:, a:b].reshape(-1, *shape) for (a, b), shape in zip(pairwise(ends), self.shapes, strict=True)]

    def penalised(self) -> Array:
        """How much of the penalty each weight bears. A bias bears none."""
        flat = np.ones((1, self.size), np.float32)
        matrices = self.matrices(flat)
        for matrix in matrices[:-1]:
            matrix /= self.gain**2
        for matrix in (*matrices[: len(self.hidden)], matrices[-1]):
            matrix[..., -1] = 0
        return flat

    def initial(self, networks: int, biases: Array, random: np.random.Generator) -> Array:
        """Random hidden layers, and outputs that start at `biases` for every row."""
        flat = np.zeros((networks, self.size))
        matrices = self.matrices(flat)
        for matrix in matrices[: len(self.hidden)]:
            matrix[:] = random.normal(0, self.gain / (matrix.shape[2] - 1) ** 0.5, matrix.shape)
            matrix[..., -1] = random.normal(0, self.gain / 2, matrix.shape[:2])
        matrices[-1][..., -1] = biases
        return flat

    def block(self, networks: int) -> int:
        """How many rows to take at a time."""
        return max(_CACHED // (networks * max((*self.hidden, self.outputs, 16))), 64)

    def apply(self, flat: Array, x: Array) -> Array:
        """The outputs, by network, output and row."""
        result, block = np.empty((len(flat), self.outputs, len(x)), flat.dtype), self.block(len(flat))
        through = Pass(self, flat)
        for start in range(0, len(x), block):
            result[..., start : start + block] = through.forward(x[start : start + block])
        return result


class Pass:
    """Forward and back through the weights in `flat`, as they are at the time. Its arrays are used again."""

    def __init__(self, layers: Layers, flat: Array) -> None:
        self.layers, self.weights = layers, layers.matrices(flat)
        self.gradient = np.zeros_like(flat)
        self._parts = layers.matrices(self.gradient)
        self._x = np.empty((0, 0))
        self._units: list[Array] = []

    def forward(self, x: Array) -> Array:
        if len(x) != len(self._x) or not self._units:
            shapes = [(len(self.gradient), width + 1, len(x)) for width in self.layers.hidden]
            self._units = [np.ones(shape, self.gradient.dtype) for shape in shapes]
        self._x, before = x, x.T
        outputs = self.weights[-1] @ before
        for matrix, units in zip(self.weights, self._units, strict=False):
            _activate(self.layers.activation, np.matmul(matrix, before, out=units[:, :-1]))
            before = units
        if self._units:
            outputs += self.weights[-2] @ before[:, :-1]
        return outputs

    def backward(self, slopes: Array) -> Array:
        """From a loss's derivatives in the last outputs, those in the weights. It uses up the forward pass."""
        np.matmul(slopes, self._x, out=self._parts[-1])
        for place in range(len(self._units), 0, -1):
            last = place == len(self._units)
            units = self._units[place - 1]
            np.matmul(slopes, (units[:, :-1] if last else units).mT, out=self._parts[place])
            matrix = (self.weights[place] if last else self.weights[place][..., :-1]).mT
            slopes = matrix * slopes if matrix.shape[2] == 1 else matrix @ slopes  # BLAS is slow at outer products
            slopes *= _slope(self.layers.activation, units[:, :-1])
        if self._units:
            np.matmul(slopes, self._x, out=self._parts[0])
        return self.gradient


def _activate(activation: Activation, values: Array) -> None:
    if activation == "relu":
        np.maximum(values, np.zeros(values.shape[-1], values.dtype), out=values)  # a scalar is not vectorised
    elif activation == "tanh":
        np.tanh(values, out=values)
    else:  # through tanh, which cannot overflow
        values *= 0.5
        np.tanh(values, out=values)
        values += 1
        values *= 0.5


def _slope(activation: Activation, values: Array) -> Array:
    """The derivative, from the activation's own values, which it overwrites."""
    if activation == "relu":
        return values > 0
    if activation == "tanh":
        return np.subtract(1, np.square(values, out=values), out=values)
    return np.multiply(values, 1 - values, out=values)
