"""The fit of a hidden Markov model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from regressa.arrays import Array, Floats, Integers, Mask
from regressa.data.output import Frame, frame
from regressa.data.source import Data, Source
from regressa.data.table import Table
from regressa.design.recipe import OFFSET, WEIGHTS, PerRow
from regressa.design.tiles import Tile, Tiles
from regressa.display.summary import Summary
from regressa.errors import DataError, OptionError, listing
from regressa.inference.distributions import tail_of
from regressa.inference.intervals import Band
from regressa.latent.observed import Observed
from regressa.latent.switching import Chain, Switching, advanced, long_run
from regressa.models.coefficient_fit import Cluster, Vcov
from regressa.models.fit import Fit
from regressa.models.regime_fit import RegimeFit
from regressa.models.storage import saveable
from regressa.models.time_fit import TimeFit, place
from regressa.models.timeline import SEQUENCE, Places, Timeline
from regressa.models.training import Unseen, require_count
from regressa.resources import require_memory_for
from regressa.threads import computing


def in_order(rows: Observed, line: Timeline) -> tuple[Observed, Integers, Mask]:
    """The rows in time, their steps, and which steps begin a sequence."""
    steps, fresh = line.steps[rows.places], np.zeros(len(line), bool)
    fresh[line.starts[:-1]] = True
    if (steps[1:] < steps[:-1]).any():
        order = np.argsort(steps)
        rows, steps = rows.take(order), steps[order]
    return rows, steps, fresh


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class HmmFit(RegimeFit, TimeFit):
    """Given `data`, the members that tell the states read it as series of its own, with responses."""

    _transition: Floats
    _initial: Floats
    _filtered: Floats  # by state and step
    _smoothed: Floats
    _path: Array

    _noun: ClassVar[str] = "state"

    @property
    def states(self) -> int:
        return len(self._shares)

    @property
    def transition(self) -> Floats:
        """The chance of a step from the row's state to the column's."""
        return self._transition.copy()

    @property
    def initial(self) -> Floats:
        """The chances of the states at a sequence's first step."""
        return self._initial.copy()

    @property
    def durations(self) -> Floats:
        """The expected number of steps in a stay in each state."""
        leaving = (self._transition * (1 - np.eye(self.states))).sum(axis=1)
        return np.where(leaving > 1e-20, 1 / np.maximum(leaving, 1e-20), np.inf)

    @property
    def stationary(self) -> Floats:
        """The chances of the states in the long run."""
        return self._long_run.copy()

    @computing
    def filtered(self, data: Data = None) -> Frame:
        """Each row's likeliest `state` and `probability_1`, `probability_2`, ..., given its sequence up to it."""
        return self._by_row(data, "filtered")

    @computing
    def smoothed(self, data: Data = None) -> Frame:
        """Each row's likeliest `state` and `probability_1`, `probability_2`, ..., given its whole sequence."""
        return self._by_row(data, "smoothed")

    @computing
    def viterbi(self, data: Data = None) -> Integers:
        """Each row's state, from 1, on the likeliest path."""
        if data is None:
            return self._path[self._timeline.steps].astype(np.int64) + 1
        problem, chain, line, _ = self._decoding(data)
        return problem.path(chain)[line.steps].astype(np.int64) + 1

    @computing
    def predict(
        self,
        data: Data = None,
        *,
        state: int | None = None,
        interval: Literal["prediction"] | None = None,
        level: float = 0.95,
        unseen: Unseen = "error",
        offset: PerRow = None,
        weights: PerRow = None,
    ) -> Any:
        """The mean over the smoothed states at a training time, and over the forecast ones at a later time.

        Args:
            data: Rows with the predictors; by default the training rows.
            state: Predict from this hidden state alone, counting from 1.
            interval: Add an interval for a new response, with equal tails.
            level: The interval's probability.
            unseen: With nan, a level that training did not have gives NaN, and is no error.
            offset: In place of the offset that the fit was given as an option.
            weights: The new rows' prior weights or trials, for a prediction interval.
        """
        return self._predicted(data, state, interval, level, unseen, offset, weights)

    @computing
    def forecast(
        self, steps: Data | int = 1, *, level: float = 0.95, offset: PerRow = None, weights: PerRow = None
    ) -> Frame:
        """Predictions with intervals and the states' chances, for a number of steps or for rows with the predictors.

        Rows without the time column continue their sequences, a step each.
        """
        line, tail = self._timeline, tail_of(level)
        if isinstance(steps, int | np.integer):
            tiles, labels = self._next_steps(int(steps), offset, weights)
            pandas = self._origin.pandas
        else:
            tiles, source, _ = Fit._for_interval(self, "prediction", self._here(steps), "error", offset, weights)
            timed = line.time if line.time and line.time.kinds.keys() <= set(source.names(line.time.kinds)) else None
            time, sequence = (each.read(source) if each else None for each in (timed, line.sequence))
            place(tiles.table, line.places(tiles.table.rows, time, sequence))
            labels, pandas = {}, source.pandas

        def work(tile: Tile) -> list[Floats]:
            return [*self._interval(tile, chances := self._chances(tile), tail), *chances]

        found = tiles.per_row(work, 4 + self.states)
        columns = dict(zip(Band._fields, found, strict=False))
        return frame(labels | columns | self._labelled(found[4:]), pandas=pandas, index=tiles.table.index)

    def summary(self, *, vcov: Vcov | None = None, cluster: Cluster = None) -> Summary:
        self._require_own(vcov, cluster)
        more = {"Duration": self.durations} | {
            f"To {k + 1}": each.round(4) for k, each in enumerate(self._transition.T)
        }
        count = len(self._timeline.labels)
        return self._summary("Hidden Markov regression", more, [f"There are {count:,} sequences."] * (count > 1))

    def _next_steps(self, steps: int, offset: PerRow, weights: PerRow) -> tuple[Tiles, dict[str, Any]]:
        require_count("steps", steps, 1)
        line, recipe = self._timeline, self._design.recipe
        if needed := listing(sorted({name for each in recipe.for_prediction for name in each.columns()})):
            raise OptionError(f"A forecast needs future values of {needed}. Give rows with them, in place of a number.")
        rows = steps * len(line.labels)
        require_memory_for(f"A forecast of {rows:,} rows", 100.0 * rows * self.states, "Ask for fewer steps")
        places = Places((line.starts[1:] - 1).repeat(steps), np.tile(np.arange(1, steps + 1), len(line.labels)))
        tiles = Fit._for_interval(self, "prediction", {"(row)": places.ahead}, "error", offset, weights).tiles
        place(tiles.table, places)
        labels = {SEQUENCE: line.columns(places.step)[SEQUENCE]} if line.sequence else {}
        return tiles, labels | {"ahead": places.ahead}

    @cached_property
    def _long_run(self) -> Floats:
        return long_run(self._shares, self._transition)

    @property
    def _opening(self) -> Floats:
        """For a new sequence. One sequence's first state says little of another's."""
        return self._initial if len(self._timeline.labels) > 1 else self._long_run

    def _chances(self, tile: Tile) -> Floats:
        step, ahead = self._places(tile)
        chances = self._smoothed[:, step]
        chances[:, step < 0] = self._opening[:, None]
        chances[:, ahead < 0] = self._long_run[:, None]
        return advanced(chances, self._transition, np.maximum(ahead, 0).astype(np.int64))

    def _by_row(self, data: Data, kind: str) -> Frame:
        if data is None:
            chances, own = getattr(self, f"_{kind}")[:, self._timeline.steps], self._source
            index = own.data.index if own and own.pandas and len(own.data) == chances.shape[1] else None
            return frame(self._labelled(chances), pandas=self._origin.pandas, index=index)
        problem, chain, line, (tiles, source) = self._decoding(data)
        chances = getattr(problem.posterior(chain), kind)[:, line.steps]
        return self._row_table(self._labelled(chances), tiles, source)

    def _decoding(self, data: Data) -> tuple[Switching, Chain, Timeline, tuple[Tiles, Source]]:
        data, known = self._here(data), self._timeline
        tiles, source, _ = Fit._with_response(self, data, "counted", "error", {WEIGHTS: None, OFFSET: None})
        if any(each.is_array for each in known.markers):
            raise OptionError("The fit had an array as its time or sequence, which other rows lack. Name a column.")
        kinds = {name: kind for each in known.markers for name, kind in each.kinds.items()}
        for each in known.markers:
            each.read(source)  # names a column that is missing
        rows = Observed.of(tiles, np.eye(self._design.size))
        if not len(rows):
            raise DataError("No row has both a response and its predictors, so nothing tells of the states.")
        table = source.read(kinds, local=True) if kinds else Table({}, tiles.table.rows)
        line = Timeline.of(known.time, known.sequence, table, [], False)
        rows, steps, fresh = in_order(rows, line)
        own, lines = self._regressions(rows)
        chain = Chain(lines, self.transition, self._opening.copy())
        return Switching(own, steps, fresh), chain, line, (tiles, source)

    def _augmented(self, tiles: Tiles, source: Source, unseen: Unseen, offset: PerRow) -> dict[str, Any]:
        columns = super()._augmented(tiles, source, unseen, offset)
        return columns | self._labelled(tiles.per_row(self._chances, self.states))

    def _verify(self) -> None:
        count, steps = self.states, len(self._timeline)
        whole = self._transition.shape == (count, count) and self._initial.shape == (count,) and count < 128
        if not (whole and self._filtered.shape == self._smoothed.shape == (count, steps) and len(self._path) == steps):
            raise ValueError("the states do not fit the steps")
        super()._verify()
