"""Numbering the groups that columns define, for clusters."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from regressa.arrays import Array, Floats
from regressa.design.tiles import Tile, Tiles
from regressa.errors import DataError
from regressa.formula.expressions import Expression


class Groups(NamedTuple):
    codes: Callable[[Tile], Array]  # from 0, with none unused
    rows: Floats  # in each group


def groups_of(tiles: Tiles, expression: Expression) -> Groups:
    def keys(tile: Tile) -> Floats:
        column = expression.evaluate(tile.batch, tiles.design.learnt)
        if column.constant or column.kind == "matrix":
            raise DataError(f"The cluster {expression.label} must be one column, with a value for each row.")
        if (missing := tile.of_kept(column.missing())).any():
            raise DataError(
                f"The cluster {expression.label} is missing in row {tile.row_number(missing.argmax()):,}, which the "
                "fit uses. Fill it in, or refit without such rows."
            )
        return tile.of_kept(column.values).astype(float, copy=False)

    return _number(tiles, keys)


def crossed(tiles: Tiles, parts: Sequence[Groups]) -> Groups:
    first, second = parts
    return _number(tiles, lambda tile: first.codes(tile) * float(len(second.rows)) + second.codes(tile))


def _number(tiles: Tiles, keys: Callable[[Tile], Floats]) -> Groups:
    runs = list(tiles.each(lambda tile: np.unique(keys(tile), return_counts=True)))
    distinct, places = np.unique(np.concatenate([values for values, _ in runs]), return_inverse=True)
    rows = np.bincount(places, np.concatenate([counts for _, counts in runs]))
    if distinct[-1] - distinct[0] < 4 * len(distinct) + 2**20 and (distinct == np.floor(distinct)).all():
        table = np.zeros(int(distinct[-1] - distinct[0]) + 1, np.int32)
        table[(distinct - distinct[0]).astype(np.intp)] = np.arange(len(distinct))
        return Groups(lambda tile: table.take((keys(tile) - distinct[0]).astype(np.intp)), rows)
    return Groups(lambda tile: np.searchsorted(distinct, keys(tile)), rows)
