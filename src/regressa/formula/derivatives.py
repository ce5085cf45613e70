"""Arithmetic as a list of steps, to which the steps of its own derivatives can be added (reverse accumulation)."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from regressa.formula.arithmetic import ELEMENTARY, special
from regressa.formula.syntax import Node, parse_expression

# The derivative by each argument, where u and v are the first two arguments and f is the value.
_SMOOTH = {
    "+": "1; 1",
    "-": "1; -1",
    "*": "v; u",
    "/": "1 / v; -f / v",
    "^": "v * u^(v - 1); f * log(u)",
    "negative": "-1",
    "exp": "f",
    "expm1": "exp(u)",
    "sqrt": "0.5 / f",
    "log": "1 / u",
    "log1p": "1 / (1 + u)",
    "log2": "1 / log(2) / u",
    "log10": "1 / log(10) / u",
    "sin": "cos(u)",
    "cos": "-sin(u)",
    "tan": "1 + f^2",
    "sinpi": "acos(-1) * cospi(u)",
    "cospi": "-acos(-1) * sinpi(u)",
    "sinh": "cosh(u)",
    "cosh": "sinh(u)",
    "tanh": "1 / cosh(u)^2",
    "asin": "1 / sqrt(1 - u^2)",
    "acos": "-1 / sqrt(1 - u^2)",
    "atan": "1 / (1 + u^2)",
    "asinh": "1 / sqrt(u^2 + 1)",
    "acosh": "1 / sqrt(u^2 - 1)",
    "atanh": "1 / (1 - u^2)",
    "atan2": "v / (u^2 + v^2); -u / (u^2 + v^2)",
    "gamma": "f * digamma(u)",
    "lgamma": "digamma(u)",
    "factorial": "f * digamma(u + 1)",
    "lfactorial": "digamma(u + 1)",
    "digamma": "trigamma(u)",
    "plogis": "f * plogis(-u)",
    "qlogis": "1 / (u * (1 - u))",
    "pnorm": "exp(-u^2 / 2) / sqrt(2 * acos(-1))",
    "qnorm": "exp(f^2 / 2) * sqrt(2 * acos(-1))",
}
_TESTS = {"<": np.less, ">": np.greater, "<=": np.less_equal, ">=": np.greater_equal, "==": np.equal}
_LOGIC: dict[str, Any] = _TESTS | {"!=": np.not_equal, "&": np.logical_and, "|": np.logical_or}
_KINKED = {"abs": "sign(u)", "sign": "0", "pmax": "u >= v; u < v", "pmin": "u <= v; u > v"}
_KINKED |= {"ifelse": "0; u != 0; u == 0"} | dict.fromkeys(_LOGIC, "0; 0")
RULES = _SMOOTH | _KINKED


def _as_numbers(test: Any) -> Callable[..., Any]:
    return lambda u, v: test(u, v) * 1.0


_VALUES: dict[str, Callable[..., Any]] = {
    **ELEMENTARY,
    **{name: _as_numbers(test) for name, test in _LOGIC.items()},
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
    "negative": operator.neg,
    "log": np.log,
    "atan2": np.arctan2,
    "pmax": np.maximum,
    "pmin": np.minimum,
    "ifelse": lambda test, yes, no: np.where(test != 0, yes, no),
    "trigamma": lambda u: special("zeta", np.array(2.0), u),
}
# In a derivative, zero times anything is zero: that is the limit for x^b at x = 0, and right for a branch not taken.
_ABSORBING: dict[Any, Callable[..., Any]] = {
    operator.mul: lambda u, v: np.where((u == 0) | (v == 0), 0.0, u * v),
    operator.truediv: lambda u, v: np.where(u == 0, 0.0, u / v),
}


class Step(NamedTuple):
    slot: int
    compute: Callable[..., Any]
    arguments: tuple[int, ...]
    name: str


class Tape:
    """Values lie in numbered slots, the parameters first. A step that is asked for twice is made once."""

    def __init__(self, parameters: int) -> None:
        self.constants: list[Any] = [None] * parameters
        self.depends = [1 << place for place in range(parameters)]  # on which parameters, as bits
        self.kinked = 0  # the parameters in which something is not smooth
        self.steps: list[Step] = []
        self._known: dict[Any, int] = {}

    def slot(self, constant: Any = None, depends: int = 0) -> int:
        self.constants.append(constant)
        self.depends.append(depends)
        return len(self.depends) - 1

    def number(self, value: float) -> int:
        if value not in self._known:
            self._known[value] = self.slot(np.float64(value))
        return self._known[value]

    def apply(self, name: str, *arguments: int) -> int:
        fixed = [self.constants[each] for each in arguments]
        if all(each is not None for each in fixed):
            with np.errstate(all="ignore"):
                return self.number(float(_VALUES[name](*fixed)))
        if (name in ("*", "/", "^") and fixed[1] == 1) or (name in ("+", "-") and fixed[1] == 0):
            return arguments[0]
        if (name, fixed[0]) in (("*", 1), ("+", 0)):
            return arguments[1]
        if (key := (name, arguments)) not in self._known:
            depends = 0
            for each in arguments:
                depends |= self.depends[each]
            self.kinked |= depends * (name in _KINKED)
            self._known[key] = self.slot(None, depends)
            self.steps.append(Step(self._known[key], _VALUES[name], arguments, name))
        return self._known[key]

    def build(self, node: Node, leaf: Callable[[Node], int | None]) -> int:
        """`leaf` gives the slot of any part that is not plain arithmetic."""
        if node.kind == "number":
            return self.number(float(node.value))
        if (found := leaf(node)) is not None:
            return found
        first, *others = (self.build(operand, leaf) for operand in node.operands)
        if node.kind == "chain":
            for name, other in zip(node.tags, others, strict=True):
                first = self.apply(name[0] if name in ("&&", "||") else name, first, other)
            return first
        if node.kind == "call":
            return self.apply(node.value, first, *others)
        if node.value == "!":
            return self.apply("==", first, self.number(0))
        return self.apply("negative", first) if node.value == "-" else first

    def written(self, text: str, slots: dict[str, int]) -> int:
        return self.build(parse_expression(text), lambda node: slots[node.value] if node.kind == "name" else None)

    def derivatives(self, result: int, parameters: int) -> list[int]:
        zero = self.number(0)
        sums = {result: self.number(1)}
        for slot, _, arguments, name in self.steps[::-1]:
            slots = dict(zip("fuv", (slot, *arguments), strict=False))
            for argument, rule in zip(arguments, RULES[name].split(";"), strict=True):
                if slot in sums and self.depends[argument] and (own := self.written(rule, slots)) != zero:
                    sums[argument] = self.apply("+", sums.get(argument, zero), self.apply("*", sums[slot], own))
        return [sums.get(place, zero) for place in range(parameters)]


def run(steps: Iterable[Step], values: list[Any]) -> None:
    for slot, compute, arguments, _ in steps:
        values[slot] = compute(*[values[each] for each in arguments])


def absorbing(steps: Sequence[Step]) -> list[Step]:
    return [step._replace(compute=_ABSORBING.get(step.compute, step.compute)) for step in steps]
