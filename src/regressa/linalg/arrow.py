"""Cross-products in an array that can be added up and scaled, and in which a factor of many levels stays a diagonal."""

from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.linalg.gram import Gram


class Arrow(NamedTuple):
    """A symmetric matrix, as its `full` columns and then a column with the diagonal entries of all the others."""

    packed: Floats
    full: Integers

    @classmethod
    def of(cls, gram: Gram) -> "Arrow":
        size = len(gram.diagonal())
        lead, rest, diagonal, cross, core = gram.parts(np.arange(size))
        packed = np.zeros((size, len(rest) + 1))
        packed[rest, :-1], packed[lead, :-1], packed[lead, -1] = core, cross, diagonal
        return cls(packed, rest)

    def diagonal(self) -> Floats:
        result = self.packed[:, -1].copy()
        result[self.full] = self.packed[self.full].diagonal()
        return result

    def dot(self, vectors: Floats) -> Floats:
        """With a vector, or with each column of a matrix."""
        columns = self.packed[:, :-1]
        result = columns @ vectors[self.full] + (vectors.T * self.packed[:, -1]).T
        result[self.full] = columns.T @ vectors
        return result

    def signed_root(self) -> tuple[Floats, Floats]:
        """R and s such that R diag(s) R' is all but the diagonal block, by uv' + vu' = ((u+v)² - (u-v)²) / 2."""
        norms = np.sqrt(self.diagonal()[self.full])
        norms[~(norms > 0)] = 1
        halves, units = self.packed[:, :-1] / norms, np.zeros((len(self.packed), len(norms)))
        halves[self.full] /= 2
        units[self.full] = np.diag(norms)
        return np.hstack([halves + units, halves - units]), np.repeat([0.5, -0.5], len(norms))

    def solve(self, columns: Integers, ridge: Floats, right: Floats) -> Floats:
        """Over some rising columns, with a ridge added to their diagonal."""
        dense = np.isin(columns, self.full)
        cross = self.packed[np.ix_(columns, self.full.searchsorted(columns[dense]))]
        diagonal, result = (self.packed[columns, -1] + ridge)[~dense], np.empty(len(columns))
        scaled = cross[~dense].T / diagonal
        left = cross[dense] + np.diag(ridge[dense]) - scaled @ cross[~dense]
        result[dense] = np.linalg.solve(left, right[dense] - scaled @ right[~dense])
        result[~dense] = right[~dense] / diagonal - result[dense] @ scaled
        return result
