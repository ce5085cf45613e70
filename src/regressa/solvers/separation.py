"""Likelihoods that rise for ever along some direction, and their limits.

A cell is a row and an outcome that it did not have. Its margin grows as the fit rules that outcome out. The likelihood
has no maximum exactly if some direction raises a margin, lowers none and moves nothing else (Albert and Anderson
1984); the limit is the fit with those cells ruled out (Geyer 2009).

Newton's method only nominates cells. Once the fit without them converges, any such direction must lie in that fit's
null space, and there the question is settled exactly. An ordinary fit converges at once and never comes here.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from regressa.arrays import Floats, Mask
from regressa.design.tiles import Tile, Tiles
from regressa.linalg.cone import Cone, unit_rows
from regressa.solvers.aliasing import Rank
from regressa.solvers.newton import Solution

Cells = Callable[[Tile], Mask]

_MOVING = 1e-3
_CERTAIN = 25.0
_NULL_NOISE = 1e-9


class Attempt(NamedTuple):
    rank: Rank
    solution: Solution


class Separable(Protocol):
    tiles: Tiles

    def margins(self, tile: Tile, direction: Floats) -> Floats:
        """How a direction changes each cell's margin; zero for a cell that cannot be ruled out."""

    def vectors(self, tile: Tile, cells: Mask) -> Iterator[Floats]:
        """The gradients of those cells' margins, as rows of some arrays."""

    def without(self, cells: Cells) -> Self: ...

    def attempt(self, start: Floats, patient: bool) -> Attempt: ...


@dataclass(frozen=True, eq=False)
class Limit:
    """In working coordinates. Adding ever more of `direction` to the finite part approaches the limit."""

    direction: Floats  # raises the margin of each cell that is ruled out by one or more
    rays: Floats  # other directions that do as well: where they disagree, the data leave the answer open
    ends: Floats  # for each of R's coefficients: ±inf, NaN where the sign is open, or 0 where it is finite
    rows: int  # those with a cell that is ruled out


def find_limit(
    problem: Separable, failed: Attempt, natural: Callable[[Floats], Floats]
) -> tuple[Limit, Cells, Floats] | None:
    """The limit, its cells and a start for the rest; None if nothing separates. `natural` converts columns to R's."""
    steps: list[Solution] = []

    def nominated(tile: Tile) -> Mask:
        moving = (problem.margins(tile, each.step) > _MOVING for each in steps)
        certain = (problem.margins(tile, each.coefficients) > _CERTAIN for each in steps)
        return np.any([*moving, *certain], axis=0)

    rest, count = failed, 0
    while rest.solution.inverse is None:
        steps.append(rest.solution)
        before, count = count, problem.tiles.sum(lambda tile: int(np.count_nonzero(nominated(tile))))
        if not count:
            return None
        rest = problem.without(nominated).attempt(rest.solution.coefficients, patient=count == before)
        if count == before and rest.solution.inverse is None:
            return None
    null = rest.rank.null[np.isin(rest.rank.dropped, failed.rank.columns)]
    if not len(null):
        return None
    null = null / abs(null).max(axis=1, keepdims=True)
    null[abs(null) < 1e-13] = 0
    constraints = _in_null_space(null, _NULL_NOISE * 1e-2 * np.sqrt(rest.rank.condition))

    def scan(work: Callable[[Floats], Any]) -> Iterator[Any]:
        def each(tile: Tile) -> list[Any]:
            return [work(unit_rows(constraints(piece))) for piece in problem.vectors(tile, nominated(tile))]

        return (result for results in problem.tiles.each(each) for result in results)

    cone = Cone(scan, len(null))
    inside, least = cone.interior()
    if least == np.inf:
        return None

    def smallest_margin(tile: Tile) -> float:
        pieces = (constraints(piece) for piece in problem.vectors(tile, nominated(tile)))
        margins = ((rows @ inside, np.linalg.norm(rows, axis=1)) for rows in pieces)
        return min((value[value > least / 2 * norm].min(initial=np.inf) for value, norm in margins), default=np.inf)

    direction = inside @ null / min(problem.tiles.each(smallest_margin))

    def ruled_out(tile: Tile) -> Mask:
        return nominated(tile) & (problem.margins(tile, direction) > 0.5)

    functionals = _cleaned(natural(null.T), _sizes(natural, null.T))
    rays = np.vstack([unit_rows(inside[None]), cone.rays(functionals)])
    signs = np.sign(_cleaned(functionals @ rays.T, np.linalg.norm(functionals, axis=1, keepdims=True) * 1e-2))
    up, down = (signs > 0).any(axis=1), (signs < 0).any(axis=1)
    ends = np.where(up & down, np.nan, np.where(up, np.inf, np.where(down, -np.inf, 0.0)))
    rows = problem.tiles.sum(lambda tile: int(tile.count_up(np.where(ruled_out(tile).any(axis=0), 1.0, 0.0))))
    return Limit(direction, unit_rows(rays @ null), ends, rows), ruled_out, rest.solution.coefficients


def _in_null_space(null: Floats, noise: float) -> Callable[[Floats], Floats]:
    """What gives some vectors' products with the null basis, with those that are only rounding at zero."""
    from scipy.sparse import csr_array

    # Each level without events has a null vector of one entry, and there may be hundreds.
    basis = csr_array(null) if np.count_nonzero(null) < null.size / 16 else null

    def products(vectors: Floats) -> Floats:
        rows = (basis @ vectors.T).T
        rows[abs(rows) <= noise * abs(vectors).max(axis=1, keepdims=True)] = 0
        return rows

    return products


def _sizes(natural: Callable[[Floats], Floats], columns: Floats) -> Floats:
    """What counts as large for each of R's coefficients: its change when the largest working one moves it most."""
    touched = np.flatnonzero(columns.any(axis=1))
    sizes = np.zeros(len(columns))
    for start in range(0, len(touched), 256):
        units = np.zeros((len(columns), len(part := touched[start : start + 256])))
        units[part, np.arange(len(part))] = 1
        sizes = np.maximum(sizes, abs(natural(units)).max(axis=1))
    return sizes[:, None]


def _cleaned(values: Floats, size: Floats) -> Floats:
    return np.where(abs(values) > _NULL_NOISE * size, values, 0.0)


def limiting_signs(values: Floats, noise: Floats | float) -> Floats:
    """From a margin's change along each ray, one to a row: 1 or -1 if they agree, 0 if none moves it, else NaN."""
    up, down = (values > noise).any(axis=0), (values < -noise).any(axis=0)
    return np.where(up & down, np.nan, 1.0 * up - down)
