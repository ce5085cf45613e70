"""One tile of the model matrix. It offers products with vectors and with itself, and knows no family."""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import mul

import numpy as np

from regressa.arrays import Array, Floats, Mask
from regressa.design.design import Design
from regressa.design.layout import Layout, Product
from regressa.linalg.gram import Gram

_EXPANDED_CELLS = 2**19


def numbers_of(layout: Layout, value: Callable[[int], Array], product: Product) -> Floats | None:
    """A product's values before centring and scaling; None for the constant."""
    parts = []
    for place, column in product:
        values = value(place)
        if place in layout.contrasts:
            parts.append(layout.contrasts[place][column].take(values, mode="clip"))
        else:
            parts.append(values if values.ndim == 1 else values[column])
    return reduce(mul, parts) if parts else None


class BlockMatrix:
    """Numeric columns where they lie, and factors as codes. Vectors in and out cover the kept rows only."""

    def __init__(self, design: Design, value: Callable[[int], Array], rows: int, kept: Mask | None) -> None:
        self.design, self.layout, self.rows, self.kept = design, design.layout, rows, kept
        self.numbers = [numbers_of(self.layout, value, product) for product in self.layout.products]
        self.cells = np.empty((len(self.layout.blocks), rows), np.int32)
        for cells, block in zip(self.cells, self.layout.blocks, strict=True):
            cells[:] = value(block.factors[0])
            for place in block.factors[1:]:
                cells *= len(self.layout.variables[place].levels)
                cells += value(place)
            # Rows that are left out have negative codes, and the kernels check no bounds.
            np.minimum(cells.view(np.uint32), block.cells - 1, out=cells.view(np.uint32))

    def expanded(self) -> Iterator[tuple[slice, Floats]]:
        """The kept rows as dense pieces, with a row of the array for each column."""
        rows = np.arange(self.rows) if self.kept is None else np.flatnonzero(self.kept)
        step = max(_EXPANDED_CELLS // max(self.layout.working_size, 1), self.design.size)
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            yield part, self.expand(part if self.kept is None else rows[part])

    def expand(self, rows: slice | Array) -> Floats:
        layout, design, cells = self.layout, self.design, self.cells[:, rows]
        numbers = np.empty((len(self.numbers), cells.shape[1]))
        for out, values in zip(numbers, self.numbers, strict=True):
            out[:] = 1.0 if values is None else values[rows]
        numbers -= design.centre[:, None]
        numbers *= design.scale[:, None]
        if not layout.blocks:
            return numbers
        size = design.size
        column = np.full(layout.working_size, size)  # reference levels go to a spare last row
        column[layout.position] = np.arange(size)
        whole = np.zeros((size + 1, cells.shape[1]))
        whole[column[: layout.dense]] = numbers[: layout.dense]
        every = np.arange(cells.shape[1])
        for codes, block in zip(cells, layout.blocks, strict=True):
            whole[column[block.start :].take(codes), every] = 1.0 if block.number < 0 else numbers[block.number]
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

    def gram(self, weights: Floats | None) -> Gram:
        from regressa.design import kernels

        size, core = self.layout.working_size, self.layout.core_size
        left, diagonal = np.zeros((size, core)), np.zeros(size)
        kernels.gram(*self._arguments(), self._spread(1.0 if weights is None else weights), left, diagonal)
        return Gram(left, diagonal[core:], self.layout.position)

    def _spread(self, vector: Floats | float) -> Floats:
        """A value for every row, zero where the row is left out."""
        if self.kept is None:
            return np.ascontiguousarray(vector) if isinstance(vector, np.ndarray) else np.full(self.rows, vector)
        full = np.zeros(self.rows)
        full[self.kept] = vector
        return full

    def _arguments(self) -> tuple[Array, ...]:
        if "_cached" not in self.__dict__:
            # Addresses, because Numba would compile anew for each length of a tuple of arrays.
            self.numbers = [None if x is None else np.ascontiguousarray(x, float) for x in self.numbers]
            addresses = np.array([0 if x is None else x.ctypes.data for x in self.numbers], np.intp)
            blocks = np.array([(block.start, block.number) for block in self.layout.blocks], np.intp).reshape(-1, 2)
            scaling = np.array([self.design.centre, self.design.scale])
            self._cached = (addresses, scaling, self.cells.view(np.uint32), blocks)
        return self._cached


class DenseMatrix:
    """A tile of small data, expanded once, so that a small fit neither imports nor compiles Numba."""

    def __init__(self, blocks: BlockMatrix) -> None:
        self.columns = blocks.expand(slice(None) if blocks.kept is None else np.flatnonzero(blocks.kept))

    def expanded(self) -> Iterator[tuple[slice, Floats]]:
        yield slice(None), self.columns

    def times(self, coefficients: Floats) -> Floats:
        return coefficients @ self.columns

    def transposed_times(self, vector: Floats) -> Floats:
        return self.columns @ vector

    def gram(self, weights: Floats | None) -> Gram:
        weighted = self.columns if weights is None else self.columns * weights
        return Gram(weighted @ self.columns.T, np.empty(0))
