"""What the models of rows in time share: reading the series, and giving any rows their places in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from regressa import resources
from regressa.arrays import Floats, Integers
from regressa.data.files import File
from regressa.data.source import Data, Source
from regressa.data.stored import Stored
from regressa.data.streams import DaskFrame
from regressa.data.subsets import Pool, Subset
from regressa.data.table import Table, Window
from regressa.design.recipe import OFFSET, WEIGHTS, PerRow, Recipe, array_name, split_extras
from regressa.design.tiles import Kept, Tile, Tiles
from regressa.errors import DataError, FormulaError
from regressa.formula.mentions import mentioned
from regressa.models.fit import Fit
from regressa.models.timeline import SEQUENCE, TIME, Marker, Places, Timeline, checksum, recipe_beside
from regressa.models.training import (
    Reread,
    Training,
    Unseen,
    require_order,
    require_response,
    reread,
    trained,
)

_STEP, _AHEAD = "(step)", "(ahead)"


class Series(NamedTuple):
    """The rows that are observations, in the order of their steps. Other steps have none."""

    x: Floats  # the design's working columns, a row for each
    y: Floats
    weights: Floats  # the prior weights times the trials
    trials: Floats | None
    offset: Floats
    steps: Integers
    places: Integers  # in the input

    @staticmethod
    def of(tiles: Tiles, steps: Integers) -> "Series":
        def work(tile: Tile) -> tuple[Any, ...]:
            offset = np.zeros(tile.count) if tile.offset is None else tile.offset
            return rows_of(tile), tile.y, tile.precision, tile.trials, offset, steps[tile.places], tile.places

        return Series.joined(list(tiles.each(work)))

    @staticmethod
    def joined(parts: Sequence[tuple[Any, ...]]) -> "Series":
        whole: list[Any] = [None if each[0] is None else np.concatenate(each) for each in zip(*parts, strict=True)]
        if (np.diff(whole[-2]) < 0).any():
            order = np.argsort(whole[-2], kind="stable")
            whole = [None if each is None else each[order] for each in whole]
        return Series(*whole)


def rows_of(tile: Tile) -> Floats:
    """The tile's working columns, a row for each row."""
    result = np.empty((tile.count, tile.tiles.design.size))
    for rows, x in tile.x.expanded() if tile.count else ():
        result[rows] = x.T
    return result


def prepare_series(
    model: str,
    formula: str,
    data: Data,
    *,
    time: PerRow,
    sequence: PerRow = None,
    weights: PerRow = None,
    offset: PerRow = None,
    ties: bool,
) -> tuple[Training, Timeline]:
    """`ties` allows several rows at one time. Rows on a cluster are brought here, since each step needs the last."""
    require_order(formula, data)
    extras, arrays = split_extras({WEIGHTS: weights, OFFSET: offset})
    given = {TIME: time, SEQUENCE: sequence}
    source = Source(data, arrays | split_extras(given)[1])
    names = source.names(mentioned(formula, weights, offset, time, sequence))
    markers = {key: Marker.of(key, value, names) for key, value in given.items() if value is not None}
    recipe = require_response(recipe_beside(formula, names, extras, list(markers.values())))
    if recipe.absorbed:
        raise FormulaError(f"{model} absorbs no factors, so it takes no |. Write them as terms: + factor(g).")
    marked = {name: kind for marker in markers.values() for name, kind in marker.kinds.items()}
    table = source.read(marked | recipe.wanted, local=True)
    resources.require_memory_for(f"A series of {table.rows:,} rows", 80 * table.rows, "Fit its latest part")
    own = Table({name: table.columns[name] for name in recipe.wanted}, table.rows, table.index, table.from_file)
    own.above, own.places = table.above, table.places
    training = trained(recipe, own, source if source.repeatable else None, source.pandas)
    return training, Timeline.of(markers.get(TIME), markers.get(SEQUENCE), table, known_by(recipe), ties)


def known_by(recipe: Recipe) -> list[str]:
    """The columns that tell the training rows from others: the predictors', or if there are none the response's."""
    names = {name for each in recipe.for_prediction for name in each.columns()} - {array_name(OFFSET)}
    return sorted(names or (recipe.response.columns() if recipe.response else ()))


