"""Nonlinear least squares."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from regressa.arrays import Floats
from regressa.data.source import Data, Source
from regressa.data.table import Batch
from regressa.design.learning import learn_more
from regressa.design.recipe import FREQUENCIES, WEIGHTS, PerRow, curve_recipe, parameters_of, split_extras
from regressa.design.tiles import Tile, Tiles
from regressa.errors import ConvergenceError, DataError, FormulaError, OptionError, listing, suggestion
from regressa.formula.curves import Curve
from regressa.formula.mentions import mentioned
from regressa.linalg.gram import triangle_of
from regressa.models.each_group import groupable
from regressa.models.least_squares_fit import LeastSquares, null_sums
from regressa.models.nls_fit import NlsFit, inputs_of, points_of, squares_of
from regressa.models.response import require_one_number
from regressa.models.training import Training, require_count, require_order, require_response, trained
from regressa.resources import current, require_memory_for
from regressa.solvers.curve_search import Outcome, follow, self_start, solve, spread_rows
from regressa.solvers.curve_squares import Points, Squares
from regressa.solvers.marquardt import Bounds, Size
from regressa.threads import computing

_SAMPLE = 3000


@groupable
@computing
def nls(
    formula: str,
    data: Data,
    *,
    start: Mapping[str, float] | None = None,
    lower: Mapping[str, float] | None = None,
    upper: Mapping[str, float] | None = None,
    search: bool = True,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    seed: int = 0,
) -> NlsFit:
    """Fit a curve that is not linear in its parameters, by least squares.

    Args:
        formula: Arithmetic in parameters and columns, such as "y ~ a * exp(-b * x)" or "y ~ SSmicmen(x, Vm, K)".
        data: A frame, a dict of columns, a path or a File.
        start: The parameters' names and first values. Those of a self-starting curve may be left out.
        lower: The least values of some parameters, by name.
        upper: The greatest values of some parameters, by name. Equal bounds hold a parameter fixed.
        search: Try other starts, if the given one fails or leaves a pattern in the residuals.
        weights: R's prior weights, inversely proportional to each row's variance: a column or an expression.
        freq_weights: How many rows each row stands for: a column or an expression.
        seed: Sets the other starts.
    """
    require_count("seed", seed, 0)
    if search not in (True, False):
        raise OptionError(f"search must be True or False, not {search!r}.")
    curve, (tiles, origin, source) = _prepare(formula, data, require_named("start", start), weights, freq_weights)
    names, census = curve.parameters, origin.census
    bounds = Bounds(_values("lower", lower, names, -np.inf), _values("upper", upper, names, np.inf))
    if not (possible := (bounds.lower <= bounds.upper) & (bounds.lower < np.inf) & (bounds.upper > -np.inf)).all():
        raise OptionError(f"The bounds leave no value for {listing(compress(names, ~possible))}. Widen them.")
    if not (count := np.count_nonzero(free := bounds.lower < bounds.upper)):
        raise OptionError("The bounds hold every parameter fixed, so there is nothing to fit. Free at least one.")
    if count > census.counted:
        raise DataError(
            f"The curve has {count:,} parameters ({listing(compress(names, free))}), but only {census.counted:,} "
            "usable rows. Use a simpler curve."
        )
    squares = squares_of(curve, tiles, Size(census.observations, census.response[2]))
    share = max(_SAMPLE, 30 * len(names)) / census.counted
    sample = _sample(curve, tiles, share)
    first = bounds.clip(_values("start", start, names, np.nan))
    if np.isnan(first).any():
        first = self_start(curve, sample, first, bounds)
    found = solve(squares if share >= 1 else Squares.of(curve, sample), sample, first, bounds, seed if search else None)
    if share < 1:
        found = _on_all_rows(squares, found, first, bounds)
    if found is None:
        _refuse_start(curve, tiles, first)
    if not found.sound:
        _refuse(squares, found, first, bounds)
    end, root = found.descent.end, np.zeros((len(names), count))
    root[free] = np.linalg.inv(end.root if free.all() else triangle_of(end.root[:, free]))
    estimates = LeastSquares(names, end.theta, root, end.squares, *null_sums(tiles, sample.y[0]))
    return NlsFit(tiles.design, origin, estimates, bounds, found.descent.iterations, found.searched, _source=source)


def _prepare(
    formula: str, data: Data, start: Mapping[str, float], weights: PerRow, freq_weights: PerRow
) -> tuple[Curve, Training]:
    require_order(formula, data)
    extras, arrays = split_extras({WEIGHTS: weights, FREQUENCIES: freq_weights})
    source = Source(data, arrays)
    columns = tuple(source.names(mentioned(formula, weights, freq_weights)))
    recipe = require_response(curve_recipe(formula, columns, extras, parameters_of(formula, columns, tuple(start))))
    training = trained(recipe, source.read(recipe.wanted), source if source.repeatable else None, source.pandas)
    tiles, curve = training.tiles, recipe.curve
    assert curve is not None
    require_one_number("nls", tiles.design)
    if computed := {f"input {each.label}": each for each in curve.inputs if each.column is None}:
        learnt = learn_more(tiles.design.learnt, tiles.table, computed, recipe.frequencies)
        tiles.design = replace(tiles.design, learnt=learnt)
    for each in curve.inputs:
        column = each.evaluate(Batch(tiles.table, 0, 0), tiles.design.learnt)
        if column.kind == "text":
            raise DataError(
                f"{each.label} is a factor, and a curve needs numbers. Compare it with a level, as in "
                f'a + d * ({each.label} == "{column.levels[0] if column.levels else "a"}").'
            )
        if column.kind == "matrix" or len(column.values) > 1:
            raise FormulaError(f"{each.label} has several values for a row, and a curve needs one. Write each out.")
    needed = 8.0 * (curve.size + 3 * len(curve.parameters)) * min(tiles.size, tiles.table.rows) * current().threads
    require_memory_for(f"A curve of {curve.size:,} steps", needed, "Use a shorter formula")
    return curve, training


def require_named(option: str, given: Any) -> dict[str, float]:
    if given is not None and not hasattr(given, "items"):
        raise OptionError(f'{option} gives values by name, as in {{"a": 1, "b": 0.5}} or --{option} a=1,b=0.5.')
    values = {} if given is None else dict(given.items())
    for name, value in values.items():
        number = isinstance(name, str) and isinstance(value, Real) and not isinstance(value, bool) and value == value
        if not number or (option == "start" and abs(value) == np.inf):
            raise OptionError(f"{option} must give a number for each name, but it has {value!r} for {name!r}.")
    return values


def _values(option: str, given: Any, names: tuple[str, ...], default: float) -> Floats:
    values = require_named(option, given)
    for name in (name for name in values if name not in names):
        raise OptionError(f"{option} names '{name}', which is no parameter. {suggestion(name, names, 'parameters')}")
    return np.array([values.get(name, default) for name in names], float)


def _sample(curve: Curve, tiles: Tiles, share: float) -> Points:
    def work(tile: Tile) -> Points:
        points = points_of(curve, tile)
        if share >= 1 or (wanted := int(share * tile.count) + 1) >= tile.count:
            return points
        # The extremes say where the curve has a value, and hold a rare indicator's rows.
        ends = np.array([end for x in points.inputs for end in (x.argmin(), x.argmax())], np.intp)
        return points.take(np.union1d(spread_rows(tile.count, wanted), ends))

    if len(parts := list(tiles.each(work))) == 1:
        return parts[0]
    inputs, y, roots = zip(*parts, strict=True)
    joined = [np.concatenate(each) for each in zip(*inputs, strict=True)]
    return Points(joined, np.concatenate(y), None if roots[0] is None else np.concatenate(roots))


def _on_all_rows(squares: Squares, sampled: Outcome | None, start: Floats, bounds: Bounds) -> Outcome | None:
    """A sample may lack the rows that identify a parameter, or that limit it, so the start gets its turn too."""
    found = []
    for theta, searched in [*([(sampled.descent.end.theta, sampled.searched)] if sampled else []), (start, False)]:
        if outcome := follow(squares, theta, start, bounds, 100):
            found.append(outcome._replace(searched=searched))
            if outcome.sound and (not sampled or sampled.sound or len(found) > 1):
                break
    return min(found, key=lambda each: each.squares * (1 - 4 * each.sound / squares.size.rows), default=None)


def _shown(names: tuple[str, ...], theta: Floats) -> str:
    return listing(f"{name} = {value:.4g}" for name, value in zip(names, theta, strict=True))


def _refuse_start(curve: Curve, tiles: Tiles, start: Floats) -> NoReturn:
    def fault(tile: Tile) -> str:
        inputs = inputs_of(curve, tile)
        if not (wrong := ~np.isfinite(curve.value(start, inputs) + np.zeros(tile.count))).any():
            return ""
        row = int(wrong.argmax())
        values = listing(f"{each.label} = {x[row]:g}" for each, x in zip(curve.inputs, inputs, strict=True))
        return f"has no finite value in row {tile.row_number(row):,}" + f", where {values}" * bool(values)

    where = next(filter(None, list(tiles.each(fault))), "or its derivatives overflow")
    raise DataError(
        f"At {_shown(curve.parameters, start)}, the curve {where}. Give another start, or remove such rows."
    )


def _refuse(squares: Squares, found: Outcome, start: Floats, bounds: Bounds) -> NoReturn:
    names, end = squares.curve.parameters, found.descent.end
    if huge := listing(compress(names, found.lost & (abs(end.theta) > 1e100))):
        raise ConvergenceError(
            f"{huge} would be too large to compute with, as happens where a predictor lies far from zero. Count it "
            "from its first value, as in (year - 2000)."
        )
    if lost := list(compress(names, found.lost)):
        change = "it can change" if len(lost) == 1 else "they can change together"
        raise ConvergenceError(
            f"The data cannot identify {listing(lost, 20)}: {change} without changing the fit, near "
            f"{_shown(tuple(lost), end.theta[found.lost])}. Replace one by a number, use a simpler curve, or add rows "
            "where it matters."
        )
    weak = squares.unidentified(end, start, bounds, 1e-3)
    loose = listing(compress(names, weak if weak.any() else ~squares.curve.linear))
    raise ConvergenceError(
        f"The fit did not converge: the data do not settle {loose}, and it stopped at {_shown(names, end.theta)}. The "
        "best curve may lie at infinity, or where the formula ceases to have a value. Give bounds, another start, or "
        "a simpler curve."
    )
