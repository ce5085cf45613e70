"""The path of large data (compiled kernels, several tiles, a start from a sample) against dense NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import regressa as rg
from regressa.design import tiles
from regressa.design.matrix import DenseMatrix, Form
from regressa.linalg.gram import invert
from regressa.models.training import prepare

# Each link's inverse and slope, and each family's variance, written apart from the library's.
LINKS = {
    "identity": (lambda eta: eta, np.ones_like),
    "log": (np.exp, np.exp),
    "inverse": (lambda eta: 1 / eta, lambda eta: -(eta**-2)),
    "inverse_squared": (lambda eta: eta**-0.5, lambda eta: -(eta**-1.5) / 2),
    "sqrt": (np.square, lambda eta: 2 * eta),
    "logit": (stats.logistic.cdf, stats.logistic.pdf),
    "probit": (stats.norm.cdf, stats.norm.pdf),
    "cloglog": (stats.gumbel_l.cdf, stats.gumbel_l.pdf),
    "cauchit": (stats.cauchy.cdf, stats.cauchy.pdf),
}
VARIANCES = {
    "gaussian": np.ones_like,
    "binomial": lambda mu: mu * (1 - mu),
    "poisson": lambda mu: mu,
    "gamma": np.square,
    "inverse_gaussian": lambda mu: mu**3,
    "negative_binomial(4)": lambda mu: mu + mu**2 / 4,
    "tweedie(1.5)": lambda mu: mu**1.5,
}
MODELS = [
    *(("gaussian", link) for link in ("identity", "log", "inverse")),
    *(("binomial", link) for link in ("logit", "probit", "cloglog", "cauchit", "log", "identity")),
    *(("poisson", link) for link in ("log", "identity", "sqrt")),
    *(("gamma", link) for link in ("inverse", "log", "identity")),
    ("inverse_gaussian", "inverse_squared"),
    ("negative_binomial(4)", "log"),
    ("tweedie(1.5)", "log"),
]


@pytest.fixture(autouse=True)
def _kernels(monkeypatch):
    monkeypatch.setattr(tiles, "_SMALL_CELLS", 0)


@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize(
    "terms",
    [
        "x + z",
        "0 + g",
        "x + g + many",
        "x * g + z:many",
        "g * many + x",
        "g:b:x + b",
        'poly(z, 3) * g + C(many, "sum")',
        " + ".join(f"sin({k} * x)" for k in range(1, 20)),
    ],
)
def test_the_block_matrixs_products_are_numpys(terms, missing):
    random, rows = np.random.default_rng(0), 3001
    x, z, y = random.normal(size=(3, rows))
    g, many = (random.integers(0, levels, rows).astype(str) for levels in (3, 70))
    y[::7] = np.nan if missing else 0
    data = {"y": y, "x": x, "z": z, "g": g, "many": many, "b": random.random(rows) < 0.5}
    tile = next(prepare(f"y ~ {terms}", data, None, None, None).tiles.each(lambda tile: tile))
    blocks, dense = tile.x, DenseMatrix(tile.x).columns.T
    coefficients, vectors = random.normal(size=dense.shape[1]), random.normal(size=(3, tile.count))
    assert_allclose(blocks.times(coefficients), dense @ coefficients, atol=1e-11)
    assert_allclose(blocks.transposed_times(vectors[0]), vectors[0] @ dense, atol=1e-10)
    assert_allclose(blocks.transposed_many(vectors), vectors @ dense, atol=1e-10)
    for weights in (vectors[1], None):  # an observed information's weights may be negative
        score, gram = blocks.products(vectors[0], weights)
        assert_allclose(score, vectors[0] @ dense, atol=1e-10)
        assert_allclose(gram.dense(), dense.T * (1 if weights is None else weights) @ dense, atol=1e-9)
    ones = np.ones(dense.shape[1])
    inverse, expected = invert(gram, np.arange(len(ones)), ones), np.linalg.inv(dense.T @ dense + np.diag(ones))
    assert_allclose(inverse.dense(), expected, atol=1e-10)
    assert_allclose(blocks.quadratic(Form(blocks.layout, inverse, False)), np.vecdot(dense @ expected, dense))


def awkward_table(family, rows=110_000):
    """Sorted, with missing values, zero weights, and a level that the sample of rows passes over."""
    random = np.random.default_rng(0)
    x, z = np.sort(random.random(rows)), random.normal(size=rows)
    g = np.arange(rows) * 3 // rows
    g[300:600] = 3
    near = z + 1e-4 * random.normal(size=rows)
    weights = random.integers(0, 4, rows) * (np.arange(rows) < 0.8 * rows)
    amount = random.gamma(4, (3 + x + g / 3) / 4)
    y = random.binomial(1, 0.15 + 0.2 * x + g / 30) if family == "binomial" else amount
    y = random.poisson(amount) if family in ("poisson", "negative_binomial(4)") else y
    z[random.random(rows) < 0.02] = np.nan
    levels = [g == level for level in (1, 2, 3)]
    matrix = np.column_stack([np.ones(rows), x, near, z, *levels, *(z * level for level in levels)])
    return {"y": y, "x": x, "near": near, "z": z, "g": g, "w": weights}, matrix, ~np.isnan(z) & (weights > 0)


@pytest.mark.parametrize(("family", "link"), MODELS)
def test_a_dense_scoring_step_does_not_move_a_large_fit(family, link):
    data, matrix, kept = awkward_table(family)
    fit = rg.glm("y ~ x + near + z * factor(g)", data, family=family, link=link, weights="w")
    eta = matrix[kept] @ np.asarray(fit.coef)
    mu, slope = (function(eta) for function in LINKS[link])
    root = np.sqrt(data["w"][kept] / VARIANCES[family](mu))
    basis, upper = np.linalg.qr(matrix[kept] * (root * slope)[:, None])
    pearson = root * (data["y"][kept] - mu)
    dispersion = 1 if fit.family.fixed_dispersion else pearson @ pearson / (kept.sum() - len(upper))
    assert abs(pearson @ basis).max() < 1e-5 * dispersion**0.5
    assert_allclose(fit.se, np.linalg.norm(np.linalg.inv(upper), axis=1) * dispersion**0.5, rtol=1e-5)
    assert_allclose(fit.predict()[kept], mu, rtol=1e-9)
    assert fit.nobs == kept.sum()


def test_a_large_multinomial_fit_matches_the_totals():
    data, matrix, kept = awkward_table("poisson")
    y = np.digitize(data["y"], [2.5, 5.5])
    fit = rg.multinomial("y ~ x + near + z * factor(g)", data | {"y": y}, weights="w")
    residuals = (np.eye(3)[y] - fit.predict()) * data["w"][:, None]
    assert_allclose(matrix[kept].T @ residuals[kept], 0, atol=1e-4)


def test_a_large_fit_finds_the_boundary():
    random, rows = np.random.default_rng(0), 110_000
    g = np.arange(rows) * 4 // rows
    y = random.poisson(g)
    fit = rg.glm("y ~ factor(g)", {"y": y, "g": g}, family="poisson", link="identity")
    assert fit.on_boundary
    assert_allclose(fit.coef, np.bincount(g, y) / np.bincount(g), atol=1e-8)
    assert_array_equal(fit.predict() == 0, g == 0)


@pytest.mark.parametrize(("columns", "count", "shuffled"), [(2, 2, False), (3, 7, True), (4, 32, True), (9, 33, True)])
def test_each_folds_products_are_numpys(columns, count, shuffled):
    random, rows = np.random.default_rng(0), 3001
    data = {name: random.normal(3, 2, rows) for name in "yabcdefghi"[: columns + 1]}
    (x,) = prepare("y ~ .", data, None, None, None).tiles.each(lambda tile: tile.x)
    folds = random.integers(1, count, rows) if shuffled else np.arange(rows) * count // rows
    vector, weights, dense = random.normal(size=rows), random.random(rows), x.expand(slice(None))
    for fold, (score, gram) in enumerate(x.products_by_fold(folds, count, vector, weights)):
        own = dense * (folds == fold)
        assert_allclose(score, own @ vector, atol=1e-11)
        assert_allclose(gram.left, own * weights @ own.T, atol=1e-11)
