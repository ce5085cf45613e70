"""The functions that exist, and the matching of a call's arguments to their parameters."""

from collections.abc import Callable
from functools import cache
from inspect import Parameter, signature
from typing import Any

from regressa.errors import FormulaError, listing, suggestion
from regressa.formula import arithmetic, bases, calendar, components, factors, intervals, statistics, text, vectors
from regressa.formula.arguments import Function
from regressa.formula.syntax import Node

MAX_ARGUMENTS = 200  # that are computed, and so all held at once
FUNCTIONS: dict[str, Function] = {
    name: function
    for module in (arithmetic, bases, calendar, components, factors, intervals, statistics, text, vectors)
    for name, function in module.FUNCTIONS.items()
}
_INSTEAD = {"ln": "log", "Q": "backticks", "cr": "ns", "rcs": "ns", "s": "ns", "center": "scale(x, scale = FALSE)"}
_INSTEAD |= {"standardize": "scale", "if_else": "ifelse", "where": "ifelse", "paste": "interaction"}


def shortened(text: str) -> str:
    return text if len(text) <= 200 else f"{text[:200]}..."


def refusal(label: str, reason: object) -> FormulaError:
    return FormulaError(f"In {shortened(label)}: {reason}" + ("" if str(reason).endswith("?") else "."))


def arguments_of(node: Node) -> tuple[list[Node], dict[str, Node], dict[str, list[str]]]:
    """The arguments of the first parameter, the others by name, and those that are words taken from the syntax."""
    name, given = node.value, list(zip(node.tags, node.operands, strict=True))
    if name not in FUNCTIONS:
        plain = name.removeprefix("np.").removeprefix("math.")
        instead = plain if plain in FUNCTIONS else _INSTEAD.get(plain)
        hint = f"Write {instead}." if instead else suggestion(name, sorted(FUNCTIONS), "functions")
        if name.startswith("SS"):
            from regressa.formula.self_starting import CURVES

            hint = f"The self-starting curves are {listing(CURVES)}, and the model for them is nls."
        raise FormulaError(f"Formulas have no function '{shortened(name)}'. {hint}")
    if sum(operand.height > 1 or operand.kind in ("call", "chain") for operand in node.operands) > MAX_ARGUMENTS:
        raise refusal(node.label, f"more than {MAX_ARGUMENTS} arguments are computed; make columns beforehand")
    texts = {}
    if name == "cbind":
        texts["names"] = [
            tag or (each.value if each.kind == "name" else "") for tag, each in given if each.label != "NULL"
        ]
    if name in ("cbind", "c"):  # their argument names are titles, not parameters
        given = [("", operand) for _, operand in given]
    function = FUNCTIONS[name]
    first, named = _match(node, _parameters(function.learn or function.apply)[bool(function.learn) :], given)
    if (contrast := named.get("contr")) and contrast.kind in ("name", "call"):
        del named["contr"]
        texts["contr"] = [contrast.value + "()" * contrast.value.startswith("contr.")]
        if contrast.kind == "call":
            if not contrast.value.startswith("contr."):
                raise refusal(node.label, 'name the contrast, as in C(x, "sum"), or choose a reference with relevel()')
            inner = list(zip(contrast.tags, contrast.operands, strict=True))
            named |= _match(contrast, _parameters(_contrast_function), inner)[1]
    return first, named, texts


def _contrast_function(n: object, base: object = None) -> None:
    """The parameters of R's contr.treatment and its like. The factor itself says what `n` is."""


@cache
def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    return list(signature(function).parameters.values())


def _match(node: Node, declared: list[Parameter], given: list[tuple[str, Node]]) -> tuple[list[Node], dict[str, Node]]:
    """The arguments of the first parameter, and the others by name. As in R, names may be shortened."""
    parameters = {parameter.name.rstrip("_"): parameter for parameter in declared if parameter.name != "names"}
    named: dict[str, Node] = {}
    for tag, operand in given:
        if tag:
            key = tag.lower().removesuffix(".").replace(".", "_")
            fitting = [key] if key in parameters else [name for name in parameters if name.startswith(key)]
            if len(fitting) != 1:
                known = listing(name.replace("_", ".") for name in parameters)
                raise refusal(node.label, f"{node.value} has no argument '{tag}'; it takes {known}")
            if parameters[fitting[0]].name in named:
                raise refusal(node.label, f"'{tag}' is given twice")
            named[parameters[fitting[0]].name] = operand
    loose = [operand for tag, operand in given if not tag]
    many: list[Node] = []
    for parameter in parameters.values():
        if parameter.kind is Parameter.VAR_POSITIONAL:
            many, loose = [operand for operand in loose if operand.label != "NULL"], []
            if not many and parameter.name not in named:
                raise refusal(node.label, "it needs an argument")
        elif parameter.name not in named and loose and parameter.kind is not Parameter.KEYWORD_ONLY:
            named[parameter.name] = loose.pop(0)
        elif parameter.name not in named and parameter.default is Parameter.empty:
            raise refusal(node.label, f"the argument '{parameter.name.rstrip('_')}' is missing")
    if loose:
        hint = f"; for the {node.value}imum in each row use p{node.value}" if node.value in ("min", "max") else ""
        raise refusal(node.label, f"{node.value} was given too many arguments{hint}")
    for name in [name for name, operand in named.items() if operand.label == "NULL"]:
        if parameters[name.rstrip("_")].default is Parameter.empty:
            raise refusal(node.label, f"the argument '{name.rstrip('_')}' cannot be NULL")
        del named[name]
    return ([named.pop(declared[0].name)] if declared[0].name in named else []) + many, named
