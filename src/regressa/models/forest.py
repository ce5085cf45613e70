"""Growing a random forest, on threads or on a cluster's workers."""

import math
from collections.abc import Iterator
from functools import partial, reduce
from numbers import Integral, Real
from typing import Any

import numpy as np

from regressa import progress, resources
from regressa.arrays import Floats
from regressa.data.source import Data
from regressa.design.recipe import PerRow
from regressa.design.rows import Rows
from regressa.errors import OptionError
from regressa.metrics import Errors
from regressa.models.forest_fit import Bagging, ForestFit, OutOfBag
from regressa.models.training import Training, require_count
from regressa.models.tree_core import Predictors, load_kernels, prepare_trees, rules_for
from regressa.threads import computing, ordered_map
from regressa.trees.bagging import Outcome, Tally, bag, calibrating, jobs_for, offsets_for
from regressa.trees.growing import Rules, most_nodes
from regressa.trees.intervals import Responses, calibration
from regressa.trees.nodes import NODE, Grove, Joined
from regressa.trees.sample import MOST_ROWS, Sample

MOST_TREES = 20_000
_EXACT_ROWS = 5000
_LEAST_SHARE = 1000  # rows


@computing
def forest(
    formula: str,
    data: Data,
    *,
    trees: int = 500,
    max_features: int | float | None = None,
    max_depth: int | None = None,
    min_leaf: int = 1,
    min_split: int = 6,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    seed: int = 0,
) -> ForestFit:
    """Fit a random forest: the average of trees, each grown on a bootstrap sample and random choices of predictors.

    Args:
        formula: An R formula, such as "price ~ .". Rows with missing predictors are kept.
        data: A frame, a dict of columns, a path or a File.
        trees: The number of trees.
        max_features: The predictors that each split tries: their number, or a share such as 0.5. By default a third,
            and at least the square root of their number.
        max_depth: The most splits that lead to any leaf; by default there is no limit.
        min_leaf: The fewest rows in a leaf.
        min_split: The fewest rows in a node that is split.
        weights: R's prior weights: a column or an expression.
        freq_weights: How many rows each row stands for: a column or an expression.
        seed: Sets the samples and the choices of predictors.
    """
    rules = rules_for(min_leaf, min_split, max_depth, 0.0)
    require_count("trees", trees, 1, MOST_TREES)
    require_count("seed", seed, 0)
    training = prepare_trees(formula, data, weights, freq_weights)
    predictors = Predictors.of(training.tiles.design)
    rules = rules._replace(
        tries=_tries(max_features, len(predictors.names)), coarse=training.origin.census.counted > _EXACT_ROWS
    )
    plan = Bagging(int(trees), _shares(training, predictors, rules, int(trees)), int(seed))
    load_kernels("bagging")
    return _grown(training, predictors, rules, plan)


def _tries(asked: Any, count: int) -> int:
    if asked is None:
        return max(count // 3, math.isqrt(count))
    whole, number = isinstance(asked, Integral), isinstance(asked, Real) and not isinstance(asked, bool)
    if not (number and 0 < asked <= (count if whole else 1)):
        raise OptionError(
            f"max_features must be from 1 to the {count:,} predictors, or a share of them, not {asked!r}."
        )
    return int(asked) if whole else max(int(asked * count + 1e-9), 1)


def _shares(training: Training, predictors: Predictors, rules: Rules, trees: int) -> int:
    """Into how many random shares the rows must be dealt, so that one of them and the forest fit in memory."""
    census, memory = training.origin.census, resources.current().memory
    room = min(memory, getattr(training.tiles.table, "room", memory))
    typical = rules._replace(min_leaf=max(1.25 * rules.min_leaf, rules.min_split / 2))

    def needs(shares: int) -> tuple[float, float]:
        rows = census.counted / shares
        nodes = most_nodes(
            int(0.64 * rows * (1.5 if census.observations > census.counted else 1)),
            census.observations / shares,
            typical,
        )
        return rows * predictors.row_bytes, trees * (NODE.itemsize * nodes + 4 * int(predictors.slots.sum()))

    shares = -(-census.counted // MOST_ROWS)
    while (needed := needs(shares))[0] > room / 2 or needed[1] > memory / 3:
        if census.counted < 2 * shares * _LEAST_SHARE:
            whole = max(2 * needed[0] * memory / room, 3 * needed[1])
            resources.require_memory_for(f"A forest of {trees:,} trees", whole, "Use fewer trees or predictors")
        shares += shares // 8 + 1
    return shares


def _grown(training: Training, predictors: Predictors, rules: Rules, plan: Bagging) -> ForestFit:
    tiles, origin, source = training
    joined, outcomes, responses, few = (
        Joined(offsets_for(predictors.slots)),
        list[Outcome](),
        list[Floats](),
        list[Rows](),
    )
    cells = origin.census.counted // plan.shares * rules.tries + 1

    def sample(parts: list[Rows]) -> Sample:
        return Sample(Rows.joined(parts), predictors.slots)

    def each_tree() -> Iterator[Grove]:
        for share, numbers in enumerate(plan.numbers):
            tasks = [partial(bag, trees=some, rules=rules, seed=plan.seed) for some in jobs_for(numbers, cells)]
            results = plan.rows_of(tiles, share).pooled(predictors.rows, sample, [_outline, *tasks])
            rows, some, distinct = next(results)
            yield from (tally := Tally(rows)).taking(results)
            outcomes.append(tally.outcome())
            responses.append(distinct)
            few[:] = few or [some]

    grown = progress.track(each_tree(), plan.trees, "trees")
    roots, scores = zip(*((joined.add(tree), tree.scores) for tree in grown), strict=True)
    grove = joined.grove(np.array(roots, np.int64), np.vstack(scores))
    starts = np.repeat(np.cumsum([0, *map(len, responses[:-1])]), list(map(len, plan.numbers)))
    known = Responses(np.concatenate(responses), starts)
    draws = np.vstack(list(ordered_map(lambda x: known.draws(grove, x)[1], np.array_split(np.array(few[0].x), 2))))
    out_of_bag = _out_of_bag(outcomes, draws, few[0])
    return ForestFit(tiles.design, origin, grove, rules, plan, out_of_bag, known, _source=source)


def _outline(sample: Sample) -> tuple[Rows, Rows, Floats]:
    """The rows without their predictors, which stay where the trees grow; a few with them; and the responses."""
    few = Rows._make(each[calibrating(len(sample))].copy() for each in sample.rows)
    return sample.rows._replace(x=np.empty((0, 0)), places=np.empty(0, np.intp)), few, sample.responses


def _out_of_bag(outcomes: list[Outcome], draws: Floats, few: Rows) -> OutOfBag:
    """`draws` are those of a few of the first share's rows."""
    changes = np.zeros((max(len(each.changes) for each in outcomes), 2))
    for each in outcomes:
        changes[: len(each.changes)] += each.changes
    squares, weight = np.cumsum(changes, axis=0).T
    draws[:, : len(outcomes[0].seen)][outcomes[0].seen.T] = np.nan
    errors, covered = reduce(Errors.merged, (each.errors for each in outcomes)), sum(each.covered for each in outcomes)
    return OutOfBag(errors, covered, np.maximum(squares, 0) / weight, calibration(draws, few.y, few.weights))
