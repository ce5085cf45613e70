"""Functions that learn a statistic of the training rows: summaries, scale and normalize."""

from collections.abc import Callable
from typing import Any

import numpy as np

from regressa.column import Column
from regressa.formula.arguments import Function, Misuse, State, constants, flag, number, vector
from regressa.formula.training import Training


def recall(state: State) -> Column:
    """A summary's value needs no rows."""
    return Column(state["kind"], state["value"], constant=True)


def _remember(value: Any, like: Column | None) -> State:
    kind = like.kind if like and like.kind != "boolean" else "number"
    return {"value": np.atleast_1d(np.asarray(value, float)), "kind": kind}


def _summary(measure: Callable[[Training], Any], same_units: bool = True) -> Function:
    def learn(training: Training, x: Column, *, na_rm: Column | None = None) -> State:
        flag(na_rm, "na.rm", True)  # accepted for R's sake: missing values are always passed over
        return _remember(measure(training), x if same_units else None)

    return Function(recall, learn)


def _learn_quantile(
    training: Training,
    x: Column,
    probs: Column | None = None,
    na_rm: Column | None = None,
    *,
    type_: Column | None = None,
) -> State:
    flag(na_rm, "na.rm", True)
    if number(type_, "type", 7) != 7:
        raise Misuse("only type = 7, R's default, is available")
    shares = np.linspace(0, 1, 5) if probs is None else constants(probs, "probs")
    if shares.min() < 0 or shares.max() > 1:
        raise Misuse("probs must lie between 0 and 1")
    return _remember(training.quantiles(shares), x)


def _learn_scale(training: Training, x: Column, center: Column | None = None, scale: Column | None = None) -> State:
    if center is None or center.kind == "boolean":
        shift = training.mean if flag(center, "center", True) else 0.0
    else:
        shift = number(center, "center")
    if scale is None or scale.kind == "boolean":
        return _shift_and_divide(shift, training.spread(shift) if flag(scale, "scale", True) else 1.0)
    return _shift_and_divide(shift, number(scale, "scale"))


def _learn_normalize(training: Training, x: Column) -> State:
    low, high = training.range
    return _shift_and_divide(low, high - low)


def _shift_and_divide(shift: float, divisor: float) -> State:
    if divisor == 0:
        raise Misuse("every value is the same, so there is no spread to divide by; leave the term out")
    return {"shift": shift, "divisor": divisor}


def _rescale(state: State, x: Column) -> Column:
    return Column("number", (vector(x) - state["shift"]) / state["divisor"], constant=x.constant)


FUNCTIONS = {
    "mean": _summary(lambda x: x.mean),
    "median": _summary(lambda x: x.quantiles(np.array([0.5]))),
    "min": _summary(lambda x: x.range[0]),
    "max": _summary(lambda x: x.range[1]),
    "range": _summary(lambda x: np.array(x.range)),
    "sum": _summary(lambda x: x.sum, same_units=False),
    "sd": _summary(lambda x: x.spread(x.mean), same_units=False),
    "var": _summary(lambda x: np.square(x.spread(x.mean)), same_units=False),
    "IQR": _summary(lambda x: np.diff(x.quantiles(np.array([0.25, 0.75]))), same_units=False),
    "quantile": Function(recall, _learn_quantile),
    "scale": Function(_rescale, _learn_scale),
    "normalize": Function(_rescale, _learn_normalize),
}
