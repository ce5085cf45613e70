"""The search for a Gaussian mixture: the best of the starts, then moves that add, remove or shift one component.

With many clusters, every start leaves two of them under one component and another cluster under two.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from regressa.arrays import Floats
from regressa.errors import ConvergenceError
from regressa.latent import em
from regressa.latent.cloud import posterior, whitened
from regressa.latent.gaussian import Gaussians, Normals, at_floor, inverted, log_peaks
from regressa.latent.widths import few_rows

Run = em.Run[Normals]

_SAMPLE_ROWS, _MOST_TRIED, _TRIAL_STEPS = 8000, 30, 10
_CELLS = (2.0**-2, 2.0**-5, 2.0**-8, 2.0**-11)  # in standard units
_CROWDED = 25.0  # the log-likelihood ratio of a cell's count


def most_likely(
    problem: Gaussians, components: int | None, starts: int, start: Normals | None, seed: int
) -> em.Solution[Normals]:
    """Plain maximum likelihood if there is one. Components are held only where collapses stand in its way."""
    if not problem.limits.floor.any():
        return _searched(problem, components, starts, start, seed)
    bics: dict[int, float] = {}
    if components is None:
        found = _searched(problem.widened(), None, starts, None, seed)
        if not at_floor(found.run.parameters).any():
            return found
        components, bics = found.components, found.bics
        start = problem.widened().lowered(found.run.parameters, problem.limits.floor)
    try:
        run = _searched(problem, components, starts, start, seed).run
    except ConvergenceError:
        if bics:
            return found
        raise
    if at_floor(run.parameters).any():
        free = problem.lowered(run.parameters, np.zeros(problem.width))
        run = em.resume(problem, run._replace(parameters=free)) or run
    return em.Solution(run, components, bics and bics | {components: _bic(problem, run)})


def _searched(
    problem: Gaussians, components: int | None, starts: int, start: Normals | None, seed: int
) -> em.Solution[Normals]:
    def search(problem: Gaussians) -> em.Solution[Normals]:
        found = em.solve(problem, components, starts=starts, start=start, seed=seed)
        return found if start is not None or components == 1 else _improved(problem, found, seed)

    try:
        plain = search(problem)
    except ConvergenceError:
        return search(replace(problem, holding=True))
    if not any(map(math.isnan, plain.bics.values())):
        return plain
    held = search(replace(problem, holding=True))
    return held if held.bics[held.components] < plain.bics[plain.components] - 2 else plain


def _improved(problem: Gaussians, found: em.Solution[Normals], seed: int) -> em.Solution[Normals]:
    size = max(_SAMPLE_ROWS, 10 * problem.free(found.components))
    small = problem.sample(size, np.random.default_rng(seed)) if problem.rows > 2 * size else problem
    run, bics = found.run, dict(found.bics)
    for _ in range(2 * found.components + 10):
        for other in _neighbours(problem, small, run, choosing=bool(bics)):
            if _bic(problem, other) < _bic(problem, run) - 1 and (finished := em.resume(problem, other)):
                run = finished
                bics |= {len(run.parameters.shares): _bic(problem, run)} if bics else {}
                break
        else:
            break
    return em.Solution(run, len(run.parameters.shares), bics)


def _neighbours(problem: Gaussians, small: Gaussians, run: Run, choosing: bool) -> Iterator[Run]:
    """Rough fits a move away. Only what a sample shows to be promising is tried on all the rows."""
    count, tolerance = len(run.parameters.shares), 0.05 / problem.observations
    base = run if small is problem else _best(small, [run.parameters])
    if base is None:
        return
    price = (em.bic(small, count + 1, 0.0) - em.bic(small, count, 0.0)) / 2
    larger = [] if (crowd := with_crowd(problem, run.parameters)) is None else [crowd]
    split = _best(small, _splits(base.parameters), base.loglik + price / 2)
    for start in [*larger, *([split.parameters] if split else [])]:
        if grown := em.climb(problem, start, tolerance, 100, run.loglik + price):
            if choosing and count < em.MOST_CHOSEN and problem.free(count + 1) < problem.observations:
                yield grown
            shifted = _best(small, _removals(grown.parameters))
            if shifted and (trial := em.climb(problem, shifted.parameters, tolerance, 100, run.loglik)):
                yield trial
    fewer = _best(small, _removals(base.parameters), base.loglik - price) if choosing and count > 1 else None
    if fewer and (trial := em.climb(problem, fewer.parameters, tolerance, 100, run.loglik - 2 * price)):
        yield trial


def with_crowd(problem: Gaussians, normals: Normals) -> Normals | None:
    """With one more component, on the cell of a grid that most exceeds its due, if any clearly does."""
    if problem.covariance == "tied":
        return None
    (x, weights), mixing = problem.seeds, np.random.default_rng(0).random(problem.width) + 1
    x = x[:, np.unique(mixing @ x, return_index=True)[1]]  # ties are no cluster
    offsets, inverses = np.log(normals.shares) + log_peaks(normals.factors), inverted(normals.factors)
    most, rows = _CROWDED, None
    for cell in _CELLS:
        _, owner, counts = np.unique(mixing @ np.floor(x / cell), return_inverse=True, return_counts=True)
        if not len(full := np.flatnonzero(counts >= few_rows(problem.width))):
            break
        middles, counts = np.array([np.bincount(owner, column)[full] / counts[full] for column in x]), counts[full]
        logs = np.concatenate([posterior(offsets, z)[0] for _, z in whitened(middles, normals.means, inverses, False)])
        due = logs + math.log(len(weights)) + problem.width * math.log(cell)
        excess = np.where(np.log(counts) > due, counts * (np.log(counts) - due - 1) + np.exp(due), 0)
        if excess.max() > most:
            most, rows = excess.max(), x[:, owner == full[excess.argmax()]]
    if rows is None:
        return None
    spread = np.diag(rows.var(axis=1) + 4 * problem.limits.least**2)
    new = problem.given(np.array([rows.shape[1] / len(weights)]), rows.mean(axis=1)[None], spread[None])
    return _shared(Normals(*map(np.concatenate, zip(normals, new, strict=True))))


def _best(problem: Gaussians, starts: Iterable[Normals], goal: float = -math.inf) -> Run | None:
    runs = [run for start in starts if (run := em.climb(problem, start, 1e-5, _TRIAL_STEPS))]
    run = em.climb(problem, max(runs, key=lambda run: run.loglik).parameters, 1e-6, 50, goal) if runs else None
    return run if run and run.loglik > goal else None


def _splits(normals: Normals) -> Iterator[Normals]:
    """Each component as two, either side of its mean along its longest axis."""
    for k in np.argsort(-normals.shares)[:_MOST_TRIED]:
        axes, lengths, _ = np.linalg.svd(normals.factors[k])
        step: Floats = 0.8 * lengths[0] * axes[:, 0]
        both = Normals(*(np.concatenate([each, each[[k]]]) for each in normals))
        both.shares[[k, -1]] /= 2
        both.means[[k, -1]] += step, -step
        yield both


def _removals(normals: Normals) -> Iterator[Normals]:
    for k in np.argsort(normals.shares)[:_MOST_TRIED]:
        yield _shared(Normals(*(np.delete(each, k, axis=0) for each in normals)))


def _shared(normals: Normals) -> Normals:
    return normals._replace(shares=normals.shares / normals.shares.sum())


def _bic(problem: Gaussians, run: Run) -> float:
    return em.bic(problem, len(run.parameters.shares), run.loglik)
