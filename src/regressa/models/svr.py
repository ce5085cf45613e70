"""Support vector regression, with the conventions of R's e1071."""

import numpy as np

from regressa.data.source import Data
from regressa.design.recipe import PerRow
from regressa.design.tiles import Tiles
from regressa.errors import ConvergenceError, DataError, OptionError
from regressa.kernels.interior import EDGE, Line
from regressa.kernels.linear_support import solve_linear
from regressa.kernels.smo import memory_for, solve_smo
from regressa.kernels.support import Problem, SupportKernel, intercept
from regressa.models.features import Features, prepare_numeric, require_between, standardised
from regressa.models.svr_fit import KernelSvrFit, LinearSvrFit, Support, SvrFit, Tube
from regressa.models.training import require_choice, require_count
from regressa.resources import require_memory_for
from regressa.threads import computing

MOST_KERNEL_ROWS = 1_000_000
_LOOSEST = 1e-7  # of the linear solver's gap
_SMALLER = "Use rg.rbf or rg.lm, which read the rows a part at a time, or fit a sample"


@computing
def svr(
    formula: str,
    data: Data,
    *,
    kernel: str = "rbf",
    cost: float = 1.0,
    epsilon: float = 0.1,
    gamma: float | None = None,
    degree: int = 3,
    coef0: float = 0.0,
    tolerance: float = 0.001,
    weights: PerRow = None,
    freq_weights: PerRow = None,
) -> SvrFit:
    """Fit epsilon-insensitive support vector regression. The predictors and the response are standardised inside.

    Args:
        formula: An R formula, such as "price ~ .".
        data: A frame, a dict of columns, a path or a File.
        kernel: One of rbf (or radial), linear and polynomial (or poly).
        cost: The price of a unit of error beyond the tube. A larger one follows the rows more closely.
        epsilon: Half the width of the tube in which errors are free, in standard deviations of the response.
        gamma: The factor on squared distances (rbf) or inner products (polynomial); by default 1 / columns.
        degree: The degree of the polynomial.
        coef0: The constant in the polynomial kernel. At zero it has terms of the full degree only.
        tolerance: The widest gap that a kernel's solver may leave in the optimality conditions.
        weights: R's prior weights: a column or an expression. Each multiplies its row's cost.
        freq_weights: How many rows each row stands for: a column or an expression.
    """
    require_choice("kernel", kernel, ("rbf", "linear", "polynomial", "radial", "poly"))
    name = {"radial": "rbf", "poly": "polynomial"}.get(kernel, kernel)
    cost, epsilon = require_between("cost", cost, 1e-12, 1e12), require_between("epsilon", epsilon, 0, 1e12)
    gamma = None if gamma is None else require_between("gamma", gamma, 1e-12, 1e12)
    coef0, tolerance = require_between("coef0", coef0, -1e12, 1e12), require_between("tolerance", tolerance, 1e-12, 1)
    require_count("degree", degree, 1, 20)
    tiles, origin, source = prepare_numeric("svr", formula, data, weights, freq_weights)
    features = _features(tiles)
    _require_room(name, origin.census.counted, len(features.names))
    gathered = features.gathered(tiles, origin.census.counted, _SMALLER, "F" if name == "linear" else "C")
    rows, centre, spread = standardised(gathered)
    problem, line = Problem(rows.x, rows.y, cost * rows.weights, epsilon), None
    if not 1e-100 < problem.cost.max() < 1e100:
        raise DataError("The cost times the weights is beyond the arithmetic. Scale the weights to average about one.")
    if name == "linear":
        line = _line(problem)
        dual, level, gap = line.dual, line.intercept, line.gap
    else:
        gamma = gamma or 1 / len(features.names)
        shape = SupportKernel(gamma) if name == "rbf" else SupportKernel(gamma, coef0, int(degree))
        if not shape.bounds(rows.x).max() < 1e100:
            raise OptionError("The polynomial kernel overflows on these rows. Use a smaller gamma, coef0 or degree.")
        dual, level, gap = solve_smo(problem, shape, tolerance)
    counts = (int(rows.counts @ each) for each in (dual != 0, abs(dual) >= problem.cost))
    tube = Tube(centre, spread, level, float(gap), *counts)
    common = tiles.design, origin, name, cost, epsilon, features, tube
    if line:
        kept = np.flatnonzero(abs(abs(line.residual) - epsilon) <= 2 * EDGE)
        return LinearSvrFit(*common, Support(rows.places[kept], dual[kept]), line.slopes, _source=source)
    kept = np.flatnonzero(dual)
    return KernelSvrFit(*common, Support(rows.places[kept], dual[kept]), shape, rows.x[kept], _source=source)


def _features(tiles: Tiles) -> Features:
    """e1071 builds the matrix without an intercept, and scales all columns but the factors' main effects."""
    design = tiles.design
    factors = [len(term) == 1 and design.variables[term[0]].factor for term in design.recipe.terms]
    return Features.of(tiles, slice(int(design.recipe.intercept)), np.array([*factors, True])[design.layout.term_of])


def _require_room(kernel: str, rows: int, width: int) -> None:
    if kernel != "linear" and rows > MOST_KERNEL_ROWS:
        raise DataError(
            f"The time for the {kernel} kernel grows with the square of the rows, so it takes at most "
            f'{MOST_KERNEL_ROWS:,}, and there are {rows:,}. Use kernel="linear" or rg.rbf, or fit a sample.'
        )
    linear = 8.0 * (rows * (1.2 * width + 20) + 3 * min(rows, 160 * width) * width + 6 * min(rows, width) ** 2)
    needed = linear if kernel == "linear" else memory_for(rows, width)
    require_memory_for(f"svr on {rows:,} rows of {width:,} columns", needed, _SMALLER)


def _line(problem: Problem) -> Line:
    x, y, cost, epsilon, _ = problem
    line = solve_linear(problem) if np.ptp(y) > 2 * epsilon else Line(np.zeros(x.shape[1]), 0.0, 0 * y, 0.0, y)
    if not line.gap < _LOOSEST:
        raise ConvergenceError("Rounding errors keep the fit from its optimum. Use a smaller cost, or smaller weights.")
    if not line.dual.any() or abs(abs(line.residual) - epsilon).min() > EDGE:  # a range of intercepts is then optimal
        shift = intercept(line.residual, line.dual, cost, epsilon)
        return line._replace(intercept=line.intercept + shift, residual=line.residual - shift)
    return line
