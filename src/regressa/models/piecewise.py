"""A continuous broken line along one variable."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from regressa import progress
from regressa.arrays import Array, Floats
from regressa.column import Kind, parse
from regressa.data.output import unique_names
from regressa.data.source import Data
from regressa.design.design import Design
from regressa.design.recipe import PerRow
from regressa.design.tiles import Tile, Tiles
from regressa.errors import DataError, FormulaError, OptionError, listing, suggestion
from regressa.formula.syntax import parse_expression, quote
from regressa.inference.break_intervals import HEIGHTS, profiles
from regressa.models.each_group import groupable
from regressa.models.features import prepare_linear
from regressa.models.least_squares_fit import LeastSquares, null_sums
from regressa.models.piecewise_fit import Line, PiecewiseFit, along_of, kind_of
from regressa.models.training import require_count
from regressa.resources import current, require_memory_for
from regressa.solvers.break_count import Choice
from regressa.solvers.breaks import Search
from regressa.solvers.hinges import Hinges, Levels
from regressa.solvers.within import Within, level_columns
from regressa.threads import computing

MOST_BREAKS = 20
MOST_GIVEN = 1000
_PATIENCE = 3  # numbers of breaks that are tried beyond the best so far
_REMEDY = "Find the breaks on a sample and give their places as breaks"


@groupable
@computing
def piecewise(
    formula: str,
    data: Data,
    *,
    along: str | None = None,
    breaks: Sequence[float] | Sequence[str] | float | str | None = None,
    n_breaks: int | None = None,
    max_breaks: int = 10,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    offset: PerRow = None,
    seed: int = 0,
) -> PiecewiseFit:
    """Fit a continuous broken line along one variable, with the other terms linear.

    Args:
        formula: An R formula, such as "y ~ x + z".
        data: A frame, a dict of columns, a path or a File.
        along: The term along which the line bends. It may be left out if only one is numeric.
        breaks: The places where it bends, if they are known: numbers, or dates along a column of dates.
        n_breaks: The number of breaks to find. Without this or their places, BIC chooses the number.
        max_breaks: The most breaks that BIC may choose.
        weights: R's prior weights, inversely proportional to each row's variance: a column or an expression.
        freq_weights: How many rows each row stands for: a column or an expression.
        offset: A known part of the mean: a column or an expression.
        seed: Sets some of the starts in the search for four breaks or more.
    """
    if breaks is not None and n_breaks is not None:
        raise OptionError("Give the places as breaks, or their number as n_breaks, but not both.")
    require_count("n_breaks", 0 if n_breaks is None else n_breaks, 0, MOST_BREAKS)
    require_count("max_breaks", max_breaks, 1, MOST_BREAKS)
    require_count("seed", seed, 0)
    tiles, origin, own = prepare_linear("piecewise", formula, data, weights, freq_weights, offset)
    design, census, column = tiles.design, origin.census, _column(tiles.design, along)
    places = _places(breaks, kind_of(design, column))
    dense = design.size - len(level_columns(design))
    width = dense + 2 * (len(places) if breaks is not None else max_breaks if n_breaks is None else n_breaks)
    needed = 8.0 * (3 * width + 8) * (min(tiles.size * current().threads, census.counted) + 3 * width)
    needed += 8.0 * (5 * dense + 18) * census.counted * (breaks is None) + 32.0 * design.size**2
    require_memory_for(f"A broken line on {census.counted:,} rows of {design.size:,} columns", needed, _REMEDY)

    lows, highs, firsts = zip(*tiles.each(lambda tile: _extent(design, column, tile)), strict=True)
    level, label = float(np.concatenate(firsts)[0]), design.layout.names[column]
    line = Line(column, (min(lows), max(highs)), places, np.empty(0), np.empty((0, 2, len(HEIGHTS))), np.empty(0))
    if outside := [place for place in places.tolist() if not line.ends[0] < place < line.ends[1]]:
        raise OptionError(
            f"A break must lie inside the range of {label}, {line.ends[0]:.7g} to {line.ends[1]:.7g}, and "
            f"{outside[0]:.7g} does not. Move it; for a number of breaks use n_breaks."
        )
    centre = level * design.recipe.intercept  # taken from the response, to keep the digits of one that is far from zero
    if breaks is None and n_breaks != 0:
        line = _searched(tiles, line, centre, census.observations, n_breaks, max_breaks, seed)
    found, working = _fitted(tiles, line, centre, level)
    return PiecewiseFit(design, origin, found, line, working, _source=own)


def _places(breaks: Any, kind: Kind) -> Floats:
    listed = breaks.split(",") if isinstance(breaks, str) else () if breaks is None else breaks
    given = list(listed) if np.ndim(listed) == 1 else [listed]
    with suppress(ValueError, OverflowError):
        places = np.sort([float(each) if isinstance(each, Real) else parse(kind, str(each)) for each in given])
        if np.isfinite(places).all() and np.diff(places).all() and len(places) <= MOST_GIVEN:
            return places
    raise OptionError(
        f"breaks must be at most {MOST_GIVEN:,} different {kind}s, not {listing(map(repr, given))}. For a number of "
        "breaks use n_breaks."
    )


def _column(design: Design, along: Any) -> int:
    recipe, layout = design.recipe, design.layout
    usable = {
        recipe.term_labels[index]: int(np.flatnonzero(layout.term_of == index)[0])
        for index, term in enumerate(recipe.terms)
        if len(term) == 1 and not design.variables[term[0]].factor and len(design.variables[term[0]].levels) <= 1
    }
    if not usable:
        raise FormulaError("The formula needs a numeric term of its own for the line to bend along, as in y ~ x.")
    if along is None and len(usable) == 1:
        return next(iter(usable.values()))
    if not isinstance(along, str):
        raise OptionError(f"Say along which term the line bends, with along= (--along): one of {listing(usable)}.")
    spellings = [along, quote(along)]
    with suppress(FormulaError):
        spellings.append(parse_expression(along).label)
    for spelling in (each for each in spellings if each in usable):
        return usable[spelling]
    raise OptionError(
        f"along must be a numeric term of the formula, and '{along}' is not. "
        + suggestion(along, usable, "numeric terms")
    )


def _extent(design: Design, column: int, tile: Tile) -> tuple[float, float, Floats]:
    x, y = along_of(design, column, tile), tile.y[:1] if tile.offset is None else tile.y[:1] - tile.offset[:1]
    return float(x.min(initial=np.inf)), float(x.max(initial=-np.inf)), y


def _further(line: Line, centre: float, tile: Tile) -> Floats:
    return np.vstack([line.bends(tile), tile.y - centre if tile.offset is None else tile.y - tile.offset - centre])


def _decomposed(tiles: Tiles, line: Line, centre: float) -> Within:
    within = Within(tiles, partial(_further, line, centre), len(line.places) + len(line.below) + 1)
    if line.column not in within.kept or line.ends[0] == line.ends[1]:
        raise DataError(
            f"{tiles.design.layout.names[line.column]} is constant, or the terms before it determine it, so it has no "
            "slope. Leave those terms out, or bend the line along another."
        )
    return within


def _searched(tiles: Tiles, line: Line, centre: float, rows: float, count: int | None, most: int, seed: int) -> Line:
    design, label = tiles.design, tiles.design.layout.names[line.column]
    within = _decomposed(tiles, line, centre)
    upper, rank = within.upper.copy(), len(within.kept) + len(within.lead)
    squares, whole = upper[-1, -1] ** 2, upper[:, -1] @ upper[:, -1] + within.totals @ within.means[:, -1] ** 2
    upper[-1, -1] = 1.0
    mixture = np.linalg.inv(upper).T

    def gather(tile: Tile) -> tuple[Array, ...]:
        copies = np.ones(tile.count) if tile.frequency is None else tile.frequency
        x, weights = along_of(design, line.column, tile), tile.weigh(np.ones(tile.count))
        return x, weights, copies, within.levels(tile), mixture @ within.rows(tile)

    parts = [np.concatenate(each, axis=-1) for each in zip(*tiles.each(gather), strict=True)]
    order, unit = parts[0].argsort(), design.column_scale[line.column]  # a power of two, so places come back exactly
    x, weights, copies, codes, columns = (each.take(order, axis=-1) for each in parts)
    del parts
    x *= unit
    columns *= np.sqrt(weights)
    levels = Levels(codes, within.totals) if len(within.lead) else None
    if levels:
        needed = 16.0 * len(within.lead) * np.count_nonzero(np.diff(x))
        require_memory_for(f"Searching along {label} beside {len(within.lead):,} levels", needed, _REMEDY)
    hinges = Hinges(x, weights, columns, levels, design.recipe.intercept)
    distinct = len(hinges.values)
    possible = int(min((distinct - 2) // 2, (rows - rank - (count is None)) // 2))
    if count is not None and count > possible:
        raise DataError(
            f"{count} breaks need {2 * count + 2} distinct values of {label} and {rank + 2 * count} rows, but "
            f"there are {distinct:,} and {rows:,.0f}. Ask for fewer, or give their places as breaks."
        )
    floor = (
        1e-12 * squares + 1e-28 * (whole + centre**2 * weights.sum()) + 1e-300
    )  # what is left below this is rounding
    # With few rows, a line through nearly all of them would always have the least BIC.
    most = count or min(most, possible, max(int(rows - rank) // 5, 1))
    choice = None if count else Choice(x, weights, copies, columns, levels, squares, floor)
    found = []
    for each in progress.track(Search(hinges, squares, seed).each(most), most, "breaks") if most > 0 else ():
        found.append(each)
        if choice and len(found) >= choice.offer(each) + _PATIENCE:
            break
    if choice:
        line, count = line._replace(criteria=np.array(choice.criteria) - choice.criteria[choice.count]), choice.count
    if not count:
        return line
    best = found[count - 1]
    variance = max(squares - best.gain, floor) / max(rows - rank - 2 * count, 1)
    below = hinges.below(best) / unit
    return line._replace(places=best.places / unit, below=below, profiles=profiles(hinges, best, variance) / unit)


def _fitted(tiles: Tiles, line: Line, centre: float, level: float) -> tuple[LeastSquares, Floats]:
    """The estimates, and the working coefficients of the columns and hinges."""
    design, count, label = tiles.design, len(line.places), tiles.design.layout.names[line.column]
    size, unit = design.size + count, design.column_scale[line.column]
    within = _decomposed(tiles, line, centre)
    if flat := [f"{place:.7g}" for k, place in enumerate(line.places) if design.size + k not in within.kept]:
        raise DataError(
            f"The data cannot tell a change of slope in {label} at {listing(flat)} from the other breaks and terms. "
            "Use fewer breaks or terms."
        )
    (working, squares), root = within.coefficients(size), within.inverse_root(size + len(line.below))
    working[0] += centre
    natural = np.r_[design.to_natural(working[: design.size]), working[design.size :] * unit]
    values = np.r_[np.where(root[:size].any(axis=1), natural, np.nan), line.places[: len(line.below)]]
    own = [f"{kind}{k + 1}.{label}" for kind, number in (("U", count), ("psi", len(line.below))) for k in range(number)]
    names = tuple(unique_names([*design.layout.names, *own]))
    return LeastSquares(names, values, root, squares, *null_sums(tiles, level)), working
