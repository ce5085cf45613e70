"""Support vector regression, against e1071's answers and the conditions that define its optimum."""

import json
import signal
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import regressa as rg
from regressa import progress
from regressa.cli import main
from regressa.kernels.centres import k_means, nearest
from regressa.kernels.distances import kernel_sums, squared_distances
from regressa.kernels.functions import gaussian
from regressa.kernels.support import SupportKernel, in_panels

ANSWERS = json.loads((Path(__file__).parent / "answers" / "svr.json").read_text())
KERNELS = ["rbf", "polynomial", "linear"]


def mixed():
    row = np.arange(1, 151)
    x, z, noise = ((row * row * step % 1009 + 0.5) / 1009 for step in (37, 211, 769))
    g, flag = np.array(list("abc"))[row % 3], row % 5 < 2
    y = np.sin(5 * x) + z * (g == "b") + flag + noise
    return pd.DataFrame({"x": 100 * x, "z": z, "g": g, "flag": flag, "y": y})


def cloud(rows, columns, noise=0.3):
    random = np.random.default_rng(rows)
    x = random.normal(size=(rows, columns))
    y = np.sin(2 * x[:, 0]) + x[:, -1] + noise * random.standard_t(4, rows)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def scaled(frame):
    return ((frame - frame.mean()) / frame.std()).to_numpy()


def assert_optimal(fit, data, tolerance, weights=1.0):
    """Feasible coefficients that give the predictions, with each row on the side of the tube that its own implies."""
    x, y, table = scaled(data.drop(columns="y")), scaled(data["y"]), fit.support_vectors()
    dual, cost = np.zeros(len(y)), fit.cost * weights
    dual[table["row"] - 1] = table["dual"]
    residual = (data["y"] - fit.predict()).to_numpy() / data["y"].std()
    assert len(table) == fit.n_support
    assert (abs(dual) <= cost).all()
    assert abs(dual.sum()) <= 1e-7 * abs(dual).sum()
    assert (abs(residual[dual == 0]) <= fit.epsilon + tolerance).all()
    assert ((np.sign(dual) * residual)[dual != 0] >= fit.epsilon - tolerance).all()
    assert (abs(residual[abs(dual) < cost]) <= fit.epsilon + tolerance).all()
    if fit.kernel == "linear":
        slopes = np.asarray(fit.coef)[1:] * data.std().to_numpy()[:-1] / data["y"].std()
        primal = slopes @ slopes / 2 + np.sum(cost * np.maximum(abs(residual) - fit.epsilon, 0))
        assert_allclose(dual @ x, slopes, atol=1e-4 * max(fit.cost, 1))
        assert dual @ y - fit.epsilon * abs(dual).sum() - slopes @ slopes / 2 == pytest.approx(primal, rel=1e-6)
        return
    some = x[:100]
    squares = ((some[:, None] - x) ** 2).sum(axis=2)
    matrix = np.exp(-fit.gamma * squares) if fit.kernel == "rbf" else (fit.gamma * some @ x.T) ** 3
    assert np.ptp((y - residual)[:100] - matrix @ dual) < 1e-9 * max(fit.cost, 1)


@pytest.mark.parametrize("case", ANSWERS, ids=lambda case: case["formula"])
def test_it_matches_e1071(case):
    fit = rg.svr(case["formula"], mixed(), **dict(case["options"]))
    assert_allclose(fit.predict()[::10], case["fitted"], atol=2e-5)  # libsvm keeps its kernel in single precision
    assert fit.n_support == case["vectors"]


@pytest.mark.parametrize(
    ("rows", "columns", "options"),
    [
        (3, 1, {}),
        (200, 3, {"epsilon": 0}),
        (6000, 4, {}),
        (1500, 80, {"cost": 10}),
        (1100, 130, {}),
        (1500, 1, {"cost": 1e6}),
        (300, 4, {"cost": 1e6}),
        (300, 2, {"gamma": 1e9}),
        (1200, 4, {"cost": 1e4}),
        (2000, 3, {"kernel": "polynomial", "cost": 1e4}),
    ],
)
def test_a_kernel_fit_is_optimal(rows, columns, options):
    data = cloud(rows, columns)
    assert_optimal(rg.svr("y ~ .", data, **options), data, 1e-3)


def test_a_tighter_tolerance_is_met():
    data = cloud(3000, 5)
    assert_optimal(rg.svr("y ~ .", data, tolerance=1e-8), data, 1e-8)


