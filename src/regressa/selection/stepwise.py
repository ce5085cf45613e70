"""Stepwise selection of terms by AIC or BIC."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from regressa import resources
from regressa.data.files import File
from regressa.data.output import Frame
from regressa.data.source import Data, Source
from regressa.data.subsets import Pool, Whole
from regressa.design.recipe import FREQUENCIES, PerRow, Recipe, recipe_for
from regressa.display.summary import Grid, Summary, figure
from regressa.errors import ConvergenceError, DataError, OptionError, suggestion
from regressa.models.coefficient_fit import CoefficientFit
from regressa.models.glm_core import GlmCore
from regressa.models.lm import LmFit
from regressa.models.training import require_choice
from regressa.selection.candidates import candidate, formula_with, per_row_options
from regressa.selection.results import Shown
from regressa.sweep import is_spread
from regressa.threads import computing

Chosen: TypeAlias = frozenset[int]  # places among the terms of the largest model

_GAIN = 1e-7  # a smaller fall in the criterion is rounding
_WELL_CONDITIONED = 1e6


class _Score(NamedTuple):
    value: float
    rank: int
    deviance: float
    df_residual: int


class _Step(NamedTuple):
    action: str
    term: str
    df: int
    formula: str
    score: _Score


@dataclass(frozen=True, eq=False, repr=False)
class Stepwise(Shown):
    """The chosen `fit`, and the `steps` that led to it."""

    fit: CoefficientFit
    criterion: str
    _steps: tuple[_Step, ...]

    @property
    def formula(self) -> str:
        return self.fit.formula

    @property
    def steps(self) -> Frame:
        """A row for the first model, and one for each term that was added or dropped, with the model after it."""
        steps = self._steps
        columns: dict[str, Any] = {"step": list(range(len(steps)))}
        columns |= {name: [getattr(step, name) for step in steps] for name in ("action", "term", "df")}
        columns |= {name: [getattr(step.score, name) for step in steps] for name in ("deviance", "df_residual")}
        columns[self.criterion] = [step.score.value for step in steps]
        return self.fit._table(columns | {"formula": [step.formula for step in steps]})

    def summary(self) -> Summary:
        name = self.criterion.upper()
        rows = [
            (action, term, str(df) if term else "", figure(score.deviance, 7), f"{score.value:.2f}")
            for action, term, df, _, score in self._steps
        ]
        return Summary(
            f"Stepwise selection by {name}",
            [("First", self._steps[0].formula), ("Chosen", self.formula)],
            Grid(("Step", "Term", "Df", "Deviance", name), rows, "llrrr"),
            [("Observations", str(self.fit.nobs))],
            ["The chosen fit's p-values and intervals ignore the search, so they overstate the evidence."],
        )


@computing
def stepwise(
    model: Callable[..., Any],
    formula: str,
    data: Data,
    *,
    criterion: Literal["aic", "bic"] = "aic",
    direction: Literal["both", "backward", "forward"] = "both",
    keep: Sequence[str] | str | None = None,
    start: Sequence[str] | str | None = None,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    offset: PerRow = None,
) -> Stepwise:
    """Add or drop one term at a time, for as long as that lowers the criterion.

    Args:
        model: lm, glm or multinomial; functools.partial gives its options.
        formula: The largest model. All models are fitted to the rows that are complete for it.
        data: A frame, a dict of columns, a path or a File.
        criterion: AIC, or BIC, which keeps fewer terms.
        direction: Whether terms may be dropped (backward), added (forward), or both.
        keep: Terms that every model has, as a list or as in a formula.
        start: The first model's terms, or 1 for none. By default all, or for forward selection only those kept.
        weights: Prior weights: a column or an expression.
        freq_weights: How many rows each row stands for: a column or an expression.
        offset: A known part of the linear predictor: a column or an expression.
    """
    require_choice("criterion", criterion, ("aic", "bic"))
    require_choice("direction", direction, ("both", "backward", "forward"))
    if not callable(model):
        raise OptionError("The model comes first, as in stepwise(rg.lm, 'y ~ .', data).")
    if not Source(data).repeatable:
        raise DataError("Stepwise selection reads the rows many times, and a stream gives them once. Use a file.")
    given = candidate(model, formula, per_row_options(weights, freq_weights, offset))
    models = _Models(partial(given.function, **given.options, **given.per_row), formula, data, criterion)
    terms, labels = models.terms, models.recipe.term_labels
    kept = models.named("keep", () if keep is None else keep)
    current = kept if direction == "forward" else frozenset(range(len(terms)))
    if start is not None:
        current = kept | models.named("start", start)
    steps = [_Step("start", "", 0, models.formula(current), models.score(current))]
    while True:
        now, absent = steps[-1].score, [k for k in range(len(terms)) if k not in current]
        drops = [k for k in sorted(current - kept) if not any(terms[k] < terms[other] for other in current)]
        adds = [k for k in absent if not any(terms[other] < terms[k] for other in absent)]
        moves = drops * (direction != "forward") + adds * (direction != "backward")
        scores = {k: models.score(current ^ {k}) for k in moves}
        idle = [k for k in moves if k in current and scores[k].rank == now.rank]
        better = [k for k in moves if scores[k].rank != now.rank and scores[k].value < now.value - _GAIN]
        if not (idle or better):
            return Stepwise(models.final(current), criterion, tuple(steps))
        # A term that the others determine goes first, as in R; of moves that tie, the first is taken.
        lowest = min((scores[k].value for k in better), default=np.inf)
        best = idle[-1] if idle else next(k for k in better if scores[k].value <= lowest + _GAIN)
        action, current = "drop" if best in current else "add", current ^ {best}
        df = abs(scores[best].rank - now.rank)
        steps.append(_Step(action, labels[best], df, models.formula(current), scores[best]))


class _Models:
    """The models within a largest one, all on its rows."""

    def __init__(self, model: Callable[..., Any], formula: str, data: Data, criterion: str) -> None:
        self.model, self.data, self.criterion = model, data, criterion
        pool = Pool(data)
        # A file is parsed once for all the candidates.
        self.rows = Whole(pool) if isinstance(pool.source.data, File) and not resources.current().scheduler else data
        self.largest = largest = model(formula, self.rows)
        if not isinstance(largest, CoefficientFit) or largest._design.recipe.random:
            raise OptionError("stepwise needs one fit with a likelihood: lm, glm or multinomial, without by.")
        if isinstance(largest, GlmCore) and largest._method.firth:
            raise OptionError("Firth fits of different terms have different penalties. Select without firth=True.")
        self.recipe = largest._design.recipe
        self.terms = _terms_of(self.recipe)
        self.scores: dict[Chosen, _Score] = {}
        self.options: dict[str, Any] = {}
        if largest._origin.missing and self._fit(frozenset()).nobs != largest.nobs:
            tiles = largest._training(None, "complete").tiles
            if is_spread(tiles.table):
                raise DataError("On a cluster, stepwise needs predictors without missing values. Drop such rows first.")
            counts = tiles.per_row(lambda tile: np.ones(tile.count) if tile.frequency is None else tile.frequency)[0]
            # A frequency of zero keeps a row out of the smaller models, with no copy of the data.
            self.options[FREQUENCIES] = np.nan_to_num(counts)
        self.whole = self._linear_whole()

    def _linear_whole(self) -> LmFit | None:
        """The largest fit, if it is linear and each smaller model is just some of its columns."""
        fit, known = self.largest, {frozenset(), *self.terms}
        if not isinstance(fit, LmFit) or not self.recipe.intercept or self.recipe.absorbed or _is_exact(fit):
            return None
        estimates = fit._model.estimates
        has_margins = all(term - {variable} in known for term in self.terms for variable in term)
        if not (has_margins and estimates.estimated.all() and estimates.condition < _WELL_CONDITIONED):
            return None
        # The frequencies may move a spline's knots, so the fit is made as the smaller ones would be.
        whole = self._fit(frozenset(range(len(self.terms)))) if self.options else fit
        return whole if isinstance(whole, LmFit) and whole.rank == whole._design.size else None

    def named(self, option: str, given: Sequence[str] | str) -> Chosen:
        """These terms, and their margins."""
        texts = [given] if isinstance(given, str) else given
        if not isinstance(texts, Sequence) or not all(isinstance(text, str) for text in texts):
            raise OptionError(f"{option} must be terms of the formula, such as 'a + b' or ['a', 'b'], not {given!r}.")
        labels, wanted = self.recipe.term_labels, []
        for text in texts:
            if f"`{text}`" in labels:
                text = f"`{text}`"
            recipe = recipe_for(
                text if "~" in text.split("`")[0] else f"~ {text}", tuple(Source(self.data).names(self.recipe.wanted))
            )
            for label, term in zip(recipe.term_labels, _terms_of(recipe), strict=True):
                if term not in self.terms:
                    hint = suggestion(label, labels, "terms")
                    raise OptionError(f"{option} has {label}, which is not a term of the formula. {hint}")
                wanted.append(term)
        return frozenset(k for k, term in enumerate(self.terms) if any(term <= each for each in wanted))

    def formula(self, chosen: Chosen) -> str:
        labels = [self.recipe.term_labels[k] for k in sorted(chosen)]
        return formula_with(self.recipe, ["0"] * (not self.recipe.intercept) + labels)

    def score(self, chosen: Chosen) -> _Score:
        if self.whole:
            return _within(self.whole, chosen, self.criterion)
        if chosen not in self.scores:
            fit, name = self._fit(chosen), self.criterion.upper()
            value = getattr(fit, self.criterion)
            if _is_exact(fit):
                raise DataError(f"{fit.formula} fits the rows exactly, so it has no {name}. Offer fewer terms.")
            if not value < np.inf:
                raise OptionError(
                    f"This model has no {name}: quasi and Tweedie families have no likelihood, nor have counts that "
                    "are not whole numbers. Choose among formulas with rg.grid_search, or test terms with drop1()."
                )
            self.scores[chosen] = _Score(value, fit.rank, fit.deviance, fit.df_residual)
        return self.scores[chosen]

    def final(self, chosen: Chosen) -> CoefficientFit:
        """On the user's own data. Without the frequencies, where the model leaves out the same rows by itself."""
        formula, options = self.formula(chosen), self.options
        if options:
            fit, plain = self._fit(chosen), self.model(formula, self.rows)
            options = {} if plain.nobs == fit.nobs and abs(plain.loglik - fit.loglik) <= _GAIN else options
        return self.model(formula, self.data, **options)

    def _fit(self, chosen: Chosen) -> CoefficientFit:
        try:
            return self.model(self.formula(chosen), self.rows, **self.options)
        except ConvergenceError as error:
            raise ConvergenceError(f"In fitting {self.formula(chosen)}: {error}") from None


def _within(whole: LmFit, chosen: Chosen, criterion: str) -> _Score:
    """The score of a smaller linear model, without reading a row."""
    gone = np.flatnonzero(~np.isin(whole._design.layout.term_of, [-1, *chosen]))
    rise = whole._explained_by(gone) if len(gone) else 0.0
    price = 2.0 if criterion == "aic" else np.log(whole.nobs)
    value = getattr(whole, criterion) + whole.nobs * np.log1p(rise / whole.deviance) - price * len(gone)
    return _Score(float(value), whole.rank - len(gone), whole.deviance + rise, whole.df_residual + len(gone))


def _is_exact(fit: CoefficientFit) -> bool:
    """Whether an estimated dispersion is only rounding, so that the likelihood has no bound."""
    return fit._test_df < np.inf and (fit.df_residual <= 0 or fit.deviance <= 1e-24 * fit.null_deviance)


def _terms_of(recipe: Recipe) -> list[frozenset[str]]:
    return [frozenset(recipe.variables[place].label for place in term) for term in recipe.terms]
