"""Training by mini-batches in single precision, until the held-out loss stops falling."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from regressa import progress
from regressa.arrays import Array, Floats
from regressa.errors import ConvergenceError, DataError
from regressa.neural.adam import Adam
from regressa.neural.examples import Examples, held_out
from regressa.neural.heads import Head
from regressa.neural.layers import Layers, Pass

FEW_ROWS = 20_000  # up to here, rows are merged and sorted
_WATCHED = 3000  # training rows whose loss is recorded
_WARM_UP = 20
_GAIN = 5e-4  # in log-likelihood for each observation: less is no progress
_CLEAR = 0.015  # in the same units: what a lighter penalty must gain to be taken, or lose to end the search
_SLOWINGS = 2
_TURNED_FROM = 1000  # observations; with fewer, the quicker steps fit noise sooner too


class Plan(NamedTuple):
    networks: int
    penalty: float
    validation: float
    epochs: int | None
    batch_size: int
    learning_rate: float
    seed: int


class Curves(NamedTuple):
    """Losses at each check, for each unit of weight. The weights that are kept are those of check `best`."""

    epochs: Floats
    training: Floats
    validation: Floats  # NaN if no row was held out
    best: int
    converged: bool

    @property
    def judged(self) -> float:
        """The kept weights' loss on the rows held out, or else in training."""
        return float(np.nan_to_num(self.validation[self.best], nan=self.training[self.best]))


