"""Entropy and divergence of distributions, and the functions that turn scores into probabilities."""

from numbers import Real
from typing import Any

import numpy as np

from regressa.arrays import Floats
from regressa.errors import DataError, OptionError
from regressa.families.links import LINKS
from regressa.metrics.classes import surprises
from regressa.metrics.inputs import Values
from regressa.threads import computing


@computing
def entropy(p: Values, *, base: float = np.e) -> Any:
    """Of probabilities or counts, or of each row of a table of them. `base=2` gives bits."""
    shares = _distribution("p", p)
    return _in_base(surprises(shares, shares), base)


@computing
def kl_divergence(p: Values, q: Values, *, base: float = np.e) -> Any:
    """The mean of log(p / q) under `p`, for two distributions or row by row. Infinite if `q` rules out what occurs."""
    own, other = _distribution("p", p), _distribution("q", q)
    if own.shape != other.shape:
        raise DataError(f"p has the shape {own.T.shape}, but q has {other.T.shape}. Give both the same classes.")
    return _in_base(np.maximum(surprises(own, other / own), 0.0), base)


@computing
def sigmoid(x: Values, *, temperature: float = 1.0) -> Any:
    """1 / (1 + exp(-x / temperature)), of a number or of each in an array."""
    scores = _array("x", x) / _positive("temperature", temperature)
    return _plain(LINKS["logit"].inverse(scores.ravel()).reshape(scores.shape))


@computing
def softmax(x: Values, *, temperature: float = 1.0) -> Floats:
    """Probabilities in proportion to exp(x / temperature), for a list of scores or for each row of a table."""
    scores = _classes("x", x)
    top = scores.max(axis=-1, keepdims=True)
    if not np.isfinite(top).all():
        raise DataError("The largest score in x is infinite, so the probabilities are undefined. Give finite scores.")
    powers = np.exp((scores - top) / _positive("temperature", temperature))
    return powers / powers.sum(axis=-1, keepdims=True)


def _array(name: str, values: Values) -> Floats:
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError):
        raise DataError(f"{name} must hold numbers alone, none missing, in rows of equal length.") from None
    if (missing := np.isnan(np.atleast_1d(array))).any():
        raise DataError(f"{name} is missing in row {np.argwhere(missing)[0, 0] + 1:,}. Leave that out.")
    return array


def _classes(name: str, values: Values) -> Floats:
    array = _array(name, values)
    if not array.ndim or not array.shape[-1]:
        raise DataError(f"{name} must have a number for each class, as in [0.2, 0.8].")
    return array


def _distribution(name: str, values: Values) -> Floats:
    """With the classes along the first axis."""
    counts = _classes(name, values).T
    totals = counts.sum(axis=0)
    if (counts < 0).any() or not np.all((totals > 0) & (totals < np.inf)):
        raise DataError(f"{name} must hold probabilities or counts: finite, none negative, and not all zero.")
    return counts / totals


def _positive(option: str, value: float) -> float:
    if not (isinstance(value, Real) and 0 < value < np.inf):
        raise OptionError(f"{option} must be a positive number, not {value!r}.")
    return value


def _in_base(nats: Floats, base: float) -> Any:
    if _positive("base", base) <= 1:
        raise OptionError(f"base must be above 1, such as 2 for bits, not {base!r}.")
    return _plain(nats.T / np.log(base) + 0.0)


def _plain(values: Floats) -> Any:
    return values if values.ndim else float(values)
