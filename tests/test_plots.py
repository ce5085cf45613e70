"""The drawn data against independent answers, and users' text in plots and reports."""

import re
from html import unescape

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy.stats import mannwhitneyu

import regressa as rg

NAMES = ["<script>", "$x_$", "a|b", "_a\\$ `%&", "two\nlines"]


def rows(count):
    random = np.random.default_rng(0)
    x = random.normal(size=count)
    y = x + random.normal(size=count)
    return {"x": x, "y": y, "b": y > 0, "w": random.integers(1, 4, count), "$g_$": random.choice(NAMES, count)}


def drawn(fit, kind, term=None):
    ax = Figure().add_subplot()
    fit.plot(kind, term, ax=ax)
    return ax


def line(ax, gid):
    return next(each for each in ax.lines if each.get_gid() == gid).get_data()


@pytest.mark.parametrize("count", [80, 100_000])
def test_residuals_show_every_row_and_label_the_extremes(count):
    data = rows(count)
    residuals = data["y"] - np.polyval(np.polyfit(data["x"], data["y"], 1), data["x"])
    ax = drawn(rg.lm("y ~ x", data), "residuals")
    labels = [int(text.get_text().replace(",", "")) for text in ax.texts if text.get_gid() == "row"]
    assert labels == list(np.argsort(-abs(residuals))[:3] + 1)
    if count == 80:
        np.testing.assert_allclose(ax.collections[0].get_offsets()[:, 1], residuals)
    else:
        assert 0 <= count - ax.collections[0].get_array().sum() <= 2 * len(ax.collections[1].get_offsets()) < 5000


@pytest.mark.parametrize("count", [300, 60_000])
def test_roc_counts_weights(count):
    data = rows(count)
    x, b = np.repeat(data["x"], data["w"]), np.repeat(data["b"], data["w"])
    false, true = line(drawn(rg.glm("b ~ x", data, family="binomial", weights="w"), "roc"), "roc")
    area = mannwhitneyu(x[b], x[~b]).statistic / b.sum() / (~b).sum()
    assert np.trapezoid(true, false) == pytest.approx(area, abs=1e-5)


def test_effect_and_calibration():
    data = rows(200)
    fit = rg.glm("b ~ x + w", data, family="binomial")
    x, y = line(drawn(fit, "effect", "x"), "effect")
    np.testing.assert_allclose(y, fit.predict({"x": x, "w": np.full(len(x), 2)}))
    tenths = data["b"][np.argsort(fit.predict())].reshape(10, -1).mean(axis=1)
    np.testing.assert_allclose(line(drawn(fit, "calibration"), "actual")[1], tenths)


@pytest.mark.parametrize("kind", ["effect", "actual_expected", "roc"])
def test_names_are_drawn_as_text(kind):
    fit = rg.multinomial("`$g_$` ~ x", rows(200)) if kind == "roc" else rg.lm("y ~ `$g_$`", rows(200))
    figure = drawn(fit, kind, None if kind == "roc" else "$g_$").figure
    figure.draw_without_rendering()
    for name in NAMES:
        found = [text for text in figure.findobj(Text) if name.replace("\n", "\\n") in text.get_text()]
        assert found
        assert not any(text.get_parse_math() for text in found)


@pytest.mark.parametrize("formula", ["b ~ x + `$g_$`", "I(x > 0) ~ x"])
def test_a_loaded_fit_reports_and_leaves_no_trace(formula, tmp_path):
    data, figures, settings = rows(200), pyplot.get_fignums(), dict(dict.items(mpl.rcParams))
    rg.glm(formula, data, family="binomial").save(tmp_path / "model")
    fit = rg.load(tmp_path / "model")
    fit.report(tmp_path / "page.html", data=data)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "<script" not in page
    assert page.count("<img") == len(re.findall('<img src="data:[^"]+" alt="[^"]', page)) >= 8
    cells = list(map(unescape, re.findall("<td[^>]*>(.*?)</td>", page)))
    assert all(name.replace("\n", "\\n") in cells for name in fit.coef)
    assert (pyplot.get_fignums(), dict(dict.items(mpl.rcParams))) == (figures, settings)


def test_an_effect_is_not_drawn_at_a_level_that_separates():
    random = np.random.default_rng(0)
    x, g = random.normal(size=400), random.choice(["a", "b"], 400, p=[0.7, 0.3])
    data = {"x": x, "g": g, "y": (g == "b") & (random.logistic(size=400) < 2 * x)}
    (ax,) = rg.glm("y ~ x + g", data, family="binomial").plot("effect", "x").axes
    assert max(np.ptp(line.get_ydata()) for line in ax.lines if len(line.get_ydata()) > 100) > 0.8


def test_the_coefficient_plot_of_an_absorbed_fit_shows_the_regressors():
    random = np.random.default_rng(0)
    data = {name: random.normal(size=60) for name in "xzy"} | {"g": np.arange(60) % 6}
    (ax,) = rg.lm("y ~ x + z | g", data).plot("coefficients").axes
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x", "z"]


def test_a_penalised_fit_has_the_common_plots_and_reports_the_effects_that_it_kept(tmp_path):
    data = rows(200)
    fit = rg.elastic_net("b ~ w + x", data, family="binomial", penalty=0.1)
    x, y = line(drawn(fit, "effect", "x"), "effect")
    np.testing.assert_allclose(y, fit.predict({"x": x, "w": np.full(len(x), 2)}))
    false, true = line(drawn(fit, "roc"), "roc")
    assert np.trapezoid(true, false) == pytest.approx(rg.metrics.auc(data["b"], data["x"]))
    fit.report(tmp_path / "page.html")
    assert re.findall(r'alt="The prediction along (\w+)', (tmp_path / "page.html").read_text("utf-8")) == ["x"]


def test_any_fit_to_zeros_and_ones_has_a_roc_curve():
    data = rows(200)
    false, true = line(drawn(rg.lm("b ~ x", data), "roc"), "roc")
    assert np.trapezoid(true, false) == pytest.approx(rg.metrics.auc(data["b"], data["x"]))
    with pytest.raises(rg.RegressaError, match="0 and 1"):
        rg.lm("sign(y) ~ x", data).plot("roc")


def test_a_forest_draws_its_predictions_for_a_test_set():
    salt = rg.examples.salt(100)
    fit = rg.forest("salt ~ weight", salt[:80], trees=10)
    points = fit.plot("actual_predicted", data=salt[80:]).axes[0].collections[0].get_offsets()
    assert np.allclose(points, np.c_[fit.predict(salt[80:]), salt["salt"][80:]])


def test_the_rows_of_a_model_in_time_are_moved_to_its_next_step():
    x, level = np.sin(np.arange(80.0)), np.arange(80.0) / 4
    fit = rg.dynamic("y ~ x", {"x": x, "y": level + x + 0.05 * np.cos(np.arange(80.0) ** 2)})
    points = fit.plot("effect").axes[0].collections[0].get_offsets()
    assert abs(points[:, 1] - level[-1] - x).max() < 1
