"""A forest against its own trees, and against what is known of simulated data."""

import os
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import regressa as rg
from regressa.cli import main
from regressa.models import storage
from regressa.selection import held_out
from regressa.trees.bagging import drawn


def simulated(rows, seed=0):
    random = np.random.default_rng(seed)
    x, z, noise = random.random((3, rows))
    g = random.integers(4, size=rows)
    y = 3 * np.sin(5 * x) + (g == 2) + random.normal(size=rows) * (0.1 + x)
    z = np.where(z < 0.1, np.nan, z)
    return pl.DataFrame({"x": x, "z": z, "noise": noise, "g": np.array(list("abcd"))[g], "y": y})


def test_it_is_the_average_of_trees_on_bootstrap_samples():
    data, new = simulated(150), simulated(40, 1)
    fit = rg.forest("y ~ .", data, trees=6, max_features=1.0, min_leaf=3, seed=5)
    counts = np.array([drawn(np.ones((150, 4)), 5, number)[0][:, 0] for number in range(6)])
    trees = [rg.tree("y ~ .", data, freq_weights=each, min_leaf=3, prune=False) for each in counts]
    assert (counts.sum(axis=1) == 150).all()
    assert_allclose(fit.predict(new), np.mean([each.predict(new) for each in trees], axis=0))
    with np.errstate(invalid="ignore"):
        running = np.cumsum([each.predict(data) for each in trees] * (counts == 0), axis=0) / np.cumsum(
            counts == 0, axis=0
        )
    assert_allclose(fit.oob_predictions(), running[-1])
    assert_allclose(fit.oob_curve["mse"], np.nanmean((running - data["y"].to_numpy()) ** 2, axis=1))
    assert fit.oob_scores["mse"] == pytest.approx(fit.oob_curve["mse"][-1])


def test_the_seed_alone_decides_the_forest(tmp_path):
    data, saved = simulated(9000), []
    for threads, seed in ((1, 0), (3, 0), (1, 1)):
        with rg.options(threads=threads):
            rg.forest("y ~ .", data, trees=40, min_leaf=20, seed=seed).save(tmp_path / "model")
        saved.append((tmp_path / "model").read_bytes())
    assert saved[0] == saved[1] != saved[2]


def test_a_row_is_predicted_alike_alone_and_among_others():
    data = simulated(700).with_columns(many=pl.int_range(700).mod(40).cast(str))
    fit = rg.forest("y ~ .", data, trees=300)
    for rows in (1, 3, 100):
        assert_array_equal(fit.predict(data[:rows]), fit.predict(data)[:rows])


@pytest.mark.parametrize(("formula", "trees"), [("y ~ x", 200), ("y ~ .", 200), ("y ~ .", 60)])
def test_intervals_cover_and_follow_the_noise(formula, trees):
    new = simulated(5000, 1)
    found = rg.forest(formula, simulated(2000), trees=trees).predict(new, interval="prediction", level=0.9)
    assert 0.87 <= new["y"].is_between(found["lower"], found["upper"]).mean() <= 0.94
    widths = (found["upper"] - found["lower"]).to_numpy()
    assert widths[new["x"] > 0.8].mean() > 1.5 * widths[new["x"] < 0.3].mean()


def test_quantiles_are_those_of_the_leaves():
    random = np.random.default_rng(0)
    g = np.arange(4000) % 2
    fit = rg.forest("y ~ g", {"g": g, "y": random.exponential(1 + 4 * g)}, trees=2000)
    found = fit.quantiles({"g": [0, 1]}, [0.25, 0.5, 0.9])
    assert found.columns == ["q0.25", "q0.5", "q0.9"]
    assert_allclose(found, -np.outer([1, 5], np.log([0.75, 0.5, 0.1])), rtol=0.15)


def test_importance_tells_signal_from_noise():
    table = rg.forest("y ~ .", simulated(1500), trees=60).importance().table
    assert table["predictor"][:2].to_list() == ["x", "g"]
    assert abs(table["importance"][2:]).max() < 0.15 * table["importance"][1]


