"""With by=, each group's fit is that of its rows alone, whether the groups are solved singly or together."""

import pickle
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import regressa as rg
from regressa.cli import main
from regressa.models import by


@pytest.fixture(params=["singly", "together"], autouse=True)
def way(request, monkeypatch):
    monkeypatch.setattr(by, "_WORTH_BATCHING", 1 if request.param == "together" else 10**9)
    return request.param


def shops(rows=900):
    random = np.random.default_rng(0)
    shop, x = random.integers(12, size=rows), random.normal(size=rows)
    eta = x * (0.2 + shop / 20)
    return pd.DataFrame(
        {
            "shop": shop * 10,
            "x": np.where(random.random(rows) < 0.03, np.nan, x),
            "g": np.where(shop == 5, random.choice(list("bc"), rows), random.choice(list("abc"), rows)),
            "w": random.integers(0, 4, rows),
            "t": random.uniform(1, 3, rows),
            "y": eta + random.normal(size=rows),
            "count": random.poisson(2 * np.exp(eta)),
            "won": np.where(shop == 3, x > 0, random.random(rows) < expit(eta)),
            "cost": random.gamma(4, np.exp(eta / 3)),
        },
        index=np.arange(rows)[::-1],
    )


CALLS = [
    (rg.lm, "y ~ x + g", {"weights": "w"}),
    (rg.lm, "y ~ 0 + x + offset(t)", {"freq_weights": "w"}),
    (rg.lm, "y ~ scale(x) + ns(t, df = 2)", {}),
    (rg.lm, "y ~ x | g", {}),
    (rg.glm, "count ~ x * g + offset(log(t))", {"family": "poisson"}),
    (rg.glm, "count ~ x", {"family": "quasipoisson", "weights": "t"}),
    (rg.glm, "count ~ x", {"family": "negative_binomial"}),
    (rg.glm, "won ~ x + t", {"family": "binomial"}),
    (rg.glm, "cbind(count, w) ~ x", {"family": "binomial", "link": "probit"}),
    (rg.glm, "cost ~ x", {"family": "gamma", "link": "log"}),
    (rg.glm, "cost ~ x", {"family": "gamma"}),
]


@pytest.mark.parametrize(("model", "formula", "options"), CALLS)
def test_each_fit_is_that_of_its_rows(way, model, formula, options):
    data = shops()
    fits = model(formula, data, by="shop", **options)
    assert list(fits) == list(range(0, 120, 10))
    if way == "together" and "scale" not in formula and "|" not in formula and "negative" not in str(options):
        assert fits._shared.batched.settled.sum() >= 9
    alone = {key: model(formula, rows, **options) for key, rows in data.groupby("shop")}
    for method in ("tidy", "glance"):
        expected = pd.concat([getattr(fit, method)().assign(shop=key) for key, fit in alone.items()], ignore_index=True)
        found = getattr(fits, method)()
        assert found.columns[0] == "shop"
        assert found.pop("error").isna().all()
        pd.testing.assert_frame_equal(found, expected[found.columns], rtol=1e-6, atol=1e-8, check_dtype=False)
    for new in (None, data.iloc[::-1]):
        predicted = fits.predict(new)
        for key, fit in alone.items():
            mine = (data if new is None else new)["shop"] == key
            assert_allclose(predicted[mine], fit.predict(None if new is None else new[mine]), rtol=1e-6, atol=1e-8)
    assert_allclose(fits[20].residuals(), alone[20].residuals(), rtol=1e-6, atol=1e-8)
    assert fits[20].augment().index.equals(data.index[data["shop"] == 20])
    robust = fits.tidy(vcov="HC1").query("shop == 20")
    assert_allclose(robust["std_error"], alone[20].tidy(vcov="HC1")["std_error"], rtol=1e-6)


def test_a_group_that_fails_is_reported_and_the_others_stand():
    data = shops().assign(shop=lambda d: d["shop"].where(np.arange(900) > 0, 7))
    data.loc[data.index[data["shop"] == 30][2], "t"] = 0
    fits = rg.lm("y ~ log(t)", data, by="shop")
    assert list(fits.errors) == [7, 30]
    assert "log(t) is infinite in the group's row 3" in fits.errors[30]
    assert len(fits) == 11
    assert 30 not in fits
    table = fits.tidy()
    assert table.loc[table["error"].notna(), "shop"].tolist() == [7, 30]
    assert table["estimate"].notna().sum() == 22
    with pytest.raises(rg.RegressaError, match="log"):
        fits[30]
    assert_array_equal(np.isnan(fits.predict(data.assign(t=1.0))), data["shop"].isin([7, 30]))
    assert "2 failed" in str(fits)


