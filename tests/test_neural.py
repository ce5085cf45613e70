"""Neural networks, against differences, the GLM, quadrature and known truths."""

import json

import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import regressa as rg
from regressa.cli import main
from regressa.families.catalogue import family_of, link_of
from regressa.neural.heads import FamilyHead, MixtureHead, SoftmaxHead
from regressa.neural.layers import Layers, Pass
from regressa.sklearn import Classifier, Regressor

random = np.random.default_rng(0)
X, Z, W = random.normal(size=300), random.random(300), random.integers(1, 4, 300)
MEAN = np.exp(0.5 + 0.3 * X)
DATA = {
    "x": X,
    "z": Z,
    "w": W,
    "g": random.choice(list("abc"), 300),
    "y": np.sin(2 * X) + 0.2 * random.normal(size=300),
}
DATA |= {"count": random.poisson(MEAN * random.gamma(2, 1, 300)), "amount": random.gamma(9, MEAN / 9) + 1}
DATA |= {"won": random.binomial(W, 1 / (1 + np.exp(-X)))}
QUICK = {"hidden": (8,), "epochs": 30}


@np.errstate(all="ignore")
def family_head(name, link):
    return FamilyHead(family_of(name), link_of(link, family_of(name)), 0.2, 0.7)


HEADS = {
    **{f"binomial {link}": (family_head("binomial", link), Z) for link in ("logit", "probit", "cloglog", "cauchit")},
    "binary": (family_head("binomial", "logit"), Z.round()),
    "gaussian": (family_head("gaussian", "identity"), X),
    **{name: (family_head(name, "log"), DATA["amount"]) for name in ("gamma", "inverse_gaussian", "gaussian ")},
    **{
        name: (family_head(name, "log"), 1.0 * DATA["count"])
        for name in ("poisson", "negative_binomial(2)", "tweedie(1.5)")
    },
    "softmax": (SoftmaxHead(np.ones(3)), W - 1.0),
    "mixture": (MixtureHead(np.array([-1.0, 1.0]), 0.05), X),
}


def inverse_problem(count, seed):
    random = np.random.default_rng(seed)
    y = random.random(count)
    return {"x": y + 0.3 * np.sin(2 * np.pi * y) + random.uniform(-0.1, 0.1, count), "y": y}


@pytest.fixture(scope="module")
def branches():
    return rg.mdn("y ~ x", inverse_problem(1000, 0))


@pytest.mark.parametrize("name", HEADS)
@pytest.mark.parametrize(
    ("hidden", "activation"), [((), "tanh"), ((3, 2), "tanh"), ((3, 1), "sigmoid"), ((2, 3), "relu")]
)
def test_gradients_match_differences(name, hidden, activation):
    (head, y), random = HEADS[name], np.random.default_rng(1)
    layers, x = Layers(2, hidden, len(head.biases), activation), np.column_stack([X, Z, np.ones(300)])[:9]
    flat, seen = random.normal(0, 0.4, (2, layers.size)), (y[:9], Z[:9] / 3)
    through = Pass(layers, flat)
    gradient = through.backward(head.terms(through.forward(x), *seen)[1] * W[:9])
    for place, step in enumerate(1e-6 * np.eye(layers.size)):
        above, below = (head.terms(layers.apply(flat + each, x), *seen)[0] @ W[:9] for each in (step, -step))
        assert_allclose(gradient[:, place], (above - below) / 2e-6, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("y", {"weights": "w", "offset": "z"}),
        ("count", {"family": "poisson", "offset": "log(w)", "freq_weights": "w"}),
        ("count", {"family": "negative_binomial"}),
        ("count", {"family": "tweedie(1.5)"}),
        ("amount", {"family": "gamma", "weights": "w"}),
        ("amount", {"family": "inverse_gaussian"}),
        ("cbind(won, w - won)", {"family": "binomial", "link": "probit"}),
    ],
)
def test_without_hidden_layers_it_is_the_glm(response, options):
    formula = f"{response} ~ x + g + I(2 * x)"
    fit, glm = rg.mlp(formula, DATA, hidden=(), penalty=0, **options), rg.glm(formula, DATA, **options)
    assert fit.converged
    assert_allclose(fit.predict(), glm.predict(), rtol=1e-6, atol=1e-8)
    assert_allclose([fit.loglik, fit.score()["loglik"], fit.deviance], [glm.loglik, glm.loglik, glm.deviance], 1e-6)


