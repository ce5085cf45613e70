"""Which effects of absorbed factors the data determine, and which of them are infinite."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from regressa.arrays import Array, Floats, Integers, Mask
from regressa.design.absorbed import AbsorbingLayout
from regressa.design.tiles import Tile, Tiles
from regressa.linalg.conjugate import conjugate_gradients
from regressa.linalg.gram import Gram
from regressa.solvers.absorbing import Absorber

_HELD_CELLS = 2**23


class Absorption(NamedTuple):
    redundant: int  # effects that count as estimated, though the others determine them
    exact: bool  # the inverse information holds for the effects too, not only for the regressors
    connectivity: float  # the least eigenvalue of the factors' normalised cross-products, apart from zeros
    certain: Floats  # for each level: positive or negative if its effect is infinite, NaN if no row counts, else zero


class Redundancy(NamedTuple):
    size: int
    basis: Floats  # rows of coefficients that change no fitted value: all of them, unless they are very many
    probes: Floats


def cells_of(tile: Tile, layout: AbsorbingLayout) -> list[Array]:
    """For each factor, the kept rows' places among all the absorbed cells."""
    pairs = zip(layout.factors, layout.spans, strict=True)
    return [tile.of_kept(tile.variable(place)) + np.int32(span.start) for place, span in pairs]


@dataclass
class _Components:
    """Adding two joins whatever either of them joins."""

    parents: Array

    def __iadd__(self, other: "_Components") -> "_Components":
        from regressa.design.kernels import absorbed

        absorbed.join(self.parents, np.arange(len(self.parents), dtype=np.int32), other.parents)
        return self


def redundancy(absorber: Absorber) -> Redundancy:
    """Within a set of levels that two factors connect, one's effects can rise as the other's fall (Abowd et al. 2002).

    For two factors that is all. With more, random vectors show whatever else the rows leave free.
    """
    from regressa.design.kernels import absorbed

    layout, present = absorber.layout, absorber.diagonal > 0
    pairs, cells = list(combinations(range(len(layout.spans)), 2)), len(present)
    nothing = np.empty((0, len(layout.names)))
    if not pairs:
        return Redundancy(0, nothing, nothing)

    def work(tile: Tile) -> tuple[_Components, ...]:
        places, found = cells_of(tile, layout), tuple(_Components(np.arange(cells, dtype=np.int32)) for _ in pairs)
        for (a, b), each in zip(pairs, found, strict=True):
            absorbed.join(each.parents, places[a].astype(np.int32, copy=False), places[b].astype(np.int32, copy=False))
        return found

    sets = []  # for each pair: the cells, their signs and their sets' numbers
    for (a, b), each in zip(pairs, absorber.tiles.sum(work), strict=True):
        signs = np.zeros(cells)
        signs[layout.spans[a]], signs[layout.spans[b]] = 1, -1
        members = np.flatnonzero(signs * present)
        sets.append((members, signs[members], np.unique(each.parents[members], return_inverse=True)[1]))
    counts = [int(numbers.max()) + 1 for *_, numbers in sets]
    if len(pairs) == 1 and counts[0] == 1:
        return Redundancy(0, nothing, nothing)
    from scipy.sparse import csc_array, hstack

    known = hstack(
        [csc_array((signs, (members, numbers)), (cells, numbers.max() + 1)) for members, signs, numbers in sets]
    ).tocsc()
    count, further = (counts[0], np.empty((cells, 0))) if len(pairs) == 1 else _beyond_pairs(absorber, known, counts)
    random, count = np.random.default_rng(0), count - (len(layout.spans) - 1)  # the first levels account for these
    if not count:
        return Redundancy(0, nothing, nothing)
    probes = known @ random.uniform(1, 2, (known.shape[1], 2)) + further @ random.uniform(1, 2, (further.shape[1], 2))
    basis = nothing
    if (known.shape[1] + further.shape[1]) * cells <= _HELD_CELLS:
        basis = layout.from_cells(np.hstack([known.toarray(), further])).T
    return Redundancy(count, basis[basis.any(axis=1)], 1e6 * layout.from_cells(probes).T)


