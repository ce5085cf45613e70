"""A random forest's predictions, intervals, out-of-bag results and importance."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from regressa import progress
from regressa.arrays import Floats
from regressa.data.output import Frame
from regressa.data.source import Data
from regressa.design.rows import Rows
from regressa.design.tiles import Tile, Tiles
from regressa.display.summary import Grid, Summary, figure
from regressa.errors import DataError, OptionError
from regressa.inference.distributions import tail_of
from regressa.metrics import Errors
from regressa.models.importance import Importance
from regressa.models.storage import saveable
from regressa.models.training import Unseen, require_choice, require_count
from regressa.models.tree_core import TreeCore, load_kernels
from regressa.threads import computing, ordered_map
from regressa.trees import intervals
from regressa.trees.bagging import Bagged, Tally, left_out_by, rises_when_shuffled

for _part in (Errors, intervals.Calibration, intervals.Responses):
    saveable(_part)

_DRAWS_AT_ONCE = 2**21


@saveable
class Bagging(NamedTuple):
    """Rows that are too many for one tree are dealt at random into shares, and each share has its own trees."""

    trees: int
    shares: int
    seed: int

    @property
    def numbers(self) -> list[range]:
        """Each share's trees."""
        count = min(self.shares, self.trees)
        return [range(self.trees * share // count, self.trees * (share + 1) // count) for share in range(count)]

    def rows_of(self, tiles: Tiles, share: int) -> Tiles:
        def chosen(tile: Tile) -> Tile:
            mixed = tile.places.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(32)
            return tile.only(mixed % np.uint64(self.shares) == share)

        return tiles if self.shares == 1 else tiles.changed(chosen)


@saveable
class OutOfBag(NamedTuple):
    errors: Errors
    rows: int  # that some tree left out
    curve: Floats  # the mean squared error as each share's trees are added
    calibration: intervals.Calibration


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class ForestFit(TreeCore):
    """A row's out-of-bag prediction is the average of the trees whose samples left it out."""

    _bagging: Bagging
    _out_of_bag: OutOfBag
    _responses: intervals.Responses

    @property
    def trees(self) -> int:
        return len(self._grove.roots)

    @property
    def oob_scores(self) -> dict[str, float]:
        """MSE, RMSE, MAE and R² of the out-of-bag predictions."""
        errors = self._out_of_bag.errors
        return errors.scores() if errors.weight else dict.fromkeys(("mse", "rmse", "mae", "r2"), np.nan)

    @property
    def oob_curve(self) -> Frame:
        """The out-of-bag error of the first trees, over the rows that those left out."""
        curve, step = self._out_of_bag.curve, len(self._bagging.numbers)
        trees = np.minimum(step * np.arange(1, len(curve) + 1), self.trees)
        return self._table({"trees": trees, "mse": curve.copy(), "rmse": np.sqrt(curve)})

    @computing
    def predict(  # type: ignore[override]
        self,
        data: Data = None,
        *,
        scale: Literal["response", "class"] = "response",
        interval: Literal["prediction"] | None = None,
        level: float = 0.95,
        threshold: float = 0.5,
        unseen: Unseen = "error",
    ) -> Any:
        """The average of the trees; for two classes the probability of the second. With an interval, a table.

        Args:
            data: Rows with the predictors; by default the training rows, which their own trees fit too well.
            scale: Predict the response, or the class.
            interval: Add an interval for a new response.
            level: The share of new responses that the intervals are to cover.
            threshold: The probability above which the class is the second.
            unseen: With nan, a level that training did not have gives NaN, and is no error.
        """
        require_choice("scale", scale, ("response", "class"))
        if interval is None:
            return self._predicted(data, scale, threshold, unseen)
        if interval != "prediction" or scale != "response":
            raise OptionError('A forest has only interval="prediction", on the scale of the response.')
        tail_of(level)

        def columns(means: Floats, draws: Floats) -> Floats:
            ends = intervals.interval(draws, level, self._out_of_bag.calibration)
            lower, upper = np.clip(ends, self._responses.values.min(), self._responses.values.max())
            return np.array([means, draws.std(axis=1), lower, upper])

        return self._from_draws(data, unseen, ("estimate", "std_error", "lower", "upper"), columns)

    @computing
    def quantiles(
        self, data: Data = None, q: float | Sequence[float] = (0.1, 0.5, 0.9), *, unseen: Unseen = "error"
    ) -> Frame:
        """For each row, quantiles of the responses in its leaves, in columns named like q0.5."""
        shares = list(dict.fromkeys(np.ravel(np.array(q, object))))
        if not shares or not all(isinstance(share, Real) and 0 <= float(share) <= 1 for share in shares):
            raise OptionError(f"q must be one or more probabilities, such as [0.1, 0.5, 0.9], not {q!r}.")
        names = [f"q{float(share)}" for share in shares]
        return self._from_draws(data, unseen, names, lambda _, draws: intervals.quantiles(draws, shares))

    @computing
    def oob_predictions(self, *, data: Data = None) -> Floats:
        """For each training row; NaN where every tree saw it, or it does not count."""
        result = np.full(self._origin.rows, np.nan)
        for rows, numbers, left_out in self._left_out(data):

            def work(tree: int, x: Floats = rows.x, left_out: Any = left_out) -> list[Bagged]:
                own, outside = self._grove.only(tree), left_out(tree)
                return [Bagged(own, outside, own.descend(x, outside)[0])]

            tally = Tally(rows)
            list(tally.taking(progress.track(ordered_map(work, numbers), len(numbers), "trees")))
            result[rows.places] = tally.predictions
        return result

    @computing
    def importance(self, *, seed: int = 0, data: Data = None) -> Importance:
        """How much a tree's squared error rises, on the rows that it left out, when a term is shuffled among them."""
        require_count("seed", seed, 0)
        places, found = np.array(self._predictors.places), list[Floats]()
        for rows, numbers, left_out in self._left_out(data):

            def work(tree: int, rows: Rows = rows, left_out: Any = left_out) -> Floats:
                random = np.random.default_rng([seed, tree])
                return rises_when_shuffled(self._grove.only(tree), rows, left_out(tree), places, random)

            found += progress.track(ordered_map(work, numbers), len(numbers), "trees")
        if not len(rises := np.array([each for each in found if len(each)])):
            raise DataError("No tree left out any row, so there is nothing to shuffle. Use more rows or trees.")
        means, names = rises[:, 1:].mean(axis=0), [variable.label for variable in self._design.variables]
        spreads = rises[:, 1:].std(axis=0, ddof=1) if len(rises) > 1 else means * np.nan
        order = np.argsort(-means, kind="stable")
        table = {"predictor": [names[place] for place in order], "importance": means[order], "std_dev": spreads[order]}
        return Importance(self._table(table), "mse", float(rises[:, 0].mean()), _over="trees")

    def summary(self) -> Summary:
        statistics, shares, notes = self._statistics(), self._bagging.shares, self._response_notes()
        facts = [
            ("Rows", f"{self.nobs:,}"),
            ("Trees", f"{self.trees:,}, with {statistics['leaves']:,.0f} leaves on average"),
            ("Predictors for each split", f"{self._rules.tries:,} of {len(self._predictors.names):,}"),
        ]
        if shares > 1:
            notes.append(f"To fit in memory, the rows were dealt at random into {shares:,} shares. Each tree saw one.")
        if (seen := self._out_of_bag.rows) < self.nobs:
            notes.append(f"The out-of-bag scores are of the {seen:,} rows that some tree left out.")
        scores = [figure(self.oob_scores[name]) for name in ("rmse", "mae", "r2")]
        grid = Grid(("", "RMSE", "MAE", "R²"), [("Out of bag", *scores)], "lrrr")
        return Summary("Random forest", self._call(), grid, facts, notes)

    def _statistics(self) -> dict[str, Any]:
        scores = self.oob_scores
        return {
            "nobs": self.nobs,
            "trees": self.trees,
            "max_features": self._rules.tries,
            "leaves": (len(self._grove.nodes) / self.trees + 1) / 2,
            "oob_rmse": scores["rmse"],
            "oob_mae": scores["mae"],
            "oob_r_squared": scores["r2"],
        }

    def _leading(self, predictors: list[str]) -> list[str]:
        """By how often they make the trees' first splits."""
        nodes, places, counts = self._grove.fields, self._grove.roots, np.zeros(len(self._predictors.names))
        for depth in range(4):
            places = places[nodes["link"][places] >= 0]
            counts += np.bincount(nodes["link"][places] // 4, minlength=len(counts)) / 2**depth
            places = np.concatenate([places + nodes["child"][places] + side for side in (0, 1)])
        return self._columns_by(counts)

    def _left_out(self, data: Data) -> Iterator[tuple[Rows, range, Callable[[int], Any]]]:
        """Each share's rows and trees, and what gives the rows that a tree left out."""
        tiles = self._training(data).tiles
        load_kernels("bagging", "descent")
        for share, numbers in enumerate(self._bagging.numbers):
            rows = Rows.joined(list(self._bagging.rows_of(tiles, share).each(self._predictors.rows)))
            yield rows, numbers, partial(left_out_by, len(rows.y), self._bagging.seed)

    def _from_draws(
        self, data: Data, unseen: Unseen, names: Sequence[str], work: Callable[[Floats, Floats], Floats]
    ) -> Frame:
        """`work` makes columns from some rows' predictions and their leaves' responses."""
        if self._family.mean_range == (0, 1):
            raise OptionError("Intervals and quantiles are for a numeric response. This forest predicts a probability.")
        load_kernels("descent")
        step = max(_DRAWS_AT_ONCE // self.trees, 1)

        def each(tile: Tile) -> Floats:
            x = self._predictors.matrix(tile)
            parts = (x[start : start + step] for start in range(0, max(len(x), 1), step))
            return np.hstack([work(*self._responses.draws(self._grove, part)) for part in parts])

        tiles, source, _ = self._to_predict(data, unseen, None)
        return self._row_table(dict(zip(names, tiles.per_row(each, len(names)), strict=True)), tiles, source)

    def _verify(self) -> None:
        values, starts = self._responses
        if not (self._bagging.trees == self.trees == len(starts) and self._bagging.shares > 0 < len(values)):
            raise ValueError("the trees do not match their samples")
        super()._verify()
