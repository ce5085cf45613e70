"""Loess in three or four columns, with the rows' moments gathered on the nodes of a lattice.

A row's weight is interpolated by cubics from those of the nodes around it. So a node can hold its shares of the rows'
moments, and a fit sums over nodes in place of rows. It is still least squares on the rows themselves, with slightly
different weights, so its error is in proportion to its standard error. Exact fits show by what factor.
"""

import math
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from regressa import progress, resources
from regressa.arrays import Floats, Integers, Mask
from regressa.kernels.distances import spans
from regressa.kernels.local import FIT, OWN, PROMISED, SMOOTH, VARIANCES, Smoother
from regressa.kernels.neighbours import some_of

_FROM_ROWS, _WIDTHS = 10_000, (3, 4)
_FINENESS = (5.0, 6.3, 8.0, 10.0, 14.0, 20.0, 30.0, 45.0)  # nodes to a short radius
_FEWEST = 4  # rows in a cell; fewer stay as they are
_REACH = 10_000  # nodes from the middle, so that a node's number fits in 64 bits
_PROBES, _CANDIDATES = 384, 4096
_SAFETY = 1.5  # times the worst error at the probes
_SHORTFALL = 0.018  # 11/720 for a smooth kernel; a little more suits the tricube's edge
_WIDER = 1.5  # what a group of points reaches, over what one does
_MOST_CELLS = 2**25


def may_condense(x: Floats) -> bool:
    return len(x) > _FROM_ROWS and x.shape[1] in _WIDTHS


class Nodes(NamedTuple):
    columns: Floats
    moments: Floats  # for each node, as `Smoother.moments` lays them out
    middle: Floats
    shortest: float = 0.0  # of the radii that it serves
    most_own: float = np.inf  # and the largest OWN


