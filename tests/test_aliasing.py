"""Of dependent columns the later is dropped, and a row that the fit cannot determine has no prediction."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regressa as rg
from regressa.design import tiles

ROWS = 2000


@pytest.fixture(autouse=True, params=["dense", "kernels"])
def _matrix(request, monkeypatch):
    if request.param == "kernels":
        monkeypatch.setattr(tiles, "_SMALL_CELLS", 0)


@pytest.fixture(params=[6, 70], ids="{} levels".format)
def data(request):
    """`town` lies within `region`, and `height` is a property of the town."""
    random = np.random.default_rng(0)
    x, z = random.normal(size=(2, ROWS))
    town = random.integers(0, request.param, ROWS)
    return {
        "x": x,
        "z": z,
        "town": np.char.mod("%02d", town),
        "region": np.array(list("abc"))[town % 3],
        "height": 1000 + np.sqrt(town),
        "kind": np.where((town % 4 == 1) | (z > 0), "u", "v"),
        "tenth": np.full(ROWS, 0.1),
        "zero": np.zeros(ROWS),
        "y": random.poisson(np.exp(2 + x / 4)),
    }


def columns_of(fit, data):
    """The model matrix, read off the coefficients' names."""

    def column(name):
        if name in data or name == "(Intercept)":
            return data.get(name, np.ones(ROWS))
        factor = next(key for key in ("town", "region", "kind") if name.startswith(key))
        return data[factor] == name.removeprefix(factor)

    return np.array([np.prod([column(part) for part in name.split(":")], axis=0) for name in fit.coef], float).T


def independent(matrix):
    basis, kept = np.empty((len(matrix), 0)), []
    for column in matrix.T:
        rest = column - basis @ (column @ basis)
        rest -= basis @ (rest @ basis)
        kept.append(np.linalg.norm(rest) > 1e-9 * np.linalg.norm(column))
        if kept[-1]:
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
    return np.array(kept)


@pytest.mark.parametrize(
    "terms",
    [
        "x + copy + town",
        "sum + town + x + z",
        "region + town + x",
        "town + region + x",
        "height + town",
        "town + height + x",
        "0 + tenth + town + region",
        "tenth + zero + x + town",
        "town * kind",
        "town:kind + x",
        "x:region + x:town",
        "town * height",
    ],
)
def test_the_later_column_is_dropped(data, terms):
    data |= {"copy": data["x"] * 1e-7 / 3, "sum": 1e4 + data["x"] / 3 + data["z"]}
    fit = rg.lm(f"y ~ {terms}", data)
    matrix = columns_of(fit, data)
    kept = independent(matrix)
    assert not kept.all()
    for each in (fit, rg.glm(f"y ~ {terms}", data, family="poisson")):
        assert_array_equal(np.isnan(each.coef), ~kept)
        assert_array_equal(np.isnan(each.se), ~kept)
        assert each.df_residual == ROWS - kept.sum()
        assert_allclose(matrix.T @ (data["y"] - each.predict(data)) / (abs(matrix).sum(axis=0) + 1e-300), 0, atol=1e-7)
    assert_allclose(np.asarray(fit.coef)[kept], np.linalg.lstsq(matrix[:, kept], data["y"])[0], rtol=1e-5, atol=1e-7)
    assert "aliased" in str(fit)


@pytest.mark.parametrize(
    ("terms", "rows"),
    [
        ("town + region", {"town": "01", "region": ["b", "c"]}),
        ("region + town", {"town": "01", "region": ["b", "c"]}),
        ("town * kind", {"town": "01", "kind": ["u", "v"]}),
        ("town + height", {"town": "04", "height": [1002, 1002.01]}),
        ("town + tenth", {"town": "04", "tenth": [0.1, 0.2]}),
        ("town + zero", {"town": "04", "zero": [0, 1]}),
        ("town + x + pmin(x, 10)", {"town": "04", "x": [-50, 11]}),
    ],
)
def test_a_row_beyond_the_fit_predicts_nan(data, terms, rows):
    assert_array_equal(np.isnan(rg.glm(f"y ~ {terms}", data, family="poisson").predict(rows)), [False, True])


@pytest.mark.parametrize(("level", "dropped"), [("02", 3), ("00", -1)])
def test_a_level_with_only_zero_weights(data, level, dropped):
    counted = data["town"] != level
    fit = rg.glm("y ~ x + town", data, family="poisson", weights=counted * 1.0)
    rest = rg.glm("y ~ x + town", {name: values[counted] for name, values in data.items()}, family="poisson")
    assert_array_equal(np.flatnonzero(np.isnan(fit.coef)), [dropped % len(fit.coef)])
    assert_array_equal(np.isnan(fit.predict()), ~counted)
    assert_allclose(fit.predict()[counted], rest.predict(), rtol=1e-7)


@pytest.mark.parametrize("gap", [1e-3, 1e-5, 1e-7, 1e-9])
@pytest.mark.parametrize("base", ["x", "height"])
def test_a_nearly_dependent_column_is_kept(data, gap, base):
    values = data[base] - data[base].mean()
    data |= {"base": values, "near": values + gap * data["z"]}
    data["z"] = (data["near"] - values) / gap
    fit, plain = (rg.glm(f"y ~ base + town + {last}", data, family="poisson") for last in ("near", "z"))
    assert fit.rank == plain.rank
    assert_allclose([fit.coef["near"] * gap, fit.se["near"] * gap], [plain.coef["z"], plain.se["z"]], rtol=1e-3)


def test_a_multinomial_drops_a_column_from_every_level(data):
    fit, plain = (rg.multinomial(f"region ~ {terms}", data) for terms in ("x + I(x / 3) + z", "x + z"))
    coef = np.reshape(fit.coef, (2, 4))
    assert np.isnan(coef[:, 2]).all()
    assert_allclose(coef[:, [0, 1, 3]].ravel(), plain.coef, rtol=1e-6)


def test_dependence_is_found_across_blocks_of_columns():
    from regressa.linalg.rank import dependence

    random = np.random.default_rng(0)
    root, planted = random.normal(size=(260, 200)), [63, 64, 70, 128, 199]
    root[:, 100] = root[:, 3] + root[:, 99] + 1e-7 * root[:, 100]  # nearly dependent, and kept
    for column in planted:
        root[:, column] = root[:, :column] @ random.normal(size=column)
    found = dependence(root, lambda *_: 1e-9)
    assert found.dropped.tolist() == planted
    left = abs(root @ found.null.T).max(axis=0)
    assert (left < 1e-13 * np.where(found.dropped > 100, 1e7, 1)).all()  # rounding, times the condition so far
