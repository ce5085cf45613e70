"""One regression tree."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from regressa import resources
from regressa.arrays import Array, Floats
from regressa.data.output import Frame
from regressa.data.source import Data
from regressa.design.recipe import PerRow
from regressa.design.rows import Rows
from regressa.display.summary import Grid, Summary, figure
from regressa.errors import OptionError
from regressa.models.storage import saveable
from regressa.models.training import Unseen, require_choice, require_count
from regressa.models.tree_core import (
    Predictors,
    TreeCore,
    load_kernels,
    prepare_trees,
    require_share,
    rules_for,
)
from regressa.models.tree_rules import Reading, RuleList
from regressa.threads import computing
from regressa.trees.growing import most_nodes
from regressa.trees.nodes import COUNT, DEPTH, GAIN, MEAN, SQUARES, WEIGHT, words_for
from regressa.trees.pruning import Subtrees, pruned, validated, whole_tree
from regressa.trees.sample import MOST_ROWS, Sample

saveable(Subtrees)

_SHOWN_NODES = 63
_FEWER_FOLDS_FROM = 100_000


@saveable
@dataclass(frozen=True, eq=False, repr=False)
class TreeFit(TreeCore):
    """Its nodes are numbered from 1 in the order of reading: each node, then all its left branch, then its right."""

    _nodes: Floats  # a row of statistics for each
    _subtrees: Subtrees | None
    _pruning: str

    @property
    def n_leaves(self) -> int:
        return len(self._nodes) // 2 + 1

    @property
    def depth(self) -> int:
        return int(self._nodes[:, DEPTH].max())

    @property
    def pruning(self) -> Frame:
        """The subtrees that cross-validation chose among, with their errors as shares of the root's."""
        if (found := self._subtrees) is None:
            raise OptionError(
                "Only a tree that was pruned by cross-validation, and had a split to prune, has this table."
            )
        names = ("complexity", "leaves", "train_error", "test_error", "std_error")
        return self._table(
            dict(zip(names, found, strict=False)) | {"chosen": np.arange(len(found.test)) == found.chosen}
        )

    @computing
    def predict(  # type: ignore[override]
        self,
        data: Data = None,
        *,
        scale: Literal["response", "class"] = "response",
        threshold: float = 0.5,
        unseen: Unseen = "error",
    ) -> Array:
        """The mean of each row's leaf. For two classes it is the probability of the second, unless scale="class"."""
        require_choice("scale", scale, ("response", "class"))
        return self._predicted(data, scale, threshold, unseen)

    @computing
    def leaves(self, data: Data = None, *, unseen: Unseen = "error") -> Floats:
        """The number of each row's leaf, as `tidy` and `rules` have it."""
        load_kernels("descent")
        numbers, grove, predictors = self._reading.numbers, self._grove, self._predictors
        tiles = self._to_predict(data, unseen, None).tiles
        return tiles.per_row(lambda tile: numbers[grove.descend(predictors.matrix(tile), leaves=True)[1][0]])[0]

    def rules(self) -> RuleList:
        """A sentence for each leaf, which prints as one line."""
        return self._reading.rules(self._nodes[:, MEAN], self._nodes[:, COUNT])

    def tidy(self) -> Frame:
        """A row for each node: the condition that leads to it, its rows and prediction, and its own split."""
        reading = self._reading
        order, nodes = reading.order, self._nodes[reading.order]
        leaf, links = (links := self._grove.fields["link"][order]) < 0, links // 4
        names = np.array([*self._predictors.names, None], object)
        return self._table(
            {
                "node": np.arange(1, len(order) + 1),
                "parent": np.append(reading.numbers, 0)[reading.parents[order]],
                "depth": nodes[:, DEPTH].astype(int),
                "condition": list(map(reading.condition, order.tolist())),
                "rows": nodes[:, COUNT].astype(int),
                "weight": nodes[:, WEIGHT],
                "prediction": nodes[:, MEAN],
                "squared_error": nodes[:, SQUARES],
                "leaf": leaf,
                "split": names[links].tolist(),
                "threshold": np.where(
                    leaf | (self._predictors.slots[links] > 0), np.nan, self._grove.fields["value"][order]
                ),
                "gain": np.where(leaf, np.nan, nodes[:, GAIN]),
            }
        )

    def summary(self) -> Summary:
        statistics, reading = self._statistics(), self._reading
        shown, deepest = reading.top(_SHOWN_NODES if len(self._nodes) <= _SHOWN_NODES else _SHOWN_NODES // 2)
        rows = [
            (
                f"{'· ' * int(self._nodes[node, DEPTH])}{reading.condition(node, brief=True)}",
                f"{self._nodes[node, COUNT]:,.0f}",
                figure(self._nodes[node, MEAN]),
                "leaf" if self._grove.fields["link"][node] < 0 else "…" * (self._nodes[node, DEPTH].item() == deepest),
            )
            for node in shown
        ]
        footer = f"These are the first {deepest} levels; rules() and tidy() have all." * (deepest < self.depth)
        facts = [
            ("Rows", f"{self.nobs:,}"),
            ("Leaves", f"{self.n_leaves:,}, to a depth of {self.depth}"),
            ("Pruning", self._pruning),
            ("R², training", figure(statistics["r_squared"], 4)),
            *[("R², cross-validated", figure(statistics["cv_r_squared"], 4))] * bool(self._subtrees),
        ]
        grid = Grid(("", "Rows", "Prediction", ""), rows, "lrrl", footer)
        return Summary("Regression tree", self._call(), grid, facts, self._response_notes())

    @cached_property
    def _reading(self) -> Reading:
        return Reading(self._design, self._predictors, self._grove, self._nodes, dict(self._origin.missing))

    def _statistics(self) -> dict[str, Any]:
        root, left = self._nodes[0], self._nodes[self._grove.fields["link"] < 0, SQUARES].sum()
        return {
            "nobs": self.nobs,
            "leaves": self.n_leaves,
            "depth": self.depth,
            "rmse": float(left / root[WEIGHT]) ** 0.5,
            "r_squared": 1 - float(left) / float(root[SQUARES] or np.nan),
            "cv_r_squared": 1 - float(self._subtrees.test[self._subtrees.chosen]) if self._subtrees else np.nan,
        }

    def _leading(self, predictors: list[str]) -> list[str]:
        return self._columns_by(np.bincount(self._grove.used(), self._nodes[self._grove.fields["link"] >= 0, GAIN]))

    def _verify(self) -> None:
        if self._nodes.shape != (len(self._grove.nodes), 8) or len(self._grove.roots) != 1:
            raise ValueError("the statistics do not match the nodes")
        super()._verify()


@computing
def tree(
    formula: str,
    data: Data,
    *,
    max_depth: int | None = None,
    min_leaf: int = 5,
    min_gain: float = 0.0,
    prune: bool = True,
    complexity: float | None = None,
    rule: Literal["min", "1se"] = "min",
    folds: int | None = None,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    seed: int = 0,
) -> TreeFit:
    """Fit a regression tree: grow it large by least squares, and prune it by cross-validation.

    Args:
        formula: An R formula, such as "price ~ .". Rows with missing predictors are kept.
        data: A frame, a dict of columns, a path or a File.
        max_depth: The most splits that lead to any leaf; by default there is no limit.
        min_leaf: The fewest rows in a leaf.
        min_gain: The least share of the response's whole squared error that a split must remove.
        prune: Cut the grown tree back by cost-complexity.
        complexity: Prune at this cost of a leaf, rpart's cp, without cross-validation.
        rule: Choose the subtree of least held-out error, or the smallest within one standard error of that.
        folds: The number of folds that choose the subtree: by default 10, and 5 from 100,000 rows.
        weights: R's prior weights: a column or an expression.
        freq_weights: How many rows each row stands for: a column or an expression.
        seed: Sets the folds.
    """
    rules = rules_for(min_leaf, 2, max_depth, min_gain)
    require_choice("rule", rule, ("min", "1se"))
    require_count("folds", 2 if folds is None else folds, 2)
    require_count("seed", seed, 0)
    require_share("complexity", 0 if complexity is None else complexity)
    if prune not in (True, False):
        raise OptionError(f"prune must be True or False, not {prune!r}. For a given cost of a leaf, use complexity=.")
    if not prune and complexity is not None:
        raise OptionError("complexity= is for pruning, which prune=False turns off. Leave out one of them.")
    if (not prune or complexity is not None) and (rule != "min" or folds is not None):
        raise OptionError("rule= and folds= are for pruning by cross-validation, which this call turns off.")
    tiles, origin, source = prepare_trees(formula, data, weights, freq_weights)
    predictors, rows = Predictors.of(tiles.design), origin.census.counted
    sets = 4 * most_nodes(rows, origin.census.observations, rules) * int(words_for(predictors.slots).max())
    needed = rows * predictors.row_bytes + sets if rows <= MOST_ROWS else np.inf
    resources.require_memory_for(f"A tree on {rows:,} rows", needed, "Use rg.forest, which deals the rows to its trees")
    sample = Sample(Rows.joined(list(tiles.each(predictors.rows))), predictors.slots)
    rules, subtrees = rules._replace(tries=len(predictors.names)), None
    load_kernels(*["pruning"] * prune)
    if not prune:
        grown, how = whole_tree(sample, rules), "none"
    elif complexity is not None:
        grown, how = pruned(whole_tree(sample, rules), sample, complexity), f"at a complexity of {complexity:g}"
    else:
        folds = min(int(folds or (10 if rows < _FEWER_FOLDS_FROM else 5)), int(origin.census.observations))
        grown, subtrees = validated(sample, rules, folds, rule == "1se", seed)
        how = f"by {folds}-fold cross-validation" + ", within one standard error" * (rule == "1se")
    units = np.ones(8)
    units[[WEIGHT, MEAN]] = sample.weight_unit, sample.unit
    units[[SQUARES, GAIN]] = sample.unit * sample.weight_unit * sample.unit
    statistics = np.multiply(grown.statistics, units, out=grown.statistics)
    return TreeFit(tiles.design, origin, grown.tree, rules, statistics, subtrees, how, _source=source)
