"""The local polynomial at any points, without interpolation (Cleveland and Devlin 1988)."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regressa import progress
from regressa.arrays import Floats, Integers
from regressa.kernels.distances import spans, squared_distances
from regressa.kernels.neighbours import close_groups, distinct_rows, extent
from regressa.kernels.polynomials import Monomial, influence, monomials, products
from regressa.kernels.pyramid import Pyramid
from regressa.threads import import_aside, ordered_map

if TYPE_CHECKING:
    from regressa.kernels.radii import Leaves

# The rows of a result. With l the weights that the responses have in the fit, and w the prior weights:
FIT, VARIANCE, SQUARES, OWN, SMOOTH = range(5)
# the fit; the sum of l^2 / w; the sum of l^2; l / w for a row at the point itself; a distance over which none can jump.

PROMISED = 1e-3  # the most that a shortcut may move a fit, as a share of the response's standard deviation
VARIANCES = 0.01  # and their relative error

_CELLS = 2**16
_COMPILED_FROM = 5000  # rows
_ON_EDGE = 1e-9  # rows this near to the radius would be inside it only by rounding
_FARTHEST = 1e50
_WORST_INFLATION, _WORST_CANCELLATION = 1e7, 30


class Neighbourhood(NamedTuple):
    span: float
    degree: int
    width: int  # the leading columns, which enter the polynomial; the others count only in distances

    def rows(self, count: int) -> int:
        return min(count, math.floor(count * min(self.span, 1) + 1e-5))

    def terms(self, x: Floats) -> list[Monomial]:
        """Without those that indicators make redundant."""
        two = [self.degree == 2 and ((each == each.min()) | (each == each.max())).all() for each in x.T[: self.width]]
        return [
            term
            for term in monomials(self.width, self.degree)
            if len(term) < 2 or not (two[term[0]] and two[term[1]]) or (term[0] != term[1] and x[:, term].prod(1).any())
        ]


class Smoother:
    """A single column must be sorted. `robust` multiplies the prior weights."""

    def __init__(self, x: Floats, y: Floats, weights: Floats, robust: Floats | None, local: Neighbourhood) -> None:
        self.x, self.local, self.terms = x, local, local.terms(x)
        self.rows, self.stretch = local.rows(len(x)), math.sqrt(max(local.span, 1))
        self.amounts = np.empty((4, len(x)))  # the weights, then what FIT, VARIANCE and SQUARES are sums of
        self.amounts[0] = weights if robust is None else weights * robust
        np.multiply(self.amounts[0], y, out=self.amounts[1])
        np.multiply(self.amounts[0], 1.0 if robust is None else robust, out=self.amounts[2])
        np.square(self.amounts[0], out=self.amounts[3])
        self.usual, self._y = self.amounts[0].mean() * self.rows, y
        self._boxed = len(x) > _COMPILED_FROM and x.shape[1] > 2  # in fewer columns, close points share a thin shell

    @cached_property
    def deviation(self) -> float:
        """Of the responses: the lesser of that with the weights and that without."""
        weight, total = self.amounts[:2].sum(axis=1)
        return min(math.sqrt(np.square(self._y - total / weight) @ self.amounts[0] / weight), float(self._y.std()))

    def at(self, points: Floats, errors: bool = True) -> Floats:
        """Without `errors`, the rows VARIANCE and SQUARES may be left as zero."""
        if self.x.shape[1] == 1:
            return self.in_groups(self._on_line, points, _CELLS // self._line[2].size)
        return self.in_groups(partial(self._by_moments, errors=errors), points, 96)

    def in_groups(self, work: Callable[[Floats], Floats], points: Floats, size: int) -> Floats:
        """The results of `work` for groups of close points."""
        if self.x.shape[1] > 1 and len(self.x) > _COMPILED_FROM:
            import_aside("regressa.kernels.local_loops", "the code for loess")
        if self._boxed:
            _ = self._leaves  # now, and not in each thread
        points, places = distinct_rows(np.clip(points, -_FARTHEST, _FARTHEST))
        result, groups = np.empty((5, len(points))), close_groups(points, size)
        found = progress.track(ordered_map(lambda rows: work(points[rows]), groups), len(groups), "local fits")
        for rows, values in zip(groups, found, strict=True):
            result[:, rows] = values
        return result[:, places]

    def operator(self) -> Floats:
        """The matrix that turns the responses into the fitted values."""

        def work(rows: slice) -> Floats:
            points = self.x[rows]
            return self._shares(points, self.radii(points), self.x.T[:, None], self.amounts[:1])[0]

        return np.vstack(list(ordered_map(work, spans(len(self.x), _CELLS // len(self.x))))) * self.amounts[0]

    @cached_property
    def _line(self) -> tuple[Floats, Floats, Pyramid, Floats]:
        """The distinct values with their amounts, and the points at which the neighbourhood moves on by a row."""
        line = x = self.x[:, 0]
        amounts = self.amounts
        if not (fresh := np.append(True, x[1:] != x[:-1])).all():
            x, amounts = x[fresh], np.add.reduceat(amounts, np.flatnonzero(fresh), axis=1)
        return x, amounts, Pyramid(x, amounts), (line[: len(line) - self.rows] + line[self.rows :]) / 2

    @cached_property
    def _leaves(self) -> "Leaves":
        import_aside("regressa.kernels.radii", "the code for loess")
        from regressa.kernels.radii import Leaves

        return Leaves(self.x)

    def radii(self, points: Floats) -> Floats:
        return self._leaves.radii(points, self.rows) * self.stretch if self._boxed else self._radii(points, self.x)

    def _radii(self, points: Floats, x: Floats, nearer: int = 0) -> Floats:
        """`nearer` counts the neighbours that all the points have, and that are not in `x`."""
        if x.shape[1] == 1:
            first = np.searchsorted(self._line[3], points[:, 0])
            return np.maximum(points - x[first], x[first + self.rows - 1] - points)[:, 0] * self.stretch
        radii = np.empty(len(points))
        for some in spans(len(points), max(4 * _CELLS // len(x), min(32, 2**22 // len(x)))):
            squares = squared_distances(points[some], x)
            squares.partition(last := self.rows - nearer - 1)
            radii[some] = squares[:, last]
        return np.sqrt(radii) * self.stretch

    def _on_line(self, points: Floats) -> Floats:
        (x, amounts, pyramid, _), radii = self._line, self.radii(points)
        if len(x) <= pyramid.size:
            return self._from_rows(points, radii, x[:, None], amounts)
        result = np.full((5, len(points)), np.nan)
        for breaks in (3, 9):  # nodes in a gap between clumps cost digits, so a second try opens the runs there too
            if (lost := np.isnan(result[FIT])).any():
                ends = points[lost] + radii[lost, None] * np.linspace(-1, 1, breaks)
                nodes, own = pyramid.opened(np.searchsorted(x, ends))
                result[:, lost] = self._solved(points[lost], radii[lost], nodes[None], own)
        if (lost := np.isnan(result[FIT])).any():
            result[:, lost] = self._from_rows(points[lost], radii[lost], x[:, None], amounts)
        return result

    def _by_moments(self, points: Floats, errors: bool) -> Floats:
        """The normal equations of close points, as matrix products. Ill-conditioned ones are solved again."""
        middle = points.mean(axis=0)
        distances = np.sqrt(np.square(self._columns - middle[:, None]).sum(axis=0))
        reach = np.sqrt(np.square(points - middle).sum(axis=1).max())
        radii = self.radii(points) if self._boxed else self._radii_by_shell(points, distances, reach)
        near = np.flatnonzero(distances <= radii.max() * (1 + 1e-8) + reach)
        middle = np.clip(np.clip(middle, points.min(axis=0), points.max(axis=0)), *self._box)  # exact where they agree
        parts = (near[some] for some in spans(len(near), _CELLS // 48))
        blocks = ((self._columns.take(part, axis=1), self.moments(part, middle, errors)) for part in parts)
        result = self.from_moments(points, radii, middle, blocks, errors)
        if (lost := np.isnan(result[FIT])).any():
            result[:, lost] = self._from_rows(points[lost], radii[lost], self.x[near], self.amounts[:, near])
        return result

    def _radii_by_shell(self, points: Floats, distances: Floats, reach: float) -> Floats:
        """Of points within `reach` of a place from which the rows have these distances."""
        radius = np.partition(distances, self.rows - 1)[self.rows - 1]
        # By the triangle inequality, only the rows of a shell can be the last of any point's neighbours.
        inside, slack = distances < radius * (1 - 1e-8) - 2 * reach, radius * (1 + 1e-8) + 2 * reach
        shell = self.x.compress(~inside & (distances <= slack), axis=0)
        return self._radii(points, shell, int(np.count_nonzero(inside)))

    def summed(self, errors: bool) -> int:
        """How many moments a row has."""
        return len(self.terms) + len(self._pairs[0]) * (3 - self._plain if errors else 1)

    def moments(self, rows: Integers, middle: Floats, errors: bool) -> Floats:
        """For each row, its terms times its weighted response, then their products times each kind of weight."""
        powers = products(self._columns.take(rows, axis=1) - middle[:, None], self._pairs[0])
        amounts, size = self.amounts.take(rows, axis=1), len(self.terms)
        result = np.empty((self.summed(errors), len(rows)))
        np.multiply(powers[:size], amounts[1], out=result[:size])
        for start, kind in zip(range(size, len(result), len(powers)), (0, 2, 3), strict=False):
            np.multiply(powers, amounts[kind], out=result[start : start + len(powers)])
        return result.T

    def from_moments(
        self, points: Floats, radii: Floats, middle: Floats, blocks: Iterable[tuple[Floats, Floats]], errors: bool
    ) -> Floats:
        """A block has the columns of some places, and their moments. NaN where the equations are ill-conditioned."""
        every, pairs, size = *self._pairs, len(self.terms)
        totals, inverses = np.zeros((len(points), size + 3 * len(every))), 1 / np.maximum(radii**2, 1e-300)
        for columns, own in blocks:
            (weights, squares), plain = self._weights(points, inverses, columns), self.summed(False)
            totals[:, :plain] += weights @ own[:, :plain]
            if errors:
                totals[:, plain : own.shape[1]] += squares @ own[:, plain:]
        sums, moments = totals[:, :size], np.hsplit(totals[:, size:], 3)
        gram = moments[0][:, pairs]
        diagonal = np.diagonal(gram, axis1=1, axis2=2)
        unit = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
        units = unit[:, None] * unit[..., None]
        at = products((points - middle).T, self.terms).T
        absent = (diagonal == 0) & (at == 0)  # such as the terms of a level that is out of reach
        inverse = np.linalg.inv(gram * units + (absent + 1e-13)[:, None] * np.eye(size))
        inflation = np.diagonal(inverse, axis1=1, axis2=2)
        inverse = inverse * units
        shape = np.vecdot(inverse, at[:, None])
        shape += np.vecdot(inverse, (at - np.vecdot(gram, shape[:, None]))[:, None])  # undoes the small ridge
        forms = np.zeros((2, len(points)))
        for kind in range(1, 3 - self._plain if errors else 1):
            forms[kind - 1 :] = np.vecdot(np.vecdot(moments[kind][:, pairs], shape[:, None]), shape)
        strengths = diagonal / inflation / radii[:, None] ** [2 * len(term) for term in self.terms]
        weakest = strengths.min(axis=1, where=~absent, initial=np.inf)
        result = np.array([np.vecdot(shape, sums), *forms, np.vecdot(shape, at), self._smooth(radii, weakest)])
        sound = ((inflation > 0) & (inflation < _WORST_INFLATION)).all(axis=1) & (radii > 0)
        result[:, ~(sound & (diagonal[:, 0] > 1e-12 * self.usual))] = np.nan
        return result

    def _weights(self, points: Floats, inverses: Floats, columns: Floats) -> tuple[Floats, Floats]:
        """Tricube weights, and their squares."""
        if len(self.x) <= _COMPILED_FROM:
            weights = _tricube(squared_distances(points, columns.T) * inverses[:, None])
            return weights, weights * weights
        from regressa.kernels.local_loops import tricubes

        tricubes(points, inverses, columns, result := np.empty((2, len(points), columns.shape[1])))
        return result[0], result[1]

    @cached_property
    def _columns(self) -> Floats:
        return np.ascontiguousarray(self.x.T)

    @cached_property
    def _box(self) -> tuple[Floats, Floats]:
        return extent(self.x)

    @cached_property
    def _plain(self) -> bool:
        return np.array_equal(self.amounts[2], self.amounts[3])

    @cached_property
    def _pairs(self) -> tuple[list[Monomial], Integers]:
        """The terms followed by their products, and the place among those of each pair's product."""
        every = {term: place for place, term in enumerate(self.terms)}
        pairs = [[every.setdefault(tuple(sorted(a + b)), len(every)) for a in self.terms] for b in self.terms]
        return list(every), np.array(pairs)

    def _from_rows(self, points: Floats, radii: Floats, x: Floats, amounts: Floats) -> Floats:
        if not len(x):
            return np.transpose([self._nearest(point) for point in points])
        parts, columns = spans(len(points), _CELLS // len(x)), x.T.copy()[:, None]
        result = np.hstack([self._solved(points[some], radii[some], columns, amounts[:, None]) for some in parts])
        for place in np.flatnonzero(np.isnan(result[FIT])):
            result[:, place] = self._nearest(points[place])
        return result

    def _solved(self, points: Floats, radii: Floats, x: Floats, amounts: Floats) -> Floats:
        """`x` and `amounts` run over the columns or sums, the points and the rows. NaN where there is no answer."""
        shares, own, weakest = self._shares(points, radii, x, amounts)
        fit, squares = np.vecdot(shares, amounts[1]), shares * shares
        sums = np.vecdot(squares, amounts[2:])
        sound = (own > 0) & (np.vecdot(squares, abs(amounts[2])) <= _WORST_CANCELLATION * sums[0])
        return np.array([np.where(sound, fit, np.nan), *sums, own, self._smooth(radii, weakest)])

    def _shares(self, points: Floats, radii: Floats, x: Floats, amounts: Floats) -> tuple[Floats, Floats, Floats]:
        gaps = x - points.T[..., None]
        gaps *= 1 / np.maximum(radii[:, None], 1e-100)
        np.clip(gaps, -1, 1, out=gaps)
        kernel = _tricube(np.square(gaps[0]) if len(gaps) == 1 else np.einsum("kij,kij->ij", gaps, gaps))
        kernel *= kernel > _ON_EDGE**3
        found = influence(gaps[: self.local.width], kernel * amounts[0], self.terms)
        return found.shape * kernel, np.where(found.cancelled, 0.0, found.own), found.weakest

    def _smooth(self, radii: Floats, weakest: Floats) -> Floats:
        """Rows that enter at the edge gain weight as the cube of the distance moved, and soon rule a weak term."""
        return radii * np.cbrt(np.minimum(weakest / self.usual, 1))

    def _nearest(self, point: Floats) -> Floats:
        """Where no row inside the radius has weight: the mean of the nearest that have."""
        x, amounts = (self._line[0][:, None], self._line[1]) if len(point) == 1 else (self.x, self.amounts)
        point = np.clip(point, self._box[0] - 1e6, self._box[1] + 1e6)
        squares = np.where(amounts[0] > 0, np.square(x - point).sum(axis=1), np.inf)
        weight, total, variance, own = amounts[:, squares <= squares.min() * (1 + 1e-12)].sum(axis=1)
        return np.array([total / weight, variance / weight**2, own / weight**2, 1 / weight, 0.0])


def _tricube(squares: Floats) -> Floats:
    """Of squared distances in radii, which it overwrites."""
    np.minimum(squares, 1, out=squares)
    result = np.sqrt(squares)
    squares *= result
    np.subtract(1, squares, out=squares)
    np.multiply(squares, squares, out=result)
    result *= squares
    return result
