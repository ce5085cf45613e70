"""Loess against R's numbers, and against a plain fit at each point."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regressa as rg

R = json.loads((Path(__file__).parent / "answers" / "loess.json").read_text())


def plain(x, y, points, span, degree):
    """The fit and the sum of its squared weights, for predictors that are already on one scale."""
    x, found = x.reshape(len(y), -1), []
    for point in points.reshape(len(points), -1):
        distances = np.linalg.norm(x - point, axis=1)
        radius = np.sort(distances)[int(len(y) * span + 1e-5) - 1]
        near = distances < radius
        roots = (1 - (distances[near] / radius) ** 3) ** 1.5
        centre = np.average(x[near], axis=0, weights=roots**2)
        u = (np.vstack([x[near], point]) - centre).T
        columns = [np.ones(u.shape[1]), *u[: len(u) * degree]]
        columns += [u[i] * u[j] for i in range(len(u)) for j in range(i + 1) if degree == 2]
        sizes = np.linalg.norm(np.array(columns)[:, :-1] * roots, axis=1)
        design = np.array(columns).T / np.where(sizes > 0, sizes, np.inf)
        shares = design[-1] @ np.linalg.pinv(design[:-1] * roots[:, None], 1e-14) * roots
        found.append((shares @ y[near], shares @ shares))
    return np.array(found).T


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: f"{case['formula']} {case['options']}")
def test_it_gives_the_answers_of_r(case):
    fit = rg.loess(case["formula"], R["data"], **case["options"])
    table = fit.predict(R["new"], interval="confidence")
    assert_allclose(fit.predict()[::6], case["fitted"], 1e-9)
    assert_allclose(table["estimate"], case["predicted"], 1e-9)
    if case["options"]["weights"] == "some":  # R has no errors then, and counts the rows of weight zero
        assert fit.nobs == 86
        assert np.isfinite(table["std_error"].to_numpy()).all()
        return
    assert_allclose(table["std_error"], case["errors"], 1e-9)
    assert_allclose(
        [fit.sigma, fit.df_residual, fit.enp, fit.trace], [case[k] for k in ("sigma", "df", "enp", "trace")]
    )


SHAPES = {
    "even": lambda random, n: random.random(n),
    "skewed": lambda random, n: np.exp(3 * random.normal(size=n)),
    "heavy tails": lambda random, n: random.standard_cauchy(n),
    "clumps": lambda random, n: random.integers(0, 5, n) + 1e-3 * random.normal(size=n),
    "tight clumps": lambda random, n: random.integers(0, 3, n) + 1e-5 * random.normal(size=n),
    "ties": lambda random, n: np.round(random.exponential(size=n), 2),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("span", "degree"), [(0.75, 2), (0.1, 1)])
def test_interpolation_keeps_its_promise(shape, span, degree):
    random = np.random.default_rng(1)
    x = SHAPES[shape](random, 7000)
    y = np.sin(9 * x.argsort().argsort() / len(x)) + random.normal(0, 0.5, len(x))
    fit, points = rg.loess("y ~ x", {"x": x, "y": y}, span=span, degree=degree), np.r_[x[:80], x.min(), x.max()]
    table, (exact, squares) = fit.predict({"x": points}, interval="confidence"), plain(x, y, points, span, degree)
    assert abs(table["estimate"].to_numpy() - exact).max() < 1e-3 * y.std()
    assert_allclose(table["std_error"], fit.sigma * np.sqrt(squares), 0.015)


def test_up_to_5000_rows_nothing_is_interpolated():
    x, noise = np.random.default_rng(2).normal(size=(2, 5000))
    y, points = np.cos(2 * x) + noise, np.r_[x[:30], -6, 6]
    assert_allclose(rg.loess("y ~ x", {"x": x, "y": y}).predict({"x": points}), plain(x, y, points, 0.75, 2)[0], 1e-9)


def test_many_rows_in_two_columns_on_any_threads():
    random = np.random.default_rng(3)
    x = np.exp(random.normal(0, 0.5, (9000, 2)))
    data = {"a": x[:, 0], "b": x[:, 1], "y": np.sin(x).sum(axis=1) + random.normal(0, 0.5, len(x))}
    fit = rg.loess("y ~ a + b", data, normalize=False)
    found = fit.predict({name: values[:60] for name, values in data.items()})
    assert "interpolated" in str(fit)
    assert abs(found - plain(x, data["y"], x[:60], 0.75, 2)[0]).max() < 1e-3 * data["y"].std()
    with rg.options(threads=1):
        assert rg.loess("y ~ a + b", data, normalize=False).sigma == fit.sigma


def test_the_chosen_span_follows_the_curve():
    random = np.random.default_rng(4)
    x, noise = random.random(400), random.normal(0, 0.3, 400)
    wavy, flat = (rg.loess("y ~ x", {"x": x, "y": y + noise}, span="cv") for y in (np.sin(40 * x), x))
    assert wavy.span < 0.2 < 0.5 < flat.span
    assert np.std(wavy.predict() - np.sin(40 * x)) < 0.12
    assert wavy.span == wavy.cv_curve.sort("mse")["span"][0]
    noise[::20] += 30
    robust = rg.loess("y ~ x", {"x": x, "y": np.sin(20 * x) + noise}, span="cv", family="symmetric")
    assert np.std(robust.predict() - np.sin(20 * x)) < 0.12


def test_units_change_nothing_and_frequencies_repeat_rows():
    data = {name: np.array(values) for name, values in R["data"].items()}
    moved = data | {"a": data["a"] * 1e-9, "b": data["b"] + 1e6, "y": data["y"] * 1e12}
    assert_allclose(rg.loess("y ~ a + b", moved).predict() / 1e12, rg.loess("y ~ a + b", data).predict(), 1e-8)
    counts = data["tied"] % 3
    counted = rg.loess("y ~ a + b", data, freq_weights=counts)
    repeated = rg.loess("y ~ a + b", {name: np.repeat(values, counts) for name, values in data.items()})
    assert_allclose(counted.predict(data), repeated.predict(data), 1e-9)
    assert_allclose(counted.sigma, repeated.sigma)


def test_neighbourhoods_that_settle_no_polynomial_still_give_a_sensible_fit():
    x = np.repeat([1.0, 2.0, 3.0], 20)
    data = {"x": x, "y": 100 + 10 * x + np.tile([-1, 1], 30)}
    for span in (0.75, 0.2):
        assert_allclose(rg.loess("y ~ x", data, span=span).predict({"x": [1, 1.5, 2]}), [110, 115, 120])
    assert_array_equal(rg.loess("y ~ x", {"x": x, "y": 0 * x + 7}, family="symmetric").predict(), 7)
    twice = rg.loess("y ~ a + I(2 * a + 1)", R["data"])
    assert_allclose(twice.predict(), rg.loess("y ~ a", R["data"]).predict(), 1e-7)


def test_rows_of_weight_zero_do_not_inflate_the_robust_scale():
    x, noise = np.random.default_rng(5).normal(size=(2, 900))
    fit = rg.loess("y ~ x", {"x": x, "y": x + noise}, family="symmetric", weights=np.arange(900) % 2)
    assert fit.sigma == pytest.approx(1, abs=0.12)


def test_prediction_intervals_use_the_rows_weights():
    fit = rg.loess("y ~ a", R["data"], weights="w")
    mean, new = (fit.predict(R["data"], interval=kind) for kind in ("confidence", "prediction"))
    reach = (mean["upper"] - mean["estimate"]) / mean["std_error"]
    spread = np.sqrt(mean["std_error"].to_numpy() ** 2 + fit.sigma**2 / np.array(R["data"]["w"]))
    assert_allclose(new["upper"] - new["estimate"], reach * spread)
    assert new.equals(fit.predict(interval="prediction"))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a", {"span": 0.02}, "span of at least 0.045"),
        ("y ~ a", {"span": -1}, "span must be"),
        ("y ~ a", {"degree": 3}, "degree must be"),
        ("y ~ a", {"family": "poisson"}, "symmetric"),
        ("y ~ a:b", {}, "interactions itself"),
        ("y ~ a + offset(b)", {}, "no offset"),
        ("factor(tied) ~ a", {}, "predicts one number"),
        ("y ~ a + factor(tied)", {}, "lower degree or fewer"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(rg.RegressaError, match=message):
        rg.loess(formula, R["data"], **options)


def test_work_beyond_memory_is_refused():
    with rg.options(memory="1MB"), pytest.raises(rg.DataError, match=r"rg\.forest"):
        rg.loess("y ~ a", R["data"], freq_weights=1000)


@pytest.mark.parametrize("width", [3, 4])
def test_interpolation_keeps_its_promise_in_more_columns(width):
    random = np.random.default_rng(6)
    x = 3 * (np.arange(8000) % 2)[:, None] + random.normal(0, 0.1, (8000, width))
    y = np.sin(x).sum(axis=1) + x[:, 0] * x[:, 1] / 3 + random.normal(0, 0.3, len(x))
    data = {f"x{j}": x[:, j] for j in range(width)} | {"y": y}
    fit = rg.loess("y ~ .", data, degree=1, span=1, normalize=False)
    assert "interpolated" in str(fit)
    found = fit.predict({name: values[:100] for name, values in data.items()})
    assert abs(found - plain(x, y, x[:100], 1, 1)[0]).max() < 1e-3 * y.std()


@pytest.mark.parametrize("shape", ["skewed", "clumped", "stepped", "rare"])
def test_a_lattice_of_moments_keeps_the_promise(shape, tmp_path):
    random = np.random.default_rng(7)
    x = random.normal(size=(12_000, 3))
    if shape == "skewed":
        x[:, 0], x[:, 1], x[0, 2] = np.exp(x[:, 0]), np.round(8 * x[:, 1]) / 8, 500
    elif shape == "clumped":
        x = x / 2 + random.normal(0, 1, (12, 3))[random.integers(12, size=len(x))]
    elif shape == "stepped":
        x[:, 2] = random.integers(4, size=len(x))
    else:
        x[:, 2] = random.integers(1, 4, len(x)) * 50 * (random.random(len(x)) < 0.003)
    y = np.sin(x).sum(axis=1) + random.normal(0, 0.5, len(x))
    fit = rg.loess("y ~ .", dict(zip("abc", x.T, strict=True)) | {"y": y}, normalize=False)
    assert len(fit._smoother.nodes.moments) < len(x) * 0.75
    points = np.vstack([x[1:40], x[np.argsort(-abs(x).sum(axis=1))[1:200:10]], [[9, 9, 9]]])
    new, (exact, squares) = dict(zip("abc", points.T, strict=True)), plain(x, y, points, 0.75, 2)
    table = fit.predict(new, interval="confidence")
    assert abs(table["estimate"].to_numpy() - exact).max() < 1e-3 * y.std()
    assert_allclose(table["std_error"], fit.sigma * np.sqrt(squares), 0.01)
    fit.save(tmp_path / "fit.model")
    with rg.options(threads=1):
        alone = rg.load(tmp_path / "fit.model").predict({name: values[:1] for name, values in new.items()})
    assert_allclose(alone, table["estimate"][0], 1e-8)


@pytest.mark.parametrize("rank", [1, 7, 1500, 2999, 3000])
def test_radii_are_those_of_sorting(rank):
    from regressa.kernels.radii import Leaves

    random = np.random.default_rng(8)
    for x in (random.standard_cauchy((3000, 4)), random.integers(3, size=(3000, 3)) * 1.0, np.ones((3000, 3))):
        points = np.vstack([x[:30], x[:5] + 0.3, 1e50 * x[:1]])
        expected = np.sort(np.linalg.norm(points[:, None] - x, axis=2))[:, rank - 1]
        assert_allclose(Leaves(x).radii(points, rank), expected, 1e-14)
