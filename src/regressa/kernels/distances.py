"""Distances between two sets of rows, and sums of a kernel over one of them."""

from collections.abc import Callable, Iterator
from typing import TypeAlias, TypeVar

import numpy as np

from regressa import progress
from regressa.arrays import Floats
from regressa.threads import ordered_map

Kernel: TypeAlias = Callable[[Floats, Floats], Floats]  # of two sets of rows: a new matrix, with a row for each first
Result = TypeVar("Result")

_CANCELLED = 2.0**-18  # of a row's squared length: a smaller distance has lost over five digits
_BLOCK = 2**16  # entries that stay in a core's cache
_CENTRES = 512
_TASK = 2**22


def squared_distances(a: Floats, b: Floats) -> Floats:
    """Between each row of `a` and each of `b`, to about ten digits. Equal rows are exactly zero apart."""
    width = a.shape[1]
    if width == 1 or not len(b):
        result = a[:, :1] - b[:, 0]
        return np.square(result, out=result)
    # |a - b|^2 is the one product (a, |a|^2, 1) . (-2b, 1, |b|^2), which cancels least about the middle of the data.
    left, right, middle = np.ones((len(a), width + 2)), np.ones((len(b), width + 2)), b.mean(axis=0)
    for wide, given, place in (left, a, -2), (right, b, -1):
        moved = np.subtract(given, middle, out=wide[:, :width])
        wide[:, place] = np.einsum("ij,ij->i", moved, moved)
    right[:, :width] *= -2
    result = left @ right.T
    limit = _CANCELLED * left[:, -2]
    doubtful = np.flatnonzero(~(result.min(axis=1) > limit))  # also the NaN of products that overflow
    for part in spans(len(doubtful), 16 * _BLOCK // (len(b) * width)):
        rows = doubtful[part]
        i, j = np.divmod(np.flatnonzero(~(result[rows] > limit[rows, None])), len(b))
        gaps = a[rows[i]] - b[j]
        result[rows[i], j] = np.einsum("ij,ij->i", gaps, gaps)
    return result


def spans(count: int, size: int) -> list[slice]:
    size = max(size, 1)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def over_rows(work: Callable[[slice], Result], rows: int, centres: int, label: str = "kernel") -> Iterator[Result]:
    """`work` of each block of rows, in order and on threads. A block times the `centres` is about a million entries."""
    blocks = spans(rows, min(max(_TASK // 4 // max(centres, 1), 128), 2**14))
    return progress.track(ordered_map(work, blocks), len(blocks), label)


def kernel_sums(kernel: Kernel, x: Floats, centres: Floats, amounts: Floats) -> Floats:
    """`kernel(x, centres) @ amounts`, without that matrix. `amounts` is a vector, or has a column for each sum."""
    result = np.zeros((len(x), *amounts.shape[1:]))

    def work(block: slice) -> None:
        for some in spans(len(centres), _CENTRES):
            for rows in spans(block.stop - block.start, 2 * _BLOCK // (some.stop - some.start)):
                result[block][rows] += kernel(x[block][rows], centres[some]) @ amounts[some]

    for _ in over_rows(work, len(x), min(len(centres), 8 * _CENTRES)):
        pass
    return result
