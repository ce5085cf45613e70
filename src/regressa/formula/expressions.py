"""Syntax resolved against the columns and functions that exist, and evaluated over runs of rows."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from regressa.arrays import Floats, Mask
from regressa.column import Column, Kind
from regressa.errors import DataError, suggestion
from regressa.formula import factors, statistics
from regressa.formula.allowance import Allowance
from regressa.formula.arguments import Function, Misuse, State, constant, vector
from regressa.formula.calls import FUNCTIONS, arguments_of, refusal, shortened
from regressa.formula.operators import OPERATORS, PREFIXES
from regressa.formula.syntax import Node
from regressa.formula.training import Training

_BOOLEANS = {"TRUE": 1.0, "T": 1.0, "FALSE": 0.0, "F": 0.0, "NA": np.nan}
_NUMBERS = {"pi": np.pi, "Inf": np.inf, "NaN": np.nan}
CONSTANTS = (*_NUMBERS, "T", "F")  # names that a column may hide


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
    operators: tuple[str, ...] = ()  # between the arguments, in place of a function

    def walk(self) -> Iterator["Expression"]:
        """Every part, inner ones first."""
        for part in (*self.arguments, *self.options.values()):
            yield from part.walk()
        yield self

    @property
    def learns(self) -> bool:
        """Whether this part itself does, whatever its own parts do."""
        return bool(self.function and self.function.learn)

    def columns(self) -> list[str]:
        if self.column is not None:
            return [self.column]
        return list(dict.fromkeys(part.column for part in self.walk() if part.column is not None))

    def evaluate(self, rows: Rows, learnt: Mapping[str, State]) -> Column:
        if self.function is None:
            return self._chain(rows, learnt) if self.operators else self.literal or rows[self.column or ""]
        if self.function.learn and self.function.apply is statistics.recall:
            return statistics.recall(learnt[self.label])
        arguments = [part.evaluate(rows, learnt) for part in self.arguments]
        try:
            if self.function.learn:
                return self.function.apply(learnt[self.label], *arguments)
            options = {name: part.evaluate(rows, learnt) for name, part in self.options.items()}
            return self.function.apply(*arguments, **options)
        except Misuse as misuse:
            raise refusal(self.label, misuse) from None

    def _chain(self, rows: Rows, learnt: Mapping[str, State]) -> Column:
        """One operand at a time, so that a long sum holds only two."""
        result = self.arguments[0].evaluate(rows, learnt)
        try:
            for operator, operand in zip(self.operators, self.arguments[1:], strict=True):
                result = OPERATORS[operator](result, operand.evaluate(rows, learnt))
        except Misuse as misuse:
            raise refusal(self.label, misuse) from None
        return result


def resolve(node: Node, columns: Collection[str]) -> Expression:
    label = node.label
    if node.kind == "name" and node.value in columns:
        return Expression(label, column=node.value)
    if node.kind == "text":
        return _texts(label, [node.value])
    if node.kind == "number":
        return Expression(label, literal=constant(float(node.value)))
    if node.kind in ("name", "word"):
        if node.kind == "word" and node.value.startswith("NA_"):
            kind: Kind = "text" if node.value == "NA_character_" else "number"
            return Expression(label, literal=Column(kind, np.array([-1 if kind == "text" else np.nan]), constant=True))
        if node.value in _BOOLEANS:
            return Expression(label, literal=Column("boolean", np.array([_BOOLEANS[node.value]]), constant=True))
        if node.value in _NUMBERS:
            return Expression(label, literal=constant(_NUMBERS[node.value]))
        hint = suggestion(node.value, columns, "columns")
        raise DataError(f"The data has no column '{shortened(node.value)}'. {hint}")
    if node.kind == "call":
        return _resolve_call(node, columns)
    operands = tuple(resolve(operand, columns) for operand in node.operands)
    if node.kind == "chain":
        return Expression(label, arguments=operands, operators=node.tags)
    if node.kind == "group":
        return _unchanged(label, operands[0])
    return Expression(label, function=PREFIXES[node.value], arguments=operands)


def _unchanged(label: str, inner: Expression) -> Expression:
    """Parentheses or I(). A call is only renamed, so that what it is, such as a factor with contrasts, still shows."""
    if inner.function:
        return replace(inner, label=label)
    return Expression(label, function=FUNCTIONS["I"], arguments=(inner,))


def _texts(label: str, texts: list[str]) -> Expression:
    return Expression(label, literal=Column("text", np.arange(len(texts)), tuple(texts), constant=True))


def _resolve_call(node: Node, columns: Collection[str]) -> Expression:
    name = node.value
    first, named, texts = arguments_of(node)
    arguments = tuple(resolve(operand, columns) for operand in first)
    options = {parameter: resolve(operand, columns) for parameter, operand in named.items()}
    options |= {parameter: _texts("", words) for parameter, words in texts.items()}
    if name == "I":
        return _unchanged(node.label, arguments[0])
    function = _numbering(arguments[0]) if name in ("as.numeric", "as.integer", "as.double") else None
    return Expression(
        node.label, None, None, function or FUNCTIONS[name], arguments, options, name in factors.FUNCTIONS
    )


def _numbering(x: Expression) -> Function | None:
    """As in R, a factor's numbers are the places of its levels, whereas text is read as numbers."""
    if x.function is FUNCTIONS["factor"]:
        return factors.CODES if "levels" in x.options else factors.CODES_OF_USED
    if x.function is FUNCTIONS["interaction"] and "drop" in x.options and x.options["drop"].label in ("TRUE", "T"):
        return factors.CODES_OF_USED
    made = [FUNCTIONS[name] for name in ("cut", "relevel", "C", "interaction", "addNA")]
    return factors.CODES if x.function in made else None


