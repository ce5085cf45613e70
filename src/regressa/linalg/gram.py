"""Cross-product matrices X'WX and their inverses.

The indicators of one factor are orthogonal, so the largest factor's block is a diagonal. It is held as one, and
eliminated first, which leaves a dense problem the size of the other columns alone.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from regressa.arrays import Array, Floats, Integers
from regressa.errors import OptionError
from regressa.threads import ordered_map

_SPARSE_FROM = 2**33  # multiplications
_SPARSE_COST = 1000  # dense multiplications, in the time of a sparse one


class Parts(NamedTuple):
    """[[diag(diagonal), cross], [cross', core]] over the columns `lead`, then `rest`."""

    lead: Integers
    rest: Integers
    diagonal: Floats
    cross: Floats
    core: Floats


class Coupling:
    """Inverts a matrix whose tail holds several factors, which their diagonals alone do not describe."""

    def invert(self, columns: Integers) -> "Inverse | None":
        raise OptionError(
            "Absorbed factors of so many levels do not go with a link that lets the mean reach the edge of its range, "
            "or with a method that needs their whole covariance. Use the family's usual link, or write them as terms."
        )


UNCOUPLED = Coupling()


@dataclass(slots=True)
class Gram:
    """In a matrix's own working order: `position` is where each model column lies, if not in its own place."""

    left: Floats  # the columns before the diagonal block; its square top is symmetric
    tail: Floats  # the diagonal block
    position: Integers | None = None
    absorber: Coupling | None = None
    cells: Integers | None = None  # each row names columns that are orthogonal to those of the other rows

    def __iadd__(self, other: "Gram") -> "Gram":
        self.left += other.left
        self.tail += other.tail
        return self

    def diagonal(self) -> Floats:
        return (
            self.left.diagonal() if self.position is None else np.append(self.left.diagonal(), self.tail)[self.position]
        )

    def parts(self, columns: Integers) -> Parts:
        width = self.left.shape[1]
        at = columns if self.position is None else self.position[columns]
        late = at >= width
        top, bottom = at[~late], at[late]
        left = self.left if self.position is None and len(top) == width else self.left.take(top, axis=1)
        return Parts(columns[late], columns[~late], self.tail[bottom - width], left[bottom], left[top])

    def dense(self) -> Floats:
        size = len(self.diagonal())
        lead, rest, diagonal, cross, core = self.parts(np.arange(size))
        whole = np.zeros((size, size))
        whole[lead, lead] = diagonal
        whole[np.ix_(rest, rest)], whole[np.ix_(lead, rest)], whole[np.ix_(rest, lead)] = core, cross, cross.T
        return whole


@dataclass(frozen=True)
class Inverse:
    """diag(extra) + root root'. The rows of columns that are left out are zero."""

    extra: Floats
    root: Floats

    def solve(self, vector: Floats) -> Floats:
        return self.extra * vector + self.root.dot(vector.dot(self.root))

    def diagonal(self) -> Floats:
        return self.extra + np.vecdot(self.root, self.root)

    def telling_diagonal(self) -> Floats:
        """As much of the diagonal as is needed to judge the condition."""
        return self.diagonal()

    def dense(self) -> Floats:
        return np.diag(self.extra) + self.root @ self.root.T

    def form(self, vectors: Floats) -> Floats:
        """v V v' for a vector, or for the rows of a matrix."""
        whitened = vectors.dot(self.root)
        return (vectors * self.extra).dot(vectors.T) + whitened.dot(whitened.T)

    def scaled(self, factor: float) -> "Inverse":
        return Inverse(self.extra * factor, self.root * np.sqrt(factor))

    def whole_root(self, rows: Integers | None = None) -> Floats:
        """A matrix that gives this one, or its part over some rows, times its own transpose."""
        extra, root = (self.extra, self.root) if rows is None else (self.extra[rows], self.root[rows])
        if not len(own := np.flatnonzero(extra)):
            return root
        alone = np.zeros((len(extra), len(own)))
        alone[own, np.arange(len(own))] = np.sqrt(extra[own])
        return np.hstack([alone, root])


@dataclass(frozen=True, slots=True)
class Symmetric:
    """outer middle outer', a covariance that need not be positive."""

    outer: Floats
    middle: Floats

    def diagonal(self) -> Floats:
        return np.vecdot(self.outer @ self.middle, self.outer)

    def dense(self) -> Floats:
        return self.outer @ self.middle @ self.outer.T

    def form(self, vectors: Floats) -> Floats:
        whitened = vectors.dot(self.outer)
        return whitened.dot(self.middle).dot(whitened.T)


def invert(gram: Gram, columns: Integers, ridge: Floats | None = None) -> Inverse | None:
    """The inverse over some columns by Cholesky, or None if the matrix is not positive definite."""
    if gram.absorber:
        return gram.absorber.invert(columns)
    size = len(gram.left if gram.position is None else gram.position)
    try:
        if gram.cells is not None:
            return Inverse(np.zeros(size), _root_by_cells(gram.left, gram.cells, columns, ridge))
        if gram.position is None and len(columns) == size and ridge is None:
            return Inverse(np.zeros(size), inverse_root(gram.left))
        lead, rest, diagonal, cross, core = gram.parts(columns)
        if ridge is not None:
            diagonal, core = diagonal + ridge[lead], core + np.diag(ridge[rest])
        if not (diagonal > 0).all():
            return None
        whitened = cross / np.sqrt(diagonal)[:, None]
        corner = inverse_root(core - squares(whitened))
    except np.linalg.LinAlgError:
        return None
    return _Eliminated(size, lead, rest, diagonal**-0.5, whitened, corner)


def _root_by_cells(matrix: Floats, cells: Integers, columns: Integers, ridge: Floats | None) -> Floats:
    """Each cell's small block is eliminated first. In it, a column that is left out stands as one of the identity."""
    rest, used, unit = np.setdiff1d(columns, cells), np.isin(cells, columns), np.eye(cells.shape[1])
    added = np.zeros(len(matrix)) if ridge is None else ridge
    pairs = used[:, :, None] & used[:, None]
    blocks = np.where(pairs, matrix[cells[:, :, None], cells[:, None]] + added[cells][:, None] * unit, unit)
    own = np.triu(np.linalg.inv(np.linalg.cholesky(blocks).mT)) * pairs
    whitened = own.mT @ matrix[cells[:, :, None], rest]
    taken = squares(whitened.reshape(cells.size, len(rest)))
    corner = inverse_root(matrix[np.ix_(rest, rest)] + np.diag(added[rest]) - taken)
    root, places = np.zeros((len(matrix), len(columns))), len(rest) + np.cumsum(used).reshape(used.shape) - 1
    root[rest, : len(rest)], root[cells, : len(rest)] = corner, -own @ whitened @ corner
    cell, i, j = np.nonzero(pairs)
    root[cells[cell, i], places[cell, j]] = own[cell, i, j]
    return root


def inverse_root(matrix: Floats) -> Floats:
    """The inverse of the upper Cholesky factor. Raises LinAlgError unless the matrix is positive definite."""
    if (size := len(matrix)) > 16:
        return invert_triangle(np.linalg.cholesky(matrix).T)
    # Calling LAPACK costs more than so small a job, and the factor of [[G, I], [I, huge I]] holds the answer already.
    bordered = _border(size).copy()
    bordered[:size, :size] = matrix
    return np.array(np.linalg.cholesky(bordered)[size:, :size], float)


@cache
def _border(size: int) -> Floats:
    return np.kron(np.array([[0, 1], [1, np.finfo(float).max]]), np.eye(size)).astype(float)


def squares(matrix: Floats) -> Floats:
    """M'M. Where two factors of many levels meet, M is nearly all zeros."""
    if (sparse := _sparse(matrix)) is not None:
        return np.asarray((sparse.T @ sparse).toarray())
    return np.asarray(sum(_in_parts(lambda rows: matrix[rows].T @ matrix[rows], matrix)))


def _sparse(matrix: Floats) -> Any:
    """The matrix in compressed rows, if its products are then quicker by more than SciPy's import takes."""
    if matrix.size * matrix.shape[1] < _SPARSE_FROM:
        return None
    filled = matrix != 0
    if np.square(np.count_nonzero(filled, axis=1)).sum() > matrix.size * matrix.shape[1] / _SPARSE_COST:
        return None
    from scipy.sparse import csr_array

    places = np.flatnonzero(filled)
    return csr_array((matrix.take(places), np.divmod(places, matrix.shape[1])), matrix.shape)


def _in_parts(work: Callable[[slice], Floats], matrix: Floats) -> Iterable[Floats]:
    """Over a tall matrix's rows, on several threads where that pays. The parts depend on its shape alone."""
    step = max(len(matrix) // 4 + 1, 2**25 // max(matrix.shape[1], 1) ** 2)
    return ordered_map(work, [slice(start, start + step) for start in range(0, max(len(matrix), 1), step)])


class _Eliminated(Inverse):
    """Its root costs twice what the factorisation does, and a Newton step needs none, so it is made on demand."""

    def __init__(
        self, size: int, lead: Integers, rest: Integers, scale: Floats, whitened: Floats, corner: Floats
    ) -> None:
        extra = np.zeros(size)
        extra[lead] = scale * scale
        vars(self).update(extra=extra, _parts=(lead, rest, scale, whitened, corner))

    _parts: tuple[Integers, Integers, Floats, Floats, Floats]

    @cached_property
    def root(self) -> Floats:
        lead, rest, scale, whitened, corner = self._parts
        root = np.zeros((len(self.extra), len(rest)))
        root[rest] = corner
        if (sparse := _sparse(whitened)) is not None:
            root[lead] = sparse @ corner * -scale[:, None]
        else:
            root[lead] = np.vstack(list(_in_parts(lambda rows: whitened[rows] @ corner * -scale[rows, None], whitened)))
        return root

    def solve(self, vector: Floats) -> Floats:
        lead, rest, scale, whitened, corner = self._parts
        result, scaled = np.zeros(len(vector)), scale * vector[lead]
        result[rest] = corner @ ((vector[rest] - scaled @ whitened) @ corner)
        result[lead] = scale * (scaled - whitened @ result[rest])
        return result

    def telling_diagonal(self) -> Floats:
        # The diagonal block is orthogonal, so every near dependence shows in the other columns.
        result, (_, rest, _, _, corner) = self.extra.copy(), self._parts
        result[rest] = np.vecdot(corner, corner)
        return result


def invert_factor(triangle: Floats, columns: Integers) -> Inverse | None:
    """The inverse of R'R over some of R's columns, without squaring R's condition."""
    if len(triangle) < len(columns):
        return None
    upper = triangle_of(triangle[:, columns])
    if not (abs(upper.diagonal()) > 0).all():
        return None
    root = np.zeros((triangle.shape[1], len(columns)))
    root[columns] = invert_triangle(upper)
    return Inverse(np.zeros(len(root)), root)


def triangle_of(rows: Floats) -> Floats:
    """The R of a QR decomposition."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


def invert_triangle(upper: Array) -> Floats:
    """By halves, so that the work is matrix products; NumPy has no triangular solver, and SciPy's is slow to import."""
    half = len(upper) // 2
    if half < 32:
        return np.asarray(np.linalg.inv(upper), float)
    result = np.zeros(upper.shape)
    result[:half, :half] = first = invert_triangle(upper[:half, :half])
    result[half:, half:] = second = invert_triangle(upper[half:, half:])
    result[:half, half:] = -(first @ upper[:half, half:]) @ second
    return result


def condition(gram: Gram, inverse: Inverse | None) -> float:
    """The largest variance inflation: within a factor p of the condition number at the best scaling."""
    if inverse is None:
        return np.inf
    inflations = gram.diagonal() * inverse.telling_diagonal()
    worst = float(inflations[inflations.argmax()]) if len(inflations) else 1.0  # a NaN counts as the largest
    return max(worst, 1.0) if worst == worst else np.inf


@dataclass(slots=True)
class Triangle:
    """The R of a QR decomposition of some rows. Adding two gives that of all their rows: a tall-skinny QR."""

    upper: Floats

    def __iadd__(self, other: "Triangle") -> "Triangle":
        return Triangle(triangle_of(np.vstack([self.upper, other.upper])))
