"""The table of several fits."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from regressa.data.source import Data
from regressa.display.side_by_side import Cell, Row, SideBySide
from regressa.display.summary import aligned_figures, figure, stars
from regressa.errors import OptionError
from regressa.models.coefficient_fit import Cluster, CoefficientFit, Vcov
from regressa.models.least_squares_fit import LeastSquaresFit
from regressa.models.training import require_count
from regressa.threads import computing

Tabled = CoefficientFit | LeastSquaresFit


@computing
def table(
    *fits: Tabled | Mapping[Any, Tabled] | Sequence[Tabled],
    vcov: Vcov | Sequence[Vcov | None] | None = None,
    cluster: Cluster = None,
    exponentiate: bool = False,
    intervals: bool = False,
    level: float = 0.95,
    digits: int = 3,
    data: Data = None,
) -> SideBySide:
    """Set fits side by side. The result prints as text, and has `text()`, `markdown()`, `html()` and `latex()`.

    Args:
        fits: The fits, or one mapping from the columns' labels to them.
        vcov: The classical errors, or ones robust to unequal variances; a list gives one kind for each fit.
        cluster: A column whose groups have correlated errors; two give two-way clustering.
        exponentiate: Give odds or rate ratios. Their errors are by the delta method.
        intervals: Show confidence intervals in place of standard errors.
        level: The intervals' confidence level.
        digits: Significant digits of the smaller of an estimate and its error.
        data: The training rows, if the fits can no longer read them.
    """
    labels, models = _labelled(fits)
    require_count("digits", digits, 1, 15)
    kinds: list[Any] = list(vcov) if isinstance(vcov, list | tuple) else [vcov] * len(models)
    if len(kinds) != len(models):
        raise OptionError(f"vcov has {len(kinds)} kinds for {len(models)} fits. Give one, or one for each.")
    columns = []
    for fit, kind in zip(models, kinds, strict=True):
        if isinstance(fit, CoefficientFit):
            tidy = fit.tidy(level=level, vcov=kind, cluster=cluster, exponentiate=exponentiate, data=data)
        elif cluster is None and not exponentiate:
            tidy = fit.tidy(level=level, vcov=kind, data=data)
        else:
            raise OptionError("Fits of nls and piecewise take neither cluster nor exponentiate. Leave them out.")
        estimate, error, low, high, p = (
            tidy[name].to_numpy() for name in ("estimate", "std_error", "conf_low", "conf_high", "p_value")
        )
        numbers = np.array(
            [estimate, low, high] if intervals else [estimate, error * (estimate if exponentiate else 1)]
        )
        columns.append({name: _cells(row, own, digits) for name, row, own in zip(fit.coef, numbers.T, p, strict=True)})
    estimates = [
        Row(label, [column[name][line] if name in column else Cell() for column in columns])
        for name in dict.fromkeys(name for column in columns for name in column)
        for line, label in enumerate((name, ""))
    ]
    note = _note(labels, kinds, cluster, exponentiate, level if intervals else None)
    return SideBySide(labels, estimates, _statistics(models), note)


def _labelled(given: Sequence[Any]) -> tuple[list[str], list[Tabled]]:
    only = given[0] if len(given) == 1 else None
    fits = list(only.values() if isinstance(only, Mapping) else only if isinstance(only, list | tuple) else given)
    if not fits:
        raise OptionError("table needs at least one fit, as in table(small, large).")
    for place, fit in enumerate(fits, 1):
        if not isinstance(fit, Tabled):
            raise OptionError(
                f"table takes fits with coefficients, or one mapping of them; item {place} is a {type(fit).__name__}."
            )
    return list(map(str, only)) if isinstance(only, Mapping) else [f"({k + 1})" for k in range(len(fits))], fits


def _cells(numbers: Any, p: float, digits: int) -> tuple[Cell, Cell]:
    estimate, *spread = aligned_figures(numbers, digits)
    below = f"({spread[0]})" if len(spread) == 1 else f"[{', '.join(spread)}]"
    return Cell(estimate, stars(p).strip(".")), Cell(below if np.isfinite(numbers[1:]).any() else "")


def _statistics(fits: Sequence[Tabled]) -> list[Row]:
    def decimals(value: float, count: int) -> str:
        return f"{value:,.{count}f}" if np.isfinite(value) else figure(value)

    columns = []
    for fit in fits:
        own, column = fit._statistics(), {"Observations": f"{fit.nobs:,}", "AIC": decimals(fit.aic, 1)}
        if "r_squared" in own:
            column |= {"R²": decimals(own["r_squared"], 3), "Adjusted R²": decimals(own["adj_r_squared"], 3)}
        else:
            column["Deviance"] = decimals(fit.deviance, 1 if fit.deviance >= 10 else 3)
        if len({each._design.response and each._design.response.label for each in fits}) > 1:
            column["Response"] = fit._design.response.label if fit._design.response else ""
        columns.append(column)
    return [
        Row(label, [Cell(column.get(label, "")) for column in columns])
        for label in ("Response", "Observations", "R²", "Adjusted R²", "Deviance", "AIC")
        if any(label in column for column in columns)
    ]


def _note(labels: Sequence[str], kinds: Sequence[Any], cluster: Cluster, ratios: bool, level: float | None) -> str:
    parts = ["Exponentiated estimates."] * ratios
    parts.append(f"{100 * level:g}% confidence intervals in brackets." if level else "Standard errors in parentheses.")
    if cluster is not None:
        names = cluster if isinstance(cluster, list | tuple) and len(cluster) <= 2 else [cluster]
        named = all(isinstance(name, str) for name in names)
        parts.append(f"Errors clustered by {' and '.join(map(str, names))}." if named else "Clustered errors.")
    if len(distinct := {kind or "classical" for kind in kinds}) > 1:
        each = (f"{label} {kind or 'classical'}" for label, kind in zip(labels, kinds, strict=True))
        parts.append(f"Errors: {', '.join(each)}.")
    elif distinct != {"classical"}:
        parts.append(f"Robust errors ({kinds[0]}).")
    return " ".join([*parts, "* p < 0.05, ** p < 0.01, *** p < 0.001."])
