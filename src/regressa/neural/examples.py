"""The rows that a network learns from, and which of them it holds out."""

from typing import NamedTuple

import numpy as np

from regressa.arrays import Array, Floats


class Examples(NamedTuple):
    x: Array  # a row for each row, ending in a one
    y: Floats
    offset: Floats
    precision: Floats  # the prior weight and the trials of each copy of a row
    counts: Floats  # its copies

    @property
    def weights(self) -> Floats:
        return self.precision * self.counts

    def take(self, rows: Array | slice) -> "Examples":
        return Examples._make(each[rows] for each in self)

    def as_trials(self) -> "Examples":
        """Binomial shares as their successes and failures, of which some can be held out and the rest kept."""
        counts = np.concatenate([self.weights * self.y, self.weights * (1 - self.y)]).round(9)
        outcome, rows = np.divmod(kept := np.flatnonzero(counts), len(self.y))
        return self.take(rows)._replace(y=1.0 - outcome, precision=np.ones(len(kept)), counts=counts[kept])

    def merged(self) -> "Examples":
        """Sorted by response, with equal rows as one. Then neither their order nor how repeats are written matters."""
        keys = np.column_stack([self.y, self.offset, self.precision, self.x.round(9) + 0.0])
        _, first, which = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        return self.take(first)._replace(counts=np.bincount(which.ravel(), self.counts).astype(float))


def held_out(rows: Examples, share: float, networks: int, stratified: bool, random: np.random.Generator) -> Floats:
    """How many copies of each row each network holds out. With a share of 1 / networks, these are folds.

    Copies are dealt one by one, since a table of frequencies cannot spare a whole row.
    """
    order = random.permutation(len(rows.y))
    if stratified:
        order = order[np.argsort(rows.y[order], kind="stable")]
    ends = np.append(0, np.cumsum(rows.counts[order]))
    held = np.empty((networks, len(order)))
    held[:, order] = np.diff(np.floor(ends * share + (np.arange(networks)[:, None] + 0.5) / networks))
    return np.minimum(held, rows.counts, out=held)
