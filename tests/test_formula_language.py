"""Properties of the formula language, checked by brute force, and its refusals."""

import contextlib
import random
from datetime import date, timedelta

import numpy as np
import pytest

import regressa as rg
from regressa.formula.calls import FUNCTIONS
from regressa.formula.syntax import parse_formula
from regressa.formula.terms import expand, uses_contrasts

RANDOM = np.random.default_rng(0)
DATA = {
    "y": RANDOM.normal(size=60),
    "x": RANDOM.uniform(1, 9, 60),
    "k": np.arange(60) % 4,
    "m": np.where(np.arange(60) % 7, RANDOM.normal(size=60), np.nan),
    "f": ["a", "B", "c"] * 20,
    "d": [date(1969, 1, 1) + timedelta(37 * day) for day in range(60)],
}


def value_of(expression, data, **options):
    """A constant's value, as the mean of a response that is that constant."""
    return rg.lm(f"I(0 * x + {expression}) ~ 1", data, **options).coef["(Intercept)"]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", ["smooth", "sorted", "tied", "mostly zero", "periodic"])
def test_quantiles_of_many_rows_are_exact(shape, weighted):
    generator = np.random.default_rng(1)
    x = generator.normal(size=140_001)
    x = {
        "smooth": x,
        "sorted": np.sort(x),
        "tied": np.round(x),
        "mostly zero": np.maximum(x - 1, 0),
        "periodic": x + 100 * (np.arange(len(x)) % 12 == 0),  # misleads an evenly spaced sample
    }[shape]
    counts = generator.integers(0, 4, len(x))
    counts[[5, 70_001]] = 50_000
    options = {"freq_weights": counts} if weighted else {}
    shares = [0, 0.001, 0.3, 0.5, 0.9, 1]
    found = [value_of(f"quantile(x, {share})", {"x": x}, **options) for share in shares]
    np.testing.assert_allclose(found, np.quantile(np.repeat(x, counts) if weighted else x, shares), 1e-11, 1e-12)


@pytest.mark.parametrize(
    "term", ["ns(x, 4)", "bs(x, 6)", "poly(x, 3)", "cut(x, 4)", "as.numeric(factor(round(x)))", "interaction(x > 5, k)"]
)
def test_the_order_of_many_rows_does_not_matter(term):
    generator = np.random.default_rng(2)
    data = {"x": generator.uniform(1, 9, 70_000), "k": generator.integers(0, 3, 70_000)}
    data["y"] = np.sin(data["x"]) + data["k"]
    order = np.argsort(data["x"])
    shuffled, ordered = (rg.lm(f"y ~ {term}", rows) for rows in (data, {name: data[name][order] for name in data}))
    assert dict(ordered.coef) == pytest.approx(dict(shuffled.coef))


def test_a_factor_has_contrasts_where_its_margin_came_earlier():
    chance = random.Random(3)
    for _ in range(200):
        terms = sorted({tuple(sorted(chance.sample(range(5), chance.randint(1, 4)))) for _ in range(6)}, key=len)
        for index, (term, coded) in enumerate(zip(terms, uses_contrasts(terms, {0, 1, 2}, True), strict=True)):
            earlier = [set(), *map(set, terms[:index])]
            assert coded == {v for v in term if v < 3 and any(set(term) - {v} <= other for other in earlier)}


def test_a_long_sum():
    left, right = parse_formula("y ~ " + " + ".join(f"x{place}" for place in range(5000)))
    assert len(expand(left, right, []).terms) == 5000
    fit = rg.lm("y ~ I(" + " + ".join(["x"] * 5000) + ")", DATA)
    np.testing.assert_allclose(fit.predict(), rg.lm("y ~ x", DATA).predict())


@pytest.mark.parametrize("part", ["year", "month"])
def test_parts_of_dates(part):
    fit = rg.lm(f"y ~ {part}(d)", DATA | {"y": [getattr(day, part) for day in DATA["d"]]})
    np.testing.assert_allclose(fit.coef, [0, 1], atol=1e-8)


def test_levels_sort_ignoring_case():
    assert list(rg.lm("y ~ f", DATA).coef) == ["(Intercept)", "fB", "fc"]


def test_a_subtracted_variable_leaves_no_rows_out():
    assert rg.lm("y ~ x + m - m", DATA).nobs == 60


def test_frequencies_may_learn():
    assert rg.lm("y ~ x", DATA, freq_weights="k - min(k) + 1").nobs == 150


