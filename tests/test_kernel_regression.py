"""Nadaraya-Watson regression against its definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import regressa as rg


def rows(count, width):
    random = np.random.default_rng(count)
    x = random.normal(size=(count, width))
    data = {f"x{j}": x[:, j] for j in range(width)}
    return x, data | {"y": np.sin(2 * x[:, 0]) + random.normal(0, 0.3, count), "w": random.uniform(0.5, 2, count)}


def plain(x, data, points, widths, without_own=False):
    logs = np.log(data["w"]) - 0.5 * np.square((points[:, None] - x) / widths).sum(axis=2)
    if without_own:
        np.fill_diagonal(logs, -np.inf)
    return softmax(logs, axis=1) @ data["y"]


@pytest.mark.parametrize(
    ("count", "width", "allowed"), [(3000, 1, 1e-9), (3000, 4, 1e-9), (6000, 1, 1e-6), (6000, 2, 1e-4)]
)
def test_it_is_the_weighted_mean_near_and_far(count, width, allowed):
    x, data = rows(count, width)
    widths, points = np.linspace(0.1, 0.3, width), np.r_[x[:230], 30 * x[:20]]
    fit = rg.kernel("y ~ . - w", data, bandwidth=widths, weights="w")
    found = fit.predict({f"x{j}": points[:, j] for j in range(width)})
    assert_allclose(found, plain(x, data, points, widths), 0, allowed)
    assert_allclose(list(fit.bandwidth.values()), widths)


def test_far_from_the_data_it_gives_the_nearest_response():
    x, data = rows(200, 1)
    found = rg.kernel("y ~ x0", data).predict({"x0": [-1e300, -1e20, -1e3, 1e3, 1e20, 1e300]})
    assert_allclose(found, np.repeat(data["y"][[x.argmin(), x.argmax()]], 3))


def test_the_bandwidth_has_the_least_leave_one_out_error():
    x, data = rows(300, 1)
    fit = rg.kernel("y ~ x0", data, weights="w")

    def error(width):
        return np.average((plain(x, data, x, width, True) - data["y"]) ** 2, weights=data["w"]) ** 0.5

    assert_allclose(fit.cv_rmse, error(fit.bandwidth["x0"]))
    assert fit.cv_rmse <= min(map(error, np.geomspace(0.01, 3, 60))) * (1 + 1e-4)


def test_idle_columns_are_smoothed_away_in_any_units():
    _, data = rows(400, 3)
    fit = rg.kernel("y ~ x0 + x1 + x2", data)
    assert min(fit.bandwidth["x1"], fit.bandwidth["x2"]) > 5 * fit.bandwidth["x0"]
    other = rg.kernel("y ~ x0 + x1 + x2", data | {"x0": data["x0"] * 1e6 + 5, "y": data["y"] / 1000})
    assert_allclose(other.predict() * 1000, fit.predict(), 0, 1e-6)


def test_frequencies_repeat_rows():
    _, data = rows(100, 2)
    counts = np.arange(100) % 3
    counted = rg.kernel("y ~ x0 + x1", data, bandwidth=0.4, freq_weights=counts)
    repeated = rg.kernel("y ~ x0 + x1", {name: np.repeat(each, counts) for name, each in data.items()}, bandwidth=0.4)
    assert_allclose(counted.predict(data), repeated.predict(data))


@pytest.mark.parametrize("bandwidth", [0, -1, np.nan, "wide", [1, 2], 1e-200, None])
def test_a_bad_bandwidth_is_refused(bandwidth):
    with pytest.raises(rg.OptionError, match="bandwidth"):
        rg.kernel("y ~ x0", rows(50, 1)[1], bandwidth=bandwidth)
