"""The metrics of validation and importance. Each is a function of the mean of a loss that every row has."""

from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from regressa.arrays import Floats
from regressa.metrics.ranking import gini_by_row
from regressa.models.training import require_choice

Metric: TypeAlias = Literal[
    "mse",
    "rmse",
    "mae",
    "r2",
    "mean_deviance",
    "deviance_explained",
    "log_loss",
    "brier",
    "accuracy",
    "auc",
    "gini",
    "pinball",
]

HIGHER_IS_BETTER = ("r2", "deviance_explained", "accuracy", "auc", "gini")
RANKING = "misranked"  # the one loss that depends on the other rows too
LOSSES = dict.fromkeys(("mse", "rmse", "r2", "brier"), "squared") | {"mae": "absolute", "accuracy": "wrong"}
LOSSES |= dict.fromkeys(("mean_deviance", "deviance_explained", "log_loss", "pinball"), "deviance")
LOSSES |= dict.fromkeys(("auc", "gini"), RANKING)


def loss_for(metric: Metric | None) -> str | None:
    require_choice("metric", metric, (None, *get_args(Metric)))
    return metric and LOSSES[metric]


def metrics_for(measure: str, classes: bool, binary: bool) -> list[str]:
    """Those that suit a model with this name for its own loss, the usual one first."""
    of_classes, of_numbers = ["log_loss", "brier", "accuracy", "auc"], ["mse", "rmse", "mae", "r2"]
    if classes:
        return [*of_classes, "gini", "mean_deviance"]
    if binary and measure == "binomial":
        return [*of_classes, "gini", *of_numbers, "mean_deviance"]
    if measure.startswith("pinball"):
        return ["pinball", *of_numbers, "gini"]
    if measure == "gaussian":
        return [*of_numbers, *of_classes[1:] * binary, "gini", "mean_deviance"]
    return ["mean_deviance", *of_numbers, *["auc"] * binary, "gini"]


def row_losses(loss: str, y: Floats, mean: Floats, deviance: Floats, weights: Floats | None = None) -> Floats:
    """`mean` has a row for each level, if there are several. Only a ranking needs the weights."""
    if loss == "deviance":
        return deviance
    if loss == "wrong":
        return 1.0 * ((mean > 0.5 if mean.ndim == 1 else mean.argmax(axis=0)) != y)
    if loss == RANKING:
        pairs = [(y, mean)] if mean.ndim == 1 else [(1.0 * (y == level), each) for level, each in enumerate(mean)]
        weights = np.ones(len(y)) if weights is None else weights
        ginis = [gini_by_row(actual, scores, weights) for actual, scores in pairs if (actual != actual[:1]).any()]
        return 1 - np.mean(ginis, axis=0) if ginis else np.full(len(y), np.nan)
    if mean.ndim == 2:
        return np.square(mean - (np.arange(len(mean))[:, None] == y)).sum(axis=0)
    return np.square(y - mean) if loss == "squared" else abs(y - mean)


def as_metric(metric: str, loss: Any, null: float = np.nan) -> Any:
    """From a mean loss. Only r2 and the deviance explained need the `null` one, of the mean response."""
    if metric == "rmse":
        return np.sqrt(loss)
    if metric in HIGHER_IS_BETTER:
        return 1 - loss / ({"auc": 2, "gini": 1, "accuracy": 1}.get(metric, null) or np.nan)
    return loss / 2 if metric == "log_loss" else loss


def variance_of(y: Floats, weights: Floats | None) -> float:
    return float(np.average((y - np.average(y, weights=weights)) ** 2, weights=weights))
