"""Centres that cover the rows, by weighted k-means."""

import numpy as np

from regressa import progress
from regressa.arrays import Floats, Integers
from regressa.kernels.distances import over_rows, squared_distances
from regressa.kernels.neighbours import distinct_rows

_ROWS_PER_CENTRE = 40
_FEWEST_ROWS = 10_000
_SETTLED = 2e-3  # the share of the spread that a round must remove


def k_means(
    x: Floats, count: int, weights: Floats | None = None, *, seed: int = 0, rounds: int = 20, tries: int = 1
) -> Floats:
    """`count` centres, or as many as there are distinct rows. Large data are represented by a sample.

    Each first centre is the best of `tries` draws, which more surely puts one in every cluster.
    """
    random = np.random.default_rng(seed)
    mass = np.ones(len(x)) if weights is None else weights
    if len(x) > (size := max(_ROWS_PER_CENTRE * count, _FEWEST_ROWS)):
        drawn, times = np.unique(_draw(mass, random.random(size)), return_counts=True)
        x, mass = x[drawn], times.astype(float)
    centres, before = _starts(x, mass, count, random, tries), np.inf
    weighted = np.ascontiguousarray(x.T * mass)
    for _ in progress.track(range(rounds), rounds, "centres"):
        owner, squares = nearest(x, centres)
        held = np.bincount(owner, mass, len(centres))
        sums = np.column_stack([np.bincount(owner, column, len(centres)) for column in weighted])
        np.divide(sums, held[:, None], out=centres, where=held[:, None] > 0)
        if (spread := float(mass @ squares)) >= (1 - _SETTLED) * before:
            break
        before = spread
    return centres


def nearest(x: Floats, centres: Floats) -> tuple[Integers, Floats]:
    """Each row's nearest centre, and its squared distance from it."""

    def work(rows: slice) -> tuple[Integers, Floats]:
        squares = squared_distances(x[rows], centres)
        owner = squares.argmin(axis=1)
        return owner, squares[np.arange(len(owner)), owner]

    owners, squares = zip(*over_rows(work, len(x), len(centres)), strict=True)
    return np.concatenate(owners), np.concatenate(squares)


def _draw(mass: Floats, uniform: Floats) -> Integers:
    running = np.cumsum(mass)
    return np.searchsorted(running, (1 - uniform) * running[-1])


def _starts(x: Floats, mass: Floats, count: int, random: np.random.Generator, tries: int) -> Floats:
    """k-means++ (Arthur and Vassilvitskii, 2007). Late centres are drawn several at a time, as they seldom compete."""
    centres = x[_draw(mass, random.random(1))]
    squares = nearest(x, centres)[1]
    while len(centres) < count and (chances := mass * squares).any():
        if tries > 1:
            fresh = x[_draw(chances, random.random(tries))]
            fresh = fresh[[(mass @ np.minimum(squares[:, None], squared_distances(x, fresh))).argmin()]]
        else:
            drawn = _draw(chances, random.random(min(1 + len(centres) // 8, count - len(centres))))
            fresh = distinct_rows(x[drawn])[0]
        centres, squares = np.concatenate([centres, fresh]), np.minimum(squares, nearest(x, fresh)[1])
    return centres
