"""Absorbed factors: y ~ x | firm + year.

They are ordinary factors whose columns come right after the intercept and are hidden from the fit's tables. Coming
first, they take precedence over a regressor that they determine.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from regressa.arrays import Array, Floats
from regressa.column import Column
from regressa.design.layout import Block, Layout, Variable
from regressa.errors import FormulaError
from regressa.formula.arguments import Function, Misuse, State
from regressa.formula.expressions import Expression, resolve
from regressa.formula.syntax import Node
from regressa.formula.training import Training

_DIRECT_COLUMNS = 2000
_DIRECT_CELLS = 2**19


def split_absorbed(right: Node) -> tuple[Node, list[Node]]:
    """A right side's regressors, and the terms after its bar."""
    if right.kind != "chain" or right.tags[0] != "|":
        return right, []
    if len(right.tags) > 1:
        raise FormulaError(f"In {right.label}, there is more than one |. Join absorbed factors with +: y ~ x | a + b.")
    regressors, factors = right.operands
    terms = factors.operands if factors.kind == "chain" and set(factors.tags) == {"+"} else (factors,)
    return regressors, list({term.label: term for term in terms}.values())


def absorbed_factor(node: Node, columns: Collection[str]) -> Expression:
    """Whatever it holds is a factor. a:b, or fixest's a^b, has a level for each combination that occurs."""
    if node.kind == "chain" and set(node.tags) <= {":", "^"}:
        left, *others = (absorbed_factor(operand, columns) for operand in node.operands)
        for right in others:
            label = f"{left.label}:{right.label}"
            keys = Expression(f"keys of {label}", function=Function(_keys, _learn_keys), arguments=(left, right))
            left = Expression(label, None, None, Function(_pairs, _learn_pairs), (keys, left, right))
        return left
    if node.kind not in ("name", "call") or node.label == "." or (node.kind, node.value) == ("call", "offset"):
        raise FormulaError(f"After |, {node.label} is not a factor. Name columns, or combine them as firm:year.")
    return resolve(Node("call", "factor", f"factor({node.label})", (node,), ("",)), columns)


def _learn_keys(training: Training, a: Column, b: Column) -> State:
    if a.constant or b.constant:
        raise Misuse("it combines columns, not constants")
    return {"counts": (len(a.levels), len(b.levels))}


def _keys(state: State, a: Column, b: Column) -> Column:
    known = (a.values < state["counts"][0]) & (b.values < state["counts"][1])
    keys = np.where(known, a.values * float(state["counts"][1]) + b.values, -1.0)
    return Column("number", np.where(a.missing() | b.missing(), np.nan, keys))


def _learn_pairs(training: Training, keys: Column, a: Column, b: Column) -> State:
    found = training.distinct()
    levels = _spelt(found, a, b, quoted=False)
    quoted = len(set(levels)) < len(levels)  # some level holds a colon itself
    return {"keys": found, "levels": _spelt(found, a, b, quoted=True) if quoted else levels, "quoted": quoted}


def _spelt(keys: Array, a: Column, b: Column, *, quoted: bool) -> tuple[str, ...]:
    firsts, seconds = (each.tolist() for each in np.divmod(keys.astype(np.int64), max(len(b.levels), 1)))
    pattern = "{!r}:{!r}" if quoted else "{}:{}"
    return tuple(pattern.format(a.levels[i], b.levels[j]) for i, j in zip(firsts, seconds, strict=True))


def _pairs(state: State, keys: Column, a: Column, b: Column) -> Column:
    """Combinations that training did not have come out as further levels."""
    known, levels = np.append(state["keys"], np.inf), state["levels"]
    codes = np.minimum(np.searchsorted(known, keys.values), len(levels)).astype(np.int32)
    codes[missing := np.isnan(keys.values)] = -1
    if (new := (known.take(codes) != keys.values) & ~missing).any():
        found, places = np.unique(a.values[new] * np.int64(len(b.levels)) + b.values[new], return_inverse=True)
        codes[new], more = len(levels) + places, _spelt(found, a, b, quoted=state["quoted"])
        if not set(more).isdisjoint(levels):
            more = _spelt(found, a, b, quoted=True)
        levels += more
    return Column("text", codes, levels)


@dataclass(frozen=True, eq=False)
class AbsorbingLayout(Layout):
    """The absorbed factors are the last blocks, the largest last of all."""

    factors: tuple[int, ...] = ()  # their places among the variables, in the formula's order

    @cached_property
    def absorbed(self) -> tuple[Block, ...]:
        """In the formula's order."""
        return tuple(block for place in self.factors for block in self.blocks if block.factors == (place,))

    @cached_property
    def first_cell(self) -> int:
        return min(block.start for block in self.absorbed)

    @cached_property
    def hidden(self) -> int:  # type: ignore[override]
        return 1 + sum(block.cells - 1 for block in self.absorbed)

    @cached_property
    def iterative(self) -> bool:  # type: ignore[override]
        return len(self.names) > _DIRECT_COLUMNS or self.working_size * self.blocks[-1].start > _DIRECT_CELLS

    @cached_property
    def core_size(self) -> int:
        return self.first_cell if self.iterative else super().core_size

    @cached_property
    def spans(self) -> list[slice]:
        """Each factor's levels among all the absorbed cells."""
        return [
            slice(block.start - self.first_cell, block.start - self.first_cell + block.cells) for block in self.absorbed
        ]

    def from_cells(self, effects: Floats) -> Floats:
        """Coefficients that give the same predictor as an effect for every level does. Further axes follow along."""
        result = np.zeros((len(self.names), *effects.shape[1:]))
        result[0] = sum(effects[span.start] for span in self.spans)
        result[1 : self.hidden] = np.concatenate([effects[span][1:] - effects[span.start] for span in self.spans])
        return result

    def to_cells(self, sums: Floats) -> Floats:
        """X'v for every level, from that for the model's columns: a first level has what the others leave."""
        result = np.zeros(self.working_size - self.first_cell)
        result[self.position[1 : self.hidden] - self.first_cell] = sums[1 : self.hidden]
        for span in self.spans:
            result[span.start] = sums[0] - result[span].sum()
        return result


def with_absorbed(layout: Layout, variables: tuple[Variable, ...], factors: tuple[int, ...]) -> AbsorbingLayout:
    blocks, start = {}, layout.working_size
    for place in sorted(factors, key=lambda place: len(variables[place].levels)):
        blocks[place] = Block((place,), len(variables[place].levels), -1, start)
        start += blocks[place].cells
    cells = np.concatenate([blocks[place].start + np.arange(1, blocks[place].cells) for place in factors])
    names = sum(((variables[place].label,) * (blocks[place].cells - 1) for place in factors), ())
    widened = replace(
        layout,
        variables=variables,
        names=layout.names[:1] + names + layout.names[1:],
        term_of=np.insert(layout.term_of, 1, np.full(len(cells), -1)),
        blocks=(*layout.blocks, *blocks.values()),
        position=np.insert(layout.position, 1, cells),
        number_of=np.insert(layout.number_of, 1, np.full(len(cells), -1)),
    )
    return AbsorbingLayout(**{name: getattr(widened, name) for name in Layout.__dataclass_fields__}, factors=factors)
