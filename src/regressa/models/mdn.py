"""A mixture density network."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from regressa.arrays import Floats
from regressa.data.source import Data
from regressa.design.recipe import PerRow
from regressa.design.rows import Rows
from regressa.errors import DataError
from regressa.models.features import Features, prepare_features, standardised
from regressa.models.mdn_fit import MdnFit
from regressa.models.network import Options, best_of_inputs, gathered, in_units, rounded, trained_network, widths_of
from regressa.models.response import require_one_number
from regressa.models.training import Training, require_count
from regressa.neural.heads import MixtureHead
from regressa.neural.layers import Activation
from regressa.threads import computing

MOST_COMPONENTS = 50
_PENALTY = 0.5
_FLOORS = (1e-4, 0.1)  # of a component's standard deviation, in those of the response


@computing
def mdn(
    formula: str,
    data: Data,
    *,
    components: int = 3,
    hidden: Sequence[int] | int = (32, 32),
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
) -> MdnFit:
    """Fit a mixture density network, which gives each row a mixture of normal distributions for its response.

    Args:
        formula: An R formula, such as "angle ~ x + y".
        data: A frame, a dict of columns, a path or a File.
        components: The number of components in the mixture.
        hidden: The width of each hidden layer of a network, such as 32,32; or 0 for none.
        activation: The function of a network's hidden units.
        penalty: The precision of a normal prior on each weight; by default 0.5, or less if held-out rows prefer.
        networks: How many networks to average; by default 5 up to 20,000 rows, and then 1.
        validation: The share of the rows that each network holds out, to decide when to stop.
        epochs: The most passes of a network over the rows.
        batch_size: The rows in a mini-batch.
        learning_rate: The size of the first steps; it falls as progress slows.
        weights: What multiplies each row's log-likelihood: a column or an expression.
        freq_weights: How many rows each row stands for: a column or an expression.
        offset: A known shift of the response: a column or an expression.
        seed: Sets the starting weights, the held-out rows and the batches.
    """
    require_count("components", components, 1, MOST_COMPONENTS)
    given = widths_of(hidden), activation, penalty, networks, validation, epochs, batch_size, learning_rate, seed
    options = Options(*given).checked()
    training = prepare_features(formula, data, weights, freq_weights, offset)
    require_one_number("mdn", training.tiles.design)
    return best_of_inputs(training, False, partial(_fitted, training, options, components))


def _fitted(training: Training, options: Options, components: int, features: Features, limits: Floats | None) -> MdnFit:
    tiles, origin, source = training
    response = tiles.design.response
    assert response is not None
    rows = gathered(tiles, features, limits, origin.census, options, 3 * components, False)
    scaled, level, spread = standardised(
        Rows(rows.x, rows.counts, rows.weights, rows.y - rows.offset, np.empty(0, int))
    )
    rows = rows._replace(y=rounded(scaled.y, False))
    if len(distinct := np.unique(rows.y)) < 2:
        raise DataError(f"The response {response.label} is the same in every row, so it has no density to estimate.")
    # A response that was rounded says nothing of the density within one step.
    floor = float(np.clip(np.diff(distinct).min() / 12**0.5, *_FLOORS))
    means = np.quantile(rows.y, (np.arange(components) + 0.5) / components, method="inverted_cdf", weights=rows.counts)
    head = MixtureHead(means + np.linspace(-0.05, 0.05, components), floor)  # equal components would never part
    network = trained_network(features, head, rows, origin.census, options, False, _PENALTY)._replace(limits=limits)
    network = in_units(network, 1.0, np.log(spread))
    fit = MdnFit(tiles.design, origin, network, np.nan, level, spread, floor, _source=source)
    return replace(fit, loglik=tiles.sum(fit._loglik))
