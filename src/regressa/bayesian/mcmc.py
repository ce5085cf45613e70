"""The No-U-Turn sampler of nutpie on our own gradient, in coordinates whitened by Laplace's approximation."""

import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from threading import get_ident
from typing import Any

import numpy as np

from regressa import progress, resources
from regressa.arrays import Floats, Mask
from regressa.bayesian.density import Block, Density, blocks_of
from regressa.bayesian.importance import log_sum
from regressa.bayesian.mode import Ellipse
from regressa.bayesian.observations import Observed
from regressa.bayesian.posterior import GlmPosterior
from regressa.errors import ConvergenceError, OptionError
from regressa.families.discrete import Binomial
from regressa.families.links import Identity, Logit
from regressa.linalg.gram import triangle_of
from regressa.threads import import_aside

Gradient = Callable[[Floats], tuple[float, Floats]]

_WORST_RHAT = 1.01
_EFFECTIVE_PER_CHAIN = 100
_ATTEMPTS = ((1, 200, 0.8), (2, 600, 0.95), (4, 1000, 0.99))  # times the draws, tuning steps, and acceptance
_AT_EDGE = 0.01  # of draws may diverge where the domain has an edge, since the gradient is unbounded there
_COMPILED_FROM = 2000  # rows


def extra(module: str, purpose: str) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # ArviZ announces its next version
            return import_module(module)
    except ImportError:
        raise OptionError(f'{purpose} needs {module}. Install it with: pip install "regressa[mcmc]"') from None


def mcmc(density: Density, peak: Ellipse, draws: int, chains: int, seed: int, purpose: str = "MCMC") -> GlmPosterior:
    """Chains that fail are run again, longer, with shorter steps, and whitened by their own draws."""
    nutpie, arviz = extra("nutpie", purpose), extra("arviz", purpose)
    size, prior, law, random = len(peak.centre), density.prior, peak, np.random.default_rng(seed)
    needed = 8 * (3 * density.tiles.table.rows * (density.size + 4) + 24 * chains * draws * size)
    resources.require_memory_for("MCMC, which holds the rows and draws,", needed, 'Use method="laplace"')
    held = _gathered(density)
    edged, parallel = density.sampling.bounds != (-np.inf, np.inf), _is_large_logistic(density, held)
    for times, tune, acceptance in _ATTEMPTS:
        gradient = _whitened(density, held, law)
        settings = {"draws": times * draws, "tune": tune, "chains": chains, "target_accept": acceptance, "maxdepth": 8}
        if edged:  # a path that leaves the domain is rightly rejected, and is no sign of a bad step
            settings["target_accept"] = min(acceptance, 0.7)
        z, values, diverged, outside = _run(nutpie, gradient, size, settings, random, parallel)
        u = law.at(z)
        points = prior.parameters(u)
        natural = density.tiles.design.to_natural(points.reshape(-1, points.shape[2]).T[: density.size])
        series = [*natural.reshape(-1, *z.shape[:2]), *points.transpose(2, 0, 1)[density.size :]]
        series = [each for each, row in zip(series, prior.basis, strict=True) if row.any()] or [z[..., 0]]
        rhat = float(np.max([arviz.rhat(each) for each in series]))
        bulk = float(np.min([arviz.ess(each) for each in series]))
        tail = float(np.min([arviz.ess(each, method="tail") for each in series]))
        diverged = diverged & ~(outside & edged)
        divergences, pool = int(diverged.sum()), u.reshape(-1, size)
        smooth = divergences <= _AT_EDGE * edged * len(pool)
        mean = pool.mean(axis=0)
        covariance = np.atleast_2d(np.cov(z.reshape(-1, size).T))
        own = Ellipse(mean, law.root @ np.linalg.cholesky(covariance + 1e-10 * np.eye(size)))
        if rhat <= _WORST_RHAT and min(bulk, tail) >= _EFFECTIVE_PER_CHAIN * chains and smooth:
            diagnostics = {"rhat": rhat, "ess": bulk, "ess_tail": tail, "divergences": divergences}
            evidence = _bridged(density, own, pool, values.ravel(), random)
            mode = prior.parameters(peak.centre)[: density.size]
            return GlmPosterior(
                "mcmc",
                prior.parameters(mean),
                prior.basis @ own.root,
                mode,
                evidence,
                diagnostics,
                points,
                diverged=diverged,
            )
        law = own if bulk > 5 * size else law
    raise ConvergenceError(
        f"The chains failed, even with {z.shape[1]:,} draws each: R-hat is {rhat:.3f} (at most {_WORST_RHAT} is "
        f"wanted), the effective sample size is {min(bulk, tail):.0f} (at least {_EFFECTIVE_PER_CHAIN * chains}), and "
        f"{divergences:,} draws diverged. Try tighter priors, fewer terms, the family's usual link, or more draws."
    )


def _gathered(density: Density) -> Block:
    blocks = [block for each in density.tiles.each(lambda tile: list(blocks_of(tile, 2**30))) for block in each]

    def joined(parts: Any) -> Any:
        return None if parts[0] is None else np.concatenate(parts, axis=-1)

    x, rows, offsets = zip(*blocks, strict=True)
    return Block(joined(x), Observed(*map(joined, zip(*rows, strict=True))), joined(offsets))


def _is_linear(density: Density) -> bool:
    return density.sampling.family.name == "gaussian" and type(density.sampling.link) is Identity


