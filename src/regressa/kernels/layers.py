"""Sums of Gaussian bells in many columns, of which all but a few take few values: a lattice for each combination."""

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.kernels.lattice import FINENESS, Lattice, bounds
from regressa.kernels.neighbours import distinct_rows

_MOST_LAYERS = 64
_MOST_NODES = 2**24  # in all
_PAIRS_PER_NODE = 200  # of points and rows, which cost as much to sum exactly


class Layers:
    def __init__(self, smooth: Integers, stepped: Integers, values: Floats, lattices: list[Lattice]) -> None:
        self.smooth, self.stepped, self.values, self.lattices = smooth, stepped, values, lattices

    @staticmethod
    def of(rows: Floats, amounts: Floats) -> "Layers | None":
        """If the combinations are few, and their lattices small enough. Distances are in bandwidths."""
        counts = np.array([len(np.unique(column)) for column in rows[:: len(rows) // 2000 + 1].T])
        order = np.argsort(-counts, kind="stable")
        width = min(max(np.count_nonzero(counts > 2), 1), max(FINENESS))
        smooth, stepped = order[:width], order[width:]
        if counts[stepped].max() > _MOST_LAYERS:
            return None
        values, layer = distinct_rows(rows[:, stepped])
        if len(values) > _MOST_LAYERS:
            return None
        x, most = rows[:, smooth], min(_MOST_NODES, len(rows) ** 2 / _PAIRS_PER_NODE) / len(values)
        if (box := bounds(x, len(values) * len(amounts), most)) is None:
            return None
        members = (np.flatnonzero(layer == each) for each in range(len(values)))
        return Layers(smooth, stepped, values, [Lattice(x[own], amounts[:, own], *box) for own in members])

    def read(self, points: Floats) -> tuple[Floats, Floats]:
        """The sums, as a lattice gives them, and for each point the faintest that can be trusted."""
        x, steps = points[:, self.smooth], np.ascontiguousarray(points[:, self.stepped].T)
        sums, faintest = np.zeros((len(self.lattices[0].nodes), len(points))), np.full(len(points), 1e-250)
        for values, lattice in zip(self.values, self.lattices, strict=True):
            bells = np.exp(-np.square(steps - values[:, None]).sum(axis=0) / 2)
            sums += bells * lattice.at(x)
            faintest += bells * lattice.faintest
        return sums, faintest
