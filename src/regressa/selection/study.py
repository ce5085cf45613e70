"""The models on trial, and the rows and folds that they share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regressa.arrays import Array, Floats, Mask
from regressa.column import code_type, spell
from regressa.data.kinds import exact_labels
from regressa.data.source import Data
from regressa.data.subsets import Pool
from regressa.data.table import Batch, Table
from regressa.design.learning import learn_design, learn_more
from regressa.design.recipe import (
    PerRow,
    Recipe,
    array_name,
    extra_expression,
    split_extras,
)
from regressa.design.tiles import Tile, Tiles
from regressa.errors import DataError, OptionError
from regressa.formula.mentions import mentioned
from regressa.models.catalogue import KEEP_MISSING
from regressa.models.multinomial import multinomial
from regressa.models.timeline import SEQUENCE, TIME
from regressa.models.training import require_response
from regressa.selection.candidates import Candidate, recipe_of
from regressa.selection.folds import Plan
from regressa.selection.ordering import Gaps, as_array, common_time, markers, row_order


@dataclass(frozen=True, eq=False)
class Entrant:
    """A candidate with its columns, over all the input's rows."""

    candidate: Candidate
    recipe: Recipe
    tiles: Tiles  # of the rows that it can use; its variables, without the terms
    ordering: Mapping[str, PerRow]  # the candidate's, with NumPy arrays

    def per_row(self, rows: Array) -> dict[str, PerRow]:
        """The options for some rows."""
        given, columns = dict(self.candidate.per_row), self.tiles.table.columns
        for option in given:
            if array_name(option) in split_extras(given)[1]:
                column = columns[array_name(option)]
                given[option] = column.take(rows).values(0, len(rows))
        return given | {key: value if isinstance(value, str) else value[rows] for key, value in self.ordering.items()}


