"""Hidden Markov models and mixtures of regressions, from equal starts to a likelihood no worse."""

import sys
import warnings
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import product

import numpy as np
import polars as pl

import regressa as rg
from benchmarks import timing
from benchmarks.adapters import OURS
from benchmarks.learners import in_r, timed
from benchmarks.race import Entry, Race

NEAR = 0.1  # of the log-likelihood: a peer may stop this far short of the maximum
LINES = np.array([[0, 1, -1, 0.5], [2, -1, 0.5, 0], [-2, 0.5, 1, -1]])
FORMULA = "y ~ x1 + x2 + x3"

Results = dict[str, tuple[Sequence[float], float]]


def chain(steps: int, states: int, random: np.random.Generator) -> np.ndarray:
    return np.cumsum((random.random(steps) < 0.05) * random.integers(1, states, steps)) % states


def regressions(which: np.ndarray, random: np.random.Generator) -> pl.DataFrame:
    x = random.normal(size=(len(which), 3))
    y = LINES[which, 0] + np.vecdot(LINES[which, 1:], x) + random.normal(size=len(x)) * (0.8 + 0.2 * which)
    return pl.DataFrame({"y": y} | {f"x{j + 1}": each for j, each in enumerate(x.T)})


def sticky(states: int) -> np.ndarray:
    return 0.6 * np.eye(states) + 0.4 / states


def ours(tools: Container[str], model: partial, frame: pl.DataFrame) -> Results:
    if OURS not in tools:
        return {}
    runs = [timed(partial(model, each)) for each in (frame, frame.to_pandas())]
    return {OURS: ([seconds for seconds, _ in runs], runs[0][1].loglik)}


def raced(title: str, target: float, results: Mapping[str, tuple[Sequence[float], float]]) -> Race:
    """A peer that stops short still counts; ours must be no worse than any."""
    race, best = Race(title, target), max((loglik for _, loglik in results.values()), default=0)
    for tool, (times, loglik) in results.items():
        fault = "its likelihood is lower" if tool == OURS and loglik < best - 1e-4 else None
        race.entries[tool] = Entry(tuple(times), tool == OURS, fault, f"log-likelihood {loglik:.2f}")
        print(f"{title}: {tool} {max(times):.3g} s, log-likelihood {loglik:.4f}", file=sys.stderr)
    return race


def plain(tools: Container[str]) -> Race:
    random = np.random.default_rng(0)
    state = chain(1_000_000, 4, random)
    y, means = 2.0 * state + random.normal(size=len(state)) * (0.8 + 0.1 * state), [[-1.0], [1.5], [4.5], [7.0]]
    start = {"coef": means, "sigmas": [1.5] * 4, "transition": sticky(4)}
    results = ours(tools, partial(rg.hmm, "y ~ 1", start=start), pl.DataFrame({"y": y}))
    if "hmmlearn" in tools and find_spec("hmmlearn"):
        from hmmlearn.hmm import GaussianHMM

        model = GaussianHMM(4, covars_prior=0, n_iter=500, tol=NEAR, init_params="", implementation="scaling")
        model.startprob_, model.transmat_, model.means_ = np.full(4, 0.25), sticky(4), np.array(means)
        model.covars_ = np.full((4, 1), 1.5**2)
        seconds, _ = timing.once(lambda: model.fit(y[:, None]))
        results["hmmlearn"] = [seconds], model.score(y[:, None])
    return raced("hmm, 1,000,000 steps, 4 states", 2, results)


def switching(tools: Container[str]) -> Race:
    random = np.random.default_rng(1)
    frame, coef = regressions(chain(50_000, 2, random), random), LINES[:2] / 2
    start = {"coef": coef, "sigmas": [1.5] * 2, "transition": sticky(2)}
    results = ours(tools, partial(rg.hmm, FORMULA, start=start), frame)
    if "statsmodels" in tools and find_spec("statsmodels"):
        from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

        model = MarkovRegression(frame["y"].to_numpy(), 2, exog=frame.drop("y").to_numpy(), switching_variance=True)
        first = np.r_[sticky(2)[:, 0], coef.T.ravel(), 1.5**2, 1.5**2]
        with warnings.catch_warnings(action="ignore"):  # its EM alone is several times faster than its BFGS
            seconds, found = timing.once(lambda: model._fit_em(first, tolerance=1e-6, maxiter=500, return_params=True))
        results["statsmodels, EM alone"] = [seconds], model.loglike(found)
    return raced("hmm, 50,000 steps, 2 states, 3 predictors", 5, results)


def mixed_lines(tools: Container[str]) -> Race:
    random = np.random.default_rng(2)
    frame, coef = regressions(random.choice(3, 200_000, p=[0.5, 0.3, 0.2]), random), LINES / 2
    results = ours(tools, partial(rg.mixture, FORMULA, start={"coef": coef, "sigmas": [1.5] * 3}), frame)
    code = f"""
        means <- cbind(1, as.matrix(d[-1])) %*% matrix(c({", ".join(map(str, coef.ravel()))}), 4)
        first <- prop.table(matrix(dnorm(d$y, means, 1.5), ncol = 3), 1)
        seconds <- system.time(fit <- flexmix({FORMULA}, d, cluster = first))[["elapsed"]]
        cat(seconds, fit@logLik)
    """
    if "flexmix" in tools and (found := in_r("flexmix", code, {"d": frame})):
        results["flexmix"] = found[:1], found[1]
    return raced("mixture, 200,000 rows, 3 components, 3 predictors", 5, results)


def default_calls() -> Iterator[Race]:
    random = np.random.default_rng(3)
    for model, rows in product((rg.mixture, rg.hmm), (1000, 100_000, 1_000_000)):
        frame = regressions(chain(rows, 3, random), random)
        seconds, fit = timing.once(partial(model, FORMULA, frame))
        entry = Entry((seconds,), remark=f"BIC chose {len(fit.shares)}")
        yield Race(f"{model.__name__}, the default call, {rows:,} rows", 1, {OURS: entry})


def run(tools: Container[str]) -> list[Race]:
    return [plain(tools), switching(tools), mixed_lines(tools), *(default_calls() if OURS in tools else ())]
