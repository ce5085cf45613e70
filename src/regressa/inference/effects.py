"""Average marginal effects and contrasts, each with its gradient in the coefficients for the delta method.

Changing a variable changes only the terms that hold it, so only those are evaluated again.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from regressa.arrays import Array, Floats
from regressa.design.design import Design
from regressa.design.layout import Layout
from regressa.design.matrix import BlockMatrix, DenseMatrix
from regressa.design.tiles import Tile, Tiles
from regressa.families.links import Identity, Log
from regressa.inference.rows import Glm

Setting = Callable[[Tile], Mapping[str, Array]]  # other values for some variables and offsets, by label
Sides = tuple[Mapping[str, Array], Mapping[str, Array], Floats]  # values below, values above, and the gap

_AT_ONCE = 16
FAR = 1e6  # along the way to a limit, which stands for it


class Averages(NamedTuple):
    values: Floats
    gradients: Floats


class Part:
    """The terms that hold some variables, as a small model matrix of their own."""

    def __init__(self, design: Design, labels: set[str]) -> None:
        recipe = design.recipe
        held = {place for place, variable in enumerate(design.variables) if variable.label in labels}
        self.terms = tuple(index for index, term in enumerate(recipe.terms) if held & set(term))
        self.columns = np.flatnonzero(np.isin(design.layout.term_of, self.terms))
        self.layout = _only(design.layout, self.columns)
        self.size, self.design = len(self.columns), design
        self.centre, self.scale = np.zeros(len(self.layout.products)), np.ones(len(self.layout.products))
        self.alone = len(labels) == 1 and [len(recipe.terms[index]) for index in self.terms] == [1]

    def matrix(self, tile: Tile, values: Mapping[str, Array]) -> BlockMatrix | DenseMatrix:
        def variable(place: int) -> Array:
            label = self.design.recipe.variables[place].label
            return values[label] if label in values else tile.variable(place)

        blocks = BlockMatrix(self, variable, len(tile.batch), tile.kept)
        return DenseMatrix(blocks) if tile.tiles.dense else blocks

    def at(
        self, tile: Tile, values: Mapping[str, Array], coefficients: Floats
    ) -> tuple[BlockMatrix | DenseMatrix, Floats]:
        """The matrix with some values replaced, and its share of the linear predictor."""
        x = self.matrix(tile, values)
        eta = x.times((coefficients * self.design.column_scale)[self.columns])
        for offset in self.design.recipe.offsets:
            eta += tile.of_kept(values[offset.label] if offset.label in values else tile.value(offset))
        return x, eta

    def spread(self, sums: Floats) -> Floats:
        """Its columns' sums as a gradient in all the working coefficients."""
        gradient = np.zeros(self.design.size)
        gradient[self.columns] = sums * self.design.column_scale[self.columns]
        return gradient


def set_code(label: str, code: int, tile: Tile) -> Mapping[str, Array]:
    return {label: np.full(len(tile.batch), code, np.int32)}


def _only(layout: Layout, columns: Array) -> Layout:
    """The layout of some whole terms' columns."""
    old = layout.position[columns]
    position, dense = np.empty_like(old), old < layout.dense
    products = [layout.products[place] for place in old[dense]]
    position[dense], blocks, start = np.arange(len(products)), [], len(products)
    for block in layout.blocks:
        if (inside := (old >= block.start) & (old < block.start + block.cells)).any():
            blocks.append(block._replace(number=len(products) if block.number >= 0 else -1, start=start))
            products += [layout.products[block.number]] * (block.number >= 0)
            position[inside], start = old[inside] - block.start + start, start + block.cells
    return replace(layout, products=tuple(products), dense=int(dense.sum()), blocks=tuple(blocks), position=position)


class _Share(NamedTuple):
    """One tile's share of one sum: a value, and the gradient X'vector + direct."""

    value: float
    vector: Floats
    direct: Floats | float


Job = Callable[[Tile, Floats], Iterator[_Share]]


