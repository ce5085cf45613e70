"""Quantile regression against a linear-programming solver, closed forms and simulation."""

import json
import pickle
from functools import partial

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linprog

import regressa as rg
from regressa.cli import main
from regressa.design import tiles
from regressa.solvers import quantile as solver


def sample(rows, seed=0, levels=4):
    random = np.random.default_rng(seed)
    x, z, g = random.uniform(0, 2, rows), random.normal(size=rows), random.permutation(np.arange(rows) % levels)
    y = 1 + 2 * x - z + g % 3 + (1 + x) * random.standard_t(3, rows)
    return {"x": x, "z": z, "g": g, "y": y, "w": random.integers(1, 4, rows)}


def matrix(data):
    return np.column_stack([data["x"], data["z"], data["g"][:, None] == np.unique(data["g"])])


def least_loss(x, y, q, weights):
    """The value of the dual program."""
    bounds = np.column_stack([(q - 1) * weights, q * weights])
    return -linprog(-y, A_eq=sparse.csr_array(x.T), b_eq=np.zeros(x.shape[1]), bounds=bounds).fun


def assert_optimal_vertex(data, q, weighted):
    fit = rg.quantile("y ~ x + z + factor(g)", data, q=q, weights="w" if weighted else None)
    x, weights = matrix(data), data["w"] if weighted else np.ones(len(data["y"]))
    assert_allclose(fit.deviance, least_loss(x, data["y"], q, weights), rtol=1e-10, atol=1e-11)
    assert np.linalg.matrix_rank(x[abs(fit.residuals()) < 1e-12]) == fit.rank
    assert_allclose(fit.null_deviance, least_loss(np.ones((len(x), 1)), data["y"], q, weights), rtol=1e-10)
    return fit


def tied(data):
    return {name: np.round(values) for name, values in data.items()}


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("change", [dict, tied])
def test_the_fit_is_an_optimal_vertex(seed, change):
    assert_optimal_vertex(change(sample([8, 24, 200][seed % 3], seed)), [0.5, 0.25, 0.9, 0.01][seed % 4], seed > 5)


@pytest.mark.parametrize("change", [dict, tied])
@pytest.mark.parametrize(("levels", "q"), [(5, 0.5), (150, 0.5), (150, 0.8)])
def test_factors_as_codes_give_the_same_optimum_and_errors(monkeypatch, change, levels, q):
    data = change(sample(1200, 1, levels))
    dense = rg.quantile("y ~ x + z + factor(g)", data, q=0.437, weights="w")
    monkeypatch.setattr(tiles, "_SMALL_CELLS", 0)
    assert_optimal_vertex(data, q, False)
    coded = assert_optimal_vertex(data, 0.437, True)
    if change is dict:
        assert_allclose(coded.se, dense.se, rtol=1e-6)


@pytest.mark.parametrize("change", [dict, tied])
@pytest.mark.parametrize(("formula", "q"), [("y ~ x + z", 0.5), ("y ~ x + z + factor(g)", 0.1), ("y ~ 0 + x", 0.97)])
def test_the_band_reaches_the_optimum_of_all_the_rows(monkeypatch, change, formula, q):
    data = change(sample(50_000, 2, 8))
    data["g"][:3] = 99
    monkeypatch.setattr(tiles, "_SMALL_CELLS", 0)
    banded = rg.quantile(formula, data, q=q, weights="w")
    with rg.options(threads=1):
        assert_array_equal(rg.quantile(formula, data, q=q, weights="w").coef, banded.coef)
    monkeypatch.setattr(solver, "_FEW_ROWS", np.inf)
    assert banded.iterations > 1
    assert_allclose(banded.deviance, rg.quantile(formula, data, q=q, weights="w").deviance, rtol=1e-13)


def test_a_file_beyond_memory_gives_the_same_fit(tmp_path):
    frame = pl.DataFrame(sample(300_000))
    frame.write_parquet(tmp_path / "rows.parquet")
    with rg.options(memory="16MB"):
        streamed = rg.quantile("y ~ x + z", tmp_path / "rows.parquet")
    assert_allclose(streamed.coef, rg.quantile("y ~ x + z", frame).coef, rtol=1e-10)
    with rg.options(memory="1MB"), pytest.raises(rg.DataError, match="rows nearest"):
        rg.quantile("y ~ x + z", frame)


