"""Running trials, and choosing the metric and the rows by which they are all judged."""

from collections.abc import Sequence

import numpy as np

from regressa import progress
from regressa.errors import DataError, OptionError, listing
from regressa.selection.measures import LOSSES, Metric, loss_for
from regressa.selection.results import Sample, Validation, metrics_of
from regressa.selection.study import Study
from regressa.selection.trials import Trial, run


def validations(study: Study, metric: Metric | None) -> list[Validation]:
    """Every entrant, tried on the study's folds."""
    loss, entrants = loss_for(metric), study.entrants
    tracked = progress.track(entrants, len(entrants), "models") if len(entrants) > 1 else entrants
    trials = [run(study, entrant, loss) for entrant in tracked]
    loss = LOSSES[common_metric(study, trials, metric)]
    for place, trial in enumerate(trials):
        # A shortcut knows only its own family's loss on the training rows.
        if loss not in trial.training or np.isnan(trial.training[loss]).any():
            trials[place] = run(study, entrants[place], loss)
    return judged(study, trials, metric)


def common_metric(study: Study, trials: Sequence[Trial], metric: str | None) -> str:
    offered = [
        metrics_of(trial, study.binary) + ["deviance_explained"] * bool(trial.families or trial.mean.ndim == 2)
        for trial in trials
    ]
    common = [name for name in offered[0] if all(name in each for each in offered)]
    if len({trial.measure for trial in trials}) > 1:
        common = [name for name in common if LOSSES[name] != "deviance"]
    if len({trial.mean.ndim for trial in trials}) > 1:  # one sums Brier's score over the levels, and one does not
        common = [name for name in common if name != "brier"]
    if not common:
        raise OptionError("Some of these models predict classes and some numbers, so no metric suits them all.")
    if metric is not None and metric not in common:
        which = "this model" if len(trials) == 1 else "all these models alike"
        raise OptionError(f"The metric {metric} does not suit {which}. Use one of {listing(common)}.")
    return metric or common[0]


def judged(study: Study, trials: Sequence[Trial], metric: str | None) -> list[Validation]:
    """One trial for each of the study's entrants, or several of its only one."""
    metric, folds = common_metric(study, trials, metric), study.folds
    scored = np.logical_and.reduce([trial.predicted for trial in trials])
    if not scored.any():
        raise DataError("No training fold determines a prediction for any test row. Use fewer terms or more folds.")
    weights = None if study.weights is None else np.tile(study.weights, len(folds.labels))
    sample = Sample(folds, study.rows, study.pool.rows, weights, study.units, study.binary, study.pool.source.pandas)
    candidates = [entrant.candidate for entrant in study.entrants] * (len(trials) // len(study.entrants))
    for trial in trials if len(folds) > 1 else ():
        trial.fit = None  # it holds a copy of its training rows
    return [
        Validation(each.label, each.formula, metric, trial, sample, scored)
        for each, trial in zip(candidates, trials, strict=True)
    ]
