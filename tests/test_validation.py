"""Cross-validation and holdout, against plain refitting."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regressa as rg
from regressa.data.subsets import Pool
from regressa.selection import trials

LOGISTIC, POISSON = (partial(rg.glm, family=family) for family in ("binomial", "poisson"))


def simulate(rows=120, seed=0):
    random = np.random.default_rng(seed)
    x, z, g = random.normal(size=rows), random.normal(size=rows), random.choice(list("abc"), rows)
    eta, trials = 0.7 * x - 0.4 * z + 0.5 * (g == "b"), random.integers(1, 6, rows)
    hits = random.binomial(trials, 1 / (1 + np.exp(-eta)))
    return pd.DataFrame(
        {"x": x, "z": z, "g": g, "y": eta + random.normal(size=rows), "count": random.poisson(np.exp(eta))}
        | {"event": random.random(rows) < 1 / (1 + np.exp(1 - eta)), "hits": hits, "misses": trials - hits}
        | {"w": random.uniform(0.5, 2, rows), "f": random.integers(1, 4, rows), "site": random.integers(0, 17, rows)}
    )


def plainly(model):
    """The same model, in a form that no shortcut recognises."""
    return lambda formula, data, **options: model(formula, data, **options)


@pytest.fixture
def refits(monkeypatch):
    calls, original = [], trials._refit
    monkeypatch.setattr(trials, "_refit", lambda *given: (calls.append(given[3]), original(*given)))
    return calls


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (rg.lm, "y ~ x * g + z", {}),
        (rg.lm, "y ~ 0 + x + offset(z)", {"weights": "w", "freq_weights": "f"}),
        (rg.lm, "y ~ ns(x, df = 3) + scale(z)", {"weights": "w"}),
        (rg.lm, "y ~ x | g", {}),
        (LOGISTIC, "event ~ x + g", {}),
        (LOGISTIC, "cbind(hits, misses) ~ x + z", {}),
        (POISSON, "count ~ x + g", {"offset": "log(w)"}),
        (rg.multinomial, "g ~ x + y", {"weights": "w"}),
    ],
)
def test_folds_equal_a_loop_of_fits(model, formula, options):
    data = simulate()
    data.loc[[3, 50], "x"] = np.nan
    result = rg.cross_validate(model, formula, data, folds=4, metric="mean_deviance", **options)
    assert_array_equal(np.flatnonzero(result.assignments == 0), [3, 50])
    assert np.isnan(result.predictions[[3, 50]]).all()
    weights = data.eval("hits + misses") if "cbind" in formula else np.ones(len(data))
    weights = weights * data.get(options.get("weights"), 1) * data.get(options.get("freq_weights"), 1)
    deviance = 0
    for fold, row in enumerate(result.folds.itertuples(), start=1):
        test = result.assignments == fold
        train = ~test & (result.assignments > 0)
        fit = model(formula, data[train], **options)
        assert_allclose(result.predictions[test], fit.predict(data[test]), 1e-7, 1e-8)
        own = fit.score(data[test])["deviance"]
        assert_allclose([row.train, row.test], [fit.deviance / weights[train].sum(), own / weights[test].sum()], 1e-7)
        deviance += own
    total = weights[result.assignments > 0].sum()
    assert_allclose([result.scores["deviance"], result.error.test], [deviance, deviance / total], 1e-7)


@pytest.mark.parametrize(
    ("model", "formula", "options", "rows"),
    [
        (rg.lm, "y ~ x * g + factor(f)", {"folds": 10, "repeats": 2, "weights": "w"}, 120),
        (rg.lm, "y ~ x + g + offset(z)", {"folds": "loo", "weights": "w", "freq_weights": "f"}, 40),
        (rg.lm, "y ~ x + I(2 * x)", {"folds": "loo", "metric": "r2"}, 30),
        (rg.lm, "y ~ x + g", {"folds": "loo", "groups": "site"}, 120),
        (rg.lm, "I(1e6 * x + y) ~ x", {"metric": "rmse"}, 120),
        (rg.lm, "y ~ x * factor(site) + offset(z)", {"folds": "loo", "groups": "g", "weights": "w"}, 70_000),
        (LOGISTIC, "event ~ x + z + g", {"folds": 10}, 2000),
        (partial(LOGISTIC, link="probit"), "cbind(hits, misses) ~ x + z", {}, 1000),
        (POISSON, "count ~ x + g + offset(log(w))", {"freq_weights": "f"}, 3000),
        (LOGISTIC, "event ~ x + z + factor(site) + g", {"folds": 3}, 110_000),
    ],
)
def test_shortcuts_equal_refitting(model, formula, options, rows, refits):
    data = simulate(rows)
    quick = rg.cross_validate(model, formula, data, **options)
    assert not refits
    plain = rg.cross_validate(plainly(model), formula, data, **options)
    assert len(refits) == len(plain.folds)
    assert_allclose(quick.predictions, plain.predictions, 1e-7, 1e-8)
    assert_allclose(quick.folds, plain.folds, 1e-7)
    assert quick.scores == pytest.approx(dict(plain.scores), rel=1e-7)


def test_a_fold_that_separates_is_refitted(refits):
    data = simulate(400).assign(flag=0.0)
    data.loc[:9, ["flag", "event"]] = [1.0, True]
    data.loc[0, "event"] = False
    quick = rg.cross_validate(LOGISTIC, "event ~ x + flag", data)
    assert quick.assignments[0] - 1 in refits
    assert quick.predictions[0] == 1
    assert quick.error.test == np.inf
    assert "ruled out" in repr(quick)
    assert_allclose(quick.predictions, rg.cross_validate(plainly(LOGISTIC), "event ~ x + flag", data).predictions, 1e-6)


@pytest.mark.parametrize(
    ("fitter", "formula"),
    [
        (rg.lm, "y ~ scale(x) + ns(z, df = 4)"),
        (rg.lm, "y ~ I(x > mean(x)) + poly(z, 2)"),
        (rg.elastic_net, "y ~ scale(x) + ns(z, df = 4) + pca(x, z, w, k = 2)"),
    ],
)
def test_a_test_fold_changes_nothing_in_its_fit(fitter, formula):
    fits = []

    def model(formula, data):
        fits.append(fitter(formula, data))
        return fits[-1]

    data = simulate()
    before = rg.cross_validate(model, formula, data)
    test, changed = before.assignments == 1, data.copy()
    witness, *others = np.flatnonzero(test)
    changed.loc[others, ["x", "z", "y"]] = 50 * changed.loc[others, ["x", "z", "y"]] + 9
    after = rg.cross_validate(model, formula, changed)
    assert dict(fits[0].coef) == dict(fits[5].coef)
    assert dict(fits[1].coef) != dict(fits[6].coef)
    assert after.predictions[witness] == before.predictions[witness]
    assert rg.cross_validate(fitter, formula, changed).predictions[witness] == before.predictions[witness]


@pytest.mark.parametrize("folds", [5, "loo"])
@pytest.mark.parametrize(
    ("model", "formula"),
    [
        (rg.lm, "y ~ x + g"),
        (rg.lm, "y ~ x * g"),
        (rg.lm, "y ~ x | g"),
        (POISSON, "count ~ x + g"),
        (LOGISTIC, "event ~ g"),
    ],
)
def test_a_level_that_training_lacks_is_the_average_of_the_others(model, formula, folds):
    data = simulate(40)
    data.loc[7, "g"] = "A rare one"
    result = rg.cross_validate(model, formula, data, folds=folds, freq_weights="f")
    train = data[result.assignments != result.assignments[7]]
    fit, counts = model(formula, train, freq_weights="f"), train.groupby("g")["f"].sum()
    each = fit.predict({"x": data.x[7], "g": list(counts.index)})
    assert_allclose(result.predictions[7], np.average(each, weights=counts), 1e-8)
    assert result.unseen_rows == result.folds["unseen_rows"].sum() == 1
    assert "lacked" in repr(result)


def test_groups_with_no_events_count_in_the_average_level():
    data = simulate().assign(count=lambda d: d["count"] * (d.site > 2))
    result = rg.holdout(POISSON, "count ~ x | site", data, groups="site", seed=1)
    train, test = data.iloc[result.train_rows], data.iloc[result.test_rows]
    assert result.fit.separated
    expected = [result.fit.predict(train.assign(x=x)).mean() for x in test.x]
    assert_allclose(result.predictions[result.test_rows], expected, 1e-9)


def test_a_factor_left_with_one_level_drops_out():
    data = simulate(30).assign(g=["rare"] + ["usual"] * 29)
    result = rg.cross_validate(rg.lm, "y ~ x * g + offset(z)", data, folds="loo")
    assert_allclose(result.predictions[0], rg.lm("y ~ x + offset(z)", data[1:]).predict(data[:1])[0])
    assert result.unseen_rows == 1


def test_values_beyond_a_folds_breaks_are_unseen_levels():
    result = rg.cross_validate(rg.lm, "y ~ cut(x, 3)", simulate())
    assert result.unseen_rows >= 2
    assert np.isfinite(result.predictions).all()


def test_rows_that_a_fold_cannot_determine_are_counted():
    data = simulate(30).assign(spike=[1.0] + [0.0] * 29)
    result = rg.cross_validate(rg.lm, "y ~ x + spike", data, folds="loo")
    assert result.unscored_rows == 1
    assert_allclose(result.scores["mse"], np.nanmean((result.predictions - data.y) ** 2))


def test_a_class_that_training_lacks_has_no_chance():
    data = simulate().assign(k=lambda d: d.f.where(d.index > 0, 0))
    result = rg.cross_validate(rg.multinomial, "k ~ x", data, metric="accuracy")
    assert result.predictions[0, 0] == 0
    assert_allclose(result.predictions.sum(axis=1), 1)
    assert_allclose(result.error.test, (result.predictions.argmax(axis=1) == data.k).mean())


def test_arrays_follow_their_rows():
    data = simulate()
    data.loc[5, "w"] = 0
    named = rg.cross_validate(POISSON, "count ~ scale(x)", data, weights="w", offset="z", groups="site")
    model = partial(POISSON, weights=data.w.to_numpy(), offset=data.z)
    arrays = rg.cross_validate(model, "count ~ scale(x)", data, groups=data.site.tolist())
    assert_array_equal(arrays.predictions, named.predictions)
    assert_allclose(arrays.scores["mae"], np.nansum(data.w * abs(data["count"] - named.predictions)) / data.w.sum())


def test_every_kind_of_input_gives_the_same(tmp_path):
    data = simulate()
    data.to_csv(tmp_path / "rows.csv", index=False)
    table, run = pa.Table.from_pandas(data), partial(rg.cross_validate, rg.lm, "y ~ scale(x) + g", groups="site")
    for each in (pl.from_pandas(data).lazy(), tmp_path / "rows.csv", table.to_reader(50), data.to_dict("list")):
        result = run(each)
        assert_allclose(result.predictions, run(data).predictions)
        assert isinstance(result.folds, pl.DataFrame)


def test_rows_too_large_for_memory_are_read_from_their_spill(tmp_path):
    data = simulate(150_000).sort_values("g")
    data.to_parquet(tmp_path / "rows.parquet")
    for formula in ("y ~ x + z + w + factor(site)", "y ~ scale(x) + z + w + factor(site)"):
        run = partial(rg.cross_validate, rg.lm, formula, folds=3, groups="g")
        with rg.options(memory=2**23):
            assert Pool(tmp_path / "rows.parquet").read(dict.fromkeys(["y", "x", "z", "w", "site"])).spilled
            spilled = run(tmp_path / "rows.parquet")
        assert_allclose(spilled.predictions, run(data).predictions, 1e-7, 1e-10)


def test_kinds_of_folds():
    data = simulate(103)
    folds = partial(rg.cross_validate, rg.lm, "y ~ x", data)
    assert_array_equal(folds().assignments, folds().assignments)
    assert (folds().assignments != folds(seed=1).assignments).any()
    assert sorted(folds().folds["test_rows"]) == [20, 20, 21, 21, 21]
    assert (np.diff(folds(shuffle=False).assignments) >= 0).all()
    first, second = folds(repeats=2).assignments.T
    assert (first != second).any()
    assert (data.assign(fold=folds(groups="site").assignments).groupby("site").fold.nunique() == 1).all()
    for model, name in ((LOGISTIC, "event"), (rg.multinomial, "f")):
        counts = pd.crosstab(rg.cross_validate(model, f"{name} ~ x", data).assignments, data[name])
        assert (counts.max() - counts.min() <= 1).all()


def test_many_rows_are_shuffled_into_equal_folds():
    folds = rg.cross_validate(rg.lm, "y ~ x", simulate(70_001), folds=7).assignments
    assert sorted(np.bincount(folds)[1:]) == [10_000] * 6 + [10_001]
    assert abs(np.bincount(folds[:7000])[1:] - 1000).max() < 120
    assert abs(np.mean(folds[1:] == folds[:-1]) - 1 / 7) < 0.01


def test_folds_in_time_train_on_the_past():
    data = simulate().assign(day=lambda d: pd.Timestamp("2020-01-01") + pd.to_timedelta(d.site, "D"))
    result = rg.cross_validate(rg.lm, "y ~ x", data, time="day", folds=3)
    for fold in (1, 2, 3):
        test = result.assignments == fold
        fit = rg.lm("y ~ x", data[data.day < data.day[test].min()])
        assert_allclose(result.predictions[test], fit.predict(data[test]))
        assert result.folds["train_rows"][fold - 1] == fit.nobs
    assert np.isnan(result.predictions[data.site == 0]).all()


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_holdout(library):
    data = simulate()
    result = rg.holdout(LOGISTIC, "event ~ x + g", library(data), test_size=0.25)
    train, test = data.iloc[result.train_rows], data.iloc[result.test_rows]
    assert (len(train), len(test)) == (90, 30)
    assert abs(test.event.sum() - data.event.sum() / 4) <= 1
    fit = LOGISTIC("event ~ x + g", train)
    assert_allclose(result.fit.coef, fit.coef)
    assert {name: result.scores[name] for name in fit.score()} == pytest.approx(fit.score(test))
    assert {name: result.train_scores[name] for name in fit.score()} == pytest.approx(fit.score())
    losses = -np.log(abs(~test.event - fit.predict(test)))
    assert_allclose([result.error.test, result.error.std_error], [losses.mean(), losses.sem()])
    assert type(result.fit.augment()) is type(library(data))
    assert_array_equal(result.fit.augment()["x"], train.x)
    latest = rg.holdout(rg.lm, "y ~ x", data, time="z", test_size=10)
    assert set(latest.test_rows) == set(data.z.nlargest(10).index)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"data": {"x": [None, 1.0], "y": [2.0, None]}}, "Missing values: y 1, x 1"),
        ({"formula": simulate(), "data": "y ~ x"}, "After the model comes a formula"),
        ({"folds": 1}, "at least 2"),
        ({"folds": 500}, "needs 500 usable rows"),
        ({"groups": "g"}, "needs 5 groups"),
        ({"groups": "sight"}, "Did you mean 'site'"),
        ({"groups": [1, 2]}, "has 2 values"),
        ({"groups": [None] + [1] * 119}, "missing in row 1"),
        ({"time": "g"}, "no order"),
        ({"time": "z", "groups": "site"}, "cannot also be grouped"),
        ({"folds": "loo", "repeats": 2}, "not random"),
        ({"metric": "auc?"}, "must be one of"),
        ({"metric": "accuracy"}, "does not suit"),
        ({"model": "y ~ x"}, "model function"),
        ({"model": lambda formula, data: 1}, "must return a fit"),
        ({"model": partial(rg.lm, by="g")}, "no single score"),
        ({"model": partial(rg.lm, weights="w"), "weights": "w"}, "once"),
        ({"model": rg.multinomial, "offset": "z"}, "takes no offset"),
        ({"model": POISSON, "formula": "y ~ scale(x)", "data": {"x": range(50), "y": [1] * 49 + [-1]}}, "row 50,"),
    ],
)
def test_refusals(options, cause):
    options = {"model": rg.lm, "formula": "y ~ x", "data": simulate()} | options
    with pytest.raises(rg.RegressaError) as caught:
        rg.cross_validate(**options)
    assert cause in str(caught.value)


@pytest.mark.parametrize(("model", "classes"), [(LOGISTIC, 2), (rg.multinomial, 3)])
def test_classes_that_each_fold_would_learn_anew_are_refused(model, classes):
    with pytest.raises(rg.FormulaError, match="differ between folds"):
        rg.cross_validate(model, f"cut(y, {classes}) ~ x", {"x": np.arange(30.0) % 7, "y": np.arange(30.0)})


def test_a_penalised_fold_with_nothing_left_to_penalise_predicts_its_mean():
    data = {"g": ["q"] + ["u"] * 19, "y": np.arange(20.0)}
    found = rg.cross_validate(partial(rg.elastic_net, penalty=0.1), "y ~ g", data, folds="loo")
    assert found.predictions[0] == pytest.approx(10.0)


@pytest.mark.parametrize("way", [lambda model: model, plainly])
@pytest.mark.parametrize(
    ("model", "response", "family"),
    [(rg.lm, "y", None), (POISSON, "count", "poisson"), (LOGISTIC, "event", None), (rg.multinomial, "g", None)],
)
def test_deviance_explained_is_that_of_the_test_rows(way, model, response, family):
    data = simulate()
    for validate in (rg.cross_validate, rg.holdout):
        result = validate(way(model), f"{response} ~ x + z", data, weights="w", metric="deviance_explained")
        rows = result.assignments > 0
        actual, weights = data[response][rows], data["w"][rows]
        expected = rg.metrics.deviance_explained(actual, result.predictions[rows], family=family, weights=weights)
        assert_allclose([result.error.test, result.scores["deviance_explained"]], expected, rtol=1e-9)


def test_deviance_explained_uses_each_folds_theta_and_ranks_the_larger_first():
    data, model = simulate(), partial(rg.glm, family="negative_binomial")
    data["count"] *= data["f"] ** 2
    result, sums = rg.cross_validate(model, "count ~ x", data, folds=3, metric="deviance_explained"), np.zeros(2)
    for fold in (1, 2, 3):
        fit, test = model("count ~ x", data[result.assignments != fold]), data[result.assignments == fold]
        means = fit.predict(test), np.full(len(test), data["count"].mean())
        sums += [rg.metrics.deviance(test["count"], each, family=fit.family) for each in means]
    assert_allclose(result.error.test, 1 - sums[0] / sums[1], rtol=1e-6)
    search = rg.grid_search(POISSON, "count ~ {v}", data, {"v": ["site", "x"]}, metric="deviance_explained")
    assert search.best == {"v": "x"}
