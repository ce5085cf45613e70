"""Results for each row that several sweeps need, computed once where the rows are in memory anyway."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from regressa.arrays import Array, Mask
from regressa.data.spill import load_limit
from regressa.design.tiles import Tile, Tiles
from regressa.sweep import is_spread

Owner = TypeVar("Owner")


def remembered(tiles: Tiles, work: Callable[[Tile], Array]) -> Callable[[Tile], Array]:
    """`work` must depend only on which rows a tile has. Nothing is kept of streamed rows, or beyond a fixed size."""
    table = tiles.table
    if is_spread(table) or table.spilled:
        return work
    known: dict[int, tuple[int, Mask | None, Array]] = {}
    room = load_limit() // 2

    def recall(tile: Tile) -> Array:
        if tile.batch.table is not table:
            return work(tile)
        count, kept, values = known.get(tile.batch.start, (-1, None, np.empty(0)))
        if count == tile.count and (kept is tile.kept or np.array_equal(np.asarray(kept), np.asarray(tile.kept))):
            return values.copy()
        values = work(tile)
        if tile.count > count and values.nbytes * table.rows <= room * tile.count:  # not a sample in place of all
            known[tile.batch.start] = tile.count, tile.kept, values.copy()
        return values

    return recall


def remembering(tiles: Tiles, owner: Owner, method: str) -> Owner:
    """A twin of a fit or model in which a method is `remembered`, for its other methods too."""
    work = getattr(owner, method)
    if (recall := remembered(tiles, work)) is work:
        return owner
    twin = object.__new__(type(owner))  # not `copy`, which takes a fit through its saved form
    vars(twin).update(vars(owner), **{method: recall})
    return twin
