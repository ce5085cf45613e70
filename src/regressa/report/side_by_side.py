"""The table of several fits."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from regressa.data.source import Data
from regressa.display.side_by_side import Cell, Row, SideBySide
from regressa.display.summary import aligned_figures, figure, stars
from regressa.errors import OptionError
from regressa.models import variance_components as components
from regressa.models.bayes_core import BayesCore
from regressa.models.coefficient_fit import Cluster, CoefficientFit, Vcov
from regressa.models.elastic_net_fit import ElasticNetFit
from regressa.models.fit import Fit
from regressa.models.least_squares_fit import LeastSquaresFit
from regressa.models.mixed_core import MixedCore
from regressa.models.own_errors import OwnErrorsFit
from regressa.models.quantile import QuantilesFit
from regressa.models.training import require_count
from regressa.threads import computing

Tabled: TypeAlias = Any  # a fit that has `coef`
_STATISTICS = ("Response", "Observations", "R²", "Adjusted R²", "Deviance", "AIC", "AIC (REML)", "Log evidence")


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
        cluster: A column whose groups have correlated errors; two give two-way clustering. Beside other fits, one
            that has only its model's own errors keeps them, whatever this or a single `vcov` says.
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
    own = [isinstance(fit, MixedCore) or not isinstance(fit, CoefficientFit | LeastSquaresFit) for fit in models]
    own = [False] * len(own) if all(own) else own
    if not isinstance(vcov, list | tuple):
        kinds = [None if keeps else vcov for keeps in own]
    columns = []
    for fit, kind, keeps in zip(models, kinds, own, strict=True):
        tidy = _tidy(fit, level, kind, None if keeps else cluster, exponentiate, data)
        estimate, error, low, high = (
            tidy[name].to_numpy() if name in tidy.columns else np.full(len(tidy), np.nan)
            for name in ("estimate", "std_error", "conf_low", "conf_high")
        )
        p = tidy["p_value"].to_numpy() if "p_value" in tidy.columns else np.ones(len(estimate))
        numbers = np.array(
            [estimate, low, high] if intervals else [estimate, error * (estimate if exponentiate else 1)]
        )
        columns.append(
            {name: _cells(row, each, digits) for name, row, each in zip(fit.coef, numbers.T, p, strict=True)}
        )
    estimates = [
        Row(label, [column[name][line] if name in column else Cell() for column in columns])
        for name in dict.fromkeys(name for column in columns for name in column)
        for line, label in enumerate((name, ""))
    ]
    notes = _notes(labels, kinds, cluster, own, exponentiate, level if intervals else None)
    if bayesian := [label for label, fit in zip(labels, models, strict=True) if isinstance(fit, BayesCore)]:
        spread = "credible intervals" if intervals else "standard deviations"
        notes.append(f"{', '.join(bayesian)}: posterior means and {spread}, without stars.")
    if bare := [label for label, fit in zip(labels, models, strict=True) if not _has_errors(fit)]:
        notes.append(f"{', '.join(bare)}: penalised estimates, which have no errors.")
    note = " ".join([*notes, "* p < 0.05, ** p < 0.01, *** p < 0.001."])
    return SideBySide(labels, estimates, _variation(models, digits) + _statistics(models), note)


def _tidy(fit: Tabled, level: float, kind: Vcov | None, cluster: Cluster, exponentiate: bool, data: Data) -> Any:
    if isinstance(fit, CoefficientFit | LeastSquaresFit):
        return fit.tidy(level=level, vcov=kind, cluster=cluster, exponentiate=exponentiate, data=data)
    if isinstance(fit, OwnErrorsFit):
        ends: dict[str, Any] = {"level": level} if _has_errors(fit) else {}
        return fit.tidy(vcov=kind, cluster=cluster, exponentiate=exponentiate, **ends)
    if cluster is not None or exponentiate or kind not in (None, "classical"):
        raise OptionError("A fit of svr has neither errors nor ratios. Leave out vcov, cluster and exponentiate.")
    return fit.tidy()


def _has_errors(fit: Tabled) -> bool:
    return hasattr(fit, "se") and not isinstance(fit, ElasticNetFit)


def _labelled(given: Sequence[Any]) -> tuple[list[str], list[Tabled]]:
    """A fit of several quantiles has a column for each."""
    only = given[0] if len(given) == 1 else None
    fits = list(only.values() if isinstance(only, Mapping) else only if isinstance(only, list | tuple) else given)
    if not fits:
        raise OptionError("table needs at least one fit, as in table(small, large).")
    labels = list(map(str, only)) if isinstance(only, Mapping) else [f"({k + 1})" for k in range(len(fits))]
    columns: list[tuple[str, Tabled]] = []
    for place, (label, fit) in enumerate(zip(labels, fits, strict=True), 1):
        if isinstance(fit, QuantilesFit):
            columns += [(f"{label} q = {q:g}", each) for q, each in fit.items()]
        elif isinstance(fit, Fit) and hasattr(type(fit), "coef") and hasattr(fit, "tidy"):
            columns.append((label, fit))
        else:
            raise OptionError(
                f"table takes fits with coefficients, or one mapping of them; "
                f"item {place} ({type(fit).__name__}) has none."
            )
    return [label for label, _ in columns], [fit for _, fit in columns]


def _cells(numbers: Any, p: float, digits: int) -> tuple[Cell, Cell]:
    estimate, *spread = aligned_figures(numbers, digits)
    below = f"({spread[0]})" if len(spread) == 1 else f"[{', '.join(spread)}]"
    return Cell(estimate, stars(p).strip(".")), Cell(below if np.isfinite(numbers[1:]).any() else "")


def _rows(columns: Sequence[Mapping[str, str]], labels: Iterable[str]) -> list[Row]:
    return [
        Row(label, [Cell(column.get(label, "")) for column in columns])
        for label in dict.fromkeys(labels)
        if any(label in column for column in columns)
    ]


def _variation(fits: Sequence[Any], digits: int) -> list[Row]:
    """Where some fit has random effects: their spreads and correlations, and every fit's residual spread."""
    if not any(isinstance(fit, MixedCore) for fit in fits):
        return []
    columns = []
    for fit in fits:
        column = {}
        if isinstance(fit, MixedCore):
            spreads, pairs = components.variances(fit._both, None), components.correlations(fit._both)
            for group, term, value in zip(*(spreads[key] for key in ("group", "term", "std_dev")), strict=True):
                column[f"SD {term} | {group}"] = aligned_figures(np.array([value]), digits)[0]
            for group, first, second, *_, value in zip(*pairs.values(), strict=True):
                column[f"Corr. {first}, {second} | {group}"] = f"{value:.2f}" if value == value else "NA"
        if fit._family.name == "gaussian" and hasattr(fit, "sigma"):
            column["SD residual"] = aligned_figures(np.array([fit.sigma]), digits)[0]
        columns.append(column)
    labels = [label for column in columns for label in column]
    return _rows(columns, sorted(labels, key=lambda label: (label == "SD residual", label.startswith("Corr."))))