def test_a_constant_is_the_lowest_sample_quantile():
    y = np.random.default_rng(0).normal(size=20)
    for q in (0.5, 0.25, 0.33):
        fit = rg.quantile("y ~ 1", {"y": y}, q=q)
        assert_allclose(fit.coef["(Intercept)"], np.quantile(y, q, method="inverted_cdf"), rtol=1e-14)
        assert ("not unique" in str(fit)) == (q != 0.33)


def test_units_and_the_size_of_outliers_change_nothing():
    data = sample(101)
    fit = rg.quantile("y ~ x + z", data, q=0.3)
    moved = rg.quantile("I(y * 1e-9) ~ I(x * 1e7) + I(z + 1e5)", data, q=0.3)
    assert_allclose(moved.predict() * 1e9, fit.predict(), atol=1e-8)
    assert_allclose(np.asarray(moved.se)[1:] * [1e16, 1e9], np.asarray(fit.se)[1:], rtol=1e-5)
    wild = data | {"y": np.where(fit.residuals() > 3, 1e30, data["y"])}
    assert_allclose(rg.quantile("y ~ x + z", wild, q=0.3).coef, fit.coef, rtol=1e-12)
    steep = rg.quantile("I(y + 1e9 * x) ~ x + z", data, q=0.3)
    assert_allclose(steep.coef["z"], fit.coef["z"], rtol=1e-5)


def test_an_ill_conditioned_basis_gives_the_fit_of_a_good_one():
    data = sample(300)
    raw, good = (rg.quantile(f"y ~ poly(x + 3, 7{more})", data) for more in (", raw = TRUE", ""))
    assert_allclose(raw.deviance, good.deviance, rtol=1e-7)
    assert_allclose(*(fit.predict(interval="confidence")["std_error"] for fit in (raw, good)), rtol=1e-3)


def test_frequencies_offsets_and_aliases():
    data = sample(90)
    fit = rg.quantile("y ~ x + I(2 * x)", data, q=0.41, freq_weights="w", offset="z")
    plain = rg.quantile("I(y - z) ~ x", {name: values.repeat(data["w"]) for name, values in data.items()}, q=0.41)
    assert_allclose(fit.coef, [*plain.coef.values(), np.nan], rtol=1e-10)
    assert_allclose(fit.se, [*plain.se.values(), np.nan], rtol=1e-8)
    assert_allclose([fit.aic, fit.null_deviance], [plain.aic, plain.null_deviance])


@pytest.mark.parametrize("response", ["I(0 * x)", "I(0 * x + 3)", "I(1 + 2 * x)"])
def test_an_exact_fit(response):
    fit = rg.quantile(f"{response} ~ x", sample(30), q=0.7)
    assert fit.deviance == 0
    assert "every row" in str(fit)


@pytest.mark.parametrize("q", [0.5, 0.85])
def test_intervals_cover_where_the_spread_varies(q):
    from scipy.stats import t

    truth, covered = np.array([1, 2, -1]) + t.ppf(q, 3) * np.array([1, 1, 0]), []
    for seed in range(150):
        table = rg.quantile("y ~ x + z", sample(300, seed, 1), q=q).confint()
        covered.append((table["conf_low"].to_numpy() < truth) & (truth < table["conf_high"].to_numpy()))
    assert 0.92 < np.mean(covered) < 0.98


def test_errors_are_right_where_rows_of_high_leverage_vary_most():
    slopes = []
    for seed in range(100):
        random = np.random.default_rng(seed)
        x = np.exp(0.6 * random.normal(size=200))
        fit = rg.quantile("y ~ x", {"x": x, "y": x * random.normal(size=200)})
        slopes.append((fit.coef["x"], fit.se["x"]))
    estimates, errors = np.transpose(slopes)
    assert_allclose(errors.mean(), estimates.std(), rtol=0.15)


def test_copies_of_rows_in_clusters_add_no_precision():
    data = sample(400) | {"row": np.arange(400)}
    copies = rg.quantile("y ~ x", {name: values.repeat(5) for name, values in data.items()})
    own = rg.quantile("y ~ x", data)
    assert_allclose(copies.tidy(cluster="row")["std_error"], np.asarray(own.se), rtol=0.25)
    assert_allclose(own.bootstrap(60).tidy()["std_error"], np.asarray(own.se), rtol=0.35)
    assert_allclose(np.sqrt(own.vcov().diagonal()), own.se)


