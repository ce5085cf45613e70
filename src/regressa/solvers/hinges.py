"""What hinges max(x - c, 0) add to a linear model, for any places c, from running sums over the sorted rows.

A break lies in a gap between two neighbouring values of x. There its hinge is a mixture of two fixed columns, so the
best place in each gap has a closed form (Hudson 1966).
"""

from typing import NamedTuple

import numpy as np

from regressa.arrays import Array, Floats

_RESOLVED = 1e-11  # the share of a column's squares that other columns must leave, for it to count as new


class Ramps(NamedTuple):
    """Columns that are `level + slope * distance` from an anchor outwards on one side, and zero elsewhere."""

    side: Floats  # 1 for the right, -1 for the left
    anchor: Floats  # a value of x, times the side, so that greater is further out
    moments: Floats  # the sums out there of w, w distance and w distance²
    slope: Floats
    level: Floats
    products: Floats  # with each of the model's orthonormal columns, and last with its residuals

    def beside(self, other: "Ramps") -> "Ramps":
        return Ramps(*(np.concatenate(pair, axis=-1) for pair in zip(self, other, strict=True)))

    def raw_squares(self) -> Floats:
        zeroth, first, second = self.moments
        return self.slope * (self.slope * second + 2 * self.level * first) + self.level**2 * zeroth


def crossed(one: Ramps, other: Ramps) -> Floats:
    """The products of what the linear model leaves of each pair of columns."""

    def from_within(inner: Ramps, outer: Ramps) -> Floats:
        zeroth, first, second = outer.moments
        total, moment = outer.slope * first + outer.level * zeroth, outer.slope * second + outer.level * first
        return inner.level[:, None] * total + inner.slope[:, None] * (
            (outer.anchor - inner.anchor[:, None]) * total + moment
        )

    raw = np.where(one.anchor[:, None] <= other.anchor, from_within(one, other), from_within(other, one).T)
    return raw * (one.side[:, None] == other.side) - one.products[:-1].T @ other.products[:-1]


class Breaks(NamedTuple):
    gaps: Array  # gap i lies between the distinct values i and i + 1
    places: Floats
    gain: float  # the fall in the sum of squares


class Levels(NamedTuple):
    """Indicators to which the model's other columns are orthogonal."""

    codes: Array  # for each row; one past the last level where it has none
    totals: Floats  # of each level's weights

    def means(self, weighted: Floats) -> Floats:
        """For each row, the mean in its level, from values times the weights."""
        return np.append(np.bincount(self.codes, weighted, len(self.totals) + 1)[:-1] / self.totals, 0)[self.codes]

    def entries(self, weights: Floats) -> Floats:
        """Each row's entry in its orthonormal indicator, times its weight."""
        return weights * np.append(self.totals**-0.5, 0)[self.codes]


