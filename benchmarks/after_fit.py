"""What regressa's inference and diagnostics cost, as multiples of the fit that they follow."""

from functools import partial
from operator import methodcaller

import numpy as np
import polars as pl

from benchmarks import adapters, timing
from benchmarks.works import SEED, Work

TARGET = 2
WORKS = ("logistic", "factors")
CLUSTERS = 1_000
STEPS = {
    '`tidy(vcov="HC3")`': methodcaller("tidy", vcov="HC3"),
    "`tidy(cluster=)`": methodcaller("tidy", cluster="group"),
    "`influence()`": methodcaller("influence"),
    "`marginal_effects()`": methodcaller("marginal_effects"),
}


def run(work: Work) -> list[float]:
    """One multiple for each of `STEPS`."""
    frame = work.load()
    frame = frame.with_columns(pl.Series("group", np.random.default_rng(SEED).integers(CLUSTERS, size=len(frame))))
    refit = partial(adapters.load(adapters.OURS).model, work, frame)
    fit_seconds, _ = timing.measure(refit)
    multiples = []
    for step in STEPS.values():
        # A new fit each time, so that nothing that a fit remembers makes a repeat free. The first is the warm-up.
        times = [timing.once(partial(step, refit()))[0] for _ in range(3)]
        multiples.append(min(times[1:]) / fit_seconds)
    return multiples
