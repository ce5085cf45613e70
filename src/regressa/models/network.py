"""What the two kinds of neural network share: their options, their rows, and the trained weights."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, TypeVar, get_args

import numpy as np

from regressa.arrays import Floats
from regressa.data.output import Frame
from regressa.design.learning import Census
from regressa.design.tiles import Tile, Tiles
from regressa.display.summary import Grid, Summary, figure
from regressa.errors import OptionError, listing
from regressa.models.features import Features, require_between
from regressa.models.fit import Fit
from regressa.models.storage import saveable
from regressa.models.training import Training, require_choice, require_count
from regressa.neural.examples import Examples
from regressa.neural.heads import Head
from regressa.neural.layers import Activation, Layers
from regressa.neural.linear import solve
from regressa.neural.training import FEW_ROWS, Curves, Plan, train, tuned
from regressa.resources import require_memory_for

MOST_LAYERS, MOST_UNITS, MOST_NETWORKS = 20, 10_000, 100
_FOLDS = 5
_HELD_OUT = _SAMPLED_ROWS = 10_000
_TUNED_TO = 5000  # observations; more of them outweigh the usual penalty

Trained = TypeVar("Trained", bound="NetworkFit")

for _part in (Layers, Plan, Curves):
    saveable(_part)


@saveable
class Network(NamedTuple):
    features: Features
    layers: Layers
    plan: Plan
    weights: Floats
    curves: Curves
    limits: Floats | None = None  # the least and the most of each input

    def outputs(self, tile: Tile) -> Floats:
        """In double precision, by network, output and row."""
        return self.layers.apply(self.weights, _inputs(self.features, self.limits, tile))


class Options(NamedTuple):
    """As the user gave them, once checked. None leaves the choice to the size of the data."""

    hidden: tuple[int, ...]
    activation: Activation
    penalty: float | None
    networks: int | None
    validation: float | None
    epochs: int | None
    batch_size: int | None
    learning_rate: float | None
    seed: int

    def checked(self) -> "Options":
        require_choice("activation", self.activation, get_args(Activation))
        require_count("seed", self.seed, 0)
        for option, most in (("networks", MOST_NETWORKS), ("epochs", np.inf), ("batch_size", np.inf)):
            if (value := getattr(self, option)) is not None:
                require_count(option, value, 1, most)
        for option, *ends in (("penalty", 0, 1e12), ("validation", 0, 0.9), ("learning_rate", 1e-9, 10)):
            if (value := getattr(self, option)) is not None:
                require_between(option, value, *ends)
        return self

    def plan(self, census: Census, rows: int) -> Plan:
        few = census.observations <= FEW_ROWS
        held = 1 / _FOLDS if few else np.clip(_HELD_OUT / census.observations, 0.02, 0.1)
        return Plan(
            int(self.networks or (_FOLDS if few and self.validation != 0 else 1)),
            float(self.penalty or 0),
            float(held if self.validation is None else self.validation),
            self.epochs and int(self.epochs),
            int(min(self.batch_size or (128 if few else 512), rows)),
            float(self.learning_rate or 0.01 * min(64 / max((*self.hidden, 1)), 1) ** 0.5),
            int(self.seed),
        )


def widths_of(hidden: Any) -> tuple[int, ...]:
    widths = [hidden] if isinstance(hidden, Integral) else hidden.tolist() if isinstance(hidden, np.ndarray) else hidden
    if not isinstance(widths, Sequence) or isinstance(widths, str) or len(widths) > MOST_LAYERS:
        raise OptionError(
            f"hidden must be up to {MOST_LAYERS} layers' widths, such as (32, 32), or () for none; not {hidden!r}."
        )
    if list(widths) == [0]:
        return ()
    for width in widths:
        require_count("Each width in hidden", width, 1, MOST_UNITS)
    return tuple(map(int, widths))


def best_of_inputs(training: Training, exact: bool, fitted: Callable[[Features, Floats | None], Trained]) -> Trained:
    """A gross outlier squeezes the rest of its column into a point. But the far values may also be all that matters."""
    tiles, rows = training.tiles, training.origin.census.counted
    features = Features.of(tiles, slice(0 if exact else None))
    plain, share = fitted(features, None), min(_SAMPLED_ROWS, 2**22 / len(features.names)) / rows
    if exact or not (bulk := features.without_outliers(features.sampled(tiles, share, 0), 0.25)):
        return plain
    return min(plain, fitted(*bulk), key=lambda fit: fit._network.curves.judged)


def gathered(
    tiles: Tiles, features: Features, limits: Floats | None, census: Census, options: Options, outputs: int, exact: bool
) -> Examples:
    """All the rows that count, unless training would not fit in memory."""
    rows, columns = census.counted, len(features.names)
    plan, layers = options.plan(census, rows), Layers(columns, options.hidden, outputs, options.activation)
    watched = rows * min(plan.validation * plan.networks, 1)
    if exact:
        needed = 8.0 * (rows * (columns + 10 + outputs) + 5 * columns**2 + 70 * layers.size)
    else:
        units = 16 * (plan.batch_size * sum(options.hidden) + 4 * outputs * (watched + plan.batch_size))
        needed = 4.0 * (rows + watched) * (columns + 20) + plan.networks * (40.0 * rows + 64 * layers.size + units)
    needed += 32.0 * rows * columns * (rows <= FEW_ROWS and not exact)
    subject = f"Training {layers.size:,} weights on {rows:,} rows of {columns:,} columns"
    require_memory_for(subject, needed, "Use a sample of the rows, fewer columns or smaller layers")
    kind = float if exact else np.float32

    def work(tile: Tile) -> Examples:
        offset = np.zeros(tile.count) if tile.offset is None else tile.offset
        counts = np.ones(tile.count) if tile.frequency is None else tile.frequency
        return Examples(_inputs(features, limits, tile, kind), tile.y, offset, tile.precision, counts)

    whole, filled = Examples(np.empty((rows, columns + 1), kind), *np.empty((4, rows))), 0
    for part in tiles.each(work):
        for out, values in zip(whole, part, strict=True):
            out[filled : filled + len(values)] = values
        filled += len(part.y)
    whole = whole.take(slice(filled))
    return whole.merged() if filled <= FEW_ROWS and not exact else whole


def rounded(values: Floats, exact: bool) -> Floats:
    """Training magnifies any difference, so the rounding that comes with a change of units is taken out first."""
    return values if exact else values.round(9).astype(np.float32).astype(float)


def trained_network(
    features: Features, head: Head, rows: Examples, census: Census, options: Options, exact: bool, usual: float
) -> Network:
    """Unless a penalty is given it is the `usual` one, or on small data a lighter one if the held-out rows say so."""
    layers = Layers(len(features.names), options.hidden, len(head.biases), options.activation)
    plan = options.plan(census, len(rows.y))
    if options.penalty is None:
        plan = plan._replace(penalty=usual)
    if exact:
        plan = plan._replace(networks=1, validation=0.0)
        return Network(features, layers, plan, *solve(layers, head, rows, plan))
    if options.penalty is None and census.observations <= _TUNED_TO:
        return Network(features, layers, *tuned(layers, head, rows, plan))
    return Network(features, layers, plan, *train(layers, head, rows, plan))


def in_units(network: Network, factor: float, shift: float) -> Network:
    """With its losses converted from those of a standardised response."""
    curves = network.curves
    training, validation = (factor * each + shift for each in (curves.training, curves.validation))
    return network._replace(curves=curves._replace(training=training, validation=validation))


def _inputs(features: Features, limits: Floats | None, tile: Tile, kind: Any = float) -> Floats:
    x, values = np.ones((tile.count, len(features.names) + 1), kind), features.matrix(tile, "F")
    x[:, :-1] = values if limits is None else values.clip(*limits)
    return x


@dataclass(frozen=True, eq=False, repr=False)
class NetworkFit(Fit):
    """One neural network, or the average of several. `loglik` is that of the training rows."""

    _network: Network
    loglik: float

    @property
    def hidden(self) -> tuple[int, ...]:
        return self._network.layers.hidden

    @property
    def converged(self) -> bool:
        """Whether training stopped by itself, and not at the limit of epochs."""
        return self._network.curves.converged

    def losses(self) -> Frame:
        """The loss curves: a row for each check, with its `epoch` and the `training` and `validation` losses."""
        curves = self._network.curves
        columns = {"epoch": curves.epochs, "training": curves.training, "validation": curves.validation}
        return self._table({name: values.copy() for name, values in columns.items()})

    @property
    def _loss_label(self) -> str:
        return "Half the mean deviance"

    @abstractmethod
    def _loglik(self, tile: Tile) -> float: ...

    def _scores(self, tiles: Tiles) -> dict[str, float]:
        """Also the log-likelihood, and its mean over the observations."""

        def work(tile: Tile) -> tuple[float, float]:
            known = tile.only(~np.isnan(np.atleast_2d(self._mean(tile))[0]))
            return (self._loglik(known), self._observations(known)) if known.count else (0.0, 0.0)

        if not (scores := super()._scores(tiles)):
            return scores
        loglik, observations = tiles.sum(work)
        return scores | {"loglik": loglik, "mean_loglik": loglik / observations}

    def _observations(self, tile: Tile) -> float:
        """What the log-likelihood is a sum over."""
        return tile.weight

    def _statistics(self) -> dict[str, Any]:
        _, layers, plan, _, curves, _ = self._network
        return {
            "networks": plan.networks,
            "parameters": layers.size,
            "penalty": plan.penalty,
            "epochs": float(curves.epochs[curves.best]),
            "training_loss": float(curves.training[curves.best]),
            "validation_loss": float(curves.validation[curves.best]),
            "loglik": self.loglik,
            "converged": self.converged,
            "nobs": self.nobs,
        }

    def _summary(self, title: str, own: list[tuple[str, str]], notes: list[str]) -> Summary:
        (features, layers, plan, _, curves, limits), found = self._network, self._statistics()
        shape = [
            ("Inputs", f"{layers.inputs:,}", ""),
            *((f"Hidden {k}", f"{width:,}", layers.activation) for k, width in enumerate(layers.hidden, 1)),
            ("Outputs", f"{layers.outputs:,}", ""),
        ]
        loss = f"{figure(found['training_loss'])} in training"
        if np.isfinite(found["validation_loss"]):
            loss += f", {figure(found['validation_loss'])} in validation"
            each = f"The average of {plan.networks} networks, each of which" if plan.networks > 1 else "The network"
            notes = [f"{each} held out {100 * plan.validation:.3g}% of the rows to decide when to stop.", *notes]
        if limits is not None:
            held = listing(features.names[place] for place in np.flatnonzero(np.isfinite(limits[0])))
            notes = [*notes, f"Gross outliers in {held} count as if they lay just beyond the other rows."]
        if not self.converged:
            notes = [*notes, "Training reached its limit of epochs. A larger epochs= may fit better."]
        facts = [
            ("Weights and biases", f"{layers.size:,}, with penalty {plan.penalty:g}"),
            ("Epochs", f"{found['epochs']:.4g} kept, of {curves.epochs[-1]:.4g}"),
            (self._loss_label, loss),
            *own,
            *[("Log-likelihood", figure(self.loglik))] * (not np.isnan(self.loglik)),
            ("Observations", str(self.nobs)),
        ]
        grid = Grid(("Layer", "Units", "Activation"), shape, "lrl")
        return Summary(title, self._call(), grid, facts, notes + self._row_notes())

    def _verify(self) -> None:
        features, layers, plan, weights, curves, limits = self._network
        if limits is not None and limits.shape != (2, layers.inputs):
            raise ValueError("the limits do not match the inputs")
        if weights.shape != (plan.networks, layers.size) or layers.inputs != len(features.names):
            raise ValueError("the weights do not match the layers")
        if layers.activation not in get_args(Activation) or len({each.shape for each in curves[:3]}) > 1:
            raise ValueError("the network's parts do not match")
        super()._verify()
