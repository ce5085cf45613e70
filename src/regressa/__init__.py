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
from regressa.models.fit import Fit, load
from regressa.models.glm import glm
from regressa.models.glm_fit import GlmFit
from regressa.models.lm import LmFit, lm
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
    "Link",
    "LmFit",
    "ModelFileError",
    "OptionError",
    "OutputError",
    "RegressaError",
    "examples",
    "glm",
    "lm",
    "load",
    "options",
]