class Hinges:
    """Where the model has an intercept, max(c - x, 0) serves as well, and the shorter side keeps more digits."""

    def __init__(self, x: Floats, weights: Floats, columns: Floats, levels: Levels | None, two_sided: bool) -> None:
        """`x` is sorted. `columns` has the orthonormal ones and then the residuals as rows, each times the weights."""
        fresh, first_column = np.r_[True, x[1:] > x[:-1]], len(levels.totals) if levels else 0
        starts, own = np.flatnonzero(fresh), weights
        if len(starts) < len(x):
            x, weights, columns = x[starts], np.add.reduceat(weights, starts), np.add.reduceat(columns, starts, axis=1)
        self.values, count = x, len(x) - 1
        self.turn = turn = min(int(x.searchsorted(weights @ x / weights.sum())), count) if two_sided else 0
        self.moments, self.sums = np.zeros((3, count)), np.zeros((2, first_column + len(columns), count))
        if levels:  # each value is entered at the gap on its inner side
            runs = np.cumsum(fresh) - 1
            used = (runs != turn) & (levels.codes < first_column)
            np.add.at(self.sums[0], (levels.codes[used], (runs - (runs > turn))[used]), levels.entries(own)[used])
        for gaps, cells in ((slice(turn), slice(turn)), (slice(turn, None), slice(turn + 1, None))):
            inwards = slice(None, None, 1 if gaps.start is None else -1)
            steps = abs(np.diff(x[cells][inwards]))
            zeroth, first, second = self.moments[:, gaps][:, inwards]
            plain, distant = self.sums[..., gaps][..., inwards]
            np.cumsum(weights[cells][inwards], out=zeroth)
            np.cumsum(steps * zeroth[:-1], out=first[1:])
            np.cumsum(steps * (first[:-1] + first[1:]), out=second[1:])
            np.cumsum(columns[:, cells][:, inwards], axis=1, out=plain[first_column:])
            for row in plain[:first_column]:
                row[:] = row.cumsum()
            for row, out in zip(plain, distant, strict=True):  # one at a time, since there may be thousands
                np.cumsum(steps * row[:-1], out=out[1:])

    def gap_of(self, places: Floats) -> Array:
        """Among those that leave each end two values."""
        return np.clip(self.values.searchsorted(places, "right") - 1, 1, len(self.values) - 3)

    def below(self, breaks: Breaks) -> Floats:
        """The last value of each break's left segment. A value at a break goes left, unless the right needs it."""
        gaps, values = breaks.gaps, self.values
        on_value = values[gaps + 1] - breaks.places <= 1e-9 * (values[gaps + 1] - values[gaps])
        return values[gaps + (on_value & (np.diff(gaps, append=len(values) - 1) > 2))]

    def steps(self, gaps: Array) -> Ramps:
        side = np.where(gaps < self.turn, -1.0, 1.0)
        anchor, ones = side * self.values[gaps + (side > 0)], np.ones(len(gaps))
        return Ramps(side, anchor, self.moments.take(gaps, 1), 0 * ones, ones, self.sums[0].take(gaps, 1))

    def hinges(self, gaps: Array, places: Floats | None = None, steps: Ramps | None = None) -> Ramps:
        """Without places, they bend at their anchors."""
        steps = steps or self.steps(gaps)
        level = steps.slope if places is None else steps.anchor - steps.side * places
        products = self.sums[1].take(gaps, 1) + level * steps.products
        return steps._replace(slope=steps.level, level=level, products=products)

    def movable(self, gaps: Array, places: Floats) -> Ramps:
        """Hinges, and their derivatives by their places."""
        steps = self.steps(gaps)
        return self.hinges(gaps, places, steps).beside(steps)

    def at(self, gaps: Array, places: Floats) -> Breaks:
        order = np.argsort(gaps)
        effects = whitening(hinges := self.hinges(gaps[order], places[order])) @ hinges.products[-1]
        return Breaks(gaps[order], places[order], float(effects @ effects))

    def gains(self, tried: Ramps, held: Ramps) -> Floats:
        """The fall in the sum of squares for each of the tried columns, together with all the held ones."""
        base, ((effect, _, squares),) = _beyond(held, tried)
        return base + np.where(squares > _RESOLVED * tried.raw_squares(), effect**2 / squares, 0.0)

    def scan(self, gaps: Array, held: Ramps, *, jump: bool = False) -> tuple[int, float, float]:
        """The best gap and place for one more break, and the fall in the sum of squares with it.

        With `jump`, the two segments need not meet.
        """
        hinges = self.hinges(gaps, None, steps := self.steps(gaps))
        base, ((a, one, aa), (b, other, bb)) = _beyond(held, hinges, steps)
        ab = steps.moments[1] - np.einsum("ij,ij->j", one, other)
        width, (zeroth, first, second) = self.values[gaps + 1] - self.values[gaps], steps.moments
        inside = (b * aa - a * ab) / (a * bb - b * ab)
        inside = np.nan_to_num(inside, posinf=0, neginf=0) if jump else np.fmin(np.fmax(inside, 0), width)
        t = np.array([0 * width, width, inside])
        squares = aa + t * (2 * ab + t * bb)
        gains = np.where(squares > _RESOLVED * (second + t * (2 * first + t * zeroth)), (a + t * b) ** 2 / squares, 0)
        kind, best = divmod(int(gains.argmax()), len(gaps))
        place = steps.side[best] * (steps.anchor[best] - t[kind, best])
        return int(gaps[best]), float(place), base + float(gains[kind, best])


def whitening(ramps: Ramps) -> Floats:
    """The combinations of the columns that are orthonormal once the linear model is taken out."""
    norms = np.sqrt(ramps.raw_squares()) + 1e-150
    values, vectors = np.linalg.eigh(crossed(ramps, ramps) / norms / norms[:, None])
    kept = values > _RESOLVED
    return vectors.T[kept] / np.sqrt(values[kept, None]) / norms


def _beyond(held: Ramps, *tried: Ramps) -> tuple[float, list[tuple[Floats, Floats, Floats]]]:
    """The held columns' gain. For the others: their product with what is left, their projections and own squares."""
    white = whitening(held)
    effects, found = white @ held.products[-1], []
    for each in tried:
        shared = white @ crossed(held, each) if len(white) else np.empty((0, len(each.side)))
        along = np.vstack([each.products[:-1], shared])
        found.append(
            (each.products[-1] - effects @ shared, along, each.raw_squares() - np.einsum("ij,ij->j", along, along))
        )
    return float(effects @ effects), found
