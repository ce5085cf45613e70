"""Directions in a polyhedral cone {z : a.z >= 0 for every row a}, whose rows may be too many to hold.

One operation serves all: the projection of a vector c on the cone is zero exactly if no direction has c.z > 0. It is a
non-negative least-squares problem, which an active-set method solves to rounding, with no solver's tolerance.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from regressa.arrays import Floats, Mask

ROUNDING = 1e-12  # of a.z, for a and z of length one
_HELD = 2**18

Scan = Callable[[Callable[[Floats], Any]], Iterable[Any]]  # a function's results on pieces of the rows


def distinct_rows(rows: Floats) -> Floats:
    """One of each set of rows that are equal but for rounding."""
    keys = np.round(rows @ np.cos(np.arange(1.0, rows.shape[1] + 1) ** 1.5), 13)
    return rows[np.sort(np.unique(keys, return_index=True)[1])]


class Cone:
    """`scan` gives rows of length one. If they are few they are held; else those that bind are found by sweeps."""

    def __init__(self, scan: Scan, size: int) -> None:
        self.scan, self.rows, self.whole = scan, np.empty((0, size)), True
        most = max(_HELD // size, 2 * size)
        for piece in scan(lambda rows: distinct_rows(rows)[: most + 1]):
            self.rows = distinct_rows(np.vstack([self.rows, piece]))
            if len(self.rows) > most:
                self.rows, self.whole = self.rows[: 4 * size], False
                return
        self.scan = _scan_of(self.rows)

    def project(self, targets: Floats) -> Floats:
        """The projections' directions, at length one, or zero."""
        found, unsettled = np.zeros(targets.shape), np.arange(len(targets))
        projections = [_Projection(target) for target in targets]
        while len(unsettled):
            found[unsettled] = [projections[each].direction(self.rows) for each in unsettled]
            unsettled = unsettled[found[unsettled].any(axis=1)]
            if self.whole or not len(unsettled):
                break
            parts = list(self.scan(partial(_most_violated, found[unsettled])))
            grown = distinct_rows(np.vstack([self.rows, *(rows for rows, _ in parts)]))
            if len(grown) == len(self.rows):
                break
            self.rows, unsettled = grown, unsettled[np.any([violated for _, violated in parts], axis=0)]
        return found

    def interior(self) -> tuple[Floats, float]:
        """A direction that is positive on every row that any direction is positive on, and the least such value."""
        direction = np.zeros(self.rows.shape[1])
        while True:
            level = sum(self.scan(partial(_sum_of_level_rows, direction)))
            more = self.project(np.array([level + 0 * direction]))[0]
            if not sum(self.scan(partial(_gained, direction, more))):
                break
            direction = direction + more
        margins = self.scan(lambda rows: (values := rows @ direction)[values > 10 * ROUNDING].min(initial=np.inf))
        return direction, min(margins, default=np.inf)

    def rays(self, functionals: Floats) -> Floats:
        """Directions among which each functional takes every sign that it takes on the cone."""
        if not self.whole:
            return self._probed(functionals)
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import connected_components

        # Levels without events constrain separate coordinates, so the cone is a product of small ones.
        touches = csr_array(self.rows != 0, dtype=float)
        count, part_of = connected_components(touches.T @ touches)
        found = []
        for part in range(count):
            inside = part_of == part
            rows = self.rows[self.rows[:, inside].any(axis=1)][:, inside]
            if len(rows) == rows.shape[1] and np.linalg.cond(rows) < 1e8:
                edges = np.linalg.inv(rows).T
            else:
                edges = Cone(_scan_of(rows), rows.shape[1])._probed(functionals[:, inside])
            found.append(np.zeros((len(edges), len(inside))))
            found[-1][:, inside] = edges
        return unit_rows(np.vstack(found))

    def _probed(self, functionals: Floats) -> Floats:
        """The projections of the functionals, then those of directions across them, which reach the cone's edges."""
        targets = distinct_rows(unit_rows(functionals))
        found = unit_rows(self.project(np.vstack([targets, -targets])))
        if 1 < found.shape[1] <= 64 and len(found):
            across = np.linalg.qr(found.sum(axis=0)[:, None], mode="complete")[0].T[1:]
            found = np.vstack([found, unit_rows(self.project(np.vstack([across, -across])))])
        return distinct_rows(found)


def unit_rows(rows: Floats) -> Floats:
    """The rows that are not zero, at length one."""
    norms = np.linalg.norm(rows, axis=1)
    return rows[norms > 0] / norms[norms > 0, None]


def _scan_of(rows: Floats) -> Scan:
    return lambda work: [work(rows)]


def _sum_of_level_rows(direction: Floats, rows: Floats) -> Floats:
    return rows[rows @ direction <= 10 * ROUNDING].sum(axis=0)


def _gained(direction: Floats, more: Floats, rows: Floats) -> int:
    """How many rows become positive when `more` is added to the direction."""
    before = rows @ direction
    return int(np.count_nonzero((before <= 10 * ROUNDING) & (before + rows @ more > 10 * ROUNDING)))


class _Projection:
    """Lawson and Hanson's active-set method, which can go on after rows are added.

    SciPy's nnls returns wrong answers, without a warning, on the tied rows that factors give.
    """

    def __init__(self, target: Floats) -> None:
        self.target = self.rest = target / (np.linalg.norm(target) or 1.0)
        self.binding, self.pushes = np.empty(0, np.intp), np.empty(0)

    def direction(self, rows: Floats) -> Floats:
        for _ in range(100 * len(self.target)):
            if (length := np.linalg.norm(self.rest)) <= 1e-14 * (10 + self.pushes.sum()):
                break
            values = rows @ self.rest
            if values.min(initial=0) >= -ROUNDING / 2 * length or not self._bind(rows, int(values.argmin())):
                return self.rest / length
        return np.zeros(len(self.target))

    def _bind(self, rows: Floats, new: int) -> bool:
        """False if the row's violation is only rounding, so that it cannot push."""
        binding, pushes = np.append(self.binding, new), np.append(self.pushes, 0.0)
        while True:
            basis, upper = np.linalg.qr(rows[binding].T)
            if len(binding) > len(self.target) or not upper.diagonal().all():
                return False
            wanted = np.linalg.solve(upper, -self.target @ basis)
            if (wanted > 0).all():
                break
            if not pushes[-1] and wanted[-1] <= 0:
                return False
            reach = np.where(wanted <= 0, pushes / np.maximum(pushes - wanted, 1e-300), np.inf)
            pushes = np.delete(pushes + reach.min() * (wanted - pushes), reach.argmin())
            binding = np.delete(binding, reach.argmin())
        self.binding, self.pushes, self.rest = binding, wanted, self.target
        for _ in range(2):  # a short remainder has lost digits, which a second pass restores
            self.rest = self.rest - basis @ (self.rest @ basis)
        return True


def _most_violated(directions: Floats, rows: Floats) -> tuple[Floats, Mask]:
    values = directions @ rows.T
    if not len(rows):
        return rows, np.zeros(len(directions), bool)
    violated = values.min(axis=1) < -ROUNDING
    return rows[np.unique(values[violated].argmin(axis=1))], violated
