"""Gradient descent reaches the optimum, or says that it has not."""

import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot

import regressa as rg
from regressa.cli import main

both = pytest.mark.parametrize("solver", ["gd", "sgd"])


def simulate(rows, seed=0):
    random = np.random.default_rng(seed)
    a, b, noise = random.normal(size=(3, rows))
    g = random.choice(list("pqrs"), rows, p=[0.1, 0.5, 0.35, 0.05])
    eta = 0.5 * a - 0.3 * b + 0.4 * (g == "q")
    columns = {"a": a, "b": b, "g": g, "near": a + 1e-4 * random.normal(size=rows), "w": random.integers(0, 4, rows)}
    columns |= {"year": 2000 + 5 * b, "gap": np.where(random.random(rows) < 0.1, np.nan, b), "y": eta + noise}
    columns |= {"yes": random.random(rows) < 1 / (1 + np.exp(-eta)), "count": random.poisson(np.exp(2 + eta))}
    return pl.DataFrame(columns | {"amount": random.gamma(5, np.exp(eta) / 5)})


DATA = simulate(400)


def assert_same(fit, exact):
    known = np.isfinite(np.asarray(exact.coef))
    assert np.isfinite(np.asarray(fit.coef)).tolist() == known.tolist()
    assert (abs(np.asarray(fit.coef) - np.asarray(exact.coef)) / np.asarray(exact.se))[known].max() < 1e-4
    np.testing.assert_allclose(fit.se, exact.se, 1e-5)
    np.testing.assert_allclose([fit.deviance, fit.null_deviance], [exact.deviance, exact.null_deviance], 1e-8)


@both
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a + near + g", {}),
        ("I(1e9 * y) ~ I(1e-8 * a) + I(1e7 * b + 1e12)", {}),
        ("y ~ 0 + year + I(year^2) + a", {}),
        ("y ~ a + I(2 * a) + gap * g", {"weights": "w"}),
        ("y ~ 1", {}),
        ("yes ~ a + near + poly(year, 3, raw = TRUE) + g", {"family": "binomial"}),
        ("yes ~ a * g", {"family": "binomial", "link": "cauchit", "freq_weights": "w"}),
        ("count ~ a * g + offset(3 * b)", {"family": "poisson"}),
        ("count ~ a + b", {"family": "poisson", "link": "sqrt"}),
        ("count ~ a + g", {"family": rg.NegativeBinomial(3.0), "start": [1, 1, 0, 0, 0]}),
        ("I(amount / 1e6) ~ a + b + g", {"family": "gamma"}),
        ("amount ~ a + b", {"family": "inverse_gaussian", "link": "log"}),
    ],
)
def test_defaults_reach_newtons_optimum(solver, formula, options):
    fit = rg.glm(formula, DATA.sort("y"), solver=solver, **options)
    assert_same(fit, rg.glm(formula, DATA, **options))
    assert (np.diff(fit.costs) <= 1e-8 * fit.costs[0]).all()  # a raw cubic in years leaves about eight digits


@pytest.mark.parametrize(("solver", "options"), [("gd", {}), ("sgd", {"batch_size": 400})])
def test_a_given_rate_takes_the_textbook_steps(solver, options):
    fit = rg.lm("y ~ year + a + I(g == 'q')", DATA, solver=solver, learning_rate=0.2, **options)
    y, x = DATA["y"].to_numpy(), np.column_stack([DATA["year"], DATA["a"], DATA["g"] == "q"])
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    slopes, costs = np.zeros(3), []
    for _ in fit.costs:
        residuals = y - y.mean() - x @ slopes
        costs.append(np.mean(residuals**2) / 2)
        slopes += 0.2 * x.T @ residuals / len(y)
    np.testing.assert_allclose(fit.costs, costs, 1e-12)
    assert fit.deviance == pytest.approx(np.linalg.lstsq(x, y - y.mean())[1][0], 1e-12)
    assert fit.iterations == len(costs) - 1 > 30


@both
@pytest.mark.parametrize("rate", [None, 0.05])
def test_an_exact_line(solver, rate):
    fit = rg.lm("y ~ x", {"x": [1, 2, 3, 5], "y": [3, 5, 7, 11]}, solver=solver, learning_rate=rate)
    np.testing.assert_allclose(fit.coef, [1, 2], 1e-13)


