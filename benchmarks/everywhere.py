"""Every model with its default options on untidy data, through each interface and each step after the fit.

`python -m benchmarks.everywhere MODEL...` runs some models alone. Every time goes to standard error as it is taken.
"""

import io
import json
import math
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from matplotlib import pyplot

import regressa as rg
from benchmarks import report, timing
from regressa.models.catalogue import MODELS

SMALL, FACTOR = 1000, 10
LIMIT = 120  # seconds for all of one model's steps
INTERFACES = ("Polars", "CSV", "command")
STEPS = ("predict", "summary", "plot", "save", "load")
_REPEATED_UNDER, _ALL_INTERFACES_UNDER = 0.2, 1.0  # seconds

_FEW = "log(income) + age + visits + plan"
_USUAL = f"{_FEW} + score * region"
_MANY = f"{_USUAL} + town"
_PLAIN = "income + age + visits + plan + score + region"


class Case(NamedTuple):
    formula: str
    large: int
    options: tuple[tuple[str, Any], ...] = (("weights", "w"),)


CASES = {
    "lm": Case(f"spend ~ {_MANY}", 200_000),
    "glm": Case(f"claims ~ {_MANY}", 200_000, (("weights", "w"), ("family", "poisson"))),
    "multinomial": Case(f"choice ~ {_MANY}", 50_000),
    "elastic_net": Case(f"spend ~ {_MANY}", 100_000),
    "quantile": Case(f"spend ~ {_MANY}", 50_000),
    "student": Case(f"spend ~ {_MANY}", 100_000),
    "mixed": Case(f"spend ~ {_USUAL} + (1 + score | town)", 100_000),
    "mixture": Case(f"spend ~ {_FEW} + score", 10_000),
    "hmm": Case(f"spend ~ {_FEW} + score", 5_000),
    "tree": Case(f"spend ~ {_PLAIN} + town", 50_000),
    "forest": Case(f"spend ~ {_PLAIN} + town", 5_000),
    "svr": Case(f"spend ~ {_USUAL}", 5_000),
    "rbf": Case(f"spend ~ {_USUAL}", 10_000),
    "loess": Case("spend ~ log(income) + age + score", 2_000),
    "kernel": Case("spend ~ log(income) + age + plan", 10_000),
    "density": Case("~ income + age", 100_000),
    "gmm": Case("~ log(income) + age + spend", 10_000),
    "gp": Case(f"spend ~ {_FEW} + score", 2_000),
    "nls": Case(
        'spend ~ a * income^b + k * age + d * score * (plan == "plus")',
        100_000,
        (("weights", "w"), ("start", {"a": 0.1, "b": 0.3, "k": 0, "d": 0})),
    ),
    "piecewise": Case(f"spend ~ {_USUAL}", 50_000, (("weights", "w"), ("along", "age"))),
    "bayes": Case(f"spend ~ {_MANY}", 100_000),
    "mlp": Case(f"spend ~ {_USUAL}", 10_000),
    "mdn": Case(f"spend ~ {_USUAL}", 10_000),
    "dynamic": Case("spend ~ log(income) + plan + score", 20_000),
}


def customers(rows: int) -> pl.DataFrame:
    random = np.random.default_rng(11)

    def uneven(levels: int) -> Any:
        shares = 1 / np.arange(2, levels + 2)
        return random.choice(levels, rows, p=shares / shares.sum())

    def holed(values: Any, share: float) -> pl.Series:
        return pl.Series(values).scatter(np.flatnonzero(random.random(rows) < share), None)

    town_effects = random.normal(0, 0.3, 300)
    town, region, plan = uneven(300), uneven(6), uneven(3)
    income, age = random.lognormal(10, 0.8, rows).round(), 18 + random.binomial(70, random.beta(2, 3, rows))
    visits, score = random.negative_binomial(1, 0.25, rows), random.normal(size=rows).round(3)
    signal = 0.02 * income**0.4 + 0.04 * abs(age - 45) + 0.1 * np.sqrt(visits) + 0.3 * plan
    signal += score * (0.1 * region - 0.2) + town_effects[town]
    regions = ["north", "south", "east", "west", "coast", "islands"]
    return pl.DataFrame(
        {
            "spend": holed((signal + random.standard_t(5, rows) * (0.3 + 0.1 * signal)).round(2), 0.005),
            "claims": random.poisson(np.exp(signal / 2 - 1)),
            "choice": pl.Series(["stay", "switch", "leave"]).gather(
                (np.outer(signal - 2, [0, 0.5, -0.5]) + random.gumbel(size=(rows, 3))).argmax(axis=1)
            ),
            "income": holed(income, 0.03),
            "age": age,
            "visits": holed(visits, 0.01),
            "score": score,
            "plan": holed(pl.Series(["basic", "plus", "premium"]).gather(plan), 0.01),
            "region": pl.Series(regions, dtype=pl.Enum(regions)).gather(region),
            "town": pl.Series([f"Town {each}" for each in range(300)]).gather(town),
            "w": random.gamma(4, 0.25, rows).round(2) + 0.05,
        }
    )


