"""Generalized linear models."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar, overload

import numpy as np

from regressa.arrays import Floats
from regressa.data.source import Data
from regressa.design.design import Design
from regressa.design.recipe import FREQUENCIES, OFFSET, WEIGHTS, PerRow
from regressa.errors import OptionError, listing, suggestion
from regressa.families.base import Family, eta_range
from regressa.families.catalogue import family_of, link_of
from regressa.families.discrete import Binomial, Poisson
from regressa.families.links import Link
from regressa.inference.rows import Glm
from regressa.models.by import fit_by
from regressa.models.coefficient_fit import Statistics
from regressa.models.descent import Solver, descent_of
from regressa.models.glm_fit import GlmFit
from regressa.models.grouped_fits import GroupedFits
from regressa.models.response import check_response
from regressa.models.training import Training, for_inference, prepare
from regressa.solvers.glm import log_likelihood
from regressa.solvers.gradient import Descent
from regressa.solvers.methods import Method
from regressa.solvers.updating import from_weights
from regressa.threads import computing

AnyFit = TypeVar("AnyFit", bound=GlmFit)


@overload
def glm(
    formula: str,
    data: Data,
    *,
    by: str | Sequence[str],
    family: str | Family = ...,
    link: str | Link | None = ...,
    weights: PerRow = ...,
    freq_weights: PerRow = ...,
    offset: PerRow = ...,
    start: Sequence[float] | Mapping[str, float] | None = ...,
    firth: bool = ...,
    solver: Solver = ...,
    learning_rate: float | None = ...,
    batch_size: int | None = ...,
    max_iterations: int | None = ...,
    seed: int = ...,
) -> GroupedFits: ...
@overload
def glm(
    formula: str,
    data: Data,
    *,
    family: str | Family = ...,
    link: str | Link | None = ...,
    weights: PerRow = ...,
    freq_weights: PerRow = ...,
    offset: PerRow = ...,
    start: Sequence[float] | Mapping[str, float] | None = ...,
    firth: bool = ...,
    solver: Solver = ...,
    learning_rate: float | None = ...,
    batch_size: int | None = ...,
    max_iterations: int | None = ...,
    seed: int = ...,
) -> GlmFit: ...
@computing
def glm(
    formula: str,
    data: Data,
    *,
    family: str | Family = "gaussian",
    link: str | Link | None = None,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    offset: PerRow = None,
    start: Sequence[float] | Mapping[str, float] | None = None,
    firth: bool = False,
    solver: Solver = "newton",
    learning_rate: float | None = None,
    batch_size: int | None = None,
    max_iterations: int | None = None,
    seed: int = 0,
    by: Sequence[str] | str | None = None,
) -> GlmFit | GroupedFits:
    """Fit a generalized linear model by maximum likelihood.

    Args:
        formula: An R formula, such as "claims ~ region + log(age) + offset(log(years))".
        data: A frame, a dict of columns, a path or a File.
        family: gaussian, binomial, poisson, gamma, inverse_gaussian, quasibinomial, quasipoisson,
            negative_binomial, or tweedie(1.5) with its power.
        link: identity, log, logit, probit, cloglog, cauchit, inverse, inverse_squared or sqrt; by default R's.
        weights: R's prior weights, and the trials of a binomial share: a column or an expression.
        freq_weights: How many rows each row stands for: a column or an expression.
        offset: A known part of the linear predictor: a column or an expression, such as log(years).
        start: Coefficients to start from, in order. Never required.
        firth: Use Firth's bias reduction, which gives finite estimates where binomial or Poisson data separate.
        solver: Newton's method, batch gradient descent (gd), or mini-batch stochastic descent (sgd).
        learning_rate: A fixed step for gd or sgd, on standardised columns; by default the steps are chosen.
        batch_size: The rows in a mini-batch of sgd; by default 16 to 1,024, to suit the data.
        max_iterations: The most steps of gd, or epochs of sgd, before the fit is refused.
        seed: Sets the order in which sgd takes the rows.
        by: Fit the model to each group of this column, or of several.
    """
    chosen = family_of(family)
    joined = link_of(link, chosen)
    if firth and not (type(chosen) in (Binomial, Poisson) and eta_range(chosen, joined) == (-np.inf, np.inf)):
        raise OptionError(
            "firth=True needs the binomial or Poisson family, with a link that has no boundary; "
            f"this is the {chosen.name} family with the {joined.name} link."
        )
    method = Method(chosen, bool(firth))
    descent = descent_of(solver, learning_rate, batch_size, max_iterations, seed, method)
    if by is None:
        return fit_glm(GlmFit, prepare(formula, data, weights, freq_weights, offset), method, joined, start, descent)
    per_row = {WEIGHTS: weights, FREQUENCIES: freq_weights, OFFSET: offset}
    plain = (chosen, joined) if method.is_plain and start is None and descent is None else None
    return fit_by(
        lambda training: fit_glm(GlmFit, training, method, joined, start, descent), formula, data, by, per_row, plain
    )


def fit_glm(
    kind: type[AnyFit],
    training: Training,
    method: Method,
    link: Link,
    start: Sequence[float] | Mapping[str, float] | None = None,
    descent: Descent | None = None,
) -> AnyFit:
    tiles, origin, source = training
    check_response(tiles, method.family)
    if method.firth:
        if tiles.design.recipe.absorbed:
            raise OptionError("firth=True does not go with absorbed factors. Write them as terms: + factor(g).")
        for_inference(tiles)
    solved = method.solve(tiles, link, None if start is None else _working_start(start, tiles.design), descent)
    optimum, likelihood, theta_error, history = solved
    loglik = log_likelihood(likelihood, optimum, origin.census.observations)
    sums = Statistics(optimum.deviance, method.null_deviance(solved), optimum.pearson, loglik, optimum.iterations)
    if likelihood.linear and loglik == np.inf:
        sums = sums._replace(from_weights=tiles.sum(from_weights))
    estimates = optimum.estimates
    if (
        likelihood.linear
        and optimum.problem
        and len(null := optimum.problem.rank.null)
        and not tiles.design.layout.iterative
    ):
        estimates = replace(estimates, null=null)
    model = Glm(estimates, likelihood.family, link)
    return kind(tiles.design, origin, model, sums, method, theta_error, _source=source, _history=history)


def _working_start(start: Sequence[float] | Mapping[str, float], design: Design) -> Floats:
    hidden = design.layout.hidden
    names = design.layout.names[hidden:]
    if isinstance(start, Mapping):
        for name in start.keys() - set(names):
            raise OptionError(
                f"start names '{name}', which is not a coefficient. {suggestion(str(name), names, 'terms')}"
            )
        start = [start.get(name, 0.0) for name in names]
    try:
        values = np.array(start, float).reshape(len(names))
    except (TypeError, ValueError):
        raise OptionError(f"start must be {len(names)} numbers, one for each of {listing(names)}.") from None
    return design.to_working(np.append(np.zeros(hidden), np.where(np.isfinite(values), values, 0.0)))
