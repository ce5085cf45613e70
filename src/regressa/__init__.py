"""Regression from R-style formulas, with R's answers, fast."""

from regressa import examples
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
from regressa.models.fit import Fit, load
from regressa.models.glm import glm
from regressa.models.glm_fit import GlmFit
from regressa.models.grouped_fits import GroupedFits
from regressa.models.lm import LmFit, lm
from regressa.models.multinomial import MultinomialFit, multinomial
from regressa.models.nested import anova
from regressa.report.side_by_side import table
from regressa.resources import options

__version__ = "0.1.0"

__all__ = [
    "ConvergenceError",
    "DataError",
    "Family",
    "File",
    "Fit",
    "FormulaError",
    "GlmFit",
    "GroupedFits",
    "Link",
    "LmFit",
    "ModelFileError",
    "MultinomialFit",
    "NegativeBinomial",
    "OptionError",
    "OutputError",
    "RegressaError",
    "Tweedie",
    "anova",
    "examples",
    "glm",
    "lm",
    "load",
    "multinomial",
    "options",
    "table",
]
