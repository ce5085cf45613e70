"""scikit-learn, unpenalised. It gives no standard errors and has no negative binomial model."""

import numpy as np
from sklearn import config_context
from sklearn.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor, Ridge

from benchmarks import matrices
from benchmarks.answers import Answer
from benchmarks.works import Work

FRAMES = ("pandas",)
SOLVER = "newton-cholesky"  # at this accuracy L-BFGS is slower on every work, even on standardised columns
SETTINGS = {
    "logistic": {"tol": 1e-3},
    "gamma": {"tol": 1e-4},
    "factors": {"tol": 1e-2, "sparse": True},
    "motor": {"tol": 1e-5, "sparse": True},
    "levels": {"tol": 1e-3, "sparse": True},
    "ols": {},
    "small": {"tol": 1e-4},
    "multinomial": {"tol": 1e-4},
}


def fit(work: Work, frame, *, sparse: bool = False, **options) -> Answer:
    if work.large and not work.factors:  # no copy, where pandas holds the columns in one block
        x = frame[work.numeric].to_numpy()
    else:
        design = matrices.Design(work, frame)
        x = design.sparse() if sparse else design.dense()[:, 1:]
    y, weights = matrices.response(work, frame), None
    if work.exposure:  # there is no offset, but a weighted rate has the same likelihood
        weights = frame[work.exposure].to_numpy()
        y = y / weights
    if work.family == "gaussian":  # LinearRegression has no Cholesky solver
        model = Ridge(alpha=0, solver="cholesky")
    elif work.family in ("binomial", "multinomial"):
        model = LogisticRegression(C=np.inf, solver=SOLVER, **options)
    else:
        model = (GammaRegressor if work.family == "gamma" else PoissonRegressor)(alpha=0, solver=SOLVER, **options)
    with config_context(assume_finite=True, skip_parameter_validation=True):
        model.fit(x, y, sample_weight=weights)
    coef = np.column_stack([np.atleast_1d(model.intercept_), np.atleast_2d(model.coef_)])
    return Answer((coef[1:] - coef[0] if work.family == "multinomial" else coef).ravel())
