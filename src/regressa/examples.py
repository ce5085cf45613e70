"""Four data sets, simulated from known coefficients."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from regressa.data.output import Frame, frame


def fish(rows: int = 1000, seed: int = 1) -> Frame:
    """Tanks of 50 fish. The log odds of survival are -15 + 4 food + 2 oxygen."""
    random = np.random.default_rng(seed)
    food, oxygen = random.uniform(0, 5, (2, rows)).round(2)
    alive = random.binomial(50, 1 / (1 + np.exp(15 - 4 * food - 2 * oxygen)))
    return frame({"food": food, "oxygen": oxygen, "alive": alive, "dead": 50 - alive}, pandas=False)


def germination(rows: int = 1000, seed: int = 2) -> Frame:
    """Plots of several sizes. The log of the sprouts per square metre is 0.2 + 0.5 water + 0.4 fertiliser."""
    random = np.random.default_rng(seed)
    water, fertiliser = random.uniform(0, [[5], [3]], (2, rows)).round(2)
    area = random.integers(1, 6, rows)
    sprouts = random.poisson(area * np.exp(0.2 + 0.5 * water + 0.4 * fertiliser))
    return frame({"water": water, "fertiliser": fertiliser, "area": area, "sprouts": sprouts}, pandas=False)


def salt(rows: int = 1000, seed: int = 3) -> Frame:
    """Salt intake is 44 + 0.14 weight, with normal errors of standard deviation 1.57."""
    random = np.random.default_rng(seed)
    weight = random.uniform(40, 160, rows).round(1)
    return frame({"weight": weight, "salt": random.normal(44 + 0.14 * weight, 1.57).round(3)}, pandas=False)


def failures(rows: int = 1000, seed: int = 4) -> Frame:
    """Gamma times to failure of shape 10. One over their mean is 0.5 + 0.02 bugs + 0.01 claims."""
    random = np.random.default_rng(seed)
    bugs, claims = random.integers(0, 21, (2, rows))
    time = random.gamma(10, 1 / (10 * (0.5 + 0.02 * bugs + 0.01 * claims)))
    return frame({"bugs": bugs, "claims": claims, "time": time.round(4)}, pandas=False)


class Example(NamedTuple):
    simulate: Callable[..., Frame]
    formula: str
    family: str


EXAMPLES = {
    "fish": Example(fish, "cbind(alive, dead) ~ food + oxygen", "binomial"),
    "germination": Example(germination, "sprouts ~ water + fertiliser + offset(log(area))", "poisson"),
    "salt": Example(salt, "salt ~ weight", "gaussian"),
    "failures": Example(failures, "time ~ bugs + claims", "gamma"),
}
