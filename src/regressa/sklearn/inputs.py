"""From scikit-learn's X and formula to named columns and a whole formula."""

from typing import Any

import numpy as np
from sklearn.utils import get_tags
from sklearn.utils.validation import validate_data

from regressa.data.frames import is_a
from regressa.errors import FormulaError
from regressa.formula.syntax import parse_formula


def is_frame(X: Any) -> bool:
    return is_a(X, "pandas", "DataFrame") or is_a(X, "polars", "DataFrame")


def data_of(estimator: Any, X: Any, *, fitting: bool) -> Any:
    """A frame goes through as it is, with its text and missing values. An array's columns are x0, x1 and so on."""
    if is_a(X, "polars", "DataFrame") and (fitting or hasattr(estimator, "feature_names_in_")):
        if fitting:  # scikit-learn before 1.9 does not see the names in a frame of Polars 2
            estimator.feature_names_in_, estimator.n_features_in_ = np.array(X.columns, object), X.width
        return X
    if is_frame(X):
        validate_data(estimator, X, reset=fitting, skip_check_array=True)
        if all(isinstance(name, str) for name in X.columns) and hasattr(estimator, "feature_names_in_"):
            return X
        named = [
            X[name] if is_a(X, "polars", "DataFrame") else X.iloc[:, place] for place, name in enumerate(X.columns)
        ]
        return dict(zip(names_of(estimator), named, strict=True))
    finite = "allow-nan" if get_tags(estimator).input_tags.allow_nan else True
    array = validate_data(estimator, X, reset=fitting, ensure_min_samples=2 if fitting else 1, ensure_all_finite=finite)
    return dict(zip(names_of(estimator), array.T, strict=True))


def names_of(estimator: Any) -> list[str]:
    return list(getattr(estimator, "feature_names_in_", [f"x{place}" for place in range(estimator.n_features_in_)]))


def sides_of(formula: str) -> tuple[str | None, str]:
    """The response's name, if there is one, and the text of the right side."""
    if not isinstance(formula, str):
        raise FormulaError(f"formula must be text, such as '~ ns(age, df = 4) + region', not {formula!r}.")
    left, right = parse_formula(formula if "~" in formula else f"~ {formula}")
    if left is not None and left.kind != "name":
        raise FormulaError(
            f"The response is the y given to fit, so the formula cannot compute {left.label}. Leave the left side "
            "empty, and transform y with scikit-learn's TransformedTargetRegressor."
        )
    return left.value if left else None, right.label
