"""The covariance of a quantile fit: Powell's (1991) sandwich, which lets the errors' density differ between rows."""

from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats, Integers
from regressa.design.tiles import Tile, Tiles
from regressa.inference.rows import DELICATE
from regressa.linalg.gram import Gram, Inverse, invert, invert_factor, triangle_of
from regressa.solvers.likelihood import triangle
from regressa.solvers.quantile import PerTile, Quantiles, pinball, remembered, rounding

_LEAST_SCALE = 0.25
_POOLING = 2.0  # rows in the window, at which a part of the design trusts its own density as much as the common one


class Spread(NamedTuple):
    bread: Inverse  # the inverse of the loss's expected curvature
    covariance: Inverse
    loss: float
    zeros: int  # observations that the fit passes through
    df: float  # of the estimated density


def residuals(tile: Tile, working: Floats) -> Floats:
    """Exactly zero where the fit passes through a row."""
    residual = tile.y - tile.eta(working)
    return np.where(abs(residual) <= 50 * rounding(tile, working), 0.0, residual)


def half_width(rows: float, q: float) -> float:
    """As a share of the rows: two thirds of Hall and Sheather's (1988), whose intervals are too wide in the tails."""
    z = NormalDist().inv_cdf(q)
    return 2 / 3 * rows ** (-1 / 3) * 1.96 ** (2 / 3) * (1.5 * NormalDist().pdf(z) ** 2 / (2 * z * z + 1)) ** (1 / 3)


def _is_delicate(solver: Quantiles) -> bool:
    return solver.rank.condition > DELICATE and solver.whitened


def _scales(solver: Quantiles, working: Floats, rows: int, residuals_of: PerTile) -> PerTile:
    """A rough linear model of the residuals' size, beside their mean size. Rare levels shrink towards the others."""
    tiles, layout = solver.tiles, solver.tiles.design.layout
    some = abs(tiles.thinned(lambda tile: residuals(tile, working), 4096)[0])
    some = some[some > 0] if some.any() else np.ones(1)
    most = 2 * np.quantile(some, 0.9, method="inverted_cdf")
    mean = np.minimum(some, most).mean()

    def telling(tile: Tile) -> Floats:
        return tile.weigh(np.sign(abs(residuals_of(tile))))

    def work(tile: Tile) -> tuple[Floats, Gram]:
        weights = tile.weigh(np.sign(size := abs(residuals_of(tile))))
        return tile.x.products(weights * (np.minimum(size, most) / mean - 1), weights)

    right, gram = tiles.sum(work)
    of_term = np.bincount(layout.term_of + 1, gram.diagonal())[layout.term_of + 1] / rows
    ridge, columns = 4 * of_term * (layout.position >= layout.dense), solver.rank.columns
    if _is_delicate(solver):
        inverse = invert_factor(np.vstack([triangle(tiles, telling), np.diag(np.sqrt(ridge))]), columns)
    else:
        inverse = invert(gram, columns, ridge + 1e-12 * gram.diagonal())
    slopes = inverse.solve(right) if inverse else 0 * right
    return lambda tile: np.maximum(1 + tile.x.times(slopes), _LEAST_SCALE)


