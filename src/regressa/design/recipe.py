"""What a call asks for, resolved against the data's column names. Nothing here has seen a row."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from regressa.design.absorbed import absorbed_factor, split_absorbed
from regressa.errors import FormulaError, OptionError, listing, suggestion
from regressa.formula import factors
from regressa.formula.expressions import CONSTANTS, Expression, resolve
from regressa.formula.random_terms import Bar, bars_of, limit_combined, limit_groupings, split_random
from regressa.formula.syntax import Node, name_node, parse_expression, parse_formula, quote
from regressa.formula.terms import Term, expand

if TYPE_CHECKING:
    from regressa.formula.curves import Curve

PerRow: TypeAlias = Any  # a column's name, a formula expression, or an array with a value for each row

WEIGHTS, FREQUENCIES, OFFSET = "weights", "freq_weights", "offset"
_GROUPS = "the groups of "


class RandomTerm(NamedTuple):
    label: str
    grouping: int  # among the recipe's groupings
    terms: tuple[Term, ...]
    intercept: bool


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
    curve: "Curve | None" = None  # a nonlinear right side, whose columns are then the variables
    groupings: tuple[tuple[int, str], ...] = ()  # as `absorbed`, for random effects; a new level of these is no fault
    random: tuple[RandomTerm, ...] = ()

    def for_trees(self) -> "Recipe":
        """Trees take the variables as they are, without columns for the terms."""
        return replace(self, terms=(), intercept=True, keeps_missing=True)

    @property
    def regressors(self) -> tuple[Expression, ...]:
        """The variables, without the absorbed and the grouping factors."""
        return self.variables[: len(self.variables) - len(self.absorbed) - len(self.groupings)]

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
        if self.curve and any(part.learns for each in self.curve.inputs for part in each.walk()):
            return True
        harmless = list(factors.FUNCTIONS.values())
        parts = (part for expression in self.for_fitting if expression.column is None for part in expression.walk())
        return any(part.learns and part.function not in harmless for part in parts)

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
    chosen |= {option: f"({v!r})" for option, v in chosen.items() if type(v) in (int, float) and abs(v) < 1e308}
    arrays = {array_name(option): value for option, value in chosen.items() if not isinstance(value, str)}
    return tuple((option, v if isinstance(v, str) else array_name(option)) for option, v in chosen.items()), arrays


def recipe_for(formula: str, names: tuple[str, ...], extras: tuple[tuple[str, str], ...] = ()) -> Recipe:
    return _recipe(_text(formula), names, extras)


def has_random_terms(formula: str) -> bool:
    return bool(split_random(parse_formula(_text(formula))[1])[1])


@lru_cache(maxsize=64)
def mixed_recipe(formula: str, names: tuple[str, ...], extras: tuple[tuple[str, str], ...] = ()) -> Recipe:
    """Its variables are those of the fixed terms, any others that have random slopes, and the grouping factors."""
    left, right = parse_formula(formula)
    right, written = split_random(right)
    if not written or split_absorbed(right)[1]:
        raise FormulaError(
            "mixed needs a random term in brackets, as in y ~ x + (1 | g), and absorbs no factors. Without random "
            "effects, use lm or glm."
        )
    bars: list[Bar] = []
    for term in written:
        bars += bars_of(term)
        limit_groupings(len(bars))
    groups: dict[frozenset[str], Expression] = {}
    keys = [frozenset(node.label for node in bar.factors) for bar in bars]
    for key, bar in zip(keys, bars, strict=True):
        label = ":".join(node.label for node in bar.factors)
        factor = absorbed_factor(Node("chain", "", label, bar.factors, (":",)), names)
        groups.setdefault(key, replace(factor, label=_GROUPS + label))  # the same factor may be a predictor too
    grouped = _columns(groups.values())
    fixed = _resolved(formula, left, right, names, extras, grouped)
    variables = {each.label: each for each in fixed.variables}
    random: dict[object, RandomTerm] = {}
    for key, (label, effects, _) in zip(keys, bars, strict=True):
        nodes = [[effects.variables[place] for place in term] for term in effects.terms]
        for node in (node for term in nodes for node in term):
            variables.setdefault(node.label, resolve(node, names))
        places = {name: place for place, name in enumerate(variables)}
        terms = tuple(tuple(places[node.label] for node in term) for term in nodes)
        found = RandomTerm(label, list(groups).index(key), terms, effects.intercept)
        random.setdefault(found[1:], found)
    seen = {*fixed.names, *grouped, *_columns(variables.values())}
    return replace(
        fixed,
        names=tuple(name for name in names if name in seen),
        variables=(*variables.values(), *groups.values()),
        groupings=tuple(enumerate((each.label.removeprefix(_GROUPS) for each in groups.values()), len(variables))),
        random=tuple(random.values()),
    )


def _text(formula: str) -> str:
    if not isinstance(formula, str):
        raise FormulaError(f"The first argument is a formula, like 'y ~ x', not a {type(formula).__name__}.")
    return formula


@lru_cache(maxsize=64)
def _recipe(formula: str, names: tuple[str, ...], extras: tuple[tuple[str, str], ...]) -> Recipe:
    return _resolved(formula, *parse_formula(formula), names, extras, set())


def _resolved(
    formula: str,
    left: Node | None,
    right: Node,
    names: tuple[str, ...],
    extras: tuple[tuple[str, str], ...],
    grouped: set[str],
) -> Recipe:
    known = dict.fromkeys(names)
    options = _options(extras, names)
    response = resolve(left, known) if left else None
    taken = grouped | _columns([response])
    if (frequencies := options.get(FREQUENCIES)) and frequencies.column:
        taken.add(frequencies.column)
    right, after_bar = split_absorbed(right)
    limit_groupings(len(after_bar))
    for node in after_bar:
        limit_combined(node)
    absorbed = [absorbed_factor(node, known) for node in after_bar]
    taken |= _columns(absorbed)
    found = expand(left, right, [name for name in known if name not in taken])
    mentioned = [resolve(node, known) for node in found.variables]
    used = {place: new for new, place in enumerate(sorted({place for term in found.terms for place in term}))}
    seen = _columns((*mentioned, *absorbed, *options.values()))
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


def parameters_of(formula: str, names: tuple[str, ...], started: tuple[str, ...] | None) -> tuple[str, ...]:
    """Those with a start, and those of self-starting curves. If the starts are not known, all that is no column."""
    return _parameters(_text(formula), names, started)


@lru_cache(maxsize=64)
def _parameters(formula: str, names: tuple[str, ...], started: tuple[str, ...] | None) -> tuple[str, ...]:
    from regressa.formula.curves import names_in, self_started

    right = parse_formula(formula)[1]
    mentioned = names_in(right)
    own = [name for name in self_started(right) if not (started and name in names) and name != "pi"]
    known = {*names, *CONSTANTS, *own, *(started or ())}
    loose = [name for name in mentioned if name not in known]
    if started is None:
        return (*own, *loose)
    for name in (name for name in started if name not in mentioned):
        raise OptionError(f"start names '{name}', which the formula's right side does not have. Leave it out.")
    if loose:
        raise FormulaError(
            f"{listing(loose)} in the formula {'are' if loose[1:] else 'is'} neither in the data nor in start. Give "
            f"each parameter a first value, as in start={{{loose[0]!r}: 1}} (--start {loose[0]}=1). "
            + suggestion(loose[0], names, "columns")
        )
    if not started and not own:
        raise FormulaError("The formula has no parameters. Write them in, as in y ~ a * exp(-b * x), and give start.")
    return started if set(own) <= set(started) else tuple(dict.fromkeys((*own, *started)))


@lru_cache(maxsize=64)
def curve_recipe(
    formula: str, names: tuple[str, ...], extras: tuple[tuple[str, str], ...], parameters: tuple[str, ...]
) -> Recipe:
    """As in R, a parameter hides a column of its name, and a row is left out if any column that is used is missing."""
    from regressa.formula.curves import Curve, names_in

    left, right = parse_formula(formula)
    if left and (both := [name for name in names_in(left) if name in parameters]):
        raise FormulaError(f"The response cannot hold a parameter, but it has {listing(both)}. Move it to the right.")
    curve = Curve(right, parameters, set(names))
    used = dict.fromkeys(name for each in curve.inputs for name in each.columns())
    options = _options(extras, names)
    response = resolve(left, names) if left else None
    seen = {*used, *_columns((response, *options.values()))}
    variables, kept = tuple(resolve(name_node(name), used) for name in used), tuple(n for n in names if n in seen)
    weights = options.get(WEIGHTS), options.get(FREQUENCIES)
    return Recipe(formula, extras, kept, response, variables, (), True, (), *weights, curve=curve)


def extra_expression(text: str, names: list[str]) -> Expression:
    """A column's exact name needs no backticks."""
    return resolve(Node("name", text, quote(text)) if text in names else parse_expression(text), names)


def _options(extras: tuple[tuple[str, str], ...], names: tuple[str, ...]) -> dict[str, Expression]:
    return {
        option: extra_expression(text, [*names, text] if text == array_name(option) else [*names])
        for option, text in extras
    }


def _columns(expressions: Iterable[Expression | None]) -> set[str]:
    return {name for expression in expressions if expression for name in expression.columns()}


def _uses(expression: Expression, as_labels: bool) -> Iterator[tuple[str, bool]]:
    if expression.column is not None:
        yield expression.column, as_labels
    for argument in expression.arguments:
        yield from _uses(argument, expression.takes_labels)
    for option in expression.options.values():
        yield from _uses(option, False)
