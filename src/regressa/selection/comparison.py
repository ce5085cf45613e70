"""Several models on the same rows and folds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from regressa.data.output import Frame, frame, unique_names
from regressa.data.source import Data
from regressa.design.recipe import PerRow
from regressa.display.summary import Summary, figure, p_text
from regressa.errors import OptionError
from regressa.inference.distributions import two_sided
from regressa.selection.candidates import Candidate, Model, candidate, per_row_options
from regressa.selection.folds import Plan
from regressa.selection.judging import validations
from regressa.selection.measures import Metric
from regressa.selection.results import Shown, Validation, error_columns, error_grid, mean_and_error, notes_on
from regressa.selection.study import Study
from regressa.threads import computing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEVEL = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Shown):
    """Models ranked by their test error."""

    _ranked: tuple[Validation, ...]

    @property
    def results(self) -> Mapping[str, Validation]:
        """Each model's validation under its label, the best first."""
        return MappingProxyType({each.model: each for each in self._ranked})

    @property
    def best(self) -> str:
        return next(iter(self.results))

    @property
    def metric(self) -> str:
        return self.results[self.best].metric

    @property
    def table(self) -> Frame:
        """A row for each model: its errors, its difference from the best, and whether that exceeds the noise."""
        columns = {"model": list(self.results)} | error_columns(list(self.results.values()))
        tests = zip(
            ("difference", "difference_error", "p_value", "verdict"), zip(*self._tests, strict=True), strict=True
        )
        return frame(
            columns | {name: list(each) for name, each in tests}, pandas=self.results[self.best]._sample.pandas
        )

    def summary(self) -> Summary:
        """What `print` shows."""
        results, (gaps, _, ps, verdicts) = list(self.results.values()), zip(*self._tests, strict=True)
        more = {
            "difference": ["", *(figure(gap, 3) for gap in gaps[1:])],
            "p_value": ["", *map(p_text, ps[1:])],
            "verdict": verdicts,
        }
        call = [("Formula", results[0].formula)] * (len({each.formula for each in results}) == 1)
        title, grid = results[0]._sample.folds.description, error_grid("model", list(self.results), results, more)
        return Summary(f"Comparison: {title}", [*call, ("Metric", self.metric)], grid, [], notes_on(results))

    def plot(self, *, ax: Any = None) -> "Figure":
        """Draw each model's training and test error, with their spread over the folds."""
        from regressa.plots.validation import ranking_plot

        errors = [each.error for each in self.results.values()]
        return ranking_plot(list(self.results), errors, [test[-1] for test in self._tests], self.metric, ax)

    @cached_property
    def _tests(self) -> list[tuple[float, float, float, str]]:
        best, *others = self.results.values()
        with np.errstate(all="ignore"):
            first = "best" if np.isfinite(best._loss) else "infinite error"
            return [(0.0, np.nan, np.nan, first), *(_against(best, other) for other in others)]


def _against(best: Validation, other: Validation) -> tuple[float, float, float, str]:
    """A paired t test over the folds, with Nadeau and Bengio's (2003) allowance for their shared training rows."""
    difference, (losses, weights) = other.error.test - best.error.test, best._losses
    if not np.isfinite(other._loss):
        return difference, np.nan, np.nan, "infinite error"
    gap, error = mean_and_error(other._losses[0] - losses, weights)
    (train, test), count = best._sample.folds.sizes, np.count_nonzero(weights)
    error *= float(np.sqrt(1 + count * test.mean() / train.mean()))
    same = gap <= 1e-7 * abs(best._loss)  # two spellings of one model differ by the solver's tolerance
    p = 1.0 if same else float(two_sided(np.array([gap]) / error, float(count - 1))[0])
    return (
        0.0 if same else difference,
        error * best._slope(best._loss + gap / 2),
        p,
        "worse" if p < LEVEL else "within noise",
    )


@computing
def compare(
    models: Model | Sequence[Model] | Mapping[str, Model | tuple[Model, str]],
    formula: str | Sequence[str] | Mapping[str, str] | None = None,
    data: Data = None,
    *,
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
) -> Comparison:
    """Cross-validate models on the same rows and folds, rank them, and test each against the best.

    Args:
        models: A model function or a partial of one; a list of them; or a mapping from labels to them, or to pairs of
            a model and its own formula.
        formula: An R formula; or a list or mapping of several, each of which every model is tried with.
            Leave it out if every model has its own.
        data: A frame, a dict of columns, a path or a File.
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
    if data is None:
        raise OptionError("compare needs the rows. If every model has its own formula, give them as data=.")
    candidates = _candidates(models, formula, per_row_options(weights, freq_weights, offset))
    study = Study(candidates, data, Plan(folds, repeats, groups, time, stratify, shuffle, seed))
    return Comparison(tuple(sorted(validations(study, metric), key=lambda each: each._loss)))


def _candidates(models: Any, formulas: Any, shared: Mapping[str, PerRow]) -> list[Candidate]:
    models, formulas, found = _labelled(models), _labelled(formulas), []
    if not models or not formulas:
        raise OptionError("compare needs at least one model and one formula.")
    for label, model in models:
        if isinstance(model, tuple) and len(model) == 2:
            found.append(candidate(model[0], model[1], shared, label))
            continue
        for title, formula in formulas:
            if formula is None:
                raise OptionError("compare needs a formula, unless every model is paired with its own.")
            each = candidate(model, formula, shared, label)
            if len(formulas) > 1:
                each = each._replace(label=f"{each.label}: " * (len(models) > 1) + (title or str(formula)))
            found.append(each)
    labels = unique_names([each.label for each in found])
    return [each._replace(label=label) for each, label in zip(found, labels, strict=True)]


def _labelled(items: Any) -> list[tuple[str | None, Any]]:
    if isinstance(items, Mapping):
        return [(str(label), item) for label, item in items.items()]
    return [(None, item) for item in (items if isinstance(items, list | tuple) else [items])]
