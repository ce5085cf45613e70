"""The option `by=` for any model with coefficients, by calling it on each group's rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from inspect import Parameter, signature
from typing import Any, ParamSpec, Protocol, TypeVar, cast, overload

from regressa import progress
from regressa.data.source import Data, Source
from regressa.design.recipe import FREQUENCIES, OFFSET, WEIGHTS, array_name, has_random_terms, split_extras
from regressa.errors import OptionError, RegressaError
from regressa.formula.syntax import parse_formula
from regressa.models.by import group_columns, grouped_fits, require_varying
from regressa.models.fit import Fit
from regressa.models.grouped_fits import GroupedFits
from regressa.models.grouping import Parts, PartSource
from regressa.models.training import require_order
from regressa.threads import computing

Options = ParamSpec("Options")
Fitted = TypeVar("Fitted", covariant=True)

_HELP = "    by: Fit the model to each group of this column, or of several.\n"


class Groupable(Protocol[Options, Fitted]):
    __name__: str

    @overload
    def __call__(self, *arguments: Options.args, **options: Options.kwargs) -> Fitted: ...
    @overload
    def __call__(self, formula: str, data: Data, *, by: str | Sequence[str], **options: Any) -> GroupedFits: ...


def groupable(model: Callable[Options, Fitted]) -> Groupable[Options, Fitted]:
    """Add `by` to a model's options, in its signature and its docstring too."""
    own = signature(model)

    @wraps(model)
    def either(*arguments: Any, by: str | Sequence[str] | None = None, **options: Any) -> Any:
        if by is None:
            return model(*arguments, **options)
        given = dict(own.bind(*arguments, **options).arguments)
        return _fit_each(model, given.pop("formula"), given.pop("data"), by, given)

    option = Parameter("by", Parameter.KEYWORD_ONLY, default=None, annotation=Sequence[str] | str | None)
    either.__signature__ = own.replace(parameters=[*own.parameters.values(), option])  # type: ignore[attr-defined]
    if text := model.__doc__:
        margin = text[len(text.rstrip(" ")) :]
        either.__doc__ = text + _HELP + margin
    return cast(Groupable[Options, Fitted], either)


@computing
def _fit_each(
    model: Callable[..., Any], formula: str, data: Data, by: str | Sequence[str], options: dict[str, Any]
) -> GroupedFits:
    from regressa.formula.curves import names_in

    require_order(formula, data)
    per_row = {option: options.get(option) for option in (WEIGHTS, FREQUENCIES, OFFSET)}
    source = Source(data, split_extras(per_row)[1])
    names = group_columns(source, by)
    labelled: dict[str, Any] = dict.fromkeys(names, "labels")
    if source.arrays or not source.repeatable:  # checks the arrays' lengths, and keeps a small stream
        source.read(labelled | dict.fromkeys(source.arrays), local=True)
    has_random_terms(formula)  # refuses one that is no text
    named = names_in(parse_formula(formula)[1])
    parts, hidden = Parts(source, labelled, names, {}), tuple(name for name in names if name not in named)  # from a dot
    outcomes: list[Any] = []
    for labels in progress.track(parts.grouping.labels, len(parts.grouping.labels), "groups"):
        arrays = PartSource(parts, labels).arrays
        own = {option: arrays[array_name(option)] for option in per_row if array_name(option) in arrays}
        try:
            fit = model(formula, parts.data(labels, without=hidden), **options | own)
        except RegressaError as error:
            outcomes.append(error)
            continue
        if not isinstance(fit, Fit):
            raise OptionError("by gives one fit to each group, and these options ask for several. Give one q.")
        require_varying(names, fit._design.kinds)
        outcomes.append(replace(fit, _source=None, _origin=replace(fit._origin, checksums=(), pandas=source.pandas)))
    kinds = {name: kind for fit in outcomes if isinstance(fit, Fit) for name, kind in fit._design.kinds.items()}
    table = source.read(kinds | labelled, local=True)
    table.survey()
    return grouped_fits(formula, source, names, table, parts.grouping, outcomes)
