"""Time the multilayer perceptron against scikit-learn's."""

import time
import warnings
from functools import partial

import numpy as np

import regressa as rg
from benchmarks.adapters import OURS
from benchmarks.learners import MARGIN, arrays, friedman, judged, rmse, timed
from benchmarks.race import Race

PEER = "scikit-learn"
SETTINGS = [
    {"hidden_layer_sizes": hidden, "activation": "tanh", "batch_size": rows, "learning_rate_init": rate, "alpha": alpha}
    for hidden, rows, rate, alpha in (
        ((16, 16), 1024, 0.005, 0.01),
        ((32, 32), 2048, 0.005, 0.03),
        ((12, 12), 2048, 0.01, 0.01),
    )
]


def run(tools: list[str]) -> list[Race]:
    from sklearn.neural_network import MLPRegressor

    train, test, alone, told = friedman(200_000, 20, 0), friedman(20_000, 20, 1), {}, {}
    if OURS in tools:
        rg.mlp("y ~ .", train, hidden=1, epochs=1)  # compiles the code that reads large data
        for results, options in ((alone, {}), (told, {"epochs": 1, "hidden": (32, 32), "validation": 0})):
            fits = [timed(partial(rg.mlp, "y ~ .", frame, **options)) for frame in (train.to_pandas(), train)]
            results[OURS] = [seconds for seconds, _ in fits], rmse(test["y"], fits[0][1].predict(test))
    if PEER in tools:
        (x, y), (new, actual) = arrays(train), arrays(test)
        centre, spread, level, unit = x.mean(axis=0), x.std(axis=0), y.mean(), y.std()
        x, new, y = (
            each.astype(np.float32) for each in ((x - centre) / spread, (new - centre) / spread, (y - level) / unit)
        )

        def error(model: MLPRegressor) -> float:
            return rmse(actual, level + unit * model.predict(new))

        def stopping_itself(settings: dict) -> tuple[float, float]:
            model = MLPRegressor(**settings, early_stopping=True, n_iter_no_change=2, max_iter=30, random_state=0)
            start = time.perf_counter()
            model.fit(x, y)
            return time.perf_counter() - start, error(model)

        def told_when(settings: dict) -> tuple[float, float]:
            model, seconds = MLPRegressor(**settings, random_state=0), 0.0
            while not seconds or (seconds < 3 and error(model) > goal):
                start = time.perf_counter()
                model.partial_fit(x, y)
                seconds += time.perf_counter() - start
            return seconds, error(model)

        for results, fit in ((alone, stopping_itself), (told, told_when)):
            goal = (1 + MARGIN) * (results[OURS][1] if OURS in results else 1.0)
            with warnings.catch_warnings(action="ignore"):  # that it was stopped early
                runs = [fit(settings) for settings in SETTINGS]
            seconds, reached = min([each for each in runs if each[1] <= goal] or [min(runs, key=lambda each: each[1])])
            results[PEER] = [seconds], reached
    return [
        judged("mlp, 200,000 x 20, each stopping by itself", 2, alone),
        judged("mlp, 200,000 x 20, each told when to stop", 2, told),
    ]
