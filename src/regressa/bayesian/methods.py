"""The choice among the methods, and a posterior's update by further rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from regressa import resources
from regressa.bayesian.density import Density
from regressa.bayesian.importance import explored, laplace
from regressa.bayesian.mcmc import mcmc
from regressa.bayesian.mode import main_peak
from regressa.bayesian.observations import Sampling
from regressa.bayesian.posterior import GlmPosterior
from regressa.bayesian.squares import Squares, squares_of
from regressa.bayesian.variational import variational
from regressa.design.design import Design
from regressa.design.tiles import Tiles
from regressa.errors import ConvergenceError, DataError
from regressa.solvers.likelihood import Likelihood
from regressa.solvers.start import Outline, outline
from regressa.solvers.updating import translation

MOST_COLUMNS = 5000


class BayesPlan(NamedTuple):
    """The options that `add_rows` goes on with. A method of None is chosen to suit the posterior."""

    method: str | None
    draws: int
    chains: int
    seed: int


def survey(tiles: Tiles, sampling: Sampling, rows: float) -> tuple[Likelihood, Outline, Squares]:
    if (size := tiles.design.size) > MOST_COLUMNS:
        raise DataError(
            f"bayes takes at most {MOST_COLUMNS:,} coefficients, and this model has {size:,}. Use fewer terms or "
            "levels, or rg.elastic_net."
        )
    resources.require_memory_for(f"A posterior of {size:,} coefficients", 8 * 16 * size**2, "Use fewer terms or levels")
    likelihood = Likelihood(tiles, sampling.family, sampling.link)
    whole = outline(likelihood)
    if not (0 < whole.variance < np.inf and whole.spread < np.inf and 0 < abs(whole.slope) < 1e150):
        raise DataError("The response's values are too large or too small to compute with. Change its units.")
    return likelihood, whole, squares_of(tiles, rows, whole.mean, likelihood.linear)


def approximate(density: Density, whole: Outline, sums: Squares, plan: BayesPlan) -> GlmPosterior:
    peak, ordinary = main_peak(density, whole, sums)
    purpose = 'method="mcmc"'
    if plan.method in ("laplace", "variational") and not ordinary:
        raise ConvergenceError(
            f"The posterior's mode is at the edge of the {density.sampling.link.name} link's range, where no normal "
            'law describes it. Use method="mcmc", or another link.'
        )
    if plan.method == "variational":
        return variational(density, peak, plan.seed)
    if plan.method != "mcmc":
        found = laplace(density, peak, plan.seed) if ordinary else None
        if found and (plan.method or found.diagnostics["reliable"]):
            return found
        purpose = "Laplace's approximation is too far from this posterior to correct, so the fit"
    edged = density.sampling.bounds != (-np.inf, np.inf)
    start = explored(density, peak, plan.seed) if edged else peak
    found = mcmc(density, start, plan.draws, plan.chains, plan.seed, purpose)
    return replace(found, mode=density.prior.parameters(peak.centre)[: density.size])


def widened(posterior: GlmPosterior, old: Design, new: Design, scale: float) -> GlmPosterior:
    """For a design with more levels. What the earlier rows cannot tell has a normal prior of that scale."""
    left, values, right = np.linalg.svd(translation(old, new))
    rank = np.count_nonzero(values > 1e-9 * values[0])
    forward = np.zeros((new.size + len(posterior.mean) - old.size, len(posterior.mean)))
    forward[: new.size, : old.size] = right[:rank].T / values[:rank] @ left[:, :rank].T
    forward[new.size :, old.size :] = 1
    fresh = np.zeros((len(forward), new.size - rank))
    fresh[: new.size] = scale * right[rank:].T
    for each in (forward, fresh):  # so that a coefficient held at zero stays there
        each[abs(each) < 1e-13 * abs(each).max(initial=0)] = 0.0
    return replace(posterior, mean=forward @ posterior.mean, root=np.hstack([fresh, forward @ posterior.root]))
