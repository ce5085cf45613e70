"""Point masses in a response that is otherwise continuous, such as the zeros among amounts spent."""

from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.latent.observed import Observed

_WIDTH = 0.1  # of the other responses' spread
_MOST, _FEWEST_ROWS, _LEAST_SHARE, _STANDS_OUT = 3, 10, 0.01, 5


class Masses(NamedTuple):
    number: int
    widths: Floats  # to try for a component on a mass, widest first


def point_masses(rows: Observed) -> Masses | None:
    """A few values that are far commoner than all the rest. Rounding makes many values common, and so gives none."""
    y = rows.y if rows.offset is None else rows.y - rows.offset
    if rows.counts is None:
        values, counts = np.unique(y, return_counts=True)
    else:
        values, which = np.unique(y, return_inverse=True)
        counts = np.bincount(which, rows.counts)
    if len(values) < _FEWEST_ROWS + _MOST:
        return None
    usual = np.partition(counts, -1 - _MOST)[-1 - _MOST]
    heavy = counts >= max(_FEWEST_ROWS, _LEAST_SHARE * rows.observations, _STANDS_OUT * usual)
    if not heavy.any():
        return None
    lower, upper = np.quantile(values[~heavy], [0.25, 0.75])
    widths = _WIDTH * (upper - lower) / 1.349 / 4.0 ** np.arange(5)
    # Narrower than half the rounding, a component would gain by sitting on any value.
    return Masses(int(heavy.sum()), np.unique(np.maximum(widths, np.diff(values).min() / 2))[::-1])
