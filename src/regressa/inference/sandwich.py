"""Robust and clustered covariances, with the conventions of R's sandwich package (Zeileis, Köll and Graham 2020)."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations_with_replacement
from typing import cast

import numpy as np

from regressa import resources
from regressa.arrays import Array, Floats
from regressa.design.matrix import BlockMatrix
from regressa.design.tiles import Tile, Tiles
from regressa.inference.groups import Groups, crossed
from regressa.inference.remembered import remembered
from regressa.inference.rows import DELICATE, Glm, Model
from regressa.linalg.gram import Gram, Symmetric
from regressa.sweep import add_up, is_spread

Scores = Callable[[Tile], Floats]


def robust(tiles: Tiles, model: Model, kind: str, inflation: float, dispersion: float) -> Symmetric:
    """`inflation` is HC1's n / (n - k)."""
    root, scores = _root(tiles, model), model.scores
    if kind in ("HC2", "HC3") and isinstance(model, Glm):
        form, power = model.form(tiles.design.layout), 0.5 if kind == "HC2" else 1.0

        def scores(tile: Tile) -> Floats:
            terms = model.terms(tile, model.eta(tile))
            free = 1 - model.leverage(tile, terms, form)
            # A row of leverage one has no residual to tell its variance, so it keeps the model's own.
            assumed = np.sqrt(dispersion * terms.curvature * tile.precision)
            return np.where(free > 0, terms.score * tile.precision / free**power, assumed)[None]

    def each_copy(tile: Tile) -> Floats:
        return scores(tile) if tile.frequency is None else scores(tile) * np.sqrt(tile.frequency)

    return Symmetric(root, _by_row(tiles, model, root, each_copy) * (inflation if kind == "HC1" else 1.0))


def clustered(tiles: Tiles, model: Model, ways: Sequence[Groups], inflation: float) -> Symmetric:
    """Two ways add, less their intersection (Cameron, Gelbach and Miller 2011). Each is times G / (G - 1)."""
    root = _root(tiles, model)

    def summed(tile: Tile) -> Floats:
        return model.scores(tile) if tile.frequency is None else model.scores(tile) * tile.frequency

    scores = remembered(tiles, summed) if len(ways) == 2 else summed
    signed = [(1, way) for way in ways] + ([(-1, crossed(tiles, *ways))] if len(ways) == 2 else [])
    parts = (sign * way.total / (way.total - 1) * _of_groups(tiles, model, root, scores, way) for sign, way in signed)
    return Symmetric(root, inflation * add_up(parts))


def _root(tiles: Tiles, model: Model) -> Floats:
    """Beside absorbed factors of many levels, only the regressors' few columns: their residuals on the factors."""
    return model.estimates.inverse.root if tiles.design.layout.iterative else model.estimates.inverse.whole_root()


def _narrow(tile: Tile, root: Floats, scores: Scores) -> Floats:
    return np.array([tile.x.times(column) for column in root.T]) * scores(tile)


