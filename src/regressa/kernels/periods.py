"""Where to start the search for a period. The likelihood has a narrow peak at each, which no climb finds from afar."""

import numpy as np

from regressa.arrays import Floats

_PADDING = 8
_MOST_BINS = 2**17
_PEAKS = 4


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
