"""Bayesian generalized linear models."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from regressa.bayesian.conjugate import conjugate_prior, exact
from regressa.bayesian.density import Density
from regressa.bayesian.laws import Law, laws_by_name
from regressa.bayesian.methods import BayesPlan, approximate, survey
from regressa.bayesian.observations import Sampling, require_likelihood
from regressa.bayesian.priors import Prior, default_prior, with_laws
from regressa.bayesian.relevance import learnt_prior
from regressa.data.source import Data
from regressa.design.recipe import PerRow
from regressa.errors import FormulaError, OptionError, listing
from regressa.families.base import Family
from regressa.families.catalogue import family_of, link_of
from regressa.families.links import Link
from regressa.models.bayes_fit import BayesFit
from regressa.models.each_group import groupable
from regressa.models.response import check_response
from regressa.models.training import ready, require_choice, require_count, trained, understand
from regressa.threads import computing


@groupable
@computing
def bayes(
    formula: str,
    data: Data,
    *,
    family: str | Family = "gaussian",
    link: str | Link | None = None,
    prior: str | Law | Mapping[str, Law | str] | Prior | None = None,
    method: Literal["exact", "laplace", "variational", "mcmc"] | None = None,
    draws: int = 1000,
    chains: int = 4,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    offset: PerRow = None,
    seed: int = 0,
) -> BayesFit:
    """Fit a Bayesian generalized linear model.

    Args:
        formula: An R formula, such as "survived ~ age + sex".
        data: A frame, a dict of columns, a path or a File.
        family: gaussian, binomial, poisson, gamma, inverse_gaussian, negative_binomial, or tweedie(1.5) with its power.
        link: identity, log, logit, probit, cloglog, cauchit, inverse, inverse_squared or sqrt; by default R's.
        prior: A law for every slope, as normal(0, 1); laws by term, as x = normal(0, 1), g = student_t(3, 0, 2); or
            evidence or ard, to learn one precision or one for each column. By default it is weakly informative.
        method: By default exact where that exists, else laplace with importance sampling, and mcmc if that fails.
        draws: The draws in each chain of MCMC, which takes more if its diagnostics call for them.
        chains: The number of MCMC chains.
        weights: R's prior weights, and the trials of a binomial share: a column or an expression.
        freq_weights: How many rows each row stands for: a column or an expression.
        offset: A known part of the linear predictor: a column or an expression, such as log(years).
        seed: Fixes the random draws.
    """
    chosen = family_of(family)
    require_likelihood(chosen)
    sampling = Sampling(chosen, link_of(link, chosen))
    require_choice("method", method, (None, "exact", "laplace", "variational", "mcmc"))
    require_count("draws", draws, 100, 1_000_000)
    require_count("chains", chains, 2, 64)
    require_count("seed", seed, 0)
    learning = prior.strip().lower() if isinstance(prior, str) and prior.strip().lower() in ("evidence", "ard") else ""
    laws = {} if learning or prior is None or isinstance(prior, Prior) else laws_by_name(prior)
    recipe, source = understand(formula, data, weights, freq_weights, offset)
    if recipe.absorbed:
        raise FormulaError("bayes absorbs no factors. Write them as terms: + factor(g).")
    kept = source if source.repeatable else None
    tiles, origin, _ = trained(recipe, source.read(recipe.wanted), kept, source.pandas, penalised=True)
    if not (design := ready(tiles).design).size:
        raise FormulaError("The model has no coefficients. Add a term or an intercept.")
    check_response(tiles, chosen)
    likelihood, whole, sums = survey(tiles, sampling, origin.census.observations)
    if isinstance(prior, Prior):
        _require_same(prior, design.layout.names, sampling.spread_name)
    else:
        prior = with_laws(default_prior(likelihood, whole, sums, sampling.spread_name), laws, design)
    if learning:
        prior = learnt_prior(prior, tiles, sampling, whole, sums, learning == "ard")
    own_sigma = any(type(law).name == "exponential" for law in laws.values())
    conjugate = likelihood.linear and (prior.df == np.inf).all() and not own_sigma
    if method == "exact" and not conjugate:
        raise OptionError(
            'method="exact" needs the gaussian family with the identity link, normal priors for the coefficients, and '
            "for sigma none or inverse_gamma. Leave method out."
        )
    plan = BayesPlan(method, int(draws), int(chains), int(seed))
    if conjugate and method in (None, "exact"):
        posterior = exact(prior := conjugate_prior(prior, design, sums), design, sums)
    else:
        prior = replace(prior, reference=None)
        posterior = approximate(Density(tiles, sampling, prior.standard(design)), whole, sums, plan)
    return BayesFit(design, origin, sampling, prior, posterior, plan, learning, 0, _source=kept)


def _require_same(prior: Prior, names: tuple[str, ...], spread_name: str) -> None:
    theirs, ours = (*prior.names, prior.spread_name), (*names, spread_name)
    if theirs != ours:
        raise OptionError(
            f"The prior is of {listing(filter(None, theirs))}, but this model has {listing(filter(None, ours))}. Give "
            "laws by term."
        )
