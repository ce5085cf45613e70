"""Time mixed models against R's lme4."""

import sys
from functools import partial

import numpy as np
import polars as pl

import regressa as rg
from benchmarks.adapters import OURS
from benchmarks.learners import in_r, timed
from benchmarks.race import Entry, Race

ROWS, GROUPS = 200_000, 2_000
_RATINGS = "cat(as.integer(InstEval$s), as.integer(InstEval$d), as.integer(InstEval$service) - 1, InstEval$y)"
_CONTROL = "'bobyqa', calc.derivs = FALSE, optCtrl = list(rhobeg = {}, rhoend = 1e-3)"
_SHORTFALL = 0.02  # of the log-likelihood: glmer's inner tolerance costs 0.012, however long it searches


def logistic(rows: int, groups: int) -> pl.DataFrame:
    random = np.random.default_rng(0)
    g, x = random.integers(groups, size=rows), random.normal(size=rows)
    first, second = random.normal(size=(2, groups))
    eta = -0.5 + first[g] + (0.8 + 0.15 * first[g] + 0.5 * second[g]) * x
    return pl.DataFrame({"y": 1 * (random.logistic(size=rows) < eta), "x": x, "g": g})


def _race(title: str, formula: str, frame: pl.DataFrame, family: str, call: str, tools: list[str]) -> Race:
    race, results = Race(title, 2), {}
    if OURS in tools:
        fit = partial(rg.mixed, formula, family=family)
        times, fits = zip(*(timed(partial(fit, d)) for d in (frame.to_pandas(), frame)), strict=True)
        results[OURS] = times, fits[0].loglik
    groups = "for (name in intersect(names(d), c('s', 'd', 'g'))) d[[name]] <- factor(d[[name]])"
    code = f"{groups}; formula <- {formula}; t <- system.time(f <- {call}); cat(t[3], logLik(f))"
    if "lme4" in tools and (printed := in_r("lme4", code, {"d": frame})):
        results["lme4"] = (printed[0],), printed[1]
    for tool, (times, loglik) in results.items():
        short = max(each for _, each in results.values()) - loglik > (1e-5 if tool == OURS else _SHORTFALL)
        fault = "its likelihood is not the greatest" if short else None
        race.entries[tool] = Entry(tuple(times), True, fault, f"log-likelihood {loglik:.4f}")
        print(f"{title}: {tool} {max(times):.3g} s", file=sys.stderr)
    return race


def run(tools: list[str]) -> list[Race]:
    races = []
    if printed := in_r("lme4", _RATINGS, {}):
        frame = pl.DataFrame(dict(zip(["s", "d", "service", "y"], np.reshape(printed, (4, -1)), strict=True)))
        call = f"lmer(formula, d, control = lmerControl({_CONTROL.format(0.1)}))"
        formula = "y ~ service + (1 | s) + (1 | d)"
        races.append(_race("InstEval, two crossed factors", formula, frame, "gaussian", call, tools))
    call = f"glmer(formula, d, binomial, control = glmerControl({_CONTROL.format(0.05)}))"
    title = "logistic, random intercept and slope, 200,000 rows in 2,000 groups"
    return [*races, _race(title, "y ~ x + (1 + x | g)", logistic(ROWS, GROUPS), "binomial", call, tools)]
