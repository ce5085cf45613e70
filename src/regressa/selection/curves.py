"""How the errors change as the training rows grow."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from regressa import progress
from regressa.arrays import Array
from regressa.data.output import Frame, frame
from regressa.data.source import Data
from regressa.design.recipe import PerRow
from regressa.display.summary import Summary
from regressa.errors import OptionError, RegressaError
from regressa.selection.candidates import Model, candidate, per_row_options
from regressa.selection.folds import Plan, evenly
from regressa.selection.judging import judged
from regressa.selection.measures import Metric, loss_for
from regressa.selection.results import Shown, Validation, error_columns, error_grid, notes_on
from regressa.selection.study import Study
from regressa.selection.trials import Trial, run
from regressa.threads import computing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHARES = (0.1, 0.2, 0.35, 0.5, 0.75, 1.0)


@dataclass(frozen=True, eq=False, repr=False)
class LearningCurve(Shown):
    """`results` has a validation for each of the `sizes`, all on the same test rows."""

    sizes: tuple[int, ...]
    results: tuple[Validation, ...]

    @property
    def metric(self) -> str:
        return self.results[0].metric

    @property
    def table(self) -> Frame:
        """A row for each number of training rows, with the training and test error."""
        columns = {"train_rows": np.array(self.sizes)} | error_columns(self.results)
        return frame(columns, pandas=self.results[0]._sample.pandas)

    def summary(self) -> Summary:
        """What `print` shows."""
        first = self.results[0]
        call = [("Model", first.model), ("Formula", first.formula), ("Metric", self.metric)]
        grid = error_grid("train_rows", list(map(str, self.sizes)), self.results)
        return Summary(f"Learning curve: {first._sample.folds.description}", call, grid, [], notes_on(self.results))

    def plot(self, *, ax: Any = None) -> "Figure":
        """Draw the training and test error against the number of training rows."""
        from regressa.plots.validation import curve_plot

        errors = [each.error for each in self.results]
        return curve_plot("Learning curve", "Training rows", np.array(self.sizes), errors, self.metric, "", None, ax)


@computing
def learning_curve(
    model: Model,
    formula: str,
    data: Data,
    *,
    sizes: Iterable[float] | None = None,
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
) -> LearningCurve:
    """Cross-validate with growing parts of each training fold, to tell whether more rows would help.

    Args:
        model: A model function, or a functools.partial of one with its options.
        formula: An R formula.
        data: A frame, a dict of columns, a path or a File.
        sizes: Numbers of training rows, or shares of the smallest training fold. By default from a tenth to all,
            without any that are too few to fit.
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
    loss, plan = loss_for(metric), Plan(folds, repeats, groups, time, stratify, shuffle, seed)
    study = Study([candidate(model, formula, per_row_options(weights, freq_weights, offset))], data, plan)
    counts = _counts(_SHARES if sizes is None else sizes, int(study.folds.sizes[0].min()))
    trials: dict[int, Trial] = {}
    for count in progress.track(counts[::-1], len(counts), "sizes"):
        try:
            trials[count] = run(study, study.entrants[0], loss, partial(_first_rows, study, seed, count))
        except RegressaError:
            if sizes is not None or not trials:
                raise
            break
    counts = sorted(trials)
    return LearningCurve(tuple(counts), tuple(judged(study, [trials[count] for count in counts], metric)))


def _counts(sizes: Iterable[Any], most: int) -> list[int]:
    listed = list(sizes) if isinstance(sizes, Iterable) else []
    limits = [most if isinstance(size, Integral) else 1 for size in listed]
    if not listed or not all(
        isinstance(size, Real) and 0 < float(size) <= top for size, top in zip(listed, limits, strict=True)
    ):
        raise OptionError(f"sizes must list shares up to 1.0, or numbers of rows up to {most:,}; not {sizes!r}.")
    return sorted({int(size) if isinstance(size, Integral) else max(round(size * most), 1) for size in listed})


def _first_rows(study: Study, seed: int, count: int, split: int, train: Array) -> Array:
    """In an order that is the same for every count: the latest first, or group by group, or with the classes' mix."""
    random = np.random.default_rng([seed, split])
    train = random.permutation(train)
    if study.units is not None:
        units = study.units[train]
        train = train[np.argsort(-units if study.folds.forward else random.permutation(units.max() + 1)[units])]
    elif study.strata is not None:
        train = train[np.argsort(evenly(study.strata[train]), kind="stable")]
    return np.sort(train[:count])
