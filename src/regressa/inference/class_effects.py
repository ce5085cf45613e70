"""Average marginal effects on each class's probability, with their gradients for the delta method."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from regressa.arrays import Array, Floats
from regressa.design.matrix import BlockMatrix, DenseMatrix
from regressa.design.tiles import Tile, Tiles
from regressa.inference.effects import FAR, Averages, Part, Setting, Sides, set_code
from regressa.inference.rows import Multinomial
from regressa.resources import current, require_memory_for
from regressa.solvers.multinomial import log_softmax, logits

Job = Callable[[Tile, Floats], Iterator[tuple[float, Floats]]]  # for each sum and class: a value and its gradient


class ClassAverager:
    """As `Averager`, but each average has an entry for each class."""

    def __init__(self, tiles: Tiles, model: Multinomial) -> None:
        limit = model.estimates.limit
        self.tiles, self.levels = tiles, model.levels
        self.coefficients = (model.estimates.working + (FAR * limit.direction if limit else 0)).reshape(
            model.levels - 1, -1
        )
        self.jobs: list[Job] = []
        self.count = 0

    def slope(self, part: Part, sides: Callable[[Tile], Sides] | None) -> Callable[[Averages], Averages]:
        def job(tile: Tile, eta: Floats) -> Iterator[tuple[float, Floats]]:
            if sides:
                *values, gaps = sides(tile)
            else:
                label = self.tiles.design.variables[self.tiles.design.recipe.terms[part.terms[0]][0]].label
                gaps = np.ones(len(tile.batch))
                values = [{label: 0 * gaps}, {label: gaps}]
            (below, low), (above, high) = (self._at(part, tile, each) for each in values)
            chances, gap = np.exp(log_softmax(eta)), tile.of_kept(gaps)
            rates = (high - low) / gap
            slopes = chances * (rates - (chances * rates).sum(axis=0))
            for level, (chance, slope) in enumerate(zip(chances, slopes, strict=True)):
                against = _counted(tile, _against(level, chances))
                bends = slope * against - chance * _counted(tile, slopes[1:])
                direct = _moved(part, below, above, chance * against / gap)
                yield tile.count_up(slope), tile.x.transposed_many(bends) + direct

        return self._add(job, 1)

    def means(self, part: Part, settings: Sequence[Setting]) -> Callable[[Averages], Averages]:
        def job(tile: Tile, eta: Floats) -> Iterator[tuple[float, Floats]]:
            actual, own = self._at(part, tile, {})
            for setting in settings:
                x, other = self._at(part, tile, setting(tile))
                chances = np.exp(log_softmax(eta - own + other))
                for level, chance in enumerate(chances):
                    slopes = _counted(tile, chance * _against(level, chances))
                    yield tile.count_up(chance), tile.x.transposed_many(slopes) + _moved(part, actual, x, slopes)

        return self._add(job, len(settings))

    def level_means(self, part: Part, place: int) -> Callable[[Averages], Averages]:
        factor = self.tiles.design.variables[place]
        return self.means(part, [partial(set_code, factor.label, code) for code in range(len(factor.levels))])

    def run(self) -> Averages:
        shape = self.count, self.levels, self.coefficients.size
        needed = 8.0 * np.prod(shape, dtype=float) * (4 + 2 * current().threads)
        require_memory_for(f"{self.count * self.levels:,} marginal effects", needed, "Name fewer predictors")

        def work(tile: Tile) -> tuple[float, Floats, Floats]:
            eta = logits(tile, self.coefficients)
            shares = [share for job in self.jobs for share in job(tile, eta)]
            values, gradients = (np.array([share[k] for share in shares]) for k in (0, 1))
            return float(tile.count_up(np.ones(tile.count))), values.reshape(shape[:2]), gradients.reshape(shape)

        rows, values, gradients = self.tiles.sum(work)
        return Averages(values / rows, gradients / rows)

    def _add(self, job: Job, count: int) -> Callable[[Averages], Averages]:
        where = slice(self.count, self.count + count)
        self.jobs.append(job)
        self.count += count
        return lambda found: Averages(found.values[where], found.gradients[where])

    def _at(self, part: Part, tile: Tile, values: Mapping[str, Array]) -> tuple[BlockMatrix | DenseMatrix, Floats]:
        """The part's matrix with some values replaced, and its share of each class's log odds."""
        x, scaled = part.matrix(tile, values), (self.coefficients * self.tiles.design.column_scale)[:, part.columns]
        return x, np.array([np.zeros(tile.count), *(x.times(each.copy()) for each in scaled)])


def _against(level: int, chances: Floats) -> Floats:
    """The derivatives of one class's log probability in the log odds."""
    return (np.arange(1, len(chances)) == level)[:, None] - chances[1:]


def _counted(tile: Tile, values: Floats) -> Floats:
    return values if tile.frequency is None else values * tile.frequency


def _moved(part: Part, old: BlockMatrix | DenseMatrix, new: BlockMatrix | DenseMatrix, vectors: Floats) -> Floats:
    return np.array([part.spread(new.transposed_times(each) - old.transposed_times(each)) for each in vectors])