def _by_row(tiles: Tiles, model: Model, root: Floats, scores: Scores) -> Floats:
    """The sum of the rows' squared scores, in the coordinates where the information is the identity."""
    if tiles.design.layout.iterative:
        return tiles.sum(lambda tile: (narrow := _narrow(tile, root, scores)) @ narrow.T)
    size = tiles.design.size
    roots = root.reshape(len(root) // size, size, root.shape[1])
    pairs = list(combinations_with_replacement(range(len(roots)), 2))

    def whitened(tile: Tile) -> Floats:
        values = scores(tile)
        pieces = (sum(r.T @ (x * v[rows]) for r, v in zip(roots, values, strict=True)) for rows, x in tile.x.expanded())
        return sum((piece @ np.transpose(piece) for piece in pieces), np.zeros((root.shape[1],) * 2))

    def grams(tile: Tile) -> tuple[Gram, ...]:
        values = scores(tile)
        return tuple(tile.x.products(values[a], values[a] * values[b])[1] for a, b in pairs)

    if model.estimates.condition > DELICATE:
        return tiles.sum(whitened)
    parts = [roots[a].T @ gram.dense() @ roots[b] for (a, b), gram in zip(pairs, tiles.sum(grams), strict=True)]
    return add_up(part if a == b else part + part.T for (a, b), part in zip(pairs, parts, strict=True))


def _of_groups(tiles: Tiles, model: Model, root: Floats, scores: Scores, groups: Groups) -> Floats:
    def work(tile: Tile) -> Callable[[Floats], None]:
        codes, values = groups.codes(tile), _narrow(tile, root, scores)

        def add_to(sums: Floats) -> None:
            for total, each in zip(sums, values, strict=True):
                np.add.at(total, codes, each)

        return add_to

    if tiles.design.layout.iterative:
        sums = tiles.fold(partial(np.zeros, (root.shape[1], groups.numbered + 1)), work)[:, :-1]  # last: rows alone
        meat = sums @ sums.T
    else:
        meat = _by_group(tiles, model, root, scores, groups)
    if groups.alone:
        meat += _by_row(tiles, model, root, lambda tile: scores(tile) * (groups.codes(tile) < 0))
    return meat


def _by_group(tiles: Tiles, model: Model, root: Floats, scores: Scores, groups: Groups) -> Floats:
    """As `_by_row`, of the groups' summed scores. The sums are taken for as many groups at a time as memory allows."""
    layout, equations = tiles.design.layout, len(root) // tiles.design.size
    width = equations * layout.working_size
    spread = np.zeros((equations, layout.working_size, root.shape[1]))
    spread[:, layout.position] = root.reshape(equations, tiles.design.size, root.shape[1])
    whitening, delicate = spread.reshape(width, root.shape[1]), model.estimates.condition > DELICATE
    filled = layout.dense + len(layout.blocks) * tiles.table.rows / groups.total  # about, in each group's sum
    sparse = not tiles.dense and 4 * filled < layout.working_size
    room = min(resources.current().memory // 64, 2**25)
    if sparse and equations == 1 and not delicate and (dealt := _dealt(tiles, scores, groups, room)) is not None:
        return whitening.T @ dealt @ whitening
    step = max(room // width, 1)
    squares = np.zeros((root.shape[1],) * 2 if delicate else (width, width))
    for first in range(0, groups.numbered, step):
        shape = equations, min(step, groups.numbered - first), layout.working_size
        found = tiles.fold(partial(np.zeros, shape), partial(_group_shares, scores, groups, first))
        sums = found[0] if equations == 1 else np.hstack(list(found))
        if delicate:
            sums = sums @ whitening
        if sparse and not delicate:
            from regressa.design.kernels.inference import add_squares

            add_squares(sums, squares)
        else:
            squares += sums.T @ sums
    squares = np.tril(squares) + np.tril(squares, -1).T
    return squares if delicate else whitening.T @ squares @ whitening


def _dealt(tiles: Tiles, scores: Scores, groups: Groups, room: int) -> Floats | None:
    """The squares of small groups' sums, from their rows put in order: a sum with every level would be mostly zeros.

    None if one group's rows need more than `room` numbers, or if they would have to leave a cluster.
    """
    if is_spread(tiles.table) or groups.numbered > room:
        return None
    layout = tiles.design.layout

    def count(tile: Tile) -> Callable[[Array], None]:
        codes = groups.codes(tile)
        return lambda total: np.add.at(total, codes, 1)

    counts = tiles.fold(lambda: np.zeros(groups.numbered + 1, np.intp), count)[:-1]  # last: rows alone
    needs = counts * 2 * len(layout.blocks) + layout.dense + 1
    if needs.max(initial=0) > room:
        return None

    from regressa.design.kernels.small_groups import add_dealt_squares, deal_by_group

    def deal(first: int, tile: Tile) -> Callable[[tuple[Array, Floats, Floats]], None]:
        x = cast(BlockMatrix, tile.x)
        codes = x.spread(groups.codes(tile) + 1.0).astype(np.intp) - (first + 1)
        values = x.spread(scores(tile)[0])
        return lambda held: deal_by_group(*x.arguments(), codes, values, *held)

    def empty(own: Array) -> tuple[Array, Floats, Floats]:
        return own.cumsum() - own, np.zeros((len(own), layout.dense)), np.zeros((own.sum(), 2 * len(layout.blocks)))

    half, first = np.zeros((layout.working_size,) * 2), 0
    while first < groups.numbered:
        last = first + int(np.searchsorted(needs[first:].cumsum(), room, side="right"))
        add_dealt_squares(*tiles.fold(partial(empty, counts[first:last]), partial(deal, first)), half)
        first = last
    return half + half.T


def _group_shares(scores: Scores, groups: Groups, first: int, tile: Tile) -> Callable[[Floats], None]:
    codes, values, x = groups.codes(tile) - first, scores(tile), tile.x

    def add_to(total: Floats) -> None:
        for each, target in zip(values, total, strict=True):
            x.add_by_group(codes, each, target)

    return add_to
