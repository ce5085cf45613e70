"""The least pinball loss of rows in memory: an interior point, and from there a vertex of no greater loss."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from regressa.arrays import Array, Floats, Integers, Mask
from regressa.design.matrix import BlockMatrix
from regressa.linalg.gram import inverse_root, invert
from regressa.linalg.interior import Hinges, central_path
from regressa.solvers.aliasing import Rank

ROUNDING = 2e-15  # of a residual, beside the numbers that make it up
_GAP = 1e-13
_FAR = 1e3  # typical residuals
_RIDGES = (1e-15, 1e-12, 1e-9)  # where the optimum is not unique, the curvature tends to a singular one


class Whitened:
    """Dense columns that are orthonormal over all the rows, so that the design's condition costs no steps."""

    def __init__(self, blocks: BlockMatrix, rank: Rank, weight: float) -> None:
        self.root = rank.inverse.whole_root() * np.sqrt(weight)
        self.size = self.root.shape[1]
        self.x = np.empty((self.size, blocks.rows))
        for rows, piece in blocks.expanded():
            self.x[:, rows] = self.root.T @ piece

    def working(self, coefficients: Floats) -> Floats:
        return self.root @ coefficients

    def of_sum(self, working: Floats) -> Floats:
        return working @ self.root

    def of_working(self, working: Floats) -> Floats:
        return np.asarray(np.linalg.lstsq(self.root, working)[0], float)

    def times(self, coefficients: Floats) -> Floats:
        return coefficients @ self.x

    def transposed_times(self, vector: Floats) -> Floats:
        return self.x @ vector

    def solver(self, weights: Floats) -> Callable[[Floats], Floats]:
        gram = (self.x * weights) @ self.x.T
        for ridge in _RIDGES:
            try:
                root = inverse_root(gram + np.diag(ridge * gram.diagonal()))
            except np.linalg.LinAlgError:
                continue
            return lambda pull: root @ (pull @ root)
        raise np.linalg.LinAlgError

    def row(self, place: int) -> Floats:
        return self.x[:, place]

    def apart(self) -> tuple[Integers, Array]:
        return np.empty(0, np.intp), np.empty(0, np.intp)


class Coded:
    """Factors as codes, with the largest eliminated first."""

    def __init__(self, blocks: BlockMatrix, rank: Rank) -> None:
        self.blocks, self.columns, self.size = blocks, rank.columns, len(rank.columns)

    def working(self, coefficients: Floats) -> Floats:
        result = np.zeros(self.blocks.design.size)
        result[self.columns] = coefficients
        return result

    def of_sum(self, working: Floats) -> Floats:
        return working[self.columns]

    of_working = of_sum

    def times(self, coefficients: Floats) -> Floats:
        return self.blocks.times(self.working(coefficients))

    def transposed_times(self, vector: Floats) -> Floats:
        return self.blocks.transposed_times(vector)[self.columns]

    def solver(self, weights: Floats) -> Callable[[Floats], Floats]:
        gram = self.blocks.products(weights, weights)[1]
        for ridge in _RIDGES:
            if inverse := invert(gram, self.columns, 10 * ridge * gram.diagonal()):
                return lambda pull: inverse.solve(self.working(pull))[self.columns]
        raise np.linalg.LinAlgError

    def row(self, place: int) -> Floats:
        return self.blocks.expand(np.array([place]))[self.columns, 0]

    def apart(self) -> tuple[Integers, Array]:
        """The columns that share no row, and which of them each row has; one past the last, if it has none."""
        layout = self.blocks.layout
        cells = layout.position[self.columns] - layout.core_size
        if not len(own := np.flatnonzero(cells >= 0)):
            return own, own
        of_cell = np.full(layout.blocks[-1].cells, len(own))
        of_cell[cells[own]] = np.arange(len(own))
        return own, of_cell[self.blocks.cells[-1]]


class Program(NamedTuple):
    """The sum of cost * max(y - X theta, 0), plus linear @ theta."""

    x: Whitened | Coded
    y: Floats
    cost: Floats
    linear: Floats
    noise: Floats  # the rounding that each y comes with
    q: float


