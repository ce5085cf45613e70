"""Finding a start inside the family's domain, with no help from the user."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.design.layout import Layout
from regressa.design.tiles import Tile, Tiles
from regressa.families.base import Curvature, Family, Terms, mean_range
from regressa.families.continuous import Gaussian
from regressa.families.links import LINKS, Identity, Link, Log, Power
from regressa.linalg.gram import Gram, Inverse, invert
from regressa.solvers.absorbing import Absorber
from regressa.solvers.aliasing import Rank
from regressa.solvers.likelihood import Likelihood, Opening, Shrunk
from regressa.solvers.newton import Space, newton, trusted_condition

_REACH = 10.0
_POOLED_LEVELS = 30


class Outline(NamedTuple):
    """The response as a whole. `mean` is moved inside the range that the family and link share."""

    weight: float
    mean: float
    moved: bool
    eta: float
    slope: float
    variance: float  # the family's, at the mean
    spread: float  # the response's mean square about its mean
    offset: tuple[float, float, float]  # the least, a typical one, and the greatest


def outline(likelihood: Likelihood) -> Outline:
    family, link = likelihood.family, likelihood.link
    logged = type(link) is Log

    def work(tile: Tile) -> list[float]:
        sums = [tile.weight, tile.total(tile.y), float(tile.y.dot(tile.weigh(tile.y)))]
        if tile.offset is None:
            return [*sums, sums[0] * logged, 0.0, 0.0]
        typical = tile.total(np.exp(tile.offset) if logged else tile.offset)
        return [*sums, typical, tile.offset.min(initial=np.inf), tile.offset.max(initial=-np.inf)]

    *sums, lows, highs = zip(*likelihood.tiles.each(work), strict=True)
    (weight, first, second, offset), least, greatest = map(sum, sums), float(min(lows)), float(max(highs))
    mean, typical = first / weight, float(np.log(offset / weight)) if logged else offset / weight
    spread = max(second / weight - mean * mean, 0.0)
    low, high = mean_range(family, link)
    if moved := not low < mean < high or (mean == 0 and type(link) is Power):
        margin = min(np.sqrt(second / weight) or 1.0, (high - low) / 4)
        mean = high - margin if mean >= high else max(low, 0.0) + margin
    mu = np.array([mean])
    eta = link.link(mu)
    offsets = (least, min(max(typical, least), greatest), greatest)
    slope, variance = float(link.slope(eta, mu)[0]), float(family.variance(mu)[0])
    return Outline(weight, mean, moved, float(eta[0]), slope, variance, spread, offsets)


def has_units(link: Link) -> bool:
    """Whether the linear predictor carries the response's units, so that no step is long or short in itself."""
    return type(link) in (Identity, Power) or link not in LINKS.values()


def space_for(likelihood: Likelihood, whole: Outline, rank: Rank) -> Space:
    tiles = likelihood.tiles
    trusted = np.inf if tiles.design.layout.iterative else trusted_condition(tiles.table.rows * tiles.design.size**2)
    return Space(
        rank.columns,
        rank.condition,
        trusted,
        weight=whole.weight * whole.slope**2 / whole.variance,
        resolution=abs(whole.eta) + abs(whole.mean / whole.slope) + max(-whole.offset[0], whole.offset[2]),
        reach=np.inf if has_units(likelihood.link) else _REACH,
        costly=not tiles.dense,
    )


def _from_logs(likelihood: Likelihood, whole: Outline) -> bool:
    """Logs of the response start well where it spans magnitudes. Shares and rare counts start from their mean."""
    family, zero = likelihood.family, np.zeros(1)
    return type(likelihood.link) is Log and not (
        whole.mean < 1 and family.mean_range[0] == 0 and family.allows(zero)[0]
    )


def opening(likelihood: Likelihood, tiles: Tiles, whole: Outline, intercept: bool) -> Opening:
    logs = _from_logs(likelihood, whole)
    base = (whole.eta - whole.offset[1]) * intercept

    def work(tile: Tile) -> Opening:
        if logs:
            mu = np.maximum(tile.y, 0) + whole.mean / 10
            target = np.log(mu) + (np.maximum(tile.y, 0) / mu - 1 - base)
        else:
            target = (tile.y - whole.mean) / whole.slope + (whole.eta - base)
        if tile.offset is not None:
            if logs or type(likelihood.link) is not Log:
                target -= tile.offset
            else:  # a step from the mean rate, not from the mean count
                target -= np.expm1(tile.offset - whole.offset[1]) + whole.offset[1]
        right, gram = tile.x.products(weighted := tile.weigh(target), tile.weights)
        return Opening(gram, right, tile.weight, float(weighted.dot(target)), 0.0)

    opened = tiles.sum(work)._replace(base=base)
    likelihood.couple(opened.gram, lambda tile: tile.weights, whole.weight * whole.spread / whole.slope**2)
    if likelihood.linear and isinstance(opened.gram.absorber, Absorber):
        opened.gram.absorber.wanted = opened.right
    return opened


