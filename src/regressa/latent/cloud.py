"""The rows that a Gaussian mixture is fitted to, in standard units, and the sums that its E-step takes over them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from regressa.arrays import Floats
from regressa.sweep import add_up
from regressa.threads import ordered_map

Part: TypeAlias = tuple[Floats, Floats]  # a line of values for each column, and the rows' weights
Sweep: TypeAlias = Callable[[Callable[[Part], Any]], Iterator[Any]]

_CELLS = 2**17  # in NumPy's temporary arrays
_FAR = 10.0


class Sums(NamedTuple):
    """Each component's are about its mean and along its own axes, so a narrow or distant one loses no digits."""

    loglik: float
    counts: Floats
    firsts: Floats
    seconds: Floats


class Cloud(NamedTuple):
    each: Sweep
    rows: int
    weight: float
    compiled: bool

    @classmethod
    def held(cls, parts: list[Part], compiled: bool) -> "Cloud":
        rows, weight = sum(len(w) for _, w in parts), sum(float(w.sum()) for _, w in parts)
        return cls(lambda work: ordered_map(work, parts), rows, weight, compiled)

    def sums(self, offsets: Floats, means: Floats, inverses: Floats, diagonal: bool) -> Sums:
        """A component's log density, with its share, is its offset less half of |inverse (x - mean)|²."""
        work = _compiled_sums if self.compiled else _sums
        return add_up(self.each(partial(work, offsets, means, inverses, diagonal)))

    def sample(self, rows: int, seed: int) -> Part:
        """Rows drawn by weight. A part's wildest row always comes along, at its true weight, so that starts see it."""
        rate = rows / self.weight

        def work(part: Part) -> Part:
            x, expected = part[0], rate * part[1]
            if not len(expected):
                return part
            own = np.random.default_rng([seed, len(expected), int(abs(x[:, 0]).argmax())])
            kept, weights = own.random(len(expected)) < expected, np.maximum(expected, 1)
            if (reach := np.maximum(x.max(axis=0), -x.min(axis=0)))[wildest := reach.argmax()] > _FAR:
                kept[wildest], weights[wildest] = True, expected[wildest]
            return x[:, kept], weights[kept]

        return joined(self.each(work))


def joined(parts: Iterator[Part]) -> Part:
    values, weights = zip(*parts, strict=True)
    return np.ascontiguousarray(np.concatenate(values, axis=1)), np.concatenate(weights)


def whitened(x: Floats, means: Floats, inverses: Floats, diagonal: bool) -> Iterator[tuple[slice, Floats]]:
    """Runs of rows as each component sees them: an array by component, column and row."""
    size = max(_CELLS // means.size, 64)
    for start in range(0, x.shape[1], size):
        rows = slice(start, start + size)
        gaps = x[:, rows] - means[:, :, None]
        yield rows, gaps * inverses.diagonal(0, 1, 2)[:, :, None] if diagonal or len(x) == 1 else inverses @ gaps


def posterior(offsets: Floats, z: Floats) -> tuple[Floats, Floats]:
    """The log density of whitened rows, and their memberships."""
    logs = offsets[:, None] - 0.5 * np.einsum("kdn,kdn->kn", z, z)
    top = np.maximum(logs.max(axis=0), -1e308)
    chances = np.exp(logs - top)
    total = chances.sum(axis=0)
    return top + np.log(total), chances / total


def _sums(offsets: Floats, means: Floats, inverses: Floats, diagonal: bool, part: Part) -> Sums:
    def work(rows: slice, z: Floats) -> Sums:
        logs, chances = posterior(offsets, z)
        chances *= part[1][rows]
        weighted = z * chances[:, None]
        return Sums(float(logs @ part[1][rows]), chances.sum(axis=1), weighted.sum(axis=2), weighted @ z.mT)

    return add_up(work(*run) for run in whitened(part[0], means, inverses, diagonal))


def _compiled_sums(offsets: Floats, means: Floats, inverses: Floats, diagonal: bool, part: Part) -> Sums:
    from regressa.latent.cloud_loops import add_sums

    counts, firsts, seconds = np.zeros_like(offsets), np.zeros(means.shape), np.zeros(inverses.shape)
    x, weights, offsets, means, inverses = (
        np.require(each, float, ["C", "W"]) for each in (*part, offsets, means, inverses)
    )
    return Sums(
        add_sums(x, weights, offsets, means, inverses, diagonal, counts, firsts, seconds), counts, firsts, seconds
    )
