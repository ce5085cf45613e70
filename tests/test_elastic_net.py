"""Penalised fits against their optimality conditions, closed forms, scikit-learn and plain refitting."""

import json

import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import enet_path

import regressa as rg
from regressa.cli import main
from regressa.solvers import tuning


def simulate(rows, columns, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, columns)) + 0.7 * random.normal(size=(rows, 1))
    eta = 0.6 * x[:, 0] - 0.5 * x[:, 1] + 0.2 * x[:, 2]
    x = x * random.uniform(0.1, 30, columns) + random.normal(size=columns) * 10
    data = {f"x{j}": x[:, j].copy() for j in range(columns)}
    terms = " + ".join(data)
    data |= {"y": eta + random.normal(size=rows), "won": 1.0 * (random.logistic(size=rows) < 2 * eta)}
    data |= {"size": random.gamma(5, np.exp(eta / 2) / 5), "count": random.poisson(random.gamma(2, np.exp(eta)))}
    return data | {"w": random.integers(1, 4, rows), "o": random.uniform(0, 0.3, rows)}, x, terms


def unmet(fit, x, y, weights=None, offset=0.0):
    """The largest breach of the optimality conditions, from the family's variance and link alone."""
    shares = np.ones(len(y)) / len(y) if weights is None else weights / weights.sum()
    coef, first = np.asarray(fit.coef), int("(Intercept)" in fit.coef)
    eta = x @ coef[first:] + coef[:first].sum() + offset
    mu = fit.link.inverse(eta)
    residual = shares * (y - mu) * fit.link.slope(eta, mu) / fit.family.variance(mu)
    spread = np.sqrt(shares @ (x - shares @ x) ** 2)
    unit = 1.0
    if (fit.family.name, fit.link.name) == ("gaussian", "identity"):
        unit = np.sqrt(shares @ (y - offset - first * shares @ (y - offset)) ** 2)
    b, l1 = coef[first:] * spread, fit.penalty * fit.l1_ratio
    slope = residual @ x / spread - fit.penalty * (1 - fit.l1_ratio) / unit * b
    return max(np.where(b == 0, abs(slope) - l1, abs(slope - l1 * np.sign(b))).max(), first * abs(residual.sum()))


FAMILIES = [
    ("y", "gaussian", None),
    ("size", "gaussian", "log"),
    ("won", "binomial", None),
    ("won", "quasibinomial", "probit"),
    ("count", "poisson", None),
    ("count", "negative_binomial", None),
    ("count", "tweedie(1.5)", None),
    ("size", "gamma", None),
    ("size", "gamma", "log"),
    ("size", "inverse_gaussian", "log"),
]


@pytest.mark.parametrize(("response", "family", "link"), FAMILIES)
@pytest.mark.parametrize("l1_ratio", [0, 0.4, 1])
def test_every_family_reaches_the_optimum(response, family, link, l1_ratio):
    data, x, terms = simulate(150, 6)
    options = {"family": family, "link": link, "l1_ratio": l1_ratio, "weights": "w", "offset": "o"}
    fit = rg.elastic_net(f"{response} ~ {terms}", data, penalty=0.04, n_penalties=8, **options)
    assert unmet(fit, x, data[response], data["w"], data["o"]) < 1e-6
    assert fit.deviance == pytest.approx(fit.score()["deviance"], rel=1e-9)


@pytest.mark.parametrize("shape", [(12, 30), (40, 150), (300, 80), (30_000, 70)], ids=str)
@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("won", "binomial")])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_every_shape_reaches_the_optimum(shape, response, family, l1_ratio):
    data, x, terms = simulate(*shape)
    options = {"family": family, "l1_ratio": l1_ratio, "weights": "w", "n_penalties": 10}
    fit = rg.elastic_net(f"{response} ~ {terms}", data, penalty=0.01, **options)
    assert unmet(fit, x, data[response], data["w"]) < 1e-6


def test_a_wide_fit_converges_with_a_link_that_is_not_canonical():
    data, x, terms = simulate(60, 400)
    fit = rg.elastic_net(f"count ~ {terms}", data, family="negative_binomial", folds=3, n_penalties=15)
    assert unmet(fit, x, data["count"]) < 1e-6
    assert 0.5 < fit.theta < 20  # it is 2


