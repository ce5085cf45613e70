"""The metrics against their definitions, scikit-learn's, and the fits' own scores."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics as peer

import regressa as rg
from regressa import metrics as m

random = np.random.default_rng(0)
X = random.normal(size=200)
Y, MU, W = random.gamma(2, np.exp(X / 2)), 2 * np.exp(X / 2), random.integers(0, 4, 200).astype(float)
P = (0.05 + 0.9 / (1 + np.exp(-X))).round(1).clip(0.1, 0.9)
WON = (random.random(200) < P).astype(int)
CHANCES = random.dirichlet([1, 1, 1], 200)
CLASS = np.array(["a", "b", "c"])[(CHANCES + random.random((200, 3))).argmax(axis=1)]


@pytest.mark.parametrize("series", [list, np.array, pd.Series, pl.Series])
@pytest.mark.parametrize(
    ("own", "other", "actual", "predicted"),
    [
        (m.mse, peer.mean_squared_error, Y, MU),
        (m.rmse, peer.root_mean_squared_error, Y, MU),
        (m.mae, peer.mean_absolute_error, Y, MU),
        (m.r2, peer.r2_score, Y, MU),
        (m.pinball, peer.mean_pinball_loss, Y, MU),
        (m.log_loss, peer.log_loss, WON, P),
        (m.log_loss, peer.log_loss, np.array(["no", "yes"])[WON], P),
        (m.brier, peer.brier_score_loss, WON == 1, P),
        (m.auc, peer.roc_auc_score, WON * 2 - 1, P * 7),
        (m.accuracy, peer.accuracy_score, CLASS, np.roll(CLASS, 1)),
    ],
)
def test_weighted_scores_equal_scikit_learns(own, other, actual, predicted, series):
    found = own(series(actual.tolist()), series(predicted.tolist()), weights=series(W.tolist()))
    assert found == pytest.approx(other(actual, predicted, sample_weight=W), rel=1e-12)


def test_options():
    assert m.pinball(Y, MU, q=0.9) == pytest.approx(peer.mean_pinball_loss(Y, MU, alpha=0.9))
    assert m.deviance(Y, MU, family="gamma") == pytest.approx(200 * peer.mean_gamma_deviance(Y, MU))
    explained = peer.d2_tweedie_score(Y, MU, power=1.5, sample_weight=W)
    assert m.deviance_explained(Y, MU, family=rg.Tweedie(1.5), weights=W) == pytest.approx(explained)
    assert m.deviance_explained(CLASS, CHANCES) == pytest.approx(peer.d2_log_loss_score(CLASS, CHANCES))
    assert m.auc(CLASS, CHANCES) == pytest.approx(peer.roc_auc_score(CLASS, CHANCES, multi_class="ovr"))
    assert m.accuracy(WON, P, threshold=0.7) == pytest.approx(np.mean((P > 0.7) == WON))
    assert m.accuracy(["no", "yes", "yes"], [0.0, 1.0, 0.0]) == pytest.approx(2 / 3)
    assert m.log_loss(["yes"], [0.2], levels=["yes", "no"]) == pytest.approx(-np.log(0.8))
    assert m.log_loss([1, 0], [0.0, 0.5]) == np.inf
    assert m.log_loss([1, 0], [0.0, 0.5], weights=[0, 1]) == pytest.approx(np.log(2))
    assert np.isnan(m.r2([0.1] * 3, [1, 2, 3]))


def test_they_agree_with_a_fits_scores():
    data = {"x": X, "y": Y, "w": W, "class": CLASS, "won": np.array(["no", "yes"])[WON]}
    fit = rg.glm("y ~ x", data, family="gamma", link="log", weights="w")
    for name, value in fit.score().items():
        options = {"family": fit.family} if name == "deviance" else {}
        assert getattr(m, name)(Y, fit.predict(data), weights=W, **options) == pytest.approx(value)
    fit = rg.multinomial("class ~ x", data, weights="w")
    for name, value in fit.score().items():
        assert getattr(m, name)(CLASS, fit.predict(data), weights=W) == pytest.approx(value)
    fit = rg.glm("won ~ x", data, family="binomial")
    assert m.deviance(data["won"], fit.predict()) == pytest.approx(fit.deviance)
    fit = rg.lm("y ~ x", data, weights="w")
    assert m.adj_r2(Y, fit.predict(data), predictors=1, weights=W) == pytest.approx(fit.adj_r_squared)


def test_gini_is_a_ratio_of_sums_over_pairs():
    def concordance(order):
        return (np.outer(W, W) * (Y[:, None] - Y) * np.sign(order[:, None] - order)).sum()

    assert m.gini(Y, P, weights=W) == pytest.approx(concordance(P) / concordance(Y))
    assert m.gini(WON, P, weights=W) == pytest.approx(2 * m.auc(WON, P, weights=W) - 1)


def test_confusion_matrix():
    table = m.confusion_matrix(pd.Series(CLASS), CHANCES, weights=W).set_index("actual")
    expected = peer.confusion_matrix(CLASS, np.array(["a", "b", "c"])[CHANCES.argmax(axis=1)], sample_weight=W)
    assert table.to_numpy().tolist() == expected.tolist()
    table = m.confusion_matrix([10, 2, 2], [10, 3, 2])
    assert table.to_dict(as_series=False) == {
        "actual": ["2", "3", "10"],
        "2": [1, 0, 0],
        "3": [1, 0, 0],
        "10": [0, 0, 1],
    }


def test_distributions():
    assert m.entropy([2, 2, 0], base=2) == pytest.approx(1)
    assert m.entropy(CHANCES) == pytest.approx(-(CHANCES * np.log(CHANCES)).sum(axis=1))
    assert m.kl_divergence([0.5, 0.5, 0], [0.25, 0.75, 0]) == pytest.approx(0.5 * np.log(4 / 3))
    assert m.kl_divergence([0.5, 0.5], [1, 0]) == np.inf
    assert m.sigmoid([-1e4, np.log(9), 1e4], temperature=2) == pytest.approx([0, 0.75, 1])
    assert m.sigmoid(0) == 0.5
    assert m.softmax([[1e4, 1e4 + np.log(9)]], temperature=2)[0] == pytest.approx([0.25, 0.75])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: m.mse([1, 2], [1]), "predicted has 1 values"),
        (lambda: m.mse([1, None], [1, 2]), "actual is missing in row 2"),
        (lambda: m.mse([1, 2], [1, 2], weights=[1, -1]), "negative in row 2"),
        (lambda: m.mse([], []), "no values"),
        (lambda: m.mse(["a"], [1]), "holds classes"),
        (lambda: m.mse(pd.Series([1, 2]), pd.Series([1, 2], index=[1, 0])), "index"),
        (lambda: m.log_loss([0, 1], [0.5, 1.5]), "between 0 and 1 in row 2"),
        (lambda: m.log_loss(["a", "a"], [0.5, 0.5]), "levels="),
        (lambda: m.auc([1, 1], [0.2, 0.4]), "no rows"),
        (lambda: m.accuracy(Y, MU), "not classes"),
        (lambda: m.deviance([1], [-1], family="poisson"), "response scale"),
        (lambda: m.deviance([1], [1], family="negative_binomial"), "theta"),
        (lambda: m.softmax([1, 2], temperature=0), "positive"),
        (lambda: m.kl_divergence([1, 2], [1, 2, 3]), "shape"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(rg.RegressaError, match=words):
        call()
