"""Priors whose precisions maximise the evidence: one for all standardised columns, or one for each (ARD)."""

import math
from dataclasses import replace

import numpy as np

from regressa.arrays import Floats, Mask
from regressa.bayesian.density import Density
from regressa.bayesian.mode import Conditional, find_peak, first_point
from regressa.bayesian.observations import Sampling
from regressa.bayesian.priors import Prior
from regressa.bayesian.squares import Squares
from regressa.design.tiles import Tiles
from regressa.linalg.gram import inverse_root, invert_triangle, triangle_of
from regressa.solvers.start import Outline

_WIDEST = 1e4  # times the default variance; separated data would have it grow without end
_TOLERANCE = 1e-6
_ROWS_PER_COLUMN = 4


def learnt_prior(prior: Prior, tiles: Tiles, sampling: Sampling, whole: Outline, sums: Squares, each: bool) -> Prior:
    """A linear model's evidence is exact. Any other's is that of its quadratic at the mode, which is found in turns."""
    design, size = tiles.design, tiles.design.size
    standard, free, variances = prior.standard(design), design.layout.term_of >= 0, np.ones(size)
    origin, basis = standard.origin[:size], standard.basis[:size, :size]
    few = sums.rows < _ROWS_PER_COLUMN * size
    if sums.upper.size:
        variances = _best(*sums.about(origin, basis), variances, free, each and few, each, sums.rows)
        return replace(prior, scale=prior.scale * np.sqrt(variances))
    for _ in range(30):
        density = Density(tiles, sampling, replace(prior, scale=prior.scale * np.sqrt(variances)).standard(design))
        u = find_peak(density, first_point(density, whole, sums)).ellipse.centre
        objective, mode = Conditional(density, u[size:]), u[:size] * np.sqrt(variances)
        point = objective.likelihood.evaluate(origin + basis @ mode, "expected")
        assert point.information
        values, vectors = np.linalg.eigh(basis.T @ point.information.dense() @ basis / objective.dispersion)
        roots, vectors = np.sqrt(values[kept := values > 1e-13 * values[-1]]), vectors[:, kept]
        target = roots * (mode @ vectors) + point.score @ basis @ vectors / roots / objective.dispersion
        before, variances = variances, _best((vectors * roots).T, target, variances, free, each and few, each, None)
        if np.allclose(before, variances, 1e-3, 0):
            break
    return replace(prior, scale=prior.scale * np.sqrt(variances))


def _best(
    matrix: Floats, target: Floats, variances: Floats, free: Mask, twice: bool, each: bool, rows: float | None
) -> Floats:
    """With few rows, a search down from all columns can stop where they interpolate, so another goes up from none."""
    starts = [variances, np.where(free, 0.0, variances)][: 1 + twice]
    found = [_maximise(matrix, target, start, free, each, rows) for start in starts]

    def merit(variances: Floats, noise: float) -> float:
        scaled = matrix[:, variances > 0] * np.sqrt(variances[variances > 0] / noise)
        size = scaled.shape[1]
        upper = triangle_of(np.vstack([np.column_stack([scaled, target / math.sqrt(noise)]), np.eye(size, size + 1)]))
        misfit = upper[size, size] ** 2 + (rows or 0) * math.log(noise)
        return float(-np.log(abs(upper.diagonal()[:size])).sum() - misfit / 2 - _cost(free) * size)

    return (max(found, key=lambda pair: merit(*pair)) if twice else found[0])[0]


def _cost(free: Mask) -> float:
    return max(math.log(max(free.sum(), 1)), 1.0)


def _maximise(
    matrix: Floats, target: Floats, variances: Floats, free: Mask, each: bool, rows: float | None
) -> tuple[Floats, float]:
    """MacKay's (1992) updates for target ~ N(matrix u, noise). The noise is one unless `rows` is given.

    In ARD, columns leave and enter by Tipping and Faul's (2003) exact gain in evidence. That alone would keep a third
    of all useless columns, so a column must also overcome prior odds of one to the number of columns.
    """
    variances, size = variances.copy(), len(variances)
    gram, right = matrix.T @ matrix, target @ matrix
    noise = (float(target @ target) / rows or 1.0) if rows else 1.0
    least, cost, moves = 1e-24 * noise, _cost(free), np.zeros(size)
    for step in range(500 + 4 * size):
        if not len(on := np.flatnonzero(variances)) and not each:
            break
        scale = np.sqrt(variances[on] / noise)
        if (scale * scale * gram.diagonal()[on]).max(initial=0) < 1e10:
            root = inverse_root(gram[np.ix_(on, on)] * np.outer(scale, scale) + np.eye(len(on)))
        else:
            root = invert_triangle(triangle_of(np.vstack([matrix[:, on] * scale, np.eye(len(on))])))
        left, root = np.vecdot(root, root), root * scale[:, None]
        mean, learnt, new = root @ (right[on] @ root), np.maximum(1 - left, 1e-14), variances.copy()
        residual = target - matrix[:, on] @ mean
        if each:
            new[on] = mean**2 / learnt
            # Each column's precision, and its squared z statistic, given the others and without its own prior.
            precision = (gram.diagonal() - np.square(gram[:, on] @ root).sum(axis=1)) / noise
            squares = np.where(precision > 1e-12 * gram.diagonal() / noise, (residual @ matrix / noise) ** 2, 0)
            squares /= np.maximum(precision, 1e-300)
            squares[on] = new[on] / variances[on] / left
            gain = np.where(squares > 1, (squares - 1 - np.log(squares)) / 2, squares - 1) - cost
            wish = np.where(free & (moves < 4), np.where(variances > 0, -gain, gain), 0.0)
            if step >= 5 and wish[best := int(wish.argmax())] > 0:  # the noise settles first
                new[best] = 0.0 if variances[best] else (squares[best] - 1) / precision[best]
                moves[best] += 1
            new[(variances > 0) & (new < 1e-8 * noise / gram.diagonal())] = 0.0
        elif (slopes := free[on]).any():
            new[:] = mean[slopes] @ mean[slopes] / learnt[slopes].sum() * (learnt[slopes].sum() > 1e-8)
        new, before = np.where(free, np.minimum(new, _WIDEST), variances), noise
        if rows:
            noise = max(float(residual @ residual) / max(rows - learnt.sum(), 1e-3), least)
        settled = step > 5 and (abs(new - variances) <= _TOLERANCE * variances).all()
        variances = new
        if settled and abs(noise / before - 1) < _TOLERANCE:
            break
    return variances, noise