@pytest.mark.parametrize(("rows", "columns"), [(3, 1), (200, 3), (30, 100), (30_000, 4)])
@pytest.mark.parametrize("options", [{}, {"cost": 1e6}, {"cost": 1e-4}, {"epsilon": 0}, {"epsilon": 0.7}])
def test_a_linear_fit_is_optimal(rows, columns, options):
    data = cloud(rows, columns)
    if columns > rows:
        options = options | {"cost": min(options.get("cost", 1), 100)}
    assert_optimal(rg.svr("y ~ .", data, kernel="linear", **options), data, 2e-6)


def test_a_large_linear_fit_is_optimal_with_ties_and_rare_or_repeated_columns():
    data = cloud(20_000, 2).round()
    data.insert(0, "rare", 1.0 * (data.index % 5000 == 1))
    data.insert(0, "again", data["x0"])
    assert_optimal(rg.svr("y ~ .", data, kernel="linear"), data, 2e-6)


@pytest.mark.parametrize("kernel", KERNELS)
def test_weights_multiply_costs_and_frequencies_repeat_rows(kernel):
    data, counts = cloud(150, 3), np.arange(150) % 4
    assert_optimal(rg.svr("y ~ .", data, kernel=kernel, weights=counts + 0.5), data, 1e-5, counts + 0.5)
    repeated = rg.svr("y ~ .", data.loc[data.index.repeat(counts)], kernel=kernel)
    assert_allclose(
        rg.svr("y ~ .", data, kernel=kernel, freq_weights=counts).predict(data), repeated.predict(data), 1e-6
    )


@pytest.mark.parametrize("kernel", KERNELS)
def test_units_change_nothing(kernel):
    data = mixed()
    other = data.assign(x=1e9 + 1e6 * data["x"], z=-1e-12 * data["z"], y=1e100 * data["y"])
    fits = [rg.svr("y ~ .", each, kernel=kernel).predict() for each in (data, other)]
    assert_allclose(fits[1] / 1e100, fits[0], atol=1e-7)


@pytest.mark.parametrize(("kernel", "rows"), [("rbf", 4000), ("linear", 150_000)])
def test_threads_change_nothing(kernel, rows):
    data, found = cloud(rows, 4), []
    for threads in (1, 3):
        with rg.options(threads=threads):
            found.append(rg.svr("y ~ .", data, kernel=kernel).predict())
    assert_array_equal(*found)


@pytest.mark.parametrize("formula", ["y ~ x * g + flag", "y ~ 0 + g + x"])
def test_coefficients_are_in_the_datas_units(formula):
    data = mixed()
    fit, b, c = rg.svr(formula, data, kernel="linear"), data["g"] == "b", data["g"] == "c"
    columns = {"(Intercept)": 1, "x": data["x"], "ga": ~b & ~c, "gb": b, "gc": c, "flagTRUE": data["flag"]}
    columns |= {"x:gb": data["x"] * b, "x:gc": data["x"] * c}
    assert_allclose(sum(value * columns[name] for name, value in fit.coef.items()), fit.predict())
    assert list(fit.tidy()["term"]) == list(fit.coef)


def test_support_vectors_name_their_rows_among_missing_ones():
    data = mixed()
    data.loc[[0, 7], "x"] = np.nan
    fit = rg.svr("y ~ x + g", data)
    table = fit.support_vectors()
    assert_allclose(table["x"], data["x"][table["row"] - 1])
    assert_array_equal(table["ga"], data["g"][table["row"] - 1] == "a")
    assert not hasattr(fit, "coef")
    with pytest.raises(rg.RegressaError, match="linear"):
        fit.tidy()


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_tube_that_holds_every_row_gives_the_midrange(kernel):
    data = mixed()
    fit = rg.svr("y ~ x", data, kernel=kernel, epsilon=10)
    assert fit.n_support == len(fit.support_vectors()) == 0
    assert_allclose(fit.predict(), (data["y"].min() + data["y"].max()) / 2)
    assert_allclose(rg.svr("y ~ x", data.assign(y=3.3), kernel=kernel).predict(), 3.3)


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ x", {"cost": 0}, "cost"),
        ("y ~ x", {"weights": "1e300 * z"}, "Scale the weights"),
        ("y ~ x", {"epsilon": -1}, "epsilon"),
        ("y ~ x", {"gamma": np.nan}, "gamma"),
        ("y ~ x", {"kernel": "sigmoid"}, "kernel"),
        ("y ~ x", {"degree": 2.5}, "degree"),
        ("y ~ x", {"kernel": "poly", "degree": 20, "gamma": 1e9}, "overflows"),
        ("g ~ x", {}, "multinomial"),
        ("y ~ x + offset(z)", {}, "offset"),
        ("y ~ 1", {}, "predictor"),
    ],
)
def test_refusals(formula, options, words):
    with pytest.raises(rg.RegressaError, match=words):
        rg.svr(formula, mixed(), **options)