def spread_of(solver: Quantiles, working: Floats, q: float, rows: int) -> Spread:
    """The density is that of the scaled residuals in a window about zero, without those that any vertex has at zero."""
    tiles, columns = solver.tiles, solver.rank.columns
    residuals_of = remembered(tiles, lambda tile: residuals(tile, working))
    scales, most = _scales(solver, working, rows, residuals_of), int(min(2**15 / min(1, 50 * q, 50 * (1 - q)), 2**22))
    some = np.sort(tiles.thinned(lambda tile: residuals(tile, working) / scales(tile), most)[0])
    first, last = int(some.searchsorted(0)), int(some.searchsorted(0, "right"))
    forced = min(last - first, round(len(columns) * len(some) / rows))
    some, last = np.delete(some, slice(first, first + forced)), last - forced
    reach = max(round(half_width(rows, q) * len(some)), 2)
    centre = int(np.clip(q * len(some), first, last))
    ends = np.clip([min(centre - reach, first - 1), max(centre + reach - 1, last)], 0, len(some) - 1)
    low, high = (min(some[ends[0]], 0), max(some[ends[1]], 0)) if len(some) else (0, 0)

    scales_of = remembered(tiles, scales)

    def inside(residual: Floats) -> Floats:
        """A half at each end, where a discrete response may have many rows."""
        depth, blur = np.minimum(residual - low, high - residual), 1e-9 * (high - low)
        return (1.0 * (depth > blur) + (depth >= -blur)) / 2

    def sums(tile: Tile) -> Floats:
        within = inside((residual := residuals_of(tile)) / scales_of(tile))
        return np.array([tile.total(pinball(residual, q)), tile.count_up(1.0 * (residual == 0)), tile.count_up(within)])

    loss, zeros, count = tiles.sum(sums).tolist()
    unknown = solver.rank.inverse.scaled(np.nan)
    count -= (forced := min(zeros, len(columns))) * (at_zero := float(inside(np.zeros(1))[0]))
    if not (high > low and count > 0 and len(columns)):
        return Spread(unknown, unknown, loss, int(zeros), max(rows - len(columns), 0))
    common = count / (rows - forced)

    def densities(tile: Tile) -> Floats:
        own = inside((residual := residuals_of(tile)) / (scale := scales_of(tile)))
        own[residual == 0] += (common - at_zero) * forced / max(zeros, 1)
        pooled = 1 / (1 + common / (_POOLING * solver.reach(tile) ** 2 * tile.precision))
        return tile.weigh((own + pooled * (common - own)) / scale)

    def variances(tile: Tile) -> Floats:
        return tile.weigh(tile.precision) * (q * (1 - q))

    found = _sandwich(tiles, columns, densities, variances, _is_delicate(solver))
    bread, covariance = found or (unknown, unknown)
    covariance = Inverse(covariance.extra * (high - low) ** 2, covariance.root * (high - low))
    return Spread(bread.scaled(high - low), covariance, loss, int(zeros), min(rows - len(columns), max(count, 2)))


def _sandwich(
    tiles: Tiles, columns: Integers, outer: Callable[[Tile], Floats], inner: Callable[[Tile], Floats], delicate: bool
) -> tuple[Inverse, Inverse] | None:
    """The inverse of X'WX at the outer weights, and that on both sides of X'WX at the inner ones."""
    if delicate:
        if (bread := invert_factor(triangle(tiles, outer), columns)) is None:
            return None
        return bread, Inverse(bread.extra, bread.root @ triangle_of(triangle(tiles, inner) @ bread.root).T)

    def grams(tile: Tile) -> tuple[Gram, ...]:
        return tuple(tile.x.products(weights, weights)[1] for weights in (outer(tile), inner(tile)))

    curvature, meat = tiles.sum(grams)
    if (bread := invert(curvature, columns)) is None:
        return None
    # The largest factor stays a diagonal. The variances are exact, and so are all covariances but those between two
    # of its levels, which keep a term of the order of one over the rows.
    (lead, rest, diagonal, cross, core), root = meat.parts(columns), bread.root
    product = np.zeros(root.shape)
    product[lead] = diagonal[:, None] * root[lead] + cross @ root[rest]
    product[rest] = cross.T @ root[lead] + core @ root[rest]
    values, vectors = np.linalg.eigh(root.T @ product)
    values = np.sqrt(np.maximum(values, 1e-15 * values.max(initial=0)))
    own = bread.extra[:, None] * (product @ (vectors / values))
    extra = np.maximum(bread.extra**2 * meat.diagonal() - np.vecdot(own, own), 0)
    return Inverse(bread.extra, root), Inverse(extra, root @ (vectors * values) + own)
