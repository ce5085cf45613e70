"""Syntax resolved against the columns and functions that exist, and evaluated over runs of rows."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from inspect import Parameter, signature
from typing import Any, Protocol

import numpy as np

from regressa.arrays import Floats
from regressa.column import Column
from regressa.errors import DataError, FormulaError, listing, suggestion
from regressa.formula import arithmetic, bases, factors, statistics
from regressa.formula.arguments import Function, Misuse, State, constant, vector
from regressa.formula.syntax import Node
from regressa.formula.training import Training

FUNCTIONS = arithmetic.FUNCTIONS | statistics.FUNCTIONS | bases.FUNCTIONS | factors.FUNCTIONS
_BOOLEANS = {"TRUE": 1.0, "T": 1.0, "FALSE": 0.0, "F": 0.0}
_NUMBERS = {"pi": np.pi, "Inf": np.inf, "NA": np.nan, "NaN": np.nan}


class Rows(Protocol):
    start: int

    def __getitem__(self, name: str) -> Column: ...


@dataclass(frozen=True, slots=True)
class Expression:
    """A column, a literal, or a function of other expressions."""

    label: str
    column: str | None = None
    literal: Column | None = None
    function: Function | None = None
    arguments: tuple["Expression", ...] = ()
    options: Mapping[str, "Expression"] = field(default_factory=dict)
    takes_labels: bool = False

    def walk(self) -> Iterator["Expression"]:
        """Every part, inner ones first."""
        for part in (*self.arguments, *self.options.values()):
            yield from part.walk()
        yield self

    def columns(self) -> list[str]:
        return list(dict.fromkeys(part.column for part in self.walk() if part.column is not None))

    def evaluate(self, rows: Rows, learnt: Mapping[str, State]) -> Column:
        if self.function is None:
            return self.literal or rows[self.column or ""]
        if self.function.learn and self.function.apply is statistics.recall:
            return statistics.recall(learnt[self.label])
        arguments = [part.evaluate(rows, learnt) for part in self.arguments]
        try:
            if self.function.learn:
                return self.function.apply(learnt[self.label], *arguments)
            options = {name: part.evaluate(rows, learnt) for name, part in self.options.items()}
            return self.function.apply(*arguments, **options)
        except Misuse as misuse:
            raise _refusal(self.label, misuse) from None


def _refusal(label: str, reason: object) -> FormulaError:
    return FormulaError(f"In {label}: {reason}" + ("" if str(reason).endswith("?") else "."))


def resolve(node: Node, columns: Collection[str]) -> Expression:
    label = node.label
    if node.kind == "name" and node.value in columns:
        return Expression(label, column=node.value)
    if node.kind == "text":
        return _texts(label, [node.value])
    if node.kind == "number":
        return Expression(label, literal=constant(float(node.value)))
    if node.kind in ("name", "word"):
        if node.value in _BOOLEANS:
            return Expression(label, literal=Column("boolean", np.array([_BOOLEANS[node.value]]), constant=True))
        if node.value in _NUMBERS:
            return Expression(label, literal=constant(_NUMBERS[node.value]))
        raise DataError(f"The data has no column '{node.value}'. {suggestion(node.value, columns, 'columns')}")
    if node.kind == "call":
        return _resolve_call(node, columns)
    operands = tuple(resolve(operand, columns) for operand in node.operands)
    if node.kind == "group":
        return Expression(label, function=FUNCTIONS["I"], arguments=operands)
    function = arithmetic.PREFIXES[node.value] if node.kind == "prefix" else Function(partial(_chain, node.tags))
    return Expression(label, function=function, arguments=operands)


def _texts(label: str, texts: list[str]) -> Expression:
    return Expression(label, literal=Column("text", np.arange(len(texts)), tuple(texts), constant=True))


def _chain(operators: tuple[str, ...], result: Column, *operands: Column) -> Column:
    for operator, operand in zip(operators, operands, strict=True):
        result = arithmetic.OPERATORS[operator](result, operand)
    return result


def _resolve_call(node: Node, columns: Collection[str]) -> Expression:
    name = node.value
    if name not in FUNCTIONS:
        plain = name.removeprefix("np.")
        hint = f"Write {plain}." if plain in FUNCTIONS else suggestion(name, sorted(FUNCTIONS), "functions")
        raise FormulaError(f"Formulas have no function '{name}'. {hint}")
    function = FUNCTIONS[name]
    given = [(tag, operand) for tag, operand in zip(node.tags, node.operands, strict=True) if operand.label != "NULL"]
    if name in ("cbind", "c"):  # their argument names are titles, not parameters
        titles = [tag or (operand.value if operand.kind == "name" else "") for tag, operand in given]
        given = [("", operand) for _, operand in given]
    first, named = _match(node, function, given)
    options = {}
    for parameter, operand in named.items():
        bare_contrast = parameter == "contr" and operand.kind == "name"
        options[parameter] = _texts(operand.label, [operand.value]) if bare_contrast else resolve(operand, columns)
    if name == "cbind":
        options["names"] = _texts("", titles)
    arguments = tuple(resolve(operand, columns) for operand in first)
    return Expression(node.label, None, None, function, arguments, options, name in factors.TAKE_LABELS)


def _match(node: Node, function: Function, given: list[tuple[str, Node]]) -> tuple[list[Node], dict[str, Node]]:
    """The arguments of the first parameter, and the others by name. As in R, names may be shortened."""
    declared = list(signature(function.learn or function.apply).parameters.values())[bool(function.learn) :]
    parameters = {parameter.name.rstrip("_"): parameter for parameter in declared if parameter.name != "names"}
    named: dict[str, Node] = {}
    for tag, operand in given:
        if tag:
            key = tag.lower().replace(".", "_")
            fitting = [key] if key in parameters else [name for name in parameters if name.startswith(key)]
            if len(fitting) != 1:
                known = listing(name.replace("_", ".") for name in parameters)
                raise _refusal(node.label, f"{node.value} has no argument '{tag}'; it takes {known}")
            if parameters[fitting[0]].name in named:
                raise _refusal(node.label, f"'{tag}' is given twice")
            named[parameters[fitting[0]].name] = operand
    loose = [operand for tag, operand in given if not tag]
    many: list[Node] = []
    for parameter in parameters.values():
        if parameter.kind is Parameter.VAR_POSITIONAL:
            many, loose = loose, []
            if not many and parameter.name not in named:
                raise _refusal(node.label, "it needs an argument")
        elif parameter.name not in named and loose and parameter.kind is not Parameter.KEYWORD_ONLY:
            named[parameter.name] = loose.pop(0)
        elif parameter.name not in named and parameter.default is Parameter.empty:
            raise _refusal(node.label, f"the argument '{parameter.name.rstrip('_')}' is missing")
    if loose:
        raise _refusal(node.label, f"{node.value} was given too many arguments")
    return ([named.pop(declared[0].name)] if declared[0].name in named else []) + many, named


def learn(
    expression: Expression,
    learnt: dict[str, State],
    no_rows: Rows,
    each_run: Callable[[Callable[[Any], Any]], list[Any]],
    frequencies: Expression | None,
) -> None:
    """Add to `learnt` what the expression's parts learn. `each_run(work)` lists `work` of every run of rows."""
    for part in expression.walk():
        if part.function and part.function.learn and part.label not in learnt:
            arguments = [argument.evaluate(no_rows, learnt) for argument in part.arguments]
            options = {name: option.evaluate(no_rows, learnt) for name, option in part.options.items()}

            def reduce(work: Callable[..., Any], argument: int, finite: bool, part: Expression = part) -> list[Any]:
                variable = part.arguments[argument]
                if (fixed := variable.evaluate(no_rows, learnt)).constant:
                    return [work(vector(fixed)[~fixed.missing()], None)]
                return each_run(lambda rows: work(*_present(variable, rows, learnt, frequencies, finite)))

            try:
                learnt[part.label] = part.function.learn(Training(reduce), *arguments, **options)
            except Misuse as misuse:
                raise _refusal(part.label, misuse) from None


def _present(
    variable: Expression, rows: Rows, learnt: Mapping[str, State], frequencies: Expression | None, finite: bool
) -> tuple[Floats, Floats | None]:
    values = vector(variable.evaluate(rows, learnt))
    counts = frequencies and np.broadcast_to(frequencies.evaluate(rows, learnt).values, len(values))
    if counts is None and values @ values < np.inf:
        return values, None
    kept = ~np.isnan(values) if counts is None else ~np.isnan(values) & (counts > 0)
    if finite and (infinite := kept & np.isinf(values)).any():
        raise DataError(
            f"{variable.label} is infinite in row {rows.start + infinite.argmax() + 1:,}. "
            "Remove that row or change the term."
        )
    return values[kept], None if counts is None else counts[kept]
