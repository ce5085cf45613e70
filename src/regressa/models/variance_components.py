"""What a mixed fit reports of its groups."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from regressa.design.groupings import Grouped
from regressa.display.summary import Grid, figure
from regressa.inference.distributions import cutoff
from regressa.multilevel.effects import Effects, Grouping

Both = Sequence[tuple[Grouped, Grouping]]

_LATENT = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": np.pi**2 / 6}


def paired(groupings: Sequence[Grouped], effects: Effects) -> Both:
    return list(zip(groupings, effects.groupings, strict=True))


def _rows(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> dict[str, Any]:
    columns = {name: [row[place] for row in rows] for place, name in enumerate(names)}
    return columns if rows else {name: np.empty(0, str if place < 3 else float) for place, name in enumerate(names)}


def variances(both: Both, residual: float | None) -> dict[str, Any]:
    rows = [
        (grouped.name, name, variance, variance**0.5)
        for grouped, grouping in both
        for name, variance in zip(grouped.names, grouping.covariance.diagonal().tolist(), strict=True)
    ]
    rows += [] if residual is None else [("Residual", "", residual, residual**0.5)]
    return _rows(("group", "term", "variance", "std_dev"), rows)


def _correlation(grouping: Grouping, i: int, j: int) -> float:
    covariance = grouping.covariance
    return float(np.clip(covariance[i, j] / np.sqrt(covariance[i, i]) / np.sqrt(covariance[j, j]), -1, 1))


def correlations(both: Both) -> dict[str, Any]:
    rows = [
        (
            grouped.name,
            grouped.names[i],
            grouped.names[j],
            float(grouping.covariance[i, j]),
            _correlation(grouping, i, j),
        )
        for grouped, grouping in both
        for _, own in grouped.terms
        for i, j in combinations(range(own.start, own.stop), 2)
    ]
    return _rows(("group", "term", "other", "covariance", "correlation"), rows)


def group_effects(both: Both, level: float) -> dict[str, Any]:
    labels: dict[str, list[str]] = {"group": [], "term": [], "level": []}
    estimates, errors = [], []
    for grouped, (basis, _, modes, spreads, _) in both:
        labels["group"] += [grouped.name] * (len(grouped.names) * len(grouped.levels))
        labels["term"] += [name for name in grouped.names for _ in grouped.levels]
        labels["level"] += grouped.levels * len(grouped.names)
        estimates.append((basis @ modes[:-1].T).ravel() + 0.0)
        errors.append(np.sqrt(np.maximum(np.einsum("lij,ij->il", basis @ spreads[:-1], basis), 0)).ravel())
    estimate, error = np.concatenate(estimates), np.concatenate(errors)
    reach = cutoff(level, np.inf) * error
    return labels | {
        "estimate": estimate,
        "std_error": error,
        "conf_low": estimate - reach,
        "conf_high": estimate + reach,
    }


def latent_variance(link: str, mean: float, alpha: float) -> float:
    """The response's own variance on the link's scale. For counts, the lognormal approximation at their mean."""
    return float(np.log1p(1 / mean + alpha)) if link == "log" else _LATENT.get(link, np.nan)


def shares(both: Both, residual: float) -> dict[str, float]:
    """Of the variance, for each factor. With slopes it is the mean over the rows, as the basis is orthonormal."""
    own = {grouped.name: float(np.square(grouping.root).sum()) for grouped, grouping in both}
    return {name: variance / (sum(own.values()) + residual) for name, variance in own.items()}


def singular_terms(both: Both) -> list[str]:
    """A sentence for each term whose covariance is on its boundary."""
    found = []
    for grouped, grouping in both:
        for _, own in grouped.terms:
            sizes, names = np.linalg.svd(grouping.root[own, own], compute_uv=False), ", ".join(grouped.names[own])
            if not sizes[0]:
                found.append(f"The variance of {names} between the levels of {grouped.name} is zero.")
            elif sizes[-1] < 1e-9 * sizes[0]:
                found.append(f"The effects {names} of {grouped.name} are perfectly related.")
    return found


def variance_grid(both: Both, residual: float | None) -> Grid:
    rows = []
    for grouped, grouping in both:
        for _, own in grouped.terms:
            for i in range(own.start, own.stop):
                variance = grouping.covariance[i, i]
                earlier = (_correlation(grouping, i, j) for j in range(own.start, i))
                related = " ".join(f"{each:5.2f}" if each == each else "   NA" for each in earlier)
                first = (grouped.name, f"{len(grouped.levels):,}") if i == 0 else ("", "")
                rows.append((*first, grouped.names[i], figure(variance), figure(variance**0.5), related))
    rows += [] if residual is None else [("Residual", "", "", figure(residual), figure(residual**0.5), "")]
    last = "Correlation" * any(row[-1] for row in rows)
    return Grid(("Group", "Levels", "Random effect", "Variance", "Std. Dev.", last), rows, "lrlrrl")