def train(layers: Layers, head: Head, rows: Examples, plan: Plan) -> tuple[Floats, Curves]:
    """It minimises loss / dispersion + penalty * |weights|^2 / 2, and checks a moving average of the weights.

    All the networks see the same batches, in which those rows that one holds out have no weight for it.
    """
    random, total = np.random.default_rng(plan.seed), len(rows.y)
    flat = layers.initial(plan.networks, head.biases, random).astype(np.float32)
    held = held_out(rows, plan.validation, plan.networks, total <= FEW_ROWS, random)
    weights = (rows.counts - held) * rows.precision
    if not (sums := weights.sum(axis=1, keepdims=True)).all():
        raise DataError(f"validation={plan.validation:g} leaves no row to train on. Use a smaller share.")
    watch = _Watch(layers, head, rows, held, random)
    batches = -(-total // plan.batch_size)
    shares, shrinking = weights * (batches / sums), layers.penalised() * plan.penalty
    layers.matrices(shrinking)[-1] *= np.reshape(head.firmness, (-1, 1))
    between = int(np.clip(batches // 4, 10, 250))  # steps from one check to the next
    most = plan.epochs * batches if plan.epochs else max(100 * batches, 5000)
    turned = rows.counts.sum() > _TURNED_FROM or layers.activation == "sigmoid"  # whose units are far from centred
    through, adam, average = Pass(layers, flat), Adam(layers, plan.networks, turned), flat.copy()
    rate, order, patience = plan.learning_rate, _batches(total, batches, random), _Patience(between, head.patience)
    watch.check(average, 0.0)
    kept, state, best, steps, unit = average.copy(), dict(vars(head)), 0, 0, watch.dispersion / watch.precision
    for _ in progress.track(count(), None, "checks of the network"):
        decay = (shrinking * (watch.dispersion / unit / sums)).astype(np.float32)
        for _ in range(min(between, most - steps)):
            batch, steps = next(order), steps + 1
            slopes = head.terms(through.forward(rows.x.take(batch, axis=0)), rows.y[batch], rows.offset[batch])[1]
            slopes = slopes * (shares.take(batch, axis=1)[:, None] / unit)
            gradient = through.backward(slopes.astype(np.float32))
            gradient += decay * flat
            flat -= adam.step(gradient, rate * min(steps / _WARM_UP, 1))
            average += (flat - average) * max(8 / (steps + 7), 1 / (2 * between))
            if not steps % 32:  # the penalty takes a dead unit's weights down to subnormal numbers, which are slow
                for each in (flat, average):
                    each[abs(each) < 1e-7] = 0
        loss = watch.check(average, steps / batches)
        if loss < watch.judged[best]:
            kept, state, best = average.copy(), dict(vars(head)), len(watch.judged) - 1
        scale = watch.dispersion / watch.precision
        if patience.is_spent(steps, loss, min(_GAIN * scale, 0.003 * (watch.judged[0] - watch.judged[best]))):
            rate /= 3
        if patience.spent > _SLOWINGS or steps >= most:
            break
    if not np.isfinite(watch.judged[1:]).any():
        raise ConvergenceError("The network's loss overflowed. Use a smaller learning_rate, or rescale the response.")
    vars(head).update(state)
    epochs, training, validation = np.array(watch.history).T.copy()
    return kept.astype(float), Curves(epochs, training, validation, best, patience.spent > _SLOWINGS)


def tuned(layers: Layers, head: Head, rows: Examples, plan: Plan) -> tuple[Plan, Floats, Curves]:
    """The best of the plan's penalty, a tenth and a hundredth of it, all holding out the same rows.

    A penalty that suits noisy data can hold a network flat where the truth turns quickly.
    """
    precision, first = float(rows.weights.sum() / rows.counts.sum()), dict(vars(head))
    best = plan, *train(layers, head, rows, plan)
    state, clear = dict(vars(head)), max(_CLEAR, 4 / rows.counts.sum())  # few rows judge noisily
    for lighter in (plan._replace(penalty=plan.penalty / divisor) for divisor in (10, 100)):
        if np.isnan(least := best[2].validation[best[2].best]):
            break
        vars(head).update(first)
        weights, curves = train(layers, head, rows, lighter)
        gain = (least - curves.validation[curves.best]) * precision / head.dispersion(least * precision, precision)
        if gain > clear:
            best, state = (lighter, weights, curves), dict(vars(head))
        elif not gain > -clear:
            break
    vars(head).update(state)
    return best


def _batches(total: int, batches: int, random: np.random.Generator) -> Iterator[Array]:
    while True:
        yield from np.array_split(random.permutation(total), batches)


class _Patience:
    """It grows with the steps so far, since slow progress over a long time adds up."""

    def __init__(self, between: int, least: int) -> None:
        self.least, self.mark, self.since, self.spent = max(2 * between, least), np.inf, 0, 0

    def is_spent(self, steps: int, loss: float, gain: float) -> bool:
        if loss < self.mark - gain:
            self.mark, self.since = loss, steps
        if steps - self.since < max(self.least, steps / 10) / (2 if self.spent else 1):
            return False
        self.since, self.spent = steps, self.spent + 1
        return True


class _Watch:
    """The losses of the held-out rows, and of a sample of the others."""

    def __init__(self, layers: Layers, head: Head, rows: Examples, held: Floats, random: np.random.Generator) -> None:
        self.layers, self.head, self.validated = layers, head, bool(held.any())
        sampled = random.random(len(rows.y)) < (_WATCHED if self.validated else 5 * _WATCHED) / len(rows.y)
        chosen = np.flatnonzero(sampled | held.any(axis=0))
        self.rows, held = rows.take(chosen), held[:, chosen]
        self.weights = [each * self.rows.precision for each in ((self.rows.counts - held) * sampled[chosen], held)]
        self.precision = float(rows.weights.sum() / rows.counts.sum())
        self.history: list[tuple[float, float, float]] = []
        self.judged: list[float] = []
        self.dispersion = np.inf

    def _outputs(self, flat: Array) -> Array:
        """Zero where neither loss needs a network's output, if that is so of most."""
        needed = self.weights[0] + self.weights[1] > 0
        if needed.mean() > 0.6:
            return self.layers.apply(flat, self.rows.x)
        outputs = np.zeros((len(flat), self.layers.outputs, len(self.rows.y)), flat.dtype)
        for out, weights, own in zip(outputs, flat, needed, strict=True):
            out[:, own] = self.layers.apply(weights[None], self.rows.x[own])[0]
        return outputs

    def check(self, flat: Array, epoch: float) -> float:
        """The loss that decides when to stop."""
        seen = self._outputs(flat), self.rows.y, self.rows.offset
        self.head.adapt(*seen, self.weights[self.validated])
        losses = self.head.losses(*seen)
        training, validation = (float((losses * each).sum(where=each > 0) / each.sum()) for each in self.weights)
        self.history.append((epoch, training, validation))
        self.judged.append(np.nan_to_num(validation if self.validated else training, nan=np.inf, posinf=np.inf))
        least = max(min(self.judged), 1e-6 * self.judged[0], 1e-300)  # single precision can show no better fit
        self.dispersion = self.head.dispersion(least * self.precision, self.precision)
        return self.judged[-1]