def test_two_classes_give_probabilities():
    random = np.random.default_rng(0)
    x = random.uniform(-3, 3, 4000)
    data = {"x": x, "won": np.where(random.logistic(size=4000) < x, "yes", "no")}
    fit, grid = rg.forest("won ~ x", data, trees=50, min_leaf=300), np.linspace(-2, 2, 9)
    assert_allclose(fit.predict({"x": grid}), 1 / (1 + np.exp(-grid)), atol=0.07)
    assert fit.predict({"x": [-2, 2]}, scale="class").tolist() == ["no", "yes"]
    assert np.isfinite(rg.cross_validate(partial(rg.forest, trees=5), "won ~ x", data, folds=2).error.test)
    with pytest.raises(rg.OptionError, match="numeric response"):
        fit.predict(interval="prediction")


def test_weights_weigh_the_leaves():
    data = {"x": np.arange(600) % 2, "y": np.arange(600) % 3 == 0, "w": np.where(np.arange(600) % 3, 1, 6)}
    for option in ("weights", "freq_weights"):
        assert_allclose(rg.forest("y ~ x", data, trees=100, **{option: "w"}).predict(), 0.75, atol=0.015)


@pytest.mark.parametrize("draw", ["lognormal", "standard_cauchy"])
def test_trying_fewer_cuts_costs_nothing_in_heavy_tails(draw, monkeypatch):
    random = np.random.default_rng(0)
    x, z = getattr(random, draw)(size=(2, 24_000)) ** 3
    y = np.cbrt(x) ** 0.5 if draw == "lognormal" else np.arcsinh(x)
    data = pl.DataFrame({"x": x, "z": z, "y": y + (z > np.quantile(z, 0.999)) * 5 + 0.1 * random.normal(size=len(x))})
    coarse = rg.forest("y ~ .", data[:16_000], trees=20, max_features=2).score(data[16_000:])["rmse"]
    monkeypatch.setattr(sys.modules["regressa.models.forest"], "_EXACT_ROWS", np.inf)
    assert coarse < 1.02 * rg.forest("y ~ .", data[:16_000], trees=20, max_features=2).score(data[16_000:])["rmse"]


@pytest.mark.parametrize("spread", [0, 1])
def test_a_factor_of_thousands_of_levels_beats_ordering_it_once(spread):
    random = np.random.default_rng(0)
    codes = np.r_[np.arange(2000), random.integers(2000, size=14_000)]
    data = simulated(16_000).with_columns(pl.col("y") + spread * random.normal(size=2000)[codes], id=codes.astype(str))
    means = np.bincount(codes[:12_000], data["y"][:12_000]) / np.bincount(codes[:12_000])
    ordered = data.with_columns(id=means[codes])
    fit, rival = (rg.forest("y ~ .", each[:12_000], trees=40) for each in (data, ordered))
    assert fit.score(data[12_000:])["rmse"] < rival.score(ordered[12_000:])["rmse"]
    assert fit.oob_scores["rmse"] == pytest.approx(fit.score(data[12_000:])["rmse"], rel=0.08)


def test_thousands_of_predictors():
    x = np.random.default_rng(0).normal(size=(2000, 200))
    fit = rg.forest("y ~ .", {f"x{j}": each for j, each in enumerate(x)} | {"y": x[1234]}, trees=20)
    assert fit.importance().table["predictor"][0] == "x1234"


def test_rows_beyond_memory_are_dealt_at_random(tmp_path):
    data, new = simulated(30_000).sort("x"), simulated(2000, 1)
    data.write_parquet(tmp_path / "rows.parquet")
    with rg.options(memory="8MB"):
        fit = rg.forest("y ~ .", tmp_path / "rows.parquet", trees=60, min_leaf=10)
        assert "shares" in str(fit)
        assert rg.metrics.rmse(
            *data.with_columns(oob=fit.oob_predictions()).drop_nans("oob")["y", "oob"]
        ) == pytest.approx(fit.oob_scores["rmse"])
    assert fit.score(new)["rmse"] < 1.05 * rg.forest("y ~ .", data, trees=60, min_leaf=10).score(new)["rmse"]
    found = fit.predict(new, interval="prediction", level=0.8)
    assert 0.76 < new["y"].is_between(found["lower"], found["upper"]).mean() < 0.84
    with rg.options(memory="1MB"), pytest.raises(rg.DataError, match="fewer trees"):
        rg.forest("y ~ .", data)


