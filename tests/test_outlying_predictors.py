"""A gross outlier in a predictor must not hide what the column's other rows show."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import regressa as rg


def wave(rows, seed):
    random = np.random.default_rng(seed)
    x, z = random.uniform(-3, 3, (2, rows))
    truth = np.sin(2 * x) + z / 4
    return {"x": x, "z": z, "y": truth + 0.2 * random.normal(size=rows)}, truth


@pytest.mark.parametrize("model", ["rbf", "gp", "mlp", "mdn"])
@pytest.mark.parametrize(("code", "rows"), [(1e9, 1), (-9999, 12)])
def test_the_other_rows_are_still_fitted(model, code, rows, tmp_path):
    (data, _), (new, truth) = wave(250, 0), wave(200, 1)
    data["x"][:rows] = code
    fit = getattr(rg, model)("y ~ x + z", data)
    assert np.sqrt(np.mean(np.square(fit.predict(new) - truth))) < 0.25  # it is 0.7 without x
    assert abs(fit.predict()).max() < 5
    assert ("Gross outliers in " in str(fit)) == (model in ("mlp", "mdn"))
    fit.save(tmp_path / "fit.model")
    assert_allclose(rg.load(tmp_path / "fit.model").predict(data), fit.predict())


@pytest.mark.parametrize("model", ["rbf", "mlp", "gp"])
def test_far_values_that_carry_the_signal_are_kept(model):
    random = np.random.default_rng(2)
    x = np.append(random.normal(0, 1e-3, 280), random.uniform(1, 10, 20))
    fit = getattr(rg, model)("y ~ x", {"x": x, "y": x + random.normal(0, 0.1, 300)})
    assert_allclose(fit.predict({"x": [3.0, 5, 8]}), [3, 5, 8], atol=0.4)
