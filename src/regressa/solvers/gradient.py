"""A GLM's optimum by gradient descent, accepted only where the information matrix confirms it."""

from math import inf, log, sqrt
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.design.tiles import Tile
from regressa.errors import ConvergenceError, OptionError
from regressa.solvers.boundary import is_near_edge
from regressa.solvers.glm import Optimum, estimates_from, maximise
from regressa.solvers.gradient_steps import FullBatch, MiniBatches, Scaling, Stepper
from regressa.solvers.likelihood import Likelihood
from regressa.solvers.newton import EPSILON, Point, Solution, examine, newton
from regressa.solvers.search import Problem, may_have_minima, search, set_up, valid_start, within_rank

_TOLERANCE = 1e-7  # the root-mean-square distance left to the optimum's fitted values, in typical residuals
_ANY_ROW = 1e4  # times that, for any one row: where the data separate, a few rows never stop moving
_FRUITLESS = 15  # looks at the information that find the optimum no nearer
_SUSPECT = 1e4  # a row's standard error, as a multiple of the mean's
_RISES = 30  # of the cost, after which a given rate counts as diverging


class Descent(NamedTuple):
    """The user's choices. None leaves one to the solver."""

    solver: str
    learning_rate: float | None
    batch_size: int | None
    max_iterations: int | None
    seed: int


class History(NamedTuple):
    solver: str
    learning_rate: float | None
    costs: Floats  # half the mean deviance, at the start and after each iteration

    @property
    def unit(self) -> str:
        return "epoch" if self.solver == "sgd" else "iteration"

    @property
    def description(self) -> str:
        count, name = len(self.costs) - 1, "stochastic " * (self.solver == "sgd") + "gradient descent"
        rate = f" at learning rate {self.learning_rate:g}" if self.learning_rate else ""
        return f"{name}, {count:,} {self.unit}{'s' * (count != 1)}{rate}"


def descend(likelihood: Likelihood, descent: Descent, start: Floats | None) -> tuple[Optimum, History]:
    tiles, rate = likelihood.tiles, descent.learning_rate
    if tiles.design.recipe.absorbed:
        raise OptionError(f'solver="{descent.solver}" does not go with absorbed factors. Write them as + factor(g).')
    problem = set_up(likelihood, np.arange(tiles.design.size))
    stepper: Stepper = FullBatch(likelihood, rate)
    if descent.solver == "sgd":
        stepper = MiniBatches(likelihood, rate, descent.batch_size, descent.seed)
    found, deviances = _iterate(problem, stepper, descent, *_first_point(problem, start))
    if is_near_edge(problem, found.coefficients) or _is_separated(problem, found):
        raise _no_optimum(descent)
    if start is None and may_have_minima(likelihood):
        rival = search(problem, None, patient=False)
        if rival.point.deviance < found.point.deviance * (1 - 1e-6) - 1e-12 * deviances[0]:
            raise ConvergenceError(
                f"Gradient descent stopped in a local minimum: with the {likelihood.link.name} link, this deviance "
                'has a lower one. Use solver="newton", which tries several starts, or give start.'
            )
    deviance, point = max(found.point.deviance, 0.0), found.point
    estimates, costs = estimates_from(problem.rank, found), np.maximum(deviances, 0) / (2 * problem.whole.weight)
    optimum = Optimum(estimates, deviance, point.pearson, len(costs) - 1, problem, point.information)
    return optimum, History(descent.solver, rate, costs)


def _first_point(problem: Problem, start: Floats | None) -> tuple[Floats, Point]:
    likelihood = problem.likelihood
    if start is not None:
        start = within_rank(problem.rank, start)
        if (point := likelihood.evaluate(start, None)).deviance < inf:
            return start, point
    start = valid_start(problem)
    return start, likelihood.evaluate(start, None)


def _standardising(problem: Problem) -> Scaling:
    """As if each column had mean zero and variance one, and the cost unit curvature at the mean response."""
    tiles, columns, weight = problem.likelihood.tiles, problem.rank.columns, problem.whole.weight

    def moments(tile: Tile) -> tuple[Floats, Floats]:
        sums, gram = tile.x.products(tile.weigh(np.ones(tile.count)), tile.weights)
        return sums, gram.diagonal().copy()

    means, squares = (each / weight for each in tiles.sum(moments))
    means[:1] = 0
    means *= tiles.design.recipe.intercept
    factors = np.zeros(len(means))
    factors[columns] = 1 / (np.maximum(squares - means**2, EPSILON * squares)[columns] * problem.space.weight)

    def scaling(score: Floats) -> Floats:
        step = factors * (score - means * score[:1])
        step[:1] -= means.dot(step)
        return step

    return scaling