@pytest.mark.parametrize(("counts", "message"), [("x / 100", "whole numbers"), ("f", "one column of numbers")])
def test_bad_frequencies_are_refused_though_knots_come_first(counts, message):
    with pytest.raises(rg.DataError, match=message):
        rg.lm("y ~ ns(x, 3)", DATA, freq_weights=counts)


def test_a_new_level_has_no_number():
    fit = rg.lm("y ~ as.numeric(factor(k))", DATA)
    with pytest.raises(rg.DataError, match="k = 7"):
        fit.predict({"k": [7]})


REFUSALS = [
    ("x +", "ends where a term should follow"),
    ("log(x", "A ')' is missing"),
    ("x k", "operator is missing"),
    ("`x", "never closed"),
    ("d$x", "name the column alone"),
    ("x \u2212 1", "Unexpected"),
    ("I(f == '\\U00110000')", "is not a character"),
    ("I(1 < x < 2)", "do not chain"),
    ("xx", "Did you mean 'x'?"),
    ("lgo(x)", "Did you mean 'log'?"),
    ("np.log(x)", "Write log."),
    ("x^2", "Write I(x^2)"),
    ("1/x", "write I(1/x)"),
    ("2*x", "For arithmetic use I()"),
    ("x - offset(k)", "cannot be subtracted"),
    ("x:offset(k)", "part of an interaction"),
    ("max(x, 0)", "use pmax"),
    ("log(NULL)", "cannot be NULL"),
    ("log(f)", "needs numbers"),
    ("log(k)", "is infinite in row 1"),
    ("I(x + c(1, 2))", "not recycled"),
    ("ifelse(k > 1, 'many', k)", "as.character()"),
    ("as.numeric(f)", "as.numeric(factor())"),
    ("ns(x, span = 3)", "no argument 'span'"),
    ("ns(1:3)", "not constants"),
    ("ns(x, knots = 20)", "Boundary.knots"),
    ("bs(pmin(x, 3), df = 6, degree = 1)", "tied"),
    ("poly(k, 4)", "distinct values"),
    ("poly(x, k, 2)", "name the degree"),
    ("cut(x, c(2, 5, 9))", "has no value in row"),
    ("cut(d, 3)", "not dates"),
    ("relevel(f, 'z')", "not one of the levels"),
    ("C(f, Treatment('a'))", "relevel()"),
    ("quantile(x, 0.5, type = 1)", "only type = 7"),
    ("x + " * 60_000, "the limit is 200,000"),
    ("(" * 200 + "x" + ")" * 200, "levels deep"),
    ("I" + "(" * 40 + "x" + "^2*2+1>0&x|x)" * 40, "levels deep"),
    ("*".join(f"I(x + {n})" for n in range(40)), "more than 50,000 terms"),
    (":".join(f"I(x + {n})" for n in range(101)), "more than 100 variables"),
    ("I(x %in% c(" + ",".join(["1:99999"] * 300) + "))", "arguments are computed"),
    ("I(x %in% rep(1:99999, 99999))", "the limit is 100,000"),
    ("interaction(" + ",".join("f" * 30) + ")", "combinations of levels"),
    ("bs(x, df = 1e9)", "from 1 to 500"),
    ("1" * 100_000 + "a", "Unexpected"),
    ("'" + "\\'" * 50_000, "never closed"),
]


@pytest.mark.parametrize(("right", "message"), REFUSALS, ids=[right[:30] for right, _ in REFUSALS])
def test_refusals(right, message):
    with pytest.raises(rg.RegressaError) as refusal:
        rg.lm(f"y ~ {right}", DATA)
    assert message in str(refusal.value)


def test_any_formula_fits_or_is_refused():
    chance, names = random.Random(4), sorted(FUNCTIONS)
    atoms = "x x x k m f d 0 1 3 -1 1e308 Inf NA NULL TRUE 'a' c(2,5) 1:3 . poly(x,2)"
    operators = "+ - * / ^ : %in% %% == < & |"

    def expression(depth):
        if not depth:
            return chance.choice(atoms.split())
        if chance.random() < 0.3:
            return f"({expression(depth - 1)} {chance.choice(operators.split())} {expression(depth - 1)})"
        others = [expression(0) for _ in range(chance.choice([0, 0, 1, 2]))]
        return f"{chance.choice(names)}({', '.join([expression(depth - 1), *others])})"

    for _ in range(3000):
        formula = f"y ~ {expression(chance.randint(1, 2))}"
        if chance.random() < 0.1:
            place = chance.randrange(len(formula))
            formula = formula[:place] + chance.choice("()`',=~\\[ ") + formula[place + 1 :]
        with contextlib.suppress(rg.RegressaError):
            rg.lm(formula, DATA)
