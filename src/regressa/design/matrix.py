"""One tile of the model matrix. It offers products with vectors and with itself, and knows no family."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from regressa.arrays import Array, Floats, Mask, aligned_zeros
from regressa.design.layout import Layout, Product
from regressa.linalg.gram import UNCOUPLED, Gram, Inverse

_EXPANDED_CELLS = 2**19
_MOST_BINS = 32  # more folds' bins would not stay in the cache
_NO_TAIL = np.empty(0)


def numbers_of(layout: Layout, value: Callable[[int], Array], product: Product) -> Floats | None:
    """A product's values before centring and scaling; None for the constant."""
    result = None
    for place, column in product:
        values = value(place)
        if place in layout.contrasts:
            values = layout.contrasts[place][column].take(values, mode="clip")
        elif values.ndim == 2:
            values = values[column]
        result = values if result is None else result * values
    return result


def _sorted(folds: Array, count: int) -> tuple[Array, list[tuple[int, int]]]:
    """The rows in the order of their folds, and where each fold starts and stops."""
    order = np.argsort(folds, kind="stable")
    return order, list(
        pairwise([*np.searchsorted(folds[order], np.arange(count, dtype=folds.dtype)).tolist(), len(folds)])
    )


class Columns(Protocol):
    """A design, or some of its terms."""

    @property
    def layout(self) -> Layout: ...
    @property
    def centre(self) -> Floats: ...
    @property
    def scale(self) -> Floats: ...
    @property
    def size(self) -> int: ...


class Part(NamedTuple):
    """Columns apart from a design."""

    layout: Layout
    centre: Floats
    scale: Floats
    size: int

    @classmethod
    def unscaled(cls, layout: Layout) -> "Part":
        """In the data's own units."""
        return cls(layout, np.zeros(len(layout.products)), np.ones(len(layout.products)), len(layout.names))


class Form:
    """A covariance matrix, made ready for x'Vx. A `delicate` one is too ill-conditioned to be multiplied out."""

    def __init__(self, layout: Layout, inverse: Inverse, delicate: bool) -> None:
        self.layout, self.inverse, self.delicate = layout, inverse, delicate

    def of_columns(self, columns: Floats) -> Floats:
        whitened = self.inverse.root.T.dot(columns)
        result = np.einsum("ij,ij->j", whitened, whitened)
        return result + self.inverse.extra.dot(columns * columns) if self.inverse.extra.any() else result

    @cached_property
    def working(self) -> tuple[Floats, Floats]:
        """The columns before the diagonal block, and the diagonal: a row has only one entry in that block."""
        layout = self.layout
        root, diagonal = np.zeros((layout.working_size, self.inverse.root.shape[1])), np.zeros(layout.working_size)
        root[layout.position], diagonal[layout.position] = self.inverse.root, self.inverse.diagonal()
        return root @ root[: layout.core_size].T, diagonal


