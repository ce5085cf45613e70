"""Drifting coefficients, against the joint normal law, statsmodels, a grid filter and planted truths."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.optimize import minimize_scalar
from scipy.special import expit

import regressa as rg
from regressa.cli import main
from regressa.models.dynamic_training import Drift


def planted(steps, family="gaussian", drift=(0.05, 0.03, 0), level=1.0, seed=0):
    random = np.random.default_rng(seed)
    truth = np.cumsum(random.normal(size=(steps, len(drift))) * drift, axis=0)
    truth += [level] + [0.3] * (len(drift) - 1) - truth.mean(axis=0)
    x = np.column_stack([np.ones(steps), random.normal(size=(steps, len(drift) - 1))])
    eta = (x * truth).sum(axis=1)
    y = {
        "gaussian": lambda: eta + 0.5 * random.normal(size=steps),
        "poisson": lambda: random.poisson(np.exp(eta)),
        "binomial": lambda: random.random(steps) < 1 / (1 + np.exp(-eta)),
        "gamma": lambda: random.gamma(4, np.exp(eta) / 4),
        "negative_binomial": lambda: random.poisson(random.gamma(3, np.exp(eta) / 3)),
    }[family]()
    return pd.DataFrame({f"x{j}": x[:, j] for j in range(1, len(drift))} | {"y": y}), truth


def paths(fit, kind="smoothed"):
    table = fit.paths(kind)
    return [np.asarray(table[name]).reshape(-1, fit.steps).T for name in ("estimate", "std_error")]


def joint(x, y, weights, steps, count, drift, sigma):
    """Every step's coefficients at once, from their precision matrix under a flat prior for the first."""
    size = x.shape[1]
    design = np.zeros((len(y), count, size))
    design[np.arange(len(y)), steps] = x
    design, changes = design.reshape(len(y), -1), np.diff(np.eye(count), axis=0)
    precision = design.T * weights @ design / sigma**2 + np.kron(changes.T @ changes, np.diag(np.power(drift, -2.0)))
    covariance = np.linalg.inv(precision)
    mean = covariance @ design.T @ (weights * y) / sigma**2
    return mean.reshape(count, size), np.sqrt(covariance.diagonal()).reshape(count, size)


def test_paths_and_likelihood_are_those_of_the_joint_normal_law():
    random = np.random.default_rng(0)
    steps = np.sort(np.r_[np.arange(20), random.integers(20, size=15)])
    data = pd.DataFrame({"t": steps, "x": random.normal(5, 2, 35), "w": random.uniform(0.5, 2, 35)})
    data["g"], data["y"] = np.where((steps > 9) & (steps % 2), "late", "early"), random.normal(size=35)
    data.loc[steps == 6, "y"] = np.nan
    drift = {"(Intercept)": 0.3, "x": 0.05, "g": 0.2}
    fit = rg.dynamic("y ~ x + g", data.sample(frac=1, random_state=1), time="t", weights="w", drift=drift, sigma=0.7)
    seen = data.dropna()
    x = np.column_stack([np.ones(len(seen)), seen.x, seen.g == "late"])
    y, w, t, sizes = seen.y.to_numpy(), seen.w.to_numpy(), seen.t.to_numpy(), np.array(list(drift.values()))
    assert_allclose(paths(fit), joint(x, y, w, t, 20, sizes, 0.7), rtol=1e-8)
    filtered = np.array(paths(fit, "filtered"))
    for step, size in (6, 2), (10, 2), (11, 3), (19, 3):
        so_far = joint(x[t <= step, :size], y[t <= step], w[t <= step], t[t <= step], step + 1, sizes[:size], 0.7)
        assert_allclose(filtered[:, step, :size], np.array(so_far)[:, -1], rtol=1e-8)
        assert np.isnan(filtered[:, step, size:]).all()
    covariance = np.diag(0.49 / w) + (np.minimum.outer(t, t) + 1) * (x * sizes**2 @ x.T)
    solved = np.linalg.solve(covariance, x)
    left = y - x @ np.linalg.solve(x.T @ solved, solved.T @ y)
    loglik = -(np.linalg.slogdet(2 * np.pi * covariance)[1] + left @ np.linalg.solve(covariance, left)) / 2
    assert fit.loglik == pytest.approx(loglik, rel=1e-10)
    mean, error = joint(x, y, w, t, 23, sizes, 0.7)
    ahead = fit.predict({"t": [22, 6], "x": 0, "g": "early"}, interval="prediction")
    assert_allclose(ahead["estimate"], mean[[22, 6], 0])
    assert_allclose(ahead["upper"] - ahead["estimate"], 1.959964 * np.hypot(error[[22, 6], 0], 0.7), rtol=1e-6)


