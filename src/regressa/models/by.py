"""Fitting one model to each group of rows."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from regressa import progress, resources
from regressa.arrays import Array, Floats
from regressa.data.source import Data, Source
from regressa.data.table import Table
from regressa.design.learning import learn_design
from regressa.design.recipe import PerRow, Recipe, recipe_for, split_extras
from regressa.design.tiles import Tile, Tiles
from regressa.errors import DataError, FormulaError, OptionError, RegressaError, suggestion
from regressa.families.base import Family
from regressa.families.links import Link
from regressa.formula.mentions import mentioned
from regressa.models.glm_core import GlmCore
from regressa.models.grouped_fits import GroupedFits
from regressa.models.grouping import Grouping, Labels, in_memory, rows_of
from regressa.models.response import check_response
from regressa.models.shared_groups import Shared
from regressa.models.training import Training, require_response, trained
from regressa.solvers.grouped import MAX_COLUMNS, solve_groups
from regressa.solvers.likelihood import Likelihood
from regressa.threads import import_aside, ordered_map

_WORTH_BATCHING = 300  # groups; for fewer, loading the compiled kernels costs more than it saves
_WORTH_THREADS = 20_000  # rows in a group, below which threads only wait for the interpreter


def fit_by(
    fit: Callable[[Training], Any],
    formula: str,
    data: Data,
    by: str | Sequence[str],
    per_row: Mapping[str, PerRow],
    plain: tuple[Family, Link] | None = None,
) -> GroupedFits:
    """Each fit is that of its group's rows alone. `plain` names the GLM, if `fit` is just its maximum likelihood."""
    extras, arrays = split_extras(per_row)
    source = Source(data, arrays)
    names = group_columns(source, by)
    columns = source.names(mentioned(formula, *names, *per_row.values()))
    recipe = require_response(recipe_for(formula, tuple(columns), extras))
    with suppress(DataError):  # so that a dot leaves out the groups' columns, unless the formula names them
        recipe = recipe_for(formula, tuple(name for name in columns if name not in names), extras)
    require_varying(names, recipe.wanted)
    table = source.read(recipe.wanted | dict.fromkeys(names, "labels"), local=True)
    table.survey()
    grouping = Grouping(table, names)
    used = replace(table, columns={name: table.columns[name] for name in recipe.wanted})
    loaded: list[Table] = []

    def alone(group: int) -> Any:
        try:
            training = trained(recipe, rows_of(loaded[0], grouping.members(group)), None, source.pandas)
            return fit(training._replace(origin=replace(training.origin, checksums=())))
        except RegressaError as error:
            return error

    found = _together(recipe, used, grouping, plain) if plain and len(grouping.labels) >= _WORTH_BATCHING else None
    left = list(range(len(grouping.labels))) if found is None else np.flatnonzero(~found[1].settled).tolist()
    outcomes: list[Any] = [None] * len(grouping.labels)
    if left:
        loaded.append(in_memory(used))
        threaded = grouping.rows[left].mean() >= _WORTH_THREADS and len(left) >= resources.current().threads
        for group, outcome in zip(
            left, progress.track((ordered_map if threaded else map)(alone, left), len(left), "groups"), strict=True
        ):
            outcomes[group] = outcome
    shared = None
    if found:
        tiles, batched, counts = found
        first = int(batched.settled.argmax())
        shared = Shared(_template(fit, tiles, grouping, first, source.pandas), batched, counts)
    return grouped_fits(formula, source, names, table, grouping, outcomes, shared)


def group_columns(source: Source, by: str | Sequence[str]) -> Labels:
    names = (by,) if isinstance(by, str) else tuple(by) if isinstance(by, Sequence) else ()
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise OptionError("by must be a column's name, or a list of different names.")
    for name in names:
        if name not in source.names(names):
            raise DataError(
                f"The data has no column '{name}' to group by. {suggestion(name, source.names(), 'columns')}"
            )
    return names


