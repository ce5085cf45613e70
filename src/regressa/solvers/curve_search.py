"""Getting from a start, however poor, to the least squares of a nonlinear curve."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from regressa import progress
from regressa.arrays import Array, Floats, Mask
from regressa.formula.curves import Curve
from regressa.solvers.curve_squares import Points, Squares
from regressa.solvers.marquardt import Bounds, Descent

_GOLDEN = (5**0.5 - 1) / 2
_SCREENED_ROWS = 256
_SCREENED_CELLS = 2**21
_DRAWS = 1500
_FOLLOWED = 12
_ROUNDS = 6
_RELABELLED = 10


class Outcome(NamedTuple):
    descent: Descent
    lost: Mask  # the parameters that are not identified there
    searched: bool = False  # whether it was reached from another start than the given one

    @property
    def sound(self) -> bool:
        return self.descent.converged and not self.lost.any()

    @property
    def squares(self) -> float:
        return self.descent.end.squares


def spread_rows(count: int, wanted: int) -> Array:
    """By steps of the golden ratio: spread evenly, and in time with no cycle in the data."""
    if wanted >= count:
        return np.arange(count)
    return np.unique((np.arange(wanted) * _GOLDEN % 1 * count).astype(np.intp))


def follow(squares: Squares, theta: Floats, start: Floats, bounds: Bounds, limit: int) -> Outcome | None:
    found = squares.descend(theta, bounds, limit)
    return found and Outcome(found, squares.unidentified(found.end, start, bounds))


def self_start(curve: Curve, points: Points, start: Floats, bounds: Bounds) -> Floats:
    """The start with its NaNs filled in."""
    guesses = {place: each for place, each in curve.guesses(points.inputs).items() if np.isnan(start[place])}
    count = max(map(len, guesses.values()), default=1)
    draws = np.tile(np.where(np.isnan(start), 1.0, start), (count, 1))
    for place, each in guesses.items():
        draws[:, place] = np.resize(each, count)
    return _screened(curve, points, bounds.clip(draws), bounds)[0][0]


def solve(squares: Squares, points: Points, start: Floats, bounds: Bounds, seed: int | None) -> Outcome | None:
    """Other starts are tried if the given one fails or leaves a pattern in the residuals, unless there is no seed."""
    curve, found = squares.curve, list[Outcome]()

    def go(theta: Floats, limit: int, searched: bool = False) -> None:
        if outcome := follow(squares, theta, start, bounds, limit):
            found.append(outcome._replace(searched=searched))

    def settled() -> bool:
        best = _best(found, squares, start)
        return bool(best and best.sound and not (seed is not None and _has_pattern(squares, points, best)))

    go(start, 60)
    if settled() or (found and curve.linear.all()):
        return found[0]
    go(squares.projected(start, bounds, 200), 60)
    if found and not any(each.sound or each.descent.stalled for each in found):
        go(min(found, key=lambda each: each.squares).descent.end.theta, 1000)
    random, idle, rounds = np.random.default_rng(seed or 0), 0, 0 if seed is None else _ROUNDS
    effort = min(max(int(np.count_nonzero(~curve.linear)), 1), 10)
    for _ in progress.track(range(rounds), rounds, "other starts"):
        before = _best(found, squares, start)
        if settled() or idle >= (2 if before and before.sound and effort < 3 else 3):
            break
        centre = before.descent.end.theta if before and before.sound else start
        draws = _screened(curve, points, _draws(random, points, start, centre, curve.linear, bounds), bounds)[0]
        for theta in draws[[0, 1, *random.integers(2, 40 * effort, min(2 * effort, _FOLLOWED))]]:
            go(squares.projected(theta, bounds, 30), 40, True)
        after = _best(found, squares, start)
        idle = 0 if after and (not before or after.squares < 0.999 * before.squares) else idle + 1
    best = _best(found, squares, start)
    return _relabelled(squares, points, best, start, bounds) if best and best.sound and best is not found[0] else best


def _relabelled(squares: Squares, points: Points, best: Outcome, start: Floats, bounds: Bounds) -> Outcome:
    """Two decays can change places, a width its sign and a phase its turn. The start says which is meant."""
    curve = squares.curve
    places = np.flatnonzero(~curve.linear)[:_RELABELLED].tolist()
    pairs = list(combinations(places, 2))
    swaps = [[pair] for pair in pairs] + [[a, b] for a, b in combinations(pairs, 2) if len({*a, *b}) == 4]
    for _ in range(2 * len(places)):
        theta = best.descent.end.theta
        turned = [theta - np.round((theta - start) / period) * period for period in (np.pi, 2 * np.pi)]
        alone = [np.where(np.arange(len(theta)) == k, other, theta) for other in (-theta, *turned) for k in places]
        draws = np.array([theta] * len(swaps) + alone)
        for draw, swap in zip(draws, swaps, strict=False):
            for one, other in swap:
                draw[[one, other]] = draw[[other, one]]
        draws, sums = _screened(curve, points, bounds.clip(draws), bounds)
        own = _screened(curve, points, theta[None], bounds)[1][0]
        equal = draws[sums <= 1.001 * own + 1e-14 * squares.size.response]
        nearest = min(equal, key=lambda each: _distance(each, start), default=theta)
        if _distance(nearest, start) >= _distance(theta, start) * (1 - 1e-6):
            break
        found = follow(squares, nearest, start, bounds, 60)
        if not found or not found.sound or found.squares > best.squares + 100 * squares.size.rounding(best.squares):
            break
        best = found._replace(searched=best.searched)
    return best


def _distance(theta: Floats, start: Floats) -> float:
    """On a logarithmic scale, with a change of sign far away."""
    unit = 1e-6 * (abs(start) + (start == 0))
    return float(np.square(np.arcsinh(theta / unit) - np.arcsinh(start / unit)).sum())


def _best(found: list[Outcome], squares: Squares, start: Floats) -> Outcome | None:
    """Another optimum displaces the start's own only if it is clearly better. Of equals, the nearest is taken."""
    if len(found) <= 1:
        return found[0] if found else None
    least = min(found, key=lambda each: each.squares)
    if not (sound := [each for each in found if each.sound]):
        return least
    lowest = min(each.squares for each in sound)
    variance, rounding = lowest / squares.size.rows, 100 * squares.size.rounding(lowest)
    if own := [each for each in sound if not each.searched and each.squares <= lowest + variance + rounding]:
        sound, lowest = own, min(each.squares for each in own)
    if lowest > least.squares + 4 * variance + rounding and not found[0].sound:
        return least
    equals = (each for each in sound if each.squares <= lowest * (1 + 1e-9) + rounding)
    return min(equals, key=lambda each: _distance(each.descent.end.theta, start))


