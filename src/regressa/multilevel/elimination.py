"""The factorisation of A = L'Z'WZL + I, where LL' is the relative covariance of the group effects."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.linalg.triangular import invert_root
from regressa.multilevel.structure import Batch, Structure, sandwiched
from regressa.threads import ordered_map

_LARGE = 200
_STRIP = 128
_THREADED_LINKS = 20_000


class Elimination:
    """Raises LinAlgError where rounding leaves the matrix indefinite."""

    def __init__(self, structure: Structure, products: Floats, root: Floats) -> None:
        self.structure = s = structure
        width = s.widths[0]
        flat = np.bincount(s.slots.ravel(), sandwiched(root.T, products).ravel(), s.entries).astype(float, copy=False)
        roots = _inverse_roots(flat[: s.links.start].reshape(-1, width, width) + np.eye(width))
        self.logdet, self._blocks = _logdet(roots), roots.mT @ roots
        links = flat[s.links].reshape(-1, width) / 2  # each was added from both sides of the diagonal
        self._gains = np.einsum("lij,lj->li", self._blocks.take(s.link_level, axis=0), links)
        for run, place in self._runs():
            flat[s.links.stop :] -= (self._dense(links[run], place) @ self._dense(self._gains[run], place).T).ravel()
        for batch in s.batches:
            one, other = links.take(batch.links, axis=0), self._gains.take(batch.links, axis=0).mT
            np.subtract.at(flat, s.entries_of(batch).ravel(), (one * other if width == 1 else one @ other).ravel())
        self._roots = []
        for effects, entries in s.sets:
            count, size = effects.shape
            flat[entries].reshape(count, -1)[:, :: size + 1] += 1
            self._roots.append(_inverse_roots(flat[entries].reshape(count, size, size)))
            self.logdet += _logdet(self._roots[-1])

    def _runs(self) -> Iterator[tuple[slice, tuple[Integers, Integers]]]:
        s = self.structure
        for run in s.runs:
            yield run, (s.link_effect[run], s.link_level[run] - s.link_level[run.start])

    def _dense(self, values: Floats, place: tuple[Integers, Integers]) -> Floats:
        result = np.zeros((self.structure.size - self.structure.lead, place[1][-1] + 1, values.shape[1]))
        result[place] = values
        return result.reshape(len(result), -1)

    def solve(self, vectors: Floats) -> Floats:
        """For each row of `vectors`."""
        s, result = self.structure, np.empty(vectors.shape)
        lead, rest = s.by_level(vectors, 0), vectors[:, s.lead :].copy()
        solved = np.einsum("lij,rlj->rli", self._blocks, lead)
        if s.sets:
            for own, out in zip(lead, rest, strict=True):
                out -= np.bincount(
                    s.link_effect, np.einsum("li,li->l", self._gains, own.take(s.link_level, axis=0)), len(out)
                )
            for (effects, _), roots in zip(s.sets, self._roots, strict=True):
                rest.T[effects] = roots.mT @ (roots @ rest.T[effects])
            for own, out in zip(rest, solved, strict=True):
                for gains, column in zip(self._gains.T, out.T, strict=True):
                    column -= np.bincount(s.link_level, gains * own.take(s.link_effect), len(column))
        result[:, : s.lead], result[:, s.lead :] = solved.reshape(len(vectors), s.lead), rest
        return result

    @cached_property
    def inverse(self) -> Floats:
        """For each cell, the inverse's entries among its effects. The whole inverse is never made."""
        s, width = self.structure, self.structure.widths[0]
        flat = np.empty(s.entries)
        for (_, entries), roots in zip(s.sets, self._roots, strict=True):
            _square(roots, flat[entries].reshape(roots.shape))
        links, rest = flat[s.links].reshape(-1, width), s.size - s.lead
        for run, place in self._runs():
            product = flat[s.links.stop :].reshape(rest, rest) @ self._dense(self._gains[run], place)
            links[run] = -product.reshape(rest, -1, width)[place]

        def gather(batches: list[Batch]) -> None:
            for batch in batches:
                links[batch.links] = -(flat.take(s.entries_of(batch), mode="wrap") @ self._gains[batch.links])

        parts = 8 if len(links) > _THREADED_LINKS else 1
        list(ordered_map(gather, [s.batches[part::parts] for part in range(parts)]))
        blocks = flat[: s.links.start].reshape(-1, width, width)
        for i, j in np.ndindex(width, width):
            linked = np.bincount(s.link_level, self._gains[:, i] * links[:, j], len(blocks))
            blocks[:, i, j] = self._blocks[:, i, j] - linked
        return flat.take(s.slots)


def _inverse_roots(matrices: Floats) -> Floats:
    """Of a stack's Cholesky factors. It may be overwritten."""
    if matrices.shape[1] == 1:
        return 1 / np.sqrt(matrices)
    if matrices.shape[1] < _LARGE:
        return np.linalg.inv(np.linalg.cholesky(matrices))
    for matrix in matrices:
        invert_root(matrix)
    return matrices


def _square(roots: Floats, out: Floats) -> None:
    """R'R for a stack of lower triangles. In strips it takes a sixth of the work of a full product."""

    def strip(start: int) -> None:
        stop = start + _STRIP
        out[:, start:stop, :stop] = roots[:, start:, start:stop].mT @ roots[:, start:, :stop]
        out[:, :start, start:stop] = out[:, start:stop, :start].mT

    list(ordered_map(strip, range(0, roots.shape[1], _STRIP)))


def _logdet(inverse_roots: Floats) -> float:
    return -2 * float(np.log(inverse_roots.diagonal(axis1=1, axis2=2)).sum())
