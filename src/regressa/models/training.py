"""From a call to training tiles, and back from a fit to rows, old or new."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np

from regressa.column import parse, spell
from regressa.data.files import File
from regressa.data.files.names import FileNames
from regressa.data.source import Data, Source
from regressa.data.table import Table
from regressa.design.design import Design
from regressa.design.learning import Census, count_rows, learn_design, learn_more, require_usable_factors
from regressa.design.recipe import (
    FREQUENCIES,
    OFFSET,
    WEIGHTS,
    PerRow,
    Recipe,
    array_name,
    extra_expression,
    recipe_for,
    split_extras,
)
from regressa.design.tiles import Kept, Tiles
from regressa.errors import DataError, FormulaError, OptionError, listing, suggestion
from regressa.formula.expressions import Expression
from regressa.formula.mentions import mentioned
from regressa.threads import import_aside

Unseen = Literal["error", "nan"]


@dataclass(frozen=True)
class Origin:
    """What a fit remembers of its rows: counts, and a checksum of each column that it used."""

    rows: int
    census: Census
    missing: tuple[tuple[str, int], ...]
    checksums: tuple[tuple[str, int], ...]
    pandas: bool


class Training(NamedTuple):
    tiles: Tiles
    origin: Origin
    source: Source | None


def prepare(formula: str, data: Data, weights: PerRow, freq_weights: PerRow, offset: PerRow) -> Training:
    recipe, source = understand(formula, data, weights, freq_weights, offset)
    return trained(recipe, source.read(recipe.wanted), source if source.repeatable else None, source.pandas)


def understand(
    formula: str, data: Data, weights: PerRow, freq_weights: PerRow, offset: PerRow, *, response: bool = True
) -> tuple[Recipe, Source]:
    extras, arrays = split_extras({WEIGHTS: weights, FREQUENCIES: freq_weights, OFFSET: offset})
    require_order(formula, data, response)
    source = Source(data, arrays)
    recipe = recipe_for(formula, tuple(source.names(mentioned(formula, weights, freq_weights, offset))), extras)
    return require_response(recipe) if response else recipe, source


def require_order(formula: str, data: Data, response: bool = True) -> None:
    if isinstance(data, str) and "~" in data[response:] and not (isinstance(formula, str) and "~" in formula):
        raise FormulaError("The formula comes first, then the data: lm('y ~ x', data).")


def require_response(recipe: Recipe) -> Recipe:
    if recipe.response is None:
        raise FormulaError(f"The formula needs a response before the ~, as in y {recipe.formula.strip()}.")
    return recipe


def trained(recipe: Recipe, table: Table, source: Source | None, pandas: bool, *, penalised: bool = False) -> Training:
    table.survey()
    tiles, census = learn_design(recipe, table, penalised=penalised)
    if penalised:
        require_usable_factors(tiles.design, census)
    origin = Origin(table.rows, census, tuple(table.missing.items()), tuple(table.checksums.items()), pandas)
    wide = penalised and tiles.design.size > table.rows  # such a fit expands its columns, without their kernels
    return Training(tiles if wide else ready(tiles), origin, source)


def ready(tiles: Tiles) -> Tiles:
    if not (tiles.dense or tiles.design.recipe.keeps_missing or tiles.design.recipe.curve):
        import_aside("regressa.design.kernels.fitting")
    if tiles.design.layout.iterative and len(tiles.design.recipe.absorbed) > 1 and tiles.rows == "counted":
        import_aside("regressa.design.kernels.absorbed")
    return tiles


def for_inference(tiles: Tiles) -> Tiles:
    if not (tiles.dense or tiles.design.recipe.keeps_missing or tiles.design.recipe.curve):
        import_aside("regressa.design.kernels.inference")
    return tiles


def require_count(option: str, value: Any, least: int, most: float = np.inf) -> None:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        upper = f" and at most {most:,}" if most < np.inf else ""
        raise OptionError(f"{option} must be a whole number of at least {least}{upper}, not {value!r}.")


def array_options(recipe: Recipe) -> list[str]:
    """The options that were given as arrays, which belong to the training rows alone."""
    return [option for option, text in recipe.extras if text == array_name(option) and text not in recipe.names]


def weights_in(design: Design, data: Data) -> tuple[Data, PerRow]:
    """The data, and an expression for its rows' trials or weights if it has their columns; otherwise one."""
    source, recipe = Source(data), design.recipe
    names, counts = (
        set(source.names(design.kinds)),
        design.response and not design.response.factor and design.response.levels,
    )
    expression = recipe.response if counts else recipe.weights
    if expression is None or not set(expression.columns()) <= names:
        return source.data, 1.0
    return source.data, " + ".join(f"({part.label})" for part in expression.arguments) if counts else expression.label


