"""Likelihoods of a network's outputs, which come by network, output and row."""

from abc import ABC, abstractmethod

import numpy as np

from regressa.arrays import Array, Floats
from regressa.families.base import Family, eta_range
from regressa.families.discrete import Poisson
from regressa.families.links import Link
from regressa.families.overdispersed import NegativeBinomial
from regressa.neural.mixtures import LOG_ROOT_TWO_PI, deviations, log_shares

_LOG_THETAS = (-12.0, 20.0)
_WORST = 6.0  # minus the log density of a standardised response
_NUDGE = 1e-3


class Head(ABC):
    biases: Floats  # the outputs that suit a row about which nothing is known
    patience = 100  # the fewest steps without progress that make a plateau
    firmness: Floats | float = 1.0  # multiplies the penalty on each output's own weights

    @abstractmethod
    def terms(self, outputs: Array, y: Floats, offset: Floats) -> tuple[Array, Array]:
        """Each row's loss at weight one, by network; and its derivatives in the outputs."""

    def losses(self, outputs: Array, y: Floats, offset: Floats) -> Array:
        """With any part that does not depend on the outputs but changes in training."""
        return self.terms(outputs, y, offset)[0]

    def dispersion(self, loss: float, precision: float) -> float:
        """What divides the loss to make it a log-likelihood, from the loss and the weight of a typical observation."""
        return 1.0

    def adapt(self, outputs: Array, y: Floats, offset: Floats, weights: Floats) -> float:
        """Move any parameter of the likelihood's own towards its best value, and say by how much."""
        return 0.0


class FamilyHead(Head):
    """Half the deviance, where the linear predictor is level + spread * output + offset."""

    def __init__(self, family: Family, link: Link, level: float, spread: float) -> None:
        self.family, self.link, self.level, self.spread = family, link, level, spread
        self.bounds, self.biases = eta_range(family, link), np.zeros(1)

    def terms(self, outputs: Array, y: Floats, offset: Floats) -> tuple[Array, Array]:
        eta, y = self._flat(outputs, y, offset)
        deviance, score, _ = self.family.terms(self.link, y, eta, None)
        if self.bounds != (-np.inf, np.inf):
            deviance = np.where((self.bounds[0] < eta) & (eta < self.bounds[1]), deviance, np.inf)
        return deviance.reshape(len(outputs), -1) / 2, score.reshape(outputs.shape) * -self.spread

    def dispersion(self, loss: float, precision: float) -> float:
        """Counts that vary more than their family allows are no better evidence than their spread shows."""
        return max(2 * loss, 1.0 * self.family.fixed_dispersion)

    def _flat(self, outputs: Array, y: Floats, offset: Floats) -> tuple[Floats, Floats]:
        eta = np.multiply(outputs[:, 0], self.spread, dtype=float)
        eta += offset + self.level
        return eta.ravel(), y if len(eta) == 1 else np.tile(y, len(eta))


class ThetaHead(FamilyHead):
    """A negative binomial whose theta is learnt too. Its losses are measured from the saturated Poisson model."""

    family: NegativeBinomial

    def losses(self, outputs: Array, y: Floats, offset: Floats) -> Array:
        gap = Poisson().saturated_loglik(whole := np.rint(y), 1.0) - self.family.saturated_loglik(whole, 1.0)
        return super().losses(outputs, y, offset) + gap

    def dispersion(self, loss: float, precision: float) -> float:
        return 1.0

    def adapt(self, outputs: Array, y: Floats, offset: Floats, weights: Floats) -> float:
        """A step of Newton's method in log theta."""
        used = weights.ravel() > 0
        eta, y = (each[used] for each in self._flat(outputs, y, offset))

        def loss(log_theta: float) -> float:
            family = NegativeBinomial(float(np.exp(log_theta)))
            rows = family.terms(self.link, y, eta, None).deviance / 2 - family.saturated_loglik(y, 1.0)
            return float(rows @ weights.ravel()[used])

        here = float(np.log(self.family.theta or 1.0))
        below, middle, above = (loss(here + change) for change in (-_NUDGE, 0, _NUDGE))
        slope, bend = (above - below) / 2, above - 2 * middle + below
        step = np.nan_to_num(np.clip(-_NUDGE * slope / bend, -2, 2) if bend > 0 else -2 * np.sign(slope))
        there = float(np.clip(here + step, *_LOG_THETAS))
        while abs(there - here) > _NUDGE and not loss(there) < middle:
            there = (here + there) / 2
        self.family = NegativeBinomial(float(np.exp(there)))
        return abs(there - here)


class SoftmaxHead(Head):
    """An output for each level. `y` holds the levels' places."""

    def __init__(self, totals: Floats) -> None:
        self.biases = np.log(np.maximum(totals / totals.sum(), 1e-12))

    def terms(self, outputs: Array, y: Floats, offset: Floats) -> tuple[Array, Array]:
        logs, seen = log_shares(outputs, 1), (slice(None), y.astype(np.intp), np.arange(len(y)))
        slopes = np.exp(logs)
        slopes[seen] -= 1
        return -logs[seen], slopes


class MixtureHead(Head):
    """Normal components: first the logits of all, then the means, then what `deviations` takes."""

    patience = 400  # a few fixed components explain a curve's spread, and it takes long to leave them for its shape

    def __init__(self, means: Floats, floor: float) -> None:
        self.floor, count = floor, len(means)
        self.biases = np.concatenate([np.zeros(count), means, np.full(count, -np.log(count) / 2)])
        # On few rows, shares and deviations that move as freely as the means fit single rows before those find a curve.
        self.firmness = np.repeat([10.0, 1.0, 100.0], count)

    def terms(self, outputs: Array, y: Floats, offset: Floats) -> tuple[Array, Array]:
        logits, means, scales = outputs.astype(float).reshape(len(outputs), 3, -1, len(y)).swapaxes(0, 1)
        priors, sd = log_shares(logits, 1), deviations(scales, self.floor)
        z = (y - means) / sd
        joint = priors - np.log(sd) - z * z / 2
        top = joint.max(axis=1, keepdims=True)
        shares = np.exp(joint - top)
        shares /= (total := shares.sum(axis=1, keepdims=True))
        slopes = [np.exp(priors) - shares, -shares * z / sd, shares * (1 - z * z) * (1 - self.floor / sd)]
        return LOG_ROOT_TWO_PI - (top + np.log(total))[:, 0], np.concatenate(slopes, axis=1)

    def losses(self, outputs: Array, y: Floats, offset: Floats) -> Array:
        """Bounded, or one held-out row that a narrow component misses would decide when all the networks stop."""
        return np.minimum(self.terms(outputs, y, offset)[0], _WORST)

    def dispersion(self, loss: float, precision: float) -> float:
        return precision