class Condensed(Smoother):
    """Its fits are exact where the nodes would not keep the promised accuracy, or would save no time."""

    def at(self, points: Floats, errors: bool = True) -> Floats:
        if (nodes := self.nodes) is None:
            return super().at(points, errors)
        result = self.in_groups(lambda some: self._through(nodes, some, errors), points, 128)
        if len(lost := np.flatnonzero(~(result[OWN] <= nodes.most_own))):
            result[:, lost] = super().at(points[lost], errors)
        return result

    @cached_property
    def nodes(self) -> Nodes | None:
        """The lattice that leaves the least work, counting the points that it must leave to exact fits."""
        if not may_condense(self.x):
            return None
        count = len(self.x)
        middle, usual = np.median(self.x, axis=0), self.x[some_of(count, _PROBES // 2)]
        drawn = self.x[some_of(count, _CANDIDATES, 1)]
        outwards = np.argsort(np.square(drawn - middle).sum(axis=1), kind="stable")
        probes = np.vstack([usual, drawn[outwards[-np.geomspace(1, _CANDIDATES, _PROBES // 2).astype(int)]]])
        radii = self.radii(usual)
        short, best, least, exact = np.quantile(radii, 0.05), None, float(self.rows), None
        for fineness in _FINENESS if short > 0 else ():
            if (nodes := self._gathered(middle, short / fineness)) is None:
                break
            reached = np.mean([np.count_nonzero(_apart(nodes, p) < r * r) for p, r in zip(usual, radii, strict=True)])
            if _WIDER * reached >= least:
                break
            exact = super().at(probes) if exact is None else exact
            nodes = self._checked(nodes._replace(shortest=0.8 * short), probes, exact)
            left = _WIDER * self.rows * np.mean(exact[OWN, : len(usual)] > nodes.most_own)
            if _WIDER * reached + left < least:
                best, least = nodes, _WIDER * reached + left
            if left < reached:
                break
        return best

    def _checked(self, nodes: Nodes, probes: Floats, exact: Floats) -> Nodes:
        """With the largest OWN up to which the probes show the fits and their variances to be close enough."""
        found = self.in_groups(lambda some: self._through(nodes, some, True), probes, 32)
        if (served := np.flatnonzero(found[OWN] > 0)).size < len(probes) / 2:
            return nodes._replace(most_own=0.0)
        served = served[np.argsort(found[OWN, served], kind="stable")]
        own, errors = found[OWN, served], abs(found - exact)[:SMOOTH, served]
        factors = np.maximum.accumulate(errors[FIT] / np.sqrt(own))
        factors = np.maximum(factors, factors[len(factors) // 2])
        good = _SAFETY * factors * np.sqrt(own) <= PROMISED * self.deviation
        good &= np.logical_and.accumulate((errors[1:] <= VARIANCES * exact[1:SMOOTH, served]).all(axis=0))
        return nodes._replace(most_own=own[good].max(initial=0.0))

    def _through(self, nodes: Nodes, points: Floats, errors: bool) -> Floats:
        """NaN where the nodes give no sound answer."""
        radii, centre = self.radii(points), points.mean(axis=0)
        reach = (np.sqrt(np.square(points - centre).sum(axis=1)) + radii).max()
        near = np.flatnonzero(_apart(nodes, centre) <= reach**2 * (1 + 1e-8))
        parts = (near[some] for some in spans(len(near), 512))
        blocks = ((nodes.columns.take(part, axis=1), nodes.moments[part, : self.summed(errors)]) for part in parts)
        result = self.from_moments(points, radii, nodes.middle, blocks, errors)
        result[:, (radii < nodes.shortest) | ~(result[OWN] > 0)] = np.nan
        return result

    def _gathered(self, middle: Floats, step: float) -> Nodes | None:
        """Unless there would be too many nodes. Rows in thinly filled cells are nodes themselves."""
        axes = [_Axis.of(column, centre, step) for column, centre in zip(self.x.T, middle, strict=True)]
        shape = [len(axis.places) for axis in axes]
        cells = np.ravel_multi_index([axis.firsts for axis in axes], shape)
        cells[np.any([axis.beyond for axis in axes], axis=0)] = -1
        order = np.argsort(cells, kind="stable")
        numbers, starts, sizes = np.unique(cells[order], return_index=True, return_counts=True)
        filled = (sizes >= _FEWEST) & (numbers >= 0)
        most = min(1.2 * len(self.x), min(_MOST_CELLS, resources.current().memory / 64) / self.summed(True))
        if len(numbers) > most / 1.5:
            return None
        offsets = np.ravel_multi_index(tuple(np.indices([len(axis.shares) for axis in axes])), shape).ravel()
        used = np.unique(numbers[filled, None] + offsets)
        covered = np.flatnonzero(~filled & (numbers >= 0))  # thin cells that need no further node
        for some in np.array_split(offsets, 8):
            covered = covered[np.isin(numbers[covered, None] + some, used).all(axis=1)]
        filled[covered] = True
        alone = order[np.repeat(~filled, sizes)]
        if len(used) + len(alone) > most:
            return None
        moments = np.zeros((len(used) + len(alone), self.summed(True)))
        moments[len(used) :] = self.moments(alone, middle, True)
        every = zip(numbers[filled], starts[filled].tolist(), sizes[filled].tolist(), strict=True)
        first, block, shares = 0, np.empty((0, 0)), np.empty((0, 0))
        for number, start, size in progress.track(every, int(filled.sum()), "cells"):
            if start + size > first + len(block):  # many small cells' rows at once
                first, rows = start, order[start : start + max(size, 1024)]
                block, shares = self.moments(rows, middle, True), reduce(_crossed, (a.shares[:, rows] for a in axes))
            own = slice(start - first, start - first + size)
            moments[used.searchsorted(number + offsets)] += shares[:, own] @ block[own]
        for column, axis in enumerate(axes):
            if len(axis.shares) > 1:
                _unblur(moments, used, math.prod(shape[column + 1 :]), len(axis.places))
        places = [axis.places[each] for axis, each in zip(axes, np.unravel_index(used, shape), strict=True)]
        return Nodes(np.hstack([places, self.x[alone].T]), moments, middle)


class _Axis(NamedTuple):
    places: Floats  # of the nodes
    firsts: Integers  # for each row, the first node that has a share of it
    shares: Floats  # by node from there on, and row
    beyond: Mask

    @staticmethod
    def of(column: Floats, middle: float, step: float) -> "_Axis":
        """A column of few values has those as its nodes."""
        at = np.clip((column - middle) / step, -_REACH, _REACH)
        low, count = math.floor(at.min()) - 1, math.floor(at.max()) - math.floor(at.min()) + 4
        if len(values := np.unique(column)) <= min(count, 12):
            return _Axis(values, values.searchsorted(column), np.ones((1, len(at))), np.zeros(len(at), bool))
        t = at - (whole := np.floor(at))
        shares = [t * (t - 1) * (2 - t) / 6, (t * t - 1) * (t - 2) / 2, t * (t + 1) * (2 - t) / 2, t * (t * t - 1) / 6]
        places = middle + step * (low + np.arange(count))
        return _Axis(places, whole.astype(np.intp) - 1 - low, np.array(shares), abs(at) == _REACH)


def _apart(nodes: Nodes, point: Floats) -> Floats:
    return np.square(nodes.columns - point[:, None]).sum(axis=0)


def _unblur(moments: Floats, used: Integers, stride: int, length: int) -> None:
    """Along one column. On average, cubic interpolation falls short by a fixed share of the fourth difference."""
    around, along = used[:, None] + stride * np.arange(-2, 3), used // stride % length
    inner = np.flatnonzero(np.isin(around, used).all(axis=1) & (along >= 2) & (along < length - 2))
    shortfall = _SHORTFALL * moments[inner]
    for places, factor in zip(used.searchsorted(around[inner]).T, (1, -4, 6, -4, 1), strict=True):
        moments[places] += factor * shortfall


def _crossed(a: Floats, b: Floats) -> Floats:
    return (a[:, None] * b).reshape(-1, a.shape[1])
