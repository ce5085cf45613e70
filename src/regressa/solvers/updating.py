"""Least squares on more rows, without the earlier ones: they enter as a square root of their cross-products."""

from typing import NamedTuple

import numpy as np

from regressa.arrays import Array, Floats
from regressa.design.design import Design
from regressa.design.matrix import BlockMatrix, Part
from regressa.design.tiles import Tile, Tiles
from regressa.linalg.gram import Gram, invert_triangle, triangle_of
from regressa.solvers.aliasing import Rank, clearly_full, rank_of_triangle
from regressa.solvers.glm import Estimates
from regressa.solvers.likelihood import triangle


class Past(NamedTuple):
    """Rows that give the same sums of squares as the earlier ones, but for a constant."""

    x: Floats
    y: Floats


def past_of(estimates: Estimates, null: Floats) -> Past:
    """`null` has a row for each aliased column, with 1 there and 0 at the others, that vanishes on the data."""
    kept = estimates.estimated
    x = np.zeros((np.count_nonzero(kept), len(kept)))
    x[:, kept] = invert_triangle(triangle_of(estimates.inverse.whole_root()[kept].T)).T
    x[:, ~kept] = -x[:, kept] @ null[:, kept].T
    return Past(x, x @ estimates.working)


def from_weights(tile: Tile) -> float:
    """What the rows' prior weights add to a linear model's log-likelihood."""
    return float(tile.count_up(np.log(tile.precision))) / 2


def translation(old: Design, new: Design) -> Floats:
    """The new design's columns in terms of the old one's, on any rows that have only the old levels.

    New levels can change the reference and every contrast, so it is found from made-up rows that have every cell.
    """
    random, layout = np.random.default_rng(0), old.layout
    blocks = [block for block in layout.blocks for _ in range(2)]
    rows = sum(block.cells for block in blocks) + 4 * layout.dense + 16
    rows += 8 * sum(len(contrast) for contrast in layout.contrasts.values()) ** 2
    values: list[Array] = [
        random.integers(len(variable.levels), size=rows)
        if variable.factor
        else random.normal(size=(max(len(variable.levels), 1), rows))
        for variable in old.variables
    ]
    start = 0
    for block in blocks:
        shape = [len(old.variables[place].levels) for place in block.factors]
        for place, codes in zip(block.factors, np.unravel_index(np.arange(block.cells), shape), strict=True):
            values[place][start : start + block.cells] = codes
        start += block.cells
    moved = [
        np.array([after.levels.index(level) for level in before.levels]).take(each)
        if before.factor and before != after
        else each
        for before, after, each in zip(old.variables, new.variables, values, strict=True)
    ]
    raw = [
        BlockMatrix(Part.unscaled(design.layout), given.__getitem__, rows, None).expand(slice(None)).T
        for design, given in ((old, values), (new, moved))
    ]
    natural = np.linalg.lstsq(raw[0], raw[1], rcond=1e-10)[0]
    natural[abs(natural) < 1e-10] = 0
    return old.to_working(natural @ new.to_natural(np.eye(new.size)))


class Updated(NamedTuple):
    rank: Rank
    working: Floats
    gain: float  # in the residual sum of squares


def update(tiles: Tiles, past: Past, weight: float) -> Updated:
    """`weight` is the sum of the weights of all rows, old and new."""
    working, everything = np.zeros(tiles.design.size), np.arange(tiles.design.size)
    score, gram = tiles.sum(lambda tile: tile.x.products(tile.weigh(tile.y - tile.eta(working)), tile.weights))
    whole = Gram(gram.dense() + past.x.T @ past.x, np.empty(0))
    rank = clearly_full(tiles, whole, weight, everything)
    if rank is None or rank.condition > 1e6:
        upper = triangle_of(np.vstack([past.x, triangle(tiles, lambda tile: tile.weights)]))
        rank = rank_of_triangle(tiles, whole, weight, everything, upper)

    def work(tile: Tile) -> tuple[Floats, float]:
        left = tile.y - tile.eta(working)
        return tile.x.transposed_times(tile.weigh(left)), tile.total(left * left)

    for _ in range(2 + (rank.condition > 1e6)):  # later rounds refine the first
        working = working + rank.inverse.solve(score + past.x.T @ (past.y - past.x @ working))
        score, squares = tiles.sum(work)
    return Updated(rank, working, squares + float(np.square(past.y - past.x @ working).sum()))
