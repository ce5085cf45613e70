"""What every fit without a response does: it is a probability density of the formula's columns."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from regressa.arrays import Floats
from regressa.data.output import Frame, unique_names
from regressa.data.source import Data, Source
from regressa.design.design import Design
from regressa.design.recipe import FREQUENCIES, WEIGHTS, PerRow
from regressa.design.tiles import Tile, Tiles
from regressa.errors import DataError, FormulaError
from regressa.kernels.neighbours import extent
from regressa.models.fit import Fit
from regressa.models.training import Training, Unseen, require_choice, require_count, trained, understand
from regressa.resources import options, require_memory_for
from regressa.threads import computing


@dataclass(frozen=True, eq=False, repr=False)
class DistributionFit(Fit):
    """A model defines the three abstract members here, `summary` and `_statistics`. Rows are in the data's units."""

    _count: int  # the rows, each as often as its frequency says

    @abstractmethod
    def _log_density(self, x: Floats) -> Floats:
        """At each row."""

    @abstractmethod
    def _draw(self, count: int, random: np.random.Generator) -> Floats:
        """New rows."""

    @abstractmethod
    def _marginal(self, columns: Sequence[int]) -> Callable[[Floats], Floats]:
        """The log density of some of the columns."""

    def _steps(self, column: int) -> Floats | None:
        """The places at which the density jumps along a column, if it is flat between them."""
        return None

    @property
    def _quick(self) -> bool:
        """Whether a row's density costs about as little as reading it."""
        return False

    @property
    def columns(self) -> tuple[str, ...]:
        return column_names(self._design)

    @property
    def nobs(self) -> int:
        return self._count

    @computing
    def predict(  # type: ignore[override]
        self, data: Data = None, *, scale: Literal["response", "log"] = "response", unseen: Unseen = "error"
    ) -> Floats:
        """The density at each row, NaN where a value is missing.

        Args:
            data: Rows with the formula's columns; by default the training rows.
            scale: With log, the logarithm of a density, which does not underflow far from the data.
            unseen: With nan, a level that training did not have gives NaN, and is no error.
        """
        require_choice("scale", scale, ("response", "log"))
        work = self._mean if scale == "response" else lambda tile: self._log_density(values_of(tile))
        with _threads_for(self._origin.rows * len(self.columns) if data is None else np.inf):
            tiles = self._to_predict(data, unseen, None).tiles
        with _threads_for(tiles.table.rows if self._quick else np.inf):
            return tiles.per_row(work)[0]

    @computing
    def score(  # type: ignore[override]
        self, data: Data = None, *, unseen: Unseen = "error", weights: PerRow = None, freq_weights: PerRow = None
    ) -> dict[str, float]:
        """The log-likelihood of the complete rows, and its mean. The default, the training rows, flatter it."""
        tiles = self._with_response(data, "counted", unseen, {WEIGHTS: weights, FREQUENCIES: freq_weights}).tiles

        def work(tile: Tile) -> Floats:
            return np.array([tile.weight, tile.total(self._log_density(values_of(tile)))])

        weight, total = weighted(tiles).sum(work).tolist()
        if not weight:
            raise DataError("No row is complete and has weight, so there is nothing to score.")
        return {"loglik": total, "mean_loglik": total / weight}

    @computing
    def sample(self, rows: int = 1, *, seed: int = 0) -> Frame:
        """A table of new rows, drawn from the density.

        Args:
            rows: How many.
            seed: Fixes the draws.
        """
        require_count("rows", rows, 0)
        require_count("seed", seed, 0)
        require_memory_for(f"A sample of {rows:,} rows", 32 * rows * len(self.columns), "Draw fewer at a time")
        drawn = self._draw(int(rows), np.random.default_rng(seed)).T
        return self._table(
            {name: _typed(own, self._design.kinds.get(name)) for name, own in zip(self.columns, drawn, strict=True)}
        )

    def _mean(self, tile: Tile) -> Floats:
        return np.exp(self._log_density(values_of(tile)))


class Observed(NamedTuple):
    x: Floats
    weights: Floats | None  # prior weights times frequencies
    nobs: int
    effective: float  # the number of rows of equal weight that would be as informative (Kish)
    ranges: Floats


def estimates_density(model: Callable[..., Any]) -> bool:
    """Whether a model function says that it returns such fits."""
    returned = getattr(model, "__annotations__", {}).get("return")
    return any(isinstance(kind, type) and DistributionFit in kind.__mro__ for kind in get_args(returned) or [returned])