def require_varying(by: Labels, used: Collection[str]) -> None:
    if constant := [name for name in by if name in used]:
        raise FormulaError(
            f"The model uses {' and '.join(constant)}, which is the same throughout a group. Leave it out."
        )


def grouped_fits(
    formula: str,
    source: Source,
    names: Labels,
    table: Table,
    grouping: Grouping,
    outcomes: list[Any],
    shared: Shared | None = None,
) -> GroupedFits:
    """From each group's fit or refusal. `table` has been surveyed, and has all the columns that were used."""
    if not grouping.labels:
        raise DataError(f"No row has a value of {' and '.join(names)}, so there are no groups.")
    if all(isinstance(outcome, RegressaError) for outcome in outcomes):
        raise type(outcomes[0])(f"No group can be fitted. In the first: {outcomes[0]}")
    messages = tuple(
        str(each).replace(" in row ", " in the group's row ") if isinstance(each, RegressaError) else each
        for each in outcomes
    )
    kinds = {name: column.kind for name, column in table.columns.items()}
    own = source if source.repeatable else None
    return GroupedFits(
        names, formula, kinds, dict(table.checksums), grouping.labels, messages, shared, source.pandas, _source=own
    )


def _together(
    recipe: Recipe, table: Table, grouping: Grouping, plain: tuple[Family, Link]
) -> tuple[Tiles, Any, Floats] | None:
    """Where the formula learns nothing but levels, all groups share a design; one that lacks a level is left over."""
    learning = (part for each in recipe.for_fitting for part in each.walk() if part.function and part.function.learn)
    if recipe.absorbed or not all(part.takes_labels for part in learning):
        return None
    try:
        tiles = learn_design(recipe, table)[0]
        check_response(tiles, plain[0])
    except DataError:  # some group is at fault, and its own fit will say so
        return None
    likelihood, count = Likelihood(tiles, *plain), len(grouping.labels)
    if not likelihood.convex or likelihood.has_edge or not 0 < tiles.design.size <= MAX_COLUMNS:
        return None
    import_aside("regressa.design.kernels.grouped")

    def codes(tile: Tile) -> Array:
        return tile.of_kept(grouping.codes[tile.batch.start : tile.batch.stop])

    def grouped(rows: Tiles) -> Tiles:
        return rows if grouping.rows.sum() == table.rows else rows.where(lambda tile: codes(tile) >= 0)

    def census(tile: Tile) -> Floats:
        own, weighted = codes(tile).astype(np.intp), tile.weigh(tile.y)
        rows = np.bincount(own, minlength=count)
        sums = [
            rows if each is None else np.bincount(own, each, count)
            for each in (tile.frequency, tile.weights, abs(weighted), weighted * tile.y, weighted)
        ]
        return np.array([rows, *sums], float)

    likelihood = likelihood.on(grouped(tiles))
    *counts, totals = likelihood.tiles.sum(census)
    complete = counts[0]
    if recipe.weights or tiles.design.response.levels:  # type: ignore[union-attr]
        complete = grouped(Tiles(tiles.design, table, "complete")).sum(
            lambda tile: np.bincount(codes(tile), minlength=count)
        )
    batched = solve_groups(likelihood, codes, counts[1], counts[2], totals)
    return (tiles, batched, np.column_stack([grouping.rows, complete, *counts])) if batched.settled.any() else None


def _template(
    fit: Callable[[Training], GlmCore], tiles: Tiles, grouping: Grouping, group: int, pandas: bool
) -> GlmCore:
    """One settled group's fit by the general solver, on the shared design."""
    rows = np.flatnonzero(grouping.codes == group)
    columns = {
        name: replace(column, pieces=[column.raw(rows[0], rows[-1] + 1)[rows - rows[0]]])
        for name, column in tiles.table.columns.items()
    }
    training = trained(tiles.design.recipe, Table(columns, len(rows)), None, pandas)
    return replace(fit(training), _design=tiles.design, _origin=replace(training.origin, checksums=(), missing=()))