def require_choice(option: str, value: Any, choices: Collection[Any]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise OptionError(f"{option} must be one of {listing(map(repr, choices), 20)}; not {value!r}.")


class Reread(NamedTuple):
    """Rows for a member of a fit. `others` are any further expressions that were asked for, by option."""

    tiles: Tiles
    source: Source
    others: dict[str, Expression]


def reread(
    design: Design,
    origin: Origin,
    own: Source | None,
    data: Data,
    rows: Kept,
    others: Mapping[str, PerRow] | None = None,
) -> Reread:
    """The training rows, from `data` if given, and checked to be those of the fit."""
    if data is None and own is None:
        raise DataError(
            "This needs the training rows, which the fit does not hold (it was loaded, unpickled, given more rows, "
            "or fitted to a stream). Pass them as data=."
        )
    arrays = own.arrays if own else {}
    for option in array_options(design.recipe):
        if array_name(option) not in arrays:
            raise DataError(f"The fit had an array as its {option}, which is not saved. Refit with a column's name.")
    try:
        source = Source(own.data if data is None and own else data, arrays)
        found = _read(design, source, rows, "error", others or {})
    except DataError as error:
        if data is not None or (others and _intact(design, origin, own)):
            raise
        raise DataError(f"The training data has changed or gone since the fit. Pass it as data=. ({error})") from None
    table = found.tiles.table
    table.survey()
    known = {name: each for name, each in origin.checksums if (each < 0) == (table.checksums[name] < 0)}
    if changed := [name for name, checksum in known.items() if table.checksums[name] != checksum]:
        cause = "has changed since the fit" if data is None else "is not what the model was fitted to"
        raise DataError(
            f"The data {cause}: it differs in {listing(changed)}. Pass the training rows as data=, or refit."
        )
    if not known:  # rows that came in parts, or as one group of many, are known by their sums
        census = Tiles(found.tiles.design, table, "complete").sum(count_rows)[0]
        if census.observations != origin.census.observations or not np.allclose(
            census.response, origin.census.response, 1e-9, 0
        ):
            raise DataError(
                "The data is not what the model was fitted to: its responses differ. Pass the training rows."
            )
    found.tiles.remember()
    return found


def _intact(design: Design, origin: Origin, own: Source | None) -> bool:
    """Raises if the fault lies in the training data itself."""
    return bool(reread(design, origin, own, None, "counted"))


def read_new(design: Design, data: Data, rows: Kept, unseen: Unseen, replaced: Mapping[str, PerRow]) -> Reread:
    """Any rows. `replaced` holds new values for the options weights, freq_weights and offset."""
    require_choice("unseen", unseen, ("error", "nan"))
    recipe, given = design.recipe, dict(design.recipe.extras)
    replaced = {option: value for option, value in replaced.items() if value is not None}
    arrays = set(array_options(recipe))
    if OFFSET in arrays and OFFSET not in replaced:
        raise OptionError("The fit was given an array as its offset, so it needs offset= for these rows too.")
    if OFFSET in replaced and OFFSET not in given:
        raise OptionError("The fit had no offset= to replace. An offset() in the formula is read from the data.")
    gone = arrays | replaced.keys()
    recipe = replace(
        recipe,
        offsets=recipe.offsets[:-1] if OFFSET in gone else recipe.offsets,
        weights=None if WEIGHTS in gone else recipe.weights,
        frequencies=None if FREQUENCIES in gone else recipe.frequencies,
    )
    tiles, source, others = _read(replace(design, recipe=recipe), Source(data), rows, unseen, replaced)
    recipe = replace(
        recipe,
        offsets=recipe.offsets + ((others[OFFSET],) if OFFSET in others else ()),
        weights=others.get(WEIGHTS, recipe.weights),
        frequencies=others.get(FREQUENCIES, recipe.frequencies),
    )
    design = replace(tiles.design, recipe=recipe)
    return Reread(Tiles(design, tiles.table, rows, unseen=unseen).plan(), source, {})


def _read(design: Design, source: Source, rows: Kept, unseen: Unseen, others: Mapping[str, PerRow]) -> Reread:
    recipe, names = design.recipe, source.names(chain(design.kinds, mentioned(None, *others.values())))
    needed = recipe.for_prediction if rows == "complete predictors" else recipe.for_fitting
    wanted: dict[str, Any] = {name: design.kinds[name] for expression in needed for name in expression.columns()}
    if absent := wanted.keys() - names - source.arrays.keys():
        name = next(name for name in wanted if name in absent)
        hint = suggestion(name, names, "columns")
        if isinstance(names, FileNames) and len(absent) == len(wanted):
            hint += " If a title was taken for the header, give the lines above the header, as in skip=2 (--skip 2)."
        raise DataError(f"The data has no column '{name}', which the model needs. {hint}")
    if isinstance(source.data, File):
        for expression, variable in zip(
            (recipe.response, *recipe.variables), (design.response, *design.variables), strict=True
        ):
            name = (expression and expression.column) or ""
            if variable and wanted.get(name) == "text" and _are_values(variable.levels):
                wanted[name] = "respelt"
    texts, arrays = split_extras(others)
    source.arrays |= arrays
    expressions = {option: extra_expression(text, [*names, *arrays]) for option, text in texts}
    for option, expression in expressions.items():
        numeric = option in (WEIGHTS, FREQUENCIES, OFFSET)
        for name in expression.columns():
            wanted.setdefault(name, None if numeric or expression.column is None else "labels")
    try:
        table: Table = source.read(wanted)
    except DataError:  # a new group may have a name, though the known ones have numbers
        grouped = {name for place, _ in recipe.groupings for name in recipe.variables[place].columns()}
        named = [name for name in grouped if wanted[name] == "number" and recipe.wanted[name] == "labels"]
        if not (named and source.repeatable):
            raise
        table = source.read(wanted | dict.fromkeys(named, "labels"))
    if expressions:
        design = replace(design, learnt=learn_more(design.learnt, table, expressions))
    return Reread(ready(Tiles(design, table, rows, unseen=unseen).plan()), source, expressions)


def _are_values(levels: tuple[str, ...]) -> bool:
    """Whether these are the levels of a categorical of numbers, booleans or timestamps."""
    for kind in ("boolean", "number", "timestamp"):
        with suppress(ValueError):
            if all(spell(kind, np.array([parse(kind, level)])) == [level] for level in levels):
                return True
    return False
