"""Writes dynamic.json: a series, and statsmodels' exact diffuse filter, smoother and estimates for it."""

import json
from pathlib import Path

import numpy as np
from statsmodels.tsa.statespace.mlemodel import MLEModel

random = np.random.default_rng(1)
x = random.normal(size=80).round(2)
walks = np.cumsum(random.normal(size=(2, 80)) * [[0.3], [0.2]], axis=1)
y = (walks[0] + walks[1] * x + 0.5 * random.normal(size=80)).round(2)
y[[10, 11, 40]] = np.nan
design = np.array([np.ones(80), x - x[~np.isnan(y)].mean()])


class Drifting(MLEModel):
    """The parameters are the standard deviations of the two walks' steps and of the noise."""

    def update(self, params, **options):
        params = super().update(params, **options)
        self["state_cov"], self["obs_cov"] = np.diag(params[:2] ** 2), params[2:, None] ** 2


model = Drifting(y, k_states=2, initialization="diffuse")
model["design"], model["transition"], model["selection"] = design[None], np.eye(2), np.eye(2)
given = model.smooth(np.array([0.3, 0.2, 0.5]))
best = model.fit([0.3, 0.2, 0.5], method="nm", xtol=1e-9, ftol=1e-14, maxiter=5000, disp=False, return_params=True)
answers = {"x": design[1], "y": y, "estimates": abs(best)}
for kind in ("filtered", "smoothed"):
    answers[kind] = getattr(given, f"{kind}_state")
    answers[f"{kind}_error"] = np.sqrt(getattr(given, f"{kind}_state_cov").diagonal().T)
plain = {name: np.where(np.isnan(values), None, values).tolist() for name, values in answers.items()}
Path(__file__).with_suffix(".json").write_text(json.dumps(plain) + "\n")