def test_a_ridge_on_many_rows_is_free_to_shrink_little():
    data = simulate(20_000, 3)[0]
    fit = rg.elastic_net("y ~ x0 + x1 + x2", data, l1_ratio=0, folds=3, n_penalties=20)
    assert_allclose(fit.predict(), rg.lm("y ~ x0 + x1 + x2", data).predict(), atol=0.02)


@pytest.mark.parametrize("shape", [(50, 5), (30, 90)], ids=str)
def test_without_an_intercept(shape):
    data, x, terms = simulate(*shape)
    assert unmet(rg.elastic_net(f"y ~ 0 + {terms}", data, penalty=0.05, l1_ratio=0.7), x, data["y"]) < 1e-7


@pytest.mark.parametrize("shape", [(100, 10), (50, 120)], ids=str)
def test_the_whole_path_has_scikit_learns_objective(shape):
    data, x, terms = simulate(*shape)
    fit = rg.elastic_net(f"y ~ {terms}", data, folds=2, n_penalties=30)
    z, y, penalties = (x - x.mean(0)) / x.std(0), data["y"] - data["y"].mean(), fit.path()["penalty"].to_numpy()
    assert penalties[0] == pytest.approx(abs(y @ z).max() / len(y))
    assert fit.path()["nonzero"][0] == 0 < fit.path()["nonzero"][1]
    theirs = enet_path(z, y, l1_ratio=1, alphas=penalties, tol=1e-10, max_iter=10**6)[1].T
    ours = fit.coef_path()[:, 1:] * x.std(0)
    costs = [((y - b @ z.T) ** 2).mean(axis=1) / 2 + penalties * abs(b).sum(axis=1) for b in (ours, theirs)]
    assert_allclose(*costs, rtol=1e-6)
    assert_allclose(fit.path()["deviance"], ((y - ours @ z.T) ** 2).sum(axis=1), rtol=1e-7)


def test_ridge_has_its_closed_form():
    data, x, terms = simulate(60, 4)
    z, y = (x - x.mean(0)) / x.std(0), data["y"]
    expected = np.linalg.solve(z.T @ z / 60 + 0.3 / y.std() * np.eye(4), z.T @ y / 60) / x.std(0)
    assert_allclose(np.asarray(rg.elastic_net(f"y ~ {terms}", data, penalty=0.3, l1_ratio=0).coef)[1:], expected, 1e-9)


def test_frequencies_are_copies_and_idle_columns_change_nothing():
    data, _, terms = simulate(60, 4)
    copies = {name: values.repeat(data["w"]) for name, values in data.items()}
    plain = rg.elastic_net(f"won ~ {terms}", copies, family="binomial", penalty=0.02)
    formula = f"won ~ {terms} + I(2 * x0) + I(0 * x1 + 0.1)"
    fit = rg.elastic_net(formula, data, family="binomial", penalty=0.02, freq_weights="w")
    assert_allclose(fit.predict(data), plain.predict(data), rtol=1e-7)
    assert (fit.nobs, np.asarray(fit.coef)[-1]) == (plain.nobs, 0)


