"""Markov-switching regression."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from regressa.data.source import Data
from regressa.design.recipe import PerRow
from regressa.latent.regressions import Lines
from regressa.latent.switching import Chain, Switching
from regressa.models.hmm_fit import HmmFit, in_order
from regressa.models.regimes import Search, Variance, null_deviance, regimes_of
from regressa.models.time_fit import prepare_series
from regressa.threads import computing, import_aside, ordered_map


@computing
def hmm(
    formula: str,
    data: Data,
    *,
    states: int | None = None,
    family: str = "gaussian",
    time: PerRow = None,
    sequence: PerRow = None,
    variance: Variance | None = None,
    starts: int | None = None,
    start: Mapping[str, Any] | Sequence[Any] | None = None,
    weights: PerRow = None,
    offset: PerRow = None,
    seed: int = 0,
) -> HmmFit:
    """Fit a regression that switches between hidden states, which follow a Markov chain.

    Args:
        formula: An R formula, such as "growth ~ rate"; "growth ~ 1" is the plain hidden Markov model.
        data: A frame, a dict of columns, a path or a File.
        states: The number of hidden states; by default BIC chooses.
        family: The response's distribution: gaussian, binomial or poisson.
        time: A column of numbers or dates that orders the rows; by default they are in order.
        sequence: A column that tells independent series apart.
        variance: Whether Gaussian components or states each have their own; by default so, unless those collapse.
        starts: How many starting values EM tries; by default 10, and up to 80 on few rows.
        start: The one starting value to use: coef, with a row for each state, and optionally sigmas and transition.
        weights: Precisions, trials or exposures, as the family has them: a column or an expression.
        offset: A known part of every state's linear predictor: a column or an expression.
        seed: Sets the starting values.
    """
    search = Search.of("states", states, family, variance, starts, start, seed)
    import_aside("regressa.latent.chain_loops")
    (tiles, origin, source), line = prepare_series(
        "hmm", formula, data, time=time, sequence=sequence, weights=weights, offset=offset, ties=False
    )
    rows, probes = search.observe(tiles)
    rows, steps, fresh = in_order(rows, line)

    def begin(lines: Lines) -> Chain:
        even = np.full(count := len(lines.sigmas), 1 / count)
        return Chain(lines, search.chances("transition", (np.eye(count) + even) / 2), search.chances("initial", even))

    problem, solution = search.run(rows, lambda own: Switching(own, steps, fresh), begin)
    best, found = problem.finished(solution.run.parameters)
    jobs: list[Callable[[], Any]] = [
        lambda: problem.uncertainty(best, found),
        lambda: (problem.path(best), null_deviance(tiles, search.family, origin.census.observations)),
    ]
    doubt, (path, null) = ordered_map(lambda job: job(), jobs)
    regimes = regimes_of(problem.regressions, best.lines, doubt, probes, solution, problem.free(solution.components))
    return HmmFit(
        tiles.design,
        origin,
        family=search.family,
        _regimes=regimes,
        _shares=found.smoothed.mean(axis=1),
        null_deviance=null,
        _timeline=line,
        _transition=best.transition,
        _initial=best.initial,
        _filtered=found.filtered,
        _smoothed=found.smoothed,
        _path=path,
        _source=source,
    )
