"""A Dask frame gives the answers of the loaded data, on a real cluster of processes and without one."""

import os
import pickle
import signal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import regressa as rg
from regressa.cli import main
from regressa.data import dispatch
from regressa.data.cluster import ClusterTable

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")

ROWS = 300_000
FORMULA = "count ~ ns(x, df = 3) + scale(z) * g + factor(k) + offset(log(t))"


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    x, z, t = random.normal(size=ROWS), random.normal(5, 2, ROWS), random.uniform(1, 2, ROWS)
    g = random.choice(["b", "c", "d"], ROWS).astype(object)
    g[-500:] = "a"  # the reference level appears only in the last partition
    k, firm = random.integers(5, size=ROWS), random.integers(3000, size=ROWS)
    count = random.poisson(t * np.exp(0.3 * np.sin(x) + 0.05 * z + k / 10))
    columns = {"x": np.where(np.arange(ROWS) % 997, x, np.nan), "z": z, "t": t, "g": g, "k": k, "firm": firm}
    return pd.DataFrame(columns | {"count": count, "y": x + z + random.normal(size=ROWS), "won": count > 2})


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", silence_logs=50
    ) as it:
        yield it


@pytest.fixture
def client(cluster):
    with Client(cluster) as it:
        yield it


def spread(data, tmp_path, parts=5):
    for part, rows in enumerate(np.array_split(np.arange(len(data)), parts)):
        data.iloc[rows].to_parquet(tmp_path / f"{part}.parquet", index=False)
    return dd.read_parquet(sorted(map(str, tmp_path.glob("*.parquet"))))


def assert_same(fit, loaded):
    assert list(fit.coef) == list(loaded.coef)
    assert_allclose(fit.coef, loaded.coef, rtol=1e-9, atol=1e-12)
    assert_allclose(fit.se, loaded.se, rtol=1e-9)
    assert_allclose(
        [fit.deviance, fit.null_deviance, fit.aic, fit.nobs],
        [loaded.deviance, loaded.null_deviance, loaded.aic, loaded.nobs],
        rtol=1e-10,
    )


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (rg.glm, FORMULA, {"family": "poisson"}),
        (rg.glm, "won ~ x + z", {"family": "binomial", "link": "probit", "weights": "k"}),
        (rg.glm, 'I(count * (g != "c")) ~ z + g', {"family": "poisson"}),
        (rg.glm, "count ~ x + z | firm + k", {"family": "poisson"}),
        (rg.lm, "y ~ poly(x, 3) + g + I(2 * z) + z", {}),
        (rg.multinomial, "k ~ z", {}),
    ],
)
def test_a_cluster_gives_the_loaded_answer(client, data, tmp_path, model, formula, options):
    assert_same(model(formula, spread(data, tmp_path), **options), model(formula, data, **options))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (rg.svr, {"kernel": "linear"}),
        (rg.rbf, {"centres": 20}),
        (rg.gp, {"kernel": "rbf(variance = 9, length = 5)", "noise": 1, "inducing": 30}),
    ],
)
def test_a_cluster_gives_the_loaded_kernel_fit(client, data, tmp_path, model, options):
    fit, loaded = (model("y ~ x + z", each, **options) for each in (spread(data, tmp_path), data))
    assert_allclose(fit.predict(data[:500]), loaded.predict(data[:500]), atol=1e-5)


def test_members_run_on_the_cluster(client, data, tmp_path):
    frame = spread(data, tmp_path)
    fit, loaded = (rg.glm("count ~ x + g", each, family="poisson") for each in (frame, data))
    assert isinstance(fit._training(None).tiles.table, ClusterTable)
    for options in ({"vcov": "HC3"}, {"cluster": "firm"}, {"cluster": ["firm", "k"]}):
        assert_allclose(fit.vcov(**options), loaded.vcov(**options), rtol=1e-7, atol=1e-16)
    assert_allclose(fit.anova()["deviance"], loaded.anova()["deviance"], rtol=1e-7)
    assert_allclose(fit.marginal_effects()["std_error"], loaded.marginal_effects()["std_error"], rtol=1e-8)
    assert list(fit.check()["verdict"]) == list(loaded.check()["verdict"])
    assert fit.score(frame) == pytest.approx(loaded.score(), rel=1e-9)
    assert_allclose(fit.predict(frame), loaded.predict(), rtol=1e-9)
    assert_allclose(fit.augment(frame)["residual"], loaded.residuals("response"), atol=1e-8)
    fit.report(tmp_path / "page.html")
    assert "<img" in (tmp_path / "page.html").read_text()