def test_statsmodels_agrees():
    stored = json.loads((Path(__file__).parent / "answers" / "dynamic.json").read_text())
    answers = {name: np.array(values, float) for name, values in stored.items()}
    data = {name: answers[name] for name in "xy"}
    given = rg.dynamic("y ~ x", data, drift={"(Intercept)": 0.3, "x": 0.2}, sigma=0.5)
    for kind, first in ("smoothed", 0), ("filtered", 1):
        expected = np.array([answers[kind].T, answers[f"{kind}_error"].T])
        assert_allclose(np.array(paths(given, kind))[:, first:], expected[:, first:], rtol=1e-8)
    fit = rg.dynamic("y ~ x", data)
    assert_allclose([*fit.drift.values(), fit.sigma], answers["estimates"], rtol=1e-4)


def test_without_drift_it_is_lm():
    data = planted(60)[0].assign(g=list("aab" * 15 + "c" * 15), w=np.arange(60) % 3)
    data["far"] = 1e9 + data.x2
    formula = "y ~ x1 + I(2 * x1) + g + far + offset(x2)"
    fit, plain = rg.dynamic(formula, data, drift=0, weights="w"), rg.lm(formula, data, weights="w")
    for name in "coef", "se", "sigma", "loglik", "aic", "bic", "deviance", "df_residual":
        assert_allclose(np.asarray(getattr(fit, name)), np.asarray(getattr(plain, name)), rtol=1e-8)
    assert_allclose(fit.vcov(), plain.vcov(), rtol=1e-7)
    assert_allclose(*(each.predict(data[1:3], interval="prediction") for each in (fit, plain)), rtol=1e-8)


@pytest.mark.parametrize(
    ("formula", "family"),
    [("y ~ x1 + offset(x2)", "poisson"), ("cbind(y, 2) ~ x1", "binomial"), ("I(y + 1) ~ x1", "gamma")],
)
def test_without_drift_it_is_glm(formula, family):
    data = planted(80, "poisson")[0]
    fit = rg.dynamic(formula, data, family=family, drift=0)
    plain = rg.glm(formula, data, family=family, link=fit.link)
    for name in "coef", "se", "loglik", "aic", "deviance":
        assert_allclose(
            np.asarray(getattr(fit, name)), np.asarray(getattr(plain, name)), rtol=1e-3 if name == "se" else 1e-6
        )


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_units_location_and_the_rows_order_change_nothing(family):
    data = planted(300, family)[0].assign(t=pd.date_range("2020-01-01", periods=300))
    fit, unit = rg.dynamic("y ~ .", data, time="t", family=family), 1e-90 if family == "gaussian" else 1
    moved = data.assign(x1=data.x1 * 1e80, x2=data.x2 + 1e6, y=data.y * unit).sample(frac=1, random_state=0)
    other = rg.dynamic("y ~ .", moved, time="t", family=family)
    assert_allclose(other.predict() / unit, fit.predict()[moved.index], rtol=1e-6)
    assert other.drift["x1"] * 1e80 / unit == pytest.approx(fit.drift["x1"], rel=1e-6)


@pytest.mark.parametrize(
    ("family", "level"),
    [("gaussian", 1), ("poisson", 0), ("poisson", 12), ("binomial", 0), ("gamma", 1), ("negative_binomial", 2)],
)
def test_planted_drift_is_recovered_and_the_bands_cover(family, level):
    data, truth = planted(8000, family, level=level)
    fit = rg.dynamic("y ~ .", data, family=family, particles=None if family == "gaussian" else 500)
    assert fit.converged
    assert_allclose(np.asarray(fit.drift)[:2], [0.05, 0.03], rtol=0.25)
    assert fit.drift["x2"] < fit.drift["x1"] / 5
    assert fit.sigma == pytest.approx(1 if fit.family.fixed_dispersion else 0.5, rel=0.05)
    assert fit.theta is None or fit.theta == pytest.approx(3, rel=0.15)
    for kind in "smoothed", "filtered":
        estimate, error = paths(fit, kind)
        assert 0.9 < (abs(estimate - truth) < 1.96 * error)[:, :2].mean() < 0.985
        assert abs(estimate - truth)[-1, 2] < 3 * error[-1, 2]
    assert family == "gaussian" or fit.effective_particles.mean() > 300


