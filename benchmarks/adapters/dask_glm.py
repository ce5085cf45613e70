"""dask-glm, by Newton's method: its L-BFGS, ADMM and gradient methods are slower. It gives no standard errors."""

import numpy as np
from dask_glm.algorithms import newton

from benchmarks.answers import Answer
from benchmarks.works import Work

FRAMES = ("dask",)
SETTINGS = {"cluster": {"tol": 1e-2}}


def fit(work: Work, arrays, **options) -> Answer:
    """From Dask arrays whose last column is the intercept's."""
    return Answer(np.roll(newton(*arrays, **options), 1))