def test_only_small_sums_travel(client, data, tmp_path, monkeypatch):
    sizes, original = [], ClusterTable.each_partition

    def measured(table, work):
        for result in original(table, work):
            sizes.append(len(pickle.dumps(result)))
            yield result

    monkeypatch.setattr(ClusterTable, "each_partition", measured)
    fit = rg.glm("count ~ x + z + g", spread(data, tmp_path), family="poisson")
    assert 0 < max(sizes) < 10_000
    sizes.clear()
    fit.predict()
    assert 8 * ROWS < sum(sizes) < 9 * ROWS


def test_tasks_finish_what_the_short_cut_leaves(client, data, tmp_path, monkeypatch):
    frame, counts, original = spread(data, tmp_path), [], dispatch.gathered

    def counted(client, futures):
        counts.append(len(futures))
        return original(client, futures)

    monkeypatch.setattr(dispatch, "gathered", counted)
    quick = rg.glm("count ~ x + z", frame, family="poisson")
    assert counts[-3:] == [0, 0, 0]
    monkeypatch.setattr(dispatch, "_ROOM", 0)
    assert dict(rg.glm("count ~ x + z", frame, family="poisson").coef) == dict(quick.coef)
    assert counts[-3:] == [5, 5, 5]


def test_a_fault_on_a_worker_reaches_the_caller(client):
    held = client.scatter([1, 0], hash=False)
    results = dispatch.apply_to_each(client, lambda value, top: top / value, [(each, 2) for each in held])
    with pytest.raises(ZeroDivisionError):
        list(results)


def test_mini_batches_go_from_worker_to_worker(client, data, tmp_path):
    rows = data.iloc[-20_000:].sort_values("count")
    frame, options = spread(rows, tmp_path, 3), {"family": "poisson", "weights": "k"}
    fit, again = (rg.glm("count ~ x + g", frame, solver="sgd", **options) for _ in range(2))
    loaded = rg.glm("count ~ x + g", rows, **options)
    assert_allclose(fit.coef, loaded.coef, atol=1e-6)
    assert_allclose(fit.se, loaded.se, rtol=1e-6)
    assert fit.costs.tolist() == again.costs.tolist()


def test_an_error_counts_rows_from_the_start_of_the_frame(client, data, tmp_path):
    frame = spread(data.assign(t=data["t"].where(data.index != 250_000, 0)), tmp_path)
    with pytest.raises(rg.DataError, match=r"log\(t\) is infinite in row 250,001"):
        rg.lm("y ~ log(t)", frame)
    with pytest.raises(rg.DataError, match="not an array"):
        rg.lm("y ~ z", frame, weights=np.ones(ROWS))


@pytest.mark.parametrize("when", ["before a sweep", "in a sweep"])
def test_a_worker_killed_in_mid_fit_changes_nothing(client, data, tmp_path, monkeypatch, when):
    frame, sweeps, original = spread(data, tmp_path), [], ClusterTable.each_partition
    expected = rg.glm(FORMULA, frame, family="poisson")
    victim = min(client.run(os.getpid).values())

    def deadly(table, work):
        def dying(partition, rows):
            if os.getpid() == victim:
                os.kill(victim, signal.SIGKILL)
            return work(partition, rows)

        sweeps.append(work)
        if len(sweeps) == 15 and when == "before a sweep":
            os.kill(victim, signal.SIGKILL)
        return original(table, dying if len(sweeps) >= 15 else work)

    monkeypatch.setattr(ClusterTable, "each_partition", deadly)
    fit = rg.glm(FORMULA, frame, family="poisson")
    assert len(sweeps) > 15
    assert dict(fit.coef) == dict(expected.coef)
    assert dict(fit.se) == dict(expected.se)
    client.wait_for_workers(2)
    assert victim not in client.run(os.getpid).values()


