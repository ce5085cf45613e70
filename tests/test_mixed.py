"""Mixed models, against lme4's stored answers, closed forms and dense algebra."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import regressa as rg
from regressa.cli import main
from regressa.families.catalogue import family_of, link_of
from regressa.multilevel import elimination, pieces, structure
from regressa.multilevel.criteria import Sample
from regressa.multilevel.elimination import Elimination
from regressa.multilevel.laplace import Laplace
from regressa.sklearn import Regressor

ANSWERS = json.loads((Path(__file__).parent / "answers" / "mixed.json").read_text())


def made():
    """As in answers/mixed.R."""
    row = np.arange(1, 361)

    def draw(step, at=row):
        return ((at * at * step + at * 17) % 1009 + 0.5) / 1009

    a, b, c, w = np.floor(18 * draw(37) ** 1.5), np.floor(7 * draw(101)), row % 3, 1 + row % 4
    x, z, f, noise = draw(211), draw(503), np.array(list("pqr"))[(3 * draw(307)).astype(int)], draw(769)
    eta = 2 * draw(59, a + 1) + (1 + 2 * draw(83, a + 1)) * x + draw(97, b + 1) + draw(131, 3 * a + c + 1)
    eta += (f == "q") * 2 * draw(173, a + 1) - 3
    return pl.DataFrame(
        {"a": a, "b": b, "c": c, "x": x, "z": z, "f": f, "w": w, "y": eta + 2 * noise}
        | {"hit": 1.0 * (noise < stats.logistic.cdf(eta)), "n": np.floor(-np.log(noise) * np.exp(1 + eta / 2))}
        | {"k": np.floor((w + 1) * stats.logistic.cdf(eta + 3 * noise - 1.5))}
        | {"gappy": np.where(row % 11 == 0, np.nan, z), "g": np.where(row % 13 == 0, np.nan, a)}
    )


D = made()


@pytest.mark.parametrize("answer", ANSWERS, ids=lambda each: f"{each['formula']} {each['options'] or ''}")
def test_lme4s_answers(answer):
    fit = rg.mixed(answer["formula"], D, **(answer["options"] or {}))
    estimated = np.isfinite(np.asarray(fit.coef))
    assert_allclose([fit.loglik, fit.aic, fit.bic], [answer[key] for key in ("loglik", "aic", "bic")], 0, 1e-5)
    assert_allclose(fit.deviance, answer["deviance"], 1e-4)
    assert_allclose((np.asarray(fit.coef)[estimated] - answer["coef"]) / answer["se"], 0, atol=1e-3)
    assert_allclose(np.asarray(fit.se)[estimated], answer["se"], 1e-3)
    assert_allclose(fit.predict()[:8], answer["fitted"], 1e-4, 1e-4)
    assert_allclose(np.sort(fit.variance_components()["variance"]), np.square(answer["std_dev"]), 2e-3, 1e-9)
    assert_allclose(np.sort(fit.correlations()["covariance"]), answer["covariance"], 1e-3, 1e-4)
    effects = fit.group_effects()
    sizes = [np.sqrt(np.mean(effects[name].to_numpy() ** 2)) for name in ("estimate", "std_error")]
    assert_allclose(sizes, answer["effects"], 1e-3, 1e-5)
    assert fit.singular == answer["singular"] == ("singular" in str(fit))


@pytest.mark.parametrize("between", [1.0, 1e4])
def test_a_balanced_design_has_the_analysis_of_variance_for_its_answer(between):
    random = np.random.default_rng(1)
    y = between * random.normal(size=(8, 1)) + random.normal(size=(8, 5))
    fit = rg.mixed("y ~ t + (1 | g)", {"y": y.ravel(), "g": np.repeat(range(8), 5), "t": np.repeat([0, 1], 20)})
    test, within = stats.ttest_ind(y[4:].mean(axis=1), y[:4].mean(axis=1)), y.var(axis=1, ddof=1).mean()
    variance = y.mean(axis=1).reshape(2, 4).var(axis=1, ddof=1).mean() - within / 5
    assert_allclose(fit.variance_components()["variance"], [variance, within], 2e-4)
    assert_allclose(fit.tidy().select("statistic", "p_value", "df").row(1), [test.statistic, test.pvalue, 6], 1e-3)
    assert_allclose(fit.confint("t").row(0)[2:], test.confidence_interval(), 1e-3)
    assert fit.icc() == fit.icc("g") == pytest.approx(variance / (variance + within), 1e-4)


def test_the_summary_says_when_a_variance_is_not_determined():
    assert "do not determine" in str(rg.mixed("y ~ factor(c) + (1 | c) + (1 | a)", D))
    assert "do not determine" not in str(rg.mixed("y ~ (1 | c) + (1 | a)", D))


def test_a_variance_of_zero_gives_least_squares():
    data = {"y": [1.0, 2, 3, 1.1, 2, 3, 1, 2.1, 2.9], "g": list("aaabbbccc")}
    fit, plain = rg.mixed("y ~ (1 | g)", data, reml=False), rg.lm("y ~ 1", data)
    assert fit.variance_components()["variance"][0] == fit.icc() == 0
    assert fit.loglik == pytest.approx(plain.loglik, abs=1e-10)
    assert "between the levels of g is zero" in str(fit)


@pytest.mark.parametrize("widths", [[2], [1, 1], [2, 1, 3]])
@pytest.mark.parametrize("design", ["crossed", "nested", "sparse"])
def test_the_elimination_agrees_with_dense_algebra(design, widths, monkeypatch):
    if design == "sparse":  # the ways of large models
        monkeypatch.setattr(structure, "_SCATTERED_COST", 0)
        monkeypatch.setattr(structure, "_KEPT_BYTES", 0)
        monkeypatch.setattr(elimination, "_LARGE", 4)
        monkeypatch.setattr(elimination, "_STRIP", 4)
    random = np.random.default_rng(2)
    first = random.integers(60, size=300)
    others = [first // 7, first // 21] if design == "nested" else random.integers([[9], [4]], size=(2, 300))
    codes = [np.unique(each, return_inverse=True)[1] for each in [first, *others][: len(widths)]]
    s = structure.Structure(codes, widths)
    z, root, whole = random.normal(size=(s.width, 300)), np.zeros((s.width, s.width)), np.zeros((300, s.size))
    for span, width in zip(s.spans, widths, strict=True):
        root[span, span] = random.normal(size=(width, width))
    np.put_along_axis(whole, s.effects.repeat(np.diff(s.starts, append=300), axis=0), z.T @ root, 1)
    matrix, found = whole.T @ whole + np.eye(s.size), Elimination(s, s.products(z, np.ones(300)), root)
    assert found.logdet == pytest.approx(np.linalg.slogdet(matrix)[1], 1e-12)
    assert_allclose(found.solve(matrix[-3:]), np.eye(s.size)[-3:], atol=1e-11)
    assert_allclose(found.inverse, np.linalg.inv(matrix)[s.effects[:, :, None], s.effects[:, None, :]], atol=1e-12)


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("n", "poisson")])
def test_units_origins_and_the_order_of_rows_change_nothing(response, family):
    formula, unit = f"{response} ~ x + (x | a) + (1 | b)", 1e-9 if family == "gaussian" else 1
    moved = D.with_columns(pl.col("x") * 1e5 + 2e9, pl.col(response) * unit).reverse()
    fit, other = (rg.mixed(formula, each, family=family) for each in (D, moved))
    assert_allclose(other.predict()[::-1] / unit, fit.predict(), 1e-5, 1e-6)
    assert other.se["x"] * 1e5 / unit == pytest.approx(fit.se["x"], 1e-4)


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("n", "negative_binomial")])
def test_frequencies_repeat_rows_and_zero_weights_drop_them(response, family):
    fit = partial(rg.mixed, f"{response} ~ x + (1 | a)", family=family)
    for one, other in (
        (fit(D, freq_weights="w"), fit(D[np.repeat(range(360), D["w"])])),
        (fit(D, weights="1 * (a != 3)"), fit(D.filter(pl.col("a") != 3))),
    ):
        assert_allclose([one.loglik, one.bic, one.se["x"]], [other.loglik, other.bic, other.se["x"]], 1e-4)


def test_a_new_group_gets_the_population_mean():
    fit = rg.mixed("y ~ x + (1 | a/f)", D.to_pandas())
    new, fixed = pd.DataFrame({"x": 0.0, "a": [99, 2, 2, None], "f": ["p", "new", "p", "p"]}), fit.coef["(Intercept)"]
    effects = fit.group_effects().set_index("level")["estimate"]
    assert_allclose(fit.predict(new) - fixed, [0, effects["2"], effects["2"] + effects["p:2"], np.nan], atol=1e-12)
    assert_allclose(fit.predict(new[["x"]], population=True), fixed)
    named = {"x": [0, 0], "a": ["new", "2"], "f": ["p", "p"]}
    assert_array_equal(fit.predict(named), fit.predict(new)[[0, 2]])
    band = fit.predict(new[["x"]], population=True, interval="confidence")
    assert_allclose(band.iloc[0, 2:], fit.confint().iloc[0, 2:].astype(float), 1e-3)


def test_prediction_errors_are_those_of_hendersons_equations():
    fit = rg.mixed("y ~ x + (1 | a) + (1 | b)", D)
    a, b, residual = fit.variance_components()["variance"]
    whole = np.column_stack([np.ones(360), D["x"], np.eye(18)[D["a"].cast(int)], np.eye(7)[D["b"].cast(int)]])
    covariance = np.linalg.inv(whole.T @ whole / residual + np.diag([0, 0] + [1 / a] * 18 + [1 / b] * 7))
    assert_allclose(fit.predict(interval="confidence")["std_error"] ** 2, np.vecdot(whole @ covariance, whole))
    new = fit.predict({"x": [0], "a": [-1], "b": [-1]}, interval="prediction")
    assert new["std_error"][0] ** 2 == pytest.approx(covariance[0, 0] + a + b)
    assert 1.96 < (new["upper"] - new["estimate"])[0] / np.sqrt(covariance[0, 0] + a + b + residual) < 2.2


def test_anova_refits_by_maximum_likelihood():
    formulas = ["y ~ x + (1 | a)", "y ~ x + f + (x | a)"]
    plain, fits = rg.lm("y ~ x", D), [rg.mixed(each, D) for each in formulas]
    logliks = [plain.loglik, *(rg.mixed(each, D, reml=False).loglik for each in formulas)]
    table = rg.anova(fits[1], plain, fits[0])
    assert_allclose(table["statistic"][1:], 2 * np.diff(logliks))
    assert_allclose(table["p_value"][1:], stats.chi2.sf(2 * np.diff(logliks), [1, 4]))
    for other in ("y ~ x + f + (1 | b)", "y ~ z + f + (1 | a)"):
        with pytest.raises(rg.OptionError, match="not nested"):
            rg.anova(fits[0], rg.mixed(other, D))


@pytest.mark.parametrize(("left", "family"), [("y ~", "gaussian"), ("y ~ 0 +", "gaussian"), ("n ~", "poisson")])
def test_the_tests_of_terms_are_those_of_plain_refits(left, family):
    fit = rg.mixed(f"{left} x + z + (1 | a)", D, family=family)
    none, x, z, both = (
        2 * rg.mixed(f"{left} {terms} (1 | a)", D, family=family, reml=False).loglik
        for terms in ("", "x +", "z +", "x + z +")
    )
    assert_allclose(rg.anova(fit)["statistic"], [x - none, both - x], atol=1e-5)
    assert_allclose(fit.drop1()["statistic"], [both - z, both - x], atol=1e-5)


def test_validation_predicts_new_groups_by_the_population():
    result = rg.cross_validate(rg.mixed, "y ~ x + (1 | c)", D, groups="c", folds=3)
    held = D["c"] == 0
    fit = rg.mixed("y ~ x + (1 | c)", D.filter(~held))
    assert_allclose(np.asarray(result.predictions)[held], fit.predict(D.filter(held), population=True))
    wrapped = Regressor("mixed", "~ x + (1 | c)").fit(D.filter(~held).select("x", "c"), D.filter(~held)["y"])
    assert_allclose(wrapped.predict(D.select("x", "c")), fit.predict(D))


def test_a_level_without_events_has_an_infinite_effect():
    fit = rg.mixed('I(n * (f != "r")) ~ f + x + (1 | a)', D, family="poisson")
    rest = rg.mixed("n ~ f + x + (1 | a)", D.filter(pl.col("f") != "r"), family="poisson")
    assert fit.coef["fr"] == -np.inf
    assert_allclose([fit.loglik, fit.coef["x"], fit.se["x"]], [rest.loglik, rest.coef["x"], rest.se["x"]], 1e-4)


def test_counts_without_overdispersion_have_an_infinite_theta():
    fit, poisson = (rg.mixed("k ~ x + (1 | a)", D, family=each) for each in ("negative_binomial", "poisson"))
    assert fit.theta == np.inf
    assert fit.loglik == pytest.approx(poisson.loglik, abs=1e-6)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {}, "needs a random term"),
        ("y ~ x * (1 | a)", {}, "in brackets"),
        ("y ~ (1 | a + b)", {}, "not a grouping factor"),
        ("y ~ (0 | a)", {}, "left side"),
        ("y ~ (1 | x)", {}, "cannot be told from the residual"),
        ("y ~ (1 | I(x > 5))", {}, "only the level"),
        ("y ~ (x + I(2 * x) | a)", {}, "follows from the others"),
        ("hit ~ (factor(round(50 * x)) | c)", {"family": "binomial"}, "limit is 30"),
        ("a ~ x + (1 | a)", {}, "no maximum"),
        ("I(2 * x) ~ x + (1 | a)", {}, "exactly"),
        ("n ~ (1 | a)", {"family": "gamma"}, "not gamma"),
        ("n ~ (1 | a)", {"family": "poisson", "link": "identity"}, "identity link"),
        ("n ~ (1 | a)", {"family": "poisson", "reml": True}, "REML is for linear"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(rg.RegressaError, match=message):
        rg.mixed(formula, D, **options)


def test_limits(monkeypatch):
    with rg.options(memory="100kB"), pytest.raises(rg.DataError, match="A mixed model of 360 rows"):
        rg.mixed("y ~ x + (1 | a)", D)
    monkeypatch.setattr(structure, "MAX_LINKED", 5)
    with pytest.raises(rg.DataError, match="7 random effects are linked"):
        rg.mixed("y ~ (1 | a) + (1 | b)", D)
    assert rg.mixed("y ~ (1 | a/c)", D).nobs == 360


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + (x | a) + (1 | b)", {"weights": "w"}),
        ("hit ~ x + (x | a)", {"family": "binomial", "link": "probit"}),
        ("n ~ x + (1 | a/c)", {"family": "negative_binomial"}),
    ],
)
def test_groups_may_straddle_pieces_of_rows(formula, options, monkeypatch):
    whole = rg.mixed(formula, D, **options)
    monkeypatch.setattr(pieces, "ROWS", 50)
    with rg.options(threads=1):
        alone = rg.mixed(formula, D, **options)
    with rg.options(threads=2):
        assert_array_equal(rg.mixed(formula, D, **options).predict(), alone.predict())
    assert_allclose(alone.loglik, whole.loglik, 0, 1e-6)
    assert_allclose([alone.coef, alone.se], [whole.coef, whole.se], 1e-4)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_the_gradient_is_that_of_the_criterion(link):
    s, family = structure.Structure([D["a"].to_numpy().astype(int)], [1]), family_of("binomial")
    x, y = (D[name].to_numpy()[s.order] for name in ("x", "hit"))
    sample = Sample(np.array([x]), np.ones((1, len(x))), y, np.ones(len(x)), np.full(len(x), -1.0))
    criterion, place = Laplace(s, sample, family, link_of(link, family)), np.array([1.5, 2.0])

    def at(place):
        return criterion.at(place[None, :1], place[1:])

    values = [[at(place + k * step).value for k in (-2, -1, 1, 2)] for step in 1e-2 * np.eye(2)]
    slope = np.dot(values, [1, -8, 8, -1]) / 12e-2
    assert_allclose(np.append(*at(place).slope), slope, 1e-6)


@pytest.mark.parametrize("spread", [0.0, 0.5])
def test_huge_overdispersed_counts_have_the_fit_of_their_gamma_limit(spread):
    random, g = np.random.default_rng(1), np.arange(200) % 20
    noise = random.gamma(4, size=(10, 20))
    means = (noise / noise.mean(axis=0)).ravel() * np.exp(spread * random.normal(size=20)[g])
    small, large = (
        rg.mixed("n ~ (1 | g)", {"n": (means * unit).round(), "g": g}, family="negative_binomial")
        for unit in (1e4, 1e8)
    )
    assert_allclose(
        [large.theta, large.icc(), *np.asarray(large.se)], [small.theta, small.icc(), *np.asarray(small.se)], 2e-3
    )
    assert large.singular == (spread == 0)
    assert "do not determine" not in str(large)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
@pytest.mark.parametrize("unit", [1e5, 1e7])
def test_huge_poisson_counts_show_each_groups_mean(family, unit):
    g = np.arange(180) % 18
    fit = rg.mixed("n ~ (1 | g)", {"n": np.random.default_rng(0).poisson(unit * np.exp(g % 5)), "g": g}, family=family)
    assert_allclose(fit.se["(Intercept)"], np.std(g % 5) / np.sqrt(18), 2e-3)
    assert "do not determine" not in str(fit)


@pytest.mark.parametrize(
    ("small", "large", "nested"),
    [
        ("(x || a)", "(x | a)", True),
        ("(1 | a/f)", "(0 + f | a)", True),
        ("(x | a)", "(poly(x, 2) | a)", True),
        ("(x | a)", "f + (x || a)", False),
        ("(1 | a)", "f + (1 | a:c)", False),
        ("(1 | a)", "f + (0 + x | a)", False),
        ("(0 + x | a)", "(1 | a) + (0 + x | b)", False),
    ],
)
def test_anova_needs_nested_random_terms(small, large, nested):
    fits = [rg.mixed(f"y ~ x + {each}", D, reml=False) for each in (small, large)]
    if nested:
        assert_allclose(rg.anova(*fits)["statistic"][1], 2 * (fits[1].loglik - fits[0].loglik))
    else:
        with pytest.raises(rg.OptionError, match="not nested"):
            rg.anova(*fits)


def test_the_population_needs_only_the_fixed_columns():
    fit = rg.mixed("y ~ x + (z | a)", D)
    assert_allclose(fit.predict({"x": [0, 1]}, population=True), np.cumsum(np.asarray(fit.coef)))
    assert_allclose(fit.predict({"x": [0]}, population=True, interval="confidence")["std_error"], fit.se["(Intercept)"])


def test_a_combination_is_named_in_either_order_and_intervals_give_ratios():
    fit = rg.mixed("n ~ x + (1 | a/c)", D, family="poisson")
    assert fit.icc("a:c") == fit.icc("c:a") != fit.icc("a")
    assert_allclose(fit.confint(exponentiate=True)["conf_low"], np.exp(fit.tidy()["conf_low"]))


def test_threads_change_no_bit():
    random = np.random.default_rng(3)
    a, b = random.integers(750, size=(2, 5000))
    data = {"a": a, "b": b, "y": np.sin(a) + np.cos(b) + random.normal(size=5000)}
    with rg.options(threads=1):
        alone = rg.mixed("y ~ (1 | a) + (1 | b)", data).predict()
    assert_array_equal(rg.mixed("y ~ (1 | a) + (1 | b)", data).predict(), alone)


def test_other_models_name_mixed_and_the_command_line_chooses_it(tmp_path, capsys):
    for model in (rg.lm, rg.glm):
        with pytest.raises(rg.FormulaError, match=r"rg\.mixed"):
            model("y ~ x + (1 | a)", D)
    D.drop("gappy", "g").write_csv(path := tmp_path / "rows.csv")
    main(["fit", str(path), "y ~ x + (1 | a)", "--no-reml", "--json", "--save", str(tmp_path / "model")])
    fit = rg.mixed("y ~ x + (1 | a)", D, reml=False)
    assert json.loads(capsys.readouterr().out)["statistics"]["loglik"] == pytest.approx(fit.loglik)
    main(["predict", str(tmp_path / "model"), str(path), "--population"])
    assert_allclose(pl.read_csv(capsys.readouterr().out.encode())["estimate"], fit.predict(population=True))


def test_the_caterpillar_plot_and_the_report(tmp_path):
    fit, ax = rg.mixed("y ~ x + (x | a) + (1 | b)", D), Figure().add_subplot()
    fit.plot("caterpillar", "b", ax=ax)
    (points,) = (line for line in ax.lines if line.get_gid() == "estimates")
    assert_allclose(points.get_xdata(), np.sort(fit.group_effects("b")["estimate"]))
    fit.report(tmp_path / "page.html")
    assert "Random effect" in (tmp_path / "page.html").read_text()


def flagged(seed, family="gaussian", spread=0.0, skewed=False, extra=0.0):
    random = np.random.default_rng(seed)
    g = np.repeat(np.arange(60), random.integers(1, 9, 60))
    x, noise = random.normal(size=(2, len(g)))
    eta = 1 + 0.3 * x + (random.exponential(size=60) ** 2 if skewed else random.normal(0, 0.6, 60))[g]
    y = eta + 0.3 * noise * np.exp(spread * x) if family == "gaussian" else random.poisson(np.exp(eta + extra * noise))
    table = rg.mixed("y ~ x + (1 | g)", {"y": y, "x": x, "g": g}, family=family).check()
    return set(table.filter(pl.col("verdict") != "ok")["test"])


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_checks_seldom_flag_a_true_model(family):
    assert sum(bool(flagged(seed, family)) for seed in range(40)) <= 3


def test_checks_find_what_is_planted():
    assert "breusch_pagan" in flagged(0, spread=0.5)
    assert flagged(0, skewed=True) == {"group_shapiro_wilk"}
    assert "dispersion" in flagged(0, "poisson", extra=0.6)
