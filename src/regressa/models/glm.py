"""Generalized linear models."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from regressa.arrays import Floats
from regressa.data.source import Data
from regressa.design.design import Design
from regressa.design.recipe import PerRow
from regressa.errors import ConvergenceError, OptionError, listing, suggestion
from regressa.families.base import Family
from regressa.families.catalogue import family_of, link_of
from regressa.families.links import Link
from regressa.inference.rows import Glm
from regressa.models.glm_fit import GlmFit, Statistics
from regressa.models.response import check_response
from regressa.models.training import Training, prepare
from regressa.solvers.glm import estimates_of, log_likelihood, null_deviance, search, set_up
from regressa.solvers.likelihood import Likelihood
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
) -> GlmFit:
    """Fit a generalized linear model by maximum likelihood.

    Args:
        formula: An R formula, such as "claims ~ region + log(age) + offset(log(years))".
        data: A frame, a dict of columns, a path or a File.
        family: gaussian, binomial, poisson, gamma, inverse_gaussian, quasibinomial or quasipoisson.
        link: identity, log, logit, probit, cloglog, cauchit, inverse, inverse_squared or sqrt; by default R's.
        weights: R's prior weights, and the trials of a binomial share: a column or an expression.
        freq_weights: How many rows each row stands for: a column or an expression.
        offset: A known part of the linear predictor: a column or an expression, such as log(years).
        start: Coefficients to start from, in order. Never required.
    """
    chosen = family_of(family)
    joined = link_of(link, chosen)
    return fit_glm(GlmFit, prepare(formula, data, weights, freq_weights, offset), chosen, joined, start)


def fit_glm(
    kind: type[AnyFit],
    training: Training,
    family: Family,
    link: Link,
    start: Sequence[float] | Mapping[str, float] | None = None,
) -> AnyFit:
    tiles, origin, source = training
    check_response(tiles, family)
    problem = set_up(Likelihood(tiles, family, link))
    found = search(problem, None if start is None else _working_start(start, tiles.design))
    if found.inverse is None:
        moving = [tiles.design.layout.names[j] for j in np.flatnonzero(abs(found.step) >= abs(found.step).max() / 10)]
        raise ConvergenceError(
            f"The fit did not converge: {listing(moving)} kept moving. The likely cause is that these terms separate "
            "the responses, or that the best means lie at the edge of what the link allows. Merge rare levels, drop "
            "terms, or use another link."
        )
    deviance, likelihood, whole = max(found.point.deviance, 0.0), problem.likelihood, problem.whole
    statistics = Statistics(
        deviance,
        null_deviance(likelihood, whole, problem.space),
        found.point.pearson,
        log_likelihood(likelihood, found.coefficients, deviance, origin.census.observations, whole.weight),
        found.iterations,
    )
    return kind(tiles.design, origin, Glm(family, link, estimates_of(problem, found)), statistics, _source=source)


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
