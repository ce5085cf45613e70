"""A factor of many levels is taken out or held as a diagonal, and gives what its dense columns would."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regressa as rg
from regressa.linalg.gram import Gram
from regressa.linalg.rank import suspected_dependence
from regressa.models import piecewise
from regressa.solvers import losses, within


def towns(levels, rows):
    random = np.random.default_rng(0)
    shares = 1 / np.arange(2, levels + 2)
    town = random.choice(levels, rows, p=shares / shares.sum())
    x, z = random.uniform(0, 10, rows).round(2), random.normal(size=rows)
    eta = 0.4 * abs(x - 4) + 0.2 * z + random.normal(0, 0.4, levels)[town]
    columns = {"y": random.normal(eta, 0.3), "k": random.poisson(np.exp(eta - 1)), "x": x, "z": z}
    columns |= {"w": random.uniform(0.5, 2, rows) * (town != 5), "size": np.sin(town), "none": 0 * z}
    return pl.DataFrame(columns | {"town": town.astype(str), "region": (town % 4).astype(str)})


@pytest.mark.parametrize(
    "terms",
    ["x + z + town", "0 + town + x", "region + size + x + none + town", "x + town + region * z", "x + z:town + town"],
)
def test_a_broken_line_beside_many_levels(terms, monkeypatch):
    data = towns(80, 1500)
    data[7, "z"] = None
    fit = rg.piecewise(f"y ~ {terms}", data, along="x", weights="w", max_breaks=2)
    for module in (within, piecewise):
        monkeypatch.setattr(module, "level_columns", lambda design: np.empty(0, np.intp))
    dense = rg.piecewise(f"y ~ {terms}", data, along="x", weights="w", max_breaks=2)
    assert len(fit.breaks) == 1
    for name in ("estimate", "std_error", "conf_low"):
        assert_allclose(fit.tidy()[name], dense.tidy()[name], rtol=1e-6, atol=1e-9)
    assert_allclose(fit._line.criteria, dense._line.criteria, atol=1e-6)
    plain = rg.lm(f"y ~ {terms} + pmax(x - {fit.breaks[0]!r}, 0)", data, weights="w")
    assert_allclose(fit.deviance, plain.deviance, rtol=1e-10)


@pytest.mark.parametrize(
    ("formula", "family", "l1_ratio"),
    [("y ~ x + z + none + town", "gaussian", 1), ("y ~ 0 + x + town", "gaussian", 0), ("k ~ x + town", "poisson", 0.5)],
)
def test_an_elastic_net_beside_many_levels(formula, family, l1_ratio, monkeypatch):
    data, options = towns(160, 14000), {"family": family, "l1_ratio": l1_ratio, "weights": "w", "folds": 3}
    fit = rg.elastic_net(formula, data, **options)
    monkeypatch.setattr(losses, "Arrowed", None)
    with pytest.raises(TypeError):
        rg.elastic_net(formula, data, **options)
    monkeypatch.setattr(losses, "_ARROW_FROM", 10**6)
    dense = rg.elastic_net(formula, data, **options)
    assert_allclose(fit.penalty, dense.penalty, rtol=1e-9)
    assert_allclose(fit.predict(), dense.predict(), rtol=1e-6, atol=1e-8)


def test_dependence_within_and_between_cells():
    random = np.random.default_rng(1)
    level, x = np.repeat(np.arange(6), 8), random.normal(size=(2, 48))
    own = [(level == k) * random.normal(size=(3, 48)) for k in range(6)]
    own[1][1], own[2][0], own[3][2] = 2 * own[1][0], 0, own[3][0] - own[3][1]
    columns = np.vstack([x[0], own[0][0] + own[4][1], *own, x[1]])
    matrix, floor = columns @ columns.T, np.where(np.arange(21) == 18, np.inf, 1e-9)
    plain = suspected_dependence(Gram(matrix, np.empty(0)), floor)
    found = suspected_dependence(Gram(matrix, np.empty(0), cells=np.arange(2, 20).reshape(6, 3)), floor)
    assert_array_equal(np.sort(found.dropped), [6, 8, 13, 15, 18])
    assert_allclose(found.null[found.dropped.argsort()], plain.null[plain.dropped.argsort()], atol=1e-9)