def _iterate(
    problem: Problem, stepper: Stepper, descent: Descent, coefficients: Floats, point: Point
) -> tuple[Solution, list[float]]:
    likelihood, space, rate = problem.likelihood, problem.space, descent.learning_rate
    limit = descent.max_iterations or (100_000 if rate and descent.solver == "gd" else 2_000)
    scaling, deviances = _standardising(problem), [point.deviance]
    strictness, marked, mark, nearest, fruitless, rises, stuck = 1.0, 0, inf, inf, 0, 0, False
    window, earlier = max(limit // 100, 100), inf

    def size_of(step: Floats) -> float:
        return sqrt(abs(float(step.dot(point.score))) / space.weight)

    while True:
        iteration, unit = len(deviances) - 1, sqrt(max(point.deviance, 0.0) / space.weight)
        floor = 16 * EPSILON * (float(abs(coefficients).sum()) + space.resolution + sqrt(space.condition) * unit)
        # The smaller the rate, the farther from the optimum its steps are lost in rounding.
        rounding = floor * 10 / min(max(rate or 1.0, 1e-3), 1.0)
        target, gradient = _TOLERANCE * unit + rounding, size_of(scaling(point.score))
        if rate and iteration % window == 0 and iteration < limit and gradient > target > 0:
            # Fixed steps tend only to slow down, so a hopeless descent need not run to its end.
            if iteration == window and likelihood.has_limit and maximise(likelihood).estimates.limit:
                raise _no_optimum(descent)
            if earlier > gradient and window * log(gradient / target) > 3 * limit * log(earlier / gradient):
                raise _out_of_iterations(descent, limit)
            earlier = gradient
        if gradient < mark / 10:
            marked, mark = iteration, gradient
        slow = not rate and iteration - marked >= stepper.patience
        if gradient <= strictness * target or slow or stuck or iteration == limit:
            examined, inverse = examine(likelihood, coefficients, space)
            if inverse is None:
                raise _no_optimum(descent)
            rest = inverse.solve(examined.score)
            distance, farthest = size_of(rest), _largest_change(likelihood, rest)
            if distance <= target and farthest <= _ANY_ROW * target:
                found = Solution(coefficients, examined, inverse, rest, iteration)
                if distance > _TOLERANCE * unit:  # a fit so nearly exact that its residuals need the last digits
                    found = newton(likelihood, coefficients, space, patient=False)
                if found.inverse is None:
                    raise _no_optimum(descent)
                return found, deviances
            if iteration == limit:
                raise _out_of_iterations(descent, limit)
            nearest, fruitless = (farthest, 0) if farthest < nearest / 2 else (nearest, fruitless + 1)
            if fruitless == _FRUITLESS:
                raise _no_optimum(descent)
            if not rate:  # the columns are correlated at these working weights, so go on with uncorrelated ones
                scaling, gradient = inverse.solve, distance
                stepper.restart()
            marked, mark = iteration, gradient
            strictness = gradient / max(target / 0.3, distance, EPSILON * gradient) if gradient else 0.0
        slack = 1e-13 * abs(point.deviance) + space.weight * floor * (unit + floor)
        slack += 0.0 if likelihood.linear else 4 * EPSILON * space.weight * space.resolution**2
        move = stepper.step(coefficients, point, scaling, slack)
        if move is None and stuck:
            raise _no_optimum(descent)
        stuck = move is None
        if move:
            rises += move[1].deviance > point.deviance + slack
            coefficients, point = move
            deviances.append(point.deviance)
            if rate and (rises == _RISES or not point.deviance <= 1e6 * (deviances[0] + slack)):
                raise _diverged(rate, deviances, problem.whole.weight)


def _is_separated(problem: Problem, found: Solution) -> bool:
    """Far enough towards a limit, rounding hides the gradient. The sign of that is a row of enormous variance."""
    if not problem.likelihood.has_limit or found.inverse is None:
        return False
    random, inverse = np.random.default_rng(0), found.inverse
    draw = inverse.root.dot(random.uniform(1, 2, inverse.root.shape[1])) + np.sqrt(inverse.extra)
    if _largest_change(problem.likelihood, draw) * sqrt(problem.space.weight) < _SUSPECT:
        return False
    return maximise(problem.likelihood).estimates.limit is not None


def _largest_change(likelihood: Likelihood, step: Floats) -> float:
    return max(likelihood.tiles.each(lambda tile: float(abs(tile.x.times(step)).max(initial=0.0))))


def _diverged(rate: float, deviances: list[float], weight: float) -> ConvergenceError:
    lowest, last = min(deviances) / (2 * weight), deviances[-1] / (2 * weight)
    fate = f"the cost keeps rising or swinging, and is {last:.4g} against {lowest:.4g} at its lowest"
    return ConvergenceError(
        f"learning_rate={rate:g} diverges: at iteration {len(deviances) - 1:,} "
        f"{fate if last < inf else 'the cost is infinite, or some means are out of their range'}. "
        "Use a smaller learning rate, or leave it out to have the steps chosen."
    )


def _out_of_iterations(descent: Descent, limit: int) -> ConvergenceError:
    remedy = "Raise max_iterations"
    if descent.learning_rate:
        remedy += ", try a larger learning rate, or leave it out, which also copes with correlated columns"
    return ConvergenceError(
        f"Gradient descent does not reach the optimum within {limit:,} iterations. {remedy}. "
        'If the data separate, use solver="newton".'
    )


def _no_optimum(descent: Descent) -> ConvergenceError:
    return ConvergenceError(
        f'Gradient descent ("{descent.solver}") did not converge. The likely cause is that the data separate, that '
        "the optimum has means at the end of their range, or that there are extreme outliers. "
        'Use solver="newton", which gives those fits too.'
    )