@dataclass(frozen=True, eq=False, repr=False)
class TimeFit(Fit):
    """Its `_mean` takes each row's place from `_places`."""

    _timeline: Timeline

    def _places(self, tile: Tile) -> Places:
        """Of the kept rows. Rows that were made up, as for an effect plot, lie at the last step."""
        if _STEP not in tile.batch.table.columns:
            return Places(np.full(tile.count, len(self._timeline) - 1), np.zeros(tile.count, np.int64))
        columns, batch = tile.batch.table.columns, tile.batch
        return Places(*(tile.of_kept(columns[name].raw(batch.start, batch.stop)) for name in (_STEP, _AHEAD)))

    def _placed(self, found: Reread, places: Places | None = None) -> Reread:
        place(found.tiles.table, self._locate(found.source, found.tiles.table.rows) if places is None else places)
        return found

    def _locate(self, source: Source, rows: int) -> Places:
        line, window = self._timeline, source.data
        time, part = line.time.read(source) if line.time else None, slice(None)
        if time is None and type(window) is Window:  # a chunk's rows count on from those before it
            source, part = Source(_All(window)), slice(window.start, window.stop)
            rows = window.whole({}).rows
            if not line.sequence and rows != len(line.steps):
                step, ahead = line.places(window.stop - window.start, None, None)
                return Places(step, ahead + window.start)
        sequence = line.sequence.read(source) if line.sequence else None
        if time is None and rows == len(line.steps) and self._has_own_rows(source):
            own = line.own
            if sequence is None or np.array_equal(
                line.places(rows, None, sequence).step, line.starts[np.searchsorted(line.starts, own.step, "right")] - 1
            ):
                return Places(own.step[part], own.ahead[part])
        return Places(*(each[part] for each in line.places(rows, time, sequence)))

    def _has_own_rows(self, source: Source) -> bool:
        names = known_by(self._design.recipe)
        if not set(names) <= set(source.names(names)):
            return False
        try:
            table = source.read({name: self._design.kinds[name] for name in names}, local=True)
        except DataError:
            return False
        return checksum(table, names) == self._timeline.checksum

    def _here(self, data: Data) -> Data:
        """Data that can be read twice, and in this process."""
        if data is None:
            return None
        source = Source(data)
        spread = isinstance(source.data, DaskFrame) or (isinstance(source.data, File) and resources.current().scheduler)
        if source.repeatable and not spread:
            return data
        wanted = {name: kind for each in self._timeline.markers for name, kind in each.kinds.items()}
        wanted |= self._design.recipe.wanted
        pool, names = Pool(source.data), source.names(wanted)
        pool.read({name: kind for name, kind in wanted.items() if name in names})
        return Subset(pool, np.arange(pool.rows))

    def _training(self, data: Data, rows: Kept = "counted", others: Mapping[str, PerRow] | None = None) -> Reread:
        own, line = self._source, self._timeline
        if data is None and own and (held := self._here(own.data)) is not own.data:
            own = Source(held, own.arrays)
        found = reread(self._design, self._origin, own, self._here(data), rows, others)
        if found.tiles.table.rows != len(line.steps):
            raise DataError("The data is not what the model was fitted to: it has other rows. Pass the training rows.")
        return self._placed(found, line.own)

    def _to_predict(self, data: Data, unseen: Unseen, offset: PerRow) -> Reread:
        if data is not None:
            return self._placed(super()._to_predict(self._here(data), unseen, offset))
        tiles, source, others = self._with_response(None, "complete", unseen, {OFFSET: offset})
        # A step without a response has a fitted value too, unless its level was never observed.
        return Reread(Tiles(tiles.design, tiles.table, "complete predictors", unseen="nan").plan(), source, others)

    def _for_interval(self, kind: str, data: Data, unseen: Unseen, offset: PerRow, weights: PerRow) -> Reread:
        if kind == "confidence":
            return self._to_predict(data, unseen, offset)
        if data is not None:
            return self._placed(super()._for_interval(kind, self._here(data), unseen, offset, weights))
        rows = self._training(None).source
        arrays = {option: rows.arrays.get(array_name(option)) for option in (OFFSET, WEIGHTS)}
        offset, weights = (
            arrays[key] if each is None else each for key, each in ((OFFSET, offset), (WEIGHTS, weights))
        )
        return self._placed(super()._for_interval(kind, rows.data, "nan", offset, weights), self._timeline.own)

    def _with_response(self, data: Data, rows: Kept, unseen: Unseen, replaced: Mapping[str, PerRow]) -> Reread:
        found = super()._with_response(self._here(data), rows, unseen, replaced)
        return self._placed(found, self._timeline.own if data is None else None)

    def _augmented(self, tiles: Tiles, source: Source, unseen: Unseen, offset: PerRow) -> dict[str, Any]:
        offset = source.arrays.get(array_name(OFFSET)) if offset is None else offset
        return super()._augmented(tiles, source, tiles.unseen, offset)

    def _following(self, rows: Subset, options: Mapping[str, PerRow]) -> Places:
        """The places of a fold's test rows, which are never taken for the training rows, however alike."""
        line, source = self._timeline, Source(rows, split_extras(options)[1])
        time, sequence = (each.read(source) if each else None for each in (line.time, line.sequence))
        return line.places(len(rows.rows), time, sequence)

    def _call(self) -> list[tuple[str, str]]:
        markers = self._timeline.markers
        return super()._call() + [(each.option.title(), "an array" if each.is_array else each.text) for each in markers]

    def _row_notes(self) -> list[str]:
        return [
            note.replace(" rows left out for ", " rows keep their steps but are no observations, for ")
            for note in super()._row_notes()
        ]

    def _verify(self) -> None:
        self._timeline.verify()
        super()._verify()


def place(table: Table, places: Places) -> None:
    table.columns |= {name: Stored("number", [each]) for name, each in zip((_STEP, _AHEAD), places, strict=True)}


class _All(Window):
    """The input that a window looks into."""

    def __init__(self, window: Window) -> None:
        super().__init__(window.names, window.whole, 0, 0)

    def read(self, wanted: Any) -> Table:
        return self.whole(wanted)
