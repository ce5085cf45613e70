"""Errors, intervals and tests against R's answers, and against each other where R has none."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import regressa as rg

pytestmark = pytest.mark.filterwarnings("error")

ANSWERS = json.loads((Path(__file__).parent / "answers" / "inference.json").read_text())
DATA = pl.DataFrame(ANSWERS["data"], strict=False)
each_case = pytest.mark.parametrize("case", ANSWERS["cases"], ids=lambda case: f"{case['family']} {case['formula']}")


@pytest.fixture(params=["dense", "compiled"])
def matrix(request, monkeypatch):
    if request.param == "compiled":
        monkeypatch.setattr("regressa.design.tiles._SMALL_CELLS", 0)


def fitted(case, data=DATA, **options):
    if case["family"] == "lm":
        return rg.lm(case["formula"], data, weights=case["weights"], **options)
    return rg.glm(case["formula"], data, family=case["family"], link=case["link"], weights=case["weights"], **options)


def present(values):
    values = np.asarray(values)
    return values[~np.isnan(values)]


def numbers(table):
    return table.select(pl.selectors.numeric()).to_numpy()


@each_case
def test_matches_r(case, matrix):
    fit, first = fitted(case), case["used"][:5]
    for kind, errors in case["errors"].items():
        assert_allclose(present(fit.tidy(vcov=kind)["std_error"]), errors, rtol=1e-5)
    assert_allclose(present(fit.tidy(cluster="firm")["std_error"]), case["one_way"], rtol=1e-5)
    assert_allclose(present(fit.vcov(cluster=["firm", "year"]).diagonal()), case["two_way"], rtol=1e-5)
    for name, values in case["influence"].items():
        assert_allclose(fit.influence()[name][first], values, rtol=1e-5)
    assert_allclose(fit.predict(interval="confidence")["std_error"][first], case["mean_error"], rtol=1e-5)
    found = {
        "anova": lambda: present(fit.anova()["p_value"]),
        "drop1": lambda: present(fit.drop1()["p_value"]),
        "vif": lambda: fit.vif()["vif"],
        "prediction": lambda: fit.predict(interval="prediction")["upper"][first],
    }
    for name in found.keys() & case.keys():
        assert_allclose(found[name](), case[name], rtol=1e-5, err_msg=name)
    if "profile" in case:
        assert_allclose(numbers(fit.confint(method="profile"))[:, 1:], np.array(case["profile"], float), atol=2e-4)


MEMBERS = {
    "HC1": lambda fit, **data: fit.tidy(vcov="HC1", **data),
    "HC3": lambda fit, **data: fit.tidy(vcov="HC3", **data),
    "clusters": lambda fit, **data: fit.tidy(cluster=["firm", "year"], **data),
    "profile": lambda fit, **data: fit.confint(method="profile", **data),
    "anova": lambda fit, **data: fit.anova(**data),
    "drop1": lambda fit, **data: fit.drop1(**data),
    "effects": lambda fit, **data: fit.marginal_effects(**data),
    "check": lambda fit, **data: fit.check(**data).filter(pl.col("test") != "durbin_watson"),
}


@each_case
def test_frequencies_equal_repeated_rows(case):
    counted, repeated = fitted(case, freq_weights="year"), fitted(case, DATA[np.repeat(range(36), DATA["year"])])
    for name, member in MEMBERS.items():
        assert_allclose(numbers(member(counted)), numbers(member(repeated)), rtol=1e-4, atol=1e-7, err_msg=name)
    assert_allclose(numbers(counted.influence()), numbers(repeated.influence())[DATA["year"].cum_sum() - 1], rtol=1e-5)


@pytest.mark.parametrize("case", ANSWERS["cases"][1::5])
def test_loaded_fit_takes_its_rows_again(case, tmp_path):
    (fit := fitted(case)).save(tmp_path / "fit.model")
    loaded = rg.load(tmp_path / "fit.model")
    for member in MEMBERS.values():
        assert_allclose(numbers(member(loaded, data=DATA)), numbers(member(fit)))
    with pytest.raises(rg.RegressaError, match="data="):
        loaded.drop1()


def test_many_tiles_agree_with_dense(monkeypatch):
    random, n = np.random.default_rng(0), 40_000
    data = pl.DataFrame({"x": random.normal(size=n), "g": random.integers(70, size=n), "w": random.integers(3, size=n)})
    data = data.with_columns(firm=random.integers(20_000, size=n), year=random.integers(300, size=n))
    data = data.with_columns(y=random.poisson(np.exp(data["x"].to_numpy() / 3)))
    results = []
    for cells in (0, 2**30):
        monkeypatch.setattr("regressa.design.tiles._SMALL_CELLS", cells)
        fit = rg.glm("y ~ ns(x, df = 2) + factor(g)", data, family="poisson", weights="w")
        tables = [MEMBERS[name](fit) for name in ("HC3", "clusters", "effects")]
        results.append([*tables, fit.influence(), MEMBERS["check"](fit), fit.predict(interval="confidence")])
    for tiled, dense in zip(*results, strict=True):
        assert_allclose(numbers(tiled), numbers(dense), rtol=1e-5, atol=1e-8)


def test_hypothesis():
    fit = rg.lm("y ~ x * g + z", DATA)
    table = fit.hypothesis("x = z", "2 * gb + x:gc = 1", vcov="HC3")
    assert table["p_value"][-1] == pytest.approx(ANSWERS["hypothesis"])
    assert table["estimate"][0] == pytest.approx(fit.coef["x"] - fit.coef["z"])
    for equations in (
        ["x * z = 0"],
        ["nothing = 0"],
        ["x = x"],
        ["x = 0", "2 * x = 1"],
        ["x > 0"],
        [""],
        ["x / 0 = 1"],
    ):
        with pytest.raises(rg.OptionError):
            fit.hypothesis(*equations)


def test_ratios():
    fit = rg.glm("yes ~ x", DATA, family="binomial")
    for name in ("estimate", "conf_low", "conf_high"):
        assert_allclose(fit.tidy(exponentiate=True)[name], np.exp(fit.tidy()[name]))


def test_nested_fits():
    fits = [rg.lm(formula, DATA) for formula in ("y ~ poly(x, 2) + g", "y ~ x", "y ~ poly(x, 2)")]
    assert_allclose(rg.anova(*fits)["p_value"][1:], ANSWERS["nested"], rtol=1e-6)
    assert rg.anova(rg.lm("y ~ offset(x)", DATA), fits[1])["df"][1] == 1


@pytest.mark.parametrize(
    ("small", "large", "reason"),
    [
        ("y ~ x", "y ~ x + gap", "different rows"),
        ("y ~ x", "amount ~ x + z", "different"),
        ("y ~ x", "y ~ z + g", "not nested"),
        ("y ~ I(x / 1e9)", "y ~ z + g", "not nested"),
        ("y ~ x + offset(z / 1000)", "y ~ x + g", "not nested"),
        ("y ~ x", "y ~ 0 + x + z + w", "not nested"),
    ],
)
def test_nested_fits_refuses(small, large, reason):
    with pytest.raises(rg.RegressaError, match=reason):
        rg.anova(rg.lm(small, DATA), rg.lm(large, DATA))


def test_nested_fits_refuses_other_offset_arrays():
    with pytest.raises(rg.RegressaError):
        rg.anova(rg.lm("y ~ x", DATA, offset=DATA["z"].to_numpy()), rg.lm("y ~ x + g", DATA, offset=np.arange(36.0)))


HARD = {
    "saturated": lambda: rg.lm("y ~ x + z", DATA[[0, 5, 9]]),
    "saturated counts": lambda: rg.glm("wide + 1 ~ g", DATA[[0, 4, 8]], family="poisson"),
    "exact": lambda: rg.lm("twice ~ x", DATA),
    "constant": lambda: rg.lm("I(0 * y) ~ x", DATA),
    "empty": lambda: rg.lm("y ~ 0", DATA),
    "only an offset": lambda: rg.glm("count ~ 0 + offset(log(z))", DATA, family="poisson"),
    "complete separation": lambda: rg.glm("x > 0 ~ x + z", DATA, family="binomial"),
    "quasi separation": lambda: rg.glm('pmax(yes, g == "b") ~ x + g', DATA, family="binomial"),
    "no events": lambda: rg.glm('I(wide * (g != "a")) ~ x + g', DATA, family="negative_binomial"),
    "all zero": lambda: rg.glm("I(0 * count) ~ x", DATA, family="poisson"),
    "firth": lambda: rg.glm("x > 0 ~ x + g", DATA, family="binomial", firth=True),
    "log binomial": lambda: rg.glm("pmax(yes, x > 0.3) ~ x", DATA, family="binomial", link="log"),
    "identity counts": lambda: rg.glm("I(count * (x > 0)) ~ x", DATA, family="poisson", link="identity"),
    "empty cells": lambda: rg.lm("y ~ g * factor(year > 4) * factor(w)", DATA),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_fits_answer_every_member(name, matrix):
    fit = HARD[name]()
    for member in MEMBERS.values():
        member(fit)
    fit.vif(), fit.influence(), fit.bootstrap(3).tidy(), str(fit.summary(checks=True))
    for kind in ("deviance", "pearson", "working", "response", "quantile"):
        assert len(fit.residuals(kind)) == fit.nobs
    for kind in ("confidence", "prediction"):
        band = numbers(fit.predict(interval=kind))
        assert not (band[:, 2] > band[:, 3]).any()
    estimate, low, high = numbers(fit.confint(method="profile")).T
    assert not ((low > estimate) | (high < estimate)).any()


def test_saturated_fit_has_no_robust_errors():
    for name in ("saturated", "saturated counts"):
        for options in ({"vcov": "HC0"}, {"vcov": "HC3"}, {"cluster": "firm"}):
            assert HARD[name]().tidy(**options)["std_error"].is_nan().all()


def test_separated_fit_has_the_errors_of_the_other_rows():
    fit, rest = HARD["quasi separation"](), rg.glm("yes ~ x + g", DATA.filter(pl.col("g") != "b"), family="binomial")
    for kind in ("HC0", "HC3"):
        assert_allclose(fit.tidy(vcov=kind)["std_error"][[0, 1, 3]], rest.tidy(vcov=kind)["std_error"], rtol=1e-6)
    _, low, high = numbers(fit.confint("gb", method="profile"))[0]
    held = rg.glm(f'pmax(yes, g == "b") ~ x + I(g == "c") + offset({low} * (g == "b"))', DATA, family="binomial")
    assert (held.deviance - fit.deviance, high) == pytest.approx((3.841459, np.inf), abs=1e-3)


def test_boundary_profile():
    fit = HARD["identity counts"]()
    for end in numbers(fit.confint("x", method="profile"))[0, 1:]:
        held = rg.glm(f"I(count * (x > 0)) ~ offset({end} * x)", DATA, family="poisson", link="identity")
        assert fit.on_boundary
        assert held.deviance - fit.deviance == pytest.approx(3.841459, abs=1e-3)


def test_firth_profile_of_one_share():
    """The penalty adds half a success and half a failure."""
    fit = rg.glm("y ~ 1", {"y": [0] * 10}, family="binomial", firth=True)
    shares = 1 / (1 + np.exp(-numbers(fit.confint(method="profile"))[0]))
    criterion = -np.log(shares) - 21 * np.log1p(-shares)
    assert_allclose(criterion[1:] - criterion[0], 3.841459, atol=1e-3)


def test_prediction_interval_reads_the_trials():
    fit = rg.glm("cbind(won, trials - won) ~ x", DATA, family="binomial")
    assert_allclose(numbers(fit.predict(DATA, interval="prediction")), numbers(fit.predict(interval="prediction")))
    single = fit.predict(DATA.select("x"), interval="prediction")
    assert set(single["lower"]) | set(single["upper"]) <= {0, 1}


def test_classes():
    fit = rg.glm("yes ~ x", DATA, family="binomial")
    assert list(fit.predict(scale="class", threshold=0.4)) == list(fit.predict() > 0.4)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
def test_row_of_leverage_one_keeps_the_models_variance(family, matrix):
    data = DATA.with_columns(own=np.arange(36) == 0, n=pl.col("wide") + 1)
    fit, rest = (rg.glm(f"n ~ {x}", rows, family=family) for x, rows in (("x + own", data), ("x", data[1:])))
    errors = fit.tidy(vcov="HC3")["std_error"]
    assert_allclose(errors[:2], rest.tidy(vcov="HC3")["std_error"], rtol=1e-5)
    assert errors[2] == pytest.approx(fit.se["ownTRUE"], rel=0.2)
    assert np.isnan(fit.influence()["cooks_distance"][0])


def test_ways_to_name_clusters():
    fit = rg.lm("y ~ x", DATA.with_columns(long=pl.col("firm") + 2**60, part=pl.col("firm") / 7))
    for same in ("firm + year", "~ firm + year", ("part", DATA["year"].to_numpy()), ["long", "year"]):
        assert_allclose(fit.vcov(cluster=same), fit.vcov(cluster=["firm", "year"]))
    for wrong in ([None], ["firm", None], "firm + year + g", [], "gap", 3, DATA["firm"].to_numpy() * 100 + 2**60):
        with pytest.raises(rg.RegressaError):
            fit.vcov(cluster=wrong)


def test_two_ways_in_several_passes(monkeypatch):
    fit = rg.lm("y ~ x", DATA)
    expected = fit.vcov(cluster=["firm", "year"])
    monkeypatch.setattr("regressa.inference.groups._SORTED_AT_ONCE", 7)
    assert_allclose(fit.vcov(cluster=["firm", "year"]), expected)


def test_bootstrap_without_the_reference_level_gives_no_draw():
    data = DATA.with_columns(rare=pl.Series(["a"] + ["b", "c"] * 17 + ["b"]))
    draws = rg.lm("y ~ rare + x", data).bootstrap(60).draws
    missing = np.isnan(draws)
    assert 10 < missing[:, 0].sum() < 35
    assert (missing[:, :3] == missing[:, :1]).all()
    assert not missing[:, 3].any()


def test_cluster_bootstrap_is_near_the_sandwich():
    fit = rg.lm("y ~ 1", DATA)
    assert_allclose(fit.bootstrap(499, cluster="firm").vcov(), fit.vcov(cluster="firm") * 8 / 9, rtol=0.2)


@pytest.mark.parametrize("family", ["poisson", "tweedie(1.5)"])
def test_far_prediction_is_as_vague_as_its_mean(family):
    fit = rg.glm("count ~ x", DATA, family=family)
    mean, new = (fit.predict({"x": [30, 300]}, interval=kind)["upper"] for kind in ("confidence", "prediction"))
    assert (new >= mean - 0.5).all()


def test_prediction_interval_keeps_an_offset_array():
    fit = rg.lm("y ~ x", DATA, offset=np.arange(36.0))
    assert_allclose(fit.predict(interval="prediction", weights=2.0)["estimate"], fit.predict())


def test_nested_fits_on_tables_of_different_length():
    assert rg.anova(rg.lm("y ~ gap", DATA), rg.lm("y ~ poly(gap, 2)", DATA.drop_nulls()))["df"][1] == 1