def learn(
    expression: Expression,
    learnt: dict[str, State],
    no_rows: Rows,
    each_run: Callable[[Callable[[Any], Any]], list[Any]],
    frequencies: Expression | None,
    allowance: Allowance | None = None,
) -> None:
    """Add to `learnt` what the expression's parts learn. `each_run(work)` lists `work` of every run of rows."""
    if expression is frequencies:
        frequencies = None
    allowance = allowance or Allowance()
    for part in expression.walk():
        if part.function and part.function.learn and part.label not in learnt:
            arguments = [argument.evaluate(no_rows, learnt) for argument in part.arguments]
            options = {name: option.evaluate(no_rows, learnt) for name, option in part.options.items()}

            def reduce(work: Callable[..., Any], argument: int | None, finite: bool, part: Expression = part) -> Any:
                if argument is None:
                    return each_run(lambda rows: work(*_complete(part.arguments, rows, learnt, frequencies)))
                variable = part.arguments[argument]
                if (fixed := variable.evaluate(no_rows, learnt)).constant:
                    return [work(_learnable(fixed, finite)[~fixed.missing()], None)]
                return each_run(lambda rows: work(*_present(variable, rows, learnt, frequencies, finite)))

            try:
                learnt[part.label] = part.function.learn(Training(reduce), *arguments, **options)
            except Misuse as misuse:
                raise refusal(part.label, misuse) from None
        allowance.charge(part, no_rows, learnt)


def _present(
    variable: Expression, rows: Rows, learnt: Mapping[str, State], frequencies: Expression | None, finite: bool
) -> tuple[Floats, Floats | None]:
    values = _learnable(variable.evaluate(rows, learnt), finite)
    counts = None if frequencies is None else _counts(frequencies, rows, learnt, len(values))
    if counts is None and values @ values < np.inf:
        return values, None
    kept = ~np.isnan(values) if counts is None else ~np.isnan(values) & (counts > 0) & (counts < np.inf)
    if finite:
        _require_finite(variable, rows, kept & np.isinf(values))
    return values[kept], None if counts is None else counts[kept]


def _complete(
    variables: tuple[Expression, ...], rows: Rows, learnt: Mapping[str, State], frequencies: Expression | None
) -> tuple[Floats, Floats | None]:
    values = np.array([vector(variable.evaluate(rows, learnt)) for variable in variables])
    counts = None if frequencies is None else _counts(frequencies, rows, learnt, values.shape[1])
    if counts is None and np.isfinite(values).all():
        return values, None
    kept = ~np.isnan(values).any(axis=0) & (counts is None or (counts > 0) & (counts < np.inf))
    for variable, own in zip(variables, values, strict=True):
        _require_finite(variable, rows, kept & np.isinf(own))
    return values[:, kept], None if counts is None else counts[kept]


def _require_finite(variable: Expression, rows: Rows, infinite: Mask) -> None:
    if infinite.any():
        raise DataError(
            f"{variable.label} is infinite in row {rows.start + infinite.argmax() + 1:,}. "
            "Remove that row or change the term."
        )


def _learnable(x: Column, measured: bool) -> Floats:
    """Text has no statistics, but its distinct codes say which levels occur."""
    return np.where(x.missing(), np.nan, x.values) if x.kind == "text" and not measured else vector(x)


def _counts(frequencies: Expression, rows: Rows, learnt: Mapping[str, State], size: int) -> Floats:
    """Fractions are refused later, with their row; until then, whole numbers keep the ranks in range."""
    column = frequencies.evaluate(rows, learnt)
    if column.kind in ("text", "matrix") or (column.constant and len(column.values) > 1):
        raise DataError(f"{frequencies.label} must be one column of numbers, to serve as frequency weights.")
    return np.broadcast_to(np.ceil(column.values), size)
