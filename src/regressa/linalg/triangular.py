"""The inverse of a large Cholesky factor, in place and on our own threads.

NumPy has no triangular solve, and SciPy's runs on a second BLAS whose threads would change the last bits.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from regressa.arrays import Floats
from regressa.threads import ordered_map

STRIP = 256
_SMALL = 32
_THREADED_FROM = 700


def invert_root(matrix: Floats) -> Floats:
    """Overwrite the lower triangle of A = LL' with that of the inverse of L. Above it there must be zeros or A.

    Raises LinAlgError unless A is positive definite.
    """
    size = len(matrix)
    step = STRIP if size >= _THREADED_FROM else 2 * _SMALL if size > STRIP else _SMALL
    for start in range(0, size, step):
        here = slice(start, start + step)
        row = matrix[here, :start].copy()
        corner = matrix[here, here] - row @ row.T
        corner = invert_root(corner) if step == STRIP else np.tril(np.linalg.inv(np.linalg.cholesky(corner)))
        matrix[here, here], matrix[here, here.stop :] = corner, 0.0
        # The rows below get their next columns of L, and this row of L becomes that of the inverse.
        width = STRIP if step == STRIP else 4 * step
        others = [slice(at, at + width) for at in range(here.stop, size, width)]
        others += [slice(at, min(at + width, start)) for at in range(0, start, width)]
        work = partial(_advance, matrix, here, row, corner)
        list(ordered_map(work, others) if step == STRIP else map(work, others))
    return matrix


def _advance(matrix: Floats, here: slice, row: Floats, corner: Floats, other: slice) -> None:
    if other.start > here.start:
        matrix[other, here] = (matrix[other, here] - matrix[other, : here.start] @ row.T) @ corner.T
    else:
        matrix[here, other] = -corner @ (row[:, other.start :] @ matrix[other.start : here.start, other])


def pivots(column: Callable[[int], Floats], left: Floats, least: Floats, factor: Floats) -> Iterator[int]:
    """A pivoted Cholesky factorisation, a row of `factor` at a time, until that is full or at most `least` is left.

    `left` starts as the diagonal, and is overwritten with what the factor leaves of it.
    """
    for rank in range(len(factor)):
        if not (unmet := left > least).any():
            return
        pivot = int(np.where(unmet, left, 0).argmax())
        factor[rank] = (column(pivot) - factor[:rank, pivot] @ factor[:rank]) / np.sqrt(left[pivot])
        left -= factor[rank] ** 2
        yield pivot


def lower_times(lower: Floats, columns: Floats) -> Floats:
    """Overwrite `columns` with `lower @ columns`, at half the work of a full product."""
    for start in reversed(range(0, len(lower), STRIP // 2)):
        stop = start + STRIP // 2
        columns[start:stop] = lower[start:stop, :stop] @ columns[:stop]
    return columns
