"""Generalized linear models."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from regressa.arrays import Floats
from regressa.data.source import Data
from regressa.design.design import Design
from regressa.design.recipe import PerRow
from regressa.errors import OptionError, listing, suggestion
from regressa.families.base import Family, eta_range
from regressa.families.catalogue import family_of, link_of
from regressa.families.discrete import Binomial, Poisson
from regressa.families.links import Link
from regressa.inference.rows import Glm
from regressa.models.coefficient_fit import Statistics
from regressa.models.glm_fit import GlmFit
from regressa.models.response import check_response
from regressa.models.training import Training, for_inference, prepare
from regressa.solvers.glm import log_likelihood
from regressa.solvers.methods import Method
from regressa.threads import computing

AnyFit = TypeVar("AnyFit", bound=GlmFit)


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
) -> GlmFit:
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
    """
    chosen = family_of(family)
    joined = link_of(link, chosen)
    if firth and not (type(chosen) in (Binomial, Poisson) and eta_range(chosen, joined) == (-np.inf, np.inf)):
        raise OptionError(
            "firth=True needs the binomial or Poisson family, with a link that has no boundary; "
            f"this is the {chosen.name} family with the {joined.name} link."
        )
    training = prepare(formula, data, weights, freq_weights, offset)
    return fit_glm(GlmFit, training, Method(chosen, bool(firth)), joined, start)


def fit_glm(
    kind: type[AnyFit],
    training: Training,
    method: Method,
    link: Link,
    start: Sequence[float] | Mapping[str, float] | None = None,
) -> AnyFit:
    tiles, origin, source = training
    check_response(tiles, method.family)
    if method.firth:
        for_inference(tiles)
    solved = method.solve(tiles, link, None if start is None else _working_start(start, tiles.design))
    optimum, likelihood, theta_error = solved
    loglik = log_likelihood(likelihood, optimum, origin.census.observations)
    sums = Statistics(optimum.deviance, method.null_deviance(solved), optimum.pearson, loglik, optimum.iterations)
    model = Glm(optimum.estimates, likelihood.family, link)
    return kind(tiles.design, origin, model, sums, method, theta_error, _source=source)


def _working_start(start: Sequence[float] | Mapping[str, float], design: Design) -> Floats:
    names = design.layout.names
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
    return design.to_working(np.where(np.isfinite(values), values, 0.0))
