"""glum, by its default IRLS, which beats its L-BFGS.

It has no multinomial model, and its negative binomial takes theta as given.
"""

import numpy as np
import tabmat
from glum import GeneralizedLinearRegressor

from benchmarks import matrices
from benchmarks.answers import Answer
from benchmarks.works import Work

FRAMES = ("pandas",)
SETTINGS = {
    "logistic": {"gradient_tol": 1e-5},
    "gamma": {"gradient_tol": 1e-5},
    "factors": {"gradient_tol": 1e-3},
    "motor": {"gradient_tol": 1e-6},
    "levels": {"gradient_tol": 1e-3},
    "ols": {"gradient_tol": 1e-1},
    "small": {"gradient_tol": 1e-3},
}


def fit(work: Work, frame, **options) -> Answer:
    # The matrix is built once here, where a frame would be converted again for the errors.
    if work.large:  # even two levels are quicker as codes than as dummies
        x = tabmat.from_df(matrices.predictors(work, frame), drop_first=True, cat_threshold=1)
    else:
        x = matrices.Design(work, frame).dense()[:, 1:]
    y, offset = matrices.response(work, frame), matrices.offset(work, frame)
    model = GeneralizedLinearRegressor(family=work.family, alpha=0, drop_first=True, **options)
    model.fit(x, y, offset=offset)
    dispersion = 1 if work.family in ("binomial", "poisson") else None
    se = model.std_errors(x, y, offset=offset, dispersion=dispersion, robust=False, expected_information=True)
    correction = np.sqrt(len(y) / (len(y) - len(se)))  # glum's small-sample factor, which R does not apply
    return Answer(np.r_[model.intercept_, model.coef_], se / correction)
