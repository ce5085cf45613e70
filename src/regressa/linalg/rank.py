"""Finding the columns that depend on earlier ones."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from regressa.arrays import Array, Floats, Integers
from regressa.linalg.gram import Gram, squares

_GRAM_RESOLUTION = 1e-5  # the residual norms, relative to a column's own, that cross-products can tell from zero
_BLOCK = 64


class Dependence(NamedTuple):
    """Row k of `null` is a combination of columns that vanishes, with 1 at `dropped[k]` and 0 at the others dropped."""

    dropped: Integers
    null: Floats

    def only(self, chosen: Array) -> "Dependence":
        return Dependence(self.dropped[chosen], self.null[chosen])


def dependence(root: Floats, tolerance: Callable[[int, Floats], float]) -> Dependence:
    """Go through the columns in order, and drop each whose residual on those kept is within `tolerance(j, null)`."""
    rows, size = root.shape
    basis, recipes = np.empty((size, rows)), np.empty((size, size))  # basis[k] = root @ recipes[k]
    kept, dropped, null = 0, [], []

    def clear(residuals: Floats, combinations: Floats, known: slice, passes: int) -> None:
        for _ in range(passes):
            overlap = residuals @ basis[known].T
            residuals -= overlap @ basis[known]
            combinations -= overlap @ recipes[known]

    for first in range(0, size, _BLOCK):  # against earlier blocks by matrix products, then one column at a time
        block, before = root[:, first : first + _BLOCK].T.copy(), kept
        mixtures = np.eye(len(block), size, first)
        clear(block, mixtures, slice(before), 2)  # Gram-Schmidt twice is enough
        for column, (residual, recipe) in enumerate(zip(block, mixtures, strict=True), first):
            whole = np.linalg.norm(residual)
            clear(residual, recipe, slice(before, kept), 2)
            if np.linalg.norm(residual) < 0.1 * whole:  # the cancellation has magnified what earlier blocks left
                clear(residual, recipe, slice(kept), int(before > 0))
            norm = np.linalg.norm(residual)
            if norm > tolerance(column, recipe):
                basis[kept], recipes[kept] = residual / norm, recipe / norm
                kept += 1
            else:
                dropped.append(column)
                null.append(recipe)
    return Dependence(np.array(dropped, np.intp), np.array(null).reshape(len(null), size))


def suspected_dependence(gram: Gram, floor: Floats) -> Dependence:
    """The columns that cross-products cannot tell from dependent ones. Norms up to `floor` count as zero."""
    if gram.cells is not None:
        return _by_cells(gram.left, gram.cells, floor)
    norms = np.sqrt(gram.diagonal())
    empty = np.flatnonzero(norms <= floor)
    lead, rest, diagonal, cross, core = gram.parts(np.flatnonzero(norms > floor))
    left = core - squares(cross / np.sqrt(diagonal)[:, None])
    inner = _gram_dependence(left / np.outer(norms[rest], norms[rest]))
    null = np.zeros((len(inner.null), len(norms)))
    null[:, rest] = inner.null / norms[rest]
    null[:, lead] = -null[:, rest] @ cross.T / diagonal
    dropped = latest_pivots(null, norms) if len(lead) else rest[inner.dropped]
    null /= null[np.arange(len(null)), dropped][:, None]
    alone = np.zeros((len(empty), len(norms)))
    alone[np.arange(len(empty)), empty] = 1
    return Dependence(np.append(dropped, empty), np.vstack([null, alone]))


def _by_cells(matrix: Floats, cells: Integers, floor: Floats) -> Dependence:
    """Once each cell's few columns are made orthogonal, all the cells' columns are a diagonal block."""
    norms, width = np.sqrt(matrix.diagonal()), cells.shape[1]
    usable, rest = (norms > floor)[cells], np.setdiff1d(np.arange(len(matrix)), cells)
    blocks = matrix[cells[:, :, None], cells[:, None]] * (usable[:, :, None] & usable[:, None])
    recipes, diagonal = np.tile(np.eye(width), (len(cells), 1, 1)), np.zeros(cells.shape)
    for k in range(width):
        new = blocks[:, k, k] > (_GRAM_RESOLUTION * norms[cells[:, k]]) ** 2
        diagonal[new, k] = blocks[new, k, k]
        shares = np.zeros((len(cells), width - k - 1, 1))
        shares[new, :, 0] = blocks[new, k + 1 :, k] / diagonal[new, k, None]
        blocks[:, k + 1 :] -= shares * blocks[:, None, k]
        recipes[:, k + 1 :] -= shares * recipes[:, None, k]
    cross = (recipes @ matrix[cells[:, :, None], rest]).reshape(cells.size, len(rest))
    turned = Gram(np.vstack([matrix[np.ix_(rest, rest)], cross]), diagonal.ravel(), np.argsort(np.append(rest, cells)))
    null = suspected_dependence(turned, floor).null
    null[:, cells] = (null[:, cells].swapaxes(0, 1) @ recipes).swapaxes(0, 1)
    dropped = latest_pivots(null, np.where(norms > 0, norms, 1.0))
    return Dependence(dropped, null / null[np.arange(len(null)), dropped][:, None])


def _gram_dependence(gram: Floats) -> Dependence:
    """`dependence` from cross-products of columns no longer than one: a Cholesky factorisation that skips some."""
    size = len(gram)
    recipes, kept, dropped, null = np.zeros((size, size)), 0, [], []  # the combinations that are orthonormal
    for first in range(0, size, _BLOCK):
        block, known = slice(first, first + _BLOCK), recipes[:kept, :first]
        overlap = gram[block, :first] @ known.T
        left, mixtures = gram[block, block] - overlap @ overlap.T, np.eye(len(overlap), size, first)
        mixtures[:, :first] -= overlap @ known
        shares = np.zeros(left.shape)  # of each column, along the block's new directions
        before = kept
        for place, recipe in enumerate(mixtures):
            own = shares[: kept - before, place]
            recipe -= own @ recipes[before:kept]
            residuals = left[place] - own @ shares[: kept - before]
            if residuals[place] > _GRAM_RESOLUTION**2:
                norm = np.sqrt(residuals[place])
                shares[kept - before], recipes[kept] = residuals / norm, recipe / norm
                kept += 1
            else:
                dropped.append(first + place)
                null.append(recipe)
    return Dependence(np.array(dropped, np.intp), np.array(null).reshape(len(null), size))


def latest_pivots(null: Floats, norms: Floats) -> Integers:
    """Reduce a null basis, in place, to the echelon form whose pivots are the latest columns possible."""

    def ends(rows: Integers) -> tuple[Integers, Floats]:
        """Each row's last entry that matters, and its relative size. Rounding is cleared, which keeps rows sparse."""
        sizes = abs(null[rows]) * norms
        sizes /= sizes.max(axis=1, keepdims=True)
        null[rows] *= sizes > 1e-12
        last = sizes.shape[1] - 1 - (sizes[:, ::-1] > 1e-7).argmax(axis=1)
        return last, sizes[np.arange(len(rows)), last]

    pivots, waiting = np.empty(len(null), np.intp), np.ones(len(null), bool)
    last, size = ends(np.arange(len(null)))
    for _ in range(len(null)):
        column = last[waiting].max()
        best = np.where(waiting & (last == column), size, 0).argmax()
        pivots[best], waiting[best] = column, False
        touched, filled = np.flatnonzero(null[:, column]), np.flatnonzero(null[best])
        touched = touched[touched != best]
        null[np.ix_(touched, filled)] -= np.outer(null[touched, column] / null[best, column], null[best, filled])
        touched = touched[waiting[touched]]
        last[touched], size[touched] = ends(touched)
    return pivots