def test_without_hidden_layers_the_softmax_is_multinomial():
    fit = rg.mlp("w ~ x + g", DATA, family="softmax", hidden=0, penalty=0, weights="z")
    assert_allclose(fit.predict(), rg.multinomial("w ~ x + g", DATA, weights="z").predict(), rtol=1e-6)


def test_the_penalty_is_a_prior_on_standardised_slopes():
    fit, x = rg.mlp("y ~ x", DATA, hidden=(), penalty=50), (X - X.mean()) / X.std(ddof=1)
    slope = x @ DATA["y"] / (x @ x + 50 * fit.score()["mse"] / DATA["y"].var())
    assert_allclose(fit.predict(), DATA["y"].mean() + slope * x, atol=1e-6)


@pytest.mark.parametrize("activation", ["tanh", "sigmoid", "relu"])
def test_a_curve_is_found_untuned(activation):
    fit, grid = rg.mlp("y ~ x", DATA, activation=activation), np.linspace(-2, 2, 50)
    assert np.std(fit.predict({"x": grid}) - np.sin(2 * grid)) < 0.1
    assert fit.glance()["validation_loss"][0] == fit.losses()["validation"].min()
    spread = fit.glance()["dispersion"][0] ** 0.5
    assert fit.score(DATA)["mean_loglik"] == pytest.approx(stats.norm.logpdf(DATA["y"], fit.predict(), spread).mean())


def test_many_counts_give_their_means_and_theta():
    random = np.random.default_rng(2)
    x, z, years = random.uniform(-1, 1, (3, 25_000)) + np.array([[0], [0], [2]])
    mean = years * np.exp(2 * x * z)
    data = {"x": x, "z": z, "t": years, "n": random.poisson(mean * random.gamma(3, 1 / 3, len(x)))}
    fit = rg.mlp("n ~ x + z + offset(log(t))", data, family="negative_binomial", hidden=(16, 16))
    assert np.sqrt(np.mean(np.log(fit.predict() / mean) ** 2)) < 0.08
    assert fit.theta == pytest.approx(3, rel=0.2)


@pytest.mark.parametrize("model", [rg.mlp, rg.mdn])
def test_units_order_threads_and_repeats_change_nothing(model):
    expected = model("y ~ x + g", DATA, freq_weights="w", **QUICK).predict(DATA)
    repeated = {name: values.repeat(W)[::-1] for name, values in DATA.items()}
    with rg.options(threads=1):
        assert_allclose(model("y ~ x + g", repeated, **QUICK).predict(DATA), expected, atol=1e-8)
    scaled = model("I(1e6 * y + 5) ~ I(x / 1e4 + 1) + g", DATA, freq_weights="w", **QUICK)
    assert_allclose((scaled.predict() - 5) / 1e6, expected, atol=1e-6)


@pytest.mark.parametrize("model", [rg.mlp, rg.mdn])
def test_weights_and_offsets_are_honoured(model):
    data = {"x": X, "o": 50 * Z, "y": 50 * Z + (W == 1) + 0.1 * DATA["y"], "w": np.where(W == 1, 20, 1)}
    fit = model("y ~ x", data, weights="w", offset="o", hidden=(8,))
    assert np.mean(fit.predict() - 50 * Z) == pytest.approx(np.average(W == 1, weights=data["w"]), abs=0.05)


def test_a_table_of_trials_is_its_rows():
    table = {"won": [10, 50, 90], "lost": [90, 50, 10], "g": list("abc")}
    assert_allclose(rg.mlp("cbind(won, lost) ~ g", table).predict(), [0.1, 0.5, 0.9], atol=0.03)


