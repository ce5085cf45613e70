"""Holding what a model file gives each field to the type that its class declares."""

from collections.abc import Mapping
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np


def typed_fields(cls: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """A number of another type passes if nothing is lost, since a fit may hold an int where it declares a float."""
    declared, found = _declared(cls), {}
    for name, value in given.items():
        try:
            found[name] = own = _typed(value, declared.get(name, Any))
            _require(type(own) is not int or abs(own) < 2**127 or name.endswith("seed"))  # no table holds more
        except (TypeError, OverflowError):
            raise ValueError(f"{name.lstrip('_')} of {cls.__name__} has the wrong type") from None
    return found


@cache
def _declared(cls: type) -> dict[str, Any]:
    try:
        return get_type_hints(cls)
    except NameError:  # a user's class may name types that it imports only for a type checker
        return {}


def _typed(value: Any, hint: Any) -> Any:
    if hint is Any or type(value) is hint:
        return value
    origin, parts = get_origin(hint) or hint, get_args(hint)
    if origin in (UnionType, Union):
        return _one_of(value, parts)
    if origin is Literal:
        _require(isinstance(value, str | int) and value in parts)
    elif origin in (bool, int, float):
        _require(isinstance(value, int | float) and (origin is float or value % 1 == 0))
        return value if isinstance(value, int) and abs(value) < 2**63 else origin(value)
    elif origin is np.ndarray:
        return _array(value, get_args(parts[1])[0] if parts else Any)
    elif origin in (tuple, list) and parts:
        return _items(value, parts if origin is tuple else (*parts, ...))
    elif origin in (Mapping, dict) and parts:
        _require(isinstance(value, dict))
        return {key: _typed(item, parts[1]) for key, item in value.items()}
    elif isinstance(origin, type) and not getattr(origin, "_is_protocol", False):
        _require(isinstance(value, origin))
    return value


def _one_of(value: Any, hints: tuple[Any, ...]) -> Any:
    if type(value) in hints:
        return value
    for hint in hints:
        try:
            return _typed(value, hint)
        except TypeError:
            continue
    raise TypeError


def _items(value: Any, hints: tuple[Any, ...]) -> tuple[Any, ...]:
    _require(isinstance(value, tuple))
    if hints[-1] is not ...:
        _require(len(value) == len(hints))
        return tuple(map(_typed, value, hints))
    if set(map(type, value)) <= {hints[0]}:  # there may be millions of levels
        return tuple(value)
    return tuple(_typed(item, hints[0]) for item in value)


def _array(value: Any, element: Any) -> Any:
    _require(isinstance(value, np.ndarray))
    element = get_origin(element) or element
    if element is Any or np.issubdtype(value.dtype, element):
        return value
    converted = value.astype(np.int64 if element is np.signedinteger else element)
    _require(np.array_equal(converted, value))
    return converted


def _require(condition: bool) -> None:
    if not condition:
        raise TypeError