def typical(residual: Floats, noise: Floats | float) -> float:
    """The median size of those that are more than rounding; zero if none is."""
    sizes = abs(residual)
    sizes = sizes[sizes > 100 * noise]
    return float(np.median(sizes[:: len(sizes) // 4096 + 1])) if len(sizes) else 0.0


def minimise(program: Program) -> tuple[Floats, bool] | None:
    """A vertex, and whether other points were seen to be as good. None if the program has no minimum.

    Only the side of a far response matters, so it is drawn in, and gross outliers cost neither steps nor digits.
    """
    x, y, cost, linear, noise, _ = program
    theta, residual, far, loose, refined = np.zeros(x.size), y, _FAR, False, 0
    unit, weight = typical(y, noise) or float(noise.max()) or 1.0, cost.mean()
    while x.size and far < 1e200:
        near = np.clip(residual / unit, -far, far)
        scaled = Program(x, near, cost / weight, linear / weight, noise / unit, program.q)
        if (inner := _interior(scaled, far)) is None:
            return None
        step, loose = _to_vertex(scaled, inner)
        theta, moved = theta + unit * step, x.times(step)
        residual = y - x.times(theta)
        fresh = typical(residual, noise + ROUNDING * unit * abs(moved).max())
        if ((abs(near) == far) & (moved * np.sign(near) > far / 2)).any():
            far *= _FAR
        elif (far > _FAR or 0 < fresh < unit / _FAR) and refined < 3:
            unit, far, refined = fresh or unit, _FAR, refined + 1
        else:
            break
    return theta, loose


def _interior(program: Program, far: float) -> Floats | None:
    x, y, cost, linear, _, q = program
    hinges = Hinges(x, y, cost, np.ones((1, 1)), 0.0, linear, np.zeros(x.size))
    best, least, idle = None, 1e-11 * far, 0
    for theta, _, outside, spread, unmet in central_path(hinges, 1 - q):
        gap = max(spread / len(y) / min(q, 1 - q), unmet)
        if gap < least:
            best, least, idle = theta, gap, 0
        idle += best is not None
        if not gap > _GAP or idle > 10 or not abs(outside).max() < 1e12 * far:
            break
    return best


def _to_vertex(program: Program, theta: Floats) -> tuple[Floats, bool]:
    """Each move goes downhill to the first kink, and keeps at zero the residuals that earlier moves put there."""
    x, y = program[:2]
    theta, (own, group) = theta.copy(), x.apart()
    rest = np.setdiff1d(np.arange(x.size), own)
    free, longest = np.zeros((len(rest), x.size)), 0.0  # a row for each direction that is still open
    free[np.arange(len(rest)), rest] = 1
    if len(own):
        direction = np.zeros(x.size)
        direction[own] = 1
        residual, along = y - x.times(theta), x.times(direction)
        distance = _distances(program, residual, along, program.linear[own], group)
        least = np.full(len(own) + 1, np.inf)
        np.minimum.at(least, group, distance)
        anchors, nearest = np.zeros(len(own) + 1, np.intp), np.flatnonzero(distance == least[group])
        anchors[group[nearest]] = nearest
        anchors = anchors[:-1]
        theta[own] += residual[anchors] / along[anchors]
        longest = abs(residual[anchors]).max()
        for each in free:
            each[own] = -x.times(each)[anchors] / along[anchors]
    residual = y - x.times(theta)
    while len(free):
        along = x.times(free[-1])
        row = int(_distances(program, residual, along, program.linear @ free[-1], None).argmin())
        theta += (length := residual[row] / along[row]) * free[-1]
        longest = max(longest, abs(residual[row]))
        residual -= length * along
        entries = x.row(row)
        shares = free[:, filled := np.flatnonzero(entries)] @ entries[filled]
        pivot = int(abs(shares).argmax())
        free[[pivot, -1]], shares[[pivot, -1]] = free[[-1, pivot]], shares[[-1, pivot]]
        touched = np.flatnonzero(shares[:-1])
        free[touched] -= np.outer(shares[touched] / shares[-1], free[-1])
        free = free[:-1]
    return theta, bool(longest > 1e-6)


def _distances(program: Program, residual: Floats, along: Floats, linear: Floats, group: Array | None) -> Floats:
    """How far downhill each row's kink is, in one direction or in one for each group. On the level, the fit sinks."""

    def sums(values: Floats) -> Floats:
        return np.asarray(values.sum() if group is None else np.bincount(group, values, len(linear) + 1)[:-1], float)

    size, weighted = abs(along), program.cost * along
    slope, level = linear - sums(weighted * (residual > 0)), 1e-11 * sums(abs(weighted))
    way = np.where(abs(slope) > level, -np.sign(slope), np.where(sums(weighted) > -level, -1.0, 1.0))
    if group is not None:
        way = np.append(way, 0.0)[group]
    gap = abs(residual)
    ahead: Mask = (residual * along * way > 0) | (gap < 1e-11)
    # Of rows that tie, the one that moves fastest makes the best-conditioned basis. Those behind are a last resort.
    distance = (gap + 1e-14) / size * np.where(ahead, 1.0, 1e100)
    return np.where(size > (1e-9 * size.max() if group is None else 0), distance, np.inf)
