"""Learning a design from the training rows: transforms, levels, and the centre and scale of each column."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from regressa import resources
from regressa.arrays import Floats, Integers
from regressa.column import BOOLEAN_LEVELS
from regressa.data.table import Batch, Table
from regressa.design.design import Design
from regressa.design.layout import Variable, term_widths
from regressa.design.matrix import numbers_of
from regressa.design.recipe import FREQUENCIES, OFFSET, WEIGHTS, Recipe
from regressa.design.tiles import Tile, Tiles
from regressa.errors import DataError, FormulaError, listing
from regressa.formula.allowance import Allowance
from regressa.formula.arguments import State
from regressa.formula.expressions import Expression, learn
from regressa.sweep import each_run

_RUN = 2**16
_SCALING_ROWS, _SCALING_CELLS = 256, 2**17
_NOTHING = np.empty(0)


class Census(NamedTuple):
    """Counts of the table's rows. `observations` counts a row as often as its frequency weight says."""

    complete: int
    counted: int
    observations: float
    left_out: int  # a checksum of which rows do not count
    response: Floats  # sums that tell whether two fits have the same responses and weights

    @property
    def binary(self) -> bool:
        """Without reading a row: responses of 0 and 1 have the same sum as their squares."""
        return math.isclose(self.response[1], self.response[2], rel_tol=1e-12)


def learn_design(recipe: Recipe, table: Table, *, penalised: bool = False) -> tuple[Tiles, Census]:
    """The tiles of the rows that count in the fit. A penalised one can have any columns, however few its rows."""
    if not table.rows:
        raise DataError("The data has no rows.")
    learnt: dict[str, State] = {}
    no_rows = Batch(table, 0, 0)
    _learn(recipe.for_fitting, learnt, table, recipe.frequencies)
    for expression in filter(None, (*recipe.offsets, recipe.weights, recipe.frequencies)):
        _require_numbers(expression, learnt, table)
    response = _describe(recipe.response, no_rows, learnt, predictor=False) if recipe.response else None
    variables = tuple(_describe(expression, no_rows, learnt, predictor=True) for expression in recipe.variables)
    kinds = {name: column.kind for name, column in table.columns.items()}
    design = Design(recipe, kinds, learnt, response, variables, _NOTHING, _NOTHING)
    tiles = Tiles(design, table, "complete").remember()
    census, counts = tiles.sum(count_rows)
    _require_rows(census, table)
    used = {label: _used(variable, seen) for (label, variable), seen in zip(tiles.factors.items(), counts, strict=True)}
    if used != tiles.factors or census.counted < census.complete:
        variables = tuple(used.get(variable.label, variable) for variable in variables)
        design = replace(design, response=response and used.get(response.label, response), variables=variables)
        if design.response != response:  # the classes have new codes
            census = census._replace(response=Tiles(design, table, "complete").sum(count_rows)[0].response)
        tiles = Tiles(design, table).remember()
    if not penalised:
        require_usable_factors(design, census)
        _require_enough_rows(design, census)
    tiles.rows = "counted"
    tiles.design = Design(recipe, kinds, learnt, design.response, variables, *scaling(tiles))
    if not penalised:
        require_memory(tiles.design)
    return tiles.plan(), census


def learn_more(
    known: Mapping[str, State],
    table: Table,
    expressions: Mapping[str, Expression],
    frequencies: Expression | None = None,
) -> dict[str, State]:
    """What is known, and what further expressions learn. They are keyed by the option that gave them."""
    learnt = dict(known)
    _learn(expressions.values(), learnt, table, frequencies)
    for option, expression in expressions.items():
        if option in (WEIGHTS, FREQUENCIES, OFFSET):
            _require_numbers(expression, learnt, table)
    return learnt


