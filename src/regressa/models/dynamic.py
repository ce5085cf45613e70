"""Regression whose coefficients follow random walks."""

from collections.abc import Mapping

import numpy as np

from regressa.data.source import Data
from regressa.design.recipe import PerRow
from regressa.errors import OptionError
from regressa.families.base import Family
from regressa.families.catalogue import FAMILIES, family_of
from regressa.families.overdispersed import NegativeBinomial, Tweedie
from regressa.models.dynamic_fit import DynamicFit
from regressa.models.dynamic_training import MOST_PARTICLES, known_from, learn, require_room
from regressa.models.features import require_between
from regressa.models.response import check_response
from regressa.models.time_fit import Series, prepare_series
from regressa.models.training import require_count
from regressa.threads import computing


@computing
def dynamic(
    formula: str,
    data: Data,
    *,
    family: str | Family = "gaussian",
    time: PerRow = None,
    drift: float | Mapping[str, float] | None = None,
    sigma: float | None = None,
    particles: int | None = None,
    weights: PerRow = None,
    offset: PerRow = None,
    seed: int = 0,
) -> DynamicFit:
    """Fit a regression whose coefficients drift: by a Kalman filter, or for other families by a particle filter.

    Args:
        formula: An R formula. A row without a response is a step with no observation.
        data: A frame, a dict of columns, a path or a File.
        family: Any built-in one. Shares have the logit link, and counts and amounts the log link.
        time: A column of numbers, dates or timestamps that orders the rows; by default they are in order.
        drift: The standard deviation of a coefficient's steps, for all or by term, as x=0.1,z=0. Zero fixes a
            coefficient, and what is not given is estimated.
        sigma: The noise's standard deviation, or the root of another family's dispersion; estimated if left out.
        particles: How many; by default 2,000, and fewer beyond 10,000 rows. Given this, a Gaussian model uses them too.
        weights: R's prior weights, and the trials of a binomial share: a column or an expression.
        offset: A known part of the linear predictor: a column or an expression, such as log(years).
        seed: Fixes the particles.
    """
    chosen = family_of(family)
    built_in = type(chosen) in (type(FAMILIES.get(chosen.name)), NegativeBinomial, Tweedie)
    if not built_in or chosen.name == "tweedie(0)":
        raise OptionError(f"dynamic has no particle filter for the family {chosen.name}. Use one such as poisson.")
    require_count("seed", seed, 0)
    if particles is not None:
        require_count("particles", particles, 10, MOST_PARTICLES)
    if sigma is not None and chosen.fixed_dispersion:
        raise OptionError(f"The {chosen.name} family has no dispersion to give. Leave sigma out.")
    noise = (
        1.0 if chosen.fixed_dispersion else np.nan if sigma is None else require_between("sigma", sigma, 1e-300, 1e300)
    )
    training, line = prepare_series("dynamic", formula, data, time=time, weights=weights, offset=offset, ties=True)
    design, rows = training.tiles.design, training.origin.census.counted
    check_response(training.tiles, chosen)
    if particles is None:
        particles = 0 if chosen.name == "gaussian" else int(np.clip(200_000 // rows, 1, 20)) * 100
    require_room(design.size, rows, len(line), particles)
    known, series = known_from(design, drift, noise), Series.of(training.tiles, line.steps)
    walks = learn(design, series, len(line), chosen, known, int(particles), int(seed))
    finds_theta = isinstance(chosen, NegativeBinomial) and chosen.theta is None
    estimated = int(np.isnan(known.drift[walks.basis.kept]).sum()) + finds_theta
    settings = estimated, bool(np.isnan(noise)), int(particles), int(seed)
    return DynamicFit(design, training.origin, line, walks, series, None, *settings, _source=training.source)
