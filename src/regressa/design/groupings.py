"""The columns of a mixed model's random terms, gathered by their grouping factors."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.design.design import Design
from regressa.design.layout import Layout, lay_out
from regressa.design.matrix import BlockMatrix, Part
from regressa.design.tile import Tile


class Grouped(NamedTuple):
    name: str
    place: int  # among the variables
    levels: tuple[str, ...]
    names: tuple[str, ...]  # of the columns
    terms: tuple[tuple[str, slice], ...]  # their labels and columns
    layouts: tuple[Layout, ...]

    def codes(self, tile: Tile) -> Integers:
        """Negative for a new group."""
        return tile.of_kept(tile.variable(self.place))

    def columns(self, tile: Tile) -> Floats:
        """A row for each column."""
        parts, rows = [], slice(None) if tile.kept is None else np.flatnonzero(tile.kept)
        for layout in self.layouts:
            parts.append(BlockMatrix(Part.unscaled(layout), tile.variable, len(tile.batch), tile.kept).expand(rows))
        return np.vstack(parts)


def groupings_of(design: Design) -> tuple[Grouped, ...]:
    recipe, found = design.recipe, []
    for index, (place, name) in enumerate(recipe.groupings):
        names: tuple[str, ...] = ()
        terms, layouts = [], []
        for term in (each for each in recipe.random if each.grouping == index):
            layouts.append(lay_out(design.variables[: len(recipe.regressors)], term.terms, term.intercept))
            terms.append((term.label, slice(len(names), len(names) + len(layouts[-1].names))))
            names += layouts[-1].names
        found.append(Grouped(name, place, design.variables[place].levels, names, tuple(terms), tuple(layouts)))
    return tuple(found)


def random_within(small: Design, large: Design) -> bool:
    """Whether each random term of one model is a special case of some term of another, judged by the columns used."""

    def described(design: Design) -> Iterator[tuple[set[str], set[str], set[str], bool]]:
        recipe = design.recipe

        def used(places: Iterable[int]) -> set[str]:
            return {name for place in places for name in recipe.variables[place].columns()}

        for term in recipe.random:
            factors = [each for each in term.terms if all(design.variables[place].factor for place in each)]
            groups = used([recipe.groupings[term.grouping][0]])
            yield groups, used(chain(*term.terms)), used(chain(*factors)), term.intercept or bool(factors)

    # (1 | g:f) is the case of (0 + f | g) with equal variances and no correlation.
    return all(
        any(
            outer <= groups <= outer | factors and slopes <= more and constant <= has_constant
            for outer, more, factors, has_constant in described(large)
        )
        for groups, slopes, _, constant in described(small)
    )
