"""The model file: a zip archive of one JSON document and raw arrays. Nothing in it is code. See docs/model-files.md."""

import json
import math
import os
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from regressa.data.atomic import replacing
from regressa.design.recipe import Recipe, recipe_for
from regressa.errors import ModelFileError, RegressaError
from regressa.families.base import Family
from regressa.families.catalogue import FAMILIES
from regressa.families.links import LINKS, Link

FORMAT = "regressa model"
VERSION = 1
MAX_BYTES = 2**32
_DOCUMENT = "model.json"
_TYPES = ("<f8", "<i8", "<i4", "<i2", "|i1", "|b1")

Saved = TypeVar("Saved", bound=type)
_classes: dict[str, Any] = {}


def saveable(cls: Saved) -> Saved:
    """Allow a dataclass or named tuple in model files. Its name and its fields' names become part of the format."""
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
        return {"type": "recipe", "formula": value.formula, "names": value.names, "extras": value.extras}
    if isinstance(value, Family) and type(FAMILIES.get(value.name)) is type(value):
        return {"type": "family", "name": value.name}
    if isinstance(value, Link) and type(LINKS.get(value.name)) is type(value):
        return {"type": "link", "name": value.name}
    return keep(value)


def decode(value: Any, fetch: Callable[[Any], Any]) -> Any:
    if isinstance(value, list | tuple):
        return tuple(decode(item, fetch) for item in value)
    if not isinstance(value, dict):
        return value
    kind = value["type"]
    if kind in _classes:
        return _classes[kind](**{name: decode(item, fetch) for name, item in value["fields"].items()})
    if kind == "float":
        return float(value["value"])
    if kind == "mapping":
        return {key: decode(item, fetch) for key, item in value["items"].items()}
    if kind == "recipe":
        return recipe_for(value["formula"], tuple(value["names"]), decode(value["extras"], fetch))
    if kind in ("family", "link"):
        return (FAMILIES if kind == "family" else LINKS)[value["name"]]
    return fetch(value)


def write(fit: Any, path: str | os.PathLike[str]) -> None:
    arrays: list[np.ndarray] = []

    def keep(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return {"type": "own", "option": "family" if isinstance(value, Family) else "link", "name": value.name}
        arrays.append(np.ascontiguousarray(value, value.dtype.newbyteorder("<")))
        return {"type": "array", "file": f"arrays/{len(arrays)}", "dtype": arrays[-1].dtype.str, "shape": value.shape}

    document = {"format": FORMAT, "version": VERSION, "fit": encode(fit, keep)}
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document, allow_nan=False))
        for number, array in enumerate(arrays, start=1):
            archive.writestr(zipfile.ZipInfo(f"arrays/{number}"), array.tobytes())


def read(path: str | os.PathLike[str], own: Mapping[str, Any], check: Callable[[Any], None]) -> Any:
    """`own` holds the user's family and link, if the model had such. `check` raises unless the fit is whole."""

    def fetch(entry: dict[str, Any]) -> Any:
        nonlocal budget
        if entry["type"] == "own":
            if getattr(own[entry["option"]], "name", None) != entry["name"]:
                raise ModelFileError(
                    f"The model in '{path}' has a {entry['option']} of your own named '{entry['name']}', and a model "
                    f"file holds no code. Pass it again: load(path, {entry['option']}=...)."
                )
            return own[entry["option"]]
        budget -= archive.getinfo(entry["file"]).file_size
        if budget < 0:
            raise ModelFileError(f"'{path}' unpacks to more than the limit of {MAX_BYTES // 2**30} GB for a model.")
        return np.frombuffer(archive.read(entry["file"]), _TYPES[_TYPES.index(entry["dtype"])]).reshape(entry["shape"])

    try:
        stream = Path(path).expanduser().open("rb")  # noqa: SIM115
    except (OSError, TypeError, ValueError) as error:
        raise ModelFileError(f"Cannot read the model '{path}': {getattr(error, 'strerror', error)}.") from None
    budget = MAX_BYTES
    try:
        with stream, zipfile.ZipFile(stream) as archive:
            if archive.getinfo(_DOCUMENT).file_size > MAX_BYTES // 16:
                raise ModelFileError(
                    f"'{path}' holds a description of over {MAX_BYTES // 2**24} MB, which is the limit."
                )
            document = json.loads(archive.read(_DOCUMENT))
            if document["format"] != FORMAT or document["version"] < 1:
                raise ValueError("unknown format")
            if document["version"] > VERSION:
                raise ModelFileError(
                    f"'{path}' was saved by a newer regressa, in format {document['version']}; this one reads up to "
                    f"{VERSION}. Upgrade regressa."
                )
            fit = decode(document["fit"], fetch)
            check(fit)
    except ModelFileError:
        raise
    except Exception as error:  # a damaged file can fail in any way at all
        detail = error if isinstance(error, RegressaError) else f"{type(error).__name__}: {error}"
        raise ModelFileError(f"'{path}' is damaged, or is not a regressa model ({detail}). Save it again.") from None
    return fit
