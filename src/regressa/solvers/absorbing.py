"""The information matrix of a model whose absorbed factors are too large to cross-tabulate.

By Frisch, Waugh and Lovell, the regressors' information is that of their residuals on the factors. Those come from
conjugate gradients, each step of which is a sweep, so memory is linear in the levels. A Newton step needs only one
right side, so the regressors are as a rule projected just to find the rank and the final covariance.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from regressa.arrays import Floats, Integers, aligned_zeros
from regressa.design.absorbed import AbsorbingLayout
from regressa.design.tiles import Tile, Tiles
from regressa.errors import ConvergenceError
from regressa.linalg.conjugate import Solved, conjugate_gradients, dots, reciprocals
from regressa.linalg.gram import Coupling, Gram, Inverse, inverse_root

NEGLIGIBLE = 1e-15  # of the deviance: a smaller gain is not worth a sweep
EXACT = 1e-15  # a projection's squared error, beside what it leaves of a regressor
_EVEN = 1e-3  # the least weight over the mean, down to which the usual tolerances serve every row
_STRICTEST = 1e-10  # any stricter, and the iteration would chase rounding
_ALL, _OTHERS, _LARGEST = slice(None), slice(-1), slice(-1, None)


class Absorber(Coupling):
    """`weights_of` gives the weights in `gram`. It is `delicate` if the factors nearly determine a regressor."""

    delicate = False

    def __init__(self, tiles: Tiles, gram: Gram, weights_of: Callable[[Tile], Floats | None], deviance: float) -> None:
        layout = tiles.design.layout
        assert isinstance(layout, AbsorbingLayout)
        self.tiles, self.layout, self.diagonal, self.weights_of = tiles, layout, gram.tail, weights_of
        self.negligible = NEGLIGIBLE * deviance
        at = layout.position[layout.hidden :]
        self.own, self.cross = gram.left[np.ix_(at, at)], gram.left[layout.first_cell :].take(at, axis=1)
        self.wanted: Floats | None = None  # a right side to solve for in full, while projecting
        self._projected: tuple[float, Solved, Floats] | None = None

    @cached_property
    def strictness(self) -> float:
        """A factor on every tolerance. Where a light row links heavy groups, its error hardly shows in their sums."""
        if len(self.layout.spans) == 1:
            return 1.0
        weights_of = self.weights_of

        def lightest(tile: Tile) -> tuple[float, int]:
            if (weights := weights_of(tile)) is None:
                return 1.0, tile.count
            least = weights.min(initial=np.inf)
            return float(least if least > 0 else weights.min(initial=np.inf, where=weights > 0)), tile.count

        least, counts = zip(*self.tiles.each(lightest), strict=True)
        share = min(least) * sum(counts) / self.diagonal[self.layout.spans[0]].sum()
        return float(np.clip((share / _EVEN) ** 3, _STRICTEST, 1))

    def multiply(self, effects: Floats, sources: slice = _ALL, targets: slice = _ALL) -> Floats:
        if len(self.layout.spans) == 1:
            return self.diagonal[:, None] * effects
        weights_of, given = self.weights_of, aligned_zeros(effects.shape)
        given[:] = effects
        return self.tiles.sum(lambda tile: tile.x.absorbed_times(weights_of(tile), given, sources, targets))  # type: ignore[union-attr]

    def _solve(self, right: Floats, allowed: Callable[[Floats], Floats], start: Floats | None) -> Solved:
        """With the largest factor eliminated, which halves the steps and leaves them short vectors."""
        cut = self.layout.blocks[-1].start - self.layout.first_cell
        variances = reciprocals(self.diagonal[cut:])[:, None]
        alone = variances * right[cut:]
        if not cut:
            return Solved(alone, np.zeros(right.shape), [])

        def multiply(effects: Floats) -> Floats:
            largest = self.multiply(effects, _OTHERS, _LARGEST)
            largest *= -variances
            if len(self.layout.spans) == 2:
                return self.diagonal[:cut, None] * effects + self.multiply(largest, _LARGEST, _OTHERS)
            return self.multiply(np.vstack([effects, largest]), _ALL, _OTHERS)

        reduced, base = right[:cut] - self.multiply(alone, _LARGEST, _OTHERS), dots(alone, right[cut:])
        effects, residual, steps = conjugate_gradients(
            multiply,
            self.diagonal[:cut],
            reduced,
            lambda _, gained: self.strictness * allowed(base + gained),
            None if start is None else start[:cut],
        )
        if effects.any():
            alone -= variances * self.multiply(effects, _OTHERS, _LARGEST)
        return Solved(np.vstack([effects, alone]), residual, steps)

    def effects(self, sums: Floats) -> Floats:
        """The factors' own least squares, to about three digits."""
        right = self.layout.to_cells(sums)[:, None]
        return self._solve(right, lambda gained: 1e-6 * gained + self.negligible, None).solution[:, 0]

    def project(self, error: float = EXACT) -> tuple[Solved, Floats]:
        """Each regressor's effects on the factors, and the cross-products of what is left of the regressors."""
        if self._projected and self._projected[0] <= error:
            return self._projected[1:]
        count, extra = len(self.own), [] if self.wanted is None else [self.layout.to_cells(self.wanted)]
        lanes = count + len(extra)
        right = np.column_stack([self.cross, *extra, np.zeros((len(self.cross), -lanes % 8 * (lanes != 1)))])
        total = np.append(self.own.diagonal(), np.zeros(right.shape[1] - count))

        def allowed(gained: Floats) -> Floats:
            return np.append((error * np.maximum(total - gained, 0) + 1e-22 * total)[:count], 1e-15 * gained[count:])

        found = self._solve(right, allowed, self._projected[1].solution if self._projected else None)
        effects, residual = found.solution[:, :count], found.residual[:, :count]
        left = self.own - effects.T @ self.cross - residual.T @ effects[: len(residual)]  # its error is of second order
        self._projected = error, found, (left + left.T) / 2
        return self._projected[1:]

    def combinations(self, regressors: Floats) -> Floats:
        """Combinations of the regressors, one to a column, each less its projection on the factors."""
        result = self.layout.from_cells(self.project()[0].solution[:, : len(self.own)] @ -regressors)
        result[self.layout.hidden :] = regressors
        return result

    def invert(self, columns: Integers) -> Inverse | None:
        chosen = columns[columns >= self.layout.hidden] - self.layout.hidden
        own = _root(self.own, chosen)
        return None if own is None or (self.diagonal < 0).any() else _Implicit(self, chosen, own)


