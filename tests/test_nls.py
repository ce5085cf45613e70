"""Nonlinear least squares against R, differences, SciPy and closed forms."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import regressa as rg
from regressa.cli import main
from regressa.column import Column
from regressa.formula.curves import Curve
from regressa.formula.derivatives import RULES
from regressa.formula.self_starting import CURVES
from regressa.formula.syntax import parse_expression
from regressa.sklearn import Regressor

ANSWERS = json.loads((Path(__file__).parent / "answers" / "nls.json").read_text())
DECAY, START = "y ~ a * exp(-b * x) + c", {"a": 1, "b": 1, "c": 0}
X = np.linspace(0.1, 10, 100)


def decay(x, a=5, b=0.5, c=1):
    return a * np.exp(-b * x) + c


def rows(count=80):
    random = np.random.default_rng(0)
    x, g = random.uniform(0, 10, count), random.choice(["p", "q"], count)
    return pl.DataFrame({"x": x, "g": g, "w": random.integers(1, 4, count), "y": random.normal(decay(x), 0.2)})


@pytest.mark.parametrize("formula", ANSWERS)
def test_self_starting_curves_give_rs_answers(formula):
    r = ANSWERS[formula]
    fit = rg.nls(formula, {name: r[name] for name in "xyw"}, weights="w")
    assert_allclose(fit.coef, r["coef"], rtol=1e-6)
    assert_allclose(fit.se, r["se"], rtol=1e-5)
    assert_allclose([fit.sigma, fit.deviance, fit.loglik, fit.aic, fit.bic], r["statistics"], rtol=1e-9)
    table = fit.confint()
    ends = np.array([table["conf_low"], table["conf_high"]])
    assert_allclose(ends, [r["low"], r["high"]], rtol=1e-5)


def test_a_profile_ends_where_refitting_says():
    data = rows(25)
    fit, x = rg.nls(DECAY, data, start=START), data["x"].to_numpy()
    for b in fit.confint(level=0.9)["conf_low", "conf_high"].row(1):
        (squares,) = np.linalg.lstsq(np.c_[np.exp(-b * x), np.ones(25)], data["y"].to_numpy())[1]
        assert (squares - fit.deviance) / fit.dispersion == pytest.approx(stats.f.ppf(0.9, 1, 22), rel=1e-7)


def expressions():
    u, v = "(a * x + b / 4)", "(b * x^2)"
    special = {"negative": f"-{u}", "acosh": f"acosh(1 + {u})", "ifelse": f"ifelse(x > a, {u}, log(b * (0.6 - x)))"}
    for name, rule in RULES.items():
        call = f"{name}({u}, {v})" if ";" in rule else f"{name}({u})"
        yield special.get(name) or (call if name[0].isalpha() else f"a * ({u} {name} {v})")
    yield from (
        f"{name}(x, {', '.join(['a', 'b', 'a * b', 'b^2'][: len(c.arguments) - 1])})" for name, c in CURVES.items()
    )
    yield from ("log(a * x, base = b)", "pmax(a, x, b * x)", "I(a) * !(x > b)", "atan2(x = a, y = b * x)", "a^b / pi")


@pytest.mark.parametrize("text", list(expressions()))
def test_derivatives_match_differences_and_values_match_the_formula_language(text):
    x, theta = np.linspace(0.11, 0.93, 9), np.array([0.55, 0.8])
    curve = Curve(parse_expression(text), ("a", "b"), {"x"})
    inputs = [each.evaluate({"x": Column("number", x)}, {}).values for each in curve.inputs]
    with np.errstate(all="ignore"):
        *slopes, value = curve.linearised(theta, inputs, careful=True)
        for slope, step in zip(slopes, 1e-6 * np.eye(2), strict=True):
            difference = (curve.value(theta + step, inputs) - curve.value(theta - step, inputs)) / 2e-6
            assert_allclose(slope + 0 * x, difference + 0 * x, rtol=1e-6, atol=1e-8)
    if not text.startswith("SS"):
        data = {"x": x, "a": 0.55 + 0 * x, "b": 0.8 + 0 * x, "y": value + 0 * x}
        assert rg.lm(f"y ~ 0 + offset({text})", data).deviance < 1e-24


def test_a_linear_formula_gives_lms_errors_and_intervals():
    data = rows()
    fit = rg.nls('y ~ a + b * x + d * (g == "q")', data, start=dict.fromkeys("abd", 0), weights="w", freq_weights="w")
    line = rg.lm("y ~ x + g", data, weights="w", freq_weights="w")
    for kind in (None, "HC0", "HC1", "HC2", "HC3"):
        assert_allclose(fit.tidy(vcov=kind)[:, 1:], line.tidy(vcov=kind)[:, 1:], rtol=1e-8)
    for interval in ("confidence", "prediction"):
        assert_allclose(fit.predict(data, interval=interval), line.predict(data, interval=interval), rtol=1e-8)
    assert_allclose(fit.confint()["conf_low"], line.tidy()["conf_low"], rtol=1e-7)
    assert_allclose(fit.residuals("pearson"), line.residuals("pearson"), atol=1e-9)
    assert_allclose([fit.aic, fit.null_deviance], [line.aic, line.null_deviance])


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize(
    ("right", "mean", "start", "truth"),
    [
        ("a * sin(b * x + c)", 2 * np.sin(7 * X + 1), (1, 1, 0), (2, 7, 1)),
        ("a * exp(-(x - b)^2 / c^2)", 3 * np.exp(-4 * (X - 8) ** 2), (1, -50, 1), (3, 8, 0.5)),
        ("a * exp(-b * x)", decay(X, c=0), (0, 500), (5, 0.5)),
        ("a * exp(b * x)", decay(X, c=0), (1, 500), (5, -0.5)),
        ("a * log(x - b)", 2 * np.log(X + 1), (1, 5), (2, -1)),
        ("a + b * pmax(x - c, 0)", 1 + 2 * np.maximum(X - 4.05, 0), (0, 1, 20), (1, 2, 4.05)),
        ("a / (1 + ((x - 0.1) / b)^c)", 9 / (1 + ((X - 0.1) / 2) ** 0.7), (1, 1, 1), (9, 2, 0.7)),
        (
            "a * exp(-b * x) + c * exp(-d * x)",
            decay(X, 9, 0.2, 0) - decay(X, 7, 2, 0),
            (1, 50, -1, 90),
            (9, 0.2, -7, 2),
        ),
    ],
)
def test_it_recovers_from_a_poor_start(right, mean, start, truth, noise):
    data = {"x": X, "y": np.random.default_rng(1).normal(mean, noise)}
    fit = rg.nls(f"y ~ {right}", data, start=dict(zip("abcd", start, strict=False)))
    assert_allclose(fit.coef, truth, rtol=1e-9 + noise)


def test_without_the_search_it_stays_at_the_nearest_optimum():
    fit = partial(rg.nls, "y ~ a * sin(b * x)", {"x": X, "y": np.sin(7 * X) + np.sin(X) / 2}, start={"a": 1, "b": 1})
    assert fit(search=False).coef["b"] == pytest.approx(1, abs=0.05)
    assert fit().coef["b"] == pytest.approx(7, abs=0.05)
    assert "other starts" in str(fit())


@pytest.mark.parametrize("formula", [DECAY, "y ~ SSasymp(x, c, r, l)", "y ~ SSlogis(x, A, m, s) + c"])
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e6, 1e-9), (1e-5, 1e12)])
def test_units_change_nothing(formula, x_unit, y_unit):
    data = rows()
    data = data.with_columns(y=data["y"] + 2 / (1 + np.exp(2 * data["x"] - 5)) * ("logis" in formula))
    start = START if formula == DECAY else {"c": 0} if "logis" in formula else None
    scaled = rg.nls(formula, {"x": data["x"] * x_unit, "y": data["y"] * y_unit}, start=start)
    assert_allclose(scaled.predict() / y_unit, rg.nls(formula, data, start=start).predict(), rtol=1e-6)


def test_bounds_give_the_constrained_optimum():
    data = rows()
    fit = rg.nls(DECAY, data, start=START, lower={"c": 1.2, "a": 0}, upper={"b": 3})
    x, y = data["x"].to_numpy(), data["y"].to_numpy()
    best = optimize.curve_fit(partial(decay, c=1.2), x, y, [5, 1], xtol=1e-14, ftol=1e-14)[0]
    assert_allclose(fit.coef, [*best, 1.2], rtol=1e-6)
    assert fit.confint()["conf_low"][2] == 1.2
    assert "At a bound: c" in str(fit)
    held = rg.nls(DECAY, data, start=START, lower={"c": 1.2}, upper={"c": 1.2})
    assert_allclose(held.se, [*rg.nls("y ~ a * exp(-b * x) + 1.2", data, start={"a": 1, "b": 1}).se.values(), np.nan])
    test = rg.anova(held, free := rg.nls(DECAY, data, start=START))
    assert test["p_value"][1] == pytest.approx(stats.f.sf((held.deviance - free.deviance) / free.dispersion, 1, 77))


def test_a_profile_without_an_end_is_infinite():
    fit = rg.nls("y ~ SSmicmen(x, Vm, K)", {"x": [1, 2, 3, 4, 5, 6], "y": [1.2, 1.7, 3.3, 3.6, 5.1, 5.4]})
    table = fit.confint()
    assert table["conf_high"].to_list() == [np.inf, np.inf]
    assert (table["conf_low"] > 0).all()


@pytest.mark.parametrize(
    ("right", "y", "named"),
    [
        ("a * b * x + c", X + np.sin(X), "a, b:"),
        ("a * exp(-b * x) + c", 0 * X + 2, "b:"),
        ("a + b * x + c * (x > 20)", X, "c:"),
    ],
)
def test_a_parameter_that_the_data_cannot_identify_is_named(right, y, named):
    with pytest.raises(rg.ConvergenceError, match=f"cannot identify {named}"):
        rg.nls(f"y ~ {right}", {"x": X, "y": y}, start=START)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (DECAY, {}, "a, b, c in the formula are neither"),
        (DECAY, {"start": [1, 1, 0]}, "by name"),
        (DECAY, {"start": START | {"k": 1}}, "start names 'k'"),
        (DECAY, {"start": START | {"a": np.nan}}, "nan for 'a'"),
        (DECAY, {"start": START, "lower": {"k": 1}}, "lower names 'k'"),
        (DECAY, {"start": START, "lower": {"a": 2}, "upper": {"a": 1}}, "no value for a"),
        ("y ~ x", {}, "no parameters"),
        ("y ~ SSlogis(x, A, m)", {}, r"SSlogis\(input, Asym, xmid, scal\)"),
        ("y ~ a * g", {"start": {"a": 1}}, "g is a factor"),
        ("g ~ a * x", {"start": {"a": 1}}, "predicts one number"),
        ("y ~ a * poly(x, 2)", {"start": {"a": 1}}, "several values"),
        ("y ~ round(a * x)", {"start": {"a": 1}}, "round cannot take a parameter"),
        ("y ~ x %% a", {"start": {"a": 1}}, "%% has no derivative"),
        ("y - a ~ a * x", {"start": {"a": 1}}, "response cannot hold"),
        ("y ~ a * log(x - 5)", {"start": {"a": 1}}, "no finite value in row 2"),
    ],
)
def test_refusals_name_the_cause(formula, options, message):
    with pytest.raises(rg.RegressaError, match=message):
        rg.nls(formula, rows(), **options)


def test_large_data_reaches_the_optimum_on_any_threads_and_from_a_spill(tmp_path):
    data = rows(70_000).with_columns(rare=pl.int_range(70_000) == 12_345)
    fit = partial(rg.nls, f"{DECAY} + d * rare", start=START | {"d": 0})
    found, (x, y) = fit(data), data.filter(~pl.col("rare"))["x", "y"].to_numpy().T
    best, covariance = optimize.curve_fit(decay, x, y, [5, 0.5, 1], xtol=1e-14, ftol=1e-14)
    assert_allclose(np.asarray(found.coef)[:3], best, rtol=1e-7)
    assert_allclose(found.vcov()[:3, :3], covariance, rtol=1e-5)
    with rg.options(threads=1):
        assert_array_equal(fit(data).coef, found.coef)
    data.write_parquet(tmp_path / "rows.parquet")
    with rg.options(memory="24MB", threads=1):
        assert_allclose(fit(tmp_path / "rows.parquet").coef, found.coef, rtol=1e-7)


def test_a_sample_of_large_data_knows_where_the_curve_has_a_value():
    x = np.random.default_rng(0).normal(size=50_000)
    fit = rg.nls(
        "y ~ a * log(x - b)", {"x": x, "y": np.log(x - x.min() + 0.01) + np.sin(99 * x)}, start={"a": 1, "b": 0}
    )
    assert_allclose(fit.coef, [1, x.min() - 0.01], rtol=0.01)


def test_it_joins_validation_explanations_and_scikit_learn():
    data, model = rows(), partial(rg.nls, start=START)
    refitted = [model(DECAY, data.filter(np.arange(80) != row)).predict(data[row])[0] for row in range(80)]
    for each in (model, lambda formula, data: rg.nls(formula, data, start=START)):
        assert_allclose(np.ravel(rg.cross_validate(each, DECAY, data, folds="loo").predictions), refitted)
    fit = model(DECAY, data)
    assert_allclose(
        Regressor("nls", DECAY, options={"start": START}).fit(data[["x"]], data["y"]).predict(data[["x"]]),
        fit.predict(),
    )
    grid, mean = rg.partial_dependence(fit, "x").table[:, :2].to_numpy().T
    assert_allclose(mean, decay(grid, *fit.coef.values()))


def test_the_command_line_takes_starts_and_bounds(tmp_path, capsys):
    rows().write_csv(path := tmp_path / "rows.csv")
    assert main(["fit", str(path), DECAY, "--start", "a=1, b=0.5,c=-1e-2", "--upper", "c=0.9", "--json"]) == 0
    estimates = [row["estimate"] for row in json.loads(capsys.readouterr().out)["coefficients"]]
    assert_allclose(estimates, rg.nls(DECAY, rows(), start=START, upper={"c": 0.9}).coef, rtol=1e-7)
    assert main(["fit", str(path), DECAY, "--model", "nls", "--start", "1,2,3"]) == 2


def test_a_parameter_that_overflows_far_from_zero_has_its_remedy():
    seconds = np.linspace(0, 3e6, 40)
    data = {"x": 1.7e9 + seconds, "y": 5 - 4 * np.exp(-seconds / 8e5)}
    with pytest.raises(rg.ConvergenceError, match=r"R0 would be too large.*far from zero"):
        rg.nls("y ~ SSasymp(x, A, R0, lrc)", data)
    assert_allclose(rg.nls("y ~ SSasymp(x - 1.7e9, A, R0, lrc)", data).coef, [5, 1, -np.log(8e5)])
