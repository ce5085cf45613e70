"""The search for a Gaussian process's hyperparameters: many starts on few rows, then the best of them on all."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, product

import numpy as np

from regressa import progress
from regressa.arrays import Floats
from regressa.kernels.climbing import Summit, climb
from regressa.kernels.clues import likely_periods, telling_columns
from regressa.kernels.covariances import Covariance
from regressa.kernels.distances import squared_distances
from regressa.kernels.evidence import Evidence, Observed, Repeats, merged
from regressa.kernels.neighbours import close_groups
from regressa.kernels.notation import Notation
from regressa.threads import ordered_map

LEAST_NOISE = 1e-10  # of the response's variance
SPREAD_ROWS = 2000  # beyond the exact size, so many rows from all over take part in the search
_NEAR_ROWS, _NEIGHBOURHOODS = 1000, 6
_FEW = 400
_RANGES = {"variance": (1e-8, 1e5), "length": (1e-6, 1e4), "period": (1e-7, 1e3)}
_REACHES = (3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003)  # length scales to try, as shares of a usual distance


class Search:
    """`noise` is its variance if that is fixed.

    The penalty is that of two weak priors. A kernel's log length scales spread about their mean with heavy tails,
    so that few rows cannot single out columns by chance. The noise's standard deviation is uniform, so that a rough
    function takes the noise's place only on evidence.
    """

    def __init__(self, notation: Notation, noise: float | None, penalised: bool) -> None:
        self.notation, self.penalised, parameters = notation, penalised, notation.parameters
        ranges = [_RANGES[each.kind] if each.fixed is None else (each.fixed / each.unit,) * 2 for each in parameters]
        self.low, self.high = np.log([*ranges, (LEAST_NOISE, 1e15) if noise is None else (noise, noise)]).T
        self.atoms = list(notation.node.atoms())
        self._pools = [own[self.low[own] < self.high[own]] for own in (np.unique(a.lengths) for a in self.atoms)]
        self._pools = [own for own in self._pools if len(own) > 1]
        self._ticks: Iterator[int] = count()
        self._repeats, self._usual_weight = Repeats(), 1.0
        self.copies = 1.0  # of a usual row, which together have the noise of one

    def run(self, rows: Observed, whole: bool, random: np.random.Generator) -> Summit:
        """On all the rows if `whole`. Otherwise on some from all over, and on some neighbourhoods for the detail."""
        if (self.low == self.high).all():
            return Summit(self.low, np.empty(0), converged=True)
        rows, self._repeats = merged(rows)
        if self.penalised and self._repeats.copied:  # they would drive the noise to zero, and the fit through every row
            self.copies += self._repeats.df / len(rows.y) * (self.low[-1] < self.high[-1])
            self._repeats, self._usual_weight = Repeats(), float(rows.weights.mean())
        size = len(rows.y)
        rows = rows.take(random.permutation(size)) if size > _FEW else rows
        final = [rows]
        if not whole and size > SPREAD_ROWS:
            final = [rows.take(slice(SPREAD_ROWS)), *_neighbourhoods(rows, _NEIGHBOURHOODS, _NEAR_ROWS)]
        # A thin sample misses quick changes, and neighbourhoods miss slow ones, so each proposes its own optima.
        views = [[rows.take(slice(_FEW))], *([_neighbourhoods(rows, 2, _FEW // 2)] if size > 2 * _FEW else [])]
        found = self._explore(views, rows)
        self._ticks = progress.track(count(), None, "marginal likelihood")
        try:
            if size <= _FEW:
                return self._climb(final, found[0], 1e-6)
            known = [self._grown(each, sum(len(block.y) for block in final) / _FEW) for each in _distinct(found)]
            if in_blocks := whole and size > 5 * _FEW:
                known = _distinct(
                    [self._climb_in_blocks(rows, each, 8 if size < 8 * _FEW else 16, 2.0) for each in known]
                )
            values = [self._merit(final, each.point) for each in known] if len(known) > 1 else [0.0]
            best = known[int(np.argmax(values))]
            if in_blocks:  # its length scales now give better blocks
                best = self._climb_in_blocks(rows, best, 8, 0.1)
            return self._climb(final, best, min(2e-8 * size**2, 0.2))
        finally:
            self._ticks.close()  # type: ignore[attr-defined]

    def _climb(self, blocks: Sequence[Observed], start: Summit, tolerance: float) -> Summit:
        return climb(partial(self._evaluate, blocks), start, (self.low, self.high), tolerance)

    def _climb_in_blocks(self, rows: Observed, start: Summit, parts: int, tolerance: float) -> Summit:
        """On a likelihood that costs a tenth as much or less, and peaks close by (after Vecchia 1988).

        It is that of a thin sample, times that of each of `parts` blocks of close rows given its share of the sample.
        """
        scale, thin = np.zeros(rows.x.shape[1]), 2 * len(rows.y) // parts
        for atom in self.atoms:
            if atom.name not in ("linear", "periodic"):
                np.maximum.at(scale, atom.columns, np.exp(-start.point[atom.lengths]))
        places = np.clip(rows.x, *np.quantile(rows.x, [0.05, 0.95], axis=0))  # outliers must not choose the cuts
        groups = close_groups(places * (scale if scale.any() else 1.0), len(rows.y) // parts + 1)
        blocks = [rows.take(slice(thin)), *map(rows.take, groups)]
        given = [rows.take(own) for group in groups if len(own := group[group < thin])]
        return climb(partial(self._evaluate, blocks, given=given), start, (self.low, self.high), tolerance)

    def _evaluate(
        self, blocks: Sequence[Observed], logs: Floats, given: Sequence[Observed] = ()
    ) -> tuple[float, Callable[[], Floats]]:
        """The blocks count as independent, and the likelihoods of those `given` divide theirs."""
        next(self._ticks)
        prior, pull = self._prior(logs)
        scatter = self._repeats.squares * np.exp(-logs[-1])
        prior -= (self._repeats.df * logs[-1] + scatter) / 2
        pull[-1] += (scatter - self._repeats.df) / 2
        signs, over = np.repeat([1.0, -1.0], [len(blocks), len(given)]), ordered_map if given else map
        try:
            parts = list(over(partial(Evidence, Covariance(self.notation.node, logs)), [*blocks, *given]))
        except np.linalg.LinAlgError:
            return -np.inf, lambda: pull
        value = float(signs @ [part.loglik for part in parts]) + prior
        return value if value == value else -np.inf, lambda: signs @ list(over(Evidence.gradient, parts)) + pull

    def _prior(self, logs: Floats) -> tuple[float, Floats]:
        """Its logarithm, and the gradient of that."""
        value, gradient = 0.0, np.zeros(len(logs))
        if self.penalised:
            value, gradient[-1] = logs[-1] / 2, 0.5
            for own in self._pools:
                gaps = logs[own] - logs[own].mean()
                value -= 2 * np.log1p(gaps**2 / 2).sum()
                pull = 2 * gaps / (1 + gaps**2 / 2)
                gradient[own] = pull.mean() - pull
        return value, gradient

    def _explore(self, views: Sequence[list[Observed]], rows: Observed) -> list[Summit]:
        """The optima that each view of the rows leads to; the first view's best comes first."""
        periods = {
            place: np.log(likely_periods(rows.x, rows.y, column))
            for atom in self.atoms
            for column, place in zip(atom.columns.tolist(), atom.periods.tolist(), strict=False)
            if self.low[place] < self.high[place]
        }
        telling = telling_columns(rows.x, rows.y) if self._pools else []

        def reach(view: list[Observed], points: list[Floats]) -> list[Summit]:
            starts = [Summit(each, self._curvature(each, view)) for each in {p.tobytes(): p for p in points}.values()]
            climbs = ordered_map(lambda start: self._climb(view, start, 1e-2), starts)
            return sorted(progress.track(climbs, len(starts), "starts"), key=lambda each: -each.value)

        result = []
        for view in views:
            merit = partial(self._merit, view)
            points = self._starts(merit, periods, view is views[0], telling)
            found = reach(view, [self._with_periods(point, periods, merit) for point in points])
            if len(self.atoms) > 1 and (revived := self._revived(found[0].point)):
                found = sorted(found + reach(view, [max(revived, key=merit)]), key=lambda each: -each.value)
            result += found
        return result

    def _merit(self, blocks: Sequence[Observed], logs: Floats) -> float:
        return self._evaluate(blocks, logs)[0]

    def _starts(
        self, merit: Callable[[Floats], float], periods: dict[int, Floats], widely: bool, telling: list[tuple[int, ...]]
    ) -> list[Floats]:
        points = []
        # Parts of a sum that start alike would stay alike, so they start apart, in either order.
        for tilt in (0.2, 5.0) if sum(len(atom.lengths) > 0 for atom in self.atoms) > 1 else (1.0,):
            grid = [self._point(reach, noise, tilt, periods) for reach in _REACHES for noise in (0.5, 0.01)]
            points.append(max(grid, key=merit))
            if widely:
                points += [self._point(reach, noise, tilt, periods) for reach, noise in ((2.0, 0.3), (0.4, 0.03))]
        for columns in telling:
            grid = [self._point(20.0, 0.2, 1.0, periods) for _ in _REACHES]
            for point, reach in zip(grid, _REACHES, strict=True):
                for atom in self.atoms:
                    if atom.name not in ("linear", "periodic"):
                        point[atom.lengths[np.isin(atom.columns, columns)]] = np.log(reach)
            points.append(max(np.clip(grid, self.low, self.high), key=merit))
        return points

    def _revived(self, best: Floats) -> list[Floats]:
        """One part at a time takes over most of the noise, at each length scale. It may have been copying another."""
        points = []
        for atom, reach in product(self.atoms, _REACHES):
            if atom.name not in ("linear", "periodic") and atom.variance >= 0:
                points.append(point := best.copy())
                point[atom.lengths] = np.log(reach) + np.log(len(np.unique(atom.lengths))) / 2
                point[[atom.variance, -1]] = best[-1] - np.log(self._usual_weight), best[-1] - 2
        return [np.clip(point, self.low, self.high) for point in points]

    def _with_periods(self, point: Floats, periods: dict[int, Floats], merit: Callable[[Floats], float]) -> Floats:
        for place, choices in [*periods.items()] * min(len(periods), 2):
            trials = np.tile(point, (len(choices), 1))
            trials[:, place] = np.clip(choices, self.low[place], self.high[place])
            point = max(trials, key=merit)
        return point

    def _point(self, reach: float, noise: float, tilt: float, periods: dict[int, Floats]) -> Floats:
        logs = np.zeros(len(self.low))
        logs[-1] = np.log(noise * self._usual_weight)
        for atom in self.atoms:
            width = len(np.unique(atom.lengths))
            if atom.variance >= 0:
                logs[atom.variance] = -np.log(1 + len(atom.columns)) * (atom.name == "linear")
            if atom.name == "periodic":
                logs[atom.lengths] = np.log(width) / 2
            elif width:
                logs[atom.lengths] = np.log(reach) + np.log(width) / 2
                reach *= tilt
                tilt = tilt**0.5
        for place, choices in periods.items():
            logs[place] = choices[0]
        return np.clip(logs, self.low, self.high)

    def _curvature(self, point: Floats, blocks: Sequence[Observed]) -> Floats:
        """A guess: each row tells of the noise, each wiggle of a length scale, and each cycle of a period."""
        rows = sum(len(block.y) for block in blocks)
        diagonal = np.full(len(point), 1 + rows**0.5 / 4)
        diagonal[-1] = 1 + rows / 4 + self._repeats.df / 2
        for atom in self.atoms:
            diagonal[atom.periods] = rows * (1 + (2 * np.pi * np.exp(-point[atom.periods])) ** 2)
        return np.diag(diagonal)

    def _grown(self, summit: Summit, factor: float) -> Summit:
        """Its curvature, guessed for `factor` times the rows."""
        scale = np.full(len(summit.point), factor**0.25)
        scale[[-1, *(place for atom in self.atoms for place in atom.periods)]] = factor**0.5
        return summit._replace(curvature=summit.curvature * np.outer(scale, scale))


def _neighbourhoods(rows: Observed, number: int, size: int) -> list[Observed]:
    """The nearest rows to each of the first few, which are in random order. No row comes twice."""
    squares, blocks = squared_distances(rows.x[:number], rows.x), []
    for distances in squares[: len(rows.y) // size]:
        nearest = np.argsort(distances, kind="stable")[:size]
        squares[:, nearest] = np.inf
        blocks.append(rows.take(nearest))
    return blocks


def _distinct(summits: Sequence[Summit]) -> list[Summit]:
    kept: list[Summit] = []
    for each in summits:
        gaps = (each.point - other.point for other in kept)
        if all(gap @ each.curvature @ gap > 1 for gap in gaps):
            kept.append(each)
    return kept
