"""Results as they are printed: text, or JSON."""

import json
import math
from argparse import Namespace
from dataclasses import replace
from functools import partial
from typing import Any

import regressa
from regressa.cli.flags import given, in_flags
from regressa.data.output import Frame
from regressa.display.summary import Summary, grid_of
from regressa.errors import OptionError
from regressa.models.catalogue import MODELS
from regressa.models.coefficient_fit import CoefficientFit
from regressa.models.fit import Fit

TABLES = ("anova", "drop1", "vif", "marginal_effects", "relativities")


def printed(summary: Summary) -> str:
    """With the remedies in its notes as flags."""
    spelt = partial(in_flags, functions=[*MODELS.values(), CoefficientFit.tidy])
    checks = [(verdict, name, spelt(meaning)) for verdict, name, meaning in summary.checks]
    return repr(replace(summary, notes=list(map(spelt, summary.notes)), checks=checks))


def text(fitted: Any, arguments: Namespace) -> str:
    """The summary; then the coefficients again, if it cannot show them as they were asked for; then other tables."""
    taken, asked = given(arguments, fitted.summary), given(arguments, CoefficientFit.tidy)
    parts = [printed(fitted.summary(**taken))]
    if asked.keys() - taken.keys():
        title = "Exponentiated coefficients" if asked.get("exponentiate") else "Coefficients"
        table = _coefficients(fitted, arguments)
        if "conf_low" in table.columns:
            title += f", with {100 * asked.get('level', 0.95):g}% intervals"
            table = table.drop("statistic", *["std_error"] * asked.get("exponentiate", False), strict=False)
        if "cluster" in asked or asked.get("vcov", "classical") != "classical":
            title += f" from {'clustered' if 'cluster' in asked else asked['vcov']} errors"
        if "error" in table.columns and table["error"].is_null().all():  # no group failed
            table = table.drop("error")
        parts.append(_titled(title, table))
    for name, found in _tables(fitted, arguments).items():
        parts.append(repr(found) if name == "relativities" else _titled(name, found))
    return "\n\n".join(parts)


def description(fitted: Any, arguments: Namespace) -> dict[str, Any]:
    statistics = fitted.glance().to_dicts()
    found: dict[str, Any] = {
        "coefficients": _coefficients(fitted, arguments).to_dicts() if hasattr(fitted, "tidy") else [],
        "statistics": statistics[0] if isinstance(fitted, Fit) else statistics,
    }
    if getattr(arguments, "checks", False):
        found["checks"] = fitted.check().to_dicts()
    for name, each in _tables(fitted, arguments).items():
        found[name] = {"base": each.base, "table": each.table.to_dicts()} if name == "relativities" else each.to_dicts()
    return found


def as_json(value: Any) -> str:
    def plain(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: plain(each) for key, each in item.items()}
        if isinstance(item, list):
            return [plain(each) for each in item]
        if isinstance(item, float) and not math.isfinite(item):
            return None if item != item else "Infinity" if item > 0 else "-Infinity"
        return item

    return json.dumps(plain(value), indent=2, allow_nan=False, default=str)


def _coefficients(fitted: Any, arguments: Namespace) -> Frame:
    return fitted.tidy(**given(arguments, fitted.tidy))


def _tables(fitted: Any, arguments: Namespace) -> dict[str, Any]:
    found = {}
    for name in arguments.table:
        if name == "relativities":
            found[name] = regressa.relativities(fitted, **given(arguments, regressa.relativities))
        elif (member := getattr(type(fitted), name, None)) is None:
            raise OptionError(f"This kind of model has no --table {name}. Fits of lm and glm have.")
        elif name in ("anova", "drop1") and given(arguments, CoefficientFit.summary).keys() & {"vcov", "cluster"}:
            raise OptionError(f"--table {name} has only the classical tests. Leave out --vcov and --cluster.")
        else:
            found[name] = member(fitted, **given(arguments, member))
    return found


def _titled(title: str, table: Frame) -> str:
    return f"{title}\n\n{grid_of(table.to_dict(as_series=False)).text()}"
