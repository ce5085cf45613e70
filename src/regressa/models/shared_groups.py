"""The groups of `by=` that were solved together, held as arrays."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from regressa.arrays import Array, Floats
from regressa.design.learning import Census
from regressa.inference.distributions import wald_columns
from regressa.linalg.gram import Inverse
from regressa.models import storage
from regressa.models.coefficient_fit import Statistics
from regressa.models.glm_core import GlmCore
from regressa.models.intervals import exponentiated
from regressa.solvers.grouped import Batched


@storage.saveable
class Shared(NamedTuple):
    """The groups that were solved together. They differ from one of their fits only in these numbers."""

    template: GlmCore
    batched: Batched
    counts: Floats  # for each group: its rows, the complete ones, those that count, observations, and the census's sums

    def fit(self, group: int) -> GlmCore:
        like, (_, working, roots, conditions, sums) = self.template, self.batched
        rows, complete, counted, observations = self.counts[group, :4].tolist()
        census = Census(int(complete), int(counted), observations, 0, self.counts[group, 4:])
        inverse = Inverse(np.zeros(working.shape[1]), roots[group])
        estimates = replace(like._model.estimates, working=working[group], inverse=inverse, condition=conditions[group])
        return replace(
            like,
            _origin=replace(like._origin, rows=int(rows), census=census),
            _model=replace(like._model, estimates=estimates),
            _sums=Statistics._make([*sums[group, :4].tolist(), int(sums[group, 4]), 0.0]),
        )

    def tidy(self, groups: Array, level: float, exponentiate: bool) -> dict[str, Any]:
        like, (_, working, roots, _, sums) = self.template, self.batched
        design, size = like._design, working.shape[1]
        df = self.counts[groups, 3] - size if like._test_df < np.inf else np.full(len(groups), np.inf)
        natural = design.to_natural(roots[groups].transpose(1, 0, 2).reshape(size, -1)).reshape(size, -1, size)
        errors = np.linalg.norm(natural, axis=2).T * np.sqrt(np.where(df < np.inf, sums[groups, 2] / df, 1.0))[:, None]
        estimates, df = design.to_natural(working[groups].T).T.ravel(), np.repeat(df, size)
        columns: dict[str, Floats] = {}
        for each in np.unique(df):
            for name, values in wald_columns(estimates[df == each], errors.ravel()[df == each], each, level).items():
                columns.setdefault(name, np.empty(len(df)))[df == each] = values
        columns = exponentiated(columns) if exponentiate else columns
        return {"term": np.tile(np.array(design.layout.names, object), len(groups))} | columns

    def verify(self, members: list[bool]) -> None:
        settled, working, roots, conditions, sums = self.batched
        count, size = len(members), self.template._design.size
        shapes = [each.shape for each in (working, roots, conditions, sums, self.counts)]
        if shapes != [(count, size), (count, size, size), (count,), (count, 5), (count, 7)]:
            raise ValueError("the coefficients do not match the groups")
        if settled.tolist() != members or not np.isfinite([*self.counts[settled].T, sums[settled, 4]]).all():
            raise ValueError("the counts do not match the groups")
        self.template._verify()


storage.saveable(Batched)
