"""Command-line flags made from the library's own signatures and docstrings, so that each option is defined once."""

import re
from argparse import SUPPRESS, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from inspect import Parameter, getdoc, signature
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

_FEW = 4  # functions, beyond which a flag's help names those that take it

# Where several models take an option, each one's own words would tell of that model alone.
_OF_SEVERAL = {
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


def options_of(function: Callable[..., Any]) -> dict[str, Parameter]:
    parameters = signature(function, eval_str=True).parameters
    return {name: each for name, each in parameters.items() if each.kind is Parameter.KEYWORD_ONLY and name != "data"}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def in_flags(message: str, functions: Sequence[Callable[..., Any]]) -> str:
    """A message's remedies, such as unseen="nan" or firth=True, as they are typed on the command line."""
    names = "|".join(name for function in functions for name in options_of(function))
    pattern = rf'(?<=[a-z] )({names})=(?:"(\w+)"|True)(?! \(--)'
    return re.sub(pattern, lambda found: f"{flag(found[1])} {found[2] or ''}".strip(), message)


def add_flags(parser: Any, title: str, functions: Sequence[Callable[..., Any]], without: Iterable[str] = ()) -> None:
    """A flag for each keyword option of any of the functions. One that is not given is not passed on."""
    group, seen = parser.add_argument_group(title), dict[str, Any].fromkeys(without)
    takers: dict[str, list[str]] = {}
    for function in functions:
        described = dict(re.findall(r"^ +(\w+): (.*(?:\n {8}.*)*)", getdoc(function) or "", re.MULTILINE))
        described |= _OF_SEVERAL if len(functions) > 1 else {}
        for name, parameter in options_of(function).items():
            reading, text = _reading(parameter.annotation), " ".join(described.get(name, "").split()).replace("%", "%%")
            if name not in seen:
                seen[name] = group.add_argument(flag(name), default=SUPPRESS, help=text, **reading)
            elif (known := seen[name]) and (more := [c for c in reading.get("choices", ()) if c not in known.choices]):
                known.choices, known.help = known.choices + more, f"{known.help} For {function.__name__}: {text}"
            takers.setdefault(name, []).append(function.__name__)
    for name, own in takers.items():
        if (
            (known := seen[name])
            and len({each.__name__ for each in functions}) > _FEW
            and len(own) < len(functions) / 2
        ):
            known.help = f"({', '.join(own)}) {known.help}"


def given(arguments: Namespace, function: Callable[..., Any]) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in options_of(function) if hasattr(arguments, name)}


def _reading(annotation: Any) -> dict[str, Any]:
    kinds = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    kinds = tuple(kind for kind in kinds if kind is not NoneType)
    if any(get_origin(kind) is Mapping for kind in kinds):
        return {"type": str} if str in kinds else {"type": named_or_numbers, "metavar": "NAME=A,..."}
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
    return {"type": kinds[0] if kinds[0] in (int, float) else str}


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
