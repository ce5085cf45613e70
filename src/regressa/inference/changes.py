"""What can be changed in a fit's data, for marginal effects: slopes of numbers, and contrasts of levels or values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from regressa.arrays import Array
from regressa.data.kinds import as_kind
from regressa.data.stored import Stored
from regressa.data.table import Batch, Table
from regressa.data.values import from_objects
from regressa.design.tiles import Tile, Tiles
from regressa.errors import OptionError, suggestion
from regressa.formula.expressions import Expression
from regressa.formula.syntax import quote
from regressa.inference.class_effects import ClassAverager
from regressa.inference.effects import Averager, Averages, Part, Sides, set_code

Row = tuple[list[str], list[str], Callable[[Averages], Averages], Part]  # terms, contrasts, their sums, the columns

_STEP = 1e-5


class Effects(NamedTuple):
    terms: list[str]
    contrasts: list[str]
    averages: Averages
    columns: list[Array]  # the model's columns that each one changes


def predictors(tiles: Tiles) -> list[str]:
    return list(dict.fromkeys(name for variable in tiles.design.recipe.regressors for name in variable.columns()))


def require_predictor(tiles: Tiles, name: str) -> None:
    if name not in (known := predictors(tiles)):
        raise OptionError(f"The model has no predictor '{name}'. {suggestion(str(name), known, 'predictors')}")


def marginal_effects(averager: Averager | ClassAverager, names: Sequence[str]) -> Effects:
    tiles, design = averager.tiles, averager.tiles.design
    rows: list[Row] = []
    seen: set[str] = set()
    for name in names:
        users = [each for each in design.recipe.regressors if name in each.columns()]
        factors = [each for each in users if each.label in tiles.factors]
        direct = next((each for each in factors if is_just(each, name)), None)
        numeric = design.kinds[name] not in ("text", "boolean") and direct is None
        if numeric and len(factors) < len(users):
            smooth = [each for each in _users(tiles, name) if each.label not in tiles.factors]
            part = Part(design, {each.label for each in smooth})
            plain = part.alone and smooth[0].column == name
            sides = None if plain else partial(_sides, name, smooth, extent_of(tiles, name))
            steps = [each for each in smooth if sides and each in users and _is_step(tiles, each, sides)]
            if len(steps) + len(factors) < len(users):
                rows.append(([quote(name)], ["slope"], averager.slope(part, sides), part))
            rows += [_of_step(averager, each) for each in steps if each.label not in seen]
            seen |= {each.label for each in steps}
        elif not numeric and (len(_users(tiles, name)) > 1 or not factors):
            # The column enters in several ways, so it is the column that must be set, not one factor.
            labels, values = values_of(tiles, name)
            part = Part(design, {each.label for each in _users(tiles, name)})
            finish = averager.means(part, [partial(_set, name, value) for value in values])
            rows.append((*_against_first(direct.label if direct else quote(name), labels), _differences(finish), part))
            continue
        for expression in (each for each in factors if each.label not in seen):
            seen.add(expression.label)
            place, part = design.recipe.variables.index(expression), Part(design, {expression.label})
            levels = design.variables[place].levels
            settings = [partial(set_code, expression.label, code) for code in range(len(levels))]
            finish = averager.level_means(part, place) if part.alone else averager.means(part, settings)
            rows.append((*_against_first(expression.label, levels), _differences(finish), part))
    return _collect(averager, rows)


def _is_step(tiles: Tiles, expression: Expression, sides: Callable[[Tile], Sides]) -> bool:
    """Whether a one-column term, such as ifelse(x > 0, 1, 0) or floor(x), has a slope of zero in every row."""

    def is_flat(tile: Tile) -> bool:
        below, above = (tile.of_kept(each[expression.label]) for each in sides(tile)[:2])
        return below.ndim == 1 and np.array_equal(below, above)

    return expression.column is None and all(tiles.each(is_flat))


def _of_step(averager: Averager | ClassAverager, expression: Expression) -> Row:
    """The effect of the term itself: from 0 to 1 if it is an indicator, else for each unit."""
    tiles, label = averager.tiles, expression.label
    part = Part(tiles.design, {label})
    if all(tiles.each(lambda tile: bool(np.isin(tile.of_kept(tile.value(expression)), (0, 1)).all()))):
        settings = [partial(_set_number, label, value) for value in (0.0, 1.0)]
        return [label], ["1 - 0"], _differences(averager.means(part, settings)), part

    def sides(tile: Tile) -> Sides:  # the linear predictor is linear in the term, so any gap serves
        return {label: tile.value(expression)}, {label: tile.value(expression) + 1}, np.ones(len(tile.batch))

    return [label], ["slope"], averager.slope(part, sides), part


def _set_number(label: str, value: float, tile: Tile) -> Mapping[str, Array]:
    return {label: np.full(len(tile.batch), value)}


def contrast(averager: Averager | ClassAverager, name: str, values: Sequence[Any]) -> Effects:
    """The mean prediction with a column set to each later value, less that with it set to the first."""
    tiles = averager.tiles
    column = as_kind(name, from_objects(name, list(values)), tiles.design.kinds[name])
    settings = [replace(column, pieces=[column.raw(row, row + 1)]) for row in range(len(values))]

    def require_known(tile: Tile) -> None:
        for value, setting in zip(values, settings, strict=True):
            for label, found in _set(name, setting, tile).items():
                kept = tile.of_kept(found)
                if (kept < 0).any() if label in tile.tiles.factors else not np.isfinite(kept).all():
                    raise OptionError(
                        f"{label} has no value, or a level that the fit does not know, where {name} is {value!r}."
                    )

    tiles.sum(require_known)
    part = Part(tiles.design, {each.label for each in _users(tiles, name)})
    finish = _differences(averager.means(part, [partial(_set, name, setting) for setting in settings]))
    contrasts = _against_first("", [str(value) for value in values])[1]
    return _collect(averager, [([quote(name)] * len(contrasts), contrasts, finish, part)])


def _collect(averager: Averager | ClassAverager, rows: list[Row]) -> Effects:
    found = averager.run()
    parts = [Averages(found.values[:0], found.gradients[:0]), *(finish(found) for _, _, finish, _ in rows)]
    return Effects(
        [term for terms, *_ in rows for term in terms],
        [text for _, texts, *_ in rows for text in texts],
        Averages(*map(np.concatenate, zip(*parts, strict=True))),
        [part.columns for terms, _, _, part in rows for _ in terms],
    )


def _users(tiles: Tiles, name: str) -> list[Expression]:
    return [each for each in (*tiles.design.recipe.regressors, *tiles.design.recipe.offsets) if name in each.columns()]


def is_just(expression: Expression, name: str) -> bool:
    """Whether a factor has a level for each of the column's values."""
    if expression.takes_labels and len(expression.arguments) == 1:
        return is_just(expression.arguments[0], name)
    return expression.column == name