def _learn(wanted: Iterable[Expression], learnt: dict[str, State], table: Table, counts: Expression | None) -> None:
    no_rows, allowance = Batch(table, 0, 0), Allowance()
    for expression in wanted:
        if expression.column is None:
            learn(expression, learnt, no_rows, lambda work: list(each_run(table, work, _RUN)), counts, allowance)


def _require_numbers(expression: Expression, learnt: dict[str, State], table: Table) -> None:
    column = expression.evaluate(Batch(table, 0, 0), learnt)
    if column.kind in ("text", "matrix") or len(column.values) > 1:
        raise DataError(f"{expression.label} must be one column of numbers, to serve as weights or an offset.")


def _describe(expression: Expression, no_rows: Batch, learnt: dict[str, State], *, predictor: bool) -> Variable:
    label = expression.label
    if expression.column is not None and no_rows.table.columns[expression.column].kind == "number":
        return Variable(label)
    column = expression.evaluate(no_rows, learnt)
    if column.constant:
        raise FormulaError(f"{label} is a constant, not a value for each row. Name a column of the data.")
    if column.kind == "boolean" and predictor:
        return Variable(label, True, BOOLEAN_LEVELS)
    if column.kind == "matrix" and not predictor and len(column.levels) != 2:
        raise FormulaError(f"The response {label} has {len(column.levels)} columns. Fit one model for each.")
    state = learnt.get(label, {})
    return Variable(label, column.kind == "text", column.levels, state.get("contrast", "treatment"), state.get("base"))


def count_rows(tile: Tile) -> tuple[Census, tuple[Integers, ...]]:
    recipe, factors = tile.tiles.design.recipe, tile.tiles.factors
    expressions = {expression.label: expression for expression in recipe.for_fitting}
    counts = tuple(
        np.bincount(codes[codes >= 0] if recipe.keeps_missing else codes, minlength=len(variable.levels))
        for label, variable in factors.items()
        for codes in [tile.of_kept(tile.value(expressions[label]))]
    )
    counted = tile if recipe.response is None or tile.weights is None else tile.only(tile.weights > 0)
    observations = counted.count if counted is tile or counted.frequency is None else float(counted.frequency.sum())
    left_out = 0
    if counted.kept is not None:
        places = (np.flatnonzero(~counted.kept) + (tile.batch.start + 1)) % 2_147_483_647
        left_out = int((places * places % 2_147_483_647 * places % 2_147_483_647).sum())
    sums = _NOTHING
    if recipe.response:
        weighted = tile.weigh(tile.y)
        sums = np.array([tile.weight, abs(weighted).sum(), weighted.dot(tile.y)])
    return Census(tile.count, counted.count, observations, left_out, sums), counts


def _used(variable: Variable, counts: Integers) -> Variable:
    if variable.levels is BOOLEAN_LEVELS or counts.all():  # as in R, a logical keeps both its levels
        return variable
    return variable._replace(levels=tuple(level for level, count in zip(variable.levels, counts, strict=True) if count))


def _require_rows(census: Census, table: Table) -> None:
    if census.counted:
        return
    if census.complete or not table.missing:
        raise DataError("Every row has a weight of zero, or no trials, so there is nothing to fit.")
    worst = sorted(table.missing.items(), key=lambda item: -item[1])
    raise DataError(
        f"None of the {table.rows:,} rows is complete. Missing values: "
        f"{listing(f'{name} {count:,}' for name, count in worst)}. Leave out the emptiest columns."
    )


def require_usable_factors(design: Design, census: Census) -> None:
    recipe, rows = design.recipe, census.observations
    regressors = design.variables[: len(recipe.regressors)]
    for variable in regressors:
        count = len(variable.levels)
        if variable.factor and count < 2 and not recipe.keeps_missing:
            raise DataError(
                f"{variable.label} has only the level '{variable.levels[0]}' in the rows that are used, so it has no "
                "effect to estimate. Leave it out of the formula."
            )
        if variable.factor and count > max(100, 0.9 * rows):
            raise DataError(
                f"{variable.label} has {count:,} levels in {rows:,.0f} rows, so it looks like an identifier. "
                f"Leave it out, as in y ~ . - {variable.label}, make it a number if it is one"
                + ("." if recipe.keeps_missing else ", or absorb it after |.")
            )