def test_particles_approach_the_kalman_filter():
    data = planted(200, drift=(0.2, 0.1, 0))[0]
    exact = rg.dynamic("y ~ .", data)
    mean, error = np.array(paths(exact, "filtered"))[:, 10:]
    gaps = []
    for count in 100, 2000, 50_000:
        found = np.array(paths(rg.dynamic("y ~ .", data, particles=count), "filtered"))[:, 10:]
        gaps.append(np.sqrt(np.mean(((found - [mean, error]) / error) ** 2)))
    assert gaps[0] > gaps[1] > gaps[2]
    assert gaps[2] < 0.015


def test_particles_agree_with_a_filter_on_a_grid():
    y = planted(120, "poisson", (0.4,), level=-0.5, seed=3)[0].y.to_numpy()
    fit = rg.dynamic("y ~ 1", {"y": y}, family="poisson", drift=0.4, particles=50_000)
    grid = np.linspace(-12, 6, 600)
    step, chances, moments = np.exp(-0.5 * (np.subtract.outer(grid, grid) / 0.4) ** 2), np.ones(600), []
    for count in y:
        chances = step @ chances * np.exp(count * grid - np.exp(grid))
        chances /= chances.sum()
        moments.append((chances @ grid, np.sqrt(chances @ grid**2 - (chances @ grid) ** 2)))
    assert_allclose(np.hstack(paths(fit, "filtered"))[30:], moments[30:], atol=0.025)


def on_a_grid(y, family, drift):
    """The smoothed means and errors of a local level, its likelihood under a flat prior, and that at the best start."""
    grid = np.linspace(-14, 10, 241)
    step = np.exp(-0.5 * (np.subtract.outer(grid, grid) / drift) ** 2)
    step /= step[120].sum()
    rows = stats.poisson.pmf(y[:, None], np.exp(grid)) if family == "poisson" else abs(1 - y[:, None] - expit(grid))
    forward, backward = [rows[0]], [np.ones(241)]
    for early, late in zip(rows[1:], rows[:0:-1], strict=True):
        forward.append(step @ forward[-1] * early)
        backward.append(step @ (backward[-1] * late))
    chances = np.array(forward) * backward[::-1] / forward[-1].sum()
    mean = chances @ grid
    return mean, np.sqrt(chances @ grid**2 - mean**2), np.log([forward[-1].sum(), max(step @ (backward[-1] * rows[0]))])


@pytest.mark.parametrize(("family", "level"), [("binomial", -1), ("poisson", -1.5)])
def test_small_counts_and_shares_have_the_paths_and_drift_of_a_grid(family, level):
    y = planted(300, family, (0.4,), level=level, seed=3)[0].y.to_numpy(float)
    fit = rg.dynamic("y ~ 1", {"y": y}, family=family, particles=10)
    (drift,), found = fit.drift.values(), np.hstack(paths(fit)).T
    best = minimize_scalar(lambda size: -on_a_grid(y, family, size)[2][0], bounds=(0.1, 1), options={"xatol": 1e-3})
    assert drift == pytest.approx(best.x, rel=0.04)
    mean, error, (_, loglik) = on_a_grid(y, family, drift)
    assert abs((found - [mean, error]) / error).max() < 0.12
    assert fit.loglik == pytest.approx(loglik, abs=0.2)


@pytest.mark.parametrize("family", ["poisson", "binomial", "negative_binomial"])
def test_a_long_run_of_zeros_converges(family):
    assert rg.dynamic("y ~ 1", {"y": [0] * 99 + [1]}, family=family, particles=10).converged


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_forecast_intervals_cover(family):
    hits = []
    for seed in range(60):
        y = planted(110, family, (0.15,), level=3, seed=seed)[0].y.to_numpy()
        ahead = rg.dynamic("y ~ 1", {"y": y[:100]}, family=family, particles=10).forecast(10)
        hits.append((ahead["lower"].to_numpy() <= y[100:]) & (y[100:] <= ahead["upper"].to_numpy()))
    assert 0.9 < np.mean(hits) < 0.99


