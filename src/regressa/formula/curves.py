"""A nonlinear formula's right side: arithmetic in parameters and columns, with its exact derivatives."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial, reduce
from typing import Any, cast

import numpy as np

from regressa.arrays import Floats
from regressa.errors import FormulaError, listing
from regressa.formula.allowance import Allowance
from regressa.formula.calls import arguments_of, refusal
from regressa.formula.derivatives import RULES, Tape, absorbing, run
from regressa.formula.expressions import Expression, Rows, resolve
from regressa.formula.self_starting import CURVES, SelfStarting
from regressa.formula.syntax import Node

MAX_PARAMETERS = 500
MAX_PARTS = 20_000


def _parts(node: Node) -> Iterator[Node]:
    yield node
    for operand in node.operands:
        yield from _parts(operand)


def names_in(node: Node) -> list[str]:
    return list(dict.fromkeys(part.value for part in _parts(node) if part.kind == "name"))


def self_started(node: Node) -> list[str]:
    """The names that stand in the parameters' places of self-starting curves."""
    calls = (part for part in _parts(node) if part.kind == "call" and part.value in CURVES)
    places = (each for call in calls for each in list(_matched(call).values())[1:])
    return list(dict.fromkeys(each.value for each in places if each.kind == "name"))


def _matched(call: Node) -> dict[str, Node]:
    wanted = CURVES[call.value].arguments
    named = {tag: operand for tag, operand in zip(call.tags, call.operands, strict=True) if tag}
    loose = [operand for tag, operand in zip(call.tags, call.operands, strict=True) if not tag]
    if not named.keys() <= set(wanted) or not len(named) + len(loose) == len(call.operands) == len(wanted):
        raise refusal(call.label, f"it is written {call.value}({listing(wanted)})")
    return {name: named.get(name) or loose.pop(0) for name in wanted}


class Curve:
    """`inputs` are the largest parts without a parameter. Any function of the formula language may make them."""

    def __init__(self, node: Node, parameters: tuple[str, ...], columns: Collection[str]) -> None:
        if len(parameters) > MAX_PARAMETERS:
            raise FormulaError(f"There are {len(parameters):,} parameters; the limit is {MAX_PARAMETERS}. Use fewer.")
        if (count := sum(1 for _ in _parts(node))) > MAX_PARTS:
            raise FormulaError(f"The curve has {count:,} parts; the limit is {MAX_PARTS:,}. Compute columns first.")
        self.parameters, self._columns = parameters, columns
        self.inputs: list[Expression] = []
        self._allowance = Allowance()
        self._slots: dict[str, int] = {}
        self._starters: list[tuple[SelfStarting, dict[str, int]]] = []
        self._tape = tape = Tape(len(parameters))
        self._result = tape.build(node, self._leaf)
        self._forward, self.smooth = tape.steps[:], not tape.kinked
        self._slopes = tape.derivatives(self._result, len(parameters))
        self._backward = tape.steps[len(self._forward) :]
        self.linear = np.zeros(len(parameters), bool)  # parameters in which, all together, the curve is linear
        chosen = 0
        for place, slope in enumerate(self._slopes):
            if not (tape.depends[slope] & (chosen | 1 << place) or tape.kinked >> place & 1):
                self.linear[place], chosen = True, chosen | 1 << place

    @property
    def size(self) -> int:
        """The arrays that one evaluation holds."""
        return len(self._tape.depends)

    def value(self, theta: Any, inputs: Sequence[Floats]) -> Any:
        return self._evaluated(theta, inputs)[self._result]

    def linearised(self, theta: Any, inputs: Sequence[Floats], *, careful: bool = False) -> list[Any]:
        """The derivatives, then the value. One that is the same in all rows is a single number.

        Being `careful` is slower, and mends the derivatives that are otherwise zero times infinity.
        """
        values = self._evaluated(theta, inputs)
        run(absorbing(self._backward) if careful else self._backward, values)
        slopes = [values[slot] for slot in self._slopes]
        return [*([np.where(np.isfinite(s), s, 0.0) for s in slopes] if careful else slopes), values[self._result]]

    def guesses(self, inputs: Sequence[Floats]) -> dict[int, Floats]:
        """Values to try for the parameters of self-starting curves, by their places."""
        values, found = self._evaluated(np.ones(len(self.parameters)), inputs), dict[int, Floats]()
        for curve, slots in self._starters:
            x = np.atleast_1d(values[slots[curve.arguments[0]]])
            own = curve.guesses(x[np.isfinite(x)] if np.isfinite(x).any() else np.zeros(1))
            found |= {slots[name]: each for name, each in own.items() if slots[name] < len(self.parameters)}
        return found

    def _evaluated(self, theta: Any, inputs: Sequence[Floats]) -> list[Any]:
        values = [*theta, *self._tape.constants[len(theta) :]]
        for slot, each in zip(self._slots.values(), inputs, strict=True):
            values[slot] = each
        run(self._forward, values)
        return values

    def _leaf(self, node: Node) -> int | None:
        tape = self._tape
        if node.kind == "name" and node.value in self.parameters:
            return self.parameters.index(node.value)
        if node.kind == "call" and node.value in CURVES:
            slots = {name: tape.build(each, self._leaf) for name, each in _matched(node).items()}
            self._starters.append((CURVES[node.value], slots))
            return tape.written(CURVES[node.value].text, slots)
        if not any(part.value in (self.parameters if part.kind == "name" else CURVES) for part in _parts(node)):
            return self._input(node)
        if node.kind == "call":
            return self._call(node)
        if node.kind == "chain" and (odd := set(node.tags) - {*RULES, "&&", "||"}):
            raise refusal(node.label, f"{min(odd)} has no derivative, so it cannot take a parameter")
        return None

    def _input(self, node: Node) -> int:
        expression = resolve(node, self._columns)
        if not any(part.column or part.learns for part in expression.walk()):
            for part in expression.walk():
                self._allowance.charge(part, cast(Rows, None), {})
            fixed = expression.evaluate(cast(Rows, None), {})
            if fixed.kind == "text" or len(fixed.values) != 1:
                raise refusal(node.label, "a curve needs one number here")
            return self._tape.number(float(fixed.values[0]))
        if node.label not in self._slots:
            self._slots[node.label] = self._tape.slot()
            self.inputs.append(expression)
        return self._slots[node.label]

    def _call(self, node: Node) -> int:
        tape, name = self._tape, "log" if node.value == "logb" else node.value
        first, named, _ = arguments_of(node)
        if name not in (*RULES, "I") or "na_rm" in named:
            raise refusal(node.label, f"{name} cannot take a parameter. Use arithmetic, and functions such as exp")
        operands = [*first, *(named[key] for key in ("x", "base", "yes", "no") if key in named)]
        slots = [tape.build(operand, self._leaf) for operand in operands]
        if name == "log" and len(slots) == 2:
            return tape.apply("/", *(tape.apply("log", slot) for slot in slots))
        return reduce(partial(tape.apply, name), slots) if name in ("I", "pmin", "pmax") else tape.apply(name, *slots)
