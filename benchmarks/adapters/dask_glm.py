"""dask-glm, by Newton's method: its L-BFGS, ADMM and gradient methods are slower. It gives no standard errors."""

import numpy as np
from dask_glm.algorithms import newton

from benchmarks.answers import Answer
from benchmarks.works import Work

FRAMES = ("dask",)
SETTINGS = {"cluster": {"tol": 3e-3}}


def fit(work: Work, frame, **options) -> Answer:
    # Its arrays are held on the workers, or each iteration would convert the frame again.
    lengths = list(frame.map_partitions(len).compute())
    x = frame[work.numeric].assign(one=1.0).to_dask_array(lengths=lengths).persist()
    y = frame[work.response].to_dask_array(lengths=lengths).persist()
    return Answer(np.roll(newton(x, y, **options), 1))
