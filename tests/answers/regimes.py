"""Writes regimes.json: rows, and what hmmlearn, statsmodels and R's flexmix make of them. Run it in this folder."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from hmmlearn.hmm import GaussianHMM, PoissonHMM
from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

FLEXMIX = """
suppressMessages(library(flexmix)); d <- read.csv("rows.csv"); set.seed(1)
exact <- list(tolerance = 1e-14, iter.max = 5000)
for (model in list(list(count ~ x, "poisson"), list(cbind(won, 12 - won) ~ x, "binomial"))) {
  fit <- flexmix(model[[1]], d, cluster = d$state + 1, model = FLXMRglm(family = model[[2]]), control = exact)
  errors <- sapply(refit(fit)@components[[1]], function(each) each[, 2])
  cat(format(c(fit@logLik, parameters(fit), errors), digits = 15), "\\n")
}
"""

random = np.random.default_rng(3)
state, x = np.cumsum(random.random(240) < 0.12) % 2, random.normal(size=240).round(2)
rows = {
    "state": state,
    "x": x,
    "level": (2.5 * state + random.normal(size=240) * (1 + state / 2)).round(3),
    "y": (np.where(state, 2 - x, x) + random.normal(size=240) * (0.6 + state / 2)).round(3),
    "count": random.poisson(np.exp(np.where(state, 2 - 0.3 * x, 0.7 + 0.4 * x))),
    "won": random.binomial(12, 1 / (1 + np.exp(np.where(state, x - 1, 1 - x / 2)))),
}
answers = {"rows": {name: values.tolist() for name, values in rows.items()}}

exact = {"n_components": 2, "n_iter": 5000, "tol": 1e-12, "init_params": "st", "random_state": 0}
normal, poisson = GaussianHMM(covars_prior=0, **exact), PoissonHMM(**exact)
normal.means_, normal.covars_, poisson.lambdas_ = [[0.0], [2.0]], [[1.0], [1.0]], [[2.0], [7.0]]
for name, model in (("level", normal), ("count", poisson)):
    y, lengths = rows[name][:, None], [40] * 6
    model.fit(y, lengths)
    answers[f"hmmlearn {name}"] = {
        "loglik": model.score(y, lengths),
        "means": (model.means_ if name == "level" else model.lambdas_).ravel().tolist(),
        "transition": model.transmat_.tolist(),
        "smoothed": model.predict_proba(y, lengths)[:, 1].round(7).tolist(),
        "path": model.predict(y, lengths).tolist(),
    }

switching = MarkovRegression(rows["y"], 2, exog=x, switching_variance=True)
fit = switching.fit([0.9, 0.1, 0, 2, 1, -1, 0.4, 1.2], gtol=1e-9, disp=False)
answers["statsmodels"] = {"loglik": fit.llf, "params": fit.params.tolist(), "errors": fit.bse.tolist()}

with tempfile.TemporaryDirectory() as folder:
    pd.DataFrame(rows).to_csv(Path(folder, "rows.csv"))
    Path(folder, "job.R").write_text(FLEXMIX)
    printed = subprocess.run(["Rscript", "job.R"], cwd=folder, capture_output=True, text=True, check=True).stdout
for family, line in zip(("poisson", "binomial"), printed.splitlines(), strict=True):
    loglik, *numbers = map(float, line.split())
    answers[f"flexmix {family}"] = {"loglik": loglik, "coef": numbers[:4], "errors": numbers[4:]}

Path("regimes.json").write_text(json.dumps(answers) + "\n")
