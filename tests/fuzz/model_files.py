"""Saved models with one part edited and the checksum made anew."""

import json
import random
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from saved.cases import CASES, FOLDER, rows

import regressa as rg
from fuzz.trials import run_for_long
from regressa.models import archive

ROWS = rows(30)
ODD = [None, True, 0, -1, 1, 2, 7, 10**4, 10**9, 2**63, 10**400, 0.5, -1e300, 1e300, "", "x", [], [[]], [0], ["a"], {}]
ODD += [{"type": "float", "value": each} for each in ("nan", "inf")] + [{"type": "mapping", "items": {}}]


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def pack(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def forge(path, members, document):
    members = members | {"model.json": (document if isinstance(document, str) else json.dumps(document)).encode()}
    pack(path, members | {"checksum": archive.checksum(members)})


def places(node, trail=""):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key, (own := trail if key in ("fields", "items") else f"{trail}.{key}")
        yield from places(node[key], own)


def _edit_array(entry, members, dice):
    values = np.frombuffer(members[entry["file"]], entry["dtype"]).reshape(entry["shape"]).copy()
    how = dice.choice(["entry", "entry", "entry", "fill", "reverse", "shorten", "lengthen", "empty", "axes", "type"])
    axis = dice.randrange(max(values.ndim, 1))
    odd = [np.nan, np.inf, -np.inf, 1e300, 1e-300] if values.dtype == float else [2**31 - 1, -(2**31), 2**62]
    new = np.array(dice.choice([0, 1, -1, -2, 3, 100, values.size, 10**9, *odd])).astype(values.dtype)
    if how == "entry" and values.size:
        values.flat[dice.choice([0, -1, dice.randrange(values.size), dice.randrange(values.size)])] = new
    elif how == "fill":
        values[...] = new
    elif how == "reverse":
        values = np.flip(values, axis)
    elif how in ("shorten", "empty"):
        values = values.take(
            range(dice.choice([values.shape[axis] - 1, 1]) * (how == "shorten" and values.size > 0)), axis
        )
    elif how == "lengthen":
        values = np.concatenate([values, values], axis)
    elif how == "axes":
        values = dice.choice([values.T, values.ravel(), values[None], values[..., None], np.array(new)])
    elif how == "type":
        with np.errstate(all="ignore"):
            values = values.astype(dice.choice(["<f8", "<i8", "<i4", "|i1", "|b1"]))
    members[entry["file"]] = values.tobytes()
    entry.update(dtype=values.dtype.str, shape=values.shape)
    return f"{how} {new} {values.shape}"


def _edit(document, members, dice):
    every = [each for each in places(document) if each[1] not in ("type", "file", "dtype", "format", "version")]
    arrays = [each for each in every if isinstance(node := each[0][each[1]], dict) and node.get("type") == "array"]
    if dice.random() < 0.5:
        node, key, trail = dice.choice(arrays)
        return f"{trail}: {_edit_array(node[key], members, dice)}"
    node, key, trail = dice.choice(every)
    old, (other, its, _) = node[key], dice.choice(every)
    if dice.random() < 0.1:
        del node[key]
        return f"{trail} removed"
    near = [old[:-1], old + old, old[::-1]] if isinstance(old, list | str) else []
    near += [not old, old + 1, old - 1, -old, 10**9] if isinstance(old, int | float) else []
    node[key] = json.loads(json.dumps(dice.choice(near if near and dice.random() < 0.5 else [*ODD, other[its]])))
    return f"{trail} = {node[key]!r}"


def trial(seed, folder, names=tuple(CASES)):
    dice, name, path = random.Random(seed), names[seed % len(names)], Path(folder) / "forged.model"
    members = members_of(FOLDER / f"{name}.model")
    document = json.loads(members["model.json"])
    description = _edit(document, members, dice)
    forge(path, members, document)

    def work():
        fit = rg.load(path)
        str(fit.summary())
        fit.glance()
        getattr(fit, "coef", None), getattr(fit, "se", None)
        fit.predict(ROWS)
        fit.score(ROWS)

    return f"{name} {description}", work


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run_for_long(lambda seed: trial(seed, scratch))
