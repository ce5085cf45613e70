"""Rows with other values in some predictors, for asking any fit what it would have predicted."""

from collections.abc import Mapping
from copy import copy

import numpy as np

from regressa.data.stored import Stored
from regressa.design.screening import usable_values
from regressa.design.tiles import Tile
from regressa.inference.changes import evaluate_with


def altered(tile: Tile, columns: Mapping[str, Stored]) -> Tile:
    """Responses and weights stay as they are. A row is dropped if a term then has no value, or an unknown level."""
    recipe = tile.tiles.design.recipe
    users = [each for each in recipe.for_prediction if columns.keys() & set(each.columns())]
    values, usable = evaluate_with(tile, columns, users), np.ones(len(tile.batch), bool)
    for label, each in values.items():
        usable &= usable_values(each, label in tile.tiles.factors, recipe.keeps_missing)
    usable = tile.of_kept(usable)
    changed = copy(tile) if usable.all() else tile.only(usable)
    if tile.tiles.rows != "complete predictors":
        changed._y = changed.y
    changed._values, changed._matrix = tile._values | values, None
    if recipe.offsets:
        changed.offset = np.sum([changed._numbers(offset) for offset in recipe.offsets], axis=0)
    return changed