def has_levels(tiles: Tiles, name: str) -> bool:
    factors = (each for each in tiles.design.recipe.variables if each.label in tiles.factors)
    return tiles.table.columns[name].kind in ("text", "boolean") or any(is_just(each, name) for each in factors)


def _against_first(label: str, levels: Sequence[str]) -> tuple[list[str], list[str]]:
    return [label + level for level in levels[1:]], [f"{level} - {levels[0]}" for level in levels[1:]]


def _differences(finish: Callable[[Averages], Averages]) -> Callable[[Averages], Averages]:
    return lambda found: Averages(*(each[1:] - each[0] for each in finish(found)))


def values_of(tiles: Tiles, name: str) -> tuple[list[str], list[Stored]]:
    stored = tiles.table.columns[name]
    values = np.unique(np.concatenate(list(tiles.each(lambda tile: np.unique(tile.of_kept(tile.batch[name].values))))))
    values = values[values >= 0] if stored.kind == "text" else values[values == values]
    settings = [Stored(stored.kind, [values[row : row + 1]], stored.levels) for row in range(len(values))]
    texts = [as_kind(name, setting, "text") for setting in settings]
    return [text.levels[text.raw(0, 1)[0]] for text in texts], settings


def evaluate_with(tile: Tile, columns: Mapping[str, Stored], expressions: Sequence[Expression]) -> dict[str, Array]:
    """The expressions' values by label, with other values in some of the run's columns."""
    batch = tile.batch
    names = {each for expression in expressions for each in expression.columns()}
    own = {each: replace(batch.table.columns[each], pieces=[batch[each].values]) for each in names - columns.keys()}
    changed = Batch(Table({**own, **columns}, len(batch)), 0, len(batch))
    return {expression.label: tile.tiles.evaluate(expression, changed) for expression in expressions}


def _set(name: str, value: Stored, tile: Tile) -> Mapping[str, Array]:
    column = replace(value, pieces=[np.repeat(value.raw(0, 1), len(tile.batch))])
    return evaluate_with(tile, {name: column}, _users(tile.tiles, name))


def extent_of(tiles: Tiles, name: str) -> tuple[float, float]:
    def ends(tile: Tile) -> tuple[float, float]:
        values = tile.of_kept(tile.batch[name].values)
        return np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)

    lows, highs = zip(*tiles.each(ends), strict=True)
    return min(lows), max(highs)


def _sides(name: str, users: Sequence[Expression], extent: tuple[float, float], tile: Tile) -> Sides:
    """Central differences, with steps small beside both the column's range and, for logs and powers, each value."""
    column, span = tile.batch[name], extent[1] - extent[0] or 1.0
    least = span * (1e-6 if extent[0] > 0 else 1e-4)
    step = _STEP * np.clip(abs(column.values), least, span)
    step = np.maximum(
        np.minimum(step, column.values / 1e3) if extent[0] > 0 else step, 4 * np.spacing(abs(column.values))
    )
    low, high = column.values - step, column.values + step
    below, above = (evaluate_with(tile, {name: Stored(column.kind, [each])}, users) for each in (low, high))
    for expression in users:
        label, middle = expression.label, tile.value(expression)
        down, up = middle - below[label], above[label] - middle
        # At a jump, or the end of a function's domain, the slope is that of the side which has one.
        jump = ~(
            abs(up - down) <= 100 * np.minimum(abs(up), abs(down)) + 1e-7 * np.fmax.reduce(abs(middle), None, initial=0)
        )
        if (edge := np.isnan(up) != np.isnan(down)).any():
            # Where a function ends as steeply as sqrt does at zero, half the step gives more than half the change.
            at_top = np.isnan(up).reshape(-1, len(step)).any(axis=0)
            halfway = Stored(column.kind, [column.values + np.where(at_top, -step, step) / 2])
            half = evaluate_with(tile, {name: halfway}, [expression])[label] - middle
            steep = edge & (abs(half) > 0.501 * np.fmax(abs(up), abs(down)))
            up, down = np.where(steep, np.nan, [up, down])
            below[label] = np.where(steep, np.nan, below[label])
        if jump.any():
            upper = ~(abs(up) <= abs(down)) & ~np.isnan(down)
            below[label] = np.where(jump & ~upper, middle - up, below[label])
            above[label] = np.where(jump & upper, middle + down, above[label])
    return below, above, np.nan_to_num(high - low, nan=1.0)
