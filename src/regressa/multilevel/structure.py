"""Where the matrix of the group effects is not zero.

The first factor, which has the most effects, gives a block for each level. Eliminating those leaves the other
factors' effects in sets that share no rows, each a dense matrix: small ones for nested factors, one for crossed.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.errors import DataError
from regressa.multilevel.pieces import cut
from regressa.resources import current, require_memory_for

MAX_LINKED = 15_000
_AT_ONCE = 2**17
_KEPT_BYTES = 2**28
_SCATTERED_COST = 120  # of an entry that is added by its index, in multiplications of a matrix product
REMEDY = "Use fewer random terms or levels"


class Sets(NamedTuple):
    """The linked sets of one size."""

    effects: Integers  # a row for each set, counted from the second factor's first effect
    entries: slice


class Batch(NamedTuple):
    """Levels of the first factor that have equally many links."""

    links: Integers  # a row for each level
    entries: Integers | None  # for each pair of those links, if there is room to keep them


class Structure:
    """A cell is a combination of levels that occurs. Rows must be taken in `order`, which sorts them by cell.

    A link joins a level of the first factor to an effect of another. A matrix is held flat: the first factor's
    blocks, then the links, then the sets.
    """

    def __init__(self, codes: Sequence[Integers], widths: Sequence[int]) -> None:
        """Every code from zero to a factor's largest must occur."""
        self.widths, self.levels = list(widths), [int(each.max()) + 1 for each in codes]
        self.spans = _slices(widths)
        self.ranges = _slices([count * width for count, width in zip(self.levels, widths, strict=True)])
        self.size, self.width, self.lead = self.ranges[-1].stop, self.spans[-1].stop, self.ranges[0].stop
        narrow = [each.astype(np.min_scalar_type(count)) for each, count in zip(codes, self.levels, strict=True)]
        self.order = np.lexsort(narrow[::-1])
        ordered = np.array([each[self.order] for each in narrow])
        self.starts = np.flatnonzero(np.append(True, (ordered[:, 1:] != ordered[:, :-1]).any(axis=0)))
        self.cells = ordered[:, self.starts].astype(np.intp)
        self._held = 8 * 8 * len(self.starts) * self.width**2
        require_memory_for(f"A model of {self.width:,} random effects in each row", self._held, REMEDY)
        self.effects = np.hstack(
            [
                own.start + level[:, None] * width + np.arange(width)
                for own, level, width in zip(self.ranges, self.cells, widths, strict=True)
            ]
        )
        self.pieces = cut(self.starts, len(self.order), self.effects)
        width, rest = widths[0], max(self.size - self.lead, 1)
        others = self.effects[:, width:] - self.lead
        keys, links = np.unique((self.cells[0][:, None] * rest + others).ravel(), return_inverse=True)
        self.link_level, self.link_effect = np.divmod(keys, rest)
        self.links = slice(self.lead * width, self.lead * width + len(keys) * width)
        self._find_sets()
        self.slots = np.empty((len(self.starts), self.width, self.width), np.intp)
        self.slots[:, :width, :width] = self.effects[:, :width, None] * width + np.arange(width)
        self.slots[:, width:, :width] = self.links.start + links.reshape(*others.shape, 1) * width + np.arange(width)
        self.slots[:, :width, width:] = self.slots[:, width:, :width].mT
        self.slots[:, width:, width:] = self.among(others)
        self._batch_links()

    def _find_sets(self) -> None:
        label = _connected(self.link_level, self.link_effect, self.levels[0], self.size - self.lead)
        sizes = np.bincount(label)[label]
        if (largest := int(sizes.max(initial=0))) > MAX_LINKED:
            raise DataError(
                f"Apart from the largest grouping factor, {largest:,} random effects are linked by crossing or "
                f"nesting, and the limit is {MAX_LINKED:,}. {REMEDY}, or absorb the factors: lm('y ~ x | a + b')."
            )
        needed = self._held + 8 * 6 * int(sizes.sum())
        require_memory_for(f"A model of {largest:,} linked random effects", needed, REMEDY)
        order, self.entries = np.lexsort((label, sizes)), self.links.stop
        self._row, self._column = np.empty_like(label), np.empty_like(label)
        self.sets: list[Sets] = []
        for size in np.unique(sizes).tolist():
            effects = order[sizes[order] == size].reshape(-1, size)
            self._row[effects.ravel()] = self.entries + size * np.arange(effects.size)
            self._column[effects] = np.arange(size)
            self.sets.append(Sets(effects, slice(self.entries, self.entries + effects.size * size)))
            self.entries += effects.size * size

    def _batch_links(self) -> None:
        """Runs of links for dense products if most levels meet; else levels with equally many links, a row each."""
        degrees, rest = np.bincount(self.link_level, minlength=self.levels[0]), self.size - self.lead
        firsts = np.append(0, np.cumsum(degrees))
        self.runs: list[slice] = []
        self.batches: list[Batch] = []
        whole = len(self.sets) == 1 and len(self.sets[0].effects) == 1
        if whole and self.lead * rest**2 < _SCATTERED_COST * float(degrees @ degrees):
            step = max(8 * _AT_ONCE // (rest * self.widths[0]), 256)
            self.runs = [slice(*ends) for ends in pairwise([*firsts[:-1:step].tolist(), int(firsts[-1])])]
            return
        keep = 8 * int(degrees @ degrees) <= min(_KEPT_BYTES, current().memory / 8)
        for degree in np.unique(degrees[degrees > 0]).tolist():
            links, step = firsts[:-1][degrees == degree, None] + np.arange(degree), max(_AT_ONCE // degree**2, 1)
            for some in np.split(links, range(step, len(links), step)):
                self.batches.append(Batch(some, self.among(self.link_effect[some]) if keep else None))

    def entries_of(self, batch: Batch) -> Integers:
        return self.among(self.link_effect[batch.links]) if batch.entries is None else batch.entries

    def among(self, effects: Integers) -> Integers:
        """The entries for each pair in each row of effects, which must be of one set."""
        return self._row[effects][:, :, None] + self._column[effects][:, None, :]

    def joined(self, parts: Sequence[Floats]) -> Floats:
        """Sums for each cell, from those of each piece."""
        if len(parts) == 1:
            return parts[0]
        result = np.zeros((len(self.starts), *parts[0].shape[1:]))
        for piece, part in zip(self.pieces, parts, strict=True):
            result[piece.cells] += part
        return result

    def by_effect(self, parts: Sequence[Floats]) -> Floats:
        """Z'v, from each piece's `transposed_times`."""
        return np.bincount(self.effects.ravel(), self.joined(parts).ravel(), self.size).astype(float, copy=False)

    def times(self, z: Floats, effects: Floats) -> Floats:
        return np.concatenate([piece.times(z, effects) for piece in self.pieces])

    def transposed_times(self, z: Floats, values: Floats) -> Floats:
        return self.by_effect([piece.transposed_times(z, values[piece.rows]) for piece in self.pieces])

    def products(self, z: Floats, weights: Floats) -> Floats:
        return self.joined([piece.products(z, weights[piece.rows]) for piece in self.pieces])

    def within_cells(self, vectors: Floats) -> Floats:
        """The sum of some vectors' outer products, among each cell's effects."""
        result, columns = np.empty(self.slots.shape), np.ascontiguousarray(vectors.T)
        step = max(_AT_ONCE // (len(vectors) * self.width), 1)
        for start in range(0, len(result), step):
            own = columns.take(self.effects[start : start + step].T, axis=0)
            for i in range(self.width):
                result[start : start + step, i] = np.einsum("cr,jcr->cj", own[i], own)
        return result

    def by_level(self, vectors: Floats, factor: int) -> Floats:
        """A factor's part of some vectors over all the effects, with a row for each level."""
        return vectors[..., self.ranges[factor]].reshape(*vectors.shape[:-1], self.levels[factor], self.widths[factor])

    def mapped(self, matrix: Floats, vectors: Floats) -> Floats:
        """Each level's effects, times its factor's diagonal block of a matrix."""
        result = np.empty(vectors.shape)
        for factor, (own, span) in enumerate(zip(self.ranges, self.spans, strict=True)):
            product = self.by_level(vectors, factor).reshape(-1, self.widths[factor]).dot(matrix[span, span].T)
            result[..., own] = product.reshape(*vectors.shape[:-1], own.stop - own.start)
        return result

    def outer(self, left: Floats, right: Floats) -> Floats:
        """The sum of the levels' outer products, in each factor's diagonal block."""
        result = np.zeros((self.width, self.width))
        for factor, (span, width) in enumerate(zip(self.spans, self.widths, strict=True)):
            one, other = (self.by_level(each, factor).reshape(-1, width) for each in (left, right))
            result[span, span] = one.T @ other
        return result

    def blocks(self, matrices: Floats, factor: int) -> Floats:
        """Each level's own block, from its cells' matrices."""
        cell, span = np.empty(self.levels[factor], np.intp), self.spans[factor]
        cell[self.cells[factor]] = np.arange(len(self.starts))
        return matrices[cell, span, span]


def sandwiched(matrix: Floats, symmetric: Floats) -> Floats:
    """M S M' for each of a stack of S."""
    half = symmetric.reshape(-1, len(matrix)).dot(matrix.T).reshape(symmetric.shape)
    return half.mT.reshape(-1, len(matrix)).dot(matrix.T).reshape(symmetric.shape)


def _slices(sizes: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise([0, *np.cumsum(sizes).tolist()])]


def _connected(level: Integers, effect: Integers, levels: int, effects: int) -> Integers:
    """For each effect, the least that a chain of links joins it to."""
    label = np.arange(effects)
    while True:
        least, own = np.full(levels, effects), label[effect]
        np.minimum.at(least, level, own)
        if (least[level] == own).all():
            return label
        np.minimum.at(label, own, least[level])
        while ((further := label[label]) != label).any():
            label = further
