"""One tile of the model matrix. It offers products with vectors and with itself, and knows no family."""

from collections.abc import Callable, Iterator

import numpy as np

from regressa.arrays import Array, Floats, Mask
from regressa.design.design import Design
from regressa.design.layout import Layout, Product
from regressa.linalg.gram import Gram

_EXPANDED_CELLS = 2**19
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


class BlockMatrix:
    """Numeric columns where they lie, and factors as codes. Vectors in and out cover the kept rows only."""

    def __init__(self, design: Design, value: Callable[[int], Array], rows: int, kept: Mask | None) -> None:
        self.design, self.layout, self.rows, self.kept = design, design.layout, rows, kept
        self.numbers = [numbers_of(self.layout, value, product) for product in self.layout.products]
        self.cells: list[Array] = []
        for block in self.layout.blocks:
            cells = value(block.factors[0])
            for place in block.factors[1:]:
                cells = cells * np.int32(len(self.layout.variables[place].levels)) + value(place)
            self.cells.append(cells)
        self._addresses: tuple[Array, ...] = ()

    def expanded(self) -> Iterator[tuple[slice, Floats]]:
        """The kept rows as dense pieces, with a row of the array for each column."""
        rows = np.arange(self.rows) if self.kept is None else np.flatnonzero(self.kept)
        step = max(_EXPANDED_CELLS // max(self.layout.working_size, 1), self.design.size)
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            yield part, self.expand(part if self.kept is None else rows[part])

    def expand(self, rows: slice | Array) -> Floats:
        layout, design = self.layout, self.design
        count = len(range(self.rows)[rows] if isinstance(rows, slice) else rows)
        numbers = np.empty((len(self.numbers), count))
        for out, values in zip(numbers, self.numbers, strict=True):
            out[:] = 1.0 if values is None else values[rows]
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
        from regressa.design import kernels

        working = np.zeros(self.layout.working_size)
        working[self.layout.position] = coefficients
        result = np.zeros(self.rows)
        kernels.times(*self._arguments(), working, result)
        return result if self.kept is None else result[self.kept]

    def transposed_times(self, vector: Floats) -> Floats:
        from regressa.design import kernels

        working = np.zeros(self.layout.working_size)
        kernels.transposed_times(*self._arguments(), self._spread(vector), working)
        return working[self.layout.position]

    def products(self, vector: Floats, weights: Floats | None) -> tuple[Floats, Gram]:
        """X'v and X'WX, in one read of X."""
        from regressa.design import kernels

        size, core = self.layout.working_size, self.layout.core_size
        working, left, diagonal = np.zeros(size), np.zeros((size, core)), np.zeros(size)
        spread = self._spread(vector), self._spread(1.0 if weights is None else weights)
        kernels.products(*self._arguments(), *spread, working, left, diagonal)
        return working[self.layout.position], Gram(left, diagonal[core:], self.layout.position)

    def _spread(self, vector: Floats | float) -> Floats:
        """A value for every row, zero where the row is left out."""
        if self.kept is None:
            return np.ascontiguousarray(vector) if isinstance(vector, np.ndarray) else np.full(self.rows, vector)
        full = np.zeros(self.rows)
        full[self.kept] = vector
        return full

    def _arguments(self) -> tuple[Array, ...]:
        if not self._addresses:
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


class DenseMatrix:
    """A tile of small data, expanded once, so that a small fit neither imports nor compiles Numba."""

    def __init__(self, blocks: BlockMatrix) -> None:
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
