"""Absorbed factors give the dummy-variable fit, whether they are cross-tabulated or solved by iteration."""

import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import regressa as rg
from regressa.design import absorbed

FAMILIES = [
    "gaussian",
    "poisson",
    "binomial",
    "gamma",
    "inverse_gaussian",
    "quasipoisson",
    "negative_binomial",
    "tweedie(1.5)",
]


@pytest.fixture(params=["direct", "iterative"])
def way(request, monkeypatch):
    if request.param == "iterative":
        monkeypatch.setattr(absorbed, "_DIRECT_COLUMNS", 0)
    return request.param


def panel(family="gaussian", rows=900, seed=0):
    random = np.random.default_rng(seed)
    firm, year, kind = (random.integers(count, size=rows) for count in (25, 6, 4))
    x = random.normal(size=rows) + firm / 20
    z, g = random.normal(size=rows), random.choice(list("abc"), rows)
    eta = 0.3 * x - 0.2 * z + random.normal(0, 0.3, 25)[firm] + year / 15
    if family == "gaussian":
        y = random.normal(eta)
    elif family == "binomial":
        y = random.binomial(1, expit(eta - 0.5))
    elif family in ("gamma", "inverse_gaussian"):
        y = random.gamma(8, 1 / (8 * (4 + eta)))
    else:
        y = random.poisson(random.gamma(3, np.exp(eta) / 3))
    columns = {"x": x, "z": z, "g": g, "firm": firm, "year": year, "kind": kind, "w": random.uniform(1, 2, rows)}
    return pl.DataFrame({"y": y} | columns)


