"""The algebra of a formula's right side: which terms it has, in R's order."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_, or_

from regressa.errors import FormulaError
from regressa.formula.syntax import Node, name_node

MAX_TERMS = 50_000
MAX_ORDER = 100
MAX_NAMES = 100_000_000  # characters, in the names of all terms or of all coefficients
MAX_WORK = 4_000_000  # terms made along the way, most of which may cancel or repeat

NO_TERM = Node("word", "NULL", "")  # in place of one that was taken out

Term = tuple[int, ...]  # places in the list of variables


@dataclass(frozen=True)
class Terms:
    variables: tuple[Node, ...]  # all that are mentioned, in order of appearance
    terms: tuple[Term, ...]
    offsets: tuple[int, ...]
    intercept: bool
    dotted: bool


def expand(response: Node | None, right: Node, dot: Sequence[str], most_work: int = MAX_WORK) -> Terms:
    """The terms of `right`, where `.` stands for the columns in `dot`."""
    algebra = _Algebra(dot, most_work)
    left = algebra.variable(response) if response else 0
    found = [term for term in algebra.encode(right, adding=True) if term != left]
    if max(map(int.bit_count, found), default=0) > MAX_ORDER:
        raise FormulaError(f"An interaction has more than {MAX_ORDER} variables. Cross fewer variables.")
    variables = tuple(algebra.nodes)
    terms = [_places(term) for term in sorted(found, key=int.bit_count)]
    limit_names(sum(len(variables[place].label) for term in terms for place in term))
    offsets = {place for place, node in enumerate(variables) if node.kind == "call" and node.value == "offset"}
    if lost := offsets - {place for term in terms for place in term} - ({0} if response else set()):
        raise FormulaError(f"{variables[min(lost)].label} cannot be subtracted. Leave it out, or write + offset(-x).")
    for term in terms:
        if len(term) > 1 and offsets & set(term):
            label = ":".join(variables[place].label for place in term)
            raise FormulaError(f"In {label}, an offset is part of an interaction. Add it by itself: + offset(...).")
    return Terms(
        variables,
        tuple(term for term in terms if term[0] not in offsets),
        tuple(term[0] for term in terms if term[0] in offsets),
        algebra.intercept,
        algebra.dotted,
    )


def limit_names(characters: int) -> None:
    if characters > MAX_NAMES:
        raise FormulaError(
            f"The model's names would have {characters:,} characters; the limit is {MAX_NAMES:,}. Use fewer terms, or "
            "shorter names and levels."
        )


def uses_contrasts(terms: Sequence[Term], factors: set[int], intercept: bool) -> list[set[int]]:
    """For each term, the factors coded by contrasts; its other factors get a column for every level.

    A factor has contrasts where the rest of its term is empty or lies within an earlier term (Chambers and Hastie,
    Statistical Models in S, 2.4.1). Without an intercept, the first factor of all is coded in full.
    """
    if not factors:
        return [set() for _ in terms]
    containing: dict[int, int] = {}  # for each variable, the earlier terms that have it, as bits
    result = []
    for index, term in enumerate(terms):
        coded = {
            factor
            for factor in factors.intersection(term)
            if reduce(and_, (containing.get(place, 0) for place in term if place != factor), -1)
        }
        if not intercept and factors.intersection(term):
            coded.discard(min(factors.intersection(term)))
            intercept = True
        result.append(coded)
        for place in term:
            containing[place] = containing.get(place, 0) | 1 << index
    return result


class _Algebra:
    """A term is a set of variables, held as the bits of an integer."""

    def __init__(self, dot: Sequence[str], most_work: int) -> None:
        self.dot = dot
        self.most_work = most_work
        self.nodes: list[Node] = []
        self.places: dict[str, int] = {}
        self.intercept = True
        self.dotted = False
        self.work = 0

    def spend(self, work: int) -> None:
        self.work += work
        if self.work > self.most_work:
            raise FormulaError(f"Expanding the terms takes more than {self.most_work:,} steps. Cross fewer variables.")

    def interact(self, left: list[int], right: list[int]) -> list[int]:
        self.spend(len(left) * len(right))
        return _distinct(one | other for one in left for other in right)

    def variable(self, node: Node) -> int:
        if node.label not in self.places:
            _limit(len(self.nodes))
            self.places[node.label] = len(self.nodes)
            self.nodes.append(node)
        return 1 << self.places[node.label]

    def encode(self, node: Node, adding: bool) -> list[int]:
        if node is NO_TERM:
            return []
        if node.kind == "group":
            return self.encode(node.operands[0], adding)
        if node.label == ".":
            self.dotted = True
            self.spend(10 * len(self.dot))
            return [self.variable(Node("name", ".", "`.`") if name == "." else name_node(name)) for name in self.dot]
        if node.kind == "number" and float(node.value) in (0, 1):
            self.intercept = adding == bool(float(node.value))
            return []
        if node.kind == "text":
            raise FormulaError(f"{node.label} is text, not a column. Put a column's name in backticks: `{node.value}`.")
        if node.kind in ("number", "word"):
            raise FormulaError(f"{node.label} is not a term. For arithmetic use I(), as in I({node.label} * x).")
        if node.kind == "prefix" and node.value != "!":
            terms = self.encode(node.operands[0], adding == (node.value == "+"))
            return terms if node.value == "+" else []
        if node.kind != "chain":
            return [self.variable(node)]
        if node.tags[0] in ("|", "||"):
            raise FormulaError(
                f"In {node.label}, | is not a term here. Random effects are fitted by rg.mixed (--model mixed), each "
                "added in brackets: y ~ x + (1 | g). Write y ~ x | g for a group's fixed effects, or I(a | b) for a "
                "logical or."
            )
        if node.tags[0] in ("+", "-"):
            return self.add(node, adding)
        if node.tags[0] == "^":
            return self.power(node, adding)
        if set(node.tags) <= {"*", "/", ":", "%in%"}:
            return self.cross(node, adding)
        return [self.variable(node)]

    def add(self, node: Node, adding: bool) -> list[int]:
        terms: dict[tuple[int, int], None] = {}  # with their lengths, since powers of two have only 61 hashes
        for operator, operand in zip(("+", *node.tags), node.operands, strict=True):
            for term in self.encode(operand, adding == (operator == "+")):
                if operator == "+":
                    terms[term.bit_length(), term] = None
                else:
                    terms.pop((term.bit_length(), term), None)
            _limit(len(terms))
        return [term for _, term in terms]

    def cross(self, node: Node, adding: bool) -> list[int]:
        left = self.encode(node.operands[0], adding)
        for operator, operand in zip(node.tags, node.operands[1:], strict=True):
            right = self.encode(operand, adding)
            if not left or not right:  # R would silently drop the other side too
                raise FormulaError(
                    f"In {node.label}, one side of {operator} has no terms. For arithmetic write I({node.label})."
                )
            if operator == ":":
                left = self.interact(left, right)
            elif operator == "*":
                left = _distinct([*left, *right, *self.interact(left, right)])
            elif operator == "/":
                left = _distinct([*left, *self.interact([reduce(or_, left, 0)], right)])
            else:
                left = self.interact(left, [reduce(or_, right, 0)])
        return left

    def power(self, node: Node, adding: bool) -> list[int]:
        base, exponent = node.operands
        terms = result = self.encode(base, adding)
        if len(terms) == 1 and base.label != ".":
            raise FormulaError(f"In a formula, {node.label} would mean just {base.label}. Write I({node.label}).")
        if exponent.kind != "number" or not float(exponent.value).is_integer() or float(exponent.value) < 1:
            raise FormulaError(
                f"In {node.label}, the power must be a whole number. For arithmetic use I({node.label})."
            )
        for _ in range(min(int(float(exponent.value)), len(terms)) - 1):
            result, previous = self.interact(terms, result), result
            if result == previous:
                break
        return result


def _distinct(terms: Iterable[int]) -> list[int]:
    found: dict[int, None] = {}
    for term in terms:
        found[term] = None
        _limit(len(found))
    return list(found)


def _limit(count: int) -> None:
    if count > MAX_TERMS:
        raise FormulaError(f"The formula expands to more than {MAX_TERMS:,} terms. Cross fewer variables.")


def _places(term: int) -> Term:
    places = []
    while term:
        places.append(term.bit_length() - 1)
        term ^= 1 << places[-1]
    return tuple(reversed(places))
