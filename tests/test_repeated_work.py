"""Plots, checks and clustered errors do each row's work once, and give what the plain way gives."""

import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot

import regressa as rg
from regressa.inference.remembered import remembered

ROWS = 12_000
FORMULA = "y ~ x * kind + town"


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(3)
    x, town = random.normal(size=ROWS), np.sort(random.integers(200, size=ROWS))
    columns = {
        "y": x + random.normal(size=ROWS),
        "x": pl.Series(x).scatter(range(5, ROWS, 50), None),
        "kind": random.choice(["a", "b", "c"], ROWS),
        "town": [f"t{each:03}" for each in town],
        "firm": random.integers(900, size=ROWS),
        "year": random.integers(20, size=ROWS),
        "w": random.uniform(0.5, 2, ROWS),
    }
    return pl.DataFrame(columns)


@pytest.fixture(scope="module")
def plain(data):
    """The weighted model matrix, its inverse cross-product and the weighted residuals."""
    rows = data.drop_nulls()
    x, roots = rows["x"].to_numpy()[:, None], np.sqrt(rows["w"].to_numpy())
    kind, town = (np.unique(rows[name], return_inverse=True)[1] for name in ("kind", "town"))
    kind, town = np.eye(3)[kind, 1:], np.eye(200)[town, 1:]
    matrix = np.hstack([np.ones_like(x), x, kind, town, x * kind]) * roots[:, None]
    bread, y = np.linalg.inv(matrix.T @ matrix), rows["y"].to_numpy() * roots
    return matrix, bread, y - matrix @ (bread @ (matrix.T @ y))


@pytest.mark.parametrize("memory", [None, "16MB"])
def test_two_way_errors_with_many_small_groups_beside_a_large_factor(data, plain, memory):
    (matrix, bread, residuals), rows = plain, data.drop_nulls()

    def meat(keys):
        distinct, codes = np.unique(keys, return_inverse=True)
        sums = np.zeros((len(distinct), matrix.shape[1]))
        np.add.at(sums, codes, matrix * residuals[:, None])
        return sums.T @ sums * len(distinct) / (len(distinct) - 1)

    firm, year = rows["firm"].to_numpy(), rows["year"].to_numpy()
    expected = bread @ (meat(firm) + meat(year) - meat(20 * firm + year)) @ bread
    expected *= (len(matrix) - 1) / (len(matrix) - matrix.shape[1])
    fit = rg.lm(FORMULA, data, weights="w")
    with rg.options(memory=memory):
        found = fit.tidy(cluster="firm + year")["std_error"].to_numpy()
    np.testing.assert_allclose(found[:4], np.sqrt(expected.diagonal()[:4]), rtol=1e-8)


def test_durbin_watson_allows_for_sorted_groups(data, plain):
    matrix, bread, residuals = plain
    steps, (rows, rank) = np.diff(matrix, axis=0), matrix.shape
    mean = (2 * (rows - 1) - np.sum(steps @ bread * steps)) / (rows - rank)
    statistic = np.square(np.diff(residuals)).sum() / residuals.dot(residuals)
    found = rg.lm(FORMULA, data, weights="w").check().filter(pl.col("test") == "durbin_watson")
    assert found["statistic"][0] == pytest.approx(statistic)
    assert found["size"][0] == pytest.approx(abs(mean - statistic) / 2, abs=2e-4)  # unsorted, it would be 0.016 off


def test_a_plot_and_a_report_predict_each_row_once(data, monkeypatch, tmp_path):
    fit, counts = rg.svr("y ~ x + w", data.head(1500)), []
    mean = type(fit)._mean
    monkeypatch.setattr(type(fit), "_mean", lambda self, tile: counts.append(tile.count) or mean(self, tile))
    pyplot.close(fit.plot())
    assert counts == [fit.nobs]
    fit.report(tmp_path / "report.html")
    assert counts.count(fit.nobs) == 2


def test_only_the_same_rows_are_recalled_and_no_streamed_ones(data, monkeypatch):
    tiles = rg.lm("y ~ x", data)._training(None).tiles
    (tile,) = tiles.each(lambda tile: tile)
    odd = np.arange(tile.count) % 2 == 1

    def work(tile):
        return tile.y.copy()

    recall = remembered(tiles, work)
    for each in (tile.only(odd), tile.only(~odd), tile, tile.only(odd), tile, tile):
        np.testing.assert_array_equal(found := recall(each), each.y)
        found[:] = 0
    monkeypatch.setattr(type(tiles.table), "spilled", True)
    assert remembered(tiles, work) is work
