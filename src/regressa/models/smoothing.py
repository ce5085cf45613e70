"""What the smoothers share: their responses' scale, and options with a value for each column."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from regressa.arrays import Floats
from regressa.errors import OptionError, listing


def within_one(y: Floats, weights: Floats) -> tuple[Floats, float, float]:
    """The responses from their mean, as shares of the farthest; and that mean and scale."""
    centre = float(np.average(y, weights=weights))
    scale = float(max(y.max() - centre, centre - y.min())) or 1.0
    return (y - centre) / scale, centre, scale


def given_bandwidths(bandwidth: Any, names: Sequence[str], rules: Sequence[str]) -> Floats | None:
    """One for each column, or None for the name of a rule."""
    if isinstance(bandwidth, str) and bandwidth in rules:
        return None
    values = list(np.ravel(np.array(bandwidth, object)))
    numbers = all(isinstance(each, Real) and not isinstance(each, bool) and 0 < float(each) < np.inf for each in values)
    if not numbers or len(values) not in (1, len(names)):
        raise OptionError(
            f"bandwidth must be {' or '.join(map(repr, rules))}, a positive number, or one for each of "
            f"{listing(names)}; not {bandwidth!r}."
        )
    return np.array(values, float) * np.ones(len(names))


def require_resolvable(scaled: Floats) -> None:
    """`scaled` are the rows or their ranges, in bandwidths."""
    if not max(scaled.max(), -scaled.min()) < 1e100:
        raise OptionError("The bandwidth is too small beside the spread of the data. Give a larger one.")
