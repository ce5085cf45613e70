"""What gmm, mixture and hmm share outside their mathematics: reading a start, and their tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from regressa.arrays import Floats
from regressa.errors import OptionError, listing


def named_arrays(start: Any, main: str, others: tuple[str, ...], example: str) -> dict[str, Floats]:
    """The parts of a start. One that is no mapping is its `main` part."""
    named = start if isinstance(start, Mapping) else {main: start}
    try:
        parts = {name: np.array(values, float) for name, values in named.items()}
    except (TypeError, ValueError, OverflowError):
        parts = {}
    known = main in parts and parts.keys() <= {main, *others}
    if not (known and parts[main].ndim and all(np.isfinite(each).all() for each in parts.values())):
        raise OptionError(
            f"start must be a dict of finite numbers with the key {main}, and if you like {listing(others)}; "
            f"such as {example}."
        )
    return parts


def membership_columns(noun: str, chances: Floats) -> dict[str, Any]:
    """From chances by class and row."""
    likeliest = np.where(np.isnan(chances[0]), np.nan, chances.argmax(axis=0) + 1)
    return {noun: likeliest} | {f"probability_{k + 1}": each for k, each in enumerate(chances)}


def bic_columns(noun: str, bics: Floats, count: int, bic: float) -> dict[str, Any]:
    """Of 1, 2, ... classes; or if their number was given, of that `count` alone."""
    if not len(bics):
        return {f"{noun}s": [count], "bic": [bic]}
    return {f"{noun}s": np.arange(1, len(bics) + 1), "bic": bics.copy()}