def first_guess(likelihood: Likelihood, whole: Outline, rank: Rank, opened: Opening, intercept: bool) -> Floats:
    guess = rank.inverse.solve(opened.right)
    if intercept:
        if not (has_units(likelihood.link) or _from_logs(likelihood, whole)):
            guess *= _REACH / max(_REACH, abs(guess).max())
        guess[0] += whole.eta - whole.offset[1]
    return guess


def start_at_data(likelihood: Likelihood, whole: Outline, space: Space) -> Floats | None:
    """The textbook start: one step of weighted least squares from means that equal the responses."""
    family, link = likelihood.family, likelihood.link
    low, high = mean_range(family, link)

    def work(tile: Tile) -> tuple[Floats, Gram]:
        inside = (tile.y > low) & (tile.y < high) & (tile.y != 0)
        mu = np.where(inside, tile.y, (np.clip(tile.y, low, high) + whole.mean) / 2)
        eta = link.link(mu)
        terms = family.terms(link, tile.y, eta, "expected")
        weights = np.asarray(terms.curvature)
        target = weights * (eta if tile.offset is None else eta - tile.offset) + terms.score
        return tile.x.products(tile.weigh(target), tile.weigh(weights))

    if likelihood.tiles.design.layout.iterative:
        return None
    right, gram = likelihood.tiles.sum(work)
    inverse = invert(gram, space.columns)
    return inverse.solve(right) if inverse else None


def level_start(likelihood: Likelihood, whole: Outline) -> float:
    """An intercept near the mean's that keeps every row in the domain, if one can."""
    low, high = likelihood.bounds[0] - whole.offset[0], likelihood.bounds[1] - whole.offset[2]
    level = whole.eta - whole.offset[1]
    margin = min(whole.eta - likelihood.bounds[0], likelihood.bounds[1] - whole.eta, (high - low) / 2)
    return level if low < level < high else low + margin if level <= low else high - margin


def safe_start(likelihood: Likelihood, whole: Outline, space: Space) -> Floats | None:
    """Coefficients inside the domain, or None if there are none."""
    coefficients = np.zeros(likelihood.tiles.design.size)
    if likelihood.tiles.design.recipe.intercept and 0 in space.columns:
        coefficients[0] = level_start(likelihood, whole)
    low, high = likelihood.bounds
    room = min(whole.eta - low, high - whole.eta, abs(whole.eta) + 1)
    for pull in (1.0, 1e-2, 1e-5, 1e-10, None):
        if likelihood.evaluate(coefficients, None).deviance < np.inf:
            return coefficients
        if pull:
            margin = room * np.sqrt(pull) / 2
            inward = Likelihood(
                likelihood.tiles, _Inward(low + margin, high - margin, whole.eta, pull), LINKS["identity"]
            )
            level = replace(space, weight=whole.weight, reach=np.inf, costly=False)
            coefficients = newton(inward, coefficients, level, limit=50, tolerance=1e-6, polish=False).coefficients
    return None


class _Inward(Gaussian):
    """A loss that pushes the linear predictor into an interval, and pulls it weakly to a target."""

    def __init__(self, low: float, high: float, target: float, pull: float) -> None:
        self.low, self.high, self.target, self.pull = low, high, target, pull

    def terms(self, link: Link, y: Floats, eta: Floats, curvature: Curvature) -> Terms:
        outside, away = np.clip(eta, self.low, self.high) - eta, self.target - eta
        return Terms(outside**2 + self.pull * away**2, outside + self.pull * away, (outside != 0) + self.pull)


def warm_start(
    family: Family, link: Link, sample: Tiles, guess: Floats, whole: Outline, space: Space, share: float
) -> tuple[Floats, Inverse | None]:
    """The fit to a sample that has `share` of the rows, with its inverse information if that serves for all rows."""
    layout = sample.design.layout
    # A unit normal prior keeps levels that are rare in the sample, or have no events there, from running off.
    dispersion = whole.weight * share / sample.table.rows * whole.spread / whole.variance
    ridge = np.where(layout.number_of < 0, 1.0, 0.01) * dispersion
    ridge /= max((whole.mean / whole.slope) ** 2, whole.spread / whole.slope**2) if has_units(link) else 1.0
    small = replace(space, weight=space.weight * share)
    found = newton(Shrunk(sample, family, link, ridge, guess), guess, small, limit=12, tolerance=5e-3, polish=False)
    if found.inverse is None:
        return guess, None
    representative = not layout.blocks and sample.table.rows >= 500 * sample.design.size
    return found.coefficients, found.inverse.scaled(share) if representative else None


def pooled(coefficients: Floats, layout: Layout, information: Floats) -> Floats:
    """A sample's fit with each large factor's effects drawn to their mean, as far as noise explains their spread.

    `information` is each column's own, over the dispersion. The worst level decides how many passes a fit takes.
    """
    result = coefficients.copy()
    for block in layout.blocks:
        own = (layout.position >= block.start) & (layout.position < block.start + block.cells) & (coefficients != 0)
        if np.count_nonzero(own := own & (information > 0)) >= _POOLED_LEVELS:
            departures = result[own] - np.average(result[own], weights=(known := information[own]))
            spread = max(float(np.average(departures**2 - 1 / known, weights=known)), 0.0)
            result[own] -= departures / (1 + known * spread)
    return result