def _require_enough_rows(design: Design, census: Census) -> None:
    recipe, rows = design.recipe, census.observations
    widths = term_widths(design.variables[: len(recipe.regressors)], recipe.terms, recipe.intercept)
    columns = sum(widths) + recipe.intercept
    if columns > rows:
        widest = max(range(len(widths)), key=widths.__getitem__)
        most = f" ({recipe.term_labels[widest]} has {widths[widest]:,})" if widths[widest] > 1 else ""
        raise DataError(
            f"The model has {columns:,} coefficients{most}, but only {rows:,.0f} usable rows. Use fewer terms, "
            "or a penalty: rg.elastic_net."
        )


def require_memory(design: Design) -> None:
    layout = design.layout
    needed = 8 * 8 * layout.working_size * layout.core_size
    resources.require_memory_for(f"A model of {design.size:,} coefficients", needed, "Use fewer terms or levels")


def scaling(tiles: Tiles) -> tuple[Floats, Floats]:
    """The centres and scales that bring each product to a range of about one.

    A centre need only lie among the values, so a few rows serve, unless a product does not vary in them. Short binary
    numbers keep the arithmetic exact.
    """
    layout, table = tiles.design.layout, tiles.table
    places = [place for place, product in enumerate(layout.products) if product]
    centre, scale = np.zeros(len(layout.products)), np.ones(len(layout.products))
    if not places:
        return centre, scale
    numeric = {place for product in layout.products for place, _ in product}
    most = min(max(_SCALING_CELLS // len(places), 32), _SCALING_ROWS)

    def few(tile: Tile) -> Floats:
        every = slice(None, None, tile.count // most + 1)
        chosen = every if tile.kept is None else np.flatnonzero(tile.kept)[every]
        variables = {place: tile.variable(place)[..., chosen] for place in numeric}
        return np.array([numbers_of(layout, variables.__getitem__, layout.products[place]) for place in places])

    some = tiles
    if table.rows > 2**14:
        some = Tiles(tiles.design, table.runs(range(0, table.rows - 16, table.rows // 15)[:15], 16))
    values = np.concatenate(list(some.each(few)), axis=1)
    if not values.shape[1]:
        values = np.zeros((len(places), 1))
    values.sort()
    count = values.shape[1]
    lows, lower, middles, upper, highs = values.T[[0, count // 8, count // 2, -1 - count // 8, -1]]

    def ends(tile: Tile) -> Floats:
        products = (numbers_of(layout, tile.variable, layout.products[places[k]]) for k in flat)
        columns = (tile.of_kept(values) for values in products if values is not None)
        return np.array([(column.min(initial=np.inf), column.max(initial=-np.inf)) for column in columns])

    if len(flat := (lows == highs).nonzero()[0]):
        found = np.array(list(tiles.each(ends)))
        lows[flat], highs[flat] = found[..., 0].min(axis=0), found[..., 1].max(axis=0)
        middles[flat] = np.clip(middles[flat], lows[flat], highs[flat])
    centred = layout.dense * tiles.design.recipe.intercept
    summaries = (each.tolist() for each in (lows, highs, middles, lower, upper))
    for place, low, high, middle, first, last in zip(places, *summaries, strict=True):
        if 1e-100 * (high - low) < last - first < 1e-3 * (high - low):  # a gross outlier must not set the scale
            low, high = first, last
        spread = high - low if place < centred and high > low else max(high, -low)
        scale[place] = unit = math.ldexp(1.0, min(-math.frexp(spread)[1], 1000))
        if place < centred:
            steps = middle * unit * 256
            centre[place] = round(steps) / 256 / unit if high > low and math.isfinite(steps) else low
    return centre, scale
