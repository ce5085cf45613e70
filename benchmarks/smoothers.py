"""Time loess against statsmodels' lowess, and Parzen densities against SciPy, scikit-learn and KDEpy."""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from importlib.util import find_spec

import numpy as np
import polars as pl

import regressa as rg
from benchmarks import timing
from benchmarks.adapters import OURS
from benchmarks.race import Entry, Race

ALLOWED = 1e-3  # of the response's standard deviation, or of the highest density
ALLOWED_IN_3D = 1e-2  # KDEpy does not reach the other with 33 million nodes
SPAN, CHECKED = 2 / 3, 200
Attempt = tuple[str, Callable[[], np.ndarray]]


def run(tools: list[str]) -> list[Race]:
    return [_loess(tools), _parzen(1, tools), _parzen(3, tools)]


def _first_accurate(
    attempts: Iterable[Attempt], error: Callable[[np.ndarray], float], scale: float = 1.0, allowed: float = ALLOWED
) -> Entry:
    """The first of ever slower settings that is accurate, or the last. `scale` extends the time to all the points."""
    for setting, call in attempts:
        seconds, values = timing.once(call)
        remark = f"{setting}error {(worst := error(values)):.1e}"
        if worst <= allowed:
            break
    seconds = timing.measure(call)[0] if seconds < 1 else seconds
    print(f"{remark}: {seconds * scale:.3g} s", file=sys.stderr)
    return Entry((seconds * scale,), True, None if worst <= allowed else f"its error is {worst:.1e}", remark)


def _ours(call: Callable[..., np.ndarray], frame: pl.DataFrame, error: Callable[[np.ndarray], float]) -> Entry:
    call(frame)
    first, second = (_first_accurate([("", partial(call, each))], error) for each in (frame.to_pandas(), frame))
    return Entry(first.times + second.times, True, second.disagreement, second.remark)


def _loess(tools: list[str]) -> Race:
    random, race = np.random.default_rng(0), Race("loess, 500,000 rows", 2)
    x = random.uniform(0, 10, 500_000)
    y = np.sin(x) + x / 5 + random.normal(0, 0.5, len(x))
    exact, nearest = [], int(SPAN * len(x))
    for point in x[:CHECKED]:
        gaps = x - point
        weights = np.maximum(1 - (abs(gaps) / np.partition(abs(gaps), nearest - 1)[nearest - 1]) ** 3, 0) ** 3
        moved = weights * gaps
        sums = [[weights.sum(), moved.sum()], [moved.sum(), moved @ gaps]]
        exact.append(np.linalg.solve(sums, [weights @ y, moved @ y])[0])

    def error(values: np.ndarray) -> float:
        return abs(values[:CHECKED] - exact).max() / y.std()

    if OURS in tools:
        frame = pl.DataFrame({"x": x, "y": y})
        race.entries[OURS] = _ours(lambda data: rg.loess("y ~ x", data, span=SPAN, degree=1).predict(), frame, error)
    if "statsmodels" in tools:
        from statsmodels.nonparametric.smoothers_lowess import lowess

        call = partial(lowess, y, x, SPAN, 0, missing="none", return_sorted=False)
        deltas = (0.5, 0.35, 0.25, 0.2, 0.15, 0.1, 0.07, 0.05, 0.03)
        race.entries["statsmodels"] = _first_accurate(((f"delta {d}, ", partial(call, d)) for d in deltas), error)
    return race


def _parzen(width: int, tools: list[str]) -> Race:
    random, race = np.random.default_rng(width), Race(f"Parzen density, 100,000 points in {width}-D", 2)
    x = random.normal(size=(100_000, width)) + 2.5 * (random.random((100_000, 1)) < 0.4)
    x = np.ascontiguousarray(np.linalg.solve(np.linalg.cholesky(np.atleast_2d(np.cov(x.T))), x.T).T)  # for SciPy
    bandwidth, few = len(x) ** (-1 / (width + 4)), x[:CHECKED]
    exact = np.array([np.exp(-0.5 * np.square((x - point) / bandwidth).sum(axis=1)).mean() for point in few])
    allowed = ALLOWED if width == 1 else ALLOWED_IN_3D
    exact /= (bandwidth * np.sqrt(2 * np.pi)) ** width

    def error(values: np.ndarray) -> float:
        return abs(values[:CHECKED] - exact).max() / exact.max()

    if OURS in tools:
        frame = pl.DataFrame(x, orient="row")
        race.entries[OURS] = _ours(lambda data: rg.density("~ .", data, bandwidth=bandwidth).predict(), frame, error)
    if "KDEpy" in tools and find_spec("KDEpy"):
        sizes = (128, 192, 256, 384, 512, 1024) if width == 1 else (64, 80, 96, 112, 128, 144, 160, 192)
        attempts = ((f"{size} nodes a side, ", partial(_kdepy, x, bandwidth, size)) for size in sizes)
        race.entries["KDEpy"] = _first_accurate(attempts, error, 1, allowed)
    if "SciPy" in tools:
        from scipy.stats import gaussian_kde

        race.entries["SciPy"] = _first_accurate([("", partial(gaussian_kde(x.T), few.T))], error, len(x) / CHECKED)
    if "scikit-learn" in tools:
        from sklearn.neighbors import KernelDensity

        tree = KernelDensity(bandwidth=bandwidth, atol=allowed * exact.max()).fit(x)
        attempt = "", lambda: np.exp(tree.score_samples(few))
        race.entries["scikit-learn"] = _first_accurate([attempt], error, len(x) / CHECKED, allowed)
    return race


def _kdepy(x: np.ndarray, bandwidth: float, size: int) -> np.ndarray:
    """It gives a grid, from which the points are read by linear interpolation."""
    from KDEpy import FFTKDE
    from scipy.ndimage import map_coordinates

    grid, heights = FFTKDE(bw=bandwidth).fit(x).evaluate(size if x.shape[1] == 1 else (size,) * x.shape[1])
    places = (x - grid[0]) * ((size - 1) / (grid[-1] - grid[0]))
    return map_coordinates(heights.reshape((size,) * x.shape[1]), places.T, order=1)