def test_keys_keep_their_types_and_rows_without_a_group_are_left_out():
    data = pl.from_pandas(shops()).with_columns(
        day=pl.date(2024, 1, 1 + pl.col.shop // 60), big=pl.when(pl.col.t < 2.9).then(pl.col.t > 2)
    )
    fits = rg.lm("y ~ .", data.select("y", "x", "day", "big"), by=["day", "big"])
    assert list(fits) == [(date(2024, 1, day), big) for day in (1, 2) for big in (False, True)]
    assert fits.tidy().columns[:3] == ["day", "big", "term"]
    assert fits.glance()["nobs"].sum() == data.drop_nulls().height
    assert np.isnan(fits.predict()[data["big"].is_null()]).all()
    later = data.with_columns(day=pl.date(2025, 1, 1))
    with pytest.raises(rg.DataError, match="2025-01-01"):
        fits.predict(later)
    assert np.isnan(fits.predict(later, unseen="nan")).all()


def test_saving_pickling_and_changed_data(tmp_path):
    data = shops()
    fits = rg.glm("won ~ x + g", data, family="binomial", weights=data["t"].to_numpy(), by="shop")
    fits.save(tmp_path / "model")
    for copy in (rg.load(tmp_path / "model"), pickle.loads(pickle.dumps(fits))):
        assert copy.tidy().equals(fits.tidy())
        assert_array_equal(copy.predict(data), fits.predict(data))
        assert str(copy[10]) == str(fits[10])
    assert_allclose(fits.predict(), fits.predict(data))
    fresh = rg.lm("y ~ x", data, by="shop")
    loaded = pickle.loads(pickle.dumps(fresh))[10]
    assert loaded.tidy(vcov="HC3", data=data[data["shop"] == 10]).equals(fresh[10].tidy(vcov="HC3"))
    with pytest.raises(rg.DataError, match="not what"):
        loaded.influence(data=data[data["shop"] == 20])
    later = rg.lm("y ~ x", data, by="shop")
    data["y"] += 1
    with pytest.raises(rg.DataError, match="changed"):
        later[10].residuals()


@pytest.mark.parametrize(
    "options", [{"interval": "prediction", "level": 0.8}, {"interval": "confidence"}, {"scale": "link"}]
)
def test_predictions_take_the_options_of_each_fit(options, tmp_path):
    data = shops().assign(y=lambda rows: np.exp(rows["x"] + np.sin(np.arange(len(rows))))).iloc[::-1]
    fits, own = rg.glm("y ~ x", data, family="gamma", link="log", by="shop"), (data["shop"] == 50).to_numpy()
    expected = rg.glm("y ~ x", data[own], family="gamma", link="log").predict(data[own], **options)
    for found in fits.predict(data, **options), fits.predict(**options):
        assert_allclose(found[own], expected, rtol=1e-5, atol=1e-7)
        assert "interval" not in options or found.index.equals(data.index)
    strangers = fits.predict(data.assign(shop=7), unseen="nan", **options)
    assert strangers.shape == found.shape
    assert np.isnan(np.asarray(strangers)).all()
    fits.predict_to(data, tmp_path / "out.csv", **options)
    assert_allclose(pd.read_csv(tmp_path / "out.csv")["estimate"], np.asarray(found).reshape(len(data), -1)[:, 0])


def test_an_option_that_the_model_lacks_is_refused(tmp_path):
    fits = rg.lm("I(x^2) ~ x", shops(), by="shop")
    with pytest.raises(rg.OptionError, match="without population"):
        fits.predict(population=True)
    with pytest.raises(rg.OptionError, match="without intervals"):
        fits[50].predict_to(shops(), tmp_path / "out.csv", intervals=True)


def test_a_class_that_a_group_never_had_has_no_chance():
    data = shops().assign(k=np.resize(list("abc"), 900)).query("shop != 0 or k != 'a'")
    fits, own = rg.multinomial("k ~ x", data, by="shop"), (data["shop"] == 0).to_numpy()
    alone = rg.multinomial("k ~ x", data[own])
    assert fits.levels == ("a", "b", "c")
    assert_allclose(fits.predict(data)[own], np.column_stack([0 * data["x"][own], alone.predict()]))
    assert_allclose(fits[0].predict(), alone.predict())
    assert_array_equal(fits.predict(data, scale="class")[own], alone.predict(scale="class"))
    with pytest.raises(rg.OptionError, match="different classes"):
        fits.predict(scale="link")


def test_a_files_clusters_are_found_in_any_letter_case(tmp_path):
    data = shops()[["shop", "x"]].assign(till=np.arange(900) % 7)
    data.rename(columns=str.upper).to_csv(tmp_path / "shops.csv", index=False)
    found, expected = (
        rg.lm("I(x^2) ~ x", each, by="shop").tidy(cluster="till") for each in (tmp_path / "shops.csv", data)
    )
    assert_allclose(found["std_error"], expected["std_error"])


def test_multinomial_by_group():
    data = shops()
    table = rg.multinomial("g ~ x", data, by="shop").tidy().query("shop == 50")
    assert_allclose(table["estimate"], rg.multinomial("g ~ x", data[data["shop"] == 50]).coef)


@pytest.mark.parametrize(
    ("formula", "group", "message"),
    [
        ("y ~ x", "shp", "Did you mean 'shop'"),
        ("y ~ xx", "shop", "'xx'"),
        ("y ~ shop", "shop", "same throughout"),
        ("g ~ x", "shop", "No group"),
    ],
)
def test_refusals(formula, group, message):
    with pytest.raises(rg.RegressaError, match=message):
        rg.lm(formula, shops(), by=group)


def test_the_command_line(tmp_path, capsys):
    file, model = str(tmp_path / "shops.csv"), str(tmp_path / "model")
    shops().to_csv(file, index=False)
    assert main(["fit", file, "y ~ x", "--by", "shop", "--save", model]) == 0
    assert "12 fitted" in capsys.readouterr().out
    assert main(["fit", file, "y ~ x", "--by", "shop", "--by", "g", "--json"]) == 0
    assert '"g": "a"' in capsys.readouterr().out
    assert main(["predict", model, file, "--output", str(tmp_path / "out.csv")]) == 0
    assert_allclose(pd.read_csv(tmp_path / "out.csv")["estimate"], rg.lm("y ~ x", shops(), by="shop").predict())
    assert main(["score", model, file]) == 2
    assert main(["fit", file, "y ~ x", "--by", "shop", "--report", str(tmp_path / "page.html")]) == 2


def test_clusters_are_split_by_group_and_a_misspelt_one_is_an_error():
    random = np.random.default_rng(0)
    data = {"x": random.normal(size=90), "y": random.normal(size=90), "g": np.arange(90) % 3, "c": np.arange(90) % 10}
    fits = rg.lm("y ~ . - g - c", data, by="g")
    assert fits.tidy(cluster=data["c"]).equals(fits.tidy(cluster="c"))
    with pytest.raises(rg.DataError, match="no column 'd'"):
        fits.tidy(cluster="d")


@pytest.mark.parametrize("model", [rg.lm, rg.student])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ ."])
def test_a_file_in_another_letter_case(model, formula, tmp_path):
    data, path = shops(200)[["y", "x", "shop"]].assign(shop=lambda each: each["shop"] // 60), tmp_path / "shops.csv"
    data.rename(columns={"y": "Y", "shop": "SHOP"}).to_csv(path, index=False)
    fits, expected = model(formula, path, by="shop"), model("y ~ x", data, by="shop")
    assert_allclose(fits.predict(), expected.predict())
    assert_allclose(fits.predict(path), expected.predict())
    assert_allclose(fits[1].residuals(), expected[1].residuals(), atol=1e-9)


def test_options_that_do_not_suit_the_rows():
    fits = rg.lm("y ~ x", data := shops(), by="shop", offset=np.ones(900))
    for count in (5, 901):
        with pytest.raises(rg.DataError, match=f"offset has {count} values"):
            fits.predict(data, offset=np.ones(count))
    with pytest.raises(rg.DataError, match="must be one column"):
        fits.tidy(cluster=3)
    assert [0] not in fits
