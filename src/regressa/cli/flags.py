"""Command-line flags made from the library's own signatures and docstrings, so that each option is defined once."""

import re
import shlex
from argparse import SUPPRESS, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from inspect import Parameter, getdoc, signature
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from regressa.models.catalogue import MODELS

# Where several models take an option, each one's own words would tell of that model alone.
_OF_SEVERAL = {
    "offset": "A known part of the linear predictor: a column or an expression.",
    "family": (
        "gaussian, binomial, poisson, gamma, inverse_gaussian, quasibinomial, quasipoisson, negative_binomial, or "
        "tweedie(1.5) with its power; some models take only the first few. For mlp also softmax. For loess, gaussian "
        "or the robust symmetric."
    ),
    "learning_rate": "A fixed step for gd or sgd, on standardised columns; or the size of a network's first steps.",
    "batch_size": "The rows in a mini-batch of sgd, or of a network.",
    "starts": "How many starting values EM tries.",
    "folds": "The number of folds by which a model tunes itself.",
    "degree": "The degree of svr's polynomial kernel, or of loess's local fits.",
    "kernel": "For svr: rbf, linear or polynomial. For gp: its kernels, and their sums and products.",
    "penalty": "The penalty's size: glmnet's lambda for elastic_net, a ridge for rbf, a prior precision for networks.",
    "rule": "Choose the model of least held-out error, or the simplest within one standard error of that.",
    "components": "The number of components in a mixture. For gmm and mixture, BIC chooses it if it is left out.",
    "start": (
        "First values: for glm, the coefficients in order, as 0,1.5; for nls, by name, as a=1,b=0.5; "
        "for gmm, the means of one component after another, as 2,54,4.3,80; for mixture and hmm, their "
        "coefficients likewise, with --components or --states."
    ),
    "seed": "Fixes whatever a model draws at random, such as its folds or the order of its rows.",
}


@cache
def options_of(function: Callable[..., Any]) -> Mapping[str, Parameter]:
    parameters = signature(function, eval_str=True).parameters
    return {name: each for name, each in parameters.items() if each.kind is Parameter.KEYWORD_ONLY and name != "data"}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def in_flags(message: str, functions: Iterable[Callable[..., Any]], typed: Iterable[str] = ()) -> str:
    """A message as it reads on the command line: unseen="nan" is --unseen nan, and rg.forest is --model forest.

    A bare name, which may be a plain word, becomes a flag only if it was `typed` and has a _ or starts a sentence.
    """
    functions = list(functions)
    names = "|".join({name for function in functions for name in options_of(function)})

    def spelt(found: re.Match[str]) -> str:
        value = found["text"] or found["number"] or ""
        return flag("no_" * (found["truth"] == "False") + found["name"]) + f" {shlex.quote(value)}" * bool(value)

    value = r'(?:"(?P<text>[^"]+)"|(?P<number>\d+(?:\.\d+)?)|(?P<truth>True|False)|(?=[ .,;]|$))'
    message = re.sub(r"\b(?:options|tidy)\((\w+=)\)", r"\1", message)
    message = re.sub(r"(?<=[a-z] )[\w.]+(?:=\S+)? \((--[^()]+)\)", r"\1", message)  # the library gave both spellings
    message = re.sub(rf"(?<=[a-z:] )(?P<name>{names})={value}", spelt, message)
    message = re.sub(rf"\brg\.({'|'.join(MODELS)})\b", r"--model \1", message)
    message = message.replace(" one of None, ", " one of ")
    for name in typed:
        place = r"(?<![^ ])" if "_" in name else r"(?:^|(?<=[.:] ))"
        message = re.sub(rf"{place}{name}(?=[.,]? |\.$)", flag(name), message)
    return message


def add_flags(parser: Any, title: str, functions: Sequence[Callable[..., Any]], without: Iterable[str] = ()) -> None:
    """A flag for each keyword option of any of the functions. One that is not given is not passed on."""
    group, seen = parser.add_argument_group(title), dict[str, Any].fromkeys(without)
    of_models = all(function in MODELS.values() for function in functions)
    for function in functions:
        described = dict(re.findall(r"^ +(\w+): (.*(?:\n {8}.*)*)", getdoc(function) or "", re.MULTILINE))
        described |= _OF_SEVERAL if of_models else {}
        for name, parameter in options_of(function).items():
            reading, text = _reading(parameter.annotation), " ".join(described.get(name, "").split()).replace("%", "%%")
            if name not in seen:
                seen[name] = group.add_argument(
                    flag(name), default=SUPPRESS, help=_takers(name) * of_models + text, **reading
                )
            elif (known := seen[name]) and (more := [c for c in reading.get("choices", ()) if c not in known.choices]):
                known.choices += more
                known.help += f" For {function.__name__}:" * of_models + f" {text}"


def takes(function: Callable[..., Any], options: Mapping[str, Any]) -> bool:
    """Whether it has all these options, and where one has a list of choices, that choice."""
    own = options_of(function)
    return all(
        name in own and value in _reading(own[name].annotation).get("choices", [value])
        for name, value in options.items()
    )


def _takers(option: str) -> str:
    """The models that take an option, or if they are most, those that do not."""
    own = [name for name, model in MODELS.items() if option in options_of(model)]
    others = [name for name in MODELS if name not in own]
    return f"({', '.join(own)}) " if len(own) <= len(others) else f"(not {', '.join(others)}) " * bool(others)


def given(arguments: Namespace, function: Callable[..., Any]) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in options_of(function) if hasattr(arguments, name)}


def _reading(annotation: Any) -> dict[str, Any]:
    kinds = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    kinds = tuple(kind for kind in kinds if kind is not NoneType)
    if any(get_origin(kind) is Mapping for kind in kinds):
        return {"type": str} if str in kinds else {"type": named_or_numbers, "metavar": "VALUES"}
    if kinds == (bool,):
        return {"action": BooleanOptionalAction}
    if get_origin(kinds[0]) is Literal:
        return {"choices": [choice for kind in kinds for choice in get_args(kind)]}
    lists = [get_args(kind) for kind in kinds if get_origin(kind)]
    if float in kinds and str in kinds:
        return {"type": partial(_or_word, numbers if (float,) in lists else float)}
    if (float,) in lists and float in kinds:
        return {"type": number_or_numbers, "metavar": "A,B,..."}
    if (float,) in lists:
        return {"type": numbers, "metavar": "A,B,..."}
    if (int,) in lists:
        return {"type": whole_numbers, "metavar": "A,B,..."}
    if (str,) in lists:
        return {"action": "append"}
    if int in kinds and str in kinds:
        return {"type": lambda text: int(text) if text.isdecimal() else text}
    if int in kinds and float in kinds:
        return {"type": number}
    return {"type": kinds[0], "metavar": "N" if kinds[0] is int else "X"} if kinds[0] in (int, float) else {"type": str}


def _or_word(read: Callable[[str], Any], text: str) -> Any:
    try:
        return read(text)
    except ValueError:
        return text


def whole_numbers(text: str) -> list[int]:
    return [int(part) for part in text.split(",")] if text.strip() else []


def number(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)


def named_or_numbers(text: str) -> dict[str, float] | list[float]:
    """Each model refuses a form that it does not take."""
    try:
        if "=" not in text:
            return numbers(text)
        pairs = [part.rsplit("=", 1) for part in text.split(",")]
        if len(values := {name.strip(): float(value) for name, value in pairs}) == len(pairs):
            return values
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is neither numbers, such as 0,1.5, nor one for each name, such as a=1,b=0.5")


def number_or_numbers(text: str) -> float | list[float]:
    return numbers(text) if "," in text else float(text)


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]