def test_a_cost_beyond_the_arithmetic_is_refused_and_does_not_hang():
    with pytest.raises(rg.ConvergenceError, match="smaller cost"):
        rg.svr("y ~ .", cloud(200, 1), cost=1e12)


def test_a_small_memory_shrinks_the_cache():
    data = cloud(3000, 5)
    with rg.options(memory="100MB"):
        assert_optimal(rg.svr("y ~ .", data, cost=10), data, 1e-3)


def test_too_much_is_refused_with_another_method():
    with rg.options(memory="20MB"), pytest.raises(rg.DataError, match=r"rg\.rbf"):
        rg.svr("y ~ .", cloud(5000, 3))
    with pytest.raises(rg.DataError, match="linear"):
        rg.svr("y ~ .", cloud(1_000_001, 1))


def test_a_damaged_model_is_refused(tmp_path):
    fit = rg.svr("y ~ .", mixed())
    replace(fit, _vectors=fit._vectors[:, 1:]).save(tmp_path / "model")
    with pytest.raises(rg.ModelFileError):
        rg.load(tmp_path / "model")


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_a_long_fit_shows_progress_and_can_be_interrupted(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    rg.svr("y ~ .", mixed())
    data, before, began = cloud(20_000, 8), signal.signal(signal.SIGALRM, signal.default_int_handler), time.monotonic()
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    try:
        with rg.options(progress=True), pytest.raises(KeyboardInterrupt):
            rg.svr("y ~ .", data, cost=1e6)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert time.monotonic() - began < 3
    assert "gap" in capsys.readouterr().err


@pytest.mark.parametrize(("formula", "kernel"), [("y ~ x", "rbf"), ("y ~ .", "linear")])
def test_the_plot_shows_the_tube_and_its_support_vectors(formula, kernel, tmp_path):
    data = mixed()
    fit = rg.svr(formula, data, kernel=kernel, epsilon=0.5)
    ax = fit.plot("tube", ax=Figure().add_subplot()).axes[0]
    drawn = {each.get_gid(): each for each in (*ax.collections, *ax.lines)}
    assert_allclose(drawn["support"].get_offsets()[:, 1], data["y"][fit.support_vectors()["row"] - 1])
    top = drawn["tube"].get_paths()[0].vertices[:, 1].max()
    assert top - drawn["fit"].get_ydata().max() == pytest.approx(0.5 * data["y"].std())


def test_the_command_line_and_validation(tmp_path, capsys):
    (data := mixed()).to_csv(path := tmp_path / "rows.csv", index=False)
    for kernel in ("rbf", "linear"):
        assert main(["fit", str(path), "y ~ .", "--model", "svr", "--kernel", kernel, "--cost", "2", "--json"]) == 0
        shown = json.loads(capsys.readouterr().out)
        assert shown["statistics"]["support_vectors"] == rg.svr("y ~ .", data, kernel=kernel, cost=2).n_support
    assert len(shown["coefficients"]) == 6
    errors = [rg.cross_validate(model, "y ~ .", data).scores["rmse"] for model in (rg.svr, rg.rbf, rg.lm)]
    assert max(errors[:2]) < errors[2]


def test_compiled_entries_agree_with_numpy():
    x = np.linspace(0, 28, 1001)[:, None]
    found = SupportKernel(1.0).matrix(in_panels(x), x[:1])[0, : len(x)]
    assert_allclose(found, np.exp(-(x[:, 0] ** 2)), rtol=1e-15, atol=1e-304)


def test_distances_keep_their_digits_far_from_the_middle():
    x = np.random.default_rng(0).normal(size=(700, 3)) + 1e7 * (np.arange(700) % 2)[:, None]
    exact = ((x[:, None] - x) ** 2).sum(axis=2)
    assert_allclose(squared_distances(x, x), exact, rtol=1e-9)
    assert_allclose(kernel_sums(gaussian, x, x, abs(x)), np.exp(-exact / 2) @ abs(x))


def test_k_means_finds_weighted_clusters_and_no_more_centres_than_rows():
    random, group = np.random.default_rng(0), np.arange(300) % 3
    x, weights = 50 * np.eye(3)[group] + random.normal(size=(300, 3)), random.random(300)
    means = np.array([np.average(x[group == k], 0, weights[group == k]) for k in range(3)])
    assert_allclose(nearest(means, k_means(x, 3, weights))[1], 0, atol=1e-20)
    assert len(k_means(np.eye(3)[group], 10)) == 3
