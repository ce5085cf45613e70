"""The quick routes that large data takes, against plain definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

import regressa as rg
from regressa.kernels import hyperparameters, loess, patches
from regressa.kernels.layers import Layers
from regressa.kernels.local import SQUARES, Neighbourhood
from regressa.kernels.parzen import Bells
from regressa.latent import chain_loops, regressions
from regressa.linalg import gram
from regressa.linalg.rank import dependence, suspected_dependence
from regressa.solvers import multinomial


@np.errstate(all="ignore")
@pytest.mark.parametrize(("smooth", "levels"), [(1, 4), (2, 3), (5, 0)])
def test_sums_of_bells_in_many_columns(smooth, levels):
    random = np.random.default_rng(smooth)
    indicators = 2.0 * (random.integers(max(levels, 1), size=(9001, 1)) == np.arange(levels))
    x, weights, y = np.c_[random.standard_t(5, (9001, smooth)), indicators], *random.uniform(0.1, 2, (2, 9001))
    bells, own = Bells(x, weights, y), np.arange(0, 9001, 30)
    assert isinstance(bells.lattice, Layers) == bool(levels)
    points = np.r_[x[own], 40 * x[:20], x[:20] + 0.3]
    logs = np.log(weights) - np.square(points[:, None] - x).sum(axis=2) / 2
    others = np.where(own[:, None] == np.arange(9001), -np.inf, logs[: len(own)])
    for found, each in (bells.at(points), logs), (bells.without_own(own), others):
        totals = logsumexp(each, axis=1)
        assert_allclose(found, [totals, np.exp(each - totals[:, None]) @ y], 0, 1e-4 if levels else 1e-9)


def test_a_sample_gives_the_equivalent_number_of_parameters(monkeypatch):
    monkeypatch.setattr(patches, "EXACT_ROWS", 0)
    monkeypatch.setattr(loess, "_PROBES", 600)
    random = np.random.default_rng(0)
    sample = loess.Sample(random.gamma(2, size=(1500, 4)), random.normal(size=1500), random.gamma(3, size=1500))
    surface, smoother = loess.smooth(sample, Neighbourhood(0.3, 1, 4), 1)
    assert surface.parameters == pytest.approx(smoother.at(sample.x)[SQUARES].sum(), 0.01)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (rg.mixture, {"components": 2}),
        (rg.mixture, {"components": 2, "weights": "w", "freq_weights": "n"}),
        (rg.hmm, {"states": 2, "weights": "w"}),
        (rg.hmm, {"states": 2, "time": "t"}),
    ],
)
def test_compiled_regressions_equal_plain_ones(model, options, monkeypatch):
    random, rows = np.random.default_rng(1), 333
    x, side = random.normal(size=rows), np.arange(rows) // 40 % 2
    data = {
        "x": x,
        "g": random.choice(list("abc"), rows),
        "y": np.where(np.arange(rows) % 50 == 7, np.nan, side * (4 + x) + random.normal(size=rows)),
        "w": random.uniform(0.5, 2, rows),
        "n": random.integers(1, 4, rows),
        "t": np.arange(rows),
    }
    if "time" not in options:
        data["y"] = np.nan_to_num(data["y"])
    plain = model("y ~ x + g", data, starts=2, **options)
    monkeypatch.setattr(regressions, "_COMPILED_FROM", 0)
    quick = model("y ~ x + g", data, starts=2, **options)
    assert quick.loglik == pytest.approx(plain.loglik, abs=1e-7)
    assert_allclose([quick.coef, quick.se], [plain.coef, plain.se], atol=1e-4)


@pytest.mark.parametrize("states", [*range(4, 10), 16, 19])
def test_chains_of_many_states(states):
    random, steps = np.random.default_rng(states), 400
    densities, fresh = random.random((states, steps)) ** 4, np.isin(np.arange(steps), [0, 250])
    transition, initial = random.dirichlet(np.ones(states), states), random.dirichlet(np.ones(states))
    ahead, behind, counts = np.empty((states, steps)), np.ones((states, steps)), np.zeros((states, states))
    sizes = np.empty(steps)
    for t in range(steps):
        now = (initial if fresh[t] else ahead[:, t - 1] @ transition) * densities[:, t]
        ahead[:, t], sizes[t] = now / now.sum(), now.sum()
    for t in np.flatnonzero(~fresh)[::-1]:
        joint = transition * densities[:, t] * behind[:, t] / sizes[t]
        behind[:, t - 1], counts = joint.sum(axis=1), counts + ahead[:, t - 1, None] * joint
    future, moves = np.empty((states, steps)), np.zeros((states, states))
    chain_loops.backward(densities, transition, fresh, future)
    loglik = chain_loops.forward(densities, transition, initial, fresh, future, moves)
    assert loglik == pytest.approx(np.log(sizes).sum(), 1e-12)
    assert_allclose([densities, future], [ahead, ahead * behind], 1e-9)
    assert_allclose(moves, counts, 1e-9)


def test_cross_products_show_the_same_dependence_as_the_columns():
    random = np.random.default_rng(2)
    x, copies = random.normal(size=(400, 200)), [1, 63, 64, 130, 199]
    for column in copies:
        x[:, column] = x[:, :column] @ random.normal(size=column)
    found = suspected_dependence(gram.Gram(x.T @ x, np.empty(0)), np.zeros(200))
    assert_array_equal(found.dropped, copies)
    assert_allclose(found.null, dependence(x, lambda *_: 1e-7).null, atol=1e-8)


def test_sparse_products_of_two_factors_equal_dense_ones(monkeypatch):
    random = np.random.default_rng(3)
    data = {"y": random.normal(size=900), "a": random.integers(150, size=900), "b": random.choice(list("pqr"), 900)}
    plain = rg.lm("y ~ b * factor(a)", data)
    monkeypatch.setattr(gram, "_SPARSE_FROM", 0)
    monkeypatch.setattr(gram, "_SPARSE_COST", 1)
    quick = rg.lm("y ~ b * factor(a)", data)
    assert_allclose([quick.coef, quick.se], [plain.coef, plain.se], atol=1e-9)


def test_a_multinomial_with_its_largest_factor_eliminated(monkeypatch):
    random, rows = np.random.default_rng(4), 20_000
    g = random.integers(130, size=rows)
    data = {"y": random.choice(list("abc"), rows), "x": random.normal(size=rows), "g": g}
    data["y"][g == 3] = "a"
    seen, eliminate = [], gram._root_by_cells
    monkeypatch.setattr(gram, "_root_by_cells", lambda *given: seen.append(1) or eliminate(*given))
    quick = rg.multinomial("y ~ x + factor(g) + I(g == 7)", data)
    monkeypatch.setattr(multinomial, "_MANY_LEVELS", 10**6)
    plain = rg.multinomial("y ~ x + factor(g) + I(g == 7)", data)
    assert seen
    assert_allclose([quick.coef, quick.se], [plain.coef, plain.se], atol=1e-7)


def test_blocks_lead_a_gaussian_process_to_the_same_optimum(monkeypatch):
    random = np.random.default_rng(5)
    x, z = random.uniform(0, 6, (2, 700))
    data = {"x": x, "z": z, "y": np.sin(3 * x) + z / 3 + random.normal(0, 0.2, 700)}
    plain = rg.gp("y ~ x + z", data)
    monkeypatch.setattr(hyperparameters, "_FEW", 80)
    quick = rg.gp("y ~ x + z", data)
    assert quick.loglik == pytest.approx(plain.loglik, abs=0.1)
    assert_allclose(quick.predict(data), plain.predict(data), atol=0.005)
