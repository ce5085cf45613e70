"""A local regression's surface as polynomials on boxes, each checked against exact fits.

A box is halved until a polynomial passes through several times as many exact fits as it has coefficients, and those
lie too close for the surface to jump between them. Points that end in no box are fitted exactly.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.kernels.condensed import Condensed
from regressa.kernels.distances import spans
from regressa.kernels.local import FIT, OWN, PROMISED, SMOOTH, VARIANCES, Smoother
from regressa.kernels.neighbours import extent
from regressa.kernels.polynomials import Monomial, monomials, products
from regressa.threads import ordered_map

EXACT_ROWS = 5000


class _Plan(NamedTuple):
    side: int  # probes along each column
    degree: int
    spacing: float  # the most between probes, in distances over which the surface is smooth
    share: float  # of the promised error, the most at any probe


_PLANS = {1: _Plan(15, 5, 0.3, 0.1), 2: _Plan(8, 5, 1.0, 0.2), 3: _Plan(6, 5, 2.0, 0.2), 4: _Plan(5, 4, 3.0, 0.2)}


def interpolated(x: Floats) -> bool:
    return len(x) > EXACT_ROWS and x.shape[1] in _PLANS


@cache
def _probes(width: int) -> tuple[Floats, list[Monomial], Floats, Floats]:
    """Their places in a box from -1 to 1, the terms, their values there, and the matrix that fits them."""
    plan = _PLANS[width]
    side = np.linspace(-1, 1, plan.side)
    places = np.array(list(product((side + np.sin(np.pi / 2 * side)) / 2, repeat=width)))
    terms = monomials(width, plan.degree)
    basis = products(places.T, terms)
    return places, terms, basis, np.linalg.pinv(basis).astype(float)


class Patches(NamedTuple):
    low: Floats  # a row for each box; those of a single column are in order
    high: Floats
    coefficients: Floats  # for each box, those of the first four rows of a smoother's results

    @staticmethod
    def of(smoother: Condensed) -> "Patches":
        width = smoother.x.shape[1]
        if not interpolated(smoother.x) or smoother.nodes:  # the two errors would add up
            return Patches(np.empty((0, width)), np.empty((0, width)), np.empty((0, OWN + 1, 0)))
        plan, (places, terms, basis, fitting) = _PLANS[width], _probes(width)
        found = [(np.empty((0, width)), np.empty((0, width)), np.empty((0, OWN + 1, len(terms))))]
        cells = [smoother.x]
        while cells := [cell for cell in cells if len(cell) >= 3 * len(places)]:
            low, high = np.array([extent(cell) for cell in cells]).transpose(1, 0, 2)
            tried, good = np.arange(len(cells)), np.zeros(len(cells), bool)
            room = (high - low).max(axis=1) / (plan.side - 1) / plan.spacing
            if width > 1:  # the corners alone rule out most boxes that are too large
                corners = _within(low, high, places[(abs(places) == 1).all(axis=1)])
                tried = np.flatnonzero(room <= smoother.at(corners, False)[SMOOTH].reshape(len(cells), -1).min(axis=1))
            exact = smoother.at(_within(low[tried], high[tried], places)).reshape(5, len(tried), len(places))
            coefficients = exact[:SMOOTH] @ fitting
            errors = abs(coefficients @ basis - exact[:SMOOTH])
            # The radius is jagged, so between probes the error reaches about seven times its usual size at them.
            usual = np.sqrt(np.square(errors[FIT]).mean(axis=1, keepdims=True))
            errors[FIT] = np.maximum(errors[FIT], 2.8 * usual)
            good[tried] = (
                (errors[FIT] <= plan.share * PROMISED * smoother.deviation + 1e-13 * abs(exact[FIT]))
                & (errors[1:] <= VARIANCES * exact[1:SMOOTH]).all(axis=0)
                & (room[tried, None] <= exact[SMOOTH])
            ).all(axis=1)
            found.append((low[good], high[good], coefficients[:, good[tried]].transpose(1, 0, 2)))
            cells = [half for k in np.flatnonzero(~good) for half in _halves(cells[k], low[k], high[k])]
        parts = [np.concatenate(each) for each in zip(*found, strict=True)]
        return Patches(*(each[np.argsort(parts[0][:, 0], kind="stable")] for each in parts))

    def at(self, smoother: Smoother, points: Floats, count: int, errors: bool = True) -> Floats:
        """The first `count` rows of the smoother's results, for which `errors` has the same meaning."""
        errors &= count > 1
        if not len(self.low):
            return smoother.at(points, errors)[:count]
        result = np.full((count, len(points)), np.nan)
        for _ in ordered_map(lambda some: self._fill(points[some], result[:, some]), spans(len(points), 2**15)):
            pass
        if len(left := np.flatnonzero(np.isnan(result[0]))):
            result[:, left] = smoother.at(points[left], errors)[:count]
        return result

    def _fill(self, points: Floats, result: Floats) -> None:
        middle, half = (self.low + self.high) / 2, (self.high - self.low) / 2
        unit, columns = np.where(half > 0, 1 / half, 0), np.ascontiguousarray(points.T)
        if len(columns) > 1:
            for box, coefficients in enumerate(self.coefficients[:, : len(result)]):
                inside = (columns >= self.low[box, :, None]) & (columns <= self.high[box, :, None])
                if len(rows := np.flatnonzero(inside.all(axis=0))):
                    places = (points[rows] - middle[box]) * unit[box]
                    result[:, rows] = coefficients @ products(places.T, _probes(len(columns))[1])
            return
        x = columns[0]
        boxes: Integers = np.searchsorted(self.low[1:, 0], x, "right")
        place = (x - middle.take(boxes)) * unit.take(boxes)
        place[(x < self.low[0, 0]) | (x > self.high.take(boxes))] = np.nan
        for out, coefficients in zip(result, self.coefficients.transpose(1, 2, 0), strict=False):
            out[:] = coefficients[-1].take(boxes)
            for each in coefficients[-2::-1]:
                out *= place
                out += each.take(boxes)


def _within(low: Floats, high: Floats, places: Floats) -> Floats:
    return (low[:, None] + (high - low)[:, None] * ((places + 1) / 2)).reshape(-1, low.shape[1])


def _halves(cell: Floats, low: Floats, high: Floats) -> list[Floats]:
    widest = (high - low).argmax()
    if low[widest] == high[widest]:
        return []
    cut = min((low[widest] + high[widest]) / 2, np.nextafter(high[widest], -np.inf))
    if len(low) == 1:
        return np.split(cell, [np.searchsorted(cell[:, 0], cut, "right")])
    lower = cell[:, widest] <= cut
    return [cell.compress(lower, axis=0), cell.compress(~lower, axis=0)]
