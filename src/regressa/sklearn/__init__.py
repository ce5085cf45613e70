"""Regressa's models and formulas as scikit-learn estimators. See docs/scikit-learn.md."""

from regressa.errors import RegressaError

__all__ = ["Classifier", "FormulaTransformer", "Regressor"]

try:
    from regressa.sklearn.estimators import Classifier, Regressor
    from regressa.sklearn.transformer import FormulaTransformer
except ImportError as error:
    if (error.name or "").partition(".")[0] != "sklearn":
        raise

    class MissingExtraError(RegressaError, ImportError):
        """An optional dependency is not installed."""

    raise MissingExtraError(
        "regressa.sklearn needs scikit-learn 1.6 or later. Install it with: pip install 'regressa[sklearn]'"
    ) from error
