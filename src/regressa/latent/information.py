"""Standard errors from the observed information: what known memberships would give, less the scores' variance.

See Louis (1982). The scores are each component's coefficients and log sigma, followed by the counts of memberships or
of transitions.
"""

from typing import NamedTuple

import numpy as np

from regressa.arrays import Floats
from regressa.families.base import weighted
from regressa.latent.observed import Block
from regressa.latent.regressions import Lines, Regressions, Sums

_UNSEEN = 1e-9  # a component's share of the rows that tell of a direction
_CERTAIN = 1e-2  # the information about a logit or log whose outcome never varies
_FLAT = 1e-7  # the observed information's share of the complete


class Uncertainty(NamedTuple):
    """Along the axes. Directions are rows, and have no part in the covariance."""

    root: Floats  # of the covariance, by component and axis
    unseen: list[Floats]  # for each component, the directions that none of its rows tell of
    endless: list[Floats]  # those along which the likelihood rises for ever
    flat: Floats  # by component and axis: where the information is singular, as between equal components


def row_scores(own: Regressions, block: Block, lines: Lines) -> Floats:
    """By component, parameter and row, were each row known to be that component's."""
    residuals = own.densities(block, lines)[1].residuals
    pulls = residuals * weighted(lines.sigmas[:, None] ** -2, block.precision)
    scores = np.empty((len(pulls), own.rank + own.gaussian, len(block.y)))
    np.multiply(pulls[:, None], block.columns(), out=scores[:, : own.rank])
    if own.gaussian:
        scores[:, -1] = pulls * residuals - 1
    return scores


def uncertainty(
    own: Regressions, lines: Lines, memberships: Floats, variance: Floats, chances: Floats, counts: Floats
) -> Uncertainty:
    """`chances` has the shares as its one row, or is the transition matrix; `counts` are their expected numbers."""
    sums, rank, width = own.sums_at(lines, memberships), own.rank, own.rank + own.gaussian
    components, size = len(lines.sigmas), len(variance)
    complete, centring, unit = np.zeros((size, size)), np.eye(size), np.eye(size)
    unseen, endless, determined = zip(*_directions(own, sums, memberships), strict=True)
    free = []
    for k, sigma in enumerate(lines.sigmas):
        at = slice(k * width, k * width + rank)
        complete[at, at] = sums.gram[k] / sigma**2
        free.append(determined[k] @ unit[at])
        if own.gaussian:
            complete[at, at.stop] = complete[at.stop, at] = 2 * sums.score[k] / sigma**2
            complete[at.stop, at.stop] = 2 * sums.squares[k] / sigma**2
    if own.gaussian:
        spreads = unit[rank : components * width : width]
        free.append(spreads.sum(axis=0, keepdims=True) if own.shared else spreads[lines.sigmas > own.held])
    for row, (p, count) in enumerate(zip(chances, counts, strict=True)):
        at = slice(components * (width + row), components * (width + row + 1))
        complete[at, at] = count.sum() * (np.diag(p) - np.outer(p, p))
        centring[at, at] -= p[:, None]
        free.append(unit[at][(count > _CERTAIN) & (np.arange(components) != count.argmax())])
    basis = np.concatenate(free)
    basis /= np.sqrt(np.vecdot(basis @ complete, basis))[:, None]
    values, vectors = np.linalg.eigh(basis @ (complete - centring @ variance @ centring.T) @ basis.T)
    directions = (basis.T @ vectors)[: components * width].reshape(components, width, len(values))[:, :rank]
    good = values > _FLAT
    flat = directions[..., ~good] / np.linalg.norm(directions, axis=(1, 2), keepdims=True).clip(1e-300)
    return Uncertainty(directions[..., good] / np.sqrt(values[good]), list(unseen), list(endless), flat)


def _directions(own: Regressions, sums: Sums, memberships: Floats) -> list[tuple[Floats, Floats, Floats]]:
    """For each component: the unseen, the endless and the determined."""
    seen = sums.gram
    if not own.gaussian:
        seen = own.rows.sum(lambda block: _presence(block, memberships[:, block.rows]))
    total, found = np.trace(seen.sum(axis=0)) / max(own.rank, 1), []
    for presence, gram in zip(seen, sums.gram, strict=True):
        values, vectors = np.linalg.eigh(presence)
        known = values > _UNSEEN * total
        scaled = (vectors[:, known] * np.sqrt(values.mean() / values[known] if len(values) else 1)).T
        strengths, turns = np.linalg.eigh(scaled @ gram @ scaled.T)
        inner, certain = turns.T @ scaled, (strengths < _CERTAIN) & (not own.gaussian)
        found.append((vectors[:, ~known].T, inner[certain], inner[~certain]))
    return found


def _presence(block: Block, memberships: Floats) -> Floats:
    weights = memberships * weighted(weighted(1.0, block.precision), block.counts)
    return block.products(weights, weights)[1]