@both
def test_sorted_rows_on_disk(solver, tmp_path):
    rows = simulate(40_000).sort("g", "count")
    rows.write_parquet(tmp_path / "rows.parquet")
    with rg.options(memory="256KB"):
        fit = rg.glm("count ~ a + gap + g", tmp_path / "rows.parquet", family="poisson", solver=solver)
    assert_same(fit, rg.glm("count ~ a + gap + g", rows, family="poisson"))


def test_a_stream_of_wide_rows():
    rows = simulate(20_000).with_columns(site=pl.int_range(20_000) // 160)
    formula = "y ~ gap + factor(site)"
    assert_same(rg.lm(formula, rows.to_arrow().to_reader(3000), solver="sgd"), rg.lm(formula, rows))


def test_the_seed_sets_the_path():
    one, again, other = (rg.lm("y ~ a + g", DATA, solver="sgd", seed=seed).costs.tolist() for seed in (1, 1, 2))
    assert one == again != other


@both
@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("yes", "binomial"), ("count", "poisson")])
@pytest.mark.parametrize("rate", [3, 1e300])
def test_a_rate_that_diverges_says_so(solver, response, family, rate):
    with pytest.raises(rg.ConvergenceError, match=r"learning_rate=.* diverges"):
        rg.glm(f"{response} ~ a + b", DATA, family=family, solver=solver, learning_rate=rate)


@both
def test_a_fit_short_of_the_optimum_is_refused(solver):
    with pytest.raises(rg.ConvergenceError, match="within 50 iterations"):
        rg.lm("y ~ a + near", DATA, solver=solver, learning_rate=0.1, max_iterations=50)
    with pytest.raises(rg.ConvergenceError, match="correlated columns"):
        rg.lm("y ~ a + near", DATA, solver=solver, learning_rate=0.1)


@both
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("I(a > 0) ~ a", {"family": "binomial"}),
        ("I(yes | g == 'p') ~ a + g", {"family": "binomial"}),
        ("I(yes | g == 'p') ~ a + g", {"family": "binomial", "learning_rate": 0.1}),
        ("I(count * (g != 's')) ~ g", {"family": "poisson"}),
        ("I(count * (a > 0)) ~ a", {"family": "poisson", "link": "identity"}),
    ],
)
def test_an_optimum_at_infinity_or_on_an_edge_is_refused(solver, formula, options):
    with pytest.raises(rg.ConvergenceError, match='solver="newton"'):
        rg.glm(formula, DATA, solver=solver, **options)


def test_costs_are_saved_and_plotted_without_the_rows(tmp_path):
    pyplot.switch_backend("agg")
    fit = rg.lm("y ~ a + g", DATA, solver="sgd")
    fit.save(tmp_path / "fit.model")
    loaded = rg.load(tmp_path / "fit.model")
    assert loaded.plot("cost").axes[0].lines[0].get_ydata().tolist() == fit.costs.tolist()
    pyplot.close("all")
    assert fit.costs[-1] == pytest.approx(fit.deviance / 800)
    assert f"stochastic gradient descent, {fit.iterations} epochs" in repr(loaded)
    with pytest.raises(rg.OptionError, match="Only a gradient solver"):
        fit.add_rows(DATA).plot("cost")


def test_each_group_descends():
    fits = rg.lm("y ~ a + b", DATA, by="g", solver="gd")
    assert_same(fits["q"], rg.lm("y ~ a + b", DATA.filter(g="q")))
    assert len(fits["q"].costs) > 1


def test_the_command_line(tmp_path, capsys):
    DATA.write_csv(tmp_path / "rows.csv")
    assert main(["fit", str(tmp_path / "rows.csv"), "y ~ a", "--solver", "gd", "--learning-rate", "0.5"]) == 0
    assert "at learning rate 0.5" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a", {"solver": "adam"}, "solver must be"),
        ("y ~ a", {"learning_rate": 0.1}, "learning_rate is for"),
        ("y ~ a", {"solver": "gd", "batch_size": 8}, "batch_size is for"),
        ("y ~ a", {"solver": "gd", "learning_rate": np.nan}, "positive number"),
        ("y ~ a", {"solver": "sgd", "batch_size": 0}, "batch_size must be"),
        ("y ~ a", {"solver": "sgd", "seed": -1}, "seed must be"),
        ("y ~ a | g", {"solver": "gd"}, "absorbed"),
        ("yes ~ a", {"solver": "gd", "family": "binomial", "firth": True}, "Firth"),
        ("count ~ a", {"solver": "gd", "family": "negative_binomial"}, "theta"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(rg.OptionError, match=message):
        rg.glm(formula, DATA, **options)