def assert_same(fit, dummies, **tolerance):
    assert_allclose(fit.coef, [dummies.coef[name] for name in fit.coef], rtol=1e-6, atol=1e-8)
    assert_allclose(fit.se, [dummies.se[name] for name in fit.coef], rtol=1e-6)
    assert fit.df_residual == dummies.df_residual
    for name in ("deviance", "null_deviance", "aic", "dispersion"):
        assert_allclose(getattr(fit, name), getattr(dummies, name), rtol=1e-7)
    assert_allclose(fit.predict(), dummies.predict(), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_equals_its_dummy_variable_fit(way, family):
    data, options = panel(family), {"family": family, "weights": "w"}
    fit = rg.glm("y ~ x * g + z | firm + year", data, **options)
    assert list(fit.coef) == ["x", "gb", "gc", "z", "x:gb", "x:gc"]
    assert_same(fit, rg.glm("y ~ factor(firm) + factor(year) + x * g + z", data, **options))


@pytest.mark.parametrize(
    ("factors", "terms"),
    [
        ("firm", "factor(firm)"),
        ("firm + year + kind", "factor(firm) + factor(year) + factor(kind)"),
        ("firm:year", "interaction(firm, year)"),
        ("firm^kind + year", "interaction(firm, kind) + factor(year)"),
        ("firm + firm:year", "factor(firm) + interaction(firm, year)"),
        (
            "firm:year + kind:year + firm:kind",
            "interaction(firm, year) + interaction(kind, year) + interaction(firm, kind)",
        ),
        ("year + kind + I(year - kind)", "factor(year) + factor(kind) + factor(year - kind)"),
    ],
)
def test_any_factors_and_combinations(way, factors, terms):
    data = panel().with_columns(pl.when(pl.col.x > -1.5).then(pl.col.z))
    assert_same(rg.lm(f"y ~ x + z | {factors}", data), rg.lm(f"y ~ {terms} + x + z", data))


def test_the_effects_add_up_to_the_predictions(way, tmp_path):
    data = panel("poisson")
    fit = rg.glm("y ~ x | firm + year", data, family="poisson")
    table = fit.fixed_effects()
    firms, years = (table.filter(pl.col.factor == name)["estimate"].to_numpy() for name in ("firm", "year"))
    assert years[0] == 0
    expected = np.exp(fit.coef["x"] * data["x"].to_numpy() + firms[data["firm"]] + years[data["year"]])
    fit.save(tmp_path / "model")
    for each in (fit, rg.load(tmp_path / "model"), pickle.loads(pickle.dumps(fit))):
        assert_allclose(each.predict(data), expected, rtol=1e-10)
        assert str(each) == str(fit)
    with pytest.raises(rg.DataError, match="'99'"):
        fit.predict({"x": [0], "firm": [99], "year": [0]})
    assert np.isnan(rg.lm("y ~ x | firm:year", data).predict({"x": [0], "firm": [99], "year": [0]}, unseen="nan")).all()


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_robust_errors_and_tests_equal_the_dummy_variable_fit(way, family):
    data = panel(family)
    fit = rg.glm("y ~ x + g | firm + year", data, family=family)
    dummies = rg.glm("y ~ factor(firm) + factor(year) + x + g", data, family=family)
    for options in ({"vcov": "HC1"}, {"cluster": "kind"}, {"cluster": ["firm", "year"]}):
        assert_allclose(fit.vcov(**options), dummies.vcov(**options)[-3:, -3:], rtol=1e-5, atol=1e-10)
        assert_allclose(fit.tidy(**options)["std_error"], dummies.tidy(**options)["std_error"][-3:], rtol=1e-5)
    assert_allclose(fit.anova()["p_value"], dummies.anova()["p_value"][-2:], rtol=1e-5)
    assert_allclose(fit.drop1()["p_value"], dummies.drop1()["p_value"][-2:], rtol=1e-5)
    assert_allclose(fit.hypothesis("gb = gc")["p_value"], dummies.hypothesis("gb = gc")["p_value"], rtol=1e-5)
    assert_allclose(*(each.confint("x", method="profile")["conf_low"] for each in (fit, dummies)), rtol=1e-5)
    assert_allclose(*(each.marginal_effects(["x", "g"])["estimate"] for each in (fit, dummies)), rtol=1e-5)
    assert "violated" not in fit.check().filter(pl.col.test == "vif")["verdict"]
    assert rg.anova(rg.glm("y ~ x | firm", data, family=family), fit)["df"][1] == 7
    assert abs(fit.bootstrap(30, cluster="firm").tidy()["std_error"][0] / fit.se["x"] - 1) < 0.8


def test_effects_nested_in_a_cluster_are_not_counted(way):
    data = panel()
    fit, dummies = rg.lm("y ~ x | firm + year", data), rg.lm("y ~ factor(firm) + factor(year) + x", data)
    plain = dummies.vcov("HC0", cluster="firm")[-1, -1]
    assert_allclose(fit.vcov(cluster="firm")[0, 0], plain * 899 / (900 - 1 - 6), rtol=1e-5)
    assert_allclose(fit.vcov(cluster="kind")[0, 0], dummies.vcov(cluster="kind")[-1, -1], rtol=1e-5)
    left = rg.lm("y ~ 1 | firm + year", data).deviance
    assert_allclose(fit.glance()["within_r_squared"], 1 - fit.deviance / left, rtol=1e-6)


def test_leverage_is_exact_or_refused(way):
    data = panel()
    one, dummies = rg.lm("y ~ x | firm", data), rg.lm("y ~ factor(firm) + x", data)
    assert_allclose(one.influence(), dummies.influence(), rtol=1e-7)
    assert_allclose(one.predict(data, interval="prediction"), dummies.predict(data, interval="prediction"), rtol=1e-7)
    assert_allclose(one.vcov("HC3")[0, 0], dummies.vcov("HC3")[-1, -1], rtol=1e-7)
    two = rg.lm("y ~ x | firm + year", data)
    if way == "direct":
        assert_allclose(two.influence()["leverage"].sum(), two.rank)
    else:
        with pytest.raises(rg.OptionError, match="several factors"):
            two.influence()


def test_a_regressor_that_the_factors_absorb_is_reported(way):
    data = panel().with_columns(age=pl.col.year - pl.col.firm / 7 + 1990)
    fit = rg.lm("y ~ age + x + I(x + age) | firm + year", data)
    assert np.isnan(fit.coef["age"])
    assert np.isnan(fit.coef["I(x + age)"])
    assert_allclose(fit.coef["x"], rg.lm("y ~ x | firm + year", data).coef["x"], rtol=1e-6)
    assert "the absorbed factors and earlier columns determine them: age" in " ".join(str(fit).split())
    assert np.isfinite(fit.predict(data)).all()
    assert np.isnan(fit.predict(data.with_columns(pl.col.age + 1))).all()


@pytest.mark.parametrize("family", ["poisson", "binomial", "negative_binomial"])
@pytest.mark.parametrize("gone", [[0, 7], [3]])
def test_groups_that_separate(way, family, gone):
    data = panel(family).with_columns(pl.col.y * ~pl.col.firm.is_in(gone))
    if family == "binomial":  # this year's successes are all that is left of it once those firms are set aside
        data = data.with_columns(y=pl.when((pl.col.year == 2) & ~pl.col.firm.is_in(gone)).then(1).otherwise(pl.col.y))
    fit = rg.glm("y ~ x | firm + year", data, family=family)
    assert_same(fit, rg.glm("y ~ factor(firm) + factor(year) + x", data, family=family))
    assert_array_equal(fit.fixed_effects()["estimate"][gone], -np.inf)
    assert f"In {len(gone) + (family == 'binomial')} of the absorbed groups" in str(fit)


def test_a_regressor_that_separates_beside_the_factors(way):
    data = (
        panel("poisson").with_columns(rare=(pl.col.y == 0) & (pl.col.z > 1)).with_columns(pl.col.y * (pl.col.firm != 4))
    )
    fit = rg.glm("y ~ x + rare | firm + year", data, family="poisson")
    assert fit.coef["rareTRUE"] == -np.inf
    assert_same(fit, rg.glm("y ~ factor(firm) + factor(year) + x + rare", data, family="poisson"))


def test_disconnected_groups(way):
    data = panel().with_columns(year=pl.col.year + 10 * (pl.col.firm % 3))
    fit = rg.lm("y ~ x | firm + year", data)
    assert_same(fit, rg.lm("y ~ factor(firm) + factor(year) + x", data))
    assert "2 of their effects follow from the others" in " ".join(str(fit).split())
    assert_array_equal(np.isnan(fit.predict({"x": 0.0, "firm": [0, 0, 1], "year": [1, 11, 11]})), [False, True, False])


def test_a_poorly_connected_chain(way):
    random = np.random.default_rng(1)
    worker = np.arange(1500) // 5
    data = {
        "worker": worker,
        "firm": worker // 2 + (random.random(1500) < 0.3),
        "x": random.normal(size=1500) + worker / 30,
    }
    data["y"] = data["x"] + np.sin(worker / 40) + random.normal(size=1500)
    fit = rg.lm("y ~ x | worker + firm", data)
    assert_same(fit, rg.lm("y ~ factor(worker) + factor(firm) + x", data))
    assert "poorly connected" in str(fit)
    assert "poorly connected" not in str(rg.lm("y ~ x | firm + year", panel()))


def test_many_levels_against_alternating_means():
    random = np.random.default_rng(2)
    firm, year = random.integers(9000, size=150_000), random.integers(300, size=150_000)
    x = random.normal(size=150_000) + firm / 5000
    y = x + np.cos(firm) + year / 100 + random.normal(size=150_000)
    left = np.array([y, x])
    for codes in [firm, year] * 20:
        left -= np.array([(np.bincount(codes, each) / np.bincount(codes))[codes] for each in left])
    data = {"y": y, "x": x, "firm": firm, "year": year}
    fit = rg.lm("y ~ x | firm + year", data)
    slope = left[0] @ left[1] / (left[1] @ left[1])
    assert fit.df_residual == 150_000 - 9300
    assert_allclose([fit.coef["x"], fit.deviance], [slope, np.square(left[0] - slope * left[1]).sum()], rtol=1e-9)
    assert_allclose(fit.se["x"], fit.sigma / np.linalg.norm(left[1]), rtol=1e-9)
    with rg.options(threads=1):
        assert_array_equal(rg.lm("y ~ x | firm + year", data).coef, fit.coef)


def test_an_identifier_is_refused_as_a_term_at_once():
    data = panel().with_columns(id=pl.int_range(900).cast(str))
    with pytest.raises(rg.DataError, match=r"id has 900 levels.*y ~ \. - id"):
        rg.lm("y ~ .", data)


@pytest.mark.parametrize("formula", ["y ~ x | firm | year", "y ~ x | firm * year", "y ~ x | 1", "y ~ x + (1 | firm)"])
def test_other_uses_of_the_bar_are_refused(formula):
    with pytest.raises(rg.FormulaError):
        rg.lm(formula, panel())


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("factors", ["firm", "firm + year"])
def test_a_level_of_weight_zero_takes_no_degree_of_freedom_and_has_no_effect(way, family, factors):
    data = panel(family).with_columns(
        w=pl.col("w") * (pl.col("firm") > 2),
        y=pl.col("y") * (pl.col("firm") != 7),  # and one group separates
    )
    fit, kept = (
        rg.glm(f"y ~ x | {factors}", rows, family=family, weights="w") for rows in (data, data.filter(pl.col("w") > 0))
    )
    assert (fit.df_residual, fit.aic) == (kept.df_residual, pytest.approx(kept.aic))
    assert_array_equal(np.isnan(fit.predict(data)), data["w"] == 0)
    assert fit.fixed_effects()["estimate"][:3].is_nan().all()
    assert "disconnected" not in repr(fit)


def test_groups_that_separate_leave_the_degrees_of_freedom_of_all_the_rows(way):
    random, row = np.random.default_rng(0), np.arange(400)
    data = {"a": row // 4, "b": (row + 2) // 8, "x": random.normal(size=400), "y": random.poisson(0.5, 400)}
    assert rg.glm("y ~ x | a + b", data, family="poisson").df_residual == 400 - (100 + 51 - 1) - 1


def test_added_rows_bring_new_combinations():
    data = panel()
    grown, whole = rg.lm("y ~ x | firm:year", data[:200]).add_rows(data[200:]), rg.lm("y ~ x | firm:year", data)
    assert grown.df_residual == whole.df_residual
    assert_allclose(grown.predict(data), whole.predict(data), atol=1e-9)


@pytest.mark.parametrize("cluster", ["firm:year", "firm^year", ["firm:year"]])
def test_clusters_combine_as_absorbed_factors_do(cluster):
    fit = rg.lm("y ~ x | kind", data := panel())
    assert_allclose(fit.vcov(cluster=cluster), fit.vcov(cluster=data["firm"] * 10 + data["year"]))


def test_factors_alone_have_an_empty_covariance_and_a_report(way, tmp_path):
    assert rg.lm("y ~ 1 | firm + year", panel()).vcov().shape == (0, 0)
    rg.lm("y ~ x | firm + year", panel()).report(tmp_path / "page.html", cluster="firm")
    assert "clustered" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("family", ["poisson", "binomial", "gamma"])
def test_a_regressor_that_the_factors_nearly_determine(way, family):
    data = panel(family).with_columns(near=3 * pl.col("firm").sin() + pl.col("year").cos() + 1e-4 * pl.col("z"))
    fit = rg.glm("y ~ x + near | firm + year + kind", data, family=family)
    plain = rg.glm("y ~ x + z + factor(firm) + factor(year) + factor(kind)", data, family=family)
    assert_allclose(fit.coef, [plain.coef["x"], 1e4 * plain.coef["z"]], rtol=1e-6)
    assert_allclose(fit.deviance, plain.deviance, rtol=1e-11)


def weak_links(random):
    a = random.integers(100, size=1200)
    b = a + (random.random(1200) < 0.15)
    return a, b, (b + (random.random(1200) < 0.1)) // 2


@pytest.mark.parametrize(("family", "terms", "seed"), [("poisson", "1", 0), ("gaussian", "x", 1)])
def test_uneven_weights_on_weak_links_give_the_dummy_variable_means(way, family, terms, seed):
    a, b, c = weak_links(random := np.random.default_rng(seed))
    data = {"y": (y := random.poisson(2, 1200)), "a": a, "b": b, "c": c, "w": 10 ** random.uniform(-4, 4, 1200)}
    data["x"] = random.normal(size=1200)
    formulas = f"y ~ factor(a) + factor(b) + factor(c) + {terms}", f"y ~ {terms} | a + b + c"
    dummies, means = (rg.glm(formula, data, family=family, weights="w").predict() for formula in formulas)
    assert_allclose(means, dummies, rtol=1e-6, atol=1e-6 * (family == "gaussian"))
    if family == "poisson":
        assert (means == 0).any()
        assert (means[y > 0] > 0).all()


def test_uneven_weights_on_weak_links_change_no_degree_of_freedom(way):
    a, b, c = weak_links(random := np.random.default_rng(3))
    x, y, w = *random.normal(size=(2, 1200)), 10 ** random.uniform(-4, 4, 1200)
    fit = rg.lm("y ~ x | a + b + c", {"y": y, "x": x, "a": a, "b": b, "c": c}, weights=w)
    matrix = np.column_stack([x, *(np.eye(101)[each] for each in (a, b, c))])
    assert fit.df_residual == 1200 - np.linalg.matrix_rank(matrix)
    root = np.sqrt(w)
    assert_allclose(fit.coef["x"], np.linalg.lstsq(matrix * root[:, None], y * root, rcond=1e-11)[0][0], rtol=1e-6)
