"""The rows that trees grow on, with each predictor's ranks."""

import math

import numpy as np

from regressa.arrays import Array, Integers, Mask
from regressa.design.rows import Rows
from regressa.errors import DataError
from regressa.threads import ordered_map

MOST_ROWS = 2**30
_RANKED_AT_ONCE = 2**18


class Sample:
    """`slots` is zero for a numeric predictor, and for a factor one more than its levels: the last is for missing.

    The table's responses and weights are scaled by powers of two, so that squares neither overflow nor vanish.
    """

    def __init__(self, rows: Rows, slots: Integers) -> None:
        self.rows, self.slots, self.x = rows, slots, rows.x
        self.responses, places = np.unique(rows.y, return_inverse=True)
        self.unit, self.weight_unit = _unit(abs(rows.y).max()), _unit(rows.weights.max())
        self.table = np.column_stack([rows.counts, rows.weights / self.weight_unit, rows.y / self.unit, places])
        if self.table[:, 1].min() < 1e-100:
            raise DataError("The weights span over 100 orders of magnitude. Set the smallest to zero.")
        self.ranks, self.missing = np.empty(rows.x.shape, np.int32), np.zeros(len(slots), bool)
        step = max(_RANKED_AT_ONCE // len(rows.y), 1)
        parts = [slice(start, start + step) for start in range(0, len(slots), step)]
        for part, (ranks, missing) in zip(parts, ordered_map(self._ranked, parts), strict=True):
            self.ranks[:, part], self.missing[part] = ranks.T, missing

    def __len__(self) -> int:
        return len(self.table)

    def _ranked(self, part: slice) -> tuple[Array, Mask]:
        """Among the distinct values, and -1 where missing. A factor keeps its codes."""
        values = self.x[:, part].T.copy()
        values[absent := np.isnan(values)] = np.inf  # NumPy sorts several times faster without NaN
        order, ranks = np.argsort(values, axis=1), np.empty(values.shape, np.int32)
        order += np.arange(0, values.size, values.shape[1])[:, None]
        ordered, steps = values.take(order), np.zeros(values.shape, np.int32)
        np.cumsum(ordered[:, 1:] != ordered[:, :-1], axis=1, dtype=np.int32, out=steps[:, 1:])
        ranks.put(order, steps)
        ranks[absent], factors = -1, self.slots[part] > 0
        ranks[factors] = values[factors]
        return ranks, np.asarray(absent.any(axis=1))

    def columns(self) -> Integers:
        """As the kernel takes them. They hold addresses, so each process makes its own."""
        width = len(self.slots)
        return np.column_stack(
            [self.ranks.ctypes.data + 4 * np.arange(width), [width] * width, self.slots, self.missing]
        )


def _unit(largest: float) -> float:
    return math.ldexp(1.0, math.frexp(largest)[1] - 1)
