"""A mixture of regressions, as a problem for the EM driver."""

from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.families.base import weighted
from regressa.latent.information import Uncertainty, row_scores, uncertainty
from regressa.latent.observed import Block
from regressa.latent.regressions import Known, Lines, Regressions, Sums, as_chances
from regressa.latent.seeding import Seeds
from regressa.sweep import add_up


class Blend(NamedTuple):
    lines: Lines
    shares: Floats


class Blending:
    def __init__(self, regressions: Regressions) -> None:
        self.regressions, self.rows = regressions, len(regressions.rows)
        self.observations, self._constant = regressions.rows.observations, regressions.constant()
        self._seeds = Seeds(regressions, in_time=False)

    def free(self, components: int) -> int:
        return self.regressions.free(components) + components - 1

    def start(self, components: int, random: np.random.Generator) -> Blend | None:
        lines = self._seeds.draw(components, random)
        return lines and Blend(lines, np.full(components, 1 / components))

    def step(self, parameters: Blend) -> tuple[float, Blend] | None:
        own = self.regressions

        def work(block: Block) -> tuple[tuple[float, Sums], Floats]:
            loglik, memberships, terms = self._expect(block, parameters)
            return (loglik, own.sums(block, terms, memberships)), memberships[: 0 if own.gaussian else None].copy()

        parts, memberships = zip(*own.rows.each(work), strict=True)
        loglik, sums = add_up(parts)
        if not np.isfinite(loglik) or own.collapsed(lines := own.improved(parameters.lines, sums, memberships), sums):
            return None
        return loglik + self._constant, Blend(lines, as_chances(sums.counted))

    def sample(self, rows: int, random: np.random.Generator) -> "Blending":
        return Blending(self.regressions.take(np.sort(random.choice(self.rows, rows, replace=False))))

    def flatten(self, parameters: Blend) -> Floats:
        return np.concatenate((self.regressions.flatten(parameters.lines), np.log(parameters.shares)))

    def unflatten(self, vector: Floats, like: Blend) -> Blend:
        lines, logs = self.regressions.unflatten(vector, like.lines)
        return Blend(lines, as_chances(np.exp(logs - logs.max())))

    def ordered(self, parameters: Blend) -> Blend:
        order = self.regressions.order(parameters.lines)
        return Blend(Lines(*(each[order] for each in parameters.lines)), parameters.shares[order])

    def memberships(self, parameters: Blend) -> Floats:
        return np.concatenate(self.regressions.rows.each(lambda block: self._expect(block, parameters)[1]), axis=1)

    def uncertainty(self, parameters: Blend) -> Uncertainty:
        own, memberships, (lines, shares) = self.regressions, self.memberships(parameters), parameters

        def work(block: Block) -> tuple[Floats, Floats]:
            scores, chances = row_scores(own, block, lines), memberships[:, block.rows]
            means = np.concatenate(((scores * chances[:, None]).reshape(-1, len(block.y)), chances))
            counted = means if block.counts is None else means * block.counts
            variance, width = -(counted @ means.T), scores.shape[1]
            for k, score in enumerate(scores):
                at = np.r_[k * width : (k + 1) * width, len(scores) * width + k]
                variance[np.ix_(at, at)] += np.c_[counted[at] @ score.T, counted[at].sum(axis=1)]
            return variance, counted[-len(shares) :].sum(axis=1)

        variance, counts = own.rows.sum(work)
        return uncertainty(own, lines, memberships, variance, shares[None], counts[None])

    def _expect(self, block: Block, parameters: Blend) -> tuple[float, Floats, Known]:
        memberships = np.empty((len(parameters.shares), len(block.y)))
        logliks, terms = self.regressions.ratios(block, parameters.lines, memberships, parameters.shares)
        return float(np.sum(weighted(logliks, block.counts))), memberships, terms
