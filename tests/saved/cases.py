"""The conformance cases. Run this file to write the saved models and predictions that are missing.

A file that a release has shipped is never written again: it stands for the models that users have saved.
"""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from regressa.models.catalogue import MODELS

FOLDER = Path(__file__).parent


class Case(NamedTuple):
    model: str
    formula: str
    options: dict[str, object] | None = None

    def fit(self, data):
        return MODELS[self.model](self.formula, data, **(self.options or {}))


CASES = {
    "lm": Case("lm", "y ~ x * g + flag + day", {"weights": "w"}),
    "lm-aliased": Case("lm", "log(positive) ~ 0 + g + x + I(2 * x)"),
    "lm-bases": Case("lm", "y ~ poly(x, 3) + bs(z, df = 5) + ns(scale(u), df = 3)"),
    "lm-statistics": Case(
        "lm",
        "y ~ normalize(x) + I((z - mean(z)) / sd(z)) + I(u > median(u)) + I(u > quantile(u, 0.2))"
        " + I((x - min(x))^2 / max(x)) + I(z^2 / var(z) / sum(w)) + cut(z, 3)",
    ),
    "lm-factors": Case(
        "lm",
        'y ~ C(factor(w), "sum") + relevel(as.factor(g), "b") + cut(u, c(0, 0.4, 1))'
        ' + interaction(flag, z > 0.5) + as.character(x > 0.5) + C(ordered(round(2 * u)), "poly")',
    ),
    "glm-poisson": Case("glm", "count ~ x + g + offset(log(w))", {"family": "poisson", "freq_weights": "w"}),
    "mixture": Case("mixture", "I(y + 3 * flag * (1 + x)) ~ x + z + g", {"components": 2, "freq_weights": "w"}),
    "mixture-poisson": Case("mixture", "I(count + 9 * flag) ~ x + offset(z)", {"components": 2, "family": "poisson"}),
    "hmm": Case("hmm", "I(y + 3 * flag) ~ x + z + g", {"states": 2, "time": "day", "weights": "w"}),
    "glm-binomial": Case("glm", "cbind(count, w) ~ x + g", {"family": "binomial", "link": "probit"}),
    "glm-gamma": Case("glm", "positive ~ x + flag", {"family": "gamma", "link": "log", "offset": "z / 2"}),
    "glm-negative-binomial": Case("glm", "I(count^2) ~ x + g", {"family": "negative_binomial"}),
    "glm-tweedie": Case("glm", "count ~ x + g", {"family": "tweedie(1.5)"}),
    "glm-firth": Case("glm", "I(x > 0.5) ~ x + g", {"family": "binomial", "firth": True}),
    "glm-separated": Case("glm", 'I(count * (g != "b")) ~ x + g', {"family": "poisson"}),
    "glm-boundary": Case("glm", 'I(count * (g != "b")) ~ g + flag', {"family": "poisson", "link": "identity"}),
    "lm-absorbed": Case("lm", "y ~ x + z | g + w:flag"),
    "glm-absorbed": Case("glm", 'I(count * (g != "b")) ~ x | g + w', {"family": "poisson"}),
    "multinomial": Case("multinomial", "cut(y, 3) ~ u + g", {"weights": "w"}),
    "elastic-net": Case("elastic_net", "y ~ ns(x, df = 3) + z + g", {"weights": "w", "folds": 3, "n_penalties": 12}),
    "elastic-net-poisson": Case(
        "elastic_net",
        "count ~ x + u + g + offset(log(w))",
        {"family": "poisson", "penalty": 0.05, "l1_ratio": 0.5, "n_penalties": 5},
    ),
    "quantile": Case("quantile", "y ~ x + g + I(2 * x)", {"q": 0.8, "weights": "w", "offset": "z"}),
    "student": Case("student", "I(y^3) ~ x + g + z", {"freq_weights": "w"}),
    "mixed": Case("mixed", "I(y + w * x + count) ~ x + g + (x | w) + (1 | count)", {"weights": "positive"}),
    "mixed-poisson": Case("mixed", "I(count * w) ~ x + g + offset(z) + (1 | w/flag)", {"family": "poisson"}),
    "bayes": Case("bayes", "y ~ x + z + g + day", {"weights": "w", "prior": "x = normal(1, 0.5)"}),
    "bayes-variational": Case(
        "bayes", "I(count^2) ~ x + g", {"family": "negative_binomial", "method": "variational", "freq_weights": "w"}
    ),
    "loess": Case("loess", "y ~ x", {"span": "cv", "weights": "w"}),
    "loess-robust": Case("loess", "y ~ x + z + g", {"degree": 1, "family": "symmetric"}),
    "kernel": Case("kernel", "y ~ x + z + g", {"weights": "w"}),
    "density": Case("density", "~ x + log(positive)", {"freq_weights": "w"}),
    "density-histogram": Case("density", "~ y + count", {"method": "histogram", "weights": "w"}),
    "gmm": Case("gmm", "~ x + I(y + 4 * flag)", {"freq_weights": "w", "components": 2}),
    "gmm-variational": Case(
        "gmm", "~ I(y + 4 * flag) + count", {"method": "variational", "covariance": "diagonal", "starts": 2}
    ),
    "tree": Case("tree", "y ~ x + z + g + flag + day", {"weights": "w", "folds": 3}),
    "forest": Case("forest", "y ~ x + pca(z, u, k = 2) + g + factor(round(15 * x))", {"trees": 6, "freq_weights": "w"}),
    "svr": Case("svr", "y ~ x + z + g + flag", {"weights": "w", "epsilon": 0.4}),
    "svr-polynomial": Case("svr", "y ~ x + z + day", {"kernel": "polynomial", "degree": 2, "coef0": 1.0}),
    "svr-linear": Case("svr", "y ~ x * g + z", {"kernel": "linear", "freq_weights": "w"}),
    "rbf": Case("rbf", "y ~ x + z + g", {"centres": 12, "weights": "w"}),
    "gp": Case(
        "gp", "y ~ x + z + g + day", {"kernel": "matern52 + periodic(day, period = 7) * rbf(x)", "weights": "w"}
    ),
    "nls": Case(
        "nls",
        'y ~ a * exp(b * (x - mean(x))) + k * z + d * (g == "b") * flag',
        {"start": {"a": 1, "b": 1, "k": 0, "d": 0}, "lower": {"k": -0.5}, "weights": "w"},
    ),
    "nls-self-starting": Case("nls", "positive ~ SSmicmen(x, Vm, K)", {"freq_weights": "w"}),
    "piecewise": Case("piecewise", "I(y + 6 * abs(x - 0.4)) ~ x + z + g", {"along": "x", "weights": "w"}),
    "piecewise-given": Case("piecewise", "y ~ day + flag + offset(z)", {"breaks": ["2020-02-08", "2020-03-29"]}),
    "mlp": Case("mlp", "count ~ x + g + offset(log(w))", {"family": "negative_binomial", "hidden": (4,), "epochs": 40}),
    "mlp-softmax": Case("mlp", "cut(y, 3) ~ x + z", {"hidden": (4, 3), "activation": "relu", "epochs": 40}),
    "mdn": Case("mdn", "y ~ x + z + flag", {"components": 2, "hidden": (4,), "weights": "w", "epochs": 40}),
    "dynamic": Case("dynamic", "I(y + sin(u)) ~ x + g", {"time": "day", "weights": "w", "drift": {"x": 0.05}}),
    "dynamic-poisson": Case("dynamic", "count ~ x + offset(z)", {"family": "poisson", "drift": 0.1, "particles": 50}),
    "gp-inducing": Case("gp", "y ~ x + z + flag", {"kernel": "matern12 + linear(x)", "inducing": 12}),
}


def rows(count=120):
    """Made by exact arithmetic, since a random generator's stream may change between versions of NumPy."""
    row = np.arange(1, count + 1)
    x, z, u, noise = ((row * row * step % 1009 + 0.5) / 1009 for step in (37, 211, 503, 769))
    return {
        "x": x,
        "z": z,
        "u": u,
        "g": [None if each == 7 else "abc"[each % 3] for each in row],
        "flag": row % 5 < 2,
        "day": np.datetime64("2020-01-01") + row,
        "w": 1 + row % 4,
        "y": 2 * x - z + noise,
        "positive": 0.5 + x + noise,
        "count": np.floor(3 * x + 4 * noise),
    }


def write_missing():
    for name, case in CASES.items():
        if not (FOLDER / f"{name}.model").exists():
            fit = case.fit(rows())
            predictions = np.where(np.isnan(values := fit.predict(rows(20))), None, values).tolist()
            (FOLDER / f"{name}.json").write_text(json.dumps(predictions) + "\n")
            fit.save(FOLDER / f"{name}.model")
            print(f"wrote {name}.model")


if __name__ == "__main__":
    write_missing()
