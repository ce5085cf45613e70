"""The EM algorithm for any model: accelerated iteration, several starts, and the number of components by BIC."""

import math
from collections.abc import Iterator
from itertools import count
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from regressa import progress
from regressa.arrays import Floats
from regressa.errors import ConvergenceError

Parameters = TypeVar("Parameters")

STARTS = 10
MOST_CHOSEN = 30  # components, where BIC chooses

# Gains in the log-likelihood for each observation. Unlike a relative change, these do not depend on the data's units.
_SETTLED, _ROUGH = 1e-12, 1e-6
_MOST_STEPS, _ROUGH_STEPS, _SHORT_STEPS = 5000, 200, 20
_SAMPLE_ROWS, _ROWS_PER_PARAMETER = 4000, 10
_FINALISTS = 3
_PATIENCE = 3  # numbers of components in a row that do not lower BIC
_RIDGE, _RIDGE_STEPS = 1e-7, 100  # so small a gain in so many steps leaves only a crawl among equally good fits
_LONG_RUN = 2e7  # rows read; until then even a crawl is cheap to finish
_HOPE = 30  # a run is given up if this many more cycles like its last would not reach the goal


class Problem(Protocol[Parameters]):
    """A model with its data. The driver never looks inside the parameters.

    It may also have `rescue(parameters)`, which is given those whose step collapsed. That returns None, or parameters
    under a further constraint, from which the run begins anew.
    """

    @property
    def rows(self) -> int:
        """How many a step reads."""

    @property
    def observations(self) -> float:
        """The number of terms in the log-likelihood, counting frequencies: BIC's n."""

    def free(self, components: int) -> int:
        """The number of free parameters."""

    def start(self, components: int, random: np.random.Generator) -> Parameters | None:
        """Somewhere to begin, or None if this draw gives nothing usable."""

    def step(self, parameters: Parameters) -> tuple[float, Parameters] | None:
        """The log-likelihood (or bound) at these parameters, and the next ones. None if a component collapses."""

    def sample(self, rows: int, random: np.random.Generator) -> "Problem[Parameters]":
        """The problem on about so many of its rows, with parameters that mean the same."""

    def flatten(self, parameters: Parameters) -> Floats:
        """A vector to extrapolate along. Its entries should be free of units and, if they can be, of constraints."""

    def unflatten(self, vector: Floats, like: Parameters) -> Parameters | None:
        """The inverse of `flatten`, or None if the vector is outside the parameter space."""


class Run(NamedTuple, Generic[Parameters]):
    parameters: Parameters
    history: tuple[float, ...]  # the log-likelihood after each accepted step, ending with that of the parameters
    converged: bool

    @property
    def loglik(self) -> float:
        return self.history[-1]


class Solution(NamedTuple, Generic[Parameters]):
    run: Run[Parameters]
    components: int
    bics: dict[int, float]  # of each number tried, NaN where all starts collapsed; empty if the number was given


def solve(
    problem: Problem[Parameters],
    components: int | None,
    *,
    starts: int = STARTS,
    start: Parameters | None = None,
    seed: int = 0,
    noun: str = "components",
    most: int = MOST_CHOSEN,
) -> Solution[Parameters]:
    """The best fit found. A `start` comes with its number of components, and is then the only one tried."""
    if components is None:
        return _choose(problem, starts, seed, noun, most)
    if start is not None:
        if run := climb(problem, start):
            return Solution(run, components, {})
        raise ConvergenceError(
            f"From this start, one of the {noun} empties or collapses onto a few values, where the likelihood has no "
            "maximum. Give another start, or leave it out."
        )
    if run := best(problem, components, starts, seed):
        return Solution(run, components, {})
    raise _collapse(components, noun)


def climb(
    problem: Problem[Parameters],
    start: Parameters,
    tolerance: float = _SETTLED,
    steps: int = _MOST_STEPS,
    goal: float = -math.inf,
) -> Run[Parameters] | None:
    """EM from one start, or None if it collapses. It ends early once the log-likelihood `goal` is out of reach.

    Each cycle is two steps and a leap along them (SQUAREM; Varadhan and Roland, 2008), which is kept only if it gains.
    """
    while True:
        run, last = _ascend(problem, start, tolerance, steps, goal)
        if run or not hasattr(problem, "rescue") or (rescued := problem.rescue(last)) is None:
            return run
        start = rescued


def resume(
    problem: Problem[Parameters],
    earlier: Run[Parameters],
    tolerance: float = _SETTLED,
    steps: int = _MOST_STEPS,
    goal: float = -math.inf,
) -> Run[Parameters] | None:
    """`climb` from the end of a run. Its history is kept, unless it was of a sample or the run has been rescued."""
    run = climb(problem, earlier.parameters, tolerance, steps, goal)
    if run and run.history[0] == earlier.loglik:
        return run._replace(history=earlier.history[:-1] + run.history)
    return run


