"""One plain case of each model, for the conformance tests. What a model's nature changes is declared here."""

from functools import cache, partial
from inspect import signature
from typing import NamedTuple, get_args

import numpy as np
import polars as pl
import pytest
from saved.cases import rows

from regressa.cli.flags import flag
from regressa.models.catalogue import KEEP_MISSING, MODELS

ROWS = 120


class Plain(NamedTuple):
    name: str
    options: dict[str, object]
    grid: dict[str, list[object]]
    formula: str = "y ~ x + g"
    draws_rows: bool = False  # it samples or holds out rows, so a row of frequency two is not two rows
    likelihood: bool = False  # it is fitted by maximum likelihood, and has coefficients
    interval: str = "prediction"  # the kind that it has, if any
    counts_weightless: bool = False  # as in R, a row of weight zero takes a place among the nearest
    precision: float = 1e-6  # of its search, where two routes lead to one optimum

    @property
    def model(self):
        return partial(MODELS[self.name], **self.options)

    @property
    def response(self):
        return self.formula.partition("~")[0].strip()

    @property
    def has_levels(self):
        return "g" in self.formula

    @property
    def keeps_missing(self):
        return MODELS[self.name] in KEEP_MISSING

    @property
    def fit_type(self):
        returned = signature(MODELS[self.name], eval_str=True).return_annotation
        return next(iter(get_args(returned)), returned)

    @property
    def has_intervals(self):
        return "interval" in signature(self.fit_type.predict).parameters

    @property
    def flags(self):
        return [_flag(name, value) for name, value in self.options.items()]

    def takes(self, option):
        return option in signature(MODELS[self.name]).parameters

    def fit(self, data, **options):
        return self.model(self.formula, data, **options)


def _flag(name, value):
    if isinstance(value, bool):
        return flag(name if value else f"no_{name}")
    if isinstance(value, dict):
        value = tuple(f"{key}={each}" for key, each in value.items())
    return f"{flag(name)}={','.join(map(str, value)) if isinstance(value, tuple) else value}"


_NETWORK = {"hidden": (3,), "epochs": 8, "networks": 1, "penalty": 1.0}
PLAIN = {
    case.name: case
    for case in (
        Plain("lm", {}, {"seed": [0, 1]}, likelihood=True),
        Plain("glm", {"family": "gaussian"}, {"link": ["identity"]}, likelihood=True),
        Plain("multinomial", {}, {"power": [1, 2]}, "kind ~ x + g", likelihood=True),
        Plain("elastic_net", {"folds": 3, "n_penalties": 6}, {"l1_ratio": [0.5, 1.0]}, draws_rows=True, precision=1e-4),
        Plain("quantile", {"q": 0.43}, {"q": [0.4, 0.6]}, likelihood=True, interval="confidence"),
        Plain("student", {"df": 4}, {"df": [3, 9]}, likelihood=True),
        Plain("mixed", {}, {"reml": [True, False]}, "y ~ x + g + (1 | site)", likelihood=True),
        Plain("mixture", {"components": 2, "starts": 2}, {"components": [1, 2]}, likelihood=True, precision=1e-3),
        Plain("hmm", {"states": 2, "starts": 2, "time": "t"}, {"states": [1, 2]}, likelihood=True, precision=1e-3),
        Plain("tree", {"prune": False, "max_depth": 3, "min_leaf": 1}, {"max_depth": [1, 2]}),
        Plain("forest", {"trees": 8}, {"min_leaf": [3, 9]}, draws_rows=True),
        Plain("svr", {"tolerance": 1e-7}, {"cost": [0.5, 2.0]}, precision=1e-4),
        Plain("rbf", {"centres": 6}, {"centres": [3, 5]}, draws_rows=True),
        Plain("loess", {"degree": 1}, {"span": [0.7, 0.9]}, counts_weightless=True),
        Plain("kernel", {}, {"bandwidth": [0.5, 1.0]}, precision=1e-3),
        Plain("density", {}, {"method": ["parzen", "histogram"]}, "~ x + y", precision=1e-3),
        Plain("gmm", {"components": 2, "starts": 2}, {"components": [1, 2]}, "~ x + y", precision=1e-3),
        Plain("gp", {}, {"kernel": ["rbf", "linear"]}, precision=1e-3),
        Plain(
            "nls",
            {"start": {"a": 1.0, "b": 1.0, "d": 1.0}},
            {"search": [True, False]},
            'y ~ a + b * x + d^3 * (g == "b")',
            likelihood=True,
        ),
        Plain("piecewise", {"along": "x", "n_breaks": 1}, {"n_breaks": [1, 2]}, likelihood=True),
        Plain("bayes", {}, {"method": ["exact", "laplace"]}),
        Plain("mlp", _NETWORK, {"penalty": [0.1, 1.0]}, draws_rows=True, precision=1e-4),
        Plain("mdn", _NETWORK | {"components": 2}, {"components": [1, 2]}, draws_rows=True, precision=1e-4),
        Plain("dynamic", {"time": "t"}, {"drift": [0.0, 0.1]}, likelihood=True, precision=1e-3),
    )
}


def cases(wanted=lambda case: True):
    return pytest.mark.parametrize(
        "case", [pytest.param(each, id=name) for name, each in PLAIN.items() if wanted(each)]
    )


def table():
    """Two bent lines, far apart, in runs. The numbers are short enough for every kind of file to keep them."""
    made, row = rows(ROWS), np.arange(ROWS)
    x, noise = made["x"], made["y"] - 2 * made["x"] + made["z"]
    y = 2 * x + 2 * abs(x - 0.5) + noise + 0.8 * (row % 3 == 1) + 4 * (row // 10 % 2)
    return pl.DataFrame(
        {
            "x": x.round(5),
            "g": np.array(list("abc"))[row % 3],
            "y": y.round(5),
            "kind": np.array(["low", "mid", "top"])[(0.5 * x + 2.6 * noise).clip(0.5, 2.5).astype(int)],
            "site": [f"s{each // 10}" for each in row],
            "t": row + 1,
            "w": made["w"],
            "z": made["z"].round(5),
        },
    )


@cache
def usual(name):
    """The fit to `table`, which the tests share."""
    return PLAIN[name].fit(table())
