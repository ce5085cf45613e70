"""What the smoothers share: their rows, and options with a value for each column."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from regressa.arrays import Floats
from regressa.data.source import Data
from regressa.design.recipe import PerRow
from regressa.errors import DataError, FormulaError, OptionError, listing
from regressa.models.features import prepare_features
from regressa.models.training import Training


def prepare_smoother(model: str, formula: str, data: Data, weights: PerRow, freq_weights: PerRow) -> Training:
    training = prepare_features(formula, data, weights, freq_weights)
    design = training.tiles.design
    if design.recipe.offsets:
        raise FormulaError(f"{model} takes no offset(). Subtract it from the response, as in I(y - z) ~ x.")
    if design.response and design.response.levels:
        raise DataError(
            f"{model} needs one column of numbers as its response, and {design.response.label} is not. Write a class "
            'as I(y == "yes"), or use rg.glm or rg.forest.'
        )
    return training


def given_bandwidths(bandwidth: Any, names: Sequence[str], rules: Sequence[str]) -> Floats | None:
    """One for each column, or None for the name of a rule."""
    if isinstance(bandwidth, str) and bandwidth in rules:
        return None
    values = list(np.ravel(np.array(bandwidth, object)))
    numbers = all(isinstance(each, Real) and not isinstance(each, bool) and 0 < float(each) < np.inf for each in values)
    if not numbers or len(values) not in (1, len(names)):
        raise OptionError(
            f"bandwidth must be {' or '.join(map(repr, rules))}, a positive number, or one for each of "
            f"{listing(names)}; not {bandwidth!r}."
        )
    return np.array(values, float) * np.ones(len(names))


def require_resolvable(scaled: Floats) -> None:
    """`scaled` are the rows or their ranges, in bandwidths."""
    if not max(scaled.max(), -scaled.min()) < 1e100:
        raise OptionError("The bandwidth is too small beside the spread of the data. Give a larger one.")
