"""Measures of predictions against actual values, and of distributions. See docs/metrics.md."""

from regressa.metrics.classes import accuracy, brier, confusion_matrix, log_loss
from regressa.metrics.information import entropy, kl_divergence, sigmoid, softmax
from regressa.metrics.numeric import adj_r2, deviance, deviance_explained, mae, mse, pinball, r2, rmse
from regressa.metrics.ranking import auc, gini
from regressa.metrics.sums import Errors

__all__ = [
    "Errors",
    "accuracy",
    "adj_r2",
    "auc",
    "brier",
    "confusion_matrix",
    "deviance",
    "deviance_explained",
    "entropy",
    "gini",
    "kl_divergence",
    "log_loss",
    "mae",
    "mse",
    "pinball",
    "r2",
    "rmse",
    "sigmoid",
    "softmax",
]