def _ascend(
    problem: Problem[Parameters], start: Parameters, tolerance: float, steps: int, goal: float
) -> tuple[Run[Parameters] | None, Parameters]:
    """The run, or else the parameters whose step collapsed."""
    if (first := _step(problem, start)) is None:
        return None, start
    here, (loglik, ahead) = start, first
    history, enough, longest, calm, taken = [loglik], tolerance * problem.observations, 4.0, 0, 1
    for _ in progress.track(count(), None, "EM cycle"):
        before = history[-1]
        if (second := _step(problem, ahead)) is None:
            return None, ahead
        if second[0] <= before:  # only rounding is left
            return Run(here, tuple(history), True), here
        origin, here, (loglik, ahead) = here, ahead, second
        history.append(loglik)
        taken += 1
        base, middle = problem.flatten(origin), problem.flatten(here)
        move, bend = middle - base, problem.flatten(ahead) - 2 * middle + base
        wanted = float(np.sqrt((move @ move) / (bend @ bend)))
        if wanted < 2 and loglik - before <= enough:  # the steps shrink quickly, so less than this gain is left
            return Run(here, tuple(history), True), here
        length = min(wanted, longest)
        while length > 1.2:
            leap = problem.unflatten(base + 2 * length * move + length**2 * bend, here)
            landed = None if leap is None else _step(problem, leap)
            settled = None if landed is None else _step(problem, landed[1])
            taken += 2
            if landed is not None and settled is not None and settled[0] >= loglik:
                here, (loglik, ahead) = landed[1], settled
                history.append(loglik)
                longest *= 4 if length == longest else 1
                break
            length /= 4
            longest = max(length, 4.0)
        long = len(history) > _RIDGE_STEPS and taken * problem.rows > _LONG_RUN
        if long and loglik - history[-_RIDGE_STEPS] <= _RIDGE * problem.observations:
            return Run(here, tuple(history), True), here
        gain = loglik - before
        calm = calm + 1 if gain <= enough or loglik + _HOPE * gain < goal else 0
        if calm >= 3 or taken >= steps:
            break
    return Run(here, tuple(history), calm >= 3 and gain <= enough), here


def best(
    problem: Problem[Parameters], components: int, starts: int, seed: int, goal: float | None = None
) -> Run[Parameters] | None:
    """The most promising start that does not collapse, finished; with a `goal` to beat, only roughly."""
    for candidate in _candidates(problem, components, starts, np.random.default_rng([seed, components])):
        if goal is None:
            run = resume(problem, candidate)
        else:
            run = resume(problem, candidate, _rough(problem), _ROUGH_STEPS, goal)
        if run:
            return run
    return None


def searched_further(
    problem: Problem[Parameters], found: Solution[Parameters], starts: int, seed: int
) -> Solution[Parameters]:
    """With more starts for the number that BIC chose."""
    run = best(problem, found.components, starts, seed) if found.components > 1 else None
    if run is None or run.loglik <= found.run.loglik + _rough(problem) * problem.observations:
        return found
    return Solution(run, found.components, found.bics | {found.components: bic(problem, found.components, run.loglik)})


def bic(problem: Problem[Parameters], components: int, loglik: float) -> float:
    return problem.free(components) * math.log(problem.observations) - 2 * loglik


def _step(problem: Problem[Parameters], parameters: Parameters) -> tuple[float, Parameters] | None:
    result = problem.step(parameters)
    return result if result is not None and math.isfinite(result[0]) else None


def _rough(problem: Problem[Parameters]) -> float:
    """Fine enough to compare BICs, however many the rows."""
    return min(_ROUGH, 0.05 / problem.observations)


def _candidates(
    problem: Problem[Parameters], components: int, starts: int, random: np.random.Generator
) -> Iterator[Run[Parameters]]:
    """The ends of short runs, best first. Fresh ones follow if the caller rejects them all."""
    size = max(_SAMPLE_ROWS, _ROWS_PER_PARAMETER * problem.free(components))
    for attempt in range(3):
        # What collapses in a sample may be a small component that more rows would support.
        rows = size * 4**attempt
        small = problem.sample(rows, random) if problem.rows > 2 * rows else problem
        runs = []
        for _ in progress.track(range(starts if components > 1 else 1), starts, "starts"):
            start = small.start(components, random)
            if start is not None and (run := climb(small, start, 10 * _ROUGH, _SHORT_STEPS)):
                runs.append(run)
        runs.sort(key=lambda run: -run.loglik)
        while runs:
            finalists: list[Run[Parameters]] = []
            while runs and len(finalists) < _FINALISTS * max(starts // (2 * STARTS), 1):
                run, goal = runs.pop(0), max((each.loglik for each in finalists), default=-math.inf)
                if longer := run if run.converged else resume(small, run, _ROUGH, _ROUGH_STEPS, goal):
                    finalists.append(longer)
            yield from sorted(finalists, key=lambda run: -run.loglik)
        if small is problem and starts >= 3 * STARTS:
            return


def _choose(problem: Problem[Parameters], starts: int, seed: int, noun: str, most: int) -> Solution[Parameters]:
    runs: dict[int, Run[Parameters]] = {}
    bics: dict[int, float] = {}
    lowest, chosen = math.inf, 0
    for components in progress.track(range(1, most + 1), None, noun):
        if components > chosen + _PATIENCE or (components > 1 and problem.free(components) >= problem.observations):
            break
        run = best(problem, components, starts, seed, (bic(problem, components, 0.0) - lowest) / 2)
        bics[components] = bic(problem, components, run.loglik) if run else math.nan
        if run:
            runs[components] = run
        if bics[components] < lowest:
            lowest, chosen = bics[components], components
    for components in sorted(runs, key=bics.__getitem__):
        if run := resume(problem, runs[components]):
            bics[components] = bic(problem, components, run.loglik)
            return Solution(run, components, bics)
        bics[components] = math.nan
    raise _collapse(1, noun)


def _collapse(components: int, noun: str) -> ConvergenceError:
    if components == 1:
        return ConvergenceError("The model fits the rows exactly, so the likelihood has no maximum. Give more rows.")
    return ConvergenceError(
        f"The data do not support {components} {noun}: from every start, one empties or collapses onto a few values, "
        f"where the likelihood has no maximum. Ask for fewer, or leave {noun} out to let BIC choose."
    )
