"""Whether a response suits a family, and its classes."""

from contextlib import suppress
from numbers import Real

import numpy as np

from regressa.arrays import Array, Floats
from regressa.column import spell
from regressa.design.design import Design
from regressa.design.tiles import Tile, Tiles
from regressa.errors import DataError, OptionError, listing
from regressa.families.base import Family


def check_response(tiles: Tiles, family: Family) -> None:
    response = tiles.design.response
    assert response is not None
    label, levels, shares = response.label, response.levels, family.mean_range == (0, 1)
    if response.factor and not (shares and len(levels) == 2):
        if len(levels) == 1:
            raise DataError(f"The response {label} is '{levels[0]}' in every row, so there is nothing to explain.")
        remedy = 'Use family="binomial".' if len(levels) == 2 else "Use rg.multinomial (--model multinomial)."
        raise DataError(
            f"The response {label} is a factor of {len(levels):,} levels ({listing(levels)}), which the {family.name} "
            f"family cannot fit. {remedy}"
        )
    if levels and not shares:
        raise DataError(
            f'The response {label} has two columns. That means successes and failures, for family="binomial"; '
            "for several responses fit one model each."
        )

    def work(tile: Tile) -> None:
        allowed = family.allows(tile.y)
        if np.count_nonzero(allowed) < tile.count:
            row = int(allowed.argmin())
            raise DataError(
                f"The response {label} is {tile.y[row]:g} in row {tile.row_number(row):,}, but for the {family.name} "
                f"family it must be {family.support}."
            )

    if not levels and family.mean_range != (-np.inf, np.inf):
        tiles.sum(work)


def require_threshold(scale: str, threshold: float, chances: bool) -> None:
    if scale == "class" and not chances:
        raise OptionError('scale="class" needs a binomial fit, or trees on two classes; this one predicts a number.')
    if not (isinstance(threshold, Real) and 0 <= threshold <= 1) or (threshold != 0.5 and scale != "class"):
        raise OptionError(f'threshold is a probability, and goes with scale="class"; it is {threshold!r}.')


def classified(design: Design, chances: Floats, threshold: float) -> Array:
    return class_labels(design, np.where(np.isnan(chances), np.nan, chances > threshold))


def class_labels(design: Design, codes: Floats) -> Array:
    """A factor's levels, None where the code is NaN; for any other response the codes 0 and 1 themselves.

    Levels that were made from numbers are numbers again, so that they compare equal to the data's.
    """
    if not (design.response and design.response.factor and design.recipe.response):
        return codes
    levels, places = design.response.levels, np.nan_to_num(codes, nan=-1).astype(np.intp)
    if all(design.kinds[name] == "number" for name in design.recipe.response.columns()):
        with suppress(ValueError):
            numbers = np.array(levels, float)
            if tuple(spell("number", numbers)) == levels:
                return np.append(numbers, np.nan)[places]
    return np.array([*levels, None], object)[places]


def loss_name(family: Family) -> str:
    """The same for two families whose deviances are the same function."""
    theta = getattr(family, "theta", None)
    return f"{family.name} {theta}" if theta else family.name.removeprefix("quasi")


def require_one_number(model: str, design: Design) -> None:
    if (response := design.response) and response.levels:
        raise DataError(
            f"{model} predicts one number, but the response {response.label} has the "
            f"{'levels' if response.factor else 'columns'} {listing(response.levels)}. For classes, use rg.glm, "
            "rg.multinomial, rg.forest or rg.mlp."
        )