def test_several_quantiles(tmp_path):
    frame = pl.DataFrame(sample(200)).to_pandas()
    fits = rg.quantile("y ~ x + z", frame, q=[0.9, 0.1, 0.5])
    assert_array_equal(fits[0.1].coef, rg.quantile("y ~ x + z", frame, q=0.1).coef)
    assert list(fits.tidy()["q"]) == [0.9] * 3 + [0.1] * 3 + [0.5] * 3
    assert (len(fits.glance()), len(fits.confint("x")), fits.augment().shape) == (3, 3, (200, 8))
    high, low, middle = fits.predict({"x": [-50.0], "z": [0.0]}, ordered=True)[0]
    assert low < middle < high
    assert_allclose(fits.score()["pinball_0.9"], rg.metrics.pinball(frame["y"], fits.predict()[:, 0], q=0.9))
    fits.save(tmp_path / "model")
    for copy in (rg.load(tmp_path / "model"), pickle.loads(pickle.dumps(fits))):
        assert str(copy) == str(fits)
        assert_array_equal(copy.predict(frame), fits.predict())
    assert "0.9" in rg.table(fits).text()


def test_validation_judges_by_the_pinball_loss():
    data = sample(120)
    found = rg.cross_validate(partial(rg.quantile, q=0.8), "y ~ x", data)
    assert found.metric == "pinball"
    assert_allclose(found.scores["pinball"], rg.metrics.pinball(data["y"], found.predictions, q=0.8))
    assert rg.compare([rg.quantile, rg.student, rg.lm], "y ~ x", data, metric="mae").metric == "mae"
    with pytest.raises(rg.OptionError, match="one q at a time"):
        rg.cross_validate(partial(rg.quantile, q=[0.2, 0.8]), "y ~ x", data)


@pytest.mark.parametrize("q", ["0.3", "0.3,0.6"])
def test_the_command_line(q, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame(sample(60)).write_csv("rows.csv")
    assert main(["fit", "rows.csv", "y ~ x", "--q", q, "--json", "--save", "model", "--report", "page.html"]) == 0
    estimate = json.loads(capsys.readouterr().out)["coefficients"][1]["estimate"]
    assert_allclose(estimate, rg.quantile("y ~ x", "rows.csv", q=0.3).coef["x"])
    assert main(["predict", "model", "rows.csv"]) == main(["score", "model", "rows.csv"]) == 0
    assert ("estimate_0.6" in capsys.readouterr().out) == ("," in q)
    assert main(["fit", "rows.csv", "y ~ x", "--q", q, "--checks"]) == 2


@pytest.mark.parametrize("q", [0, 1, 50, np.nan, "0.5", None, [], [0.5, 0.5], [[0.5]]])
def test_a_bad_quantile_is_refused(q):
    with pytest.raises(rg.OptionError, match=r"^q "):
        rg.quantile("y ~ x", sample(20), q=q)


@pytest.mark.parametrize("model", [rg.quantile, rg.student])
def test_what_these_models_cannot_do_is_refused(model):
    data = sample(40)
    for formula, words in (("y ~ x | g", "absorbs no"), ("factor(g) ~ x", "one number")):
        with pytest.raises(rg.RegressaError, match=words):
            model(formula, data)
    with pytest.raises(rg.OptionError, match="HC3"):
        model("y ~ x", data).tidy(vcov="HC3")


def test_no_plot_takes_a_quantile_for_a_mean_and_the_command_line_orders_them(tmp_path, capsys):
    x = np.linspace(0, 1, 100)
    data = {"x": x, "y": np.random.default_rng(0).normal(0, 1.1 - x)}
    fits = rg.quantile("y ~ x", data, q=[0.1, 0.9])
    for kind in ("qq", "scale_location", "calibration", "actual_expected"):
        with pytest.raises(rg.OptionError, match="quantile"):
            fits[0.9].plot(kind)
    fits.save(tmp_path / "model")
    (tmp_path / "new.csv").write_text("x\n5\n")
    assert main(["predict", str(tmp_path / "model"), str(tmp_path / "new.csv"), "--ordered"]) == 0
    crossed = fits.predict({"x": [5]})[0]
    assert crossed[0] > crossed[1]
    assert_allclose([float(each) for each in capsys.readouterr().out.split()[1].split(",")[1:]], crossed[::-1])