def test_mdn_finds_three_branches_and_beats_mlp(branches):
    modes, test = branches.modes({"x": [0.1, 0.5, 0.9]}), inverse_problem(2000, 1)
    assert modes["row"].to_list() == [0, 1, 1, 1, 2]
    assert_allclose(modes["mode"], [0.035, 0.21, 0.5, 0.79, 0.965], atol=0.05)
    plain = rg.mlp("y ~ x", inverse_problem(1000, 0))
    assert branches.score(test)["mean_loglik"] > plain.score(test)["mean_loglik"] + 0.8
    bounds = branches.predict(test, interval="prediction", level=0.9).to_numpy()[:, 2:]
    assert np.mean((bounds[:, 0] < test["y"]) & (test["y"] < bounds[:, 1])) == pytest.approx(0.9, abs=0.04)


def test_the_density_agrees_with_all_that_follows_from_it(branches):
    new, (grid, step) = {"x": [0.2, 0.45, 0.6]}, np.linspace(-1, 2, 3001, retstep=True)
    density = branches.density(new, grid)
    below = (density.cumsum(axis=1) - density / 2) * step
    assert_allclose(below[:, -1], 1, atol=1e-5)
    assert_allclose(branches.predict(new), density @ grid * step, atol=1e-5)
    assert_allclose(branches.predict(new, statistic="mode"), grid[density.argmax(axis=1)], atol=step)
    for own, quantiles, draws in zip(below, branches.quantiles(new), branches.sample(new, draws=4000), strict=True):
        assert_allclose(np.interp(quantiles, grid, own), [0.05, 0.5, 0.95], atol=1e-3)
        assert stats.kstest(draws, lambda at, own=own: np.interp(at, grid, own)).pvalue > 0.001
    parts = branches.mixture({"x": [0.45]})
    assert parts["weight"].to_numpy() @ stats.norm.pdf(0.5, parts["mean"], parts["sd"]) == pytest.approx(
        density[1, 1500]
    )
    assert branches.density(log=True).sum() == pytest.approx(branches.loglik)
    assert_array_equal(np.isnan(branches.quantiles({"x": [np.nan, 0.5]}, 0.5)), [True, False])


def test_plots_reports_and_validation(branches, tmp_path):
    pyplot.switch_backend("agg")
    assert {"training", "validation"} <= {line.get_gid() for line in branches.plot("loss").axes[0].lines}
    assert "modes" in {each.get_gid() for each in branches.plot("density").axes[0].collections}
    pyplot.close("all")
    rg.mdn("y ~ x + g", DATA, **QUICK).report(tmp_path / "page.html")
    assert "Conditional density" in (tmp_path / "page.html").read_text()
    search = rg.grid_search(rg.mdn, "y ~ x", inverse_problem(400, 2), {"components": [1, 3]}, folds=2)
    assert search.best["components"] == 3


def test_scikit_learn():
    x, classes = np.column_stack([X, Z]), np.array(list("pqr"))[np.digitize(abs(X), [0.4, 1])]
    assert Classifier("mlp").fit(x, classes).score(x, classes) > 0.9
    assert Classifier("mlp").fit(x, classes == "p").score(x, classes == "p") > 0.9
    assert Regressor("mdn").fit(x, DATA["y"]).score(x, DATA["y"]) > 0.85


def test_the_command_line(tmp_path, capsys):
    pl.DataFrame(DATA).write_csv(path := str(tmp_path / "rows.csv"))
    model = str(tmp_path / "model")
    assert (
        main(["fit", path, "y ~ x", "--model", "mdn", "--hidden", "4,3", "--epochs", "9", "--save", model, "--json"])
        == 0
    )
    assert json.loads(capsys.readouterr().out)["statistics"]["components"] == 3
    assert rg.load(model).hidden == (4, 3)
    assert main(["predict", model, path, "--statistic", "mode", "--interval", "prediction"]) == 0


