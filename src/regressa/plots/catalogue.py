"""The kinds of plot that each fit has. A model adds its own, or replaces common ones, by an entry in `OWN_KINDS`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from regressa.errors import OptionError
from regressa.inference.remembered import remembering
from regressa.models.bayes_fit import BayesFit
from regressa.models.class_fit import ClassFit
from regressa.models.coefficient_fit import CoefficientFit
from regressa.models.distribution import DistributionFit
from regressa.models.dynamic_fit import DynamicFit
from regressa.models.elastic_net_fit import ElasticNetFit
from regressa.models.fit import Fit
from regressa.models.forest_fit import ForestFit
from regressa.models.glm_core import GlmCore
from regressa.models.gmm_fit import GmmFit
from regressa.models.hmm_fit import HmmFit
from regressa.models.mdn_fit import MdnFit
from regressa.models.mixed_fit import MixedFit
from regressa.models.mixture import MixtureFit
from regressa.models.network import NetworkFit
from regressa.models.piecewise_fit import PiecewiseFit
from regressa.models.quantile_fit import QuantileFit
from regressa.models.svr_fit import SvrFit
from regressa.models.tree import TreeFit
from regressa.plots.accuracy import actual_expected_panel, actual_predicted_panel, calibration_panel, roc_panel
from regressa.plots.breaks import break_kinds
from regressa.plots.canvas import Panel
from regressa.plots.caterpillar import group_kinds
from regressa.plots.clusters import gmm_kinds
from regressa.plots.coefficients import coefficient_panel
from regressa.plots.cost import cost_panel
from regressa.plots.densities import distribution_kinds
from regressa.plots.drifts import drift_kinds
from regressa.plots.effects import effect_panels
from regressa.plots.kinds import Kind, Kinds, Request
from regressa.plots.networks import mdn_kinds, network_kinds
from regressa.plots.outcomes import predicts_chances
from regressa.plots.penalties import penalty_kinds
from regressa.plots.posteriors import bayes_kinds
from regressa.plots.regimes import hmm_kinds, mixture_kinds
from regressa.plots.residuals import residual_panels
from regressa.plots.trees import forest_kinds, tree_kinds
from regressa.plots.tube import tube_kinds

_RESIDUALS = ("residuals", "qq", "scale_location")
_MOST_EFFECTS = 200


def kinds_of(fit: Fit) -> Kinds:
    """Those of the fit's class and of its bases, the nearest having the last word."""
    kinds: Kinds = {}
    for base in reversed(type(fit).__mro__):
        kinds |= OWN_KINDS[base](fit) if base in OWN_KINDS else {}
    return kinds


def _common(fit: Fit) -> Kinds:
    """These need nothing of a model but its predictions."""
    if fit._design.response is None:
        return {}
    chances, binary = predicts_chances(fit), fit._origin.census.binary
    calibration, roc, actual = (
        Kind(partial(_single, each), "Predictions") for each in (calibration_panel, roc_panel, actual_predicted_panel)
    )
    usual = (calibration, roc) if chances else (actual, _residuals(*_RESIDUALS))
    return {
        "diagnostics": Kind(lambda asked: [panel for kind in usual for panel in kind.panels(asked)]),
        **{name: _residuals(name, section="Residuals") for name in _RESIDUALS},
        "actual_predicted": actual._replace(section="") if chances else actual,
        "effect": Kind(_effects, takes_term=True),
        "calibration": calibration,
        "roc": roc if chances else roc._replace(section="") if binary else "It needs a response of classes.",
        "actual_expected": Kind(_actual_expected, "" if chances else "Predictions", takes_term=True),
    }


def _of_classes(_: ClassFit) -> Kinds:
    return dict.fromkeys((*_RESIDUALS, "actual_predicted"), "It needs one prediction for each row.")


def _of_coefficients(fit: CoefficientFit) -> Kinds:
    section = "Coefficients" if fit._design.recipe.regressors else ""
    return {"coefficients": Kind(lambda asked: [coefficient_panel(fit, asked.term, asked.errors)], section, True)}


def _of_quantile(fit: QuantileFit) -> Kinds:
    actual, residuals = Kind(partial(_single, actual_predicted_panel)), _residuals("residuals")
    return {
        "diagnostics": Kind(lambda asked: actual.panels(asked) + residuals.panels(asked)),
        **dict.fromkeys(("qq", "scale_location"), "A quantile fit assumes nothing of the errors' law or spread."),
        **dict.fromkeys(("calibration", "actual_expected"), "It compares means, and this fit predicts a quantile."),
    }


def _of_glm(fit: GlmCore) -> Kinds:
    names, history = (*_RESIDUALS, "leverage"), fit._history
    no_cost = 'Only a gradient solver keeps its cost. Fit with solver="gd" or solver="sgd".'
    return {
        "diagnostics": _residuals(*names, section="Residuals"),
        **{name: _residuals(name) for name in names},
        "cost": Kind(lambda _: [cost_panel(history)], "Solver") if history else no_cost,
    }


OWN_KINDS: dict[type, Callable[[Any], Kinds]] = {
    Fit: _common,
    ClassFit: _of_classes,
    DistributionFit: distribution_kinds,
    GmmFit: gmm_kinds,
    CoefficientFit: _of_coefficients,
    QuantileFit: _of_quantile,
    GlmCore: _of_glm,
    ElasticNetFit: penalty_kinds,
    TreeFit: tree_kinds,
    ForestFit: lambda fit: forest_kinds(fit, _common(fit)),
    MixedFit: group_kinds,
    MixtureFit: mixture_kinds,
    HmmFit: hmm_kinds,
    SvrFit: tube_kinds,
    BayesFit: bayes_kinds,
    PiecewiseFit: break_kinds,
    NetworkFit: network_kinds,
    MdnFit: mdn_kinds,
    DynamicFit: drift_kinds,
}


def _single(panel: Callable[..., Panel], asked: Request) -> list[Panel]:
    return [panel(asked.scoring, asked.scored)]


def _residuals(*names: str, section: str = "") -> Kind:
    return Kind(lambda asked: residual_panels(asked.predicting, asked.tiles, names), section)


def _actual_expected(asked: Request) -> list[Panel]:
    if asked.term is None:
        return _single(actual_expected_panel, asked)
    tiles, others = asked.with_column({"term": asked.term})
    return [actual_expected_panel(remembering(tiles, asked.fit, "_mean"), tiles, others["term"])]


def _effects(asked: Request) -> list[Panel]:
    if not (names := asked.predictors()):
        raise OptionError("The model has no predictors, so there is no effect to plot.")
    if len(names) > _MOST_EFFECTS:
        raise OptionError(
            f"The model has {len(names):,} predictors, and a figure holds {_MOST_EFFECTS}. Name one, as in "
            f"plot('effect', {names[0]!r})."
        )
    return effect_panels(asked.predicting, asked.tiles, names)
