"""Pictures of fits. A kind of plot gathers bounded summaries from the rows as panels, which are then drawn."""

from typing import Any

from matplotlib.figure import Figure

from regressa.data.source import Data
from regressa.design.tiles import Tiles
from regressa.errors import OptionError, listing
from regressa.inference.changes import predictors, require_predictor
from regressa.models.coefficient_fit import CoefficientFit
from regressa.models.elastic_net_fit import ElasticNetFit
from regressa.models.fit import Fit
from regressa.models.glm_core import GlmCore
from regressa.models.training import for_inference
from regressa.plots.accuracy import actual_expected_panel, calibration_panel, roc_panel
from regressa.plots.canvas import Panel, arrange
from regressa.plots.coefficients import coefficient_panel
from regressa.plots.effects import effect_panels
from regressa.plots.outcomes import predicts_chances
from regressa.plots.penalties import penalty_kinds, penalty_panels
from regressa.plots.residuals import PANELS, residual_panels

_WITH_TERM = ("coefficients", "effect", "actual_expected")


def plot(fit: Fit, kind: str | None, term: str | None, ax: Any, data: Data) -> Figure:
    kind = "diagnostics" if kind is None else kind
    if isinstance(fit, ElasticNetFit):
        return arrange(penalty_panels(fit, kind, term), ax)
    if not isinstance(kind, str) or kind not in kinds_of(fit):
        hint = f" For a predictor, use plot('effect', {kind!r})." if kind in list(fit._design.kinds) else ""
        raise OptionError(f"This fit has no plot {kind!r}. Its kinds are: {listing(kinds_of(fit), 20)}.{hint}")
    if term is not None and kind not in _WITH_TERM:
        raise OptionError(f"The {kind} plot takes no term. Those that do are: {listing(_WITH_TERM)}.")
    if not isinstance(term, str | None):
        raise OptionError(f"term must be one name, not {term!r}.")
    if kind == "coefficients" and isinstance(fit, CoefficientFit):
        return arrange([coefficient_panel(fit, term)], ax)
    if kind == "actual_expected" and term is not None:
        tiles, _, others = fit._training(data, "counted", {"term": term})
        return arrange([actual_expected_panel(fit, tiles, others["term"])], ax)
    return arrange(panels_of(fit, for_inference(fit._training(data).tiles), kind, term), ax)


def kinds_of(fit: Fit) -> list[str]:
    if isinstance(fit, ElasticNetFit):
        return penalty_kinds(fit)
    return [
        "diagnostics",
        *PANELS * isinstance(fit, GlmCore),
        *["coefficients"] * isinstance(fit, CoefficientFit),
        "effect",
        "calibration",
        *["roc"] * predicts_chances(fit),
        "actual_expected",
    ]


def panels_of(fit: Fit, tiles: Tiles, kind: str, term: str | None = None) -> list[Panel]:
    """The panels of a kind that is drawn from the training rows."""
    if kind == "effect":
        if term is not None:
            require_predictor(tiles, term)
        elif not predictors(tiles):
            raise OptionError("The model has no predictors, so there is no effect to plot.")
        return effect_panels(fit, tiles, predictors(tiles) if term is None else [term])
    single = {"calibration": calibration_panel, "roc": roc_panel, "actual_expected": actual_expected_panel}
    if kind in single:
        return [single[kind](fit, tiles)]
    if isinstance(fit, GlmCore):
        return residual_panels(fit, tiles, PANELS if kind == "diagnostics" else [kind])
    return [calibration_panel(fit, tiles), *([roc_panel(fit, tiles)] if predicts_chances(fit) else [])]
