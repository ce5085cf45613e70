"""A model that only predicts gets plots, a report, validation and explanations from the common fit."""

from dataclasses import dataclass

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import regressa as rg
from regressa.display.summary import Summary
from regressa.models.class_fit import ClassFit
from regressa.models.training import prepare
from regressa.plots.canvas import Panel
from regressa.plots.catalogue import OWN_KINDS
from regressa.plots.kinds import Kind

random = np.random.default_rng(0)
X = random.normal(size=200)
DATA = {"x": X, "y": np.sign(X) + random.normal(size=200)}
DATA |= {"two": np.where(DATA["y"] > 0, "yes", "no"), "three": np.array(list("abc"))[np.digitize(DATA["y"], [-1, 1])]}


@dataclass(frozen=True, eq=False, repr=False)
class Stump(rg.Fit):
    """One prediction on each side of zero."""

    sides: np.ndarray

    def summary(self):
        return Summary("Stump", self._call(), None, [], [])

    def _mean(self, tile):
        return self.sides[..., 1 * (tile.of_kept(tile.variable(0)) > 0)]

    def _statistics(self):
        return {}


class ClassStump(ClassFit, Stump):
    pass


class MedianStump(Stump):
    _loss_name = "absolute"

    def _loss(self, y, mean):
        return abs(y - mean)


def stump(formula, data, *, kind=Stump):
    tiles, origin, source = prepare(formula, data, None, None, None)
    x, y = tiles.per_row(lambda tile: (tile.variable(0), tile.y), 2)
    y = y == np.arange(3)[:, None] if kind is ClassStump else y
    sides = np.stack([y[..., x <= 0].mean(axis=-1), y[..., x > 0].mean(axis=-1)], axis=-1)
    return kind(tiles.design, origin, sides, _source=source)


def drawn(fit, kind):
    return fit.plot(kind, ax=Figure().add_subplot()).axes[0]


def line(ax, gid):
    return next(each for each in ax.lines if each.get_gid() == gid).get_data()


def test_its_plots_show_its_predictions():
    fit = stump("y ~ x", DATA)
    fitted, effect = fit.predict(), drawn(fit, "effect")
    assert_allclose(drawn(fit, "actual_predicted").collections[0].get_offsets(), np.c_[fitted, DATA["y"]])
    assert_allclose(drawn(fit, "residuals").collections[0].get_offsets(), np.c_[fitted, DATA["y"] - fitted])
    assert_allclose(drawn(fit, "qq").collections[0].get_offsets()[:, 1].std(), 1)
    assert_allclose(line(drawn(fit, "calibration"), "actual"), [fit.sides, fit.sides])
    x, y = line(effect, "effect")
    assert_allclose(y, fit.predict({"x": x}))
    assert not any("interval" in text.get_text() for text in effect.texts)
    with pytest.raises(rg.RegressaError, match="response of classes"):
        fit.plot("roc")


def test_a_response_of_two_levels_has_a_roc_curve_and_a_log_loss():
    fit = stump("two ~ x", DATA)
    false, true = line(drawn(fit, "roc"), "roc")
    assert np.trapezoid(true, false) == pytest.approx(rg.metrics.auc(DATA["two"], fit.predict()))
    found = rg.cross_validate(stump, "two ~ x", DATA)
    assert found.error.test == pytest.approx(rg.metrics.log_loss(DATA["two"], found.predictions))


def test_classes_are_scored_and_reported(tmp_path):
    fit = stump("three ~ x", DATA, kind=ClassStump)
    assert fit.score()["accuracy"] == np.mean(fit.predict(scale="class") == DATA["three"])
    assert fit.score()["log_loss"] == pytest.approx(rg.metrics.log_loss(DATA["three"], fit.predict()))
    assert rg.permutation_importance(fit, metric="auc").baseline == pytest.approx(
        rg.metrics.auc(DATA["three"], fit.predict())
    )
    fit.report(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().count("<img") == 3


def test_it_is_judged_by_a_loss_of_its_own():
    found = rg.cross_validate(lambda formula, data: stump(formula, data, kind=MedianStump), "y ~ x", DATA)
    assert found.metric == "mean_deviance"
    assert found.error.test == pytest.approx(abs(DATA["y"] - found.predictions).mean())


def test_it_adds_a_kind_of_its_own(monkeypatch, tmp_path):
    def own(fit):
        return {"sides": Kind(lambda _: [Panel(lambda ax: ax.plot(fit.sides, gid="sides"), "Both sides.")], "Split")}

    monkeypatch.setitem(OWN_KINDS, Stump, own)
    fit = stump("y ~ x", DATA)
    assert_allclose(line(drawn(fit, "sides"), "sides")[1], fit.sides)
    fit.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert page.index("<h2>Split") < page.index('alt="Both sides."') < page.index("<h2>Residuals")
