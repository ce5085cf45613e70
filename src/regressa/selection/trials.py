"""Fitting a candidate to each training fold, and what its predictions lose."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from regressa import progress
from regressa.arrays import Array, Floats, Mask
from regressa.data.source import Data
from regressa.data.subsets import Subset
from regressa.design.recipe import OFFSET, Recipe
from regressa.errors import DataError, FormulaError, OptionError, RegressaError
from regressa.families.base import Family
from regressa.families.overdispersed import NegativeBinomial
from regressa.models.elastic_net import elastic_net
from regressa.models.fit import Fit
from regressa.models.glm import glm
from regressa.selection.held_out import family_in, predicted, tiles_for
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
    family: Family | None = None
    fit: Fit | None = None  # the last

    @property
    def predicted(self) -> Mask:
        return ~np.isnan(self.mean if self.mean.ndim == 1 else self.mean[0])

    @property
    def measure(self) -> object:
        """Equal for two trials whose deviances are the same function of the predictions."""
        if self.mean.ndim == 2:
            return "binomial"
        if self.family is None:
            return "gaussian"
        own = isinstance(self.family, NegativeBinomial) and self.family.theta
        return (own, self.family.name) if own else (self.family.name.removeprefix("quasi"))

    def record(self, loss: str, split: int, value: float) -> None:
        if loss not in self.training:
            self.training[loss] = np.full(len(self.sizes), np.nan)
        self.training[loss][split] = value


def row_losses(loss: str, y: Floats, mean: Floats, deviance: Floats) -> Floats:
    if loss == "deviance":
        return deviance
    if loss == "wrong":
        return 1.0 * ((mean > 0.5 if mean.ndim == 1 else mean.argmax(axis=0)) != y)
    if mean.ndim == 2:
        return np.square(mean - (np.arange(len(mean))[:, None] == y)).sum(axis=0)
    return np.square(y - mean) if loss == "squared" else abs(y - mean)


def run(study: Study, entrant: Entrant, loss: str | None, thin: Callable[[int, Array], Array] | None = None) -> Trial:
    """`loss` is the training loss that is needed, if known. `thin` chooses among a split's training rows."""
    folds, rows = study.folds, len(study.rows)
    y = study.y if len(folds.labels) == 1 else np.tile(study.y, len(folds.labels))
    if quick := None if thin else quick_folds(study, entrant, loss):
        family, (training, mean, deviance) = quick
        weight = folds.sizes[0]
        if study.weights is not None:
            weight = study.weights.sum() - np.bincount(folds.splits, np.tile(study.weights, len(folds.labels)))
        training /= weight
        trial = Trial(y, mean, deviance, np.zeros(len(y), bool), folds.sizes[0], {"deviance": training}, family)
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
            _refit(study, entrant, trial, split, train, split // folds.count * rows)
        except RegressaError as error:
            which = f"the {len(train):,} training rows" + f" of fold {split % folds.count + 1}" * (len(folds) > 1)
            raise type(error)(f"Fitting {entrant.candidate.label} to {which}: {error}") from None
    return trial


def _refit(study: Study, entrant: Entrant, trial: Trial, split: int, train: Array, above: int) -> None:
    test = study.folds.test(split)
    inside, outside = (Subset(study.pool, study.rows[each]) for each in (train, test))
    given = entrant.per_row(inside.rows)
    fit, lacking = _fitted(study, entrant, inside, outside.rows)
    response = fit._design.response
    if study.levels and response and response.factor and not set(response.levels) <= set(study.levels):
        raise FormulaError(
            f"The classes of {response.label} are learnt from the rows, so they differ between folds. Give cut() its "
            "breaks, or make the column first."
        )
    training = tiles_for(fit, inside, given)
    own = predicted(fit, training, training)
    y, mean, deviance, unseen = predicted(fit, tiles_for(fit, outside, entrant.per_row(outside.rows)), training)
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
    trial.family, trial.fit, trial.sizes[split] = family_in(fit), fit, len(train)
    known = ~np.isnan(np.atleast_2d(own.mean)[0])
    weights = known * (1.0 if study.weights is None else study.weights[train])
    for loss in ("deviance", "squared", "absolute", "wrong"):
        trial.record(loss, split, np.where(known, row_losses(loss, *own[:3]), 0) @ weights / weights.sum())


def _fitted(study: Study, entrant: Entrant, inside: Subset, test: Array) -> tuple[Fit, Mask]:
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
                if (codes[rows] == codes[rows[0]]).all():
                    single.append(place)
                    lacking |= codes[test] != codes[rows[0]]
        if not single:
            raise
    if candidate.function is elastic_net and all(set(term) <= set(single) for term in entrant.recipe.terms):
        unpenalised = {name: value for name, value in candidate.options.items() if name in ("family", "link")}
        return glm(_without(entrant.recipe, single), data, **unpenalised, **entrant.per_row(rows)), lacking
    return fit_to(_without(entrant.recipe, single)), lacking


def _without(recipe: Recipe, places: Sequence[int]) -> str:
    """The formula with some variables taken to be constant."""
    assert recipe.response is not None
    terms = [":".join(recipe.variables[place].label for place in term if place not in places) for term in recipe.terms]
    offsets = recipe.offsets[:-1] if OFFSET in dict(recipe.extras) else recipe.offsets
    right = ["1" if recipe.intercept or "" in terms else "0", *filter(None, terms), *(each.label for each in offsets)]
    absorbed = " + ".join(text for _, text in recipe.absorbed)
    return f"{recipe.response.label} ~ {' + '.join(right)}" + f" | {absorbed}" * bool(absorbed)