def _has_pattern(squares: Squares, points: Points, outcome: Outcome) -> bool:
    """Whether the curve explains little, or neighbours along a predictor have residuals alike."""
    if outcome.squares <= 1e-22 * squares.size.response:
        return False
    count, centred = len(points.y), points.weigh(points.y - points.y.sum() / len(points.y))
    if outcome.squares > (0.5 if count >= 30 else 0.05) * centred.dot(centred):
        return True
    residuals = points.weigh(points.y - squares.curve.value(outcome.descent.end.theta, points.inputs))
    ordered = (residuals[x.argsort(kind="stable")] for x in points.inputs)
    return any(each[1:].dot(each[:-1]) > 2.5 * outcome.squares / count**0.5 for each in ordered)


def _draws(
    random: np.random.Generator, points: Points, start: Floats, centre: Floats, linear: Mask, bounds: Bounds
) -> Floats:
    """Near the start, at other magnitudes, and as places, lengths and rates along a predictor."""
    shape = _DRAWS, len(start)
    kinds = [start * np.exp(random.normal(0, 0.7, shape)), random.normal(0, 2, shape)]
    signs = random.choice((1, -1), shape, p=(0.8, 0.2))
    kinds.append(signs * (start + (start == 0)) * 10 ** random.uniform(-4, 3, shape))
    kinds.append(bounds.lower + random.random(shape) * (bounds.upper - bounds.lower))
    columns = [x[np.isfinite(x)] for x in points.inputs]
    if columns := [x for x in columns if len(x) and np.ptp(x)]:
        which = random.integers(len(columns), size=shape)
        spans = np.array([np.ptp(x) for x in columns])[which]
        places = np.array([random.choice(x, _DRAWS) for x in columns])[which, np.arange(_DRAWS)[:, None]]
        sided = np.where(start < 0, -signs, signs)
        kinds += [places, sided * spans * 10 ** random.uniform(-2.5, 0.5, shape)]
        kinds += [sided * 10 ** random.uniform(-1, 2, shape) / spans, sided * random.uniform(0, 200, shape) / spans]
    draws = np.choose(random.integers(len(kinds), size=shape), kinds)
    # Some keep part of the best so far. Each changes a nonlinear parameter, since the linear ones are solved for.
    kept = random.random(shape) < random.choice((0, 0.5, 0.9), (_DRAWS, 1))
    kept[np.arange(_DRAWS), random.choice(np.flatnonzero(~linear | linear.all()), _DRAWS)] = False
    return bounds.clip(np.where(kept | ~np.isfinite(draws), centre, draws))


def _screened(curve: Curve, points: Points, draws: Floats, bounds: Bounds) -> tuple[Floats, Floats]:
    """The draws from best to worst, each with its best linear parameters, and their sums of squares."""
    points = points.take(spread_rows(len(points.y), _SCREENED_ROWS))
    linear, count = np.flatnonzero(curve.linear & (bounds.lower < bounds.upper)), len(points.y)
    draws, sums = draws.copy(), []
    draws[:, linear] = 0
    for part in np.array_split(draws, min(len(draws) * count * curve.size // _SCREENED_CELLS + 1, len(draws))):
        *slopes, value = curve.linearised(part.T[..., None], points.inputs)
        rows = np.empty((len(part), len(linear) + 1, count))
        for place, each in enumerate([*(slopes[place] for place in linear), points.y - value]):
            rows[:, place] = points.weigh(each)
        gram = rows @ rows.transpose(0, 2, 1)
        usable = np.isfinite(gram).all(axis=(1, 2))
        gram[~usable] = 0
        norms = np.sqrt(gram.diagonal(axis1=1, axis2=2)[:, :-1, None]) + 1e-150
        scaled = gram[:, :-1, :-1] / norms / norms.transpose(0, 2, 1) + 1e-10 * np.eye(len(linear))
        part[:, linear] = (np.linalg.solve(scaled, gram[:, :-1, -1:] / norms) / norms)[..., 0]
        part[:] = bounds.clip(part)
        left = rows[:, -1] - (part[:, None, linear] @ rows[:, :-1])[:, 0]
        sums.append(np.where(usable, np.vecdot(left, left), np.inf))
    order = (joined := np.concatenate(sums)).argsort(kind="stable")
    return draws[order], joined[order]