def test_a_slight_penalty_gives_the_negative_binomial_glm():
    data, _, terms = simulate(200, 3)
    plain = rg.glm(f"count ~ {terms}", data, family="negative_binomial")
    fit = rg.elastic_net(f"count ~ {terms}", data, family="negative_binomial", penalty=1e-9, n_penalties=3)
    assert_allclose([fit.theta, *fit.coef.values()], [plain.theta, *plain.coef.values()], rtol=1e-5)


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_cross_validation_equals_refitting_each_fold(response, family, monkeypatch):
    """Row 0 alone has the reference level, so its fold lacks that."""
    data, fold = simulate(60, 3)[0], np.arange(60) % 4
    frame = pl.DataFrame(data | {"g": ["a", *["b", "c", "c"] * 19, "b", "c"]})
    monkeypatch.setattr("regressa.models.elastic_net.deal", lambda *_: fold)
    formula, penalties = f"{response} ~ ns(x0, df = 3) + I(x1 > median(x1)) + x2 + g", [0.9, 0.2, 0.1, 0.01]
    options = {"family": family, "l1_ratio": 0.8, "weights": "w", "offset": "o"}
    fit = rg.elastic_net(formula, frame, penalties=penalties, **options)
    deviances, weights = np.zeros((4, 4)), np.bincount(fold, data["w"])
    for held, place in np.ndindex(4, 4):
        train, test = frame.filter(fold != held), frame.filter(fold == held)
        refit = rg.elastic_net(formula, train, penalty=penalties[place], **options)
        eta = refit.predict(test, scale="link", unseen="nan")
        average = refit.predict(pl.concat([test[:1]] * len(train)).with_columns(train["g"]), scale="link").mean()
        mu = refit.link.inverse(np.where(np.isnan(eta), average, eta))
        deviances[held, place] = test["w"].to_numpy() @ refit.family.deviance(test[response].to_numpy() * 1.0, mu)
    mean = deviances.sum(axis=0) / weights.sum()
    error = np.sqrt(weights @ (deviances / weights[:, None] - mean) ** 2 / weights.sum() / 3)
    assert_allclose(fit.path()["cv_deviance"], mean, rtol=1e-4)
    assert_allclose(fit.path()["cv_std_error"], error, rtol=1e-4)
    assert fit.penalty == penalties[mean.argmin()]
    cautious = rg.elastic_net(formula, frame, penalties=penalties, rule="1se", **options)
    assert cautious.penalty == max(np.array(penalties)[mean <= mean.min() + error[mean.argmin()]])
    assert "given the average: 1." in " ".join(str(fit).split())


