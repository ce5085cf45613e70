"""How one model does on rows that it was not fitted to."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regressa.arrays import Array
from regressa.data.source import Data
from regressa.design.recipe import PerRow
from regressa.errors import OptionError
from regressa.models.fit import Fit
from regressa.selection.candidates import Model, candidate, per_row_options
from regressa.selection.folds import Plan
from regressa.selection.held_out import predicted
from regressa.selection.judging import validations
from regressa.selection.measures import Metric, as_metric
from regressa.selection.results import Validation
from regressa.selection.scores import Scores
from regressa.selection.study import Study
from regressa.threads import computing


@dataclass(frozen=True, eq=False, repr=False)
class Holdout(Validation):
    """A validation with one split, and the fit to its training rows."""

    fit: Fit

    @property
    def train_rows(self) -> Array:
        """Places in the input, from 0."""
        return self._sample.rows[self._sample.folds.train(0)]

    @property
    def test_rows(self) -> Array:
        return np.flatnonzero(self.assignments)

    @cached_property
    @computing
    def train_scores(self) -> Mapping[str, float]:
        """The same metrics as `scores`, on the training rows."""
        tiles = self.fit._training(None).tiles
        y, mean, deviance, _ = predicted(self.fit, tiles, tiles)
        train, known = self._sample.folds.train(0), {}
        weights, exposure = (
            None if each is None else each[train] for each in (self._sample.weights, self._trial.exposure)
        )
        if self.metric == "deviance_explained":
            null = self._null_of(y, mean, weights, np.zeros(len(y), int))
            known[self.metric] = float(as_metric(self.metric, np.average(deviance, weights=weights), null))
        return Scores(tuple(self.scores), y, mean, deviance, weights, exposure, 1, known)


@computing
def cross_validate(
    model: Model,
    formula: str,
    data: Data,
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
) -> Validation:
    """Predict each fold from a fit to the others. Whatever is learnt from data is learnt without the test rows.

    Args:
        model: A model function, or a functools.partial of one with its options.
        formula: An R formula.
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
    plan = Plan(folds, repeats, groups, time, stratify, shuffle, seed)
    study = Study([candidate(model, formula, per_row_options(weights, freq_weights, offset))], data, plan)
    return validations(study, metric)[0]


@computing
def holdout(
    model: Model,
    formula: str,
    data: Data,
    *,
    test_size: int | float = 0.25,
    groups: PerRow = None,
    time: PerRow = None,
    stratify: bool | None = None,
    shuffle: bool = True,
    metric: Metric | None = None,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    offset: PerRow = None,
    seed: int = 0,
) -> Holdout:
    """Fit to some rows and test on the others.

    Args:
        model: A model function, or a functools.partial of one with its options.
        formula: An R formula.
        data: A frame, a dict of columns, a path or a File.
        test_size: The share of the rows to test on, or their number; by default a quarter.
        groups: A column whose groups each stay on one side.
        time: A column that orders the rows. The latest are then the test rows.
        stratify: Give both sides the response's mix. By default, if the response is a class.
        shuffle: Choose the test rows at random, and not the last.
        metric: By default the model's own loss: mse, log_loss, pinball or mean_deviance.
        weights: Prior weights, for the fit and the scores: a column or an expression.
        freq_weights: How many rows each row stands for: a column or an expression.
        offset: A known part of the linear predictor: a column or an expression.
        seed: Fixes the split.
    """
    if test_size is None:
        raise OptionError("test_size must be a share between 0 and 1, or a number of rows; not None.")
    plan = Plan(groups=groups, time=time, stratify=stratify, shuffle=shuffle, seed=seed, test_size=test_size)
    study = Study([candidate(model, formula, per_row_options(weights, freq_weights, offset))], data, plan)
    (found,) = validations(study, metric)
    fit = found._trial.fit
    assert fit is not None
    return Holdout(found.model, found.formula, found.metric, found._trial, found._sample, found._scored, fit)
