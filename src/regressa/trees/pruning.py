"""A single tree: grown large, then cut back to the size that cross-validation favours."""

from typing import NamedTuple

import numpy as np

from regressa import progress
from regressa.arrays import Floats, Integers
from regressa.threads import ordered_map
from regressa.trees.growing import Grown, Rules, Soil, grow
from regressa.trees.nodes import GAIN, GAP, LEAF, MEAN, SQUARES, WEIGHT, Grove, has_set, words_for
from regressa.trees.sample import Sample

_LISTED = 50


class Subtrees(NamedTuple):
    """The best subtree of each size, the smallest first. Errors are shares of the root's."""

    complexity: Floats  # the least at which it is the best
    leaves: Integers
    train: Floats
    test: Floats
    std_error: Floats
    chosen: int

    def thinned(self) -> "Subtrees":
        """The smallest, the chosen and the best, and a few of the others."""
        count = len(self.leaves)
        some = np.geomspace(1, count, _LISTED).round().astype(int) - 1
        kept = np.unique(np.r_[: min(count, _LISTED), some, self.chosen, self.test.argmin()])
        return Subtrees(*(each[kept] for each in self[:5]), int(kept.searchsorted(self.chosen)))  # type: ignore[call-arg]


def parents_of(tree: Grove) -> Integers:
    parents, splits = np.full(len(tree.nodes), -1), np.flatnonzero(tree.fields["link"] >= 0)
    left = splits + tree.fields["child"][splits]
    parents[left] = parents[left + 1] = splits
    return parents


def whole_tree(sample: Sample, rules: Rules, table: Floats | None = None) -> Grown:
    """On the rows that count in `table`. `rules.min_gain` is a share of their squared error about their mean."""
    table = sample.table if table is None else table
    if rules.min_gain:
        weights, y = table[:, 1], table[:, 2]
        rules = rules._replace(min_gain=rules.min_gain * weights.dot((y - np.average(y, weights=weights)) ** 2))
    unscored = np.full(len(sample.slots), -1), np.empty((1, 0), np.int32)
    soil = Soil(sample, sample.columns(), table, table[:, 0].sum(), *unscored)
    return grow(soil, np.flatnonzero(table[:, 0]).astype(np.int32), rules)


def _with_counts(table: Floats, counts: Floats) -> Floats:
    result = table.copy()
    result[:, 0], result[:, 1] = counts, table[:, 1] * (counts / table[:, 0])
    return result


def prices_of(grown: Grown) -> Floats:
    """The complexity from which each node is a leaf, as a share of the root's squared error; -1 if it is one."""
    from regressa.trees.kernels.pruning import price_splits

    splits, prices = (grown.tree.fields["link"] >= 0).astype(float), np.full(len(grown.statistics), -1.0)
    gains = grown.statistics[:, GAIN] / (grown.statistics[0, SQUARES] or 1.0)
    price_splits(parents_of(grown.tree), gains, splits, prices, np.full((len(prices) + 1, 3), -1))
    return prices


def pruned(grown: Grown, sample: Sample, complexity: float) -> Grown:
    stays = prices_of(grown) > complexity
    kept = np.append(stays, True)[parents_of(grown.tree)]
    tree, statistics = grown.tree._replace(nodes=grown.tree.nodes.copy()), grown.statistics.copy()
    statistics[~stays, GAIN] = statistics[~stays, GAP] = 0
    nodes = tree.fields
    nodes["value"][~stays], nodes["link"][~stays], nodes["child"][~stays] = (
        statistics[~stays, MEAN] * sample.unit,
        LEAF,
        0,
    )
    splits, places = np.flatnonzero(stays), np.cumsum(kept) - 1
    nodes["child"][splits] = places[splits + nodes["child"][splits]] - places[splits]
    tree = tree._replace(nodes=tree.nodes[kept])
    with_set = tree.fields[which := has_set(tree.fields)]
    words = words_for(sample.slots[with_set["link"] >> 2])
    tree.fields["value"][which] = starts = np.cumsum(words) - words
    sets = tree.sets[np.repeat(with_set["value"].astype(np.intp) - starts, words) + np.arange(words.sum())]
    return Grown(tree._replace(sets=sets), statistics[kept])


def validated(sample: Sample, rules: Rules, folds: int, one_error: bool, seed: int) -> tuple[Grown, Subtrees | None]:
    from regressa.trees.kernels.pruning import errors_on_paths

    grown = whole_tree(sample, rules)
    if len(grown.statistics) == 1:
        return grown, None
    prices, root = prices_of(grown), grown.statistics[0]
    steps, which, counts = np.unique(prices[prices > 0], return_inverse=True, return_counts=True)
    gains = np.bincount(which, grown.statistics[prices > 0, GAIN], len(steps)) / root[SQUARES]
    # Each subtree is the best over a range of complexities, and is tried at its middle.
    least = np.append(0, steps)
    trials = np.append(np.sqrt(least[:-1] * steps), np.inf)
    # A row's copies are dealt round the folds, or else a table of frequencies would be judged on cells that it lacks.
    copies, order = sample.table[:, 0].astype(np.int64), np.random.default_rng(seed).permutation(len(sample))
    ends = np.empty_like(copies)
    ends[order] = np.cumsum(copies[order])

    def held_out(fold: int) -> Floats:
        held = (ends + fold) // folds - (ends - copies + fold) // folds
        own, test = whole_tree(sample, rules, _with_counts(sample.table, copies - held)), np.flatnonzero(held)
        leaves = own.tree.descend(sample.x, test.astype(np.int32), leaves=True)[1][0]
        parents, sums = parents_of(own.tree), np.zeros((len(own.statistics), 2))
        table = _with_counts(sample.table[test], held[test])
        errors_on_paths(parents, own.statistics[:, MEAN].copy(), leaves, table, sums)
        # A node is a leaf from its own price up to its parent's.
        start = trials.searchsorted(prices_of(own))
        stop, size = np.append(start, len(trials))[parents], len(trials) + 1
        return np.cumsum([np.bincount(start, each, size) - np.bincount(stop, each, size) for each in sums.T], axis=1)

    first, second = np.sum(list(progress.track(ordered_map(held_out, range(folds)), folds, "folds")), axis=0)[:, -2::-1]
    weights, test = sample.table[:, 1], first / root[SQUARES]
    independent = root[WEIGHT] ** 2 / (weights**2 / sample.table[:, 0]).sum()
    errors = np.sqrt(np.maximum(second * root[WEIGHT] - first**2, 0) / independent) / root[SQUARES]
    best = int(test.argmin())
    chosen = int(np.argmax(test <= test[best] + (errors[best] if one_error else 0) + 1e-14))
    leaves, train = 1 + np.cumsum(np.append(0, counts[::-1])), 1 - np.cumsum(np.append(0, gains[::-1]))
    subtrees = Subtrees(least[::-1], leaves, np.maximum(train, 0), np.maximum(test, 0), errors, chosen)
    return pruned(grown, sample, subtrees.complexity[chosen]), subtrees.thinned()
