"""The model file: a zip archive of one JSON document and raw arrays. Nothing in it is code. See docs/model-files.md."""

import json
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from regressa.design.consistency import verify_design
from regressa.design.design import Design
from regressa.design.recipe import Recipe, curve_recipe, mixed_recipe, recipe_for
from regressa.errors import ModelFileError, OptionError, OutputError, RegressaError
from regressa.families.base import Family
from regressa.families.catalogue import FAMILIES
from regressa.families.links import LINKS, Link
from regressa.formula.calls import shortened
from regressa.models import archive
from regressa.models.field_types import typed_fields

FORMAT = "regressa model"
VERSION = 1
_TYPES = ("<f8", "<i8", "<i4", "<i2", "|i1", "|b1")

Saved = TypeVar("Saved", bound=type)
_classes: dict[str, Any] = {}


def saveable(cls: Saved) -> Saved:
    """Allow a dataclass or named tuple in model files. Its name and its fields' names become part of the format."""
    if (known := _classes.get(cls.__name__)) and known.__module__ != cls.__module__:
        raise TypeError(f"Model files have a {cls.__name__} already, from {known.__module__}. Choose another name.")
    _classes[cls.__name__] = cls
    return cls


def encode(value: Any, keep: Callable[[Any], Any]) -> Any:
    """Plain JSON values. `keep` stands in for arrays, and for users' own families and links."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "value": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if _classes.get(type(value).__name__) is type(value):
        names = getattr(value, "_fields", None) or [f.name for f in fields(value) if f.metadata.get("saved", True)]
        return {"type": type(value).__name__, "fields": {name: encode(getattr(value, name), keep) for name in names}}
    if isinstance(value, tuple | list):
        return [encode(item, keep) for item in value]
    if isinstance(value, Mapping):
        return {"type": "mapping", "items": {key: encode(item, keep) for key, item in value.items()}}
    if isinstance(value, Recipe):
        kind = "recipe for trees" if value.keeps_missing else "recipe with groups" if value.random else "recipe"
        entry = {"type": kind, "formula": value.formula, "names": value.names, "extras": value.extras}
        return entry | {"type": "recipe of a curve", "parameters": value.curve.parameters} if value.curve else entry
    if isinstance(value, Family) and type(FAMILIES.get(value.name)) is type(value):
        return {"type": "family", "name": value.name}
    if isinstance(value, Link) and type(LINKS.get(value.name)) is type(value):
        return {"type": "link", "name": value.name}
    return keep(value)


def decode(value: Any, fetch: Callable[[Any], Any], checked: bool = False) -> Any:
    """The reverse of `encode`. What comes from a file is `checked`."""
    if isinstance(value, list | tuple):
        return tuple(decode(item, fetch, checked) for item in value)
    if not isinstance(value, dict):
        return value
    kind = value["type"]
    if kind.endswith("Fit") and kind not in _classes:  # importing regressa defines only the commonest
        import_module("regressa.models.catalogue")
    if kind in _classes:
        given = {name: decode(item, fetch, checked) for name, item in value["fields"].items()}
        part = _classes[kind](**(typed_fields(_classes[kind], given) if checked else given))
        if checked and isinstance(part, Design):
            verify_design(part)
        return part
    if kind == "float":
        return float(value["value"])
    if kind == "mapping":
        return {key: decode(item, fetch, checked) for key, item in value["items"].items()}
    if kind in ("recipe", "recipe for trees"):
        recipe = recipe_for(value["formula"], tuple(value["names"]), decode(value["extras"], fetch))
        return recipe if kind == "recipe" else recipe.for_trees()
    if kind == "recipe with groups":
        return mixed_recipe(*(decode(value[key], fetch) for key in ("formula", "names", "extras")))
    if kind == "recipe of a curve":
        return curve_recipe(*(decode(value[key], fetch) for key in ("formula", "names", "extras", "parameters")))
    if kind in ("family", "link"):
        return (FAMILIES if kind == "family" else LINKS)[value["name"]]
    return fetch(value)


def pickled(fit: Any) -> Any:
    """What a model file would hold, with arrays and users' own objects left for pickle itself."""
    return encode(fit, lambda value: {"type": "kept", "value": value})


