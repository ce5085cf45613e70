"""statsmodels, from arrays and by Newton's method, which beats its IRLS and its quasi-Newton methods."""

import numpy as np
import statsmodels.api as sm

from benchmarks import matrices
from benchmarks.answers import Answer
from benchmarks.works import Work

FRAMES = ("pandas",)
SETTINGS = {
    "logistic": {"tol": 1e-3},
    "gamma": {"tol": 1e-1, "max_start_irls": 0},
    "factors": {"tol": 1e-3},
    "motor": {"tol": 1e-2},
    "ols": {"method": "pinv"},
    "small": {"tol": 1e-2},
    "negbin": {"tol": 1e-3},
    "multinomial": {"tol": 1e-2},
}
DISCRETE = {
    "binomial": sm.Logit,
    "poisson": sm.Poisson,
    "negative_binomial": sm.NegativeBinomial,
    "multinomial": sm.MNLogit,
}


def fit(work: Work, frame, **options) -> Answer:
    x, y = matrices.Design(work, frame).dense(), matrices.response(work, frame)
    if work.family == "gaussian":
        result = sm.OLS(y, x, hasconst=True).fit(**options)
    else:
        if work.family == "gamma":
            model = sm.GLM(y, x, sm.families.Gamma(sm.families.links.Log()), hasconst=True)
        else:
            offset = {"offset": matrices.offset(work, frame)} if work.exposure else {}
            model = DISCRETE[work.family](y, x, hasconst=True, check_rank=False, **offset)
        result = model.fit(method="newton", disp=False, **options)
    kept = slice(-1 if work.family == "negative_binomial" else None)  # its shape comes last
    return Answer(np.ravel(result.params, order="F")[kept], np.ravel(result.bse, order="F")[kept])
