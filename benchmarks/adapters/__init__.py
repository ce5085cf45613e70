"""One module per tool, each with the same three names.

`FRAMES` lists the frame libraries that the tool is timed from. `SETTINGS` maps each work that it can fit to the fastest
options found that give an equal answer. `fit(work, frame, **settings)` is what is timed, and returns an `Answer`.

A tolerance is the loosest power of ten, up to 0.1, that passes the check, so a change to a work calls for a new search.
"""

from importlib import import_module
from types import ModuleType

OURS = "regressa"
MODULES = {
    OURS: "regressa",
    "glum": "glum",
    "rustystats": "rustystats",
    "scikit-learn": "sklearn",
    "pyfixest": "pyfixest",
    "statsmodels": "statsmodels",
    "polars-ols": "polars_ols",
    "dask-glm": "dask_glm",
}


def load(tool: str) -> ModuleType:
    """Import an adapter only when it is wanted, so that a tool that is left out need not be installed."""
    return import_module(f"{__name__}.{MODULES[tool]}")