@pytest.mark.parametrize("time", [None, "t"])
@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
def test_added_rows_give_the_fit_to_all_with_the_drift_as_learnt(tmp_path, family, time):
    data = planted(240, family, (0.2, 0.1, 0))[0].assign(t=np.arange(240) // 2, g=list("ab" * 110 + "ac" * 10))
    data["y"] = data.y.map({False: "no", True: "yes"}) if family == "binomial" else data.y
    data.loc[[50, 201], "y"] = None
    first = rg.dynamic("y ~ x1 + g", data[:201], family=family, time=time, drift={"g": 0})
    first.save(tmp_path / "model")
    grown = rg.load(tmp_path / "model").add_rows(data[201:202]).add_rows(data[202:])
    given = Drift([*first.drift, "gc"], np.append(first.drift, 0), np.append(first.drift.centre, 0))
    sigma = first.sigma if family == "gaussian" else None
    whole = rg.dynamic("y ~ x1 + g", data, family=family, time=time, drift=given, sigma=sigma)
    for kind in "smoothed", "filtered":
        assert_allclose(paths(grown, kind), paths(whole, kind), rtol=1e-5, atol=1e-7)
    assert_allclose(grown.predict(data), whole.predict(), rtol=1e-6)
    assert (grown.nobs, first.steps) == (238, 101 if time else 201)


def test_a_step_without_a_response_has_a_fitted_value():
    data = planted(50)[0].assign(z=0.1)
    data.loc[7, "y"], data.loc[9, "x1"] = np.nan, np.nan
    fit = rg.dynamic("y ~ x1", data, offset=data.z.to_numpy(), weights=np.arange(50.0) + 1)
    assert (fit.nobs, fit.steps) == (48, 50)
    for fitted in fit.predict(), fit.augment()["fitted"], fit.predict(interval="prediction")["upper"]:
        assert np.flatnonzero(np.isnan(fitted)).tolist() == [9]
    assert_array_equal(fit.predict(data.assign(y=0), offset=0.1), fit.predict())


def test_degenerate_series_have_answers():
    line = rg.dynamic("y ~ x", {"x": np.arange(20), "y": 3 + 2 * np.arange(20)})
    assert_allclose([*line.coef.values(), *line.drift.values()], [3, 2, 0, 0], atol=1e-9)
    assert_allclose(rg.dynamic("y ~ 1", {"y": [4.0] * 9}).forecast(1)["upper"], 4)
    assert rg.dynamic("y ~ x1", planted(30)[0], time=np.zeros(30)).drift == {"(Intercept)": 0, "x1": 0}
    data = planted(100, "poisson")[0].assign(g=list("ab" * 50))
    empty = rg.dynamic("y ~ g", data.assign(y=data.y * (data.g == "a")), family="poisson")
    assert empty.predict()[1::2].max() < 1e-6
    assert "hardly determined" in str(empty)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drift": -1}, "zero or more"),
        ({"drift": {"x3": 1}}, "no term or coefficient"),
        ({"particles": 1}, "particles must be"),
        ({"family": "poisson"}, "zero or more"),
        ({"family": "poisson", "sigma": 1}, "no dispersion"),
        ({"time": "ifelse(x1 > 0, 1, NA)"}, "time is missing in row"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(rg.RegressaError, match=message):
        rg.dynamic("y ~ x1", planted(30, level=0)[0], **options)


def test_too_large_a_series_is_refused():
    with rg.options(memory="64MB"), pytest.raises(rg.RegressaError, match="paths of 100 coefficients"):
        rg.dynamic("y ~ factor(g)", {"y": np.arange(5000), "g": np.arange(5000) % 100})


def test_plots_report_and_explanations(tmp_path):
    data = planted(150, "poisson")[0].assign(t=pd.date_range("2020-01-01", periods=150))
    fit = rg.dynamic("y ~ .", data, family="poisson", time="t")
    (line, *_) = fit.plot("paths", "x1").axes[0].lines
    assert_allclose(line.get_ydata(), paths(fit)[0][:, 1])
    pyplot.close("all")
    fit.report(tmp_path / "report.html")
    assert "Paths" in (tmp_path / "report.html").read_text()
    curve = rg.partial_dependence(fit, "x1", values=[1.0]).table
    assert curve["estimate"][0] == pytest.approx(fit.predict(data.assign(x1=1.0)).mean())
    assert sorted(rg.permutation_importance(fit, data).table["predictor"]) == ["x1", "x2"]


def test_the_command_line_fits_and_forecasts(tmp_path, capsys):
    data = pl.from_pandas(planted(60)[0]).with_row_index("t")
    old, new, model = (str(tmp_path / name) for name in ("old.csv", "new.csv", "model"))
    data[:50].write_csv(old)
    data[50:].write_csv(new)
    assert not main(["fit", old, "y ~ .", "--model", "dynamic", "--time", "t", "--drift", "x2=0", "--save", model])
    capsys.readouterr()
    assert not main(["predict", model, new, "--interval", "prediction"])
    expected = rg.dynamic("y ~ .", data[:50], time="t", drift={"x2": 0}).predict(data[50:], interval="prediction")
    assert_allclose(pl.read_csv(capsys.readouterr().out.encode())["upper"], expected["upper"])
    assert not main(["fit", old, "y ~ x1", "--model", "dynamic", "--drift", "0.1", "--json"])
    assert json.loads(capsys.readouterr().out)["coefficients"][1]["drift"] == pytest.approx(0.1)
    assert not main(["compare", old, "y ~ x1", "--models", "lm,dynamic"])
    assert "5 folds in time" in capsys.readouterr().out


@pytest.mark.parametrize("time", [None, "t"])
@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial", "gamma"])
def test_rows_added_one_by_one_need_no_pass_over_the_series(tmp_path, monkeypatch, family, time):
    data = planted(2040, family, (0.1, 0.05, 0))[0].assign(t=np.arange(2040) // 3, w=1 + np.arange(2040) % 2, z=0.1)
    data["y"] = data.y.astype(float).mask(data.index.isin([2000, 2011]))
    options = {"family": family, "time": time, "weights": "w", "offset": "z", "particles": 10}
    first = rg.dynamic("y ~ x1 + x2", data[:2000], **options)
    first.save(tmp_path / "model")
    fit = rg.load(tmp_path / "model")
    with monkeypatch.context() as patch:
        patch.delattr("regressa.models.dynamic_fit.learn")
        patch.delattr("regressa.models.dynamic_core.learn")
        for row in range(2000, 2030):
            fit.add_rows(data[2035:])  # a branch, which must leave no trace
            fit = fit.add_rows(data[row : row + 1])
        coef, se, ahead = np.array(fit.coef), np.array(fit.se), fit.predict(data[2030:], interval="confidence")
    sigma = None if first.family.fixed_dispersion else first.sigma
    whole = rg.dynamic("y ~ x1 + x2", data[:2030], drift=first.drift, sigma=sigma, **options)
    close = 1e-9 if family == "gaussian" else 0.02
    assert_allclose(coef / se, np.array(whole.coef) / se, rtol=0, atol=close)
    assert_allclose(se, whole.se, rtol=close)
    expected = whole.predict(data[2030:], interval="confidence")  # its ends take sigma as known
    assert_allclose(ahead.iloc[:, :2], expected.iloc[:, :2], rtol=close)
    fit.save(tmp_path / "model")
    for each in fit, rg.load(tmp_path / "model"):
        assert_allclose(each.predict(data[:2030])[:2000], whole.predict()[:2000], rtol=1e-6)
        assert_allclose(paths(each), paths(whole), rtol=1e-5, atol=1e-7)
        assert_allclose(each.deviance, whole.deviance)
        assert_array_equal(each.coef, coef)
    if time:
        late = rg.dynamic("y ~ x1 + x2", pd.concat([data[:2030], data[5:6]]), drift=first.drift, sigma=sigma, **options)
        assert_allclose(paths(fit.add_rows(data[5:6])), paths(late), rtol=1e-5, atol=1e-7)


def test_an_unknown_response_level_is_refused_with_a_remedy_that_exists():
    fit = rg.dynamic("y ~ 1", {"y": ["no", "yes", "yes"] * 9}, family="binomial", drift=0.1, particles=10)
    with pytest.raises(rg.RegressaError, match=r"'maybe'.*remove that row"):
        fit.add_rows({"y": ["maybe"]})


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame, lambda rows: pl.DataFrame(rows).to_arrow()])
@pytest.mark.parametrize("kind", ["int64", "datetime64[ns]"])
def test_times_that_rounding_would_merge_are_refused(frame, kind):
    def rows(ticks):
        return frame({"t": (1_700_000_000 * 10**9 + np.array(ticks)).astype(kind), "y": np.sin(ticks)})

    with pytest.raises(rg.RegressaError, match="Subtract the first time"):
        rg.dynamic("y ~ 1", rows(range(20)), time="t")
    fit = rg.dynamic("y ~ 1", rows(np.arange(20) // 2 * 10**6), time="t")
    assert fit.steps == 10
    with pytest.raises(rg.RegressaError, match="Subtract the first time"):
        fit.add_rows(rows([9 * 10**6 + 1]))


@pytest.mark.parametrize("steps", [5, 200])
def test_a_series_without_events_has_the_score_interval(steps):
    square = stats.norm.ppf(0.975) ** 2
    counts = rg.dynamic("y ~ 1", {"y": np.zeros(steps)}, family="poisson")
    assert counts.forecast(1, interval="confidence")["upper"][0] == pytest.approx(square / steps, rel=1e-4)
    assert counts.forecast(1)["upper"][0] == stats.nbinom.ppf(0.975, 0.5, steps / (steps + 1))
    shares = rg.dynamic("y ~ 1", {"y": np.ones(steps)}, family="binomial").forecast(1, interval="confidence")
    assert shares.row(0)[-2:] == pytest.approx(stats.binomtest(steps, steps).proportion_ci(method="wilson"), rel=1e-4)
