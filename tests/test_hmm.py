"""Hidden Markov regression."""

import json
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import regressa as rg

ANSWERS = json.loads((Path(__file__).parent / "answers" / "regimes.json").read_text())
ROWS = pd.DataFrame(ANSWERS["rows"]).assign(t=np.arange(240) * 7, s=np.arange(240) // 40)


def planted(steps, means, seed=0, leaving=0.05):
    random = np.random.default_rng(seed)
    state = np.cumsum((random.random(steps) < leaving) * random.integers(1, len(means), steps)) % len(means)
    return np.array(means)[state] + random.normal(size=steps), state


@pytest.fixture(scope="module")
def fit():
    return rg.hmm("y ~ x", ROWS, states=2, time="t")


def densities(coef, sigmas, data):
    means = np.reshape(coef, (-1, 2)) @ [data["x"] ** 0, data["x"]]
    return np.nan_to_num(stats.norm.pdf(data["y"].to_numpy(), means, np.array(sigmas)[:, None]), nan=1.0)


@pytest.mark.parametrize("states", [2, 3, 4, 5])
def test_the_recursions_equal_brute_force(states):
    fit, data = rg.hmm("y ~ x", ROWS, states=states, starts=3), ROWS[20:27].copy()
    data.loc[23, "y"] = np.nan
    each, paths = densities(np.asarray(fit.coef), fit.sigmas, data), np.array(list(product(range(states), repeat=7)))
    moves = np.c_[fit.stationary[paths[:, 0]], fit.transition[paths[:, :-1], paths[:, 1:]]]
    seen = np.cumprod(each[paths, np.arange(7)], axis=1) * moves.prod(axis=1, keepdims=True)
    for found, joint in (fit.filtered(data), seen), (fit.smoothed(data), seen[:, -1:]):
        expected = [(joint * (paths == k)).sum(axis=0) / joint.sum(axis=0) for k in range(states)]
        assert_allclose(found.filter(like="probability").T, expected, atol=1e-12)
    assert_array_equal(fit.viterbi(data), paths[seen[:, -1].argmax()] + 1)


@pytest.mark.parametrize("sequence", [None, "s"])
def test_the_likelihood_and_errors_are_those_of_a_plain_recursion(sequence):
    data = ROWS.assign(y=ROWS["y"].mask(ROWS.index.isin([0, 50, 51, 239])))
    fit = rg.hmm("y ~ x", data, states=2, sequence=sequence)

    def loglik(p):
        transition, total, chances = np.array([[1 - p[6], p[6]], [p[7], 1 - p[7]]]), 0.0, fit.initial
        for step, density in enumerate(densities(p[:4], p[4:6], data).T):
            joint = (fit.initial if sequence and step % 40 == 0 else chances) * density
            total, chances = total + np.log(joint.sum()), joint / joint.sum() @ transition
        return total

    best = np.r_[np.asarray(fit.coef), fit.sigmas, fit.transition[0, 1], fit.transition[1, 0]]
    assert fit.loglik == pytest.approx(loglik(best), abs=1e-8)
    assert (np.diff(fit.history) >= 0).all()
    steps, f = 1e-4 * np.eye(8), lambda move: loglik(best + move)
    hessian = np.array([[f(a + b) - f(a - b) - f(b - a) + f(-a - b) for a in steps] for b in steps]) / 4e-8
    assert_allclose(fit.vcov(), np.linalg.inv(-hessian)[:4, :4], rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize(("y", "family"), [("level", "gaussian"), ("count", "poisson")])
def test_hmmlearn_agrees(y, family):
    fit, answer = rg.hmm(f"{y} ~ 1", ROWS, states=2, family=family, sequence="s"), ANSWERS[f"hmmlearn {y}"]
    assert fit.loglik == pytest.approx(answer["loglik"], abs=1e-6)
    assert_allclose([fit.predict(state=k)[0] for k in (1, 2)], answer["means"], atol=1e-4)
    assert_allclose(fit.transition, answer["transition"], atol=1e-4)
    assert_allclose(fit.smoothed()["probability_2"], answer["smoothed"], atol=1e-4)
    assert_array_equal(fit.viterbi() - 1, answer["path"])


def test_statsmodels_agrees_but_for_its_stationary_first_state(fit):
    answer, order = ANSWERS["statsmodels"], [2, 4, 3, 5]
    params, errors = np.array(answer["params"]), np.array(answer["errors"])
    assert 0 < fit.loglik - answer["loglik"] < -np.log(fit.stationary.min())
    assert (abs(np.asarray(fit.coef) - params[order]) < 0.1 * errors[order]).all()
    assert_allclose(fit.se, errors[order], rtol=0.02)
    assert_allclose(fit.sigmas**2, params[6:], rtol=0.02)


def test_bic_finds_planted_states():
    y, state = planted(1500, [0, 2.5, 5])
    fit = rg.hmm("y ~ 1", {"y": y}, starts=4)
    assert_allclose(fit.coef, [0, 2.5, 5], atol=0.15)
    assert_allclose(fit.durations, 20, rtol=0.4)
    assert (fit.viterbi() == state + 1).mean() > 0.95


def test_a_million_steps_do_not_underflow():
    fit = rg.hmm("y ~ 1", {"y": planted(10**6, [0, 3])[0]}, states=2, starts=2)
    assert (abs(np.asarray(fit.coef) - [0, 3]) < 4 * np.asarray(fit.se)).all()
    assert_allclose(fit.se, 500_000**-0.5, rtol=0.1)
    assert_allclose(fit.transition, [[0.95, 0.05], [0.05, 0.95]], atol=0.002)


def test_a_gross_outlier_underflows_nothing(fit):
    data = ROWS.assign(y=ROWS["y"].mask(ROWS.index == 100, 1e6))
    assert_allclose(fit.smoothed(data)[120:], fit.smoothed()[120:], atol=1e-6)
    again = rg.hmm("y ~ x", data, states=2)
    assert np.isfinite(again.loglik)
    assert again.sigmas.min() > 0.3


def test_time_orders_the_rows_and_results_keep_theirs(fit):
    shuffled = ROWS.sample(frac=1, random_state=0)
    other = rg.hmm("y ~ x", shuffled, states=2, time="t")
    assert other.loglik == pytest.approx(fit.loglik)
    assert_allclose(other.filtered().sort_index(), fit.filtered(), atol=1e-5)
    assert_array_equal(other.viterbi(), fit.viterbi()[shuffled.index])
    with pytest.raises(rg.RegressaError, match="sequence="):
        rg.hmm("y ~ x", ROWS, states=2, time="s")


def test_forecasts_follow_the_chain(fit):
    last, coef = fit.smoothed().iloc[-1, 1:].to_numpy(), np.reshape(np.asarray(fit.coef), (2, 2))
    chances = np.array([last @ np.linalg.matrix_power(fit.transition, ahead) for ahead in (1, 2, 3, 10**6)])
    expected = chances @ coef @ [1, 2]
    assert_allclose(fit.predict({"x": 2, "t": 239 * 7 + 7 * np.array([1, 2, 3, 10**6])}), expected)
    assert_allclose(fit.forecast({"x": [2, 2, 2]})["estimate"], expected[:3])
    assert_allclose(fit.stationary, chances[-1])
    assert_array_equal(fit.predict(ROWS.assign(y=0)), fit.predict())
    with pytest.raises(rg.RegressaError, match="future values of x"):
        fit.forecast(3)


def test_a_plain_model_forecasts_by_steps():
    fit = rg.hmm("level ~ 1", ROWS, states=2, sequence="s")
    ahead = fit.forecast(4, level=0.9)
    assert list(ahead["ahead"]) == [1, 2, 3, 4] * 6
    sds = np.hypot(fit.sigmas, np.asarray(fit.se))
    below = stats.norm.cdf(ahead[["upper"]], np.asarray(fit.coef), sds) * ahead.filter(like="probability")
    assert_allclose(below.sum(axis=1), 0.95)


def test_the_plot_shows_each_state(fit):
    pyplot.switch_backend("agg")
    dots = fit.plot().axes[0].collections
    assert [len(each.get_offsets()) for each in dots] == np.bincount(fit.viterbi())[1:].tolist()
    pyplot.close("all")


def test_validation_forecasts_later_rows():
    found = rg.cross_validate(partial(rg.hmm, states=2, time="t", starts=2), "y ~ x", ROWS, folds=3)
    first = int(np.isnan(found.predictions).sum())
    earlier = rg.hmm("y ~ x", ROWS[:first], states=2, time="t", starts=2)
    assert_allclose(found.predictions[first : first + 9], earlier.predict(ROWS[first : first + 9]))
