"""Statistics of a variable over all the training rows, exact and in bounded memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from regressa.arrays import Floats
from regressa.formula.arguments import Misuse


class Reduce(Protocol):
    def __call__(self, work: Callable[[Floats, Floats | None], Any], argument: int | None, finite: bool) -> list[Any]:
        """`work(values, frequencies)` on each run of rows where the argument is present.

        With None, the values are a matrix of all the arguments, over the rows that have them all.
        """


@dataclass
class Training:
    """One argument of a function that learns. A row counts as often as its frequency weight says."""

    reduce: Reduce
    argument: int | None = 0

    def total(self, measure: Callable[[Floats], Any]) -> Any:
        """The sum over rows of `measure(values)`, which may have several rows."""

        def work(values: Floats, counts: Floats | None) -> Any:
            terms = np.asarray(measure(values), float)
            return terms.sum(axis=-1) if counts is None else terms @ counts

        return sum(self.reduce(work, self.argument, True))

    @cached_property
    def _outline(self) -> tuple[float, float, float, float, int]:
        def work(x: Floats, counts: Floats | None) -> tuple[Any, ...]:
            count, total = (len(x), x.sum()) if counts is None else (counts.sum(), x @ counts)
            return count, total, x.min(initial=np.inf), x.max(initial=-np.inf), len(x)

        count, total, low, high, rows = np.array(self.reduce(work, self.argument, True)).T
        if not count.sum():
            raise Misuse("every value is missing, so there is nothing to learn from")
        return float(count.sum()), float(total.sum()), float(low.min()), float(high.max()), int(rows.sum())

    @property
    def count(self) -> float:
        return self._outline[0]

    @property
    def sum(self) -> float:
        return self._outline[1]

    @property
    def range(self) -> tuple[float, float]:
        return self._outline[2:4]

    @cached_property
    def mean(self) -> float:
        rough = self.sum / self.count
        return rough + float(self.total(lambda x: x - rough)) / self.count

    def spread(self, centre: float) -> float:
        """The root mean square about `centre`, over n - 1."""
        unit = max(abs(end - centre) for end in self.range) or 1.0
        return unit * float(np.sqrt(self.total(lambda x: ((x - centre) / unit) ** 2) / max(self.count - 1, 1)))

    def distinct(self) -> Floats:
        runs = self.reduce(lambda x, _: _distinct(x), self.argument, False)
        return _distinct(np.concatenate(runs))

    def quantiles(self, shares: Floats, within: tuple[float, float] = (-np.inf, np.inf)) -> Floats:
        """R's default (type 7) quantiles of the values in a range."""
        if not len(shares):
            return np.empty(0)
        before, count = 0.0, self.count
        if within[0] > self.range[0] or within[1] < self.range[1]:
            before, count = self.total(lambda x: [x < within[0], (x >= within[0]) & (x <= within[1])])
        if not count:
            raise Misuse("no value lies between the boundary knots")
        if count > 2**53:
            raise Misuse("the frequency weights add up to more rows than can be counted exactly")
        place = (1 + (count - 1) * shares) - 1  # rounded as in R, which decides the side of a value at a cut
        low, high = np.split(self._ranked(before + np.concatenate([np.floor(place), np.ceil(place)])), 2)
        part = place - np.floor(place)
        return np.where(low == high, low, (1 - part) * low + part * high)

    def _ranked(self, ranks: Floats) -> Floats:
        """Order statistics, from 0. A sample brackets each, and only values inside a bracket are gathered."""
        rows = self._outline[4]
        stride = max(int(rows ** (1 / 3) / 4), 1) if rows > 2**16 else 1
        thinned = self.reduce(
            lambda x, counts: (x[::stride].copy(), None if counts is None else counts[::stride].copy()),
            self.argument,
            True,
        )
        sample, cumulative = _cumulate(thinned)
        if stride == 1:
            return sample[np.searchsorted(cumulative, ranks, side="right")]
        padded, shares = np.append(sample, np.inf), ranks / self.count
        margin = 2.5 * np.sqrt(stride / rows)
        while True:
            lows = padded[np.searchsorted(cumulative, (shares - margin) * cumulative[-1])]
            highs = padded[np.searchsorted(cumulative, (shares + margin) * cumulative[-1])]
            if (found := self._bracketed(ranks, np.where(shares <= margin, -np.inf, lows), highs)) is not None:
                return found
            margin *= 4

    def _bracketed(self, ranks: Floats, lows: Floats, highs: Floats) -> Floats | None:
        brackets = sorted(set(zip(lows.tolist(), highs.tolist(), strict=True)))

        def work(x: Floats, counts: Floats | None) -> list[Any]:
            x, cumulative = _cumulate([(x, counts)])
            cumulative = np.append(0.0, cumulative)
            ends = [(np.searchsorted(x, low), np.searchsorted(x, high, side="right")) for low, high in brackets]
            return [(cumulative[a], (x[a:b].copy(), np.diff(cumulative[a : b + 1]))) for a, b in ends]

        runs = self.reduce(work, self.argument, True)
        found = np.empty(len(ranks))
        for (low, high), parts in zip(brackets, zip(*runs, strict=True), strict=True):
            values, cumulative = _cumulate([inside for _, inside in parts])
            mine = (lows == low) & (highs == high)
            local = ranks[mine] - sum(below for below, _ in parts)
            if not len(values) or local.min() < 0 or local.max() >= cumulative[-1]:
                return None
            found[mine] = values[np.searchsorted(cumulative, local, side="right")]
        return found


def _cumulate(runs: list[tuple[Floats, Floats | None]]) -> tuple[Floats, Floats]:
    """The distinct values, and how many rows are at or below each."""
    values = np.concatenate([x for x, _ in runs])
    if runs[0][1] is None:
        distinct, counts = np.unique(values, return_counts=True)
        return distinct, np.cumsum(counts, dtype=float)
    distinct, codes = np.unique(values, return_inverse=True)
    weights = np.concatenate([counts for _, counts in runs if counts is not None])
    return distinct, np.cumsum(np.bincount(codes, weights, len(distinct)))


def _distinct(x: Floats) -> Floats:
    if len(x) > 1000 and (span := x.max() - (low := x.min())) < len(x):  # ticking off whole numbers beats sorting
        shifted, seen = x - low, np.zeros(int(span) + 1, bool)
        if low == np.floor(low) and abs(low) < 2**52 and ((places := shifted.astype(np.intp)) == shifted).all():
            seen[places] = True
            return np.flatnonzero(seen) + low
    ordered = np.sort(x)  # several times faster than np.unique's hashing
    return ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(x)]]
