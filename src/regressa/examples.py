"""Data sets simulated from known models."""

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


def claims(rows: int = 50_000, seed: int = 5) -> Frame:
    """Motor policies with negative binomial claims, of theta 1. Every predictor matters except fuel."""
    random = np.random.default_rng(seed)
    age = np.minimum(18 + random.gamma(3, 9, rows), 90).astype(int)
    car_age = random.gamma(1.6, 4.5, rows).astype(int)
    bonus = (50 + random.exponential(6 + 30 * np.exp((18 - age) / 15))).astype(int)
    region = random.choice(4, rows, p=[0.15, 0.2, 0.25, 0.4])
    fuel = random.choice(["diesel", "petrol"], rows)
    exposure = np.minimum(random.uniform(0.05, 1.6, rows), 1).round(2)
    rate = 0.12 * (1 + 1.5 * np.exp((18 - age) / 6)) * (np.minimum(bonus, 150) / 50) ** 1.2
    rate *= np.array([1.3, 1, 0.8])[np.digitize(car_age, [2, 10])] * np.array([1.5, 0.9, 0.7, 1])[region]
    columns = {"policy": np.arange(1, rows + 1), "age": age, "car_age": car_age, "bonus": bonus}
    columns |= {"region": np.array(["city", "coast", "rural", "town"])[region].tolist(), "fuel": fuel.tolist()}
    counts = random.poisson(exposure * rate * random.exponential(1, rows))
    return frame(columns | {"exposure": exposure, "claims": counts}, pandas=False)


def houses(rows: int = 2000, seed: int = 6) -> Frame:
    """House prices in thousands, which peak in two places and scatter by 10%. Rooms add nothing to the area."""
    random = np.random.default_rng(seed)
    east, north = random.uniform(-10, 10, (2, rows)).round(2)
    area, age = random.lognormal(np.log(100), 0.3, rows).round().astype(int), random.integers(0, 121, rows)
    rooms = np.maximum(random.normal(area / 25, 0.7).round(), 1).astype(int)
    kind = random.choice(3, rows, p=[0.3, 0.3, 0.4])
    place = 1 + np.exp(-(east**2 + north**2) / 18) + 0.6 * np.exp(-((east - 6) ** 2 + (north + 6) ** 2) / 10)
    price = 250 * (area / 100) ** 0.8 * place * (1 + 0.25 * (age / 60 - 1) ** 2) * np.array([1.2, 0.85, 1])[kind]
    price *= random.lognormal(0, 0.1, rows)
    known_age = [None if lost else years for years, lost in zip(age.tolist(), random.random(rows) < 0.02, strict=True)]
    columns = {"area": area, "rooms": rooms, "age": known_age, "east": east, "north": north}
    kinds = np.array(["detached", "flat", "terraced"])[kind].tolist()
    return frame(columns | {"kind": kinds, "price": price.round(1)}, pandas=False)


def sleep(rows: int = 192, seed: int = 7) -> Frame:
    """Eight days of short sleep for each subject. Reactions take 250 ms, and 10 more a day; caffeine saves 15."""
    random = np.random.default_rng(seed)
    subject, day = np.divmod(np.arange(rows), 8)
    start, slope = random.normal([[250], [10]], [[25], [5]], (2, rows // 8 + 1))[:, subject]
    caffeine = subject % 2
    reaction = random.normal(start + slope * day - 15 * caffeine, 20).round(1)
    names = [f"S{number + 1:02}" for number in subject]
    return frame({"subject": names, "caffeine": caffeine, "day": day, "reaction": reaction}, pandas=False)


class Example(NamedTuple):
    simulate: Callable[..., Frame]
    formula: str
    family: str


EXAMPLES = {
    "fish": Example(fish, "cbind(alive, dead) ~ food + oxygen", "binomial"),
    "germination": Example(germination, "sprouts ~ water + fertiliser + offset(log(area))", "poisson"),
    "salt": Example(salt, "salt ~ weight", "gaussian"),
    "failures": Example(failures, "time ~ bugs + claims", "gamma"),
    "claims": Example(
        claims,
        "claims ~ ns(log(age), df = 3) + cut(car_age, c(0, 2, 10, Inf), right = FALSE) + log(pmin(bonus, 150)) "
        "+ region + fuel + offset(log(exposure))",
        "negative_binomial",
    ),
    "houses": Example(
        houses, "log(price) ~ log(area) + poly(age, 2) + kind + poly(east, north, degree = 2)", "gaussian"
    ),
    "sleep": Example(sleep, "reaction ~ day + caffeine + (1 + day | subject)", "gaussian"),
}
