"""The best of a grid of options and formulas."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import prod
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from regressa.data.output import Frame, frame
from regressa.data.source import Data
from regressa.data.subsets import Subset
from regressa.design.recipe import PerRow
from regressa.display.summary import Summary, figure
from regressa.errors import OptionError
from regressa.models.fit import Fit
from regressa.models.training import require_choice
from regressa.selection.candidates import Candidate, Model, candidate, per_row_options
from regressa.selection.folds import Plan
from regressa.selection.judging import validations
from regressa.selection.measures import Metric
from regressa.selection.results import Shown, Validation, error_columns, error_grid, mean_and_error, notes_on
from regressa.selection.study import Study
from regressa.threads import computing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_SETTINGS = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class Search(Shown):
    """`results` has a validation for each of the `settings`. `fit` is the best one's, to all the rows."""

    _settings: tuple[dict[str, Any], ...]
    results: tuple[Validation, ...]
    fit: Fit
    _chosen: int

    @property
    def settings(self) -> tuple[Mapping[str, Any], ...]:
        return tuple(map(MappingProxyType, self._settings))

    @property
    def best(self) -> dict[str, Any]:
        return dict(self.settings[self._chosen])

    @property
    def metric(self) -> str:
        return self.results[0].metric

    @property
    def table(self) -> Frame:
        """A row for each setting, with its training and test error."""
        columns = {name: _column([each[name] for each in self.settings]) for name in self.best}
        chosen = {"best": np.arange(len(self.results)) == self._chosen}
        return frame(columns | error_columns(self.results) | chosen, pandas=self.results[0]._sample.pandas)

    def summary(self) -> Summary:
        """What `print` shows."""
        labels = [", ".join(map(_text, each.values())) for each in self.settings]
        marks = ["best" * (place == self._chosen) for place in range(len(labels))]
        grid = error_grid(", ".join(self.best), labels, self.results, {"": marks})
        call = [("Metric", self.metric), ("Best", _label(self.best)), ("Formula", self.fit.formula)]
        return Summary(
            f"Grid search: {self.results[0]._sample.folds.description}", call, grid, [], notes_on(self.results)
        )

    def plot(self, along: str | None = None, *, ax: Any = None) -> "Figure":
        """Draw the errors along a name of the grid, by default the first that varies; the others are at their best."""
        from regressa.plots.validation import curve_plot

        varied = (name for name, value in self.best.items() if any(each[name] is not value for each in self.settings))
        along = next(varied, next(iter(self.best))) if along is None else along
        require_choice("along", along, self.best)
        others = {name: value for name, value in self.best.items() if name != along}
        places = [at for at, each in enumerate(self.settings) if all(each[key] is v for key, v in others.items())]
        values = _column([self._settings[place][along] for place in places])
        errors, note = [self.results[place].error for place in places], f"Best: {_label(self.best)}."
        return curve_plot("Grid search", along, values, errors, self.metric, note, places.index(self._chosen), ax)


@computing
def grid_search(
    model: Model,
    formula: str,
    data: Data,
    grid: Mapping[str, Iterable[Any]],
    *,
    rule: Literal["min", "1se"] = "min",
    folds: int | str = 5,
    repeats: int = 1,
    groups: PerRow = None,
    time: PerRow = None,
    stratify: bool | None = None,
    shuffle: bool = True,
    metric: Metric | None = None,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    offset: PerRow = None,
    seed: int = 0,
) -> Search:
    """Cross-validate every combination of a grid's values on the same folds, and refit the best to all the rows.

    Args:
        model: A model function, or a functools.partial of one with its options.
        formula: An R formula, in which {name} stands for that entry of the grid: "y ~ poly(x, {degree})".
        data: A frame, a dict of columns, a path or a File.
        grid: The values to try, for names in the formula and for the model's options.
        rule: Choose the least error; or the first setting within one standard error of it, so list the simplest first.
        folds: How many folds; or loo, to leave out one row, or one group, at a time.
        repeats: How many times to draw the folds.
        groups: A column whose groups each stay within one fold.
        time: A column that orders the rows. Each fold is then predicted from earlier rows only.
        stratify: Give each fold the response's mix. By default, if the response is a class.
        shuffle: Assign the rows at random, and not in their order.
        metric: By default the model's own loss: mse, log_loss, pinball or mean_deviance.
        weights: Prior weights, for the fits and the scores: a column or an expression.
        freq_weights: How many rows each row stands for: a column or an expression.
        offset: A known part of the linear predictor: a column or an expression.
        seed: Fixes the folds.
    """
    require_choice("rule", rule, ("min", "1se"))
    settings, shared = _settings(grid), per_row_options(weights, freq_weights, offset)
    candidate(model, formula, shared)  # so that a fault of the model's is not blamed on the grid
    candidates = [_candidate(model, formula, each, shared) for each in settings]
    study = Study(candidates, data, Plan(folds, repeats, groups, time, stratify, shuffle, seed))
    results = validations(study, metric)
    losses = np.array([each._loss for each in results])
    chosen = int(losses.argmin())
    if not np.isfinite(losses[chosen]):
        raise OptionError(f"No setting has a finite error, so none is best. {notes_on(results)[-1]}")
    if rule == "1se":
        error = np.nan_to_num(mean_and_error(*results[chosen]._losses)[1]) * repeats**0.5
        chosen = int((losses <= losses[chosen] + error).argmax())
    best = study.entrants[chosen].candidate
    whole = data if study.pool.source.repeatable else Subset(study.pool, np.arange(study.pool.rows))
    fit = best.function(best.formula, whole, **best.options, **best.per_row, **(best.ordering or {}))
    return Search(tuple(settings), tuple(results), fit, chosen)


def _settings(grid: Mapping[str, Iterable[Any]]) -> list[dict[str, Any]]:
    if not isinstance(grid, Mapping) or not grid or not all(isinstance(name, str) for name in grid):
        raise OptionError("grid must map names to the values to try, such as {'degree': range(1, 9)}.")
    lists = []
    for name, values in grid.items():
        listed = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else []
        if not listed:
            raise OptionError(f"The grid's {name} must be a list of one or more values, not {values!r}.")
        lists.append([value.item() if isinstance(value, np.generic) else value for value in listed])
    if (count := prod(map(len, lists))) > MAX_SETTINGS:
        raise OptionError(f"The grid has {count:,} combinations, and the limit is {MAX_SETTINGS:,}. Try fewer values.")
    return [dict(zip(grid, values, strict=True)) for values in product(*lists)]


def _candidate(model: Model, formula: str, setting: Mapping[str, Any], shared: Mapping[str, PerRow]) -> Candidate:
    options = {name: value for name, value in setting.items() if f"{{{name}}}" not in str(formula)}
    for name in [name for name in setting if name not in options]:
        formula = formula.replace(f"{{{name}}}", str(setting[name]))
    try:
        return candidate(partial(model, **options), formula, shared, _label(setting))
    except OptionError as error:
        hint = "Each name of the grid must be an option of the model, or stand in the formula in braces."
        raise OptionError(f"{error} {hint}") from None


def _text(value: Any) -> str:
    return figure(value) if isinstance(value, float) else str(value)


def _label(setting: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {_text(value)}" for name, value in setting.items())


def _column(values: list[Any]) -> Any:
    return np.array(values) if all(type(value) in (int, float) for value in values) else list(map(_text, values))