def unpickled(state: Any, source: Any) -> Any:
    return replace(decode(state, lambda entry: entry["value"]), _source=source)


def write(fit: Any, path: str | os.PathLike[str]) -> None:
    arrays: dict[str, bytes] = {}

    def keep(value: Any) -> Any:
        if isinstance(value, Family | Link):
            return {"type": "own", "option": "family" if isinstance(value, Family) else "link", "name": value.name}
        if not isinstance(value, np.ndarray) or (dtype := value.dtype.newbyteorder("<").str) not in _TYPES:
            raise OutputError(f"Cannot write '{path}': a model file cannot hold a {type(value).__name__} like this.")
        name = f"arrays/{len(arrays) + 1}"
        arrays[name] = value.astype(dtype, copy=False).tobytes()
        return {"type": "array", "file": name, "dtype": dtype, "shape": value.shape}

    document = {"format": FORMAT, "version": VERSION, "fit": encode(fit, keep)}
    archive.write_members(path, {archive.DOCUMENT: json.dumps(document, allow_nan=False).encode(), **arrays})


def read(path: str | os.PathLike[str], own: Mapping[str, Any], check: Callable[[Any], None]) -> Any:
    """`own` holds the user's family and link, if the model had such. `check` raises unless the fit is whole."""
    unused = {option for option, value in own.items() if value is not None}

    def fetch(entry: dict[str, Any]) -> Any:
        if entry["type"] == "own":
            unused.discard(entry["option"])
            return _own_part(path, entry["option"], entry["name"], own)
        if not all(0 <= length <= longest for length in entry["shape"]):  # an empty array could have any others
            raise ValueError("an array is longer than the file")
        content = members.pop(entry["file"])  # once each, or a small file could stand for any amount of work
        return np.frombuffer(content, _TYPES[_TYPES.index(entry["dtype"])]).reshape(entry["shape"])

    try:
        members = archive.read_members(path)
        longest = sum(map(len, members.values()))
        document = archive.parsed(path, members[archive.DOCUMENT])
        if document["format"] != FORMAT or document["version"] < 1:
            raise ValueError("unknown format")
        if document["version"] > VERSION:
            raise ModelFileError(
                f"'{path}' was saved by a newer regressa, in format {document['version']}; this one reads up to "
                f"{VERSION}. Upgrade regressa."
            )
        if members.get(archive.CHECKSUM) != archive.checksum(members):
            raise ValueError("its content has changed since it was saved")
        fit = decode(document["fit"], fetch, checked=True)
        if not hasattr(fit, "save"):
            raise ValueError("it holds no fit")
        check(fit)
    except ModelFileError:
        raise
    except Exception as error:  # a damaged file can fail in any way at all
        detail = error if isinstance(error, RegressaError | ValueError) else f"{type(error).__name__}: {error}"
        cause = shortened(str(detail))
        raise ModelFileError(f"'{path}' is damaged, or is not a regressa model ({cause}). Save it again.") from None
    for option in sorted(unused):
        raise OptionError(f"The model in '{path}' has no {option} of your own. Leave out {option}=.")
    return fit


def _own_part(path: str | os.PathLike[str], option: str, name: str, own: Mapping[str, Any]) -> Any:
    part = own[option]
    if part is None and option == "link":
        part = getattr(own["family"], "default_link", None)
    if not isinstance(part, Family if option == "family" else Link) or part.name != name:
        raise ModelFileError(
            f"The model in '{path}' has a {option} of your own named '{name}', and a model file holds no code. "
            f"Pass an instance of it again: load(path, {option}=...)."
        )
    return part