def test_validation_keeps_rows_with_missing_predictors_unless_a_rival_cannot():
    data, small = simulated(300), partial(rg.forest, trees=20)
    assert not np.isnan(rg.cross_validate(small, "y ~ .", data, folds=3).predictions).any()
    found = rg.compare([rg.lm, rg.tree, small], "y ~ .", data, folds=3)
    assert found.table["model"][-1] == "lm"
    for result in found.results.values():
        assert_array_equal(np.isnan(result.predictions), data["z"].is_nan())
    assert rg.grid_search(rg.tree, "y ~ x", data, {"max_depth": [0, 4]}, folds=3).best == {"max_depth": 4}
    assert rg.permutation_importance(small("y ~ .", data)).table["left_out"].sum() == 0


def test_its_plots_are_out_of_bag(tmp_path):
    data = simulated(200)
    fit = rg.forest("y ~ .", data, trees=50)
    points = fit.plot("actual_predicted", ax=Figure().add_subplot()).axes[0].collections[0].get_offsets()
    assert_allclose(points, np.c_[fit.oob_predictions(), data["y"]])
    fit.report(tmp_path / "page.html")
    assert "<h2>Out of bag" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(("field", "value"), [("child", 10**6), ("child", 0), ("link", 400), ("link", 2), ("link", -1)])
def test_nodes_that_lead_nowhere_are_refused_at_loading(field, value, tmp_path):
    fit = rg.forest("y ~ x", simulated(50), trees=3)
    forged = fit._grove._replace(nodes=fit._grove.nodes.copy())
    forged.fields[field][0] = value
    storage.write(replace(fit, _grove=forged), tmp_path / "model")
    with pytest.raises(rg.ModelFileError, match="nodes"):
        rg.load(tmp_path / "model")


def test_the_command_line(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (data := simulated(200)).write_csv("rows.csv")
    assert main(["fit", "rows.csv", "y ~ .", "--trees", "30", "--max-features", "0.5", "--save", "model"]) == 0
    assert "2 of 4" in capsys.readouterr().out
    assert main(["predict", "model", "rows.csv", "--interval", "prediction", "--output", "out.csv"]) == 0
    expected = rg.forest("y ~ .", data, trees=30, max_features=2).predict(data, interval="prediction")
    assert_allclose(pl.read_csv("out.csv")[expected.columns], expected)


def test_the_first_use_says_that_it_compiles(tmp_path):
    code = "import regressa as rg; rg.tree('y ~ x', {'x': [1, 2], 'y': [1, 2]}, prune=False)"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True).stderr
        for _ in range(2)
    )
    assert (first.count("compiling"), second) == (1, "")


def test_small_numpy_integers_do_not_overflow():
    data, options = simulated(400), {"trees": 120, "min_leaf": 100, "max_features": 2}
    small = {name: np.int8(value) for name, value in options.items()}
    assert_array_equal(rg.forest("y ~ .", data, **small).predict(), rg.forest("y ~ .", data, **options).predict())


def test_a_few_levels_stand_for_all_where_validation_meets_a_new_one(monkeypatch):
    random = np.random.default_rng(0)
    codes = random.integers(400, size=1200)
    data = simulated(1200).with_columns(pl.col("y") + random.normal(size=400)[codes], id=codes.astype(str))
    validate = partial(rg.cross_validate, partial(rg.forest, trees=20), "y ~ x + id", data, folds=3)
    few = validate().predictions
    monkeypatch.setattr(held_out, "_LEVELS_FOR_TREES", 400)
    assert 0 < abs(few - validate().predictions).max() < 0.15 * data["y"].std()


@pytest.mark.parametrize(("noise", "most"), [(3.0, 1.07), (0.1, 1.3)])
def test_discrete_predictors_are_split_for_their_effects_and_not_for_noise(noise, most):
    random = np.random.default_rng(0)
    x = random.integers(2, size=(6, 3300))
    y = x[:3].sum(axis=0) + noise * random.normal(size=3300)
    data = pl.DataFrame({f"x{j}": each for j, each in enumerate(x)} | {"y": y})
    assert rg.forest("y ~ .", data[:300], trees=200).score(data[300:])["rmse"] < most * noise


def test_a_forest_that_left_out_no_row_has_a_report(tmp_path):
    fit = rg.forest("y ~ x", {"x": [1], "y": [2]}, trees=3)
    fit.report(tmp_path / "page.html")
    with pytest.raises(rg.OptionError, match="No tree left out"):
        fit.plot()
