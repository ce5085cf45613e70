"""Sums of Gaussian bells by one convolution on a lattice, in time that is linear in the rows and the points.

Splines carry the amounts to the nodes and back, and the filter undoes their blur. So two nodes to a bandwidth give
four digits, where linear binning needs about forty.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from regressa import resources
from regressa.arrays import Floats
from regressa.kernels.distances import spans
from regressa.kernels.neighbours import extent
from regressa.threads import import_aside, ordered_map

FINENESS = {1: 8, 2: 4, 3: 2}  # nodes to a bandwidth, by the number of columns
_MOST_NODES = {1: 2**18, 2: 2**22, 3: 2**23}
_FAINTEST = {1: 1e-9, 2: 1e-9, 3: 1e-6}  # of the highest sum: smaller ones drown in its ripples
_REACH = 8  # bandwidths, beyond which a bell is under 2e-14
_BLOCK = 32


class Lattice:
    """It holds the rows between `low` and `high`, and answers for the points that no other row is near."""

    def __init__(self, rows: Floats, amounts: Floats, box: Floats, trusted: Floats) -> None:
        fineness = FINENESS[rows.shape[1]]
        self.shape = ((box[1] - box[0]) * fineness).astype(np.int64) + 7
        self.geometry, self.trusted = (box[0], float(fineness), self.shape, _spline()), trusted

        def work(own: Floats) -> Floats:
            nodes = np.zeros(self.shape.prod() + 8)  # a vector may reach past the last node
            _loops().spread(rows, *box, *self.geometry, own, nodes)
            return _convolved(nodes, self.shape.tolist(), _filter(fineness))

        def on_line(own: Floats) -> Floats:
            """Each cell's quintic."""
            sums, spline, taps = np.zeros((self.shape[0], 6)), _spline().reshape(6, 8)[:, :6], _filter(fineness)
            _loops().power_sums(np.ascontiguousarray(rows[:, 0]), *box[:, 0], fineness, own, sums.ravel())
            nodes = np.zeros(len(sums) + 5)
            for node, shares in enumerate(spline.T @ sums.T):
                nodes[node : node + len(sums)] += shares
            nodes = np.convolve(nodes, taps)[len(taps) // 2 :]
            return (np.array([nodes[node : node + len(sums)] for node in range(6)]).T @ spline.T).ravel()

        _loops()
        self.nodes = list(ordered_map(work if len(self.shape) > 1 else on_line, list(amounts)))
        self.faintest = _FAINTEST[len(self.shape)] * max(self.nodes[0].max(), amounts[0].max())

    @staticmethod
    def of(rows: Floats, amounts: Floats) -> "Lattice | None":
        """Distances are in bandwidths."""
        box = bounds(rows, len(amounts)) if rows.shape[1] in FINENESS else None
        return box and Lattice(rows, amounts, *box)

    def read(self, points: Floats) -> tuple[Floats, float]:
        """The sums, and the faintest that can be trusted."""
        return self.at(points), self.faintest

    def at(self, points: Floats) -> Floats:
        """A row for each sum; zero where the lattice does not answer."""
        if points.shape[1] != len(self.shape):  # the compiled loops take their strides from the points
            raise ValueError("the points do not match the rows")
        result = np.empty((len(self.nodes), len(points)))

        def work(some: slice) -> None:
            for nodes, out in zip(self.nodes, result, strict=True):
                if len(self.shape) > 1:
                    _loops().read(points[some], *self.trusted, *self.geometry, nodes, out[some])
                else:
                    x, (origin, fineness) = np.ascontiguousarray(points[some, 0]), self.geometry[:2]
                    _loops().read_line(x, *self.trusted[:, 0], origin[0], fineness, nodes, out[some])

        for _ in ordered_map(work, spans(len(points), 2**17 // points.shape[1] ** 2)):
            pass
        return result


def bounds(rows: Floats, sums: int, most: float = math.inf) -> tuple[Floats, Floats] | None:
    """A box and its trusted part: about all the rows if that takes at most `most` nodes, else without their tails."""
    width, outward = rows.shape[1], np.array([[-1.0], [1.0]])
    most = min(most, _MOST_NODES[width], resources.current().memory / 64 / sums)
    whole = np.array(extent(rows)) + outward * (_REACH if width < 3 else 2)
    for tail in (0, 1e-3, 0.003, 0.01, 0.03, 0.1, 0.25):
        box = whole
        if tail:
            middle = np.quantile(rows[:: len(rows) // 5000 + 1], [tail, 1 - tail], axis=0)
            box = np.clip(middle + outward * _REACH, *whole)
        if np.prod((box[1] - box[0]) * FINENESS[width] + 7) <= most:
            return box, np.where(box == whole, box, box - outward * _REACH)
    return None


def _loops() -> Any:
    import_aside("regressa.kernels.lattice_loops", "the code for kernel sums")
    from regressa.kernels import lattice_loops

    return lattice_loops


@cache
def _spline() -> Floats:
    """For each power of a place's fraction, its coefficients in the shares of eight nodes, of which two have none."""
    table = np.zeros((6, 8))
    for node in range(6):
        pieces = ((-1) ** k * math.comb(6, k) * Polynomial([5 - node - k, 1]) ** 5 for k in range(6 - node))
        table[:, node] = np.sum([piece.coef for piece in pieces], axis=0) / 120
    return table.ravel()


@cache
def _filter(fineness: int) -> Floats:
    """The bell's transform over the two splines', back on the nodes."""
    reach = _REACH * fineness
    frequencies = np.fft.rfftfreq(8 * reach)
    bell = math.sqrt(2 * math.pi) * fineness * np.exp(-2 * (np.pi * fineness * frequencies) ** 2)
    taps = np.fft.irfft(bell / np.sinc(frequencies) ** 12)[: reach + 1]
    taps[abs(taps) < 1e-15] = 0
    return np.concatenate([taps[:0:-1], taps])


def _convolved(nodes: Floats, shape: list[int], taps: Floats) -> Floats:
    """Along each axis in turn, as banded matrix products that also move that axis to the end."""
    reach, size = len(taps) // 2, math.prod(shape)
    band, spare = np.zeros((_BLOCK + 2 * reach, _BLOCK)), np.zeros(len(nodes))
    for place in range(_BLOCK):
        band[place : place + len(taps), place] = taps
    for length in shape:
        source, target = nodes[:size].reshape(length, -1), spare[:size].reshape(-1, length)

        def work(lines: slice, source: Floats = source, target: Floats = target) -> None:
            for block in spans(len(source), _BLOCK):
                start, stop = max(block.start - reach, 0), min(block.stop + reach, len(source))
                own = band[start - block.start + reach : stop - block.start + reach, : block.stop - block.start]
                np.matmul(source[start:stop, lines].T, own, out=target[lines, block])

        for _ in ordered_map(work, spans(len(target), 1024)):
            pass
        nodes, spare = spare, nodes
    return nodes
