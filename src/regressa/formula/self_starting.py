"""R's self-starting curves, and the values of their nonlinear parameters that suit a predictor's values."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats


class SelfStarting(NamedTuple):
    arguments: tuple[str, ...]  # the predictor, then the parameters
    text: str
    guesses: Callable[[Floats], dict[str, Floats]]  # equally many for each parameter that is not linear


def _sigmoids(x: Floats, signs: tuple[int, ...] = (1, -1)) -> dict[str, Floats]:
    span = np.ptp(x) or 1.0
    middles = np.r_[np.quantile(x, np.linspace(0, 1, 13)), x.min() + span * np.linspace(-0.5, 1.5, 11)]
    middle, width = np.meshgrid(middles, np.outer(signs, span * np.geomspace(0.005, 1, 9)))
    return {"xmid": middle.ravel(), "scal": width.ravel()}


def _gompertz(x: Floats) -> dict[str, Floats]:
    middle, width = _sigmoids(x).values()
    return {"b2": np.outer((1, -1), np.exp(middle / width)).ravel(), "b3": np.tile(np.exp(-1 / width), 2)}


def _lengths(x: Floats) -> Floats:
    return (np.ptp(x) or 1.0) * np.geomspace(1e-4, 30, 45)


def _rates(x: Floats) -> dict[str, Floats]:
    return {"lrc": -np.log(_lengths(x))}


def _shifted_rates(x: Floats) -> dict[str, Floats]:
    lengths = np.tile(_lengths(x), 5)
    return {"lrc": -np.log(lengths), "c0": x.min() + lengths * np.repeat((-2, -1, -0.3, 0, 0.5), len(lengths) // 5)}


CURVES = {
    name: SelfStarting(tuple(arguments.split()), text, guesses)
    for name, arguments, text, guesses in (
        ("SSlogis", "input Asym xmid scal", "Asym / (1 + exp((xmid - input) / scal))", _sigmoids),
        (
            "SSfpl",
            "input A B xmid scal",
            "A + (B - A) / (1 + exp((xmid - input) / scal))",
            lambda x: _sigmoids(x, (1,)),
        ),
        ("SSmicmen", "input Vm K", "Vm * input / (K + input)", lambda x: {"K": _lengths(x)}),
        ("SSasymp", "input Asym R0 lrc", "Asym + (R0 - Asym) * exp(-exp(lrc) * input)", _rates),
        ("SSasympOrig", "input Asym lrc", "-Asym * expm1(-exp(lrc) * input)", _rates),
        ("SSasympOff", "input Asym lrc c0", "-Asym * expm1(-exp(lrc) * (input - c0))", _shifted_rates),
        ("SSgompertz", "x Asym b2 b3", "Asym * exp(-b2 * b3^x)", _gompertz),
    )
}
