"""The model matrix as standardised numbers, for models that measure distances between rows or feed a network."""

from itertools import chain
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers, Mask
from regressa.data.output import unique_names
from regressa.data.source import Data
from regressa.design.design import Design
from regressa.design.recipe import PerRow
from regressa.design.rows import Rows, drawn
from regressa.design.tiles import Tile, Tiles
from regressa.errors import DataError, FormulaError, OptionError
from regressa.models.response import require_one_number
from regressa.models.storage import saveable
from regressa.models.training import Training, trained, understand
from regressa.resources import require_memory_for

_FENCE = 5  # times the range of the middle four fifths of a column's values


@saveable
class Features(NamedTuple):
    """Numeric columns have mean zero and standard deviation one, as in R's scale. Indicators stay zero or one.

    The intercept and other constant columns are left out. A factor's reference level gets its own indicator, so that
    all its levels are equally far apart.
    """

    names: tuple[str, ...]
    columns: Integers  # of the model matrix
    centre: Floats  # of those, in the design's working units
    scale: Floats
    references: Integers  # for each further indicator, the range of the model's columns that it completes

    @staticmethod
    def of(tiles: Tiles, references: slice = slice(None), plain: Mask | None = None) -> "Features":
        """`references` chooses among the factors. Frequencies count, and prior weights do not.

        `plain` marks the model's columns that keep their values, if those are not the indicators.
        """
        design, layout = tiles.design, tiles.design.layout

        def moments(tile: Tile) -> list[tuple[float, Floats, Floats]]:
            counts, found = np.ones(tile.count) if tile.frequency is None else tile.frequency, []
            for rows, x in tile.x.expanded() if tile.count else ():
                mean = x @ counts[rows] / (count := counts[rows].sum())
                gaps = x - mean[:, None]
                found.append((count, mean, np.square(gaps, out=gaps) @ counts[rows]))
            return found

        rows, centre, squares = 0.0, np.zeros(design.size), np.zeros(design.size)
        for count, mean, own_squares in chain.from_iterable(tiles.each(moments)):
            rows += count
            squares += own_squares + (mean - centre) ** 2 * count * (1 - count / rows)
            centre += (mean - centre) * (count / rows)
        spread = np.sqrt(squares / max(rows - 1, 1))
        columns = np.flatnonzero(spread > 1e-13 * abs(centre))
        if not len(columns):
            raise DataError("No predictor varies over the rows that are used, so there is nothing to fit.")
        numeric = (layout.number_of >= 0 if plain is None else ~plain)[columns]
        names, ranges = [layout.names[j] for j in columns], []
        for term, places in enumerate(design.recipe.terms):
            variable, own = design.variables[places[0]], np.flatnonzero(layout.term_of == term)
            if len(places) == 1 and len(own) == len(variable.levels) - 1 and (layout.number_of[own] < 0).all():
                ranges.append((own[0], own[-1] + 1, variable.label + (variable.base or variable.levels[0])))
        return Features(
            (*names, *(name for *_, name in ranges[references])),
            columns,
            np.where(numeric, centre[columns], 0.0 - design.column_shift[columns]),
            np.where(numeric, spread[columns], design.column_scale[columns]),
            np.array([each[:2] for each in ranges[references]], np.int64).reshape(-1, 2),
        )

    def matrix(self, tile: Tile, order: Literal["C", "F"] = "C") -> Floats:
        result, count = np.empty((tile.count, len(self.names)), order=order), len(self.columns)
        for rows, x in tile.x.expanded():
            if order == "C":
                result[rows, :count] = ((x[self.columns] - self.centre[:, None]) / self.scale[:, None]).T
            else:  # a column at a time stays in the cache
                for out, column, centre, scale in zip(
                    result[rows].T, self.columns, self.centre, self.scale, strict=False
                ):
                    np.divide(x[column] - centre, scale, out=out)
            for place, (start, stop) in enumerate(self.references.tolist(), count):
                result[rows, place] = 1 - x[start:stop].sum(axis=0)
        return result

    def sampled(self, tiles: Tiles, share: float, seed: int) -> Rows:
        def work(tile: Tile) -> Rows:
            some = drawn(tile, share, seed)
            return Rows.of(some, self.matrix(some))

        return Rows.joined(list(tiles.each(work)))

    def without_outliers(self, rows: Rows, most: float) -> "Bulk | None":
        """If gross outliers leave the other rows under the share `most` of any column's standard deviation."""
        centre, scale = self.centre.copy(), self.scale.copy()
        limits = np.array([[-np.inf], [np.inf]]).repeat(len(self.names), axis=1)
        for place in np.flatnonzero(((rows.x != 0) & (rows.x != 1)).any(axis=0)[: len(scale)]):
            column = rows.x[:, place]
            values = np.unique(column)  # distinct, or else a column that is mostly zero would have no bulk
            if (trim := -(-len(values) // 10)) > (len(values) - 2) // 2:
                continue
            low, high = values[trim], values[-1 - trim]
            near = abs(column - (low + high) / 2) <= _FENCE * (high - low)
            bulk, shares = column[near], rows.counts[near] / rows.counts[near].sum()
            if 1e-100 < (spread := np.sqrt(shares @ np.square(bulk - (mean := shares @ bulk)))) < most:
                centre[place] += scale[place] * mean
                scale[place] *= spread
                limits[:, place] = (np.array([bulk.min(), bulk.max()]) - mean) / spread + [-1, 1]
        return None if np.isinf(limits).all() else Bulk(self._replace(centre=centre, scale=scale), limits)

    def working(self, slopes: Floats, size: int) -> tuple[Floats, float]:
        """A linear function of the features as coefficients of the design's `size` working columns, and a constant."""
        result, count = np.zeros(size), len(self.columns)
        result[self.columns] = slopes[:count] / self.scale
        constant = slopes[count:].sum() - result[self.columns] @ self.centre
        for slope, (start, stop) in zip(slopes[count:], self.references.tolist(), strict=True):
            result[start:stop] -= slope
        return result, float(constant)

    def in_units(self, x: Floats, design: Design) -> dict[str, Floats]:
        """Rows of features as columns by name, in the data's own units."""
        result, own = x.copy(), self.columns
        working = x[:, : len(own)] * self.scale + self.centre
        result[:, : len(own)] = (working + design.column_shift[own]) / design.column_scale[own]
        return dict(zip(unique_names(list(self.names)), result.T, strict=True))

    def gathered(self, tiles: Tiles, rows: int, remedy: str, order: Literal["C", "F"] = "C") -> Rows:
        """All the `rows` that count, unless they would not fit in memory."""
        require_memory_for(
            f"A fit to {rows:,} rows of {len(self.names):,} columns", 8 * rows * (len(self.names) + 8), remedy
        )
        x = np.empty((rows, len(self.names)), order=order)
        whole, filled = Rows(x, np.empty(rows), np.empty(rows), np.empty(rows), np.empty(rows, np.intp)), 0
        for part in tiles.each(lambda tile: Rows.of(tile, self.matrix(tile, order))):
            for out, values in zip(whole, part, strict=True):
                out[filled : filled + len(values)] = values
            filled += len(part.x)
        return whole if filled == rows else Rows._make(each[:filled] for each in whole)


class Bulk(NamedTuple):
    features: Features  # in which such columns are standardised by the other rows alone
    limits: Floats  # for each feature, the ends of a range that holds those rows


def prepare_features(
    formula: str, data: Data, weights: PerRow, freq_weights: PerRow, offset: PerRow = None
) -> Training:
    """Unlike a linear model's, these may have more columns than rows."""
    recipe, source = understand(formula, data, weights, freq_weights, offset)
    if recipe.absorbed or not recipe.terms:
        raise FormulaError("This model needs a predictor after the ~, and takes no |. Write factors as predictors.")
    return trained(
        recipe, source.read(recipe.wanted), source if source.repeatable else None, source.pandas, penalised=True
    )


def prepare_numeric(model: str, formula: str, data: Data, weights: PerRow, freq_weights: PerRow) -> Training:
    """For a model of one numeric response, without an offset."""
    training = prepare_features(formula, data, weights, freq_weights)
    design = training.tiles.design
    if design.recipe.offsets:
        raise FormulaError(f"{model} takes no offset(). Subtract it from the response, as in I(y - z) ~ x.")
    require_one_number(model, design)
    return training


def prepare_linear(
    model: str, formula: str, data: Data, weights: PerRow, freq_weights: PerRow, offset: PerRow
) -> Training:
    """For a model of one numeric response on the columns of lm, without absorbed factors."""
    recipe, source = understand(formula, data, weights, freq_weights, offset)
    if recipe.absorbed:
        raise FormulaError(f"{model} absorbs no factors, so it takes no |. Write them as terms: + factor(g).")
    training = trained(recipe, source.read(recipe.wanted), source if source.repeatable else None, source.pandas)
    require_one_number(model, training.tiles.design)
    return training


def standardised(rows: Rows) -> tuple[Rows, float, float]:
    """With the response standardised as the features are; and its mean and its standard deviation, never zero."""
    count, first = rows.counts.sum(), rows.y[0]
    size = abs(rows.y - first).max() or 1.0  # so that no square overflows
    y = (rows.y - first) / size
    y -= (mean := rows.counts @ y / count)
    spread = np.sqrt(rows.counts @ y**2 / max(count - 1, 1)) or 1.0
    return rows._replace(y=y / spread), float(first + mean * size), float(spread * size)


def require_between(option: str, value: Any, least: float, most: float) -> float:
    if not isinstance(value, Real) or isinstance(value, bool) or not least <= float(value) <= most:
        raise OptionError(f"{option} must be a number from {least:g} to {most:g}, not {value!r}.")
    return float(value)
