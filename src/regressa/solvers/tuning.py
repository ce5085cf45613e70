"""Cross-validation of a path of penalties. Each fold learns its own design and standardisation."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from regressa import progress, resources
from regressa.arrays import Array, Floats, Integers, Mask
from regressa.data.table import Batch, Table
from regressa.design.learning import learn_design
from regressa.design.matrix import BlockMatrix
from regressa.design.tiles import Tile, Tiles
from regressa.errors import DataError, OptionError, RegressaError
from regressa.formula.expressions import Expression
from regressa.linalg.arrow import Arrow
from regressa.resources import require_memory_for
from regressa.solvers.likelihood import Likelihood
from regressa.solvers.losses import Loss, Moments, Squares, Tall
from regressa.solvers.path import Net, loss_of
from regressa.solvers.wide import Wide
from regressa.sweep import add_up, is_spread
from regressa.threads import import_aside, ordered_map

_SCORED_AT_ONCE = 2**13
_WORTH_THREADS = 2**19  # cells of a wide matrix; with fewer, the folds would wait on each other for the interpreter

Score = tuple[Floats, float, int]  # the deviance at each penalty, the weight, and the rows with an unknown level
Follow = Callable[[Loss], Floats]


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
    require_memory_for("Holding each row's fold", 48 * tiles.table.rows, "Give penalty=")
    y = tiles.per_row(lambda tile: tile.y)[0]
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(~np.isnan(y)))
    if len(rows) < 3:
        raise DataError(f"Cross-validation needs at least 3 rows, and there are {len(rows)}. Give penalty=.")
    if likelihood.family.mean_range == (0, 1):
        rows = rows[np.argsort(y[rows], kind="stable")]
    fold = np.full(len(y), -1)
    fold[rows] = np.arange(len(rows)) % folds
    return fold


def validate(loss: Loss, l1_ratio: float, penalties: Floats, fold: Integers) -> Curve:
    tiles, count = loss.likelihood.tiles, int(fold.max()) + 1
    deviances, weights, unseen = np.full((count, len(penalties)), np.inf), np.zeros(count), 0
    ordinary = _ordinary(tiles, fold, count)
    shortcut = _shortcut(loss, fold, count) if ordinary.any() else None
    needed = tiles.table.rows * (2 * tiles.table.row_bytes + 48)
    if copies := not (shortcut and ordinary.all()):
        require_memory_for("Copying the rows for cross-validation", needed, "Give penalty=")

    def follow(training: Loss) -> Floats:
        return np.array([each.working for each in Net(training, l1_ratio).follow(penalties)])

    def score(held: int) -> Score:
        try:
            if shortcut and ordinary[held]:
                return shortcut(held, follow)
            training, test = (tiles.table.take(np.flatnonzero(rows)) for rows in (fold != held, fold == held))
            likelihood = loss.likelihood.on(learn_design(tiles.design.recipe, training, penalised=True)[0])
            return add_up(_held_out(likelihood, test, follow(loss_of(likelihood))))
        except RegressaError as error:
            raise type(error)(
                f"In fold {held + 1} of the search for a penalty, which penalty= skips: {error}"
            ) from None

    if isinstance(loss, Wide):
        large, each = loss.x.size >= _WORTH_THREADS and not copies, 24 * loss.x.size
    else:  # a fold to a thread keeps the threads busier than a sweep that they share
        large, each = copies and not tiles.dense, needed + _gram_bytes(loss)
    allowed = resources.current()
    together = large and each * (allowed.threads + 1) <= allowed.memory / 2
    scores = (ordered_map if together else map)(score, range(count))
    for held, (found, weights[held], lacking) in enumerate(progress.track(scores, count, "folds")):
        deviances[held, : len(found)] = found
        unseen += lacking
    scored = weights > 0
    mean = deviances[scored].sum(axis=0) / weights.sum()
    if not np.isfinite(mean).any():
        raise DataError("No penalty gives possible means for all the held-out rows. Give penalty=, or another link.")
    variance = weights[scored].dot((deviances[scored] / weights[scored, None] - mean) ** 2) / weights.sum()
    return Curve(mean, np.sqrt(variance / max(scored.sum() - 1, 1)), count, unseen)


def _gram_bytes(loss: Loss) -> int:
    layout = loss.likelihood.tiles.design.layout
    arrow = isinstance(loss, Tall) and isinstance(loss.information, Arrow)
    return 64 * layout.working_size * (layout.core_size if arrow else layout.working_size)


def _ordinary(tiles: Tiles, fold: Integers, count: int) -> Mask:
    """The folds without which the other rows would learn the same columns as all the rows did."""
    if tiles.design.recipe.learns:
        return np.zeros(count, bool)
    ordinary, own = np.ones(count, bool), fold[fold >= 0]
    for expression in tiles.design.recipe.for_fitting:
        if variable := tiles.factors.get(expression.label):
            codes = np.concatenate(list(tiles.each(partial(_codes, expression))))
            some = np.zeros(len(variable.levels), np.intp)  # for each level, one of the folds that have it
            some[codes] = own
            alone = np.bincount(codes[own != some[codes]], minlength=len(some)) == 0
            ordinary[some[alone]] = False
    return ordinary


def _codes(factor: Expression, tile: Tile) -> Array:
    return tile.of_kept(tile.value(factor))


def _shortcut(loss: Loss, fold: Integers, count: int) -> Callable[[int, Follow], Score] | None:
    """Scores an ordinary fold from what the whole loss holds. The fold still standardises by its own rows."""
    likelihood, (low, high) = loss.likelihood, loss.likelihood.bounds
    if isinstance(loss, Wide):
        own = fold[fold >= 0]

        def from_matrix(held: int, follow: Follow) -> Score:
            path, rows = follow(loss.of(own != held)), np.flatnonzero(own == held)
            used, y, weights = np.flatnonzero(path.any(axis=0)), loss.y[rows], loss.weights[rows]
            etas = path[:, used].dot(loss.x[np.ix_(used, rows)]) + loss.offset[rows]
            terms = (likelihood.family.terms(likelihood.link, y, eta, None) for eta in etas)
            deviances = np.array([weights.dot(each.deviance) for each in terms])
            return _if_possible(deviances, etas, low, high), weights.sum(), 0

        return from_matrix
    if isinstance(loss, Squares) and count * _gram_bytes(loss) <= resources.current().memory:
        if not (likelihood.tiles.dense or likelihood.tiles.design.layout.blocks):
            import_aside("regressa.design.kernels.by_fold")
        moments = loss.moments(fold.astype(np.min_scalar_type(-count)), count)

        def from_moments(held: int, follow: Follow) -> Score:
            # The other folds are added up, since taking this one from the whole could leave only rounding.
            others = Moments(*(each[:held].sum(axis=0) + each[held + 1 :].sum(axis=0) for each in moments))
            own = Moments(*(each[held] for each in moments))
            return loss.deviances(own, follow(loss.of(others))), own.totals[0], 0

        return from_moments
    return None


def _if_possible(deviances: Floats, etas: Floats, low: float, high: float) -> Floats:
    return np.where(((etas > low) & (etas < high)).all(axis=1) & ~np.isnan(deviances), deviances, np.inf)


def _held_out(likelihood: Likelihood, table: Table, path: Floats) -> Iterator[Score]:
    """For each run of rows."""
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
        matrix = BlockMatrix(design, values.__getitem__, rows, None)
        if design.layout.core_size < design.layout.working_size and not likelihood.tiles.dense:
            return np.array([matrix.times(each) for each in path])
        pieces = matrix.expanded()
        return np.concatenate([np.empty((len(path), 0)), *(path.dot(x) for _, x in pieces)], axis=1)

    for start in range(0, table.rows, _SCORED_AT_ONCE):
        batch = Batch(table, start, min(start + _SCORED_AT_ONCE, table.rows))
        tile = Tile(tiles, batch, np.ones(len(batch), bool))
        values = [tile.variable(place) for place in range(len(design.variables))]
        etas = predictors(values, tile.count) + (0.0 if tile.offset is None else tile.offset)
        usable = np.isfinite(etas[0])
        tile, etas = tile.only(usable), etas[:, usable]
        deviances = np.array([tile.total(likelihood.terms(tile, eta, None).deviance) for eta in etas])
        unseen = np.count_nonzero(np.any([values[place] < 0 for place in factors], axis=0))
        yield _if_possible(deviances, etas, low, high), tile.weight, int(unseen)