@pytest.mark.parametrize(
    ("shape", "response", "family", "intercept"),
    [
        ((90, 4), "y", "gaussian", 1),
        ((90, 4), "y", "gaussian", 0),
        ((40_000, 60), "y", "gaussian", 1),
        ((40_000, 60), "won", "binomial", 1),
        ((45, 80), "y", "gaussian", 0),
        ((150, 3600), "won", "binomial", 1),
    ],
    ids=str,
)
def test_folds_that_share_sums_or_threads_equal_refitting(shape, response, family, intercept, monkeypatch):
    """One row is missing and one has no weight; `lone` is constant without the first fold."""
    data, place = simulate(*shape)[0], np.arange(shape[0])
    data["x1"][4], data["w"][8] = np.nan, 0
    frame = pl.DataFrame(data | {"g": np.array(["a", "b", "c"])[place // 3 % 3], "lone": 0.1 + (place == 0)})
    fold = np.where((place == 4) | (place == 8), -1, place % 3)
    monkeypatch.setattr("regressa.models.elastic_net.deal", lambda *_: fold)
    if family == "gaussian" or shape[1] > shape[0]:
        monkeypatch.setattr(tuning, "learn_design", None)  # no fold may be copied
    frame = frame.drop({"y", "won", "size", "count"} - {response})
    formula, penalties = f"{response} ~ {intercept} + . - w - o", [0.2, 0.1, 0.05]
    options = {"family": family, "l1_ratio": 0.9, "weights": "w", "offset": "o"}
    fit = rg.elastic_net(formula, frame, penalties=penalties, **options)
    expected = np.zeros(3)
    for held, place in np.ndindex(3, 3):
        train, test = frame.filter(fold != held), frame.filter(fold == held)
        mu = rg.elastic_net(formula, train, penalty=penalties[place], n_penalties=3, **options).predict(test)
        expected[place] += test["w"].to_numpy() @ fit.family.deviance(test[response].to_numpy(), mu)
    assert_allclose(fit.path()["cv_deviance"], expected / data["w"][fold >= 0].sum(), rtol=1e-3)
    with rg.options(threads=1):
        assert fit.path().equals(rg.elastic_net(formula, frame, penalties=penalties, **options).path())


@pytest.mark.parametrize(
    ("response", "family", "intercept", "unit"),
    [("y", "gaussian", 1, 1e-60), ("y", "gaussian", 0, 1e60), ("won", "binomial", 1, 1), ("count", "poisson", 1, 1)],
)
def test_a_large_wide_path_is_optimal_at_every_penalty(response, family, intercept, unit):
    """It is screened and descended in single precision, unless, without an intercept, a column is far from zero."""
    data, x, _ = simulate(120, 2200)
    y, columns = data[response] * unit, {f"x{j}": column for j, column in enumerate(x.T)}
    formula, frame = f"y ~ {intercept} + .", columns | {"y": y}
    fit = rg.elastic_net(formula, frame, family=family, penalty=0.02 * unit, n_penalties=60)
    assert unmet(fit, x, y) < 1e-7 * unit

    def objective(coef, penalty):
        mu = fit.link.inverse(x @ coef[intercept:] + coef[:intercept].sum())
        return fit.family.deviance(y * 1.0, mu).mean() / 2 + penalty * abs(coef[intercept:]) @ x.std(0)

    for penalty, coef in list(zip(fit.path()["penalty"], fit.coef_path(), strict=True))[3::6]:
        exact = rg.elastic_net(formula, frame, family=family, penalty=penalty, n_penalties=4)
        assert unmet(exact, x, y) < 1e-7 * unit
        assert objective(coef, penalty) == pytest.approx(objective(np.asarray(exact.coef), penalty), rel=5e-6, abs=0)


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("won", "binomial")])
def test_a_wide_fit_reaches_a_penalty_far_below_its_path(response, family):
    data, x, terms = simulate(100, 1500)
    fit = rg.elastic_net(f"{response} ~ {terms}", data, family=family, penalty=1e-6, n_penalties=1)
    assert unmet(fit, x, data[response]) < 1e-10
    assert np.count_nonzero(np.asarray(fit.coef)) <= 100


def test_large_numeric_folds_equal_those_that_are_copied():
    data, _, terms = simulate(40_000, 60)
    shared, copied = (rg.elastic_net(f"y ~ {terms} + {last}", data, folds=3) for last in ("o", "scale(o)"))
    assert_allclose(shared.path()["cv_deviance"], copied.path()["cv_deviance"], rtol=1e-8)


def test_folds_are_stratified_seeded_and_pass_over_missing_rows(monkeypatch):
    data, dealt = simulate(100, 3)[0], []
    data["won"], data["x0"][50] = 1.0 * (np.arange(100) < 10), np.nan
    monkeypatch.setattr("regressa.models.elastic_net.deal", lambda *a: dealt.append(tuning.deal(*a)) or dealt[-1])
    for seed in (0, 0, 1):
        rg.elastic_net("won ~ x0 + x1", data, family="binomial", folds=5, n_penalties=3, seed=seed)
    assert (np.bincount(dealt[0][:10]).tolist(), dealt[0][50]) == ([2] * 5, -1)
    assert_array_equal(dealt[0], dealt[1])
    assert (dealt[0] != dealt[2]).any()


@pytest.mark.parametrize("shape", [(2000, 8), (40, 100)], ids=str)
@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("won", "binomial")])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_dual_ascent_reaches_the_optimum(shape, response, family, l1_ratio):
    data, x, terms = simulate(*shape)
    options = {"family": family, "l1_ratio": l1_ratio, "weights": "w", "offset": "o", "n_penalties": 1}
    fit = rg.elastic_net(f"{response} ~ {terms}", data, penalty=0.02, solver="sdca", **options)
    assert unmet(fit, x, data[response], data["w"], data["o"]) < 1e-6
    assert fit.costs[0] == pytest.approx(fit.null_deviance / 2 / data["w"].sum())
    assert fit.costs[-1] == pytest.approx(fit.costs.min(), rel=1e-10)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x0", {"penalty": 0}, "one positive number"),
        ("y ~ x0", {"penalty": [1, 2]}, "penalties="),
        ("y ~ x0", {"penalties": [1, np.nan]}, "positive numbers"),
        ("y ~ x0", {"l1_ratio": 2}, "from 0"),
        ("y ~ x0", {"folds": 1}, "folds must"),
        ("y ~ x0", {"rule": "1se", "penalty": 1}, "Leave out one"),
        ("y ~ 1", {}, "no term"),
        ("y ~ x0 | w", {}, "absorbs no"),
        ("y ~ x0", {"family": "poisson"}, "zero or more"),
        ("I(0 * won) ~ x0", {"family": "binomial"}, "response varies"),
        ("count ~ x0", {"family": "poisson", "solver": "sdca"}, "linear and logistic"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(rg.RegressaError, match=message):
        rg.elastic_net(formula, simulate(30, 3)[0], **options)


def test_plots_and_the_report_show_the_fit(tmp_path):
    pyplot.switch_backend("agg")
    data, x, terms = simulate(80, 3)
    fit = rg.elastic_net(f"y ~ {terms}", data, folds=3, n_penalties=12, solver="sdca")
    path, curve = fit.plot().axes
    drawn = [line.get_ydata()[-1] for line in path.lines if line.get_gid() == "path"]
    assert_allclose(sorted(drawn), sorted(fit.coef_path()[-1, 1:] * x.std(0)))
    assert_array_equal(curve.lines[0].get_ydata(), fit.path()["cv_deviance"])
    assert_array_equal(fit.plot("cost").axes[0].lines[0].get_ydata(), fit.costs)
    with pytest.raises(rg.OptionError, match="without penalty="):
        rg.elastic_net(f"y ~ {terms}", data, penalty=9).plot("cv")
    fit.report(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count('alt="The prediction along') > 0
    assert (tmp_path / "report.html").read_text().count("<h2>Penalty") == 1
    pyplot.close("all")


def test_the_command_line_reaches_it(tmp_path, capsys):
    data, file = simulate(50, 3)[0], tmp_path / "rows.csv"
    pl.DataFrame(data).write_csv(file)
    flags = ["--model", "elastic_net", "--penalty", "0.1", "--l1-ratio", "0.5", "--solver", "sdca", "--json"]
    assert main(["fit", str(file), "y ~ x0 + x1", *flags]) == 0
    found = [row["estimate"] for row in json.loads(capsys.readouterr().out)["coefficients"]]
    assert_allclose(found, np.asarray(rg.elastic_net("y ~ x0 + x1", data, penalty=0.1, l1_ratio=0.5).coef), 1e-6)


@pytest.mark.parametrize(("rows", "columns"), [(60, 150), (120, 40)])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_skewed_response_converges_with_a_link_that_is_not_convex(rows, columns, l1_ratio):
    data, x, terms = simulate(rows, columns)
    random = np.random.default_rng(1)
    data["size"], weights = random.wald(data["size"] ** 2, 0.5), 10 ** random.uniform(-2, 2, rows)
    options = {"family": "inverse_gaussian", "link": "log", "weights": weights, "l1_ratio": l1_ratio}
    fit = rg.elastic_net(f"size ~ {terms}", data, penalty=0.02, n_penalties=20, **options)
    assert unmet(fit, x, data["size"], weights) < 1e-7


@pytest.mark.parametrize("seed", range(4))
def test_rare_columns_whose_rows_become_certain_do_not_end_the_search(seed):
    random = np.random.default_rng(seed)
    x, weights = 1.0 * (random.random((400, 60)) < 0.02), 10 ** random.uniform(-4, 4, 400)
    y = 1.0 * (random.random(400) < 0.5)
    data = {f"x{j}": column for j, column in enumerate(x.T)} | {"y": y}
    fit = rg.elastic_net("y ~ .", data, family="binomial", weights=weights, penalty=1e-6, n_penalties=1)
    coef = np.asarray(fit.coef)
    shares, b = weights / weights.sum(), coef[1:]
    slope = shares * (y - fit.predict()) @ x / np.sqrt(shares @ (x - shares @ x) ** 2) / 1e-6
    assert np.where(b == 0, abs(slope) - 1, abs(slope - np.sign(b))).max() < 1e-3


def test_a_far_row_does_not_hold_back_the_path():
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 12))
    y = random.binomial(1, 1 / (1 + np.exp(-x[:, :4] @ [1, -0.8, 0.6, 0.4])))
    x[0, 0], x[1, 5], x[5, 2] = 1e3, -1e4, 300
    data = {f"x{k}": x[:, k] for k in range(12)} | {"y": y}
    fit = rg.elastic_net("y ~ .", data, family="binomial", penalty=1e-5, n_penalties=100)

    def objective(coefficients, penalty):
        eta = coefficients[0] + x @ coefficients[1:]
        return np.mean(np.logaddexp(0, eta) - y * eta) + penalty * abs(coefficients[1:]) @ x.std(axis=0)

    for penalty, coefficients in list(zip(fit.path()["penalty"], fit.coef_path(), strict=True))[1::2]:
        exact = rg.elastic_net("y ~ .", data, family="binomial", penalty=penalty, n_penalties=1).coef_path()[-1]
        assert objective(coefficients, penalty) < objective(exact, penalty) * (1 + 1e-6)
