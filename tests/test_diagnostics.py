"""The tests of assumptions against R's, and residuals against the normal law."""

import numpy as np
import pytest
from scipy.stats import kstest
from test_coverage import MODELS, fitted, flags, sample
from test_inference import ANSWERS, DATA

import regressa as rg

pytestmark = pytest.mark.filterwarnings("error")


def test_p_values_match_r():
    found = dict(rg.lm("y ~ x * g + z", DATA).check()["test", "p_value"].rows())
    assert {name: found[name] for name in ANSWERS["checks"]} == pytest.approx(ANSWERS["checks"], rel=1e-5)


def test_collinearity():
    for right in ("x + twice", "x + I(twice + z / 10)"):
        assert "vif" in flags(rg.lm(f"y ~ {right}", DATA))
    assert "vif" not in flags(rg.lm("y ~ z + I(z^2)", DATA))


def test_sorted_groups_are_not_autocorrelation(monkeypatch):
    monkeypatch.setattr("regressa.design.tiles._SMALL_CELLS", 0)
    data = {"g": np.arange(1500) // 5, "y": np.random.default_rng(0).normal(size=1500)}
    assert "durbin_watson" not in flags(rg.lm("y ~ factor(g)", data))


@pytest.mark.parametrize("name", list(MODELS)[:-1])
def test_quantile_residuals_are_normal(name):
    fit = fitted(name, sample(name, np.random.default_rng(0), 10_000))
    assert kstest(fit.residuals("quantile", seed=1), "norm").statistic < 0.016


def test_quantile_residuals_of_quasipoisson_amounts():
    random = np.random.default_rng(0)
    x = random.normal(size=5000) / 2
    fit = rg.glm("y ~ x", {"x": x, "y": random.gamma(np.exp(x) / 0.7, 0.7)}, family="quasipoisson")
    assert kstest(fit.residuals("quantile"), "norm").statistic < 0.02


def test_underdispersed_counts_are_not_outliers():
    random, flagged = np.random.default_rng(0), 0
    for _ in range(100):
        x = random.normal(size=500)
        y = random.binomial(np.rint(np.exp(x / 2 + 2)).astype(int), 0.7)
        flagged += bool(flags(rg.glm("y ~ x", {"x": x, "y": y}, family="quasipoisson")))
    assert flagged < 10


def test_a_gross_error_in_a_rare_rate_is_not_called_slight():
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, 300_000)
    table = rg.glm("y ~ x", {"x": x, "y": random.poisson(0.004 * np.exp(x + 1.5 * x * x))}, family="poisson").check()
    assert dict(zip(table["test"], table["verdict"], strict=True))["link"] == "violated"
