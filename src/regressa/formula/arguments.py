"""How the formula's functions are declared, and how they read their arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from regressa.arrays import Floats
from regressa.column import Column

State: TypeAlias = dict[str, Any]  # numbers, text, and lists or arrays of them: it goes into model files


class Misuse(Exception):
    """A function was given what it cannot use. The evaluator adds which expression it was."""


@dataclass(frozen=True)
class Function:
    """`apply(*arguments)`, or `apply(state, *rows)` for one that learns `state = learn(training, *arguments)`.

    Parameters are those of `learn` if it exists, else of `apply`, spelt in lower case with _ for R's dots. What
    learns takes values per row in its first parameter, and constants in the others.
    """

    apply: Callable[..., Column]
    learn: Callable[..., State] | None = None


def numbers(x: Column) -> Floats:
    if x.kind == "text":
        shown = f" such as '{x.levels[0]}'" if x.levels else ""
        raise Misuse(f"it needs numbers, but was given text{shown}")
    return x.values


def vector(x: Column) -> Floats:
    if x.kind == "matrix":
        raise Misuse("it needs one column, but was given several")
    return numbers(x)


def constants(x: Column, name: str) -> Floats:
    if not x.constant or x.kind == "text" or np.isnan(x.values).any():
        raise Misuse(f"{name} must be fixed numbers, such as 2 or c(1, 2)")
    return x.values


def number(x: Column | None, name: str, default: float = np.nan) -> float:
    if x is None:
        return default
    if len(constants(x, name)) != 1:
        raise Misuse(f"{name} must be a single number")
    return float(x.values[0])


def whole(x: Column | None, name: str, default: int, least: int, most: int) -> int:
    value = number(x, name, default)
    if not least <= value <= most or value != int(value):
        raise Misuse(f"{name} must be a whole number from {least:,} to {most:,}")
    return int(value)


def is_na(x: Column) -> bool:
    return x.constant and bool(x.missing().all())


def flag(x: Column | None, name: str, default: bool) -> bool:
    if x is not None and (x.kind == "text" or not x.constant or x.values.tolist() not in ([0], [1])):
        raise Misuse(f"{name} must be TRUE or FALSE")
    return default if x is None else bool(x.values[0])


def constant(values: Any) -> Column:
    return Column("number", np.atleast_1d(np.asarray(values, float)), constant=True)


def matrix(columns: Any, names: Any = None) -> Column:
    """Several columns, numbered from 1 unless named."""
    values = np.ascontiguousarray(columns)
    return Column("matrix", values, tuple(map(str, range(1, len(values) + 1) if names is None else names)))