def prepare_distribution(formula: str, data: Data, weights: PerRow, freq_weights: PerRow) -> Training:
    recipe, source = understand(formula, data, weights, freq_weights, None, response=False)
    if recipe.response:
        raise FormulaError(
            f"A density has no response. Put every column after the ~, as in ~ {recipe.response.label} + z."
        )
    if recipe.absorbed or recipe.offsets or not recipe.terms or max(map(len, recipe.terms)) > 1:
        raise FormulaError("The formula of a density is one or more columns joined by +, as in ~ x + log(z).")
    own: Source | None = source if source.repeatable else None
    table = source.read(recipe.wanted)
    with _threads_for(table.rows * len(recipe.terms)):
        training = trained(recipe, table, own, source.pandas, penalised=True)
    for variable in training.tiles.design.variables:
        if variable.factor:
            raise DataError(
                f"{variable.label} is a factor, and a density is of numbers. Leave it out, as in ~ . - "
                f"{variable.label}, or fit each level's rows."
            )
    tiles = training.tiles
    if recipe.weights:  # the census, too, sees weights only beside a response, so the rows of weight zero are still in
        tiles = Tiles(tiles.design, tiles.table).plan()
    return training._replace(tiles=weighted(tiles))


def observed(training: Training, remedy: str) -> Observed:
    """All the rows that count, unless they would not fit in memory."""
    tiles, names, rows = training.tiles, column_names(training.tiles.design), training.origin.census.counted
    require_memory_for(f"A density of {rows:,} rows of {len(names):,} columns", 40 * rows * (len(names) + 1), remedy)

    def work(tile: Tile) -> tuple[Floats, Floats | None, Floats | None]:
        return values_of(tile).T, tile.weights, tile.frequency

    with _threads_for(rows * len(names)):
        parts = list(zip(*tiles.each(work), strict=True))
    columns, weights, counts = (None if each[0] is None else np.concatenate(each, axis=-1) for each in parts)
    assert columns is not None
    if not columns.size:
        raise DataError("Every row has a weight of zero, so there is nothing to fit.")
    lows, highs = extent(columns.T)
    require_spread(names, lows, highs)
    count = effective = columns.shape[1] if counts is None else int(counts.sum())
    if weights is not None and tiles.design.recipe.weights:
        shares = weights / weights.sum()
        effective = 1 / (shares @ (shares if counts is None else shares / counts))
    return Observed(columns.T, weights, count, float(effective), highs - lows)


def require_spread(names: Sequence[str], lows: Floats, highs: Floats) -> None:
    for name, low, high in zip(names, lows, highs, strict=True):
        if low == high:
            raise DataError(f"{name} is {low:g} in every row that is used, so it has no density. Leave it out.")
        if not 1e-290 < high - low < 1e300:
            raise DataError(f"{name} runs from {low:g} to {high:g}, which is beyond the arithmetic. Rescale it.")


def column_names(design: Design) -> tuple[str, ...]:
    names = [
        (expression.column or variable.label) + level
        for expression, variable in zip(design.recipe.variables, design.variables, strict=True)
        for level in variable.levels or ("",)
    ]
    return tuple(unique_names(names))


def values_of(tile: Tile) -> Floats:
    """A row for each kept row."""
    parts = [np.atleast_2d(tile.of_kept(tile.variable(place))) for place in range(len(tile.tiles.design.variables))]
    return (parts[0] if len(parts) == 1 else np.concatenate(parts)).astype(float, copy=False).T


def weighted(tiles: Tiles) -> Tiles:
    """Tiles read their weights along with a response, so without one they are added here."""
    recipe = tiles.design.recipe

    def change(tile: Tile) -> Tile:
        tile = tile.only(np.ones(tile.count, bool))
        tile.prior, tile.frequency = (
            tile._numbers(each) if each else None for each in (recipe.weights, recipe.frequencies)
        )
        tile.weights = tile.precision if tile.frequency is None else tile.precision * tile.frequency
        return tile

    return tiles.changed(change) if recipe.weights or recipe.frequencies else tiles


def _threads_for(cells: float) -> AbstractContextManager[None]:
    """A light pass over few values is done before a second thread has started."""
    return options(threads=1 if cells < 2**18 else None)


def _typed(values: Floats, kind: Any) -> Any:
    if kind == "date":
        return np.rint(values).astype(np.int64).astype("datetime64[D]")
    if kind == "timestamp":
        return np.rint(values * 1e6).astype(np.int64).astype("datetime64[us]")
    return np.ascontiguousarray(values)
