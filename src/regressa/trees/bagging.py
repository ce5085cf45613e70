"""A forest's trees: each grown on a bootstrap sample, and tried on the rows that it left out."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from regressa.arrays import Array, Floats, Integers, Mask
from regressa.design.rows import Rows
from regressa.metrics import Errors
from regressa.trees.growing import Rules, Soil, grow, state_for
from regressa.trees.nodes import SCORE_STEPS, Grove
from regressa.trees.sample import Sample

SCORED_FROM = 12  # levels
_FOLDS = 5
_SETS_UP_TO, _SETS_FROM = 256, 20  # levels, and rows for each
_CALIBRATING = 2000  # rows
_SHUFFLED = 2000  # rows for each tree
_WORK = 2**17  # cells for one job, so that the interpreter's share stays small


class Bagged(NamedTuple):
    tree: Grove
    outside: Array  # the rows that it left out
    predictions: Floats


def offsets_for(slots: Integers) -> Integers:
    scored = slots * (slots > SCORED_FROM)
    return np.where(scored, np.cumsum(scored) - scored, -1)


def calibrating(rows: int) -> slice:
    return slice(None, None, -(-rows // _CALIBRATING))


def jobs_for(trees: range, cells: int) -> list[range]:
    step = min(max(_WORK // cells, 1), 32)
    return [trees[start : start + step] for start in range(0, len(trees), step)]


def drawn(whole: Floats, seed: int, tree: int) -> tuple[Floats, Array, Array]:
    """A tree's table, and the rows in its sample and out of it."""
    from regressa.trees.kernels.bagging import bootstrap

    table, (inside, outside) = np.empty(whole.shape), np.empty((2, len(whole)), np.int32)
    count, left = bootstrap(state_for(seed, tree), whole, table, inside, outside)
    return table, inside[:count], outside[:left].copy()


def left_out_by(rows: int, seed: int, tree: int) -> Array:
    return drawn(np.ones((rows, 4)), seed, tree)[2]


def bag(sample: Sample, trees: range, rules: Rules, seed: int) -> list[Bagged]:
    plain, offsets, found = sample.columns(), offsets_for(sample.slots), []
    columns, filled = plain.copy(), sample.slots <= min(_SETS_UP_TO, len(sample) // _SETS_FROM)
    scored = np.flatnonzero(offsets >= 0)
    for number in trees:
        table, inside, outside = drawn(sample.table, seed, number)
        own = int(state_for(seed, number, 1)[0])
        keys, scores = _level_scores(sample, scored, inside, own)
        columns[scored, 0], columns[scored, 1:3] = keys.ctypes.data + keys.strides[0] * np.arange(len(keys)), (1, -1)
        if number % 2:  # scores miss what a level does only together with other predictors, and sets do not
            columns[filled] = plain[filled]
        tree = grow(Soil(sample, columns, table, table[:, 0].sum(), offsets, scores), inside, rules, own).tree
        found.append(Bagged(tree, outside, tree.descend(sample.x, outside)[0]))
    return found


def _level_scores(sample: Sample, factors: Integers, inside: Array, seed: int) -> tuple[Array, Array]:
    """For factors of many levels: each row's key, and each level's score, which is its shrunken mean response.

    Sets of so many levels would win nearly every split by chance. A row's own key comes from the other rows.
    """
    keys, scores = np.empty((len(factors), len(sample)), np.int32), [np.empty(0, np.int32)]
    if not len(factors):
        return keys, scores[0][None]
    weights, y = sample.table[inside, 1], sample.table[inside, 2]
    y = y - np.average(y, weights=weights)
    weighted, folds = weights * y, np.random.default_rng(seed).integers(_FOLDS, size=len(inside))
    for key, factor in zip(keys, factors.tolist(), strict=True):
        cells, size = sample.ranks[inside, factor] * _FOLDS + folds, sample.slots[factor] * _FOLDS
        sizes, sums = (np.bincount(cells, each, size).reshape(-1, _FOLDS) for each in (weights, weighted))
        whole, totals = sizes.sum(axis=1, keepdims=True), sums.sum(axis=1, keepdims=True)
        prior = _prior_weight(whole[whole > 0], totals[whole > 0], float(weighted.dot(y)), len(y))
        means = np.hstack([totals - sums, totals]) / (np.hstack([whole - sizes, whole]) + prior)
        steps = ((means - means.min()) * ((SCORE_STEPS - 1) / (np.ptp(means) or 1.0))).astype(np.int32)
        key[inside] = steps[:, :_FOLDS].take(cells)
        scores.append(steps[:, _FOLDS] - SCORE_STEPS)
    return keys, np.concatenate(scores)[None]


def _prior_weight(weights: Floats, totals: Floats, squares: float, rows: int) -> float:
    """The variance within levels over that between them, by the analysis of variance."""
    between, whole = float((totals**2 / weights).sum()), float(weights.sum())
    within = max(squares - between, 0.0) / max(rows - len(weights), 1)
    spread = (between - (len(weights) - 1) * within) / max(whole - weights.dot(weights) / whole, 1e-9 * whole)
    return float(np.clip(within / spread if spread > 0 else np.inf, 0.01 * whole / rows, 1000 * whole / rows))


class Outcome(NamedTuple):
    """Of the trees that grew on one sample."""

    changes: Floats  # in the out-of-bag squared error and weight, as each tree was added
    errors: Errors
    covered: int  # rows that some tree left out
    seen: Mask  # by each tree, of the calibrating rows


class Tally:
    """The out-of-bag predictions of some rows, as trees are added."""

    def __init__(self, rows: Rows) -> None:
        self.y, self.weights, self.counts = np.array(rows.y), np.array(rows.weights), rows.counts
        self.sums = np.zeros((len(self.y), 2))
        self.changes: list[tuple[float, float]] = []
        self.seen: list[Mask] = []

    def taking(self, jobs: Iterable[list[Bagged]]) -> Iterator[Grove]:
        from regressa.trees.kernels.bagging import tally

        for tree, outside, predictions in (each for job in jobs for each in job):
            self.changes.append(
                tally(
                    self.y, self.weights, np.require(outside, None, "W"), np.require(predictions, None, "W"), self.sums
                )
            )
            seen = np.ones(len(self.y), bool)
            seen[outside] = False
            self.seen.append(seen[calibrating(len(seen))].copy())
            yield tree

    @property
    def predictions(self) -> Floats:
        return self.sums[:, 0] / self.sums[:, 1]

    def outcome(self) -> Outcome:
        known = self.sums[:, 1] > 0
        errors = Errors.of(self.y[known], self.predictions[known], self.weights[known])
        return Outcome(np.array(self.changes), errors, int(self.counts[known].sum()), np.array(self.seen))


def rises_when_shuffled(
    tree: Grove, rows: Rows, outside: Array, groups: Integers, random: np.random.Generator
) -> Floats:
    """A tree's mean squared error on some rows, if any, then its rise as each group of columns is shuffled."""
    if not len(outside):
        return np.empty(0)
    some = random.choice(outside, min(len(outside), _SHUFFLED), replace=False)
    x, y, weights = rows.x[some], rows.y[some], rows.weights[some] / rows.weights[some].sum()
    found = np.zeros(groups[-1] + 2)
    found[0] = weights.dot((y - tree.descend(x)[0]) ** 2)
    order = random.permutation(len(some))
    for group in np.unique(groups[tree.used()]).tolist():
        own = x[:, slice(*groups.searchsorted([group, group + 1]))]
        before = own.copy()
        own[:] = before[order]
        found[group + 1] = weights.dot((y - tree.descend(x)[0]) ** 2) - found[0]
        own[:] = before
    return found