def _statistics(fits: Sequence[Tabled]) -> list[Row]:
    def decimals(value: float, count: int) -> str:
        return f"{value:,.{count}f}" if np.isfinite(value) else figure(value)

    columns = []
    for fit in fits:
        own, column = fit._statistics(), {"Observations": f"{fit.nobs:,}"}
        if isinstance(fit, BayesCore):
            column["Log evidence"] = decimals(own["log_evidence"], 1)
        elif hasattr(fit, "aic"):  # a restricted likelihood does not compare with a full one
            column["AIC (REML)" if own.get("reml") else "AIC"] = decimals(fit.aic, 1)
        if "r_squared" in own:
            column |= {"R²": decimals(own["r_squared"], 3), "Adjusted R²": decimals(own["adj_r_squared"], 3)}
        elif hasattr(fit, "deviance") and not (own.get("reml") or isinstance(fit, BayesCore)):
            column["Deviance"] = decimals(fit.deviance, 1 if fit.deviance >= 10 else 3)
        if len({each._design.response and each._design.response.label for each in fits}) > 1:
            column["Response"] = fit._design.response.label if fit._design.response else ""
        columns.append(column)
    return _rows(columns, _STATISTICS)


def _notes(
    labels: Sequence[str], kinds: Sequence[Any], cluster: Cluster, own: list[bool], ratios: bool, level: float | None
) -> list[str]:
    parts = ["Exponentiated estimates."] * ratios
    parts.append(f"{100 * level:g}% confidence intervals in brackets." if level else "Standard errors in parentheses.")
    if cluster is not None:
        names = cluster if isinstance(cluster, list | tuple) and len(cluster) <= 2 else [cluster]
        named = all(isinstance(name, str) for name in names)
        text = f"Errors clustered by {' and '.join(map(str, names))}" if named else "Clustered errors"
        which = ", ".join(label for label, keeps in zip(labels, own, strict=True) if not keeps)
        parts.append(f"{text} in {which}." if any(own) else f"{text}.")
    if len(distinct := {kind or "classical" for kind in kinds}) > 1:
        each = (f"{label} {kind or 'classical'}" for label, kind in zip(labels, kinds, strict=True))
        parts.append(f"Errors: {', '.join(each)}.")
    elif distinct != {"classical"}:
        parts.append(f"Robust errors ({kinds[0]}).")
    return parts
