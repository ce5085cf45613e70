"""regressa, with its defaults on every work."""

from collections import defaultdict

import numpy as np

import regressa as rg
from benchmarks.answers import Answer
from benchmarks.works import Work

FRAMES = ("pandas", "polars")
SETTINGS = defaultdict(dict)


def model(work: Work, frame):
    if work.family == "gaussian":
        return rg.lm(work.formula, frame)
    if work.family == "multinomial":
        return rg.multinomial(work.formula, frame)
    return rg.glm(work.formula, frame, family=work.family, link="logit" if work.family == "binomial" else "log")


def fit(work: Work, frame) -> Answer:
    fitted = model(work, frame)
    if work.family == "multinomial":
        table = fitted.tidy()
        return Answer(table["estimate"].to_numpy(), table["std_error"].to_numpy())
    return Answer(np.asarray(fitted.coef), np.asarray(fitted.se))
