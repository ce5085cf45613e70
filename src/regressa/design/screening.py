"""Which rows of a run are kept, and the refusal of values that no model can use."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from regressa.arrays import Array, Mask
from regressa.data.table import Batch
from regressa.errors import DataError, listing
from regressa.formula.arguments import State
from regressa.formula.expressions import Expression
from regressa.formula.factors import as_text

if TYPE_CHECKING:
    from regressa.design.tiles import Tile, Tiles

UNSEEN = -2  # the code of a level that the design does not have


def screen(tile: "Tile", tiles: "Tiles") -> Mask | None:
    """None if every row is kept. A fault counts only in a row that is not left out for a missing value anyway."""
    if not tiles.screened:
        return None
    recipe, batch = tiles.design.recipe, tile.batch
    predicting = tiles.rows == "complete predictors"
    dropped = np.zeros(len(batch), bool)
    faults: list[tuple[Expression, Mask]] = []
    needed = () if predicting else (recipe.response, recipe.weights, recipe.frequencies)
    for expression in recipe.for_prediction if predicting else recipe.for_fitting:
        factor = expression.label in tiles.factors
        if not factor and expression.column is not None and batch.table.columns[expression.column].finite:
            continue
        values = tile.value(expression)
        if values.min(initial=0) >= 0 if factor else np.vdot(values, values) < np.inf:
            continue
        missing = values == -1 if factor else _any_column(np.isnan(values))
        if expression.column is None:
            missing &= _inputs_missing(expression, batch, tiles.design.learnt)
        faulty = values < 0 if factor else _any_column(~np.isfinite(values))
        if any(expression is recipe.variables[place] for place, _ in recipe.groupings):
            faulty &= values != UNSEEN
        if recipe.keeps_missing and not any(expression is each for each in needed):
            faulty &= ~missing
        else:
            dropped |= missing
        faults.append((expression, faulty))
    weightless = np.zeros(len(batch), bool)
    if not predicting and recipe.frequencies:
        counts = tile.value(recipe.frequencies)
        wrong = ((counts < 0) | (counts != np.floor(counts))) & np.isfinite(counts)
        _refuse(wrong & ~dropped, counts, batch, f"freq_weights ({recipe.frequencies.label})", _FREQUENCIES)
        dropped |= counts == 0
    for expression, faulty in faults:
        if (faulty := faulty & ~dropped).any():
            _explain(expression, faulty, tile, tiles)
            dropped |= faulty
    if not predicting and recipe.weights:
        weights = tile.value(recipe.weights)
        _refuse((weights < 0) & ~dropped, weights, batch, f"weights ({recipe.weights.label})", "be zero or more")
        weightless |= weights == 0
    if not predicting and recipe.response and (counts := tile.value(recipe.response)).ndim == 2:
        least = counts.min(axis=0)
        _refuse((least < 0) & ~dropped, least, batch, recipe.response.label, "hold counts of zero or more")
        weightless |= counts.sum(axis=0) == 0
    if tiles.rows == "counted":
        dropped |= weightless
    return ~dropped if dropped.any() else None


_FREQUENCIES = "be whole numbers, zero or more (for fractions use weights)"


def usable_values(values: Array, factor: bool, keeps_missing: bool) -> Mask:
    """The rows for which a model can predict from a variable's values."""
    return (
        values >= -keeps_missing
        if factor
        else ~_any_column(np.isinf(values) if keeps_missing else ~np.isfinite(values))
    )


def _any_column(mask: Mask) -> Mask:
    return mask if mask.ndim == 1 else np.asarray(mask.any(axis=0))


def _inputs_missing(expression: Expression, batch: Batch, learnt: Mapping[str, State]) -> Mask:
    """An NA that ifelse chooses counts as an input."""
    missing = np.zeros(len(batch), bool)
    for part in expression.walk():
        for branch, outcome in (("yes", True), ("no", False)):
            if branch in part.options and part.options[branch].label.strip("()").split("_")[0] == "NA":
                missing |= (part.arguments[0].evaluate(batch, learnt).values != 0) == outcome
    for name in expression.columns():
        missing |= batch[name].missing()
    return missing


def _refuse(wrong: Mask, values: Array, batch: Batch, subject: str, rule: str) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        raise DataError(f"{subject} must {rule}, but row {batch.row_number(row):,} has {values[row]:g}.")


def _explain(expression: Expression, faulty: Mask, tile: "Tile", tiles: "Tiles") -> None:
    """Raise, unless the faults are unseen levels that are to be passed over."""
    batch, values, label = tile.batch, tile.value(expression), expression.label
    variable = tiles.factors.get(label)
    if variable and tiles.unseen == "nan":
        faulty = faulty & (values != UNSEEN)
        if not faulty.any():
            return
    row = int(faulty.argmax())
    where = f"row {batch.row_number(row):,}"
    if variable and values[row] == UNSEEN:
        text = as_text(expression.evaluate(batch, tiles.design.learnt))
        remedy = (
            "remove that row"
            if expression is tiles.design.recipe.response
            else 'pass unseen="nan" to predict NaN there'
        )
        raise DataError(
            f"{label} has the level '{text.levels[text.values[row]]}' in {where}, which the training data did not "
            f"have (its levels: {listing(variable.levels)}). Correct it, or {remedy}."
        )
    if expression.column is not None:
        raise DataError(f"{label} is infinite in {where}. Remove that row, or make the value missing.")
    inputs = []
    for name in expression.columns():
        column = as_text(batch.table.columns[name].read(batch.start + row, batch.start + row + 1))
        inputs.append(f"{name} = {'NA' if column.values[0] < 0 else column.levels[column.values[0]]}")
    fault = "is infinite" if np.isinf(values[..., row]).any() else "has no value"
    raise DataError(f"{label} {fault} in {where}, where {listing(inputs)}. Remove such rows or change the term.")
