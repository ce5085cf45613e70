"""A multilayer perceptron."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from regressa.arrays import Floats
from regressa.data.source import Data
from regressa.design.recipe import PerRow
from regressa.errors import DataError, FormulaError, OptionError
from regressa.families.base import Family, eta_range, mean_range
from regressa.families.catalogue import family_of, link_of
from regressa.families.continuous import Gaussian
from regressa.families.discrete import Binomial
from regressa.families.links import Identity, Link, Power
from regressa.families.overdispersed import NegativeBinomial
from regressa.families.special import is_whole
from regressa.models.features import Features, prepare_features
from regressa.models.mlp_fit import MlpClassFit, MlpFit
from regressa.models.multinomial import MAX_LEVELS, with_levels
from regressa.models.network import Options, best_of_inputs, gathered, in_units, rounded, trained_network, widths_of
from regressa.models.response import check_response
from regressa.models.training import Training
from regressa.neural.examples import Examples
from regressa.neural.heads import FamilyHead, SoftmaxHead, ThetaHead
from regressa.neural.layers import Activation
from regressa.neural.training import FEW_ROWS
from regressa.threads import computing

_PENALTY = 3.0
_UNBOUNDED = (-np.inf, np.inf)


@computing
def mlp(
    formula: str,
    data: Data,
    *,
    family: str | Family | None = None,
    link: str | Link | None = None,
    hidden: Sequence[int] | int = (64, 64),
    activation: Activation = "tanh",
    penalty: float | None = None,
    networks: int | None = None,
    validation: float | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    offset: PerRow = None,
    seed: int = 0,
) -> MlpFit | MlpClassFit:
    """Fit a multilayer perceptron. It standardises, shrinks its weights and stops early.

    Args:
        formula: An R formula, such as "price ~ .".
        data: A frame, a dict of columns, a path or a File.
        family: Any of glm's, or softmax. By default gaussian for a number, binomial or softmax for a factor.
        link: By default glm's; but with hidden layers, log for the gamma and inverse Gaussian families.
        hidden: The width of each hidden layer of a network, such as 32,32; or 0 for none.
        activation: The function of a network's hidden units.
        penalty: The precision of a normal prior on each weight; by default 3, or less if held-out rows prefer.
        networks: How many networks to average; by default 5 up to 20,000 rows, and then 1.
        validation: The share of the rows that each network holds out, to decide when to stop.
        epochs: The most passes of a network over the rows.
        batch_size: The rows in a mini-batch.
        learning_rate: The size of the first steps; it falls as progress slows.
        weights: R's prior weights, and the trials of a binomial share: a column or an expression.
        freq_weights: How many rows each row stands for: a column or an expression.
        offset: A known part of the linear predictor: a column or an expression, such as log(years).
        seed: Sets the starting weights, the held-out rows and the batches.
    """
    given = widths_of(hidden), activation, penalty, networks, validation, epochs, batch_size, learning_rate, seed
    options = Options(*given).checked()
    for option in () if options.hidden else ("networks", "validation", "batch_size", "learning_rate"):
        if getattr(options, option) not in (None, 0, 1 if option == "networks" else None):
            raise OptionError(f"Without hidden layers the optimum is found exactly, on all rows. Leave out {option}.")
    softmax = isinstance(family, str) and family.strip().lower() in ("softmax", "multinomial")
    chosen = None if softmax or family is None else family_of(family)
    training = prepare_features(formula, data, weights, freq_weights, offset)
    response = training.tiles.design.response
    assert response is not None
    if not (options.hidden or training.tiles.design.recipe.intercept):
        raise FormulaError("A network always has an intercept. Take the 0 or -1 out of the formula, or use rg.glm.")
    if softmax or (chosen is None and response.factor and len(response.levels) > 2):
        if link is not None:
            raise OptionError("The softmax takes no link. Leave it out.")
        training = with_levels(training, penalised=True)
        return best_of_inputs(training, not options.hidden, partial(_of_classes, training, options))
    if chosen and response.factor and len(response.levels) > 2:
        raise DataError(
            f"The response {response.label} has {len(response.levels):,} levels, which the {chosen.name} family cannot "
            "fit. Leave out the family, to use the softmax."
        )
    chosen = chosen or family_of("binomial" if response.levels else "gaussian")
    fitted = partial(_of_family, training, options, chosen, _link_for(chosen, link, bool(options.hidden)))
    check_response(training.tiles, chosen)
    return best_of_inputs(training, not options.hidden, fitted)


def _link_for(family: Family, link: str | Link | None, hidden: bool) -> Link:
    chosen = link_of(link, family)
    if not hidden or eta_range(family, chosen) == _UNBOUNDED:
        return chosen
    free = link_of("logit" if family.mean_range == (0, 1) else "log", family)
    if link is None and eta_range(family, free) == _UNBOUNDED:
        return free
    raise OptionError(
        f"With the {chosen.name} link, hidden layers could give means outside the {family.name} family's range. "
        f"Use a link without a boundary, such as {free.name}; or no hidden layer."
    )


def _of_family(
    training: Training, options: Options, family: Family, link: Link, features: Features, limits: Floats | None
) -> MlpFit:
    (tiles, origin, source), exact = training, not options.hidden
    rows = gathered(tiles, features, limits, origin.census, options, 1, exact)
    if type(family) is Binomial and not exact and len(rows.y) <= FEW_ROWS and rows.y.dot(1 - rows.y) > 0:
        whole = is_whole(rows.precision) and is_whole(rows.precision * rows.y)
        rows = rows.as_trials().merged() if whole else rows
    free = isinstance(family, NegativeBinomial) and family.theta is None
    start = NegativeBinomial(1.0) if free else family
    level, spread = _null_model(start, link, rows)
    if plain := type(family) is Gaussian and type(link) is Identity:
        rows = rows._replace(y=rounded((rows.y - rows.offset - level) / spread, exact), offset=np.zeros(len(rows.y)))
    head = (ThetaHead if free else FamilyHead)(start, link, *((0.0, 1.0) if plain else (level, spread)))
    network = trained_network(features, head, rows, origin.census, options, exact, _PENALTY)._replace(limits=limits)
    network = in_units(network, spread * spread if plain else 1.0, 0.0)
    fit = MlpFit(
        tiles.design, origin, network, np.nan, head.family, link, level, spread, 1.0, np.nan, 1.0, _source=source
    )
    (deviance, pearson), weight = tiles.sum(fit._misfits), rows.weights.sum()
    if not family.fixed_dispersion:
        # Training residuals are too small to say how new responses will vary.
        count, held_out = origin.census.observations, 2 * weight * network.curves.validation[network.curves.best]
        dispersion = family.loglik_dispersion(np.nan_to_num(held_out, nan=deviance), count, weight)
        left = count - network.layers.size
        growth = (count / left if left > 0 else np.nan) if exact else held_out / deviance if deviance else 1.0
        fit = replace(fit, _dispersion=float(dispersion), _noise=float(growth * pearson / count))
    return replace(fit, deviance=deviance, loglik=fit._from_parts(deviance, tiles.sum(fit._excess)))


def _null_model(family: Family, link: Link, rows: Examples) -> tuple[float, float]:
    """A rough intercept, and how far the linear predictor may be expected to move from it."""
    shares, (low, high) = rows.weights / rows.weights.sum(), mean_range(family, link)
    mean = rows.y[0] + shares @ (rows.y - rows.y[0])
    if not low < mean < high:
        raise DataError(
            f"The response has a mean of {mean:g}, which the {family.name} family with the {link.name} link cannot "
            "give. Check that it varies, and that the family suits it."
        )
    level, bounded = link.link(np.array([mean]))[0] - shares @ rows.offset, eta_range(family, link) != _UNBOUNDED
    for _ in range(50):
        _, score, curvature = family.terms(link, rows.y, level + rows.offset, "expected")
        assert curvature is not None
        step = shares @ score / (information := shares @ curvature)
        if bounded or type(link) is Identity or not rows.offset.any() or not abs(step) > 1e-3:
            break
        level += np.clip(step, -2, 2)
    size = abs(score).max() or 1.0  # so that no square overflows
    spread = size * np.sqrt(shares @ (score / size) ** 2) / information
    spread = spread if 0 < spread < np.inf else 1.0
    return float(level), float(spread if isinstance(link, Identity | Power) else min(spread, 1.0))


def _of_classes(training: Training, options: Options, features: Features, limits: Floats | None) -> MlpClassFit:
    (tiles, origin, source), exact = training, not options.hidden
    response = tiles.design.response
    assert response is not None
    if tiles.design.recipe.offsets:
        raise FormulaError("The softmax takes no offset, since it has a linear predictor for each level.")
    if not 2 <= (count := len(response.levels)) <= MAX_LEVELS:
        raise DataError(
            f"The response {response.label} has {count:,} different values; the softmax takes 2 to {MAX_LEVELS}. "
            "A measured response must be a numeric column."
        )
    rows = gathered(tiles, features, limits, origin.census, options, count, exact)
    head = SoftmaxHead(np.bincount(rows.y.astype(np.intp), rows.weights, count).astype(float))
    network = trained_network(features, head, rows, origin.census, options, exact, _PENALTY)._replace(limits=limits)
    fit = MlpClassFit(tiles.design, origin, network, np.nan, _source=source)
    return replace(fit, loglik=tiles.sum(fit._loglik))
