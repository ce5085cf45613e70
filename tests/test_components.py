"""pca() against a singular value decomposition of all the rows at once."""

import numpy as np
import polars as pl
import pytest

import regressa as rg
from regressa.models.components import components_of


def rows(count):
    random = np.random.default_rng(1)
    x = random.normal(size=(count, 3)) @ [[3, 1, 0], [0, 20, 1], [1, 0, 0.5]] + [1e6, 0, 5]
    return x, pl.DataFrame(x, list("abc")).with_columns(y=x[:, 2] + random.normal(size=count))


def expected(x, center=True, scale=False):
    x = x - x.mean(axis=0) * center
    x = x / np.sqrt((x**2).sum(axis=0) / (len(x) - 1)) ** scale
    _, values, vectors = np.linalg.svd(x, full_matrices=False)
    vectors *= np.sign(vectors[range(3), abs(vectors).argmax(axis=1)])[:, None]
    return x @ vectors.T, vectors.T, values / np.sqrt(len(x) - 1)


@pytest.mark.parametrize(
    ("count", "text", "options"),
    [(50, "", {}), (50, ", center = FALSE", {"center": False}), (140_000, ", scale. = TRUE", {"scale": True})],
)
def test_components_are_those_of_the_whole(count, text, options, tmp_path):
    x, data = rows(count)
    scores, loadings, deviations = expected(x, **options)
    rg.lm(f"y ~ pca(a, b, c, k = 2{text})", data.lazy()).save(tmp_path / "model")
    fit = rg.load(tmp_path / "model")
    found = components_of(fit._design, None, False)
    assert found.loadings.select("PC1", "PC2").to_numpy() == pytest.approx(loadings[:, :2], abs=1e-8)
    assert found.variance["std_dev"].to_numpy() == pytest.approx(deviations, rel=1e-8)
    assert found.variance["share"].to_numpy() == pytest.approx(deviations**2 / (deviations**2).sum())
    plain = rg.lm("y ~ p + q", {"y": data["y"], "p": scores[:, 0], "q": scores[:, 1]})
    assert fit.predict(data[:3]) == pytest.approx(plain.predict()[:3])
    assert list(fit.coef)[2].endswith(")PC2")


def test_frequencies_repeat_rows_and_incomplete_rows_teach_nothing():
    data = rows(40)[1].with_columns(n=np.arange(40) % 4)
    repeated = data[np.repeat(np.arange(40), data["n"])]
    data = pl.concat([data, data[1:2].with_columns(a=pl.lit(None, float), b=1e5)])
    formula = "y ~ pca(a, b, c, k = 2, scale = TRUE)"
    assert dict(rg.lm(formula, data, freq_weights="n").coef) == pytest.approx(dict(rg.lm(formula, repeated).coef))


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("pca(a, b, 2)", "name the number"),
        ("pca(a, b, k = 3)", "from 1 to 2"),
        ("pca(b, c, b + c)", "at most 2"),
        ("pca(a, 0 * b + 0.1, scale = TRUE)", "variable 2 has no spread"),
        ("pca(a, b / 0)", "infinite in row 1"),
        ("pca(a, b, center = c(1, 2, 3))", "2 numbers"),
        ("a", "no pca"),
        ("pca(a, b, k = 1) + pca(b, c, k = 1)", "Name one"),
    ],
)
def test_refusals(term, words):
    with pytest.raises(rg.RegressaError, match=words):
        components_of(rg.lm(f"y ~ {term}", rows(30)[1])._design, None, False)