def _is_large_logistic(density: Density, held: Block) -> bool:
    sampling = density.sampling
    return (type(sampling.family), type(sampling.link)) == (Binomial, Logit) and held.x.shape[1] >= _COMPILED_FROM


def _whitened(density: Density, held: Block, law: Ellipse) -> Gradient:
    def general(z: Floats) -> tuple[float, Floats]:
        with np.errstate(all="ignore"):
            value, slope = density(law.at(z[None]), True, held)
            return float(value[0]), slope[0].dot(law.root)

    if not (_is_linear(density) or _is_large_logistic(density, held)):
        return general
    import_aside("regressa.bayesian.gradient_loops", "the posterior's gradient")
    from regressa.bayesian.gradient_loops import linear_model, logistic_model, packed

    prior, zero, (y, size, weights) = density.prior, np.zeros(len(law.centre)), held.rows
    weights, offset = np.ones(len(y)) if weights is None else weights, held.eta(np.zeros(density.size))
    maps = (np.array(each, order="C") for each in (law.centre, law.root, prior.origin, prior.basis, prior.df))
    kernel: Callable[..., float]
    if _is_linear(density):
        upper = np.array(triangle_of((np.vstack([held.x, y - offset]) * np.sqrt(weights)).T), order="C")
        kernel = partial(linear_model, upper, float((weights / size).sum()), np.array(prior.spread or (), float), *maps)
    else:
        kernel = partial(logistic_model, packed(np.vstack([held.x, offset, y, weights])), *maps)
    constant = general(zero)[0] - kernel(zero, zero.copy())

    def compiled(z: Floats) -> tuple[float, Floats]:
        slope = np.empty(len(z))
        return kernel(np.array(z), slope) + constant, slope

    return compiled


def _run(
    nutpie: Any, gradient: Gradient, size: int, settings: dict[str, Any], random: np.random.Generator, parallel: bool
) -> tuple[Floats, Floats, Mask, Mask]:
    """The draws, their log densities, which diverged, and which paths left the domain."""

    def start(seed: int) -> Floats:
        own = np.random.default_rng(seed)
        tried = (own.uniform(-2, 2, size) * 0.97**attempt for attempt in range(1000))
        return next((z for z in tried if gradient(z)[0] > -np.inf), np.zeros(size))

    outside: set[int] = set()  # the threads whose chains have left the domain since their last draws

    def watched(z: Floats) -> tuple[float, Floats]:
        if (result := gradient(z))[0] == -np.inf:
            outside.add(get_ident())
        return result

    def recorded(z: Floats) -> dict[str, Floats]:
        marked = np.append(z, get_ident() in outside)
        outside.discard(get_ident())
        return {"z": marked}

    model = import_module("nutpie.compiled_pyfunc").from_pyfunc(
        size,
        lambda: watched,
        lambda *_: recorded,
        [np.dtype(float)],
        [(size + 1,)],
        ["z"],
        make_initial_point_fn=start,
    )
    # Chains that hold the interpreter's lock only slow each other down.
    cores, seed = (
        min(resources.current().threads, settings["chains"]) if parallel else 1,
        int(random.integers(1, 2**62)),
    )
    sampler = nutpie.sample(
        model, cores=cores, seed=seed, progress_bar=False, blocking=False, return_raw_trace=True, **settings
    )
    finished: list[Any] = []

    def waits() -> Iterator[None]:
        while not finished:
            try:
                finished.append(sampler.wait(timeout=0.1))
            except TimeoutError:
                yield None

    try:
        for _ in progress.track(waits(), None, "sampling"):
            pass
    except RuntimeError as error:
        raise ConvergenceError(f"The sampler failed ({error}). Try tighter priors, or another link.") from None
    finally:
        if not finished:
            sampler.cancel()
    found, statistics = finished[0].get_arrow_trace()

    def column(batches: Any, name: str) -> Floats:
        return np.array([each[name].to_pylist()[settings["tune"] :] for each in batches], float)

    diverged, z = column(statistics, "diverging"), column(found, "z")
    return z[..., :-1], column(statistics, "logp"), diverged > 0, z[..., -1] > 0


def _bridged(density: Density, law: Ellipse, draws: Floats, values: Floats, random: np.random.Generator) -> float:
    """The log evidence by bridge sampling (Meng and Wong, 1996), with a law fitted to the other half of the draws."""
    half, size = len(draws) // 2, len(law.centre)
    z = np.linalg.solve(law.root, (draws - law.centre).T).T
    if half > 4 * size:
        spread = np.linalg.cholesky(np.atleast_2d(np.cov(z[:half].T)))
        law = Ellipse(law.at(z[:half].mean(axis=0)), law.root @ spread)
    z, fresh = np.linalg.solve(law.root, (draws[half:] - law.centre).T).T, random.standard_normal((500, size))
    theirs = values[half:] + np.square(z).sum(axis=1) / 2 + law.log_volume
    ours = density(law.at(fresh))[0] + np.square(fresh).sum(axis=1) / 2 + law.log_volume
    evidence, odds = float(np.median(theirs)), math.log(len(z) / len(fresh))
    for _ in range(50):
        above = log_sum(ours - np.logaddexp(ours + odds, evidence))
        evidence = float(above - log_sum(-np.logaddexp(theirs + odds, evidence))) + odds
    return evidence
