"""A regressor and a classifier around any model function."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from inspect import signature
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d

from regressa.arrays import Array, Floats
from regressa.data.frames import is_a
from regressa.data.output import unique_names
from regressa.errors import DataError, OptionError, listing, suggestion
from regressa.formula.syntax import quote
from regressa.models.catalogue import KEEP_MISSING, MODELS
from regressa.models.training import Unseen
from regressa.sklearn.inputs import data_of, is_frame, names_of, sides_of

Model = str | Callable[..., Any]
_NESTED = "options__"
_PER_ROW = {"weights", "freq_weights", "offset"}
_FAR = 1e6


class _Wrapper(BaseEstimator):  # type: ignore[misc]
    model: Any
    formula: str
    options: Mapping[str, Any] | None
    unseen: Unseen

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        nested = self.options if deep and isinstance(self.options, Mapping) else {}
        return super().get_params(deep) | {_NESTED + name: value for name, value in nested.items()}

    def set_params(self, **params: Any) -> Self:
        """`options__family="poisson"` sets one of the model's options, so that a search can vary it."""
        nested = {name.removeprefix(_NESTED): params.pop(name) for name in list(params) if name.startswith(_NESTED)}
        super().set_params(**params)
        if nested:
            self.options = {**(self.options or {}), **nested}
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fit_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.model is not None and _plain(self.model) in KEEP_MISSING
        return tags

    def _target(self, y: Any, dtype: Any) -> Array:
        if y is None:
            raise DataError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)

    def _fit(
        self, model: Model, X: Any, data: Any, y: Array, sample_weight: Any, response: str, options: Mapping[str, Any]
    ) -> Any:
        """`response` is the left side, with {} for the name of y."""
        check_consistent_length(X, y)
        function, options = _function(model), {**options, **(self.options or {})}
        if sample_weight is not None:
            if "weights" in options:
                raise OptionError("There is both a sample_weight and the option weights. Give one of them.")
            options["weights"] = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
            if options["weights"].shape != y.shape:
                raise DataError(f"sample_weight has the shape {options['weights'].shape}, but y has {y.shape}.")
        known = [name for name in list(signature(function).parameters)[2:] if name != "by"]
        for option in options:
            if option not in known:
                raise OptionError(f"The model takes no option '{option}' here. {suggestion(option, known, 'options')}")
        name, right = sides_of(self.formula)
        name = name or unique_names([*names_of(self), "y"])[-1]
        left, weights = response.format(quote(name)), options.get("weights", np.ones(len(y)))
        try:
            return function(f"{left} ~ {right}", _with_column(data, name, y), **options)
        except DataError:
            plain = right == "." and not is_frame(X) and "weights" in known and not _PER_ROW & set(self.options or ())
            if not (plain and weights.min() >= 0 and 1 < np.count_nonzero(weights) <= self.n_features_in_):
                raise
        # With more columns than rows many fits are equally good, and scikit-learn's convention is the one of least
        # norm: the fit on all the principal components. Rows are merged and sorted, so their order cannot choose.
        rows, places = np.unique(np.column_stack([*data.values(), y])[weights > 0], axis=0, return_inverse=True)
        rank = np.linalg.matrix_rank(rows[:, :-1] - rows[:, :-1].mean(axis=0), rtol=1e-9)
        options["weights"] = np.bincount(places.ravel(), weights[weights > 0])
        merged = dict(zip([*data, name], rows.T, strict=True))
        return function(f"{left} ~ pca({', '.join(map(quote, data))}, k = {rank})", merged, **options)

    def _predict(self, X: Any) -> Floats:
        check_is_fitted(self)
        return self.fit_.predict(data_of(self, X, fitting=False), unseen=self.unseen)


class Regressor(RegressorMixin, _Wrapper):  # type: ignore[misc]
    """Any of regressa's models as a scikit-learn regressor. After `fit`, `fit_` is the model's own fit.

    Args:
        model: A model function such as `regressa.glm`, a `functools.partial` of one, or its name.
        formula: The predictors, from a frame's names or an array's x0, x1 and so on. The response is y.
        options: The model's options, such as {"family": "poisson"}.
        unseen: With nan, a level that training did not have is predicted as NaN, and is no error.
    """

    def __init__(
        self,
        model: Model = "lm",
        formula: str = "~ .",
        *,
        options: Mapping[str, Any] | None = None,
        unseen: Unseen = "error",
    ) -> None:
        self.model, self.formula, self.options, self.unseen = model, formula, options, unseen

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        data = data_of(self, X, fitting=True)
        self.fit_ = self._fit(self.model, X, data, self._target(y, float), sample_weight, "{}", {})
        return self

    def predict(self, X: Any) -> Floats:
        predicted = self._predict(X)
        if predicted.ndim > 1:
            raise OptionError("This model predicts classes. Wrap it in a Classifier, not a Regressor.")
        return predicted


