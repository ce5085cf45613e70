"""A multiplicative model as a rating table: a base rate, and a factor for each value of each predictor."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.column import Column, labels_of, r_number
from regressa.data.output import Frame
from regressa.data.source import Data
from regressa.data.stored import Stored
from regressa.data.table import Batch, Table
from regressa.design.tiles import Tile, Tiles
from regressa.display.summary import Grid, Summary, figure
from regressa.errors import OptionError, listing
from regressa.inference import changes
from regressa.inference.distributions import wald_columns
from regressa.models.coefficient_fit import Cluster, Vcov
from regressa.models.glm_fit import GlmFit, chosen_names
from regressa.models.typical import tile_along, typical_value
from regressa.selection.dependence import given_values, usual_values
from regressa.selection.results import Shown
from regressa.threads import computing

_POINTS = 6
_SAMPLED = 50_000
_MOST_VALUES = 5_000
_NUMBERS = ("relativity", "conf_low", "conf_high")


@dataclass(frozen=True, eq=False, repr=False)
class Relativities(Shown):
    """`base` is the mean, or the odds, with every predictor at its base value and no offset."""

    table: Frame
    base: float
    _odds: bool
    _notes: Sequence[str]

    def summary(self) -> Summary:
        """What `print` shows."""
        rows, last = [], None
        for name, value, is_base, *numbers in zip(
            *(self.table[each] for each in ("predictor", "value", "is_base", *_NUMBERS)), strict=True
        ):
            cells = [f"{each:.3f}" if 0.01 <= each < 1e4 else figure(each, 3) for each in numbers]
            value = r_number(float(value), 6) if re.fullmatch(r"-?\d+\.\d{9,}(e-?\d+)?", value) else value
            rows.append(("" if name == last else name, value, *([cells[0], "base", ""] if is_base else cells)))
            last = name
        call = [("Base odds" if self._odds else "Base rate", figure(self.base, 4))]
        grid = Grid(("predictor", "value", *_NUMBERS), rows, "llrrr")
        return Summary("Odds ratios" if self._odds else "Relativities", call, grid, [], self._notes)


class _Steps(NamedTuple):
    values: Floats
    labels: list[str]
    base: int


@computing
def relativities(
    fit: GlmFit,
    predictors: str | Sequence[str] | None = None,
    *,
    values: Mapping[str, Any] | None = None,
    base: Mapping[str, Any] | None = None,
    level: float = 0.95,
    vcov: Vcov | None = None,
    cluster: Cluster = None,
    data: Data = None,
) -> Relativities:
    """How many times the mean, or the odds, at each value of a predictor is that at its base value.

    Args:
        fit: A fit of glm with the log or the logit link.
        predictors: The columns to list; by default all.
        values: The values to list, by predictor. By default every level or band, or some quantiles.
        base: The base values, by predictor. By default the first level or band, or the median.
        level: The intervals' confidence level.
        vcov: The classical errors, or ones robust to unequal variances.
        cluster: A column whose groups have correlated errors; two give two-way clustering.
        data: The training rows, if the fit can no longer read them.
    """
    if not isinstance(fit, GlmFit) or fit.link.name not in ("log", "logit"):
        raise OptionError("Relativities need a glm with the log or logit link. For any other, use partial_dependence.")
    if not all(isinstance(each, Mapping | None) for each in (values, base)):
        raise OptionError('values and base go by predictor, as in values={"age": [20, 40]}, base={"age": 40}.')
    if fit._hidden:
        raise OptionError("Absorbed factors have no base level. For relativities, write them as terms.")
    tiles, values, base = fit._training(data).tiles, values or {}, base or {}
    every = changes.predictors(tiles)
    if not (names := chosen_names("predictors", predictors, every)):
        raise OptionError("Relativities need at least one predictor.")
    for name in (*names, *values, *base):
        changes.require_predictor(tiles, name)
    steps = {name: _steps(tiles, name, values.get(name), base.get(name)) for name in every}
    offsets = {name for each in tiles.design.recipe.offsets for name in each.columns()} - steps.keys()
    bases = {name: _typical(tiles, name) for name in offsets}
    bases |= {name: each.values[each.base] for name, each in steps.items()}
    matrix, df = fit._covariance(vcov, cluster, data)
    columns: dict[str, list[Any]] = {name: [] for name in ("predictor", "value", *_NUMBERS, "is_base")}
    for name in names:
        own, tile = steps[name], _rows(tiles, bases, name, steps[name])
        eta = fit.link.link(fit._mean(tile)) - (0.0 if tile.offset is None else tile.offset)
        is_base = np.arange(len(eta)) == own.base
        gradients = (tile.x.transposed_times(1.0 * (np.arange(len(eta)) == row) - is_base) for row in range(len(eta)))
        error = np.sqrt([matrix.form(each[None])[0, 0] for each in gradients])
        gap = np.where(is_base, 0.0, eta - eta[own.base])
        tests = wald_columns(gap, np.where(np.isfinite(gap), error, np.nan), df, level)
        found = np.exp([gap, tests["conf_low"], tests["conf_high"]]).tolist()
        for column, more in zip(
            columns.values(), ([name] * len(eta), own.labels, *found, is_base.tolist()), strict=True
        ):
            column += more
    rate = float(np.exp(eta[own.base]))
    return Relativities(fit._table(columns), rate, fit.link.name == "logit", _notes(tiles, names))


def _rows(tiles: Tiles, bases: Mapping[str, float], name: str, steps: _Steps) -> Tile:
    tile = tile_along(tiles, bases, name, steps.values)
    if tile is None or tile.count < len(steps.values):
        raise OptionError(
            f"At some value of {name}, or some base value, a term has no value or a level that the fit does not know. "
            "Give other values= or base=."
        )
    return tile


def _typical(tiles: Tiles, name: str) -> float:
    (sample,) = tiles.thinned(lambda tile: tile.of_kept(tile.batch[name].values), _SAMPLED)
    return typical_value(sample, np.ones(len(sample)), changes.has_levels(tiles, name))


def _steps(tiles: Tiles, name: str, values: Any, base: Any) -> _Steps:
    users = [each for each in tiles.design.recipe.regressors if name in each.columns()]
    banded = len(users) == 1 and users[0].label in tiles.factors and set(users[0].columns()) == {name}
    if banded:
        place = tiles.design.recipe.variables.index(users[0])
        labels, grid = list(tiles.design.variables[place].levels), _one_for_each_level(tiles, name, place)
    at = _as_stored(tiles, name, [base])[0] if base is not None else grid[0] if banded else _typical(tiles, name)
    if banded and values is None:
        first = 0 if base is None else _level_at(tiles, name, place, at)
    else:
        grid = usual_values(tiles, name, _POINTS).values if values is None else _as_stored(tiles, name, values)
        grid, stored = np.unique(np.append(grid, at)), tiles.table.columns[name]
        labels = labels_of(Column(stored.kind, grid, stored.levels))
        first = int(grid.searchsorted(at))
    if len(grid) > _MOST_VALUES:
        raise OptionError(f"{name} has {len(grid):,} values, and the most is {_MOST_VALUES:,}. Give values=.")
    return _Steps(grid, labels, first)


def _one_for_each_level(tiles: Tiles, name: str, place: int) -> Floats:
    def work(tile: Tile) -> tuple[Any, Any]:
        codes, rows = np.unique(tile.of_kept(tile.variable(place)), return_index=True)
        return codes, tile.of_kept(tile.batch[name].values)[rows]

    found = np.full(len(tiles.design.variables[place].levels), np.nan)
    for codes, values in tiles.each(work):
        found[codes] = values
    return found


def _level_at(tiles: Tiles, name: str, place: int, value: float) -> int:
    stored = tiles.table.columns[name]
    column = Stored(stored.kind, [np.array([value], np.int32 if stored.kind == "text" else float)], stored.levels)
    code = int(tiles.evaluate(tiles.design.recipe.variables[place], Batch(Table({name: column}, 1), 0, 1))[0])
    if code < 0:
        raise OptionError(f"The fit has no level for that base value of {name}. Give one that the data have.")
    return code


def _as_stored(tiles: Tiles, name: str, values: Any) -> Floats:
    """Text as its places among the data's own levels."""
    column = given_values(tiles, name, values)
    if column.kind != "text":
        return column.values
    places = {text: code for code, text in enumerate(tiles.table.columns[name].levels)}
    texts = labels_of(column)
    if unknown := [text for text in texts if text not in places]:
        raise OptionError(f"{name} has no level {listing(unknown)}. Its levels are {listing(places)}.")
    return np.array([places[text] for text in texts], float)


def _notes(tiles: Tiles, names: Sequence[str]) -> list[str]:
    recipe = tiles.design.recipe
    terms = [{name for place in term for name in recipe.variables[place].columns()} for term in recipe.terms]
    joint = [name for name in names if any(name in term and len(term) > 1 for term in terms)]
    note = f"These interact, so their factors hold only with the others at their base values: {listing(joint)}."
    return [note] if joint else []
