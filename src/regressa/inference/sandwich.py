"""Robust and clustered covariances, with the conventions of R's sandwich package (Zeileis, Köll and Graham 2020)."""

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement

import numpy as np

from regressa import resources
from regressa.arrays import Floats
from regressa.design.tiles import Tile, Tiles
from regressa.inference.groups import Groups, crossed
from regressa.inference.rows import DELICATE, Glm, Model
from regressa.linalg.gram import Gram, Symmetric
from regressa.sweep import add_up

Scores = Callable[[Tile], Floats]


def robust(tiles: Tiles, model: Model, kind: str, inflation: float) -> Symmetric:
    """`inflation` is HC1's n / (n - k)."""
    root, scores = model.estimates.inverse.whole_root(), model.scores
    if kind in ("HC2", "HC3") and isinstance(model, Glm):
        form, power = model.form(tiles.design.layout), 0.5 if kind == "HC2" else 1.0

        def scores(tile: Tile) -> Floats:
            terms = model.terms(tile, model.eta(tile))
            free = 1 - model.leverage(tile, terms, form)
            # A row of leverage one has no residual; sandwich gives NaN for every coefficient then.
            return np.where(free > 0, terms.score * tile.precision / free**power, 0.0)[None]

    def each_copy(tile: Tile) -> Floats:
        return scores(tile) if tile.frequency is None else scores(tile) * np.sqrt(tile.frequency)

    return Symmetric(root, _by_row(tiles, model, root, each_copy) * (inflation if kind == "HC1" else 1.0))


def clustered(tiles: Tiles, model: Model, ways: Sequence[Groups], inflation: float) -> Symmetric:
    """Two ways add, less their intersection (Cameron, Gelbach and Miller 2011). Each is times G / (G - 1)."""
    root = model.estimates.inverse.whole_root()

    def scores(tile: Tile) -> Floats:
        return model.scores(tile) if tile.frequency is None else model.scores(tile) * tile.frequency

    signed = [(1, way) for way in ways] + ([(-1, crossed(tiles, ways))] if len(ways) == 2 else [])
    parts = (
        sign * len(way.rows) / (len(way.rows) - 1) * _by_group(tiles, model, root, scores, way) for sign, way in signed
    )
    return Symmetric(root, inflation * add_up(parts))


def _by_row(tiles: Tiles, model: Model, root: Floats, scores: Scores) -> Floats:
    """The sum of the rows' squared scores, in the coordinates where the information is the identity."""
    size = tiles.design.size
    roots = root.reshape(len(root) // max(size, 1), size, root.shape[1])
    pairs = list(combinations_with_replacement(range(len(roots)), 2))

    def whitened(tile: Tile) -> Floats:
        values = scores(tile)
        pieces = (sum(r.T @ (x * v[rows]) for r, v in zip(roots, values, strict=True)) for rows, x in tile.x.expanded())
        return sum((piece @ np.transpose(piece) for piece in pieces), np.zeros((root.shape[1],) * 2))

    def grams(tile: Tile) -> tuple[Gram, ...]:
        values = scores(tile)
        return tuple(tile.x.products(values[a], values[a] * values[b])[1] for a, b in pairs)

    if model.estimates.condition > DELICATE or not size:
        return tiles.sum(whitened)
    parts = [roots[a].T @ gram.dense() @ roots[b] for (a, b), gram in zip(pairs, tiles.sum(grams), strict=True)]
    return add_up(part if a == b else part + part.T for (a, b), part in zip(pairs, parts, strict=True))


def _by_group(tiles: Tiles, model: Model, root: Floats, scores: Scores, groups: Groups) -> Floats:
    layout = tiles.design.layout
    equations = len(root) // max(tiles.design.size, 1)
    meat, places = np.zeros((root.shape[1],) * 2), np.arange(len(groups.rows))
    if np.count_nonzero(alone := groups.rows == 1) > 10_000:  # such groups need no sums of their own
        meat += _by_row(tiles, model, root, lambda tile: scores(tile) * alone.take(groups.codes(tile)))
        places = np.where(alone, -1, np.cumsum(~alone) - 1)
    count = int(places.max()) + 1
    step = max(min(resources.current().memory // 64, 2**26) // max(equations * layout.working_size, 1), 1)
    for first in range(0, count * bool(equations), step):

        def work(tile: Tile, first: int = first) -> Callable[[Floats], None]:
            codes, values, x = places.take(groups.codes(tile)) - first, scores(tile), tile.x

            def add_to(total: Floats) -> None:
                for each, target in zip(values, total, strict=True):
                    x.add_by_group(codes, each, target)

            return add_to

        shape = equations, min(step, count - first), layout.working_size
        sums = tiles.fold(lambda shape=shape: np.zeros(shape), work)  # type: ignore[misc]
        for start in range(0, shape[1], 4096):
            whitened = np.hstack(sums[:, start : start + 4096, layout.position]) @ root
            meat += whitened.T @ whitened
    return meat
