"""lme4's random terms, such as (1 + x | g), taken out of a formula's right side."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from regressa.errors import FormulaError
from regressa.formula.calls import refusal
from regressa.formula.syntax import Node
from regressa.formula.terms import MAX_WORK, NO_TERM, Terms, expand

MAX_GROUPINGS = 200  # absorbed factors, or random terms once || and / are expanded
MAX_COMBINED = 10  # each further factor doubles the work of combining them


class Bar(NamedTuple):
    """Effects that may be correlated, for each combination of some factors' levels."""

    label: str  # of the term that it came from
    effects: Terms
    factors: tuple[Node, ...]


def split_random(right: Node) -> tuple[Node, list[Node]]:
    """A right side's fixed part, and its terms with a bar in brackets."""
    if right.kind == "group":
        inner = right.operands[0]
        if inner.kind == "chain" and inner.tags[0] in ("|", "||"):
            return NO_TERM, [inner]
        fixed, found = split_random(inner)
        return replace(right, operands=(fixed,)), found
    if right.kind != "chain" or right.tags[0] not in ("+", "-"):
        return right, []
    signs = ("+", *right.tags)
    parts = [
        split_random(each) if sign == "+" else (each, []) for sign, each in zip(signs, right.operands, strict=True)
    ]
    return replace(right, operands=tuple(fixed for fixed, _ in parts)), [bar for _, found in parts for bar in found]


def bars_of(term: Node) -> list[Bar]:
    """As in lme4, || gives each term on its left a bar of its own, and a/b stands for b:a and a."""
    label = f"({term.label})"
    if len(term.tags) > 1:
        raise FormulaError(f"In {label}, there is more than one |. Write a term for each factor: (1 | a) + (1 | b).")
    left, right = term.operands
    found = expand(None, left, (), MAX_WORK // MAX_GROUPINGS)
    if found.offsets or found.dotted or not (found.terms or found.intercept):
        raise FormulaError(f"In {label}, the left side must name what varies between groups, as in (1 + x | g).")
    limit_combined(right)
    parts = [found]
    if term.tags[0] == "||":
        parts = [replace(found, terms=())] * found.intercept
        parts += [replace(found, terms=(each,), intercept=False) for each in found.terms]
    return [Bar(label, part, factors) for factors in _groupings(right, label) for part in parts]


def limit_groupings(count: int) -> None:
    if count > MAX_GROUPINGS:
        raise FormulaError(f"The formula has more than {MAX_GROUPINGS} absorbed factors or random terms. Use fewer.")


def limit_combined(grouping: Node) -> None:
    def factors(node: Node) -> int:
        return sum(map(factors, node.operands)) if node.kind in ("chain", "group") else 1

    if factors(grouping) > MAX_COMBINED:
        raise refusal(grouping.label, f"more than {MAX_COMBINED} factors are combined; make one column of them first")


def _groupings(node: Node, label: str) -> Sequence[tuple[Node, ...]]:
    """The finest comes first."""
    if node.kind == "group":
        return _groupings(node.operands[0], label)
    if node.kind in ("name", "call") and node.label != "." and (node.kind, node.value) != ("call", "offset"):
        return [(node,)]
    if node.kind == "chain" and set(node.tags) in ({"/"}, {":"}):
        found, *others = (_groupings(each, label) for each in node.operands)
        for inner in others:
            if node.tags[0] == "/":
                found = [*((*each, *found[0]) for each in inner), *found]
            else:
                found = [(*one, *other) for one in found for other in inner]
        return found
    raise FormulaError(
        f"In {label}, {node.label} is not a grouping factor. Name a column, a:b for combinations, or a/b for b within "
        "a. Crossed factors each have a term: (1 | a) + (1 | b)."
    )
