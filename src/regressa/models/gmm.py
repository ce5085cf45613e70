"""A Gaussian mixture."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.data.source import Data
from regressa.data.spill import load_limit
from regressa.design.recipe import PerRow
from regressa.design.tiles import Tile, Tiles
from regressa.errors import DataError, OptionError
from regressa.latent import em
from regressa.latent.cloud import Cloud, Part, joined
from regressa.latent.gaussian import Covariance, Gaussians, Normals, at_floor, inverted, log_peaks
from regressa.latent.moves import most_likely
from regressa.latent.variational import Variational, posterior_of
from regressa.latent.widths import allowing, standard_units
from regressa.models.distribution import column_names, prepare_distribution, require_spread, values_of
from regressa.models.gmm_fit import GmmFit
from regressa.models.hidden_classes import named_arrays
from regressa.models.training import require_choice, require_count
from regressa.resources import current, require_memory_for
from regressa.sweep import is_spread
from regressa.threads import computing, import_aside

_MOST_COLUMNS, _MOST_COMPONENTS = 500, 1000
_OFFERED = 10  # components, to variational Bayes
_GLIMPSE, _POOL = 20_000, 2**16  # rows that set the units, and that starts are drawn from
_SMALL_CELLS = 8000  # up to here NumPy costs less than loading the compiled code
_COLLINEAR = 1e-6


@computing
def gmm(
    formula: str,
    data: Data,
    *,
    components: int | None = None,
    covariance: Literal["full", "diagonal", "tied"] = "full",
    method: Literal["em", "variational"] = "em",
    starts: int = em.STARTS,
    start: Mapping[str, Any] | Sequence[Any] | None = None,
    weights: PerRow = None,
    freq_weights: PerRow = None,
    seed: int = 0,
) -> GmmFit:
    """Fit a mixture of normal distributions to some columns, as a density and a soft clustering.

    Args:
        formula: A formula without a response, such as "~ x + log(z)".
        data: A frame, a dict of columns, a path or a File.
        components: How many there are; by default BIC chooses. For a variational fit, the most that it may use.
        covariance: Each component has its own (full), its own without correlations (diagonal), or all share one (tied).
        method: Maximum likelihood by em, or variational Bayes, which switches off components that are not needed.
        starts: How many seeded starts are tried for each number of components.
        start: The one start to use: a row of means for each component, or means, shares and covariances by name.
        weights: Each row's share of the density: a column or an expression. Their scale does not matter.
        freq_weights: How many rows each row stands for: a column or an expression.
        seed: Fixes the starts.
    """
    require_choice("covariance", covariance, ("full", "diagonal", "tied"))
    require_choice("method", method, ("em", "variational"))
    require_count("starts", starts, 1, 10_000)
    require_count("seed", seed, 0)
    if components is not None:
        require_count("components", components, 1, _MOST_COMPONENTS)
    tiles, origin, source = prepare_distribution(formula, data, weights, freq_weights)
    names = column_names(tiles.design)
    if len(names) > _MOST_COLUMNS:
        raise DataError(f"A Gaussian mixture takes at most {_MOST_COLUMNS} columns, not {len(names):,}. Use pca().")
    first = None if start is None else _read_start(start, len(names), components, covariance)
    components = len(first[0]) if first else components and int(components)
    needed = (components or em.MOST_CHOSEN) * len(names) ** 2 * (200 + 8 * starts + 64 * current().threads)
    require_memory_for(f"A mixture of {len(names)} columns", needed, "Use fewer columns or components")
    problem, centre, units, whole, distinct, count, weight = _problem(tiles, names, covariance, seed)
    if components and components > distinct and (first or method == "em"):
        raise DataError(f"There are {distinct:,} distinct rows, too few for {components} components. Ask for fewer.")
    if method == "variational":
        problem = Variational(problem.cloud, problem.pool, covariance, problem.limits)
    begin = None
    if first:
        spreads = (
            np.tile(whole @ whole.T, (len(first[0]), 1, 1)) if first[2] is None else first[2] / units / units[:, None]
        )
        begin = problem.given(first[0], (first[1] - centre) / units, spreads)
    shift, scale = problem.observations * float(np.log(units).sum()), weight / problem.observations
    bics: dict[int, float] = {}
    if isinstance(problem, Variational):
        offered = int(min(components, distinct)) if components else max(int(min(_OFFERED, distinct / 2)), 1)
        run = posterior_of(problem, offered, starts, begin, seed)
        normals = Normals(*(each[problem.active(run.parameters)] for each in run.parameters))
        normals = normals._replace(shares=normals.shares / normals.shares.sum())
        offsets = np.log(normals.shares) + log_peaks(normals.factors)
        loglik = problem.cloud.sums(offsets, normals.means, inverted(normals.factors), covariance == "diagonal").loglik
    else:
        run, offered, bics = most_likely(problem, components, starts, begin, seed)
        normals, loglik = run.parameters, run.loglik
    order = np.lexsort(np.round(normals.means, 6).T[::-1])
    shares, means, factors, _, _ = (each[order] for each in normals)
    return GmmFit(
        tiles.design,
        origin,
        count,
        loglik=scale * (loglik - shift),
        converged=run.converged,
        covariance=covariance,
        method=method,
        _shares=shares,
        _means=centre + means * units,
        _factors=factors * units[:, None],
        _held=at_floor(normals)[order],
        _history=scale * (np.array(run.history) - shift),
        _bics=np.array([bics[count] for count in sorted(bics)]) + 2 * shift,
        _offered=offered,
        _effective=problem.observations,
        _mean_weight=scale,
        _source=source,
    )


class _Rows(NamedTuple):
    problem: Gaussians
    centre: Floats
    units: Floats
    whole: Floats  # the Cholesky factor of the covariance, in standard units
    distinct: float  # infinite if there are plenty
    nobs: int
    weight: float


def _problem(tiles: Tiles, names: Sequence[str], covariance: Covariance, seed: int) -> _Rows:
    rate, uneven = _GLIMPSE / tiles.table.rows, bool(tiles.design.recipe.weights)

    def survey(tile: Tile) -> tuple[Any, ...]:
        x = values_of(tile).T
        seen = np.random.default_rng(tile.batch.start).random(tile.count) < rate
        totals = np.array([tile.count, tile.count if tile.frequency is None else tile.frequency.sum(), tile.weight])
        times = np.ones(seen.sum()) if tile.frequency is None else np.minimum(tile.frequency[seen], 4)
        glimpse = x[:, seen].repeat(times.astype(int), axis=1)  # so that ties show as they would in repeated rows
        root = (
            np.hypot.reduce(np.sqrt(tile.weigh(np.ones(tile.count))) * np.sqrt(tile.precision), initial=0.0)
            if uneven
            else 0.0
        )
        return totals, root, x.min(axis=1, initial=np.inf), x.max(axis=1, initial=-np.inf), glimpse

    totals, roots, lows, highs, glimpses = zip(*tiles.each(survey), strict=True)
    (rows, count, weight), low, high = np.sum(totals, axis=0), np.min(lows, axis=0), np.max(highs, axis=0)
    if not weight:
        raise DataError("Every row has a weight of zero, so there is nothing to fit.")
    require_spread(names, low, high)
    # Kish's effective number of rows. A heavy row would otherwise pass for a cluster of ties.
    effective = float((weight / np.hypot.reduce(roots)) ** 2 if uneven else count)
    if covariance != "diagonal" and rows <= len(names):
        raise DataError(
            f'{rows:.0f} rows are too few for a covariance of {len(names)} columns. Use covariance="diagonal".'
        )
    centre, units, limits = standard_units(np.concatenate(glimpses, axis=1), low, high, effective)
    for name, reach in zip(names, (high - low) / units, strict=True):
        if reach > 1e50:
            raise DataError(f"{name} has a value {reach:.0e} times as far out as most. Correct it, or leave it out.")

    def part(tile: Tile) -> Part:
        x = values_of(tile).T - centre[:, None]
        x /= units[:, None]
        return x, np.ones(tile.count) if tile.weights is None else tile.weights * (effective / weight)

    if compiled := bool(rows * len(names) > _SMALL_CELLS):
        import_aside("regressa.latent.cloud_loops", "the code for Gaussian mixtures")
    cloud = Cloud(lambda work: tiles.each(lambda tile: work(part(tile))), int(rows), effective, compiled)
    if not is_spread(tiles.table) and 8 * rows * (len(names) + 1) <= load_limit():
        cloud = Cloud.held([each for each in tiles.each(part) if len(each[1])], compiled)._replace(weight=effective)
    size = max(min(_POOL, load_limit() // (8 * len(names))), 4000)
    few = joined(cloud.each(lambda each: each)) if rows <= size else cloud.sample(size, seed)
    problem = Gaussians(cloud, Cloud.held([few], compiled), covariance, limits)
    whole = _one_normal(problem, names)
    distinct = math.inf
    if rows <= size and len(np.unique(few[0][0])) < _MOST_COMPONENTS:
        distinct = len(np.unique(few[0].T @ np.random.default_rng(0).random(len(names))))
    return _Rows(
        replace(problem, limits=allowing(limits, whole)), centre, units, whole, distinct, round(count), float(weight)
    )


def _one_normal(problem: Gaussians, names: Sequence[str]) -> Floats:
    """The Cholesky factor of all the rows' covariance. Each pass works along the last one's axes, and gains digits."""
    width, collinear = len(names), np.minimum(10 * problem.limits.least, _COLLINEAR)
    normal = Normals(np.ones(1), np.zeros((1, width)), np.eye(width)[None], np.zeros((1, width)), np.zeros(1))
    for _ in range(12):
        before, normal = normal, problem.update(normal)[1]
        own, every = normal.factors[0].diagonal(), np.linalg.norm(normal.factors[0], axis=1)
        if len(flat := np.flatnonzero(own < np.maximum(collinear, 1e-14 * every))):
            raise DataError(
                f"{names[flat[0]]} is constant or a linear combination of the columns before it, so they have no "
                'joint density. Leave it out, or use covariance="diagonal".'
            )
        if (own > 1e-3 * every).all() or np.allclose(own / before.factors[0].diagonal(), 1, atol=0.01):
            break
    return normal.factors[0]


def _read_start(
    start: Any, width: int, components: int | None, covariance: Covariance
) -> tuple[Floats, Floats, Floats | None]:
    given = named_arrays(start, "means", ("shares", "covariances"), "{'means': [[0, 1], [5, -1]]} for two components")
    means = given["means"]
    count = components or min(means.size // width, _MOST_COMPONENTS)
    if not count or means.shape not in ((count, width), (count * width,)):
        raise OptionError(
            f"The means in start must be a row of {width} for each component, not of shape {means.shape}."
        )
    shares, spreads = given.get("shares", np.ones(count)), given.get("covariances")
    if shares.shape != (count,) or not (shares > 0).all():
        raise OptionError(f"The shares in start must be {count} positive numbers.")
    if spreads is not None:
        if (covariance == "diagonal" or width == 1) and spreads.shape in (means.shape, (count, width)):
            spreads = spreads.reshape(count, 1, width) * np.eye(width)
        spreads = np.tile(spreads, (count, 1, 1)) if spreads.shape == (width, width) else spreads
        try:
            np.linalg.cholesky(spreads := spreads.reshape(count, width, width))
        except ValueError:  # NumPy's LinAlgError is one too
            raise OptionError(
                f"The covariances in start must be {count} positive definite matrices of {width} by {width}."
            ) from None
    return shares / shares.sum(), means.reshape(count, width), spreads
