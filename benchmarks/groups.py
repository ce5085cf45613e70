"""Time `by=` against a loop over statsmodels, through its formulas and through its quicker arrays."""

from dataclasses import replace
from functools import partial

import numpy as np

import regressa as rg
from benchmarks import timing
from benchmarks.adapters import OURS
from benchmarks.answers import Answer, Converged
from benchmarks.race import Entry, Race
from benchmarks.works import Work

TARGET = 20
GROUPS = 5000
PEER = "statsmodels"


def run(work: Work, tools: list[str]) -> list[Race]:
    """The loop over formulas runs to statsmodels' own tolerance, so it serves as the converged answer."""
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    groups = np.random.default_rng(0).permutation(np.arange(GROUPS).repeat(200))
    frames = replace(work, load=lambda: work.load().with_columns(group=groups)).frames()
    frame, linear = frames["pandas"], work.family == "gaussian"

    def ours(frame) -> Answer:
        model = rg.lm if linear else partial(rg.glm, family=work.family)
        table = model(work.formula, frame, by="group").tidy()
        return Answer(table["estimate"].to_numpy(), table["std_error"].to_numpy())

    def by_formula() -> Answer:
        models = ((smf.ols if linear else smf.logit)(work.formula, rows) for _, rows in frame.groupby("group"))
        return _stacked(model.fit() if linear else model.fit(disp=False) for model in models)

    def by_arrays() -> Answer:
        x, y = sm.add_constant(frame[work.numeric].to_numpy()), frame[work.response].to_numpy(float)
        members = frame.groupby("group").indices.values()
        if linear:
            return _stacked(sm.OLS(y[rows], x[rows], hasconst=True).fit() for rows in members)
        models = (sm.Logit(y[rows], x[rows], hasconst=True, check_rank=False) for rows in members)
        return _stacked(model.fit(disp=False, tol=1e-3) for model in models)

    formulas, arrays = (Race(f"{work.title}, loop over {way}", TARGET) for way in ("formulas", "arrays"))
    seconds, answer = timing.once(by_formula)
    converged = Converged(answer.coef, answer.se, [], [])
    if OURS in tools:
        times, answers = zip(
            *(timing.measure(partial(ours, frames[each])) for each in ("pandas", "polars")), strict=True
        )
        faults = (converged.disagreement(answer, any_convention=False) for answer in answers)
        formulas.entries[OURS] = arrays.entries[OURS] = Entry(times, True, next(filter(None, faults), None))
    if PEER in tools:
        formulas.entries[PEER] = Entry((seconds,))
        seconds, answer = timing.measure(by_arrays)
        arrays.entries[PEER] = Entry((seconds,), True, converged.disagreement(answer, any_convention=True))
    return [formulas, arrays]


def _stacked(results) -> Answer:
    return Answer(*np.concatenate([[result.params, result.bse] for result in results], axis=1))
