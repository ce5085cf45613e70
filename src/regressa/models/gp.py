"""Gaussian process regression."""

from numbers import Real

import numpy as np

from regressa.data.source import Data
from regressa.design.recipe import PerRow
from regressa.errors import OptionError
from regressa.families.catalogue import FAMILIES
from regressa.kernels.covariances import Covariance
from regressa.kernels.hyperparameters import Search
from regressa.kernels.notation import Notation, parsed
from regressa.kernels.posterior import Conditioned
from regressa.models.features import prepare_features
from regressa.models.gp_core import EXACT_ROWS, Standardised, factorising, require_room, through_points
from regressa.models.gp_fit import GpFit
from regressa.models.response import check_response
from regressa.models.training import require_count
from regressa.threads import computing

_MOST_PARAMETERS = 2000
_LEAST_FIXED_NOISE = 1e-12  # of the response's variance


@computing
def gp(
    formula: str,
    data: Data,
    *,
    kernel: str = "matern52",
    noise: float | None = None,
    penalised: bool = True,
    exact: bool | None = None,
    inducing: int | None = None,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    offset: PerRow = None,
    seed: int = 0,
) -> GpFit:
    """Fit a Gaussian process, with a length scale for each column and the noise chosen by marginal likelihood.

    Args:
        formula: An R formula, such as "price ~ .".
        data: A frame, a dict of columns, a path or a File.
        kernel: A sum or product of rbf, matern12, matern32, matern52, periodic and linear. Each may name its columns
            and fix its values, as in "rbf + periodic(month, period = 12) * matern52(length = 30)".
        noise: Fix the noise's standard deviation. Zero interpolates.
        penalised: Add weak priors on the length scales and the noise to the marginal likelihood.
        exact: Use the exact method, or inducing points; by default it is exact up to 5,000 rows.
        inducing: The number of inducing points; by default as many as the kernel needs, up to 4,000.
        weights: R's prior weights, inversely proportional to each row's variance: a column or an expression.
        freq_weights: How many rows each row stands for: a column or an expression.
        offset: A known part of the mean: a column or an expression.
        seed: Sets the rows on which the search starts, and the inducing points.
    """
    parsed(kernel)
    if noise is not None and not (isinstance(noise, Real) and 0 <= noise < 1e150):
        raise OptionError(f"noise must be a standard deviation of zero or more, not {noise!r}.")
    for option, value in ("exact", False if exact is None else exact), ("penalised", penalised):
        if value not in (True, False):
            raise OptionError(f"{option} must be True or False, not {value!r}.")
    require_count("inducing", 1 if inducing is None else inducing, 1)
    require_count("seed", seed, 0)
    if exact and inducing:
        raise OptionError("The exact method has no inducing points. Leave out exact= or inducing=.")
    tiles, origin, source = prepare_features(formula, data, weights, freq_weights, offset)
    check_response(tiles, FAMILIES["gaussian"])
    size, observations = origin.census.counted, origin.census.observations
    whole = size <= EXACT_ROWS and not inducing if exact is None else bool(exact)
    require_room(size, tiles.design.size, whole, inducing)
    standardised = Standardised.of(tiles, origin.census, "linear" not in kernel)
    notation = Notation(kernel, standardised.inputs(tiles.design), standardised.scale**2)
    if (free := sum(each.fixed is None for each in notation.parameters)) > _MOST_PARAMETERS:
        raise OptionError(
            f"The kernel has {free:,} hyperparameters to fit; the limit is {_MOST_PARAMETERS:,}. Use fewer columns, "
            "as with pca(), or rg.elastic_net."
        )
    if noise is not None:
        noise = float(np.clip(np.square(noise / standardised.scale) / standardised.weight, _LEAST_FIXED_NOISE, 1e100))
    rows = standardised.gathered(tiles) if whole else standardised.sampled(tiles, size, inducing, int(seed))
    with factorising():
        found = (search := Search(notation, noise, penalised)).run(rows, whole, np.random.default_rng(seed))
        covariance = Covariance(notation.node, found.point)
        if whole:
            state = Conditioned.exactly(covariance, rows)
        else:
            state = through_points(covariance, standardised, tiles, rows.x, observations, inducing, seed)
    parts = standardised, kernel, found.point, noise is not None, float(search.copies), state
    return GpFit(tiles.design, origin, *parts, exact, inducing, seed, found.converged, _source=source)
