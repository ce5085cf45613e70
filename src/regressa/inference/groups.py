"""Numbering the groups that columns define, for clusters."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from regressa.arrays import Array, Floats, Mask
from regressa.design.tiles import Tile, Tiles
from regressa.errors import DataError
from regressa.formula.expressions import Expression
from regressa.inference.remembered import remembered

_SORTED_AT_ONCE = 2**22
_SIEVE = 2**21 - 9  # a prime


class Groups(NamedTuple):
    codes: Callable[[Tile], Array]  # from 0, with none unused; -1 for a row that is known to be alone in its group
    numbered: int
    alone: int = 0

    @property
    def total(self) -> int:
        return self.numbered + self.alone


def groups_of(tiles: Tiles, expression: Expression) -> Groups:
    def keys(tile: Tile) -> Floats:
        column = expression.evaluate(tile.batch, tiles.design.learnt)
        if column.constant or column.kind == "matrix":
            raise DataError(f"The cluster {expression.label} must be one column, with a value for each row.")
        if (missing := tile.of_kept(column.missing())).any():
            raise DataError(
                f"The cluster {expression.label} is missing in row {tile.row_number(int(missing.argmax())):,}, which "
                "the fit uses. Fill it in, or refit without such rows."
            )
        return tile.of_kept(column.values).astype(float, copy=False)

    def ends(tile: Tile) -> tuple[float, float, bool]:
        values = keys(tile)
        return values.min(initial=np.inf), values.max(initial=-np.inf), bool((values == np.floor(values)).all())

    lows, highs, whole = zip(*tiles.each(ends), strict=True)
    low, high = min(lows), max(highs)
    if low == high and abs(low) < 2**53:
        raise DataError(f"The cluster {expression.label} has only one group in the rows that the fit uses.")
    if max(-low, high) >= 2**53:
        raise DataError(f"The cluster {expression.label} has numbers too long to tell apart. Give it as text.")
    if all(whole) and high - low < _SORTED_AT_ONCE:
        return _by_table(tiles, lambda tile: (keys(tile) - low).astype(np.intp), int(high - low) + 1)
    distinct = np.unique(np.concatenate(list(tiles.each(lambda tile: np.unique(keys(tile))))))
    return Groups(remembered(tiles, lambda tile: _places(distinct, keys(tile))), len(distinct))


def crossed(tiles: Tiles, first: Groups, second: Groups) -> Groups:
    """Most pairs may have a single row, so only those that repeat are numbered, and found a share at a time."""

    def keys(tile: Tile) -> Array:
        return first.codes(tile).astype(np.int64) * second.numbered + second.codes(tile)

    pairs = first.numbered * second.numbered
    if pairs <= min(_SORTED_AT_ONCE, tiles.table.rows):
        return _by_table(tiles, keys, pairs)
    shares = -(-tiles.table.rows // _SORTED_AT_ONCE)

    def repeats(share: int) -> tuple[Array, int]:
        def chosen(tile: Tile) -> Array:
            values = keys(tile)
            return values if shares == 1 else values[values % _SIEVE % shares == share]

        ordered = np.concatenate(list(tiles.each(chosen)))
        ordered.sort()
        again = ordered[1:][ordered[1:] == ordered[:-1]]
        distinct = again[np.diff(again, prepend=-1) > 0]
        return distinct, len(ordered) - len(again) - len(distinct)

    found, alone = zip(*map(repeats, range(shares)), strict=True)
    repeated, sieve = np.sort(np.concatenate(found)), np.zeros(_SIEVE, bool)
    sieve[repeated % _SIEVE] = True

    def codes(tile: Tile) -> Array:
        values, result = keys(tile), np.full(tile.count, -1)
        rows = np.flatnonzero(sieve.take(values % _SIEVE))  # spares most rows the search
        places = _places(repeated, values[rows])
        result[rows] = np.where(repeated.take(places, mode="clip") == values[rows], places, -1)
        return result

    return Groups(remembered(tiles, codes), len(repeated), sum(alone))


def _by_table(tiles: Tiles, keys: Callable[[Tile], Array], size: int) -> Groups:
    def work(tile: Tile) -> Callable[[Mask], None]:
        values = keys(tile)
        return lambda used: used.put(values, True)

    used = tiles.fold(lambda: np.zeros(size, bool), work)
    table = np.cumsum(used, dtype=np.int32) - 1
    return Groups(remembered(tiles, lambda tile: table.take(keys(tile))), int(table[-1]) + 1)


def _places(ordered: Array, values: Array) -> Array:
    """A search is several times faster for values that come in order."""
    order, places = np.argsort(values), np.empty(len(values), np.intp)
    places[order] = np.searchsorted(ordered, values[order])
    return places


def is_nested(tiles: Tiles, place: int, groups: Groups) -> bool:
    """Whether each level of a factor lies within one group: then all its rows have their mean group."""
    levels = len(tiles.design.variables[place].levels)

    def sums(tile: Tile) -> Floats:
        own = tile.of_kept(tile.variable(place))
        return np.array([np.bincount(own, each, levels) for each in (groups.codes(tile), None)], float)

    means = np.divide(*tiles.sum(sums))
    return all(tiles.each(lambda tile: (means.take(tile.of_kept(tile.variable(place))) == groups.codes(tile)).all()))
