"""What a call asks for, resolved against the data's column names. Nothing here has seen a row."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, TypeAlias

from regressa.design.absorbed import absorbed_factor, split_absorbed
from regressa.errors import FormulaError
from regressa.formula import factors
from regressa.formula.expressions import Expression, resolve
from regressa.formula.syntax import Node, parse_expression, parse_formula, quote
from regressa.formula.terms import Term, expand

PerRow: TypeAlias = Any  # a column's name, a formula expression, or an array with a value for each row

WEIGHTS, FREQUENCIES, OFFSET = "weights", "freq_weights", "offset"


@dataclass(frozen=True, eq=False)
class Recipe:
    formula: str
    extras: tuple[tuple[str, str], ...]  # weights, freq_weights and offset, as the user wrote them
    names: tuple[str, ...]  # the data's columns that the call mentions, from which it can be resolved again
    response: Expression | None
    variables: tuple[Expression, ...]
    terms: tuple[Term, ...]
    intercept: bool
    offsets: tuple[Expression, ...]
    weights: Expression | None
    frequencies: Expression | None
    absorbed: tuple[tuple[int, str], ...] = ()  # their places among the variables, and how they were written
    keeps_missing: bool = False  # a row counts though a predictor is missing

    def for_trees(self) -> "Recipe":
        """Trees take the variables as they are, without columns for the terms."""
        return replace(self, terms=(), intercept=True, keeps_missing=True)

    @property
    def regressors(self) -> tuple[Expression, ...]:
        """The variables, without the absorbed factors."""
        return self.variables[: len(self.variables) - len(self.absorbed)]

    @cached_property
    def for_prediction(self) -> tuple[Expression, ...]:
        return (*self.variables, *self.offsets)

    @cached_property
    def for_fitting(self) -> tuple[Expression, ...]:
        return tuple(filter(None, (self.frequencies, self.response, *self.for_prediction, self.weights)))

    @cached_property
    def term_labels(self) -> tuple[str, ...]:
        return tuple(":".join(self.variables[place].label for place in term) for term in self.terms)

    @cached_property
    def learns(self) -> bool:
        """Whether a term learns anything from the rows but its levels."""
        harmless = list(factors.FUNCTIONS.values())
        parts = (part for expression in self.for_fitting if expression.column is None for part in expression.walk())
        return any(part.function and part.function.learn and part.function not in harmless for part in parts)

    @cached_property
    def wanted(self) -> dict[str, Literal["labels"] | None]:
        """The columns to read. One that appears only as the whole argument of factor() may hold anything."""
        wanted: dict[str, Literal["labels"] | None] = {}
        for expression in self.for_fitting:
            for name, as_labels in _uses(expression, False):
                wanted[name] = "labels" if as_labels and wanted.get(name, "labels") else None
        return wanted


def array_name(option: str) -> str:
    """The column that stands for an array given as an option."""
    return f"({option})"


def split_extras(given: Mapping[str, PerRow]) -> tuple[tuple[tuple[str, str], ...], dict[str, Any]]:
    """The options as text, and the arrays that some of the texts name."""
    chosen = {option: value for option, value in given.items() if value is not None}
    chosen |= {option: f"({v!r})" for option, v in chosen.items() if type(v) in (int, float) and abs(v) < float("inf")}
    arrays = {array_name(option): value for option, value in chosen.items() if not isinstance(value, str)}
    return tuple((option, v if isinstance(v, str) else array_name(option)) for option, v in chosen.items()), arrays


def recipe_for(formula: str, names: tuple[str, ...], extras: tuple[tuple[str, str], ...] = ()) -> Recipe:
    if not isinstance(formula, str):
        raise FormulaError(f"The first argument is a formula, like 'y ~ x', not a {type(formula).__name__}.")
    return _recipe(formula, names, extras)


@lru_cache(maxsize=64)
def _recipe(formula: str, names: tuple[str, ...], extras: tuple[tuple[str, str], ...]) -> Recipe:
    left, right = parse_formula(formula)
    known = dict.fromkeys(names)
    options = {option: extra_expression(text, [*names, array_name(option)]) for option, text in extras}
    response = resolve(left, known) if left else None
    taken = set(response.columns() if response else ())
    if (frequencies := options.get(FREQUENCIES)) and frequencies.column:
        taken.add(frequencies.column)
    right, after_bar = split_absorbed(right)
    absorbed = [absorbed_factor(node, known) for node in after_bar]
    taken |= {name for factor in absorbed for name in factor.columns()}
    found = expand(left, right, [name for name in known if name not in taken])
    mentioned = [resolve(node, known) for node in found.variables]
    used = {place: new for new, place in enumerate(sorted({place for term in found.terms for place in term}))}
    seen = {name for expression in (*mentioned, *absorbed, *options.values()) for name in expression.columns()}
    return Recipe(
        formula,
        extras,
        tuple(name for name in known if name in seen),
        response,
        (*(mentioned[place] for place in used), *absorbed),
        tuple(tuple(used[place] for place in term) for term in found.terms),
        found.intercept or bool(absorbed),
        tuple(mentioned[place] for place in found.offsets) + ((options[OFFSET],) if OFFSET in options else ()),
        options.get(WEIGHTS),
        frequencies,
        tuple(enumerate((node.label for node in after_bar), start=len(used))),
    )


def extra_expression(text: str, names: list[str]) -> Expression:
    """A column's exact name needs no backticks."""
    return resolve(Node("name", text, quote(text)) if text in names else parse_expression(text), names)


def _uses(expression: Expression, as_labels: bool) -> Iterator[tuple[str, bool]]:
    if expression.column is not None:
        yield expression.column, as_labels
    for argument in expression.arguments:
        yield from _uses(argument, expression.takes_labels)
    for option in expression.options.values():
        yield from _uses(option, False)
