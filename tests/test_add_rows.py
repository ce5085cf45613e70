"""A linear model that takes in more rows equals the fit to all of them."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import regressa as rg


def table(rows=300):
    random, row = np.random.default_rng(0), np.arange(rows)
    x, late = random.normal(size=rows), row >= rows // 2
    return pl.DataFrame(
        {
            "y": x + random.normal(size=rows),
            "x": np.where(row % 41 == 0, np.nan, x),
            "z": random.normal(size=rows) + 2 * late,
            "g": np.where(late, random.choice(list("abcde"), rows), random.choice(list("bd"), rows)),
            "k": np.where(late, random.integers(1, 12, rows), random.integers(8, 11, rows)),
            "same": np.where(late, random.normal(size=rows), x),
            "w": random.integers(0, 4, rows),
            "stamp": 1.7e9 + row,
        }
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z", {}),
        ("y ~ x + offset(z)", {"weights": "w"}),
        ("y ~ 0 + x + z", {"freq_weights": "w"}),
        ("y ~ x * g + factor(k)", {}),
        ("y ~ 0 + g:z + g", {"weights": "w"}),
        ('y ~ C(g, "sum") * z + relevel(factor(k), "9")', {}),
        ("y ~ x + same + I(2 * x)", {}),
        ("y ~ x + stamp:g + g", {}),
        ("y ~ x | g + k", {}),
    ],
)
def test_three_batches_equal_one_fit(formula, options, tmp_path):
    data = table()
    rg.lm(formula, data[:100], **options).add_rows(data[100:101]).save(tmp_path / "model")
    fit, whole = rg.load(tmp_path / "model").add_rows(data[101:]), rg.lm(formula, data, **options)
    assert list(fit.coef) == list(whole.coef)
    assert_allclose(fit.coef, whole.coef, rtol=1e-6, atol=1e-9)
    assert_allclose(fit.se, whole.se, rtol=1e-6)
    assert_allclose(fit.glance(), whole.glance(), rtol=1e-6)
    assert_allclose(fit.predict(data), whole.predict(data), rtol=1e-6, atol=1e-7)
    assert_allclose(fit.tidy(vcov="HC1", data=data)["std_error"], whole.tidy(vcov="HC1")["std_error"], rtol=1e-5)
    with pytest.raises(rg.DataError, match="data="):
        fit.residuals()


def test_what_was_learnt_stays_and_the_first_fit_is_unchanged():
    data = table()
    first = rg.lm("y ~ scale(z)", data[:150])
    before, z = dict(first.coef), data["z"][:150]
    fit = first.add_rows(data[150:])
    assert dict(first.coef) == before
    assert_allclose(fit.coef, rg.lm(f"y ~ I((z - {z.mean()!r}) / {z.std()!r})", data).coef, rtol=1e-10)


def test_large_batches_and_array_weights():
    data = table(400_000)
    weights = data["w"].to_numpy()
    first = rg.lm("y ~ x * g", data[:1000], weights=weights[:1000])
    with pytest.raises(rg.OptionError, match="weights="):
        first.add_rows(data[1000:])
    fit, whole = first.add_rows(data[1000:], weights=weights[1000:]), rg.lm("y ~ x * g", data, weights=weights)
    assert_allclose(fit.tidy().drop("term"), whole.tidy().drop("term"), rtol=1e-7, atol=1e-12)
    assert_allclose(first.add_rows(data[:0], weights=[]).coef, first.coef)


def test_a_weighted_start_without_residuals_keeps_the_likelihood():
    data = {"x": [0, 1, 2, 3, 4, 5, 6], "y": [0, 0, 0, 0, 2, 1, 5], "w": [2, 3, 5, 4, 1, 2, 7]}
    parts = [{name: values[rows] for name, values in data.items()} for rows in (slice(3), slice(3, 4), slice(4, 7))]
    first = rg.lm("y ~ x", parts[0], weights="w")
    assert first.deviance == 0
    assert_allclose(first.add_rows(parts[1]).add_rows(parts[2]).aic, rg.lm("y ~ x", data, weights="w").aic)
