"""A continuous broken line along one variable."""

from collections.abc import Sequence
from contextlib import suppress
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from regressa import progress
from regressa.arrays import Floats, Integers
from regressa.column import Kind, parse
from regressa.data.output import unique_names
from regressa.data.source import Data
from regressa.design.design import Design
from regressa.design.recipe import PerRow
from regressa.design.tiles import Tile, Tiles
from regressa.errors import DataError, FormulaError, OptionError, listing, suggestion
from regressa.formula.syntax import parse_expression, quote
from regressa.inference.break_intervals import HEIGHTS, profiles
from regressa.linalg.gram import Triangle, triangle_of
from regressa.linalg.rank import dependence
from regressa.models.each_group import groupable
from regressa.models.features import prepare_linear
from regressa.models.least_squares_fit import LeastSquares, null_sums
from regressa.models.piecewise_fit import Line, PiecewiseFit, along_of, kind_of
from regressa.models.training import require_count
from regressa.resources import current, require_memory_for
from regressa.solvers.break_count import Choice
from regressa.solvers.breaks import Search
from regressa.solvers.hinges import Hinges
from regressa.sweep import add_up
from regressa.threads import computing

MOST_BREAKS = 20
MOST_GIVEN = 1000
_PATIENCE = 3  # numbers of breaks that are tried beyond the best so far
_ALIASED = 1e-10
_BLOCK = 2048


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
    width = design.size + 2 * (len(places) if breaks is not None else max_breaks if n_breaks is None else n_breaks)
    needed = 8.0 * (3 * width + 8) * (min(tiles.size * current().threads, census.counted) + 3 * width)
    needed += 8.0 * (5 * design.size + 18) * census.counted * (breaks is None)
    remedy = "Find the breaks on a sample and give their places as breaks"
    require_memory_for(f"A broken line on {census.counted:,} rows of {design.size:,} columns", needed, remedy)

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


def _rows(tile: Tile, line: Line, centre: float) -> Floats:
    """The columns and then the response, as rows, each times the root of the weights."""
    rows = np.vstack([line.columns(tile), tile.y - centre if tile.offset is None else tile.y - tile.offset - centre])
    return rows if tile.weights is None else rows * np.sqrt(tile.weights)


class _Solved(NamedTuple):
    kept: Integers
    upper: Floats  # over the kept columns and the response


def _triangle(rows: Floats) -> Triangle:
    """In blocks that stay in the cache."""
    size = max(_BLOCK, 4 * len(rows))
    blocks = [triangle_of(rows[:, start : start + size].T) for start in range(0, rows.shape[1], size)]
    return Triangle(triangle_of(np.vstack([np.zeros((len(rows), len(rows))), *blocks])))


def _solved(triangle: Triangle) -> _Solved:
    """Of dependent columns the later is dropped, as in R."""
    upper = triangle.upper
    norms = np.linalg.norm(upper, axis=0)
    dropped = dependence(upper[:, :-1], lambda column, _: _ALIASED * norms[column]).dropped
    kept = np.delete(np.arange(len(upper) - 1), dropped)
    return _Solved(kept, triangle_of(upper[:, [*kept, -1]]))


def _searched(tiles: Tiles, line: Line, centre: float, rows: float, count: int | None, most: int, seed: int) -> Line:
    design, label = tiles.design, tiles.design.layout.names[line.column]

    def gather(tile: Tile) -> tuple[Floats, Floats, Floats, Floats, Triangle]:
        own = _rows(tile, line, centre)
        copies = np.ones(tile.count) if tile.frequency is None else tile.frequency
        return along_of(design, line.column, tile), tile.weigh(np.ones(tile.count)), copies, own, _triangle(own)

    *parts, triangles = zip(*tiles.each(gather), strict=True)
    x, weights, copies, columns = (np.concatenate(each, axis=-1) for each in parts)
    del parts
    kept, upper = _solved(add_up(triangles))
    _require_slope(label, line, kept)
    squares, whole = upper[-1, -1] ** 2, upper[:, -1] @ upper[:, -1] + centre**2 * weights.sum()
    upper[-1, -1], mixture = 1.0, np.zeros((len(upper), len(columns)))
    mixture[:, [*kept, -1]] = np.linalg.inv(upper).T
    order, unit = x.argsort(), design.column_scale[line.column]  # a power of two, so that places come back exactly
    x, weights, columns = x.take(order) * unit, weights.take(order), (mixture @ columns).take(order, axis=1)
    columns *= np.sqrt(weights)
    hinges = Hinges(x, weights, columns, design.recipe.intercept)
    distinct = len(hinges.values)
    possible = int(min((distinct - 2) // 2, (rows - len(kept) - (count is None)) // 2))
    if count is not None and count > possible:
        raise DataError(
            f"{count} breaks need {2 * count + 2} distinct values of {label} and {len(kept) + 2 * count} rows, but "
            f"there are {distinct:,} and {rows:,.0f}. Ask for fewer, or give their places as breaks."
        )
    floor = 1e-12 * squares + 1e-28 * whole + 1e-300  # what is left below this is rounding
    # With few rows, a line through nearly all of them would always have the least BIC.
    most = count or min(most, possible, max(int(rows - len(kept)) // 5, 1))
    choice = None if count else Choice(x, weights, copies.take(order), columns, squares, floor)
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
    variance = max(squares - best.gain, floor) / max(rows - len(kept) - 2 * count, 1)
    below = hinges.values[best.gaps] / unit
    return line._replace(places=best.places / unit, below=below, profiles=profiles(hinges, best, variance) / unit)


def _require_slope(label: str, line: Line, kept: Integers) -> None:
    if line.column not in kept or line.ends[0] == line.ends[1]:
        raise DataError(
            f"{label} is constant, or the terms before it determine it, so it has no slope. Leave those terms out, or "
            "bend the line along another."
        )


def _fitted(tiles: Tiles, line: Line, centre: float, level: float) -> tuple[LeastSquares, Floats]:
    """The estimates, and the working coefficients of the columns and hinges."""
    design, count, label = tiles.design, len(line.places), tiles.design.layout.names[line.column]
    size, unit = design.size + count, design.column_scale[line.column]
    kept, upper = _solved(tiles.sum(lambda tile: _triangle(_rows(tile, line, centre))))
    _require_slope(label, line, kept)
    if flat := [f"{place:.7g}" for k, place in enumerate(line.places) if design.size + k not in kept]:
        raise DataError(
            f"The data cannot tell a change of slope in {label} at {listing(flat)} from the other breaks and terms. "
            "Use fewer breaks or terms."
        )
    linear = int(np.count_nonzero(kept < size))
    working, root = np.zeros(size), np.zeros((size + len(line.below), len(kept)))
    working[kept[:linear]] = np.linalg.solve(upper[:linear, :linear], upper[:linear, -1])
    working[0] += centre
    root[kept] = np.linalg.inv(upper[:-1, :-1])
    natural = np.r_[design.to_natural(working[: design.size]), working[design.size :] * unit]
    values = np.r_[np.where(root[:size].any(axis=1), natural, np.nan), line.places[: len(line.below)]]
    own = [f"{kind}{k + 1}.{label}" for kind, number in (("U", count), ("psi", len(line.below))) for k in range(number)]
    names, left = tuple(unique_names([*design.layout.names, *own])), upper[linear:, -1]
    return LeastSquares(names, values, root, float(left @ left), *null_sums(tiles, level)), working
