"""Fitting a candidate to each training fold, and what its predictions lose."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from regressa import progress
from regressa.arrays import Array, Floats, Mask
from regressa.data.source import Data
from regressa.data.subsets import Subset
from regressa.design.recipe import Recipe
from regressa.errors import DataError, FormulaError, OptionError, RegressaError
from regressa.families.base import Family
from regressa.families.links import Link, Log
from regressa.models import time_fit
from regressa.models.elastic_net import elastic_net
from regressa.models.fit import Fit
from regressa.models.glm import glm
from regressa.models.response import loss_name
from regressa.models.timeline import Places
from regressa.selection.candidates import formula_with
from regressa.selection.held_out import predicted, tiles_for
from regressa.selection.measures import RANKING, row_losses
from regressa.selection.shortcuts import quick_folds
from regressa.selection.study import Entrant, Study


@dataclass(eq=False)
class Trial:
    """The arrays run over the rows of each repeat in turn. `mean` is NaN where a row was not predicted."""

    y: Floats
    mean: Floats
    deviance: Floats
    unseen: Mask
    sizes: Array  # of each split's training rows
    training: dict[str, Floats] = field(default_factory=dict)  # each split's mean loss there, by the kind of loss
    measure: str = ""  # the same for two trials whose deviances are the same function of the predictions
    fit: Fit | None = None  # the last
    families: dict[int, Family] = field(default_factory=dict)  # under -1, and for each split with another theta
    exposure: Floats | None = None  # of one repeat's rows

    @property
    def predicted(self) -> Mask:
        return ~np.isnan(self.mean if self.mean.ndim == 1 else self.mean[0])

    def record(self, loss: str, split: int, value: float) -> None:
        if loss not in self.training:
            self.training[loss] = np.full(len(self.sizes), np.nan)
        self.training[loss][split] = value


def run(study: Study, entrant: Entrant, loss: str | None, thin: Callable[[int, Array], Array] | None = None) -> Trial:
    """`loss` is the training loss that is needed, if known. `thin` chooses among a split's training rows."""
    folds, rows = study.folds, len(study.rows)
    if loss == RANKING:
        _require_order(study)
    y = study.y if len(folds.labels) == 1 else np.tile(study.y, len(folds.labels))
    link: Link | None = None
    if quick := None if thin else quick_folds(study, entrant, loss):
        likelihood, (training, mean, deviance) = quick
        family, link, weight = likelihood.family, likelihood.link, folds.sizes[0]
        if study.weights is not None:
            weight = study.weights.sum() - np.bincount(folds.splits, np.tile(study.weights, len(folds.labels)))
        training /= weight
        trial = Trial(
            y, mean, deviance, np.zeros(len(y), bool), folds.sizes[0], {"deviance": training}, loss_name(family)
        )
        trial.families[-1] = family
        if trial.measure == "gaussian":
            trial.training["squared"] = training
        left = np.flatnonzero(np.isnan(training)).tolist()
    else:
        trial = Trial(y, np.full(len(y), np.nan), np.empty(len(y)), np.zeros(len(y), bool), folds.sizes[0])
        left = list(range(len(folds)))
    if left:
        trial.y, trial.sizes = y.copy(), trial.sizes.copy()
    for split in progress.track(left, len(left), "folds"):
        train = thin(split, folds.train(split)) if thin else folds.train(split)
        try:
            _refit(study, entrant, trial, split, train, split // folds.count * rows, loss)
        except RegressaError as error:
            which = f"the {len(train):,} training rows" + f" of fold {split % folds.count + 1}" * (len(folds) > 1)
            raise type(error)(f"Fitting {entrant.candidate.label} to {which}: {error}") from None
    if isinstance(link or getattr(trial.fit, "link", None), Log):
        trial.exposure = study.exposure(entrant)
    return trial


def _require_order(study: Study) -> None:
    folds = study.folds
    for split in range(len(folds)):
        if not np.ptp(study.y[folds.test(split)]):
            raise DataError(
                f"The test rows of fold {split % folds.count + 1} all have one response, so auc and gini have nothing "
                "to rank there. Use fewer folds, or another metric and then read them from the pooled scores."
            )


def _refit(
    study: Study, entrant: Entrant, trial: Trial, split: int, train: Array, above: int, needed: str | None
) -> None:
    test = study.folds.test(split)
    inside, outside = (Subset(study.pool, study.rows[each]) for each in (train, test))
    given = entrant.per_row(inside.rows)
    series, following = study.series(entrant, inside.rows, outside.rows)
    whole = inside if len(series) == len(train) else Subset(study.pool, series)
    fit, lacking = _fitted(study, entrant, whole, inside.rows, outside.rows)
    response = fit._design.response
    if study.levels and response and response.factor and not set(response.levels) <= set(study.levels):
        raise FormulaError(
            f"The classes of {response.label} are learnt from the rows, so they differ between folds. Give cut() its "
            "breaks, or make the column first."
        )
    training, testing = tiles_for(fit, inside, given), tiles_for(fit, outside, entrant.per_row(outside.rows))
    if isinstance(fit, time_fit.TimeFit):
        if len(fit._timeline.steps) != len(series):
            raise OptionError("it fitted other rows than it was given, so their steps are not known. Pass them all on.")
        later = fit._following(Subset(study.pool, following), entrant.per_row(following))
        time_fit.place(training.table, Places(*(each[series.searchsorted(inside.rows)] for each in fit._timeline.own)))
        time_fit.place(testing.table, Places(*(each[following.searchsorted(outside.rows)] for each in later)))
    own = predicted(fit, training, training)
    y, mean, deviance, unseen = predicted(fit, testing, training)
    if mean.ndim == 2:  # a training fold may lack a class, whose probability is then zero
        assert fit._design.response is not None
        levels, codes = study.classes()
        every = np.zeros((len(levels), len(test))) * mean[0]
        every[[levels.index(level) for level in fit._design.response.levels]] = mean
        y, mean = codes[test], every
        if trial.mean.ndim == 1:
            trial.mean = np.full((len(levels), len(trial.y)), np.nan)
    at = above + test
    trial.y[at], trial.mean[..., at], trial.deviance[at], trial.unseen[at] = y, mean, deviance, unseen | lacking
    trial.measure, trial.fit, trial.sizes[split] = fit._loss_name, fit, len(train)
    if mean.ndim == 1 and trial.measure == loss_name(fit._family):
        trial.families[split if trial.measure != loss_name(trial.families.get(-1, fit._family)) else -1] = fit._family
    known = ~np.isnan(np.atleast_2d(own.mean)[0])
    y, mean, deviance = own[:3] if known.all() else (each[..., known] for each in own[:3])
    weights = None if study.weights is None else study.weights[train[known]]
    for loss in ("deviance", "squared", "absolute", "wrong", *[RANKING] * (needed == RANKING)):
        trial.record(loss, split, np.average(row_losses(loss, y, mean, deviance, weights), weights=weights))


def _fitted(study: Study, entrant: Entrant, inside: Subset, train: Array, test: Array) -> tuple[Fit, Mask]:
    """The fit, and the test rows that differ in a factor which it left out for having only one level."""
    candidate, rows = entrant.candidate, inside.rows
    data: Data = inside
    if len(study.folds) == 1 and study.pool.source.pandas:  # the user gets this fit, and expects its tables in pandas
        data = study.pool.source.data.iloc[rows]

    def fit_to(formula: str) -> Fit:
        fit = candidate.function(formula, data, **candidate.options, **entrant.per_row(rows))
        if not isinstance(fit, Fit):
            raise OptionError(f"it returned a {type(fit).__name__}. A model must return a fit, as rg.lm does.")
        return fit

    try:
        return fit_to(candidate.formula), np.zeros(len(test), bool)
    except DataError:
        tiles, single, lacking = entrant.tiles, [], np.zeros(len(test), bool)
        for place, variable in enumerate(tiles.design.variables[: len(entrant.recipe.regressors)]):
            if variable.factor:
                codes = tiles.per_row(lambda tile, place=place: tile.of_kept(tile.variable(place)))[0]  # type: ignore[misc]
                if (codes[train] == codes[train[0]]).all():
                    single.append(place)
                    lacking |= codes[test] != codes[train[0]]
        if not single or entrant.recipe.curve:
            raise
    if candidate.function is elastic_net and all(set(term) <= set(single) for term in entrant.recipe.terms):
        unpenalised = {name: value for name, value in candidate.options.items() if name in ("family", "link")}
        return glm(_without(entrant.recipe, single), data, **unpenalised, **entrant.per_row(rows)), lacking
    return fit_to(_without(entrant.recipe, single)), lacking


def _without(recipe: Recipe, places: Sequence[int]) -> str:
    """The formula with some variables taken to be constant."""

    def left(terms: Sequence[Sequence[int]], intercept: bool) -> list[str]:
        labels = [":".join(recipe.variables[place].label for place in term if place not in places) for term in terms]
        return ["1" if intercept or "" in labels else "0", *filter(None, labels)]

    random = [
        f"({' + '.join(left(each.terms, each.intercept))} | {recipe.groupings[each.grouping][1]})"
        for each in recipe.random
    ]
    return formula_with(recipe, left(recipe.terms, recipe.intercept) + random)
