"""pyfixest. It absorbs the factors, so it reports, and is checked on, only the numeric columns' coefficients."""

import pyfixest as pf

from benchmarks import matrices
from benchmarks.answers import Answer
from benchmarks.works import Work

FRAMES = ("pandas",)
SETTINGS = {
    "logistic": {"iwls_tol": 1e-5},
    "factors": {"iwls_tol": 1e-4, "demeaner": pf.MapDemeaner(fixef_tol=1e-1)},
    "motor": {"iwls_tol": 1e-6, "demeaner": pf.MapDemeaner(fixef_tol=1e-2)},
    "ols": {},
    "absorbed-linear": {"demeaner": pf.MapDemeaner(fixef_tol=1e-1)},
    "absorbed-poisson": {"iwls_tol": 1e-4, "demeaner": pf.MapDemeaner(fixef_tol=1e-1)},
    "levels": {"iwls_tol": 1e-4, "demeaner": pf.MapDemeaner(fixef_tol=1e-1)},
    "small": {"iwls_tol": 1e-5},
}
LEAN = {"vcov": "iid", "copy_data": False, "store_data": False, "lean": True, "fixef_rm": "none"}


def fit(work: Work, frame, **options) -> Answer:
    formula = f"{work.response} ~ {' + '.join(work.numeric)}"
    data = frame if work.absorbed else matrices.predictors(work, frame).assign(**{work.response: frame[work.response]})
    if work.factors:
        formula += f" | {' + '.join(work.factors)}"
    if work.exposure:
        data["offset"], options["offset"] = matrices.offset(work, frame), "offset"
    if work.family == "gaussian":
        result = pf.feols(formula, data, **LEAN, **options)
    else:
        options["ssc"] = pf.ssc(k_adj=False)  # R makes no small-sample correction where the dispersion is known
        if work.family == "poisson":
            result = pf.fepois(formula, data, separation_check=[], **LEAN, **options)
        else:
            result = pf.feglm(formula, data, family="logit", separation_check=[], **LEAN, **options)
    return Answer(result.coef().to_numpy(), result.se().to_numpy(), work.numeric if work.factors else None)
