"""The best places for a broken line's breaks."""

from collections.abc import Iterator
from itertools import combinations, pairwise

import numpy as np

from regressa.arrays import Array, Floats
from regressa.solvers.hinges import Breaks, Hinges, crossed, whitening

_GRID = 96
_NEAR = 256
_WORK = 2**16


class Search:
    """One break is found exactly. More are placed on a grid, two at a time, and the best few sets are then refined."""

    def __init__(self, hinges: Hinges, squares: float, seed: int) -> None:
        self.hinges, self.rounding, self.random = hinges, 1e-13 * squares, np.random.default_rng(seed)
        self.squares, self.last = squares, len(hinges.values) - 3
        self.few = self.last <= 4 * _NEAR  # then each gap matters, and trying many costs little
        self.gaps = self._spread(_GRID)
        shares = (0.0, 1.0) if self.last <= _GRID else (0.5,)
        low, high = hinges.values[self.gaps, None], hinges.values[self.gaps + 1, None]
        self.gaps, self.places = self.gaps.repeat(len(shares)), (low + (high - low) * shares).ravel()
        self._coarse = self._spread(_NEAR * (1 + 3 * self.few))

    def each(self, most: int) -> Iterator[Breaks]:
        """For one break, then two, and so on. Each starts from the one before, so it is no worse."""
        hinges, none = self.hinges, np.empty(0, np.intp)
        held, size = hinges.hinges(none), max(_WORK // len(hinges.sums[0]), 1024)
        runs = (np.arange(start, min(start + size, self.last + 1)) for start in range(1, self.last + 1, size))
        gap, place, gain = max((hinges.scan(run, held) for run in runs), key=lambda found: found[2])
        yield (best := Breaks(np.array([gap]), np.array([place]), gain))
        for count in range(2, most + 1):
            starts = [*self._added(best), *self._jumping(best), *self._on_grid(count, best)]
            tight = 1 + 2 * np.arange(count)  # always allowed, where the values are too few for anything else
            starts = starts or [hinges.at(tight, hinges.values[tight])]
            yield (best := self._best_of(starts))

    def _best_of(self, starts: list[Breaks]) -> Breaks:
        """A start is passed over if it lies much further behind than refining has made up for any other."""
        found: list[Breaks] = []
        made_up = 0.0
        for start in sorted(starts, key=lambda each: -each.gain):
            lead = max((each.gain for each in found), default=-np.inf)
            if start.gain + 3 * made_up + 4 * (self.squares - lead) / self.last >= lead:
                found.append(self._refined(start, found))
                made_up = max(made_up, found[-1].gain - start.gain)
        return max(found, key=lambda each: each.gain)

    def _spread(self, count: int) -> Array:
        """Gaps evenly among the values, evenly along the axis, and crowding towards the ends."""
        if self.last <= 2 * count:
            return np.arange(1, self.last + 1)
        values, ends = self.hinges.values, np.geomspace(1, self.last / count, 8).astype(np.intp)
        even = self.hinges.gap_of(np.linspace(values[1], values[-2], count // 2))
        return np.unique(np.r_[np.linspace(1, self.last, count).astype(np.intp), even, ends, self.last + 1 - ends])

    def _best_beside(self, gaps: Array, places: Floats, tried: Array) -> Breaks | None:
        """Each segment keeps two values of its own, so that its slope is determined."""
        tried = tried[(tried >= 1) & (tried <= self.last) & (abs(tried - gaps[:, None]) >= 2).all(axis=0)]
        if not len(tried):
            return None
        gap, place, gain = self.hinges.scan(tried, self.hinges.hinges(gaps, places))
        at = gaps.searchsorted(gap)
        return Breaks(np.r_[gaps[:at], gap, gaps[at:]], np.r_[places[:at], place, places[at:]], gain)

    def _added(self, fewer: Breaks) -> list[Breaks]:
        found = self._best_beside(fewer.gaps, fewer.places, self._coarse)
        return [found] if found else []

    def _jumping(self, fewer: Breaks) -> list[Breaks]:
        """A jump in the data takes two breaks side by side, which a grid is too coarse to see."""
        hinges, found = self.hinges, []
        for place in range(len(fewer.gaps)):
            gaps, places = np.delete(fewer.gaps, place), np.delete(fewer.places, place)
            tried = self._coarse[(self._coarse > 1) & (self._coarse < self.last)]
            for _ in range(2 - self.few):
                if not len(tried := tried[(abs(tried - gaps[:, None]) >= 3).all(axis=0)]):
                    break
                gap = hinges.scan(tried, hinges.hinges(gaps, places), jump=True)[0]
                found.append(hinges.at(np.r_[gaps, gap - 1, gap + 1], np.r_[places, hinges.values[gap : gap + 2]]))
                reach = 2 * self.last // _NEAR
                tried = np.arange(max(gap - reach, 2), min(gap + reach, self.last))
        return sorted(found, key=lambda each: -each.gain)[:2]

    def _on_grid(self, count: int, fewer: Breaks) -> list[Breaks]:
        size, ramps = len(self.gaps), self.hinges.hinges(self.gaps, self.places)
        norms = np.sqrt(ramps.raw_squares())
        gram, effects = crossed(ramps, ramps) / norms / norms[:, None], ramps.products[-1] / norms
        apart = abs(self.gaps - self.gaps[:, None]) >= 2

        def pairs(held: list[int]) -> Floats:
            """The gain of every pair of places, beside the held ones."""
            values, vectors = np.linalg.eigh(gram[held][:, held])
            white = vectors.T / np.sqrt(np.maximum(values, 1e-11))[:, None]
            shared, own = white @ gram[held], white @ effects[held]
            left, free = gram - shared.T @ shared, apart[held].all(axis=0)
            free &= left.diagonal() > 1e-10
            unit = np.where(free, left.diagonal(), np.inf) ** -0.5
            z, cosine = (effects - own @ shared) * unit, left * unit * unit[:, None]
            sine = 1 - cosine * cosine
            gains = (own @ own + z * z)[:, None] + (z - cosine * z[:, None]) ** 2 / sine
            return np.where(apart & free & free[:, None] & (sine > 1e-10), gains, -1.0)

        found: dict[tuple[int, ...], float] = {}
        tried: dict[tuple[int, ...], tuple[tuple[int, ...], float]] = {}

        def completed(held: tuple[int, ...]) -> tuple[tuple[int, ...], float]:
            if held not in tried:
                gains = pairs(list(held))
                peaks = [(tuple(sorted((*held, *pair))), gains[pair]) for pair in _peaks(gains, 8 if count == 2 else 2)]
                found.update(peaks)
                tried[held] = peaks[0] if peaks else (held, -1.0)
            return tried[held]

        before = np.minimum(self.gaps.searchsorted(fewer.gaps), size - 1)
        starts = [np.delete(before, place) for place in range(count - 1)]
        if count == 3:  # nearly every triple can be tried
            singles = sorted(range(0, size, size // 40 + 1), key=lambda place: -completed((place,))[1])
            starts += [np.array([place]) for place in singles[:3]]
        starts += [self.random.choice(size, count - 2, replace=False) for _ in range(8 * (count > 3))]
        moves = list(combinations(range(count), 2) if count <= 5 else pairwise(range(count)))
        for start in starts:
            if not apart[start][:, start][np.triu_indices(count - 2, 1)].all():
                continue
            chosen, gain = completed(tuple(sorted(start.tolist())))
            for _ in range(10 * (gain >= 0)):
                options = (completed(tuple(k for j, k in enumerate(chosen) if j not in move)) for move in moves)
                if not (better := next((each for each in options if each[1] > gain * (1 + 1e-9)), None)):
                    break
                chosen, gain = better
        leading = sorted(found, key=found.__getitem__, reverse=True)[: 8 if self.few else 3]
        return [self.hinges.at(self.gaps[list(each)], self.places[list(each)]) for each in leading]

    def _refined(self, best: Breaks, known: list[Breaks]) -> Breaks:
        """Moves of all the breaks together, and exact ones of each alone, until none helps."""
        near = np.arange(-_NEAR, _NEAR + 1)
        for _ in range(50):
            before = (best := self._moved_together(best)).gain
            if any(np.array_equal(best.gaps, each.gaps) and best.gain <= each.gain + self.rounding for each in known):
                break
            for place in range(len(best.gaps)):
                tried = self._coarse if self.few else np.r_[best.gaps[place] + near, self._coarse]
                found = self._best_beside(np.delete(best.gaps, place), np.delete(best.places, place), tried)
                best = found if found and found.gain > best.gain + self.rounding else best
            behind = any(each.gain > best.gain + (self.squares - each.gain) / self.last for each in known)
            if best.gain == before and (behind or (best := self._hopped(best)).gain == before):
                break
        return best

    def _moved_together(self, best: Breaks) -> Breaks:
        """Gauss and Newton's steps, which are exact where no break leaves its gap."""
        for _ in range(20):
            move = self._move(best.gaps, best.places)
            for share in (1, 0.5, 0.2):
                found = self._allowed(np.sort(best.places + share * move))
                if found and found.gain >= best.gain - self.rounding:
                    break
            else:
                return best
            if found.gain <= best.gain + self.rounding or np.array_equal(found.gaps, best.gaps):
                return found
            best = found
        return best

    def _hopped(self, best: Breaks) -> Breaks:
        """Where values are few, two neighbouring breaks may gain only if both change their gaps."""
        values, start = self.hinges.values, best
        for place in range((len(best.gaps) - 1) * self.few):
            for shift in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
                gaps = start.gaps.copy()
                gaps[place : place + 2] += shift
                if gaps[0] >= 1 and gaps[-1] <= self.last and (np.diff(gaps) >= 2).all():
                    low, high = values[gaps], values[gaps + 1]
                    found = self.hinges.at(gaps, np.clip(low + self._move(gaps, low), low, high))
                    best = found if found.gain > best.gain + self.rounding else best
        return best

    def _move(self, gaps: Array, places: Floats) -> Floats:
        white = whitening(ramps := self.hinges.movable(gaps, places))
        changes, jumps = (white @ ramps.products[-1] @ white).reshape(2, -1)
        return np.where(changes == 0, 0.0, -ramps.side[: len(gaps)] * jumps / changes)

    def _allowed(self, places: Floats) -> Breaks | None:
        gaps, values = self.hinges.gap_of(places), self.hinges.values
        return self.hinges.at(gaps, np.clip(places, values[1], values[-2])) if (np.diff(gaps) >= 2).all() else None


def _peaks(gains: Floats, count: int) -> list[tuple[int, int]]:
    """The highest entries of a symmetric table, each clear of the ones before."""
    left, found = gains.copy(), []
    for _ in range(count):
        row, column = divmod(int(left.argmax()), len(left))
        if left[row, column] < 0:
            break
        found.append((row, column))
        rows, columns = (slice(max(each - 3, 0), each + 4) for each in (row, column))
        left[rows, columns] = left[columns, rows] = -1
    return found