def test_the_command_line_takes_a_scheduler(cluster, data, tmp_path, capsys):
    spread(data, tmp_path)
    words = ["fit", str(tmp_path / "*.parquet"), FORMULA, "--family", "poisson"]
    assert main(words) == 0
    alone = capsys.readouterr().out
    assert main([*words, "--scheduler", cluster.scheduler_address]) == 0
    assert capsys.readouterr().out == alone
    data.assign(z="word").to_parquet(tmp_path / "9.parquet")
    assert main([*words, "--scheduler", cluster.scheduler_address]) == 2
    assert "9.parquet" in capsys.readouterr().err


@pytest.mark.parametrize("memory", ["4GB", "8MB"])
def test_without_a_cluster_the_partitions_are_streamed(data, memory):
    ordered = data.assign(g=pd.Categorical(data["g"], list("dcba")))
    with rg.options(memory=memory):
        fit = rg.glm(FORMULA, dd.from_pandas(ordered, npartitions=7), family="poisson")
        robust = fit.vcov(cluster="firm")
    loaded = rg.glm(FORMULA, ordered, family="poisson")
    assert_same(fit, loaded)
    assert_allclose(robust, loaded.vcov(cluster="firm"), rtol=1e-8, atol=1e-16)


def test_the_workers_grow_the_loaded_datas_forest(client, data, tmp_path, monkeypatch):
    few = data[-20_000:]
    loaded = rg.forest("y ~ x + z + g + factor(firm)", few, trees=8, min_leaf=10)
    monkeypatch.setattr("regressa.trees.growing._piece", None)  # so that the client cannot
    fit = rg.forest("y ~ x + z + g + factor(firm)", spread(few, tmp_path), trees=8, min_leaf=10)
    assert fit.predict(few).tolist() == loaded.predict(few).tolist()
    assert fit.oob_scores == loaded.oob_scores
    assert_allclose(fit.oob_predictions(), loaded.oob_predictions())
    drawn = [each.plot("actual_predicted").axes[0].get_xlim() for each in (fit, loaded)]
    assert_allclose(*drawn)


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (rg.quantile, "y ~ x + z + g", {"q": 0.8}),
        (rg.student, "y ~ x + z + g", {"df": 5}),
        (rg.piecewise, "y ~ x + z + g", {"along": "x", "breaks": [0.5]}),
        (rg.nls, 'y ~ a * x + z * exp(b * t) + d * (g == "a")', {"start": {"a": 0, "b": 1, "d": 0}}),
    ],
)
def test_robust_and_nonlinear_fits_on_a_cluster_and_streamed(client, data, tmp_path, model, formula, options):
    options, frame = options | {"weights": "k"}, spread(data, tmp_path)
    loaded = model(formula, data, **options)
    with rg.options(memory="32MB", threads=1):
        streamed = model(formula, str(tmp_path / "*.parquet"), **options)
    for fit in (streamed, model(formula, frame, **options)):
        assert_allclose(fit.coef, loaded.coef, rtol=1e-7, atol=1e-7)
        assert_allclose(fit.deviance, loaded.deviance, rtol=1e-10)
        # A quantile's window is set from a sample, which depends on the partitions, and few rows of level a lie in it.
        for name in loaded.se:
            rtol = 1e-6 if model is not rg.quantile else 0.02 if name in ("x", "z") else 0.1
            assert_allclose(fit.se[name], loaded.se[name], rtol=rtol)
        assert_allclose(fit.residuals(), loaded.residuals(), atol=1e-6)


def test_breaks_are_found_on_a_cluster(client, data, tmp_path):
    bent = data[-30_000:].assign(y=lambda rows: rows["y"] + abs(rows["z"] - 6))
    assert_same(*(rg.piecewise("y ~ x + z + g", each, along="z") for each in (spread(bent, tmp_path), bent)))


@pytest.mark.parametrize("method", ["em", "variational"])
def test_a_gaussian_mixture_on_a_cluster(client, data, tmp_path, method):
    rows = data.head(20_000).assign(z=lambda rows: rows.z + 9 * (rows.index > 12_000))
    fit, loaded = (
        rg.gmm("~ x + z", each, components=2, starts=2, method=method) for each in (spread(rows, tmp_path), rows)
    )
    assert_allclose([fit.loglik, fit.nobs], [loaded.loglik, loaded.nobs], rtol=1e-9)
    assert_allclose(fit.means, loaded.means, atol=1e-5)
