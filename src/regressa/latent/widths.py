"""How narrow a Gaussian component may be. Every limit comes from the data's own spread and spacing."""

import math
from typing import Any, NamedTuple

import numpy as np

from regressa.arrays import Floats, Mask

HELD = 0.2  # the width of a component that would collapse, in standard units
_NARROWEST, _DIGITS = 1e-7, 1e-13  # in standard units: as a rule, and where tight clusters lie very far apart
_COARSE = 0.125  # the spacing, in standard units, from which a column of ties is discrete
_BY_CHANCE = -7.0  # the log of an expected number of clumps


class Limits(NamedTuple):
    """For each column, in standard units."""

    floor: Floats  # no component is made narrower
    least: Floats  # one that is narrower has collapsed
    wide: Floats  # the floor while the number of components is chosen


def standard_units(values: Floats, lows: Floats, highs: Floats, rows: float) -> tuple[Floats, Floats, Limits]:
    """Each column's centre and unit. They are of its distinct values, so neither ties nor outliers move them."""
    found = []
    for column, low, high in zip(values, lows, highs, strict=True):
        distinct = np.unique(np.append(column, (low, high)))
        lower, centre, upper = distinct[np.rint(np.array([0.1, 0.5, 0.9]) * (len(distinct) - 1)).astype(int)]
        unit = (upper - lower) / 2.56  # a normal column's standard deviation
        gaps = np.diff(distinct) / unit
        local = np.median(gaps) * len(gaps)  # the values' spread without the space between their clusters
        narrowest = min(1e-3 * local, _NARROWEST) if 1e-3 * local > _DIGITS else _NARROWEST
        rounding = max(narrowest, 4 * np.spacing(abs(centre)) / unit)
        step = gaps[gaps > rounding].min() if (gaps > rounding).any() else 0.0
        if step >= _COARSE and 2 * len(distinct) <= len(column):
            # At this width a component's peak gives one value a probability of one, and so a spike gains nothing.
            found.append((centre, unit, step / math.sqrt(2 * math.pi), rounding))
        else:
            found.append((centre, unit, 0.0, max(rounding, step / 4)))
    centres, units, floor, least = np.array(found).T
    # Over a grid's values, a normal s steps wide adds up to 1 + 2 exp(-2 pi² s²). Many rows would turn that excess into
    # a component on every value, so it is kept to 2 / rows.
    return centres, units, Limits(floor, least, floor * math.sqrt(max(math.log(rows) / math.pi, 1)))


def allowing(limits: Limits, whole: Floats) -> Limits:
    """Limits that leave alone the one normal of all the rows, whose covariance has this Cholesky factor."""
    inverse: Any = np.linalg.inv(whole)

    def inside(floor: Floats) -> Floats:
        floor = np.minimum(floor, np.linalg.norm(whole, axis=1))
        return floor / max(1.001 * float(np.linalg.norm(inverse * floor, 2)), 1.0)

    least, wide = np.minimum(limits.least, np.maximum(0.1 * own_widths(inverse), _NARROWEST)), inside(limits.wide)
    return Limits(np.minimum(inside(limits.floor), wide), least, wide)


def own_widths(inverses: Floats) -> Floats:
    """The standard deviation of each column given the others."""
    return 1 / np.sqrt(np.square(inverses).sum(axis=-2))


def at_least(covariances: Floats, roots: Floats) -> Floats:
    """The likeliest covariances that in no direction are under the floors, roots @ roots'."""
    outer = np.linalg.cholesky(covariances + roots @ roots.mT)
    inner = np.linalg.solve(outer, roots)
    floors, axes = np.linalg.eigh(inner @ inner.mT)  # along these axes, a covariance and its floor add up to one
    axes = outer @ axes
    return covariances + (axes * np.maximum(2 * floors - 1, 0)[:, None]) @ axes.mT


def few_rows(width: int) -> int:
    return 10 + 2 * width


def clumps(counts: Floats, means: Floats, factors: Floats, inverses: Floats, free: int) -> Mask:
    """Components on a few of another's rows that happen to lie close to a plane, which any `free` rows do.

    These are local maxima beside a collapse. Of n rows, about C(n, m) w^(m - free) sets of m lie within a width w.
    """
    found, width = np.zeros(len(counts), bool), means.shape[1]
    for k in np.flatnonzero(counts < few_rows(free)):
        distances = np.square(inverses @ (means[k] - means)[:, :, None]).sum(axis=(1, 2))
        for host in np.flatnonzero((distances < 12 + 2 * width) & (counts > counts[k])):
            narrow, m, rest = np.linalg.norm(inverses[host] @ factors[k], -2), counts[k], counts[host]
            sets = math.lgamma(rest + m + 1) - math.lgamma(rest + 1) - math.lgamma(m + 1)
            found[k] |= narrow < 0.1 and sets + (m - free) * np.log(narrow) > _BY_CHANCE
    return found
