"""Regression from R-style formulas, with R's answers, fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from regressa import examples, metrics
from regressa.data.files import File
from regressa.errors import (
    ConvergenceError,
    DataError,
    FormulaError,
    ModelFileError,
    OptionError,
    OutputError,
    RegressaError,
)
from regressa.families.base import Family
from regressa.families.links import Link
from regressa.families.overdispersed import NegativeBinomial, Tweedie
from regressa.models.elastic_net import elastic_net
from regressa.models.elastic_net_fit import ElasticNetFit
from regressa.models.fit import Fit, load
from regressa.models.glm import glm
from regressa.models.glm_fit import GlmFit
from regressa.models.grouped_fits import GroupedFits
from regressa.models.lm import LmFit, lm
from regressa.models.multinomial import MultinomialFit, multinomial
from regressa.models.nested import anova
from regressa.resources import options

if TYPE_CHECKING:
    from regressa.bayesian.laws import Exponential, InverseGamma, Normal, StudentT
    from regressa.models.bayes import bayes
    from regressa.models.bayes_comparison import compare_bayes
    from regressa.models.bayes_fit import BayesFit
    from regressa.models.density import HistogramFit, ParzenFit, density
    from regressa.models.distribution import DistributionFit
    from regressa.models.dynamic import dynamic
    from regressa.models.dynamic_fit import DynamicFit
    from regressa.models.forest import forest
    from regressa.models.forest_fit import ForestFit
    from regressa.models.gmm import gmm
    from regressa.models.gmm_fit import GmmFit
    from regressa.models.gp import gp
    from regressa.models.gp_fit import GpFit
    from regressa.models.hmm import hmm
    from regressa.models.hmm_fit import HmmFit
    from regressa.models.kernel import KernelFit, kernel
    from regressa.models.loess import LoessFit, loess
    from regressa.models.mdn import mdn
    from regressa.models.mdn_fit import MdnFit
    from regressa.models.mixed import mixed
    from regressa.models.mixed_fit import MixedFit
    from regressa.models.mixture import MixtureFit, mixture
    from regressa.models.mlp import mlp
    from regressa.models.mlp_fit import MlpClassFit, MlpFit
    from regressa.models.nls import nls
    from regressa.models.nls_fit import NlsFit
    from regressa.models.piecewise import piecewise
    from regressa.models.piecewise_fit import PiecewiseFit
    from regressa.models.quantile import QuantilesFit, quantile
    from regressa.models.quantile_fit import QuantileFit
    from regressa.models.rbf import RbfFit, rbf
    from regressa.models.student import StudentFit, student
    from regressa.models.svr import svr
    from regressa.models.svr_fit import SvrFit
    from regressa.models.tree import TreeFit, tree
    from regressa.report.side_by_side import table
    from regressa.selection.comparison import compare
    from regressa.selection.curves import learning_curve
    from regressa.selection.dependence import partial_dependence
    from regressa.selection.importance import permutation_importance
    from regressa.selection.relativities import relativities
    from regressa.selection.search import grid_search
    from regressa.selection.stepwise import stepwise
    from regressa.selection.validation import cross_validate, holdout

__version__ = "0.1.0"

__all__ = [
    "BayesFit",
    "ConvergenceError",
    "DataError",
    "DistributionFit",
    "DynamicFit",
    "ElasticNetFit",
    "Exponential",
    "Family",
    "File",
    "Fit",
    "ForestFit",
    "FormulaError",
    "GlmFit",
    "GmmFit",
    "GpFit",
    "GroupedFits",
    "HistogramFit",
    "HmmFit",
    "InverseGamma",
    "KernelFit",
    "Link",
    "LmFit",
    "LoessFit",
    "MdnFit",
    "MixedFit",
    "MixtureFit",
    "MlpClassFit",
    "MlpFit",
    "ModelFileError",
    "MultinomialFit",
    "NegativeBinomial",
    "NlsFit",
    "Normal",
    "OptionError",
    "OutputError",
    "ParzenFit",
    "PiecewiseFit",
    "QuantileFit",
    "QuantilesFit",
    "RbfFit",
    "RegressaError",
    "StudentFit",
    "StudentT",
    "SvrFit",
    "TreeFit",
    "Tweedie",
    "anova",
    "bayes",
    "compare",
    "compare_bayes",
    "cross_validate",
    "density",
    "dynamic",
    "elastic_net",
    "examples",
    "forest",
    "glm",
    "gmm",
    "gp",
    "grid_search",
    "hmm",
    "holdout",
    "kernel",
    "learning_curve",
    "lm",
    "load",
    "loess",
    "mdn",
    "metrics",
    "mixed",
    "mixture",
    "mlp",
    "multinomial",
    "nls",
    "options",
    "partial_dependence",
    "permutation_importance",
    "piecewise",
    "quantile",
    "rbf",
    "relativities",
    "stepwise",
    "student",
    "svr",
    "table",
    "tree",
]

# Imported on first use, so that a single fit starts quickly.
_LATER = {
    "BayesFit": "models.bayes_fit",
    "bayes": "models.bayes",
    "compare_bayes": "models.bayes_comparison",
    "Exponential": "bayesian.laws",
    "InverseGamma": "bayesian.laws",
    "Normal": "bayesian.laws",
    "StudentT": "bayesian.laws",
    "ForestFit": "models.forest_fit",
    "TreeFit": "models.tree",
    "forest": "models.forest",
    "GpFit": "models.gp_fit",
    "gp": "models.gp",
    "HmmFit": "models.hmm_fit",
    "hmm": "models.hmm",
    "MixtureFit": "models.mixture",
    "mixture": "models.mixture",
    "tree": "models.tree",
    "RbfFit": "models.rbf",
    "SvrFit": "models.svr_fit",
    "rbf": "models.rbf",
    "svr": "models.svr",
    "DistributionFit": "models.distribution",
    "HistogramFit": "models.density",
    "ParzenFit": "models.density",
    "KernelFit": "models.kernel",
    "LoessFit": "models.loess",
    "density": "models.density",
    "GmmFit": "models.gmm_fit",
    "gmm": "models.gmm",
    "kernel": "models.kernel",
    "loess": "models.loess",
    "DynamicFit": "models.dynamic_fit",
    "dynamic": "models.dynamic",
    "MixedFit": "models.mixed_fit",
    "mixed": "models.mixed",
    "NlsFit": "models.nls_fit",
    "nls": "models.nls",
    "PiecewiseFit": "models.piecewise_fit",
    "piecewise": "models.piecewise",
    "QuantileFit": "models.quantile_fit",
    "QuantilesFit": "models.quantile",
    "StudentFit": "models.student",
    "quantile": "models.quantile",
    "student": "models.student",
    "MdnFit": "models.mdn_fit",
    "MlpClassFit": "models.mlp_fit",
    "MlpFit": "models.mlp_fit",
    "mdn": "models.mdn",
    "mlp": "models.mlp",
    "table": "report.side_by_side",
    "compare": "selection.comparison",
    "cross_validate": "selection.validation",
    "grid_search": "selection.search",
    "holdout": "selection.validation",
    "learning_curve": "selection.curves",
    "partial_dependence": "selection.dependence",
    "relativities": "selection.relativities",
    "permutation_importance": "selection.importance",
    "stepwise": "selection.stepwise",
}


def __getattr__(name: str) -> Any:
    if name not in _LATER:
        raise AttributeError(f"module 'regressa' has no attribute '{name}'")
    return getattr(import_module(f"regressa.{_LATER[name]}"), name)


def __dir__() -> list[str]:
    return __all__