class BlockMatrix:
    """Numeric columns where they lie, and factors as codes. Vectors in and out cover the kept rows only."""

    def __init__(self, design: Columns, value: Callable[[int], Array], rows: int, kept: Mask | None) -> None:
        self.design, self.layout, self.rows, self.kept = design, design.layout, rows, kept
        self.numbers = [numbers_of(self.layout, value, product) for product in self.layout.products]
        self.cells: list[Array] = []
        for block in self.layout.blocks:
            cells = value(block.factors[0])
            for place in block.factors[1:]:
                cells = cells * np.int32(len(self.layout.variables[place].levels)) + value(place)
            self.cells.append(cells)
        self._addresses: tuple[Array, Floats, Array] | None = None

    def expanded(self) -> Iterator[tuple[slice, Floats]]:
        """The kept rows as dense pieces, with a row of the array for each column."""
        rows = np.arange(self.rows) if self.kept is None else np.flatnonzero(self.kept)
        step = max(
            _EXPANDED_CELLS // max(self.layout.working_size, 1),
            min(self.design.size, 2**24 // (self.design.size + 1)),
            1,
        )
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            yield part, self.expand(part if self.kept is None else rows[part])

    def expand(self, rows: slice | Array) -> Floats:
        layout, design = self.layout, self.design
        count = len(range(self.rows)[rows] if isinstance(rows, slice) else rows)
        numbers, ones = np.empty((len(self.numbers), count)), np.ones(count)
        if isinstance(rows, slice) and count == self.rows and self.numbers:
            np.concatenate([ones if values is None else values for values in self.numbers], out=numbers.ravel())
        else:
            for out, values in zip(numbers, self.numbers, strict=True):
                out[:] = ones if values is None else values[rows]
        numbers -= design.centre[:, None]
        numbers *= design.scale[:, None]
        if not layout.blocks:
            return numbers
        size = design.size
        column = np.full(layout.working_size, size)  # reference levels go to a spare last row
        column[layout.position] = np.arange(size)
        whole = np.zeros((size + 1, count))
        whole[column[: layout.dense]] = numbers[: layout.dense]
        every = np.arange(count)
        for codes, block in zip(self.cells, layout.blocks, strict=True):
            whole[column[block.start :].take(codes[rows], mode="clip"), every] = (
                1.0 if block.number < 0 else numbers[block.number]
            )
        return whole[:size]

    def times(self, coefficients: Floats) -> Floats:
        from regressa.design.kernels import fitting

        working = np.zeros(self.layout.working_size)
        working[self.layout.position] = coefficients
        result = np.zeros(self.rows)
        fitting.times(*self.arguments(), working, result)
        return result if self.kept is None else result[self.kept]

    def transposed_times(self, vector: Floats) -> Floats:
        from regressa.design.kernels import fitting

        working = np.zeros(self.layout.working_size)
        fitting.transposed_times(*self.arguments(), self.spread(vector), working)
        return working[self.layout.position]

    def products(self, vector: Floats, weights: Floats | None) -> tuple[Floats, Gram]:
        """X'v and X'WX, in one read of X."""
        from regressa.design.kernels import fitting

        size, core = self.layout.working_size, self.layout.core_size
        working, left, diagonal = np.zeros(size), np.zeros((size, core)), np.zeros(size)
        spread = self.spread(vector), self.spread(1.0 if weights is None else weights)
        fitting.products(*self.arguments(), *spread, working, left, diagonal)
        gram = Gram(left, diagonal[core:], self.layout.position, UNCOUPLED if self.layout.iterative else None)
        return working[self.layout.position], gram

    def products_by_fold(self, folds: Array, count: int, vector: Floats, weights: Floats) -> list[tuple[Floats, Gram]]:
        """`products` of each fold's rows."""
        if not self.cells and self.kept is None and count <= _MOST_BINS:
            from regressa.design.kernels import by_fold

            size, position = self.layout.working_size, self.layout.position
            sums = np.zeros((count, *[size // 4 * 4 + 4] * 2))
            spread = self.spread(vector), self.spread(weights)
            by_fold.products(*self.arguments()[:2], folds.astype(np.uint32), *spread, sums)
            squares = np.tril(sums[:, :size, :size])
            squares += np.triu(squares.transpose(0, 2, 1), 1)
            grams = (Gram(square, np.empty(0), position) for square in squares)
            return list(zip(sums[:, size, position], grams, strict=True))
        part, (order, bounds) = copy(self), _sorted(folds, count)
        rows = order if self.kept is None else np.flatnonzero(self.kept)[order]
        part.numbers = [None if x is None else x.take(rows, mode="wrap") for x in self.numbers]
        part.cells, part.kept, part._addresses = [x.take(rows) for x in self.cells], None, None
        (numbers, scaling, blocks), vector, weights = part.arguments(), vector.take(order), weights.take(order)
        results = []
        for start, stop in bounds:
            moved = blocks.copy()
            moved[:, 3] += start * blocks[:, 4]
            part.rows, part._addresses = stop - start, (numbers + 8 * start * (numbers != 0), scaling, moved)
            results.append(part.products(vector[start:stop], weights[start:stop]))
        return results

    def times_by_fold(self, folds: Array, coefficients: Floats) -> Floats:
        """Each row times its own fold's row of coefficients. The matrix must keep every row."""
        from regressa.design.kernels import by_fold

        working, result = np.zeros((len(coefficients), self.layout.working_size + 3)), np.zeros(self.rows)
        working[:, self.layout.position] = coefficients
        by_fold.times(*self.arguments(), folds.astype(np.uint32), working, result)
        return result

    def absorbed_times(self, weights: Floats | None, effects: Floats, sources: slice, targets: slice) -> Floats:
        """T'WS times effects, where S and T are the indicators of some of the absorbed factors, the largest last."""
        from regressa.design.kernels import absorbed

        blocks = self.arguments()[2]
        blocks = blocks[blocks[:, 0] >= self.layout.core_size]
        given, wanted = (each - [each[0, 0], 0, 0, 0, 0] for each in (blocks[sources], blocks[targets]))
        result = aligned_zeros((int(wanted[:, 2].sum()), effects.shape[1]))
        spread = (
            _ones(self.rows)
            if weights is None and self.kept is None
            else self.spread(1.0 if weights is None else weights)
        )
        absorbed.multiply(given, wanted, spread, effects, result)
        return result

    def transposed_many(self, vectors: Floats) -> Floats:
        """X'v for each row v of an array, in one read of X."""
        from regressa.design.kernels import inference

        if self.kept is not None:
            vectors = np.array([self.spread(vector) for vector in vectors])
        working = np.zeros((self.layout.working_size + 3, (len(vectors) + 7) // 8 * 8))
        inference.transposed_many(*self.arguments(), np.require(vectors, float, ("C", "W")), working)
        return working[self.layout.position, : len(vectors)].T

    def quadratic(self, form: Form) -> Floats:
        """x'Vx for each row x."""
        if self.layout.iterative:  # the factors' own columns are indicators
            return sum((self.times(column) ** 2 for column in form.inverse.root.T), self.times(form.inverse.extra))
        if form.delicate:
            return np.concatenate([np.empty(0), *(form.of_columns(piece) for _, piece in self.expanded())])
        from regressa.design.kernels import inference

        result = np.zeros(self.rows)
        inference.quadratic(*self.arguments(), *form.working, result)
        return result if self.kept is None else result[self.kept]

    def add_by_group(self, groups: Array, vector: Floats, sums: Floats) -> None:
        """Add v x to the row of `sums` for each row's group, in the working order, if the group is in range."""
        from regressa.design.kernels import inference

        codes = self.spread(groups + 1.0).astype(np.intp) - 1
        inference.add_by_group(*self.arguments(), codes, self.spread(vector), sums)

    def spread(self, vector: Floats | float) -> Floats:
        """A value for every row, zero where the row is left out."""
        if self.kept is None:
            return (
                np.require(vector, float, ("C", "W")) if isinstance(vector, np.ndarray) else np.full(self.rows, vector)
            )
        full = np.zeros(self.rows)
        full[self.kept] = vector
        return full

    def arguments(self) -> tuple[Array, Floats, Array]:
        if self._addresses is None:
            # Addresses, because Numba would compile anew for each length of a tuple of arrays.
            self.numbers = [None if x is None else np.ascontiguousarray(x, float) for x in self.numbers]
            self.cells = [np.ascontiguousarray(x, np.int32 if x.itemsize > 4 else None) for x in self.cells]
            numbers = [0 if x is None else x.ctypes.data for x in self.numbers]
            blocks = [
                (block.start, block.number, block.cells, cells.ctypes.data, cells.itemsize)
                for block, cells in zip(self.layout.blocks, self.cells, strict=True)
            ]
            scaling = np.array([self.design.centre, self.design.scale])
            self._addresses = np.array(numbers, np.intp), scaling, np.array(blocks, np.intp).reshape(-1, 5)
        return self._addresses


@lru_cache(maxsize=2)
def _ones(count: int) -> Floats:
    """For kernels that only read them."""
    return np.ones(count)


class DenseMatrix:
    """A tile of small data, expanded once, so that a small fit neither imports nor compiles Numba."""

    def __init__(self, blocks: BlockMatrix) -> None:
        self.layout = blocks.layout
        self.columns = blocks.expand(slice(None) if blocks.kept is None else np.flatnonzero(blocks.kept))

    def expanded(self) -> Iterator[tuple[slice, Floats]]:
        yield slice(None), self.columns

    def times(self, coefficients: Floats) -> Floats:
        return coefficients.dot(self.columns)

    def transposed_times(self, vector: Floats) -> Floats:
        return self.columns.dot(vector)

    def products(self, vector: Floats, weights: Floats | None) -> tuple[Floats, Gram]:
        weighted = self.columns if weights is None else self.columns * weights
        return self.columns.dot(vector), Gram(weighted.dot(self.columns.T), _NO_TAIL)

    def products_by_fold(self, folds: Array, count: int, vector: Floats, weights: Floats) -> list[tuple[Floats, Gram]]:
        part, (order, bounds), results = copy(self), _sorted(folds, count), []
        for start, stop in bounds:
            part.columns = self.columns[:, rows := order[start:stop]]
            results.append(part.products(vector[rows], weights[rows]))
        return results

    def times_by_fold(self, folds: Array, coefficients: Floats) -> Floats:
        return np.einsum("ij,ji->i", coefficients[folds], self.columns)

    def transposed_many(self, vectors: Floats) -> Floats:
        return vectors.dot(self.columns.T)

    def quadratic(self, form: Form) -> Floats:
        return form.of_columns(self.columns)

    def add_by_group(self, groups: Array, vector: Floats, sums: Floats) -> None:
        places = np.where((groups >= 0) & (groups < len(sums)), groups, len(sums))
        for place, column in zip(self.layout.position, self.columns, strict=True):
            sums[:, place] += np.bincount(places, vector * column, len(sums) + 1)[:-1]