@pytest.mark.parametrize(
    ("model", "formula", "options", "words"),
    [
        (rg.mlp, "y ~ x", {"hidden": (4, 0)}, "width in hidden"),
        (rg.mlp, "y ~ x", {"hidden": "4,4"}, "hidden must"),
        (rg.mlp, "y ~ x", {"hidden": (), "validation": 0.1}, "Leave out validation"),
        (rg.mlp, "y ~ x", {"family": "poisson"}, "zero or more"),
        (rg.mlp, "count ~ x", {"family": "poisson", "link": "identity"}, "without a boundary"),
        (rg.mlp, "g ~ x", {"offset": "z"}, "no offset"),
        (rg.mlp, "y ~ x", {"hidden": (10_000,) * 20}, "GB"),
        (rg.mdn, "g ~ x", {}, "For classes"),
        (rg.mdn, "I(0 * y) ~ x", {}, "same in every row"),
    ],
)
def test_refusals(model, formula, options, words):
    with rg.options(memory="1GB"), pytest.raises(rg.RegressaError, match=words):
        model(formula, DATA, **options)


@pytest.mark.parametrize("model", [rg.mlp, rg.mdn])
def test_the_default_penalty_yields_to_a_curve_that_turns_quickly(model):
    random, grid = np.random.default_rng(0), np.linspace(-3, 3, 200)
    x = random.uniform(-3, 3, 200)
    fit = model("y ~ x", {"x": x, "y": random.normal(np.sin(4 * x), 0.3)})
    assert rg.metrics.rmse(np.sin(4 * grid), fit.predict({"x": grid})) < 0.25  # a flat line has 0.7


@pytest.mark.parametrize(
    ("family", "draw"),
    [
        ("gaussian", lambda random, mean, w: random.normal(mean, 0.5 / w**0.5)),
        ("gamma", lambda random, mean, w: random.gamma(4 * w, mean / 4 / w)),
        ("poisson", lambda random, mean, w: random.poisson(20 * mean * w) / w),
    ],
)
def test_prediction_intervals_hold_their_share_of_new_responses(family, draw):
    random = np.random.default_rng(0)
    x, w = random.uniform(-3, 3, 5600), random.choice([1, 9], 5600)
    data = pl.DataFrame({"x": x, "w": w, "y": draw(random, np.exp(np.sin(x)), w)})
    fit, new = rg.mlp("y ~ x", data[:600], family=family, weights="w", hidden=16, penalty=1), data[600:]
    found = fit.predict(new, interval="prediction", level=0.8)
    held = new["y"].is_between(found["lower"], found["upper"])
    assert_allclose([held.filter(new["w"] == each).mean() for each in (1, 9)], 0.81, atol=0.05)
    assert_array_equal(found["estimate"], fit.predict(new))


def test_a_prediction_interval_needs_rows_that_were_not_fitted():
    with pytest.raises(rg.OptionError, match="held out"):
        rg.mlp("y ~ x", DATA, validation=0, **QUICK).predict(interval="prediction")
    found = rg.mlp("y ~ x", DATA, hidden=(), penalty=0).predict(interval="prediction")
    assert_allclose(found["std_error"], rg.lm("y ~ x", DATA).sigma)


def test_the_command_line_predicts_the_statistic_asked_for(tmp_path, capsys):
    fit = rg.mdn("y ~ x", DATA, **QUICK)
    fit.save(tmp_path / "model")
    pl.DataFrame({"x": X}).write_csv(tmp_path / "new.csv")
    assert main(["predict", str(tmp_path / "model"), str(tmp_path / "new.csv"), "--statistic", "median"]) == 0
    assert_allclose(pl.read_csv(capsys.readouterr().out.encode())["estimate"], fit.quantiles(q=0.5))


def test_the_qq_plot_of_mdn_is_by_its_own_density():
    fit = rg.mdn("y ~ x", DATA, offset="z", **QUICK)
    parts = fit.mixture()
    shares = parts["weight"].to_numpy() * stats.norm.cdf(DATA["y"][parts["row"]], parts["mean"], parts["sd"])
    figure = fit.plot("qq")
    pyplot.close(figure)
    drawn = figure.axes[0].collections[0].get_offsets()[:, 1]
    assert_allclose(drawn, np.sort(stats.norm.ppf(np.bincount(parts["row"], shares))), atol=1e-8)
