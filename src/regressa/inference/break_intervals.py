"""How far each break of a broken line can move: the likelihood ratio, with a cutoff for the size of the bend."""

import numpy as np

from regressa.arrays import Floats
from regressa.solvers.hinges import Breaks, Hinges, Ramps, crossed, whitening

HEIGHTS = np.linspace(0, 8, 161)  # the t cutoffs at which an interval's ends are kept
_REGULAR = 40.0  # the t statistic of a bend from which the usual cutoff is right
_PLACES = 120


def profiles(hinges: Hinges, best: Breaks, variance: float) -> Floats:
    """For each break, its least and its greatest place at each of `HEIGHTS`.

    The other breaks follow by their linear approximation. A break that can reach an end of the data may lie beyond it.
    """
    values, ends = hinges.values, np.empty((len(best.gaps), 2, len(HEIGHTS)))
    spread = values[np.linspace(1, len(values) - 2, min(len(values) - 2, 512)).astype(np.intp)]
    shares = np.r_[np.geomspace(1e-7, 1, 300), np.linspace(0, 1, 100)[:-1]]
    limits = np.r_[values[1], best.places, values[-2]]
    for place, centre in enumerate(best.places):
        held = hinges.movable(np.delete(best.gaps, place), np.delete(best.places, place))
        low, high = limits[place], limits[place + 2]
        between = spread[(spread > low) & (spread < high)]
        places = np.unique(np.r_[centre + (low - centre) * shares, centre + (high - centre) * shares, between])
        gains = hinges.gains(hinges.hinges(hinges.gap_of(places), places), held)
        heights = np.sqrt(np.maximum(best.gain - gains, 0) / variance)
        heights *= _discounts(hinges, held, places, heights, variance)
        middle = int(places.searchsorted(centre))
        for side, outwards in enumerate((slice(middle, None, -1), slice(middle, None))):
            ends[place, side] = _ends(places[outwards], heights[outwards], values[-side])
    return ends


def _ends(places: Floats, heights: Floats, beyond: float) -> Floats:
    lowest = np.minimum.accumulate(heights[::-1])[::-1]  # of all that lie further out
    inside = np.maximum(lowest.searchsorted(HEIGHTS, "right") - 1, 0)
    outside = np.minimum(inside + 1, len(places) - 1)
    share = np.nan_to_num((HEIGHTS - heights[inside]) / (heights[outside] - heights[inside]))
    found = places[inside] + np.clip(share, 0, 1) * (places[outside] - places[inside])
    return np.where(inside == len(places) - 1, beyond, found)


def _discounts(hinges: Hinges, held: Ramps, places: Floats, heights: Floats, variance: float) -> Floats | float:
    """Noise can favour some other place over a slight bend's true one more often than the F test allows for.

    Given the bend's t statistic at a supposed place, the chance that another place does as much better as the best did
    is at most the expected number of upcrossings (Rice's formula). The height is lowered to the one of that chance.
    """
    white = whitening(held)

    def whitened(at: Floats) -> tuple[Floats, Floats]:
        ramps = hinges.hinges(hinges.gap_of(at), at)
        shared = white @ crossed(held, ramps)
        gram = crossed(ramps, ramps) - shared.T @ shared
        units = np.where(gram.diagonal() > 1e-10 * ramps.raw_squares(), gram.diagonal(), np.inf) ** -0.5
        effects = ramps.products[-1] - white @ held.products[-1] @ shared
        return gram * units * units[:, None], effects * units / variance**0.5

    if abs(whitened(places[[heights.argmin()]])[1][0]) > _REGULAR:
        return 1.0
    from scipy.special import ndtr, ndtri

    chosen = np.flatnonzero(heights > 0.2)
    chosen = np.unique(np.r_[chosen[:: len(chosen) // _PLACES + 1], 0, heights.argmin(), len(places) - 1])
    cosines, t = whitened(places[chosen])
    chosen, t, cosines = chosen[usable := cosines.diagonal() > 0], t[usable], cosines[usable][:, usable]
    if not len(tried := np.flatnonzero((heights[chosen] > 0.5) & (heights[chosen] < HEIGHTS[-1]))[::2]):
        return 1.0
    own, given, rho = heights[chosen[tried]], t[tried, None], cosines[tried]
    sines = np.sqrt(np.maximum(1 - rho * rho, 1e-12))
    turns = np.arccos(np.clip((cosines.diagonal(1) - rho[:, 1:] * rho[:, :-1]) / sines[:, 1:] / sines[:, :-1], -1, 1))
    outwards = np.where(np.arange(len(chosen) - 1) >= tried[:, None], 1, -1)
    levels = np.minimum((np.hypot(given, own[:, None]) - np.array([rho, -rho]) * given) / sines, 30)
    slopes = abs(np.diff(levels)) / (turns + 1e-12)
    wander = turns * (_density(slopes) - slopes * ndtr(-slopes)) * _density((levels[..., 1:] + levels[..., :-1]) / 2)
    chances = (np.maximum(outwards * np.diff(ndtr(-levels)), 0) + wander).sum(axis=(0, 2))
    return np.interp(places, places[chosen[tried]], np.minimum(-ndtri(np.minimum(chances, 1) / 2) / own, 1))


def _density(z: Floats) -> Floats:
    return np.exp(-z * z / 2) / (2 * np.pi) ** 0.5