def run() -> tuple[str, bool]:
    """The table, and whether any model failed."""
    found = {name: _in_process(name) for name in MODELS}
    header = ["Model", "n", f"Fit {SMALL:,}", "Fit n", f"Fit {FACTOR}n", "Growth", *INTERFACES, *STEPS]
    rows = [_row(name, times) for name, (times, _) in found.items()]
    return report.table(header, rows), any(failed for _, failed in found.values())


def _row(name: str, times: dict[tuple[int, str], float]) -> list[str]:
    def cell(rows: int, step: str) -> str:
        return f"{float(f'{1000 * times[rows, step]:.3g}'):,.0f}" if (rows, step) in times else "-"

    large, largest = CASES[name].large, FACTOR * CASES[name].large
    growth = times.get((largest, "pandas"), math.nan) / times.get((large, "pandas"), math.nan)
    return [
        f"`{name}`",
        f"{large:,}",
        *(cell(rows, "pandas") for rows in (SMALL, large, largest)),
        "-" if math.isnan(growth) else f"{growth:.1f}x",
        *(cell(large, interface) for interface in INTERFACES),
        *(cell(largest, step) for step in STEPS),
    ]


def _in_process(name: str) -> tuple[dict[tuple[int, str], float], bool]:
    """The seconds by rows and step, as far as the time limit let it get, and whether it failed."""
    command = [sys.executable, "-m", "benchmarks.everywhere", name]
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, timeout=LIMIT, check=False)
        output, failed = done.stdout, done.returncode != 0
    except subprocess.TimeoutExpired as stopped:
        output, failed = stopped.stdout or b"", False
    return {(rows, step): seconds for rows, step, seconds in map(json.loads, output.splitlines())}, failed


def _time_model(name: str, folder: Path) -> None:
    formula, large, options = CASES[name]
    model = partial(MODELS[name], formula, **dict(options))
    file, saved = folder / "customers.csv", folder / "fit.model"
    flags = [f"--{option}={_spelt(value)}" for option, value in options]
    command = [sys.executable, "-m", "regressa", "fit", f"--model={name}", *flags, str(file), formula]
    _draw(model(customers(SMALL).to_pandas()))  # imports
    for rows in (SMALL, large, FACTOR * large):
        timed, polars = partial(_timed, name, rows), customers(rows)
        pandas = polars.to_pandas()
        if rows == large:
            model(pandas)  # loads the compiled code
        seconds, fit = timing.once(partial(timed, "pandas", partial(model, pandas)))
        if rows <= large or seconds < _ALL_INTERFACES_UNDER:
            polars.write_csv(file)
            timed("Polars", partial(model, polars))
            timed("CSV", partial(model, file))
            timed("command", partial(subprocess.run, command, capture_output=True, check=True), repeat=False)
        timed("predict", partial(fit.predict, pandas, unseen="nan"))
        timed("summary", lambda fit=fit: str(fit.summary()), repeat=False)
        timed("plot", partial(_draw, fit), repeat=False)
        timed("save", partial(fit.save, saved))
        timed("load", partial(rg.load, saved))


def _draw(fit: Any) -> None:
    (figure := fit.plot()).savefig(io.BytesIO(), format="png")
    pyplot.close(figure)


def _spelt(value: Any) -> str:
    return ",".join(f"{key}={each}" for key, each in value.items()) if isinstance(value, dict) else value


def _timed(name: str, rows: int, step: str, call: Callable[[], Any], repeat: bool = True) -> Any:
    """The better of two runs of a quick step. Those whose result a fit may remember must not be repeated."""
    runs = []
    while not runs or (repeat and len(runs) < 2 and runs[0][0] < _REPEATED_UNDER):
        start, used = time.perf_counter(), time.process_time()
        result = call()
        runs.append((time.perf_counter() - start, time.process_time() - used))
    seconds, processor = min(runs)
    print(json.dumps([rows, step, seconds]), flush=True)
    print(f"{name:12}{rows:>10,} {step:8}{seconds:8.3f} s, CPU {processor:.3f} s", file=sys.stderr, flush=True)
    return result


if __name__ == "__main__":
    for each in sys.argv[1:]:
        with TemporaryDirectory() as temporary:
            _time_model(each, Path(temporary))