class Study:
    """`rows` are the places in the input of the rows that every candidate can use. All else counts among those."""

    def __init__(self, candidates: Sequence[Candidate], data: Data, plan: Plan) -> None:
        self.pool = pool = Pool(data)
        calls = ((each.formula, *each.per_row.values(), *(each.ordering or {}).values()) for each in candidates)
        names = pool.source.names(name for call in calls for name in mentioned(*call, plan.groups, plan.time))
        if orderings := [each.ordering for each in candidates if each.ordering is not None]:
            time = common_time([plan.time, *(each.get(TIME) for each in orderings)])
            shared = {} if time is None else {TIME: time}
            candidates = [
                each if each.ordering is None else each._replace(ordering={**each.ordering, **shared})
                for each in candidates
            ]
            if plan.groups is None:
                if plan.singly or plan.stratify or plan.repeats > 1:
                    raise OptionError(
                        "A model of rows in time is validated on folds in time, which cannot leave one out, be "
                        "stratified or be repeated. Give just a number of folds."
                    )
                plan = replace(plan, time=time)
        recipes = [require_response(recipe_of(each, tuple(names))) for each in candidates]
        option, marker = ("groups", plan.groups) if plan.time is None else ("time", plan.time)
        wanted: dict[str, Any] = {}
        for recipe in recipes:
            wanted |= {name: kind and wanted.get(name, kind) for name, kind in recipe.wanted.items() if name in names}
        if isinstance(marker, str):
            expression = extra_expression(marker, names)
            bare = option == "groups" and expression.column is not None
            wanted = dict.fromkeys(expression.columns(), "labels" if bare else None) | wanted
        for each in (marker for one in candidates for marker in markers(one.ordering or {}, names)):
            wanted = wanted if each.is_array else {**each.kinds, **wanted}
        pool.read(wanted)  # at once, since a stream can be read no more often
        if orderings and marker is None:
            option, marker = TIME, row_order(pool, orderings[0].get(SEQUENCE))
            plan = replace(plan, time=marker)
        self.entrants = [self._enter(*each) for each in zip(candidates, recipes, strict=True)]
        self.rows, self.y, self.weights = self._shared()
        response = self.entrants[0].tiles.design.response
        assert response is not None
        self.levels = response.levels if response.factor else ()
        self.binary = self.y[0] in (0, 1) and bool(((self.y == 0) | (self.y == 1)).all())
        self.units: Array | None = None
        self.gaps: Gaps | None = None
        if marker is not None:
            marks = self._marks(option, marker, np.arange(pool.rows) if orderings and option == TIME else self.rows)
            self.units = np.unique(marks[self.rows], return_inverse=True)[1]
            if orderings and len(self.rows) < pool.rows:
                self.gaps = Gaps(np.delete(np.arange(pool.rows), self.rows), marks, option == TIME)
        classed = response.factor or self.binary or any(each.function is multinomial for each in candidates)
        self.strata: Array | None = None
        if plan.stratify or (classed and plan.stratify is None):
            self.strata = self.y.astype(np.int8) if self.binary else self.classes()[1]
            if not classed and self.strata.max() > len(self.y) / 2:  # a measurement is stratified by its tenths
                self.strata = np.searchsorted(np.quantile(self.y, np.arange(1, 10) / 10), self.y)
        self.folds = plan.split(len(self.rows), self.units, self.strata)

    def classes(self) -> tuple[tuple[str, ...], Array]:
        """The response as levels, and each row's place among them."""
        if self.levels:
            return self.levels, self.y.astype(code_type(len(self.levels)))
        values, codes = np.unique(self.y, return_inverse=True)
        return tuple(spell("number", values)), codes.astype(code_type(len(values)))

    def series(self, entrant: Entrant, train: Array, test: Array) -> tuple[Array, Array]:
        """Training and test rows of the input; for a model of rows in time, with the steps that have no observation."""
        if self.gaps is None or entrant.candidate.ordering is None:
            return train, test
        return self.gaps.series(train, test, self.gaps.marks[self.rows].min())

    def exposure(self, entrant: Entrant) -> Floats | None:
        """What an offset multiplies each row's mean by, if the link is the log."""
        if not entrant.recipe.offsets:
            return None
        return np.exp(entrant.tiles.per_row(lambda tile: tile.offset)[0, self.rows])

    def table(self, entrant: Entrant) -> Table:
        whole = entrant.tiles.table
        return whole if len(self.rows) == whole.rows else whole.take(self.rows)

    def _enter(self, candidate: Candidate, recipe: Recipe) -> Entrant:
        arrays = split_extras(candidate.per_row)[1]
        table = self.pool.read({name: kind for name, kind in recipe.wanted.items() if name not in arrays})
        table.columns |= {name: self.pool.beside(name, values) for name, values in arrays.items()}
        # Without its terms, since whether there are too many is for the model to say.
        bare = replace(recipe, terms=(), keeps_missing=candidate.function in KEEP_MISSING)
        ordering = {key: as_array(self.pool, key, value) for key, value in (candidate.ordering or {}).items()}
        return Entrant(candidate, recipe, learn_design(bare, table)[0], ordering)

    def _shared(self) -> tuple[Array, Floats, Floats | None]:
        def observed(entrant: Entrant) -> Floats:
            recipe, response = entrant.recipe, entrant.tiles.design.response
            if recipe.weights or recipe.frequencies or (response and response.levels and not response.factor):
                return entrant.tiles.per_row(_weighted_response, 2)
            return entrant.tiles.per_row(lambda tile: tile.y)

        first = observed(self.entrants[0])
        usable: Mask = ~np.isnan(first[0])
        for entrant in self.entrants[1:]:
            other = observed(entrant)
            usable &= ~np.isnan(other[0])
            _require_comparable(self.entrants[0], entrant, first[:, usable], other[:, usable])
        if not usable.any():
            raise DataError("No row is complete for all the models. Leave out the emptiest columns.")
        first = first if usable.all() else first[:, usable]
        return np.flatnonzero(usable), first[0], first[1] if len(first) > 1 else None

    def _marks(self, option: str, marker: PerRow, needed: Array) -> Array:
        """Every input row's group or time."""
        if isinstance(marker, str):
            expression = extra_expression(marker, self.pool.source.names(mentioned(None, marker)))
            table = self.pool.read(dict.fromkeys(expression.columns()))
            column = expression.evaluate(Batch(table, 0, table.rows), learn_more({}, table, {option: expression}))
        else:
            stored = self.pool.beside(array_name(option), marker)
            column = ((option == "groups" and exact_labels(stored)) or stored).read(0, self.pool.rows)
        if column.constant or column.kind == "matrix":
            raise OptionError(f"{option} must have one value for each row. Name a column.")
        if option == "time" and column.kind == "text":
            raise DataError("time must hold numbers, dates or timestamps, since text has no order in time. Convert it.")
        if (missing := column.missing()[needed]).any():
            raise DataError(f"{option} is missing in row {needed[missing.argmax()] + 1:,}. Fill or remove that row.")
        return column.values


def _weighted_response(tile: Tile) -> tuple[Floats, Floats]:
    return tile.y, tile.weigh(np.ones(tile.count))


def _require_comparable(first: Entrant, second: Entrant, one: Floats, other: Floats) -> None:
    """`one` and `other` have the responses, and then any weights."""
    if not np.allclose(one[0], other[0], 1e-12, 0):
        labels = [each.recipe.response.label for each in (first, second) if each.recipe.response]
        raise OptionError(
            f"The responses {labels[0]} and {labels[1]} are on different scales, so their errors cannot be compared. "
            "Give all the models one response; in place of log(y), use glm with a log link."
        )
    if not np.allclose(one[1] if len(one) > 1 else 1.0, other[1] if len(other) > 1 else 1.0, 1e-12, 0):
        raise OptionError(
            f"{first.candidate.label} and {second.candidate.label} weigh the rows differently, so their errors cannot "
            "be compared. Give weights once, for all the models."
        )
