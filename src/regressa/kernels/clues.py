"""Quick looks at the data for where to start a search: the likelihood is flat but near the right period or columns."""

from itertools import combinations

import numpy as np

from regressa.arrays import Floats

_PADDING = 8
_MOST_BINS = 2**17
_PEAKS = 4
_PAIRED_COLUMNS, _PAIRED_ROWS, _SORTED_ROWS = 32, 300, 5000
_CLEAR = 3.5  # standard errors of a correlation


def likely_periods(x: Floats, y: Floats, column: int) -> list[float]:
    """The periodogram's highest peaks, with and without a trend, and multiples of some, as an overtone may lead."""
    along = x[:, column]
    gaps, span = np.diff(np.unique(along)), float(np.ptp(along))
    if not span:
        return [1.0]
    places, usual = (along - along.min()) / span, np.median(gaps)
    bins = int(min(round(span / usual) * 4, _MOST_BINS))
    trend = np.column_stack([np.polynomial.legendre.legvander(2 * places - 1, 3), x[:, : len(y) // 10]])
    found: list[float] = []
    for values in (y - trend @ np.linalg.lstsq(trend, y, rcond=1e-8)[0], y - y.mean()):
        binned = np.bincount(np.rint(places * bins).astype(int), values)
        power = abs(np.fft.rfft(binned, _PADDING * bins))[: _PADDING * bins // 8 + 2]  # to two gaps a period
        peaks = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
        best = (span * _PADDING / peaks[np.argsort(-power[peaks], kind="stable")[:_PEAKS]]).tolist()
        found += [*best, *(2 * each for each in best[:2]), *(3 * each for each in best[:1])]
    return list(dict.fromkeys([*found, span + usual, 3 * span]))


def telling_columns(x: Floats, y: Floats) -> list[tuple[int, ...]]:
    """The column, and the pair, along which neighbours' responses are most alike, if clearly so.

    Among many idle columns all rows are far apart, so equal length scales see only noise in a quick function of a few.
    """
    x, y = x[:_SORTED_ROWS], y[:_SORTED_ROWS]
    if (width := x.shape[1]) < 2:
        return []
    trend = np.column_stack([np.ones(len(y)), x[:, : len(y) // 5]])
    y = y - trend @ np.linalg.lstsq(trend, y, rcond=1e-8)[0]
    y /= y.std() or 1.0
    ordered = y[np.argsort(x, axis=0, kind="stable")]
    alike = (ordered[1:] * ordered[:-1]).sum(axis=0) / len(y) ** 0.5
    found: list[tuple[int, ...]] = [(int(alike.argmax()),)] if alike.max() > _CLEAR else []
    leading = np.argsort(-alike, kind="stable")[:_PAIRED_COLUMNS].tolist()
    x, y = x[:_PAIRED_ROWS].astype(np.float32), y[:_PAIRED_ROWS]
    squares = {j: np.square(x[:, j, None] - x[:, j]) + np.diag(np.full(len(y), np.inf, np.float32)) for j in leading}
    pairs = {(i, j): y @ y[(squares[i] + squares[j]).argmin(axis=1)] for i, j in combinations(leading, 2)}
    best = max(pairs, key=pairs.__getitem__)
    return found + [best] * bool(width > 2 and pairs[best] > 1.3 * _CLEAR * len(y) ** 0.5)