class Classifier(ClassifierMixin, _Wrapper):  # type: ignore[misc]
    """Any of regressa's models of classes as a scikit-learn classifier. After `fit`, `fit_` is the model's own fit.

    Args:
        model: A model function, a `functools.partial` of one, or its name. By default `glm` for two classes and
            `multinomial` for more. One that takes a family is binomial unless told otherwise, and fits two classes.
        formula: The predictors, from a frame's names or an array's x0, x1 and so on. The response is y.
        options: The model's options, such as {"link": "probit"}.
        unseen: With nan, a level that training did not have gives probabilities of NaN, and is no error.
    """

    def __init__(
        self,
        model: Model | None = None,
        formula: str = "~ .",
        *,
        options: Mapping[str, Any] | None = None,
        unseen: Unseen = "error",
    ) -> None:
        self.model, self.formula, self.options, self.unseen = model, formula, options, unseen

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        data, y = data_of(self, X, fitting=True), self._target(y, None)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        counted = y[np.asarray(sample_weight) > 0] if np.shape(np.asarray(sample_weight)) == y.shape else y
        if len(np.unique(counted)) == 1:
            raise DataError(f"y has only one class that counts, {counted[0]}, so there is nothing to tell apart.")
        model = self.model or ("glm" if len(classes) == 2 else "multinomial")
        if not _has_classes(model) and len(classes) > 2:
            raise DataError(
                f"Only binary classification is supported by this model, but y has the classes {listing(classes)}. "
                "Use multinomial, or wrap this in scikit-learn's OneVsRestClassifier."
            )
        options = {"family": "binomial"} if (family := _family(model)) and family.default == "gaussian" else {}
        self.fit_ = self._fit(model, X, data, codes, sample_weight, "factor({})", options)
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> Floats:
        """A column for each of `classes_`. A class whose rows all had a weight of zero has no chance."""
        predicted = self._predict(X)
        if getattr(self.fit_, "separated", False) and np.isnan(predicted).any():
            decided = _with_one_boundary(self.fit_).predict(data_of(self, X, fitting=False), unseen=self.unseen)
            predicted = np.where(np.isnan(predicted), decided, predicted)
        predicted = np.column_stack([1 - predicted, predicted]) if predicted.ndim == 1 else predicted
        chances = np.zeros((len(predicted), len(self.classes_)))
        chances[:, list(map(int, self.fit_._design.response.levels))] = predicted
        return chances

    def predict(self, X: Any) -> Array:
        chances = self.predict_proba(X)
        if (unknown := np.isnan(chances).any(axis=1)).any():
            raise DataError(
                f"Row {unknown.argmax() + 1:,} has no class, as a predictor is missing or the fit does not determine "
                "it. Impute or leave out such rows; predict_proba gives NaN for them."
            )
        return self.classes_[chances.argmax(axis=1)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.model is None or _has_classes(self.model)
        return tags


def _with_one_boundary(fit: Any) -> Any:
    """Many boundaries separate the classes, and the fit leaves rows between them open. A classifier must choose."""
    estimates = fit._model.estimates
    chosen = replace(estimates, working=estimates.working + _FAR * estimates.limit.direction, limit=None)
    return replace(fit, _model=replace(fit._model, estimates=chosen))


def _function(model: Model) -> Callable[..., Any]:
    if callable(model):
        return model
    if not isinstance(model, str) or model not in MODELS:
        raise OptionError(f"There is no model {model!r}. {suggestion(str(model), MODELS, 'models')}")
    return MODELS[model]


def _plain(model: Model) -> Any:
    function = _function(model)
    return getattr(function, "func", function)


def _has_classes(model: Model) -> bool:
    """Whether it can tell more than two apart."""
    family = _family(model)
    return (not family or family.default is None) and _plain(model) not in KEEP_MISSING


def _family(model: Model) -> Any:
    return signature(_function(model)).parameters.get("family")


def _with_column(data: Any, name: str, values: Array) -> Any:
    if is_a(data, "polars", "DataFrame"):
        return data.with_columns(**{name: values})
    return data.assign(**{name: values}) if is_frame(data) else data | {name: values}
