"""Markov-switching regression, as a problem for the EM driver: the Baum-Welch algorithm."""

from typing import NamedTuple

import numpy as np

from regressa import progress
from regressa.arrays import Array, Floats, Integers, Mask, aligned_zeros
from regressa.latent.information import Uncertainty, row_scores, uncertainty
from regressa.latent.observed import Block
from regressa.latent.regressions import Known, Lines, Regressions, as_chances
from regressa.latent.seeding import Seeds

_SPELLS = 16  # in a sample
_LEAST_INITIAL = 1e-9  # EM could not raise a smaller chance again in time


class Chain(NamedTuple):
    lines: Lines
    transition: Floats
    initial: Floats


class Posterior(NamedTuple):
    """By state and step."""

    loglik: float
    filtered: Floats
    smoothed: Floats
    moves: Floats  # the expected number of each transition
    initial: Floats


class Switching:
    """The rows are in the order of their `steps`. A step that has no row has no observation."""

    def __init__(self, regressions: Regressions, steps: Integers, fresh: Mask) -> None:
        self.regressions, self.steps, self.fresh, self.rows = regressions, steps, fresh, len(fresh)
        self.observations, self._constant = regressions.rows.observations, regressions.constant()
        self._seeds, self._firsts = Seeds(regressions, in_time=True), np.flatnonzero(fresh)
        self._tables = np.empty((2, 0, 0))
        self._last: tuple[Chain, Posterior] | None = None  # while the tables hold it

    def free(self, components: int) -> int:
        return self.regressions.free(components) + components**2 - 1

    def start(self, components: int, random: np.random.Generator) -> Chain | None:
        lines, even = self._seeds.draw(components, random), np.full(components, 1 / components)
        return lines and Chain(lines, (np.eye(components) + even) / 2, even)

    def step(self, parameters: Chain) -> tuple[float, Chain] | None:
        own = self.regressions
        found, terms = self._expect(parameters, len(self._firsts) == 1)
        self._last = parameters, found
        if not np.isfinite(found.loglik):
            return None
        memberships = {block: found.smoothed[:, self._at(block)] for block in own.rows.blocks}
        sums = own.rows.sum(lambda block: own.sums(block, terms[block], memberships[block]))
        if own.collapsed(lines := own.improved(parameters.lines, sums, list(memberships.values())), sums):
            return None
        initial = as_chances(found.smoothed[:, self._firsts].sum(axis=1), _LEAST_INITIAL)
        return found.loglik, Chain(lines, as_chances(found.moves + 1e-100), initial)

    def sample(self, rows: int, random: np.random.Generator) -> "Switching":
        """Spells from all over the series, each as a sequence."""
        stride = len(self.steps) // _SPELLS
        if (length := rows // _SPELLS) >= stride:
            return self
        firsts = np.arange(_SPELLS) * stride + random.integers(stride - length, size=_SPELLS)
        spans = [np.arange(self.steps[first], self.steps[first + length - 1] + 1) for first in firsts]
        kept, chosen = np.concatenate(spans), (firsts[:, None] + np.arange(length)).ravel()
        fresh = self.fresh[kept] | np.isin(kept, self.steps[firsts])
        return Switching(self.regressions.take(chosen), np.searchsorted(kept, self.steps[chosen]), fresh)

    def flatten(self, parameters: Chain) -> Floats:
        """Square roots, since the logarithm of a chance that tends to zero would outweigh all else."""
        chances = parameters.transition.ravel(), parameters.initial * (len(self._firsts) > 1)
        return np.concatenate((self.regressions.flatten(parameters.lines), *map(np.sqrt, chances)))

    def unflatten(self, vector: Floats, like: Chain) -> Chain:
        lines, roots = self.regressions.unflatten(vector, like.lines)
        chances = roots.reshape(-1, len(like.initial)) ** 2 + 1e-100
        return Chain(lines, as_chances(chances[:-1]), as_chances(chances[-1], _LEAST_INITIAL))

    def finished(self, parameters: Chain) -> tuple[Chain, Posterior]:
        """With the states in order. The problem takes no further step, since that would overwrite the arrays."""
        known = self._last[1] if self._last and self._last[0] is parameters else None
        found = known or self._expect(parameters, len(self._firsts) == 1)[0]
        order, arrays = self.regressions.order(parameters.lines), (found.filtered, found.smoothed)
        filtered, smoothed = (each[order] for each in arrays) if (np.diff(order) < 0).any() else arrays
        lines, both, initial = (
            Lines(*(each[order] for each in parameters.lines)),
            np.ix_(order, order),
            found.initial[order],
        )
        return Chain(lines, parameters.transition[both], initial), Posterior(
            found.loglik, filtered, smoothed, found.moves[both], initial
        )

    def posterior(self, parameters: Chain) -> Posterior:
        return self._expect(parameters, False)[0]

    def path(self, parameters: Chain) -> Array:
        """The likeliest series of states."""
        from regressa.latent import chain_loops

        logs, path = np.zeros((len(parameters.initial), self.rows)), np.empty(self.rows, np.int8)

        def work(block: Block) -> None:
            own = self.regressions.densities(block, parameters.lines)[0]
            logs[:, self._at(block)] = own - own.max(axis=0)

        self.regressions.rows.each(work)
        chain_loops.viterbi(logs, np.log(parameters.transition), np.log(parameters.initial), self.fresh, path)
        return path

    def uncertainty(self, parameters: Chain, found: Posterior) -> Uncertainty:
        """The initial chances are taken as known: a few first steps put them on the edge of their range."""
        from regressa.latent import chain_loops

        own, (lines, transition, _), states = self.regressions, parameters, len(parameters.initial)
        size = states * (own.rank + own.gaussian + states)
        so_far, half = (aligned_zeros((rows, -(-size // 8) * 8)) for rows in (states, size))
        moves, done = np.zeros((states, states)), 0
        for block in progress.track(own.rows.blocks, len(own.rows.blocks), "errors"):
            scores, steps = row_scores(own, block, lines), self.steps[block.rows] - done
            if steps[-1] >= len(steps):
                scores, observed = np.zeros((*scores.shape[:2], steps[-1] + 1)), scores
                scores[..., steps] = observed
            chain_loops.score_moments(
                scores, done, found.filtered, found.smoothed, transition, self.fresh, so_far, half, moves
            )
            done += scores.shape[2]
        mean = found.smoothed[:, done - 1] @ so_far[:, :size]
        variance = half[:, :size] + half[:, :size].T - np.outer(mean, mean)
        variance[-moves.size :, -moves.size :] += np.diag(moves.ravel())
        memberships = found.smoothed if len(self.steps) == self.rows else found.smoothed[:, self.steps]
        return uncertainty(own, lines, memberships, variance, transition, moves)

    def _at(self, block: Block) -> slice | Integers:
        return block.rows if len(self.steps) == self.rows else self.steps[block.rows]

    def _expect(self, parameters: Chain, best_first: bool) -> tuple[Posterior, dict[Block, Known]]:
        """`best_first` begins in the likeliest state, which is the exact maximum for a single sequence."""
        from regressa.latent import chain_loops

        own, (lines, transition, initial), states = self.regressions, parameters, len(parameters.initial)
        if self._tables.shape[1] != states:
            self._tables = np.empty((2, states, self.rows))
        densities, future = self._tables
        if len(self.steps) < self.rows:
            densities[:] = 1

        def work(block: Block) -> tuple[float, Known]:
            if isinstance(at := self._at(block), slice):
                top, terms = own.ratios(block, lines, densities[:, at])
            else:
                top, terms = own.ratios(block, lines, found := np.empty((states, len(at))))
                densities[:, at] = found
            return float(top.sum()), terms

        tops, terms = zip(*own.rows.each(work), strict=True)
        chain_loops.backward(densities, transition, self.fresh, future)
        if best_first:
            initial = as_chances(np.eye(states)[np.argmax(densities[:, 0] * future[:, 0])])
        moves = np.zeros((states, states))
        loglik = chain_loops.forward(densities, transition, initial, self.fresh, future, moves)
        found = Posterior(loglik + sum(tops) + self._constant, densities, future, moves, initial)
        return found, dict(zip(own.rows.blocks, terms, strict=True))


def advanced(chances: Floats, transition: Floats, steps: Integers) -> Floats:
    """Each column of chances after its own number of steps, by repeated squaring."""
    power, left = transition, steps.copy()
    while left.any():
        chances = np.where(left & 1, power.T @ chances, chances)
        power, left = as_chances(power @ power), left >> 1
    return chances


def long_run(chances: Floats, transition: Floats) -> Floats:
    """The stationary chances that these lead to. A chain that also rests has the same, and is never periodic."""
    return advanced(chances[:, None], (transition + np.eye(len(chances))) / 2, np.array([2**50]))[:, 0]
