"""A model, its options and its formula, taken apart so that they can be fitted to some of the rows."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import Parameter, signature
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from regressa.design.recipe import (
    FREQUENCIES,
    OFFSET,
    WEIGHTS,
    PerRow,
    Recipe,
    curve_recipe,
    has_random_terms,
    mixed_recipe,
    parameters_of,
    recipe_for,
    split_extras,
)
from regressa.errors import DataError, FormulaError, OptionError, suggestion
from regressa.models.catalogue import MODELS
from regressa.models.distribution import estimates_density
from regressa.models.mixed import mixed
from regressa.models.nls import nls, require_named
from regressa.models.timeline import SEQUENCE, TIME, recipe_beside
from regressa.selection.ordering import markers, takes_time

_PER_ROW = (WEIGHTS, FREQUENCIES, OFFSET)

Model: TypeAlias = Callable[..., Any]  # rg.lm, a functools.partial of it, or any function that returns a Fit


class Candidate(NamedTuple):
    label: str
    function: Model
    options: Mapping[str, Any]
    per_row: Mapping[str, PerRow]  # weights, freq_weights and offset, which must follow their rows
    formula: str
    ordering: Mapping[str, PerRow] | None = None  # time and sequence, for a model of rows in time


def per_row_options(weights: PerRow, freq_weights: PerRow, offset: PerRow) -> dict[str, PerRow]:
    given = {WEIGHTS: weights, FREQUENCIES: freq_weights, OFFSET: offset}
    return {option: value for option, value in given.items() if value is not None}


def candidate(model: Model, formula: str, shared: Mapping[str, Any], label: str | None = None) -> Candidate:
    """A model taken apart into its function and its options, with `shared` ones added."""
    if not callable(model):
        raise OptionError(
            "The first argument is a model function, such as rg.lm or functools.partial(rg.glm, family='poisson'), "
            f"not a {type(model).__name__}. The formula and the data follow it."
        )
    if not isinstance(formula, str):
        raise FormulaError(
            f"After the model comes a formula, like 'y ~ x', then the data; not a {type(formula).__name__}."
        )
    options: dict[str, Any] = {}
    while isinstance(model, partial) and not model.args:
        options = model.keywords | options
        model = model.func
    name = getattr(model, "__name__", type(model).__name__)
    if estimates_density(model):
        raise OptionError(
            f"Validation judges predictions of a response, and {name} has none. For the held-out likelihood, fit it to "
            "some rows and score the others: fit.score(test), or regressa score."
        )
    options = {
        option: value
        for option, value in options.items()
        if value is not None or option not in (*_PER_ROW, "by", TIME, SEQUENCE)
    }
    for option in options.keys() & shared.keys():
        raise OptionError(f"{option} is given both in the model and beside it. Give it once.")
    own = [f"{key}={value}" for key, value in options.items() if isinstance(value, str | int | float)]
    options |= shared
    parameters = signature(model).parameters
    if not any(each.kind is Parameter.VAR_KEYWORD for each in parameters.values()):
        known = list(parameters)[2:]
        for option in options.keys() - set(known):
            raise OptionError(f"{name} takes no {option}. {suggestion(option, known, 'options') if known else ''}")
    if "by" in options:
        raise OptionError(
            "by gives a model for each group, with no single score. Take one group at a time, without by."
        )
    if name == "quantile" and np.ndim(options.get("q", 0.5)):
        raise OptionError("Each quantile has a loss of its own. Validate one q at a time.")
    per_row = {option: options.pop(option) for option in _PER_ROW if option in options}
    ordering = {key: options.pop(key) for key in (TIME, SEQUENCE) if key in options} if takes_time(model) else None
    label = label or (f"{name}({', '.join(own)})" if own else name)
    return Candidate(label, model, options, per_row, formula, ordering)


def formula_with(recipe: Recipe, terms: Sequence[str]) -> str:
    """Other terms, with the same response, absorbed factors and written offsets."""
    assert recipe.response is not None
    offsets = recipe.offsets[:-1] if OFFSET in dict(recipe.extras) else recipe.offsets
    right = " + ".join([*terms, *(each.label for each in offsets)]) or "1"
    absorbed = " + ".join(text for _, text in recipe.absorbed)
    return f"{recipe.response.label} ~ {right}" + f" | {absorbed}" * bool(absorbed)


def recipe_of(candidate: Candidate, names: tuple[str, ...]) -> Recipe:
    formula, extras = candidate.formula, split_extras(candidate.per_row)[0]
    if candidate.ordering is not None:
        return recipe_beside(formula, list(names), extras, markers(candidate.ordering, list(names)))
    if candidate.function is nls:
        started = tuple(require_named("start", candidate.options.get("start")))
        return curve_recipe(formula, names, extras, parameters_of(formula, names, started))
    if candidate.function is mixed or (candidate.function not in MODELS.values() and has_random_terms(formula)):
        return mixed_recipe(formula, names, extras)
    try:
        return recipe_for(formula, names, extras)
    except (DataError, FormulaError):
        if candidate.function in MODELS.values() or not (parameters := parameters_of(formula, names, None)):
            raise
    return curve_recipe(formula, names, extras, parameters)  # a user's function may call nls; if not, it will refuse
