"""A tree's splits in words, in the data's own names."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.column import BOOLEAN_LEVELS, spell
from regressa.design.design import Design
from regressa.display.summary import as_html, as_plain_html, figure, printable
from regressa.models.tree_core import Predictors
from regressa.trees.nodes import DEPTH, FLAGS, GAP, MISSING_RIGHT, Grove
from regressa.trees.pruning import parents_of

_SHOWN_LEVELS = 4


class RuleList(tuple[str, ...]):
    """Sentences that print one to a line."""

    def __repr__(self) -> str:
        return "\n".join(map(printable, self))

    def _repr_html_(self) -> str:
        return as_plain_html(f"<pre>{'<br>'.join(map(as_html, self))}</pre>")


class _Allowed(NamedTuple):
    """What a path leaves of one predictor: a range whose ends are spelt out, or some levels."""

    above: str | None = None
    up_to: str | None = None
    levels: frozenset[int] | None = None
    present: bool = True
    missing: bool = True


class Reading:
    """`gaps` counts the training rows' missing values by column, since only then is their direction worth saying."""

    def __init__(
        self, design: Design, predictors: Predictors, tree: Grove, statistics: Floats, gaps: Mapping[str, int]
    ) -> None:
        self.design, self.predictors, self.tree, self.statistics, self.gaps = design, predictors, tree, statistics, gaps
        self.nodes = tree.fields

    @cached_property
    def parents(self) -> Integers:
        return parents_of(self.tree)

    @cached_property
    def order(self) -> Integers:
        return np.array(list(self._walk(np.inf)))

    @cached_property
    def numbers(self) -> Integers:
        return np.argsort(self.order) + 1

    def top(self, most: int) -> tuple[list[int], int]:
        """As many whole levels as have at most so many nodes, in the order of reading, and the depth of the last."""
        counts = np.cumsum(np.bincount(self.statistics[:, DEPTH].astype(np.intp)))
        deepest = int(counts.searchsorted(most, "right")) - 1
        return list(self._walk(deepest)), deepest

    def children(self, node: int) -> tuple[int, ...]:
        _, link, child = self.nodes[node].item()
        return () if link < 0 else (node + child, node + child + 1)

    def condition(self, node: int, *, brief: bool = False) -> str:
        """What sends a row from a node's parent to it."""
        if not node:
            return "all"
        feature, allowed = int(self.nodes["link"][self.parents[node]]) // FLAGS, _Allowed()
        path = [node]
        while self.predictors.slots[feature] and (above := int(self.parents[path[-1]])):
            path.append(above)  # levels that went another way higher up are not listed
        for step in reversed(path):
            if self.nodes["link"][self.parents[step]] // FLAGS == feature:
                allowed = self._narrowed(allowed, step)
        return self._spelt(feature, allowed, brief)

    def rules(self, means: Floats, counts: Floats) -> RuleList:
        assert self.design.response is not None
        response, found = self.design.response, []
        subject = f"P({response.label} = {response.levels[1]})" if response.factor else response.label
        waiting: list[tuple[int, dict[int, tuple[_Allowed, str]]]] = [(0, {})]
        while waiting:
            node, known = waiting.pop()
            feature = int(self.nodes["link"][node]) // FLAGS
            for child in reversed(self.children(node)):
                allowed = self._narrowed(known[feature][0] if feature in known else _Allowed(), child)
                text = self._spelt(feature, allowed, False)
                waiting.append(
                    (child, known | {feature: (allowed, f"({text})" if text.endswith(" or missing") else text)})
                )
            if feature < 0:
                condition = f"if {' and '.join(text for _, text in known.values())} then " * bool(known)
                found.append(
                    f"{self.numbers[node]}: {condition}{subject} = {figure(means[node])} ({counts[node]:,.0f} rows)"
                )
        return RuleList(found)

    def _walk(self, deepest: float) -> Iterator[int]:
        waiting = [(0, 0)]
        while waiting:
            node, depth = waiting.pop()
            yield node
            waiting += [(child, depth + 1) for child in reversed(self.children(node)) if depth < deepest]

    def _narrowed(self, allowed: _Allowed, node: int) -> _Allowed:
        parent = int(self.parents[node])
        value, link, child = self.nodes[parent].item()
        right, slots = node != parent + child, int(self.predictors.slots[link // FLAGS])
        if slots:
            words = self.tree.sets[int(value) :][: slots // 64 + 1]
            chosen = np.flatnonzero(np.unpackbits(words.view(np.uint8), count=slots, bitorder="little") == right)
            levels = frozenset(chosen[chosen < slots - 1].tolist())
            levels = levels if allowed.levels is None else levels & allowed.levels
            return _Allowed(levels=levels, present=bool(levels), missing=allowed.missing and slots - 1 in chosen)
        allowed = allowed._replace(missing=allowed.missing and bool(link & MISSING_RIGHT) == right)
        if value == np.inf:
            return allowed._replace(present=allowed.present and not right)
        text = self._threshold(link // FLAGS, value, self.statistics[parent, GAP])
        return allowed._replace(above=text) if right else allowed._replace(up_to=text)

    def _threshold(self, feature: int, value: float, gap: float) -> str:
        """With as many digits as keep it well between the two neighbouring values."""
        kind = self.design.kinds.get(self.design.recipe.variables[self.predictors.places[feature]].column or "")
        if kind in ("date", "timestamp"):
            return spell(kind, np.array([np.floor(value) if kind == "date" or gap > 2 else value]))[0]
        texts = (figure(value, digits) for digits in range(4, 18))
        return next((text for text in texts if abs(float(text) - value) <= gap / 8), repr(value))

    def _spelt(self, feature: int, allowed: _Allowed, brief: bool) -> str:
        name, place = self.predictors.names[feature], self.predictors.places[feature]
        if not allowed.present:
            return f"{name} is missing"
        if allowed.levels is not None:
            known = self.design.variables[place].levels
            others = set(range(len(known))) - allowed.levels
            negated = brief and 0 < len(others) < len(allowed.levels) - 1
            levels = [known[level] for level in sorted(others if negated else allowed.levels)]
            if brief and len(levels) > _SHOWN_LEVELS + 1:
                levels[_SHOWN_LEVELS:] = [f"… {len(levels) - _SHOWN_LEVELS:,} more"]
            text = f"{name} {'not ' * negated}in {{{', '.join(levels)}}}"
            if len(levels) == 1:
                text = f"{name} {'!=' if negated else 'is' if known == BOOLEAN_LEVELS else '='} {levels[0]}"
        elif allowed.up_to is None:
            text = f"{name} is present" if allowed.above is None else f"{name} > {allowed.above}"
        else:
            text = ("" if allowed.above is None else f"{allowed.above} < ") + f"{name} <= {allowed.up_to}"
        had_gaps = any(column in self.gaps for column in self.design.recipe.variables[place].columns())
        return text + " or missing" * (allowed.missing and had_gaps)