def _beyond_pairs(absorber: Absorber, known: Any, counts: list[int]) -> tuple[int, Floats]:
    """The dimension of the null space, and a basis of its part that the `known` vectors do not span."""
    from scipy.sparse import diags_array

    # The null space is the same at any weights, and uneven ones would make a weak link look like none.
    absorber, random = copy(absorber), np.random.default_rng(1)
    absorber.weights_of = lambda _: None
    absorber.diagonal = diagonal = _counts(absorber.tiles, absorber.layout).astype(float)
    ends = np.cumsum([0, *counts])
    lead = np.arange(*ends[np.argmax(counts) :][:2])  # one pair's sets are disjoint, so they are eliminated apart
    big, rest = known[:, lead], known[:, np.delete(np.arange(ends[-1]), lead)]
    sizes = diags_array(1 / (big.T @ big).diagonal())
    cross = big.T @ rest
    values, vectors = np.linalg.eigh((rest.T @ rest - cross.T @ sizes @ cross).toarray())
    whitening = vectors[:, values > 1e-6] / np.sqrt(values[values > 1e-6])

    def outside(vectors: Floats) -> Floats:
        vectors = vectors - big @ (sizes @ (big.T @ vectors))
        inside = rest @ (whitening @ (whitening.T @ (rest.T @ vectors)))
        return vectors - inside + big @ (sizes @ (big.T @ inside))

    further = np.empty((len(diagonal), 0))
    while True:
        trial = random.normal(size=(len(diagonal), 8)) * (diagonal > 0)[:, None]
        solved = conjugate_gradients(
            absorber.multiply, diagonal, absorber.multiply(trial), lambda first, _: 1e-24 * first
        )
        left = outside(trial - solved.solution)
        directions, lengths, _ = np.linalg.svd(left - further @ (further.T @ left), full_matrices=False)
        further = np.hstack([further, directions[:, lengths > 1e-3]])
        if lengths[-1] <= 1e-3:
            return len(lead) + whitening.shape[1] + further.shape[1], further


def connectivity(layout: AbsorbingLayout, gram: Gram) -> float:
    """Near zero where few rows link the groups, so that the effects are poorly determined."""
    if len(layout.spans) == 1:
        return 1.0
    if isinstance(gram.absorber, Absorber) and len((projected := gram.absorber.project()[0]).steps) > 1:
        # Eliminating one of two factors turns each pair of eigenvalues 1 - s and 1 + s into their product.
        return 1 - max(1 - projected.least_eigenvalue(), 0) ** 0.5
    multiply: Callable[[Floats], Floats]
    if isinstance(gram.absorber, Absorber):
        multiply, diagonal = gram.absorber.multiply, gram.absorber.diagonal
    else:
        whole, size = gram.dense()[: layout.hidden, : layout.hidden], layout.hidden

        def multiply(effects: Floats) -> Floats:
            return layout.to_cells(whole @ layout.from_cells(effects[:, 0])[:size])[:, None]

        diagonal = layout.to_cells(whole[0])
        diagonal[diagonal < 1e-12 * whole[0, 0]] = 0
    right = multiply(np.cos(np.arange(len(diagonal)) ** 1.5)[:, None])
    return conjugate_gradients(multiply, diagonal, right, lambda first, _: 1e-12 * first).least_eigenvalue()


def certain_groups(tiles: Tiles, ends_of: Callable[[Tile], Floats]) -> Floats:
    """For each level, zero; or a sign if all its responses are at one end, once such levels' rows are set aside.

    An earlier round's signs are larger, so that a row's sum has the sign of its own response.
    """
    layout = tiles.design.layout
    assert isinstance(layout, AbsorbingLayout)
    certain = np.zeros(layout.working_size - layout.first_cell)
    while True:

        def work(tile: Tile, certain: Floats = certain) -> Array:
            ends, places = ends_of(tile), cells_of(tile, layout)
            kinds = (ends == np.inf) + 2 * (ends == -np.inf).view(np.int8)
            if certain.any():
                kinds[~uncertain(tile, layout, certain)] = 3
            return np.sum([np.bincount(4 * each + kinds, minlength=4 * len(certain)) for each in places], axis=0)

        free, high, low, _ = tiles.sum(work).reshape(-1, 4).T
        found = (free == 0) * (np.sign(high) - np.sign(low))
        if not found.any():
            return certain
        certain = certain * 2 * len(layout.spans) + found


def empty_levels(tiles: Tiles, layout: AbsorbingLayout) -> Mask:
    return np.asarray(_counts(tiles, layout) == 0)


def _counts(tiles: Tiles, layout: AbsorbingLayout) -> Integers:
    cells = layout.working_size - layout.first_cell
    return tiles.sum(lambda tile: np.bincount(np.concatenate(cells_of(tile, layout)), minlength=cells))


def uncertain(tile: Tile, layout: AbsorbingLayout, certain: Floats) -> Mask:
    return ~np.any([(certain != 0).take(places) for places in cells_of(tile, layout)], axis=0)


def emptied_columns(layout: AbsorbingLayout, gone: Mask) -> Integers:
    """The columns to leave out with those levels. Where a first level goes, the next takes its place."""
    gone = gone.copy()
    for span in layout.spans:
        gone[span.start + np.argmin(gone[span])] = True
    return 1 + np.flatnonzero(gone[layout.position[1 : layout.hidden] - layout.first_cell])
