"""Linear and generalized linear mixed models."""

import numpy as np

from regressa.data.source import Data, Source
from regressa.design.recipe import FREQUENCIES, OFFSET, WEIGHTS, PerRow, has_random_terms, mixed_recipe, split_extras
from regressa.errors import OptionError
from regressa.families.base import Family, eta_range
from regressa.families.catalogue import family_of, link_of
from regressa.families.links import Link
from regressa.formula.mentions import mentioned
from regressa.models.each_group import groupable
from regressa.models.mixed_fit import MixedFit
from regressa.models.mixed_training import fit_mixed
from regressa.models.training import require_order, require_response, trained
from regressa.threads import computing


@groupable
@computing
def mixed(
    formula: str,
    data: Data,
    *,
    family: str | Family = "gaussian",
    link: str | Link | None = None,
    reml: bool | None = None,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    offset: PerRow = None,
) -> MixedFit:
    """Fit a model with random effects: a linear one by REML or ML, and others by Laplace's approximation.

    Args:
        formula: A formula as in lme4, such as "reaction ~ days + (1 + days | subject)".
        data: A frame, a dict of columns, a path or a File.
        family: gaussian, binomial, poisson or negative_binomial.
        link: For the binomial family: logit, probit, cloglog or cauchit. By default R's.
        reml: Whether a linear mixed model is fitted by restricted maximum likelihood, as it is by default.
        weights: R's prior weights, and the trials of a binomial share: a column or an expression.
        freq_weights: How many rows of its own group each row stands for: a column or an expression.
        offset: A known part of the linear predictor: a column or an expression, such as log(years).
    """
    chosen = family_of(family)
    joined, linear = link_of(link, chosen), chosen.name == "gaussian"
    if chosen.name not in ("gaussian", "binomial", "poisson", "negative_binomial"):
        raise OptionError(
            f"mixed fits the gaussian, binomial, poisson and negative_binomial families, not {chosen.name}. For a "
            "positive response, model its logarithm; for overdispersion, add a random effect for each row."
        )
    if joined.name != "identity" if linear else eta_range(chosen, joined) != (-np.inf, np.inf):
        raise OptionError(f"mixed cannot fit the {chosen.name} family with the {joined.name} link. Leave link out.")
    if reml not in (None, True, False):
        raise OptionError(f"reml must be True or False, not {reml!r}.")
    if reml and not linear:
        raise OptionError(f"REML is for linear models, and this has the {chosen.name} family. Leave reml out.")
    extras, arrays = split_extras({WEIGHTS: weights, FREQUENCIES: freq_weights, OFFSET: offset})
    require_order(formula, data)
    has_random_terms(formula)  # a faulty formula is refused before any data is opened
    source = Source(data, arrays)
    recipe = require_response(
        mixed_recipe(formula, tuple(source.names(mentioned(formula, weights, freq_weights, offset))), extras)
    )
    training = trained(recipe, source.read(recipe.wanted), source if source.repeatable else None, source.pandas)
    return fit_mixed(MixedFit, training, chosen, joined, linear if reml is None else bool(reml))