def _root(matrix: Floats, chosen: Integers) -> Floats | None:
    """A root of the inverse over the chosen columns."""
    root = np.zeros((len(matrix), len(chosen)))
    try:
        root[chosen] = inverse_root(matrix[np.ix_(chosen, chosen)])
    except np.linalg.LinAlgError:
        return None
    return root


class _Implicit(Inverse):
    """`root` is exact for the regressors. The factors' own part is exact for one factor, and a stand-in for several."""

    def __init__(self, absorber: Absorber, chosen: Integers, own: Floats) -> None:
        vars(self).update(_absorber=absorber, _chosen=chosen, _own=own, _variances=reciprocals(absorber.diagonal))

    _absorber: Absorber
    _chosen: Integers
    _own: Floats
    _variances: Floats

    @cached_property
    def extra(self) -> Floats:
        layout = self._absorber.layout
        extra = np.zeros(len(layout.names))
        extra[1 : layout.hidden] = self._variances[layout.position[1 : layout.hidden] - layout.first_cell]
        return extra

    @cached_property
    def root(self) -> Floats:
        absorber, layout = self._absorber, self._absorber.layout
        if (corner := _root(absorber.project()[1], self._chosen)) is None:
            raise ConvergenceError("At the optimum, the absorbed factors all but determine a regressor. Drop it.")
        firsts = np.zeros((len(self._variances), len(layout.spans)))
        for factor, span in enumerate(layout.spans):
            firsts[span.start, factor] = np.sqrt(self._variances[span.start])
        return np.hstack([absorber.combinations(corner), layout.from_cells(firsts)])

    def solve(self, vector: Floats) -> Floats:
        """To about three digits, unless it is the wanted one: Newton's next step makes up the rest."""
        absorber, layout = self._absorber, self._absorber.layout
        wanted = vector is absorber.wanted
        # What little the factors leave of a regressor hardly shows in a residual, so the iteration would pass it over.
        if wanted or (absorber.delicate and _root(absorber.project()[1], self._chosen) is not None):
            root = self.root[:, : len(self._chosen)]
            effects = absorber.project()[0].solution[:, len(self._own)] if wanted else absorber.effects(vector)
            return root.dot(vector.dot(root)) + layout.from_cells(effects)
        coupling, own = absorber.cross @ self._own, vector[layout.hidden :] @ self._own
        right = layout.to_cells(vector) - coupling @ own

        def multiply(effects: Floats) -> Floats:  # with the regressors eliminated
            return absorber.multiply(effects) - coupling @ (coupling.T @ effects)

        def allowed(first: Floats, _: Floats) -> Floats:
            share = np.clip(first / (absorber.negligible / NEGLIGIBLE), 1e-6 * absorber.strictness, 1e-3)
            return share * first + absorber.strictness * absorber.negligible

        effects = conjugate_gradients(multiply, absorber.diagonal, right[:, None], allowed).solution[:, 0]
        step = layout.from_cells(effects)
        step[layout.hidden :] = self._own @ (own - effects @ coupling)
        return step