@dataclass
class Averager:
    """Collects the sums that are wanted, and takes them all in one sweep."""

    tiles: Tiles
    model: Glm

    def __post_init__(self) -> None:
        limit = self.model.estimates.limit
        self.coefficients = self.model.estimates.working + (FAR * limit.direction if limit else 0)
        self.jobs: list[Job] = []
        self.count = 0
        self.plain_slope: int | None = None

    def _add(self, job: Job, count: int) -> slice:
        self.jobs.append(job)
        self.count += count
        return slice(self.count - count, self.count)

    def _slope(self, tile: Tile, eta: Floats) -> tuple[Floats, Floats]:
        mu = self.model.link.inverse(eta)
        slope = self.model.link.slope(eta, mu)
        return mu, slope if tile.frequency is None else slope * tile.frequency

    def _bend(self, eta: Floats, mu: Floats, slope: Floats) -> Floats:
        return np.where(slope == 0, 0.0, slope * self.model.link.bend(eta, mu))

    def slope(self, part: Part, sides: Callable[[Tile], Sides] | None) -> Callable[[Averages], Averages]:
        """The mean derivative. `sides` gives values a little below and above, and the gap; None for a plain term."""
        if sides is None:
            if self.plain_slope is None:

                def plain(tile: Tile, eta: Floats) -> Iterator[_Share]:
                    mu, slope = self._slope(tile, eta)
                    yield _Share(slope.sum(), self._bend(eta, mu, slope), 0.0)

                self.plain_slope = self._add(plain, 1).start
            place, unit = [self.plain_slope], part.spread(np.ones(1))
            rate = unit.dot(self.coefficients)
            return lambda found: Averages(
                found.values[place] * rate, found.gradients[place] * rate + found.values[place] * unit
            )

        def job(tile: Tile, eta: Floats) -> Iterator[_Share]:
            *values, gap = sides(tile)
            (below, low), (above, high) = (part.at(tile, each, self.coefficients) for each in values)
            mu, slope = self._slope(tile, eta)
            per_gap = slope / tile.of_kept(gap)
            direct = part.spread(above.transposed_times(per_gap) - below.transposed_times(per_gap))
            yield _Share(per_gap.dot(high - low), self._bend(eta, mu, per_gap) * (high - low), direct)

        where = self._add(job, 1)
        return lambda found: Averages(found.values[where], found.gradients[where])

    def means(self, part: Part, settings: Sequence[Setting]) -> Callable[[Averages], Averages]:
        """The mean prediction under each setting."""

        def job(tile: Tile, eta: Floats) -> Iterator[_Share]:
            actual, own = part.at(tile, {}, self.coefficients)
            for setting in settings:
                x, other = part.at(tile, setting(tile), self.coefficients)
                mu, slope = self._slope(tile, eta - own + other)
                yield _Share(
                    tile.count_up(mu), slope, part.spread(x.transposed_times(slope) - actual.transposed_times(slope))
                )

        where = self._add(job, len(settings))
        return lambda found: Averages(found.values[where], found.gradients[where])

    def level_means(self, part: Part, place: int) -> Callable[[Averages], Averages]:
        """As `means`, for the levels of a factor that interacts with nothing, and so only shifts the predictor.

        The mean is then a smooth function of the shift, which a few nodes give for any number of levels.
        """
        link, design = self.model.link, self.tiles.design
        count = len(design.variables[place].levels)
        coding = BlockMatrix(part, lambda _: np.arange(count), count, None).expand(slice(None)).T
        coding = coding * design.column_scale[part.columns] - design.column_shift[part.columns]
        shifts = coding @ self.coefficients[part.columns]
        nodes, weights = _interpolation(shifts, link, self.model.bounds == (-np.inf, np.inf))

        def job(tile: Tile, eta: Floats) -> Iterator[_Share]:
            rest = eta - shifts.take(tile.of_kept(tile.variable(place)))
            for node in nodes:
                mu, slope = self._slope(tile, rest + node)
                yield _Share(tile.count_up(mu), slope, 0.0)

        where = self._add(job, len(nodes))

        def finish(found: Averages) -> Averages:
            values, gradients = weights @ found.values[where], weights @ found.gradients[where]
            gradients[:, part.columns] = (weights @ self.slopes[where])[:, None] * coding
            return Averages(values + (shifts - nodes[0]) * (type(link) is Identity), gradients)

        return finish

    def run(self) -> Averages:
        def work(tile: Tile) -> tuple[float, Floats, Floats, Floats]:
            eta = tile.eta(self.coefficients)
            shares = (share for job in self.jobs for share in job(tile, eta))
            values, slopes, gradients = [], [], [np.empty((0, self.tiles.design.size))]
            while batch := list(islice(shares, _AT_ONCE)):
                vectors = np.array([share.vector for share in batch])
                gradients.append(tile.x.transposed_many(vectors))
                for gradient, share in zip(gradients[-1], batch, strict=True):
                    gradient += share.direct
                values += [share.value for share in batch]
                slopes += vectors.sum(axis=1).tolist()
            return float(tile.count_up(np.ones(tile.count))), np.array(values), np.array(slopes), np.vstack(gradients)

        count, values, slopes, gradients = self.tiles.sum(work)
        self.slopes = slopes / count
        return Averages(values / count, gradients / count)


def _interpolation(shifts: Floats, link: object, unbounded: bool) -> tuple[Floats, Floats]:
    """Nodes, and the weights that give a smooth function at each shift from its values at them."""
    top, width = shifts.max(), np.ptp(shifts)
    if type(link) is Log:
        return np.array([top]), np.exp(shifts - top)[:, None]
    if type(link) is Identity or not width:
        return np.array([top]), np.ones((len(shifts), 1))
    # Chebyshev's error falls by this ratio for each node, given how far off the real line the link stays tame.
    height = (
        2 * {"logit": 2.5, "probit": 2.0, "cloglog": 1.0, "cauchit": 0.8}.get(getattr(link, "name", ""), 0.0) / width
    )
    count = 1 + np.log(1e8) / np.arcsinh(height) if unbounded and height else np.inf
    if count >= len(shifts):
        return shifts, np.eye(len(shifts))
    points = np.cos(np.pi * (np.arange(int(count)) + 0.5) / int(count))
    basis = [
        np.cos(np.arange(len(points)) * np.arccos(np.clip(x, -1, 1))[:, None])
        for x in (points, 1 + 2 * (shifts - top) / width)
    ]
    return top + (points - 1) * width / 2, np.linalg.solve(basis[0].T, basis[1].T).T
