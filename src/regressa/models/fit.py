"""What every fit does, written once."""

import os
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from regressa.arrays import Floats
from regressa.data.files import File
from regressa.data.output import Frame, extended, frame
from regressa.data.source import Data, Source
from regressa.data.table import Batch
from regressa.design.design import Design
from regressa.design.layout import Variable
from regressa.design.learning import Census
from regressa.design.recipe import FREQUENCIES, OFFSET, WEIGHTS, PerRow, array_name
from regressa.design.tiles import Kept, Tile, Tiles
from regressa.errors import DataError
from regressa.families.base import Family
from regressa.families.catalogue import family_of
from regressa.families.links import Link
from regressa.metrics import Errors
from regressa.models import storage
from regressa.models.components import Components, components_of
from regressa.models.response import loss_name
from regressa.models.result import Result
from regressa.models.row_notes import row_notes
from regressa.models.training import Origin, Reread, Unseen, array_options, read_new, reread, weights_in
from regressa.solvers.connections import Absorption
from regressa.threads import computing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

for _part in (Design, Variable, Origin, Census, Absorption):
    storage.saveable(_part)


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Result):
    """An immutable fitted model. It refers to its data and never copies it.

    A model defines the three abstract members. Scores, plots, the report, validation and explanations follow from them.
    """

    _design: Design
    _origin: Origin
    _source: Source | None = field(default=None, kw_only=True, metadata={"saved": False})

    @abstractmethod
    def _mean(self, tile: Tile) -> Floats:
        """The predictions of a tile's rows on the response scale."""

    @abstractmethod
    def _statistics(self) -> dict[str, Any]:
        """The columns of `glance`."""

    @property
    def _family(self) -> Family:
        """How responses vary about their predictions: the model's `family`, or else one that suits the response."""
        if isinstance(family := getattr(self, "family", None), Family):
            return family
        return family_of("binomial" if self._design.response and self._design.response.factor else "gaussian")

    def _loss(self, y: Floats, mean: Floats) -> Floats:
        """Each row's deviance at weight one. A model with a loss of its own gives it here, and in `_loss_name`."""
        return np.where(mean == y, 0.0, np.nan_to_num(self._family.deviance(y, mean), nan=np.inf, posinf=np.inf))

    @property
    def _loss_name(self) -> str:
        """The same for two fits only if `_loss` is."""
        return loss_name(self._family)

    def _tile_loss(self, tile: Tile, mean: Floats) -> Floats:
        """`_loss`, for a model that can keep more digits than its means hold."""
        return self._loss(tile.y, mean)

    def _band(self, tile: Tile) -> Floats | None:
        """The lower and the upper ends of 95% intervals for `_mean`, if the model has errors."""
        return None

    def _leading(self, predictors: list[str]) -> list[str]:
        """The predictors whose effects a report shows, the most telling first."""
        return predictors

    @property
    def formula(self) -> str:
        return self._design.recipe.formula

    @property
    def nobs(self) -> int:
        """The rows that count: complete, of positive weight, and each as often as its frequency weight says."""
        return int(self._origin.census.observations)

    @computing
    def predict(self, data: Data = None, *, unseen: Unseen = "error", offset: PerRow = None) -> Floats:
        """A prediction on the response scale for each row of `data`; without data, the fitted values."""
        return self._to_predict(data, unseen, offset).tiles.per_row(self._mean)[0]

    @computing
    def score(
        self,
        data: Data = None,
        *,
        unseen: Unseen = "error",
        weights: PerRow = None,
        freq_weights: PerRow = None,
        offset: PerRow = None,
    ) -> dict[str, float]:
        """MSE, RMSE, MAE, R² and the deviance, over the rows that have a response and a prediction.

        Args:
            data: Rows with the response; by default the training rows.
            unseen: With nan, a row with a level that training did not have is passed over, and is no error.
            weights: In place of the fit's weights, which are otherwise read from these rows too.
            freq_weights: In place of the fit's frequency weights.
            offset: In place of the offset that the fit was given as an option.
        """
        replaced = {WEIGHTS: weights, FREQUENCIES: freq_weights, OFFSET: offset}
        if scores := self._scores(self._with_response(data, "counted", unseen, replaced).tiles):
            return scores
        raise DataError("No row has both a response and a prediction, so there is nothing to score.")

    def pca(self, term: str | None = None) -> Components:
        """The loadings and explained variance of the formula's pca(). `term` chooses among several."""
        return components_of(self._design, term, self._origin.pandas)

    @computing
    def glance(self) -> Frame:
        """The statistics of the whole fit, as a table of one row."""
        return self._table({name: [value] for name, value in self._statistics().items()})

    @computing
    def augment(self, data: Data = None, *, unseen: Unseen = "error", offset: PerRow = None) -> Frame:
        """The data with `fitted`, and with `residual` (the response less that) if it has the response."""
        tiles, source, _ = self._to_predict(data, unseen, offset)
        return extended(source, self._augmented(tiles, source, unseen, offset))

    @computing
    def plot(self, kind: str | None = None, term: str | None = None, *, ax: Any = None, data: Data = None) -> "Figure":
        """Draw the model's diagnostics, or another kind of plot, on new or given axes. See docs/plots.md."""
        from regressa.plots import plot

        return plot(self, kind, term, ax, data)

    @computing
    def report(self, path: str | os.PathLike[str], *, data: Data = None) -> None:
        """Write one self-contained HTML page with the summary, the checks and the plots."""
        self._report(path, data, {})

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle refers to a file as the fit does, but takes no frame along."""
        by_file = type(self._source) is Source and isinstance(self._source.data, File) and not self._source.arrays
        return storage.unpickled, (storage.pickled(self), self._source if by_file else None)

    def _scores(self, tiles: Tiles) -> dict[str, float]:
        def work(tile: Tile) -> tuple[Errors, float]:
            predicted = self._mean(tile)
            if np.isnan(predicted).any():
                tile = tile.only(~np.isnan(predicted))
                predicted = self._mean(tile)
            return Errors.of(tile.y, predicted, tile.weights), tile.total(self._tile_loss(tile, predicted))

        parts = list(tiles.each(work))
        errors = reduce(Errors.merged, (errors for errors, _ in parts))
        return errors.scores() | {"deviance": sum(deviance for _, deviance in parts)} if errors.weight else {}

    def _augmented(self, tiles: Tiles, source: Source, unseen: Unseen, offset: PerRow) -> dict[str, Any]:
        columns = {"fitted": tiles.per_row(self._mean)[0]}
        response = self._design.recipe.response
        if response and set(response.columns()) <= set(source.names(self._design.kinds)):
            if tiles.rows == "complete predictors":
                unweighted = {WEIGHTS: 1.0, FREQUENCIES: 1.0, OFFSET: offset}
                tiles = read_new(self._design, source.data, "complete", unseen, unweighted).tiles
            columns["residual"] = tiles.per_row(lambda tile: tile.y)[0] - columns["fitted"]
        return columns

    @property
    def _had_arrays(self) -> bool:
        return bool(array_options(self._design.recipe))

    def _row_table(self, columns: Mapping[str, Any], tiles: Tiles, source: Source) -> Frame:
        return frame(columns, pandas=source.pandas, index=tiles.table.index)

    def _table(self, columns: Mapping[str, Any]) -> Frame:
        return frame(columns, pandas=self._origin.pandas)

    def _training(self, data: Data, rows: Kept = "counted", others: Mapping[str, PerRow] | None = None) -> Reread:
        return reread(self._design, self._origin, self._source, data, rows, others)

    def _to_predict(self, data: Data, unseen: Unseen, offset: PerRow) -> Reread:
        if data is not None:
            return read_new(self._design, data, "complete predictors", unseen, {OFFSET: offset})
        return self._with_response(None, "complete", unseen, {OFFSET: offset})

    def _responding(self, data: Data) -> Tiles:
        """The rows whose residuals are wanted."""
        if self._had_arrays:  # they belong to the training rows alone
            return self._training(data, "complete").tiles
        return self._with_response(data, "complete", "error", dict.fromkeys((WEIGHTS, FREQUENCIES, OFFSET))).tiles

    def _for_interval(self, kind: str, data: Data, unseen: Unseen, offset: PerRow, weights: PerRow) -> Reread:
        """The rows to predict; for a prediction interval, with their weights."""
        if kind == "confidence" or (data is None and weights is None):
            return self._to_predict(data, unseen, offset)
        data, own = weights_in(self._design, self._training(None).source.data if data is None else data)
        if offset is None and self._source and data is self._source.data:  # its own offsets still apply
            offset = self._source.arrays.get(array_name(OFFSET))
        replaced = {OFFSET: offset, WEIGHTS: own if weights is None else weights}
        return read_new(self._design, data, "complete predictors", unseen, replaced)

    def _with_response(self, data: Data, rows: Kept, unseen: Unseen, replaced: Mapping[str, PerRow]) -> Reread:
        own = self._source
        if data is None:
            found = self._training(None, rows)
            if all(value is None for value in replaced.values()):
                return found
            data = found.source.data
        if type(own) is Source and own.arrays and self._is_training(data, own):  # its arrays still apply
            replaced = {
                key: own.arrays.get(array_name(key)) if value is None else value for key, value in replaced.items()
            }
        found = read_new(self._design, data, rows, unseen, replaced)
        self._check_response(found.tiles)
        return found

    def _is_training(self, data: Data, own: Source) -> bool:
        if data is own.data:
            return bool(self._training(None))
        if not Source(data).repeatable:
            return False
        try:
            return bool(self._training(data))
        except DataError:
            return False

    def _check_response(self, tiles: Tiles) -> None:
        """Refuse responses that the model cannot have."""

    def _call(self) -> list[tuple[str, str]]:
        titles = {WEIGHTS: "Weights", FREQUENCIES: "Frequency weights", OFFSET: "Offset"}
        extras = [
            (titles[key], "an array" if text == array_name(key) else text) for key, text in self._design.recipe.extras
        ]
        return [("Formula", " ".join(self.formula.split())), *extras]

    def _row_notes(self) -> list[str]:
        return row_notes(self._design, self._origin)

    def _verify(self) -> None:
        """Use a loaded fit once, so that a damaged one fails now and not later."""
        census = self._origin.census
        if census.response.shape != (3 * bool(self._design.response),) or not 0 < census.observations < 2**127:
            raise ValueError("the counts and sums of its rows are not possible")
        # Text is missing, since a formula may read it as numbers or dates. One row would broadcast to any shape.
        examples = {"text": None, "boolean": True, "date": "2000-01-01", "timestamp": "2000-01-01", "number": 1.0}
        count = 13
        rows = {name: [examples[kind]] * count for name, kind in self._design.kinds.items()}
        table = Source(rows).read(self._design.kinds)
        tiles = Tiles(self._design, table, "complete predictors", unseen="nan").plan()
        tile = Tile(tiles, Batch(table, 0, count), np.ones(count, bool))
        # These rows may lie outside a term's domain, and no model is ever given a missing term.
        values = {each.label: tile.variable(place) for place, each in enumerate(self._design.variables)}
        tile = tile.assigned({label: np.ones_like(v) * (v.dtype == float) for label, v in values.items()})
        if self._mean(tile).shape[-1] != count:
            raise ValueError("it does not give each row a prediction")
        self._statistics()
        repr(self)


@computing
def load(path: str | os.PathLike[str], *, family: Family | None = None, link: Link | None = None) -> Any:
    """Read a model that `fit.save` wrote. A family or link of your own is code, so it must be passed again."""
    return storage.read(path, {"family": family, "link": link}, lambda fit: fit._verify())
