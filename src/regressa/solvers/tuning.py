"""Cross-validation of a path of penalties. Each fold learns its own design and standardisation."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from regressa import progress
from regressa.arrays import Floats, Integers, Mask
from regressa.data.stored import Stored
from regressa.data.table import Batch, Table
from regressa.design.learning import learn_design
from regressa.design.matrix import BlockMatrix
from regressa.design.tiles import Tile, Tiles
from regressa.errors import DataError, OptionError, RegressaError
from regressa.solvers.likelihood import Likelihood
from regressa.solvers.losses import require_room
from regressa.solvers.path import Net
from regressa.sweep import is_spread

_SCORED_AT_ONCE = 2**13


class Curve(NamedTuple):
    """The held-out deviance per unit of weight at each penalty. `unseen` rows had a level that their fold lacked."""

    mean: Floats
    std_error: Floats
    folds: int
    unseen: int

    def choice(self, rule: str) -> int:
        best = int(self.mean.argmin())
        return best if rule == "min" else int((self.mean <= self.mean[best] + self.std_error[best]).argmax())


def deal(likelihood: Likelihood, folds: int, seed: int) -> Integers:
    """Each row's fold, or -1 if it does not count. Successes and failures are each spread evenly."""
    tiles = likelihood.tiles
    if is_spread(tiles.table):
        raise OptionError("The penalty cannot be cross-validated on a cluster. Give penalty=.")
    require_room(
        tiles.table.rows * (2 * tiles.table.row_bytes + 48), "Cross-validation copies the rows", "Give penalty="
    )
    y = tiles.per_row(lambda tile: tile.y)[0]
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(~np.isnan(y)))
    if len(rows) < 3:
        raise DataError(f"Cross-validation needs at least 3 rows, and there are {len(rows)}. Give penalty=.")
    if likelihood.family.mean_range == (0, 1):
        rows = rows[np.argsort(y[rows], kind="stable")]
    fold = np.full(len(y), -1)
    fold[rows] = np.arange(len(rows)) % folds
    return fold


def validate(likelihood: Likelihood, l1_ratio: float, penalties: Floats, fold: Integers) -> Curve:
    tiles, count = likelihood.tiles, int(fold.max()) + 1
    deviances, weights, unseen = np.full((count, len(penalties)), np.inf), np.zeros(count), 0
    for held in progress.track(range(count), count, "folds"):
        try:
            training = learn_design(tiles.design.recipe, _take(tiles.table, fold != held), penalised=True)[0]
            path = np.array([each.working for each in Net(likelihood.on(training), l1_ratio).follow(penalties)])
            found = list(_held_out(likelihood.on(training), _take(tiles.table, fold == held), path))
        except RegressaError as error:
            raise type(error)(
                f"In fold {held + 1} of the search for a penalty, which penalty= skips: {error}"
            ) from None
        deviances[held, : len(path)], weights[held], lacking = map(sum, zip(*found, strict=True))
        unseen += lacking
    scored = weights > 0
    mean = deviances[scored].sum(axis=0) / weights.sum()
    if not np.isfinite(mean).any():
        raise DataError("No penalty gives possible means for all the held-out rows. Give penalty=, or another link.")
    variance = weights[scored].dot((deviances[scored] / weights[scored, None] - mean) ** 2) / weights.sum()
    return Curve(mean, np.sqrt(variance / max(scored.sum() - 1, 1)), count, unseen)


def _take(table: Table, chosen: Mask) -> Table:
    rows = np.flatnonzero(chosen)
    columns = {
        name: Stored(each.kind, [each.raw(0, table.rows)[rows]], each.levels) for name, each in table.columns.items()
    }
    for name, column in columns.items():
        column.finite = table.columns[name].finite
    return Table(columns, len(rows), from_file=table.from_file)


def _held_out(likelihood: Likelihood, table: Table, path: Floats) -> Iterator[tuple[Floats, float, int]]:
    """For each run of rows: the deviance at each penalty, the weight, and how many rows have an unknown level."""
    design, (low, high) = likelihood.tiles.design, likelihood.bounds
    tiles, factors = Tiles(design, table), [place for place, each in enumerate(design.variables) if each.factor]

    def shares(place: int) -> Floats:
        levels = len(design.variables[place].levels)
        counts = likelihood.tiles.sum(lambda t: np.bincount(t.of_kept(t.variable(place)), t.frequency, levels))
        return counts / counts.sum()

    def predictors(values: list[Floats], rows: int) -> Floats:
        """An unknown level gives the average over the known ones, each as often as training had it."""
        for place in factors:
            if (unknown := values[place] < 0).any():
                eta, (lacking, rest) = np.empty((len(path), rows)), (np.flatnonzero(m) for m in (unknown, ~unknown))
                eta[:, rest] = predictors([each[..., rest] for each in values], len(rest))
                weights = shares(place)
                copies = [each[..., lacking.repeat(len(weights))] for each in values]
                copies[place] = np.tile(np.arange(len(weights), dtype=np.int32), len(lacking))
                eta[:, lacking] = predictors(copies, len(copies[place])).reshape(len(path), len(lacking), -1) @ weights
                return eta
        pieces = BlockMatrix(design, values.__getitem__, rows, None).expanded()
        return np.concatenate([np.empty((len(path), 0)), *(path.dot(x) for _, x in pieces)], axis=1)

    for start in range(0, table.rows, _SCORED_AT_ONCE):
        batch = Batch(table, start, min(start + _SCORED_AT_ONCE, table.rows))
        tile = Tile(tiles, batch, np.ones(len(batch), bool))
        values = [tile.variable(place) for place in range(len(design.variables))]
        etas = predictors(values, tile.count) + (0.0 if tile.offset is None else tile.offset)
        usable = np.isfinite(etas[0])
        tile, etas = tile.only(usable), etas[:, usable]
        deviances = np.array([tile.total(likelihood.terms(tile, eta, None).deviance) for eta in etas])
        possible = ((etas > low) & (etas < high)).all(axis=1) & ~np.isnan(deviances)
        unseen = np.count_nonzero(np.any([values[place] < 0 for place in factors], axis=0))
        yield np.where(possible, deviances, np.inf), tile.weight, int(unseen)
