"""Covariance functions of a Gaussian process, their sums and products, and their derivatives.

Each reads its hyperparameters from one vector of logarithms, `logs`. `evaluate` gives a matrix and a function that
takes the derivative of some number by that matrix, and adds its derivative by `logs` to a gradient. So a whole gradient
costs about as much as the matrix, however many length scales there are.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add, mul
from typing import NamedTuple, TypeAlias

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.kernels.distances import spans, squared_distances
from regressa.kernels.functions import bell, linear

Backward: TypeAlias = Callable[[Floats, Floats], None]

_ORDERS = {"matern12": 1, "matern32": 3, "matern52": 5}
NAMES = ("rbf", *_ORDERS, "periodic", "linear")
_FARTHEST = 200.0  # exp(-200) is as good as zero, and its products are not yet subnormal, which would be slow
_TOUCHING = 1e-9
_BLOCK = 2**15


class Atom(NamedTuple):
    name: str
    columns: Integers  # of the features
    variance: int  # its place in `logs`, or -1 if another factor of its product has the variance
    lengths: Integers  # a place for each column, unless it is linear
    periods: Integers  # the same, if it is periodic

    def atoms(self) -> Iterator["Atom"]:
        yield self

    def diagonal(self, logs: Floats, x: Floats) -> Floats:
        own = 1 + np.square(x[:, self.columns]).sum(axis=1) if self.name == "linear" else np.ones(len(x))
        return own * self._size(logs)

    def evaluate(self, logs: Floats, a: Floats, b: Floats) -> tuple[Floats, Backward]:
        a, b, size = a[:, self.columns], b[:, self.columns], self._size(logs)
        if self.name == "linear":
            value = linear(a, b) + 1
        else:
            u, v = self._placed(logs, a), self._placed(logs, b)
            value, slope = _profile(self.name, squared_distances(u, v))
        value *= size

        def backward(by_value: Floats, gradient: Floats) -> None:
            if self.variance >= 0:
                gradient[self.variance] += np.vdot(by_value, value)
            if self.name == "linear":
                return
            pull, middle = by_value * (value if slope is None else slope()), v.mean(axis=0)
            p, q = u - middle, v - middle
            by_u, by_v = pull @ q - p * pull.sum(axis=1)[:, None], pull.T @ p - q * pull.sum(axis=0)[:, None]
            factor = 1.0 if slope is None else size
            by_length = -factor * ((by_u * p).sum(axis=0) + (by_v * q).sum(axis=0))
            np.add.at(gradient, self.lengths, by_length.reshape(-1, len(self.lengths)).sum(axis=0))
            if self.name == "periodic":
                turned = _turned(by_u, u, self._angles(logs, a)) + _turned(by_v, v, self._angles(logs, b))
                gradient[self.periods] += factor * turned

        return value, backward

    def _size(self, logs: Floats) -> float:
        return 1.0 if self.variance < 0 else float(np.exp(logs[self.variance]))

    def _angles(self, logs: Floats, x: Floats) -> Floats:
        return x * (2 * np.pi * np.exp(-logs[self.periods]))

    def _placed(self, logs: Floats, x: Floats) -> Floats:
        """Rows in units of the length scales. A periodic kernel is the RBF kernel of points on circles."""
        shrink = np.exp(-logs[self.lengths])
        if self.name != "periodic":
            return x * shrink
        angles = self._angles(logs, x)
        return np.hstack([np.cos(angles) * shrink, np.sin(angles) * shrink])


def _turned(by_place: Floats, place: Floats, angles: Floats) -> Floats:
    (by_cos, by_sin), (cos, sin) = np.hsplit(by_place, 2), np.hsplit(place, 2)
    return ((by_cos * sin - by_sin * cos) * angles).sum(axis=0)


def _profile(name: str, squares: Floats) -> tuple[Floats, Callable[[], Floats] | None]:
    """The correlation, and -2 times its derivative by the squared distance, unless that is the correlation itself."""
    if name not in _ORDERS:
        return bell(np.minimum(squares, 2 * _FARTHEST, out=squares), 0.5, squares), None
    squares *= _ORDERS[name]
    r = np.sqrt(np.minimum(squares, _FARTHEST**2, out=squares))
    decay = np.exp(-r)
    if name == "matern12":
        return decay.copy(), lambda: np.divide(decay, r, out=np.zeros_like(r), where=r > _TOUCHING)
    r += 1
    r *= decay
    if name == "matern32":
        return r, lambda: 3 * decay
    squares *= decay
    squares *= 1 / 3
    squares += r
    return squares, lambda: 5 / 3 * r


class Combination(NamedTuple):
    operator: str  # + or *
    parts: tuple["Node", ...]

    def atoms(self) -> Iterator[Atom]:
        for part in self.parts:
            yield from part.atoms()

    def diagonal(self, logs: Floats, x: Floats) -> Floats:
        return reduce(add if self.operator == "+" else mul, (part.diagonal(logs, x) for part in self.parts))

    def evaluate(self, logs: Floats, a: Floats, b: Floats) -> tuple[Floats, Backward]:
        values, backwards = zip(*(part.evaluate(logs, a, b) for part in self.parts), strict=True)

        def backward(by_value: Floats, gradient: Floats) -> None:
            for place, each in enumerate(backwards):
                others = () if self.operator == "+" else values[:place] + values[place + 1 :]
                each(reduce(mul, others, by_value), gradient)

        return reduce(add if self.operator == "+" else mul, values), backward


Node: TypeAlias = Atom | Combination


@dataclass(frozen=True, eq=False)
class Covariance:
    """A kernel at given hyperparameters. The last of `logs` is of the noise's variance."""

    node: Node
    logs: Floats

    @property
    def noise(self) -> float:
        return float(np.exp(self.logs[-1]))

    def __call__(self, a: Floats, b: Floats) -> Floats:
        result = np.empty((len(a), len(b)))
        for rows, columns in cells(len(a), len(b)):
            result[rows, columns] = self.node.evaluate(self.logs, a[rows], b[columns])[0]
        return result

    def diagonal(self, x: Floats) -> Floats:
        return self.node.diagonal(self.logs, x)

    def gradient(self, a: Floats, b: Floats, by_value: Floats) -> Floats:
        """Of the sum of `by_value` times the matrix, by `logs`."""
        result = np.zeros(len(self.logs))
        for rows, columns in cells(len(a), len(b)):
            self.node.evaluate(self.logs, a[rows], b[columns])[1](by_value[rows, columns].copy(), result)
        return result


def cells(rows: int, columns: int) -> list[tuple[slice, slice]]:
    """Pieces of a matrix whose temporary arrays stay in the cache."""
    width = min(columns, max(256, 2 * _BLOCK // max(rows, 1)))
    return [(some, others) for some in spans(rows, 2 * _BLOCK // max(width, 1)) for others in spans(columns, width)]
