"""Starting values for the components' regressions."""

from collections import Counter
from dataclasses import replace
from functools import cached_property

import numpy as np

from regressa.arrays import Floats
from regressa.latent.em import STARTS
from regressa.latent.regressions import Lines, Regressions

_NEWTON_STEPS = 4
MOST_REPEATED = 4000  # observations, up to which frequencies give the very starts that repeated rows would


class Seeds:
    """The first two starts cut the pooled fit's residuals by sign and by size. The others are drawn at random."""

    def __init__(self, regressions: Regressions, in_time: bool) -> None:
        if (rows := regressions.rows).counts is not None and rows.observations <= MOST_REPEATED:
            repeated = rows.take(np.arange(len(rows)).repeat(rows.counts.astype(np.intp)))
            regressions = replace(regressions, rows=replace(repeated, counts=None))
        self.regressions, self.in_time, self._turns = regressions, in_time, Counter[int]()

    @cached_property
    def _pooled(self) -> Lines:
        return self.regressions.pooled()

    def draw(self, components: int, random: np.random.Generator) -> Lines | None:
        turn = self._turns[components]
        self._turns[components] += 1
        if turn < 1 + self.regressions.gaussian:
            residuals = self._residuals(self._pooled)[0]
            ranks = np.argsort(np.argsort(abs(residuals - np.median(residuals)) if turn else residuals, kind="stable"))
            lines = self._fitted(np.arange(components)[:, None] == ranks * components // len(ranks))
        elif turn >= STARTS and turn % 3 == 0:  # these begin together, and so find components that overlap
            labels = random.integers(components, size=len(self.regressions.rows))
            lines = self._fitted(np.arange(components)[:, None] == labels)
        else:
            lines = self._scattered(components, random, self.in_time and turn % 2 == 0)
        return lines if np.isfinite(lines.coefficients).all() and lines.sigmas.min() > 0 else None

    def _scattered(self, components: int, random: np.random.Generator, spells: bool) -> Lines:
        """Each line passes through a few rows, or a spell of them, that the earlier lines fit badly."""
        own, rows = self.regressions, len(self.regressions.rows)
        few = max(own.rank, 1) * (1 if own.gaussian else 3)
        misfit, found = np.ones(rows), []
        for _ in range(components):
            odds = np.minimum(misfit, np.partition(misfit, -1 - rows // 200)[-1 - rows // 200]) + 1e-300
            drawn, chosen = random.choice(rows, few, p=odds / odds.sum()), np.zeros((1, rows))
            chosen[0, slice(max(drawn[0] - few - 3, 0), drawn[0] + few + 3) if spells else drawn] = 1
            found.append(line := self._fitted(chosen))
            squares = self._residuals(line)[0] ** 2
            misfit = np.minimum(misfit, squares) if len(found) > 1 else squares
        spread = 1.5 * np.sqrt(np.quantile(misfit, 0.6) or misfit.mean()) if own.gaussian else 1.0
        return Lines(np.concatenate([line.coefficients for line in found]), np.full(components, max(spread, own.held)))

    def _fitted(self, chosen: Floats) -> Lines:
        """The other rows count a little, which keeps every coefficient finite."""
        own, (count, rows) = self.regressions, chosen.shape
        lines = Lines(*(np.repeat(each, count, axis=0) for each in self._pooled))
        return own.fitted(lines, chosen + (1e-3 if own.gaussian else 0.5) / rows, 1 if own.gaussian else _NEWTON_STEPS)

    def _residuals(self, lines: Lines) -> Floats:
        """Those of the deviance."""
        own, unscaled, parts = self.regressions, Lines(lines.coefficients, np.ones(1)), []
        for block in own.rows.blocks:
            logs, terms = own.densities(block, unscaled)
            parts.append(np.copysign(np.sqrt(2 * abs(logs)), terms.residuals))
        return np.concatenate(parts, axis=1)
