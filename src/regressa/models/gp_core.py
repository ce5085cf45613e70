"""From tiles to a Gaussian process's standardised rows, and conditioning on them within the memory allowed."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple

import numpy as np

from regressa import resources
from regressa.arrays import Floats
from regressa.design.design import Design
from regressa.design.learning import Census
from regressa.design.rows import drawn
from regressa.design.tiles import Tile, Tiles
from regressa.errors import ConvergenceError, DataError
from regressa.kernels.covariances import Covariance
from regressa.kernels.evidence import Observed
from regressa.kernels.hyperparameters import SPREAD_ROWS
from regressa.kernels.inducing import MOST_POINTS, candidates_for, choose_points
from regressa.kernels.notation import Inputs
from regressa.kernels.posterior import Conditioned, Sums
from regressa.metrics import Errors
from regressa.models.features import Features
from regressa.models.storage import saveable
from regressa.sweep import add_up

EXACT_ROWS = 5000
_SAMPLE_ROWS, _SAMPLE_CELLS = 100_000, 2**22

saveable(Conditioned)
saveable(Sums)


@saveable
class Standardised(NamedTuple):
    features: Features
    centre: float  # of the response less any offset
    scale: float
    weight: float  # the mean prior weight

    @staticmethod
    def of(tiles: Tiles, census: Census, bounded: bool) -> "Standardised":
        """A `bounded` kernel is not upset by far rows, so there outliers do not set a column's unit."""

        def work(tile: Tile) -> tuple[Errors, float, float]:
            y = _response(tile)
            return Errors.of(y, 0 * y, tile.weights), y.min(initial=np.inf), y.max(initial=-np.inf)

        parts, lows, highs = zip(*tiles.each(work), strict=True)
        whole, features = reduce(Errors.merged, parts), Features.of(tiles)
        if bounded and (
            bulk := features.without_outliers(features.sampled(tiles, EXACT_ROWS / census.counted, 0), 0.01)
        ):
            features = bulk.features
        centre, scale = float(whole.mean), float(np.sqrt(whole.variation / whole.weight))
        if min(lows) == max(highs):
            centre, scale = float(min(lows)), abs(float(min(lows))) or 1.0
        if not 1e-150 < scale < 1e150:
            raise DataError("The response's variance is beyond what a float can hold. Give it in other units.")
        return Standardised(features, centre, scale, float(whole.weight / census.observations))

    def inputs(self, design: Design) -> Inputs:
        features, layout = self.features, design.layout
        terms = layout.term_of[np.r_[features.columns, features.references[:, 0]]].tolist()
        numeric = [*(layout.number_of[features.columns] >= 0).tolist(), *[False] * len(features.references)]
        keys = [(term, place if numeric[place] else -1) for place, term in enumerate(terms)]
        groups, labels = {key: k for k, key in enumerate(dict.fromkeys(keys))}, design.recipe.term_labels
        units = features.scale / design.column_scale[features.columns]
        return Inputs(
            tuple(labels[term] if place < 0 else features.names[place] for term, place in groups),
            tuple(labels[term] for term, _ in groups),
            np.array([1.0 if place < 0 else units[place] for _, place in groups]),
            np.array([place >= 0 for _, place in groups]),
            np.array([groups[key] for key in keys]),
        )

    def observed(self, tile: Tile) -> Observed:
        counts = np.ones(tile.count) if tile.frequency is None else tile.frequency
        y = (_response(tile) - self.centre) / self.scale
        return Observed(self.features.matrix(tile), y, tile.precision / self.weight, counts)

    def gathered(self, tiles: Tiles) -> Observed:
        return Observed.joined(list(tiles.each(self.observed)))

    def sampled(self, tiles: Tiles, rows: int, points: int | None, seed: int) -> Observed:
        """About as many rows as the search and the choice of points can use."""
        wanted = max(min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(self.features.names)), candidates_for(points or 0))

        def work(tile: Tile) -> Observed:
            return self.observed(drawn(tile, wanted / rows, seed))

        return Observed.joined(list(tiles.each(work)))


def _response(tile: Tile) -> Floats:
    return tile.y if tile.offset is None else tile.y - tile.offset


def exact_bytes(rows: int, columns: int) -> float:
    return 8.0 * rows * (rows + 4 * columns + 1024 * resources.current().threads)


def require_room(rows: int, columns: int, exact: bool, points: int | None) -> None:
    if exact:
        subject, remedy = f"An exact Gaussian process on {rows:,} rows", "Use inducing points, as with inducing=500"
        return resources.require_memory_for(subject, exact_bytes(rows, columns), remedy)
    most, threads = min(points or MOST_POINTS, rows), resources.current().threads
    choosing = 8.0 * min(candidates_for(most), rows) * (most + 4 * columns)
    sweeping = 8.0 * most * ((3 + 3 * threads) * most + 2048 * threads)
    needed = max(choosing, sweeping, exact_bytes(min(rows, SPREAD_ROWS), columns))
    subject = f"A Gaussian process with up to {most:,} inducing points"
    return resources.require_memory_for(subject, needed, "Ask for fewer with inducing=, or use rg.forest")


def through_points(
    covariance: Covariance,
    standardised: Standardised,
    tiles: Tiles,
    candidates: Floats,
    observations: float,
    points: int | None,
    seed: int,
    past: Conditioned | None = None,
) -> Conditioned:
    """One sweep over the tiles. The rows behind `past` count too, and its inducing points stay."""
    random, most = np.random.default_rng(seed), points or MOST_POINTS
    earlier = Observed(past.points, *past.rows) if past and past.rows else None
    known = past.points if past and past.sums else candidates[:0]
    candidates = np.concatenate([earlier.x, candidates]) if earlier else candidates
    candidates = candidates[random.permutation(len(candidates))[: candidates_for(most)]]
    chosen = choose_points(covariance, known, candidates, most, None if points else observations, random)

    def sweep(root: Floats) -> Sums:
        parts = [tiles.sum(lambda tile: Sums.of(covariance, chosen, root, standardised.observed(tile)))]
        parts += [Sums.of(covariance, chosen, root, earlier)] if earlier else []
        return add_up(parts + ([past.sums.widened(len(chosen))] if past and past.sums else []))

    # A row costs far more here than in a linear model, so tiles are short: the bar moves and Ctrl-C is heard.
    tiles = Tiles(tiles.design, tiles.table).plan()
    tiles.size = min(tiles.size, max(2**32 // len(chosen) ** 2, 4096))
    return Conditioned.through(covariance, chosen, sweep)


@contextmanager
def factorising() -> Iterator[None]:
    try:
        yield
    except np.linalg.LinAlgError:
        raise ConvergenceError(
            "The kernel matrix is singular to working precision. Give a larger noise=, or a rougher kernel such as "
            "matern32."
        ) from None
